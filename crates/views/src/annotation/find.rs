//! From what the user typed to functions.

use std::fmt;
use std::sync::Arc;

use annotate::{Routine, why_no_names};
use base::text::{near_matches, printable};
use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use objfile::demangle::demangle;
use profile::typed_name::{answers_to, is_called, plain_name, split_parameters};
use profile::{Selection, Session};
use symbols::{Object, ObjectKind, Position, Symbolizer};

use super::{Sampled, Samples, sampled_objects};

const SUGGESTIONS: usize = 5;
const OBJECTS_EXPLAINED: usize = 3;
/// The hottest functions are searched for inlined code; all of a large program would take seconds.
const CALLERS_SEARCHED: usize = 200;

#[derive(Debug, thiserror::Error)]
pub struct NotFound {
    typed: String,
    near: Vec<String>,
    /// The functions in which it has samples as inlined code.
    callers: Vec<String>,
    /// What was tried for the objects that it may lie in, and that have no names.
    nameless: Vec<String>,
}

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.callers.is_empty() {
            let (typed, callers) = (&self.typed, self.callers.join(", "));
            return write!(
                f,
                "{typed} is inlined, so it is annotated within its callers; name one of them: {callers}"
            );
        }
        write!(f, "no function is called {}; ", self.typed)?;
        match (&self.near[..], &self.nameless[..]) {
            ([], []) => f.write_str(
                "`ferf report` lists those with samples, of which inlined ones are annotated within their callers",
            )?,
            ([], _) => f.write_str("it may be among the samples that have no name")?,
            (near, _) => write!(f, "did you mean {}?", near.join(", "))?,
        }
        self.nameless
            .iter()
            .try_for_each(|reason| write!(f, "\n{reason}"))
    }
}

/// The functions that answer to a name, an alias, or the name from which the compiler made `name.isra.0`. If any of
/// them has samples, only those that have.
pub fn find(
    session: &Session,
    samples: &Samples,
    selection: &Selection,
    typed: &str,
) -> Result<Vec<Sampled>, NotFound> {
    let (query, symbolizer) = (Query::new(typed), &session.symbolizer);
    let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let is_it = |sampled: &&Sampled| {
        query.names(&sampled.routine.name)
            || address(typed).is_some_and(|it| address(&sampled.name) == Some(it))
    };
    let direct: Vec<Sampled> = samples.functions().iter().filter(is_it).cloned().collect();
    if !direct.is_empty() {
        return Ok(direct);
    }
    let objects = searched_objects(session, selection);
    let (mut sampled, mut idle, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for object in &objects {
        for function in object.functions() {
            let stem = function.name.split_str(".").next().unwrap_or_default();
            if !query.names(function.name) && stem != typed.as_bytes() {
                continue;
            }
            // Samples go by the alias that the object prefers.
            let preferred = object
                .function_at(function.start, u64::MAX)
                .filter(|it| it.start == function.start);
            let routine = Routine::new(object, preferred.unwrap_or(function), u64::MAX);
            if seen.insert((object.id(), routine.start)) {
                let name = printable(&symbolizer.display_name(&routine.name)).into_owned();
                match samples.get(&routine) {
                    Some(known) if seen_before(&sampled, known) => {}
                    Some(known) => sampled.push(known.clone()),
                    None => idle.push(Sampled {
                        routine,
                        name,
                        hits: Default::default(),
                    }),
                }
            }
        }
    }
    let found = [sampled, idle].into_iter().find(|found| !found.is_empty());
    found.ok_or_else(|| NotFound {
        typed: printable(typed.as_bytes()).into(),
        near: near(symbolizer, samples, &objects, typed),
        callers: inlined_into(symbolizer, samples, &query),
        nameless: nameless(&objects),
    })
}

/// The names that stand for functions with different parameters.
pub fn overloaded<'a>(
    symbolizer: &Symbolizer,
    functions: impl Iterator<Item = &'a Sampled>,
) -> HashSet<&'a str> {
    let mut first = HashMap::new();
    let differs = |function: &&'a Sampled| {
        let (own, other) = (
            &function.routine.name,
            *first
                .entry(&function.name)
                .or_insert(&function.routine.name),
        );
        own != other && symbolizer.signature(own) != symbolizer.signature(other)
    };
    functions
        .filter(differs)
        .map(|function| function.name.as_str())
        .collect()
}

fn inlined_into(symbolizer: &Symbolizer, samples: &Samples, query: &Query) -> Vec<String> {
    let mut sampled: Vec<_> = samples.functions().iter().collect();
    sampled.sort_by_cached_key(|sampled| sampled.rank(&[0]));
    let holds_it = |Sampled { routine, hits, .. }: &&Sampled| {
        hits.offsets().any(|offset| {
            let frames = routine
                .object
                .source_frames(Position(routine.start.0.wrapping_add(offset)));
            let mut inlined = frames
                .iter()
                .rev()
                .skip(1)
                .filter_map(|frame| frame.function.as_ref());
            inlined.any(|name| query.names(name))
        })
    };
    let callers = sampled
        .into_iter()
        .take(CALLERS_SEARCHED)
        .filter(holds_it)
        .take(SUGGESTIONS);
    callers
        .map(|caller| printable(&symbolizer.signature(&caller.routine.name)).into_owned())
        .collect()
}

/// Where the kernel has no names, its modules have none for the same reason.
fn nameless(objects: &[Arc<Object>]) -> Vec<String> {
    let can_have_names = |it: &&Arc<Object>| {
        matches!(
            it.kind(),
            ObjectKind::Kernel | ObjectKind::Module | ObjectKind::File
        )
    };
    let mut nameless: Vec<_> = objects
        .iter()
        .filter(can_have_names)
        .filter(|it| it.functions().is_empty())
        .collect();
    if nameless
        .iter()
        .any(|object| object.kind() == ObjectKind::Kernel)
    {
        nameless.retain(|object| object.kind() != ObjectKind::Module);
    }
    nameless.sort_by_key(|object| object.kind() == ObjectKind::File);
    nameless
        .into_iter()
        .take(OBJECTS_EXPLAINED)
        .map(|object| why_no_names(object))
        .collect()
}

/// Each load of a module leads to the same samples.
fn seen_before(found: &[Sampled], one: &Sampled) -> bool {
    found.iter().any(|it| {
        (it.routine.object.id(), it.routine.start) == (one.routine.object.id(), one.routine.start)
    })
}

struct Query<'a> {
    typed: &'a str,
    /// A part that a mangled name must have. Demangling every name of a large program takes seconds.
    word: Option<String>,
}

impl Query<'_> {
    fn new(typed: &str) -> Query<'_> {
        let plain = plain_name(typed);
        let word = plain
            .rsplit("::")
            .next()
            .filter(|word| word.bytes().all(is_word));
        Query {
            typed,
            word: word.map(str::to_owned),
        }
    }

    fn names(&self, raw: &[u8]) -> bool {
        // Also under `--no-demangle`, which is about what is shown.
        self.word.as_ref().is_none_or(|word| raw.contains_str(word))
            && answers_to(raw, &printable(&demangle(raw)), self.typed)
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The kernel and whatever has samples; with `-d`, whatever it names.
fn searched_objects(session: &Session, selection: &Selection) -> Vec<Arc<Object>> {
    if selection.objects.is_empty() {
        return sampled_objects(session);
    }
    let is_named = |it: &Arc<Object>| {
        selection
            .objects
            .iter()
            .any(|name| [it.short_name(), it.path()].contains(&name.as_bytes()))
    };
    session
        .timeline()
        .objects()
        .into_iter()
        .filter(is_named)
        .collect()
}

/// Other overloads, then misspellings of what has samples, then names with samples that contain the word, then other misspellings.
fn near(
    symbolizer: &Symbolizer,
    samples: &Samples,
    objects: &[Arc<Object>],
    typed: &str,
) -> Vec<String> {
    let mut sampled: Vec<_> = samples.functions().iter().collect();
    sampled.sort_by_cached_key(|sampled| sampled.rank(&[0]));
    let depth = typed.matches("::").count();
    let tail = |name: &str| {
        let plain = plain_name(name);
        plain
            .rmatch_indices("::")
            .nth(depth)
            .map_or(&*plain, |(at, _)| &plain[at + 2..])
            .to_owned()
    };
    let head = split_parameters(typed).map(|(head, _)| head);
    let overloads = sampled
        .iter()
        .filter(|it| head.is_some_and(|head| is_called(&it.name, head)));
    let mut near: Vec<String> = overloads
        .map(|it| printable(&symbolizer.signature(&it.routine.name)).into())
        .collect();
    for close in near_matches(typed, sampled.iter().map(|it| tail(&it.name)), SUGGESTIONS) {
        near.extend(
            sampled
                .iter()
                .map(|it| it.name.clone())
                .find(|name| tail(name) == close),
        );
    }
    near.extend(
        sampled
            .iter()
            .filter(|it| it.name.contains(typed))
            .map(|it| it.name.clone())
            .take(SUGGESTIONS),
    );
    let all = objects
        .iter()
        .flat_map(|object| object.functions())
        .map(|function| printable(function.name));
    near.extend(near_matches(typed, all, SUGGESTIONS));
    let mut seen = HashSet::new();
    near.into_iter()
        .filter(|name| seen.insert(name.clone()))
        .take(SUGGESTIONS)
        .collect()
}
