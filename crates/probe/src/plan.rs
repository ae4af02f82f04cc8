//! Putting definitions together: which sites are kept, what each fetches, and what its event is called.

use std::collections::{HashMap, HashSet};

use base::Diagnostic;
use base::text::{counted, near_matches};
use bstr::ByteSlice;
use sys::tracefs::ProbeKind;

use crate::arguments::{Context, Fetched, suggestion};
use crate::definition::{Definition, Fetch};
use crate::error::{Error, Result, fail};
use crate::image::{Bar, Image};
use crate::markers;
use crate::name::{Name, event_name};
use crate::sites::{Finder, Site};
use crate::syntax::{Description, MAX_EVENT_NAME, Point, Root, Within};
use crate::target::Target;

/// What perf gives an argument at the sites of an event that lack it.
const ABSENT: &str = "\\0xdeade12d";
const RETURN_SUFFIX: &str = "__return";
/// Room in a name that ferf makes up, for `__return`, `_L123` and `_12`.
const SUFFIX_ROOM: usize = 13;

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
    probe: Probe,
    fetched: Vec<Fetched>,
    /// Its function and offset, for messages.
    at: String,
}

impl Target {
    /// The probes for these descriptions. `taken` lists the events that exist, as `GROUP:EVENT`; with `force`, a new
    /// event that would clash with one gets a number.
    pub fn plan(
        &self,
        descriptions: &[Description],
        taken: &[String],
        force: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Probe>> {
        let (mut all, mut taken) = (Vec::new(), taken.iter().cloned().collect());
        for (index, description) in descriptions.iter().enumerate() {
            let drafts = match &description.point {
                Point::Marker { provider, name } => {
                    self.draft_markers(description, provider, name)?
                }
                point => self.at_sites(point, notes, |finder, sites, notes| {
                    self.draft(description, finder, sites, notes)
                })?,
            };
            if drafts.len() > self.settings.max_probes {
                let (point, count, most) = (
                    &description.point_text,
                    drafts.len(),
                    self.settings.max_probes,
                );
                return fail!(
                    "`{point}` stands for {count} probes, and the limit is {most}; narrow it, or raise --max-probes"
                );
            }
            let mut probes = self.agree_on_arguments(drafts, notes)?;
            self.name_events(&mut probes, &mut taken, force)?;
            all.extend(probes.into_iter().map(|probe| Probe {
                description: index,
                ..probe
            }));
        }
        let is_odd = |probe: &&Probe| {
            let mut words = probe
                .definition
                .fetches
                .iter()
                .map(|fetch| &fetch.source)
                .chain([&probe.definition.place]);
            words.any(|word| {
                word.contains(|it: char| it.is_whitespace() || it.is_control() || it == '#')
            })
        };
        match all.iter().find(is_odd) {
            Some(odd) => {
                fail!(
                    "the kernel takes no space or `#` within a path or name, as in `{}`; use a link",
                    odd.definition
                )
            }
            None => Ok(all),
        }
    }

    fn draft<'a>(
        &self,
        description: &Description,
        finder: &Finder<'a>,
        sites: Vec<Site<'a>>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Draft>> {
        let (image, mut sites) = (
            finder.image,
            without_barred(finder.image, sites, self.check_running().is_ok(), notes)?,
        );
        let (typed, within) = match &description.point {
            Point::Function { name, within, .. } => (
                Some(name).filter(|name| !Name::new(name).is_pattern),
                *within,
            ),
            _ => (None, Within::Entry),
        };
        let on_return = within == Within::Return;
        let mut drafts = Vec::<Draft>::new();
        for site in &mut sites {
            if description
                .arguments
                .iter()
                .any(|argument| !matches!(argument.root, Root::Raw(_)))
            {
                finder
                    .prepare_variables(site, !on_return && !matches!(within, Within::Offset(_)))?;
            }
            let function = typed.unwrap_or(&site.name);
            let event = description.event.clone().unwrap_or_else(|| match within {
                Within::Line(line) => format!("{}_L{line}", event_name(function, SUFFIX_ROOM)),
                _ => event_name(
                    function,
                    if on_return {
                        SUFFIX_ROOM
                    } else {
                        SUFFIX_ROOM - RETURN_SUFFIX.len()
                    },
                ),
            });
            let place = self.place(image, site, on_return, notes);
            let definition = Definition {
                kind: image.kind(),
                on_return,
                group: description
                    .group
                    .clone()
                    .unwrap_or_else(|| image.default_group()),
                event: if on_return {
                    event + RETURN_SUFFIX
                } else {
                    event
                },
                place: place.map_err(|cause| {
                    Error(format!(
                        "cannot place a probe at {}: {cause}",
                        site_name(image, site)
                    ))
                })?,
                fetches: Vec::new(),
            };
            if drafts.iter().any(|it| it.probe.definition == definition) {
                continue;
            }
            let context = Context {
                image,
                program: finder.program,
                site,
                on_return,
                features: self.features(),
            };
            let point = match &description.point {
                Point::Function { name, .. } if typed.is_none() => {
                    description.point_text.replacen(name, function, 1)
                }
                _ => description.point_text.clone(),
            };
            let symbol = site
                .symbol
                .filter(|_| !image.is_user())
                .map(|it| image.symbols.name(it).to_str_lossy().into_owned());
            let probe = Probe {
                definition,
                summary: summary(&point, image, description),
                function: symbol,
                description: 0,
            };
            drafts.push(Draft {
                probe,
                fetched: context.fetch(&description.arguments)?,
                at: site_name(image, site),
            });
        }
        Ok(drafts)
    }

    fn place(
        &self,
        image: &Image,
        site: &Site,
        on_return: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<String> {
        let Some(symbol) = site
            .symbol
            .filter(|_| on_return && !image.is_user() && !self.features().return_offsets)
        else {
            return image.place(site.address, site.symbol);
        };
        let place = image.bare_place(symbol);
        let warning = Diagnostic::warning(format!(
            "`{place}` is ambiguous, and this kernel takes no offset on a return probe, so it will probe only the \
             first function of that name"
        ));
        if !image.has_own_name(symbol) && !notes.contains(&warning) {
            notes.push(warning);
        }
        Ok(place)
    }

    fn draft_markers(
        &self,
        description: &Description,
        provider: &str,
        name: &str,
    ) -> Result<Vec<Draft>> {
        let image = &self.image;
        let Some(elf) = image.linked_file().filter(|_| image.is_user()) else {
            return fail!(
                "`{}` is an SDT marker; name its program or library with -x",
                description.point_text
            );
        };
        if description
            .arguments
            .iter()
            .any(|argument| !matches!(argument.root, Root::Raw(_)))
        {
            return fail!(
                "a marker brings its own arguments, and takes only registers besides them"
            );
        }
        let (all, mut drafts) = (markers::all(elf)?, Vec::new());
        for marker in all.iter().filter(|marker| marker.matches(provider, name)) {
            let mut place = image.place(marker.address, None)?;
            if let Some(semaphore) = marker.semaphore {
                place += &format!("({:#x})", image.file_offset(semaphore)?);
            }
            let definition = Definition {
                kind: ProbeKind::User,
                on_return: false,
                group: description
                    .group
                    .clone()
                    .unwrap_or_else(|| event_name(&format!("sdt_{}", marker.provider), 0)),
                event: description
                    .event
                    .clone()
                    .unwrap_or_else(|| event_name(&marker.name, 3)),
                place,
                fetches: Vec::new(),
            };
            let site = Site::at(marker.address, image);
            let context = Context {
                image,
                program: None,
                site: &site,
                on_return: false,
                features: self.features(),
            };
            let own = marker.fetches(image).map(|(text, result)| Fetched {
                text,
                result,
                optional: true,
            });
            let fetched = own.chain(context.fetch(&description.arguments)?).collect();
            let probe = Probe {
                definition,
                summary: summary(&format!("%{}", marker.name), image, description),
                function: None,
                description: 0,
            };
            drafts.push(Draft {
                probe,
                fetched,
                at: site_name(image, &site),
            });
        }
        if drafts.is_empty() {
            let near = near_matches(name, all.iter().map(|marker| &marker.name), 3);
            let hint = if near.is_empty() && !all.is_empty() {
                "; -D '%*' lists its markers".into()
            } else {
                suggestion(&near)
            };
            return fail!(
                "{} has no SDT marker `{}`{hint}",
                image.title(),
                description.point_text
            );
        }
        Ok(drafts)
    }

    /// An argument that can be read nowhere is an error. One that only some sites lack is filled in at those.
    fn agree_on_arguments(
        &self,
        drafts: Vec<Draft>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Probe>> {
        let mut readable = Vec::<(&str, &str, &Fetch)>::new();
        for draft in &drafts {
            let fetches = draft
                .fetched
                .iter()
                .filter_map(|it| Some((it.text.as_str(), it.result.as_ref().ok()?)));
            readable.extend(
                fetches.map(|(text, fetch)| (draft.probe.definition.event.as_str(), text, fetch)),
            );
        }
        let (mut probes, mut lacking) = (Vec::new(), Vec::<(&Fetched, &Draft, bool)>::new());
        for draft in &drafts {
            let mut probe = draft.probe.clone();
            for fetched in &draft.fetched {
                let mut elsewhere = readable
                    .iter()
                    .filter(|(_, text, _)| *text == fetched.text)
                    .peekable();
                let fetch = match &fetched.result {
                    Ok(fetch) => Some(fetch.clone()),
                    Err(cause) if !fetched.optional && elsewhere.peek().is_none() => {
                        return fail!("cannot read `{}` at {}: {cause}", fetched.text, draft.at);
                    }
                    Err(_) => {
                        let model = elsewhere.find(|(event, ..)| *event == probe.definition.event);
                        let model = model
                            .map(|(.., fetch)| *fetch)
                            .filter(|it| self.features().constants && is_number(it));
                        lacking.push((fetched, draft, model.is_some()));
                        model.map(|model| Fetch {
                            source: ABSENT.into(),
                            ..model.clone()
                        })
                    }
                };
                if let Some(fetch) = fetch.filter(|fetch| {
                    fetch.name.is_none() || !probe.definition.fetches.contains(fetch)
                }) {
                    push_with_own_name(&mut probe.definition.fetches, fetch);
                }
            }
            probes.push(probe);
        }
        let mut told = HashSet::new();
        for (fetched, draft, is_filled) in lacking
            .iter()
            .filter(|(it, _, is_filled)| told.insert((&it.text, *is_filled)))
        {
            let others = lacking
                .iter()
                .filter(|other| (&other.0.text, other.2) == (&fetched.text, *is_filled))
                .count()
                - 1;
            let others = if others > 0 {
                format!(" and {}", counted(others as u64, "other place"))
            } else {
                String::new()
            };
            let outcome = if *is_filled {
                "reads as 0xdeade12d"
            } else {
                "is left out"
            };
            let cause = fetched
                .result
                .as_ref()
                .err()
                .map(Error::to_string)
                .unwrap_or_default();
            notes.push(Diagnostic::warning(format!(
                "`{}` {outcome} at {}{others}: {cause}",
                fetched.text, draft.at
            )));
        }
        Ok(probes)
    }

    /// Probes share an event where the kernel allows it. Others of the same name get `_1`, `_2` and so on.
    fn name_events(
        &self,
        probes: &mut [Probe],
        taken: &mut HashSet<String>,
        force: bool,
    ) -> Result<()> {
        let mut events = HashMap::<String, Vec<(_, String)>>::new();
        for definition in probes.iter_mut().map(|probe| &mut probe.definition) {
            let (wanted, signature) = (definition.name(), definition.signature());
            let named = events.entry(wanted.clone()).or_default();
            if let Some((_, shared)) = named
                .iter()
                .find(|(other, _)| *other == signature && self.features().shared_events)
            {
                definition.event = shared.clone();
                continue;
            }
            if named.is_empty() && taken.contains(&wanted) && !force {
                return fail!(
                    "{wanted} already exists; remove it with -d, choose another name with EVENT=, or add a numbered one with -f"
                );
            }
            let stem = definition.event.clone();
            for number in 1.. {
                if taken.insert(definition.name()) {
                    break;
                }
                definition.event = format!("{stem}_{number}");
            }
            if definition.event.len() > MAX_EVENT_NAME {
                return fail!(
                    "`{}` is longer than the {MAX_EVENT_NAME} characters that an event's name may have",
                    definition.event
                );
            }
            named.push((signature, definition.event.clone()));
        }
        Ok(())
    }
}

fn is_number(fetch: &Fetch) -> bool {
    fetch
        .type_name
        .as_ref()
        .is_none_or(|name| !name.contains("str") && !name.contains(['[', '%']))
}

/// `a->len b->len` become `len` and `len_2`.
fn push_with_own_name(fetches: &mut Vec<Fetch>, mut fetch: Fetch) {
    let stem = fetch.name.clone();
    for number in 2.. {
        if fetch.name.is_none() || fetches.iter().all(|other| other.name != fetch.name) {
            break;
        }
        fetch.name = stem.as_ref().map(|stem| format!("{stem}_{number}"));
    }
    fetches.push(fetch);
}

/// Leaves out the sites that the kernel would refuse, and fails if none remains. For a kernel that is not running,
/// blacklisted sites are still shown beside the others, since nothing is installed.
fn without_barred<'a>(
    image: &Image,
    mut sites: Vec<Site<'a>>,
    is_running: bool,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Site<'a>>> {
    let is_kept = |bar: Bar| bar == Bar::Blacklisted && !is_running;
    let bars: Vec<(&Site, Bar)> = sites
        .iter()
        .filter_map(|site| Some((site, image.bar_at(site.address)?)))
        .collect();
    let mut told = HashSet::new();
    for (site, bar) in bars.iter().filter(|(_, bar)| told.insert(*bar)) {
        let function = site
            .symbol
            .map_or(site.name.as_bytes(), |symbol| image.symbols.name(symbol))
            .as_bstr();
        if bars.len() == sites.len() {
            return fail!("`{function}` {bar}");
        }
        let places = counted(
            bars.iter().filter(|(_, other)| other == bar).count() as u64,
            "place",
        );
        let first = image
            .place(site.address, site.symbol)
            .unwrap_or_else(|_| site_name(image, site));
        let outcome = if is_kept(*bar) {
            "the kernel will refuse"
        } else {
            "left out"
        };
        notes.push(Diagnostic::warning(format!(
            "{outcome} {places}: {first} lies in a `{function}` that {bar}"
        )));
    }
    sites.retain(|site| image.bar_at(site.address).is_none_or(is_kept));
    Ok(sites)
}

/// `SYMBOL+OFFSET`
pub(crate) fn site_name(image: &Image, site: &Site) -> String {
    match site.symbol {
        Some(symbol) => {
            let name = objfile::demangle::demangle(image.symbols.name(symbol));
            format!(
                "{}+{}",
                name.as_bstr(),
                site.address.wrapping_sub(symbol.address)
            )
        }
        None => format!("{:#x}", site.address),
    }
}

fn summary(point: &str, image: &Image, description: &Description) -> String {
    let names = description
        .arguments
        .iter()
        .map(|argument| argument.text.as_str());
    crate::queries::summary(point, image.qualifier().as_deref(), names)
}
