//! What could not be decoded of a trace, why, and what would mend it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};
use hwtrace::GapCause;
use symbols::{Need, Object, ObjectKind};

/// The objects that get a line of their own.
const OBJECTS_NAMED: usize = 5;

pub struct GapReason {
    cause: GapCause,
    /// perf's number for the nearest of its errors.
    pub code: u8,
    pub meaning: &'static str,
}

impl GapReason {
    const fn new(cause: GapCause, code: u8, meaning: &'static str) -> GapReason {
        GapReason {
            cause,
            code,
            meaning,
        }
    }

    /// Into [`GAP_REASONS`].
    pub(super) fn index_of(cause: GapCause) -> usize {
        let found = GAP_REASONS.iter().position(|reason| reason.cause == cause);
        found.expect("every cause has its reason")
    }
}

#[rustfmt::skip]
pub const GAP_REASONS: [GapReason; 8] = [
    GapReason::new(GapCause::NoCode, 5, "the code is missing"),
    GapReason::new(GapCause::Patched, 5, "the kernel patches the code there"),
    GapReason::new(GapCause::Mismatch, 6, "the code is not what ran"),
    GapReason::new(GapCause::UnknownReturn, 6, "a function returned whose call was in a gap"),
    GapReason::new(GapCause::Uncounted, 9, "the trace gives only the number of instructions"),
    GapReason::new(GapCause::Overflow, 7, "the processor made trace faster than it could store it"),
    GapReason::new(GapCause::Damage, 3, "the trace is damaged"),
    GapReason::new(GapCause::Arm32, 9, "ferf does not decode 32-bit Arm code"),
];

#[derive(Debug)]
struct Gaps {
    count: u64,
    object: Option<Arc<Object>>,
}

#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// Those that were decoded.
    pub(super) instructions: u64,
    /// By cause, and the id of the object to blame.
    gaps: BTreeMap<(GapCause, Option<u32>), Gaps>,
    unmapped_in_user_space: u64,
    unmapped_in_kernel: u64,
    /// How often a ring buffer was full.
    pub(super) truncations: u64,
    /// Written by the kernel, and not in the recording.
    pub(super) missing_bytes: u64,
    /// Bytes, by the name of their format.
    passed_over: BTreeMap<&'static str, u64>,
    pub(super) has_used_unpatched_code: bool,
    pub(super) has_met_limit: bool,
}

impl Losses {
    pub(super) fn add_gap(&mut self, cause: GapCause, object: Option<&Arc<Object>>) {
        self.add_gaps(cause, object, 1);
    }

    fn add_gaps(&mut self, cause: GapCause, object: Option<&Arc<Object>>, count: u64) {
        let key = (cause, object.map(|object| object.id()));
        self.gaps
            .entry(key)
            .or_insert_with(|| Gaps {
                count: 0,
                object: object.cloned(),
            })
            .count += count;
    }

    pub(super) fn add_unmapped(&mut self, in_kernel: bool) {
        if in_kernel {
            self.unmapped_in_kernel += 1;
        } else {
            self.unmapped_in_user_space += 1;
        }
    }

    pub(super) fn pass_over(&mut self, format: &'static str, bytes: u64) {
        *self.passed_over.entry(format).or_default() += bytes;
    }

    /// Adds those of a piece.
    pub(super) fn merge(&mut self, other: &Losses) {
        self.instructions += other.instructions;
        for (&(cause, _), gaps) in &other.gaps {
            self.add_gaps(cause, gaps.object.as_ref(), gaps.count);
        }
        self.unmapped_in_user_space += other.unmapped_in_user_space;
        self.unmapped_in_kernel += other.unmapped_in_kernel;
        self.has_used_unpatched_code |= other.has_used_unpatched_code;
        self.has_met_limit |= other.has_met_limit;
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut lines = Vec::new();
        for (format, bytes) in &self.passed_over {
            let bytes = counted(*bytes, "byte");
            lines.push(Diagnostic::warning(format!(
                "passed over {bytes} of hardware trace: ferf does not decode {format}"
            )));
        }
        if self.truncations > 0 {
            let times = counted(self.truncations, "time");
            let warning = Diagnostic::warning(format!(
                "the buffer for hardware trace was full {times}, and trace was lost"
            ));
            lines
                .push(warning.with_remedy(
                    "record with a larger one (-m ,64M), or trace less with --filter",
                ));
        }
        if self.missing_bytes > 0 {
            let bytes = counted(self.missing_bytes, "byte");
            lines.push(Diagnostic::warning(format!(
                "the recording lacks {bytes} of the hardware trace that the kernel wrote"
            )));
        }
        lines.extend(self.gap_diagnostics());
        if self.has_used_unpatched_code {
            let message = "the kernel's code came from files, which do not show probes, tracers \
                           or live patches that were attached before the recording";
            lines.push(Diagnostic::warning(message).with_remedy("record with --kcore"));
        }
        if self.has_met_limit {
            let message = "part of the trace was left out: it has over 8 million branches between \
                           two points of synchronization";
            lines.push(Diagnostic::warning(message));
        }
        lines
    }

    fn gap_diagnostics(&self) -> Vec<Diagnostic> {
        let unmapped = self.unmapped_in_kernel + self.unmapped_in_user_space;
        let total = unmapped + self.gaps.values().map(|gaps| gaps.count).sum::<u64>();
        if total == 0 {
            return Vec::new();
        }
        let decoded = counted(self.instructions, "instruction");
        let mut lines = vec![Diagnostic::warning(format!(
            "the hardware trace gave {decoded}, and its path was lost {}",
            counted(total, "time")
        ))];

        let mut gaps: Vec<_> = self.gaps.iter().collect();
        gaps.sort_by_cached_key(|((cause, _), gaps)| {
            (
                Reverse(gaps.count),
                *cause,
                gaps.object.as_ref().map(|object| object.path().to_vec()),
            )
        });
        let mut named = 0;
        let mut in_other_objects = 0;
        for (&(cause, _), gaps) in gaps {
            if gaps.object.is_some() && named == OBJECTS_NAMED {
                in_other_objects += gaps.count;
                continue;
            }
            named += usize::from(gaps.object.is_some());
            lines.push(explain(cause, gaps));
        }
        if in_other_objects > 0 {
            lines.push(Diagnostic::note(format!(
                "{} in other objects; `script --itrace=e` lists each gap",
                counted(in_other_objects, "time")
            )));
        }
        for (count, space) in [
            (self.unmapped_in_kernel, "the kernel"),
            (self.unmapped_in_user_space, "user space"),
        ] {
            if count > 0 {
                let times = counted(count, "time");
                lines.push(Diagnostic::note(format!(
                    "{times} in {space}: the recording has no map for the address"
                )));
            }
        }
        lines
    }
}

fn explain(cause: GapCause, gaps: &Gaps) -> Diagnostic {
    let times = counted(gaps.count, "time");
    let meaning = GAP_REASONS[GapReason::index_of(cause)].meaning;
    let Some(object) = &gaps.object else {
        let note = Diagnostic::note(format!("{times}: {meaning}"));
        return match cause {
            GapCause::Overflow => {
                note.with_remedy("trace less: user space alone (u), a --filter, or no cycle counts")
            }
            _ => note,
        };
    };

    let mut message = format!("{times} in {}: {meaning}", printable(object.short_name()));
    let trail = object.trail();
    if cause == GapCause::NoCode
        && trail.accepted(Need::Code).is_none()
        && let Some((candidate, _)) = trail.main_refusal(Need::Code)
    {
        message += &format!(" ({candidate})");
    }
    let remedy = match object.kind() {
        kind if kind.in_kernel() => "record with --kcore, which keeps the kernel's code as it ran",
        ObjectKind::File | ObjectKind::Vdso => {
            "pass the recorded machine's files with --symfs, or run `ferf archive` there"
        }
        _ => "make the program write a jitdump",
    };
    Diagnostic::note(message).with_remedy(remedy)
}
