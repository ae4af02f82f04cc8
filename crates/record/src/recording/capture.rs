//! Gathers, while the recording runs, what will be needed to name its samples and may be gone by the end.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base::{BuildId, Diagnostic, MachineId};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use perfdata::{Body, BuildIdEntry, CpuMode, Events, FileIdentity, Ksymbol, Mmap, Record};
use symbols::kernel::{LoadedModule, Running, module_name};
use symbols::{CapturedFile, KernelCode};

use super::binaries::Binaries;
use super::errands::Errands;
use super::jit_maps::JitMaps;
use super::vdso::Vdsos;
use crate::synthesize::{PROGRAM_LOADED, Stream};

const MOST_BPF_CODE: usize = 64 << 20;
const JIT_MAP_INTERVAL: Duration = Duration::from_millis(10);

/// What was gathered. Its paths are valid during the call that is given it.
pub struct Evidence {
    pub files: Vec<CapturedFile>,
    /// The modules that were loaded during the recording.
    pub modules: Vec<LoadedModule>,
    pub bpf_code: Vec<KernelCode>,
}

pub(super) struct Capture {
    kernel: Arc<Running>,
    errands: Errands,
    binaries: Binaries,
    jit_maps: JitMaps,
    vdsos: Vdsos,
    last_look: Instant,
    modules: Arc<Mutex<Vec<LoadedModule>>>,
    /// The names of BPF functions by address, until their program's record follows.
    bpf_names: HashMap<u64, BString>,
    bpf_code: Vec<KernelCode>,
    bpf_code_len: usize,
    /// The build id that the stream has given for a path whose maps carry none.
    announced: HashMap<BString, BuildId>,
    /// Records that give build ids, and are yet to be written.
    pub announcements: Vec<u8>,
}

impl Capture {
    pub fn new(kernel: Arc<Running>) -> Capture {
        Capture {
            kernel,
            errands: Errands::default(),
            binaries: Binaries::new(),
            jit_maps: JitMaps::default(),
            vdsos: Vdsos::default(),
            last_look: Instant::now(),
            modules: Arc::default(),
            bpf_names: HashMap::new(),
            bpf_code: Vec::new(),
            bpf_code_len: 0,
            announced: HashMap::new(),
            announcements: Vec::new(),
        }
    }

    pub fn see(&mut self, record: &Record, body: &Body, events: &Events) {
        match body {
            Body::Mmap(map) if map.mode == CpuMode::User && map.executable => {
                if symbols::is_jit_memory(map.path) {
                    self.jit_maps.expect(map.pid);
                } else if map.path == b"[vdso]" {
                    self.vdsos
                        .capture(map)
                        .into_iter()
                        .for_each(|id| self.announce(map, id, record, events));
                } else if let (Some(id), None) = (
                    self.binaries.capture(map, &mut self.errands),
                    map.build_id(),
                ) {
                    self.announce(map, id, record, events);
                }
            }
            Body::Mmap(map)
                if map.mode == CpuMode::Kernel && events.sample_id(record).time != 0 =>
            {
                let (kernel, modules, name) = (
                    self.kernel.clone(),
                    self.modules.clone(),
                    module_name(map.path),
                );
                self.errands.run(move || {
                    let symbols = name.and_then(|name| kernel.module_symbols(&name));
                    modules
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .extend(symbols);
                });
            }
            Body::Ksymbol(symbol) if symbol.kind == Ksymbol::BPF && !symbol.unregister => {
                self.bpf_names.insert(symbol.start, symbol.name.into());
            }
            &Body::BpfEvent {
                kind: PROGRAM_LOADED,
                id,
                ..
            } => self.keep_bpf_code(id),
            _ => {}
        }
    }

    /// Puts a build id into the stream that the kernel did not: one before Linux 5.12, or for a page not in memory.
    fn announce(&mut self, map: &Mmap, id: BuildId, record: &Record, events: &Events) {
        let mut stream = Stream::new(&events[0].attr, Default::default());
        match self.announced.get(map.path.as_bstr()) {
            Some(known) if *known == id => {}
            // A path has only one id, so the map of a second build is repeated with its own.
            Some(_) => stream.push_with(
                &Body::Mmap(Mmap {
                    identity: Some(FileIdentity::BuildId(Some(id))),
                    ..map.clone()
                }),
                perfdata::SampleId {
                    id: 0,
                    ..events.sample_id(record)
                },
            ),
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

    fn keep_bpf_code(&mut self, id: u32) {
        let Some(program) = sys::bpf::program(id)
            .ok()
            .filter(|_| self.bpf_code_len < MOST_BPF_CODE)
        else {
            return;
        };
        self.bpf_code_len += program.code.len();
        let mut code = &program.code[..];
        for function in &program.functions {
            if let (Some(bytes), Some(name)) = (
                code.split_off(..function.len as usize),
                self.bpf_names.remove(&function.address),
            ) {
                self.bpf_code.push(KernelCode {
                    start: function.address,
                    name,
                    bytes: bytes.to_vec(),
                });
            }
        }
    }

    pub fn kernel_build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    /// `now` is the time of the newest record.
    pub fn end_round(&mut self, now: u64) {
        if self.last_look.elapsed() >= JIT_MAP_INTERVAL {
            self.last_look = Instant::now();
            self.jit_maps.look(now);
        }
    }

    pub fn evidence(&mut self, now: u64, notes: &mut Vec<Diagnostic>) -> Evidence {
        self.jit_maps.look(now);
        self.errands.finish();
        Evidence {
            files: self
                .binaries
                .files(notes)
                .into_iter()
                .chain(self.jit_maps.files())
                .chain(self.vdsos.file())
                .collect(),
            modules: std::mem::take(
                &mut self.modules.lock().unwrap_or_else(PoisonError::into_inner),
            ),
            bpf_code: std::mem::take(&mut self.bpf_code),
        }
    }
}
