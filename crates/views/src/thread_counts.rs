//! `report -T`: each thread's count of each event, as the kernel reports it when a thread ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use base::text::printable;
use perfdata::sample::read_values;
use perfdata::{Cursor, Events, RecordKind, Words};
use profile::{Resolver, Visit, Visitor};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Thread {
    pid: i32,
    tid: i32,
}

/// A visitor, for a pass that has asked for `other_records`.
#[derive(Default)]
pub struct ThreadCounts {
    /// Each thread's counts by event.
    threads: BTreeMap<Thread, BTreeMap<usize, u64>>,
}

impl ThreadCounts {
    /// Adds up those of all workers.
    pub fn sum(parts: Vec<ThreadCounts>) -> ThreadCounts {
        let mut all = ThreadCounts::default();
        for (thread, counts) in parts.into_iter().flat_map(|part| part.threads) {
            for (event, count) in counts {
                all.add(thread, event, count);
            }
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    fn add(&mut self, thread: Thread, event: usize, count: u64) {
        let counts = self.threads.entry(thread).or_default();
        let sum = counts.entry(event).or_default();
        *sum = sum.saturating_add(count);
    }

    /// `None` for a record that is cut short.
    fn add_record(&mut self, visit: &Visit, events: &Events) -> Option<()> {
        let endian = visit.record.endian;
        let (ids, values) = visit.record.payload().split_at_checked(8)?;
        let mut ids = Cursor::new(ids, endian);
        let thread = Thread {
            pid: ids.i32()?,
            tid: ids.i32()?,
        };

        // The sample id follows the values. Of a group, each member has a record of its own.
        let format = events[visit.event].attr.read_format;
        let mut values = read_values(Words::new(values, endian), format);
        let (id, count) = values.next()?;
        self.add(thread, events.index_of_id(id).unwrap_or(visit.event), count);
        Some(())
    }

    /// In perf's layout, with a column for each event that has counts.
    pub fn write(&self, out: &mut dyn Write, events: &Events) -> io::Result<()> {
        let counted: BTreeSet<usize> = self
            .threads
            .values()
            .flat_map(|counts| counts.keys().copied())
            .collect();

        let mut headings = vec!["PID".to_owned(), "TID".to_owned()];
        headings.extend(counted.iter().map(|&it| printable(&events[it].name).into()));
        let mut lines = vec![headings];
        for (thread, counts) in &self.threads {
            let mut line = vec![thread.pid.to_string(), thread.tid.to_string()];
            line.extend(
                counted
                    .iter()
                    .map(|it| counts.get(it).unwrap_or(&0).to_string()),
            );
            lines.push(line);
        }

        let mut widths = vec![0; lines[0].len()];
        for line in &lines {
            for (width, text) in widths.iter_mut().zip(line) {
                *width = text.len().max(*width);
            }
        }
        for (number, line) in lines.iter().enumerate() {
            let mut padded = Vec::new();
            for (text, width) in line.iter().zip(&widths) {
                padded.push(" ".repeat(width - text.len()) + text);
            }
            let mark = if number == 0 { '#' } else { ' ' };
            writeln!(out, "{mark} {}", padded.join("  "))?;
        }
        Ok(())
    }
}

impl Visitor for ThreadCounts {
    fn sample(&mut self, _: &Visit, _: &mut Resolver) {}

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        if visit.record.kind == RecordKind::READ {
            self.add_record(visit, &resolver.session.header.events);
        }
    }
}
