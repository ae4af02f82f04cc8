//! What every view of an annotation is drawn from. All of its text is safe to print.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use base::{Diagnostic, LinkAddress};
use bstr::BString;
use symbols::{Function, Object, Position, Source};

/// One function of one object.
#[derive(Clone, Debug)]
pub struct Routine {
    pub object: Arc<Object>,
    pub start: Position,
    pub size: u64,
    /// Still mangled.
    pub name: BString,
    /// A time at which it lay at `start`.
    pub time: u64,
}

impl Routine {
    pub fn new(object: &Arc<Object>, function: Function, time: u64) -> Routine {
        Routine {
            object: object.clone(),
            start: function.start,
            size: function.size,
            name: function.name.into(),
            time,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub samples: u64,
    pub period: u64,
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Count) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Count>>(counts: I) -> Count {
        let mut sum = Count::default();
        for count in counts {
            sum += count;
        }
        sum
    }
}

/// Counts by event. One that has none may be left off the end.
fn count_of(counts: &[Count], event: usize) -> Count {
    counts.get(event).copied().unwrap_or_default()
}

fn add_count(counts: &mut Vec<Count>, event: usize, count: Count) {
    counts.resize(counts.len().max(event + 1), Count::default());
    counts[event] += count;
}

/// The samples of one function, by their distance from its start and by event.
#[derive(Clone, Debug, Default)]
pub struct Hits {
    pub(crate) by_offset: BTreeMap<u64, Vec<Count>>,
    totals: Vec<Count>,
}

impl Hits {
    /// Where the samples lie, from the start of the function.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.by_offset.keys().copied()
    }

    pub fn add(&mut self, offset: u64, event: usize, count: Count) {
        add_count(self.by_offset.entry(offset).or_default(), event, count);
        add_count(&mut self.totals, event, count);
    }

    pub fn total(&self, event: usize) -> Count {
        count_of(&self.totals, event)
    }
}

/// Where control goes after an instruction, or why a row is no instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// With or without a condition.
    Jump,
    Call,
    Return,
    /// Constants among the code.
    Data,
    /// Bytes that the disassembler does not know.
    Unknown,
    /// A sampled address at which the bytes have no instruction, mostly because the kernel has
    /// patched them.
    Unseen,
}

/// What an instruction refers to.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// `None` where a module names a symbol that cannot be placed.
    pub address: Option<LinkAddress>,
    /// Demangled, with `+0x10` where it is not the symbol's start.
    pub name: Option<String>,
    /// For a branch within the function, an index into its instructions.
    pub instruction: Option<usize>,
    /// For a branch that leaves the function, where it leads.
    pub routine: Option<Routine>,
}

/// As objdump writes it: `11e0 <hot+0x60>`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.address, &self.name) {
            (Some(address), Some(name)) => write!(f, "{address:x} <{name}>"),
            (Some(address), None) => write!(f, "{address:#x}"),
            (None, name) => write!(f, "<{}>", name.as_deref().unwrap_or("?")),
        }
    }
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    /// Demangled.
    pub function: Option<Arc<str>>,
    /// As the debug information gives it.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: LinkAddress,
    /// From the function's start.
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// With its prefixes.
    pub mnemonic: String,
    /// Without the last one, where that is `target`.
    pub operands: String,
    pub flow: Flow,
    /// The last operand of a direct branch.
    pub target: Option<Target>,
    /// What the instruction reaches in another way: data, or a function that it calls through a
    /// table.
    pub reference: Option<Target>,
    /// A branch of this function leads here.
    pub is_jump_target: bool,
    /// Innermost first: all but the last are inlined. Empty without debug information.
    pub frames: Vec<Frame>,
    pub(crate) counts: Vec<Count>,
}

impl Instruction {
    pub fn count(&self, event: usize) -> Count {
        count_of(&self.counts, event)
    }

    /// The other function that it calls or jumps to.
    pub fn callee(&self) -> Option<&Routine> {
        if !matches!(self.flow, Flow::Call | Flow::Jump) {
            return None;
        }
        let mut both = self.target.iter().chain(&self.reference);
        both.find_map(|target| target.routine.as_ref())
    }

    /// The index of the instruction of this function that it branches to.
    pub fn jumps_to(&self) -> Option<usize> {
        self.target.as_ref()?.instruction
    }
}

/// As objdump writes it.
impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Some(target) => write!(f, "{:6} {}{target}", self.mnemonic, self.operands)?,
            None if self.operands.is_empty() => f.write_str(&self.mnemonic)?,
            None => write!(f, "{:6} {}", self.mnemonic, self.operands)?,
        }
        if let Some(reference) = &self.reference {
            write!(f, "        # {reference}")?;
        }
        Ok(())
    }
}

/// One line of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    /// The code below comes from another function or file than that above. `call` is where it was
    /// inlined.
    Scope { place: Frame, call: Option<Frame> },
    /// `text` is indented with spaces, and `None` where the file is missing or too short.
    Source {
        file: Arc<str>,
        line: u32,
        text: Option<String>,
    },
    /// An index into the instructions.
    Instruction(usize),
}

/// Where the bytes came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    /// Empty for what lies in the recording.
    pub path: String,
    /// The bytes are a file's, and the running kernel patches its code.
    pub may_be_patched: bool,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str("Code from the recording")?,
            path => write!(f, "Code from {} {path}", self.source.name())?,
        }
        if self.may_be_patched {
            f.write_str("; the running kernel may have patched these bytes")?;
        }
        Ok(())
    }
}

/// The samples of one source line.
#[derive(Clone, Debug)]
pub struct HotLine {
    pub file: Arc<str>,
    pub line: u32,
    counts: Vec<Count>,
}

impl HotLine {
    pub fn count(&self, event: usize) -> Count {
        count_of(&self.counts, event)
    }
}

/// One function, ready to be drawn.
#[derive(Clone, Debug)]
pub struct Annotation {
    pub routine: Routine,
    /// Demangled.
    pub name: String,
    pub address: LinkAddress,
    pub origin: Origin,
    /// In the order of their addresses. Each sample of the function is on one of them.
    pub instructions: Vec<Instruction>,
    /// The instructions, with the source between them where that was asked for.
    pub rows: Vec<Row>,
    /// Source files that have changed or cannot be read, and sampled bytes that could not be
    /// decoded.
    pub diagnostics: Vec<Diagnostic>,
    /// Where source files were looked for in vain; see [`crate::missing_sources_note`].
    pub missing_sources: Vec<String>,
    pub(crate) hits: Hits,
    /// The size of the little-endian words that an instruction is read in; 1 for plain bytes.
    pub(crate) word_size: usize,
}

impl Annotation {
    pub fn total(&self, event: usize) -> Count {
        self.hits.total(event)
    }

    /// The innermost source lines that have samples, by file and line.
    pub fn hot_lines(&self) -> Vec<HotLine> {
        let mut lines = BTreeMap::<_, Vec<Count>>::new();
        for instruction in &self.instructions {
            if let Some(frame) = instruction.frames.first()
                && let (Some(file), Some(line)) = (&frame.file, &frame.line)
            {
                for (event, count) in instruction.counts.iter().enumerate() {
                    add_count(lines.entry((file, *line)).or_default(), event, *count);
                }
            }
        }
        lines
            .into_iter()
            .map(|((file, line), counts)| HotLine {
                file: file.clone(),
                line,
                counts,
            })
            .collect()
    }

    /// An instruction's encoding in hex, grouped as objdump does it for the architecture.
    pub fn encoding(&self, instruction: &Instruction) -> String {
        let words: Vec<String> = instruction
            .bytes
            .chunks(self.word_size)
            .map(little_endian_hex)
            .collect();
        words.join(" ")
    }
}

fn little_endian_hex(word: &[u8]) -> String {
    word.iter()
        .rev()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
