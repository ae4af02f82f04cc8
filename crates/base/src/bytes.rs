//! Reading and writing integers and strings in a file's byte order.

use crate::Endian;
use crate::text::until_nul;

/// Reads from the front of a slice. Every method gives `None` where the slice ends too early.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub endian: Endian,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Cursor<'a> {
        Cursor {
            rest: bytes,
            endian,
        }
    }

    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(len).ok()?)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        Some(self.endian.u16(self.array()?))
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        Some(self.endian.u32(self.array()?))
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        Some(self.u32()? as i32)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        Some(self.endian.u64(self.array()?))
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words::new(self.bytes(count.checked_mul(8)?)?, self.endian))
    }

    /// Bytes after their 64-bit length.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.u64()?;
        self.bytes(len)
    }

    /// A string up to its NUL, which is consumed too.
    pub fn terminated(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.rest);
        self.bytes(text.len() as u64 + 1)?;
        Some(text)
    }

    /// A string as perf stores it: a 32-bit length, then that many bytes, padded with NULs.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.bytes(len.into()).map(until_nul)
    }

    /// A 32-bit count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

/// 64-bit words that are read in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    endian: Endian,
}

impl<'a> Words<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Words<'a> {
        Words {
            words: bytes.as_chunks().0,
            endian,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.words.get(index).map(|word| self.endian.u64(*word))
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        let endian = self.endian;
        self.words.iter().map(move |word| endian.u64(*word))
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.words.as_flattened()
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }
}

impl Default for Words<'_> {
    fn default() -> Self {
        Words {
            words: &[],
            endian: Endian::NATIVE,
        }
    }
}

/// Appends to a buffer; the mirror of [`Cursor`].
pub struct Sink<'a> {
    pub buffer: &'a mut Vec<u8>,
    pub endian: Endian,
    /// The size of [`Sink::word`]: 8, or 4 in the files of a 32-bit machine.
    pub word_size: usize,
}

impl<'a> Sink<'a> {
    /// What perf pads its strings to.
    pub const STRING_ALIGNMENT: usize = 64;

    pub fn new(buffer: &'a mut Vec<u8>, endian: Endian) -> Sink<'a> {
        Sink {
            buffer,
            endian,
            word_size: 8,
        }
    }

    pub fn with_word_size(self, word_size: usize) -> Sink<'a> {
        Sink { word_size, ..self }
    }

    /// What `fill` writes, as a buffer of its own with this byte order and word size.
    pub fn part(&self, fill: impl FnOnce(&mut Sink)) -> Vec<u8> {
        let mut part = Vec::new();
        fill(&mut Sink::new(&mut part, self.endian).with_word_size(self.word_size));
        part
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    #[inline]
    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&self.endian.u16_bytes(value))
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&self.endian.u32_bytes(value))
    }

    #[inline]
    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.u32(value as u32)
    }

    #[inline]
    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&self.endian.u64_bytes(value))
    }

    /// An address or a size, in the machine's word size.
    pub fn word(&mut self, value: u64) -> &mut Self {
        match self.word_size {
            4 => self.u32(value as u32),
            _ => self.u64(value),
        }
    }

    /// 64-bit words, whatever the machine.
    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) -> &mut Self {
        for word in words {
            self.u64(word);
        }
        self
    }

    /// Signed LEB128, which also reads right as unsigned for a value that is not negative.
    pub fn leb128(&mut self, mut value: i64) -> &mut Self {
        while !(-64..64).contains(&value) {
            self.u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.u8(value as u8 & 0x7f)
    }

    /// Bytes after their 64-bit length.
    pub fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.u64(bytes.len() as u64).bytes(bytes)
    }

    /// What `fill` writes, after its 32-bit length.
    pub fn with_length(&mut self, fill: impl FnOnce(&mut Sink)) -> &mut Self {
        let part = self.part(fill);
        self.u32(part.len() as u32).bytes(&part)
    }

    /// Zeros until the buffer's length is a multiple of `alignment`.
    pub fn pad_to(&mut self, alignment: usize) -> &mut Self {
        let end = self.buffer.len().next_multiple_of(alignment);
        self.buffer.resize(end, 0);
        self
    }

    /// `text`, a NUL, and zeros until these together are a multiple of `alignment`.
    pub fn padded(&mut self, text: &[u8], alignment: usize) -> &mut Self {
        let end = self.buffer.len() + (text.len() + 1).next_multiple_of(alignment);
        self.bytes(text).buffer.resize(end, 0);
        self
    }

    /// A string as perf stores it; see [`Cursor::string`].
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        let len = (text.len() + 1).next_multiple_of(Self::STRING_ALIGNMENT);
        self.u32(len as u32).padded(text, Self::STRING_ALIGNMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back_in_both_orders() {
        for endian in [Endian::Little, Endian::Big] {
            let mut buffer = Vec::new();
            let mut sink = Sink::new(&mut buffer, endian).with_word_size(4);
            sink.u8(1).u16(2).i32(-3).word(4).words([5]);
            sink.counted(b"six").string(b"seven").padded(b"eight", 1);

            let mut cursor = Cursor::new(&buffer, endian);
            assert_eq!(cursor.u8(), Some(1));
            assert_eq!(cursor.u16(), Some(2));
            assert_eq!(cursor.i32(), Some(-3));
            assert_eq!(cursor.u32(), Some(4));
            assert_eq!(cursor.u64(), Some(5));
            assert_eq!(cursor.counted().unwrap(), b"six");
            assert_eq!(cursor.string().unwrap(), b"seven");
            assert_eq!(cursor.terminated().unwrap(), b"eight");
            assert_eq!(cursor.u8(), None);
        }
    }
}
