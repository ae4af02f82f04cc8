//! A module's symbols in a kallsyms: whether they are of the recorded build, and how far that load
//! lay from this one.

use base::Arch;
use objfile::kallsyms::{ModuleLine, ModuleSymbols};
use objfile::{SymbolTable, SymbolTableBuilder};

use super::Module;
use crate::captured::LoadedModule;
use crate::evidence::Evidence;
use crate::gate::Offer;
use crate::kernel::facts::{Facts, PAGE, page_end};
use crate::kernel::list::List;
use crate::kernel::machine::ListSlot;
use crate::kernel::procfs::{LIVE_KALLSYMS, Procfs};
use crate::object::Contents;
use crate::trail::{Fault, Need, Refusal, Source};

/// The largest page of any architecture.
const LARGE_PAGE: u64 = 64 << 10;
/// What ppc64 puts before a module's first function.
const MAX_LEAD: u64 = 64;

impl Module {
    pub(super) fn find_in_lists(&self) -> Option<SymbolTable> {
        let context = &self.kernel.context;
        for loaded in &context.options.loaded_modules {
            if let Some(table) = self.admit_loaded(loaded) {
                return Some(table);
            }
        }
        let gate = self.gate(Need::Names);
        for slot in self.lists_to_try() {
            if let Some(table) = gate.admit(slot.source, &slot.path, self.offer_of_list(slot)) {
                return Some(table);
            }
        }
        // While sampling goes on, the module may have been loaded after the lists were read.
        if context.recorded.live {
            return self.admit_loaded(&Procfs::live().loaded_module(gate.host, &self.map.name)?);
        }
        None
    }

    fn lists_to_try(&self) -> Vec<&ListSlot> {
        let lists = self.kernel.lists().iter();
        let mut lists: Vec<_> = lists
            .filter(|slot| slot.source == Source::Kallsyms)
            .collect();
        if !self.map.is_in_tree() && self.build_id().is_some() {
            // Such a module is rebuilt often, so a list that knows its build is worth the slower
            // reading.
            let host = self.kernel.host();
            lists.sort_by_cached_key(|slot| {
                !slot.is_given() && slot.module_build_id(host, &self.map.name).is_none()
            });
        }
        lists
    }

    fn admit_loaded(&self, loaded: &LoadedModule) -> Option<SymbolTable> {
        let is_this_load = self.kernel.machine.is_host()
            && loaded.symbols.name == self.map.name
            && loaded.build_id == self.build_id()
            && self
                .shift(&loaded.symbols, None)
                .is_none_or(|shift| shift == 0)
            && self.map.encloses(&loaded.symbols, 0);
        if !is_this_load {
            return None;
        }
        let offer = Offer {
            value: self.table(&loaded.symbols, 0),
            evidence: Evidence::ReadWhileLoaded,
        };
        self.gate(Need::Names)
            .admit(Source::Kallsyms, LIVE_KALLSYMS.as_ref(), Ok(offer))
    }

    fn offer_of_list(&self, slot: &ListSlot) -> Result<Offer<SymbolTable>, Refusal> {
        let whole = self.kernel.list(slot).map_err(|mut refusal| {
            // That this machine runs another kernel says less about a module than anything about
            // its own file.
            if refusal.fault == Fault::Mismatch && !slot.is_given() {
                refusal.fault = Fault::Missing;
            }
            refusal
        })?;
        let list = &whole.value;
        let symbols = match list.kallsyms.module(&self.map.name) {
            Some(symbols) if symbols.code().next().is_some() => symbols,
            _ => return Err(Refusal::lacking("the module is not in it")),
        };
        let facts = self.kernel.facts().clone();
        if list.may_end_in(&facts, symbols) {
            let reason = "it may be cut off in the middle of this module";
            return Err(Refusal::new(Fault::Damaged, reason));
        }

        let by_build_id = self.check_listed_build_id(slot)?;
        if by_build_id.is_none() && list.fits(&facts, &self.map) == Some(false) {
            return Err(Refusal::mismatch("the module in it has a different size"));
        }
        let Some(shift) = self.trusted_shift(&facts, list, symbols, by_build_id.is_some()) else {
            let remedy = "put the /proc/modules of that boot beside it as `modules`, or pass \
                          --symfs with the module's file";
            let refusal = Refusal::new(Fault::Unplaced, "the module lies elsewhere in it");
            return Err(refusal.with_remedy(remedy));
        };

        let evidence = match by_build_id {
            Some(evidence) => evidence,
            None if self.map.is_in_tree() => Evidence::InTreeModule {
                has_moved: shift != 0,
                list: whole.evidence.confidence(),
            },
            None => Evidence::UnknownModuleBuild(self.map.name.clone()),
        };
        Ok(Offer {
            value: self.table(symbols, shift),
            evidence,
        })
    }

    /// `None` unless both the recording and the list have a build id for the module.
    fn check_listed_build_id(&self, slot: &ListSlot) -> Result<Option<Evidence>, Refusal> {
        let listed = slot.module_build_id(self.kernel.host(), &self.map.name);
        if listed.is_none() || self.build_id().is_none() {
            return Ok(None);
        }
        self.gate(Need::Names).check_build_id(listed).map(Some)
    }

    fn trusted_shift(
        &self,
        facts: &Facts,
        list: &List,
        symbols: &ModuleSymbols,
        is_same_build: bool,
    ) -> Option<u64> {
        let line = list.line_of(symbols);
        let shift = match self.shift(symbols, line) {
            Some(shift) => shift,
            // Its first function is too far from its start to tell.
            None if list.is_of_recorded_boot(facts) => 0,
            None => return None,
        };
        // A module that moved is another load, and anyone may have rebuilt one that is not the
        // kernel's own.
        let is_known = shift == 0 || is_same_build || line.is_some() || self.map.is_in_tree();
        (is_known && self.map.encloses(symbols, shift)).then_some(shift)
    }

    /// Recorded address minus listed address.
    fn shift(&self, symbols: &ModuleSymbols, line: Option<&ModuleLine>) -> Option<u64> {
        let start = self.map.range.start;
        let first = symbols.code().next()?.address;
        // On s390x the map starts at `.text`, and /proc/modules gives the GOT and PLT before it.
        if let Some(line) = line
            && self.kernel.arch() != Some(Arch::S390x)
            && start.is_multiple_of(PAGE)
        {
            return Some(start.wrapping_sub(line.address));
        }

        // Otherwise the first function has to be at the start. In a page of 64 KiB that is less
        // likely by chance.
        let distance = first.wrapping_sub(start);
        let lead = distance % PAGE;
        if lead == 0 || (lead <= MAX_LEAD && (first % LARGE_PAGE == lead || distance == lead)) {
            return Some(lead.wrapping_sub(distance));
        }
        (distance < PAGE).then_some(0)
    }

    fn table(&self, symbols: &ModuleSymbols, shift: u64) -> SymbolTable {
        // Since 6.4 the size in /proc/modules also counts data that lies elsewhere, so the map may
        // hold foreign code.
        let last = symbols
            .code()
            .next_back()
            .map_or(0, |it| it.address.wrapping_add(shift));
        let code_end = page_end(last).saturating_add(PAGE).min(self.map.range.end);

        let mut table = SymbolTableBuilder::default();
        for symbol in &symbols.symbols {
            let address = symbol.address.wrapping_add(shift);
            if symbol.is_code {
                table.push(address, 0, code_end, symbol.binding, &symbol.name);
            } else if self.map.range.contains(&address) && (shift == 0 || address < code_end) {
                // For the same reason, data is only where the list has it if nothing has moved.
                table.push(address, 0, self.map.range.end, symbol.binding, &symbol.name);
            }
        }
        table.finish()
    }
}
