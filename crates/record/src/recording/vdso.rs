//! The vDSOs of the recorded processes. ferf has one itself, but a 64-bit kernel gives 32-bit processes another.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use base::BuildId;
use objfile::elf::Elf;
use perfdata::Mmap;
use rustix::fs::{MemfdFlags, memfd_create};
use symbols::{COMPAT_VDSO, CapturedFile, LocalHost, own_vdso, read_vdso};

use super::binaries::path_of;

#[derive(Default)]
pub(super) struct Vdsos {
    own: OnceLock<Option<BuildId>>,
    compat: Option<(BuildId, File)>,
    /// i386 and x32 processes have different ones, which a recording does not tell apart.
    is_ambiguous: bool,
}

impl Vdsos {
    /// Returns the build id, if this is the vDSO that ferf has too.
    pub fn capture(&mut self, map: &Mmap) -> Option<BuildId> {
        if cfg!(target_pointer_width = "32") || map.start > u32::MAX.into() {
            return *self
                .own
                .get_or_init(|| Elf::parse(own_vdso(&LocalHost)?).ok()?.build_id());
        }
        let bytes = read_vdso(
            &LocalHost,
            &map.pid.to_string(),
            map.start..map.start.saturating_add(map.len),
        )?;
        let id = Elf::parse(bytes.clone()).ok()?.build_id()?;
        match &self.compat {
            Some((known, _)) => self.is_ambiguous |= *known != id,
            None => {
                let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
                self.compat = copy.write_all(&bytes).ok().map(|()| (id, copy));
            }
        }
        None
    }

    /// Its path is valid for as long as `self` lives.
    pub fn file(&self) -> Option<CapturedFile> {
        let (id, copy) = self.compat.as_ref().filter(|_| !self.is_ambiguous)?;
        let (path, local) = (COMPAT_VDSO.into(), path_of(copy));
        Some(CapturedFile {
            path,
            build_id: Some(*id),
            inode: None,
            local,
            growth: Vec::new(),
        })
    }
}
