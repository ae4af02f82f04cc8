//! Where x86-64 kernels patch themselves.

use std::ops::Range;

use base::Endian;

use super::{Image, Patch, PatchSite, relative};

pub(super) const NO_OPERATION: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
/// Makes room for a longer instruction in place of a call of a thunk.
const CS_PREFIX: u8 = 0x2e;
/// A static call's trampoline is one jump or return.
const TRAMPOLINE_SIZE: u8 = 5;

pub(super) fn switch_size(code: &[u8]) -> Option<u8> {
    match code {
        [0x66, 0x90, ..] | [SHORT_JUMP, ..] => Some(2),
        [0x0f, 0x1f, 0x44, 0, 0, ..] | [JUMP, ..] => Some(5),
        _ => None,
    }
}

/// The instruction, if the four bytes at `offset` are the distance of a direct branch. The byte
/// before an operand in memory never looks like one of these opcodes.
pub(crate) fn is_branch_operand(code: &[u8], offset: usize) -> Option<Range<usize>> {
    let opcode_size = match code.get(..offset)? {
        [.., CS_PREFIX, CALL | JUMP] | [.., 0x0f, 0x80..=0x8f] => 2,
        [.., CALL | JUMP] => 1,
        _ => return None,
    };
    Some(offset - opcode_size..offset + 4)
}

/// The layout of a table of instructions that the kernel replaces.
#[derive(Clone, Copy)]
pub(crate) struct Alternatives {
    pub section: &'static str,
    pub entry_size: usize,
    /// Of the byte that gives the size of the instructions.
    pub size_offset: usize,
}

impl Alternatives {
    /// From Linux 6.3, from 5.13, and before.
    pub const BY_PROCESSOR: [Alternatives; 3] = [
        Alternatives::of(".altinstructions", 14, 12),
        Alternatives::of(".altinstructions", 12, 10),
        Alternatives::of(".altinstructions", 13, 10),
    ];
    /// Up to Linux 6.7. Its addresses are absolute.
    pub const BY_HYPERVISOR: Alternatives = Alternatives::of(".parainstructions", 16, 9);

    const fn of(section: &'static str, entry_size: usize, size_offset: usize) -> Alternatives {
        Alternatives {
            section,
            entry_size,
            size_offset,
        }
    }
}

pub(super) fn add_sites(image: &Image, sites: &mut Vec<PatchSite>) {
    add_branches_to_thunks(image, sites);
    for &(start, patch) in &image.patched_targets {
        if patch == Patch::Unknown {
            sites.push(PatchSite::unknown(start, TRAMPOLINE_SIZE));
        }
    }

    // Read with a wrong size, most entries point nowhere.
    let readings = Alternatives::BY_PROCESSOR.map(|layout| read_table(image, layout, relative));
    sites.extend(
        readings
            .into_iter()
            .max_by_key(Vec::len)
            .unwrap_or_default(),
    );
    sites.extend(read_table(
        image,
        Alternatives::BY_HYPERVISOR,
        |_, entry, offset| Endian::Little.u64_at(entry, offset),
    ));
}

/// The kernel's lists of these are not all in a boot image, and the branches themselves are.
fn add_branches_to_thunks(image: &Image, sites: &mut Vec<PatchSite>) {
    let text = image.text;
    for opcode in memchr::memchr3_iter(CALL, JUMP, 0x0f, text.bytes) {
        let operand = opcode + if text.bytes[opcode] == 0x0f { 2 } else { 1 };
        let Some(instruction) = is_branch_operand(text.bytes, operand) else {
            continue;
        };
        let Some(target) = relative(text.address, text.bytes, operand) else {
            continue;
        };
        let targets = &image.patched_targets;
        let found = targets.binary_search_by_key(&target.wrapping_add(4), |(address, _)| *address);
        match found.map(|index| targets[index].1) {
            Ok(Patch::NoOperation) if text.bytes[opcode] == CALL => sites.push(PatchSite {
                start: text.address.wrapping_add(opcode as u64),
                size: NO_OPERATION.len() as u8,
                patch: Patch::NoOperation,
            }),
            Ok(_) => sites.push(PatchSite::unknown(
                text.address.wrapping_add(instruction.start as u64),
                instruction.len() as u8,
            )),
            Err(_) => {}
        }
    }
}

fn read_table(
    image: &Image,
    layout: Alternatives,
    address_in: impl Fn(u64, &[u8], usize) -> Option<u64>,
) -> Vec<PatchSite> {
    let mut sites = Vec::new();
    let Some(elf) = image.elf else {
        return sites;
    };
    let Some(section) = elf.section(layout.section) else {
        return sites;
    };
    let table = elf.data(section).unwrap_or_default();
    for (index, entry) in table.chunks(layout.entry_size).enumerate() {
        let address = section
            .address
            .wrapping_add((index * layout.entry_size) as u64);
        if let Some(start) = address_in(address, entry, 0)
            && image.text.from(start).is_some()
            && let Some(&size) = entry.get(layout.size_offset)
        {
            sites.push(PatchSite::unknown(start, size));
        }
    }
    sites
}
