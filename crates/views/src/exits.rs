//! The table of `kvm stat report`, in perf's layout.

use std::io::{self, Write};

use analysis::Durations;
use analysis::exits::{Cause, Exits, Query, Reason};

use crate::number::percent;

/// What comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortBy {
    Count,
    MeanTime,
}

struct Row<'a> {
    reason: String,
    durations: &'a Durations,
}

impl Row<'_> {
    fn rank(&self, sort: SortBy) -> f64 {
        match sort {
            SortBy::Count => self.durations.count as f64,
            SortBy::MeanTime => self.durations.mean(),
        }
    }
}

pub fn write(out: &mut dyn Write, exits: &Exits, query: &Query, sort: SortBy) -> io::Result<()> {
    let mut rows = Vec::new();
    let mut count = 0;
    let mut time = 0u64;
    for (reason, durations) in exits {
        let reason = reason_text(reason);
        rows.push(Row { reason, durations });
        count += durations.count;
        time = time.saturating_add(durations.total);
    }
    rows.sort_by(|a, b| {
        let by_rank = b.rank(sort).total_cmp(&a.rank(sort));
        by_rank.then_with(|| a.reason.cmp(&b.reason))
    });

    write_heading(out, query)?;
    for Row { reason, durations } in rows {
        writeln!(
            out,
            "{reason:>20} {:10} {:8.2}% {:8.2}% {:9.2}us {:9.2}us {:9.2}us ( +-{:7.2}% )",
            durations.count,
            percent(durations.count, count),
            percent(durations.total, time),
            durations.min as f64 / 1e3,
            durations.max as f64 / 1e3,
            durations.mean() / 1e3,
            durations.relative_error(),
        )?;
    }
    let microseconds = time as f64 / 1e3;
    writeln!(
        out,
        "\nTotal Samples:{count}, Total events handled time:{microseconds:.2}us.\n"
    )
}

fn write_heading(out: &mut dyn Write, query: &Query) -> io::Result<()> {
    let guests = if query.pids.is_empty() {
        "all VMs".into()
    } else {
        let pids: Vec<String> = query.pids.iter().map(i32::to_string).collect();
        format!("pid(s) {}", pids.join(","))
    };
    let vcpus = match query.vcpu {
        Some(id) => format!("VCPU {id}"),
        None => "all VCPUs".into(),
    };
    let title = match query.cause {
        Cause::Exit => "VM-EXIT",
        Cause::Mmio => "MMIO Access",
        Cause::Port => "IO Port Access",
    };
    writeln!(out, "\n\nAnalyze events for {guests}, {vcpus}:\n")?;
    writeln!(
        out,
        "{title:>20}    Samples  Samples%     Time%    Min Time    Max Time         Avg time \n"
    )
}

fn reason_text(reason: &Reason) -> String {
    match reason {
        Reason::Exit(name) => name.to_string(),
        Reason::MmioRead { address } => format!("{address:#x}:R"),
        Reason::MmioWrite { address } => format!("{address:#x}:W"),
        Reason::PortIn { port } => format!("{port:#x}:PIN"),
        Reason::PortOut { port } => format!("{port:#x}:POUT"),
    }
}
