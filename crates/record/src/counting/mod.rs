//! The counting loop of `stat`.

mod file;
mod rows;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use counts::{Aggregation, Count, Table};
use perfdata::{AttrFlags, ReadFormat};
use sys::procfs;

use file::CountsFile;
use rows::{Reading, Rows};

use crate::error::IoContext;
use crate::event::Event;
use crate::open::{OpenEvent, Purpose, open_all};
use crate::recording::Destination;
use crate::sampling::Level;
use crate::supervisor::Supervisor;
use crate::target::Scope;
use crate::{Ending, Notice, Plan, Result, Target, Tasks, Thread};

/// How often it is checked whether watched tasks still run.
const TASK_CHECK: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Counting {
    pub aggregation: Aggregation,
    pub inherit: bool,
    pub level: Option<Level>,
    /// Estimate what an event would have counted had it not shared its counter.
    pub scale: bool,
    /// An event of several core types is one event.
    pub joins_core_types: bool,
    pub interval: Option<Duration>,
    /// Stop after this many intervals.
    pub max_intervals: Option<u64>,
    pub timeout: Option<Duration>,
    /// Where the counts are recorded too.
    pub destination: Option<Destination>,
}

pub struct Run {
    pub table: Table,
    pub ending: Ending,
}

/// Gets the time since the start, and the counts since its last call.
pub type OnInterval<'a> = dyn FnMut(Duration, Table) -> io::Result<()> + 'a;

/// One run.
pub fn count(
    events: Vec<Event>,
    counting: &Counting,
    plan: &mut Plan,
    on_interval: &mut OnInterval,
    tell: &mut dyn FnMut(Notice),
) -> Result<Run> {
    let stdout_is_taken = counting.destination == Some(Destination::StandardOutput);
    let mut supervisor = Supervisor::new(plan, stdout_is_taken, &[])?;
    let mut counters = Counters::open(events, counting, &supervisor, tell)?;

    let started = Instant::now();
    if supervisor.plan().delay.starts_enabled() {
        for open in counters.opened.iter().filter(|open| !open.starts_itself()) {
            open.set_enabled(true)?;
        }
    }
    supervisor.release(tell)?;
    if let Some(file) = &mut counters.file {
        file.start()?;
    }
    let elapsed = counters.watch(started, &mut supervisor, on_interval, tell)?;

    let reading = counters.read()?;
    let elapsed = elapsed.saturating_sub(supervisor.time_before_enabled());
    let ending = supervisor.finish();
    // The next run's command, and the hooks around it, start with the user's own limit.
    sys::process::restore_file_limit();
    if let Some(mut file) = counters.file {
        if counting.interval.is_none() {
            file.add(&counters.opened, &reading, elapsed, ending.workload);
            file.end_round(elapsed, true)?;
        }
        file.finish()?;
    }
    Ok(Run {
        table: counters
            .rows
            .table(&counters.opened, &reading, elapsed, ending.workload),
        ending,
    })
}

/// Counts what the calling thread does in `work`.
pub fn count_here(mut events: Vec<Event>, work: impl FnOnce()) -> Result<Table> {
    for event in &mut events {
        event.attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    }
    let this_thread = Target {
        tasks: Tasks::Threads(vec![rustix::thread::gettid().as_raw_pid()]),
        cpus: None,
    };
    let scope = this_thread.scope(None, false)?;
    let opened = open_all(events, &scope, Purpose::Counting, &mut Vec::new())?;
    let counting = Counting {
        aggregation: Aggregation::Whole,
        inherit: false,
        level: None,
        scale: true,
        joins_core_types: false,
        interval: None,
        max_intervals: None,
        timeout: None,
        destination: None,
    };

    let started = Instant::now();
    opened.iter().try_for_each(|open| open.set_enabled(true))?;
    work();
    opened.iter().try_for_each(|open| open.set_enabled(false))?;
    let reading = opened.iter().map(read_event).collect::<Result<_>>()?;
    Ok(Rows::new(&opened, &counting, false).table(&opened, &reading, started.elapsed(), None))
}

struct Counters<'a> {
    counting: &'a Counting,
    opened: Vec<OpenEvent>,
    rows: Rows,
    file: Option<CountsFile>,
    /// Threads that are not ferf's children, and with whose end the run ends.
    attached: Option<Vec<Thread>>,
}

impl<'a> Counters<'a> {
    fn open(
        mut events: Vec<Event>,
        counting: &'a Counting,
        supervisor: &Supervisor,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<Counters<'a>> {
        let Plan {
            target,
            delay,
            command,
            ..
        } = supervisor.plan();
        let starts_at_exec = delay.starts_enabled() && target.is_workload();
        for Event { attr, .. } in &mut events {
            attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
            attr.flags.set(AttrFlags::INHERIT, counting.inherit);
            attr.flags.set(AttrFlags::ENABLE_ON_EXEC, starts_at_exec);
            if let Some(level) = counting.level {
                level.impose(&mut attr.flags);
            }
        }

        let scope = match (&target.tasks, counting.aggregation) {
            (Tasks::All, Aggregation::Thread) => Scope::all_threads(),
            _ => target.scope(supervisor.workload_pid(), false)?,
        };
        sys::process::allow_many_files();
        let mut notes = Vec::new();
        let opened = open_all(events, &scope, Purpose::Counting, &mut notes)?;
        for note in notes {
            tell(Notice::Diagnostic(note));
        }

        let mut rows = Rows::new(&opened, counting, scope.skips_forbidden);
        // The workload does not have its name yet.
        let workload = supervisor.workload_pid().map(|pid| {
            let program = Path::new(&command[0]).file_name().unwrap_or_default();
            (pid, program.as_encoded_bytes())
        });
        if let Some((pid, name)) = workload {
            rows.rename(pid, name);
        }
        let mut file = None;
        if let Some(destination) = &counting.destination {
            let name_of = |tid| match workload {
                Some((pid, name)) if pid == tid => name.into(),
                _ => procfs::thread_name(tid).unwrap_or_default(),
            };
            file = Some(CountsFile::create(destination, &opened, counting, name_of)?);
        }
        Ok(Counters {
            counting,
            opened,
            rows,
            file,
            attached: match target.tasks {
                Tasks::Workload | Tasks::All => None,
                _ => scope.threads,
            },
        })
    }

    /// Reports the intervals until the run ends, and returns how long it took.
    fn watch(
        &mut self,
        started: Instant,
        supervisor: &mut Supervisor,
        on_interval: &mut OnInterval,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<Duration> {
        let timeout = self.counting.timeout.unwrap_or(Duration::MAX);
        let longest_wait = if self.attached.is_some() {
            TASK_CHECK
        } else {
            LONGEST_WAIT
        };
        let mut last_reading = Reading::new();
        let mut last_time = Duration::ZERO;
        let mut intervals = 0;
        loop {
            let next_interval = self
                .counting
                .interval
                .map(|period| period * (intervals + 1));
            let deadline = next_interval.unwrap_or(Duration::MAX).min(timeout);
            supervisor.wait(
                &[],
                deadline.saturating_sub(started.elapsed()).min(longest_wait),
            );

            let now = started.elapsed();
            let is_stopped = !supervisor.attend(&self.opened, tell)?;
            let is_over = is_stopped || now >= timeout || self.attached_tasks_ended();
            if is_over {
                for open in &self.opened {
                    open.set_enabled(false)?;
                }
            }

            if next_interval.is_some_and(|due| now >= due || is_over) {
                let reading = self.read()?;
                let counts = self.difference(&reading, &last_reading);
                let table = self
                    .rows
                    .table(&self.opened, &counts, now - last_time, None);
                on_interval(now, table).context(|| "cannot write the counts".into())?;
                if let Some(file) = &mut self.file {
                    file.add(&self.opened, &counts, now - last_time, None);
                    file.end_round(now, false)?;
                }
                last_reading = reading;
                last_time = now;
                intervals += 1;
            }
            if is_over || self.counting.max_intervals == Some(intervals.into()) {
                return Ok(now);
            }
        }
    }

    fn attached_tasks_ended(&self) -> bool {
        let Some(threads) = &self.attached else {
            return false;
        };
        !threads.iter().any(|thread| procfs::is_running(thread.tid))
    }

    fn read(&self) -> Result<Reading> {
        self.opened.iter().map(read_event).collect()
    }

    /// `earlier` is empty before the first interval.
    fn difference(&self, later: &Reading, earlier: &Reading) -> Reading {
        let mut difference = later.clone();
        for ((counts, earlier), open) in difference.iter_mut().zip(earlier).zip(&self.opened) {
            for (count, &earlier) in counts.iter_mut().zip(earlier) {
                let present = count.value;
                *count = count.since(earlier);
                if open.event.is_snapshot {
                    count.value = present;
                }
            }
        }
        difference
    }
}

fn read_event(open: &OpenEvent) -> Result<Vec<Count>> {
    let mut counts = Vec::new();
    for counter in &open.counters {
        let words = counter
            .fd
            .read(3)
            .context(|| format!("cannot read {}", open.event.name))?;
        counts.push(match words[..] {
            [value, enabled, running] => Count {
                value,
                enabled,
                running,
            },
            _ => Count::default(),
        });
    }
    Ok(counts)
}
