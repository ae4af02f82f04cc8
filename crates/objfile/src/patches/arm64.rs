//! Where arm64 kernels patch themselves. A boot image has no sections, so tables are known by the
//! look of their entries.

use base::Endian;

use super::{Image, Patch, PatchSite, relative};

pub(super) const NO_OPERATION: u32 = 0xd503_201f;
const ALTERNATIVE_SIZE: usize = 12;
/// Linux 6.12 knows about a hundred.
const MOST_CAPABILITIES: u16 = 512;
/// In an entry's capability: a function writes the replacement.
const CALLBACK: u16 = 0x8000;

fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
}

pub(super) fn switch_size(code: &[u8]) -> Option<u8> {
    const JUMP: u32 = 0b101;
    let word = words(code).next()?;
    (word == NO_OPERATION || word >> 26 == JUMP).then_some(4)
}

/// A branch, or an instruction that a trace notes as if it were one: `isb`, `wfe`, `wfi`.
fn is_noted_in_trace(word: u32) -> bool {
    let is_branch_or_system = word >> 26 & 7 == 5;
    let is_system = word >> 24 == 0xd5;
    if is_branch_or_system && !is_system {
        return true;
    }
    word & 0xffff_f0ff == 0xd503_30df || word == 0xd503_205f || word == 0xd503_207f
}

/// Most alternatives only exchange one register or barrier for another, and the path through them
/// is the same either way. `replacement` is `None` where it is not known.
pub(crate) fn may_change_path(original: &[u8], replacement: Option<&[u8]>) -> bool {
    if words(original).any(is_noted_in_trace) {
        return true;
    }
    match replacement {
        Some(replacement) => words(replacement).any(is_noted_in_trace),
        // Callbacks fill in constants, and put new instructions only where there was none.
        None => words(original).any(|word| word == NO_OPERATION),
    }
}

pub(super) fn add_sites(image: &Image, sites: &mut Vec<PatchSite>) {
    for region in &image.regions {
        for (address, entry) in region.entries::<ALTERNATIVE_SIZE>(4) {
            sites.extend(alternative(image, address, entry));
        }
    }
    if !image.patched_targets.is_empty() {
        add_tracer_calls(image, sites);
    }
}

#[inline]
fn alternative(image: &Image, address: u64, entry: &[u8; ALTERNATIVE_SIZE]) -> Option<PatchSite> {
    let [.., size, replacement_size] = *entry;
    if size == 0 || size % 4 != 0 || (replacement_size != size && replacement_size != 0) {
        return None;
    }
    let capability = Endian::Little.u16([entry[8], entry[9]]);
    let start = relative(address, entry, 0)?;
    let other = relative(address, entry, 4)?;
    if capability & !CALLBACK >= MOST_CAPABILITIES || (start | other) % 4 != 0 {
        return None;
    }

    let original = image.text.from(start)?.get(..size.into())?;
    let other = image.regions.iter().find_map(|region| region.from(other))?;
    let replacement = match replacement_size {
        0 => None,
        _ => Some(other.get(..size.into())?),
    };
    may_change_path(original, replacement).then_some(PatchSite::unknown(start, size))
}

/// Only kernels that were built with `-pg` have them.
fn add_tracer_calls(image: &Image, sites: &mut Vec<PatchSite>) {
    const CALL: u32 = 0b10_0101;
    for (start, word) in image.text.entries::<4>(4) {
        let word = u32::from_le_bytes(*word);
        let target = start.wrapping_add_signed(((word << 6) as i32 >> 4).into());
        if word >> 26 == CALL
            && image
                .patched_targets
                .contains(&(target, Patch::NoOperation))
        {
            sites.push(PatchSite {
                start,
                size: 4,
                patch: Patch::NoOperation,
            });
        }
    }
}
