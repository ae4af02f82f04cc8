//! Address types, build ids, the table of architectures and diagnostics.

mod address;
mod arch;
mod build_id;
mod diagnostic;
mod endian;
pub mod file;
pub mod glob;
pub mod text;
pub mod wrapper;

pub use address::{FileOffset, LinkAddress, MachineId, RuntimeAddress};
pub use arch::{Arch, ArchTraits};
pub use build_id::BuildId;
pub use diagnostic::{Diagnostic, Severity};
pub use endian::Endian;
