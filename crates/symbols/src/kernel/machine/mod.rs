//! One kernel in one boot: what the recording says of it, and the files that might describe it.

mod chains;
mod image_paths;
mod images;
mod kcore;
mod lists;
mod module_paths;
mod refute;
mod slot;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use base::{Arch, BuildId, MachineId};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use kcore::KcoreSearch;
use objfile::module::Loader;
pub(super) use slot::{ImageSlot, ListSlot, Origin};

use super::facts::Facts;
use crate::context::Context;
use crate::evidence::Evidence;
use crate::gate::{Gate, Log};
use crate::host::Host;
use crate::trail::{Need, Refusal};

/// Each placement reads and keeps the kernel's symbols anew, at the cost of one record.
const MAX_MOVES: usize = 16;

/// The flags with which the user gives a machine's files.
pub(super) struct Flags {
    pub kallsyms: &'static str,
    pub vmlinux: &'static str,
    pub root: &'static str,
}

/// The core kernel and its modules share this, so that each file is read once.
pub(super) struct Kernel {
    pub context: Arc<Context>,
    pub machine: MachineId,
    /// How many placements the recording had before this one.
    moves: usize,
    facts: Mutex<Facts>,
    lists: OnceLock<Vec<ListSlot>>,
    images: OnceLock<Vec<ImageSlot>>,
    kcore: OnceLock<KcoreSearch>,
    /// The module files that are installed for this release, by module name.
    installed_modules: OnceLock<HashMap<BString, Vec<PathBuf>>>,
}

impl Kernel {
    pub fn new(context: Arc<Context>, machine: MachineId) -> Kernel {
        let mut facts = Facts::default();
        if machine.is_host() {
            facts.placement = context.embedded.placement.clone();
        }
        Kernel {
            context,
            machine,
            moves: 0,
            facts: Mutex::new(facts),
            lists: OnceLock::new(),
            images: OnceLock::new(),
            kcore: OnceLock::new(),
            installed_modules: OnceLock::new(),
        }
    }

    /// The same build, with nothing known of where it lies.
    pub fn placed_anew(&self) -> Kernel {
        let facts = Facts {
            placement: None,
            map_end: None,
            modules: Vec::new(),
            ..self.facts().clone()
        };
        Kernel {
            moves: self.moves + 1,
            facts: Mutex::new(facts),
            ..Kernel::new(self.context.clone(), self.machine)
        }
    }

    pub fn may_move(&self) -> bool {
        self.moves < MAX_MOVES
    }

    /// Whether a file has been judged by the facts as they are.
    pub fn is_in_use(&self) -> bool {
        self.lists.get().is_some() || self.images.get().is_some()
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().expect("no panic under the lock")
    }

    pub fn host(&self) -> &dyn Host {
        &*self.context.host
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.facts().build_id
    }

    /// A recording's header describes its host. A guest may run a 32-bit kernel, which the gate
    /// allows.
    pub fn arch(&self) -> Option<Arch> {
        self.context.recorded.arch
    }

    /// `None` for a guest, and for a release that cannot be a part of a path.
    pub fn release(&self) -> Option<&str> {
        if !self.machine.is_host() {
            return None;
        }
        let release = self.context.recorded.release.as_ref()?.to_str().ok()?;
        if release.is_empty() || release.contains('/') || release.starts_with('.') {
            return None;
        }
        Some(release)
    }

    pub fn loader(&self) -> Loader {
        const PART_AND_MAKER: u64 = 0xff00_fff0;
        // Arm's own, and Qualcomm's Kryo 2xx Silver.
        const CORTEX_A53: [u64; 2] = [0x4100_d030, 0x5100_8010];
        let part = self.midr().map(|midr| midr & PART_AND_MAKER);
        Loader {
            free_of_erratum_843419: part.is_some_and(|part| !CORTEX_A53.contains(&part)),
        }
    }

    fn midr(&self) -> Option<u64> {
        let id = self.context.recorded.cpu_id.as_ref()?.to_str().ok()?;
        u64::from_str_radix(id.strip_prefix("0x")?, 16).ok()
    }

    fn rooted(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.context
            .rooted(self.machine, path.as_ref().as_os_str().as_encoded_bytes())
    }

    pub fn gate<'a>(&'a self, log: &'a Log, need: Need) -> Gate<'a> {
        self.context.gate(log, need, self.build_id())
    }

    /// Holds a file's build id against the core kernel's.
    pub fn check_build_id(&self, found: Option<BuildId>) -> Result<Evidence, Refusal> {
        self.gate(&Log::default(), Need::Names)
            .check_build_id(found)
    }

    pub fn given_kallsyms(&self) -> Option<&Path> {
        let options = &self.context.options;
        if self.machine.is_host() {
            options.kallsyms.as_deref()
        } else {
            options.guest_kallsyms.as_deref()
        }
    }

    pub fn given_vmlinux(&self) -> Option<&Path> {
        let options = &self.context.options;
        if self.machine.is_host() {
            options.vmlinux.as_deref()
        } else {
            options.guest_vmlinux.as_deref()
        }
    }

    pub fn flags(&self) -> Flags {
        if self.machine.is_host() {
            Flags {
                kallsyms: "--kallsyms",
                vmlinux: "-k",
                root: "--symfs",
            }
        } else {
            Flags {
                kallsyms: "--guestkallsyms",
                vmlinux: "--guestvmlinux",
                root: "--guestmount",
            }
        }
    }
}
