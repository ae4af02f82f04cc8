//! Kernel code that takes no probes.

use std::ops::Range;

use base::LinkAddress;
use objfile::elf::{Elf, SHT_RELA};

use super::{Home, Image};

pub(super) type Barred = (Range<u64>, Bar);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bar {
    Freed,
    Blacklisted,
}

/// The end of a sentence about a function.
impl std::fmt::Display for Bar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Bar::Freed => "is init code, which has been freed once it has run",
            Bar::Blacklisted => {
                "is blacklisted for kprobes, since a probe there could crash the kernel"
            }
        })
    }
}

const MARKED_RANGES: [(&str, &str, Bar); 5] = [
    ("_sinittext", "_einittext", Bar::Freed),
    ("__init_begin", "__init_end", Bar::Freed),
    (
        "__kprobes_text_start",
        "__kprobes_text_end",
        Bar::Blacklisted,
    ),
    (
        "__noinstr_text_start",
        "__noinstr_text_end",
        Bar::Blacklisted,
    ),
    ("__entry_text_start", "__entry_text_end", Bar::Blacklisted),
];

impl Image {
    /// Why the kernel would refuse a probe at `address`.
    pub fn bar_at(&self, address: u64) -> Option<Bar> {
        let barred = self.barred.get_or_init(|| self.find_barred());
        barred
            .iter()
            .find(|(range, _)| range.contains(&address))
            .map(|(_, reason)| *reason)
    }

    fn find_barred(&self) -> Vec<Barred> {
        let Home::Kernel { kernel, .. } = &self.home else {
            return Vec::new();
        };
        let marked = |&(start, end, reason)| {
            Some((
                self.symbols.address_of(start)?..self.symbols.address_of(end)?,
                reason,
            ))
        };
        let mut barred: Vec<Barred> = MARKED_RANGES.iter().filter_map(marked).collect();
        let Some(elf) = &self.file else {
            barred.extend(
                kernel
                    .blacklist()
                    .into_iter()
                    .map(|range| (range, Bar::Blacklisted)),
            );
            return barred;
        };
        let reason_for = |section: usize| match &elf.sections.get(section)?.name[..] {
            name if name.starts_with(b".init.") => Some(Bar::Freed),
            b".kprobes.text" | b".noinstr.text" => Some(Bar::Blacklisted),
            _ => None,
        };
        let extent = |symbol| Range {
            end: self.symbols.end_of(symbol),
            start: symbol.address,
        };
        if self.module().is_some() {
            barred.extend(
                self.symbols
                    .functions()
                    .filter_map(|it| Some((extent(it), reason_for(it.section)?))),
            );
        }
        let listed = self
            .listed_in_file(elf)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|it| self.symbols.function_at(it));
        barred.extend(listed.map(|function| (extent(function), Bar::Blacklisted)));
        // The running kernel's list also has what its architecture adds at boot.
        if let Some(first) = self
            .symbols
            .functions()
            .find(|it| it.size > 0)
            .filter(|_| self.module().is_none())
            && let Some(slide) = self
                .loaded_address(first.address)
                .map(|loaded| loaded.wrapping_sub(first.address))
        {
            let moved = |range: Range<u64>| {
                (
                    range.start.wrapping_sub(slide)..range.end.wrapping_sub(slide),
                    Bar::Blacklisted,
                )
            };
            barred.extend(kernel.blacklist().into_iter().map(moved));
        }
        barred
    }

    /// The functions that the source marks with `NOKPROBE_SYMBOL`.
    fn listed_in_file(&self, elf: &Elf) -> Option<Vec<u64>> {
        let start = self.symbols.address_of("__start_kprobe_blacklist")?;
        let table = start..self.symbols.address_of("__stop_kprobe_blacklist")?;
        let bytes = elf.bytes_at(LinkAddress(start), table.end.checked_sub(start)?)?;
        let words = bytes
            .chunks_exact(elf.word_size)
            .filter_map(|word| elf.endian.word_at(word, 0, elf.word_size));
        let mut listed: Vec<u64> = words.filter(|word| *word != 0).collect();
        // A kernel that relocates itself leaves the table empty until it boots.
        if listed.is_empty() {
            let relocations = elf
                .relocations_in(elf.section(".rela.dyn").filter(|it| it.kind == SHT_RELA)?)
                .ok()?;
            listed.extend(
                relocations
                    .iter()
                    .filter(|it| table.contains(&it.offset))
                    .filter_map(|it| Some(it.addend? as u64)),
            );
        }
        Some(listed)
    }
}
