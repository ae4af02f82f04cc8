//! The stubs through which a binary calls other libraries. No symbol table names them.

use base::{Arch, Endian};
use bstr::BString;
use hashbrown::HashMap;

use crate::SymbolTable;
use crate::elf::{Elf, Relocation, SHT_REL, SHT_RELA, Section};

const SECTION_NAMES: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The sizes of the head and of one entry that linkers use, where entries follow the order of their slots.
const LAYOUTS: [(Arch, u64, u64); 7] = [
    (Arch::Arm64, 32, 16),
    (Arch::Arm64, 32, 24),
    (Arch::Arm, 20, 12),
    (Arch::Arm, 32, 16),
    (Arch::S390x, 32, 32),
    (Arch::S390x, 48, 16),
    (Arch::Riscv64, 32, 16),
];
const R_AARCH64_TLSDESC: u32 = 1031;
/// For all stubs together, each of which could have a copy of the longest name.
const MAX_NAME_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Stub {
    pub start: u64,
    pub size: u64,
    /// `NAME@plt`.
    pub name: BString,
}

pub(crate) fn sections(elf: &Elf) -> impl Iterator<Item = &Section> {
    SECTION_NAMES
        .iter()
        .filter_map(|name| elf.section(name))
        .filter(|section| section.is_code())
}

/// `own` names the functions of the file itself, to which the stubs of indirect functions lead.
pub fn stubs(elf: &Elf, own: &SymbolTable) -> Vec<Stub> {
    let relocations = |section| elf.relocations_in(section).unwrap_or_default();
    let lazy = elf
        .section(".rela.plt")
        .or(elf.section(".rel.plt"))
        .map(relocations)
        .unwrap_or_default();
    let found = match elf.arch() {
        Some(Arch::X86_64 | Arch::I386) => decode_x86(elf, &lazy),
        _ => count_off(elf, lazy).unwrap_or_default(),
    };
    let imports = elf.dynsym().ok().flatten();
    let name = |relocation: Relocation| match relocation.symbol {
        0 => own
            .find(relocation.addend? as u64)
            .filter(|it| Some(it.start as i64) == relocation.addend)
            .map(|it| it.name),
        index => imports
            .as_ref()
            .and_then(|imports| Some(imports.name(&imports.get(index as usize)?))),
    };
    let stub = |(start, size, relocation)| {
        Some(Stub {
            start,
            size,
            name: [name(relocation)?, b"@plt"].concat().into(),
        })
    };
    let mut total = 0;
    let is_within_limit = |stub: &Stub| {
        total += stub.name.len();
        total <= MAX_NAME_BYTES
    };
    found
        .into_iter()
        .filter_map(stub)
        .take_while(is_within_limit)
        .collect()
}

fn count_off(elf: &Elf, mut lazy: Vec<Relocation>) -> Option<Vec<(u64, u64, Relocation)>> {
    let (arch, table) = (elf.arch()?, elf.section(".plt")?);
    let all = lazy.len();
    lazy.retain(|relocation| arch != Arch::Arm64 || relocation.kind != R_AARCH64_TLSDESC);
    lazy.sort_by_key(|relocation| relocation.offset);
    // Thread-local descriptors share one stub at the end.
    let tail = if lazy.len() < all { 32 } else { 0 };
    let fits = |head, entry| {
        [0, tail].contains(&table.size.wrapping_sub(head + entry * lazy.len() as u64))
    };
    let (_, head, entry) = *LAYOUTS
        .iter()
        .find(|(known, head, entry)| *known == arch && fits(*head, *entry))?;
    let start = |index| table.address.wrapping_add(head + index * entry);
    Some(
        (0..)
            .zip(lazy)
            .map(|(index, relocation)| (start(index), entry, relocation))
            .collect(),
    )
}

/// The three linkers have many layouts between them, so each entry is asked which slot it jumps through.
fn decode_x86(elf: &Elf, lazy: &[Relocation]) -> Vec<(u64, u64, Relocation)> {
    let table_base = elf
        .section(".got.plt")
        .or(elf.section(".got"))
        .map_or(0, |section| section.address);
    let (mut found, mut by_slot) = (Vec::new(), HashMap::new());
    for section in sections(elf) {
        let code = elf.data(section).unwrap_or_default();
        // Entries that cannot be bound lazily are one jump and two bytes of padding, unless they start with `endbr`.
        let is_short = matches!(*code, [0xff, 0x25 | 0xa3, _, _, _, _, 0x66 | 0xcc, ..]);
        let size = if is_short { 8 } else { 16 };
        for (index, entry) in code.chunks_exact(size).enumerate() {
            let start = section.address.wrapping_add((index * size) as u64);
            let mut rest = entry;
            let slot = loop {
                let operand = |at| Endian::Little.u32_at(rest, at).unwrap_or_default();
                let end = start.wrapping_add((size - rest.len() + 6) as u64);
                match rest {
                    [0xf3, 0x0f, 0x1e, _, tail @ ..] | [0xf2, tail @ ..] => rest = tail,
                    [0x41, 0xbb, _, _, _, _, tail @ ..] | [0xb9, _, _, _, _, tail @ ..] => {
                        rest = tail
                    }
                    [0xff, 0x25, ..] if elf.machine == Arch::I386.traits().elf_machine => {
                        break Some(operand(2).into());
                    }
                    [0xff, 0x25, ..] => {
                        break Some(end.wrapping_add_signed((operand(2) as i32).into()));
                    }
                    [0xff, 0xa3, ..] => {
                        break Some(table_base.wrapping_add_signed((operand(2) as i32).into()));
                    }
                    [0x68, ..] => {
                        break lazy
                            .get(operand(1) as usize / if elf.word_size == 4 { 8 } else { 1 })
                            .map(|it| it.offset);
                    }
                    _ => break None,
                }
            };
            if let Some(slot) = slot {
                found.push((start, size as u64, slot));
                by_slot.insert(slot, None);
            }
        }
    }
    by_slot.extend(
        lazy.iter()
            .map(|relocation| (relocation.offset, Some(*relocation))),
    );
    if by_slot.values().any(Option::is_none) {
        let tables = elf
            .sections
            .iter()
            .filter(|it| matches!(it.kind, SHT_REL | SHT_RELA) && it.is_loaded());
        for relocation in tables.flat_map(|table| elf.relocations_in(table).unwrap_or_default()) {
            by_slot
                .entry(relocation.offset)
                .and_modify(|known| *known = Some(relocation));
        }
    }
    found
        .into_iter()
        .filter_map(|(start, size, slot)| Some((start, size, by_slot[&slot]?)))
        .collect()
}
