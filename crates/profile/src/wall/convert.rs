//! A wall-clock profile of any recording that has context switches, such as one of perf.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use base::Diagnostic;
use hashbrown::HashMap;
use perfdata::wall::Role;
use perfdata::{
    AttrFlags, Compression, Event, Header, Problem, Reader, Remarks, SampleId, SampleType, Writer,
};
use symbols::{Host, Options, Recorded, Symbolizer};

use super::extract::{EventUse, Item, Items, TracedSwitch};
use super::ledger::Ledger;
use super::step::{Rules, Step};
use crate::catalog::FrameId;
use crate::engine::{Error, OrderedAnalysis, Request};
use crate::input::{Input, OpenError};
use crate::resolver::Resolver;
use crate::session::Session;

const SLICE: u64 = 100_000_000;
/// The kernel reports a loss when it is over. Its start is found if fewer items than this came
/// meanwhile.
const LOOKAHEAD: usize = 1 << 15;
/// Without a loss, a CPU's switches are one chain. Few more than one in this many may break it.
const BREAKS_ONE_IN: u64 = 10;
const WITH_STACKS: &str = "record with `ferf record --wall`, or with `perf record --switch-events \
                           -g -e cpu-clock -e context-switches/period=1/`";

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error("{} does not say when its threads waited; {WITH_STACKS}", .0.display())]
    NoSwitches(PathBuf),
    #[error(
        "{} has sched:sched_switch only for some threads or CPUs, so it does not say when their \
         waits ended; record with -a or --switch-events, or with `ferf record --wall`",
        .0.display()
    )]
    SomeSwitches(PathBuf),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Read(#[from] Error),
}

/// The profile, in a temporary file. It can be read any number of times.
pub struct Converted {
    file: File,
    name: PathBuf,
    host: Arc<dyn Host>,
    options: Options,
    recorded: Recorded,
    /// Of the original.
    remarks: Remarks,
    has_switch_stacks: bool,
}

impl Converted {
    /// Reads the whole recording. `request` gives the workers and the progress.
    pub fn new(input: Input, request: &Request) -> Result<Converted, ConvertError> {
        let name = input.name.clone();
        let header = input.reader.header();
        let uses = EventUse::of_events(header);
        if !has_switch_records(header) {
            match traced_cpus(header, &uses) {
                None => return Err(ConvertError::NoSwitches(name)),
                Some(cpus) if cpus < online_cpus(header) => {
                    return Err(ConvertError::SomeSwitches(name));
                }
                Some(_) => {}
            }
        }
        let host = input.host.clone();
        let options = input.options.clone();
        let recorded = input.recorded();
        let session = input.into_session()?;

        let no_room = |cause| {
            Error::Read(perfdata::Error {
                path: name.clone(),
                problem: Problem::Spool(cause),
            })
        };
        let file = tempfile::tempfile().map_err(no_room)?;
        let converted = convert(&session, &uses, request, &file);
        let (remarks, chain) = converted.map_err(|error| match error {
            Error::Output(cause) => no_room(cause),
            Error::Read(_) => error,
        })?;
        if chain.breaks > chain.links / BREAKS_ONE_IN {
            return Err(ConvertError::SomeSwitches(name));
        }
        Ok(Converted {
            file,
            name,
            host,
            options,
            recorded,
            remarks,
            has_switch_stacks: has_switch_stacks(&uses),
        })
    }

    /// What the profile lacks, since the original did.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        if self.has_switch_stacks {
            return Vec::new();
        }
        let name = self.name.display();
        let message = format!("{name} has no samples of switches, so its waits have no stacks");
        vec![Diagnostic::note(message).with_remedy(WITH_STACKS)]
    }

    pub fn session(&self) -> Result<Session, OpenError> {
        let rewound = self.file.try_clone().and_then(|mut file| {
            file.rewind()?;
            Ok(file)
        });
        let file = rewound.map_err(|cause| perfdata::Error {
            path: self.name.clone(),
            problem: Problem::Spool(cause),
        })?;
        let mut reader = Reader::from_file(file, &self.name)?;
        reader.add_remarks(self.remarks.clone());

        let options = self.options.clone();
        let symbolizer = Symbolizer::new(self.host.clone(), options, self.recorded.clone())?;
        let header = reader.header().clone();
        let name = self.name.clone();
        Ok(Session::new(name, header, Box::new(reader), symbolizer))
    }
}

fn has_switch_stacks(uses: &[EventUse]) -> bool {
    uses.iter().any(|it| matches!(it, EventUse::Switch { .. }))
}

/// On at most how many CPUs `sched_switch` was open. `None` where it is of no use.
fn traced_cpus(header: &Header, uses: &[EventUse]) -> Option<usize> {
    let is_traced =
        |it: &EventUse| matches!(it, EventUse::Switch { tracepoint } if tracepoint.is_some());
    let event = &header.events[uses.iter().position(is_traced)?];
    let needed = SampleType::TID | SampleType::TIME | SampleType::CPU | SampleType::RAW;
    let is_usable = event.attr.sample_type.contains(needed);
    is_usable.then_some(event.ids.len())
}

fn online_cpus(header: &Header) -> usize {
    let counts = header.features.cpu_counts();
    counts.map_or(0, |(_, online)| online as usize)
}

fn has_switch_records(header: &Header) -> bool {
    header.events.iter().any(|Event { attr, .. }| {
        attr.flags
            .contains(AttrFlags::CONTEXT_SWITCH | AttrFlags::SAMPLE_ID_ALL)
            && attr
                .sample_type
                .contains(SampleType::TID | SampleType::TIME)
    })
}

fn convert(
    session: &Session,
    uses: &[EventUse],
    request: &Request,
    file: &File,
) -> Result<(Remarks, SwitchChain), Error> {
    let header = &session.header;
    let mut like = header.events[0].attr.clone();
    like.flags |= AttrFlags::SAMPLE_ID_ALL;
    like.sample_type &= SampleType::CPU;
    like.sample_type |= SampleType::IDENTIFIER | SampleType::CALLCHAIN;
    let mut events = vec![Role::WallClock.event(&like, vec![1])];
    if uses.iter().any(|it| matches!(it, EventUse::Wakeup { .. })) {
        events.push(Role::Wakeups.event(&like, vec![2]));
    }
    for event in &mut events {
        event.attr.sample_stack_user = unwound_size(header);
    }

    let rules = Rules {
        has_switch_stacks: has_switch_stacks(uses),
        user_sample_period: user_sample_period(header, uses),
        ..Rules::default()
    };
    let ledger = Ledger::new(
        rules,
        events[0].clone(),
        events.get(1).cloned(),
        header.endian,
    );
    let compression = Compression::Zstd { level: 1 };
    let writer = file
        .try_clone()
        .and_then(|file| Writer::to_file(file, header.endian, events.clone(), compression));
    let mut feeder = Feeder {
        ledger,
        writer: writer.map_err(Error::Output)?,
        has_started: false,
        now: 0,
        slice_start: 0,
        checkpoint: 0,
        items: 0,
        last_of_cpu: HashMap::new(),
        follows_tracepoint: !has_switch_records(header),
        chain: SwitchChain::default(),
    };

    let request = Request {
        fields: Resolver::STACK_FIELDS | SampleType::RAW,
        other_records: true,
        ..request.clone()
    };
    let (_, summary) =
        session.run_ordered(&request, &mut feeder, || Items::new(uses, &events[0]))?;
    feeder.finish(header).map_err(Error::Output)?;
    Ok((summary.remarks, feeder.chain))
}

/// Chains that were unwound are judged by their marks, and not as if frame pointers had made them.
fn unwound_size(header: &Header) -> u32 {
    let sizes = header.events.iter().map(|it| it.attr.sample_stack_user);
    sizes.max().unwrap_or(0)
}

fn user_sample_period(header: &Header, uses: &[EventUse]) -> Option<u64> {
    let index = uses.iter().position(|it| matches!(it, EventUse::Running))?;
    header.events[index].attr.user_clock_period()
}

/// Whether each `sched_switch` is of the thread that the one before gave the CPU to. Where only
/// some threads were recorded, most are not.
#[derive(Default)]
struct SwitchChain {
    tid_of_cpu: HashMap<i32, i32>,
    links: u64,
    breaks: u64,
}

struct Feeder {
    ledger: Ledger,
    writer: Writer,
    has_started: bool,
    now: u64,
    slice_start: u64,
    /// The time of an item that came `LOOKAHEAD` or fewer items ago.
    checkpoint: u64,
    items: usize,
    /// The time of each CPU's last record.
    last_of_cpu: HashMap<i32, u64>,
    /// There are no switch records.
    follows_tracepoint: bool,
    chain: SwitchChain,
}

impl OrderedAnalysis for Feeder {
    type Item = Item;

    fn apply(&mut self, item: Item, _: &[FrameId]) -> io::Result<()> {
        let at = item.at;
        self.now = self.now.max(at.time);
        let previous = self.last_of_cpu.insert(at.cpu, at.time);
        if item.ends_loss {
            // Without CPUs, the record before may be of another ring.
            let start = if at.cpu >= 0 {
                previous.unwrap_or(0)
            } else {
                0
            };
            self.ledger.lose(start, at.time);
            self.chain.tid_of_cpu.remove(&at.cpu);
        }
        if let Some(record) = &item.record {
            self.ledger.pass(at.time, record);
        }
        if let Some((subject, step)) = item.step {
            if !self.has_started {
                self.has_started = true;
                self.ledger.set_paused(at.time, false);
            }
            self.ledger.add(subject, step);
        }
        if self.follows_tracepoint
            && let Some(switch) = item.switch
        {
            self.add_switch(at, switch);
        }

        self.items += 1;
        let is_checkpoint = self.items.is_multiple_of(LOOKAHEAD);
        if is_checkpoint || self.now - self.slice_start >= SLICE {
            self.slice_start = self.now;
            self.ledger.end_slice(self.now, false);
        }
        if is_checkpoint {
            let horizon = std::mem::replace(&mut self.checkpoint, self.now);
            self.write(horizon)?;
        }
        Ok(())
    }
}

impl Feeder {
    fn add_switch(&mut self, at: SampleId, switch: TracedSwitch) {
        let chain = &mut self.chain;
        // A thread that has ended is sampled without its tid.
        match chain.tid_of_cpu.insert(at.cpu, switch.next_tid) {
            Some(tid) if tid != at.tid && at.tid >= 0 => chain.breaks += 1,
            _ => chain.links += 1,
        }

        let preempted = switch.preempted;
        self.ledger.add(at, Step::SwitchedOut { preempted });
        let next = SampleId {
            pid: switch.next_pid,
            tid: switch.next_tid,
            ..at
        };
        self.ledger.add(next, Step::SwitchedIn);
    }

    fn write(&mut self, horizon: u64) -> io::Result<()> {
        self.ledger.advance(horizon);
        self.writer.write(&self.ledger.take())?;
        self.writer.finish_round()
    }

    fn finish(&mut self, original: &Header) -> io::Result<()> {
        self.ledger.end_slice(self.now, true);
        self.write(u64::MAX)?;
        let mut features = original.features.clone();
        if let Some((first, last)) = self.ledger.times {
            features.set_sample_times(first, last);
        }
        self.writer.finish(&features)
    }
}
