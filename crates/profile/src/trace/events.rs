//! The events whose samples are made of hardware trace, and what those samples carry.

use base::Endian;
use hwtrace::{Branch, BranchKind};
use perfdata::{
    AttrFlags, BranchSampleType, Cursor, Event, EventAttr, SampleType, Sink, event_name,
};

use super::format::{Format, TraceInfo};
use super::options::{Period, Synthesis};

/// perf numbers them from here too, far from the kernel's ids.
const FIRST_ID: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    Branches,
    Instructions,
    /// The path was lost. The payload is the index of the cause in [`super::GAP_REASONS`].
    Error,
    /// One begins, is committed or is aborted.
    Transactions,
    Ptwrite,
    Mwait,
    PowerEntry,
    ExecutionStop,
    PowerExit,
    BusRatio,
    /// The payload is the offset in the trace.
    Synchronization,
    FirstLevelMiss,
    FirstLevelAccess,
    LastLevelMiss,
    LastLevelAccess,
    TlbMiss,
    TlbAccess,
    SampledBranch,
    RemoteAccess,
    Memory,
    SampledInstruction,
}

impl TraceEvent {
    pub(super) const COUNT: usize = TraceEvent::SampledInstruction as usize + 1;

    pub fn name(self) -> &'static str {
        match self {
            TraceEvent::Branches => "branches",
            TraceEvent::Instructions | TraceEvent::SampledInstruction => "instructions",
            TraceEvent::Error => "trace-error",
            TraceEvent::Transactions => "transactions",
            TraceEvent::Ptwrite => "ptwrite",
            TraceEvent::Mwait => "mwait",
            TraceEvent::PowerEntry => "pwre",
            TraceEvent::ExecutionStop => "exstop",
            TraceEvent::PowerExit => "pwrx",
            TraceEvent::BusRatio => "cbr",
            TraceEvent::Synchronization => "psb",
            TraceEvent::FirstLevelMiss => "l1d-miss",
            TraceEvent::FirstLevelAccess => "l1d-access",
            TraceEvent::LastLevelMiss => "llc-miss",
            TraceEvent::LastLevelAccess => "llc-access",
            TraceEvent::TlbMiss => "tlb-miss",
            TraceEvent::TlbAccess => "tlb-access",
            TraceEvent::SampledBranch => "branch",
            TraceEvent::RemoteAccess => "remote-access",
            TraceEvent::Memory => "memory",
        }
    }

    /// Those that `synthesis` asks for and `format` can give, in perf's order.
    pub(super) fn wanted(format: &Format, synthesis: &Synthesis) -> Vec<TraceEvent> {
        use TraceEvent::*;
        let has_instructions = synthesis.instructions.is_some();
        let is_pt = matches!(format, Format::IntelPt(_));
        let choices: &[(bool, &[TraceEvent])] = match format {
            Format::IntelPt(_) | Format::CoreSight(_) => &[
                (synthesis.has_branches(), &[Branches]),
                (has_instructions, &[Instructions]),
                (synthesis.transactions, &[Transactions]),
                (synthesis.ptwrites && is_pt, &[Ptwrite]),
                (
                    synthesis.power && is_pt,
                    &[
                        BusRatio,
                        Synchronization,
                        Mwait,
                        PowerEntry,
                        ExecutionStop,
                        PowerExit,
                    ],
                ),
                (synthesis.errors, &[Error]),
            ],
            Format::Spe => &[
                (
                    synthesis.first_level_cache,
                    &[FirstLevelMiss, FirstLevelAccess],
                ),
                (
                    synthesis.last_level_cache,
                    &[LastLevelMiss, LastLevelAccess],
                ),
                (synthesis.tlb, &[TlbMiss, TlbAccess]),
                (synthesis.all_branches, &[SampledBranch]),
                (synthesis.remote_accesses, &[RemoteAccess]),
                (synthesis.memory, &[Memory]),
                (has_instructions, &[SampledInstruction]),
            ],
            Format::Unsupported(_) => &[],
        };
        let chosen = choices.iter().filter(|(is_wanted, _)| *is_wanted);
        chosen
            .flat_map(|(_, events)| events.iter().copied())
            .collect()
    }

    /// `highest_id` is that of the recording's own events.
    pub(super) fn describe(
        self,
        info: &TraceInfo,
        synthesis: &Synthesis,
        highest_id: u64,
    ) -> Event {
        let inherited = SampleType::TID | SampleType::TIME | SampleType::CPU;
        let exclusions = AttrFlags::EXCLUDE_USER
            | AttrFlags::EXCLUDE_KERNEL
            | AttrFlags::EXCLUDE_HV
            | AttrFlags::EXCLUDE_HOST
            | AttrFlags::EXCLUDE_GUEST;
        let mut attr = EventAttr {
            kind: perfdata::attr::TYPE_SYNTHESIZED,
            config: self.perf_number(),
            sample_period: 1,
            sample_type: info.attr.sample_type & inherited
                | SampleType::IDENTIFIER
                | SampleType::IP
                | SampleType::TID
                | SampleType::ADDR
                | SampleType::PERIOD
                | SampleType::RAW,
            flags: info.attr.flags & (exclusions | AttrFlags::SAMPLE_ID_ALL),
            ..EventAttr::default()
        };
        let mut name = self.name().to_owned();

        if matches!(info.format, Format::Spe) {
            attr.kind = perfdata::attr::TYPE_HARDWARE;
            attr.sample_type |= SampleType::DATA_SRC | SampleType::WEIGHT | SampleType::PHYS_ADDR;
        } else if matches!(self, TraceEvent::Branches | TraceEvent::Instructions) {
            attr.kind = perfdata::attr::TYPE_HARDWARE;
            name = event_name::from_attr(&attr);
        } else if self == TraceEvent::Transactions {
            attr.kind = perfdata::attr::TYPE_HARDWARE;
        }
        if self == TraceEvent::Instructions {
            if let Some(Period::Instructions(count)) = synthesis.instructions {
                attr.sample_period = count;
            }
            if synthesis.chain_depth > 0 {
                attr.sample_type |= SampleType::CALLCHAIN;
                // As `has_unwound_chains` reads it: no frame pointer is to blame for a short chain.
                attr.sample_stack_user = 8;
            }
            if synthesis.branch_stack > 0 {
                attr.sample_type |= SampleType::BRANCH_STACK;
                attr.branch_sample_type = BranchSampleType::ANY;
            }
        }
        Event {
            attr,
            ids: vec![highest_id.max(FIRST_ID).wrapping_add(1 + self as u64)],
            name: name.into(),
            group: None,
        }
    }

    /// Whether it stands for a packet of Intel PT, with which perf's samples have raw data.
    pub(crate) fn has_payload(self) -> bool {
        use TraceEvent::*;
        matches!(
            self,
            Ptwrite | Mwait | PowerEntry | ExecutionStop | PowerExit | BusRatio | Synchronization
        )
    }

    /// That raw data.
    pub(crate) fn write_perf_payload(self, payload: u64, format: &Format, raw: &mut Sink) {
        match (self, format) {
            (TraceEvent::ExecutionStop, _) => raw.u32(payload as u32),
            (TraceEvent::BusRatio, Format::IntelPt(info)) => {
                let nominal = u32::from(info.ratios.nominal_bus_ratio);
                let kilohertz = 1000.0 * info.megahertz(payload);
                raw.u32(payload as u32 | nominal << 8)
                    .u32(kilohertz as u32)
                    .u32(0)
            }
            _ => raw.u32(0).u64(payload),
        };
    }

    /// perf's `config` for it.
    fn perf_number(self) -> u64 {
        match self {
            TraceEvent::Ptwrite => 0,
            TraceEvent::Instructions
            | TraceEvent::SampledInstruction
            | TraceEvent::Transactions
            | TraceEvent::Mwait => 1,
            TraceEvent::PowerEntry => 2,
            TraceEvent::ExecutionStop => 3,
            TraceEvent::Branches | TraceEvent::SampledBranch | TraceEvent::PowerExit => 4,
            TraceEvent::BusRatio => 5,
            TraceEvent::Synchronization => 6,
            _ => 0,
        }
    }
}

bitflags::bitflags! {
    /// What a branch was, in perf's bits.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct BranchFlags: u32 {
        const BRANCH = 1 << 0;
        const CALL = 1 << 1;
        const RETURN = 1 << 2;
        const CONDITIONAL = 1 << 3;
        const SYSTEM_CALL = 1 << 4;
        const ASYNCHRONOUS = 1 << 5;
        const INTERRUPT = 1 << 6;
        const TRANSACTION_ABORT = 1 << 7;
        const TRACE_BEGIN = 1 << 8;
        const TRACE_END = 1 << 9;
        const IN_TRANSACTION = 1 << 10;
        const VM_ENTRY = 1 << 11;
        const MISPREDICTED = 1 << 15;
        const NOT_TAKEN = 1 << 16;
    }
}

impl BranchFlags {
    #[inline]
    pub(super) fn of(branch: &Branch) -> BranchFlags {
        use BranchFlags as Flags;
        let mut flags = Flags::BRANCH
            | match branch.kind {
                BranchKind::Jump | BranchKind::Tracing => Flags::empty(),
                BranchKind::ConditionalJump => Flags::CONDITIONAL,
                BranchKind::Call => Flags::CALL,
                BranchKind::Return => Flags::RETURN,
                BranchKind::SystemCall => Flags::CALL | Flags::SYSTEM_CALL,
                BranchKind::SystemReturn => Flags::RETURN | Flags::SYSTEM_CALL,
                BranchKind::SoftwareInterrupt => Flags::CALL | Flags::INTERRUPT,
                BranchKind::Interrupt => Flags::CALL | Flags::INTERRUPT | Flags::ASYNCHRONOUS,
                BranchKind::Asynchronous => Flags::ASYNCHRONOUS,
                BranchKind::InterruptReturn => Flags::RETURN | Flags::INTERRUPT,
                BranchKind::TransactionAbort => Flags::TRANSACTION_ABORT,
                BranchKind::VmEntry => Flags::CALL | Flags::VM_ENTRY,
            };
        flags.set(Flags::TRACE_BEGIN, branch.from.is_none());
        flags.set(Flags::TRACE_END, branch.to.is_none());
        flags
    }
}

/// What a sample of hardware trace has beyond the usual fields. It is the sample's raw data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceDetails {
    pub flags: BranchFlags,
    /// The calls that the thread is in, as far as the trace has shown them. A call counts itself.
    pub depth: u32,
    /// With `cycles`: how many ran since the last sample of the event that had cycles.
    pub instructions: u32,
    /// For branches and instructions the cycles, or 0 where none were counted since that sample.
    /// For other events, their packet's payload.
    pub payload: u64,
}

impl TraceDetails {
    #[inline]
    pub fn parse(raw: &[u8], endian: Endian) -> Option<TraceDetails> {
        let mut fields = Cursor::new(raw, endian);
        Some(TraceDetails {
            flags: BranchFlags::from_bits_retain(fields.u32()?),
            depth: fields.u32()?,
            instructions: fields.u32()?,
            payload: fields.u64()?,
        })
    }

    #[inline]
    pub(super) fn encode(&self, endian: Endian) -> [u8; 20] {
        let mut raw = [0; 20];
        raw[..4].copy_from_slice(&endian.u32_bytes(self.flags.bits()));
        raw[4..8].copy_from_slice(&endian.u32_bytes(self.depth));
        raw[8..12].copy_from_slice(&endian.u32_bytes(self.instructions));
        raw[12..].copy_from_slice(&endian.u64_bytes(self.payload));
        raw
    }
}
