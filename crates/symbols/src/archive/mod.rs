//! A recording with its files, as a tar stream in zstd.
//!
//! The stream starts with `ferf-archive`, which holds the version. The recording follows under
//! `[recording]`, and most of the rest is laid out as a cache, which is all that perf's archives hold.
//! What a cache has no place for is under `[files]` and `[sources]`.

mod members;
mod pack;
mod recordings;
mod scratch;
mod stream;
mod unpack;
mod write;

pub use pack::Packing;
pub use scratch::Scratch;
pub use stream::{Break, BreakKind};
pub use unpack::{Unpacked, is_archive, unpack};

/// For all files together; a small stream can claim any size.
pub const MAX_UNPACKED: u64 = 256 << 30;

const VERSION_FILE: &str = "ferf-archive";
const VERSION: &[u8] = b"1\n";
/// The date of a member that has none.
const UNDATED: u64 = 1;
const RECORDING: &str = "[recording]";

/// The parts of a member's name as a path.
fn joined(parts: &[&[u8]]) -> std::path::PathBuf {
    parts.iter().map(|part| crate::map::as_path(part)).collect()
}
