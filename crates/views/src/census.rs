//! `--stats` and `--tasks`: what a recording holds, without any names of functions.

use std::io::{self, Write};

use base::text::printable;
use hashbrown::{HashMap, HashSet};
use perfdata::{Events, RecordKind};
use profile::{Request, Resolver, Session, Summary, ThreadInfo, Timeline, Visit, Visitor};

struct Counter(Vec<u64>);

impl Visitor for Counter {
    fn sample(&mut self, visit: &Visit, _: &mut Resolver) {
        self.0[visit.event] += 1;
    }
}

/// The number of samples of each event.
pub fn count(session: &Session, request: Request) -> Result<(Vec<u64>, Summary), profile::Error> {
    let events = session.header.events.len();
    let (counters, summary) = session.run(
        &Request {
            whole_samples: true,
            ..request
        },
        || Counter(vec![0; events]),
    )?;
    Ok((
        (0..events)
            .map(|event| counters.iter().map(|counter| counter.0[event]).sum())
            .collect(),
        summary,
    ))
}

pub fn write_stats(
    out: &mut dyn Write,
    events: &Events,
    samples: &[u64],
    summary: &Summary,
) -> io::Result<()> {
    let mut records = summary.records.clone();
    records.extend(
        Some((RecordKind::COMPRESSED, summary.remarks.compressed_records))
            .filter(|(_, count)| *count > 0),
    );
    let total: u64 = records.values().sum();
    writeln!(
        out,
        "\nAggregated stats:\n{:>16} events: {total:10}",
        "TOTAL"
    )?;
    for (kind, count) in records {
        let name = kind
            .name()
            .map_or_else(|| format!("type {}", kind.0), str::to_owned);
        writeln!(
            out,
            "{name:>16} events: {count:10}  ({:4.1}%)",
            crate::number::percent(count, total)
        )?;
    }
    for (event, count) in events.iter().zip(samples).filter(|(_, count)| **count > 0) {
        writeln!(
            out,
            "{} stats:\n{:>16} events: {count:10}",
            printable(&event.name),
            "SAMPLE"
        )?;
    }
    Ok(())
}

/// Each thread under the one that started it.
pub fn write_tasks(out: &mut dyn Write, timeline: &Timeline) -> io::Result<()> {
    const DEEPEST_INDENT: usize = 200;
    let threads = timeline.threads();
    let known: HashSet<i32> = threads.iter().map(|thread| thread.tid).collect();
    let mut children: HashMap<i32, Vec<&ThreadInfo>> = HashMap::new();
    threads
        .iter()
        .rev()
        .for_each(|thread| children.entry(thread.parent_tid).or_default().push(thread));
    writeln!(out, "# {:>8} {:>8} {:>8}  comm", "pid", "tid", "ppid")?;
    // A tid that was used again can make a circle, which has no root; the second pass takes those.
    let (roots, mut written) = (
        threads
            .iter()
            .filter(|thread| !known.contains(&thread.parent_tid)),
        HashSet::new(),
    );
    for root in roots.chain(&threads) {
        let mut pending = vec![(root, 0)];
        while let Some((thread, depth)) = pending.pop() {
            if written.insert(thread.tid) {
                let ThreadInfo {
                    pid,
                    tid,
                    parent_tid,
                    comm,
                } = thread;
                writeln!(
                    out,
                    "  {pid:8} {tid:8} {parent_tid:8} |{:depth$}{}",
                    "",
                    timeline.comm_name(*comm)
                )?;
                pending.extend(
                    children
                        .get(tid)
                        .into_iter()
                        .flatten()
                        .map(|&child| (child, DEEPEST_INDENT.min(depth + 1))),
                );
            }
        }
    }
    Ok(())
}
