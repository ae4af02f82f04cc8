//! The settings between slashes: those that every event takes, and those that a PMU describes in
//! sysfs.

use perfdata::{BranchSampleType, EventAttr};
use sys::sysfs::{Alias, Pmu};

use super::syntax::{Term, parse_terms};
use super::vendor::Vendor;
use super::{Event, generic, parse_number};
use crate::error::suggestion;
use crate::sample_options::{parse_branch_filter, parse_stack_size};

const COMMON: [&str; 15] = [
    "config",
    "config1",
    "config2",
    "config3",
    "config4",
    "name",
    "period",
    "freq",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "inherit",
    "no-inherit",
    "branch_type",
];

pub(super) fn apply(
    event: &mut Event,
    pmu: Option<&Pmu>,
    vendor: &Vendor,
    terms: &[Term],
) -> Result<(), String> {
    // A named event goes first, so that the terms beside it can change its settings.
    let mut others = Vec::new();
    for term in terms {
        let Some(Named {
            name,
            alias,
            period,
        }) = named_event(term, pmu, vendor)
        else {
            others.push(term);
            continue;
        };
        for part in parse_terms(&alias.terms) {
            match part.value {
                Some("?") if terms.iter().any(|term| term.name == part.name) => {}
                Some("?") => {
                    return Err(format!(
                        "`{name}` needs a value for its term `{}`",
                        part.name
                    ));
                }
                _ => apply_one(event, pmu, &part)?,
            }
        }
        event.unit = alias.unit.unwrap_or_default();
        event.scale = alias.scale;
        event.settings.usual_period = period;
        event.is_snapshot = alias.is_snapshot;
    }

    for term in others {
        if let Some(pmu) = pmu
            && term.value.is_none()
            && term.name.contains('.')
        {
            let advice = vendor.advice(term.name, Some(pmu));
            let advice = advice.unwrap_or_else(|| "`ferf list` shows what it has".into());
            return Err(format!(
                "{} has no event `{}`; {advice}",
                pmu.name, term.name
            ));
        }
        apply_one(event, pmu, term)?;
    }
    Ok(())
}

/// An event that sysfs or a vendor's table names.
struct Named<'a> {
    name: &'a str,
    alias: Alias,
    period: Option<u64>,
}

/// The PMU's event that `NAME` or `event=NAME` stands for.
fn named_event<'a>(term: &Term<'a>, pmu: Option<&Pmu>, vendor: &Vendor) -> Option<Named<'a>> {
    let pmu = pmu?;
    let name = match term.value {
        None => term.name,
        Some(name) if term.name == "event" => name,
        Some(_) => return None,
    };
    if name.is_empty() || parse_number(name).is_some() || pmu.format(name).is_some() {
        return None;
    }
    if let Some(alias) = pmu.alias(name) {
        return Some(Named {
            name,
            alias,
            period: None,
        });
    }
    let listed = vendor.event(pmu, name)?;
    let alias = Alias {
        terms: listed.terms.clone(),
        unit: Some(listed.unit.clone()),
        scale: listed.scale,
        is_snapshot: false,
    };
    Some(Named {
        name,
        alias,
        period: listed.period,
    })
}

impl<'a> Term<'a> {
    fn text(&self) -> Result<&'a str, String> {
        self.value
            .ok_or_else(|| format!("the term `{}` needs a value", self.name))
    }

    /// Without a value, it is 1.
    fn number(&self) -> Result<u64, String> {
        parse_number(self.value.unwrap_or("1"))
            .ok_or_else(|| format!("the term `{}` needs a number", self.name))
    }
}

fn apply_one(event: &mut Event, pmu: Option<&Pmu>, term: &Term) -> Result<(), String> {
    let settings = &mut event.settings;
    match term.name {
        "name" => event.name = term.text()?.to_owned(),
        "period" => {
            settings.period = Some(term.number()?);
            settings.frequency = None;
        }
        "freq" => {
            settings.frequency = Some(term.number()?);
            settings.period = None;
        }
        "time" => settings.time = Some(term.number()? != 0),
        "inherit" => settings.inherit = Some(term.number()? != 0),
        "no-inherit" => settings.inherit = Some(term.number()? == 0),
        "call-graph" => settings.call_graph = Some(term.text()?.parse()?),
        "stack-size" => settings.stack_size = Some(parse_stack_size(term.text()?)?),
        "max-stack" => {
            let frames = u16::try_from(term.number()?);
            settings.max_stack = Some(frames.map_err(|_| "`max-stack` is at most 65535")?);
        }
        "branch_type" if term.value == Some("no") => {
            settings.branches = Some(BranchSampleType::empty())
        }
        "branch_type" => settings.branches = Some(parse_branch_filter(term.text()?)?),
        name if name.starts_with('@') => event.attr.config2 |= sink_id(pmu, &name[1..])?,
        _ => apply_to_config(&mut event.attr, pmu, term)?,
    }
    Ok(())
}

/// `@NAME` chooses where CoreSight's trace goes.
fn sink_id(pmu: Option<&Pmu>, name: &str) -> Result<u64, String> {
    let sinks = pmu.map(|pmu| pmu.names_in("sinks")).unwrap_or_default();
    if let Some(pmu) = pmu
        && sinks.iter().any(|sink| sink == name)
        && let Some(text) = pmu.attribute(&format!("sinks/{name}"))
        && let Some(id) = parse_number(&text)
    {
        return Ok(id);
    }
    Err(match &sinks[..] {
        [] => format!("there is no sink `{name}`, and this PMU has none"),
        _ => format!(
            "there is no sink `{name}`; there are {}, and without a name the kernel picks one",
            sinks.join(", ")
        ),
    })
}

fn apply_to_config(attr: &mut EventAttr, pmu: Option<&Pmu>, term: &Term) -> Result<(), String> {
    let name = term.name;
    if let Some(field) = config_field(attr, name) {
        *field = term.number()?;
    } else if let Some(format) = pmu.and_then(|pmu| pmu.format(name)) {
        place_bits(attr, &format, term.number()?)
            .map_err(|problem| format!("`{name}` {problem}"))?;
    } else if pmu.is_some()
        && term.value.is_none()
        && let Some(config) = generic::raw_config(name)
    {
        attr.config = config;
    } else {
        return Err(unknown_term(name, pmu));
    }
    Ok(())
}

fn config_field<'a>(attr: &'a mut EventAttr, name: &str) -> Option<&'a mut u64> {
    Some(match name {
        "config" => &mut attr.config,
        "config1" => &mut attr.config1,
        "config2" => &mut attr.config2,
        "config3" => &mut attr.config3,
        "config4" => &mut attr.config4,
        _ => return None,
    })
}

/// The field and the bits that a format such as `config:0-7,32-35` lists.
fn parse_format<'a>(attr: &'a mut EventAttr, format: &str) -> Option<(&'a mut u64, sys::CpuSet)> {
    let (field, bits) = format.split_once(':')?;
    // Bits are listed as CPUs are.
    let bits: sys::CpuSet = bits.parse().ok()?;
    if bits.iter().any(|bit| bit >= 64) {
        return None;
    }
    Some((config_field(attr, field)?, bits))
}

/// Spreads `value` over the bits of a format, the lowest first.
pub(super) fn place_bits(attr: &mut EventAttr, format: &str, value: u64) -> Result<(), String> {
    let Some((field, bits)) = parse_format(attr, format) else {
        return Err(format!(
            "has the format `{format}` in sysfs, which ferf cannot read"
        ));
    };
    let most = u64::MAX >> (64 - bits.len());
    if value > most {
        return Err(format!("is at most {most:#x}"));
    }
    for (index, bit) in bits.iter().enumerate() {
        *field = *field & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}

/// The reverse of `place_bits`.
pub(super) fn read_bits(attr: &EventAttr, format: &str) -> Option<u64> {
    let mut attr = attr.clone();
    let (field, bits) = parse_format(&mut attr, format)?;
    let values = bits.iter().enumerate();
    Some(
        values
            .map(|(index, bit)| (*field >> bit & 1) << index)
            .sum(),
    )
}

fn unknown_term(name: &str, pmu: Option<&Pmu>) -> String {
    let mut terms = pmu.map(Pmu::format_names).unwrap_or_default();
    terms.extend(COMMON.map(str::to_owned));
    let events = pmu.map(Pmu::alias_names).unwrap_or_default();
    let advice = suggestion(name, terms.iter().chain(&events));
    format!(
        "there is no term `{name}`; {}",
        advice.unwrap_or_else(|| format!("there are {}", terms.join(", ")))
    )
}
