//! Another process's memory, and the ways in which it is read.

use std::ops::Range;

use hashbrown::HashMap;

pub(crate) const PAGE_SIZE: u64 = 4096;

/// One part of a scattered read.
pub struct Read<'a> {
    pub address: u64,
    pub buffer: &'a mut [u8],
}

/// The memory of a process that goes on running.
///
/// A call costs about a system call, whatever the number of parts. Nothing may be cached: the
/// readers find races by reading twice.
pub trait Memory {
    /// Fills every buffer, in order, or gives `None`.
    fn read_all(&self, reads: &mut [Read]) -> Option<()>;
}

impl dyn Memory + '_ {
    pub(crate) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_all(&mut [Read {
            address,
            buffer: &mut bytes,
        }])?;
        Some(bytes)
    }

    /// The first `length` bytes of the structure at `address`.
    pub(crate) fn structure(&self, address: u64, length: u64) -> Option<Structure> {
        const LARGEST: u64 = 64 << 10;
        if length > LARGEST {
            return None;
        }
        let bytes = self.bytes(address, length as usize)?;
        Some(Structure { address, bytes })
    }

    /// The pointer at `offset` in the structure at `address`.
    pub(crate) fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.structure(address.checked_add(offset)?, 8)?.word(0)
    }

    pub(crate) fn u32(&self, address: u64, offset: u64) -> Option<u32> {
        self.structure(address.checked_add(offset)?, 4)?.u32(0)
    }
}

/// A copy of a structure, whose fields are found by their offsets.
#[derive(Clone, Debug)]
pub(crate) struct Structure {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Structure {
    pub fn word(&self, offset: u64) -> Option<u64> {
        array(&self.bytes, offset).map(u64::from_le_bytes)
    }

    pub fn u32(&self, offset: u64) -> Option<u32> {
        array(&self.bytes, offset).map(u32::from_le_bytes)
    }

    pub fn u16(&self, offset: u64) -> Option<u16> {
        array(&self.bytes, offset).map(u16::from_le_bytes)
    }

    /// The address of the field at `offset`.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.address.wrapping_add(offset)
    }

    /// A copy of one field.
    pub fn part(&self, offset: u64, length: usize) -> Option<Structure> {
        let bytes = self
            .bytes
            .get(usize::try_from(offset).ok()?..)?
            .get(..length)?;
        Some(Structure {
            address: self.address_of(offset),
            bytes: bytes.to_vec(),
        })
    }
}

fn array<const N: usize>(bytes: &[u8], offset: u64) -> Option<[u8; N]> {
    bytes
        .get(usize::try_from(offset).ok()?..)?
        .first_chunk()
        .copied()
}

/// Whether memory still holds all of these copies. What was learned from an address is used again
/// only after this check, since the object there may have been freed and replaced.
pub(crate) fn is_unchanged(memory: &dyn Memory, copies: &[&Structure]) -> bool {
    let mut now = vec![0; copies.iter().map(|copy| copy.bytes.len()).sum()];
    let mut reads = Vec::with_capacity(copies.len());
    let mut rest = now.as_mut_slice();
    for copy in copies {
        let (buffer, after) = rest.split_at_mut(copy.bytes.len());
        reads.push(Read {
            address: copy.address,
            buffer,
        });
        rest = after;
    }
    if memory.read_all(&mut reads).is_none() {
        return false;
    }
    reads
        .iter()
        .zip(copies)
        .all(|(read, copy)| *read.buffer == copy.bytes)
}

/// Reads each page once, so that neighbouring values are of one moment and cost one system call.
pub(crate) struct Pages<'a> {
    memory: &'a dyn Memory,
    pages: HashMap<u64, Vec<u8>>,
}

impl<'a> Pages<'a> {
    pub fn new(memory: &'a dyn Memory) -> Pages<'a> {
        Pages {
            memory,
            pages: HashMap::new(),
        }
    }

    /// A field that is aligned, and so lies in one page.
    fn field<const N: usize>(&mut self, address: u64, offset: u64) -> Option<[u8; N]> {
        let address = address.checked_add(offset)?;
        let start = address - address % PAGE_SIZE;
        if !self.pages.contains_key(&start) {
            self.pages
                .insert(start, self.memory.bytes(start, PAGE_SIZE as usize)?);
        }
        array(&self.pages[&start], address - start)
    }

    pub fn word(&mut self, address: u64, offset: u64) -> Option<u64> {
        self.field(address, offset).map(u64::from_le_bytes)
    }

    pub fn i32(&mut self, address: u64, offset: u64) -> Option<i32> {
        self.field(address, offset).map(i32::from_le_bytes)
    }

    pub fn byte(&mut self, address: u64, offset: u64) -> Option<u8> {
        self.field(address, offset).map(u8::from_le_bytes)
    }

    /// A C string of at most 255 bytes.
    pub fn text(&mut self, address: u64) -> Option<String> {
        let mut text = Vec::new();
        for offset in 0..256 {
            match self.byte(address, offset)? {
                0 => return Some(String::from_utf8_lossy(&text).into_owned()),
                byte => text.push(byte),
            }
        }
        None
    }
}

/// The top of a thread's stack, as it was when the sample was taken.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    /// The sampled stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        array(self.bytes, address.checked_sub(self.start)?).map(u64::from_le_bytes)
    }

    pub(crate) fn part(&self, range: Range<u64>) -> Option<Structure> {
        let start = usize::try_from(range.start.checked_sub(self.start)?).ok()?;
        let end = usize::try_from(range.end.checked_sub(self.start)?).ok()?;
        Some(Structure {
            address: range.start,
            bytes: self.bytes.get(start..end)?.to_vec(),
        })
    }

    pub(crate) fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        let (words, _) = self.bytes.as_chunks();
        words.iter().copied().map(u64::from_le_bytes)
    }
}
