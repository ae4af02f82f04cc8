//! The figures after the `#`: one count in relation to another, or to the time.

use hashbrown::HashMap;
use perfdata::AttrFlags;
use perfdata::attr::{SW_CPU_CLOCK, SW_TASK_CLOCK, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_SOFTWARE};

use crate::{Event, Place, Table};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub style: Style,
    pub unit: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Three decimals.
    Rate,
    /// Two decimals.
    Ratio,
    Percent,
    /// A percentage with three decimals.
    FinePercent,
}

const CYCLES: u64 = 0;
const INSTRUCTIONS: u64 = 1;
const CACHE_REFERENCES: u64 = 2;
const CACHE_MISSES: u64 = 3;
const BRANCHES: u64 = 4;
const BRANCH_MISSES: u64 = 5;
const STALLED_FRONTEND: u64 = 7;
const STALLED_BACKEND: u64 = 8;
const CACHE_MISS: u64 = 1 << 16;

const RATE_UNITS: [(f64, &str); 3] = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];

/// By the cache's number.
const CACHE_UNITS: [&str; 5] = [
    "of all L1-dcache accesses",
    "of all L1-icache accesses",
    "of all LL-cache accesses",
    "of all dTLB cache accesses",
    "of all iTLB cache accesses",
];

/// Counts are compared only if they agree in these.
const EXCLUSIONS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_IDLE);

impl Figure {
    /// A rate's prefix follows its size, and a column needs one unit.
    pub fn without_prefix(self) -> Figure {
        match RATE_UNITS.into_iter().find(|(_, unit)| *unit == self.unit) {
            Some((factor, _)) => Figure::new(self.value * factor, self.style, "/sec"),
            None => self,
        }
    }

    fn new(value: f64, style: Style, unit: &'static str) -> Figure {
        Figure { value, style, unit }
    }
}

#[derive(Clone, Copy)]
struct Counted<'a> {
    event: &'a Event,
    value: f64,
}

impl Table {
    /// The figures of each row. A figure whose divisor is missing or zero is left out.
    pub fn figures(&self) -> Vec<Vec<Figure>> {
        let mut by_place: HashMap<&Place, Vec<Counted>> = HashMap::new();
        for row in &self.rows {
            if let Some(value) = row.counted() {
                let event = &self.events[row.event];
                by_place
                    .entry(&row.place)
                    .or_default()
                    .push(Counted { event, value });
            }
        }

        let mut all = Vec::new();
        for row in &self.rows {
            let event = &self.events[row.event];
            let mut figures = Vec::new();
            if !event.is_tool
                && let Some(value) = row.counted()
            {
                let comparison = Comparison {
                    event,
                    value,
                    same_place: &by_place[&row.place],
                    elapsed: self.elapsed.as_nanos() as f64,
                };
                figures.extend(comparison.main_figure());
                figures.extend(comparison.stalls_per_instruction());
            }
            all.push(figures);
        }
        all
    }
}

/// One count, and what it can be held against.
struct Comparison<'a> {
    event: &'a Event,
    value: f64,
    same_place: &'a [Counted<'a>],
    /// In nanoseconds.
    elapsed: f64,
}

impl Comparison<'_> {
    fn main_figure(&self) -> Option<Figure> {
        let value = self.value;
        if is_clock(self.event) {
            if self.elapsed == 0.0 {
                return None;
            }
            return Some(Figure::new(
                value / self.elapsed,
                Style::Rate,
                "CPUs utilized",
            ));
        }
        match (self.event.attr.kind, self.generic_config()) {
            (TYPE_HARDWARE, CYCLES) => Some(Figure::new(
                value / self.find(is_clock)?,
                Style::Rate,
                "GHz",
            )),
            (TYPE_HARDWARE, INSTRUCTIONS) => Some(Figure::new(
                value / self.sibling(CYCLES)?,
                Style::Ratio,
                "insn per cycle",
            )),
            (TYPE_HARDWARE, BRANCH_MISSES) => {
                self.share_of(BRANCHES, Style::Percent, "of all branches")
            }
            (TYPE_HARDWARE, CACHE_MISSES) => {
                self.share_of(CACHE_REFERENCES, Style::FinePercent, "of all cache refs")
            }
            (TYPE_HARDWARE, STALLED_FRONTEND) => {
                self.share_of(CYCLES, Style::Percent, "frontend cycles idle")
            }
            (TYPE_HARDWARE, STALLED_BACKEND) => {
                self.share_of(CYCLES, Style::Percent, "backend cycles idle")
            }
            (TYPE_HW_CACHE, config @ CACHE_MISS..0x1_0005) => {
                let cache = config - CACHE_MISS;
                self.share_of(cache, Style::Percent, CACHE_UNITS[cache as usize])
            }
            _ => Some(per_second(value / self.find(is_clock)? * 1e9)),
        }
    }

    fn stalls_per_instruction(&self) -> Option<Figure> {
        let is_instructions =
            self.event.attr.kind == TYPE_HARDWARE && self.generic_config() == INSTRUCTIONS;
        if !is_instructions || self.value == 0.0 {
            return None;
        }
        let stalled = [STALLED_FRONTEND, STALLED_BACKEND]
            .into_iter()
            .filter_map(|config| self.sibling(config))
            .reduce(f64::max)?;
        Some(Figure::new(
            stalled / self.value,
            Style::Ratio,
            "stalled cycles per insn",
        ))
    }

    fn share_of(&self, config: u64, style: Style, unit: &'static str) -> Option<Figure> {
        Some(Figure::new(
            100.0 * self.value / self.sibling(config)?,
            style,
            unit,
        ))
    }

    /// The upper half of a config is the core type.
    fn generic_config(&self) -> u64 {
        self.event.attr.config & u64::from(u32::MAX)
    }

    /// The count of another event of the same type, core type and privilege levels.
    fn sibling(&self, config: u64) -> Option<f64> {
        let own = &self.event.attr;
        let core_type = own.config - self.generic_config();
        self.find(|Event { attr, .. }| {
            attr.kind == own.kind
                && attr.config == core_type | config
                && attr.flags & EXCLUSIONS == own.flags & EXCLUSIONS
        })
    }

    /// The count of the first such event in the same cgroup, unless that is zero.
    fn find(&self, is_wanted: impl Fn(&Event) -> bool) -> Option<f64> {
        self.same_place
            .iter()
            .find(|other| other.event.cgroup == self.event.cgroup && is_wanted(other.event))
            .map(|other| other.value)
            .filter(|&value| value > 0.0)
    }
}

fn is_clock(Event { attr, .. }: &Event) -> bool {
    attr.kind == TYPE_SOFTWARE && matches!(attr.config, SW_CPU_CLOCK | SW_TASK_CLOCK)
}

fn per_second(rate: f64) -> Figure {
    let (divisor, unit) = RATE_UNITS
        .into_iter()
        .find(|(divisor, _)| rate > *divisor)
        .unwrap_or((1.0, "/sec"));
    Figure {
        value: rate / divisor,
        style: Style::Rate,
        unit,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use perfdata::event_name::{HARDWARE, SOFTWARE};

    use super::*;
    use crate::{Row, Value};

    fn event(text: &str) -> Event {
        let mut event = Event::default();
        let attr = &mut event.attr;
        let (name, level) = text.split_once(':').unwrap_or((text, ""));
        attr.flags.set(AttrFlags::EXCLUDE_USER, level == "k");
        attr.flags.set(AttrFlags::EXCLUDE_KERNEL, level == "u");
        if let Some(config) = HARDWARE.iter().position(|known| *known == name) {
            attr.config = config as u64;
        } else if let Some(config) = SOFTWARE.iter().position(|known| *known == name) {
            attr.kind = TYPE_SOFTWARE;
            attr.config = config as u64;
        } else {
            attr.kind = TYPE_HW_CACHE;
            attr.config = if name == "LLC-loads" {
                2
            } else {
                CACHE_MISS + 2
            };
        }
        event
    }

    #[track_caller]
    fn check(counts: &[(&str, f64)], expected: &[&str]) {
        let rows = counts.iter().enumerate().map(|(event, &(_, value))| Row {
            value: Value::Counted(value),
            ..Row::new(event, Place::Whole)
        });
        let table = Table {
            events: counts.iter().map(|(name, _)| event(name)).collect(),
            rows: rows.collect(),
            elapsed: Duration::from_secs(4),
        };
        let mut found = Vec::new();
        for row in table.figures() {
            let texts: Vec<_> = row
                .iter()
                .map(|one| format!("{} {}", one.value, one.unit))
                .collect();
            found.push(texts.join(", "));
        }
        assert_eq!(found, expected);
    }

    #[test]
    fn the_usual_figures() {
        check(
            &[
                ("task-clock", 2e9),
                ("cycles", 6e9),
                ("instructions", 12e9),
                ("branches", 5e6),
                ("branch-misses", 1e5),
            ],
            &[
                "0.5 CPUs utilized",
                "3 GHz",
                "2 insn per cycle",
                "2.5 M/sec",
                "2 of all branches",
            ],
        );
        check(
            &[
                ("cycles", 8.0),
                ("instructions", 4.0),
                ("stalled-cycles-backend", 2.0),
            ],
            &[
                "",
                "0.5 insn per cycle, 0.5 stalled cycles per insn",
                "25 backend cycles idle",
            ],
        );
        check(
            &[("LLC-loads", 50.0), ("LLC-load-misses", 5.0)],
            &["", "10 of all LL-cache accesses"],
        );
    }

    #[test]
    fn no_figure_divides_by_zero_or_mixes_privilege_levels() {
        check(
            &[
                ("cpu-clock", 0.0),
                ("cycles", 0.0),
                ("instructions", 0.0),
                ("context-switches", 0.0),
            ],
            &["0 CPUs utilized", "", "", ""],
        );
        check(&[("cycles:k", 10.0), ("instructions:u", 30.0)], &["", ""]);
    }
}
