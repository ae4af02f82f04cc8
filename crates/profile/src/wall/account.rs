//! What one thread has done since it was last settled, and the spans that this comes to.

use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::wall::{Activity, Kind, Reason, State, Waker};

use super::cause::Cause;
use super::pools::{Class, Lengths, PATIENCE, Pools, Share, Witness};
use super::step::{Place, Rules, Source, Span};

/// What all threads of a ledger share.
#[derive(Default)]
pub(super) struct Books {
    pub rules: Rules,
    /// The state in which threads were seen to wait, by [`Place::kernel_path`].
    pub states: HashMap<u64, State>,
    /// Of the current slice.
    pub spans: Vec<Span>,
    pub slice_start: u64,
    /// Up to this time, a lack of samples says nothing about where a thread ran.
    pub samples_lacking_until: u64,
}

/// How a thread came to be without a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Departure {
    Blocked,
    Preempted,
    New,
}

#[derive(Clone)]
pub(super) struct Wake {
    pub time: u64,
    pub source: Source,
    pub place: Option<Arc<Place>>,
}

#[derive(Clone)]
pub(super) struct Wait {
    pub departure: Departure,
    pub start: u64,
    /// Where the thread last ran.
    pub cpu: i32,
    pub place: Option<Arc<Place>>,
    pub wake: Option<Wake>,
}

/// A wait, or a part of a long one.
struct Piece {
    wait: Wait,
    from: u64,
    until: u64,
    /// When the thread became runnable, if that is known.
    runnable_from: Option<u64>,
    ends_wait: bool,
    is_deducted: bool,
}

struct CpuSample {
    time: u64,
    cpu: i32,
    place: Arc<Place>,
}

#[derive(Default)]
pub(super) struct Account {
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    /// Time on a CPU that no sample stands for yet, and when that began.
    ran: u64,
    ran_since: u64,
    samples: Vec<CpuSample>,
    last_sampled: Option<Arc<Place>>,
    pieces: Vec<Piece>,
    pools: Pools,
}

impl Account {
    pub fn new(pid: i32, tid: i32) -> Account {
        Account {
            pid,
            tid,
            ..Account::default()
        }
    }

    pub fn add_run(&mut self, from: u64, until: u64) {
        if self.ran == 0 {
            self.ran_since = from;
        }
        self.ran += until - from;
    }

    pub fn add_sample(&mut self, time: u64, place: Arc<Place>) {
        let cpu = self.cpu;
        self.samples.push(CpuSample { time, cpu, place });
    }

    pub fn add_wait(&mut self, wait: Wait, from: u64, until: u64, ends_wait: bool) {
        let runnable_from = match wait.departure {
            Departure::Blocked => wait.wake.as_ref().map(|wake| wake.time.clamp(from, until)),
            Departure::Preempted | Departure::New => Some(from),
        };
        self.pieces.push(Piece {
            wait,
            from,
            until,
            runnable_from,
            ends_wait,
            is_deducted: false,
        });
    }

    pub fn add_unknown(&self, from: u64, until: u64, books: &mut Books) {
        if !books.rules.only_off_cpu {
            let span = self.span(until, until - from, Activity::default(), None);
            books.spans.push(span);
        }
    }

    /// Makes spans of all that has a stack. With `all` also of the rest, and no stack is kept.
    pub fn settle(&mut self, now: u64, all: bool, books: &mut Books) {
        for piece in std::mem::take(&mut self.pieces) {
            self.settle_piece(piece, books);
        }
        if !books.rules.only_off_cpu {
            self.settle_running(now, all, books);
        }

        let mut pools = std::mem::take(&mut self.pools);
        let mut sums = Sums::default();
        pools.settle(now, all, |share| self.pay(&share, now, books, &mut sums));
        books.spans.append(&mut sums.spans);
        self.pools = pools;
    }

    /// Takes time on a run queue that the kernel has counted and no switch explains. It lay at the
    /// ends of the waits since the last call, between their wakeups and their switches.
    pub fn deduct_wakeup_latency(&mut self, latency: u64) {
        let pieces = self.pieces.iter_mut().rev();
        let mut ended: Vec<&mut Piece> = pieces.take_while(|piece| !piece.is_deducted).collect();
        for piece in &mut ended {
            piece.is_deducted = true;
        }
        ended.retain(|piece| piece.ends_wait && piece.runnable_from.is_none());

        // Most wakeups are quick and a few take long, so it went to those that had room for it.
        let room = |piece: &Piece| u128::from((piece.until - piece.from).min(latency));
        let all_room: u128 = ended.iter().map(|piece| room(piece)).sum();
        for piece in ended {
            let share = room(piece) * u128::from(latency) / all_room.max(1);
            piece.runnable_from = Some(piece.until - share.min(room(piece)) as u64);
        }
    }

    fn settle_piece(&mut self, piece: Piece, books: &mut Books) {
        let Piece { wait, until, .. } = piece;
        if books.rules.only_off_cpu && wait.departure != Departure::Blocked {
            return;
        }
        let runnable_from = piece.runnable_from.unwrap_or(until);
        let lengths = Lengths {
            blocked: runnable_from - piece.from,
            runnable: until - runnable_from,
        };
        if wait.departure == Departure::New {
            let activity = runnable(Kind::Woken);
            let span = self.span(until, lengths.runnable, activity, None);
            return books.spans.push(span);
        }

        let is_preempted = wait.departure == Departure::Preempted;
        let length = until - wait.start;
        let class = if is_preempted && !books.rules.has_switch_stacks {
            Class::of(true, 0)
        } else {
            Class::of(is_preempted, length)
        };
        let source = wait.wake.as_ref().map(|wake| wake.source);
        let Some(place) = wait.place else {
            return self.pools.owe(class, until, source, lengths);
        };

        let mut cause = place.cause;
        if let Some(state) = place.kernel_path.and_then(|path| books.states.get(&path)) {
            cause.state = *state;
        }
        let witness = Witness {
            time: until,
            length,
            place,
            cause,
            source,
            waker_place: wait.wake.and_then(|wake| wake.place),
        };
        let share = Share {
            is_preempted,
            source,
            lengths,
            witness: Some(&witness),
        };
        self.spans_of(&share, until, |mut span| {
            span.cpu = wait.cpu;
            if span.activity.state.is_blocked() {
                span.end = runnable_from;
            }
            books.spans.push(span);
        });
        self.pools.witness(class, witness);
    }

    fn pay(&self, share: &Share, now: u64, books: &Books, sums: &mut Sums) {
        // A stack is named by the maps of its sample's time.
        let end = match share.witness {
            Some(witness) => witness.time.max(books.slice_start),
            None => now,
        };
        self.spans_of(share, end, |mut span| {
            span.activity.is_pooled = true;
            if span.activity.woken.is_some() && end == books.slice_start {
                // The waker may have become another program.
                span.place = None;
            }
            sums.add(span);
        });
    }

    /// The blocked part, the wakeup, and the runnable part.
    fn spans_of(&self, share: &Share, end: u64, mut each: impl FnMut(Span)) {
        let place = share.witness.map(|witness| &witness.place);
        let unseen = Cause {
            state: State::Sleeping,
            reason: Reason::of(Kind::Unseen),
            is_contended: false,
        };
        let cause = share.witness.map_or(unseen, |witness| witness.cause);
        let blocked = Activity {
            state: cause.state,
            reason: cause.reason,
            waker: share.source.map(|source| source.waker),
            is_restful: cause.is_restful(),
            ..Activity::default()
        };
        let Lengths {
            blocked: blocked_length,
            runnable: runnable_length,
        } = share.lengths;
        each(self.span(end, blocked_length, blocked, place));

        if let Some(Source { waker, pid }) = share.source
            && let Waker::Thread(tid) = waker
        {
            let witness = share.witness.filter(|it| it.source == share.source);
            let place = witness.and_then(|witness| witness.waker_place.as_ref());
            let wakeup = Activity {
                woken: Some(self.tid),
                ..blocked
            };
            each(Span {
                pid,
                tid,
                ..self.span(end, blocked_length, wakeup, place)
            });
        }

        let activity = if share.is_preempted {
            runnable(Kind::Preempted)
        } else {
            Activity {
                waker: blocked.waker,
                ..runnable(Kind::Woken)
            }
        };
        each(self.span(end, runnable_length, activity, place));
    }

    /// The samples share the time that the switches have measured.
    fn settle_running(&mut self, now: u64, all: bool, books: &mut Books) {
        let running = Activity {
            state: State::Running,
            is_pooled: true,
            ..Activity::default()
        };
        let mut user_period = books.rules.user_sample_period;
        if now < books.samples_lacking_until {
            user_period = None;
        }
        let samples = std::mem::take(&mut self.samples);
        let count = samples.len();
        for (index, sample) in samples.into_iter().enumerate() {
            let length = (self.ran / (count - index) as u64).min(user_period.unwrap_or(u64::MAX));
            self.ran -= length;
            books.spans.push(Span {
                cpu: sample.cpu,
                ..self.span(sample.time, length, running, Some(&sample.place))
            });
            if !books.rules.has_switch_stacks {
                self.pools.witness(Class::of(true, 0), sample.as_witness());
            }
            self.last_sampled = Some(sample.place);
        }

        // More than chance leaves over has passed where no sample is taken.
        let is_in_kernel = user_period.is_some_and(|period| self.ran / 2 > period);
        if is_in_kernel {
            let activity = Activity {
                reason: Reason::of(Kind::Unsampled),
                ..running
            };
            books.spans.push(self.span(now, self.ran, activity, None));
            self.ran = 0;
        } else if self.ran > 0 && (all || now - self.ran_since >= PATIENCE) {
            let place = self.last_sampled.as_ref();
            books.spans.push(self.span(now, self.ran, running, place));
            self.ran = 0;
        }
        if all {
            self.last_sampled = None;
        }
    }

    fn span(&self, end: u64, length: u64, activity: Activity, place: Option<&Arc<Place>>) -> Span {
        Span {
            pid: self.pid,
            tid: self.tid,
            cpu: self.cpu,
            end,
            length,
            activity,
            place: place.cloned(),
        }
    }
}

impl CpuSample {
    /// A thread is preempted wherever it runs.
    fn as_witness(&self) -> Witness {
        Witness {
            time: self.time,
            length: 1,
            place: self.place.clone(),
            cause: Cause::default(),
            source: None,
            waker_place: None,
        }
    }
}

fn runnable(kind: Kind) -> Activity {
    Activity {
        state: State::Runnable,
        reason: Reason::of(kind),
        ..Activity::default()
    }
}

/// Spans, of which those that differ only in their times are one.
#[derive(Default)]
struct Sums {
    spans: Vec<Span>,
    indices: HashMap<(Activity, Option<Arc<Place>>), usize>,
}

impl Sums {
    fn add(&mut self, span: Span) {
        if span.length == 0 {
            return;
        }
        let next = self.spans.len();
        let key = (span.activity, span.place.clone());
        let index = *self.indices.entry(key).or_insert(next);
        match self.spans.get_mut(index) {
            Some(sum) => {
                sum.length += span.length;
                sum.end = sum.end.max(span.end);
            }
            None => self.spans.push(span),
        }
    }
}
