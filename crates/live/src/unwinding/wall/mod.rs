//! `--wall` and `--off-cpu`: the last step on the unwinding thread, which gives a
//! [`profile::wall::Ledger`] the batches and hands on what that makes of them.

mod clues;
mod kernel_stacks;
mod roster;
mod sleeper;

use std::sync::Arc;

use base::{Arch, Endian};
use hashbrown::HashSet;
use perfdata::sample::{Registers, marker};
use perfdata::wall::{Kind, Role, State, Waker};
use perfdata::{
    Body, Comm, Event, Events, Record, RecordKind, Records, Sample, SampleId, SamplePlan,
    SampleType, Sink,
};
use profile::SleepingThread;
use profile::wall::{Clue, Facts, Ledger, Place, Rules, Source, Step, call_in};
use record::event::WallPart;
use record::sampling::{Pulse, WallEvents, WallLevel};
use symbols::user::RuntimeFunction;

use self::clues::{Clues, joined_thread};
use self::roster::{Look, Need, Roster};
use self::sleeper::Sight;
use super::stacks::Stacks;

const MILLISECOND: u64 = 1_000_000;
const SLICE: u64 = 100 * MILLISECOND;
/// Looking at sleeping threads takes at most this long after a batch, and half of the time in all.
const LONGEST_LOOKING: u64 = 20 * MILLISECOND;
/// See [`Roster::shortest_read`].
const SHORTEST_READ_BESIDE_STACKS: u64 = 4 * MILLISECOND;
/// The other threads that have run are read at the end of the slice.
const QUEUE_TIMES_A_BATCH: usize = 16;
/// Past this, wakers that are not followed are named anew.
const MOST_STRANGERS: usize = 16 << 10;

pub(super) struct Accounting {
    setup: WallEvents,
    /// As the batches have them, once they are unwound.
    events: Events,
    plans: Vec<SamplePlan>,
    /// The one that the spans are samples of.
    written: Event,
    ledger: Ledger,
    roster: Roster,
    clues: Clues,
    /// Wakers that are not followed, and that a record has named.
    strangers: HashSet<i32>,
    last_pulse: Pulse,
    last_look: u64,
    slice_end: u64,
    stack_copy: Vec<u8>,
}

impl Accounting {
    pub fn new(setup: WallEvents, events: Events, arch: Option<Arch>) -> Accounting {
        let level = setup.wall.level;
        let running = setup
            .parts
            .iter()
            .position(|&it| it == Some(WallPart::Running));
        let rules = Rules {
            only_off_cpu: setup.wall.role == Role::OffCpu,
            has_switch_stacks: level >= WallLevel::Stacks,
            has_all_wakeups: level == WallLevel::Wakers,
            user_sample_period: running.and_then(|index| events[index].attr.user_clock_period()),
        };
        let event_of = |role| {
            let mut all = setup.written.iter();
            all.find(|event| Role::of(&event.attr) == Some(role))
                .cloned()
        };
        let written = event_of(setup.wall.role).expect("the role has its event");
        let wakeups = event_of(Role::Wakeups);

        let mut accounting = Accounting {
            ledger: Ledger::new(rules, written.clone(), wakeups, Endian::NATIVE),
            written,
            plans: (events
                .iter()
                .map(|it| SamplePlan::new(&it.attr, SampleType::all())))
            .collect(),
            events,
            roster: Roster::default(),
            clues: Clues::new(arch, rules.has_switch_stacks),
            strangers: HashSet::new(),
            last_pulse: Pulse {
                is_enabled: setup.starts_itself,
                ..Pulse::default()
            },
            last_look: 0,
            slice_end: 0,
            stack_copy: vec![0; sleeper::STACK_SIZE],
            setup,
        };
        if rules.has_switch_stacks {
            accounting.roster.shortest_read = SHORTEST_READ_BESIDE_STACKS;
        }
        accounting
            .ledger
            .set_paused(0, !accounting.setup.starts_itself);
        for thread in std::mem::take(&mut accounting.setup.threads) {
            accounting.step(about(thread.pid, thread.tid, 0), Step::Exists);
        }
        accounting
    }

    /// Replaces the unwound records of a batch by those that are ready for the sink.
    pub fn convert(&mut self, records: &mut Vec<u8>, pulse: Option<Pulse>, stacks: &mut Stacks) {
        for (_, record) in Records::new(records, Endian::NATIVE) {
            let event = self.events.index_of(&record).unwrap_or(0);
            if record.kind == RecordKind::SAMPLE {
                self.take_sample(&record, event, stacks);
            } else {
                self.take_other_record(&record, self.setup.parts[event]);
            }
        }
        if let Some(pulse) = pulse {
            self.take_pulse(pulse, stacks);
        }
        *records = self.ledger.take();
    }

    /// The next samples go to a file that has none of the records so far.
    pub fn start_new_file(&mut self) {
        self.strangers.clear();
        self.ledger.forget_runtime_stacks();
        self.roster.want_all();
    }

    fn now(&self) -> u64 {
        sys::process::nanoseconds(self.setup.clock)
    }

    fn step(&mut self, at: SampleId, step: Step) {
        self.roster.see(at, &step);
        self.ledger.add(at, step);
    }

    fn take_sample(&mut self, record: &Record, event: usize, stacks: &Stacks) {
        let Some(part) = self.setup.parts[event] else {
            return self
                .ledger
                .pass(self.events.sample_time(record), record.bytes);
        };
        let Some(sample) = self.plans[event].decode(record) else {
            return;
        };
        let at = SampleId {
            cpu: sample.cpu,
            ..about(sample.pid, sample.tid, sample.time)
        };
        match part {
            WallPart::Running => self.step(at, Step::Sampled(running_place(&sample))),
            WallPart::SwitchStacks => {
                if let Some(place) = self.place_of_switch(&sample, stacks) {
                    let path = place.kernel_path;
                    let is_known = path.is_none_or(|path| self.ledger.knows_state(path));
                    self.roster.note_stack(at, is_known);
                    self.step(at, Step::Leaving(place));
                }
            }
            WallPart::Wakeups | WallPart::WakerStacks => self.take_wakeup(&sample, part),
            WallPart::Switches | WallPart::Tracking => {}
        }
    }

    fn place_of_switch(&mut self, sample: &Sample, stacks: &Stacks) -> Option<Arc<Place>> {
        let arch = self.clues.arch;
        let find_facts = |clues: &[Clue]| {
            let mut facts = Facts::default();
            let call = call_in(clues).zip(arch);
            if let Some((call, arch)) = call
                && let Some(arguments) = arguments_in(&sample.user_registers, arch)
            {
                facts.arguments = Some(arguments);
                let name = base::syscall::name(arch, call.into()).unwrap_or_default();
                let joined = joined_thread(name, arguments);
                if joined.is_some_and(|tid| self.roster.process_of(tid) == Some(sample.pid)) {
                    facts.subject = Some(Kind::Child);
                }
            }
            facts
        };
        let clue_at = |mode, address| self.clues.at(stacks.unwinder(), sample.pid, mode, address);
        Place::waiting(sample.callchain.iter().collect(), arch, clue_at, find_facts)
    }

    fn take_wakeup(&mut self, sample: &Sample, part: WallPart) {
        let Some((woken, flags)) = self.setup.wakeup(sample.raw) else {
            return;
        };
        let Some(pid) = self.roster.process_of(woken) else {
            return;
        };
        let source = Source::of_wakeup(sample.pid, sample.tid, flags);
        let mut place = None;
        if let Waker::Thread(tid) = source.waker {
            if self.roster.process_of(tid).is_none() {
                self.name_stranger(about(sample.pid, tid, sample.time));
            } else if part == WallPart::WakerStacks {
                place = Some(running_place(sample));
            }
        }
        self.step(about(pid, woken, sample.time), Step::Woken(source, place));
    }

    fn name_stranger(&mut self, at: SampleId) {
        if self.strangers.len() >= MOST_STRANGERS {
            self.strangers.clear();
        }
        if self.strangers.insert(at.tid)
            && let Some(name) = sys::procfs::thread_name(at.tid)
        {
            let comm = Body::Comm(Comm {
                pid: at.pid,
                tid: at.tid,
                name: &name,
                exec: false,
            });
            let mut record = Vec::new();
            let mut sink = Sink::new(&mut record, Endian::NATIVE);
            let id = SampleId {
                id: self.written.ids[0],
                ..at
            };
            comm.encode(&mut sink, &self.written.attr, &id);
            self.ledger.pass(at.time, &record);
        }
    }

    fn take_other_record(&mut self, record: &Record, part: Option<WallPart>) {
        let at = self.events.sample_id(record);
        let body = Body::parse(record).unwrap_or(Body::Other);
        let is_followed = match body {
            Body::Switch(_) => part == Some(WallPart::Switches),
            Body::Fork(_) => self.setup.follows_children,
            _ => true,
        };
        if is_followed && let Some((subject, step)) = Step::of_record(&body, at) {
            self.step(subject, step);
        }

        match (body, part) {
            (Body::Switch(_), Some(WallPart::Switches)) => return,
            // A lost stack is one more that was thinned out.
            (Body::Lost { .. }, Some(part)) if part.copies_stacks() => {
                return self.ledger.lose_samples(at.time);
            }
            (Body::Mmap(map), _) if RuntimeFunction::has_address(map.start) => {
                self.clues.add_runtime_function(map.start, map.path);
            }
            (Body::Lost { .. }, Some(_)) => self.lose(at.time),
            _ => {}
        }
        self.ledger.pass(at.time, record.bytes);
    }

    /// The ledger has not passed the last pulse, before which the rings still had room.
    fn lose(&mut self, until: u64) {
        self.ledger.lose(self.last_pulse.start.min(until), until);
        self.roster.want_all();
    }

    fn take_pulse(&mut self, pulse: Pulse, stacks: &mut Stacks) {
        if pulse.may_have_lost {
            self.lose(pulse.end);
        }
        if pulse.is_enabled != self.last_pulse.is_enabled {
            self.ledger.set_paused(pulse.start, !pulse.is_enabled);
            self.roster.want_all();
        }
        let previous = std::mem::replace(&mut self.last_pulse, pulse);
        if pulse.settles {
            self.ledger.end_slice(pulse.end, true);
            return self.ledger.advance(pulse.end);
        }

        let ends_slice = pulse.start >= self.slice_end;
        if pulse.is_enabled {
            self.look_at_sleepers(stacks);
        }
        self.read_queue_times(if ends_slice {
            usize::MAX
        } else {
            QUEUE_TIMES_A_BATCH
        });
        if ends_slice {
            self.end_slice();
        }
        // A record may get its time before one pass over the rings and appear only in the next.
        self.ledger.advance(previous.start);
    }

    /// Where wakeups are not traced, only these tell a thread that sleeps from one that was woken.
    fn read_queue_times(&mut self, most: usize) {
        let wall = self.setup.wall;
        let is_needed = wall.role == Role::WallClock && wall.level < WallLevel::Wakers;
        for tid in self.roster.take_woken(most) {
            if is_needed
                && let Some(pid) = self.roster.process_of(tid)
                && let Some(total) = sys::blocked::queue_time(pid, tid)
            {
                self.step(about(pid, tid, self.now()), Step::QueueTime(total));
            }
        }
    }

    fn end_slice(&mut self) {
        let now = self.now();
        self.ledger.end_slice(now, false);
        self.slice_end = now + SLICE;
    }

    fn look_at_sleepers(&mut self, stacks: &mut Stacks) {
        let start = self.now();
        let deadline = start + start.saturating_sub(self.last_look).min(LONGEST_LOOKING);
        while let Some(look) = self.roster.next_look(start) {
            self.look_at(look, stacks);
            if self.now() >= deadline {
                break;
            }
        }
        self.last_look = self.now();
    }

    fn look_at(&mut self, look: Look, stacks: &mut Stacks) {
        let since = self.now();
        let sight = sleeper::look(look, &self.roster, &self.clues, &mut self.stack_copy);
        let mut at = about(look.pid, look.tid, self.now());
        let mut state = State::Runnable;
        let mut place = None;
        match sight {
            Sight::Gone => return self.step(at, Step::Gone),
            Sight::Runnable => {}
            Sight::Blocked {
                facts,
                stack,
                kernel_stack,
                is_forbidden,
            } => {
                stacks.forbidden_looks += u64::from(is_forbidden);
                state = facts.state.unwrap_or_default();

                let mut chain = Vec::new();
                if !kernel_stack.is_empty() {
                    chain.push(marker::KERNEL);
                    chain.extend(kernel_stack);
                }
                if let Some(stack) = stack {
                    self.add_user_chain(&mut at, stack, stacks, &mut chain);
                }
                if look.need == Need::Stack {
                    place = Some(self.place_of_sleeper(look.pid, chain, facts, stacks));
                }
            }
        }
        self.step(
            at,
            Step::Seen {
                since,
                state,
                place,
            },
        );
    }

    /// Moves the time of `at` on, if more of the thread's memory had to be read.
    fn add_user_chain(
        &mut self,
        at: &mut SampleId,
        (entry, len): (sys::blocked::Entry, usize),
        stacks: &mut Stacks,
        chain: &mut Vec<u64>,
    ) {
        let thread = SleepingThread {
            pid: at.pid,
            tid: at.tid,
            time: at.time,
            is_32_bit: sleeper::is_32_bit(&entry),
            stack_pointer: entry.stack_pointer,
            instruction_pointer: entry.instruction_pointer,
            stack: &self.stack_copy[..len],
        };
        chain.push(marker::USER);
        stacks.chain_of_sleeper(&thread, sleeper::STACK_SIZE, chain);
        for function in stacks.runtimes.take_new_functions() {
            self.clues
                .add_runtime_function(function.start, &function.path);
            let mut record = Vec::new();
            let id = SampleId {
                id: self.written.ids[0],
                ..*at
            };
            function.write(&self.written.attr, &id, &mut record);
            self.ledger.pass(at.time, &record);
        }
        if stacks.patience().is_some_and(|limit| limit.is_zero()) {
            at.time = self.now();
        }
    }

    fn place_of_sleeper(
        &mut self,
        pid: i32,
        chain: Vec<u64>,
        facts: Facts,
        stacks: &Stacks,
    ) -> Arc<Place> {
        let arch = self.clues.arch;
        let clue_at = |mode, address| self.clues.at(stacks.unwinder(), pid, mode, address);
        let place = Place::waiting(chain, arch, clue_at, |_| facts);
        place.unwrap_or_else(|| Place::without_stack(facts))
    }
}

/// Says which thread a step is about, and not where it ran.
fn about(pid: i32, tid: i32, time: u64) -> SampleId {
    SampleId {
        pid,
        tid,
        time,
        ..SampleId::ABSENT
    }
}

fn running_place(sample: &Sample) -> Arc<Place> {
    Place::running(sample.mode, sample.ip, sample.callchain.iter().collect())
}

/// The first three of a 64-bit thread's system call. The kernel leaves them in their registers.
fn arguments_in(registers: &Registers, arch: Arch) -> Option<[u64; 3]> {
    const ABI_64_BIT: u64 = 2;
    let bits = match arch {
        // DI, SI and DX.
        Arch::X86_64 if registers.abi == ABI_64_BIT => [5, 4, 3],
        Arch::Arm64 if registers.abi == ABI_64_BIT => [0, 1, 2],
        _ => return None,
    };
    let [first, second, third] = bits.map(|bit| registers.get(bit));
    Some([first?, second?, third?])
}
