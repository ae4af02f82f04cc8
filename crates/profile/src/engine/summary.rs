//! What a pass over a recording met on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};
use perfdata::{RecordKind, Remarks};
use symbols::{Need, Object, ObjectUsage};

use crate::unwind::Endings;

#[derive(Debug, Default)]
pub struct Summary {
    pub records: BTreeMap<RecordKind, u64>,
    pub(super) lost_in_rings: u64,
    pub(super) lost_samples: u64,
    pub(super) missing_user_chains: u64,
    pub(super) endings: Endings,
    pub remarks: Remarks,
    /// The objects that samples fell into, the busiest first.
    pub usage: Vec<ObjectUsage>,
    /// Where lines were asked for: the object with the most named samples that have none, and their number in all.
    pub(super) without_lines: Option<(Arc<Object>, u64)>,
}

impl Summary {
    pub(super) fn count(&mut self, kind: RecordKind, count: u64) {
        if count > 0 {
            *self.records.entry(kind).or_default() += count;
        }
    }

    /// Since Linux 6.0 the recorder counts what the ring buffers lost a second time, by event.
    pub fn lost(&self) -> u64 {
        self.lost_samples.max(self.lost_in_rings)
    }

    /// Whether a part of the recording could not be used.
    pub fn is_partial(&self) -> bool {
        self.remarks.damaged_places > 0
    }

    /// How many user stacks ended early, and why. Without `verbose`, rare causes are left out.
    pub fn stack_diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        self.endings.diagnostics(verbose)
    }

    /// Everything but damage, which is an error, and missing names, which the symbolizer explains.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut lines = Vec::new();
        let unknown: Vec<_> = self
            .records
            .iter()
            .filter(|(kind, _)| kind.name().is_none())
            .collect();
        let mut passed_over = Vec::new();
        if !unknown.is_empty() {
            let kinds: Vec<_> = unknown
                .iter()
                .take(8)
                .map(|(kind, _)| kind.0.to_string())
                .collect();
            let count = unknown.iter().map(|(_, count)| **count).sum();
            passed_over.push(format!(
                "{} of unknown type ({})",
                counted(count, "record"),
                kinds.join(", ")
            ));
        }
        if self.remarks.hardware_trace_bytes > 0 {
            passed_over.push(format!(
                "{} of hardware trace, which ferf does not decode",
                counted(self.remarks.hardware_trace_bytes, "byte")
            ));
        }
        if !passed_over.is_empty() {
            lines.push(Diagnostic::note(format!(
                "passed over {}",
                passed_over.join(" and ")
            )));
        }
        if self.lost() > 0 {
            let seen = self.records.get(&RecordKind::SAMPLE).copied().unwrap_or(0);
            let share = 100.0 * self.lost() as f64 / (seen as f64 + self.lost() as f64);
            let message = format!(
                "the recording lost {} ({share:.2}%)",
                counted(self.lost(), "sample")
            );
            lines.push(
                Diagnostic::warning(message)
                    .with_remedy("record with larger buffers (-m) or a lower rate (-F)"),
            );
        }
        if let Some((object, samples)) = &self.without_lines {
            let (samples, name, trail) = (
                counted(*samples, "sample"),
                printable(object.short_name()),
                object.trail(),
            );
            let why = trail
                .main_refusal(Need::Lines)
                .map(|(candidate, _)| format!(" ({candidate})"))
                .unwrap_or_default();
            let note = Diagnostic::note(format!(
                "no source line for {samples}, most of them in {name}{why}"
            ));
            lines.push(note.with_remedy("build with -g, or install the debug package"));
        }
        if self.missing_user_chains > 0 {
            let samples = counted(self.missing_user_chains, "sample");
            lines.push(Diagnostic::note(format!(
                "no user stack for {samples}: the recording ended before the thread left the kernel"
            )));
        }
        lines
    }
}
