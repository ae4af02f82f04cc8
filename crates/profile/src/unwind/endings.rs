//! How many user stacks ended before the start of their thread, why, and what would mend them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use base::Diagnostic;
use base::text::printable;
use hashbrown::HashMap;
use symbols::user::NoRule;
use symbols::{Need, Object};

/// A few stacks always break, in the first and last instructions of a process. Those are left to
/// `-v`.
const PERCENT_WORTH_A_WARNING: u64 = 2;
const LARGEST_COPY: usize = 65528;
/// A record is at most 64 KiB, so the kernel shortens the largest copies to make room for the other
/// fields.
pub(super) const ALWAYS_GRANTED: usize = 56 << 10;
/// A message names this many objects.
const CULPRITS_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ending {
    /// It reached the start of its thread, goroutine or fiber.
    Whole,
    /// It reached its start, but only by following frame pointers through a binary that is missing.
    Bridged,

    CopyTooSmall,
    /// The kernel copied nothing.
    CopyFailed,
    /// The kernel stopped copying at a page that was not in memory.
    CopyCutShort,
    /// The copy is of an alternate signal stack, and the interrupted code ran on another.
    SignalStack,
    NoBinary,
    NoTable,
    NoGoTable,
    /// Generated code with neither a table nor a frame pointer.
    NoJitTable,
    UnreadableJavaFrame,
    JavaCallersOnHeap,
    /// The sample names a Python function, but no read of the thread found it running.
    PythonCallersGone,
    Inconsistent,
    Unmapped,
    NoRegisters,
    /// The recorder dropped the copy, because too many were waiting to be unwound.
    FellBehind,

    // These are of chains that the kernel followed.
    NoFramePointer,
    NoJitFramePointer,
    TooDeep,
}

/// A chain that was cut while recording ends in this address plus the index of its ending in
/// [`MARKED`]. No user code can lie there, and it is below the kernel's context markers, so other
/// tools show one unknown frame.
const FIRST_MARK: u64 = 0xffff_ffff_ffff_e000;
/// Marks that a later version may add.
const MARKS: u64 = 0x100;
/// The address of a span of time in which no stack was taken. It is the last of the marks.
pub(crate) const NO_STACK: u64 = FIRST_MARK + MARKS - 1;
/// Recordings depend on this order; add to its end only.
const MARKED: [Ending; 15] = [
    Ending::Inconsistent,
    Ending::CopyTooSmall,
    Ending::CopyFailed,
    Ending::CopyCutShort,
    Ending::SignalStack,
    Ending::NoBinary,
    Ending::NoTable,
    Ending::NoGoTable,
    Ending::NoJitTable,
    Ending::Unmapped,
    Ending::NoRegisters,
    Ending::FellBehind,
    Ending::UnreadableJavaFrame,
    Ending::PythonCallersGone,
    Ending::JavaCallersOnHeap,
];

impl Ending {
    /// The last address of a chain that ended so. A whole one has none.
    pub fn mark(self) -> Option<u64> {
        let index = MARKED.iter().position(|&marked| marked == self)?;
        Some(FIRST_MARK + index as u64)
    }

    #[inline]
    pub fn of_mark(address: u64) -> Option<Ending> {
        let index = address.wrapping_sub(FIRST_MARK);
        if index >= MARKS {
            return None;
        }
        Some(*MARKED.get(index as usize).unwrap_or(&Ending::Inconsistent))
    }
}

/// How the user chains that the kernel followed have ended.
pub struct FramePointerStacks {
    pub all: u64,
    /// Those that ended in native code without frame pointers.
    pub broken: u64,
    /// The names of the objects most to blame, for a message.
    pub culprits: String,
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

/// The stacks that ended in one way because of one object.
#[derive(Debug)]
struct Blame {
    culprit: Option<Arc<Object>>,
    stacks: u64,
}

/// All stacks that ended in one way.
#[derive(Default)]
struct Cause<'a> {
    stacks: u64,
    /// With the stacks of each.
    culprits: Vec<(&'a Object, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Endings {
    /// By the id of the object to blame.
    counts: HashMap<(Ending, Option<u32>), Blame>,
    /// The largest that an event asked for.
    copy_size: usize,
}

impl Endings {
    pub(super) fn count(&mut self, ending: Ending, culprit: Option<&Arc<Object>>, stacks: u64) {
        let key = (ending, culprit.map(|object| object.id()));
        let blame = self.counts.entry(key).or_insert_with(|| Blame {
            culprit: culprit.cloned(),
            stacks: 0,
        });
        blame.stacks += stacks;
    }

    /// One stack, which was unwound in a copy of at most `copy_size` bytes.
    pub fn count_unwound(
        &mut self,
        ending: Ending,
        culprit: Option<&Arc<Object>>,
        copy_size: usize,
    ) {
        self.count(ending, culprit, 1);
        self.copy_size = self.copy_size.max(copy_size);
    }

    pub fn frame_pointer_stacks(&self) -> FramePointerStacks {
        let mut causes = self.causes().into_iter();
        let found = causes.find(|(ending, _)| *ending == Ending::NoFramePointer);
        let cause = found.map(|(_, cause)| cause).unwrap_or_default();
        FramePointerStacks {
            all: self.counts.values().map(|blame| blame.stacks).sum(),
            broken: cause.stacks,
            culprits: names_of(&cause.culprits),
        }
    }

    pub fn merge(&mut self, other: &Endings) {
        for (&(ending, _), blame) in &other.counts {
            self.count(ending, blame.culprit.as_ref(), blame.stacks);
        }
        self.copy_size = self.copy_size.max(other.copy_size);
    }

    /// One line for each cause, the commonest first. Without `verbose`, a cause has to be common
    /// among the user stacks, and to have broken at least `fewest` of them.
    pub fn diagnostics(&self, verbose: bool, fewest: u64) -> Vec<Diagnostic> {
        let total: u64 = self.counts.values().map(|blame| blame.stacks).sum();
        let mut lines = Vec::new();
        for (ending, Cause { stacks, culprits }) in self.causes() {
            let is_common = stacks >= fewest && stacks * 100 >= total * PERCENT_WORTH_A_WARNING;
            if !verbose && !is_common {
                continue;
            }
            let effect = match ending {
                Ending::Bridged => "may lack callers",
                _ => "ended early",
            };
            let percent = 100.0 * stacks as f64 / total as f64;
            let cause = self.explain(ending, &culprits);
            let message =
                format!("{stacks} of {total} user stacks ({percent:.1}%) {effect}: {cause}");
            lines.push(Diagnostic {
                remedy: self.remedy(ending, &culprits),
                ..Diagnostic::warning(message)
            });
        }
        lines
    }

    /// The commonest first, and so are the culprits of each.
    fn causes(&self) -> Vec<(Ending, Cause<'_>)> {
        let mut causes = BTreeMap::<Ending, Cause>::new();
        for (&(ending, _), blame) in &self.counts {
            if ending == Ending::Whole {
                continue;
            }
            let cause = causes.entry(ending).or_default();
            cause.stacks += blame.stacks;
            if let Some(culprit) = &blame.culprit {
                cause.culprits.push((culprit, blame.stacks));
            }
        }
        for cause in causes.values_mut() {
            let culprits = &mut cause.culprits;
            culprits.sort_by_key(|&(object, stacks)| (Reverse(stacks), object.short_name()));
        }

        let mut causes = Vec::from_iter(causes);
        causes.sort_by_key(|(_, cause)| Reverse(cause.stacks));
        causes
    }

    fn explain(&self, ending: Ending, culprits: &[(&Object, u64)]) -> String {
        let place = names_of(culprits);
        match ending {
            Ending::CopyTooSmall => {
                format!("the stack copy of {} bytes is too small", self.copy_size)
            }
            Ending::CopyFailed => {
                "the kernel could not copy the stack, as during exec or while it grows".into()
            }
            Ending::CopyCutShort => "the stack copy stops at a page that is not in memory, as at \
                                     the base of a fiber's stack or in an unused buffer"
                .into(),
            Ending::SignalStack => "a signal handler ran on an alternate stack, and the copy does \
                                    not hold the stack that it interrupted"
                .into(),
            Ending::NoBinary | Ending::Bridged => {
                let trail = culprits.first().map(|(object, _)| object.trail());
                match trail.unwrap_or_default().main_refusal(Need::Unwinding) {
                    Some((candidate, _)) => format!("missing binary for {place} ({candidate})"),
                    None => format!("missing binary for {place}"),
                }
            }
            Ending::NoTable => format!("no unwind table in {place}"),
            Ending::NoGoTable => format!("no unwind table in the stripped Go program {place}"),
            Ending::UnreadableJavaFrame => {
                "a Java frame was half built, or its code had been freed".into()
            }
            Ending::JavaCallersOnHeap => {
                "the outer frames of a resumed virtual thread were still on Java's heap".into()
            }
            Ending::PythonCallersGone => {
                "a Python function had returned before its callers could be read".into()
            }
            Ending::NoJitTable => format!("no frame pointers and no unwind table in {place}"),
            Ending::Inconsistent | Ending::Whole => format!(
                "the unwind table of {place} does not fit the stack, as where code switches stacks"
            ),
            Ending::Unmapped => "the sampled address lies in no recorded map of code".into(),
            Ending::NoRegisters => {
                "the samples lack the registers that ferf needs to unwind them".into()
            }
            Ending::NoFramePointer | Ending::NoJitFramePointer => {
                format!("no frame pointers in {place}")
            }
            Ending::FellBehind => "unwinding fell behind the samples".into(),
            Ending::TooDeep => "they are deeper than the kernel follows".into(),
        }
    }

    /// A system test tries each of these.
    fn remedy(&self, ending: Ending, culprits: &[(&Object, u64)]) -> Option<String> {
        let remedy = match ending {
            Ending::CopyTooSmall if self.copy_size < ALWAYS_GRANTED => {
                let size = (4 * self.copy_size).clamp(16 << 10, LARGEST_COPY);
                return Some(format!("record with --call-graph dwarf,{size}"));
            }
            Ending::CopyTooSmall | Ending::CopyCutShort | Ending::SignalStack => {
                "build with -fno-omit-frame-pointer and record with --call-graph fp"
            }
            Ending::NoBinary | Ending::Bridged => {
                "pass the recorded machine's files with --symfs, or run `ferf archive` there"
            }
            Ending::NoTable => {
                "build with -fasynchronous-unwind-tables, or install the debug package"
            }
            Ending::FellBehind => "sample less often (-F, -c)",
            Ending::NoGoTable => "record with --call-graph fp",
            Ending::NoJitTable | Ending::NoJitFramePointer => {
                match culprits.first().and_then(|(code, _)| code.jit_runtime()) {
                    Some(runtime) => runtime.recipe(),
                    None => {
                        "make the runtime keep frame pointers, or write unwind tables for \
                         --call-graph dwarf (python -X perf_jit)"
                    }
                }
            }
            Ending::NoRegisters => "record with --call-graph dwarf and without --user-regs",
            Ending::NoFramePointer => {
                "record with --call-graph auto, or build with -fno-omit-frame-pointer"
            }
            Ending::TooDeep => {
                "record with --call-graph auto, or raise the sysctl \
                 kernel.perf_event_max_stack"
            }
            Ending::Whole
            | Ending::CopyFailed
            | Ending::UnreadableJavaFrame
            | Ending::JavaCallersOnHeap
            | Ending::PythonCallersGone
            | Ending::Inconsistent
            | Ending::Unmapped => {
                return None;
            }
        };
        Some(remedy.into())
    }
}

fn names_of(culprits: &[(&Object, u64)]) -> String {
    if culprits.is_empty() {
        return "code that no map covers".into();
    }
    let mut names = Vec::new();
    for (object, _) in culprits.iter().take(CULPRITS_NAMED) {
        names.push(printable(object.short_name()).into_owned());
    }
    if culprits.len() > CULPRITS_NAMED {
        names.push(format!("and {} more", culprits.len() - CULPRITS_NAMED));
    }
    names.join(", ")
}
