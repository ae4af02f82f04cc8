//! Turns event names into attributes, by what this machine offers.

use std::cell::OnceCell;

use base::glob;
use perfdata::EventAttr;
use perfdata::attr::{
    TYPE_BREAKPOINT, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use sys::sysfs::{Pmu, Sysfs};
use sys::tracefs::{self, EventName, Tracefs};

use super::syntax::{self, Item, Spec, Term};
use super::{Cpus, Event, Grouping, generic, modifiers, parse_number, terms};
use crate::error::suggestion;
use crate::{Error, Result};

/// Which side of a virtual machine an event sees when no modifier says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sides {
    pub host: bool,
    pub guest: bool,
}

impl Default for Sides {
    fn default() -> Sides {
        Sides {
            host: true,
            guest: false,
        }
    }
}

pub struct Catalog {
    pub(super) pmus: Vec<Pmu>,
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

impl Catalog {
    pub fn local() -> Catalog {
        Catalog::new(&Sysfs::local(), None)
    }

    /// Without a `tracefs`, the mounted one is looked for when a tracepoint is named.
    pub fn new(sysfs: &Sysfs, tracefs: Option<Tracefs>) -> Catalog {
        Catalog {
            pmus: sysfs.pmus(),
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
        let is_event = |name: &str| {
            generic::lookup(name).is_some()
                || generic::TOOLS.iter().any(|(tool, _)| *tool == name)
                || self.pmus.iter().any(|pmu| pmu.alias(name).is_some())
        };
        let mut events = Vec::new();
        for item in syntax::parse(text, &is_event)? {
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

    /// A group cannot span PMUs, so there is one for each core type or uncore unit that its members have.
    fn resolve_group(&self, name: &str, members: &[Spec], modifiers: &str) -> Resolved {
        modifiers::check(modifiers)?;
        let mut events = Vec::new();
        for (index, member) in members.iter().enumerate() {
            events.extend(self.resolve(member, modifiers, index == 0)?);
        }
        let home = |event: &Event| match event.cpus {
            Cpus::Any => None,
            Cpus::Only(_) => Some((event.cpus.clone(), 0)),
            Cpus::Whole(_) => Some((event.cpus.clone(), event.attr.kind)),
        };
        let mut homes = Vec::new();
        for home in events.iter().filter_map(home) {
            if !homes.contains(&home) {
                homes.push(home);
            }
        }
        if homes.is_empty() {
            homes.push((Cpus::Any, 0));
        }
        let mut groups = Vec::new();
        for here in homes {
            let members = events
                .iter()
                .filter(|event| home(event).is_none_or(|home| home == here));
            groups.extend(members.enumerate().map(|(index, event)| Event {
                grouping: if index == 0 {
                    Grouping::Leader(name.to_owned())
                } else {
                    Grouping::Member
                },
                cpus: here.0.clone(),
                ..event.clone()
            }));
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
        let terms = spec.terms.as_deref().unwrap_or_default();
        let with_terms = |mut events: Vec<Event>| {
            events
                .iter_mut()
                .try_for_each(|event| terms::apply(event, None, terms))?;
            Ok(events)
        };
        let pmus: Vec<&Pmu> = self
            .pmus
            .iter()
            .filter(|pmu| spec.terms.is_some() && is_named(pmu, spec.head))
            .collect();
        if !pmus.is_empty() {
            let name = |pmu: &Pmu| {
                format!(
                    "{}{}",
                    if pmus.len() > 1 { &pmu.name } else { spec.head },
                    spec.tail()
                )
            };
            return pmus
                .iter()
                .map(|pmu| self.pmu_event(pmu, name(pmu), terms))
                .collect();
        }
        if let Some(place) = spec.head.strip_prefix("mem:") {
            return with_terms(vec![Event {
                name: spec.text.into(),
                attr: breakpoint(place)?,
                ..Event::default()
            }]);
        }
        if let Some((system, name)) = spec.head.split_once(':') {
            return with_terms(self.tracepoints(system, name, spec)?);
        }
        if let Some(&(_, tool)) = generic::TOOLS.iter().find(|(name, _)| *name == spec.head) {
            let attr = EventAttr {
                kind: TYPE_SOFTWARE,
                config: perfdata::attr::SW_DUMMY,
                ..EventAttr::default()
            };
            let tool = Event {
                name: spec.text.into(),
                attr,
                tool: Some(tool),
                unit: "ns".into(),
                ..Event::default()
            };
            return with_terms(vec![tool]);
        }
        if let Some((kind, config)) = generic::lookup(spec.head) {
            return with_terms(self.generic_events(kind, config, spec));
        }
        let owners: Vec<&Pmu> = self
            .pmus
            .iter()
            .filter(|pmu| pmu.alias(spec.head).is_some())
            .collect();
        if owners.is_empty() {
            return Err(self.unknown(spec).into());
        }
        let terms = [
            &[Term {
                name: spec.head,
                value: None,
            }],
            terms,
        ]
        .concat();
        let name = |pmu| {
            if owners.len() > 1 {
                spec.name_on(pmu)
            } else {
                spec.text.to_owned()
            }
        };
        owners
            .iter()
            .map(|pmu| self.pmu_event(pmu, name(pmu), &terms))
            .collect()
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
            (event.unit, event.scale) = ("msec".into(), Some(1e-6));
        }
        let cores = self.core_types();
        if kind == TYPE_SOFTWARE || cores.is_empty() {
            return vec![event];
        }
        let on = |pmu: &Pmu| Event {
            name: spec.name_on(pmu),
            attr: on_core_type(kind, config, pmu),
            cpus: cpus_of(pmu),
            ..Event::default()
        };
        cores.into_iter().map(on).collect()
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
            ..Event::default()
        };
        let mut terms = terms.to_vec();
        // `cpu/cycles/` is the generic event, unless the PMU has its own of that name.
        let generic = terms
            .first()
            .filter(|term| term.value.is_none() && pmu.alias(term.name).is_none());
        if let Some((kind @ (TYPE_HARDWARE | TYPE_HW_CACHE), config)) =
            generic.and_then(|term| generic::lookup(term.name))
            && pmu.is_core()
        {
            terms.remove(0);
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
        terms::apply(&mut event, Some(pmu), &terms)?;
        Ok(event)
    }

    fn tracepoints(&self, system: &str, name: &str, spec: &Spec) -> Resolved {
        let mistyped = || {
            modifiers::check(name)
                .is_ok()
                .then(|| suggestion(system, self.plain_names()))
                .flatten()
        };
        let names = match self
            .tracefs()
            .and_then(|tracefs| tracefs.events(system, name))
        {
            Ok(names) if !names.is_empty() => names,
            found => {
                // `cylces:u` has the shape of a tracepoint.
                if let Some(advice) = mistyped() {
                    return Err(format!("there is no event `{system}`; {advice}").into());
                }
                found?;
                let all = self.tracefs()?.events("*", "*")?;
                let advice = suggestion(spec.head, all.iter().map(EventName::to_string));
                let advice =
                    advice.unwrap_or_else(|| "`ferf list tracepoint` shows them all".into());
                return Err(format!("there is no tracepoint `{}`; {advice}", spec.head).into());
            }
        };
        let event = |name: EventName| {
            let id = self
                .tracefs()?
                .read(format!("events/{}/{}/id", name.system, name.name))?;
            let config = str::from_utf8(id.trim_ascii()).ok().and_then(parse_number);
            let config = config.ok_or_else(|| format!("tracefs gives `{name}` no id"))?;
            let attr = EventAttr {
                kind: TYPE_TRACEPOINT,
                config,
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
                tracepoint: Some(name),
                ..Event::default()
            })
        };
        names.into_iter().map(event).collect()
    }

    fn plain_names(&self) -> impl Iterator<Item = String> {
        generic::all_names().chain(self.pmus.iter().flat_map(Pmu::alias_names))
    }

    fn unknown(&self, spec: &Spec) -> String {
        let pmus = self
            .pmus
            .iter()
            .map(|pmu| pmu.name.clone())
            .filter(|_| spec.terms.is_some());
        let tracepoint = || {
            Some(
                self.tracefs()
                    .ok()?
                    .events("*", spec.head)
                    .ok()?
                    .first()?
                    .to_string(),
            )
        };
        let advice = suggestion(spec.head, self.plain_names().chain(pmus))
            .or_else(|| Some(format!("did you mean `{}`?", tracepoint()?)))
            .unwrap_or_else(|| "`ferf list` shows what this machine has".into());
        format!(
            "there is no {} `{}`; {advice}",
            if spec.terms.is_some() {
                "PMU or event"
            } else {
                "event"
            },
            spec.head
        )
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

/// `imc` and `uncore_imc` both name `uncore_imc_0` and `uncore_imc_1`.
fn is_named(pmu: &Pmu, pattern: &str) -> bool {
    let unnumbered = match pmu.name.rsplit_once('_') {
        Some((stem, number)) if number.bytes().all(|digit| digit.is_ascii_digit()) => stem,
        _ => &pmu.name,
    };
    let names = [&pmu.name, unnumbered]
        .into_iter()
        .flat_map(|name| [name, name.trim_start_matches("uncore_")]);
    names
        .into_iter()
        .any(|name| glob::matches(pattern.as_bytes(), name.as_bytes()))
}

fn cpus_of(pmu: &Pmu) -> Cpus {
    let only = pmu.core_cpus.clone().map(Cpus::Only);
    only.or_else(|| pmu.uncore_cpus.clone().map(Cpus::Whole))
        .unwrap_or_default()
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
    let malformed = || "a breakpoint is written mem:ADDRESS[/LENGTH][:rwx]".to_owned();
    let (place, access) = text.split_once(':').unwrap_or((text, "rw"));
    let bit = |letter| Some(1u32 << "rwx".find(letter)?);
    let bp_type = access
        .chars()
        .try_fold(0, |bits, letter| Some(bits | bit(letter)?))
        .ok_or_else(malformed)?;
    let (address, len) = match place.split_once('/') {
        Some((address, len)) => (address, parse_number(len).ok_or_else(malformed)?),
        // x86 wants the size of a word for an instruction, whatever its length.
        None if bp_type == EXECUTE && cfg!(target_arch = "x86_64") => (place, 8),
        None => (place, 4),
    };
    let config1 = parse_number(address).ok_or_else(malformed)?;
    Ok(EventAttr {
        kind: TYPE_BREAKPOINT,
        bp_type,
        config1,
        config2: len,
        ..EventAttr::default()
    })
}
