//! Kernel code that takes no probes.

use std::ops::Range;

use base::LinkAddress;
use objfile::elf::{Elf, SHT_RELA};

use super::symbols::Symbol;
use super::{Image, Kernel};
use crate::error::Unprobeable;

/// The symbols between which code is freed after booting.
const FREED_BETWEEN: [[&str; 2]; 2] =
    [["_sinittext", "_einittext"], ["__init_begin", "__init_end"]];
const BLACKLISTED_BETWEEN: [[&str; 2]; 3] = [
    ["__kprobes_text_start", "__kprobes_text_end"],
    ["__noinstr_text_start", "__noinstr_text_end"],
    ["__entry_text_start", "__entry_text_end"],
];

/// In the image's own addresses.
#[derive(Default)]
pub(super) struct UnprobeableCode {
    freed: Vec<Range<u64>>,
    blacklisted: Vec<Range<u64>>,
}

impl Image {
    /// Why the kernel would refuse a probe at `address`.
    pub fn unprobeable_at(&self, address: u64) -> Option<Unprobeable> {
        let code = self.unprobeable.get_or_init(|| self.find_unprobeable());
        if code.freed.iter().any(|it| it.contains(&address)) {
            Some(Unprobeable::Freed)
        } else if code.blacklisted.iter().any(|it| it.contains(&address)) {
            Some(Unprobeable::Blacklisted)
        } else {
            None
        }
    }

    fn find_unprobeable(&self) -> UnprobeableCode {
        let Some(kernel) = self.kernel() else {
            return UnprobeableCode::default();
        };
        let mut code = UnprobeableCode {
            freed: self.ranges_between(&FREED_BETWEEN),
            blacklisted: self.ranges_between(&BLACKLISTED_BETWEEN),
        };
        let Some(elf) = &self.file else {
            code.blacklisted.extend(kernel.blacklist());
            return code;
        };

        for address in self.marked_in_source(elf).unwrap_or_default() {
            if let Some(function) = self.symbols.function_at(address) {
                code.blacklisted.push(self.extent(function));
            }
        }
        if self.module().is_some() {
            self.add_module_sections(&mut code);
        } else {
            self.add_running_blacklist(kernel, &mut code);
        }
        code
    }

    fn ranges_between(&self, bounds: &[[&str; 2]]) -> Vec<Range<u64>> {
        let ranges = bounds
            .iter()
            .map(|[start, end]| self.symbols.between(start, end));
        ranges.flatten().collect()
    }

    fn extent(&self, function: &Symbol) -> Range<u64> {
        function.address..self.symbols.end_of(function)
    }

    fn add_module_sections(&self, code: &mut UnprobeableCode) {
        for function in self.symbols.functions() {
            let section = self.section_name(function);
            if section.starts_with(b".init.") {
                code.freed.push(self.extent(function));
            } else if matches!(section, b".kprobes.text" | b".noinstr.text") {
                code.blacklisted.push(self.extent(function));
            }
        }
    }

    /// The running kernel's list also has what its architecture adds at boot.
    fn add_running_blacklist(&self, kernel: &Kernel, code: &mut UnprobeableCode) {
        let Some(first) = self.symbols.functions().find(|symbol| symbol.size > 0) else {
            return;
        };
        let Some(loaded) = self.loaded_address(first.address) else {
            return;
        };
        let slide = loaded.wrapping_sub(first.address);
        for range in kernel.blacklist() {
            let linked = range.start.wrapping_sub(slide)..range.end.wrapping_sub(slide);
            code.blacklisted.push(linked);
        }
    }

    /// The functions that the source marks with `NOKPROBE_SYMBOL`.
    fn marked_in_source(&self, elf: &Elf) -> Option<Vec<u64>> {
        let table = self
            .symbols
            .between("__start_kprobe_blacklist", "__stop_kprobe_blacklist")?;
        let bytes = elf.bytes_at(
            LinkAddress(table.start),
            table.end.checked_sub(table.start)?,
        )?;
        let listed: Vec<u64> = bytes
            .chunks_exact(elf.word_size)
            .filter_map(|word| elf.endian.word_at(word, 0, elf.word_size))
            .filter(|address| *address != 0)
            .collect();
        if !listed.is_empty() {
            return Some(listed);
        }

        // A kernel that relocates itself leaves the table empty until it boots.
        let section = elf.section(".rela.dyn").filter(|it| it.kind == SHT_RELA)?;
        let mut listed = Vec::new();
        for relocation in elf.relocations_in(section).ok()? {
            if table.contains(&relocation.offset)
                && let Some(addend) = relocation.addend
            {
                listed.push(addend as u64);
            }
        }
        Some(listed)
    }
}
