//! `report --stats`: how many records of each kind a recording holds.

use std::io::{self, Write};

use base::text::printable;
use perfdata::{Events, RecordKind};
use profile::{Request, Resolver, Session, Summary, Visit, Visitor};

use crate::number::percent;

/// The number of samples of each event.
#[derive(Clone)]
pub struct SampleCounts(Vec<u64>);

impl SampleCounts {
    pub(crate) fn new(session: &Session) -> SampleCounts {
        SampleCounts(vec![0; session.header.events.len()])
    }

    pub(crate) fn count(&mut self, event: usize) {
        self.0[event] += 1;
    }

    pub(crate) fn add(&mut self, other: &SampleCounts) {
        for (sum, more) in self.0.iter_mut().zip(&other.0) {
            *sum += more;
        }
    }

    /// Reads the recording, without naming any address.
    pub fn read(
        session: &Session,
        request: Request,
    ) -> Result<(SampleCounts, Summary), profile::Error> {
        let request = Request {
            whole_samples: true,
            ..request
        };
        let (of_workers, summary) = session.run(&request, || SampleCounts::new(session))?;

        let mut all = SampleCounts::new(session);
        for counts in &of_workers {
            all.add(counts);
        }
        Ok((all, summary))
    }
}

impl Visitor for SampleCounts {
    fn sample(&mut self, visit: &Visit, _: &mut Resolver) {
        self.count(visit.event);
    }
}

pub fn write(
    out: &mut dyn Write,
    events: &Events,
    samples: &SampleCounts,
    summary: &Summary,
) -> io::Result<()> {
    let mut records = summary.records.clone();
    if summary.remarks.compressed_records > 0 {
        records.insert(RecordKind::COMPRESSED, summary.remarks.compressed_records);
    }
    let total: u64 = records.values().sum();

    writeln!(out, "\nAggregated stats:")?;
    writeln!(out, "{:>16} events: {total:10}", "TOTAL")?;
    for (kind, count) in records {
        let name = match kind.name() {
            Some(name) => name.to_owned(),
            None => format!("type {}", kind.0),
        };
        let share = percent(count, total);
        writeln!(out, "{name:>16} events: {count:10}  ({share:4.1}%)")?;
    }

    for (event, &count) in events.iter().zip(&samples.0) {
        if count > 0 {
            writeln!(out, "{} stats:", printable(&event.name))?;
            writeln!(out, "{:>16} events: {count:10}", "SAMPLE")?;
        }
    }
    Ok(())
}
