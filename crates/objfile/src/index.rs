//! The kernel's symbols in a form that is used where it lies, with no parsing or sorting.
//!
//! An index is in this machine's byte order. Whoever stores it guards it against damage; here, any
//! bytes give wrong names at worst.

use base::Endian;
use base::bytes::{Cursor, Sink};
use base::file::Bytes;

/// Goes up with any change to the layout, or to the rules by which tables are built.
pub const VERSION: u32 = 1;

/// What can be stored as an index.
pub trait Indexed: Sized {
    fn write_index(&self, index: &mut Sink);

    fn read_index(index: &mut IndexReader) -> Option<Self>;

    fn to_index(&self) -> Vec<u8> {
        let mut index = Vec::new();
        self.write_index(&mut Sink::new(&mut index, Endian::NATIVE));
        index
    }

    /// `index` has to start at a multiple of eight in memory, as a mapped file does.
    fn from_index(index: &Bytes) -> Option<Self> {
        Self::read_index(&mut IndexReader {
            whole: index,
            fields: Cursor::new(index, Endian::NATIVE),
        })
    }
}

pub struct IndexReader<'a> {
    whole: &'a Bytes,
    pub(crate) fields: Cursor<'a>,
}

impl IndexReader<'_> {
    /// Bytes after their 64-bit length, without a copy.
    pub(crate) fn part(&mut self) -> Option<Bytes> {
        let len = self.fields.counted()?.len();
        let end = self.whole.len() - self.fields.rest.len();
        self.whole.slice(end - len..end)
    }

    pub(crate) fn optional(&mut self) -> Option<Option<u64>> {
        let is_present = self.fields.u8()? != 0;
        let value = self.fields.u64()?;
        Some(is_present.then_some(value))
    }
}

pub(crate) fn write_optional(index: &mut Sink, value: Option<u64>) {
    index.u8(value.is_some().into()).u64(value.unwrap_or(0));
}
