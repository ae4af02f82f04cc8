//! Where instructions begin. A breakpoint within one corrupts it, and the kernel does not check
//! that for programs.

use std::ops::Range;

use base::{Arch, Diagnostic, LinkAddress};
use iced_x86::{Decoder, DecoderOptions};

use super::Image;
use super::symbols::Symbol;
use crate::error::{Error, Result};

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
            let mut decoder = Decoder::new(bitness, code, DecoderOptions::NO_INVALID_CHECK);
            let instruction = decoder.decode();
            if instruction.is_invalid() {
                return None;
            }
            Some(instruction.len() as u64)
        }
        Arch::S390x => Some([2, 4, 4, 6][usize::from(code.first()? >> 6)]),
        Arch::Riscv64 => Some(if code.first()? & 3 == 3 { 4 } else { 2 }),
        // Programs take no probes in Thumb code.
        Arch::Arm | Arch::Arm64 | Arch::Ppc64 => Some(4),
    }
}

impl Image {
    /// Fails if `address`, which was typed as `point`, lies within an instruction of the function
    /// at `start`.
    pub fn check_boundary(
        &self,
        point: &str,
        start: Option<u64>,
        address: u64,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let arch = self.machine.arch;
        let alignment = alignment(arch);
        // The addresses given to a module's sections, or to hidden symbols, are made up.
        if !(address - start.unwrap_or(0)).is_multiple_of(alignment) {
            return Err(Error::Misaligned {
                point: point.into(),
                arch,
                alignment,
            });
        }
        if alignment == 4 || (arch == Arch::Arm && !self.is_user()) {
            return Ok(());
        }

        match start.and_then(|start| self.instruction_around(start, address)) {
            Some(instruction) if instruction.start != address => Err(Error::InsideInstruction {
                point: point.into(),
                before: address - instruction.start,
                after: instruction.end - address,
            }),
            None if self.is_user() => {
                let doubt = format!("cannot tell whether an instruction begins at `{point}`");
                let remedy = "check it in a disassembly: a probe inside one corrupts the program";
                notes.push(Diagnostic::warning(doubt).with_remedy(remedy));
                Ok(())
            }
            // The kernel checks its own code when the probe is added.
            _ => Ok(()),
        }
    }

    /// The instruction that holds `address`, found by decoding from `start`.
    fn instruction_around(&self, start: u64, address: u64) -> Option<Range<u64>> {
        let elf = self.linked_file()?;
        let distance = address - start;
        // Near the end of the segment there are fewer bytes than the longest instruction has.
        let code = (1..=LONGEST_INSTRUCTION)
            .rev()
            .find_map(|tail| elf.bytes_at(LinkAddress(start), distance.checked_add(tail)?))?;
        let mut at = 0;
        loop {
            let next = at + length(self.machine.arch, code.get(at as usize..)?)?;
            if next > distance {
                return Some(start + at..start.checked_add(next)?);
            }
            at = next;
        }
    }

    /// The address that every call of a function passes. On ppc64 that is the local entry.
    pub fn entry_of(&self, function: &Symbol) -> Result<u64> {
        let distance = match function.local_entry {
            Some(distance) => distance,
            None if !self.machine.arch.traits().local_entry => 0,
            None => self.local_entry_by_code(function)?,
        };
        Ok(function.address.wrapping_add(distance.into()))
    }

    /// A global entry is two instructions that set the table pointer, the first of which writes r2.
    fn local_entry_by_code(&self, function: &Symbol) -> Result<u8> {
        const ADDIS_R2_R12: u32 = 0x3c4c;
        const LIS_R2: u32 = 0x3c40;
        const LD_R2_R12: u32 = 0xe84c;

        let code = if let Some(elf) = self.linked_file() {
            let bytes = elf.bytes_at(LinkAddress(function.address), 4);
            bytes.map(|bytes| bytes.to_vec())
        } else if let Some(kernel) = self.kernel()
            && self.file.is_none()
        {
            kernel.memory(function.address, 4)
        } else {
            return Ok(0);
        };
        match code.and_then(|code| self.machine.endian.u32_at(&code, 0)) {
            Some(first) if matches!(first >> 16, ADDIS_R2_R12 | LIS_R2 | LD_R2_R12) => Ok(8),
            Some(_) => Ok(0),
            // The kernel finds the local entry itself when it is given a bare name.
            None if self.has_unique_name(function) => Ok(0),
            None => Err(Error::UnknownLocalEntry(self.missing_dwarf())),
        }
    }
}
