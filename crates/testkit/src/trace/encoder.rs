//! The packets that a processor writes for a path.

use super::program::{Op, Step};

/// Bytes between two points of synchronization.
const SYNC_PERIOD: usize = 2048;
const ETM_RETURN_STACK: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With compressed returns.
    IntelPt,
    /// In frames, with a return stack.
    Etm4,
    /// Without frames.
    Ete,
}

/// The trace of one CPU. Its clock ticks in nanoseconds.
#[derive(Clone, Debug)]
pub struct Tracer {
    format: Format,
    pub bytes: Vec<u8>,
    /// Each turn of a thread on this CPU: its start, and the thread.
    pub(super) turns: Vec<(u64, i32)>,
    time: u64,
    last_sync: usize,
    returns: Vec<u64>,
    /// The outcomes that wait for a full TNT packet, behind its marking bit.
    outcomes: u8,
}

impl Tracer {
    pub fn new(format: Format) -> Tracer {
        Tracer {
            format,
            bytes: Vec::new(),
            turns: Vec::new(),
            time: 0,
            last_sync: 0,
            returns: Vec::new(),
            outcomes: 1,
        }
    }

    /// A thread runs `path` from `time` on, and is then interrupted by code that is not traced.
    pub fn turn(&mut self, tid: i32, time: u64, path: &[Step]) -> &mut Self {
        self.begin(tid, time, path[0].address);
        self.follow(path);
        self.end(path[path.len() - 1].next)
    }

    pub fn begin(&mut self, tid: i32, time: u64, address: u64) -> &mut Self {
        self.turns.push((time, tid));
        self.time = time;
        if self.format == Format::IntelPt {
            self.write_psb(None);
            self.write_ip(0x11, address);
        } else {
            self.write_etm_sync(address, true);
        }
        self
    }

    pub fn follow(&mut self, path: &[Step]) -> &mut Self {
        for step in path {
            let has_packet = match self.format {
                Format::IntelPt => self.write_pt_step(step),
                _ => self.write_etm_step(step),
            };
            if has_packet && self.bytes.len() - self.last_sync >= SYNC_PERIOD {
                self.time += 1;
                match self.format {
                    Format::IntelPt => self.write_psb(Some(step.next)),
                    // After a return that the stack predicted, the address would be taken for its.
                    _ if step.op == Op::Return => {}
                    _ => self.write_etm_sync(step.next, false),
                }
            }
        }
        self
    }

    /// The instruction at `address` has not run.
    pub fn end(&mut self, address: u64) -> &mut Self {
        if self.format == Format::IntelPt {
            self.write_ip(0x1d, address);
            self.bytes.push(0x01);
        } else {
            const INTERRUPT: u8 = 0x0e << 1 | 1;
            self.bytes.extend([0x06, INTERRUPT]);
            self.write_etm_address(0x9d, address);
        }
        self
    }

    /// Packets were lost, and the trace goes on at `address`.
    pub fn overflow(&mut self, address: u64) -> &mut Self {
        self.returns.clear();
        if self.format == Format::IntelPt {
            self.write_outcomes();
            self.bytes.extend([0x02, 0xf3]);
            self.write_ip(0x1d, address);
        } else {
            self.bytes.extend([0x00, 0x05]);
            self.write_etm_sync(address, true);
        }
        self
    }

    /// A packet of Intel PT that says nothing about the path.
    pub fn packet(&mut self, bytes: &[u8]) -> &mut Self {
        self.write_outcomes();
        self.bytes.extend(bytes);
        self
    }

    fn write_pt_step(&mut self, step: &Step) -> bool {
        if matches!(step.op, Op::Call(_) | Op::CallIndirect(_)) {
            self.returns.push(step.end);
        }
        match step.op {
            Op::JumpIf(_) => self.add_outcome(step.next != step.end),
            Op::CallIndirect(_) => self.write_ip(0x0d, step.next),
            Op::Return => match self.returns.pop() {
                Some(address) if address == step.next => self.add_outcome(true),
                _ => self.write_ip(0x0d, step.next),
            },
            _ => return false,
        }
        true
    }

    fn add_outcome(&mut self, taken: bool) {
        self.outcomes = self.outcomes << 1 | u8::from(taken);
        if self.outcomes >= 1 << 6 {
            self.write_outcomes();
        }
    }

    fn write_outcomes(&mut self) {
        if self.outcomes > 1 {
            self.bytes.push(self.outcomes << 1);
        }
        self.outcomes = 1;
    }

    fn write_ip(&mut self, opcode: u8, address: u64) {
        const WHOLE_ADDRESS: u8 = 6 << 5;
        self.packet(&[WHOLE_ADDRESS | opcode]);
        self.bytes.extend(address.to_le_bytes());
    }

    fn write_psb(&mut self, address: Option<u64>) {
        const MODE_64_BIT: [u8; 2] = [0x99, 0x01];
        self.packet(&[0x02, 0x82].repeat(8));
        self.last_sync = self.bytes.len();
        self.returns.clear();
        self.bytes.push(0x19);
        self.bytes.extend(&self.time.to_le_bytes()[..7]);
        self.bytes.extend(MODE_64_BIT);
        if let Some(address) = address {
            self.write_ip(0x1d, address);
        }
        self.bytes.extend([0x02, 0x23]);
    }

    fn write_etm_step(&mut self, step: &Step) -> bool {
        let taken = match step.op {
            Op::Add | Op::Nop => return false,
            Op::JumpIf(_) => step.next != step.end,
            _ => true,
        };
        self.bytes.push(0xf6 | u8::from(taken));
        if step.op == Op::Return && self.returns.last() == Some(&step.next) {
            self.returns.pop();
        } else if matches!(step.op, Op::Return | Op::CallIndirect(_)) {
            self.write_etm_address(0x9d, step.next);
        }
        if self.format == Format::Etm4 && matches!(step.op, Op::Call(_) | Op::CallIndirect(_)) {
            if self.returns.len() == ETM_RETURN_STACK {
                self.returns.remove(0);
            }
            self.returns.push(step.end);
        }
        true
    }

    fn write_etm_address(&mut self, header: u8, address: u64) {
        let low = [(address >> 2) as u8 & 127, (address >> 9) as u8 & 127];
        self.bytes.push(header);
        self.bytes.extend(low);
        self.bytes.extend(&address.to_le_bytes()[2..]);
    }

    fn write_etm_sync(&mut self, address: u64, is_start: bool) {
        const TRACE_INFO: [u8; 3] = [0x01, 0x01, 0x00];
        const TRACE_ON: u8 = 0x04;
        /// 64-bit, not secure, and with a context id.
        const CONTEXT: u8 = 0xb0;
        self.bytes.extend([0; 11]);
        self.bytes.push(0x80);
        self.last_sync = self.bytes.len();
        self.returns.clear();
        self.bytes.extend(TRACE_INFO);
        if is_start {
            self.bytes.push(TRACE_ON);
        }
        let (_, tid) = self.turns[self.turns.len() - 1];
        self.write_etm_address(0x85, address);
        self.bytes.push(CONTEXT | (address >> 63) as u8);
        self.bytes.extend(tid.to_le_bytes());
        self.bytes.push(0x02);
        for index in 0..8 {
            self.bytes.push((self.time >> (7 * index)) as u8 | 0x80);
        }
        self.bytes.push((self.time >> 56) as u8);
    }

    /// As a sink stores it, with `trace_id` as the source of each frame.
    pub fn stored(&self, trace_id: u8) -> Vec<u8> {
        const IGNORE: u8 = 0x70;
        if self.format != Format::Etm4 {
            return self.bytes.clone();
        }
        let mut frames = Vec::new();
        for part in self.bytes.chunks(14) {
            let mut frame = [IGNORE; 16];
            frame[0] = trace_id << 1 | 1;
            frame[1..=part.len()].copy_from_slice(part);
            frame[15] = 0;
            for index in 1..8 {
                frame[15] |= (frame[2 * index] & 1) << index;
                frame[2 * index] &= !1;
            }
            frames.extend(frame);
        }
        frames
    }
}
