//! From what the user typed to functions.

use std::fmt;
use std::sync::Arc;

use annotate::{Hits, Routine, why_no_names};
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
        let typed = &self.typed;
        if !self.callers.is_empty() {
            return write!(
                f,
                "{typed} is inlined, so it is annotated within its callers; name one of them: {}",
                self.callers.join(", ")
            );
        }
        write!(f, "no function is called {typed}; ")?;
        if !self.near.is_empty() {
            write!(f, "did you mean {}?", self.near.join(", "))?;
        } else if !self.nameless.is_empty() {
            f.write_str("it may be among the samples that have no name")?;
        } else {
            f.write_str(
                "`ferf report` lists those with samples, of which inlined ones are annotated \
                 within their callers",
            )?;
        }
        for reason in &self.nameless {
            write!(f, "\n{reason}")?;
        }
        Ok(())
    }
}

/// The functions that answer to a name, an alias, or the name from which the compiler made
/// `name.isra.0`. If any of them has samples, only those that have.
pub fn find(
    session: &Session,
    samples: &Samples,
    selection: &Selection,
    typed: &str,
) -> Result<Vec<Sampled>, NotFound> {
    let query = TypedName::new(typed);
    let direct = samples.functions().iter().filter(|it| query.means(it));
    let direct: Vec<Sampled> = direct.cloned().collect();
    if !direct.is_empty() {
        return Ok(direct);
    }

    let symbolizer = &session.symbolizer;
    let objects = searched_objects(session, selection);
    let mut sampled = Vec::new();
    let mut idle = Vec::new();
    for routine in in_symbol_tables(&objects, &query) {
        match samples.get(&routine) {
            Some(known) if seen_before(&sampled, known) => {}
            Some(known) => sampled.push(known.clone()),
            None => idle.push(Sampled {
                name: printable(&symbolizer.display_name(&routine.name)).into_owned(),
                routine,
                hits: Hits::default(),
            }),
        }
    }
    if !sampled.is_empty() {
        return Ok(sampled);
    }
    if !idle.is_empty() {
        return Ok(idle);
    }
    Err(NotFound {
        typed: printable(typed.as_bytes()).into(),
        near: near(symbolizer, samples, &objects, typed),
        callers: inlined_into(symbolizer, samples, &query),
        nameless: nameless(&objects),
    })
}

/// Each function once, under the alias that its object prefers, since samples go by that.
fn in_symbol_tables(objects: &[Arc<Object>], query: &TypedName) -> Vec<Routine> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for object in objects {
        for function in object.functions() {
            let stem = function.name.split_str(".").next().unwrap_or_default();
            if !query.names(function.name) && stem != query.typed.as_bytes() {
                continue;
            }
            let preferred = object
                .function_at(function.start, u64::MAX)
                .filter(|it| it.start == function.start);
            let routine = Routine::new(object, preferred.unwrap_or(function), u64::MAX);
            if seen.insert((object.id(), routine.start)) {
                found.push(routine);
            }
        }
    }
    found
}

/// The names that stand for functions with different parameters.
pub fn overloaded<'a>(
    symbolizer: &Symbolizer,
    functions: impl Iterator<Item = &'a Sampled>,
) -> HashSet<&'a str> {
    let mut first_raw_names = HashMap::new();
    let mut overloaded = HashSet::new();
    for function in functions {
        let own = &function.routine.name;
        let first = *first_raw_names.entry(&function.name).or_insert(own);
        if own != first && symbolizer.signature(own) != symbolizer.signature(first) {
            overloaded.insert(function.name.as_str());
        }
    }
    overloaded
}

fn hottest_first(samples: &Samples) -> Vec<&Sampled> {
    let mut sampled: Vec<_> = samples.functions().iter().collect();
    sampled.sort_by_cached_key(|sampled| sampled.rank(&[0]));
    sampled
}

fn inlined_into(symbolizer: &Symbolizer, samples: &Samples, query: &TypedName) -> Vec<String> {
    hottest_first(samples)
        .into_iter()
        .take(CALLERS_SEARCHED)
        .filter(|caller| has_samples_inlined(caller, query))
        .take(SUGGESTIONS)
        .map(|caller| printable(&symbolizer.signature(&caller.routine.name)).into_owned())
        .collect()
}

fn has_samples_inlined(caller: &Sampled, query: &TypedName) -> bool {
    let Routine { object, start, .. } = &caller.routine;
    caller.hits.offsets().any(|offset| {
        let frames = object.source_frames(Position(start.0.wrapping_add(offset)));
        // The last frame is the caller itself.
        let inlined = frames.iter().rev().skip(1);
        inlined
            .filter_map(|frame| frame.function.as_ref())
            .any(|name| query.names(name))
    })
}

/// Where the kernel has no names, its modules have none for the same reason.
fn nameless(objects: &[Arc<Object>]) -> Vec<String> {
    let mut nameless: Vec<_> = objects.iter().collect();
    nameless.retain(|object| {
        let can_have_names = matches!(
            object.kind(),
            ObjectKind::Kernel | ObjectKind::Module | ObjectKind::File
        );
        can_have_names && object.functions().is_empty()
    });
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

struct TypedName<'a> {
    typed: &'a str,
    /// A part that a mangled name must have. Demangling every name of a large program takes
    /// seconds.
    word: Option<String>,
}

impl TypedName<'_> {
    fn new(typed: &str) -> TypedName<'_> {
        let plain = plain_name(typed);
        let word = plain
            .rsplit("::")
            .next()
            .filter(|word| word.bytes().all(is_word));
        TypedName {
            typed,
            word: word.map(str::to_owned),
        }
    }

    /// A function without a name goes by its address.
    fn means(&self, sampled: &Sampled) -> bool {
        self.names(&sampled.routine.name)
            || address(self.typed).is_some_and(|typed| address(&sampled.name) == Some(typed))
    }

    fn names(&self, raw: &[u8]) -> bool {
        // Also under `--no-demangle`, which is about what is shown.
        self.word.as_ref().is_none_or(|word| raw.contains_str(word))
            && answers_to(raw, &printable(&demangle(raw)), self.typed)
    }
}

fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The kernel and whatever has samples; with `-d`, whatever it names.
fn searched_objects(session: &Session, selection: &Selection) -> Vec<Arc<Object>> {
    let Some(names) = &selection.objects else {
        return sampled_objects(session);
    };
    let mut objects = session.timeline().objects();
    objects.retain(|object| {
        let own = [object.short_name(), object.path()];
        names.iter().any(|name| own.contains(&name.as_bytes()))
    });
    objects
}

/// Suggestions, the likeliest first.
fn near(
    symbolizer: &Symbolizer,
    samples: &Samples,
    objects: &[Arc<Object>],
    typed: &str,
) -> Vec<String> {
    let sampled = hottest_first(samples);
    let mut near: Vec<String> = Vec::new();

    // Other overloads.
    if let Some((head, _)) = split_parameters(typed) {
        for function in sampled.iter().filter(|it| is_called(&it.name, head)) {
            near.push(printable(&symbolizer.signature(&function.routine.name)).into());
        }
    }

    // Misspellings of what has samples.
    let depth = typed.matches("::").count();
    let tails = sampled.iter().map(|it| path_tail(&it.name, depth));
    for close in near_matches(typed, tails, SUGGESTIONS) {
        if let Some(function) = sampled
            .iter()
            .find(|it| path_tail(&it.name, depth) == close)
        {
            near.push(function.name.clone());
        }
    }

    // Names with samples that contain the word.
    let containing = sampled.iter().filter(|it| it.name.contains(typed));
    near.extend(containing.take(SUGGESTIONS).map(|it| it.name.clone()));

    // Other misspellings.
    let all = objects.iter().flat_map(|object| object.functions());
    near.extend(near_matches(
        typed,
        all.map(|function| printable(function.name)),
        SUGGESTIONS,
    ));

    let mut distinct = Vec::new();
    for name in near {
        if distinct.len() < SUGGESTIONS && !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

/// A function's plain name, with the last `depth` parts of its path.
fn path_tail(name: &str, depth: usize) -> String {
    let plain = plain_name(name);
    let start = plain
        .rmatch_indices("::")
        .nth(depth)
        .map_or(0, |(at, _)| at + 2);
    plain[start..].to_owned()
}
