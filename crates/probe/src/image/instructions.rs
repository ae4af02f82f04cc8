//! Where instructions begin. A breakpoint within one corrupts it, and the kernel does not check that for programs.

use ::symbols::Position;
use base::text::counted;
use base::{Arch, Diagnostic, FileOffset, LinkAddress};
use iced_x86::{Decoder, DecoderOptions};

use super::{Home, Image};
use crate::error::{Result, fail};

const LONGEST_INSTRUCTION: u64 = 15;

fn alignment(arch: Arch) -> u64 {
    match arch {
        Arch::X86_64 | Arch::I386 => 1,
        Arch::Arm | Arch::S390x | Arch::Riscv64 => 2,
        Arch::Arm64 | Arch::Ppc64 => 4,
    }
}

/// Of the first instruction in `code`.
fn length(arch: Arch, code: &[u8]) -> Option<u64> {
    match arch {
        Arch::X86_64 | Arch::I386 => {
            let bitness = 8 * arch.traits().word_size as u32;
            let instruction =
                Decoder::new(bitness, code, DecoderOptions::NO_INVALID_CHECK).decode();
            (!instruction.is_invalid()).then(|| instruction.len() as u64)
        }
        Arch::S390x => Some([2, 4, 4, 6][usize::from(code.first()? >> 6)]),
        Arch::Riscv64 => Some(if code.first()? & 3 == 3 { 4 } else { 2 }),
        // Programs take no probes in Thumb code.
        Arch::Arm | Arch::Arm64 | Arch::Ppc64 => Some(4),
    }
}

impl Image {
    /// Fails if `address`, which was typed as `point`, lies within an instruction of the function at `start`.
    pub fn check_boundary(
        &self,
        point: &str,
        start: Option<u64>,
        address: u64,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let (arch, unit) = (self.machine.arch, alignment(self.machine.arch));
        // The addresses given to a module's sections, or to hidden symbols, are made up.
        if !(address - start.unwrap_or(0)).is_multiple_of(unit) {
            return fail!(
                "`{point}` is inside an instruction: on {arch} they begin at multiples of {unit}"
            );
        }
        if unit == 4 || (arch == Arch::Arm && !self.is_user()) {
            return Ok(());
        }
        match start.and_then(|start| self.instruction_around(start, address)) {
            Some((first, next)) if first != address => fail!(
                "`{point}` is inside an instruction, which a probe would corrupt; the nearest begin at {} before it \
                 and {} after it",
                counted(address - first, "byte"),
                counted(next - address, "byte")
            ),
            None if self.is_user() => {
                let doubt = Diagnostic::warning(format!(
                    "cannot tell whether an instruction begins at `{point}`"
                ));
                notes.push(doubt.with_remedy(
                    "check it in a disassembly: a probe inside one corrupts the program",
                ));
                Ok(())
            }
            // The kernel checks its own code when the probe is added.
            _ => Ok(()),
        }
    }

    /// Where the instruction that holds `address` begins, and where the next does.
    fn instruction_around(&self, start: u64, address: u64) -> Option<(u64, u64)> {
        let (elf, distance) = (self.linked_file()?, address - start);
        let with_tail = |tail: u64| elf.bytes_at(LinkAddress(start), distance.checked_add(tail)?);
        let code = (1..=LONGEST_INSTRUCTION).rev().find_map(with_tail)?;
        let mut at = 0;
        loop {
            let next = at + length(self.machine.arch, code.get(at as usize..)?)?;
            if next > distance {
                return Some((start + at, start.checked_add(next)?));
            }
            at = next;
        }
    }

    /// The address of the code at this offset in a program's file, and the start of its function if that is known.
    pub fn code_at_offset(&self, offset: u64) -> Result<(u64, Option<u64>)> {
        let (Home::User { object, .. }, Some(elf)) = (&self.home, &self.file) else {
            return fail!(
                "an address is supported only in a program, with -x; in the kernel, write FUNC+OFFSET"
            );
        };
        let address_of = |offset: u64| elf.address_of(FileOffset(offset)).map(|address| address.0);
        let is_code = |address: &u64| match &elf.sections[..] {
            [] => elf
                .segments
                .iter()
                .any(|it| it.is_code() && offset.wrapping_sub(it.offset) < it.file_size),
            sections => sections
                .iter()
                .any(|it| it.is_code() && (it.address..it.end()).contains(address)),
        };
        let Some(address) = address_of(offset).filter(is_code) else {
            return fail!(
                "{} has no code at {offset:#x}, which is taken as an offset in the file",
                self.title()
            );
        };
        let named = self
            .symbols
            .function_at(address)
            .filter(|symbol| symbol.size > 0)
            .map(|symbol| symbol.address);
        let start =
            named.or_else(|| address_of(object.unnamed_function_at(Position(offset))?.start.0));
        Ok((address, start.filter(|start| *start <= address)))
    }
}
