//! A sample of a wall-clock profile stands for a span that ends at its time. This finds and moves
//! the other end.

use base::Endian;
use perfdata::wall::Role;
use perfdata::{Events, Record, RecordKind, Records, SamplePlan, SampleType, Sink};

pub(super) struct Spans {
    events: Events,
    /// By event; `None` for one whose samples are points in time.
    plans: Vec<Option<SamplePlan>>,
}

impl Spans {
    pub fn of(events: &Events) -> Spans {
        let mut plans = Vec::new();
        for event in events.iter() {
            let role = Role::of(&event.attr);
            plans.push(role.map(|_| SamplePlan::new(&event.attr, SampleType::all())));
        }
        Spans {
            events: events.clone(),
            plans,
        }
    }

    /// With the index of its event.
    fn decode<'a>(&self, record: &Record<'a>) -> Option<(usize, perfdata::Sample<'a>)> {
        if record.kind != RecordKind::SAMPLE {
            return None;
        }
        let event = self.events.index_of(record)?;
        Some((event, self.plans[event].as_ref()?.decode(record)?))
    }

    /// The earliest time that a sample says something about.
    pub fn start_of(&self, sample: &Record) -> u64 {
        match self.decode(sample) {
            Some((_, span)) => span.time.saturating_sub(span.period),
            None => self.events.sample_time(sample),
        }
    }

    /// Cuts off what lies before `since`. Otherwise a thread that slept at the start of the flight
    /// recorder's window would weigh more than one that ran.
    pub fn clip(&self, records: &mut Vec<u8>, since: u64) {
        if self.plans.iter().all(Option::is_none) {
            return;
        }
        let mut clipped = Vec::with_capacity(records.len());
        for (_, record) in Records::new(records, Endian::NATIVE) {
            match self.decode(&record) {
                Some((_, span)) if span.time <= since => {}
                Some((event, mut span)) if span.period > span.time - since => {
                    span.period = span.time - since;
                    let sink = &mut Sink::new(&mut clipped, Endian::NATIVE);
                    span.encode(sink, &self.events[event].attr);
                }
                _ => clipped.extend_from_slice(record.bytes),
            }
        }
        *records = clipped;
    }
}

#[cfg(test)]
mod tests {
    use perfdata::wall::Activity;
    use testkit::Recording;

    use super::*;

    #[test]
    fn only_the_part_of_a_span_before_the_window_goes() {
        let made_of = |spans: &[(u64, u64)]| {
            let mut made = Recording::wall();
            made.at(5).comm(7, 7, "app");
            for &(end, length) in spans {
                made.at(end).spent(7, length, Activity::default(), &[1, 2]);
            }
            made
        };
        let mut made = made_of(&[(100, 10), (130, 100), (140, 10)]);
        Spans::of(&made.header().events).clip(&mut made.records, 100);
        assert_eq!(made.records, made_of(&[(130, 30), (140, 10)]).records);
    }
}
