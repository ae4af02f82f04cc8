//! Holding each sample to the size that its event's fields take.
//!
//! A record's header is all that says where the next one starts. If its size is damaged, a sample
//! swallows those that follow; if the event's `sample_type` is, every field is read from the wrong
//! place. Neither shows in any other way.

use super::Remarks;
use crate::attr::{SW_BPF_OUTPUT, TYPE_SOFTWARE, TYPE_TRACEPOINT};
use crate::record::HEADER_SIZE;
use crate::sample::{FIELDS, ReadLayout};
use crate::{
    BranchSampleType, Chunk, EventAttr, Events, ReadFormat, Record, RecordKind, Records, SampleType,
};

const WORD: usize = 8;

/// A field whose length depends on the word that it starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Variable {
    /// A count, then that many items of this size.
    Array(usize),
    /// A 32-bit length, then that many bytes.
    Raw,
    /// The ABI, then this many bytes unless that is 0.
    Registers(usize),
    /// A length. Unless it is 0, that many bytes and then how many of them are filled.
    Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Step {
    field: Variable,
    /// The size of the fixed fields between this one and the next variable one.
    then_fixed: usize,
}

/// What the size of one event's samples follows from.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Layout {
    /// The header and the fields before the first variable one.
    fixed: usize,
    steps: Vec<Step>,
    /// Whether a sound sample can be longer than the fields that ferf knows.
    may_be_longer: bool,
}

impl Layout {
    /// `None` where a field that ferf does not know may lie among the others.
    fn of(attr: &EventAttr) -> Option<Layout> {
        let fields = attr.sample_type;
        let has_unknown_read = ReadFormat::from_bits(attr.read_format.bits()).is_none();
        if fields.contains(SampleType::READ) && has_unknown_read {
            return None;
        }
        let mut layout = Layout {
            fixed: HEADER_SIZE,
            steps: Vec::new(),
            may_be_longer: may_be_longer(attr),
        };
        for field in FIELDS {
            if fields.contains(field) {
                layout.add_field(field, attr);
            }
        }
        Some(layout)
    }

    fn add_field(&mut self, field: SampleType, attr: &EventAttr) {
        match field {
            SampleType::READ => {
                let read = ReadLayout::of(attr.read_format);
                if read.is_group {
                    self.add_variable(Variable::Array(WORD * read.words_per_counter));
                } else {
                    self.add_fixed(WORD * read.words_per_counter);
                }
                self.add_fixed(WORD * read.time_words);
            }
            SampleType::BRANCH_STACK => {
                let kinds = attr.branch_sample_type;
                let words = 3 + usize::from(kinds.contains(BranchSampleType::COUNTERS));
                self.add_variable(Variable::Array(WORD * words));
                if kinds.contains(BranchSampleType::HW_INDEX) {
                    self.add_fixed(WORD);
                }
            }
            SampleType::CALLCHAIN => self.add_variable(Variable::Array(WORD)),
            SampleType::AUX => self.add_variable(Variable::Array(1)),
            SampleType::RAW => self.add_variable(Variable::Raw),
            SampleType::STACK_USER => self.add_variable(Variable::Stack),
            SampleType::REGS_USER => self.add_registers(attr.sample_regs_user),
            SampleType::REGS_INTR => self.add_registers(attr.sample_regs_intr),
            _ => self.add_fixed(WORD),
        }
    }

    fn add_registers(&mut self, mask: u64) {
        self.add_variable(Variable::Registers(WORD * mask.count_ones() as usize));
    }

    fn add_variable(&mut self, field: Variable) {
        self.steps.push(Step {
            field,
            then_fixed: 0,
        });
    }

    fn add_fixed(&mut self, size: usize) {
        match self.steps.last_mut() {
            Some(step) => step.then_fixed += size,
            None => self.fixed += size,
        }
    }

    /// The size that the fields of `sample` take. `None` where its bytes end before a length does.
    #[inline]
    fn size_of(&self, sample: &Record) -> Option<usize> {
        let mut size = self.fixed;
        for step in &self.steps {
            let field_size = match step.field {
                Variable::Array(item_size) => WORD + length_at(sample, size)? * item_size,
                Variable::Raw => 4 + usize::from(raw_length_at(sample, size)?),
                Variable::Registers(values) => match sample.endian.u64_at(sample.bytes, size)? {
                    0 => WORD,
                    _ => WORD + values,
                },
                Variable::Stack => match length_at(sample, size)? {
                    0 => WORD,
                    len => WORD + len + WORD,
                },
            };
            size += field_size + step.then_fixed;
        }
        Some(size)
    }
}

/// Nothing in a record can be longer than 16 bits say, so no sum of these overflows.
#[inline]
fn length_at(sample: &Record, offset: usize) -> Option<usize> {
    let length = sample.endian.u64_at(sample.bytes, offset)?;
    Some(u16::try_from(length).ok()?.into())
}

#[inline]
fn raw_length_at(sample: &Record, offset: usize) -> Option<u16> {
    u16::try_from(sample.endian.u32_at(sample.bytes, offset)?).ok()
}

fn may_be_longer(attr: &EventAttr) -> bool {
    let has_newer_field = SampleType::from_bits(attr.sample_type.bits()).is_none()
        || BranchSampleType::from_bits(attr.branch_sample_type.bits()).is_none();
    // Some kernels leave room for these events' raw data even where it was not asked for.
    let makes_raw_data = attr.kind == TYPE_TRACEPOINT
        || (attr.kind == TYPE_SOFTWARE && attr.config == SW_BPF_OUTPUT);
    has_newer_field || (makes_raw_data && !attr.sample_type.contains(SampleType::RAW))
}

/// The layouts of a recording's events.
pub(super) struct SampleSizes {
    events: Events,
    /// By event; `None` for one whose samples cannot be checked.
    layouts: Vec<Option<Layout>>,
    /// If all are equal, as they mostly are, no sample's event has to be looked up.
    all_equal: bool,
}

impl SampleSizes {
    pub fn new(events: Events) -> SampleSizes {
        let layouts: Vec<_> = events.iter().map(|event| Layout::of(&event.attr)).collect();
        SampleSizes {
            all_equal: layouts.windows(2).all(|pair| pair[0] == pair[1]),
            layouts,
            events,
        }
    }

    /// A sample of no event has none. Whoever decodes it reports that.
    #[inline]
    fn layout_of(&self, sample: &Record) -> Option<&Layout> {
        let event = if self.all_equal {
            0
        } else {
            self.events.index_of(sample)?
        };
        self.layouts.get(event)?.as_ref()
    }

    /// The quick test for every sample. One that fails it is left to [`SampleSizes::sift`].
    #[inline]
    pub fn is_exact(&self, sample: &Record) -> bool {
        match self.layout_of(sample) {
            Some(layout) => layout.size_of(sample) == Some(sample.bytes.len()),
            None => true,
        }
    }

    /// Whether `start`, the first bytes of a sample, prove that it is `size` long and of an event.
    pub fn confirms(&self, start: &Record, size: usize) -> bool {
        let layout = self
            .events
            .index_of(start)
            .map(|event| &self.layouts[event]);
        matches!(layout, Some(Some(layout)) if layout.size_of(start) == Some(size))
    }

    pub fn count_misfits(&self, chunk: &Chunk) -> usize {
        chunk
            .records()
            .filter(|(_, record)| self.misfit(record).is_some())
            .count()
    }

    /// `None` for a sound sample, and for any other record.
    fn misfit<'a>(&self, record: &Record<'a>) -> Option<Misfit<'a>> {
        if record.kind != RecordKind::SAMPLE {
            return None;
        }
        let layout = self.layout_of(record)?;
        let fields_end = layout.size_of(record);
        let Some(excess) = fields_end.and_then(|end| record.bytes.get(end..)) else {
            return Some(Misfit::TooShort);
        };
        if excess.len() < WORD {
            return None;
        }

        let mut swallowed = 0;
        let mut has_sample = false;
        for (_, inner) in Records::new(excess, record.endian) {
            let is_sample = inner.kind == RecordKind::SAMPLE;
            if inner.kind.name().is_none() || (is_sample && !self.is_roomy(&inner)) {
                break;
            }
            has_sample |= is_sample;
            swallowed += inner.bytes.len();
        }
        // Room that the kernel left holds old bytes of its ring buffer, which can look like
        // records.
        if layout.may_be_longer && !(has_sample && swallowed == excess.len()) {
            return None;
        }
        Some(Misfit::TooLong {
            excess: excess.len(),
            swallowed: &excess[..swallowed],
        })
    }

    /// Whether a sample is as long as its fields, or longer where it may be.
    fn is_roomy(&self, sample: &Record) -> bool {
        let Some(layout) = self.layout_of(sample) else {
            return false;
        };
        let len = sample.bytes.len();
        layout
            .size_of(sample)
            .is_some_and(|size| size == len || (layout.may_be_longer && size < len))
    }

    /// `chunk` without the samples that do not fit, but with the records that those swallowed.
    pub fn sift(&self, chunk: Chunk, remarks: &mut Remarks) -> Chunk {
        if self.count_misfits(&chunk) == 0 {
            return chunk;
        }
        let mut sound = Vec::with_capacity(chunk.bytes().len());
        for (offset, record) in chunk.records() {
            let size = record.bytes.len();
            let cause = match self.misfit(&record) {
                None => {
                    sound.extend_from_slice(record.bytes);
                    continue;
                }
                Some(Misfit::TooShort) => {
                    format!("a sample is too short for its fields, at {size} bytes")
                }
                Some(Misfit::TooLong { excess, swallowed }) => {
                    sound.extend_from_slice(swallowed);
                    let fields = size - excess;
                    format!("a sample has {size} bytes, but its event's fields take {fields}")
                }
            };
            remarks.add_damage(chunk.offset + offset as u64, cause);
        }
        Chunk::new(sound, chunk.endian, chunk.offset)
    }
}

enum Misfit<'a> {
    TooShort,
    TooLong {
        /// How many bytes follow its fields.
        excess: usize,
        /// The whole records at the start of those.
        swallowed: &'a [u8],
    },
}
