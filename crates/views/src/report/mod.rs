//! `report`: tables of where the samples fell, with call graphs.
//!
//! A [`Spec`] says what the user asked for. [`Spec::query`] turns it into what the engine has to
//! collect, and [`Spec::tables`] turns the collected profile into rows. The text ([`write`]), the
//! browser and `top` all show those same tables.

mod call_tree;
pub(crate) mod cells;
mod chains;
mod classified;
mod columns;
mod graph_style;
mod graph_text;
mod hierarchy;
mod id_map;
mod keys;
mod labels;
mod parallel_map;
mod ranks;
mod row_index;
mod row_sorter;
mod steps;
mod table;
mod text;
mod totals;
mod waits;

use std::sync::Arc;

use perfdata::Events;
use profile::{Profile, Query, Selection, Session, StackRules};

use crate::trace_text::TraceText;
pub use call_tree::{CallGraphs, CallNode, Threshold};
pub use cells::Cell;
use classified::Classified;
pub use columns::{Choice, Column, Columns, Latency, lists_key};
pub use graph_style::{GraphKind, GraphStyle, GraphValue};
pub use hierarchy::{Level, hierarchy};
pub use keys::{Key, key_names, memory_key_names};
pub use row_index::RowId;
use table::Share;
pub use table::Table;
pub use text::{Layout, title, write};
pub use totals::{Measure, Totals};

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
    pub rules: StackRules,
    /// Percentages are of the samples that the selection admits.
    pub relative: bool,
    pub grouping: Grouping,
    /// Each branch of a sample counts, in place of the sample.
    pub branches: bool,
    /// Call graphs show the branches that led to a sample.
    pub branch_history: bool,
    /// A sample weighs its latency, in place of its period.
    pub latencies: bool,
    /// How many addresses of a call chain are kept; 0 for a report without chains.
    pub stack_depth: usize,
    pub call_order: CallOrder,
    pub inlines: bool,
    /// Call graphs tell source lines apart, and not only functions.
    pub graph_lines: bool,
    pub full_paths: bool,
    /// The width of a row of the key `time`, in nanoseconds.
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
            rules: StackRules::default(),
            relative: false,
            grouping: Grouping::default(),
            branches: false,
            branch_history: false,
            latencies: false,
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

    /// What the engine has to collect for these tables.
    pub fn query(&self, traces: &TraceText) -> Query {
        let mut query = Query::new(self.selection.clone());
        let reshapes = !self.rules.reshaping.is_empty();
        query.detail.inlines = self.inlines && (self.stack_depth > 0 || reshapes);
        query.detail.lines = self.graph_lines;
        query.dimensions.stack_depth = self.stack_depth;
        if self.stack_depth == 0 && self.rules.need_chains() {
            query.dimensions.stack_depth = usize::MAX;
        }
        query.rules = self.rules.clone();
        query.dimensions.branches = self.branches;
        query.dimensions.branch_history = self.branch_history;
        query.dimensions.latencies = self.latencies;
        query.dimensions.parallelism = self.columns.has_latency();

        let mut writers = Vec::new();
        for key in &self.columns.keys {
            (key.needs)(&mut query, self);
            writers.extend(key.sample_writer(self, traces));
        }
        query.labeler = labels::labeler(writers);
        query
    }

    /// One for each event or group that has samples. `profile` was collected by [`Spec::query`].
    pub fn tables(&self, session: &Session, profile: &Profile) -> Vec<Table> {
        let (classified, shares) = self.deal(session, profile);
        let table =
            |share| Table::new(&session.catalog(), profile, self, classified.clone(), share);
        shares.iter().map(table).collect()
    }

    /// What all tables have in common, and what each is made of.
    fn deal(&self, session: &Session, profile: &Profile) -> (Arc<Classified>, Vec<Share>) {
        let classified = Arc::new(Classified::new(session, profile, self));
        (
            classified,
            shares(&session.header.events, self.grouping, profile),
        )
    }
}

/// Deals the stacks out to the tables, and leaves out those that get none.
fn shares(events: &Events, grouping: Grouping, profile: &Profile) -> Vec<Share> {
    let mut shares = Vec::new();
    let mut share_of_event = vec![None; events.len()];
    for events in event_groups(events, grouping) {
        for &event in &events {
            share_of_event[event] = Some(shares.len());
        }
        shares.push(Share {
            events,
            stacks: Vec::new(),
            addresses: 0,
        });
    }
    for (stack, index) in profile.stacks().zip(0..) {
        if let Some(share) = share_of_event[profile.contexts()[stack.context].event] {
            shares[share].stacks.push(index);
            shares[share].addresses += 1 + stack.chain().len();
        }
    }
    shares.retain(|share| !share.stacks.is_empty());
    shares
}

/// The events of each table, as indices.
fn event_groups(events: &Events, grouping: Grouping) -> Vec<Vec<usize>> {
    if grouping == Grouping::Forced && events.iter().all(|event| event.group.is_none()) {
        let real = (0..events.len()).filter(|&index| !events[index].attr.is_dummy());
        return vec![real.collect()];
    }

    let mut groups = Vec::new();
    let mut first = 0;
    while let Some(event) = events.get(first) {
        let size = match &event.group {
            Some((_, size)) if grouping != Grouping::Apart => *size,
            _ => 1,
        };
        groups.push((first..events.len().min(first + size)).collect());
        first += size.max(1);
    }
    groups
}
