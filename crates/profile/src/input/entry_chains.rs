//! How a recording's call chains enter the kernel. A list of kernel symbols that has no build id
//! is judged by that.

use std::path::Path;

use perfdata::sample::marker;
use perfdata::{ChunkSource, CpuMode, Reader, RecordKind, Sample, SamplePlan, SampleType};

/// Enough to judge a list of symbols by, and quick to read.
const SAMPLES_SEARCHED: usize = 20_000;

/// Reads the start of the file a second time. Any damage is reported by the first reader.
pub(super) fn scan(path: &Path) -> Vec<Vec<u64>> {
    let Ok(mut reader) = Reader::open(path) else {
        return Vec::new();
    };
    let header = reader.header().clone();
    let events = &header.events;
    let has_chains = events.any_samples(SampleType::CALLCHAIN);
    if !has_chains {
        return Vec::new();
    }
    let plans: Vec<SamplePlan> = events
        .iter()
        .map(|event| SamplePlan::new(&event.attr, SampleType::CALLCHAIN))
        .collect();

    let mut chains = Vec::new();
    let mut searched = 0;
    while searched < SAMPLES_SEARCHED
        && let Ok(Some(chunk)) = reader.next_chunk()
    {
        for (_, record) in chunk.records() {
            if record.kind != RecordKind::SAMPLE {
                continue;
            }
            searched += 1;
            if let Some(event) = events.index_of(&record)
                && let Some(sample) = plans[event].decode(&record)
                && let Some(chain) = entry_chain(&sample)
            {
                chains.push(chain);
            }
        }
    }
    chains
}

/// The kernel's part of a chain that began in user space, from its outermost frame inward.
fn entry_chain(sample: &Sample) -> Option<Vec<u64>> {
    if sample.mode != CpuMode::Kernel {
        return None;
    }
    let words: Vec<u64> = sample.callchain.iter().collect();
    let user_part = words
        .iter()
        .position(|&word| word == marker::USER || word == marker::USER_DEFERRED)?;
    match &words[..user_part] {
        [marker::KERNEL, frames @ ..] => Some(frames.iter().rev().copied().collect()),
        _ => None,
    }
}
