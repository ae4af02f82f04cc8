//! A ring's memory as the kernel lays it out: one page of control words, then the data.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use super::{Memory, Ring};
use crate::EventFd;

const HEAD_OFFSET: usize = 1024;
const TAIL_OFFSET: usize = 1032;

pub struct Mapped {
    control: *mut u8,
    data_offset: usize,
    capacity: usize,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl Send for Mapped {}

impl Ring {
    /// `pages` is the size of the data area: a power of two.
    pub fn map(event: &EventFd, pages: usize) -> io::Result<Ring> {
        let data_offset = page_size();
        let capacity = pages
            .checked_mul(data_offset)
            .filter(|size| size.is_power_of_two());
        let capacity = capacity.ok_or(io::ErrorKind::InvalidInput)?;
        // Write access is what tells the kernel to respect the tail.
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no other mapping is disturbed.
        let control = unsafe {
            mmap(
                ptr::null_mut(),
                data_offset + capacity,
                access,
                MapFlags::SHARED,
                event.ring_memory(),
                0,
            )?
        };
        Ok(Ring::new(Mapped {
            control: control.cast(),
            data_offset,
            capacity,
        }))
    }
}

impl Mapped {
    pub(super) fn control_word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.data_offset);
        // SAFETY: the offset is aligned and inside the control page, which lives as long as
        // `self`.
        unsafe { AtomicU64::from_ptr(self.control.add(offset).cast()) }
    }
}

impl Memory for Mapped {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn load_head(&self, order: Ordering) -> u64 {
        self.control_word(HEAD_OFFSET).load(order)
    }

    fn store_tail(&self, tail: u64, order: Ordering) {
        self.control_word(TAIL_OFFSET).store(tail, order);
    }

    fn with_bytes<R>(&self, range: Range<usize>, read: impl FnOnce(&[u8]) -> R) -> R {
        assert!(range.start <= range.end && range.end <= self.capacity);
        // SAFETY: the range is inside the mapping. Only `Ring` can reach a `Mapped`, and it asks
        // for bytes between the tail and the head, which the kernel leaves alone.
        read(unsafe {
            std::slice::from_raw_parts(
                self.control.add(self.data_offset + range.start),
                range.len(),
            )
        })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        _ = unsafe { munmap(self.control.cast(), self.data_offset + self.capacity) };
    }
}
