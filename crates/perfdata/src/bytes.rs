//! Reading and writing integers and strings in a recording's byte order.

use base::Endian;
use base::text::until_nul;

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

    /// A string of a feature section: its padded length, then its bytes.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.bytes(len.into()).map(until_nul)
    }

    /// A count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

/// 64-bit words that still lie in the record.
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
}

impl<'a> Sink<'a> {
    pub fn new(buffer: &'a mut Vec<u8>, endian: Endian) -> Sink<'a> {
        Sink { buffer, endian }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer.extend_from_slice(bytes);
        self
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&self.endian.u16_bytes(value))
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&self.endian.u32_bytes(value))
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.u32(value as u32)
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&self.endian.u64_bytes(value))
    }

    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) -> &mut Self {
        words.into_iter().fold(self, Sink::u64)
    }

    /// `text`, a NUL, and zeros up to a multiple of `alignment`.
    pub fn padded(&mut self, text: &[u8], alignment: usize) -> &mut Self {
        let end = self.buffer.len() + (text.len() + 1).next_multiple_of(alignment);
        self.bytes(text).buffer.resize(end, 0);
        self
    }

    /// A string of a feature section.
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        self.u32((text.len() + 1).next_multiple_of(NAME_ALIGNMENT) as u32)
            .padded(text, NAME_ALIGNMENT)
    }
}

pub(crate) const NAME_ALIGNMENT: usize = 64;
