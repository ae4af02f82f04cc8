//! The samples that stand for one operation of Arm SPE.

use hwtrace::spe::{Operation, Record};
use perfdata::{CpuMode, Header, Sample, features};

use super::events::{BranchFlags, TraceDetails, TraceEvent};
use super::options::{Period, Synthesis};
use super::output::Output;

/// Bits of a record's events.
const L1D_ACCESS: u64 = 1 << 2;
const L1D_REFILL: u64 = 1 << 3;
const TLB_ACCESS: u64 = 1 << 4;
const TLB_WALK: u64 = 1 << 5;
const NOT_TAKEN: u64 = 1 << 6;
const MISPREDICTED: u64 = 1 << 7;
const LLC_ACCESS: u64 = 1 << 8;
const LLC_MISS: u64 = 1 << 9;
const REMOTE_ACCESS: u64 = 1 << 10;

/// The fields of the kernel's `perf_mem_data_src`, each in its place.
mod source {
    pub const LOAD: u64 = 2;
    pub const STORE: u64 = 4;
    pub const LEVEL_UNKNOWN: u64 = 1 << 5 | 15 << 33;
    pub const HIT: u64 = 2 << 5;
    pub const MISS: u64 = 4 << 5;
    pub const L1: u64 = 8 << 5 | 1 << 33;
    pub const L2: u64 = 0x20 << 5 | 2 << 33;
    pub const L3: u64 = 0x40 << 5 | 3 << 33;
    pub const RAM: u64 = 0x80 << 5 | 13 << 33;
    pub const REMOTE_CACHE: u64 = 0x400 << 5 | 11 << 33 | 1 << 37;
    pub const SNOOP_UNKNOWN: u64 = 1 << 19;
    pub const NO_SNOOP: u64 = 2 << 19;
    pub const SNOOP_HIT: u64 = 4 << 19;
    pub const PEER: u64 = 2 << 38;
    pub const TLB_HIT: u64 = 0x22 << 26;
    pub const TLB_MISS: u64 = 0x24 << 26;
}

pub(super) struct Operations {
    /// Arm's own cores number the sources of data alike. Other makers' do not.
    has_arm_sources: bool,
    /// One operation in this many gets an instruction sample.
    period: u64,
    unsampled: u64,
}

impl Operations {
    pub fn new(header: &Header, synthesis: &Synthesis) -> Operations {
        const ARM: u64 = 0x41;
        let cpu_id =
            String::from_utf8_lossy(header.features.string(features::CPUID).unwrap_or_default());
        let midr = u64::from_str_radix(cpu_id.trim_start_matches("0x"), 16);
        Operations {
            has_arm_sources: midr.is_ok_and(|midr| midr >> 24 & 0xff == ARM),
            period: match synthesis.instructions {
                Some(Period::Instructions(count)) => count,
                _ => 1,
            },
            unsampled: 0,
        }
    }

    /// `sample` has the thread, the CPU and the time.
    pub fn add(&mut self, record: &Record, sample: Sample, output: &mut Output) {
        let Some(pc) = record.pc else {
            return;
        };
        let mut sample = Sample {
            mode: if pc.exception_level == 0 {
                CpuMode::User
            } else {
                CpuMode::Kernel
            },
            ip: pc.address(),
            addr: record
                .virtual_address
                .or(record.target.map(|target| target.address()))
                .unwrap_or(0),
            physical_addr: record.physical_address.unwrap_or(0),
            weight: record.total_latency.into(),
            data_source: self.data_source(record),
            ..sample
        };
        let details = TraceDetails {
            flags: branch_flags(record),
            ..TraceDetails::default()
        };
        let accesses_memory = matches!(
            record.operation,
            Some(Operation::Load(_) | Operation::Store(_))
        );
        let events = [
            (TraceEvent::FirstLevelMiss, record.events & L1D_REFILL != 0),
            (
                TraceEvent::FirstLevelAccess,
                record.events & L1D_ACCESS != 0,
            ),
            (TraceEvent::LastLevelMiss, record.events & LLC_MISS != 0),
            (TraceEvent::LastLevelAccess, record.events & LLC_ACCESS != 0),
            (TraceEvent::TlbMiss, record.events & TLB_WALK != 0),
            (TraceEvent::TlbAccess, record.events & TLB_ACCESS != 0),
            (TraceEvent::SampledBranch, !details.flags.is_empty()),
            (TraceEvent::RemoteAccess, record.events & REMOTE_ACCESS != 0),
            (TraceEvent::Memory, accesses_memory),
        ];
        for (event, has_happened) in events {
            if has_happened {
                output.add(event, &sample, details);
            }
        }

        self.unsampled += 1;
        if self.unsampled >= self.period {
            sample.period = std::mem::take(&mut self.unsampled);
            output.add(TraceEvent::SampledInstruction, &sample, details);
        }
    }

    fn data_source(&self, record: &Record) -> u64 {
        let level = match record.operation {
            Some(Operation::Load(_)) if self.has_arm_sources => source::LOAD | arm_level(record),
            Some(Operation::Load(_)) => source::LOAD | level_by_events(record.events),
            Some(Operation::Store(_)) => source::STORE | level_by_events(record.events),
            _ => return 0,
        };
        if record.events & TLB_ACCESS == 0 {
            level
        } else if record.events & TLB_WALK != 0 {
            level | source::TLB_MISS
        } else {
            level | source::TLB_HIT
        }
    }
}

fn arm_level(record: &Record) -> u64 {
    use source::*;
    match record.data_source {
        Some(0) => L1 | HIT | NO_SNOOP,
        Some(8) => L2 | HIT | NO_SNOOP,
        // Another core, or the cluster.
        Some(9) => L2 | HIT | PEER,
        Some(10 | 12) => L3 | HIT | PEER,
        Some(11) => L3 | HIT | SNOOP_HIT,
        Some(13) => REMOTE_CACHE | HIT | PEER,
        Some(14) => RAM | HIT | NO_SNOOP,
        _ => level_by_events(record.events),
    }
}

fn level_by_events(events: u64) -> u64 {
    use source::*;
    let level = if events & LLC_ACCESS != 0 {
        L3 | if events & LLC_MISS != 0 { MISS } else { HIT }
    } else if events & L1D_ACCESS != 0 {
        L1 | if events & L1D_REFILL != 0 { MISS } else { HIT }
    } else {
        LEVEL_UNKNOWN
    };
    level | SNOOP_UNKNOWN
}

fn branch_flags(record: &Record) -> BranchFlags {
    let Some(Operation::Branch(bits)) = record.operation else {
        return BranchFlags::empty();
    };
    let mut flags = BranchFlags::BRANCH;
    flags.set(BranchFlags::CONDITIONAL, bits & 1 == 1);
    flags.set(BranchFlags::CALL, bits >> 3 & 3 == 1);
    flags.set(BranchFlags::RETURN, bits >> 3 & 3 == 2);
    flags.set(BranchFlags::NOT_TAKEN, record.events & NOT_TAKEN != 0);
    flags.set(BranchFlags::MISPREDICTED, record.events & MISPREDICTED != 0);
    flags
}
