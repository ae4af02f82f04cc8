//! Telling apart ELF files that a path and a build id do not.
//!
//! A build id is a claim, not a proof. patchelf and BOLT keep it while they move code, and GNU ld
//! leaves the symbol table out of it, so equal code under other names has the same id.

use std::fs::File;
use std::path::PathBuf;

use base::BuildId;
use base::file::Bytes;
use hashbrown::{HashMap, HashSet};
use objfile::elf::{ET_EXEC, Elf, Segment};

use crate::checksum::Checksum;
use crate::map::MapInfo;
use crate::trail::Source;

pub(crate) const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
const SYMBOL_SECTIONS: [&str; 4] = [".symtab", ".strtab", ".dynsym", ".dynstr"];

/// Which of the files that one path has held a map is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Version {
    /// Only the map itself says something of it.
    Unchecked,
    Known(Fingerprint),
    /// It was overwritten before anything could look at it.
    Overwritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    /// Of what the build id leaves out, or of the whole file where there is no id.
    pub content: Checksum,
    /// Of the places of the code, which `strip` does not change. Old recordings lack it.
    pub layout: Option<u32>,
}

impl Fingerprint {
    /// `file` is the one that `elf` is mapped from. Reading it spares memory.
    pub fn of(elf: &Elf, file: Option<File>) -> Fingerprint {
        let content = if elf.build_id().is_some() {
            checksum_of_tables(elf)
        } else {
            let read = file.and_then(|file| Checksum::of(file).ok());
            read.unwrap_or_else(|| Checksum::of_bytes(elf.bytes()))
        };
        Fingerprint {
            content,
            layout: Some(layout_of(elf)),
        }
    }

    /// For a file that may be a zip file.
    pub fn of_bytes(bytes: Bytes) -> Fingerprint {
        match Elf::parse(bytes.clone()) {
            Ok(elf) => Fingerprint::of(&elf, None),
            Err(_) => Fingerprint {
                content: Checksum::of_bytes(&bytes),
                layout: None,
            },
        }
    }
}

/// The file that was accepted as the one that a process mapped.
pub(crate) struct Original {
    pub bytes: Bytes,
    /// It leads nowhere for a member of a zip file, or a copy that the recorder made.
    pub path: PathBuf,
    pub source: Source,
    pub build_id: Option<BuildId>,
}

fn code_segments(elf: &Elf) -> impl Iterator<Item = &Segment> {
    elf.segments.iter().filter(|segment| segment.is_code())
}

pub(crate) fn layout_of(elf: &Elf) -> u32 {
    let mut crc = flate2::Crc::new();
    for segment in code_segments(elf) {
        for field in [segment.offset, segment.address, segment.file_size] {
            crc.update(&field.to_le_bytes());
        }
    }
    crc.sum()
}

/// For a file whose build id stands for the rest, which may be gigabytes.
pub(crate) fn checksum_of_tables(elf: &Elf) -> Checksum {
    let mut crc = flate2::Crc::new();
    crc.update(&layout_of(elf).to_le_bytes());
    for name in SYMBOL_SECTIONS {
        if let Ok(Some(table)) = elf.data_of(name) {
            crc.update(&table);
        }
    }
    Checksum {
        size: elf.bytes().len() as u64,
        crc: crc.sum(),
    }
}

/// Whether `other`, of the same build id, is `file` before it was stripped.
pub(crate) fn is_unstripped_copy(other: &Elf, file: &Elf) -> bool {
    let has_more = match file.section(".symtab") {
        Some(_) => other.has_dwarf() && !file.has_dwarf(),
        None => other.section(".symtab").is_some(),
    };
    has_more && layout_of(other) == layout_of(file) && disagreement(file, other).is_none()
}

/// Whether a debug file was split off before a tool such as BOLT moved the code.
pub(crate) fn has_text_elsewhere(binary: &Elf, debug_file: &Elf) -> bool {
    match (binary.section(".text"), debug_file.section(".text")) {
        (Some(own), Some(other)) => (own.address, own.size) != (other.address, other.size),
        _ => false,
    }
}

/// A function of `binary` that `other` calls otherwise, or has elsewhere.
pub(crate) fn disagreement(binary: &Elf, other: &Elf) -> Option<Vec<u8>> {
    let symbols = binary.symtab().ok()??;
    let functions = symbols
        .iter()
        .filter(|it| it.is_function() && it.section_index().is_some());
    first_contradicted(functions.map(|it| (it.value, symbols.name(&it))), other)
}

/// The first of some functions, each a link address and a name, that the `.symtab` of `elf` calls
/// otherwise or has elsewhere. That it lacks one says nothing.
pub(crate) fn first_contradicted<'a>(
    mut functions: impl Iterator<Item = (u64, &'a [u8])>,
    elf: &Elf,
) -> Option<Vec<u8>> {
    let symbols = elf.symtab().ok()??;
    let mut names_at: HashMap<u64, HashSet<&[u8]>> = HashMap::new();
    let mut names = HashSet::new();
    for symbol in symbols
        .iter()
        .filter(|it| it.is_function() && it.section_index().is_some())
    {
        // On ARM, bit 0 marks Thumb code.
        names_at
            .entry(symbol.value & !1)
            .or_default()
            .insert(symbols.name(&symbol));
        names.insert(symbols.name(&symbol));
    }
    let (_, name) = functions.find(|(address, name)| match names_at.get(&(address & !1)) {
        Some(there) => !there.contains(name),
        None => names.contains(name),
    })?;
    Some(name.to_vec())
}

/// A recorded map of a file's code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CodeMap {
    pub start: u64,
    pub len: u64,
    pub offset: u64,
}

impl CodeMap {
    pub fn of(map: &MapInfo) -> CodeMap {
        CodeMap {
            start: map.start.0,
            len: map.len,
            offset: map.offset,
        }
    }

    /// Whether both are as long as each other, at different places of their files.
    pub fn is_shifted_from(&self, other: &CodeMap) -> bool {
        self.len == other.len && self.offset != other.offset
    }

    /// Whether the map is plainly of the same code at another place in the file. Loaders and
    /// programs map files in many ways, so little else can be ruled out.
    pub fn shows_moved_code(&self, elf: &Elf) -> bool {
        if code_segments(elf).any(|segment| self.is_exactly(segment, self.offset)) {
            return self.is_at_wrong_address(elf);
        }
        let has_same_size = code_segments(elf).any(|it| self.is_exactly(it, it.offset));
        self.is_at_wrong_address(elf) || (has_same_size && !self.lies_in_a_segment(elf))
    }

    /// Whether a loader would map a segment so, if its first page were at `offset`.
    fn is_exactly(&self, segment: &Segment, offset: u64) -> bool {
        PAGE_SIZES.into_iter().any(|page| {
            let (start, end) = pages_of(segment, page);
            start == offset & !(page - 1) && end - start == self.len
        })
    }

    /// A program that is not position-independent ties each address to one offset.
    fn is_at_wrong_address(&self, elf: &Elf) -> bool {
        let shift = self.start.wrapping_sub(self.offset);
        let mut holders = code_segments(elf)
            .filter(|it| self.start.wrapping_sub(it.address & !0xfff) < it.memory_size);
        elf.kind == ET_EXEC && holders.any(|it| it.address.wrapping_sub(it.offset) != shift)
    }

    /// Whether a loader makes such a map of the file: of a segment of code or a part of one, or of all
    /// segments at once, as it does first.
    pub fn lies_in_a_segment(&self, elf: &Elf) -> bool {
        let end = self.offset.saturating_add(self.len);
        let page = PAGE_SIZES
            .into_iter()
            .rfind(|page| (self.offset | self.len).is_multiple_of(*page));
        let mut pages = code_segments(elf).map(|segment| pages_of(segment, page.unwrap_or(1)));
        self.offset == 0 || pages.any(|(first, last)| first <= self.offset && end <= last)
    }
}

/// The offsets from a segment's first page to the end of its last.
fn pages_of(segment: &Segment, page: u64) -> (u64, u64) {
    let end = segment.offset.saturating_add(segment.file_size);
    (
        segment.offset & !(page - 1),
        end.checked_next_multiple_of(page).unwrap_or(end),
    )
}
