//! The counting loop of `stat`.

mod derived;
mod metric;
mod table;

use std::time::{Duration, Instant};

use perfdata::{AttrFlags, ReadFormat};
use sys::procfs;

pub use derived::{Figure, Style};
pub use metric::Metric;
use table::{Count, Layout};
pub use table::{Grain, Place, Row, Spread, Table, Value};

use crate::error::IoContext;
use crate::event::Event;
use crate::open::{OpenEvent, Purpose, open_all};
use crate::sampling::Level;
use crate::supervisor::Supervisor;
use crate::target::Scope;
use crate::{Ending, Notice, Plan, Result, Tasks};

/// How often it is checked whether watched tasks still run.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Counting {
    pub grain: Grain,
    pub inherit: bool,
    pub level: Option<Level>,
    /// Estimate what an event would have counted had it not shared its counter.
    pub scale: bool,
    pub interval: Option<Duration>,
    /// Stop after this many intervals.
    pub most_intervals: Option<u64>,
    pub timeout: Option<Duration>,
}

pub struct Run {
    pub table: Table,
    pub ending: Ending,
}

/// One run. `interval` gets the time since the start and the counts since its last call.
pub fn count(
    mut events: Vec<Event>,
    counting: &Counting,
    plan: &mut Plan,
    interval: &mut dyn FnMut(Duration, Table) -> std::io::Result<()>,
    tell: &mut dyn FnMut(Notice),
) -> Result<Run> {
    let starts_enabled = plan.delay.starts_enabled();
    for attr in events.iter_mut().map(|event| &mut event.attr) {
        attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        attr.flags.set(AttrFlags::INHERIT, counting.inherit);
        attr.flags.set(
            AttrFlags::ENABLE_ON_EXEC,
            starts_enabled && plan.target.is_workload(),
        );
        counting
            .level
            .iter()
            .for_each(|level| level.impose(&mut attr.flags));
    }
    let mut supervisor = Supervisor::new(plan, false, &[])?;
    let target = supervisor.plan().target.clone();
    let scope = match (&target.tasks, counting.grain) {
        (Tasks::All, Grain::Thread) => Scope::all_threads(),
        _ => target.scope(supervisor.workload_pid(), false)?,
    };
    sys::process::allow_many_files();
    let mut notes = Vec::new();
    let opened = open_all(events, &scope, Purpose::Counting, &mut notes)?;
    notes
        .into_iter()
        .for_each(|note| tell(Notice::Diagnostic(note)));
    let mut layout = Layout::new(&opened, counting, scope.skips_forbidden);
    if let (Some(pid), Some(program)) =
        (supervisor.workload_pid(), supervisor.plan().command.first())
    {
        layout.rename(
            pid,
            std::path::Path::new(program)
                .file_name()
                .unwrap_or_default()
                .as_encoded_bytes(),
        );
    }
    let watched = scope
        .threads
        .filter(|_| !target.is_workload() && target.tasks != Tasks::All);

    let started = Instant::now();
    opened
        .iter()
        .filter(|open| starts_enabled && !open.starts_itself())
        .try_for_each(|open| open.set_enabled(true))?;
    supervisor.release(tell)?;
    let (mut last, mut last_time, mut intervals) = (None, Duration::ZERO, 0);
    let elapsed = loop {
        let next_interval = counting.interval.map(|period| period * (intervals + 1));
        let deadline = next_interval
            .into_iter()
            .chain(counting.timeout)
            .min()
            .unwrap_or(Duration::MAX);
        let patience = if watched.is_some() {
            PATIENCE
        } else {
            Duration::from_secs(3600)
        };
        supervisor.wait(
            &[],
            deadline.saturating_sub(started.elapsed()).min(patience),
        );
        let now = started.elapsed();
        let goes_on = supervisor.attend(&opened, tell)?
            && counting.timeout.is_none_or(|timeout| now < timeout)
            && watched
                .as_ref()
                .is_none_or(|threads| threads.iter().any(|thread| procfs::is_running(thread.tid)));
        if !goes_on {
            opened.iter().try_for_each(|open| open.set_enabled(false))?;
        }
        if next_interval.is_some_and(|due| now >= due || !goes_on) {
            let counts = read(&opened)?;
            let table = layout.table(&opened, &counts, last.as_deref(), now - last_time, None);
            interval(now, table).context(|| "cannot write the counts".into())?;
            (last, last_time, intervals) = (Some(counts), now, intervals + 1);
        }
        if !goes_on || counting.most_intervals == Some(intervals.into()) {
            break now;
        }
    };
    let counts = read(&opened)?;
    let elapsed = elapsed.saturating_sub(supervisor.time_before_enabled());
    let ending = supervisor.finish();
    Ok(Run {
        table: layout.table(&opened, &counts, None, elapsed, ending.workload),
        ending,
    })
}

/// For each event, what each of its counters holds.
fn read(opened: &[OpenEvent]) -> Result<Vec<Vec<Count>>> {
    let read_event = |open: &OpenEvent| {
        let counts = open.counters.iter().map(|counter| {
            Ok(match counter.fd.read(3)?[..] {
                [value, enabled, running] => Count {
                    value,
                    enabled,
                    running,
                },
                _ => Count::default(),
            })
        });
        counts
            .collect::<std::io::Result<_>>()
            .context(|| format!("cannot read {}", open.event.name))
    };
    opened.iter().map(read_event).collect()
}
