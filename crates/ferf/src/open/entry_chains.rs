//! How a recording's call chains enter the kernel, by which a list of symbols without a build id is judged.

use std::path::Path;

use perfdata::sample::marker;
use perfdata::{ChunkSource, CpuMode, Reader, RecordKind, SamplePlan, SampleType};

/// Enough to judge a list of symbols by, and quick to read.
const SAMPLES_SEARCHED: usize = 20_000;

/// Reads the start of the file a second time. Any damage is reported by the first reader.
pub fn entry_chains(path: &Path) -> Option<Vec<Vec<u64>>> {
    let mut reader = Reader::open(path).ok()?;
    let events = &reader.header().clone().events;
    events
        .iter()
        .find(|event| event.attr.sample_type.contains(SampleType::CALLCHAIN))?;
    let plans: Vec<SamplePlan> = events
        .iter()
        .map(|event| SamplePlan::new(&event.attr, SampleType::CALLCHAIN))
        .collect();
    let (mut chains, mut searched) = (Vec::new(), 0);
    while searched < SAMPLES_SEARCHED
        && let Ok(Some(chunk)) = reader.next_chunk()
    {
        for (_, record) in chunk
            .records()
            .filter(|(_, record)| record.kind == RecordKind::SAMPLE)
        {
            searched += 1;
            let sample = events
                .index_of(&record)
                .and_then(|event| plans[event].decode(&record));
            let Some(sample) = sample.filter(|sample| sample.mode == CpuMode::Kernel) else {
                continue;
            };
            let words: Vec<u64> = sample.callchain.iter().collect();
            let user = words
                .iter()
                .position(|word| [marker::USER, marker::USER_DEFERRED].contains(word));
            if let Some([marker::KERNEL, frames @ ..]) = user.map(|user| &words[..user]) {
                chains.push(frames.iter().rev().copied().collect());
            }
        }
    }
    Some(chains)
}
