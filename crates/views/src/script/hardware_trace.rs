//! The fields of samples that were made of hardware trace, in perf's layout.

use std::io::Write;

use hashbrown::HashMap;
use perfdata::Sample;
use profile::trace::{BranchFlags, Format, GAP_REASONS, GapReason, Plan, TraceDetails, TraceEvent};

use crate::number;
use crate::record_text::hex;

const FLAGS_WIDTH: usize = 24;

/// The bits that say what kind of branch it is, and perf's word for each kind.
const KINDS: [(BranchFlags, &str); 12] = {
    use BranchFlags as F;
    [
        (F::CONDITIONAL, "jcc"),
        (F::CALL, "call"),
        (F::RETURN, "return"),
        (F::empty(), "jmp"),
        (F::CALL.union(F::SYSTEM_CALL), "syscall"),
        (F::RETURN.union(F::SYSTEM_CALL), "sysret"),
        (F::CALL.union(F::INTERRUPT), "int"),
        (F::CALL.union(F::INTERRUPT).union(F::ASYNCHRONOUS), "hw int"),
        (F::RETURN.union(F::INTERRUPT), "iret"),
        (F::ASYNCHRONOUS, "async"),
        (F::TRANSACTION_ABORT, "tx abrt"),
        (F::CALL.union(F::VM_ENTRY), "vmentry"),
    ]
};

const STATES: [(BranchFlags, &str); 3] = [
    (BranchFlags::MISPREDICTED, "/miss"),
    (BranchFlags::NOT_TAKEN, "/not_taken"),
    (BranchFlags::IN_TRANSACTION, " (x)"),
];

/// The text of each set of flags that has been met.
#[derive(Default)]
pub(super) struct FlagTexts(HashMap<BranchFlags, ([u8; 64], usize)>);

impl FlagTexts {
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, flags: BranchFlags) {
        if let Some((text, len)) = self.0.get(&flags) {
            return number::append_start(out, text, *len);
        }
        let start = out.len();
        write_flags(out, flags);
        let mut text = [0; 64];
        let len = out.len() - start;
        text[..len].copy_from_slice(&out[start..]);
        self.0.insert(flags, (text, len));
    }
}

#[cold]
fn write_flags(out: &mut Vec<u8>, flags: BranchFlags) {
    let start = out.len();
    out.extend_from_slice(b"  ");
    if flags.contains(BranchFlags::TRACE_BEGIN) {
        out.extend_from_slice(b"tr strt ");
    } else if flags.contains(BranchFlags::TRACE_END) {
        out.extend_from_slice(b"tr end  ");
    }

    let mut kind = flags - BranchFlags::BRANCH - BranchFlags::TRACE_BEGIN - BranchFlags::TRACE_END;
    for (state, _) in STATES {
        kind -= state;
    }
    if flags.contains(BranchFlags::BRANCH)
        && let Some((_, name)) = KINDS.iter().find(|(known, _)| *known == kind)
    {
        out.extend_from_slice(name.as_bytes());
    }
    for (state, name) in STATES {
        if flags.contains(state) {
            out.extend_from_slice(name.as_bytes());
        }
    }
    number::pad(out, FLAGS_WIDTH.saturating_sub(out.len() - start).max(1));
}

/// Only a sample at which the cycles are known has it.
pub(super) fn write_ipc(out: &mut Vec<u8>, details: &TraceDetails) {
    let instructions = u64::from(details.instructions);
    let cycles = details.payload;
    if cycles > 0 && instructions > 0 {
        let hundredths = instructions * 100 / cycles;
        _ = write!(
            out,
            " \t IPC: {}.{:02} ({instructions}/{cycles}) ",
            hundredths / 100,
            hundredths % 100
        );
    }
}

/// A whole line, whatever the fields. Programs that read perf's output know it by this form.
pub(super) fn write_error(out: &mut Vec<u8>, sample: &Sample, cause_index: u64) {
    let Some(GapReason { code, meaning, .. }) = GAP_REASONS.get(cause_index as usize) else {
        return;
    };
    out.extend_from_slice(b" instruction trace error type 1 ");
    if sample.time != 0 {
        out.extend_from_slice(b"time ");
        number::time(out, sample.time, 0, true);
        out.push(b' ');
    }
    let Sample { cpu, pid, tid, .. } = sample;
    let ip = hex(sample.ip);
    _ = writeln!(
        out,
        "cpu {cpu} pid {pid} tid {tid} ip {ip} code {code}: {meaning}"
    );
}

/// What an event that is no branch and no instruction says.
pub(super) fn write_payload(out: &mut Vec<u8>, event: TraceEvent, payload: u64, plan: &Plan) {
    const WIDTH: usize = 34;
    let text = match event {
        TraceEvent::Ptwrite => format!("payload: {payload:#x}"),
        TraceEvent::Mwait => format!(
            "hints: {:#x} extensions: {:#x}",
            payload & 0xff,
            payload >> 32 & 3
        ),
        TraceEvent::PowerEntry => {
            format!(
                "hw: {} cstate: {} sub-cstate: {}",
                payload >> 7 & 1,
                payload >> 12 & 15,
                payload >> 8 & 15
            )
        }
        TraceEvent::ExecutionStop => format!("IP: {payload}"),
        TraceEvent::PowerExit => format!(
            "deepest cstate: {} last cstate: {} wake reason: {:#x}",
            payload & 15,
            payload >> 4 & 15,
            payload >> 8 & 15
        ),
        TraceEvent::BusRatio => bus_ratio(payload, plan),
        TraceEvent::Synchronization if payload == 0 => "psb offs: 0".into(),
        TraceEvent::Synchronization => format!("psb offs: {payload:#x}"),
        _ => return,
    };
    _ = write!(out, " {:WIDTH$}", text + " ");
}

fn bus_ratio(ratio: u64, plan: &Plan) -> String {
    let mut text = format!("cbr: {ratio:2}");
    if let Format::IntelPt(info) = &plan.info.format
        && info.ratios.nominal_bus_ratio > 0
    {
        let share = ratio as f64 / f64::from(info.ratios.nominal_bus_ratio);
        text += &format!(
            " freq: {:4.0} MHz ({:3.0}%)",
            info.megahertz(ratio),
            100.0 * share
        );
    }
    text
}
