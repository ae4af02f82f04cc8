//! The clock thread: which threads are watched, and when each is due for a sample.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bstr::BString;
use perfdata::{AttrFlags, EventAttr};
use sys::procfs::{self, Mapping};
use sys::thread_stat::{CLOCK_TICK, ProgramLayout, StatFile, ThreadStat, ThreadState};

use super::discovery::{Discovery, Newcomer};
use super::records::Encoder;
use super::snapshot::{Contents, Outcome, Request, Snapshot};
use super::tracers::{Answer, Tracers};
use super::{Shared, Shortfall, event};
use crate::error::IoContext;
use crate::target::Thread;
use crate::{Result, Tasks};

/// However low the rate, the end of the recording is noticed this soon.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// A thread catches up on at most this many samples. More would charge its present code with time
/// that went elsewhere long ago.
const MAX_SAMPLES_OWED: u32 = 8;
/// Reading maps takes under a microsecond for each, while a thread is stopped. With this pause for
/// each, an ordinary process has its maps read for every sample, and a huge one is not held up.
const PAUSE_PER_MAPPING: Duration = Duration::from_micros(10);

struct WatchedThread {
    stat: Arc<StatFile>,
    /// As the records have it.
    name: BString,
    /// The CPU time that its samples so far stand for.
    sampled_time: Duration,
    /// As of the last look.
    cpu_time: Duration,
    /// A tracer has it.
    is_in_flight: bool,
}

struct WatchedProcess {
    parent: i32,
    /// As the records have them.
    layout: ProgramLayout,
    mappings: HashSet<Mapping>,
    maps_expire: Instant,
}

pub(super) struct Watcher {
    period: Duration,
    is_enabled: Arc<AtomicBool>,
    threads: BTreeMap<Thread, WatchedThread>,
    processes: BTreeMap<i32, WatchedProcess>,
    /// `None` where new threads and children are not wanted.
    discovery: Option<Discovery>,
    tracers: Tracers,
    encoder: Encoder,
    shortfall: Shortfall,
}

impl Watcher {
    pub fn new(
        attr: &EventAttr,
        tasks: &Tasks,
        threads: &[Thread],
        workload: Option<i32>,
        is_enabled: Arc<AtomicBool>,
    ) -> Result<Watcher> {
        let mut watcher = Watcher {
            period: event::period(attr),
            is_enabled,
            threads: BTreeMap::new(),
            processes: BTreeMap::new(),
            discovery: None,
            tracers: Tracers::new(Contents::of(attr), workload),
            encoder: Encoder::new(attr),
            shortfall: Shortfall::default(),
        };
        for &thread in threads {
            watcher.watch_existing(thread)?;
        }

        if attr.flags.contains(AttrFlags::INHERIT) {
            let mut known: Vec<i32> = threads.iter().map(|thread| thread.tid).collect();
            // The other threads of their processes were not asked for.
            if matches!(tasks, Tasks::Threads(_)) {
                known.extend(
                    watcher
                        .processes
                        .keys()
                        .flat_map(|&pid| procfs::threads(pid)),
                );
            }
            watcher.discovery = Some(Discovery::new(known));
        }
        Ok(watcher)
    }

    fn watch_existing(&mut self, thread: Thread) -> Result<()> {
        let Some(status) = procfs::status(thread.tid) else {
            return Ok(());
        };
        let file = match StatFile::open(thread.pid, thread.tid) {
            Err(_) if !procfs::is_running(thread.tid) => return Ok(()),
            other => other.context(|| format!("cannot watch thread {}", thread.tid))?,
        };
        if let Some(stat) = file.read() {
            self.watch(thread, file, status.parent, stat.layout, stat.cpu_time);
        }
        Ok(())
    }

    fn watch_newcomer(&mut self, Newcomer { thread, parent }: Newcomer) {
        let Ok(file) = StatFile::open(thread.pid, thread.tid) else {
            return;
        };
        // A child starts with its parent's program.
        let layout = self.processes.get(&parent).map(|parent| parent.layout);
        self.encoder.fork(thread, parent);
        self.watch(
            thread,
            file,
            parent,
            layout.unwrap_or_default(),
            Duration::ZERO,
        );
    }

    /// `parent` and `layout` matter only for the first thread of a process.
    fn watch(
        &mut self,
        thread: Thread,
        stat: StatFile,
        parent: i32,
        layout: ProgramLayout,
        sampled_time: Duration,
    ) {
        self.processes.entry(thread.pid).or_insert(WatchedProcess {
            parent,
            layout,
            mappings: HashSet::new(),
            maps_expire: Instant::now(),
        });
        let watched = WatchedThread {
            stat: Arc::new(stat),
            name: BString::default(),
            sampled_time,
            cpu_time: sampled_time,
            is_in_flight: false,
        };
        self.threads.insert(thread, watched);
    }

    pub fn run(mut self, shared: &Shared) -> Shortfall {
        let mut next_tick = Instant::now();
        while !shared.must_stop.load(Relaxed) {
            let now = Instant::now();
            if now >= next_tick {
                self.tick();
                // With thousands of threads, looking at them all takes at most half of a core.
                next_tick = (next_tick + self.period).max(now + 2 * now.elapsed());
            }
            let deadline = next_tick.min(now + LONGEST_SLEEP);
            while let Some(answer) = self.tracers.next_answer(deadline) {
                self.receive(answer);
            }
            self.encoder.flush(&mut shared.records());
            shared
                .all_tasks_ended
                .store(self.threads.is_empty(), Relaxed);
        }

        self.encoder.report_losses(Thread { pid: -1, tid: -1 });
        self.encoder.flush(&mut shared.records());
        self.shortfall
    }

    fn tick(&mut self) {
        if let Some(discovery) = &mut self.discovery
            && discovery.is_due()
        {
            for newcomer in discovery.newcomers(self.processes.keys().copied().collect()) {
                self.watch_newcomer(newcomer);
            }
        }
        let threads: Vec<Thread> = self.threads.keys().copied().collect();
        for thread in threads {
            self.look_at(thread);
        }
    }

    fn look_at(&mut self, thread: Thread) {
        let Some(watched) = self.threads.get_mut(&thread) else {
            return;
        };
        if watched.is_in_flight {
            return;
        }
        let Some(stat) = watched.stat.read() else {
            return self.forget(thread);
        };
        if stat.state == ThreadState::Ended {
            if !watched.may_be_revived(thread) {
                self.forget(thread);
            }
            return;
        }
        // Another thread has called `exec`, and has brought its own CPU time to this id.
        if stat.cpu_time < watched.cpu_time {
            watched.sampled_time = stat.cpu_time;
        }
        watched.cpu_time = stat.cpu_time;
        watched.note_name(thread, &stat, &mut self.encoder);
        if !self.is_enabled.load(Relaxed) {
            watched.sampled_time = stat.cpu_time;
            return;
        }

        let most_owed = self.period * MAX_SAMPLES_OWED + 2 * CLOCK_TICK;
        while stat.cpu_time > watched.sampled_time + most_owed {
            watched.sampled_time += self.period;
            self.shortfall.unobserved += 1;
        }
        // A runnable thread may only be waiting for a CPU. It gets no more samples than its CPU
        // time calls for, of which /proc hides up to two ticks.
        let is_due = watched.sampled_time < stat.cpu_time + 2 * CLOCK_TICK;
        if stat.state != ThreadState::Runnable || !is_due {
            return;
        }

        let process = &self.processes[&thread.pid];
        let maps_are_fresh = Instant::now() < process.maps_expire;
        watched.is_in_flight = self.tracers.submit(Request {
            thread,
            stat: watched.stat.clone(),
            maps_known_for: maps_are_fresh.then_some(process.layout),
        });
    }

    fn forget(&mut self, thread: Thread) {
        self.threads.remove(&thread);
        self.encoder
            .exit(thread, self.processes[&thread.pid].parent);
        let first_of_process = Thread { tid: 0, ..thread };
        let next = self.threads.range(first_of_process..).next();
        if next.is_none_or(|(other, _)| other.pid != thread.pid) {
            self.processes.remove(&thread.pid);
        }
    }

    fn receive(&mut self, answer: Answer) {
        let Some(watched) = self.threads.get_mut(&answer.thread) else {
            return;
        };
        watched.is_in_flight = false;
        match answer.outcome {
            Outcome::Missed => {}
            Outcome::Untraceable => {
                watched.sampled_time += self.period;
                self.shortfall.untraceable += 1;
            }
            Outcome::Taken(snapshot) => {
                watched.sampled_time += self.period;
                self.record(answer.thread, *snapshot);
            }
        }
    }

    /// Brings the records up to date with the snapshot, and then adds its sample.
    fn record(&mut self, thread: Thread, mut snapshot: Snapshot) {
        let Some(process) = self.processes.get_mut(&thread.pid) else {
            return;
        };
        if process.layout != snapshot.stat.layout {
            process.layout = snapshot.stat.layout;
            process.mappings.clear();
            let main = Thread {
                tid: thread.pid,
                ..thread
            };
            let name = match self.threads.get(&main) {
                Some(watched) if main != thread => &watched.name,
                _ => &snapshot.stat.name,
            };
            self.encoder.comm(main, name, true);
        }
        if let Some(mappings) = snapshot.mappings.take() {
            process.note_mappings(thread, mappings, &mut self.encoder);
        }
        if let Some(watched) = self.threads.get_mut(&thread) {
            watched.note_name(thread, &snapshot.stat, &mut self.encoder);
        }
        self.encoder.sample(thread, &snapshot, self.period);
    }
}

impl WatchedThread {
    /// For a thread that was found ended. A main thread stays until its process ends, and its id
    /// passes to any other thread that calls `exec`.
    fn may_be_revived(&self, thread: Thread) -> bool {
        if thread.tid != thread.pid {
            return false;
        }
        if procfs::threads(thread.pid).len() > 1 {
            return true;
        }
        // That may have happened since the first look.
        let stat = self.stat.read();
        stat.is_some_and(|stat| stat.state != ThreadState::Ended)
    }

    fn note_name(&mut self, thread: Thread, stat: &ThreadStat, encoder: &mut Encoder) {
        if self.name != stat.name {
            self.name = stat.name.clone();
            encoder.comm(thread, &self.name, false);
        }
    }
}

impl WatchedProcess {
    fn note_mappings(&mut self, thread: Thread, mut mappings: Vec<Mapping>, encoder: &mut Encoder) {
        self.maps_expire = Instant::now() + PAUSE_PER_MAPPING * mappings.len() as u32;
        // Heaps and stacks change all the time, and name nothing.
        mappings.retain(|mapping| mapping.executable || mapping.inode != 0);
        let new = mappings.iter().filter(|it| !self.mappings.contains(it));
        encoder.mappings(thread, new);
        self.mappings = mappings.into_iter().collect();
    }
}
