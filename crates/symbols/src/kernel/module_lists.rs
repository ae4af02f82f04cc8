//! A module's symbols in a kallsyms: whether they are of the recorded build, and how far that load lay from this one.

use base::Arch;
use objfile::kallsyms::{ModuleLine, ModuleSymbols};
use objfile::{SymbolTable, SymbolTableBuilder};

use super::lists::{LIVE_KALLSYMS, List};
use super::machine::{Facts, ListSlot, ModuleMap};
use super::module::Module;
use super::{LoadedModule, PAGE, Running};
use crate::gate::{Offer, Proof};
use crate::object::Contents;
use crate::{Confidence, Fault, Need, Options, Refusal, Source};

/// The largest page of any architecture.
const LARGE_PAGE: u64 = 64 << 10;
/// What ppc64 puts before a module's first function.
const MAX_LEAD: u64 = 64;

impl Module {
    pub fn find_in_lists(&self) -> Option<SymbolTable> {
        let (context, gate) = (&self.kernel.context, self.gate(Need::Names));
        let mut lists: Vec<_> = self
            .kernel
            .lists()
            .iter()
            .filter(|slot| slot.source == Source::Kallsyms)
            .collect();
        if !self.map.is_in_tree() && self.build_id().is_some() {
            // Such a module is rebuilt often, so a list that knows its build is worth the slower reading.
            lists.sort_by_cached_key(|slot| {
                !slot.given && slot.build_id_of(gate.host, Some(&self.map.name)).is_none()
            });
        }
        // While sampling goes on, the module may have been loaded after the lists were read.
        let read_anew = || {
            let running = context
                .recorded
                .live
                .then(|| Running::new(context.host.clone(), Options::default()))?;
            self.admit_loaded(&running.module_symbols(&self.map.name)?)
        };
        (context
            .options
            .loaded_modules
            .iter()
            .find_map(|loaded| self.admit_loaded(loaded)))
        .or_else(|| {
            lists
                .iter()
                .find_map(|slot| gate.admit(slot.source, &slot.path, self.offer_of_list(slot)))
        })
        .or_else(read_anew)
    }

    fn admit_loaded(&self, loaded: &LoadedModule) -> Option<SymbolTable> {
        let is_this_load = self.kernel.machine.is_host()
            && loaded.symbols.name == self.map.name
            && loaded.build_id == self.build_id()
            && self
                .shift(&loaded.symbols, None)
                .is_none_or(|shift| shift == 0)
            && lies_in(&self.map, &loaded.symbols, 0);
        let proof = Proof::Other(
            Confidence::Verified,
            "read while the module was loaded".into(),
        );
        let offer = is_this_load.then(|| Offer {
            value: self.table(&loaded.symbols, 0),
            proof,
        })?;
        self.gate(Need::Names)
            .admit(Source::Kallsyms, LIVE_KALLSYMS.as_ref(), Ok(offer))
    }

    fn offer_of_list(&self, slot: &ListSlot) -> Result<Offer<SymbolTable>, Refusal> {
        // That this machine runs another kernel says less about a module than anything about its own file.
        let passed_on = |refusal: &Refusal| match refusal.fault {
            Fault::Mismatch if !slot.given => Refusal {
                fault: Fault::Missing,
                ..refusal.clone()
            },
            _ => refusal.clone(),
        };
        let judged = self.kernel.list(slot).as_ref().map_err(passed_on)?;
        let list = &judged.value;
        let symbols = list
            .kallsyms
            .module(&self.map.name)
            .filter(|symbols| symbols.code().next().is_some());
        let symbols =
            symbols.ok_or_else(|| Refusal::new(Fault::Lacking, "the module is not in it"))?;
        let facts = self.kernel.facts().clone();
        if may_end_in(&facts, list, symbols) {
            return Err(Refusal::new(
                Fault::Damaged,
                "it may be cut off in the middle of this module",
            ));
        }
        let listed_id = slot.build_id_of(&*self.kernel.context.host, Some(&self.map.name));
        let proven = self
            .build_id()
            .and(listed_id)
            .map(|id| self.gate(Need::Names).judge(Proof::BuildId(Some(id))));
        let proven = proven.transpose()?;
        if proven.is_none() && fits_list(&facts, &self.map, list) == Some(false) {
            return Err(Refusal::new(
                Fault::Mismatch,
                "the module in it has a different size",
            ));
        }
        let line = line_of(list, symbols);
        let unmoved = || is_of_recorded_boot(&facts, list).then_some(0);
        let shift = self
            .shift(symbols, line)
            .or_else(unmoved)
            .filter(|&shift| lies_in(&self.map, symbols, shift));
        // A module that moved is another load, and anyone may have rebuilt one that is not the kernel's own.
        let is_known = |shift: &u64| {
            *shift == 0 || proven.is_some() || line.is_some() || self.map.is_in_tree()
        };
        let shift = shift.filter(is_known).ok_or_else(|| {
            let remedy =
                "put the /proc/modules of that boot beside it as `modules`, or pass --symfs with the module's file";
            Refusal::new(Fault::Unplaced, "the module lies elsewhere in it").with_remedy(remedy)
        })?;
        let (confidence, evidence) = proven.unwrap_or_else(|| {
            let evidence = if shift == 0 {
                "it lies at its recorded address"
            } else {
                "it fits its recorded size"
            };
            match self.map.is_in_tree() {
                true => (
                    judged.confidence.min(Confidence::Inferred),
                    format!("the module is the kernel's own, and {evidence}"),
                ),
                false => (
                    Confidence::Unverified,
                    format!("no build id shows which build of {} it has", self.map.name),
                ),
            }
        });
        Ok(Offer {
            value: self.table(symbols, shift),
            proof: Proof::Other(confidence, evidence),
        })
    }

    /// Recorded address minus listed address.
    fn shift(&self, symbols: &ModuleSymbols, line: Option<&ModuleLine>) -> Option<u64> {
        let (start, first) = (self.map.range.start, symbols.code().next()?.address);
        let lead = first.wrapping_sub(start) % PAGE;
        match line {
            // On s390x the map starts at `.text`, and /proc/modules gives the GOT and the PLT before it.
            Some(line) if self.kernel.arch() != Some(Arch::S390x) && start.is_multiple_of(PAGE) => {
                Some(start.wrapping_sub(line.address))
            }
            // Otherwise the first function has to be at the start. In a page of 64 KiB that is less likely by chance.
            _ if lead == 0
                || (lead <= MAX_LEAD
                    && (first % LARGE_PAGE == lead || first.wrapping_sub(start) == lead)) =>
            {
                Some(start.wrapping_sub(first).wrapping_add(lead))
            }
            _ => (first.wrapping_sub(start) < PAGE).then_some(0),
        }
    }

    fn table(&self, symbols: &ModuleSymbols, shift: u64) -> SymbolTable {
        let mut table = SymbolTableBuilder::default();
        // Since 6.4 the size in /proc/modules also counts data that lies elsewhere, so the map may hold foreign code.
        let last = symbols
            .code()
            .next_back()
            .map_or(0, |symbol| symbol.address.wrapping_add(shift));
        let end = (last | (PAGE - 1))
            .saturating_add(1 + PAGE)
            .min(self.map.range.end);
        for symbol in &symbols.symbols {
            let address = symbol.address.wrapping_add(shift);
            // For the same reason data is only where the list has it if the module has not moved.
            if symbol.is_code
                || (self.map.range.contains(&address) && (shift == 0 || address < end))
            {
                let end = if symbol.is_code {
                    end
                } else {
                    self.map.range.end
                };
                table.push(address, 0, end, symbol.binding, &symbol.name);
            }
        }
        table.finish()
    }
}

/// The module's line of /proc/modules, if it is of the same load as the symbols.
fn line_of<'a>(list: &'a List, symbols: &ModuleSymbols) -> Option<&'a ModuleLine> {
    let line = list.modules.iter().find(|line| line.name == symbols.name)?;
    let first = symbols.code().next()?.address;
    // A stale line may still enclose the symbols, but it does not start where they do.
    let starts_there = first.checked_sub(line.address)? < PAGE || !first.is_multiple_of(PAGE);
    (starts_there
        && symbols
            .code()
            .all(|it| it.address.wrapping_sub(line.address) < line.size))
    .then_some(line)
}

/// For a module whose first function is too far from its start to tell: nothing has moved, of several modules.
fn is_of_recorded_boot(facts: &Facts, list: &List) -> bool {
    let in_place = |map: &ModuleMap| Some(lies_in(map, list.kallsyms.module(&map.name)?, 0));
    let modules: Vec<bool> = facts.modules.iter().filter_map(in_place).collect();
    list.slide == 0 && modules.len() > 2 && !modules.contains(&false)
}

/// Old versions of perf end a map one byte early.
fn lies_in(map: &ModuleMap, symbols: &ModuleSymbols, shift: u64) -> bool {
    let inside =
        |address: u64| (map.range.start..=map.range.end).contains(&address.wrapping_add(shift));
    symbols.code().all(|symbol| inside(symbol.address))
}

/// Whether the list's module can be the recorded one, by their sizes. `None` if it is not in the list.
pub(super) fn fits_list(facts: &Facts, map: &ModuleMap, list: &List) -> Option<bool> {
    let symbols = list.kallsyms.module(&map.name)?;
    let len = map.range.end - map.range.start;
    let span = symbols.code().next_back()?.address - symbols.code().next()?.address;
    // A map that ends at the next one was cut short, or stretched by a perf that knew no sizes.
    let meets_next = facts
        .modules
        .iter()
        .any(|next| next.range.start.wrapping_sub(map.range.end) <= 1);
    let is_recorded = facts
        .modules
        .iter()
        .any(|recorded| recorded.range == map.range);
    let has_size = is_recorded
        && !meets_next
        && map.range.start.is_multiple_of(PAGE)
        && map.range.end != u64::MAX;
    let same_size =
        line_of(list, symbols).is_none_or(|line| !has_size || line.size.abs_diff(len) < PAGE);
    Some(span <= len && same_size)
}

/// A module's symbols are in no order, so a list that stops among them has holes. It may have, if this module is its
/// last and it lacks modules that were loaded.
fn may_end_in(facts: &Facts, list: &List, symbols: &ModuleSymbols) -> bool {
    let is_last = list
        .kallsyms
        .modules
        .last()
        .is_some_and(|last| last.name == symbols.name);
    let lacks = |name: &[u8]| list.kallsyms.module(name).is_none();
    let lacks_later = match list
        .modules
        .iter()
        .position(|line| line.name == symbols.name)
    {
        Some(own) => list.modules[own..].iter().any(|line| lacks(&line.name)),
        None => facts.modules.iter().any(|map| lacks(&map.name)),
    };
    is_last && list.kallsyms.in_order && (list.kallsyms.ends_in_mid_line || lacks_later)
}
