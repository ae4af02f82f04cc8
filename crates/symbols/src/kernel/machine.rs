//! One kernel in one boot: what the recording says of it, and the files that might describe it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use base::{Arch, BuildId, MachineId};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::module::Loader;

use super::images::Image;
use super::kcore::ValidKcore;
use super::lists::{List, ListPlace};
use crate::context::Context;
use crate::gate::{Gate, Log, Offer, Proof};
use crate::{Confidence, Need, Placement, Refusal, Source};

#[derive(Clone, Debug)]
pub(super) struct ModuleMap {
    pub name: BString,
    /// The file's path, or the name in brackets.
    pub path: BString,
    pub range: Range<u64>,
    pub build_id: Option<BuildId>,
}

impl ModuleMap {
    /// Whether it was built and installed with the kernel, so that the kernel's identity says something of its own.
    pub fn is_in_tree(&self) -> bool {
        self.path.contains_str("/modules/") && self.path.contains_str("/kernel/")
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub build_id: Option<BuildId>,
    pub placement: Option<Placement>,
    pub map_end: Option<u64>,
    pub modules: Vec<ModuleMap>,
    /// From the table of build ids.
    pub listed_vmlinux: Option<BString>,
    pub listed_modules: HashMap<BString, (BString, BuildId)>,
}

/// A candidate that passed its checks.
pub(super) struct Judged<T> {
    pub value: T,
    pub confidence: Confidence,
    pub evidence: String,
}

/// A place where a file may be. It is loaded and judged once, whichever need asks first.
pub(super) struct Slot<T, Detail = ()> {
    pub source: Source,
    pub path: PathBuf,
    /// The user named it.
    pub given: bool,
    pub detail: Detail,
    pub verdict: OnceLock<Result<Judged<T>, Refusal>>,
}

impl<T, Detail> Slot<T, Detail> {
    pub fn new(source: Source, path: PathBuf, detail: Detail) -> Slot<T, Detail> {
        Slot {
            source,
            path,
            given: false,
            detail,
            verdict: OnceLock::new(),
        }
    }

    /// Passes the file through `gate`, for the part of it that `take` picks.
    pub fn admit<'a, Part>(
        &self,
        gate: &Gate<'_>,
        verdict: &'a Result<Judged<T>, Refusal>,
        take: impl FnOnce(&'a T) -> Result<Part, Refusal>,
    ) -> Option<Part> {
        let offer = verdict.as_ref().map_err(Refusal::clone).and_then(|judged| {
            Ok(Offer {
                value: take(&judged.value)?,
                proof: Proof::Other(judged.confidence, judged.evidence.clone()),
            })
        });
        gate.admit(self.source, &self.path, offer)
    }
}

pub(super) type ListSlot = Slot<List, ListPlace>;
pub(super) type ImageSlot = Slot<Image>;

/// Each placement reads and keeps the kernel's symbols anew, at the cost of one record.
pub(super) const MAX_MOVES: usize = 16;

pub(super) struct Kernel {
    pub context: Arc<Context>,
    pub machine: MachineId,
    /// How many placements the recording had before this one.
    pub moves: usize,
    facts: Mutex<Facts>,
    pub lists: OnceLock<Vec<ListSlot>>,
    pub images: OnceLock<Vec<ImageSlot>>,
    pub kcore: OnceLock<(Option<ValidKcore>, Log)>,
    /// The module files that are installed for this release, by module name.
    pub installed_modules: OnceLock<HashMap<BString, Vec<PathBuf>>>,
}

impl Kernel {
    pub fn new(context: Arc<Context>, machine: MachineId) -> Kernel {
        let placement = context
            .embedded
            .placement
            .clone()
            .filter(|_| machine.is_host());
        Kernel::with_facts(
            context,
            machine,
            Facts {
                placement,
                ..Facts::default()
            },
        )
    }

    pub fn with_facts(context: Arc<Context>, machine: MachineId, facts: Facts) -> Kernel {
        let (lists, images, kcore, installed_modules) = Default::default();
        Kernel {
            context,
            machine,
            moves: 0,
            facts: Mutex::new(facts),
            lists,
            images,
            kcore,
            installed_modules,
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
            ..Kernel::with_facts(self.context.clone(), self.machine, facts)
        }
    }

    /// Whether a file has been judged by the facts as they are.
    pub fn is_in_use(&self) -> bool {
        self.lists.get().is_some() || self.images.get().is_some()
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().expect("no panic under the lock")
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.facts().build_id
    }

    /// A recording's header describes its host. A guest may run a 32-bit kernel, which the gate allows.
    pub fn arch(&self) -> Option<Arch> {
        self.context.recorded.arch
    }

    /// `None` also for one that cannot be a part of a path.
    pub fn release(&self) -> Option<&str> {
        let release = self
            .context
            .recorded
            .release
            .as_ref()
            .filter(|_| self.machine.is_host())?
            .to_str()
            .ok()?;
        (!release.is_empty() && !release.contains('/') && !release.starts_with('.'))
            .then_some(release)
    }

    pub fn loader(&self) -> Loader {
        const PART_AND_MAKER: u64 = 0xff00_fff0;
        // Arm's own, and Qualcomm's Kryo 2xx Silver.
        const CORTEX_A53: [u64; 2] = [0x4100_d030, 0x5100_8010];
        let id = self
            .context
            .recorded
            .cpu_id
            .as_ref()
            .and_then(|id| id.to_str().ok()?.strip_prefix("0x"));
        let id = id.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Loader {
            free_of_erratum_843419: id
                .is_some_and(|id| !CORTEX_A53.contains(&(id & PART_AND_MAKER))),
        }
    }

    pub fn rooted(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.context
            .rooted(self.machine, path.as_ref().as_os_str().as_encoded_bytes())
    }

    pub fn gate<'a>(&'a self, log: &'a Log, need: Need) -> Gate<'a> {
        Gate {
            host: &*self.context.host,
            log,
            need,
            build_id: self.build_id(),
            arch: self.arch(),
        }
    }

    /// The flags that give this machine's kallsyms and vmlinux.
    pub fn flags(&self) -> (&'static str, &'static str) {
        if self.machine.is_host() {
            ("--kallsyms", "-k")
        } else {
            ("--guestkallsyms", "--guestvmlinux")
        }
    }
}
