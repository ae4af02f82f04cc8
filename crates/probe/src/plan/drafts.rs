//! A first definition for each site or marker.

use base::Diagnostic;
use base::text::counted;
use bstr::ByteSlice;
use sys::tracefs::ProbeKind;

use super::{Draft, Probe};
use crate::arguments::Fetcher;
use crate::definition::Definition;
use crate::error::{Error, Result, Suggestion, Unprobeable};
use crate::image::Image;
use crate::markers::{self, Marker};
use crate::name::{Name, event_name};
use crate::sites::{Finder, Site};
use crate::summary::summary;
use crate::syntax::{Description, Point, Within};
use crate::target::Target;

const RETURN_SUFFIX: &str = "__return";
/// Room in a name that ferf makes up, for `__return`, `_L123` and `_12`.
const SUFFIX_ROOM: usize = 13;

impl Target {
    pub(super) fn draft_sites<'a>(
        &self,
        description: &Description,
        finder: &Finder<'a>,
        mut sites: Vec<Site<'a>>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Draft>> {
        let image = finder.image;
        self.drop_unprobeable(image, &mut sites, notes)?;

        let mut drafts = Vec::<Draft>::new();
        for site in &mut sites {
            if description.has_variables() {
                finder.prepare_variables(site, description.point.may_skip_prologue())?;
            }
            let probe = self.probe_at(description, image, site, notes)?;
            if drafts
                .iter()
                .any(|it| it.probe.definition == probe.definition)
            {
                continue;
            }
            let fetcher = Fetcher {
                image,
                program: finder.program,
                site,
                on_return: probe.definition.on_return,
                features: self.features,
            };
            drafts.push(Draft {
                probe,
                fetched: fetcher.fetch(&description.arguments)?,
                site: site.label(image),
            });
        }
        Ok(drafts)
    }

    fn probe_at(
        &self,
        description: &Description,
        image: &Image,
        site: &Site,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Probe> {
        // A pattern gives way to the name of the function that it matched.
        let mut function = site.name.as_str();
        let mut point = description.point_text.clone();
        if let Point::Function { name, .. } = &description.point {
            if Name::new(name).is_pattern {
                point = point.replacen(name, function, 1);
            } else {
                function = name;
            }
        }

        let within = description.point.within();
        let on_return = within == Within::Return;
        let mut event = match &description.event {
            Some(event) => event.clone(),
            None => default_event_name(function, within),
        };
        if on_return {
            event += RETURN_SUFFIX;
        }

        let place = self.place(image, site, on_return, notes);
        let place = place.map_err(|cause| Error::CannotPlace {
            site: site.label(image),
            cause: Box::new(cause),
        })?;
        let group = description.group.clone();
        Ok(Probe {
            definition: Definition {
                kind: image.probe_kind(),
                on_return,
                group: group.unwrap_or_else(|| image.default_group()),
                event,
                place,
                fetches: Vec::new(),
            },
            summary: summary_of(&point, image, description),
            function: match site.symbol {
                Some(symbol) if !image.is_user() => {
                    Some(image.symbols.name(symbol).as_bstr().to_string())
                }
                _ => None,
            },
            description: 0,
        })
    }

    fn place(
        &self,
        image: &Image,
        site: &Site,
        on_return: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<String> {
        let takes_offset = !on_return || image.is_user() || self.features.return_offsets;
        let symbol = match site.symbol {
            Some(symbol) if !takes_offset => symbol,
            _ => return image.place(site.address, site.symbol),
        };
        let place = image.bare_place(symbol);
        let warning = Diagnostic::warning(format!(
            "`{place}` is ambiguous, and this kernel takes no offset on a return probe, so it will \
             probe only the first function of that name"
        ));
        if !image.has_unique_name(symbol) && !notes.contains(&warning) {
            notes.push(warning);
        }
        Ok(place)
    }

    /// For a kernel that is not running, blacklisted sites are still shown beside the others,
    /// since nothing is installed.
    fn keeps(&self, reason: Unprobeable) -> bool {
        reason == Unprobeable::Blacklisted && !self.is_running()
    }

    /// Leaves out the sites that the kernel would refuse, and fails if it would refuse all.
    fn drop_unprobeable(
        &self,
        image: &Image,
        sites: &mut Vec<Site>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let reasons: Vec<Option<Unprobeable>> = sites
            .iter()
            .map(|site| image.unprobeable_at(site.address))
            .collect();
        let mut reported = Vec::new();
        for (site, reason) in sites.iter().zip(&reasons) {
            let Some(reason) = *reason else {
                continue;
            };
            if reported.contains(&reason) {
                continue;
            }
            reported.push(reason);

            let function = match site.symbol {
                Some(symbol) => image.symbols.name(symbol).as_bstr().to_string(),
                None => site.name.clone(),
            };
            if reasons.iter().all(Option::is_some) {
                return Err(Error::Unprobeable { function, reason });
            }
            let count = reasons.iter().filter(|it| **it == Some(reason)).count();
            let places = counted(count as u64, "place");
            let first = image.place(site.address, site.symbol);
            let first = first.unwrap_or_else(|_| site.label(image));
            let outcome = if self.keeps(reason) {
                "the kernel will refuse"
            } else {
                "left out"
            };
            notes.push(Diagnostic::warning(format!(
                "{outcome} {places}: {first} lies in a `{function}` that {reason}"
            )));
        }
        sites.retain(|site| {
            image
                .unprobeable_at(site.address)
                .is_none_or(|it| self.keeps(it))
        });
        Ok(())
    }

    pub(super) fn draft_markers(
        &self,
        description: &Description,
        provider: &str,
        name: &str,
    ) -> Result<Vec<Draft>> {
        let elf = match self.image.linked_file() {
            Some(elf) if self.image.is_user() => elf,
            _ => return Err(Error::MarkerNeedsProgram(description.point_text.clone())),
        };
        if description.has_variables() {
            return Err(Error::MarkerWithVariables);
        }

        let markers = markers::all(elf)?;
        let mut drafts = Vec::new();
        for marker in markers.iter().filter(|it| it.matches(provider, name)) {
            drafts.push(self.draft_marker(description, marker)?);
        }
        if !drafts.is_empty() {
            return Ok(drafts);
        }

        let mut suggestion = Suggestion::new(name, markers.iter().map(|marker| &marker.name));
        if !markers.is_empty() {
            suggestion = suggestion.or("-D '%*' lists its markers");
        }
        Err(Error::NoMarker {
            image: self.image.title(),
            marker: description.point_text.clone(),
            suggestion,
        })
    }

    fn draft_marker(&self, description: &Description, marker: &Marker) -> Result<Draft> {
        let image = &self.image;
        let mut place = image.place(marker.address, None)?;
        if let Some(semaphore) = marker.semaphore {
            place += &format!("({:#x})", image.file_offset(semaphore)?);
        }
        let default_group = event_name(&format!("sdt_{}", marker.provider), 0);
        let default_event = event_name(&marker.name, "_12".len());
        let probe = Probe {
            definition: Definition {
                kind: ProbeKind::User,
                on_return: false,
                group: description.group.clone().unwrap_or(default_group),
                event: description.event.clone().unwrap_or(default_event),
                place,
                fetches: Vec::new(),
            },
            summary: summary_of(&format!("%{}", marker.name), image, description),
            function: None,
            description: 0,
        };

        let site = Site::at(marker.address, image);
        let fetcher = Fetcher {
            image,
            program: None,
            site: &site,
            on_return: false,
            features: self.features,
        };
        let mut fetched = marker.arguments(image);
        fetched.extend(fetcher.fetch(&description.arguments)?);
        Ok(Draft {
            probe,
            fetched,
            site: site.label(image),
        })
    }
}

fn default_event_name(function: &str, within: Within) -> String {
    match within {
        Within::Line(line) => format!("{}_L{line}", event_name(function, SUFFIX_ROOM)),
        Within::Return => event_name(function, SUFFIX_ROOM),
        Within::Entry | Within::Offset(_) => {
            event_name(function, SUFFIX_ROOM - RETURN_SUFFIX.len())
        }
    }
}

fn summary_of(point: &str, image: &Image, description: &Description) -> String {
    let arguments = description.arguments.iter().map(|it| it.text.as_str());
    summary(point, image.qualifier().as_deref(), arguments)
}
