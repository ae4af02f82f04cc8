//! What every other crate shares: address types, build ids, the table of architectures and
//! diagnostics, and the one way each to map, decompress, read and write bytes, and show text.
//!
//! It imports no crate of ferf, and knows no file format beyond compression. All input is taken
//! to be hostile.

mod address;
mod arch;
mod build_id;
pub mod bytes;
pub mod decompress;
mod diagnostic;
mod endian;
pub mod file;
pub mod glob;
pub mod size;
pub mod syscall;
pub mod text;
pub mod text_file;

pub use address::{FileOffset, LinkAddress, MachineId, RuntimeAddress};
pub use arch::{Arch, ArchTraits};
pub use build_id::BuildId;
pub use diagnostic::{Diagnostic, Severity};
pub use endian::Endian;
