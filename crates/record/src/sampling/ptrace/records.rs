//! The records that the kernel would have written.

use std::time::Duration;

use base::Endian;
use base::bytes::{Sink, Words};
use perfdata::sample::{Registers, marker};
use perfdata::{Body, Comm, CpuMode, EventAttr, Sample, SampleId, Task};
use sys::procfs::Mapping;

use super::snapshot::Snapshot;
use crate::synthesize::{self, BuildIds, Stream};
use crate::target::Thread;

/// Samples are lost while this many bytes wait to be drained.
pub(super) const MAX_BACKLOG: usize = 32 << 20;

/// Each record is dated as it is made, so they are in time order.
pub(super) struct Encoder {
    attr: EventAttr,
    build_ids: BuildIds,
    records: Vec<u8>,
    /// How much was not drained at the last `flush`.
    backlog: usize,
    /// Samples that no record has reported as lost yet.
    lost: u64,
}

impl Encoder {
    pub fn new(attr: &EventAttr) -> Encoder {
        Encoder {
            attr: attr.clone(),
            build_ids: BuildIds::default(),
            records: Vec::new(),
            backlog: 0,
            lost: 0,
        }
    }

    pub fn flush(&mut self, undrained: &mut Vec<u8>) {
        undrained.append(&mut self.records);
        self.backlog = undrained.len();
    }

    fn now(&self) -> u64 {
        let reading = sys::process::read_clock(self.attr.clockid);
        reading.map_or(0, |reading| reading.now.as_nanos() as u64)
    }

    fn sample_id(&self, thread: Thread) -> SampleId {
        SampleId {
            pid: thread.pid,
            tid: thread.tid,
            time: self.now(),
            ..SampleId::default()
        }
    }

    fn push(&mut self, thread: Thread, body: &Body) {
        let id = self.sample_id(thread);
        body.encode(
            &mut Sink::new(&mut self.records, Endian::NATIVE),
            &self.attr,
            &id,
        );
    }

    fn task(&self, thread: Thread, parent: i32) -> Task {
        Task {
            pid: thread.pid,
            parent_pid: parent,
            tid: thread.tid,
            parent_tid: parent,
            time: self.now(),
            synthesized: false,
        }
    }

    pub fn fork(&mut self, thread: Thread, parent: i32) {
        self.push(thread, &Body::Fork(self.task(thread, parent)));
    }

    pub fn exit(&mut self, thread: Thread, parent: i32) {
        self.push(thread, &Body::Exit(self.task(thread, parent)));
    }

    pub fn comm(&mut self, thread: Thread, name: &[u8], exec: bool) {
        let Thread { pid, tid } = thread;
        self.push(
            thread,
            &Body::Comm(Comm {
                pid,
                tid,
                name,
                exec,
            }),
        );
    }

    pub fn mappings<'a>(&mut self, thread: Thread, mappings: impl Iterator<Item = &'a Mapping>) {
        let mut stream = Stream::new(&self.attr, self.attr.flags);
        for mapping in mappings {
            let id = self.sample_id(thread);
            synthesize::map(&mut stream, thread.pid, mapping, id, &mut self.build_ids);
        }
        self.records.append(&mut stream.records);
        // An inode may hold another program by the next time.
        self.build_ids.clear();
    }

    pub fn sample(&mut self, thread: Thread, snapshot: &Snapshot, period: Duration) {
        if self.backlog + self.records.len() > MAX_BACKLOG {
            self.lost += 1;
            return;
        }
        self.report_losses(thread);

        let mut chain = Vec::new();
        if !snapshot.frames.is_empty() {
            let frames = snapshot.frames.iter().copied();
            Sink::new(&mut chain, Endian::NATIVE)
                .u64(marker::USER)
                .words(frames);
        }
        let mask = self.attr.sample_regs_user;
        let values = snapshot.registers.selected(mask);
        let sample = Sample {
            mode: CpuMode::User,
            ip: snapshot.registers.instruction_pointer(),
            pid: thread.pid,
            tid: thread.tid,
            time: self.now(),
            cpu: snapshot.stat.cpu,
            period: period.as_nanos() as u64,
            callchain: Words::new(&chain, Endian::NATIVE),
            user_registers: Registers {
                abi: snapshot.registers.abi(),
                mask,
                values: Words::new(&values, Endian::NATIVE),
            },
            user_stack: &snapshot.stack,
            ..Sample::default()
        };
        sample.encode(
            &mut Sink::new(&mut self.records, Endian::NATIVE),
            &self.attr,
        );
    }

    pub fn report_losses(&mut self, thread: Thread) {
        if self.lost > 0 {
            let count = std::mem::take(&mut self.lost);
            self.push(thread, &Body::Lost { id: 0, count });
        }
    }
}
