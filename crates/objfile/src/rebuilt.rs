//! The mark of a vmlinux that was made of a boot image.

use crate::elf::Elf;

pub(crate) const RELEASE_SECTION: &str = ".ferf.release";

/// Whether [`crate::boot::to_vmlinux`] made this file.
pub fn is_rebuilt(vmlinux: &Elf) -> bool {
    vmlinux.section(RELEASE_SECTION).is_some()
}
