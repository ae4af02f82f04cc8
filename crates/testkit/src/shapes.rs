//! Recordings of awkward shapes, each of which grows in one direction only.
//!
//! They are of a program whose functions are called `f0`, `f1` and so on. Every stack of every
//! shape ends in `f0`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base::{Arch, Endian};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_DYN, Elf};
use perfdata::sample::marker;
use perfdata::{CpuMode, Sample, SampleType, Words};

use crate::Recording;
use crate::recording::{PERIOD, event, word_bytes};

const FUNCTIONS: u64 = 20_000;
const FUNCTION_SIZE: u64 = 64;
const TEXT: u64 = 0x40_1000;
const ELSEWHERE: u64 = 0x7f00_0000_0000;
const PAGE: u64 = 4096;
const PID: i32 = 100;
/// 4,000 samples a second.
const INTERVAL: u64 = 250_000;
const SAMPLES_PER_ROUND: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// CPUs, whose buffers are drained in turn.
    Cpus,
    /// Short threads of one process.
    Threads,
    /// Short processes with ten maps each, whose pids come round again.
    Procs,
    /// Processes that each map something and fork the next.
    Chain,
    /// Mapped files.
    Dsos,
    /// Times that one address is mapped, as by a compiler that flips its pages.
    Remap,
    /// Times that one address is mapped, to two files in turn.
    Reload,
    /// Addresses that are mapped once.
    Maps,
    /// Events, with a hundred samples each.
    Events,
    /// Distinct stacks.
    Stacks,
    /// The depth of recursion.
    Deep,
    /// Samples.
    Plain,
}

/// Each with its name, and a size that is awkward but no stress.
pub const SHAPES: [(Shape, &str, u64); 12] = [
    (Shape::Cpus, "cpus", 16),
    (Shape::Threads, "threads", 5000),
    (Shape::Procs, "procs", 10_000),
    (Shape::Chain, "chain", 8000),
    (Shape::Dsos, "dsos", 2000),
    (Shape::Remap, "remap", 40_000),
    (Shape::Reload, "reload", 20_000),
    (Shape::Maps, "maps", 20_000),
    (Shape::Events, "events", 1000),
    (Shape::Stacks, "stacks", 20_000),
    (Shape::Deep, "deep", 200),
    (Shape::Plain, "plain", 100_000),
];

/// Writes the program to `program`, and makes a recording of it.
pub fn record(shape: Shape, size: u64, program: &Path) -> Recording {
    let event_count = if shape == Shape::Events { size } else { 1 };
    let mut events = Vec::new();
    for index in 0..event_count {
        let fields = SampleType::CALLCHAIN | SampleType::CPU;
        let mut event = event(&format!("event{index}"), index + 1, fields);
        event.attr.config = index;
        events.push(event);
    }
    let mut maker = Maker {
        recording: Recording::new(Endian::Little, events),
        program: program.as_os_str().as_bytes(),
        text_offset: write_program(program),
        samples: 0,
        random: 1,
    };
    maker.recording.exec(PID, "many");
    maker.map_program(PID, TEXT);
    maker.play(shape, size);
    maker.recording
}

/// Gives the offset of its code.
fn write_program(path: &Path) -> u64 {
    let mut elf = ElfWriter::new(ET_DYN, Arch::X86_64, Endian::Little);
    let code = vec![0x90; (FUNCTIONS * FUNCTION_SIZE) as usize];
    let text = elf.section(NewSection::code(".text", TEXT, code));
    for index in 0..FUNCTIONS {
        let start = TEXT + index * FUNCTION_SIZE;
        let name = format!("f{index}");
        elf.symbol(text, start, FUNCTION_SIZE, Binding::Global, name.as_bytes());
    }
    let bytes = elf.finish();
    std::fs::write(path, &bytes).unwrap();
    Elf::parse(bytes.into()).unwrap().segments[0].offset
}

/// An address in a function of the program.
fn inside(function: u64) -> u64 {
    TEXT + function * FUNCTION_SIZE + 8
}

struct Maker<'a> {
    recording: Recording,
    program: &'a [u8],
    text_offset: u64,
    samples: u64,
    random: u64,
}

impl Maker<'_> {
    fn play(&mut self, shape: Shape, size: u64) {
        match shape {
            Shape::Cpus => self.cpus(size),
            Shape::Threads => (0..size).for_each(|index| self.short_thread(index)),
            Shape::Procs => (0..size).for_each(|index| self.short_process(index)),
            Shape::Chain => (0..size).for_each(|index| self.next_generation(index)),
            Shape::Dsos => {
                for index in 0..size {
                    let path = format!("/no/such/lib{index}.so");
                    self.map_and_run(ELSEWHERE + 2 * PAGE * index, &path);
                }
            }
            Shape::Remap => (0..size).for_each(|_| self.map_and_run(ELSEWHERE, "//anon")),
            Shape::Reload => {
                for index in 0..size {
                    self.map_and_run(ELSEWHERE, &format!("/no/such/plugin{}.so", index % 2));
                }
            }
            Shape::Maps => {
                for index in 0..size {
                    self.map_and_run(ELSEWHERE + 2 * PAGE * index, "//anon");
                }
            }
            Shape::Events => {
                for index in 0..100 * size {
                    let stack = [inside(1 + self.below(FUNCTIONS - 1)), inside(0)];
                    self.sample((index % size) as usize, PID, PID, &stack);
                }
            }
            Shape::Stacks => (0..size).for_each(|index| self.distinct_stack(index)),
            // So few that nearly all stacks are distinct at both sizes.
            Shape::Deep => (0..4_000).for_each(|_| self.recursion(size)),
            Shape::Plain => (0..size).for_each(|_| self.usual_sample(PID, PID)),
        }
    }

    fn cpus(&mut self, count: u64) {
        const SAMPLES: u64 = 500;
        for cpu in 0..count as i32 {
            self.recording.fork(PID, PID, PID + 1 + cpu);
        }
        for _ in 0..8 {
            let start = self.recording.now();
            for cpu in 0..count as i32 {
                for index in 0..SAMPLES {
                    let stack = self.usual_stack();
                    self.recording.at(start + index * INTERVAL + cpu as u64);
                    self.put(0, PID, PID + 1 + cpu, cpu, &stack);
                }
            }
            self.recording.round();
        }
    }

    fn short_thread(&mut self, index: u64) {
        let tid = PID + 1 + index as i32;
        self.recording.fork(PID, PID, tid);
        self.recording.comm(PID, tid, format!("w{index}"));
        for _ in 0..4 {
            self.usual_sample(PID, tid);
        }
        self.recording.exit(PID, tid);
    }

    fn short_process(&mut self, index: u64) {
        let pid = PID + 1 + (index % 30_000) as i32;
        let shift = 0x5500_0000_0000 + self.below(1 << 20) * PAGE;
        self.recording.fork(PID, pid, pid);
        self.recording.exec(pid, format!("cc{}", index % 7));
        self.map_program(pid, TEXT + shift);
        for library in 0..9 {
            let path = format!("/no/such/lib{library}.so");
            let start = ELSEWHERE + (library << 24);
            self.recording.mmap(pid, start, 1 << 20, 0, path);
        }
        for _ in 0..2 {
            let stack = [inside(1 + index % 7) + shift, inside(0) + shift];
            self.sample(0, pid, pid, &stack);
        }
        self.recording.exit(pid, pid);
    }

    fn next_generation(&mut self, index: u64) {
        let parent = PID + index as i32;
        let child = parent + 1;
        self.recording.fork(parent, child, child);
        self.recording.mmap(child, ELSEWHERE, PAGE, 0, "//anon");
        self.recording.exit(parent, parent);
        for _ in 0..4 {
            self.usual_sample(child, child);
        }
    }

    fn map_and_run(&mut self, start: u64, path: &str) {
        self.recording.mmap(PID, start, PAGE, 0, path);
        for _ in 0..2 {
            let stack = [&[start + 8][..], &self.usual_stack()].concat();
            self.sample(0, PID, PID, &stack);
        }
    }

    /// Ten frames at random, under one of a hundred rows of twenty.
    fn distinct_stack(&mut self, index: u64) {
        let mut stack = Vec::new();
        for _ in 0..10 {
            stack.push(inside(1 + self.below(2000)));
        }
        let row = 2001 + index % 100 * 19;
        stack.extend((row..row + 19).map(inside));
        stack.push(inside(0));
        self.sample(0, PID, PID, &stack);
    }

    fn recursion(&mut self, deepest: u64) {
        let mut stack = vec![inside(10 + self.below(50))];
        for depth in (0..=self.below(deepest)).rev() {
            stack.push(inside(1 + depth % 3));
        }
        stack.push(inside(0));
        self.sample(0, PID, PID, &stack);
    }

    fn map_program(&mut self, pid: i32, start: u64) {
        let len = FUNCTIONS * FUNCTION_SIZE;
        self.recording
            .mmap(pid, start, len, self.text_offset, self.program);
    }

    fn usual_stack(&mut self) -> [u64; 4] {
        [10 + self.below(50), 2 + self.below(5), 1, 0].map(inside)
    }

    fn usual_sample(&mut self, pid: i32, tid: i32) {
        let stack = self.usual_stack();
        self.sample(0, pid, tid, &stack);
    }

    /// The next sample in time.
    fn sample(&mut self, event: usize, pid: i32, tid: i32, stack: &[u64]) {
        self.recording.at(self.recording.now() + INTERVAL);
        self.put(event, pid, tid, 0, stack);
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_PER_ROUND) {
            self.recording.round();
        }
    }

    fn put(&mut self, event: usize, pid: i32, tid: i32, cpu: i32, stack: &[u64]) {
        let chain = word_bytes(&[&[marker::USER], stack].concat());
        let sample = Sample {
            mode: CpuMode::User,
            ip: stack[0],
            pid,
            tid,
            cpu,
            period: PERIOD,
            callchain: Words::new(&chain, Endian::NATIVE),
            ..Sample::default()
        };
        self.recording.sample_of(event, sample);
    }

    /// The same numbers in every run, from Knuth's linear congruential generator.
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % limit
    }
}
