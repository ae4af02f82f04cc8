//! The figures after the `#`: one count in relation to another, or to the time.

use hashbrown::HashMap;
use perfdata::AttrFlags;
use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE};

use super::{Place, Row, Table};
use crate::event::Event;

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

const CONTEXT: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_IDLE);

impl Figure {
    /// A rate's prefix follows its size, and a column needs one unit.
    pub fn without_prefix(self) -> Figure {
        let found = RATE_UNITS.into_iter().find(|(_, unit)| *unit == self.unit);
        found.map_or(self, |(factor, _)| Figure {
            value: self.value * factor,
            unit: "/sec",
            ..self
        })
    }
}

impl Table {
    /// The figures of each row. A figure whose divisor is missing or zero is left out.
    pub fn figures(&self) -> Vec<Vec<Figure>> {
        let mut by_place: HashMap<&Place, Vec<(&Event, f64)>> = HashMap::new();
        for row in &self.rows {
            by_place
                .entry(&row.place)
                .or_default()
                .extend(row.counted().map(|value| (&self.events[row.event], value)));
        }
        self.rows
            .iter()
            .map(|row| self.figures_of(row, &by_place[&row.place]))
            .collect()
    }

    fn figures_of(&self, row: &Row, neighbours: &[(&Event, f64)]) -> Vec<Figure> {
        let (event, Some(value)) = (&self.events[row.event], row.counted()) else {
            return Vec::new();
        };
        let find = |wanted: &dyn Fn(&Event) -> bool| {
            let found = neighbours
                .iter()
                .find(|(other, _)| other.cgroup == event.cgroup && wanted(other));
            found.map(|(_, value)| *value).filter(|&value| value > 0.0)
        };
        // The upper half of the config is the core type, which must be the same, as must the privilege levels.
        let sibling = |config: u64| {
            let config = event.attr.config >> 32 << 32 | config;
            let same_context =
                |other: &Event| other.attr.flags & CONTEXT == event.attr.flags & CONTEXT;
            find(&|other| {
                other.attr.kind == event.attr.kind
                    && other.attr.config == config
                    && same_context(other)
            })
        };
        let figure =
            |value: Option<f64>, style, unit| value.map(|value| Figure { value, style, unit });
        let share = |config, style, unit| {
            figure(
                sibling(config).map(|whole| 100.0 * value / whole),
                style,
                unit,
            )
        };
        let clock = find(&Event::is_clock);
        let config = event.attr.config & u64::from(u32::MAX);
        let mut second = None;
        let first = match (event.attr.kind, config) {
            _ if event.tool.is_some() => return Vec::new(),
            _ if event.is_clock() => {
                let elapsed = Some(self.elapsed.as_nanos() as f64).filter(|&elapsed| elapsed > 0.0);
                figure(
                    elapsed.map(|elapsed| value / elapsed),
                    Style::Rate,
                    "CPUs utilized",
                )
            }
            (TYPE_HARDWARE, CYCLES) => figure(clock.map(|clock| value / clock), Style::Rate, "GHz"),
            (TYPE_HARDWARE, INSTRUCTIONS) => {
                let stalled = [STALLED_FRONTEND, STALLED_BACKEND]
                    .into_iter()
                    .filter_map(sibling)
                    .reduce(f64::max);
                let per_instruction = stalled
                    .filter(|_| value > 0.0)
                    .map(|stalled| stalled / value);
                second = figure(per_instruction, Style::Ratio, "stalled cycles per insn");
                figure(
                    sibling(CYCLES).map(|cycles| value / cycles),
                    Style::Ratio,
                    "insn per cycle",
                )
            }
            (TYPE_HARDWARE, BRANCH_MISSES) => share(BRANCHES, Style::Percent, "of all branches"),
            (TYPE_HARDWARE, CACHE_MISSES) => {
                share(CACHE_REFERENCES, Style::FinePercent, "of all cache refs")
            }
            (TYPE_HARDWARE, STALLED_FRONTEND) => {
                share(CYCLES, Style::Percent, "frontend cycles idle")
            }
            (TYPE_HARDWARE, STALLED_BACKEND) => {
                share(CYCLES, Style::Percent, "backend cycles idle")
            }
            (TYPE_HW_CACHE, CACHE_MISS..0x1_0005) => share(
                config - CACHE_MISS,
                Style::Percent,
                CACHE_UNITS[(config - CACHE_MISS) as usize],
            ),
            _ => clock.map(|clock| per_second(value / clock * 1e9)),
        };
        first.into_iter().chain(second).collect()
    }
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

    use super::*;
    use crate::counting::Value;
    use crate::event::Catalog;

    #[track_caller]
    fn check(counts: &[(&str, f64)], expected: &[&str]) {
        let catalog = Catalog::new(&sys::sysfs::Sysfs::at("/nowhere"), None);
        let events = counts
            .iter()
            .flat_map(|(name, _)| catalog.parse(name).unwrap())
            .collect();
        let rows = counts.iter().enumerate().map(|(event, &(_, value))| Row {
            event,
            place: Place::Whole,
            cpus: 1,
            value: Value::Counted(value),
            enabled: 1,
            running: 1,
            spread: None,
        });
        let figures = Table {
            events,
            rows: rows.collect(),
            elapsed: Duration::from_secs(4),
        }
        .figures();
        let text = |row: &Vec<Figure>| {
            row.iter()
                .map(|one| format!("{} {}", one.value, one.unit))
                .collect::<Vec<_>>()
                .join(", ")
        };
        assert_eq!(figures.iter().map(text).collect::<Vec<_>>(), expected);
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
                ("cs", 0.0),
            ],
            &["0 CPUs utilized", "", "", ""],
        );
        check(&[("cycles:k", 10.0), ("instructions:u", 30.0)], &["", ""]);
    }
}
