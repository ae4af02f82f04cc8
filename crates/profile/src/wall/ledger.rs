//! From switches, stacks and wakeups to the samples of a wall-clock profile.

use std::collections::BTreeMap;

use base::Endian;
use hashbrown::HashMap;
use perfdata::sample::marker;
use perfdata::{CpuMode, Event, Sample, SampleId, Sink, Words};
use symbols::user::RuntimeFunction;

use super::account::Books;
use super::step::{Rules, Span, Step};
use super::thread::{Blackout, Thread};
use crate::unwind::NO_STACK;

/// A thread still switches for a while after its exit record.
const AFTER_EXIT: u64 = 10_000_000_000;
/// A loss of samples bears on the slices that end within this time.
const AFTER_LOST_SAMPLES: u64 = 200_000_000;

enum Entry {
    Step(SampleId, Step),
    Loss {
        begins: bool,
    },
    LostSamples,
    Pause(bool),
    SliceEnd {
        all: bool,
    },
    /// One that passes unchanged.
    Record(Box<[u8]>),
}

/// Accounts for the whole life of each thread that it is told of.
///
/// The recorder feeds one as it goes, and [`super::Converted`] feeds one from another recording.
/// Entries may come in any order until [`Ledger::advance`] passes them. Records come out a slice
/// of time at once, in time order. It starts in a pause.
pub struct Ledger {
    spans_event: Event,
    wakeups_event: Option<Event>,
    endian: Endian,
    queue: Vec<(u64, Entry)>,
    now: u64,
    blackout: Option<Blackout>,
    /// Blackouts for lost records may overlap.
    open_losses: usize,
    is_paused: bool,
    visible_since: u64,
    /// Ordered, so that the output is the same in every run.
    threads: BTreeMap<i32, Thread>,
    exits: HashMap<i32, u64>,
    books: Books,
    records: Vec<(u64, Box<[u8]>)>,
    output: Vec<u8>,
    /// From the start of the first span to the end of the last.
    pub times: Option<(u64, u64)>,
}

impl Ledger {
    pub fn new(rules: Rules, spans: Event, wakeups: Option<Event>, endian: Endian) -> Ledger {
        Ledger {
            spans_event: spans,
            wakeups_event: wakeups,
            endian,
            queue: Vec::new(),
            now: 0,
            blackout: Some(Blackout::Paused),
            open_losses: 0,
            is_paused: true,
            visible_since: 0,
            threads: BTreeMap::new(),
            exits: HashMap::new(),
            books: Books {
                rules,
                ..Books::default()
            },
            records: Vec::new(),
            output: Vec::new(),
            times: None,
        }
    }

    /// `at` has the thread that it is about, the time, and the CPU or -1.
    pub fn add(&mut self, at: SampleId, step: Step) {
        if at.tid > 0 {
            self.queue.push((at.time, Entry::Step(at, step)));
        }
    }

    /// A record that is to come out as it is, among the samples.
    pub fn pass(&mut self, time: u64, record: &[u8]) {
        self.queue.push((time, Entry::Record(record.into())));
    }

    /// Switches may be missing in this span of time.
    pub fn lose(&mut self, from: u64, until: u64) {
        self.queue.push((from, Entry::Loss { begins: true }));
        self.queue
            .push((until.max(from), Entry::Loss { begins: false }));
    }

    /// Stacks were lost just before this time, and no switches.
    pub fn lose_samples(&mut self, time: u64) {
        self.queue.push((time, Entry::LostSamples));
    }

    pub fn set_paused(&mut self, time: u64, is_paused: bool) {
        self.queue.push((time, Entry::Pause(is_paused)));
    }

    /// With `all`, nothing before this time is kept back.
    pub fn end_slice(&mut self, time: u64, all: bool) {
        self.queue.push((time, Entry::SliceEnd { all }));
    }

    /// Whether a thread was seen waiting on this [`super::Place::kernel_path`].
    pub fn knows_state(&self, kernel_path: u64) -> bool {
        self.books.states.contains_key(&kernel_path)
    }

    /// Python's and Java's functions are named by records, which a new file does not have.
    pub fn forget_runtime_stacks(&mut self) {
        for thread in self.threads.values_mut() {
            thread.forget_stack(|place| {
                let mut addresses = place.chain.iter().copied();
                addresses.any(RuntimeFunction::has_address)
            });
        }
    }

    /// Applies the entries up to `horizon`. One that comes later with an earlier time counts as of
    /// the horizon.
    pub fn advance(&mut self, horizon: u64) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.sort_by_key(|(time, _)| *time);
        let due = queue.partition_point(|(time, _)| *time <= horizon);
        for (time, entry) in queue.drain(..due) {
            self.now = self.now.max(time);
            match entry {
                Entry::Step(at, step) => self.apply(at, step),
                Entry::Loss { begins: true } => self.open_losses += 1,
                Entry::Loss { begins: false } => self.open_losses -= 1,
                Entry::LostSamples => {
                    self.books.samples_lacking_until = time.saturating_add(AFTER_LOST_SAMPLES);
                }
                Entry::Pause(is_paused) => self.is_paused = is_paused,
                Entry::SliceEnd { all } => self.close_slice(all),
                Entry::Record(record) => self.records.push((time, record)),
            }
            self.update_view();
        }
        self.queue = queue;
    }

    /// The records of the slices that have ended.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    fn update_view(&mut self) {
        let blackout = if self.is_paused {
            Some(Blackout::Paused)
        } else if self.open_losses > 0 {
            Some(Blackout::Lost)
        } else {
            None
        };
        if blackout != self.blackout {
            self.blackout = blackout;
            self.visible_since = self.now;
            for thread in self.threads.values_mut() {
                thread.change_view(blackout, self.now, &mut self.books);
            }
        }
    }

    fn apply(&mut self, at: SampleId, step: Step) {
        let now = self.now;
        match step {
            Step::Born => {
                self.remove(at.tid);
                self.exits.remove(&at.tid);
                self.start(at, now);
            }
            Step::Exec => self.exec(at),
            Step::Gone => return self.remove(at.tid),
            Step::Exists | Step::SwitchedIn | Step::SwitchedOut { .. } | Step::Sampled(_)
                if !self.threads.contains_key(&at.tid) && !self.exits.contains_key(&at.tid) =>
            {
                // Events that wait for an `exec` count as on from time 0. They may take a sample or
                // see a switch before the record of that `exec`.
                match self.visible_since {
                    0 => self.start(at, now),
                    since => self.start(at, since),
                }
            }
            _ => {}
        }

        let Some(thread) = self.threads.get_mut(&at.tid) else {
            return;
        };
        if at.cpu >= 0 {
            thread.account.cpu = at.cpu;
        }
        // `sched_switch` gives the process only of the thread that leaves.
        if matches!(step, Step::SwitchedOut { .. }) && at.pid > 0 {
            thread.account.pid = at.pid;
        }
        let ends = matches!(step, Step::Exit);
        thread.take(step, now, &mut self.books);
        if ends {
            thread.settle(now, true, &mut self.books);
            self.threads.remove(&at.tid);
            self.exits.insert(at.tid, now);
        }
    }

    fn start(&mut self, at: SampleId, since: u64) {
        let thread = Thread::new(at.pid, at.tid, since, self.blackout);
        self.threads.insert(at.tid, thread);
    }

    fn remove(&mut self, tid: i32) {
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.vanish(self.now, &mut self.books);
        }
    }

    fn exec(&mut self, at: SampleId) {
        // Another thread than the first has called it, and goes on under the first's tid.
        if self.exits.remove(&at.tid).is_some() {
            self.threads.retain(|_, thread| {
                let is_caller = thread.account.pid == at.pid;
                if is_caller {
                    thread.settle(self.now, true, &mut self.books);
                }
                !is_caller
            });
        }
        let Some(thread) = self.threads.get_mut(&at.tid) else {
            return self.start(at, self.now);
        };

        // The stacks so far are of the old program, so their samples have to come first.
        let first = self.books.spans.len();
        thread.take(Step::Exec, self.now, &mut self.books);
        thread.settle(self.now, true, &mut self.books);
        for span in &mut self.books.spans[first..] {
            span.end = span.end.min(self.now.saturating_sub(1));
        }
    }

    fn close_slice(&mut self, all: bool) {
        for thread in self.threads.values_mut() {
            thread.settle(self.now, all, &mut self.books);
        }
        self.exits.retain(|_, time| self.now - *time < AFTER_EXIT);

        let mut spans = std::mem::take(&mut self.books.spans);
        spans.retain(|span| span.length > 0);
        for span in &mut spans {
            span.end = span.end.max(self.books.slice_start);
        }
        spans.sort_by_key(|span| span.end);
        let mut records = std::mem::take(&mut self.records).into_iter().peekable();
        for span in &spans {
            while let Some((_, record)) = records.next_if(|(time, _)| *time <= span.end) {
                self.output.extend_from_slice(&record);
            }
            self.write(span);
        }
        for (_, record) in records {
            self.output.extend_from_slice(&record);
        }
        self.books.slice_start = self.now;
    }

    fn write(&mut self, span: &Span) {
        let event = match (span.activity.woken, &self.wakeups_event) {
            (None, _) => &self.spans_event,
            (Some(_), Some(wakeups)) => wakeups,
            (Some(_), None) => return,
        };
        let (mode, ip, chain) = match &span.place {
            Some(place) => (place.mode, place.ip, &place.chain[..]),
            None => (CpuMode::User, NO_STACK, &[marker::USER, NO_STACK][..]),
        };
        let mut chain_bytes = Vec::new();
        Sink::new(&mut chain_bytes, self.endian).words(chain.iter().copied());
        let mut sample = Sample {
            mode,
            ip,
            pid: span.pid,
            tid: span.tid,
            time: span.end,
            id: event.ids[0],
            cpu: span.cpu,
            period: span.length,
            callchain: Words::new(&chain_bytes, self.endian),
            transaction: span.activity.word(),
            ..Sample::default()
        };
        let mut sink = Sink::new(&mut self.output, self.endian);
        if !sample.encode(&mut sink, &event.attr) {
            sample.callchain = Words::default();
            sample.encode(&mut sink, &event.attr);
        }

        let start = span.end.saturating_sub(span.length);
        let (first, last) = self.times.unwrap_or((start, span.end));
        self.times = Some((first.min(start), last.max(span.end)));
    }
}
