//! Kernels that are a plain copy of memory, with nothing that says which address lies where.

use std::ops::Range;

use base::{Arch, Endian};

use super::table::{BuiltInTable, Origin};

const PAGE: u64 = 4096;
/// arm aligns `_stext` to 1 or 2 MiB, after the head that starts the image.
const MAX_HEAD: u64 = 4 << 20;
const PROBES: usize = 512;

pub(super) fn arch_in_header(image: &[u8]) -> Option<Arch> {
    match image.get(56..60)? {
        b"ARM\x64" => Some(Arch::Arm64),
        b"RSC\x05" => Some(Arch::Riscv64),
        _ => None,
    }
}

/// Where in the image the code at `text` lies.
pub(super) fn offset_of_text(image: &[u8], table: &BuiltInTable, text: Range<u64>) -> Option<u64> {
    if let Origin::Image { .. } = table.origin {
        return Some(text.start);
    }
    if let Some(offset) = offset_by_prologues(image, table, text) {
        return Some(offset);
    }
    // Where there is a `_text`, the code counts from it, and it starts the image.
    table.value_of("_text").map(|_| 0)
}

/// Functions start alike on every architecture, so at the right offset one word is far more common
/// at their starts than any is at a wrong one.
fn offset_by_prologues(image: &[u8], table: &BuiltInTable, text: Range<u64>) -> Option<u64> {
    let mut functions: Vec<u64> = table
        .symbols
        .iter()
        .filter(|symbol| text.contains(&symbol.value))
        .map(|symbol| symbol.value - text.start)
        .collect();
    functions.dedup();
    let step = functions.len() / PROBES + 1;
    let probes: Vec<u64> = functions.into_iter().step_by(step).collect();

    let mut ranked = Vec::new();
    for offset in (text.start % PAGE..MAX_HEAD).step_by(PAGE as usize) {
        let code = image.get(offset as usize..).unwrap_or_default();
        ranked.push((count_of_commonest_word(code, table.endian, &probes), offset));
    }
    ranked.sort_unstable();
    let [.., (second_count, _), (best_count, offset)] = ranked[..] else {
        return None;
    };
    (best_count > 2 * second_count).then_some(offset)
}

/// Among the words at `offsets` that are not zero.
fn count_of_commonest_word(code: &[u8], endian: Endian, offsets: &[u64]) -> usize {
    let mut words: Vec<u32> = offsets
        .iter()
        .filter_map(|offset| endian.u32_at(code, usize::try_from(*offset).ok()?))
        .filter(|word| *word != 0)
        .collect();
    words.sort_unstable();
    words
        .chunk_by(|a, b| a == b)
        .map(<[u32]>::len)
        .max()
        .unwrap_or(0)
}

/// What to add to a symbol's value to get its link address. Names do not depend on this; only the
/// addresses shown beside instructions do.
pub(super) fn shift(
    image: &[u8],
    table: &BuiltInTable,
    arch: Arch,
    text_start: u64,
    text_offset: Option<u64>,
) -> u64 {
    let image_start = text_start.wrapping_sub(text_offset.unwrap_or(0));
    let relocated = match table.origin {
        Origin::Zero => return 0,
        Origin::UnsetBase { slot } => {
            relocated_base(image, table, arch, image_start.wrapping_add(slot as u64))
        }
        Origin::Image { .. } => None,
    };
    relocated.unwrap_or_else(|| usual_link_address(arch).wrapping_sub(image_start))
}

/// The value that the kernel will store, `distance` above that value, when it relocates itself.
fn relocated_base(image: &[u8], table: &BuiltInTable, arch: Arch, distance: u64) -> Option<u64> {
    // The kind of relocation that adds the kernel's address.
    let relative = match arch {
        Arch::Arm64 => 1027,
        Arch::Riscv64 => 3,
        Arch::S390x => 12,
        _ => return None,
    };
    image.as_chunks::<8>().0.windows(3).find_map(|entry| {
        let [place, kind, addend] = [0, 1, 2].map(|field| table.endian.u64(entry[field]));
        (kind == relative && place.wrapping_sub(addend) == distance).then_some(addend)
    })
}

fn usual_link_address(arch: Arch) -> u64 {
    match arch {
        Arch::Arm64 => 0xffff_8000_8000_0000,
        Arch::Riscv64 => 0xffff_ffff_8000_0000,
        Arch::S390x => 0x10_0000,
        _ => 0xc000_8000,
    }
}
