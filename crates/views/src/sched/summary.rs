//! The sums of `sched timehist -s`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use analysis::follow::Thread;
use analysis::sched::timehist::{History, IdleTime, Query, Totals};
use profile::{Session, Weight};

use super::stack_text::StackText;
use super::{TASK_WIDTH, cpu_count, push_milliseconds, push_task};
use crate::number::percent;

/// With `by_state`, the threads' waits are shown in place of the lengths of their turns.
pub fn write(
    out: &mut dyn Write,
    session: &Session,
    history: &History,
    query: &Query,
    by_state: bool,
) -> io::Result<()> {
    let by_state = by_state && !query.idle_only;
    write_headings(out, query, by_state)?;
    let mut rows = Vec::from_iter(&history.totals);
    rows.sort_by_key(|(id, _)| history.threads[*id].tid);
    for (id, totals) in rows {
        write_row(out, &history.threads[*id], totals, by_state)?;
    }
    // The rest would be sums of only some threads.
    if query.chooses_threads() {
        return Ok(());
    }

    writeln!(out, "\nIdle stats:")?;
    for (cpu, idle) in &history.idle {
        let share = percent(idle.runs.total, history.length);
        let time = milliseconds(idle.runs.total, 6);
        writeln!(out, "    CPU {cpu:2} idle for {time} msec  ({share:6.2}%)")?;
    }
    if query.idle_only && query.stack_depth > 0 {
        writeln!(out, "\nIdle stats by callchain:")?;
        let mut stacks = StackText::new(session);
        for (cpu, idle) in &history.idle {
            writeln!(
                out,
                "  CPU {cpu:2}:{} msec",
                milliseconds(idle.runs.total, 6)
            )?;
            write_idle_stacks(out, &mut stacks, idle)?;
        }
    }
    write_totals(out, history, cpu_count(&session.header))
}

/// With a space after it.
fn milliseconds(nanoseconds: u64, width: usize) -> String {
    let mut text = Vec::new();
    push_milliseconds(&mut text, nanoseconds, width);
    String::from_utf8_lossy(&text).into_owned()
}

fn write_headings(out: &mut dyn Write, query: &Query, by_state: bool) -> io::Result<()> {
    let [title, columns] = if query.idle_only {
        [
            "Idle-time",
            "sched-out    idle-time   min-idle    avg-idle    max-idle  stddev  migrations",
        ]
    } else if by_state {
        [
            "Wait-time",
            " sched-in     run-time      sleep      iowait     preempt       delay",
        ]
    } else {
        [
            "Runtime",
            " sched-in     run-time    min-run     avg-run     max-run  stddev  migrations",
        ]
    };
    let last_unit = if by_state { "(msec)" } else { "%" };
    writeln!(
        out,
        "\n{title} summary\n{:>TASK_WIDTH$}  parent  {columns}",
        "comm"
    )?;
    writeln!(
        out,
        "{:TASK_WIDTH$}            (count)       (msec)     (msec)      (msec)      (msec)       \
         {last_unit}",
        ""
    )?;
    writeln!(out, "{:-<117}", "")
}

fn write_row(
    out: &mut dyn Write,
    thread: &Thread,
    totals: &Totals,
    by_state: bool,
) -> io::Result<()> {
    let mut task = Vec::new();
    push_task(&mut task, thread);
    let task = String::from_utf8_lossy(&task);
    let runs = &totals.runs;
    let run_time = milliseconds(runs.total, 8);
    write!(
        out,
        "{task:>TASK_WIDTH$}   {:5}  {:9} {run_time}",
        thread.parent_tid, runs.count
    )?;

    if by_state {
        let times = [
            totals.sleep,
            totals.uninterruptible,
            totals.preempted,
            totals.delay,
        ];
        return writeln!(out, "{}", times.map(|time| milliseconds(time, 6)).join(" "));
    }
    let times = [runs.min, runs.mean() as u64, runs.max].map(|time| milliseconds(time, 6));
    writeln!(
        out,
        "{}  {:5.2}   {:5}",
        times.join(" "),
        runs.relative_error(),
        totals.migrations
    )
}

fn write_idle_stacks(
    out: &mut dyn Write,
    stacks: &mut StackText,
    idle: &IdleTime,
) -> io::Result<()> {
    let mut by_text = BTreeMap::<Vec<u8>, Weight>::new();
    for (stack, weight) in &idle.by_stack {
        let mut text = Vec::new();
        stacks.push(&mut text, stack);
        *by_text.entry(text).or_default() += *weight;
    }
    let mut rows = Vec::from_iter(by_text);
    rows.sort_by_key(|(_, weight)| Reverse(weight.period));

    writeln!(out, "  Idle time (msec)     Count  Callchains")?;
    writeln!(out, "  {0:-<16}  {0:-<8}  {0:-<50}", "")?;
    for (text, weight) in rows {
        let text = String::from_utf8_lossy(&text);
        writeln!(
            out,
            "  {} {:8}  {text}",
            milliseconds(weight.period, 12),
            weight.samples
        )?;
    }
    writeln!(out)
}

fn write_totals(out: &mut dyn Write, history: &History, cpus: usize) -> io::Result<()> {
    let mut switches = 0;
    let mut run_time = 0u64;
    for (_, totals) in &history.totals {
        switches += totals.runs.count;
        run_time = run_time.saturating_add(totals.runs.total);
    }
    for idle in history.idle.values() {
        switches += idle.runs.count;
    }

    writeln!(
        out,
        "\n    Total number of unique tasks: {}",
        history.totals.len()
    )?;
    writeln!(out, "Total number of context switches: {switches}")?;
    writeln!(
        out,
        "           Total run time (msec): {}",
        milliseconds(run_time, 2)
    )?;
    let length = milliseconds(history.length, 2);
    let cpus = cpus.max(history.idle.len());
    writeln!(out, "    Total scheduling time (msec): {length} (x {cpus})")
}
