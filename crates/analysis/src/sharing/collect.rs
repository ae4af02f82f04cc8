//! What the workers keep of each load and store.

use hashbrown::{HashMap, HashSet};
use perfdata::SampleType;
use perfdata::memory::{DataSource, Latencies};
use profile::{DataPlace, FrameId, Resolver, Visit, Visitor};

use super::tally::{Count, Tally};

/// Whose memory a line is. Equal addresses of two processes are mostly different lines, and one
/// line of a shared map may have an address in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Kernel { is_guest: bool },
    Process(i32),
    SharedObject(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LineId {
    owner: Owner,
    /// In a shared object an offset, and else an address.
    start: u64,
}

impl LineId {
    fn of(place: &DataPlace, visit: &Visit, line_size: u64) -> LineId {
        let mut byte = visit.sample.addr;
        let mut owner = Owner::Process(visit.sample.pid);
        if place.mode.is_kernel() {
            owner = Owner::Kernel {
                is_guest: place.mode.is_guest(),
            };
        } else if let Some(object) = &place.object
            && place.is_shared_between_processes()
        {
            owner = Owner::SharedObject(object.id());
            byte = place.position.0;
        }
        LineId {
            owner,
            start: byte - byte % line_size,
        }
    }
}

/// Where the lines start that are worth keeping. Owners are left out, since the ids of objects hold
/// for one pass only.
#[derive(Default)]
pub struct Candidates(pub(super) HashSet<u64>);

pub(super) struct Scout {
    pub line_size: u64,
    pub found: Candidates,
}

impl Visitor for Scout {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        if Tally::of(DataSource(sample.data_source), sample.addr != 0, 1).shows_sharing() {
            let line = LineId::of(&resolver.data(sample.addr), visit, self.line_size);
            self.found.0.insert(line.start);
        }
    }
}

/// Samples with the same one are only counted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub line: LineId,
    pub address: u64,
    /// 0 where it was not recorded.
    pub physical_address: u64,
    pub source: DataSource,
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    pub code_address: u64,
    pub frame: FrameId,
    /// From the leaf outward.
    pub stack: Box<[FrameId]>,
}

pub(super) struct Seen {
    pub times: u64,
    pub cycles: u64,
    pub place: DataPlace,
}

pub(super) struct Collector<'a> {
    pub line_size: u64,
    pub stack_depth: usize,
    pub candidates: Option<&'a Candidates>,
    pub totals: Tally,
    pub accesses: HashMap<Access, Seen>,
}

impl Visitor for Collector<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        let attr = &resolver.session.header.events[visit.event].attr;
        if !attr.sample_type.contains(SampleType::DATA_SRC) {
            return;
        }
        let source = DataSource(sample.data_source);
        let mut tally = Tally::of(source, sample.addr != 0, 1);
        if sample.addr == 0 || tally[Count::Unparsed] > 0 {
            self.totals += &tally;
            return;
        }

        let place = resolver.data(sample.addr);
        let is_mapped = place.object.is_some() && resolver.sampled_code(sample).is_some();
        tally.set(Count::Unmapped, !is_mapped);
        self.totals += &tally;
        let line = LineId::of(&place, visit, self.line_size);
        if self
            .candidates
            .is_some_and(|it| !it.0.contains(&line.start))
        {
            return;
        }

        let cycles = Latencies::of(sample, attr).access;
        let mut stack = Vec::new();
        if self.stack_depth > 0 {
            resolver.stack(sample, self.stack_depth, |_, frame| stack.push(frame));
        }
        let access = Access {
            line,
            address: sample.addr,
            physical_address: sample.physical_addr,
            source,
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            code_address: sample.ip,
            frame: resolver.leaf(sample),
            stack: stack.into(),
        };
        let seen = self.accesses.entry(access).or_insert(Seen {
            times: 0,
            cycles: 0,
            place,
        });
        seen.times += 1;
        seen.cycles = seen.cycles.saturating_add(cycles);
    }
}
