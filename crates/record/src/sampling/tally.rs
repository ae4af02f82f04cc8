//! What passed through the ring buffers, as far as the records' headers tell.

use base::Diagnostic;
use base::text::counted;
use perfdata::{Body, Events, Record, RecordKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    /// Records that found their ring buffer full. Nearly all of them are samples.
    pub lost: u64,
    /// Samples that the hardware or the kernel dropped for another reason.
    pub dropped: u64,
    /// How often the kernel paused an event that fired too often.
    pub throttled: u64,
    /// The times of the first and the last sample.
    pub sample_times: Option<(u64, u64)>,
    /// The time of the newest record. User space cannot read the events' default clock, so this serves as "now".
    pub newest: u64,
}

impl Tally {
    /// Counts a run of whole records from one ring, and passes on those that are not samples.
    pub(super) fn add(&mut self, run: &[u8], events: &Events, mut other: impl FnMut(&Record)) {
        let mut ends: Option<(Record, Record)> = None;
        for (_, record) in perfdata::Records::new(run, base::Endian::NATIVE) {
            if record.kind == RecordKind::SAMPLE {
                self.samples += 1;
                ends = Some((ends.map_or(record, |(first, _)| first), record));
                continue;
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
        let times = ends
            .into_iter()
            .flat_map(|(first, last)| [first, last])
            .map(|sample| events.sample_time(&sample));
        for time in times.filter(|&time| time != 0) {
            let (first, last) = self.sample_times.unwrap_or((time, time));
            self.sample_times = Some((first.min(time), last.max(time)));
            self.newest = self.newest.max(time);
        }
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let share = |count: u64| {
            let percent = 100.0 * count as f64 / (self.samples + self.lost + self.dropped) as f64;
            format!("lost {} ({percent:.2}%)", counted(count, "sample"))
        };
        let lost = (self.lost > 0).then(|| {
            Diagnostic::warning(format!("{} because the ring buffers were full", share(self.lost)))
                .with_remedy("enlarge them (-m), sample less often (-F), or write less (-z, a smaller dwarf size)")
        });
        let dropped = (self.dropped > 0).then(|| {
            Diagnostic::warning(format!(
                "the kernel {} before they reached the ring buffers",
                share(self.dropped)
            ))
            .with_remedy("sample less often (-F, -c)")
        });
        let throttled = (self.throttled > 0).then(|| {
            let times = counted(self.throttled, "time");
            Diagnostic::note(format!(
                "the kernel paused sampling {times}, to keep to kernel.perf_event_max_sample_rate"
            ))
            .with_remedy("sample less often (-F, -c)")
        });
        [lost, dropped, throttled].into_iter().flatten().collect()
    }
}
