//! Events as perf spells them: `cycles:u`, `cpu/event=0x3c/`, `sched:sched_*`,
//! `{cycles,instructions}:S`.

mod catalog;
mod generic;
mod leaders;
mod listing;
mod memory;
mod metrics;
mod modifiers;
mod pmu_names;
mod syntax;
mod terms;
#[cfg(test)]
mod tests;
mod trace;
mod vendor;

use perfdata::attr::{SW_CPU_CLOCK, SW_TASK_CLOCK, TYPE_SOFTWARE};
use perfdata::{BranchSampleType, EventAttr};
use sys::CpuSet;
use sys::tracefs::EventName;

pub use catalog::Catalog;
pub use listing::{Family, Listed};
pub use memory::{Accesses, MemoryRequest, MemorySampler, may_see_physical_addresses};
pub use metrics::{MetricPlan, MetricRequest};
pub use modifiers::Sides;
pub use trace::{Trace, TraceFormat};
pub use vendor::{CoreTable, VendorEvent, download_folder};

use crate::sample_options::CallGraph;

/// One event of one PMU. A name on the command line may stand for several.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    /// What to count. How to sample it is added when it is opened.
    pub attr: EventAttr,
    pub grouping: Grouping,
    pub cpus: Cpus,
    pub settings: Settings,
    pub tracepoint: Option<EventName>,
    /// For an event that writes hardware trace.
    pub trace: Option<Trace>,
    /// For a tracepoint, a condition on its fields; for hardware trace, the code to trace.
    pub filter: Option<String>,
    pub cgroup: Option<String>,
    /// For a value that ferf measures itself.
    pub tool: Option<Tool>,
    pub unit: String,
    /// What turns a count into `unit`.
    pub scale: Option<f64>,
    /// It reads as a present state, so an interval shows the reading and not a difference.
    pub is_snapshot: bool,
    /// By this, metrics refer to it.
    pub tag: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Alone,
    /// With the group's name, which may be empty. The members follow.
    Leader(String),
    Member,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cpus {
    /// Wherever the target is.
    #[default]
    Any,
    /// One core type of a hybrid CPU.
    Only(CpuSet),
    /// These whole CPUs, whatever the target is.
    Whole(CpuSet),
}

/// What modifiers and terms ask for that has no place in the attribute, or that overrides a flag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The privilege levels were named, so none may be dropped to get permission.
    pub exact_levels: bool,
    /// `:H`, `:G`, or guests were asked for in another way.
    pub exact_sides: bool,
    /// `:P`
    pub most_precise: bool,
    /// `:S`
    pub read_in_samples: bool,
    /// `:W`
    pub weak_group: bool,
    pub period: Option<u64>,
    pub frequency: Option<u64>,
    /// From a vendor's table. It holds where neither terms nor flags give a rate.
    pub usual_period: Option<u64>,
    pub time: Option<bool>,
    pub inherit: Option<bool>,
    pub call_graph: Option<CallGraph>,
    pub stack_size: Option<u32>,
    pub max_stack: Option<u16>,
    pub branches: Option<BranchSampleType>,
    pub wall_part: Option<WallPart>,
}

/// What an event does for `--wall` or `--off-cpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WallPart {
    /// Its samples are the stacks of running threads.
    Running,
    /// It carries the switch records.
    Switches,
    SwitchStacks,
    /// Every wakeup on the machine, without a stack.
    Wakeups,
    /// The wakeups that the target's threads cause.
    WakerStacks,
    /// It reports maps and tasks.
    Tracking,
}

impl WallPart {
    /// Such events may fill their ring at any time, and lose nothing but stacks by that. The
    /// others have a ring apart.
    pub fn copies_stacks(self) -> bool {
        matches!(
            self,
            WallPart::Running | WallPart::SwitchStacks | WallPart::WakerStacks
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Duration,
    UserTime,
    SystemTime,
}

impl Event {
    pub fn is_clock(&self) -> bool {
        self.attr.kind == TYPE_SOFTWARE && matches!(self.attr.config, SW_CPU_CLOCK | SW_TASK_CLOCK)
    }

    /// Whether its stack copies become call chains while recording. Known once it is configured.
    pub(crate) fn is_unwound_live(&self) -> bool {
        self.settings.call_graph == Some(CallGraph::Auto)
    }

    /// Adds a modifier to the name alone.
    pub(crate) fn mark(&mut self, letters: &str) {
        let tracepoint = self
            .tracepoint
            .as_ref()
            .map(EventName::to_string)
            .unwrap_or_default();
        let has_modifiers = self
            .name
            .strip_prefix(&tracepoint)
            .unwrap_or(&self.name)
            .contains([':', '/']);
        if !has_modifiers {
            self.name += ":";
        }
        self.name += letters;
    }
}

/// Decimal, or hexadecimal after `0x`.
fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
