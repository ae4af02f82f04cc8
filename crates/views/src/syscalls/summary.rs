//! The tables of `trace -s`.

use std::cmp::Reverse;
use std::io::{self, Write};

use analysis::syscalls::{CallTotals, Group, GroupTotals, Name, Traced};
use base::syscall;
use profile::Session;

use crate::number::percent;

const HEADINGS: &str = "
   syscall            calls  errors  total       min       avg       max       stddev
                                     (msec)    (msec)    (msec)    (msec)        (%)
   --------------- --------  ------ -------- --------- --------- ---------     ------";

pub struct Layout {
    /// Each row is followed by its errors.
    pub errors: bool,
    pub most_rows: Option<usize>,
}

/// The busiest group comes last, where it stays in sight.
pub fn write(
    out: &mut dyn Write,
    session: &Session,
    traced: &Traced,
    layout: &Layout,
) -> io::Result<()> {
    let all_events: u64 = traced.totals.values().map(|totals| totals.events).sum();
    let mut groups = Vec::from_iter(&traced.totals);
    groups.sort_by_key(|(_, totals)| totals.events);

    writeln!(out, "\n Summary of events:\n")?;
    for (group, totals) in groups {
        let events = totals.events;
        match *group {
            Group::Thread(id) => {
                let thread = &traced.threads[id];
                let share = percent(events, all_events);
                writeln!(
                    out,
                    " {} ({}), {events} events, {share:.1}%",
                    thread.name, thread.tid
                )?;
            }
            Group::Cgroup(id) => match session.timeline().cgroup_path(id) {
                Some(path) => writeln!(out, " cgroup {path}, {events} events")?,
                None => writeln!(out, " cgroup id:{id}, {events} events")?,
            },
            Group::Total => writeln!(out, " total, {events} events")?,
        }
        write_table(out, totals, layout)?;
    }
    Ok(())
}

fn write_table(out: &mut dyn Write, totals: &GroupTotals, layout: &Layout) -> io::Result<()> {
    let mut rows = Vec::from_iter(&totals.calls);
    rows.sort_by_key(|(name, call)| (Reverse(call.durations.total), **name));
    rows.truncate(layout.most_rows.unwrap_or(usize::MAX));

    writeln!(out, "{HEADINGS}")?;
    for (name, call) in rows {
        write_row(out, *name, call)?;
        if !layout.errors {
            continue;
        }
        for (&error, count) in &call.errors {
            match syscall::error(error) {
                Some((name, _)) => writeln!(out, "\t\t\t\t{name}: {count}")?,
                None => writeln!(out, "\t\t\t\t{error}: {count}")?,
            }
        }
    }
    writeln!(out, "\n")
}

fn write_row(out: &mut dyn Write, name: Name, call: &CallTotals) -> io::Result<()> {
    let durations = &call.durations;
    let errors: u64 = call.errors.values().sum();
    writeln!(
        out,
        "   {name:15} {:8} {errors:6} {:9.3} {:9.3} {:9.3} {:9.3} {:9.2}%",
        call.returns,
        durations.total as f64 / 1e6,
        durations.min as f64 / 1e6,
        durations.mean() / 1e6,
        durations.max as f64 / 1e6,
        durations.relative_error(),
    )
}
