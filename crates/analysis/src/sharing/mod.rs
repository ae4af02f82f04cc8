//! Cache lines that cores take from each other, and the code that reads and writes them.
//!
//! Whether a line is contended is known only at the end, and most lines are not. So
//! [`find_candidates`] reads a file once for those lines, and [`analyse`] keeps only their
//! accesses. A pipe can be read only once, and all its accesses are kept.

mod collect;
mod tally;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use perfdata::SampleType;
use profile::{DataPlace, Detail, FrameId, Request, Resolver, Session, Summary};

pub use collect::Candidates;
use collect::{Access, Collector, LineId, Scout, Seen};
pub use tally::{Count, Evidence, Tally};

/// What tells the rows of a line apart, besides their offset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grouping {
    pub process: bool,
    pub thread: bool,
    pub code_address: bool,
    pub object: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A power of two.
    pub line_size: u64,
    pub evidence: Evidence,
    pub grouping: Grouping,
    pub source_lines: bool,
    /// How many addresses of a call chain are kept.
    pub stack_depth: usize,
}

pub struct Sharing {
    pub totals: Tally,
    /// Those that some load got from another core, the most contended first.
    pub lines: Vec<Line>,
}

#[derive(Default)]
pub struct Line {
    /// Where it has several, the lowest.
    pub address: u64,
    pub tally: Tally,
    pub physical_lines: BTreeSet<u64>,
    /// By offset, and then the most contended first.
    pub rows: Vec<Row>,
}

/// The accesses to one offset of a line that the [`Grouping`] takes together.
pub struct Row {
    pub offset: u64,
    /// Of what the grouping leaves out, these have the lowest.
    pub pid: i32,
    pub tid: i32,
    pub code_address: u64,
    pub frame: FrameId,
    pub place: DataPlace,
    pub tally: Tally,
    /// The CPU is -1 where it was not recorded.
    pub by_cpu: BTreeMap<i32, Tally>,
    pub physical_lines: BTreeSet<u64>,
    /// Of the loads that count for [`Count::RemoteHitm`], and so on; under [`Count::Loads`], of all
    /// others.
    cycles: Vec<(Count, Mean)>,
    /// Each from the leaf outward, with its number of samples.
    pub stacks: HashMap<Box<[FrameId]>, u64>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

const KINDS_OF_LOADS: [Count; 5] = [
    Count::RemoteHitm,
    Count::LocalHitm,
    Count::RemotePeer,
    Count::LocalPeer,
    Count::Loads,
];

pub fn find_candidates(
    session: &Session,
    options: &Options,
    request: Request,
) -> Result<Candidates, profile::Error> {
    let request = Request {
        fields: SampleType::DATA_SRC,
        ..request
    };
    let (scouts, _) = session.run(&request, || Scout {
        line_size: options.line_size,
        found: Candidates::default(),
    })?;
    Ok(Candidates(
        scouts.into_iter().flat_map(|it| it.found.0).collect(),
    ))
}

pub fn analyse(
    session: &Session,
    options: &Options,
    candidates: Option<&Candidates>,
    request: Request,
) -> Result<(Sharing, Summary), profile::Error> {
    let mut fields = SampleType::DATA_SRC | SampleType::PHYS_ADDR;
    if options.stack_depth > 0 {
        fields |= Resolver::STACK_FIELDS;
    }
    let request = Request {
        fields,
        detail: Detail {
            addresses: true,
            lines: options.source_lines,
            ..Detail::default()
        },
        ..request
    };
    let (collectors, summary) = session.run(&request, || Collector {
        line_size: options.line_size,
        stack_depth: options.stack_depth,
        candidates,
        totals: Tally::default(),
        accesses: HashMap::new(),
    })?;

    let mut totals = Tally::default();
    let mut by_line: HashMap<LineId, Vec<(Access, Seen)>> = HashMap::new();
    for collector in collectors {
        totals += &collector.totals;
        for (access, seen) in collector.accesses {
            by_line.entry(access.line).or_default().push((access, seen));
        }
    }

    let mut lines = Vec::new();
    for accesses in by_line.into_values() {
        if accesses
            .iter()
            .any(|(it, _)| Tally::of(it.source, true, 1).shows_sharing())
        {
            lines.push(Line::new(accesses, session, options));
        }
    }
    lines.sort_by_key(|line| {
        let contention = contention(&line.tally, options.evidence);
        (contention, line.address, line.rows[0].pid, line.rows[0].tid)
    });
    Ok((Sharing { totals, lines }, summary))
}

/// Sorts the most contended first.
fn contention(tally: &Tally, evidence: Evidence) -> Reverse<[u64; 2]> {
    Reverse([evidence, Evidence::AllHitms].map(|it| tally.contended(it)))
}

#[derive(PartialEq, Eq, Hash)]
struct RowKey<'a> {
    offset: u64,
    pid: Option<i32>,
    tid: Option<i32>,
    code: Option<(u64, FrameId)>,
    object: Option<&'a str>,
}

impl Line {
    /// There is at least one access.
    fn new(mut accesses: Vec<(Access, Seen)>, session: &Session, options: &Options) -> Line {
        // The first access of a row stands for it, whichever worker saw it.
        accesses.sort_by_key(|(it, _)| (it.pid, it.tid, it.code_address, it.address));
        let catalog = session.catalog();
        let grouping = options.grouping;
        let mut line = Line {
            address: u64::MAX,
            ..Line::default()
        };
        let mut indices = HashMap::new();
        for (access, seen) in accesses {
            let offset = access.address % options.line_size;
            line.address = line.address.min(access.address - offset);
            let key = RowKey {
                offset,
                pid: grouping.process.then_some(access.pid),
                tid: grouping.thread.then_some(access.tid),
                code: grouping
                    .code_address
                    .then_some((access.code_address, access.frame)),
                object: grouping
                    .object
                    .then(|| catalog.path_of(catalog.frame(access.frame))),
            };
            let index = *indices.entry(key).or_insert(line.rows.len());
            if index == line.rows.len() {
                line.rows
                    .push(Row::new(offset, &access, seen.place.clone()));
            }
            line.rows[index].add(access, &seen, options.line_size);
        }

        for row in &line.rows {
            line.tally += &row.tally;
            line.physical_lines.extend(&row.physical_lines);
        }
        line.rows
            .sort_by_key(|row| (row.offset, contention(&row.tally, options.evidence)));
        line
    }
}

impl Row {
    fn new(offset: u64, first: &Access, place: DataPlace) -> Row {
        Row {
            offset,
            pid: first.pid,
            tid: first.tid,
            code_address: first.code_address,
            frame: first.frame,
            place,
            tally: Tally::default(),
            by_cpu: BTreeMap::new(),
            physical_lines: BTreeSet::new(),
            cycles: KINDS_OF_LOADS.map(|kind| (kind, Mean::default())).into(),
            stacks: HashMap::new(),
        }
    }

    fn add(&mut self, access: Access, seen: &Seen, line_size: u64) {
        let tally = Tally::of(access.source, true, seen.times);
        self.tally += &tally;
        *self.by_cpu.entry(access.cpu).or_default() += &tally;
        if let address @ 1.. = access.physical_address {
            self.physical_lines.insert(address - address % line_size);
        }
        if let Some((_, mean)) = self.cycles.iter_mut().find(|(kind, _)| tally[*kind] > 0) {
            mean.sum = mean.sum.saturating_add(seen.cycles);
            mean.count += seen.times;
        }
        if !access.stack.is_empty() {
            *self.stacks.entry(access.stack).or_default() += seen.times;
        }
    }

    /// The mean latency of one kind of contended loads, or with [`Count::Loads`] of all others.
    pub fn mean_cycles(&self, kind: Count) -> f64 {
        match self.cycles.iter().find(|(other, _)| *other == kind) {
            Some((_, mean)) if mean.count > 0 => mean.sum as f64 / mean.count as f64,
            _ => 0.0,
        }
    }
}
