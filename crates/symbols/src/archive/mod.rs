//! A recording with its files, as a tar stream in zstd.
//!
//! The stream starts with `ferf-archive`, which holds the version. The recording follows under `[recording]`, and the
//! rest is laid out as a cache, which is all that perf's archives hold.

mod pack;
mod recordings;
mod scratch;
mod source;
mod unpack;

pub use pack::Packing;
pub use scratch::Scratch;
pub use source::Break;
pub use unpack::{MAX_UNPACKED, Unpacked, is_archive, unpack};

const VERSION_FILE: &str = "ferf-archive";
const VERSION: &[u8] = b"1\n";
const RECORDING: &str = "[recording]";
