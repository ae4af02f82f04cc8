//! The constants of perf.data's headers, which the reader and the writer share.

pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
pub const PIPE_HEADER_SIZE: u64 = 16;
pub const FILE_HEADER_SIZE: u64 = 104;
pub const FEATURE_BITMAP_OFFSET: u64 = 72;
/// An offset and a size, with which a header points at a part of the file.
pub const SECTION_SIZE: u64 = 16;
/// The subject of an EVENT_UPDATE record that gives a name.
pub const NAME_UPDATE: u64 = 2;
