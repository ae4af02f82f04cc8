//! Plays trace into the rings of a simulated event, as the kernel and the hardware would.
//!
//! The trace of CPU N lies in the files of `simulated/trace/N`, each a burst with one AUX record. A
//! ring that is tied to no CPU gets that of CPU 0. Bursts are played when the event is enabled, so
//! no thread is needed: as many as fit, or into a ring that is overwritten one each time.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use base::Endian;
use perfdata::{EventAttr, RecordKind, SampleId, Sink, record};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use crate::description::{Driver, Machine, Pmu, value};
use crate::request::Request;

/// Offsets in `struct perf_event_mmap_page`.
const CAPABILITIES: u64 = 40;
const TIME_MULT: u64 = 52;
const DATA_HEAD: u64 = 1024;
const AUX_HEAD: u64 = 1056;
const AUX_TAIL: u64 = 1064;
const AUX_OFFSET: u64 = 1072;
const AUX_SIZE: u64 = 1080;

/// Flags of an AUX record.
const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const UNFORMATTED: u64 = 0x100;

/// The memory of an event's rings, with a clock that ticks in nanoseconds.
pub fn new_memory() -> io::Result<File> {
    const HAS_TIME_ZERO: u64 = 1 << 4;
    let memory = File::from(memfd_create("trace", MemfdFlags::CLOEXEC)?);
    memory.set_len(sys::process::page_size() as u64)?;
    memory.write_all_at(&HAS_TIME_ZERO.to_ne_bytes(), CAPABILITIES)?;
    memory.write_all_at(&1u32.to_ne_bytes(), TIME_MULT)?;
    Ok(memory)
}

pub struct Player {
    memory: File,
    attr: EventAttr,
    driver: Driver,
    id: SampleId,
    overwrites: bool,
    format_flag: u64,
    /// The payload of AUX_OUTPUT_HW_ID, until it has been written.
    unit_id: Option<u64>,
    has_started: bool,
    bursts: VecDeque<PathBuf>,
    /// A file that is made when the last burst has been played.
    done: PathBuf,
    /// All the bytes of trace so far.
    written: u64,
}

impl Player {
    /// For rings that have just been mapped.
    pub fn new(
        machine: &Machine,
        pmu: &Pmu,
        event: &Request,
        memory: File,
        id: u64,
        overwrites: bool,
    ) -> io::Result<Player> {
        let size = word(&memory, AUX_SIZE)?;
        if value(&pmu.folder.join("lockable_bytes")).is_some_and(|most: u64| size > most) {
            return Err(Errno::PERM.into());
        }
        memory.set_len(word(&memory, AUX_OFFSET)? + size)?;

        let cpu = event.cpu.unwrap_or(0);
        let folder = pmu.folder.join(format!("trace/{cpu}"));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut bursts: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        bursts.sort();

        // etm_event_start
        let mut unit_id = None;
        if pmu.driver == Driver::CoreSight && machine.version >= (6, 3) {
            let minor_version = u64::from(machine.version >= (6, 12));
            unit_id = Some(minor_version << 56 | (0x10 + 2 * u64::from(cpu)));
        }
        let is_unformatted = value(&pmu.folder.join("unformatted")) == Some(1);
        let tid = event.task.or_else(crate::stand_in::command).unwrap_or(0);
        Ok(Player {
            memory,
            attr: event.attr.clone(),
            driver: pmu.driver,
            id: SampleId {
                pid: sys::procfs::status(tid).map_or(tid, |status| status.pid),
                tid,
                // Before any time in the trace.
                time: 1,
                id,
                stream_id: id,
                cpu: cpu as i32,
            },
            overwrites,
            format_flag: if is_unformatted { UNFORMATTED } else { 0 },
            unit_id,
            has_started: false,
            bursts: bursts.into(),
            done: folder.with_extension("done"),
            written: 0,
        })
    }

    /// The event has been enabled.
    pub fn play(&mut self) -> io::Result<()> {
        if self.bursts.is_empty() {
            return Ok(());
        }
        if !self.has_started {
            self.has_started = true;
            let SampleId { pid, tid, .. } = self.id;
            self.record(RecordKind::ITRACE_START, |sink| _ = sink.i32(pid).i32(tid))?;
        }
        if let Some(unit_id) = self.unit_id.take() {
            self.record(RecordKind::AUX_OUTPUT_HW_ID, |sink| _ = sink.u64(unit_id))?;
        }

        let size = word(&self.memory, AUX_SIZE)?;
        while let Some(path) = self.bursts.front() {
            let mut burst = fs::read(path)?;
            let room = size - (self.written - word(&self.memory, AUX_TAIL)?).min(size);
            let is_truncated = !self.overwrites && burst.len() as u64 > room;
            // Only what could never fit is lost; all else waits for the reader.
            if is_truncated && room < size {
                return Ok(());
            }
            if is_truncated {
                burst.truncate(size as usize);
            }
            self.bursts.pop_front();
            self.write_burst(&burst, is_truncated)?;
            if is_truncated || self.overwrites {
                break;
            }
        }
        if self.bursts.is_empty() {
            fs::write(&self.done, "")?;
        }
        Ok(())
    }

    /// `perf_aux_output_end`
    fn write_burst(&mut self, burst: &[u8], is_truncated: bool) -> io::Result<()> {
        let size = word(&self.memory, AUX_SIZE)?;
        self.write_around(word(&self.memory, AUX_OFFSET)?, size, self.written, burst)?;
        let start = self.written;
        let len = burst.len() as u64;
        self.written += len;

        let flags = self.format_flag | if is_truncated { TRUNCATED } else { 0 };
        let (head, fields) = match (self.overwrites, self.driver) {
            (false, _) => (self.written, [start, len, flags]),
            (true, Driver::CoreSight) => (self.written, [self.written, len, flags | OVERWRITE]),
            // pt_event_stop
            (true, _) => {
                let head = self.written % size;
                (head, [head, size, flags | OVERWRITE])
            }
        };
        self.record(RecordKind::AUX, |sink| _ = sink.words(fields))?;
        self.memory.write_all_at(&head.to_ne_bytes(), AUX_HEAD)
    }

    fn record(&mut self, kind: RecordKind, fill: impl FnOnce(&mut Sink)) -> io::Result<()> {
        let mut bytes = Vec::new();
        record::append(
            &mut Sink::new(&mut bytes, Endian::NATIVE),
            kind,
            0,
            |sink| {
                fill(sink);
                self.id.encode(sink, &self.attr);
            },
        );
        let start = sys::process::page_size() as u64;
        let size = word(&self.memory, AUX_OFFSET)? - start;
        let head = word(&self.memory, DATA_HEAD)?;
        self.write_around(start, size, head, &bytes)?;
        let head = head + bytes.len() as u64;
        self.memory.write_all_at(&head.to_ne_bytes(), DATA_HEAD)
    }

    /// Into the ring of `size` bytes that lies at `start`.
    fn write_around(
        &self,
        start: u64,
        size: u64,
        mut head: u64,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            let (run, rest) = bytes.split_at(bytes.len().min((size - head % size) as usize));
            self.memory.write_all_at(run, start + head % size)?;
            head += run.len() as u64;
            bytes = rest;
        }
        Ok(())
    }
}

fn word(memory: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    memory.read_exact_at(&mut bytes, offset)?;
    Ok(u64::from_ne_bytes(bytes))
}
