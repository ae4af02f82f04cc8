//! Samples, whose fields depend on their event's attribute.

use base::Endian;

use crate::record::{self, misc};
use crate::{
    BranchSampleType, CpuMode, Cursor, EventAttr, ReadFormat, Record, RecordKind, SampleId,
    SampleType, Sink, Words,
};

/// Entries of a call chain that are not addresses, but say whose addresses follow.
pub mod marker {
    pub const HYPERVISOR: u64 = -32i64 as u64;
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    /// Followed by the cookie of a later CALLCHAIN_DEFERRED record.
    pub const USER_DEFERRED: u64 = -640i64 as u64;
    pub const GUEST: u64 = -2048i64 as u64;
    pub const GUEST_KERNEL: u64 = -2176i64 as u64;
    pub const GUEST_USER: u64 = -2560i64 as u64;
    pub const LOWEST: u64 = -4095i64 as u64;
}

/// A decoded sample. A field that its event does not carry is zero or empty; pid, tid and cpu are
/// -1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub mode: CpuMode,
    pub exact_ip: bool,
    pub ip: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub id: u64,
    pub stream_id: u64,
    pub cpu: i32,
    pub period: u64,
    /// Counter values, laid out by the event's `read_format`; see [`read_values`].
    pub read: Words<'a>,
    pub callchain: Words<'a>,
    pub raw: &'a [u8],
    pub branches: Branches<'a>,
    pub user_registers: Registers<'a>,
    /// The part of the stack copy that the kernel filled.
    pub user_stack: &'a [u8],
    pub weight: u64,
    pub data_source: u64,
    pub transaction: u64,
    pub interrupt_registers: Registers<'a>,
    pub physical_addr: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub aux: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 0: there are none, as in a kernel thread. 1: a 32-bit task. 2: a 64-bit task.
    pub abi: u64,
    pub mask: u64,
    /// One value for each bit of `mask`.
    pub values: Words<'a>,
}

impl Registers<'_> {
    pub fn get(&self, bit: u32) -> Option<u64> {
        let own = 1u64.checked_shl(bit)?;
        if self.mask & own == 0 {
            return None;
        }
        self.values
            .get((self.mask & (own - 1)).count_ones() as usize)
    }
}

/// A branch stack, the newest branch first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branches<'a> {
    pub hardware_index: u64,
    /// Source, target and flags of each branch.
    pub entries: Words<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    pub kind: u8,
    pub extended_kind: u8,
}

impl<'a> Branches<'a> {
    pub fn len(&self) -> usize {
        self.entries.len() / 3
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Branch> + use<'a> {
        let endian = self.entries.endian();
        let mut words = self.entries.iter();
        std::iter::from_fn(move || {
            let from = words.next()?;
            let to = words.next()?;
            let flags = BitFields {
                word: words.next()?,
                endian,
            };
            Some(Branch {
                from,
                to,
                mispredicted: flags.get(0, 1) != 0,
                predicted: flags.get(1, 1) != 0,
                in_transaction: flags.get(2, 1) != 0,
                aborted: flags.get(3, 1) != 0,
                cycles: flags.get(4, 16) as u16,
                kind: flags.get(20, 4) as u8,
                extended_kind: flags.get(26, 4) as u8,
            })
        })
    }
}

/// A word of C bit fields, which big-endian compilers fill from the top.
struct BitFields {
    word: u64,
    endian: Endian,
}

impl BitFields {
    fn get(&self, first: u32, width: u32) -> u64 {
        let shift = match self.endian {
            Endian::Little => first,
            Endian::Big => 64 - first - width,
        };
        (self.word >> shift) & ((1 << width) - 1)
    }
}

/// The id and the value of each counter in a sample's `read` field. The id is 0 where the format
/// has none.
pub fn read_values(read: Words<'_>, format: ReadFormat) -> impl Iterator<Item = (u64, u64)> {
    let layout = ReadLayout::of(format);
    let mut first_value = 0;
    let mut value_to_id = 1;
    let mut stride = layout.words_per_counter;
    if layout.is_group {
        first_value += 1 + layout.time_words;
    } else {
        value_to_id += layout.time_words;
        stride += layout.time_words;
    }

    let values = (first_value..read.len()).step_by(stride);
    values.filter_map(move |at| {
        let mut id = 0;
        if format.contains(ReadFormat::ID) {
            id = read.get(at + value_to_id)?;
        }
        Some((id, read.get(at)?))
    })
}

/// The shape of a sample's `read` field. A group has a count, the times, and then each counter's
/// words. A single counter has the times after its value.
pub(crate) struct ReadLayout {
    pub is_group: bool,
    pub time_words: usize,
    pub words_per_counter: usize,
}

impl ReadLayout {
    pub fn of(format: ReadFormat) -> ReadLayout {
        let times = format & (ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
        let beside_value = format & (ReadFormat::ID | ReadFormat::LOST);
        ReadLayout {
            is_group: format.contains(ReadFormat::GROUP),
            time_words: times.bits().count_ones() as usize,
            words_per_counter: 1 + beside_value.bits().count_ones() as usize,
        }
    }
}

/// How many of the fields come before the first of varying length.
const FIXED_FIELDS: usize = 9;

/// In the order in which a sample holds them.
pub(crate) const FIELDS: [SampleType; 25] = [
    SampleType::IDENTIFIER,
    SampleType::IP,
    SampleType::TID,
    SampleType::TIME,
    SampleType::ADDR,
    SampleType::ID,
    SampleType::STREAM_ID,
    SampleType::CPU,
    SampleType::PERIOD,
    SampleType::READ,
    SampleType::CALLCHAIN,
    SampleType::RAW,
    SampleType::BRANCH_STACK,
    SampleType::REGS_USER,
    SampleType::STACK_USER,
    SampleType::WEIGHT,
    SampleType::WEIGHT_STRUCT,
    SampleType::DATA_SRC,
    SampleType::TRANSACTION,
    SampleType::REGS_INTR,
    SampleType::PHYS_ADDR,
    SampleType::CGROUP,
    SampleType::DATA_PAGE_SIZE,
    SampleType::CODE_PAGE_SIZE,
    SampleType::AUX,
];

/// How to decode the samples of one event, as far as the last field that is wanted.
#[derive(Clone, Debug)]
pub struct SamplePlan {
    attr: EventAttr,
    /// The fields to decode after the fixed ones.
    tail: Vec<SampleType>,
    /// The same as a set.
    tail_set: SampleType,
    /// The period of a sample that has none of its own.
    period: u64,
}

impl SamplePlan {
    pub fn new(attr: &EventAttr, wanted: SampleType) -> SamplePlan {
        let mut tail = FIELDS[FIXED_FIELDS..].to_vec();
        tail.retain(|field| attr.sample_type.contains(*field));
        while tail.last().is_some_and(|last| !wanted.contains(*last)) {
            tail.pop();
        }
        SamplePlan {
            attr: attr.clone(),
            tail_set: tail.iter().copied().collect(),
            tail,
            period: attr.sample_period.max(1),
        }
    }

    /// Whether [`SamplePlan::decode_into`] leaves nothing of a sample that `other` has decoded.
    #[inline]
    pub fn overwrites(&self, other: &SamplePlan) -> bool {
        self.tail_set.contains(other.tail_set)
    }

    pub fn decode<'a>(&self, record: &Record<'a>) -> Option<Sample<'a>> {
        let mut sample = Sample::default();
        self.decode_into(record, &mut sample)?;
        Some(sample)
    }

    /// Overwrites the fields of this plan, and no others. `None` where the record is too short for
    /// them.
    #[inline(always)]
    pub fn decode_into<'a>(&self, record: &Record<'a>, sample: &mut Sample<'a>) -> Option<()> {
        let c = &mut Cursor::new(record.payload(), record.endian);
        sample.mode = record.mode();
        sample.exact_ip = record.misc & misc::EXACT_IP != 0;
        let identifier = self.word_or(c, SampleType::IDENTIFIER, 0)?;
        sample.ip = self.word_or(c, SampleType::IP, 0)?;
        [sample.pid, sample.tid] = self.halves(c, SampleType::TID)?;
        sample.time = self.word_or(c, SampleType::TIME, 0)?;
        sample.addr = self.word_or(c, SampleType::ADDR, 0)?;
        sample.id = self.word_or(c, SampleType::ID, identifier)?;
        sample.stream_id = self.word_or(c, SampleType::STREAM_ID, 0)?;
        [sample.cpu, _] = self.halves(c, SampleType::CPU)?;
        sample.period = self.word_or(c, SampleType::PERIOD, self.period)?;

        for &field in &self.tail {
            if field == SampleType::CALLCHAIN {
                let count = c.u64()?;
                sample.callchain = c.words(count)?;
            } else if field == SampleType::RAW {
                let size = c.u32()?;
                sample.raw = c.bytes(size.into())?;
            } else {
                self.decode_rare(field, c, sample)?;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn word_or(&self, c: &mut Cursor, field: SampleType, absent: u64) -> Option<u64> {
        if self.attr.sample_type.contains(field) {
            c.u64()
        } else {
            Some(absent)
        }
    }

    #[inline(always)]
    fn halves(&self, c: &mut Cursor, field: SampleType) -> Option<[i32; 2]> {
        if self.attr.sample_type.contains(field) {
            Some([c.i32()?, c.i32()?])
        } else {
            Some([-1, -1])
        }
    }

    fn decode_rare<'a>(
        &self,
        field: SampleType,
        c: &mut Cursor<'a>,
        sample: &mut Sample<'a>,
    ) -> Option<()> {
        match field {
            SampleType::READ => sample.read = decode_read(c, self.attr.read_format)?,
            SampleType::BRANCH_STACK => {
                sample.branches = decode_branches(c, self.attr.branch_sample_type)?;
            }
            SampleType::REGS_USER => {
                sample.user_registers = decode_registers(c, self.attr.sample_regs_user)?;
            }
            SampleType::STACK_USER => {
                let size = c.u64()?;
                let copy = c.bytes(size)?;
                let filled = if size == 0 { 0 } else { c.u64()? };
                sample.user_stack = copy.get(..usize::try_from(filled).ok()?)?;
            }
            SampleType::WEIGHT | SampleType::WEIGHT_STRUCT => sample.weight = c.u64()?,
            SampleType::DATA_SRC => sample.data_source = c.u64()?,
            SampleType::TRANSACTION => sample.transaction = c.u64()?,
            SampleType::REGS_INTR => {
                sample.interrupt_registers = decode_registers(c, self.attr.sample_regs_intr)?
            }
            SampleType::PHYS_ADDR => sample.physical_addr = c.u64()?,
            SampleType::CGROUP => sample.cgroup = c.u64()?,
            SampleType::DATA_PAGE_SIZE => sample.data_page_size = c.u64()?,
            SampleType::CODE_PAGE_SIZE => sample.code_page_size = c.u64()?,
            _ => sample.aux = c.counted()?,
        }
        Some(())
    }
}

fn decode_read<'a>(c: &mut Cursor<'a>, format: ReadFormat) -> Option<Words<'a>> {
    let layout = ReadLayout::of(format);
    let counters = if layout.is_group { c.clone().u64()? } else { 1 };
    let shared_words = u64::from(layout.is_group) + layout.time_words as u64;
    let counter_words = counters.checked_mul(layout.words_per_counter as u64)?;
    c.words(counter_words.checked_add(shared_words)?)
}

fn decode_branches<'a>(c: &mut Cursor<'a>, kinds: BranchSampleType) -> Option<Branches<'a>> {
    let count = c.u64()?;
    let mut hardware_index = 0;
    if kinds.contains(BranchSampleType::HW_INDEX) {
        hardware_index = c.u64()?;
    }
    let entries = c.words(count.checked_mul(3)?)?;
    if kinds.contains(BranchSampleType::COUNTERS) {
        c.words(count)?;
    }
    Some(Branches {
        hardware_index,
        entries,
    })
}

fn decode_registers<'a>(c: &mut Cursor<'a>, mask: u64) -> Option<Registers<'a>> {
    let abi = c.u64()?;
    let mask = if abi == 0 { 0 } else { mask };
    let values = c.words(mask.count_ones().into())?;
    Some(Registers { abi, mask, values })
}

impl Sample<'_> {
    /// The fields that it shares with the records that are not samples.
    pub fn sample_id(&self) -> SampleId {
        SampleId {
            pid: self.pid,
            tid: self.tid,
            time: self.time,
            id: self.id,
            stream_id: self.stream_id,
            cpu: self.cpu,
        }
    }

    /// The cookie, where the user part of the call chain comes in a later record.
    pub fn deferred_cookie(&self) -> Option<u64> {
        let mut from_end = self.callchain.iter().rev();
        let cookie = from_end.next()?;
        match from_end.next()? {
            marker::USER_DEFERRED => Some(cookie),
            _ => None,
        }
    }

    /// Appends the fields that `attr` names. `false` where they take over 64 KiB.
    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr) -> bool {
        self.encode_marked(sink, attr, 0)
    }

    /// The same, with more bits in the header's `misc`.
    #[inline]
    pub fn encode_marked(&self, sink: &mut Sink, attr: &EventAttr, bits: u16) -> bool {
        let misc = bits | self.mode as u16 | if self.exact_ip { misc::EXACT_IP } else { 0 };
        record::append(sink, RecordKind::SAMPLE, misc, |sink| {
            for field in FIELDS {
                if attr.sample_type.contains(field) {
                    self.encode_field(field, sink, attr);
                }
            }
        })
    }

    #[inline(always)]
    fn encode_field(&self, field: SampleType, s: &mut Sink, attr: &EventAttr) {
        match field {
            SampleType::IDENTIFIER | SampleType::ID => s.u64(self.id),
            SampleType::IP => s.u64(self.ip),
            SampleType::TID => s.i32(self.pid).i32(self.tid),
            SampleType::TIME => s.u64(self.time),
            SampleType::ADDR => s.u64(self.addr),
            SampleType::STREAM_ID => s.u64(self.stream_id),
            SampleType::CPU => s.i32(self.cpu).u32(0),
            SampleType::PERIOD => s.u64(self.period),
            SampleType::READ => s.words(self.read.iter()),
            SampleType::CALLCHAIN => s
                .u64(self.callchain.len() as u64)
                .words(self.callchain.iter()),
            SampleType::RAW => {
                let padding = (self.raw.len() + 4).next_multiple_of(8) - 4 - self.raw.len();
                s.u32((self.raw.len() + padding) as u32)
                    .bytes(self.raw)
                    .bytes(&[0; 8][..padding])
            }
            SampleType::BRANCH_STACK => {
                let kinds = attr.branch_sample_type;
                s.u64(self.branches.len() as u64);
                if kinds.contains(BranchSampleType::HW_INDEX) {
                    s.u64(self.branches.hardware_index);
                }
                s.words(self.branches.entries.iter());
                if kinds.contains(BranchSampleType::COUNTERS) {
                    s.words(std::iter::repeat_n(0, self.branches.len()));
                }
                s
            }
            SampleType::REGS_USER => s
                .u64(self.user_registers.abi)
                .words(self.user_registers.values.iter()),
            SampleType::STACK_USER if self.user_stack.is_empty() => s.u64(0),
            SampleType::STACK_USER => {
                let filled = self.user_stack.len();
                let size = filled.next_multiple_of(8);
                s.u64(size as u64)
                    .bytes(self.user_stack)
                    .bytes(&[0; 8][..size - filled])
                    .u64(filled as u64)
            }
            SampleType::WEIGHT | SampleType::WEIGHT_STRUCT => s.u64(self.weight),
            SampleType::DATA_SRC => s.u64(self.data_source),
            SampleType::TRANSACTION => s.u64(self.transaction),
            SampleType::REGS_INTR => s
                .u64(self.interrupt_registers.abi)
                .words(self.interrupt_registers.values.iter()),
            SampleType::PHYS_ADDR => s.u64(self.physical_addr),
            SampleType::CGROUP => s.u64(self.cgroup),
            SampleType::DATA_PAGE_SIZE => s.u64(self.data_page_size),
            SampleType::CODE_PAGE_SIZE => s.u64(self.code_page_size),
            _ => s.counted(self.aux),
        };
    }
}
