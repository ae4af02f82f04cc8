//! The losses that the kernel has counted and has not reported by the end.

use std::io;

use perfdata::{AttrFlags, Body, ReadFormat, SampleId};

use super::Sampler;
use crate::Result;
use crate::error::IoContext;
use crate::event::Grouping;
use crate::open::OpenEvent;
use crate::synthesize::Stream;

impl Sampler {
    /// The kernel reports a loss with its next record, which after `disable` never comes.
    pub(super) fn describe_last_losses(&mut self) -> Result<Vec<u8>> {
        let all = count_lost(&self.opened).context(|| "cannot read the events' losses".into())?;
        let count = all.saturating_sub(self.tally.lost);
        if count == 0 {
            return Ok(Vec::new());
        }
        let id = self.events[0].ids[0];

        // At high rates a kernel may count samples as lost though the ring had room for them.
        let body = if self.source.was_full() {
            self.tally.lost += count;
            Body::Lost { id, count }
        } else {
            self.tally.dropped += count;
            Body::LostSamples { count }
        };
        let sample_id = SampleId {
            time: self.tally.newest,
            id,
            ..SampleId::default()
        };
        let mut stream = Stream::new(&self.events[0].attr, AttrFlags::empty());
        stream.push_with(&body, sample_id);
        Ok(stream.records)
    }
}

/// All the records that the kernel has counted as lost, where it keeps such a count.
fn count_lost(opened: &[OpenEvent]) -> io::Result<u64> {
    let mut lost = 0;
    for open in opened {
        let format = open.event.attr.read_format;
        let is_read_with_leader =
            format.contains(ReadFormat::GROUP) && open.event.grouping == Grouping::Member;
        if !format.contains(ReadFormat::LOST) || is_read_with_leader {
            continue;
        }
        for counter in &open.counters {
            lost += lost_records(&counter.fd.read(3 + 3 * opened.len())?, format);
        }
    }
    Ok(lost)
}

/// Each value that `read` gives is followed by its id and its losses.
fn lost_records(words: &[u64], format: ReadFormat) -> u64 {
    if !format.contains(ReadFormat::GROUP) {
        return words.last().copied().unwrap_or(0);
    }
    words
        .rchunks_exact(3)
        .take(words.first().copied().unwrap_or(0) as usize)
        .map(|value| value[2])
        .sum()
}
