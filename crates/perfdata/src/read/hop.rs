//! Reading only the start of each large sample of a file, for a view that needs no more.
//!
//! Copying the stacks of `--call-graph dwarf` out of the page cache would be most of such a view's time.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use crate::record::parse_header;
use crate::{Header, Record, RecordKind};

/// Below this, one more system call costs more than the copy.
pub(super) const LARGE: usize = 4096;
const SAMPLES_IN_A_CHUNK: usize = 256;
/// The kernel reads ahead only for a reader that leaves no gaps, so it is told to. It may take no more in one call.
const ADVICE: u64 = 128 << 10;
const ADVISED_AHEAD: u64 = 4 << 20;

pub(super) struct Hopper {
    header: Arc<Header>,
    advised_to: u64,
}

impl Hopper {
    pub fn new(header: Arc<Header>) -> Hopper {
        Hopper {
            header,
            advised_to: 0,
        }
    }

    /// The shortened samples that start at `offset`, which is moved behind them. It stops at anything else, and leaves
    /// errors to the plain read that follows.
    pub fn hop(&mut self, file: &File, offset: &mut u64, end: u64) -> Vec<u8> {
        let Header { endian, events, .. } = &*self.header;
        let (mut start, mut shortened) = ([0; Record::FIXED_SIZE], Vec::new());
        for _ in 0..SAMPLES_IN_A_CHUNK {
            if end.saturating_sub(*offset) < LARGE as u64
                || file.read_exact_at(&mut start, *offset).is_err()
            {
                break;
            }
            let Some((RecordKind::SAMPLE, misc, size @ LARGE..)) = parse_header(&start, *endian)
            else {
                break;
            };
            let record = Record {
                kind: RecordKind::SAMPLE,
                misc,
                bytes: &start,
                endian: *endian,
            };
            if size as u64 > end - *offset || events.index_of(&record).is_none() {
                break;
            }
            record.append_fixed_part(&mut shortened);
            *offset += size as u64;
            self.advised_to = self.advised_to.max(*offset);
            while self.advised_to < end.min(*offset + ADVISED_AHEAD) {
                _ = fadvise(
                    file,
                    self.advised_to,
                    NonZero::new(ADVICE),
                    Advice::WillNeed,
                );
                self.advised_to += ADVICE;
            }
        }
        shortened
    }
}
