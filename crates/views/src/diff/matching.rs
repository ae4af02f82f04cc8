//! Recognising a function, a binary or a command in another build.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use base::{BuildId, Diagnostic};
use profile::Selection;
use symbols::ObjectKind;

use super::Recording;

/// The kernel keeps this much of a command's name.
const COMM_BYTES: usize = 15;
/// Two binaries are one program if this share of the samples of either fell in functions that the other has too.
const LEAST_OVERLAP: f64 = 0.5;
/// Only so many of the busiest binaries on each side are looked at for a new name.
const MOST_CANDIDATES: usize = 200;

/// A demangled name without what the compiler or the loader makes up anew for each build.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    let is_hash =
        |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some((tag, own)) = name
        .strip_prefix("bpf_prog_")
        .and_then(|rest| rest.split_once('_'))
        && is_hash(tag)
    {
        return format!("bpf_prog_{own}").into();
    }
    const CLONES: [&str; 8] = [
        ".isra.",
        ".constprop.",
        ".part.",
        ".llvm.",
        ".lto_priv.",
        ".__uniq.",
        ".specialized.",
        ".cold",
    ];
    let is_clone = |mark: &&str| {
        let ends_word = |at: &usize| {
            name[at + mark.len()..]
                .chars()
                .next()
                .is_none_or(|next| next == '.' || next.is_ascii_digit())
        };
        name.find(mark).filter(ends_word)
    };
    let name = &name[..CLONES
        .iter()
        .filter_map(is_clone)
        .min()
        .unwrap_or(name.len())];
    name.rsplit_once("::h")
        .filter(|(_, hash)| is_hash(hash))
        .map_or(name, |(path, _)| path)
        .into()
}

/// What a recording shows of one binary.
struct Seen {
    kind: ObjectKind,
    build_id: Option<BuildId>,
    samples: u64,
    functions: BTreeMap<String, u64>,
    /// A thread was called after it.
    is_program: bool,
}

impl Seen {
    fn share_known_to(&self, other: &Seen) -> f64 {
        let known = self
            .functions
            .iter()
            .filter(|(name, _)| other.functions.contains_key(*name));
        known.map(|(_, samples)| *samples).sum::<u64>() as f64 / self.samples.max(1) as f64
    }

    fn likeness(&self, other: &Seen) -> f64 {
        match (self.build_id, other.build_id) {
            (Some(ours), Some(theirs)) if ours.matches(&theirs) => 3.0,
            _ if self.kind != other.kind => 0.0,
            _ if self.kind == ObjectKind::Kernel => 2.0,
            _ => self.share_known_to(other).max(other.share_known_to(self)),
        }
    }
}

fn as_comm(name: &str) -> &str {
    &name[..name.floor_char_boundary(COMM_BYTES)]
}

fn binaries(recording: &Recording) -> BTreeMap<String, Seen> {
    let (catalog, timeline) = (recording.session.catalog(), recording.session.timeline());
    let comms = recording
        .profile
        .contexts()
        .iter()
        .filter_map(|context| context.comm);
    let comms: BTreeSet<_> = comms.map(|comm| timeline.comm_name(comm)).collect();
    let mut samples = vec![0; catalog.frames().len()];
    recording
        .profile
        .stacks()
        .for_each(|stack| samples[stack.leaf.0 as usize] += stack.weight.samples);
    let mut binaries = BTreeMap::new();
    for (frame, samples) in catalog
        .frames()
        .iter()
        .zip(samples)
        .filter(|(_, samples)| *samples > 0)
    {
        let Some(entry) = frame.object.map(|id| catalog.object(id)) else {
            continue;
        };
        let seen = binaries
            .entry(entry.short_name.to_string())
            .or_insert_with(|| Seen {
                kind: entry.object.kind(),
                build_id: entry.object.build_id(),
                samples: 0,
                functions: BTreeMap::new(),
                is_program: comms.contains(as_comm(&entry.short_name)),
            });
        seen.samples += samples;
        if let Some(symbol) = catalog.symbol_of(frame) {
            *seen
                .functions
                .entry(stable_name(&symbol.name).into())
                .or_default() += samples;
        }
    }
    binaries
}

/// The busiest of `these` whose names `those` lack.
fn unmatched<'a>(
    these: &'a BTreeMap<String, Seen>,
    those: &BTreeMap<String, Seen>,
) -> Vec<(&'a str, &'a Seen)> {
    let mut list: Vec<_> = these
        .iter()
        .filter(|(name, _)| !those.contains_key(*name))
        .map(|(name, seen)| (&**name, seen))
        .collect();
    list.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.samples));
    list.truncate(MOST_CANDIDATES);
    list
}

/// From the name in a later recording to the name in the baseline.
#[derive(Default)]
pub struct Renames {
    objects: BTreeMap<String, String>,
    comms: BTreeMap<String, String>,
}

impl Renames {
    pub fn find(recordings: &[Recording], diagnostics: &mut Vec<Diagnostic>) -> Renames {
        let (mut renames, baseline) = (Renames::default(), binaries(&recordings[0]));
        for recording in &recordings[1..] {
            let current = binaries(recording);
            let (old, new) = (
                unmatched(&baseline, &current),
                unmatched(&current, &baseline),
            );
            let pairs = old
                .iter()
                .flat_map(|old| new.iter().map(move |new| (old.1.likeness(new.1), old, new)));
            let mut pairs: Vec<_> = pairs
                .filter(|(likeness, ..)| *likeness >= LEAST_OVERLAP)
                .collect();
            pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut taken = BTreeSet::new();
            for (_, &(old_name, old), &(new_name, new)) in pairs {
                if taken.contains(old_name) || taken.contains(new_name) {
                    continue;
                }
                taken.extend([old_name, new_name]);
                renames.objects.insert(new_name.into(), old_name.into());
                if old.is_program && new.is_program && as_comm(old_name) != as_comm(new_name) {
                    renames
                        .comms
                        .insert(as_comm(new_name).into(), as_comm(old_name).into());
                }
                // The name of JIT code holds its process id, so it always changes.
                if new.kind != ObjectKind::Jit && !new_name.starts_with("jitted-") {
                    let path = recording.session.path.display();
                    diagnostics.push(Diagnostic::note(format!(
                        "{new_name} of {path} is compared as {old_name}"
                    )));
                }
            }
        }
        renames
    }

    pub fn object<'a>(&'a self, name: &'a str) -> &'a str {
        self.objects.get(name).map_or(name, String::as_str)
    }

    pub fn comm<'a>(&'a self, name: &'a str) -> &'a str {
        self.comms.get(name).map_or(name, String::as_str)
    }

    /// Makes a filter that names one of a binary's or command's names take them all.
    pub fn widen(&self, selection: &Selection) -> Selection {
        let widened = |typed: &[String], renames: &BTreeMap<String, String>| {
            let olds: Vec<&String> = typed
                .iter()
                .map(|name| renames.get(name).unwrap_or(name))
                .collect();
            let news = renames
                .iter()
                .filter(|(_, old)| olds.contains(old))
                .map(|(new, _)| new);
            olds.iter().copied().chain(news).cloned().collect()
        };
        let (objects, comms) = (
            widened(&selection.objects, &self.objects),
            widened(&selection.comms, &self.comms),
        );
        Selection {
            objects,
            comms,
            ..selection.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_with_each_build_is_left_off() {
        for (name, stable) in [
            ("finish_task_switch.isra.0", "finish_task_switch"),
            ("parse.constprop.3.isra.1", "parse"),
            ("parse.cold", "parse"),
            ("step.llvm.8812734", "step"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("bpf_prog_6deef7357e7b4530_filter", "bpf_prog_filter"),
            ("app::hash", "app::hash"),
            ("main.coldStart", "main.coldStart"),
            ("pkg.part.Split", "pkg.part.Split"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
