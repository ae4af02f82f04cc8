//! Samples, whose fields depend on their event's attribute.

use base::Endian;

use crate::record::{self, misc};
use crate::{
    BranchSampleType, CpuMode, Cursor, EventAttr, ReadFormat, Record, RecordKind, SampleType, Sink,
    Words,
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

/// A decoded sample. A field that its event does not carry is zero or empty; pid, tid and cpu are -1.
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
        let own = 1u64.checked_shl(bit).filter(|own| self.mask & own != 0)?;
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
        let (mut words, endian) = (self.entries.iter(), self.entries.endian());
        std::iter::from_fn(move || {
            let (from, to, flags) = (words.next()?, words.next()?, words.next()?);
            let field = |first: u32, width: u32| {
                let shift = if endian == Endian::Big {
                    64 - first - width
                } else {
                    first
                };
                flags >> shift & ((1 << width) - 1)
            };
            Some(Branch {
                from,
                to,
                mispredicted: field(0, 1) != 0,
                predicted: field(1, 1) != 0,
                in_transaction: field(2, 1) != 0,
                aborted: field(3, 1) != 0,
                cycles: field(4, 16) as u16,
                kind: field(20, 4) as u8,
                extended_kind: field(26, 4) as u8,
            })
        })
    }
}

/// The id and the value of each counter in a sample's `read` field. The id is 0 where the format has none.
pub fn read_values(read: Words<'_>, format: ReadFormat) -> impl Iterator<Item = (u64, u64)> {
    let (times, stride) = read_layout(format);
    let grouped = format.contains(ReadFormat::GROUP);
    let (first, id_distance) = if grouped {
        (1 + times, 1)
    } else {
        (0, 1 + times)
    };
    (first..read.len())
        .step_by(if grouped { stride } else { usize::MAX })
        .filter_map(move |at| {
            Some((
                if format.contains(ReadFormat::ID) {
                    read.get(at + id_distance)?
                } else {
                    0
                },
                read.get(at)?,
            ))
        })
}

/// The number of time words, and of words per counter.
fn read_layout(format: ReadFormat) -> (usize, usize) {
    let count = |flags: ReadFormat| (format & flags).bits().count_ones() as usize;
    (
        count(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING),
        1 + count(ReadFormat::ID | ReadFormat::LOST),
    )
}

/// The fields of varying length and those behind them, in the order in which a sample holds them.
const TAIL: [SampleType; 16] = [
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
    tail: Vec<SampleType>,
    /// The period of a sample that has none of its own.
    period: u64,
}

impl SamplePlan {
    pub fn new(attr: &EventAttr, wanted: SampleType) -> SamplePlan {
        let mut tail: Vec<SampleType> = TAIL
            .into_iter()
            .filter(|field| attr.sample_type.contains(*field))
            .collect();
        tail.truncate(
            tail.iter()
                .rposition(|field| wanted.contains(*field))
                .map_or(0, |last| last + 1),
        );
        SamplePlan {
            attr: attr.clone(),
            tail,
            period: attr.sample_period.max(1),
        }
    }

    pub fn decode<'a>(&self, record: &Record<'a>) -> Option<Sample<'a>> {
        let mut sample = Sample::default();
        self.decode_into(record, &mut sample).map(|()| sample)
    }

    /// Overwrites the fields of this plan, and no others. `None` where the record is too short for them.
    #[inline(always)]
    pub fn decode_into<'a>(&self, record: &Record<'a>, sample: &mut Sample<'a>) -> Option<()> {
        let mut c = Cursor::new(record.payload(), record.endian);
        let has = |field| self.attr.sample_type.contains(field);
        let word = |c: &mut Cursor, field, absent| if has(field) { c.u64() } else { Some(absent) };
        let pair = |c: &mut Cursor, field| {
            if has(field) {
                Some((c.i32()?, c.i32()?))
            } else {
                Some((-1, -1))
            }
        };
        sample.mode = record.mode();
        sample.exact_ip = record.misc & misc::EXACT_IP != 0;
        let identifier = word(&mut c, SampleType::IDENTIFIER, 0)?;
        sample.ip = word(&mut c, SampleType::IP, 0)?;
        (sample.pid, sample.tid) = pair(&mut c, SampleType::TID)?;
        sample.time = word(&mut c, SampleType::TIME, 0)?;
        sample.addr = word(&mut c, SampleType::ADDR, 0)?;
        sample.id = word(&mut c, SampleType::ID, identifier)?;
        sample.stream_id = word(&mut c, SampleType::STREAM_ID, 0)?;
        (sample.cpu, _) = pair(&mut c, SampleType::CPU)?;
        sample.period = word(&mut c, SampleType::PERIOD, self.period)?;
        for &field in &self.tail {
            if field == SampleType::CALLCHAIN {
                let count = c.u64()?;
                sample.callchain = c.words(count)?;
            } else {
                self.decode_rare(field, &mut c, sample)?;
            }
        }
        Some(())
    }

    fn decode_rare<'a>(
        &self,
        field: SampleType,
        c: &mut Cursor<'a>,
        sample: &mut Sample<'a>,
    ) -> Option<()> {
        let registers = |c: &mut Cursor<'a>, mask: u64| {
            let abi = c.u64()?;
            let mask = if abi == 0 { 0 } else { mask };
            Some(Registers {
                abi,
                mask,
                values: c.words(mask.count_ones().into())?,
            })
        };
        match field {
            SampleType::READ => {
                let (times, stride) = read_layout(self.attr.read_format);
                let grouped = self.attr.read_format.contains(ReadFormat::GROUP);
                let counters = if grouped { c.clone().u64()? } else { 1 };
                let leading = u64::from(grouped) + times as u64;
                sample.read =
                    c.words(counters.checked_mul(stride as u64)?.checked_add(leading)?)?;
            }
            SampleType::RAW => {
                let size = c.u32()?;
                sample.raw = c.bytes(size.into())?;
            }
            SampleType::BRANCH_STACK => {
                let has = |bit| self.attr.branch_sample_type.contains(bit);
                let count = c.u64()?;
                let hardware_index = if has(BranchSampleType::HW_INDEX) {
                    c.u64()?
                } else {
                    0
                };
                sample.branches = Branches {
                    hardware_index,
                    entries: c.words(count.checked_mul(3)?)?,
                };
                if has(BranchSampleType::COUNTERS) {
                    c.words(count)?;
                }
            }
            SampleType::REGS_USER => {
                sample.user_registers = registers(c, self.attr.sample_regs_user)?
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
                sample.interrupt_registers = registers(c, self.attr.sample_regs_intr)?
            }
            SampleType::PHYS_ADDR => sample.physical_addr = c.u64()?,
            SampleType::CGROUP => sample.cgroup = c.u64()?,
            SampleType::DATA_PAGE_SIZE => sample.data_page_size = c.u64()?,
            SampleType::CODE_PAGE_SIZE => sample.code_page_size = c.u64()?,
            _ => {
                let size = c.u64()?;
                sample.aux = c.bytes(size)?;
            }
        }
        Some(())
    }
}

impl Sample<'_> {
    /// The cookie, where the user part of the call chain comes in a later record.
    pub fn deferred_cookie(&self) -> Option<u64> {
        let mut last = self.callchain.iter().rev();
        last.next()
            .filter(|_| last.next() == Some(marker::USER_DEFERRED))
    }

    /// Appends the fields that `attr` names. `false` where they take over 64 KiB.
    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr) -> bool {
        let misc = self.mode as u16 | if self.exact_ip { misc::EXACT_IP } else { 0 };
        let head = [
            SampleType::IDENTIFIER,
            SampleType::IP,
            SampleType::TID,
            SampleType::TIME,
            SampleType::ADDR,
            SampleType::ID,
            SampleType::STREAM_ID,
            SampleType::CPU,
            SampleType::PERIOD,
        ];
        record::append(sink, RecordKind::SAMPLE, misc, |sink| {
            for field in head
                .into_iter()
                .chain(TAIL)
                .filter(|field| attr.sample_type.contains(*field))
            {
                self.encode_field(field, sink, attr);
            }
        })
    }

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
                let has = |bit| attr.branch_sample_type.contains(bit);
                s.u64(self.branches.len() as u64)
                    .words(has(BranchSampleType::HW_INDEX).then_some(self.branches.hardware_index))
                    .words(self.branches.entries.iter())
                    .words(
                        self.branches
                            .iter()
                            .filter(|_| has(BranchSampleType::COUNTERS))
                            .map(|_| 0),
                    )
            }
            SampleType::REGS_USER => s
                .u64(self.user_registers.abi)
                .words(self.user_registers.values.iter()),
            SampleType::STACK_USER if self.user_stack.is_empty() => s.u64(0),
            SampleType::STACK_USER => {
                let (filled, size) = (
                    self.user_stack.len(),
                    self.user_stack.len().next_multiple_of(8),
                );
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
            _ => s.u64(self.aux.len() as u64).bytes(self.aux),
        };
    }
}
