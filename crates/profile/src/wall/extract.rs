//! The workers' half of a conversion: from another recorder's records to a ledger's steps.

use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::attr::{
    SW_CONTEXT_SWITCHES, SW_CPU_CLOCK, SW_TASK_CLOCK, TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use perfdata::sample::marker;
use perfdata::wall::{Role, State};
use perfdata::{Body, CpuMode, Event, EventAttr, Header, Sample, SampleId, SampleType, Sink};
use tracefmt::Tracepoint;

use super::cause::{Clue, Facts};
use super::step::{Place, Source, Step};
use crate::catalog::FrameId;
use crate::engine::{Batch, Extractor, Visit};
use crate::input::tracepoints;
use crate::resolver::Resolver;

/// With this many, a chain still fits into a record.
const MOST_FRAMES: usize = 7000;

/// What the samples of one event say.
pub(super) enum EventUse {
    None,
    Running,
    /// `sched_switch` also has the state.
    Switch {
        tracepoint: Option<Arc<Tracepoint>>,
    },
    Wakeup {
        tracepoint: Arc<Tracepoint>,
    },
}

impl EventUse {
    /// By event. Of several that say the same, one is used.
    pub fn of_events(header: &Header) -> Vec<EventUse> {
        let formats = tracepoints(header).ok().flatten();
        let tracepoint_of = |attr: &EventAttr| match &formats {
            Some(formats) if attr.kind == TYPE_TRACEPOINT => formats.get(attr.config).cloned(),
            _ => None,
        };
        let attrs = || header.events.iter().map(|event| &event.attr);
        let names: Vec<String> = attrs()
            .filter_map(tracepoint_of)
            .map(|it| it.name())
            .collect();
        let has = |name: &str| names.iter().any(|known| known == name);
        let clock = attrs().find_map(clock_of);

        let mut uses = Vec::new();
        for attr in attrs() {
            let is_switch = attr.kind == TYPE_SOFTWARE && attr.config == SW_CONTEXT_SWITCHES;
            uses.push(match tracepoint_of(attr) {
                Some(tracepoint) => match tracepoint.name().as_str() {
                    "sched:sched_switch" => EventUse::Switch {
                        tracepoint: Some(tracepoint),
                    },
                    "sched:sched_waking" => EventUse::Wakeup { tracepoint },
                    "sched:sched_wakeup" if !has("sched:sched_waking") => {
                        EventUse::Wakeup { tracepoint }
                    }
                    _ => EventUse::None,
                },
                None if is_switch && !has("sched:sched_switch") => {
                    EventUse::Switch { tracepoint: None }
                }
                None if clock.is_some() && clock_of(attr) == clock => EventUse::Running,
                None => EventUse::None,
            });
        }
        uses
    }
}

/// For an event that counts time on a CPU: what is the same for it on each type of core.
fn clock_of(attr: &EventAttr) -> Option<(u32, u32)> {
    const CYCLES: u32 = 0;
    const REFERENCE_CYCLES: u32 = 9;
    let config = attr.config as u32;
    let is_clock = match attr.kind {
        TYPE_HARDWARE => matches!(config, CYCLES | REFERENCE_CYCLES),
        TYPE_SOFTWARE => matches!(attr.config, SW_CPU_CLOCK | SW_TASK_CLOCK),
        _ => false,
    };
    (is_clock && Role::of(attr).is_none()).then_some((attr.kind, config))
}

/// One record.
pub(super) struct Item {
    pub at: SampleId,
    /// With the thread that it is about.
    pub step: Option<(SampleId, Step)>,
    /// In the layout of the new recording.
    pub record: Option<Vec<u8>>,
    pub ends_loss: bool,
    pub switch: Option<TracedSwitch>,
}

/// What `sched_switch` says, for a recording that has no switch records.
#[derive(Clone, Copy)]
pub(super) struct TracedSwitch {
    pub preempted: bool,
    /// The process and the thread that get the CPU. Both are 0 if it goes idle.
    pub next_pid: i32,
    pub next_tid: i32,
}

#[derive(Clone, Copy)]
struct KnownFrame {
    mode: CpuMode,
    clue: Clue,
}

pub(super) struct Items<'a> {
    uses: &'a [EventUse],
    /// The first of the new recording.
    event: &'a Event,
    frames: HashMap<FrameId, KnownFrame>,
}

impl<'a> Items<'a> {
    pub fn new(uses: &'a [EventUse], event: &'a Event) -> Items<'a> {
        Items {
            uses,
            event,
            frames: HashMap::new(),
        }
    }

    /// The sample's stack as a call chain, and the clue of each address in it.
    fn chain(&mut self, visit: &Visit, resolver: &mut Resolver) -> (Vec<u64>, Vec<Clue>) {
        let sample = visit.sample;
        let mut stack = Vec::new();
        resolver.stack(sample, MOST_FRAMES, |address, frame| {
            stack.push((address, frame));
        });
        if stack.is_empty() {
            stack.push((sample.ip, resolver.frame(sample.mode, sample.ip)));
        }
        let fields = resolver.session.header.events[visit.event].attr.sample_type;
        let is_unwound_here = fields.contains(SampleType::STACK_USER);

        let mut chain = Vec::new();
        let mut clues = Vec::new();
        let mut mode = None;
        for (address, frame) in stack {
            let known = self.frame(frame, resolver);
            let starts_part = mode.replace(known.mode) != Some(known.mode);
            if starts_part {
                chain.push(marker_of(known.mode));
            }
            // The unwinder gives a caller by an address inside its call.
            let is_inside_call = is_unwound_here && known.mode == CpuMode::User && !starts_part;
            chain.push(address.wrapping_add(is_inside_call.into()));
            clues.push(known.clue);
        }
        (chain, clues)
    }

    fn frame(&mut self, id: FrameId, resolver: &Resolver) -> KnownFrame {
        *self.frames.entry(id).or_insert_with(|| {
            let catalog = resolver.session.catalog();
            let frame = catalog.frame(id);
            let clue = match catalog.symbol_of(frame) {
                Some(symbol) if frame.mode == CpuMode::Kernel => {
                    let arch = resolver.session.header.features.arch();
                    Clue::of_kernel_function(&symbol.raw_name, arch)
                }
                Some(symbol) => Clue::of_user_function(&symbol.raw_name),
                None => Clue::None,
            };
            KnownFrame {
                mode: frame.mode,
                clue,
            }
        })
    }

    fn running_place(&mut self, visit: &Visit, resolver: &mut Resolver) -> Arc<Place> {
        let (chain, _) = self.chain(visit, resolver);
        Place::running(visit.sample.mode, visit.sample.ip, chain)
    }

    fn traced_switch(&self, visit: &Visit, resolver: &Resolver) -> Option<TracedSwitch> {
        // The bits above these stand for preemption, and differ between kernels.
        const ANY_SLEEP: u64 = 0xff;
        let EventUse::Switch {
            tracepoint: Some(tracepoint),
        } = &self.uses[visit.event]
        else {
            return None;
        };
        let next_tid = field(tracepoint, "next_pid", visit.sample)? as i32;
        Some(TracedSwitch {
            preempted: field(tracepoint, "prev_state", visit.sample)? & ANY_SLEEP == 0,
            next_pid: resolver.timeline.process_of(next_tid).unwrap_or(next_tid),
            next_tid,
        })
    }

    fn step(&mut self, visit: &Visit, resolver: &mut Resolver) -> Option<(SampleId, Step)> {
        let sample = visit.sample;
        let at = sample.sample_id();
        match &self.uses[visit.event] {
            EventUse::None => None,
            EventUse::Running => Some((at, Step::Sampled(self.running_place(visit, resolver)))),
            EventUse::Switch { tracepoint } => {
                let bits = tracepoint.as_ref();
                let bits = bits.and_then(|it| field(it, "prev_state", sample));
                let facts = Facts {
                    state: bits.map(state_of),
                    ..Facts::default()
                };
                let (chain, clues) = self.chain(visit, resolver);
                let mut clues = clues.into_iter();
                let arch = resolver.session.header.features.arch();
                let next_clue = |_, _| clues.next().unwrap_or_default();
                let place = Place::waiting(chain, arch, next_clue, |_| facts)?;
                Some((at, Step::Leaving(place)))
            }
            EventUse::Wakeup { tracepoint } => {
                let woken = SampleId {
                    tid: field(tracepoint, "pid", sample)? as i32,
                    cpu: -1,
                    ..at
                };
                let flags = field(tracepoint, "common_flags", sample)?;
                let source = Source::of_wakeup(sample.pid, sample.tid, flags);
                let place = self.running_place(visit, resolver);
                Some((woken, Step::Woken(source, Some(place))))
            }
        }
    }
}

impl Extractor for Items<'_> {
    type Item = Item;

    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver, batch: &mut Batch<Item>) {
        batch.push(Item {
            at: visit.sample.sample_id(),
            step: self.step(visit, resolver),
            record: None,
            ends_loss: false,
            switch: self.traced_switch(visit, resolver),
        });
    }

    fn other_record(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Item>) {
        let Some(body) = Body::parse(visit.record) else {
            return;
        };
        let mut at = visit.sample.sample_id();
        at.id = self.event.ids[0];
        if at.time == u64::MAX {
            at.time = 0;
        }

        let mut record = None;
        if !matches!(
            body,
            Body::Switch(_) | Body::Throttle { .. } | Body::DeferredChain { .. } | Body::Other
        ) {
            let mut sink = Sink::new(record.insert(Vec::new()), visit.record.endian);
            body.encode(&mut sink, &self.event.attr, &at);
        }
        batch.push(Item {
            at,
            step: Step::of_record(&body, at),
            record,
            ends_loss: matches!(body, Body::Lost { .. }),
            switch: None,
        });
    }
}

fn field(tracepoint: &Tracepoint, name: &str, sample: &Sample) -> Option<u64> {
    let format = &tracepoint.format;
    format.integer_field(name, sample.raw, tracepoint.layout)
}

fn marker_of(mode: CpuMode) -> u64 {
    match mode {
        CpuMode::Kernel => marker::KERNEL,
        CpuMode::GuestKernel => marker::GUEST_KERNEL,
        CpuMode::GuestUser => marker::GUEST_USER,
        CpuMode::Hypervisor => marker::HYPERVISOR,
        CpuMode::User | CpuMode::Unknown => marker::USER,
    }
}

/// Of `prev_state`. Before Linux 4.14, an idle kernel thread has one more bit beside `D`.
fn state_of(bits: u64) -> State {
    const UNINTERRUPTIBLE: u64 = 2;
    const NO_LOAD: u64 = 0x400;
    if bits & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE {
        State::Uninterruptible
    } else {
        State::Sleeping
    }
}
