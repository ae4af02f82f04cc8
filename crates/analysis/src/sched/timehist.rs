//! Each turn that a thread has on a CPU, with the wait before it.
//!
//! ```text
//!  left its CPU      woken        on a CPU       leaves again
//!       |--------------|--------------|---------------|
//!       |<--------- off CPU --------->|<---- run ---->|
//!                      |<--- delay -->|
//! ```

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use hashbrown::HashMap;
use profile::{FrameId, Request, Resolver, Session, Summary, Weight, Window};

use super::Error;
use super::events::{Event, RUNNABLE, SchedDecoder, Switch, Task, UNINTERRUPTIBLE};
use crate::Durations;
use crate::follow::{self, ByThread, Follower, Gaps, Origin, Thread, ThreadId, Threads, World};

#[derive(Default)]
pub struct Query {
    /// With at most one span of time. A turn that reaches beyond it is cut.
    pub window: Window,
    /// Each of these three is empty for all.
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub priorities: Vec<RangeInclusive<i32>>,
    /// Only the turns of the idle thread, each charged to the thread that left the CPU to it.
    pub idle_only: bool,
    pub stack_depth: usize,
}

impl Query {
    pub fn chooses_threads(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty() || !self.priorities.is_empty()
    }

    fn admits(&self, thread: &Thread, priority: Option<i32>) -> bool {
        let has_priority = match priority {
            Some(priority) if !self.priorities.is_empty() => self
                .priorities
                .iter()
                .any(|range| range.contains(&priority)),
            _ => true,
        };
        has_priority
            && (self.pids.is_empty() || self.pids.contains(&thread.pid))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
    }
}

/// The time before a turn. As in perf, what began before the recording is 0.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// This and the next are `None` where events were lost meanwhile.
    pub off_cpu: Option<u64>,
    pub delay: Option<u64>,
    /// The part of the delay that passed before the thread was moved to another CPU.
    pub before_migration: u64,
}

/// A turn on a CPU that has ended.
pub struct Turn<'a> {
    pub thread: &'a Thread,
    pub wait: Wait,
    /// `None` where the switch that began it is missing.
    pub run: Option<u64>,
    /// At its start, if that is known, and at its end.
    pub first_priority: Option<i32>,
    pub priority: i32,
    /// The letter of the state in which the thread leaves.
    pub state: u8,
    pub next_tid: i32,
    /// As the tracepoint has it, padded with zeros.
    pub next_name: &'a [u8],
    /// Where the thread leaves, from the leaf outward.
    pub stack: &'a [FrameId],
}

/// Is told what the query admits, in time order. An error ends the pass.
pub trait Listener: Send {
    /// Called first, once the recording is known to have switches.
    fn start(&mut self) -> io::Result<()>;

    fn turn(&mut self, origin: Origin, turn: &Turn) -> io::Result<()>;

    fn wakeup(&mut self, origin: Origin, waker: &Thread, woken: &Thread) -> io::Result<()>;

    /// `cpus` are the one that `moved` comes from, and the one that it goes to.
    fn migration(
        &mut self,
        origin: Origin,
        mover: &Thread,
        moved: &Thread,
        cpus: [i32; 2],
    ) -> io::Result<()>;

    fn lost(&mut self, origin: Origin, count: u64) -> io::Result<()>;
}

/// One thread's sums, in nanoseconds.
#[derive(Clone, Default)]
pub struct Totals {
    pub runs: Durations,
    pub sleep: u64,
    pub uninterruptible: u64,
    pub preempted: u64,
    pub delay: u64,
    pub migrations: u64,
}

#[derive(Default)]
pub struct IdleTime {
    pub runs: Durations,
    /// Under [`Query::idle_only`]: nanoseconds and turns, by where the last thread left the CPU.
    pub by_stack: HashMap<Box<[FrameId]>, Weight>,
}

pub struct History {
    pub threads: Threads,
    /// Of the threads that had a turn.
    pub totals: Vec<(ThreadId, Totals)>,
    /// For each CPU that had a switch.
    pub idle: BTreeMap<i32, IdleTime>,
    /// From the first switch to the last.
    pub length: u64,
    /// The turns that are in no sum, since their start is missing.
    pub unknown: u64,
}

/// Reads the whole recording. `request` gives the workers and the progress.
pub fn follow(
    session: &Session,
    query: &Query,
    mut request: Request,
    listener: &mut impl Listener,
) -> Result<(History, Summary), Error> {
    let decoder = SchedDecoder::new(&session.header, query.stack_depth)?.without_runtime();
    if query.stack_depth > 0 {
        request.fields |= Resolver::STACK_FIELDS;
    }
    listener.start().map_err(profile::Error::Output)?;
    let mut timer = TurnTimer {
        query,
        span: query.window.times.first().cloned().unwrap_or(0..=u64::MAX),
        listener,
        by_thread: ByThread::default(),
        cpus: HashMap::new(),
        first_switch: None,
        last_switch: 0,
        unknown: 0,
    };
    let (world, summary) = follow::run(session, request, &decoder, &mut timer)?;
    Ok((timer.into_history(world.threads), summary))
}

/// How a thread last left a CPU.
#[derive(Clone, Copy)]
struct Departure {
    time: u64,
    state: u8,
}

#[derive(Default)]
struct Timed {
    left: Option<Departure>,
    /// Since then.
    ready: Option<u64>,
    migrated: Option<u64>,
    /// At the start of its latest turn.
    priority: Option<i32>,
    totals: Totals,
}

impl Timed {
    fn wait_until(&self, now: u64, gaps: &Gaps) -> Wait {
        let delay = known_length(self.ready, now, gaps);
        let before_migration = match (self.ready, self.migrated, delay) {
            (Some(ready), Some(migrated), Some(_)) => migrated.saturating_sub(ready),
            _ => 0,
        };
        Wait {
            off_cpu: known_length(self.left.map(|left| left.time), now, gaps),
            delay,
            before_migration,
        }
    }

    fn leave(&mut self, time: u64, state: u8) {
        self.left = Some(Departure { time, state });
        self.ready = if state == RUNNABLE { Some(time) } else { None };
        self.migrated = None;
    }

    fn add_turn(&mut self, wait: Wait, run: u64) {
        let totals = &mut self.totals;
        totals.runs.add(run);
        totals.delay = totals.delay.saturating_add(wait.delay.unwrap_or(0));
        let sum = match self.left.map(|left| left.state) {
            Some(RUNNABLE) => &mut totals.preempted,
            Some(UNINTERRUPTIBLE) => &mut totals.uninterruptible,
            _ => &mut totals.sleep,
        };
        *sum = sum.saturating_add(wait.off_cpu.unwrap_or(0));
    }
}

fn known_length(start: Option<u64>, now: u64, gaps: &Gaps) -> Option<u64> {
    if gaps.since(start.unwrap_or(0)) {
        return None;
    }
    Some(start.map_or(0, |start| now.saturating_sub(start)))
}

#[derive(Clone, Copy, Default)]
enum Occupant {
    /// The CPU has had no switch yet.
    #[default]
    Unseen,
    /// Its events were lost.
    Unknown,
    Thread {
        tid: i32,
        since: u64,
        wait: Wait,
    },
}

#[derive(Default)]
struct Cpu {
    occupant: Occupant,
    /// All CPUs' idle threads have tid 0, so each is kept here.
    idle: Timed,
    /// Under [`Query::idle_only`]: who left the CPU idle, and where.
    left_idle_by: Option<(ThreadId, Box<[FrameId]>)>,
    idle_by_stack: HashMap<Box<[FrameId]>, Weight>,
}

/// A turn's times, within the query's span.
struct Measured {
    end: u64,
    wait: Wait,
    run: Option<u64>,
}

/// Of the turn of `tid` that ends `now`. `None` if it lies outside `span`.
fn measure(occupant: Occupant, tid: i32, now: u64, span: &RangeInclusive<u64>) -> Option<Measured> {
    if now < *span.start() {
        return None;
    }
    let end = now.min(*span.end());
    match occupant {
        Occupant::Thread {
            tid: known,
            since,
            wait,
        } if known == tid => {
            let run = end.checked_sub(since.max(*span.start()).min(now))?;
            Some(Measured {
                end,
                wait,
                run: Some(run),
            })
        }
        _ if now > end => None,
        Occupant::Unseen => {
            let wait = Wait {
                off_cpu: Some(0),
                delay: Some(0),
                before_migration: 0,
            };
            Some(Measured {
                end,
                wait,
                run: Some(0),
            })
        }
        _ => Some(Measured {
            end,
            wait: Wait::default(),
            run: None,
        }),
    }
}

struct TurnTimer<'a, L> {
    query: &'a Query,
    span: RangeInclusive<u64>,
    listener: &'a mut L,
    by_thread: ByThread<Timed>,
    cpus: HashMap<i32, Cpu>,
    /// Both within the span.
    first_switch: Option<u64>,
    last_switch: u64,
    unknown: u64,
}

impl<L: Listener> TurnTimer<'_, L> {
    fn timed(&mut self, cpu: i32, id: ThreadId, task: &Task) -> &mut Timed {
        match task.tid {
            0 => &mut self.cpus.entry(cpu).or_default().idle,
            _ => self.by_thread.of(id),
        }
    }

    fn switch(
        &mut self,
        world: &mut World,
        origin: Origin,
        switch: &Switch,
        stack: &[FrameId],
    ) -> io::Result<()> {
        let previous = switch.previous.find_in(&mut world.threads);
        if origin.tid == switch.previous.tid {
            // The fields do not say which process a thread is of.
            world.threads.find(origin.pid, origin.tid);
        }
        self.end_turn(&world.threads, origin, previous, switch, stack)?;
        self.timed(origin.cpu, previous, &switch.previous)
            .leave(origin.time, switch.state);

        let next = switch.next.find_in(&mut world.threads);
        let timed = self.timed(origin.cpu, next, &switch.next);
        timed.priority = Some(switch.next.priority);
        let wait = timed.wait_until(origin.time, &world.gaps);

        let cpu = self.cpus.entry(origin.cpu).or_default();
        cpu.occupant = Occupant::Thread {
            tid: switch.next.tid,
            since: origin.time,
            wait,
        };
        if self.query.idle_only && switch.next.tid == 0 {
            cpu.left_idle_by = Some((previous, stack.into()));
        }
        Ok(())
    }

    fn end_turn(
        &mut self,
        threads: &Threads,
        origin: Origin,
        id: ThreadId,
        switch: &Switch,
        stack: &[FrameId],
    ) -> io::Result<()> {
        let task = &switch.previous;
        let occupant = self.cpus.entry(origin.cpu).or_default().occupant;
        let Some(Measured { end, wait, run }) =
            measure(occupant, task.tid, origin.time, &self.span)
        else {
            return Ok(());
        };
        self.first_switch.get_or_insert(end);
        self.last_switch = self.last_switch.max(end);

        let query = self.query;
        let origin = Origin {
            time: end,
            ..origin
        };
        let timed = self.timed(origin.cpu, id, task);
        let first_priority = timed.priority;
        if !origin.is_in(&query.window)
            || !query.admits(&threads[id], first_priority.or(Some(task.priority)))
            || (query.idle_only && task.tid != 0)
        {
            return Ok(());
        }
        match run {
            Some(run) => {
                timed.add_turn(wait, run);
                self.charge_idle_time(origin.cpu, run);
            }
            None => self.unknown += 1,
        }

        let turn = Turn {
            thread: &threads[id],
            wait,
            run,
            first_priority,
            priority: task.priority,
            state: switch.state,
            next_tid: switch.next.tid,
            next_name: &switch.next.name,
            stack,
        };
        self.listener.turn(origin, &turn)
    }

    fn charge_idle_time(&mut self, cpu: i32, run: u64) {
        if self.query.idle_only
            && let Some(cpu) = self.cpus.get_mut(&cpu)
            && let Some((thread, stack)) = cpu.left_idle_by.take()
        {
            self.by_thread.of(thread).totals.runs.add(run);
            *cpu.idle_by_stack.entry(stack).or_default() += Weight::of_sample(run);
        }
    }

    /// The thread that made the event, if the event is to be shown: either it or the thread that it
    /// acts on has to be admitted.
    fn shown_actor(
        &mut self,
        threads: &mut Threads,
        origin: Origin,
        other: ThreadId,
    ) -> Option<ThreadId> {
        if self.query.idle_only || !origin.is_in(&self.query.window) {
            return None;
        }
        let mut tid = origin.tid;
        // A thread that has ended, and still runs, has lost its tid.
        if tid == -1
            && let Some(cpu) = self.cpus.get(&origin.cpu)
            && let Occupant::Thread { tid: running, .. } = cpu.occupant
        {
            tid = running;
        }
        let actor = threads.find(origin.pid, tid);
        for id in [actor, other] {
            if self
                .query
                .admits(&threads[id], self.by_thread.of(id).priority)
            {
                return Some(actor);
            }
        }
        None
    }

    fn into_history(self, threads: Threads) -> History {
        let mut totals = Vec::new();
        for (id, timed) in self.by_thread.into_entries() {
            if timed.totals.runs.count > 0 {
                totals.push((id, timed.totals));
            }
        }
        let mut idle = BTreeMap::new();
        for (number, cpu) in self.cpus {
            if self.query.window.admits_cpu(number) {
                let time = IdleTime {
                    runs: cpu.idle.totals.runs,
                    by_stack: cpu.idle_by_stack,
                };
                idle.insert(number, time);
            }
        }
        History {
            threads,
            totals,
            idle,
            length: self
                .last_switch
                .saturating_sub(self.first_switch.unwrap_or(0)),
            unknown: self.unknown,
        }
    }
}

impl<L: Listener> Follower for TurnTimer<'_, L> {
    type Event = Event;

    fn event(
        &mut self,
        world: &mut World,
        origin: Origin,
        event: Event,
        stack: &[FrameId],
    ) -> io::Result<()> {
        let threads = &mut world.threads;
        match event {
            Event::Switch(switch) => self.switch(world, origin, &switch, stack)?,
            Event::Wakeup(task) => {
                let woken = task.find_in(threads);
                self.by_thread.of(woken).ready.get_or_insert(origin.time);
                if let Some(waker) = self.shown_actor(threads, origin, woken) {
                    self.listener
                        .wakeup(origin, &threads[waker], &threads[woken])?;
                }
            }
            Event::Migration { task, from, to } => {
                let moved = task.find_in(threads);
                let timed = self.by_thread.of(moved);
                timed.migrated = Some(origin.time);
                if self.span.contains(&origin.time) {
                    timed.totals.migrations += 1;
                }
                if let Some(mover) = self.shown_actor(threads, origin, moved) {
                    self.listener.migration(
                        origin,
                        &threads[mover],
                        &threads[moved],
                        [from, to],
                    )?;
                }
            }
            Event::Runtime { .. } => {}
        }
        Ok(())
    }

    fn lost(&mut self, _: &World, origin: Origin, count: u64) -> io::Result<()> {
        let cpu = self.cpus.entry(origin.cpu).or_default();
        cpu.occupant = Occupant::Unknown;
        cpu.left_idle_by = None;
        if self.span.contains(&origin.time) {
            self.listener.lost(origin, count)?;
        }
        Ok(())
    }
}
