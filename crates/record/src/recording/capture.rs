//! Gathers, while the recording runs, what will be needed to name its samples and may be gone by
//! the end.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base::{BuildId, Diagnostic, MachineId};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use perfdata::{
    Body, BuildIdEntry, CpuMode, Events, FileIdentity, Ksymbol, Mmap, Record, SampleId,
};
use symbols::kernel::{LoadedModule, Running, module_name};
use symbols::{CapturedFile, KernelCode};

use super::background::BackgroundQueue;
use super::binaries::Binaries;
use super::jit_dumps::JitDumps;
use super::jit_maps::JitMaps;
use super::moved_text::MovedText;
use super::programs::Programs;
use super::record_clock::RecordClock;
use super::vdso::Vdsos;
use crate::synthesize::{PROGRAM_LOADED, Stream};

const MAX_BPF_CODE: usize = 64 << 20;
const JIT_MAP_INTERVAL: Duration = Duration::from_millis(10);

/// What was gathered. Its paths are valid during the call that is given it.
#[derive(Default)]
pub struct Evidence {
    pub files: Vec<CapturedFile>,
    /// The modules that were loaded during the recording.
    pub modules: Vec<LoadedModule>,
    pub bpf_code: Vec<KernelCode>,
    /// The recording is not this recorder's, and may be of an earlier boot.
    pub is_from_the_past: bool,
}

pub(super) struct Capture {
    kernel: Arc<Running>,
    background: BackgroundQueue,
    binaries: Binaries,
    clock: RecordClock,
    programs: Programs,
    jit_maps: JitMaps,
    jit_dumps: JitDumps,
    moved_text: MovedText,
    vdsos: Vdsos,
    last_poll: Instant,
    modules: Arc<Mutex<Vec<LoadedModule>>>,
    /// Those of the capture before this one, which may still be loaded.
    earlier_modules: Arc<Mutex<Vec<LoadedModule>>>,
    /// The names of BPF functions by address, until their program's record follows.
    bpf_names: HashMap<u64, BString>,
    bpf_code: Vec<KernelCode>,
    bpf_code_len: usize,
    /// The build id that the stream has given for a path whose maps carry none.
    announced: HashMap<BString, BuildId>,
    /// Records that give build ids or moved text, and are yet to be written.
    announcements: Vec<u8>,
}

impl Capture {
    pub fn new(kernel: Arc<Running>) -> Capture {
        Capture {
            kernel,
            background: BackgroundQueue::default(),
            binaries: Binaries::new(),
            clock: RecordClock::new(),
            programs: Programs::default(),
            jit_maps: JitMaps::default(),
            jit_dumps: JitDumps::default(),
            moved_text: MovedText::default(),
            vdsos: Vdsos::default(),
            last_poll: Instant::now(),
            modules: Arc::default(),
            earlier_modules: Arc::default(),
            bpf_names: HashMap::new(),
            bpf_code: Vec::new(),
            bpf_code_len: 0,
            announced: HashMap::new(),
            announcements: Vec::new(),
        }
    }

    /// For one of an endless row of captures, each of which finds the same binaries.
    pub fn repeated(kernel: Arc<Running>) -> Capture {
        let mut capture = Capture::new(kernel);
        capture.binaries.copy_little();
        capture
    }

    /// Takes each record that is not a sample, as soon as it is drained.
    pub fn see(&mut self, record: &Record, body: &Body, events: &Events) {
        if let Some(pid) = body.started_program() {
            self.programs.start(pid, events.sample_id(record).time);
        }
        match body {
            Body::Mmap(map) if map.mode == CpuMode::User && map.executable => {
                let sample_id = events.sample_id(record);
                self.moved_text.see(map, sample_id);
                if let Some(id) = self.capture_user_code(map, sample_id.time) {
                    self.announce(map, id, record, events);
                }
            }
            // With time 0 it was there at the start, and is in the kernel's own list of symbols.
            Body::Mmap(map)
                if map.mode == CpuMode::Kernel && events.sample_id(record).time != 0 =>
            {
                self.capture_module(map);
            }
            Body::Exit(task) if task.pid == task.tid => {
                self.moved_text.process_ended(task.pid);
                self.programs.exit(task.pid, events.sample_id(record).time);
            }
            Body::Ksymbol(symbol) if symbol.kind == Ksymbol::BPF && !symbol.unregister => {
                self.bpf_names.insert(symbol.start, symbol.name.into());
            }
            &Body::BpfEvent {
                kind: PROGRAM_LOADED,
                id,
                ..
            } => self.capture_bpf_code(id),
            _ => {}
        }
    }

    /// Returns the build id, if the file has one that the map lacks.
    fn capture_user_code(&mut self, map: &Mmap, time: u64) -> Option<BuildId> {
        if symbols::is_jit_memory(map.path) {
            self.jit_maps.expect(map.pid, time, &self.programs);
            return None;
        }
        if map.path == b"[vdso]" {
            return self.vdsos.capture(map);
        }
        if symbols::is_jitdump(map.path) {
            self.jit_dumps.capture(map, time, &self.programs);
            return None;
        }
        if map.may_hold_generated_code() {
            self.jit_maps.expect(map.pid, time, &self.programs);
        }
        let id = self.binaries.capture(map, time, &mut self.background);
        if map.build_id().is_some() {
            return None;
        }
        id
    }

    fn capture_module(&mut self, map: &Mmap) {
        let Some(name) = module_name(map.path) else {
            return;
        };
        let kernel = self.kernel.clone();
        let modules = self.modules.clone();
        self.background.run(move || {
            let symbols = kernel.module_symbols(&name);
            let mut modules = modules.lock().unwrap_or_else(PoisonError::into_inner);
            modules.extend(symbols);
        });
    }

    /// Puts a build id into the stream that the kernel did not: before Linux 5.12, or for a page
    /// that was not in memory.
    fn announce(&mut self, map: &Mmap, id: BuildId, record: &Record, events: &Events) {
        let mut stream = Stream::new(&events[0].attr, Default::default());
        match self.announced.get(map.path.as_bstr()) {
            Some(known) if *known == id => {}
            // A path has only one id, so the map of a second build is repeated with its own.
            Some(_) => {
                let repeated = Mmap {
                    identity: Some(FileIdentity::BuildId(Some(id))),
                    ..map.clone()
                };
                let sample_id = SampleId {
                    id: 0,
                    ..events.sample_id(record)
                };
                stream.push_with(&Body::Mmap(repeated), sample_id);
            }
            None => {
                self.announced.insert(map.path.into(), id);
                let entry = BuildIdEntry {
                    mode: CpuMode::User,
                    machine: MachineId::HOST,
                    id: Some(id),
                    path: map.path,
                };
                stream.push(&Body::BuildId(entry));
            }
        }
        self.announcements.extend(stream.records);
    }

    fn capture_bpf_code(&mut self, id: u32) {
        if self.bpf_code_len >= MAX_BPF_CODE {
            return;
        }
        let Ok(program) = sys::bpf::program(id) else {
            return;
        };
        self.bpf_code_len += program.code.len();

        let mut code = &program.code[..];
        for function in &program.functions {
            let bytes = code.split_off(..function.len as usize);
            let name = self.bpf_names.remove(&function.address);
            if let Some(bytes) = bytes
                && let Some(name) = name
            {
                self.bpf_code.push(KernelCode {
                    start: function.address,
                    name,
                    bytes: bytes.to_vec(),
                });
            }
        }
    }

    pub fn modules(&self) -> Arc<Mutex<Vec<LoadedModule>>> {
        self.modules.clone()
    }

    pub fn inherit_modules(&mut self, earlier: Arc<Mutex<Vec<LoadedModule>>>) {
        self.earlier_modules = earlier;
    }

    /// The records that it has made, up to a time. One that corrects a map has that map's time, and
    /// has to wait until the map itself has passed the unwinder.
    pub fn take_announcements(&mut self, until: u64, events: &Events) -> Vec<u8> {
        let all = std::mem::take(&mut self.announcements);
        let mut due = Vec::new();
        for (_, record) in perfdata::Records::new(&all, base::Endian::NATIVE) {
            if events.sample_id(&record).time <= until {
                due.extend_from_slice(record.bytes);
            } else {
                self.announcements.extend_from_slice(record.bytes);
            }
        }
        due
    }

    pub fn kernel_build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    /// `now` is the time of the newest record.
    pub fn end_round(&mut self, now: u64, events: &Events) {
        let mut stream = Stream::new(&events[0].attr, Default::default());
        self.moved_text.end_round(&mut stream);
        self.announcements.extend(stream.records);

        self.clock.end_round(now);
        self.binaries.end_round(&self.clock);
        if self.last_poll.elapsed() >= JIT_MAP_INTERVAL {
            self.last_poll = Instant::now();
            self.jit_maps.poll(now, &self.clock, false);
            self.jit_dumps.poll();
        }
        self.programs
            .end_round(|pid| self.jit_maps.has(pid) || self.jit_dumps.has(pid));
    }

    pub fn evidence(&mut self, now: u64, notes: &mut Vec<Diagnostic>) -> Evidence {
        self.binaries.end_round(&self.clock);
        self.jit_maps.poll(now, &self.clock, true);
        self.background.finish();

        let mut files = self.binaries.files(notes);
        files.extend(self.jit_maps.files(&self.programs));
        files.extend(self.jit_dumps.files(&self.programs));
        files.extend(self.vdsos.file());
        let mut modules = Vec::new();
        for list in [&self.modules, &self.earlier_modules] {
            modules.extend_from_slice(&list.lock().unwrap_or_else(PoisonError::into_inner));
        }
        Evidence {
            files,
            modules,
            bpf_code: self.bpf_code.clone(),
            is_from_the_past: false,
        }
    }
}
