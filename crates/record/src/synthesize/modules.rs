//! Modules. The kernel writes no record when one is loaded or unloaded, so their list is checked in
//! every round.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use base::{Endian, MachineId};
use hashbrown::HashMap;
use perfdata::{Body, Ksymbol, SampleId};
use sys::procfs::{self, Module};
use sys::sysfs::Sysfs;

use super::Stream;
use super::kernel_map::KernelMap;

/// The kernel counts a module's removal a little before it takes it off the list, so the list is
/// read for this many rounds after the count has changed.
const ROUNDS_AFTER_A_CHANGE: u32 = 8;
/// While nothing changes, rounds that come faster than this are passed over.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(crate) struct Modules {
    /// `None` until they are described, and where the kernel has none or hides their addresses.
    loaded: Option<Vec<Module>>,
    hotplug_count: Option<u64>,
    /// Rounds for which the list is still read whatever the count says.
    rounds_to_check: u32,
    last_check: Option<Instant>,
    /// The time of the newest record at the last check.
    checked_until: u64,
    paths: OnceCell<HashMap<String, String>>,
}

impl Modules {
    pub fn describe(&mut self, stream: &mut Stream) {
        self.hotplug_count = Sysfs::local().hotplug_count();
        self.loaded = loaded_modules();
        let all = self.loaded.as_deref().unwrap_or_default();
        for module in all {
            self.map(stream, module, all, 0);
        }
    }

    /// A change happened after the records that were there at the last check, and perhaps after the
    /// later ones, up to `now`.
    pub fn describe_changes(&mut self, stream: &mut Stream, now: u64) {
        let was_just_checked = self
            .last_check
            .is_some_and(|last| last.elapsed() < SHORTEST_INTERVAL);
        if was_just_checked && !self.are_changing() {
            return;
        }
        self.last_check = Some(Instant::now());
        let before = std::mem::replace(&mut self.checked_until, now);

        let Some(old) = &self.loaded else { return };
        let count = Sysfs::local().hotplug_count();
        if count == self.hotplug_count {
            self.rounds_to_check = self.rounds_to_check.saturating_sub(1);
        } else {
            self.rounds_to_check = ROUNDS_AFTER_A_CHANGE;
        }
        self.hotplug_count = count;
        if self.rounds_to_check == 0 && count.is_some() {
            return;
        }

        let Some(new) = loaded_modules() else { return };
        for (time, change) in changes(old, &new, before + 1, now + 1) {
            match change {
                Change::Loaded(module) => self.map(stream, module, &new, time),
                Change::Unloaded { module, end } => unmap(stream, module, end, time),
            }
        }
        self.loaded = Some(new);
    }

    /// Whether modules came or went just now, so that more are likely to.
    pub fn are_changing(&self) -> bool {
        self.rounds_to_check > 0
    }

    fn map(&self, stream: &mut Stream, module: &Module, all: &[Module], time: u64) {
        let note = Sysfs::local().module_note(&module.name);
        let build_id = note.and_then(|note| objfile::elf::build_id_in_notes(&note, Endian::NATIVE));
        let path = self
            .paths
            .get_or_init(installed_paths)
            .get(&module.name)
            .cloned();
        let path = path.unwrap_or_else(|| format!("[{}]", module.name));
        KernelMap {
            machine: MachineId::HOST,
            path: &path,
            start: module.address,
            end: end_of(module, all),
            offset: 0,
            build_id,
        }
        .describe(stream, time);
    }
}

/// This is the one record that makes perf drop a kernel map.
fn unmap(stream: &mut Stream, module: &Module, end: u64, time: u64) {
    let symbol = Ksymbol {
        start: module.address,
        len: (end - module.address) as u32,
        kind: 0,
        unregister: true,
        name: module.name.as_bytes(),
    };
    let id = SampleId {
        time,
        ..SampleId::default()
    };
    stream.push_with(&Body::Ksymbol(symbol), id);
}

fn loaded_modules() -> Option<Vec<Module>> {
    let mut modules = procfs::modules()?;
    modules.retain(|module| module.address != 0);
    // On s390x a module starts with its tables, and readers expect the map to start at the code.
    if cfg!(target_arch = "s390x") {
        for module in &mut modules {
            let text = Sysfs::local().module_text_address(&module.name);
            let text = text.unwrap_or(0).max(module.address);
            module.size = module.size.saturating_sub(text - module.address);
            module.address = text;
        }
    }
    Some(modules)
}

/// Since Linux 6.4 a module's size includes data that lies elsewhere, so it may seem to reach into
/// the next.
pub(super) fn end_of(module: &Module, all: &[Module]) -> u64 {
    let later = all
        .iter()
        .map(|other| other.address)
        .filter(|&address| address > module.address);
    later.fold(module.address.saturating_add(module.size), u64::min)
}

#[derive(Debug, PartialEq, Eq)]
enum Change<'a> {
    Loaded(&'a Module),
    Unloaded { module: &'a Module, end: u64 },
}

/// Dates what happened between `earliest` and `latest` so that no sample in between gets the wrong
/// module: each module keeps that whole span, unless two of them had the same addresses in it, and
/// then neither does.
fn changes<'a>(
    old: &'a [Module],
    new: &'a [Module],
    earliest: u64,
    latest: u64,
) -> Vec<(u64, Change<'a>)> {
    let gone = only_in(old, new);
    let come = only_in(new, old);
    let mut changes = Vec::new();
    for extent in &gone {
        let time = if extent.overlaps(&come) {
            earliest
        } else {
            latest
        };
        let &Extent { module, end } = extent;
        changes.push((time, Change::Unloaded { module, end }));
    }
    for extent in &come {
        let time = if extent.overlaps(&gone) {
            latest
        } else {
            earliest
        };
        changes.push((time, Change::Loaded(extent.module)));
    }
    changes
}

struct Extent<'a> {
    module: &'a Module,
    end: u64,
}

impl Extent<'_> {
    fn overlaps(&self, others: &[Extent]) -> bool {
        others
            .iter()
            .any(|other| other.module.address < self.end && self.module.address < other.end)
    }
}

fn only_in<'a>(list: &'a [Module], others: &[Module]) -> Vec<Extent<'a>> {
    let mut extents = Vec::new();
    for module in list {
        // Sizes are not compared: one shrinks when the module's init code is freed.
        let is_in_both = others
            .iter()
            .any(|other| other.name == module.name && other.address == module.address);
        if !is_in_both {
            let end = end_of(module, list);
            extents.push(Extent { module, end });
        }
    }
    extents
}

/// Each installed module's file, by the name that the kernel gives it.
fn installed_paths() -> HashMap<String, String> {
    let folder = format!(
        "/lib/modules/{}",
        rustix::system::uname().release().to_string_lossy()
    );
    let list = std::fs::read_to_string(format!("{folder}/modules.dep")).unwrap_or_default();
    let mut paths = HashMap::new();
    for (path, _) in list.lines().filter_map(|line| line.split_once(':')) {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        let Some((name, _)) = file_name.split_once(".ko") else {
            continue;
        };
        let path = if path.starts_with('/') {
            path.into()
        } else {
            format!("{folder}/{path}")
        };
        paths.insert(name.replace('-', "_"), path);
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(name: &str, address: u64, size: u64) -> Module {
        Module {
            name: name.into(),
            address,
            size,
        }
    }

    #[test]
    fn a_map_ends_at_the_next_module() {
        let all = [module("b", 0x3000, 0x1000), module("a", 0x1000, 0x9000)];
        assert_eq!(
            all.each_ref().map(|module| end_of(module, &all)),
            [0x4000, 0x3000]
        );
    }

    #[test]
    fn addresses_that_changed_hands_belong_to_nobody_in_between() {
        let old = [
            module("stays", 0x1000, 0x900),
            module("goes", 0x2000, 0x800),
            module("yields", 0x5000, 0x800),
        ];
        let new = [
            module("stays", 0x1000, 0x800),
            module("comes", 0x3000, 0x800),
            module("takes", 0x5400, 0x800),
        ];
        let expected = [
            (
                20,
                Change::Unloaded {
                    module: &old[1],
                    end: 0x2800,
                },
            ),
            (
                10,
                Change::Unloaded {
                    module: &old[2],
                    end: 0x5800,
                },
            ),
            (10, Change::Loaded(&new[1])),
            (20, Change::Loaded(&new[2])),
        ];
        assert_eq!(changes(&old, &new, 10, 20), expected);
    }
}
