//! The figures after the `#`: one count in relation to another, or to the time.

use std::borrow::Cow;

use hashbrown::HashMap;
use perfdata::attr::{SW_CPU_CLOCK, SW_TASK_CLOCK, TYPE_SOFTWARE};
use perfdata::{AttrFlags, event_name};
use pmu::formula::Name;

use crate::metric::{CLOCK, Metric, PER_SECOND, Style};
use crate::{Event, Place, Table};

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    /// NaN for a metric that has none.
    pub value: f64,
    pub style: Style,
    pub unit: Cow<'static, str>,
    /// Why the value is missing, or is an estimate.
    pub caveat: Option<String>,
}

const RATE_UNITS: [(f64, &str); 3] = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];

/// Counts are compared only if they agree in these.
const EXCLUSIONS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_IDLE);

impl Figure {
    /// A rate's prefix follows its size, and a column needs one unit.
    pub fn without_prefix(mut self) -> Figure {
        if let Some((factor, _)) = RATE_UNITS.into_iter().find(|(_, unit)| *unit == self.unit) {
            self.value *= factor;
            self.unit = PER_SECOND.into();
        }
        self
    }

    fn with_prefix(mut self) -> Figure {
        if self.unit == PER_SECOND
            && let Some((factor, unit)) = RATE_UNITS.into_iter().find(|row| self.value > row.0)
        {
            self.value /= factor;
            self.unit = unit.into();
        }
        self
    }
}

#[derive(Clone, Copy)]
struct Counted<'a> {
    event: &'a Event,
    /// The name by which formulas know it.
    name: &'a str,
    value: f64,
}

impl Table {
    /// The figures of each row. A figure whose divisor is missing or zero is left out.
    pub fn figures(&self) -> Vec<Vec<Figure>> {
        let names: Vec<String> = self.events.iter().map(generic_name).collect();
        let counted = |row: &crate::Row| {
            Some(Counted {
                event: &self.events[row.event],
                name: &names[row.event],
                value: row.counted()?,
            })
        };
        let mut by_place: HashMap<&Place, Vec<Counted>> = HashMap::new();
        for row in &self.rows {
            by_place.entry(&row.place).or_default().extend(counted(row));
        }

        let mut all = Vec::new();
        for row in &self.rows {
            all.push(match counted(row) {
                Some(own) if !own.event.is_tool => {
                    let comparison = Comparison {
                        own,
                        same_place: &by_place[&row.place],
                        seconds: self.elapsed.as_secs_f64(),
                    };
                    comparison.figures()
                }
                _ => Vec::new(),
            });
        }
        all
    }
}

/// Whatever the user called it, and whatever its modifiers and core type.
fn generic_name(Event { attr, .. }: &Event) -> String {
    if attr.kind == TYPE_SOFTWARE && matches!(attr.config, SW_CPU_CLOCK | SW_TASK_CLOCK) {
        return CLOCK.into();
    }
    let mut name = event_name::from_attr(attr);
    name.truncate(name.find(':').unwrap_or(name.len()));
    name
}

/// One count, and what it can be held against.
struct Comparison<'a> {
    own: Counted<'a>,
    same_place: &'a [Counted<'a>],
    seconds: f64,
}

impl Comparison<'_> {
    /// Of several formulas for one unit, the first that has a value holds.
    fn figures(&self) -> Vec<Figure> {
        let mut figures: Vec<Figure> = Vec::new();
        for (metric, formula) in Metric::in_row_of(self.own.name) {
            let value = formula.evaluate(&mut |name| match name {
                Name::Plain(name) if name == metric.event => self.own.value,
                Name::Plain(name) if name == "duration_time" => self.seconds,
                Name::Plain(name) => self.count_of(name).unwrap_or(f64::NAN),
                _ => f64::NAN,
            });
            if !value.is_nan() && figures.iter().all(|known| known.unit != metric.unit) {
                let figure = Figure {
                    value,
                    style: metric.style,
                    unit: metric.unit.into(),
                    caveat: None,
                };
                figures.push(figure.with_prefix());
            }
        }
        figures
    }

    /// The count of the first such event in the same cgroup, unless that is zero. Any clock will do;
    /// another event must have the same core type and privilege levels.
    fn count_of(&self, name: &str) -> Option<f64> {
        let own = self.own.event;
        let is_comparable = |Event { attr, .. }: &Event| {
            // The upper half of a config is the core type.
            attr.config >> 32 == own.attr.config >> 32
                && attr.flags & EXCLUSIONS == own.attr.flags & EXCLUSIONS
        };
        let found = self.same_place.iter().find(|other| {
            other.name == name
                && other.event.cgroup == own.cgroup
                && (name == CLOCK || is_comparable(other.event))
        })?;
        (found.value > 0.0).then_some(found.value)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use perfdata::attr::TYPE_HW_CACHE;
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
            attr.config = if name == "LLC-loads" { 2 } else { 0x1_0002 };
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
