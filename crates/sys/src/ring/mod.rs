//! The ring buffer through which the kernel hands over records.
//!
//! The kernel writes records and then publishes `head`; the reader uses them and then publishes
//! `tail`. The protocol is written against `Memory`, so that the model checker runs the very code
//! that runs on the kernel's pages.

mod mapped;
#[cfg(test)]
mod model;
mod trace;

use std::ops::Range;
use std::sync::atomic::Ordering;

pub use mapped::Mapped;
pub use trace::{TimeConversion, TraceRing};

const HEADER_LEN: usize = 8;

/// What the two sides of a ring share.
pub trait Memory {
    /// The size of the data area: a power of two.
    fn capacity(&self) -> usize;
    fn load_head(&self, order: Ordering) -> u64;
    fn store_tail(&self, tail: u64, order: Ordering);
    /// Lends bytes that lie between the tail and the head.
    fn with_bytes<R>(&self, range: Range<usize>, read: impl FnOnce(&[u8]) -> R) -> R;
}

pub struct Ring<M = Mapped> {
    memory: M,
    tail: u64,
    /// The record that runs over the end of the data area, in one piece.
    joined: Vec<u8>,
}

impl<M: Memory> Ring<M> {
    fn new(memory: M) -> Ring<M> {
        Ring {
            memory,
            tail: 0,
            joined: Vec::new(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.memory.capacity()
    }

    /// Passes on all that is waiting, in order, as at most three runs of whole records.
    pub fn drain<E>(&mut self, mut sink: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        // Acquire: no byte of a record may be read before the head that announces it.
        let head = self.memory.load_head(Ordering::Acquire);
        if head == self.tail {
            return Ok(());
        }
        let capacity = self.memory.capacity();
        let start = self.tail as usize & (capacity - 1);
        let end = start + (head.wrapping_sub(self.tail) as usize).min(capacity);
        if end <= capacity {
            self.memory.with_bytes(start..end, &mut sink)?;
        } else {
            self.drain_around_the_end(start, end - capacity, &mut sink)?;
        }
        self.tail = head;
        // Release: every read must be over before the kernel may overwrite those bytes.
        self.memory.store_tail(head, Ordering::Release);
        Ok(())
    }

    fn drain_around_the_end<E>(
        &mut self,
        start: usize,
        end: usize,
        sink: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Ring { memory, joined, .. } = self;
        joined.clear();
        memory.with_bytes(start..memory.capacity(), |bytes| {
            let (whole, cut) = bytes.split_at(whole_records_len(bytes));
            joined.extend_from_slice(cut);
            if whole.is_empty() {
                Ok(())
            } else {
                sink(whole)
            }
        })?;
        memory.with_bytes(0..end, |bytes| {
            // Records are multiples of eight bytes, so a header is never cut.
            let missing = record_len(joined).map_or(0, |len| len.saturating_sub(joined.len()));
            let (remainder, whole) = bytes.split_at(missing.min(bytes.len()));
            joined.extend_from_slice(remainder);
            for run in [&joined[..], whole] {
                if !run.is_empty() {
                    sink(run)?;
                }
            }
            Ok(())
        })
    }
}

fn record_len(bytes: &[u8]) -> Option<usize> {
    let header: &[u8; HEADER_LEN] = bytes.first_chunk()?;
    Some(usize::from(u16::from_ne_bytes([header[6], header[7]])).max(HEADER_LEN))
}

fn whole_records_len(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    while let Some(after) = record_len(rest).and_then(|len| rest.get(len..)) {
        rest = after;
    }
    bytes.len() - rest.len()
}
