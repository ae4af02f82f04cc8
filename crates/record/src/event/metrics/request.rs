//! What the user asks of metrics.

use sys::CpuSet;

#[derive(Clone, Debug)]
pub struct MetricRequest {
    /// Of metrics, or of groups of them.
    pub names: Vec<String>,
    /// How many levels of top-down.
    pub top_down: Option<u32>,
    /// Whether whole CPUs are watched, and not tasks.
    pub is_system_wide: bool,
    /// Which of them, unless it is all.
    pub cpus: Option<CpuSet>,
    /// Whether a metric's events form a group.
    pub groups: bool,
    /// Whether several metrics share a group where they fit.
    pub merges: bool,
}
