//! The derived figures that need no vendor's table, under the names that perf has for them.

use base::text::near_matches;

#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    /// The figure stands in the row of the last.
    pub events: &'static [&'static str],
}

#[rustfmt::skip]
static ALL: [Metric; 15] = [
    Metric { name: "CPUs_utilized", events: &["task-clock"] },
    Metric { name: "cs_per_second", events: &["task-clock", "context-switches"] },
    Metric { name: "migrations_per_second", events: &["task-clock", "cpu-migrations"] },
    Metric { name: "page_faults_per_second", events: &["task-clock", "page-faults"] },
    Metric { name: "cycles_frequency", events: &["task-clock", "cycles"] },
    Metric { name: "branch_frequency", events: &["task-clock", "branches"] },
    Metric { name: "insn_per_cycle", events: &["cycles", "instructions"] },
    Metric { name: "frontend_cycles_idle", events: &["cycles", "stalled-cycles-frontend"] },
    Metric { name: "backend_cycles_idle", events: &["cycles", "stalled-cycles-backend"] },
    Metric { name: "branch_miss_rate", events: &["branches", "branch-misses"] },
    Metric { name: "l1d_miss_rate", events: &["L1-dcache-loads", "L1-dcache-load-misses"] },
    Metric { name: "l1i_miss_rate", events: &["L1-icache-loads", "L1-icache-load-misses"] },
    Metric { name: "llc_miss_rate", events: &["LLC-loads", "LLC-load-misses"] },
    Metric { name: "dtlb_miss_rate", events: &["dTLB-loads", "dTLB-load-misses"] },
    Metric { name: "itlb_miss_rate", events: &["iTLB-loads", "iTLB-load-misses"] },
];

impl Metric {
    pub fn named(name: &str) -> Result<&'static Metric, String> {
        if let Some(metric) = ALL
            .iter()
            .find(|metric| metric.name.eq_ignore_ascii_case(name))
        {
            return Ok(metric);
        }
        let names: Vec<&str> = ALL.iter().map(|metric| metric.name).collect();
        Err(match near_matches(name, &names, 1).first() {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!(
                "ferf has no vendors' tables of metrics, only {}",
                names.join(", ")
            ),
        })
    }

    /// The one whose figure stands in this event's row, whatever its PMU and modifiers.
    pub fn of_event(name: &str) -> Option<&'static Metric> {
        let words: Vec<&str> = name
            .split(['/', ':'])
            .map(|word| {
                if word == "cpu-clock" {
                    "task-clock"
                } else {
                    word
                }
            })
            .collect();
        ALL.iter().find(|metric| {
            metric
                .events
                .last()
                .is_some_and(|last| words.contains(last))
        })
    }
}
