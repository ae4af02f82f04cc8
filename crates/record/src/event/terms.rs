//! The settings between slashes: those that every event takes, and those that a PMU describes in sysfs.

use perfdata::{BranchSampleType, EventAttr};
use sys::sysfs::Pmu;

use super::syntax::{Term, parse_terms};
use super::{Event, generic, parse_number};
use crate::error::suggestion;
use crate::sampling::{parse_branch_filter, parse_stack_size};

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

pub(super) fn apply(event: &mut Event, pmu: Option<&Pmu>, terms: &[Term]) -> Result<(), String> {
    // A named event goes first, so that the terms beside it can change its settings.
    let mut others = Vec::new();
    for term in terms {
        let name = match *term {
            Term { name, value: None }
            | Term {
                name: "event",
                value: Some(name),
            } => name,
            _ => "",
        };
        let alias = pmu
            .filter(|pmu| !name.is_empty() && pmu.format(name).is_none())
            .and_then(|pmu| pmu.alias(name));
        let Some(alias) = alias else {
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
        (event.unit, event.scale) = (alias.unit.unwrap_or_default(), alias.scale);
    }
    others
        .into_iter()
        .try_for_each(|term| apply_one(event, pmu, term))
}

fn apply_one(
    event: &mut Event,
    pmu: Option<&Pmu>,
    &Term { name, value }: &Term,
) -> Result<(), String> {
    let text = || value.ok_or_else(|| format!("the term `{name}` needs a value"));
    let number = || {
        value
            .map_or(Some(1), parse_number)
            .ok_or_else(|| format!("the term `{name}` needs a number"))
    };
    let wishes = &mut event.wishes;
    match name {
        "name" => event.name = text()?.to_owned(),
        "period" => (wishes.period, wishes.frequency) = (Some(number()?), None),
        "freq" => (wishes.period, wishes.frequency) = (None, Some(number()?)),
        "time" => wishes.time = Some(number()? != 0),
        "inherit" => wishes.inherit = Some(number()? != 0),
        "no-inherit" => wishes.inherit = Some(number()? == 0),
        "call-graph" => wishes.call_graph = Some(text()?.parse()?),
        "stack-size" => wishes.stack_size = Some(parse_stack_size(text()?)?),
        "max-stack" => {
            wishes.max_stack = Some(
                number()?
                    .try_into()
                    .map_err(|_| "`max-stack` is at most 65535")?,
            )
        }
        "branch_type" if value == Some("no") => wishes.branches = Some(BranchSampleType::empty()),
        "branch_type" => wishes.branches = Some(parse_branch_filter(text()?)?),
        _ => {
            if let Some(field) = config_field(&mut event.attr, name) {
                *field = number()?;
            } else if let Some(format) = pmu.and_then(|pmu| pmu.format(name)) {
                place_bits(&mut event.attr, &format, number()?)
                    .map_err(|problem| format!("`{name}` {problem}"))?;
            } else if let (Some(config), Some(_), None) = (generic::raw_config(name), pmu, value) {
                event.attr.config = config;
            } else {
                return Err(unknown_term(name, pmu));
            }
        }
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

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` lists, the lowest first.
fn place_bits(attr: &mut EventAttr, format: &str, value: u64) -> Result<(), String> {
    let unreadable = || format!("has the format `{format}` in sysfs, which ferf cannot read");
    let (field, bits) = format.split_once(':').ok_or_else(unreadable)?;
    let field = config_field(attr, field).ok_or_else(unreadable)?;
    // Bits are listed as CPUs are.
    let bits = bits
        .parse::<sys::CpuSet>()
        .ok()
        .filter(|bits| bits.iter().all(|bit| bit < 64))
        .ok_or_else(unreadable)?;
    let most = u64::MAX >> (64 - bits.len());
    if value > most {
        return Err(format!("is at most {most:#x}"));
    }
    for (index, bit) in bits.iter().enumerate() {
        *field = *field & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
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
