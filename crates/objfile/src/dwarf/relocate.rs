//! Linking the debug sections of a relocatable file, such as a kernel module.

use base::file::Bytes;
use base::{Arch, Endian};

use crate::elf::{Elf, Section};
use crate::{Error, Result};

enum Operation {
    Set,
    Add,
    Subtract,
}

enum Field {
    Bytes(usize),
    LowSixBits,
    Leb128,
}

/// Other kinds place thread-local variables or only mark code, and are left alone.
fn meaning(arch: Arch, kind: u32) -> Option<(Operation, Field)> {
    use Arch::*;
    Some(match (arch, kind) {
        (X86_64, 1) | (Arm64, 257) | (Ppc64, 38) | (S390x, 22) | (Riscv64, 2) => {
            (Operation::Set, Field::Bytes(8))
        }
        (X86_64, 10 | 11) | (I386 | Ppc64 | Riscv64, 1) | (Arm64, 258) | (Arm, 2) | (S390x, 4) => {
            (Operation::Set, Field::Bytes(4))
        }
        // RISC-V's linker may shorten code, so every distance is left as a pair of relocations.
        (Riscv64, 33..=36) => (Operation::Add, Field::Bytes(1 << (kind - 33))),
        (Riscv64, 37..=40) => (Operation::Subtract, Field::Bytes(1 << (kind - 37))),
        (Riscv64, 52) => (Operation::Subtract, Field::LowSixBits),
        (Riscv64, 53) => (Operation::Set, Field::LowSixBits),
        (Riscv64, 54..=56) => (Operation::Set, Field::Bytes(1 << (kind - 54))),
        (Riscv64, 60) => (Operation::Set, Field::Leb128),
        (Riscv64, 61) => (Operation::Subtract, Field::Leb128),
        _ => return None,
    })
}

pub(super) fn apply(
    elf: &Elf,
    section: &Section,
    bytes: Bytes,
    addresses: &[u64],
) -> Result<Bytes> {
    let relocations = elf.relocations_for(section)?;
    let (Some(arch), Some(symbols), false) = (elf.arch(), elf.symtab()?, relocations.is_empty())
    else {
        return Ok(bytes);
    };
    let mut bytes = bytes.to_vec();
    for relocation in relocations {
        let Some((operation, field)) = meaning(arch, relocation.kind) else {
            continue;
        };
        let mut patch = || {
            let symbol = symbols.get(relocation.symbol as usize)?;
            let home = symbol
                .section_index()
                .filter(|index| elf.sections.get(*index).is_some_and(Section::is_loaded));
            let value = symbol.value.wrapping_add(
                home.and_then(|index| addresses.get(index))
                    .map_or(0, |at| *at),
            );
            let place = bytes.get_mut(usize::try_from(relocation.offset).ok()?..)?;
            update(place, &field, elf.endian, |old| {
                let value =
                    value.wrapping_add(relocation.addend.map_or(old, |addend| addend as u64));
                match operation {
                    Operation::Set => value,
                    Operation::Add => old.wrapping_add(value),
                    Operation::Subtract => old.wrapping_sub(value),
                }
            })
        };
        patch().ok_or_else(|| {
            Error::new("a relocation of its debug information points outside the file")
        })?;
    }
    Ok(bytes.into())
}

fn update(
    place: &mut [u8],
    field: &Field,
    endian: Endian,
    change: impl FnOnce(u64) -> u64,
) -> Option<()> {
    let (len, bits) = match field {
        Field::Bytes(len) => (*len, 8),
        Field::LowSixBits => (1, 6),
        Field::Leb128 => (place.iter().take(9).position(|byte| *byte < 0x80)? + 1, 7),
    };
    let (place, mask) = (place.get_mut(..len)?, (0xffu16 >> (8 - bits)) as u8);
    let shift = |index: usize| {
        bits * if endian == Endian::Big {
            len - 1 - index
        } else {
            index
        }
    };
    let new = change(
        place
            .iter()
            .enumerate()
            .map(|(index, byte)| u64::from(byte & mask) << shift(index))
            .sum(),
    );
    for (index, byte) in place.iter_mut().enumerate() {
        *byte = *byte & !mask | (new >> shift(index)) as u8 & mask;
    }
    Some(())
}
