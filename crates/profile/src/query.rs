//! What a view asks of a recording.

use std::sync::Arc;

use perfdata::SampleType;
pub use regex_lite::Regex;

use crate::catalog::Detail;
use crate::engine::{Request, Visit};
use crate::filter::Selection;
use crate::reshape::Reshaping;
use crate::resolver::Resolver;

/// Which samples a view shows, and how finely it tells them apart.
///
/// Every view fills in one of these, and leaves it to [`Query::request`] what the engine then has
/// to decode. So two views of the same query cannot disagree. [`crate::Profile::collect`] answers
/// it with folded stacks; a view that looks at each sample runs the request itself, and filters
/// with the query's selection.
#[derive(Clone, Default)]
pub struct Query {
    pub selection: Selection,
    pub detail: Detail,
    pub dimensions: Dimensions,
    pub labeler: Option<Labeler>,
    pub rules: StackRules,
}

/// What a [`crate::Profile`] does to its stacks once their functions are known. The patterns are
/// searched for in the names of real functions, and not of inlined ones.
#[derive(Clone, Debug, Default)]
pub struct StackRules {
    /// Samples and frames without a symbol are left out, also of the total.
    pub hide_unresolved: bool,
    /// A stack starts at the outermost function that matches, which gets the samples of all that
    /// it calls.
    pub ignore_callees: Option<Regex>,
    pub parent: Option<ParentRule>,
    /// Fills in [`crate::Context::site`], which takes whole stacks.
    pub finds_sites: bool,
    /// Comes after the other rules. A stack of which nothing remains counts only towards the total.
    pub reshaping: Reshaping,
}

/// Fills in [`crate::Context::parent`].
#[derive(Clone, Debug)]
pub struct ParentRule {
    pub pattern: Regex,
    /// Of several functions that match, the outermost is taken, and not the innermost.
    pub outermost: bool,
    /// A sample without a parent counts only towards the total.
    pub hides_others: bool,
}

impl StackRules {
    pub fn need_chains(&self) -> bool {
        self.ignore_callees.is_some() || self.parent.is_some() || !self.reshaping.is_empty()
    }

    pub(crate) fn has_only_reshaping(&self) -> bool {
        !self.hide_unresolved && self.ignore_callees.is_none() && self.parent.is_none()
    }
}

/// Appends text that tells samples apart, such as the fields of a tracepoint. Each worker calls it
/// for each sample, with all fields decoded.
pub type Labeler = Arc<dyn Fn(&Visit, &mut Resolver, &mut Vec<u8>) + Send + Sync>;

/// What is kept of a sample besides its event, its mode and its frame.
#[derive(Clone, Copy, Default)]
pub struct Dimensions {
    pub comm: bool,
    pub pid: bool,
    pub tid: bool,
    pub cpu: bool,
    pub cgroup: bool,
    /// How many threads were running. This takes a pass in time order.
    pub parallelism: bool,
    /// The width of a slice of time, in nanoseconds.
    pub time_slice: Option<u64>,
    /// How many addresses of a call chain are kept.
    pub stack_depth: usize,
    /// Each branch counts, in place of its sample: its source is the frame, and its target the
    /// stack.
    pub branches: bool,
    /// A sample's stack starts with the branches that led to it.
    pub branch_history: bool,
    /// A sample weighs its latency, or 1 without one, in place of its period.
    pub latencies: bool,
}

impl Query {
    /// Tells only events, modes and sampled functions apart.
    pub fn new(selection: Selection) -> Query {
        Query {
            selection,
            ..Query::default()
        }
    }

    /// Whether the recording has to have context switches.
    pub fn needs_parallelism(&self) -> bool {
        self.dimensions.parallelism || !self.selection.parallelism.is_empty()
    }

    /// `base` says how the recording is read: its window, the workers and the progress.
    pub fn request<'a>(&self, base: Request<'a>) -> Request<'a> {
        let mut fields = base.fields;
        if self.dimensions.stack_depth > 0 {
            fields |= Resolver::STACK_FIELDS;
        }
        if self.dimensions.branches {
            fields |= SampleType::BRANCH_STACK;
        }
        if self.dimensions.latencies {
            fields |= SampleType::WEIGHT | SampleType::WEIGHT_STRUCT;
        }
        if self.dimensions.cgroup || !self.selection.cgroups.is_empty() {
            fields |= SampleType::CGROUP;
        }
        if self.labeler.is_some() {
            fields |= SampleType::all();
        }

        Request {
            fields,
            detail: self.detail,
            preload_depth: Some(self.dimensions.stack_depth),
            ..base
        }
    }
}
