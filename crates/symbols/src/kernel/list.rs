//! A kallsyms or System.map that has been read, and how it lies against a recording.

use objfile::kallsyms::{Kallsyms, ModuleLine, ModuleSymbols};

use super::facts::{Facts, ModuleMap, PAGE};
use crate::trail::{Fault, Refusal};

pub(super) struct List {
    pub kallsyms: Kallsyms,
    /// Recorded address minus listed address, for the core kernel.
    pub slide: u64,
    /// The /proc/modules of the same boot, or nothing.
    pub modules: Vec<ModuleLine>,
    pub extent: Extent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// It ends before the kernel's code does, but its first part is usable.
    CutOff,
}

impl Extent {
    /// Refuses a list of which nothing is usable.
    pub fn of(list: &Kallsyms, is_live: bool) -> Result<Extent, Refusal> {
        if list.zeroed {
            let remedy = if is_live {
                "run as root, or set kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1"
            } else {
                "copy /proc/kallsyms again as root, with kernel.kptr_restrict at 0 or 1"
            };
            let reason = "its addresses are all zero, because kptr_restrict hid them";
            return Err(Refusal::new(Fault::Zeroed, reason).with_remedy(remedy));
        }
        let first = list.core.table().iter().next();
        if first.is_some_and(|only| only.name.starts_with(b"The real System.map is in")) {
            return Err(Refusal::new(Fault::Missing, "only Debian's placeholder"));
        }
        if let Some(line) = list.first_bad_line {
            let reason = format!("it is damaged: line {line} is not `ADDRESS TYPE NAME`");
            return Err(Refusal::new(Fault::Damaged, reason));
        }

        // What is missing from an unsorted list may have been anywhere.
        if list.core.address_of(b"_etext").is_none() {
            if !list.in_order {
                Extent::CutOff.require_whole()?;
            }
            return Ok(Extent::CutOff);
        }
        if list.core.text_start().is_none() {
            return Err(cut_off("it has no _text or _stext"));
        }
        if !list.in_order && list.ends_in_mid_line {
            return Err(cut_off("its last line is incomplete"));
        }
        Ok(Extent::Whole)
    }

    pub fn require_whole(self) -> Result<(), Refusal> {
        match self {
            Extent::Whole => Ok(()),
            Extent::CutOff => Err(cut_off("it has no _etext")),
        }
    }
}

fn cut_off(sign: &str) -> Refusal {
    Refusal::new(Fault::Damaged, format!("it is cut off: {sign}"))
        .with_remedy("copy the whole file again")
}

impl List {
    /// The module's line of /proc/modules, if it is of the same load as the symbols.
    pub fn line_of(&self, symbols: &ModuleSymbols) -> Option<&ModuleLine> {
        let line = self.modules.iter().find(|line| line.name == symbols.name)?;
        let first = symbols.code().next()?.address;
        // A stale line may still enclose the symbols, but it does not start where they do.
        let starts_there = first.checked_sub(line.address)? < PAGE || !first.is_multiple_of(PAGE);
        let encloses = symbols
            .code()
            .all(|it| it.address.wrapping_sub(line.address) < line.size);
        (starts_there && encloses).then_some(line)
    }

    /// Whether the listed module can be the recorded one, by their sizes. `None` if it is not in
    /// the list.
    pub fn fits(&self, facts: &Facts, map: &ModuleMap) -> Option<bool> {
        let symbols = self.kallsyms.module(&map.name)?;
        let len = map.range.end - map.range.start;
        let span = symbols.code().next_back()?.address - symbols.code().next()?.address;
        if span > len {
            return Some(false);
        }

        let has_true_size = facts
            .modules
            .iter()
            .any(|recorded| recorded.range == map.range)
            && !facts.has_module_after(map.range.end)
            && map.range.start.is_multiple_of(PAGE)
            && map.range.end != u64::MAX;
        match self.line_of(symbols) {
            Some(line) if has_true_size => Some(line.size.abs_diff(len) < PAGE),
            _ => Some(true),
        }
    }

    /// Whether nothing has moved, of the kernel and several modules.
    pub fn is_of_recorded_boot(&self, facts: &Facts) -> bool {
        let mut in_place = 0;
        for map in &facts.modules {
            match self.kallsyms.module(&map.name) {
                Some(symbols) if map.encloses(symbols, 0) => in_place += 1,
                Some(_) => return false,
                None => {}
            }
        }
        self.slide == 0 && in_place > 2
    }

    /// A module's symbols are in no order, so a list that stops among them has holes. It may have,
    /// if this module is its last and it lacks modules that were loaded.
    pub fn may_end_in(&self, facts: &Facts, symbols: &ModuleSymbols) -> bool {
        let is_last = self
            .kallsyms
            .modules
            .last()
            .is_some_and(|last| last.name == symbols.name);
        if !is_last || !self.kallsyms.in_order {
            return false;
        }
        if self.kallsyms.ends_in_mid_line {
            return true;
        }
        match self
            .modules
            .iter()
            .position(|line| line.name == symbols.name)
        {
            Some(own) => self.modules[own..]
                .iter()
                .any(|line| self.lacks(&line.name)),
            None => facts.modules.iter().any(|map| self.lacks(&map.name)),
        }
    }

    fn lacks(&self, module: &[u8]) -> bool {
        self.kallsyms.module(module).is_none()
    }
}
