//! Which stripped binaries can be compared function by function.
//!
//! A function without a symbol is known only by its position, and in another build that position
//! may be another function's. So positions count only where every recording has the same build.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base::Diagnostic;
use symbols::{Object, Position};

use super::Recording;

/// Below this share of a recording's samples, a binary is not worth a note.
const LEAST_NOTED_SHARE: f64 = 0.005;

/// All that the recordings have under one name.
#[derive(Default)]
struct Builds {
    objects: Vec<Arc<Object>>,
    /// The starts of the functions that were met without a symbol.
    functions: BTreeSet<Position>,
    /// The largest share of a recording's samples that fell in those.
    share: f64,
}

impl Builds {
    /// A build id alone does not do: a binary may have none, or be missing for one recording.
    fn are_alike(&self) -> bool {
        self.objects
            .windows(2)
            .all(|pair| self.have_same_functions(&pair[0], &pair[1]))
    }

    fn have_same_functions(&self, a: &Object, b: &Object) -> bool {
        if let (Some(ours), Some(theirs)) = (a.build_id(), b.build_id())
            && !ours.matches(&theirs)
        {
            return false;
        }
        self.functions
            .iter()
            .all(|&start| stripped_extent(a, start) == stripped_extent(b, start))
    }
}

/// `None` also where the function has a symbol.
fn stripped_extent(object: &Object, start: Position) -> Option<std::ops::Range<Position>> {
    match object.function_at(start, 0) {
        Some(_) => None,
        None => object.unnamed_function_at(start),
    }
}

/// The binaries whose stripped functions keep their positions, by the names that `common_name`
/// gives them. Each other one with such functions gets a note.
pub fn unchanged_binaries(
    recordings: &[Recording],
    common_name: impl Fn(&str) -> String,
    diagnostics: &mut Vec<Diagnostic>,
) -> BTreeSet<String> {
    let mut by_name = BTreeMap::<String, Builds>::new();
    for recording in recordings {
        let catalog = recording.session.catalog();
        let mut functions = vec![Vec::new(); catalog.objects().len()];
        for frame in catalog.frames() {
            if let (Some(object), Some(start)) = (frame.object, frame.stripped_function()) {
                functions[object.0 as usize].push(start);
            }
        }
        let mut samples = vec![0; catalog.objects().len()];
        let mut total = 0;
        for stack in recording.profile.stacks() {
            let leaf = catalog.frame(stack.leaf);
            total += stack.weight.samples;
            if let (Some(object), Some(_)) = (leaf.object, leaf.stripped_function()) {
                samples[object.0 as usize] += stack.weight.samples;
            }
        }

        for (index, entry) in catalog.objects().iter().enumerate() {
            let builds = by_name.entry(common_name(&entry.short_name)).or_default();
            builds.objects.push(entry.object.clone());
            builds.functions.extend(&functions[index]);
            builds.share = builds
                .share
                .max(samples[index] as f64 / total.max(1) as f64);
        }
    }

    let mut unchanged = BTreeSet::new();
    for (name, builds) in by_name {
        if builds.are_alike() {
            unchanged.insert(name);
        } else if builds.share >= LEAST_NOTED_SHARE {
            let note = Diagnostic::note(format!(
                "{name} differs between the recordings, \
                 so its functions without a symbol are compared as one"
            ));
            diagnostics.push(note.with_remedy("provide the symbols of each build"));
        }
    }
    unchanged
}
