//! What passed through the ring buffers, as far as the records' headers tell.

use base::Diagnostic;
use base::text::counted;
use perfdata::wall::Role;
use perfdata::{Body, Events, Record, RecordKind, SamplePlan, SampleType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    /// Records that found their ring buffer full. Nearly all of them are samples.
    pub lost: u64,
    /// They are switches, and the samples are no measure for their number.
    pub is_wall_clock: bool,
    /// Samples that the hardware or the kernel dropped for another reason.
    pub dropped: u64,
    /// Samples for which ptrace was refused.
    pub untraceable: u64,
    /// Samples that CPU time called for, in threads that ptrace did not find running in time.
    pub unobserved: u64,
    /// How often the kernel paused an event that fired too often.
    pub throttled: u64,
    /// Bytes of hardware trace that were passed on. `None` where there is no event for it.
    pub trace_bytes: Option<u64>,
    /// How often a ring of trace was full.
    pub trace_gaps: u64,
    /// How often the hardware itself dropped trace, or SPE's samples collided.
    pub trace_overflows: u64,
    /// The times of the first and the last sample.
    pub sample_times: Option<(u64, u64)>,
    /// The time of the newest record. User space cannot read the events' default clock, so this
    /// serves as "now".
    pub newest: u64,
    /// The same, of the records that have passed the unwinder, if there is one.
    pub newest_delivered: u64,
    /// How often the draining thread woke up.
    pub wakeups: u64,
}

impl Tally {
    /// Counts a run of whole records from one ring, and passes on those that are not samples.
    pub(super) fn add(&mut self, run: &[u8], events: &Events, mut other: impl FnMut(&Record)) {
        let mut first_sample = None;
        let mut last_sample = None;
        for (_, record) in perfdata::Records::new(run, base::Endian::NATIVE) {
            if record.kind == RecordKind::SAMPLE {
                self.samples += 1;
                first_sample.get_or_insert(record);
                last_sample = Some(record);
                continue;
            }
            if record.kind == RecordKind::AUX {
                self.add_trace_flags(&record);
            }
            match Body::parse(&record) {
                Some(Body::Lost { count, .. }) => self.lost += count,
                Some(Body::LostSamples { count }) => self.dropped += count,
                Some(Body::Throttle {
                    throttled: true, ..
                }) => self.throttled += 1,
                _ => {}
            }
            self.newest = self.newest.max(events.sample_id(&record).time);
            other(&record);
        }

        for sample in first_sample.iter().chain(&last_sample) {
            let time = events.sample_time(sample);
            if time != 0 {
                let (first, last) = self.sample_times.unwrap_or((time, time));
                self.sample_times = Some((first.min(time), last.max(time)));
                self.newest = self.newest.max(time);
            }
        }
    }

    /// A sample of a wall-clock profile has the time of its span's end.
    pub(super) fn add_starts_of_spans(&mut self, run: &[u8], events: &Events) {
        let Some((first, _)) = &mut self.sample_times else {
            return;
        };
        for (_, record) in perfdata::Records::new(run, base::Endian::NATIVE) {
            if record.kind == RecordKind::SAMPLE
                && let Some(attr) = events.index_of(&record).map(|index| &events[index].attr)
                && Role::of(attr).is_some()
                && let Some(sample) = SamplePlan::new(attr, SampleType::empty()).decode(&record)
            {
                *first = sample.time.saturating_sub(sample.period).min(*first);
            }
        }
    }

    fn add_trace_flags(&mut self, record: &Record) {
        const TRUNCATED: u64 = 1;
        const PARTIAL_OR_COLLISION: u64 = 4 | 8;
        let flags = record.endian.u64_at(record.payload(), 16).unwrap_or(0);
        self.trace_gaps += u64::from(flags & TRUNCATED != 0);
        self.trace_overflows += u64::from(flags & PARTIAL_OR_COLLISION != 0);
    }

    fn trace_diagnostics(&self) -> Vec<Diagnostic> {
        let mut all = Vec::new();
        if self.trace_gaps > 0 {
            let times = counted(self.trace_gaps, "time");
            let message = format!("trace was lost {times} because its ring was full");
            all.push(Diagnostic::warning(message).with_remedy(
                "enlarge it (-m ,64M), trace less (--filter, `u`), or keep only snapshots (-S)",
            ));
        }
        if self.trace_overflows > 0 {
            let times = counted(self.trace_overflows, "time");
            let message = format!("the hardware dropped trace {times} before it reached its ring");
            all.push(Diagnostic::warning(message).with_remedy("trace less; for SPE, raise -c"));
        }
        if self.trace_bytes == Some(0) {
            all.push(
                Diagnostic::warning("the recording holds no hardware trace").with_remedy(
                    "with -S, send SIGUSR2 for a snapshot, or give -Se for one at the end; with \
                 --filter, check that the code ran",
                ),
            );
        }
        all
    }

    /// For whatever reason.
    pub fn all_lost(&self) -> u64 {
        self.lost + self.dropped
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        const SAMPLE_LESS: &str = "sample less often (-F, -c)";
        let mut all = Vec::new();
        if self.lost > 0 && self.is_wall_clock {
            let records = counted(self.lost, "record");
            let message = format!(
                "lost {records} because the ring buffers were full; their time is shown as unknown"
            );
            all.push(Diagnostic::warning(message).with_remedy("enlarge them (-m)"));
        } else if self.lost > 0 {
            let message = format!(
                "{} because the ring buffers were full",
                self.loss(self.lost)
            );
            all.push(Diagnostic::warning(message).with_remedy(
                "enlarge them (-m), sample less often (-F), or write less (-z, a smaller dwarf \
                 size)",
            ));
        }
        if self.dropped > 0 {
            let loss = self.loss(self.dropped);
            let message = format!("the kernel {loss} before they reached the ring buffers");
            all.push(Diagnostic::warning(message).with_remedy(SAMPLE_LESS));
        }
        if self.throttled > 0 {
            let times = counted(self.throttled, "time");
            let message = format!(
                "the kernel paused sampling {times}, to keep to kernel.perf_event_max_sample_rate"
            );
            all.push(Diagnostic::note(message).with_remedy(SAMPLE_LESS));
        }
        all.extend(self.trace_diagnostics());
        all.extend(self.ptrace_diagnostics());
        all
    }

    fn ptrace_diagnostics(&self) -> Vec<Diagnostic> {
        let mut all = Vec::new();
        if self.untraceable > 0 {
            let message = format!(
                "ptrace could not take {}: a thread had another tracer, more privileges than \
                 ferf, or 32-bit Arm code",
                counted(self.untraceable, "sample")
            );
            let remedy = "end its debugger, or give ferf CAP_SYS_PTRACE";
            all.push(Diagnostic::warning(message).with_remedy(remedy));
        }
        // A few are chance.
        if self.unobserved > self.samples / 10 {
            let percent = 100 * self.unobserved / (self.samples + self.unobserved);
            let message = format!(
                "at least {percent}% of the CPU time has no samples, since ptrace could not keep up"
            );
            all.push(Diagnostic::warning(message).with_remedy("sample less often (-F)"));
        }
        all
    }

    fn loss(&self, count: u64) -> String {
        let percent = 100.0 * count as f64 / (self.samples + self.all_lost()) as f64;
        format!("lost {} ({percent:.2}%)", counted(count, "sample"))
    }
}
