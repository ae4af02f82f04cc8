//! Resolves the names in a formula: other metrics, facts about the machine, and events.

use base::Diagnostic;
use counts::Operand;
use hashbrown::HashMap;
use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW};
use pmu::counters::{Code, Counters, Demand};
use pmu::formula::{Formula, Name, Operator, Query};

use super::literals;
use super::request::MetricRequest;
use crate::event::{Catalog, CoreTable, Cpus, Event};

/// How many metrics may be on the way from one to its events.
const MAX_REFERENCES: usize = 16;
/// How many names a formula may have once other metrics are written out. Intel's have under 1,000.
const MAX_NAMES: usize = 20_000;

type Resolved<T> = Result<T, String>;

/// What one name counts.
pub(super) struct Input {
    /// Several only for several uncore units.
    pub events: Vec<Event>,
    /// `None` for an event that is not a core's.
    pub core: Option<OnCore>,
}

/// Where an event of a core is counted.
pub(super) struct OnCore {
    /// An index of the catalog's core tables.
    pub table: usize,
    /// What it occupies there.
    pub demand: Demand,
}

/// A metric whose operands are indexes of inputs.
pub(super) struct Bound<'a> {
    pub metric: &'a pmu::Metric,
    pub formula: Formula<Operand>,
    /// In the formula's order, and never empty.
    pub inputs: Vec<usize>,
}

impl Bound<'_> {
    pub fn is_same_as(&self, other: &Bound) -> bool {
        self.metric.name == other.metric.name && self.inputs == other.inputs
    }
}

pub(super) struct Binder<'a> {
    catalog: &'a Catalog,
    request: &'a MetricRequest,
    pub inputs: Vec<Input>,
    pub notes: Vec<Diagnostic>,
    /// By table and text.
    known_events: HashMap<(usize, String), Resolved<usize>>,
    known_literals: HashMap<(usize, String), Option<f64>>,
}

/// The binding of one metric.
struct Walk<'a> {
    table: usize,
    /// The metrics that are being written out.
    path: Vec<&'a str>,
    inputs: Vec<usize>,
    names_seen: usize,
}

pub(super) fn counters_of(table: &CoreTable) -> Counters {
    let has_watchdog = sys::procfs::kernel_setting("nmi_watchdog") == Some(1);
    Counters::of(&table.core, has_watchdog)
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, request: &'a MetricRequest) -> Binder<'a> {
        Binder {
            catalog,
            request,
            inputs: Vec::new(),
            notes: Vec::new(),
            known_events: HashMap::new(),
            known_literals: HashMap::new(),
        }
    }

    pub fn bind(&mut self, table: usize, metric: &'a pmu::Metric) -> Resolved<Bound<'a>> {
        let mut walk = Walk {
            table,
            path: Vec::new(),
            inputs: Vec::new(),
            names_seen: 0,
        };
        let formula = self.write_out(&metric.name, &metric.formula, &mut walk)?;
        if walk.inputs.is_empty() {
            // It needs a row to stand in.
            self.use_event("duration_time", &mut walk)?;
        }
        Ok(Bound {
            metric,
            formula,
            inputs: walk.inputs,
        })
    }

    fn table(&self, walk: &Walk) -> &'a CoreTable {
        &self.catalog.core_tables()[walk.table]
    }

    fn write_out(
        &mut self,
        name: &'a str,
        text: &str,
        walk: &mut Walk<'a>,
    ) -> Resolved<Formula<Operand>> {
        if walk.path.contains(&name) {
            return Err(format!("`{name}` is defined by way of itself"));
        }
        if walk.path.len() == MAX_REFERENCES {
            return Err(format!(
                "it is defined by way of over {MAX_REFERENCES} others"
            ));
        }
        let formula =
            Formula::parse(text).map_err(|error| format!("in the formula of `{name}`, {error}"))?;
        walk.path.push(name);
        let bound = formula.bind(&mut |name| self.replace(name, walk))?;
        walk.path.pop();
        Ok(bound)
    }

    fn replace(&mut self, name: &Name, walk: &mut Walk<'a>) -> Resolved<Formula<Operand>> {
        walk.names_seen += 1;
        if walk.names_seen > MAX_NAMES {
            return Err(format!(
                "its formula has over {MAX_NAMES} names when it is written out"
            ));
        }
        let table = self.table(walk);
        Ok(match name {
            Name::Plain(name) => return self.replace_plain(name, walk),
            Name::Literal(name) => {
                let known = self.known_literals.entry((walk.table, name.clone()));
                let value = known.or_insert_with(|| literals::value(name, table, self.request));
                Formula::Number(value.ok_or_else(|| format!("ferf has no value for `#{name}`"))?)
            }
            Name::Query(Query::IsCpu, pattern) => {
                Formula::Number(table.core.id.matches(pattern).into())
            }
            Name::Query(Query::HasEvent, name) => {
                Formula::Number(self.has_event(name, walk).into())
            }
            Name::Query(Query::SourceCount, name) => {
                let input = self.input(name, walk)?;
                Formula::Number(self.inputs[input].events.len() as f64)
            }
            Name::Query(Query::CounterCount, name) => {
                Formula::Leaf(Operand::Counters(self.use_event(name, walk)?))
            }
        })
    }

    fn replace_plain(&mut self, name: &str, walk: &mut Walk<'a>) -> Resolved<Formula<Operand>> {
        // A metric may have the name of the event that it shows.
        let is_itself = walk
            .path
            .last()
            .is_some_and(|own| own.eq_ignore_ascii_case(name));
        if !is_itself && let Some(other) = self.table(walk).loaded.table.metric(name) {
            return self.write_out(&other.name, &other.formula, walk);
        }
        if !is_itself && let Some(other) = counts::Metric::named(name) {
            return self.write_out(other.name, other.formula, walk);
        }
        if name == "duration_time" {
            return Ok(Formula::Leaf(Operand::Seconds));
        }
        let count = Formula::Leaf(Operand::Count(self.use_event(name, walk)?));
        if matches!(name, "user_time" | "system_time") {
            return Ok(Formula::binary(
                Operator::Divide,
                count,
                Formula::Number(1e9),
            ));
        }
        Ok(count)
    }

    fn has_event(&mut self, name: &str, walk: &Walk) -> bool {
        let Ok(input) = self.input(name, walk) else {
            return false;
        };
        let Input { events, core } = &self.inputs[input];
        // Only a core's event that can stand alone can be tried.
        if core.as_ref().is_none_or(|core| core.demand.is_empty())
            || crate::open::is_supported(&events[0])
        {
            return true;
        }
        let note = Diagnostic::note(format!(
            "the kernel does not let this user count {name}, so the metrics do without it"
        ));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
        false
    }

    fn use_event(&mut self, name: &str, walk: &mut Walk) -> Resolved<usize> {
        let input = self.input(name, walk)?;
        if !self.request.is_system_wide
            && matches!(self.inputs[input].events[0].cpus, Cpus::Whole(_))
        {
            return Err(format!(
                "`{name}` counts for the whole machine, so it needs -a"
            ));
        }
        if !walk.inputs.contains(&input) {
            walk.inputs.push(input);
        }
        Ok(input)
    }

    fn input(&mut self, name: &str, walk: &Walk) -> Resolved<usize> {
        let key = (walk.table, name.to_owned());
        if let Some(known) = self.known_events.get(&key) {
            return known.clone();
        }
        let found = self
            .events_named(name, self.table(walk))
            .map(|events| self.add_input(name, events));
        self.known_events.insert(key, found.clone());
        found
    }

    /// A name without a PMU, or with `cpu`, means the metric's own type of core.
    fn events_named(&self, name: &str, table: &CoreTable) -> Resolved<Vec<Event>> {
        let text = match name.strip_prefix("cpu/") {
            Some(rest) => format!("{}/{rest}", table.core.pmu),
            None => name.to_owned(),
        };
        let mut events = self
            .catalog
            .parse(&text)
            .map_err(|error| explain(name, &error))?;
        let head = text.split('/').next().unwrap_or_default();
        let names_pmu = self.catalog.pmus.iter().any(|pmu| pmu.name == head);
        if !names_pmu {
            let own_cpus = table.pmu.as_ref().and_then(|pmu| pmu.core_cpus.as_ref());
            events
                .retain(|event| !matches!(&event.cpus, Cpus::Only(cpus) if Some(cpus) != own_cpus));
        }
        match &mut events[..] {
            [] => return Err(format!("{} has no event `{name}`", table.core.pmu)),
            // On a hybrid CPU, the name has lost its terms.
            [only] if !names_pmu && matches!(only.cpus, Cpus::Only(_)) && text.contains('/') => {
                only.name = format!("{}/{}", table.core.pmu, text.replacen('/', ",", 1));
            }
            _ => {}
        }
        Ok(events)
    }

    /// Two spellings of one event are one input.
    fn add_input(&mut self, name: &str, events: Vec<Event>) -> usize {
        let is_same =
            |a: &Event, b: &Event| a.attr == b.attr && a.cpus == b.cpus && a.tool == b.tool;
        let known = self.inputs.iter().position(|input| {
            input.events.len() == events.len()
                && input.events.iter().zip(&events).all(|(a, b)| is_same(a, b))
        });
        if let Some(index) = known {
            return index;
        }
        let core = self.place_on_core(name, &events[0]);
        self.inputs.push(Input { events, core });
        self.inputs.len() - 1
    }

    fn place_on_core(&self, name: &str, event: &Event) -> Option<OnCore> {
        let attr = &event.attr;
        let is_generic = matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE | TYPE_RAW);
        let tables = self.catalog.core_tables();
        let index = tables
            .iter()
            .position(|table| match (&table.pmu, &event.cpus) {
                (Some(pmu), Cpus::Only(cpus)) => pmu.core_cpus.as_ref() == Some(cpus),
                (Some(pmu), Cpus::Any) => is_generic || attr.kind == pmu.kind,
                _ => false,
            })?;

        let code = match (attr.kind, attr.config as u32) {
            (TYPE_HARDWARE, 0) => Code::Cycles,
            (TYPE_HARDWARE, 1) => Code::Instructions,
            (TYPE_HARDWARE, 9) => Code::ReferenceCycles,
            (TYPE_HARDWARE | TYPE_HW_CACHE, _) => Code::Generic,
            _ => Code::Raw {
                config: attr.config,
                config1: attr.config1,
            },
        };
        let table = &tables[index];
        let mut words = name.split(['/', ',', ':']);
        let listed = words.find_map(|word| table.loaded.table.events_named(word).first());
        Some(OnCore {
            table: index,
            demand: counters_of(table).demand(code, listed),
        })
    }
}

fn explain(name: &str, error: &crate::Error) -> String {
    if name.starts_with("topdown-") {
        return format!(
            "the kernel does not offer `{name}`, which needs Linux 5.13 and is missing in most \
             virtual machines"
        );
    }
    let text = error.to_string();
    // What is left of a name such as task-clock where its minus was taken for one.
    if name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return format!(r"{text} (in a formula, a name such as task-clock is written task\-clock)");
    }
    text
}
