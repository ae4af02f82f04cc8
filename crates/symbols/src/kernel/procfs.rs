//! What a kernel says of itself in /proc and /sys, and saving that for later.

use std::io;
use std::path::{Path, PathBuf};

use base::file::Bytes;
use base::{BuildId, Endian};
use bstr::ByteSlice;
use objfile::elf::build_id_in_notes;
use objfile::kallsyms::{self, Kallsyms, ModuleLine, module_lines};

use crate::cache::{
    BUILD_IDS_FILE, Cache, EntryKind, KALLSYMS_COMPANIONS, KERNEL_NAME, MODULES_FILE,
    write_atomically,
};
use crate::captured::LoadedModule;
use crate::embedded::Placement;
use crate::host::Host;

pub(super) const LIVE_KALLSYMS: &str = "/proc/kallsyms";

pub(super) fn hidden_addresses() -> io::Error {
    io::Error::other(
        "/proc/kallsyms shows only zeros; run as root, with kernel.kptr_restrict at 0 or 1",
    )
}

/// The address is 0 where the kernel hides it.
pub(super) fn placement_in(kallsyms: &[u8]) -> Option<Placement> {
    ["_text", "_stext"].into_iter().find_map(|name| {
        Some(Placement {
            reference: name.into(),
            address: kallsyms::address_of(kallsyms, name)?,
        })
    })
}

/// The build id in a copy of /sys/kernel/notes, of either byte order.
pub(super) fn build_id_of_notes(host: &dyn Host, path: &Path) -> Option<BuildId> {
    let notes = host.bytes(path).ok()?;
    [Endian::Little, Endian::Big]
        .into_iter()
        .find_map(|endian| build_id_in_notes(&notes, endian))
}

/// The files that go beside a saved kallsyms.
pub(super) struct Companions {
    pub modules: Bytes,
    pub build_ids: String,
}

impl Companions {
    pub fn write_into(&self, folder: &Path) -> io::Result<()> {
        write_atomically(&folder.join(MODULES_FILE), &self.modules)?;
        write_atomically(&folder.join(BUILD_IDS_FILE), self.build_ids.as_bytes())
    }
}

/// The /proc and /sys of one kernel, or a copy of them.
#[derive(Clone)]
pub(super) struct Procfs {
    pub proc: PathBuf,
    pub sys: PathBuf,
}

impl Procfs {
    pub fn under(root: &Path) -> Procfs {
        Procfs {
            proc: root.join("proc"),
            sys: root.join("sys"),
        }
    }

    pub fn live() -> Procfs {
        Procfs::under(Path::new("/"))
    }

    pub fn kallsyms_path(&self) -> PathBuf {
        self.proc.join("kallsyms")
    }

    pub fn kcore_path(&self) -> PathBuf {
        self.proc.join("kcore")
    }

    pub fn kernel_build_id(&self, host: &dyn Host) -> Option<BuildId> {
        build_id_of_notes(host, &self.sys.join("kernel/notes"))
    }

    pub fn module_build_id(&self, host: &dyn Host, module: &[u8]) -> Option<BuildId> {
        if module.contains(&b'/') {
            return None;
        }
        let folder = self.sys.join("module").join(module.to_str().ok()?);
        build_id_of_notes(host, &folder.join("notes/.note.gnu.build-id"))
    }

    fn modules_text(&self, host: &dyn Host) -> Bytes {
        host.bytes(&self.proc.join("modules")).unwrap_or_default()
    }

    pub fn modules(&self, host: &dyn Host) -> Vec<ModuleLine> {
        module_lines(&self.modules_text(host))
    }

    /// Reads all of kallsyms anew.
    pub fn loaded_module(&self, host: &dyn Host, name: &[u8]) -> Option<LoadedModule> {
        let build_id = self.module_build_id(host, name);
        let list = Kallsyms::parse(&host.bytes(&self.kallsyms_path()).ok()?).ok()?;
        if list.zeroed {
            return None;
        }
        Some(LoadedModule {
            symbols: list.module(name)?.clone(),
            build_id,
        })
    }

    pub fn companions(&self, host: &dyn Host) -> Companions {
        let modules = self.modules_text(host);
        let mut build_ids = String::new();
        if let Some(id) = self.kernel_build_id(host) {
            build_ids += &format!("vmlinux {id}\n");
        }
        for line in module_lines(&modules) {
            if let Some(id) = self.module_build_id(host, &line.name) {
                build_ids += &format!("{} {id}\n", line.name);
            }
        }
        Companions { modules, build_ids }
    }

    /// Files `text`, this kernel's kallsyms, under its build id if it has one, and says where.
    pub fn store_kallsyms(
        &self,
        host: &dyn Host,
        cache: &Cache,
        text: &[u8],
    ) -> io::Result<Option<PathBuf>> {
        let Some(id) = self.kernel_build_id(host) else {
            return Ok(None);
        };
        if placement_in(text).is_none_or(|placement| placement.address == 0) {
            return Err(hidden_addresses());
        }
        let companions = self.companions(host);

        // A reader must never take the old boot's companions for the new list's.
        if let Some(old) = cache.find(&id, EntryKind::Kallsyms) {
            for name in KALLSYMS_COMPANIONS {
                _ = std::fs::remove_file(old.with_file_name(name));
            }
        }
        let stored = cache.add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Kallsyms, text)?;
        companions.write_into(stored.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        Ok(Some(stored))
    }
}
