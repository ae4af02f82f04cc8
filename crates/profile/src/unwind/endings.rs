//! How many user stacks ended before the start of their thread, why, and what would mend them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::Diagnostic;
use base::text::printable;
use hashbrown::HashMap;
use symbols::user::NoRule;
use symbols::{Need, Object};

use super::ALWAYS_GRANTED;

/// A few stacks always break, in the first and last instructions of a process. Those are left to `-v`.
const PERCENT_WORTH_A_WARNING: u64 = 2;
const LARGEST_COPY: usize = 65528;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ending {
    Whole,
    /// It reached its start, but only by following frame pointers through a binary that is missing.
    Bridged,
    CopyTooSmall,
    CopyFailed,
    NoBinary,
    NoTable,
    /// Generated code with neither a table nor a frame pointer.
    NoJitTable,
    Inconsistent,
    Unmapped,
    NoRegisters,
    /// The last two are of chains that the kernel followed.
    NoFramePointer,
    TooDeep,
}

impl From<NoRule> for Ending {
    fn from(lack: NoRule) -> Ending {
        match lack {
            NoRule::NoBinary => Ending::NoBinary,
            NoRule::NoTable => Ending::NoTable,
            NoRule::NotCode => Ending::Unmapped,
            NoRule::Generated => Ending::NoJitTable,
        }
    }
}

/// Whether nothing calls a function of this name.
pub(super) fn starts_thread(name: &[u8]) -> bool {
    let name = name.strip_prefix(b"__GI_").unwrap_or(name);
    let bare = &name[name.iter().take_while(|byte| **byte == b'_').count()..];
    matches!(
        name,
        b"_start" | b"_dl_start_user" | b"runtime.goexit" | b"runtime.goexit.abi0"
    ) || name.starts_with(b"_")
        && matches!(
            bare,
            b"clone" | b"clone3" | b"thread_start" | b"start_context"
        )
        || matches!(name, b"clone" | b"clone3")
}

/// An object, and the stacks that ended because of it.
type Blame = (Option<Arc<Object>>, u64);

#[derive(Debug, Default)]
pub struct Endings {
    /// By the id of the object to blame.
    counts: HashMap<(Ending, Option<u32>), Blame>,
    pub(super) copy_size: usize,
}

/// The stacks with one ending: in all, and by the object to blame.
type Tally<'a> = (u64, Vec<(u64, &'a Arc<Object>)>);

impl Endings {
    pub(crate) fn count(&mut self, ending: Ending, culprit: Option<&Arc<Object>>, stacks: u64) {
        let key = (ending, culprit.map(|object| object.id()));
        self.counts
            .entry(key)
            .or_insert_with(|| (culprit.cloned(), 0))
            .1 += stacks;
    }

    pub(crate) fn merge(&mut self, other: &Endings) {
        other
            .counts
            .iter()
            .for_each(|((ending, _), (culprit, stacks))| {
                self.count(*ending, culprit.as_ref(), *stacks)
            });
        self.copy_size = self.copy_size.max(other.copy_size);
    }

    /// One line for each cause, the commonest first.
    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        let total: u64 = self.counts.values().map(|(_, stacks)| stacks).sum();
        let mut causes = BTreeMap::<Ending, Tally>::new();
        for ((ending, _), (culprit, stacks)) in self
            .counts
            .iter()
            .filter(|((ending, _), _)| *ending != Ending::Whole)
        {
            let (sum, culprits) = causes.entry(*ending).or_default();
            *sum += stacks;
            culprits.extend(culprit.iter().map(|object| (*stacks, object)));
        }
        let mut causes = Vec::from_iter(causes);
        causes
            .retain(|(_, (stacks, _))| verbose || stacks * 100 >= total * PERCENT_WORTH_A_WARNING);
        causes.sort_by_key(|(_, (stacks, _))| std::cmp::Reverse(*stacks));
        let line = |(ending, (stacks, mut culprits)): (Ending, Tally)| {
            culprits
                .sort_by_key(|(stacks, object)| (std::cmp::Reverse(*stacks), object.short_name()));
            let (cause, remedy) = self.explain(
                ending,
                &culprits
                    .iter()
                    .map(|(_, object)| &***object)
                    .collect::<Vec<_>>(),
            );
            let effect = if ending == Ending::Bridged {
                "may lack callers"
            } else {
                "ended early"
            };
            let share = 100.0 * stacks as f64 / total as f64;
            let message =
                format!("{stacks} of {total} user stacks ({share:.1}%) {effect}: {cause}");
            Diagnostic {
                remedy,
                ..Diagnostic::warning(message)
            }
        };
        causes.into_iter().map(line).collect()
    }

    fn explain(&self, ending: Ending, culprits: &[&Object]) -> (String, Option<String>) {
        let mut names: Vec<_> = culprits
            .iter()
            .take(3)
            .map(|object| printable(object.short_name()).into_owned())
            .collect();
        names.extend((culprits.len() > 3).then(|| format!("and {} more", culprits.len() - 3)));
        let place = if names.is_empty() {
            "code that no map covers".to_owned()
        } else {
            names.join(", ")
        };
        let (cause, remedy) = match ending {
            Ending::CopyTooSmall => {
                let remedy = match (4 * self.copy_size).clamp(16 << 10, LARGEST_COPY) {
                    _ if self.copy_size >= ALWAYS_GRANTED => {
                        "build with frame pointers and record with --call-graph fp".into()
                    }
                    size => format!("record with --call-graph dwarf,{size}"),
                };
                return (
                    format!("the stack copy of {} bytes is too small", self.copy_size),
                    Some(remedy),
                );
            }
            Ending::NoBinary | Ending::Bridged => {
                let trail = culprits
                    .first()
                    .map(|object| object.trail())
                    .unwrap_or_default();
                let why = trail
                    .main_refusal(Need::Unwinding)
                    .map(|(candidate, _)| format!(" ({candidate})"));
                (
                    format!("missing binary for {place}{}", why.unwrap_or_default()),
                    Some(
                        "pass the recorded machine's files with --symfs, or run `ferf archive` there",
                    ),
                )
            }
            Ending::NoTable => (
                format!("no unwind table in {place}"),
                Some("build with -fasynchronous-unwind-tables, or install the debug package"),
            ),
            Ending::NoJitTable => (
                format!("no frame pointers and no unwind table in {place}"),
                Some(
                    "use a jitdump with unwind tables (python -X perf_jit) or frame pointers (java -XX:+PreserveFramePointer)",
                ),
            ),
            Ending::NoFramePointer => (
                format!("no frame pointers in {place}"),
                Some("record with --call-graph dwarf, or build with -fno-omit-frame-pointer"),
            ),
            Ending::TooDeep => (
                "they are deeper than the kernel follows".into(),
                Some("raise the sysctl kernel.perf_event_max_stack"),
            ),
            Ending::NoRegisters => (
                "the samples lack the registers of an architecture that ferf can unwind".into(),
                Some("record with --call-graph dwarf and without --user-regs"),
            ),
            Ending::CopyFailed => (
                "the kernel could not copy the stack, as during exec or while it grows".into(),
                None,
            ),
            Ending::Unmapped => (
                "the sampled address lies in no recorded map of code".into(),
                None,
            ),
            Ending::Inconsistent | Ending::Whole => (
                format!("the unwind table of {place} does not fit the stack"),
                None,
            ),
        };
        (cause, remedy.map(str::to_owned))
    }
}
