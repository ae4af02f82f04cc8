//! `report`: tables of where the samples fell, with call graphs. The model is apart from its text.

mod call_tree;
mod cells;
mod classes;
mod columns;
mod graph_text;
mod hierarchy;
mod lanes;
mod row_index;
mod table;
mod text;
mod trace;

pub use call_tree::{CallGraphs, CallNode, Threshold};
pub use cells::Cell;
pub use columns::{Choice, Column, Columns, End, FrameKey, Key, Latency, Measure};
pub use graph_text::{GraphKind, GraphStyle, GraphValue};
pub use hierarchy::{Level, hierarchy};
use perfdata::Events;
use profile::{Detail, Dimensions, Profile, Request, Resolver, Selection, Session, Summary, Visit};
pub use table::{RowId, Table, Totals};
pub use text::{Layout, title, write};

use crate::trace_text::TraceText;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallOrder {
    /// From the outermost caller to the sampled function.
    Caller,
    Callee,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// The events of each recorded group stand side by side.
    #[default]
    AsRecorded,
    /// As recorded; where there is no group, all events do.
    Forced,
    Apart,
}

/// What goes into a report's tables.
#[derive(Clone, Debug)]
pub struct Spec {
    pub columns: Columns,
    pub selection: Selection,
    /// Percentages are of the samples that the selection admits.
    pub relative: bool,
    pub grouping: Grouping,
    /// Each branch of a sample counts, in place of the sample.
    pub branches: bool,
    /// How many addresses of a call chain are kept; 0 for a report without chains.
    pub stack_depth: usize,
    pub call_order: CallOrder,
    pub inlines: bool,
    pub graph_lines: bool,
    pub full_paths: bool,
    pub time_slice: u64,
    pub nanoseconds: bool,
    /// Tracepoints are shown as fields, and not by their templates.
    pub raw_trace: bool,
}

impl Spec {
    /// A table without call chains.
    pub fn new(columns: Columns) -> Spec {
        Spec {
            columns,
            selection: Selection::default(),
            relative: false,
            grouping: Grouping::default(),
            branches: false,
            stack_depth: 0,
            call_order: CallOrder::Callee,
            inlines: false,
            graph_lines: false,
            full_paths: false,
            time_slice: 100_000_000,
            nanoseconds: false,
            raw_trace: false,
        }
    }

    fn has(&self, is_it: impl Fn(&Key) -> bool) -> bool {
        self.columns.keys.iter().any(is_it)
    }

    pub fn needs_parallelism(&self) -> bool {
        self.columns.needs_parallelism() || !self.selection.parallelism.is_empty()
    }

    pub fn detail(&self) -> Detail {
        Detail {
            inlines: self.inlines && self.stack_depth > 0,
            addresses: self
                .has(|key| matches!(key, Key::Frame(FrameKey::Address, _)) || trace::is_label(key)),
            lines: self.graph_lines
                || self.has(|key| {
                    matches!(
                        key,
                        Key::Frame(FrameKey::SourceLine | FrameKey::SourceFile, _)
                    )
                }),
            merge_unmapped: false,
        }
    }

    /// Without the label that the keys of tracepoints need; [`Spec::collect`] adds that.
    pub fn dimensions(&self) -> Dimensions<'static> {
        Dimensions {
            comm: self.has(|key| *key == Key::Comm),
            pid: self.has(|key| *key == Key::Tgid),
            tid: self.has(|key| matches!(key, Key::Pid | Key::Tid)),
            cpu: self.has(|key| *key == Key::Cpu),
            parallelism: self.needs_parallelism(),
            time_slice: self.has(|key| *key == Key::Time).then_some(self.time_slice),
            label: None,
            stack_depth: self.stack_depth,
            branches: self.branches,
        }
    }

    /// Reads the recording. `request` gives the window and the progress.
    pub fn collect(
        &self,
        session: &Session,
        traces: &TraceText,
        request: Request,
    ) -> Result<(Profile, Summary), profile::Error> {
        let request = Request {
            detail: self.detail(),
            ..request
        };
        self.with_dimensions(traces, |dimensions| {
            Profile::collect(session, &request, dimensions, &self.selection)
        })
    }

    /// Lends the dimensions, with the label of tracepoints.
    pub fn with_dimensions<T>(&self, traces: &TraceText, work: impl FnOnce(Dimensions) -> T) -> T {
        let label = |visit: &Visit, resolver: &mut Resolver, out: &mut Vec<u8>| {
            trace::write_label(
                &self.columns.keys,
                traces,
                self.raw_trace,
                visit,
                resolver,
                out,
            );
        };
        work(Dimensions {
            label: self.has(trace::is_label).then_some(&label),
            ..self.dimensions()
        })
    }

    /// One for each event or group that has samples.
    pub fn tables(&self, session: &Session, profile: &Profile) -> Vec<Table> {
        let sampled = |events: &Vec<usize>| {
            profile
                .contexts()
                .iter()
                .any(|context| events.contains(&context.event))
        };
        let groups = event_groups(&session.header.events, self.grouping)
            .into_iter()
            .filter(sampled);
        groups
            .map(|events| Table::new(session, profile, self, events))
            .collect()
    }
}

fn event_groups(events: &Events, grouping: Grouping) -> Vec<Vec<usize>> {
    if grouping == Grouping::Forced && events.iter().all(|event| event.group.is_none()) {
        return vec![
            (0..events.len())
                .filter(|&index| !events[index].attr.is_dummy())
                .collect(),
        ];
    }
    let (mut groups, mut next) = (Vec::new(), 0);
    while let Some(event) = events.get(next) {
        let size = event
            .group
            .as_ref()
            .filter(|_| grouping != Grouping::Apart)
            .map_or(1, |(_, size)| *size);
        groups.push((next..(next + size).min(events.len())).collect());
        next += size.max(1);
    }
    groups
}
