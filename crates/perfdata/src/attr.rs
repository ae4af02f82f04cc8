//! `struct perf_event_attr`: what an event counts, and which fields its samples carry.

use base::Endian;
use bitflags::bitflags;

pub const TYPE_HARDWARE: u32 = 0;
pub const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;
pub const TYPE_HW_CACHE: u32 = 3;
pub const TYPE_RAW: u32 = 4;
pub const TYPE_BREAKPOINT: u32 = 5;
/// Not the kernel's: perf gives it to events of hardware trace that have a payload and no counter.
pub const TYPE_SYNTHESIZED: u32 = 1 << 31;

pub const SW_CPU_CLOCK: u64 = 0;
pub const SW_TASK_CLOCK: u64 = 1;
pub const SW_CONTEXT_SWITCHES: u64 = 3;
pub const SW_DUMMY: u64 = 9;
pub const SW_BPF_OUTPUT: u64 = 10;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SampleType: u64 {
        const IP = 1 << 0;
        const TID = 1 << 1;
        const TIME = 1 << 2;
        const ADDR = 1 << 3;
        const READ = 1 << 4;
        const CALLCHAIN = 1 << 5;
        const ID = 1 << 6;
        const CPU = 1 << 7;
        const PERIOD = 1 << 8;
        const STREAM_ID = 1 << 9;
        const RAW = 1 << 10;
        const BRANCH_STACK = 1 << 11;
        const REGS_USER = 1 << 12;
        const STACK_USER = 1 << 13;
        const WEIGHT = 1 << 14;
        const DATA_SRC = 1 << 15;
        const IDENTIFIER = 1 << 16;
        const TRANSACTION = 1 << 17;
        const REGS_INTR = 1 << 18;
        const PHYS_ADDR = 1 << 19;
        const AUX = 1 << 20;
        const CGROUP = 1 << 21;
        const DATA_PAGE_SIZE = 1 << 22;
        const CODE_PAGE_SIZE = 1 << 23;
        const WEIGHT_STRUCT = 1 << 24;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ReadFormat: u64 {
        const TOTAL_TIME_ENABLED = 1 << 0;
        const TOTAL_TIME_RUNNING = 1 << 1;
        const ID = 1 << 2;
        const GROUP = 1 << 3;
        const LOST = 1 << 4;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct BranchSampleType: u64 {
        const USER = 1 << 0;
        const KERNEL = 1 << 1;
        const HV = 1 << 2;
        const ANY = 1 << 3;
        const ANY_CALL = 1 << 4;
        const ANY_RETURN = 1 << 5;
        const IND_CALL = 1 << 6;
        const ABORT_TX = 1 << 7;
        const IN_TX = 1 << 8;
        const NO_TX = 1 << 9;
        const COND = 1 << 10;
        const CALL_STACK = 1 << 11;
        const IND_JUMP = 1 << 12;
        const CALL = 1 << 13;
        const NO_FLAGS = 1 << 14;
        const NO_CYCLES = 1 << 15;
        const TYPE_SAVE = 1 << 16;
        const HW_INDEX = 1 << 17;
        const PRIV_SAVE = 1 << 18;
        const COUNTERS = 1 << 19;
    }

    /// The attribute's one-bit fields, numbered as on a little-endian machine.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct AttrFlags: u64 {
        const DISABLED = 1 << 0;
        const INHERIT = 1 << 1;
        const PINNED = 1 << 2;
        const EXCLUSIVE = 1 << 3;
        const EXCLUDE_USER = 1 << 4;
        const EXCLUDE_KERNEL = 1 << 5;
        const EXCLUDE_HV = 1 << 6;
        const EXCLUDE_IDLE = 1 << 7;
        const MMAP = 1 << 8;
        const COMM = 1 << 9;
        const FREQ = 1 << 10;
        const INHERIT_STAT = 1 << 11;
        const ENABLE_ON_EXEC = 1 << 12;
        const TASK = 1 << 13;
        const WATERMARK = 1 << 14;
        const MMAP_DATA = 1 << 17;
        const SAMPLE_ID_ALL = 1 << 18;
        const EXCLUDE_HOST = 1 << 19;
        const EXCLUDE_GUEST = 1 << 20;
        const EXCLUDE_CALLCHAIN_KERNEL = 1 << 21;
        const EXCLUDE_CALLCHAIN_USER = 1 << 22;
        const MMAP2 = 1 << 23;
        const COMM_EXEC = 1 << 24;
        const USE_CLOCKID = 1 << 25;
        const CONTEXT_SWITCH = 1 << 26;
        const WRITE_BACKWARD = 1 << 27;
        const NAMESPACES = 1 << 28;
        const KSYMBOL = 1 << 29;
        const BPF_EVENT = 1 << 30;
        const AUX_OUTPUT = 1 << 31;
        const CGROUP = 1 << 32;
        const TEXT_POKE = 1 << 33;
        const BUILD_ID = 1 << 34;
        const INHERIT_THREAD = 1 << 35;
        const REMOVE_ON_EXEC = 1 << 36;
        const SIGTRAP = 1 << 37;
        const DEFER_CALLCHAIN = 1 << 38;
        const DEFER_OUTPUT = 1 << 39;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventAttr {
    /// The kernel's `type`: one of the `TYPE_` constants, or a PMU's number from sysfs.
    pub kind: u32,
    pub config: u64,
    /// A frequency where `AttrFlags::FREQ` is set.
    pub sample_period: u64,
    pub sample_type: SampleType,
    pub read_format: ReadFormat,
    pub flags: AttrFlags,
    pub precise_ip: u8,
    /// A number of bytes where `AttrFlags::WATERMARK` is set.
    pub wakeup_events: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: BranchSampleType,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

/// The sizes that the structure has had.
const SIZES: [usize; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, 144];
const LARGEST: usize = SIZES[SIZES.len() - 1];
const PRECISE_SHIFT: u32 = 15;

impl EventAttr {
    pub const SMALLEST_SIZE: usize = SIZES[0];

    /// Fields that `bytes` is too short for are zero, as in the kernel.
    pub fn parse(bytes: &[u8], endian: Endian) -> EventAttr {
        let u32_at = |offset| endian.u32_at(bytes, offset).unwrap_or(0);
        let u64_at = |offset| endian.u64_at(bytes, offset).unwrap_or(0);
        let bits = mirror_bit_fields(u64_at(40), endian);
        EventAttr {
            kind: u32_at(0),
            config: u64_at(8),
            sample_period: u64_at(16),
            sample_type: SampleType::from_bits_retain(u64_at(24)),
            read_format: ReadFormat::from_bits_retain(u64_at(32)),
            flags: AttrFlags::from_bits_retain(bits & !(3 << PRECISE_SHIFT)),
            precise_ip: (bits >> PRECISE_SHIFT & 3) as u8,
            wakeup_events: u32_at(48),
            bp_type: u32_at(52),
            config1: u64_at(56),
            config2: u64_at(64),
            branch_sample_type: BranchSampleType::from_bits_retain(u64_at(72)),
            sample_regs_user: u64_at(80),
            sample_stack_user: u32_at(88),
            clockid: u32_at(92) as i32,
            sample_regs_intr: u64_at(96),
            aux_watermark: u32_at(104),
            sample_max_stack: endian.u16_at(bytes, 108).unwrap_or(0),
            aux_sample_size: u32_at(112),
            aux_action: u32_at(116),
            sig_data: u64_at(120),
            config3: u64_at(128),
            config4: u64_at(136),
        }
    }

    /// The smallest size that holds the fields in use. Old kernels and old perf refuse a size that
    /// they do not know.
    pub fn size(&self) -> usize {
        let bytes = self.encode(LARGEST, Endian::Little);
        SIZES
            .into_iter()
            .find(|&size| bytes[size..].iter().all(|&byte| byte == 0))
            .unwrap_or(LARGEST)
    }

    /// The structure in `size` bytes, which is at least `self.size()`. The kernel takes it in
    /// native byte order.
    pub fn encode(&self, size: usize, endian: Endian) -> Vec<u8> {
        let bits = mirror_bit_fields(
            self.flags.bits() | u64::from(self.precise_ip & 3) << PRECISE_SHIFT,
            endian,
        );
        let mut bytes = vec![0; LARGEST.max(size)];
        let words = [
            (8, self.config),
            (16, self.sample_period),
            (24, self.sample_type.bits()),
            (32, self.read_format.bits()),
            (40, bits),
            (56, self.config1),
            (64, self.config2),
            (72, self.branch_sample_type.bits()),
            (80, self.sample_regs_user),
            (96, self.sample_regs_intr),
            (120, self.sig_data),
            (128, self.config3),
            (136, self.config4),
        ];
        for (offset, value) in words {
            bytes[offset..offset + 8].copy_from_slice(&endian.u64_bytes(value));
        }
        let half_words = [
            (0, self.kind),
            (4, size as u32),
            (48, self.wakeup_events),
            (52, self.bp_type),
            (88, self.sample_stack_user),
            (92, self.clockid as u32),
            (104, self.aux_watermark),
            (112, self.aux_sample_size),
            (116, self.aux_action),
        ];
        for (offset, value) in half_words {
            bytes[offset..offset + 4].copy_from_slice(&endian.u32_bytes(value));
        }
        bytes[108..110].copy_from_slice(&endian.u16_bytes(self.sample_max_stack));
        bytes.truncate(size);
        bytes
    }

    /// Whether the user part of the call chains was unwound while recording. ferf marks that by
    /// leaving the size of the stack copy in an attribute whose samples hold no copy.
    #[inline]
    pub fn has_unwound_chains(&self) -> bool {
        self.sample_stack_user != 0 && !self.sample_type.contains(SampleType::STACK_USER)
    }

    /// For a clock that samples only user code: the nanoseconds between its samples.
    pub fn user_clock_period(&self) -> Option<u64> {
        let is_clock =
            self.kind == TYPE_SOFTWARE && matches!(self.config, SW_CPU_CLOCK | SW_TASK_CLOCK);
        if !is_clock || !self.flags.contains(AttrFlags::EXCLUDE_KERNEL) {
            return None;
        }
        if self.flags.contains(AttrFlags::FREQ) {
            return 1_000_000_000u64.checked_div(self.sample_period);
        }
        Some(self.sample_period)
    }

    /// The event that only carries mmap, comm and similar records.
    pub fn is_dummy(&self) -> bool {
        self.kind == TYPE_SOFTWARE && self.config == SW_DUMMY
    }
}

/// Big-endian compilers fill a bit field from the top, though the two bits of `precise_ip` keep
/// their order.
fn mirror_bit_fields(bits: u64, endian: Endian) -> u64 {
    if endian == Endian::Little {
        return bits;
    }
    // Swapping the pair at both of its places makes this function its own inverse. Bits 47 and 48
    // are unused.
    let mirrored = swap_pair(bits.reverse_bits(), PRECISE_SHIFT);
    swap_pair(mirrored, 62 - PRECISE_SHIFT)
}

/// Swaps the bit `low` with the one above it.
fn swap_pair(bits: u64, low: u32) -> u64 {
    match (bits >> low) & 3 {
        0b01 | 0b10 => bits ^ (3 << low),
        _ => bits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_grows_with_the_fields_in_use() {
        assert_eq!(EventAttr::default().size(), 64);
        assert_eq!(
            EventAttr {
                sample_stack_user: 8192,
                ..EventAttr::default()
            }
            .size(),
            96
        );
        assert_eq!(
            EventAttr {
                config3: 1,
                ..EventAttr::default()
            }
            .size(),
            136
        );
    }

    #[test]
    fn big_endian_bit_fields_start_at_the_top() {
        let attr = EventAttr {
            flags: AttrFlags::DISABLED | AttrFlags::MMAP,
            precise_ip: 2,
            ..EventAttr::default()
        };
        let bytes = attr.encode(64, Endian::Big);
        assert_eq!(bytes[40..48], [0x80, 0x81, 0, 0, 0, 0, 0, 0]);
        assert_eq!(EventAttr::parse(&bytes, Endian::Big), attr);
    }
}
