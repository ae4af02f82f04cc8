//! Text that a process has moved to other memory at the same address, as huge-page loaders do.
//!
//! The kernel reports only anonymous memory, which could as well hold JIT code. While the process
//! runs, its memory can be compared with the file that lies around it. If they agree, a map of that
//! file goes into the recording, and so every reader names the code, perf included.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use base::file::Bytes;
use hashbrown::HashMap;
use objfile::elf::Elf;
use perfdata::{Body, FileIdentity, Mmap, SampleId};
use sys::procfs::{self, Mapping};

use crate::mapped_file::MappedFile;
use crate::synthesize::{READ_AND_EXECUTE, Stream, map_record};

/// How many pages of one map are compared, spread over all of it.
const PAGES_COMPARED: u64 = 16;
/// Breakpoints and relocations change a few bytes of a copy.
const LEAST_EQUAL_PERCENT: usize = 90;

/// A new map of code that is in no ordinary file.
struct NewMemory {
    range: Range<u64>,
    id: SampleId,
}

#[derive(Default)]
pub(super) struct MovedText {
    /// By pid: where files' code was mapped. Memory anywhere else needs no look, which spares JIT
    /// compilers the cost.
    file_code: HashMap<i32, Vec<Range<u64>>>,
    /// By pid. They wait for the end of the round, since a ring may be drained before another that
    /// has an older record.
    new_memory: HashMap<i32, Vec<NewMemory>>,
    ended: Vec<i32>,
}

impl MovedText {
    /// Takes each map of user code.
    pub fn see(&mut self, map: &Mmap, id: SampleId) {
        let range = map.start..map.start.saturating_add(map.len);
        if symbols::may_hold_moved_text(map.path) {
            // Its records are written as those of the first event.
            let id = SampleId { id: 0, ..id };
            let memory = NewMemory { range, id };
            self.new_memory.entry(map.pid).or_default().push(memory);
            return;
        }
        let known = self.file_code.entry(map.pid).or_default();
        if !known.contains(&range) {
            known.push(range);
        }
    }

    pub fn process_ended(&mut self, pid: i32) {
        self.ended.push(pid);
    }

    /// Adds a record for each piece of the round's new memory that took the place of a file's code.
    pub fn end_round(&mut self, stream: &mut Stream) {
        for (pid, mut memories) in self.new_memory.drain() {
            let file_code = self.file_code.get(&pid).map_or(&[][..], Vec::as_slice);
            memories.retain(|memory| {
                // With time 0 it was there at the start, and what it replaced is not known.
                memory.id.time == 0
                    || file_code
                        .iter()
                        .any(|code| overlap(code, &memory.range).is_some())
            });
            if !memories.is_empty()
                && let Some(process) = Process::open(pid)
            {
                for memory in &memories {
                    process.describe(memory, stream);
                }
            }
        }
        for pid in self.ended.drain(..) {
            self.file_code.remove(&pid);
        }
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Option<Range<u64>> {
    let both = one.start.max(other.start)..one.end.min(other.end);
    if both.is_empty() { None } else { Some(both) }
}

/// Where a part of a file's code would lie.
struct Guess {
    range: Range<u64>,
    offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Copy,
    OtherCode,
    /// The memory cannot be read, or is still empty.
    Unknown,
}

struct Process {
    pid: i32,
    mappings: Vec<Mapping>,
    memory: File,
    page_size: u64,
}

impl Process {
    fn open(pid: i32) -> Option<Process> {
        Some(Process {
            pid,
            memory: File::open(format!("/proc/{pid}/mem")).ok()?,
            mappings: procfs::mappings(pid).ok()?,
            page_size: sys::process::page_size() as u64,
        })
    }

    fn describe(&self, memory: &NewMemory, stream: &mut Stream) {
        let mut replaced = None;
        for neighbour in self.neighbours(&memory.range) {
            let map = map_record(self.pid, neighbour);
            let Some(elf) = open_elf(&map) else { continue };
            for guess in self.guesses(&elf, neighbour, &memory.range) {
                match self.compare(&guess, elf.bytes()) {
                    Likeness::Copy => {
                        let copy = Body::Mmap(as_code_of(&elf, map, &guess));
                        return stream.push_with(&copy, memory.id);
                    }
                    Likeness::OtherCode => replaced = Some(guess.range),
                    Likeness::Unknown => {}
                }
            }
        }

        if let Some(range) = replaced
            && let Some(mapping) = self.mapping_at(range.start)
        {
            let other_code = Mmap {
                start: range.start,
                len: range.end - range.start,
                identity: Some(FileIdentity::NOT_A_COPY),
                executable: true,
                path: b"//anon",
                ..map_record(self.pid, mapping)
            };
            stream.push_with(&Body::Mmap(other_code), memory.id);
        }
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings
            .iter()
            .find(|mapping| (mapping.start..mapping.end).contains(&address))
    }

    /// The nearest maps of ordinary files on both sides.
    fn neighbours(&self, range: &Range<u64>) -> impl Iterator<Item = &Mapping> {
        let files = self
            .mappings
            .iter()
            .filter(|mapping| mapping.inode != 0 && !symbols::may_hold_moved_text(&mapping.path));
        let before = files.clone().rfind(|mapping| mapping.end <= range.start);
        let after = files.clone().find(|mapping| mapping.start >= range.end);
        before.into_iter().chain(after)
    }

    /// The code that `elf` would have in `range`, going by where `neighbour`, a map of it, lies.
    /// Segments may share a page of the file, so that can mean more than one thing.
    fn guesses(&self, elf: &Elf, neighbour: &Mapping, range: &Range<u64>) -> Vec<Guess> {
        let loaded = elf
            .segments
            .iter()
            .filter(|it| it.kind == objfile::elf::PT_LOAD);
        let mut guesses = Vec::new();
        for anchor in loaded.clone() {
            if !self
                .pages(anchor.offset, anchor.file_size)
                .contains(&neighbour.offset)
            {
                continue;
            }
            let file_start = neighbour.start.wrapping_sub(neighbour.offset);
            let load_bias = file_start
                .wrapping_add(anchor.offset)
                .wrapping_sub(anchor.address);

            for code in loaded.clone().filter(|segment| segment.is_code()) {
                let start = load_bias.wrapping_add(code.address);
                if let Some(range) = overlap(&self.pages(start, code.file_size), range) {
                    let offset = code.offset.wrapping_add(range.start).wrapping_sub(start);
                    guesses.push(Guess { range, offset });
                }
            }
        }
        guesses
    }

    /// The whole pages that hold `len` bytes from `start`.
    fn pages(&self, start: u64, len: u64) -> Range<u64> {
        let mask = self.page_size - 1;
        start & !mask..start.saturating_add(len).saturating_add(mask) & !mask
    }

    fn compare(&self, guess: &Guess, file: &[u8]) -> Likeness {
        let pages = (guess.range.end - guess.range.start) / self.page_size;
        let step = pages.div_ceil(PAGES_COMPARED).max(1) as usize;
        let mut page = vec![0; self.page_size as usize];
        let mut written = 0;
        let mut equal = 0;
        for index in (0..pages).step_by(step) {
            let distance = index * self.page_size;
            let offset = guess.offset.saturating_add(distance) as usize;
            if self
                .memory
                .read_exact_at(&mut page, guess.range.start + distance)
                .is_err()
            {
                return Likeness::Unknown;
            }
            for (in_memory, in_file) in page.iter().zip(file.get(offset..).unwrap_or_default()) {
                // Zeros say nothing: they pad all code, and the copying may not be done yet.
                if *in_memory != 0 {
                    written += 1;
                    equal += usize::from(in_memory == in_file);
                }
            }
        }

        if written == 0 {
            Likeness::Unknown
        } else if 100 * equal >= LEAST_EQUAL_PERCENT * written {
            Likeness::Copy
        } else {
            Likeness::OtherCode
        }
    }
}

fn open_elf(map: &Mmap) -> Option<Elf> {
    let mapped = MappedFile::open(map, &[])?;
    Elf::parse(Bytes::map(&mapped.file).ok()?).ok()
}

/// The map that the loader made of that code, from another map of the same file.
fn as_code_of<'a>(elf: &Elf, neighbour: Mmap<'a>, guess: &Guess) -> Mmap<'a> {
    let mut map = Mmap {
        start: guess.range.start,
        len: guess.range.end - guess.range.start,
        offset: guess.offset,
        executable: true,
        protection: READ_AND_EXECUTE,
        ..neighbour
    };
    if let Some(id) = elf.build_id() {
        map.identity = Some(FileIdentity::BuildId(Some(id)));
    }
    map
}
