//! Linking the debug sections of a relocatable file, such as a kernel module.

use base::file::Bytes;
use base::{Arch, Endian};

use crate::elf::{Elf, RawSymbol, Section};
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

/// `bytes` are those of `section`. `addresses` has the address of each section, by its index.
pub(super) fn apply(
    elf: &Elf,
    section: &Section,
    bytes: Bytes,
    addresses: &[u64],
) -> Result<Bytes> {
    let relocations = elf.relocations_for(section)?;
    let (Some(arch), Some(symbols)) = (elf.arch(), elf.symtab()?) else {
        return Ok(bytes);
    };
    if relocations.is_empty() {
        return Ok(bytes);
    }

    let mut bytes = bytes.to_vec();
    for relocation in relocations {
        let Some((operation, field)) = meaning(arch, relocation.kind) else {
            continue;
        };
        let symbol = symbols.get(relocation.symbol as usize);
        let place = Place::new(&mut bytes, relocation.offset, field, elf.endian);
        let (Some(symbol), Some(mut place)) = (symbol, place) else {
            return Err(Error::RelocationOutOfBounds);
        };

        let old = place.read();
        let addend = relocation.addend.map_or(old, |addend| addend as u64);
        let value = symbol_value(elf, &symbol, addresses).wrapping_add(addend);
        place.write(match operation {
            Operation::Set => value,
            Operation::Add => old.wrapping_add(value),
            Operation::Subtract => old.wrapping_sub(value),
        });
    }
    Ok(bytes.into())
}

/// An address for a symbol of a loaded section, and an offset for one of a debug section.
fn symbol_value(elf: &Elf, symbol: &RawSymbol, addresses: &[u64]) -> u64 {
    if let Some(section) = elf.section_of(symbol)
        && section.is_loaded()
        && let Some(address) = addresses.get(section.index)
    {
        return symbol.value.wrapping_add(*address);
    }
    symbol.value
}

/// The bytes that one relocation changes. Each holds some bits of a number, in its low end.
struct Place<'a> {
    bytes: &'a mut [u8],
    bits_per_byte: usize,
    endian: Endian,
}

impl Place<'_> {
    fn new(section: &mut [u8], offset: u64, field: Field, endian: Endian) -> Option<Place<'_>> {
        let rest = section.get_mut(usize::try_from(offset).ok()?..)?;
        let (len, bits_per_byte) = match field {
            Field::Bytes(len) => (len, 8),
            Field::LowSixBits => (1, 6),
            Field::Leb128 => (rest.iter().take(9).position(|byte| *byte < 0x80)? + 1, 7),
        };
        Some(Place {
            bytes: rest.get_mut(..len)?,
            bits_per_byte,
            endian,
        })
    }

    fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.bits_per_byte)
    }

    /// Where in the number the bits of the byte at `index` belong.
    fn shift(&self, index: usize) -> usize {
        match self.endian {
            Endian::Little => self.bits_per_byte * index,
            Endian::Big => self.bits_per_byte * (self.bytes.len() - 1 - index),
        }
    }

    fn read(&self) -> u64 {
        let mut value = 0;
        for (index, byte) in self.bytes.iter().enumerate() {
            value |= u64::from(byte & self.mask()) << self.shift(index);
        }
        value
    }

    fn write(&mut self, value: u64) {
        let mask = self.mask();
        for index in 0..self.bytes.len() {
            let bits = (value >> self.shift(index)) as u8 & mask;
            self.bytes[index] = (self.bytes[index] & !mask) | bits;
        }
    }
}
