//! Places where a kernel's files may be. Each is loaded and judged once, whichever need asks first.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base::BuildId;
use base::decompress::unpack_file;
use base::file::Bytes;
use bstr::ByteSlice;
use objfile::KernelSymbols;
use objfile::elf::Elf;
use objfile::patches::PatchSites;

use crate::cache::BUILD_IDS_FILE;
use crate::gate::{Gate, Offer};
use crate::host::Host;
use crate::kernel::list::List;
use crate::kernel::procfs::{LIVE_KALLSYMS, Procfs, build_id_of_notes};
use crate::trail::{Refusal, Source};

#[derive(Clone)]
pub(in crate::kernel) enum Origin {
    /// The user named it.
    Given,
    /// The kallsyms in a /proc, whose /sys has the build ids.
    Proc(Procfs),
    /// A cache or the recording has it under the kernel's build id.
    Filed,
    /// It lies where such files are installed.
    Found,
}

pub(in crate::kernel) struct Slot<T> {
    pub source: Source,
    pub path: PathBuf,
    pub origin: Origin,
    verdict: OnceLock<Result<Offer<T>, Refusal>>,
}

pub(in crate::kernel) struct Image {
    pub elf: Elf,
    pub symbols: KernelSymbols,
    /// Recorded address minus link address.
    pub slide: u64,
    pub patch_sites: OnceLock<Option<PatchSites>>,
}

pub(in crate::kernel) type ListSlot = Slot<List>;
pub(in crate::kernel) type ImageSlot = Slot<Image>;

impl<T> Slot<T> {
    pub fn new(source: Source, path: PathBuf, origin: Origin) -> Slot<T> {
        Slot {
            source,
            path,
            origin,
            verdict: OnceLock::new(),
        }
    }

    pub fn is_given(&self) -> bool {
        matches!(self.origin, Origin::Given)
    }

    pub fn title(&self) -> String {
        self.source.title(&self.path)
    }

    pub(super) fn load_once(
        &self,
        load: impl FnOnce() -> Result<Offer<T>, Refusal>,
    ) -> Result<&Offer<T>, Refusal> {
        self.verdict
            .get_or_init(load)
            .as_ref()
            .map_err(Refusal::clone)
    }

    /// Passes the file through `gate`, for the part of it that `take` picks.
    pub fn admit<'a, Part>(
        &self,
        gate: Gate,
        verdict: Result<&'a Offer<T>, Refusal>,
        take: impl FnOnce(&'a T) -> Result<Part, Refusal>,
    ) -> Option<Part> {
        let offer = verdict.and_then(|whole| {
            Ok(Offer {
                value: take(&whole.value)?,
                evidence: whole.evidence.clone(),
            })
        });
        gate.admit(self.source, &self.path, offer)
    }
}

impl ImageSlot {
    /// Without its compression.
    pub(super) fn read(&self, host: &dyn Host) -> Result<Bytes, Refusal> {
        let bytes = match self.origin {
            Origin::Given => host.given_bytes(&self.path)?,
            _ => host.stored_bytes(&self.path)?,
        };
        Ok(unpack_file(bytes)?)
    }
}

impl ListSlot {
    /// Without its compression.
    pub(super) fn read(&self, host: &dyn Host) -> Result<Bytes, Refusal> {
        let bytes = match self.origin {
            Origin::Given => host.given_bytes(&self.path)?,
            _ => host.bytes(&self.path)?,
        };
        Ok(unpack_file(bytes)?)
    }

    pub fn is_live(&self) -> bool {
        self.path == Path::new(LIVE_KALLSYMS)
    }

    fn procfs(&self) -> Option<Procfs> {
        match &self.origin {
            Origin::Proc(procfs) => Some(procfs.clone()),
            _ if self.is_live() => Some(Procfs::live()),
            _ => None,
        }
    }

    /// The kernel's build id in the boot that the list came from.
    pub fn kernel_build_id(&self, host: &dyn Host) -> Option<BuildId> {
        match self.procfs() {
            Some(procfs) => procfs.kernel_build_id(host),
            None => self
                .saved_build_id(host, b"vmlinux")
                .or_else(|| build_id_of_notes(host, &self.path.with_file_name("notes"))),
        }
    }

    /// A module's build id in the boot that the list came from.
    pub fn module_build_id(&self, host: &dyn Host, module: &[u8]) -> Option<BuildId> {
        match self.procfs() {
            Some(procfs) => procfs.module_build_id(host, module),
            None => self.saved_build_id(host, module),
        }
    }

    fn saved_build_id(&self, host: &dyn Host, name: &[u8]) -> Option<BuildId> {
        let text = host.bytes(&self.path.with_file_name(BUILD_IDS_FILE)).ok()?;
        let id = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(b" "))?;
        id.to_str().ok()?.parse().ok()
    }
}
