//! The stubs through which a binary calls other libraries. No symbol table names them.

use base::{Arch, Endian};
use bstr::BString;
use hashbrown::HashMap;

use crate::SymbolTable;
use crate::elf::{Elf, Relocation, Section, SymbolSection};

const SECTION_NAMES: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const R_AARCH64_TLSDESC: u32 = 1031;
/// arm64's thread-local descriptors share one stub at the end of the table.
const TLSDESC_STUB_SIZE: u64 = 32;
/// For all stubs together, each of which could have a copy of the longest name.
const MAX_NAME_BYTES: usize = 64 << 20;

/// The sizes in a table whose entries follow the order of their slots.
struct Layout {
    header: u64,
    entry: u64,
}

/// Those that linkers use.
fn layouts(arch: Arch) -> &'static [Layout] {
    match arch {
        Arch::Arm64 => &[
            Layout {
                header: 32,
                entry: 16,
            },
            Layout {
                header: 32,
                entry: 24,
            },
        ],
        Arch::Arm => &[
            Layout {
                header: 20,
                entry: 12,
            },
            Layout {
                header: 32,
                entry: 16,
            },
        ],
        Arch::S390x => &[
            Layout {
                header: 32,
                entry: 32,
            },
            Layout {
                header: 48,
                entry: 16,
            },
        ],
        Arch::Riscv64 => &[Layout {
            header: 32,
            entry: 16,
        }],
        Arch::X86_64 | Arch::I386 | Arch::Ppc64 => &[],
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Stub {
    pub start: u64,
    pub size: u64,
    /// `NAME@plt`.
    pub name: BString,
}

/// A stub before it has a name.
struct Entry {
    start: u64,
    size: u64,
    /// The address of the slot of the global offset table that it jumps through.
    slot: u64,
}

pub(crate) fn sections(elf: &Elf) -> impl Iterator<Item = &Section> {
    SECTION_NAMES
        .iter()
        .filter_map(|name| elf.section(name))
        .filter(|section| section.is_code())
}

/// `own` names the functions of the file itself, to which the stubs of indirect functions lead.
pub fn stubs(elf: &Elf, own: &SymbolTable) -> Vec<Stub> {
    let lazy = match elf.section(".rela.plt").or(elf.section(".rel.plt")) {
        Some(section) => elf.relocations_in(section).unwrap_or_default(),
        None => Vec::new(),
    };
    let entries = match elf.arch() {
        Some(Arch::X86_64 | Arch::I386) => decode_x86(elf, &lazy),
        _ => entries_in_order(elf, &lazy).unwrap_or_default(),
    };
    let relocations = relocations_by_slot(elf, &entries, &lazy);
    let imports = elf.dynsym().ok().flatten();

    let mut stubs = Vec::new();
    let mut name_bytes = 0;
    for Entry { start, size, slot } in entries {
        let Some(Some(relocation)) = relocations.get(&slot) else {
            continue;
        };
        let Some(target) = target_name(relocation, own, imports.as_ref()) else {
            continue;
        };
        let name = BString::from([target, b"@plt"].concat());
        name_bytes += name.len();
        if name_bytes > MAX_NAME_BYTES {
            break;
        }
        stubs.push(Stub { start, size, name });
    }
    stubs
}

fn target_name<'a>(
    relocation: &Relocation,
    own: &'a SymbolTable,
    imports: Option<&'a SymbolSection>,
) -> Option<&'a [u8]> {
    if relocation.symbol == 0 {
        let address = relocation.addend? as u64;
        let function = own.find(address)?;
        return (function.start == address).then_some(function.name);
    }
    let imports = imports?;
    Some(imports.name(&imports.get(relocation.symbol as usize)?))
}

/// The other relocations of a large library are many, so they are read only if a slot is not among
/// the `lazy` ones.
fn relocations_by_slot(
    elf: &Elf,
    entries: &[Entry],
    lazy: &[Relocation],
) -> HashMap<u64, Option<Relocation>> {
    let mut by_slot: HashMap<_, _> = entries.iter().map(|entry| (entry.slot, None)).collect();
    for relocation in lazy {
        by_slot.insert(relocation.offset, Some(*relocation));
    }
    if by_slot.values().any(Option::is_none) {
        for relocation in elf.dynamic_relocations() {
            if let Some(known) = by_slot.get_mut(&relocation.offset) {
                *known = Some(relocation);
            }
        }
    }
    by_slot
}

/// `None` unless a known layout accounts for the exact size of the table.
fn entries_in_order(elf: &Elf, lazy: &[Relocation]) -> Option<Vec<Entry>> {
    let arch = elf.arch()?;
    let table = elf.section(".plt").or(elf.section(".iplt"))?;
    let mut slots = Vec::new();
    let mut tail = 0;
    for relocation in lazy {
        if arch == Arch::Arm64 && relocation.kind == R_AARCH64_TLSDESC {
            tail = TLSDESC_STUB_SIZE;
        } else {
            slots.push(relocation.offset);
        }
    }
    slots.sort_unstable();

    // The header calls the dynamic loader, so a static program's table has none.
    let is_static = elf.section(".dynamic").is_none();
    let header_of = |layout: &Layout| if is_static { 0 } else { layout.header };
    let layout = layouts(arch).iter().find(|layout| {
        let size = header_of(layout) + layout.entry * slots.len() as u64;
        table.size == size || table.size == size + tail
    })?;
    let first = table.address.wrapping_add(header_of(layout));
    let entries = (0..).zip(slots).map(|(index, slot)| Entry {
        start: first.wrapping_add(index * layout.entry),
        size: layout.entry,
        slot,
    });
    Some(entries.collect())
}

/// The three linkers have many layouts between them, so each entry is asked which slot it jumps
/// through.
fn decode_x86(elf: &Elf, lazy: &[Relocation]) -> Vec<Entry> {
    let got = elf.section(".got.plt").or(elf.section(".got"));
    let got_address = got.map_or(0, |section| section.address);

    let mut entries = Vec::new();
    for section in sections(elf) {
        let code = elf.data(section).unwrap_or_default();
        // Entries that cannot be bound lazily are one jump and two bytes of padding, unless they
        // start with `endbr`.
        let is_short = matches!(*code, [0xff, 0x25 | 0xa3, _, _, _, _, 0x66 | 0xcc, ..]);
        let size = if is_short { 8 } else { 16 };
        for (index, entry) in code.chunks_exact(size).enumerate() {
            let start = section.address.wrapping_add((index * size) as u64);
            if let Some(slot) = x86_slot(elf, entry, start, got_address, lazy) {
                entries.push(Entry {
                    start,
                    size: size as u64,
                    slot,
                });
            }
        }
    }
    entries
}

fn x86_slot(elf: &Elf, entry: &[u8], start: u64, got: u64, lazy: &[Relocation]) -> Option<u64> {
    const JUMP_SIZE: usize = 6;
    let code = skip_x86_preamble(entry);
    match code {
        // jmp *address, or jmp *offset(%rip)
        [0xff, 0x25, operand @ ..] => {
            let operand = Endian::Little.u32_at(operand, 0)?;
            if elf.arch() == Some(Arch::I386) {
                return Some(operand.into());
            }
            let next = start.wrapping_add((entry.len() - code.len() + JUMP_SIZE) as u64);
            Some(next.wrapping_add_signed((operand as i32).into()))
        }
        // jmp *offset(%ebx)
        [0xff, 0xa3, operand @ ..] => {
            let offset = Endian::Little.u32_at(operand, 0)? as i32;
            Some(got.wrapping_add_signed(offset.into()))
        }
        // push $relocation, which is an offset in 32-bit code and an index in 64-bit code
        [0x68, operand @ ..] => {
            let operand = Endian::Little.u32_at(operand, 0)? as usize;
            let index = if elf.word_size == 4 {
                operand / 8
            } else {
                operand
            };
            Some(lazy.get(index)?.offset)
        }
        _ => None,
    }
}

/// Passes over `endbr`, the `bnd` prefix, and the move of the entry's number into a register.
fn skip_x86_preamble(mut code: &[u8]) -> &[u8] {
    while let [0xf3, 0x0f, 0x1e, _, rest @ ..]
    | [0xf2, rest @ ..]
    | [0x41, 0xbb, _, _, _, _, rest @ ..]
    | [0xb9, _, _, _, _, rest @ ..] = code
    {
        code = rest;
    }
    code
}
