//! Reading only the start of each large sample of a file, for a view that needs no more.
//!
//! Copying the stacks of `--call-graph dwarf` out of the page cache would be most of such a view's
//! time.

use std::fs::File;
use std::io::IoSliceMut;
use std::num::NonZero;
use std::os::unix::fs::FileExt;

use base::Endian;
use rustix::fs::{Advice, fadvise};
use rustix::io::{ReadWriteFlags, preadv2};

use super::sample_size::SampleSizes;
use crate::record::RecordHeader;
use crate::{Record, RecordKind};

/// Below this, one more system call costs more than the copy.
pub(super) const LARGE: usize = 4096;
/// What is read of a sample: enough to reach the length of its stack copy, after the registers and
/// a usual kernel call chain.
const START: usize = 640;
const SAMPLES_IN_A_CHUNK: usize = 256;
/// The kernel reads ahead only for a reader that leaves no gaps, so it is told to. It may take no
/// more than this in one call.
const ADVICE: u64 = 128 << 10;
const ADVISED_AHEAD: u64 = 4 << 20;

/// Hops from sample to sample in one file.
#[derive(Default)]
pub(super) struct Hopper {
    /// A read would have had to wait for the disk.
    needs_advice: bool,
    advised_to: u64,
}

impl Hopper {
    /// The shortened samples that start at `offset`, which is moved past them. It stops at anything
    /// else, and leaves errors and doubts to the plain read that follows.
    pub fn hop(
        &mut self,
        file: &File,
        offset: &mut u64,
        end: u64,
        endian: Endian,
        sizes: &SampleSizes,
    ) -> Vec<u8> {
        let mut start = [0; START];
        let mut shortened = Vec::new();
        for _ in 0..SAMPLES_IN_A_CHUNK {
            let left = end.saturating_sub(*offset);
            if left < LARGE as u64 || !self.read(file, &mut start, *offset) {
                break;
            }
            let Some(header) = RecordHeader::parse(&start, endian) else {
                break;
            };
            if header.kind != RecordKind::SAMPLE || header.size < LARGE || header.size as u64 > left
            {
                break;
            }
            let sample = Record::new(header, &start, endian);
            if !sizes.confirms(&sample, header.size) {
                break;
            }

            sample.append_fixed_part(&mut shortened);
            *offset += header.size as u64;
            if self.needs_advice {
                self.advise(file, *offset, end);
            }
        }
        shortened
    }

    /// Says whether it has filled `buffer`.
    fn read(&mut self, file: &File, buffer: &mut [u8], offset: u64) -> bool {
        if !self.needs_advice {
            let parts = &mut [IoSliceMut::new(buffer)];
            if preadv2(file, parts, offset, ReadWriteFlags::NOWAIT) == Ok(buffer.len()) {
                return true;
            }
            self.needs_advice = true;
        }
        file.read_exact_at(buffer, offset).is_ok()
    }

    fn advise(&mut self, file: &File, offset: u64, end: u64) {
        self.advised_to = self.advised_to.max(offset);
        while self.advised_to < end.min(offset + ADVISED_AHEAD) {
            let len = NonZero::new(ADVICE);
            _ = fadvise(file, self.advised_to, len, Advice::WillNeed);
            self.advised_to += ADVICE;
        }
    }
}
