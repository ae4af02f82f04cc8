//! Recognising a function, a binary or a command in another build or another run.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use base::{BuildId, Diagnostic};
use profile::{Catalog, Frame, FullName, Namesakes, Selection, UNKNOWN};
use symbols::{ObjectKind, Position};

use super::Recording;
use super::stable_name::stable_name;
use super::stripped::unchanged_binaries;
use crate::frame_text::is_jit;
use crate::number;
use crate::report::cells::CommonNames;

/// The kernel keeps this much of a command's name.
const COMM_BYTES: usize = 15;
/// Two binaries are one program if this share of the samples of either fell in functions that the
/// other has too.
const LEAST_OVERLAP: f64 = 0.5;
/// Only so many of the busiest binaries on each side are looked at for a new name.
const MAX_CANDIDATES: usize = 200;
/// The names of JIT objects hold process ids, so all of them are compared as one.
const ALL_JIT_CODE: &str = "[JIT]";

/// From the name in a recording to the name under which it is compared.
type Renames = BTreeMap<String, String>;

#[derive(Default)]
pub struct Matching {
    objects: Renames,
    comms: Renames,
    /// One for each recording. Only within one are two signatures of a name two functions: from
    /// one build to the next, they are a function whose parameters changed.
    namesakes: Vec<Namesakes>,
    /// By their common names: those whose stripped functions are compared by position.
    unchanged_binaries: BTreeSet<String>,
}

impl Matching {
    pub fn find(recordings: &[Recording], diagnostics: &mut Vec<Diagnostic>) -> Matching {
        let mut matching = Matching::default();
        for recording in recordings {
            let catalog = recording.session.catalog();
            matching.namesakes.push(catalog.namesakes().clone());
            for entry in catalog.objects() {
                if is_jit(entry) {
                    let name = entry.short_name.to_string();
                    matching.objects.insert(name, ALL_JIT_CODE.into());
                }
            }
        }

        let baseline = binaries(&recordings[0]);
        for recording in &recordings[1..] {
            for Pair { old, new, .. } in renamed_binaries(&baseline, &binaries(recording)) {
                matching.rename(new, old);
                let path = recording.session.path.display();
                let note = format!("{} of {path} is compared as {}", new.name, old.name);
                diagnostics.push(Diagnostic::note(note));
            }
        }

        matching.unchanged_binaries =
            unchanged_binaries(recordings, |name| matching.object(name).into(), diagnostics);
        matching
    }

    /// The same in every recording, and different for namesakes in any of them.
    pub fn function_name<'a>(&self, function: FullName<'a>) -> Cow<'a, str> {
        let names = self.namesakes.iter().map(|it| it.distinct_name(function));
        match names.max_by_key(|name| name.len()) {
            Some(Cow::Owned(name)) => stable_name(&name).into_owned().into(),
            Some(Cow::Borrowed(name)) => stable_name(name),
            None => stable_name(function.name),
        }
    }

    /// `start`, if that position is the same stripped function in every recording.
    pub fn stripped_function(&self, object: &str, start: Option<Position>) -> Option<Position> {
        if !self.unchanged_binaries.contains(self.object(object)) {
            return None;
        }
        start
    }

    fn rename(&mut self, new: &Binary, old: &Binary) {
        self.objects.insert(new.name.clone(), old.name.clone());
        let new_comm = as_comm(&new.name);
        let old_comm = as_comm(&old.name);
        if new.is_program && old.is_program && new_comm != old_comm {
            self.comms.insert(new_comm.into(), old_comm.into());
        }
    }

    /// Makes a filter that has one of a binary's or command's names take them all.
    pub fn widen(&self, selection: &Selection) -> Selection {
        let mut wide = selection.clone();
        if let Some(objects) = &mut wide.objects {
            *objects = all_names(objects, &self.objects);
        }
        if let Some(comms) = &mut wide.comms {
            *comms = all_names(comms, &self.comms);
        }
        wide
    }
}

impl CommonNames for Matching {
    fn comm<'a>(&'a self, name: &'a str) -> &'a str {
        self.comms.get(name).map_or(name, String::as_str)
    }

    fn object<'a>(&'a self, name: &'a str) -> &'a str {
        self.objects.get(name).map_or(name, String::as_str)
    }

    fn function<'a>(&self, catalog: &'a Catalog, frame: &Frame) -> Cow<'a, str> {
        if let Some(symbol) = catalog.symbol_of(frame) {
            return self.function_name(symbol.full_name());
        }
        match self.stripped_function(catalog.short_name_of(frame), frame.stripped_function()) {
            Some(start) => number::full_address(start.0).into_string().into(),
            None => UNKNOWN.into(),
        }
    }
}

fn all_names(typed: &[String], renames: &Renames) -> Vec<String> {
    let common: Vec<String> = typed
        .iter()
        .map(|name| renames.get(name).unwrap_or(name).clone())
        .collect();
    let mut all = common.clone();
    for (own_name, common_name) in renames {
        if common.contains(common_name) {
            all.push(own_name.clone());
        }
    }
    all
}

fn as_comm(name: &str) -> &str {
    &name[..name.floor_char_boundary(COMM_BYTES)]
}

/// What a recording shows of one binary.
struct Binary {
    name: String,
    kind: ObjectKind,
    build_id: Option<BuildId>,
    samples: u64,
    samples_by_function: BTreeMap<String, u64>,
    /// A thread was called after it.
    is_program: bool,
}

/// Why two binaries of different names are taken for one. Later variants are stronger.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Evidence {
    /// The share of the samples in functions that both have.
    Overlap(f64),
    BothAreKernels,
    SameBuildId,
}

impl Binary {
    fn share_known_to(&self, other: &Binary) -> f64 {
        let mut known = 0;
        for (name, samples) in &self.samples_by_function {
            if other.samples_by_function.contains_key(name) {
                known += samples;
            }
        }
        known as f64 / self.samples.max(1) as f64
    }

    fn evidence_of_being(&self, other: &Binary) -> Option<Evidence> {
        if let (Some(ours), Some(theirs)) = (self.build_id, other.build_id)
            && ours.matches(&theirs)
        {
            return Some(Evidence::SameBuildId);
        }
        if self.kind != other.kind {
            return None;
        }
        if self.kind == ObjectKind::Kernel {
            return Some(Evidence::BothAreKernels);
        }
        let overlap = self.share_known_to(other).max(other.share_known_to(self));
        if overlap < LEAST_OVERLAP {
            return None;
        }
        Some(Evidence::Overlap(overlap))
    }
}

type BinariesByName = BTreeMap<String, Binary>;

/// Those in which samples fell, without JIT code.
fn binaries(recording: &Recording) -> BinariesByName {
    let timeline = recording.session.timeline();
    let catalog = recording.session.catalog();
    let contexts = recording.profile.contexts().iter();
    let comms: BTreeSet<_> = contexts
        .filter_map(|context| Some(timeline.comm_name(context.comm?)))
        .collect();
    let mut samples_by_frame = vec![0; catalog.frames().len()];
    for stack in recording.profile.stacks() {
        samples_by_frame[stack.leaf.0 as usize] += stack.weight.samples;
    }

    let mut binaries = BTreeMap::new();
    for (frame, samples) in catalog.frames().iter().zip(samples_by_frame) {
        let Some(entry) = frame.object.map(|id| catalog.object(id)) else {
            continue;
        };
        if samples == 0 || is_jit(entry) {
            continue;
        }
        let name = entry.short_name.to_string();
        let binary = binaries.entry(name).or_insert_with_key(|name| Binary {
            name: name.clone(),
            kind: entry.object.kind(),
            build_id: entry.object.build_id(),
            samples: 0,
            samples_by_function: BTreeMap::new(),
            is_program: comms.contains(as_comm(name)),
        });
        binary.samples += samples;
        if let Some(symbol) = catalog.symbol_of(frame) {
            let function = stable_name(&symbol.name).into_owned();
            *binary.samples_by_function.entry(function).or_default() += samples;
        }
    }
    binaries
}

struct Pair<'a> {
    old: &'a Binary,
    new: &'a Binary,
    evidence: Evidence,
}

/// Pairs the binaries whose names the other side lacks, the best evidence first.
fn renamed_binaries<'a>(baseline: &'a BinariesByName, later: &'a BinariesByName) -> Vec<Pair<'a>> {
    let new_binaries = unmatched(later, baseline);
    let mut possible = Vec::new();
    for old in unmatched(baseline, later) {
        for &new in &new_binaries {
            if let Some(evidence) = old.evidence_of_being(new) {
                possible.push(Pair { old, new, evidence });
            }
        }
    }
    possible.sort_by(|a, b| {
        let order = b.evidence.partial_cmp(&a.evidence);
        order.unwrap_or(std::cmp::Ordering::Equal)
    });

    let mut taken = BTreeSet::new();
    let mut chosen = Vec::new();
    for pair in possible {
        if !taken.contains(&pair.old.name) && !taken.contains(&pair.new.name) {
            taken.extend([&pair.old.name, &pair.new.name]);
            chosen.push(pair);
        }
    }
    chosen
}

/// The busiest of `these` whose names `those` lack.
fn unmatched<'a>(these: &'a BinariesByName, those: &BinariesByName) -> Vec<&'a Binary> {
    let mut list: Vec<_> = these
        .values()
        .filter(|binary| !those.contains_key(&binary.name))
        .collect();
    list.sort_by_key(|binary| Reverse(binary.samples));
    list.truncate(MAX_CANDIDATES);
    list
}
