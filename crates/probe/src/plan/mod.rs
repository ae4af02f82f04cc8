//! Putting definitions together: which sites are kept, what each fetches, and what its event is
//! called.

mod drafts;
mod events;
mod fetches;

use std::collections::HashSet;

use base::Diagnostic;

use crate::arguments::Fetched;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::syntax::{Description, Point};
use crate::target::Target;

#[derive(Clone, Debug)]
pub struct Probe {
    pub definition: Definition,
    /// The point, its module or program, and its arguments, as perf words them.
    pub summary: String,
    /// The kernel function that holds the probe.
    pub(crate) function: Option<String>,
    /// The index of the description that asked for it.
    pub(crate) description: usize,
}

/// A probe whose arguments are not yet agreed with those of its event's other probes.
struct Draft {
    /// Without fetches.
    probe: Probe,
    fetched: Vec<Fetched>,
    /// Its function and offset, for messages.
    site: String,
}

impl Target {
    /// The probes for these descriptions. `taken` lists the events that exist, as `GROUP:EVENT`;
    /// with `force`, a new event that would clash with one gets a number.
    pub fn plan(
        &self,
        descriptions: &[Description],
        taken: &[String],
        force: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Probe>> {
        let mut taken: HashSet<String> = taken.iter().cloned().collect();
        let mut all = Vec::new();
        for (index, description) in descriptions.iter().enumerate() {
            let drafts = self.drafts(description, notes)?;
            let mut probes = fetches::agree(&drafts, self.features, notes)?;
            events::name(&mut probes, &mut taken, force, self.features)?;
            for probe in &mut probes {
                probe.description = index;
            }
            all.extend(probes);
        }

        match all.iter().find(|probe| probe.definition.has_separator()) {
            Some(probe) => Err(Error::SeparatorInName(probe.definition.to_string())),
            None => Ok(all),
        }
    }

    fn drafts(&self, description: &Description, notes: &mut Vec<Diagnostic>) -> Result<Vec<Draft>> {
        let drafts = match &description.point {
            Point::Marker { provider, name } => self.draft_markers(description, provider, name)?,
            point => self.at_sites(point, notes, |finder, sites, notes| {
                self.draft_sites(description, finder, sites, notes)
            })?,
        };
        if drafts.len() > self.settings.max_probes {
            return Err(Error::TooManyProbes {
                point: description.point_text.clone(),
                count: drafts.len(),
                limit: self.settings.max_probes,
            });
        }
        Ok(drafts)
    }
}
