//! The vDSOs of the recorded processes. ferf has one itself, but a 64-bit kernel gives 32-bit
//! processes another.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use base::BuildId;
use objfile::elf::Elf;
use perfdata::Mmap;
use rustix::fs::{MemfdFlags, memfd_create};
use symbols::{COMPAT_VDSO, CapturedFile, LocalHost, own_vdso, read_vdso};

use crate::mapped_file::path_of;

#[derive(Default)]
pub(super) struct Vdsos {
    own: OnceLock<Option<BuildId>>,
    compat: Option<CompatVdso>,
    /// i386 and x32 processes have different ones, which a recording does not tell apart.
    is_ambiguous: bool,
}

struct CompatVdso {
    build_id: BuildId,
    copy: File,
}

impl Vdsos {
    /// Returns the build id, if this is the vDSO that ferf has too.
    pub fn capture(&mut self, map: &Mmap) -> Option<BuildId> {
        if cfg!(target_pointer_width = "32") || map.start > u32::MAX.into() {
            return *self
                .own
                .get_or_init(|| Elf::parse(own_vdso(&LocalHost)?).ok()?.build_id());
        }
        self.copy_compat(map);
        None
    }

    fn copy_compat(&mut self, map: &Mmap) -> Option<()> {
        let addresses = map.start..map.start.saturating_add(map.len);
        let bytes = read_vdso(&LocalHost, &map.pid.to_string(), addresses)?;
        let build_id = Elf::parse(bytes.clone()).ok()?.build_id()?;
        if let Some(known) = &self.compat {
            self.is_ambiguous |= known.build_id != build_id;
            return Some(());
        }

        let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        copy.write_all(&bytes).ok()?;
        self.compat = Some(CompatVdso { build_id, copy });
        Some(())
    }

    /// Its path is valid for as long as `self` lives.
    pub fn file(&self) -> Option<CapturedFile> {
        if self.is_ambiguous {
            return None;
        }
        let compat = self.compat.as_ref()?;
        Some(CapturedFile {
            path: COMPAT_VDSO.into(),
            build_id: Some(compat.build_id),
            inode: None,
            local: path_of(&compat.copy),
            growth: Vec::new(),
        })
    }
}
