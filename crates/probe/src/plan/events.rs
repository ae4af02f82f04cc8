//! Naming the events of new probes.

use std::collections::{HashMap, HashSet};

use super::Probe;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::features::Features;
use crate::syntax::MAX_EVENT_NAME;

/// Probes share an event where the kernel allows it. Others of the same name get `_1`, `_2` and so
/// on. The new names are added to `taken`.
pub(super) fn name(
    probes: &mut [Probe],
    taken: &mut HashSet<String>,
    force: bool,
    features: Features,
) -> Result<()> {
    // The first probe of each new event, by the name that it asked for.
    let mut events = HashMap::<String, Vec<Definition>>::new();
    for probe in probes {
        let definition = &mut probe.definition;
        let wanted = definition.name();
        let namesakes = events.entry(wanted.clone()).or_default();
        if features.shared_events
            && let Some(other) = namesakes.iter().find(|it| it.can_share_event(definition))
        {
            definition.event = other.event.clone();
            continue;
        }
        if namesakes.is_empty() && taken.contains(&wanted) && !force {
            return Err(Error::EventExists(wanted));
        }

        let stem = definition.event.clone();
        let mut number = 0;
        while taken.contains(&definition.name()) {
            number += 1;
            definition.event = format!("{stem}_{number}");
        }
        if definition.event.len() > MAX_EVENT_NAME {
            return Err(Error::EventNameTooLong {
                name: definition.event.clone(),
                limit: MAX_EVENT_NAME,
            });
        }
        taken.insert(definition.name());
        namesakes.push(definition.clone());
    }
    Ok(())
}
