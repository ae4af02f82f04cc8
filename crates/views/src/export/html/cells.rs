//! Adds samples up within slices of time, and writes each slice out when the next begins.

use std::io;

use base::Diagnostic;
use hashbrown::HashMap;
use profile::{FrameId, Weight};

use super::charts::Charts;
use super::document::{Cell, Document};
use super::processes::Processes;
use super::waits::Waits;
use crate::export::stream::{Legend, Needs, Row, Sink};
use crate::export::timed::Thread;
use crate::flame_tree::{CallTree, ROOT};
use crate::numbered::Numbered;

/// A recording of known length has between 200 and this many slices.
const MOST_SLICES: u64 = 500;
const NARROWEST_SLICE: u64 = 100_000;
const NARROWEST_TRACED_SLICE: u64 = 5000;

/// One thread's samples of one event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Track {
    pub input: usize,
    pub event: usize,
    pub pid: i32,
    pub tid: i32,
}

pub struct Slice {
    pub input: usize,
    pub start: u64,
    pub width: u64,
}

/// A sampled instruction.
pub struct Spot {
    pub function: u32,
    /// Among those of its function.
    pub number: u32,
    pub event: usize,
    pub weight: Weight,
}

/// A span of wall-clock time that began before the slice in which it ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LongSpan {
    /// From the start of that slice.
    end: u64,
    length: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CellKey {
    track: u32,
    node: u32,
    spot: u32,
    span: Option<LongSpan>,
}

pub struct Cells<'a> {
    pub document: Document<'a>,
    pub tree: CallTree,
    pub tracks: Numbered<Track>,
    /// By track: its thread's last name.
    pub comms: Vec<u32>,
    pub slices: Vec<Slice>,
    pub charts: Charts,
    pub waits: Waits,
    pub processes: Processes,
    /// Of the current recording.
    pub spots: HashMap<FrameId, Spot>,
    spots_of_function: HashMap<u32, u32>,
    /// The current slice.
    open: HashMap<CellKey, Weight>,
    /// Of the current recording's rows. The first is the start of a span, if it has any.
    pub first_time: Option<u64>,
    pub last_time: u64,
    /// Its charts are of its calls, and not of its samples.
    is_traced: bool,
    /// How long the current recording says that it is.
    length: u64,
}

/// The least of 1, 2, 5, 10, 20 and so on that is not below `least`.
fn round_up(least: u64) -> u64 {
    let power = 10u64.pow(least.max(1).ilog10());
    [1, 2, 5, 10]
        .map(|step| power.saturating_mul(step))
        .into_iter()
        .find(|round| *round >= least)
        .unwrap_or(least)
}

impl<'a> Cells<'a> {
    pub fn new(document: Document<'a>) -> Cells<'a> {
        Cells {
            document,
            tree: CallTree::default(),
            tracks: Numbered::default(),
            comms: Vec::new(),
            slices: Vec::new(),
            charts: Charts::new(false),
            waits: Waits::default(),
            processes: Processes::default(),
            spots: HashMap::new(),
            spots_of_function: HashMap::new(),
            open: HashMap::new(),
            first_time: None,
            last_time: 0,
            is_traced: false,
            length: 0,
        }
    }

    pub fn start_recording(&mut self, length: u64, is_traced: bool) {
        if self.slices.is_empty() {
            self.charts = Charts::new(is_traced);
        }
        self.is_traced = is_traced;
        self.first_time = None;
        self.last_time = 0;
        self.length = length;
        self.spots.clear();
    }

    pub fn close_slice(&mut self) -> io::Result<()> {
        let mut open = Vec::from_iter(self.open.drain());
        open.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut cells = Vec::with_capacity(open.len());
        for (key, weight) in open {
            cells.push(Cell {
                track: key.track,
                node: key.node,
                spot: key.spot,
                weight,
                span_end: key.span.map(|span| span.end),
            });
        }
        self.document
            .add_slice(self.slices.len().saturating_sub(1), &cells)
    }

    /// Where the length is not known beforehand, as in a pipe, slices widen as time goes on.
    fn open_slice(&mut self, input: usize, time: u64) {
        let end_of_last = match self.slices.last() {
            Some(last) if self.first_time.is_some() => last.start.saturating_add(last.width),
            _ => 0,
        };
        let elapsed = time.saturating_sub(*self.first_time.get_or_insert(time));
        let narrowest = if self.is_traced {
            NARROWEST_TRACED_SLICE
        } else {
            NARROWEST_SLICE
        };
        let width = round_up((self.length.max(elapsed) / MOST_SLICES).max(narrowest));
        self.slices.push(Slice {
            input,
            start: (time - time % width).max(end_of_last),
            width,
        });
    }

    /// `None` for a sample of a moment, and for a span that lies within the current slice.
    fn long_span(&self, row: &Row) -> Option<LongSpan> {
        let end = row.time.saturating_sub(self.slices.last()?.start);
        if row.activity.is_none() || row.period <= end {
            return None;
        }
        Some(LongSpan {
            end,
            length: row.period,
        })
    }

    /// `stack` is from the leaf outward.
    #[inline]
    fn insert(&mut self, comm: u32, stack: &[u32]) -> u32 {
        let inward = stack.iter().rev().copied();
        self.tree.insert([comm].into_iter().chain(inward))
    }

    /// Adds a sample to its instruction, and returns that one's number within its function.
    fn add_to_spot(&mut self, row: &Row, weight: Weight) -> u32 {
        let spot = self.spots.entry(row.leaf).or_insert_with(|| {
            let count = self.spots_of_function.entry(row.function).or_default();
            let number = *count;
            *count += 1;
            Spot {
                function: row.function,
                number,
                event: row.event,
                weight: Weight::default(),
            }
        });
        spot.weight += weight;
        spot.number
    }
}

impl Sink for Cells<'_> {
    const NEEDS: Needs = Needs {
        calls: true,
        states: false,
        tracepoints: false,
    };

    fn calls(
        &mut self,
        thread: Thread,
        time: u64,
        stack: &[u32],
        legend: &Legend,
    ) -> io::Result<()> {
        let node = match stack {
            [] => ROOT,
            _ => self.insert(thread.comm, stack),
        };
        let input = legend.hosts.len() - 1;
        self.charts.add_call(input, thread, time, node);
        Ok(())
    }

    fn notes(&self, _: &Legend) -> Vec<Diagnostic> {
        if !self.is_traced || !self.charts.is_thinned {
            return Vec::new();
        }
        let note =
            Diagnostic::note("the trace has too many calls for the flame chart to show each");
        vec![note.with_remedy("export a part with --time or --tid, or use --format perfetto")]
    }

    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        let input = legend.hosts.len() - 1;
        if self.slices.last().is_none_or(|last| {
            last.input != input || row.time.saturating_sub(last.start) >= last.width
        }) {
            self.close_slice()?;
            self.open_slice(input, row.time);
        }
        let track = self.tracks.number(Track {
            input,
            event: row.event,
            pid: row.pid,
            tid: row.tid,
        });
        self.comms.resize(self.tracks.len(), row.comm);
        self.comms[track as usize] = row.comm;
        let node = self.insert(row.comm, row.stack);
        let node = self.waits.extend(&mut self.tree, node, row, legend);
        self.last_time = self.last_time.max(row.time);
        if row.activity.is_some() {
            let start = row.time.saturating_sub(row.period);
            self.first_time = self.first_time.min(Some(start));
        }
        self.processes.add(input, row, legend);
        if !self.is_traced && row.time > 0 && row.activity == row.spent() {
            let is_clock = legend.events[row.event].is_clock;
            self.charts.add_sample(input, row, is_clock, node);
        }

        let weight = Weight {
            samples: row.samples,
            period: row.period,
        };
        let is_named = legend.names.functions[row.function as usize].name.is_some();
        let spot = if is_named {
            self.add_to_spot(row, weight)
        } else {
            0
        };
        let key = CellKey {
            track,
            node,
            spot,
            span: self.long_span(row),
        };
        *self.open.entry(key).or_default() += weight;
        Ok(())
    }
}
