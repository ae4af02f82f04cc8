//! The AUX area: a second ring beside an event's records, into which hardware writes its trace.
#![allow(unsafe_code)]

use std::io;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use super::Ring;
use crate::EventFd;

/// Offsets in `struct perf_event_mmap_page`.
const LOCK: usize = 8;
const CAPABILITIES: usize = 40;
const TIME_SHIFT_AND_MULT: usize = 48;
const TIME_ZERO: usize = 64;
const TIME_CYCLES: usize = 80;
const TIME_MASK: usize = 88;
const AUX_HEAD: usize = 1056;
const AUX_TAIL: usize = 1064;
const AUX_OFFSET: usize = 1072;
const AUX_SIZE: usize = 1080;

/// How the ticks in a trace become the nanoseconds of records: `zero + (ticks * multiplier >> shift)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeConversion {
    pub shift: u16,
    pub multiplier: u32,
    pub zero: u64,
    /// For a counter of fewer than 64 bits: a recent value, and the mask of its bits.
    pub short: Option<(u64, u64)>,
}

pub struct TraceRing {
    /// The event's records, which say what lies where in the trace.
    pub records: Ring,
    trace: *const u8,
    capacity: usize,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl Send for TraceRing {}

impl TraceRing {
    /// Both sizes are in pages, and powers of two. A ring that `overwrites` never stops the
    /// hardware, and keeps the latest trace.
    pub fn map(
        event: &EventFd,
        record_pages: usize,
        trace_pages: usize,
        overwrites: bool,
    ) -> io::Result<TraceRing> {
        let records = Ring::map(event, record_pages)?;
        let offset = (page_size() + records.capacity()) as u64;
        let capacity = trace_pages
            .checked_mul(page_size())
            .filter(|size| size.is_power_of_two());
        let capacity = capacity.ok_or(io::ErrorKind::InvalidInput)?;
        let word = |offset| records.memory.control_word(offset);
        word(AUX_OFFSET).store(offset, Ordering::Relaxed);
        word(AUX_SIZE).store(capacity as u64, Ordering::Relaxed);

        // Write access is what tells the kernel to respect the tail.
        let mut access = ProtFlags::READ;
        access.set(ProtFlags::WRITE, !overwrites);
        let memory = event.ring_memory();
        // SAFETY: the kernel chooses the address, so no other mapping is disturbed.
        let trace = unsafe {
            mmap(
                ptr::null_mut(),
                capacity,
                access,
                MapFlags::SHARED,
                memory,
                offset,
            )?
        };
        let ring = TraceRing {
            records,
            trace: trace.cast(),
            capacity,
        };
        event.note_trace_ring(overwrites)?;
        Ok(ring)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        self.records.memory.control_word(offset)
    }

    /// In bytes.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Where the trace ends. It counts all bytes ever written, but some hardware gives only a place
    /// in a ring that is overwritten.
    pub fn head(&self) -> u64 {
        // Acquire: no byte may be read before the head that announces it.
        self.word(AUX_HEAD).load(Ordering::Acquire)
    }

    /// Lets the hardware write over all that lies before `tail`.
    pub fn release(&mut self, tail: u64) {
        // Release: every read must be over before that.
        self.word(AUX_TAIL).store(tail, Ordering::Release);
    }

    /// Appends the `len` bytes that end at `end`. In a ring that is overwritten, they are whole only
    /// while the event is disabled.
    pub fn copy(&self, end: u64, len: usize, to: &mut Vec<u8>) {
        let len = len.min(self.capacity);
        let start = end.wrapping_sub(len as u64) as usize & (self.capacity - 1);
        let first = len.min(self.capacity - start);
        let old_len = to.len();
        to.reserve(len);
        // SAFETY: both runs lie inside the mapping, and together fill the room that was reserved.
        // No reference is made to memory that hardware may be writing.
        unsafe {
            let target = to.as_mut_ptr().add(old_len);
            ptr::copy_nonoverlapping(self.trace.add(start), target, first);
            ptr::copy_nonoverlapping(self.trace, target.add(first), len - first);
            to.set_len(old_len + len);
        }
    }

    /// `None` where the kernel does not take its time from the trace's clock.
    pub fn time_conversion(&self) -> Option<TimeConversion> {
        const HAS_TIME_ZERO: u32 = 4;
        const HAS_SHORT_TIME: u32 = 5;
        let load = |offset| self.word(offset).load(Ordering::Relaxed);
        // The kernel changes the lock before and after it writes.
        for _ in 0..10_000 {
            let lock = self.word(LOCK).load(Ordering::Acquire);
            let mut capabilities = load(CAPABILITIES);
            if cfg!(target_endian = "big") {
                capabilities = capabilities.reverse_bits();
            }
            let [_, _, a, b, c, d, e, f] = load(TIME_SHIFT_AND_MULT).to_ne_bytes();
            let is_short = capabilities >> HAS_SHORT_TIME & 1 == 1;
            let conversion = TimeConversion {
                shift: u16::from_ne_bytes([a, b]),
                multiplier: u32::from_ne_bytes([c, d, e, f]),
                zero: load(TIME_ZERO),
                short: is_short.then(|| (load(TIME_CYCLES), load(TIME_MASK))),
            };
            fence(Ordering::Acquire);

            let [a, b, c, d, ..] = lock.to_ne_bytes();
            if load(LOCK) == lock && u32::from_ne_bytes([a, b, c, d]).is_multiple_of(2) {
                let is_known = capabilities >> HAS_TIME_ZERO & 1 == 1 && conversion.multiplier != 0;
                return is_known.then_some(conversion);
            }
        }
        None
    }
}

impl TimeConversion {
    /// The ticks at a record's time.
    pub fn ticks_at(&self, time: u64) -> u64 {
        let since_zero = u128::from(time.wrapping_sub(self.zero));
        ((since_zero << (self.shift & 63)) / u128::from(self.multiplier.max(1))) as u64
    }
}

impl Drop for TraceRing {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it.
        _ = unsafe { munmap(self.trace.cast_mut().cast(), self.capacity) };
    }
}
