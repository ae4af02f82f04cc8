//! What a pass over a recording met on the way.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};
use hashbrown::HashMap;
use perfdata::{RecordKind, Remarks};
use symbols::{Need, Object, ObjectUsage};

use crate::catalog::{Catalog, Detail, Frame};
use crate::resolver::ResolverCache;
use crate::trace::Losses;
use crate::unwind::{Endings, FramePointerStacks};

/// A note names this many unknown types of record.
const UNKNOWN_TYPES_LISTED: usize = 8;

#[derive(Debug, Default)]
pub struct Summary {
    pub records: BTreeMap<RecordKind, u64>,
    pub(super) lost_in_rings: u64,
    pub(super) lost_samples: u64,
    /// What was lost are switches, and the samples are no measure for their number.
    pub(super) is_wall_clock: bool,
    pub(super) missing_user_chains: u64,
    pub(super) endings: Endings,
    pub remarks: Remarks,
    /// Present where hardware trace was decoded.
    pub(super) trace: Option<Losses>,
    /// The objects that samples fell into, the busiest first.
    pub usage: Vec<ObjectUsage>,
    /// Only where lines were asked for.
    pub(super) without_lines: Option<WithoutLines>,
    /// Of a series: which of its files were left out.
    pub(crate) notes: Vec<Diagnostic>,
}

/// The samples that have a function and no source line.
#[derive(Debug)]
pub(super) struct WithoutLines {
    samples: u64,
    /// The object that has the most of them.
    worst: Arc<Object>,
}

impl Summary {
    pub(super) fn count(&mut self, kind: RecordKind, count: u64) {
        if count > 0 {
            *self.records.entry(kind).or_default() += count;
        }
    }

    /// Adds that of the next file of a series.
    pub(crate) fn merge(&mut self, next: Summary) {
        for (kind, count) in next.records {
            self.count(kind, count);
        }
        self.lost_in_rings = self.lost_in_rings.saturating_add(next.lost_in_rings);
        self.lost_samples = self.lost_samples.saturating_add(next.lost_samples);
        self.is_wall_clock |= next.is_wall_clock;
        self.missing_user_chains += next.missing_user_chains;
        self.endings.merge(&next.endings);
        self.remarks.merge(next.remarks);
        self.trace = next.trace.or(self.trace.take());
        match (&mut self.without_lines, next.without_lines) {
            (Some(own), Some(more)) => own.samples += more.samples,
            (own @ None, more) => *own = more,
            (Some(_), None) => {}
        }

        let id_of = |used: &ObjectUsage| used.object.as_ref().map(|object| object.id());
        let places: HashMap<_, usize> = self.usage.iter().map(id_of).zip(0..).collect();
        for used in next.usage {
            match places.get(&id_of(&used)) {
                Some(&place) => {
                    self.usage[place].samples += used.samples;
                    self.usage[place].unnamed += used.unnamed;
                }
                None => self.usage.push(used),
            }
        }
        self.usage.sort_by_key(|used| Reverse(used.samples));
    }

    /// Adds what the workers' resolvers have counted.
    pub(super) fn add_resolved(
        &mut self,
        catalog: &Catalog,
        caches: &[ResolverCache],
        detail: Detail,
    ) {
        for cache in caches {
            cache.count_endings(catalog, &mut self.endings);
        }
        self.usage = usage(catalog, caches, |frame| frame.symbol.is_none());
        if detail.lines {
            self.without_lines = without_lines(catalog, caches);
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

    /// Everything but damage, which is an error, missing names, which the symbolizer explains, and
    /// broken stacks. Without `verbose`, what concerns few samples is left out.
    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        let fewest = symbols::fewest_worth_telling(self.samples(), verbose);
        let mut lines = self.notes.clone();
        lines.extend(self.passed_over_note());
        if self.lost() >= fewest {
            lines.push(self.loss_warning());
        }
        if let Some(without_lines) = &self.without_lines
            && without_lines.samples >= fewest
        {
            lines.push(without_lines.note());
        }
        if self.missing_user_chains >= fewest {
            lines.push(self.missing_chains_note());
        }
        if let Some(losses) = &self.trace {
            lines.extend(losses.diagnostics());
        }
        lines
    }

    /// How many user stacks ended early, and why. Without `verbose`, rare causes are left out.
    pub fn stack_diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        self.endings
            .diagnostics(verbose, self.fewest_worth_telling())
    }

    /// For a view that looks only at the innermost frames.
    pub fn forget_stack_endings(&mut self) {
        self.endings = Endings::default();
    }

    pub fn frame_pointer_stacks(&self) -> FramePointerStacks {
        self.endings.frame_pointer_stacks()
    }

    fn fewest_worth_telling(&self) -> u64 {
        symbols::fewest_worth_telling(self.samples(), false)
    }

    fn samples(&self) -> u64 {
        self.records.get(&RecordKind::SAMPLE).copied().unwrap_or(0)
    }

    fn passed_over_note(&self) -> Option<Diagnostic> {
        let mut unknown_types = Vec::new();
        let mut unknown_records = 0;
        for (kind, count) in &self.records {
            if kind.name().is_none() {
                unknown_types.push(kind.0.to_string());
                unknown_records += count;
            }
        }
        unknown_types.truncate(UNKNOWN_TYPES_LISTED);

        let mut parts = Vec::new();
        if unknown_records > 0 {
            let records = counted(unknown_records, "record");
            let types = unknown_types.join(", ");
            parts.push(format!("{records} of unknown type ({types})"));
        }
        if self.remarks.hardware_trace_bytes > 0 && self.trace.is_none() {
            let bytes = counted(self.remarks.hardware_trace_bytes, "byte");
            parts.push(format!("{bytes} of hardware trace"));
        }
        if parts.is_empty() {
            return None;
        }
        let message = format!("passed over {}", parts.join(" and "));
        Some(Diagnostic::note(message))
    }

    fn loss_warning(&self) -> Diagnostic {
        let lost = self.lost();
        if self.is_wall_clock {
            let records = counted(lost, "record");
            let message = format!("the recording lost {records}; their time is shown as unknown");
            return Diagnostic::warning(message).with_remedy("record with larger buffers (-m)");
        }
        let percent = 100.0 * lost as f64 / (self.samples() as f64 + lost as f64);
        let samples = counted(lost, "sample");
        Diagnostic::warning(format!("the recording lost {samples} ({percent:.2}%)"))
            .with_remedy("record with larger buffers (-m) or a lower rate (-F)")
    }

    fn missing_chains_note(&self) -> Diagnostic {
        let samples = counted(self.missing_user_chains, "sample");
        Diagnostic::note(format!(
            "no user stack for {samples}: the recording ended before the thread left the kernel"
        ))
    }
}

impl WithoutLines {
    fn note(&self) -> Diagnostic {
        let mut message = format!(
            "no source line for {}, most of them in {}",
            counted(self.samples, "sample"),
            printable(self.worst.short_name())
        );
        if let Some((candidate, _)) = self.worst.trail().main_refusal(Need::Lines) {
            message += &format!(" ({candidate})");
        }
        Diagnostic::note(message).with_remedy("build with -g, or install the debug package")
    }
}

fn without_lines(catalog: &Catalog, caches: &[ResolverCache]) -> Option<WithoutLines> {
    let lacking = usage(catalog, caches, |frame| {
        frame.symbol.is_some() && frame.line.is_none()
    });
    // Among equals, the busiest object is named.
    let worst = lacking
        .iter()
        .filter(|used| used.unnamed > 0)
        .min_by_key(|used| Reverse(used.unnamed))?;
    Some(WithoutLines {
        samples: lacking.iter().map(|used| used.unnamed).sum(),
        worst: worst.object.clone()?,
    })
}

/// The samples of each object, the busiest first. Those whose frame `lacks` something are counted
/// as `unnamed`.
fn usage(
    catalog: &Catalog,
    caches: &[ResolverCache],
    lacks: impl Fn(&Frame) -> bool,
) -> Vec<ObjectUsage> {
    let mut by_object = HashMap::new();
    for (index, frame) in catalog.frames().iter().enumerate() {
        let samples: u64 = caches
            .iter()
            .filter_map(|cache| cache.leaf_counts.get(index))
            .sum();
        let used = by_object
            .entry(frame.object)
            .or_insert_with(|| ObjectUsage {
                object: catalog.object_of(frame).cloned(),
                samples: 0,
                unnamed: 0,
            });
        used.samples += samples;
        if lacks(frame) {
            used.unnamed += samples;
        }
    }

    let mut usage: Vec<ObjectUsage> = by_object.into_values().collect();
    usage.sort_by_cached_key(|used| {
        let object = used.object.as_ref();
        let identity = object.map(|object| (object.path().to_vec(), object.id()));
        (Reverse(used.samples), identity)
    });
    usage
}
