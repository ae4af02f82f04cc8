//! Gives each Python and Java function its addresses, and each process the records that name them.

use std::sync::Arc;

use base::Endian;
use hashbrown::{HashMap, HashSet};
use perfdata::{Body, CpuMode, EventAttr, Mmap, SampleId, Sink};
use runtimes::{Frame, Function};
use symbols::user::{Language, RuntimeFunction};

/// Past this, functions get new numbers and new records.
const MOST_FUNCTIONS: usize = 64 << 10;

/// A function that has to be mapped before the sample that uses it.
pub struct NewFunction {
    pub start: u64,
    pub path: Vec<u8>,
}

impl NewFunction {
    /// Appends the record that names it. `id` is that of the sample that needs it.
    pub fn write(&self, attr: &EventAttr, id: &SampleId, output: &mut Vec<u8>) {
        let map = Body::Mmap(Mmap {
            mode: CpuMode::User,
            pid: id.pid,
            tid: id.tid,
            start: self.start,
            len: RuntimeFunction::MAP_LENGTH,
            offset: RuntimeFunction::MAP_OFFSET,
            identity: None,
            executable: true,
            protection: 0,
            flags: 0,
            path: &self.path,
        });
        map.encode(&mut Sink::new(output, Endian::NATIVE), attr, id);
    }
}

#[derive(Default)]
pub(super) struct Names {
    numbers: HashMap<(Language, Arc<Function>), u32>,
    next_number: u32,
    /// By pid: the functions that have their record in the current file.
    mapped: HashMap<i32, HashSet<u32>>,
    pub new: Vec<NewFunction>,
}

impl Names {
    pub fn address(&mut self, pid: i32, language: Language, frame: &Frame) -> u64 {
        if self.numbers.len() >= MOST_FUNCTIONS {
            self.numbers.clear();
            self.mapped.clear();
        }
        let function = &frame.function;
        let number = *self
            .numbers
            .entry((language, function.clone()))
            .or_insert_with(|| {
                self.next_number = self.next_number.wrapping_add(1);
                self.next_number
            });
        if self.mapped.entry(pid).or_default().insert(number) {
            let described = RuntimeFunction {
                language,
                name: function.name.as_bytes(),
                file: function.file.as_bytes(),
            };
            self.new.push(NewFunction {
                start: RuntimeFunction::map_start(number),
                path: described.map_path(),
            });
        }
        RuntimeFunction::address(number, frame.line)
    }

    pub fn forget_process(&mut self, pid: i32) {
        self.mapped.remove(&pid);
    }

    pub fn start_new_file(&mut self) {
        self.mapped.clear();
    }
}
