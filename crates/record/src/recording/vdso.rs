//! The vDSOs of the recorded processes. ferf has one itself, but a 64-bit kernel gives 32-bit
//! processes another.

use std::sync::OnceLock;

use base::BuildId;
use base::file::Bytes;
use objfile::elf::Elf;
use perfdata::Mmap;
use symbols::{COMPAT_VDSO, Captured, CapturedFile, LocalHost, own_vdso, read_vdso};

#[derive(Default)]
pub(super) struct Vdsos {
    own: OnceLock<Option<BuildId>>,
    compat: Option<CompatVdso>,
    /// i386 and x32 processes have different ones, which a recording does not tell apart.
    is_ambiguous: bool,
}

struct CompatVdso {
    build_id: BuildId,
    copy: Bytes,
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

        self.compat = Some(CompatVdso {
            build_id,
            copy: bytes,
        });
        Some(())
    }

    pub fn file(&self) -> Option<CapturedFile> {
        if self.is_ambiguous {
            return None;
        }
        let compat = self.compat.as_ref()?;
        Some(CapturedFile {
            path: COMPAT_VDSO.into(),
            build_id: Some(compat.build_id),
            inode: None,
            content: Captured::Copy(compat.copy.clone()),
            during: CapturedFile::ALWAYS,
            growth: Vec::new(),
        })
    }
}
