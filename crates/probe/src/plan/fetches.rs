//! Giving the probes of one event the same fields.

use base::Diagnostic;
use base::text::counted;

use super::{Draft, Probe};
use crate::definition::Fetch;
use crate::error::{Error, Result};
use crate::features::Features;

/// What perf gives an argument at the sites of an event that lack it.
const ABSENT: &str = "0xdeade12d";

/// An argument that cannot be read at some sites.
struct Gap<'a> {
    argument: &'a str,
    /// It reads as `ABSENT` there, and is not just left out.
    is_filled: bool,
    first_site: &'a str,
    first_cause: &'a Error,
    other_sites: u64,
}

impl Gap<'_> {
    fn warning(&self) -> Diagnostic {
        let mut message = format!("`{}` ", self.argument);
        if self.is_filled {
            message += &format!("reads as {ABSENT} at {}", self.first_site);
        } else {
            message += &format!("is left out at {}", self.first_site);
        }
        if self.other_sites > 0 {
            message += &format!(" and {}", counted(self.other_sites, "other place"));
        }
        Diagnostic::warning(format!("{message}: {}", self.first_cause))
    }
}

/// An argument that can be read nowhere is an error. One that only some sites lack is filled in at
/// those.
pub(super) fn agree(
    drafts: &[Draft],
    features: Features,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    let mut gaps = Vec::new();
    for draft in drafts {
        let mut probe = draft.probe.clone();
        let fetches = &mut probe.definition.fetches;
        for fetched in &draft.fetched {
            let argument = fetched.text.as_str();
            let cause = match &fetched.result {
                Ok(fetch) => {
                    push_under_own_name(fetches, fetch.clone());
                    continue;
                }
                Err(cause) => cause,
            };
            if !fetched.optional && drafts.iter().all(|it| it.fetch_of(argument).is_none()) {
                return Err(Error::CannotFetch {
                    argument: argument.into(),
                    site: draft.site.clone(),
                    cause: Box::new(cause.clone()),
                });
            }

            let filler = filler(drafts, &draft.probe.definition.event, argument, features);
            let gap = Gap {
                argument,
                is_filled: filler.is_some(),
                first_site: &draft.site,
                first_cause: cause,
                other_sites: 0,
            };
            count_gap(&mut gaps, gap);
            if let Some(filler) = filler {
                push_under_own_name(fetches, filler);
            }
        }
        probes.push(probe);
    }
    notes.extend(gaps.iter().map(Gap::warning));
    Ok(probes)
}

impl Draft {
    fn fetch_of(&self, argument: &str) -> Option<&Fetch> {
        let mut found = self.fetched.iter().filter(|it| it.text == argument);
        found.find_map(|fetched| fetched.result.as_ref().ok())
    }
}

/// A constant with the name and type that the argument has at another site of the event.
fn filler(drafts: &[Draft], event: &str, argument: &str, features: Features) -> Option<Fetch> {
    let mut of_event = drafts
        .iter()
        .filter(|it| it.probe.definition.event == event);
    let model = of_event.find_map(|draft| draft.fetch_of(argument))?;
    if !features.constants || !model.is_number() {
        return None;
    }
    Some(Fetch {
        source: format!("\\{ABSENT}"),
        ..model.clone()
    })
}

fn count_gap<'a>(gaps: &mut Vec<Gap<'a>>, gap: Gap<'a>) {
    let known = gaps
        .iter_mut()
        .find(|known| known.argument == gap.argument && known.is_filled == gap.is_filled);
    match known {
        Some(known) => known.other_sites += 1,
        None => gaps.push(gap),
    }
}

/// `a->len b->len` become `len` and `len_2`. The very same fetch is not added twice.
fn push_under_own_name(fetches: &mut Vec<Fetch>, mut fetch: Fetch) {
    if let Some(stem) = fetch.name.clone() {
        if fetches.contains(&fetch) {
            return;
        }
        let mut number = 1;
        while fetches.iter().any(|other| other.name == fetch.name) {
            number += 1;
            fetch.name = Some(format!("{stem}_{number}"));
        }
    }
    fetches.push(fetch);
}
