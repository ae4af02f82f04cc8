//! The figures that need no vendor's table, under the names that perf has for them. Each stands in
//! the row of one event whenever the others that it needs are counted too.

use std::sync::LazyLock;

use pmu::formula::{Formula, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Three decimals.
    Rate,
    /// Two decimals.
    Ratio,
    Percent,
    /// A percentage with three decimals.
    FinePercent,
    /// That of a metric from a table, whose unit is followed by its name.
    Metric {
        decimals: usize,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    /// Empty for a figure that cannot be asked for.
    pub name: &'static str,
    /// In whose row it stands.
    pub event: &'static str,
    pub formula: &'static str,
    pub style: Style,
    pub unit: &'static str,
}

/// In a formula, it stands for either clock.
pub(crate) const CLOCK: &str = "task-clock";
pub(crate) const PER_SECOND: &str = "/sec";
/// Any event that has no figure of its own.
const OTHER: &str = "other";

const fn metric(
    name: &'static str,
    event: &'static str,
    formula: &'static str,
    style: Style,
    unit: &'static str,
) -> Metric {
    Metric {
        name,
        event,
        formula,
        style,
        unit,
    }
}

#[rustfmt::skip]
static ALL: [Metric; 20] = {
    use Style::{FinePercent, Percent, Rate, Ratio};
    const STALLS: &str = "stalled cycles per insn";
    [
        metric("CPUs_utilized", CLOCK,
            r"task\-clock / (1e9 * duration_time)", Rate, "CPUs utilized"),
        metric("cs_per_second", "context-switches",
            r"context\-switches / task\-clock * 1e9", Rate, PER_SECOND),
        metric("migrations_per_second", "cpu-migrations",
            r"cpu\-migrations / task\-clock * 1e9", Rate, PER_SECOND),
        metric("page_faults_per_second", "page-faults",
            r"page\-faults / task\-clock * 1e9", Rate, PER_SECOND),
        metric("cycles_frequency", "cycles",
            r"cycles / task\-clock", Rate, "GHz"),
        metric("branch_frequency", "branches",
            r"branches / task\-clock * 1e9", Rate, PER_SECOND),
        metric("insn_per_cycle", "instructions",
            r"instructions / cycles", Ratio, "insn per cycle"),
        metric("", "instructions",
            r"max(stalled\-cycles\-frontend, stalled\-cycles\-backend) / instructions", Ratio, STALLS),
        metric("", "instructions",
            r"stalled\-cycles\-frontend / instructions", Ratio, STALLS),
        metric("", "instructions",
            r"stalled\-cycles\-backend / instructions", Ratio, STALLS),
        metric("frontend_cycles_idle", "stalled-cycles-frontend",
            r"100 * stalled\-cycles\-frontend / cycles", Percent, "frontend cycles idle"),
        metric("backend_cycles_idle", "stalled-cycles-backend",
            r"100 * stalled\-cycles\-backend / cycles", Percent, "backend cycles idle"),
        metric("branch_miss_rate", "branch-misses",
            r"100 * branch\-misses / branches", Percent, "of all branches"),
        metric("", "cache-misses",
            r"100 * cache\-misses / cache\-references", FinePercent, "of all cache refs"),
        metric("l1d_miss_rate", "L1-dcache-load-misses",
            r"100 * L1\-dcache\-load\-misses / L1\-dcache\-loads", Percent, "of all L1-dcache accesses"),
        metric("l1i_miss_rate", "L1-icache-load-misses",
            r"100 * L1\-icache\-load\-misses / L1\-icache\-loads", Percent, "of all L1-icache accesses"),
        metric("llc_miss_rate", "LLC-load-misses",
            r"100 * LLC\-load\-misses / LLC\-loads", Percent, "of all LL-cache accesses"),
        metric("dtlb_miss_rate", "dTLB-load-misses",
            r"100 * dTLB\-load\-misses / dTLB\-loads", Percent, "of all dTLB cache accesses"),
        metric("itlb_miss_rate", "iTLB-load-misses",
            r"100 * iTLB\-load\-misses / iTLB\-loads", Percent, "of all iTLB cache accesses"),
        metric("", OTHER,
            r"other / task\-clock * 1e9", Rate, PER_SECOND),
    ]
};

static FORMULAS: LazyLock<Vec<Formula<Name>>> = LazyLock::new(|| {
    let parse = |metric: &Metric| Formula::parse(metric.formula).expect("the formula is valid");
    ALL.iter().map(parse).collect()
});

impl Metric {
    /// Those that have a name.
    pub fn all() -> impl Iterator<Item = &'static Metric> {
        ALL.iter().filter(|metric| !metric.name.is_empty())
    }

    pub fn named(name: &str) -> Option<&'static Metric> {
        Metric::all().find(|metric| metric.name.eq_ignore_ascii_case(name))
    }

    pub fn description(&self) -> String {
        match self.style {
            Style::Percent => format!("Percent {}", self.unit),
            _ if self.unit == PER_SECOND => format!("{} per second of CPU time", self.event),
            _ => self.unit.into(),
        }
    }

    /// What has to be counted for it, with its own event last.
    pub fn events(&self) -> Vec<String> {
        let mut events = Vec::new();
        let formula = Formula::parse(self.formula).expect("the formula is valid");
        formula.evaluate(&mut |name| {
            if let Name::Plain(name) = name
                && name != self.event
                && name != "duration_time"
            {
                events.push(name.clone());
            }
            1.0
        });
        events.push(self.event.into());
        events
    }

    /// The one whose figure stands in this event's row, whatever its PMU and modifiers.
    pub fn of_event(name: &str) -> Option<&'static Metric> {
        let name = name.replace("cpu-clock", CLOCK);
        Metric::all().find(|metric| name.split(['/', ':']).any(|word| word == metric.event))
    }

    pub(crate) fn in_row_of(
        event: &str,
    ) -> impl Iterator<Item = (&'static Metric, &'static Formula<Name>)> {
        let has_own = ALL.iter().any(|metric| metric.event == event);
        let event = if has_own { event } else { OTHER };
        let all = ALL.iter().zip(FORMULAS.iter());
        all.filter(move |(metric, _)| metric.event == event)
    }
}
