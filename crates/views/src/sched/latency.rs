//! The table of `sched latency`, as perf 6.1 lays it out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use analysis::follow::Thread;
use analysis::sched::latency::{Delays, Latencies, STEP};

use crate::distribution_text;
use crate::number::seconds;

const PERCENTILES: [u64; 3] = [50, 90, 99];

#[derive(Clone, Copy, Debug)]
pub enum SortKey {
    Mean,
    Longest,
    Switches,
    Runtime,
    Tid,
}

pub struct Layout {
    /// The largest values come first.
    pub sort: Vec<SortKey>,
    /// Threads of one name stay apart.
    pub by_thread: bool,
    /// These two need the distributions.
    pub percentiles: bool,
    pub histogram: bool,
    /// The histogram has equal steps, and not powers of two.
    pub is_linear: bool,
}

struct Row<'a> {
    /// The first of `threads`.
    thread: &'a Thread,
    threads: usize,
    delays: Delays,
}

impl Row<'_> {
    fn value(&self, key: SortKey) -> u64 {
        match key {
            SortKey::Mean => self.delays.mean(),
            SortKey::Longest => self.delays.longest,
            SortKey::Switches => self.delays.count,
            SortKey::Runtime => self.delays.runtime,
            SortKey::Tid => self.thread.tid as u64,
        }
    }
}

fn rows<'a>(latencies: &'a Latencies, layout: &Layout) -> Vec<Row<'a>> {
    let mut by_key = BTreeMap::new();
    for (id, delays) in &latencies.delays {
        let thread = &latencies.threads[*id];
        let own_id = if layout.by_thread { Some(*id) } else { None };
        let row = by_key.entry((own_id, &thread.name)).or_insert(Row {
            thread,
            threads: 0,
            delays: Delays::default(),
        });
        row.threads += 1;
        row.delays.merge(delays);
    }

    let mut rows: Vec<Row> = by_key.into_values().collect();
    rows.retain(|row| row.delays.count > 0);
    rows.sort_by_cached_key(|row| {
        Reverse(Vec::from_iter(
            layout.sort.iter().map(|&key| row.value(key)),
        ))
    });
    rows
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

pub fn write(out: &mut dyn Write, latencies: &Latencies, layout: &Layout) -> io::Result<()> {
    let mut headings = String::from(
        "  Task                  |   Runtime ms  | Switches | Avg delay ms    | Max delay ms    \
         | Max delay start           | Max delay end          |",
    );
    let mut rule = "-".repeat(139);
    if layout.percentiles {
        for percent in PERCENTILES {
            let heading = format!(" p{percent} delay ms    |");
            rule += &"-".repeat(heading.len());
            headings += &heading;
        }
    }
    writeln!(out, "\n {rule}\n{headings}\n {rule}")?;

    let mut all = Delays::default();
    for row in rows(latencies, layout) {
        write_row(out, &row, layout)?;
        all.merge(&row.delays);
    }

    let runtime = milliseconds(all.runtime);
    writeln!(out, " {:-<113}", "")?;
    writeln!(
        out,
        "  {:22}|{runtime:11.3} ms |{:9} |",
        "TOTAL:", all.count
    )?;
    writeln!(out, " {:-<51}\n", "")?;
    if layout.histogram {
        let title = "CPU Wait Latency Distribution Histogram";
        if layout.is_linear {
            distribution_text::write_linear(out, title, STEP, &latencies.by_step)?;
        } else {
            distribution_text::write(out, title, &all.distribution)?;
        }
    }
    Ok(())
}

fn write_row(out: &mut dyn Write, row: &Row, layout: &Layout) -> io::Result<()> {
    let Row { thread, delays, .. } = row;
    let task = match row.threads {
        1 => format!("{}:{} ", thread.name, thread.tid),
        count => format!("{}:({count}) ", thread.name),
    };
    write!(
        out,
        "  {task:22}|{:11.3} ms |{:9} | avg:{:8.3} ms | max:{:8.3} ms | max start: {:>12} s \
         | max end: {:>12} s",
        milliseconds(delays.runtime),
        delays.count,
        milliseconds(delays.mean()),
        milliseconds(delays.longest),
        seconds(delays.longest_start, false),
        seconds(delays.longest_start + delays.longest, false),
    )?;
    if layout.percentiles {
        for percent in PERCENTILES {
            let delay = delays.distribution.percentile(percent).min(delays.longest);
            write!(out, " | p{percent}:{:8.3} ms", milliseconds(delay))?;
        }
    }
    writeln!(out)
}
