//! Turns event names into attributes, by what this machine offers.

use std::cell::OnceCell;
use std::path::PathBuf;

use perfdata::EventAttr;
use perfdata::attr::{
    TYPE_BREAKPOINT, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use sys::sysfs::{Pmu, Sysfs};
use sys::tracefs::{self, EventName, Tracefs};

use super::modifiers::Sides;
use super::pmu_names::is_named;
use super::syntax::{self, Item, Spec, Term};
use super::vendor::{CoreTable, Vendor};
use super::{Cpus, Event, Grouping, Tool, Trace, generic, modifiers, parse_number, terms};
use crate::error::suggestion;
use crate::{Error, Result};

/// The PMUs and tracepoints of one machine.
pub struct Catalog {
    pub(super) pmus: Vec<Pmu>,
    pub(super) vendor: Vendor,
    tracefs: OnceCell<Tracefs>,
    sides: Sides,
}

/// What is wrong with one event. The caller adds the text that was typed.
enum Problem {
    Text(String),
    Tracefs(tracefs::Error),
}

impl From<String> for Problem {
    fn from(text: String) -> Problem {
        Problem::Text(text)
    }
}

impl From<tracefs::Error> for Problem {
    fn from(error: tracefs::Error) -> Problem {
        Problem::Tracefs(error)
    }
}

type Resolved = std::result::Result<Vec<Event>, Problem>;

/// A core type or an uncore unit, which has counters of its own.
#[derive(Default, PartialEq)]
struct Unit {
    cpus: Cpus,
    /// The PMU's type, which tells uncore units apart that are read through the same CPUs.
    uncore: Option<u32>,
}

impl Unit {
    /// `None` for an event that can join any group.
    fn of(event: &Event) -> Option<Unit> {
        let uncore = match event.cpus {
            Cpus::Any => return None,
            Cpus::Only(_) => None,
            Cpus::Whole(_) => Some(event.attr.kind),
        };
        Some(Unit {
            cpus: event.cpus.clone(),
            uncore,
        })
    }
}

impl Catalog {
    pub fn local() -> Catalog {
        Catalog::local_with(&[])
    }

    /// `files` have events and metrics of the user's own.
    pub fn local_with(files: &[PathBuf]) -> Catalog {
        let mut catalog = Catalog::new(&Sysfs::local(), None);
        catalog.vendor = Vendor::local(&catalog.pmus, files);
        catalog
    }

    /// One for each type of core.
    pub fn core_tables(&self) -> &[CoreTable] {
        self.vendor.tables()
    }

    /// Without a `tracefs`, the mounted one is looked for when a tracepoint is named.
    pub fn new(sysfs: &Sysfs, tracefs: Option<Tracefs>) -> Catalog {
        Catalog {
            pmus: sysfs.pmus(),
            vendor: Vendor::default(),
            tracefs: tracefs.map(OnceCell::from).unwrap_or_default(),
            sides: Sides::default(),
        }
    }

    pub fn with_sides(self, sides: Sides) -> Catalog {
        Catalog { sides, ..self }
    }

    /// The events of one `-e`.
    pub fn parse(&self, text: &str) -> Result<Vec<Event>> {
        self.resolve_list(text).map_err(|problem| match problem {
            Problem::Text(problem) => {
                Error::Usage(format!("cannot use the event `{text}`: {problem}"))
            }
            Problem::Tracefs(error) => {
                Error::Failed(format!("cannot use the event `{text}`: {error}"))
            }
        })
    }

    /// What is sampled when no event is named: cycles, as precisely as the hardware can.
    pub fn default_event(&self) -> Result<Vec<Event>> {
        self.parse(if self.sides.guest {
            "cycles"
        } else {
            "cycles:P"
        })
    }

    pub(super) fn tracefs(&self) -> std::result::Result<&Tracefs, tracefs::Error> {
        match self.tracefs.get() {
            Some(tracefs) => Ok(tracefs),
            None => Tracefs::find().map(|found| self.tracefs.get_or_init(|| found)),
        }
    }

    fn resolve_list(&self, text: &str) -> Resolved {
        let mut events = Vec::new();
        for item in syntax::parse(text, &|name| self.is_event(name))? {
            events.extend(match item {
                Item::Single(spec) => self.resolve(&spec, "", true)?,
                Item::Group {
                    name,
                    members,
                    modifiers,
                } => self.resolve_group(name, &members, modifiers)?,
            });
        }
        Ok(events)
    }

    fn is_event(&self, name: &str) -> bool {
        generic::lookup(name).is_some()
            || generic::tool(name).is_some()
            || !self.owners_of(name).is_empty()
    }

    /// The PMUs that have an event of this name. The vendors' tables are read only where sysfs does
    /// not know it.
    fn owners_of(&self, name: &str) -> Vec<&Pmu> {
        let is_in_sysfs = |pmu: &Pmu| pmu.alias(name).is_some();
        let owners: Vec<&Pmu> = self.pmus.iter().filter(|pmu| is_in_sysfs(pmu)).collect();
        // Of several types of core, the kernel may name it for only some.
        if !owners.is_empty() && self.core_types().is_empty() {
            return owners;
        }
        let has_it = |pmu: &&Pmu| self.vendor.event(pmu, name).is_some() || is_in_sysfs(pmu);
        self.pmus.iter().filter(has_it).collect()
    }

    /// A group cannot span PMUs, so there is one for each core type or uncore unit that its members
    /// have.
    fn resolve_group(&self, name: &str, members: &[Spec], modifiers: &str) -> Resolved {
        modifiers::check(modifiers)?;
        let mut events = Vec::new();
        for (index, member) in members.iter().enumerate() {
            events.extend(self.resolve(member, modifiers, index == 0)?);
        }

        let mut units = Vec::new();
        for unit in events.iter().filter_map(Unit::of) {
            if !units.contains(&unit) {
                units.push(unit);
            }
        }
        if units.is_empty() {
            units.push(Unit::default());
        }

        let mut groups = Vec::new();
        for unit in units {
            let mut grouping = Grouping::Leader(name.to_owned());
            for event in &events {
                if Unit::of(event).is_none_or(|own| own == unit) {
                    groups.push(Event {
                        grouping,
                        cpus: unit.cpus.clone(),
                        ..event.clone()
                    });
                    grouping = Grouping::Member;
                }
            }
        }
        Ok(groups)
    }

    fn resolve(&self, spec: &Spec, group_modifiers: &str, leads: bool) -> Resolved {
        let mut events = self.resolve_head(spec)?;
        modifiers::check(spec.modifiers)?;
        for event in &mut events {
            modifiers::apply(
                event,
                &format!("{}{group_modifiers}", spec.modifiers),
                leads,
                self.sides,
            );
        }
        Ok(events)
    }

    fn resolve_head(&self, spec: &Spec) -> Resolved {
        if let Some(terms) = &spec.terms
            && self.pmus.iter().any(|pmu| is_named(pmu, spec.head))
        {
            return self.events_of_pmus(spec, terms);
        }

        let mut events = if let Some(place) = spec.head.strip_prefix("mem:") {
            vec![Event {
                name: spec.text.into(),
                attr: breakpoint(place)?,
                ..Event::default()
            }]
        } else if let Some((system, name)) = spec.head.split_once(':') {
            self.tracepoints(system, name, spec)?
        } else if let Some(tool) = generic::tool(spec.head) {
            vec![tool_event(tool, spec.text)]
        } else if let Some((kind, config)) = generic::lookup(spec.head) {
            self.generic_events(kind, config, spec)
        } else {
            return self.events_of_alias(spec);
        };
        for event in &mut events {
            terms::apply(
                event,
                None,
                &self.vendor,
                spec.terms.as_deref().unwrap_or_default(),
            )?;
        }
        Ok(events)
    }

    /// `PMU/TERMS/`, on every PMU of that name.
    fn events_of_pmus(&self, spec: &Spec, terms: &[Term]) -> Resolved {
        let pmus: Vec<&Pmu> = self
            .pmus
            .iter()
            .filter(|pmu| is_named(pmu, spec.head))
            .collect();
        let mut events = Vec::new();
        for pmu in &pmus {
            let head = if pmus.len() > 1 { &pmu.name } else { spec.head };
            events.push(self.pmu_event(pmu, format!("{head}{}", spec.tail()), terms)?);
        }
        Ok(events)
    }

    /// An event that sysfs or a vendor's table names, on every PMU that has it.
    fn events_of_alias(&self, spec: &Spec) -> Resolved {
        let owners = self.owners_of(spec.head);
        if owners.is_empty() {
            return Err(self.unknown(spec).into());
        }

        let mut terms = vec![Term {
            name: spec.head,
            value: None,
        }];
        terms.extend(spec.terms.iter().flatten());
        let mut events = Vec::new();
        for pmu in &owners {
            // The name has to show that the other types of core are not counted.
            let is_of_one_type =
                pmu.is_core() && !self.core_types().is_empty() && pmu.alias(spec.head).is_none();
            let name = if owners.len() > 1 || is_of_one_type {
                spec.name_on(pmu)
            } else {
                spec.text.to_owned()
            };
            events.push(self.pmu_event(pmu, name, &terms)?);
        }
        Ok(events)
    }

    /// The core types of a hybrid CPU; none on any other.
    pub(super) fn core_types(&self) -> Vec<&Pmu> {
        let cores: Vec<&Pmu> = self
            .pmus
            .iter()
            .filter(|pmu| pmu.core_cpus.is_some())
            .collect();
        if cores.len() > 1 { cores } else { Vec::new() }
    }

    fn generic_events(&self, kind: u32, config: u64, spec: &Spec) -> Vec<Event> {
        let attr = EventAttr {
            kind,
            config,
            ..EventAttr::default()
        };
        let mut event = Event {
            name: spec.text.into(),
            attr,
            ..Event::default()
        };
        if event.is_clock() {
            event.unit = "msec".into();
            event.scale = Some(1e-6);
        }
        let cores = self.core_types();
        if kind == TYPE_SOFTWARE || cores.is_empty() {
            return vec![event];
        }
        cores
            .into_iter()
            .map(|pmu| Event {
                name: spec.name_on(pmu),
                attr: on_core_type(kind, config, pmu),
                cpus: cpus_of(pmu),
                ..Event::default()
            })
            .collect()
    }

    fn pmu_event(
        &self,
        pmu: &Pmu,
        name: String,
        terms: &[Term],
    ) -> std::result::Result<Event, Problem> {
        let attr = EventAttr {
            kind: pmu.kind,
            ..EventAttr::default()
        };
        let is_hybrid = !self.core_types().is_empty();
        let cpus = if is_hybrid || !pmu.is_core() {
            cpus_of(pmu)
        } else {
            Cpus::Any
        };
        let mut event = Event {
            name,
            attr,
            cpus,
            trace: Trace::of(pmu, terms.iter().map(|term| term.name)),
            ..Event::default()
        };
        // SPE has a `cpumask`, and still follows tasks.
        if let (Some(_), Cpus::Whole(cpus)) = (&event.trace, &event.cpus) {
            event.cpus = Cpus::Only(cpus.clone());
        }

        // `cpu/cycles/` is the generic event, unless the PMU has its own of that name.
        let mut terms = terms;
        if pmu.is_core()
            && let [Term { name, value: None }, others @ ..] = terms
            && pmu.alias(name).is_none()
            && let Some((kind @ (TYPE_HARDWARE | TYPE_HW_CACHE), config)) = generic::lookup(name)
        {
            terms = others;
            event.attr = if is_hybrid {
                on_core_type(kind, config, pmu)
            } else {
                EventAttr {
                    kind,
                    config,
                    ..event.attr
                }
            };
        }
        terms::apply(&mut event, Some(pmu), &self.vendor, terms)?;
        Ok(event)
    }

    fn tracepoints(&self, system: &str, name: &str, spec: &Spec) -> Resolved {
        let found = self
            .tracefs()
            .and_then(|tracefs| tracefs.events(system, name));
        if let Ok(names) = &found
            && !names.is_empty()
        {
            return names
                .iter()
                .map(|name| self.tracepoint(name, spec))
                .collect();
        }

        // `cylces:u` has the shape of a tracepoint.
        if modifiers::check(name).is_ok()
            && let Some(advice) =
                suggestion(system, self.plain_names()).or_else(|| self.vendor.advice(system, None))
        {
            return Err(format!("there is no event `{system}`; {advice}").into());
        }
        found?;
        let all = self.tracefs()?.events("*", "*")?;
        let advice = suggestion(spec.head, all.iter().map(EventName::to_string))
            .unwrap_or_else(|| "`ferf list tracepoint` shows them all".into());
        Err(format!("there is no tracepoint `{}`; {advice}", spec.head).into())
    }

    fn tracepoint(&self, name: &EventName, spec: &Spec) -> std::result::Result<Event, Problem> {
        let id = self
            .tracefs()?
            .read(format!("events/{}/{}/id", name.system, name.name))?;
        let config = str::from_utf8(id.trim_ascii()).ok().and_then(parse_number);
        let attr = EventAttr {
            kind: TYPE_TRACEPOINT,
            config: config.ok_or_else(|| format!("tracefs gives `{name}` no id"))?,
            ..EventAttr::default()
        };

        // Scripts match the name of a tracepoint, so its terms are left out.
        let tail = if spec.tail().starts_with('/') {
            ""
        } else {
            spec.tail()
        };
        Ok(Event {
            name: format!("{name}{tail}"),
            attr,
            tracepoint: Some(name.clone()),
            ..Event::default()
        })
    }

    fn plain_names(&self) -> impl Iterator<Item = String> {
        generic::all_names().chain(self.pmus.iter().flat_map(Pmu::alias_names))
    }

    fn unknown(&self, spec: &Spec) -> String {
        if let Some(needs) = super::trace::what_it_needs(spec.head) {
            return format!("this machine has no `{}`, which needs {needs}", spec.head);
        }
        let mut what = "event";
        let mut candidates: Vec<String> = self.plain_names().collect();
        if spec.terms.is_some() {
            what = "PMU or event";
            candidates.extend(self.pmus.iter().map(|pmu| pmu.name.clone()));
        }
        let advice = suggestion(spec.head, candidates)
            .or_else(|| self.suggest_tracepoint(spec.head))
            .or_else(|| self.vendor.advice(spec.head, None))
            .unwrap_or_else(|| "`ferf list` shows what this machine has".into());
        format!("there is no {what} `{}`; {advice}", spec.head)
    }

    /// For a tracepoint that was typed without its subsystem.
    fn suggest_tracepoint(&self, name: &str) -> Option<String> {
        let found = self.tracefs().ok()?.events("*", name).ok()?;
        Some(format!("did you mean `{}`?", found.first()?))
    }
}

impl Spec<'_> {
    /// The terms and modifiers, as they were typed.
    fn tail(&self) -> &str {
        &self.text[self.head.len()..]
    }

    fn name_on(&self, pmu: &Pmu) -> String {
        format!("{}/{}/{}", pmu.name, self.head, self.modifiers)
    }
}

fn cpus_of(pmu: &Pmu) -> Cpus {
    match (&pmu.core_cpus, &pmu.uncore_cpus) {
        (Some(cpus), _) => Cpus::Only(cpus.clone()),
        (None, Some(cpus)) => Cpus::Whole(cpus.clone()),
        (None, None) => Cpus::Any,
    }
}

fn tool_event(tool: Tool, name: &str) -> Event {
    let attr = EventAttr {
        kind: TYPE_SOFTWARE,
        config: perfdata::attr::SW_DUMMY,
        ..EventAttr::default()
    };
    Event {
        name: name.into(),
        attr,
        tool: Some(tool),
        unit: "ns".into(),
        ..Event::default()
    }
}

/// A generic event names its PMU in the upper half of its config; a raw one takes the PMU's type.
fn on_core_type(kind: u32, config: u64, pmu: &Pmu) -> EventAttr {
    let (kind, config) = if kind == TYPE_RAW {
        (pmu.kind, config)
    } else {
        (kind, u64::from(pmu.kind) << 32 | config)
    };
    EventAttr {
        kind,
        config,
        ..EventAttr::default()
    }
}

/// `ADDRESS[/LENGTH][:ACCESS]`
fn breakpoint(text: &str) -> std::result::Result<EventAttr, String> {
    const EXECUTE: u32 = 4;
    const MALFORMED: &str = "a breakpoint is written mem:ADDRESS[/LENGTH][:rwx]";
    let (place, access) = text.split_once(':').unwrap_or((text, "rw"));
    let mut bp_type = 0;
    for letter in access.chars() {
        bp_type |= 1 << "rwx".find(letter).ok_or(MALFORMED)?;
    }

    let (address, len) = match place.split_once('/') {
        Some((address, len)) => (address, parse_number(len).ok_or(MALFORMED)?),
        // x86 wants the size of a word for an instruction, whatever its length.
        None if bp_type == EXECUTE && cfg!(target_arch = "x86_64") => (place, 8),
        None => (place, 4),
    };
    let config1 = parse_number(address).ok_or(MALFORMED)?;
    Ok(EventAttr {
        kind: TYPE_BREAKPOINT,
        bp_type,
        config1,
        config2: len,
        ..EventAttr::default()
    })
}
