//! The library that the kernel maps into every process, and that is no file.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base::file::Bytes;
use base::{Arch, RuntimeAddress};
use bstr::ByteSlice;

use super::proc_maps::mapped_range;
use crate::host::Host;

const MAX_SIZE: u64 = 1 << 20;

/// A 64-bit kernel has a second one for 32-bit processes, which perf files under a name of its own.
pub const COMPAT_VDSO: &[u8] = b"[vdso32]";

pub(super) fn name(kernel: Option<Arch>, start: RuntimeAddress) -> &'static [u8] {
    let is_compat = kernel.is_some_and(|arch| arch.compat() != arch) && start.0 >> 32 == 0;
    if is_compat { COMPAT_VDSO } else { b"[vdso]" }
}

/// The vDSO of the running kernel, from this process's own memory.
pub fn own_vdso(host: &dyn Host) -> Option<Bytes> {
    let maps = host.bytes(Path::new("/proc/self/maps")).ok()?;
    let line = maps.lines().find(|line| line.ends_with(b" [vdso]"))?;
    read_vdso(host, "self", mapped_range(line)?)
}

/// `process` is a name under /proc.
pub fn read_vdso(host: &dyn Host, process: &str, mapped: Range<u64>) -> Option<Bytes> {
    let len = mapped.end.checked_sub(mapped.start)?;
    if len > MAX_SIZE {
        return None;
    }
    let memory = host.open(Path::new(&format!("/proc/{process}/mem"))).ok()?;
    let mut bytes = vec![0; len as usize];
    memory.read_exact_at(&mut bytes, mapped.start).ok()?;
    Some(bytes.into())
}
