//! Whether the frame-pointer chains at the start of a recording reach the start of their threads.

use base::{Diagnostic, Endian};
use perfdata::sample::marker;
use perfdata::{
    Chunk, ChunkSource, Events, RecordKind, Records, SamplePlan, SampleType, Sink, Words,
};
use profile::{Request, Resolver, Session, Summary, Visit, Visitor};
use record::recording::ChainVerdict;

use crate::{Error, this_machine};

/// With fewer user stacks than this, there is no verdict yet.
const ENOUGH_STACKS: u64 = 50;

/// `records` are the first of a recording that still goes on.
pub fn judge_chains(events: &Events, records: &[u8]) -> ChainVerdict {
    // The check only gives advice. A recording that the engine cannot read says so at its end.
    let Ok(summary) = follow_stacks(events, user_side(events, records)) else {
        return ChainVerdict::Sound;
    };
    let stacks = summary.frame_pointer_stacks();
    if stacks.all < ENOUGH_STACKS {
        return ChainVerdict::Undecided;
    }
    if stacks.broken * 2 <= stacks.all {
        return ChainVerdict::Sound;
    }
    let message = format!(
        "most user stacks are breaking ({} of the first {}): no frame pointers in {}",
        stacks.broken, stacks.all, stacks.culprits
    );
    let remedy = "record with --call-graph auto, which needs none";
    ChainVerdict::MostlyBroken(Diagnostic::warning(message).with_remedy(remedy))
}

/// The records without the kernel's maps and frames, whose symbols would take long to read.
fn user_side(events: &Events, records: &[u8]) -> Vec<u8> {
    let plans: Vec<SamplePlan> = events
        .iter()
        .map(|event| SamplePlan::new(&event.attr, SampleType::all()))
        .collect();
    let mut kept = Vec::new();
    let mut chain = Vec::new();
    for (_, record) in Records::new(records, Endian::NATIVE) {
        if record.kind != RecordKind::SAMPLE {
            if !record.mode().is_kernel() {
                kept.extend_from_slice(record.bytes);
            }
            continue;
        }
        let Some(event) = events.index_of(&record) else {
            continue;
        };
        let Some(mut sample) = plans[event].decode(&record) else {
            continue;
        };

        chain.clear();
        let user_part = sample
            .callchain
            .iter()
            .skip_while(|&word| word != marker::USER);
        Sink::new(&mut chain, Endian::NATIVE).words(user_part);
        sample.callchain = Words::new(&chain, Endian::NATIVE);
        sample.encode(
            &mut Sink::new(&mut kept, Endian::NATIVE),
            &events[event].attr,
        );
    }
    kept
}

fn follow_stacks(events: &Events, records: Vec<u8>) -> Result<Summary, Error> {
    let header = this_machine::bare_header(events);
    let symbolizer = this_machine::symbolizer(&header, symbols::Options::default())?;
    let source = Box::new(OneChunk(Some(records)));
    let session = Session::new(
        "the first samples".into(),
        header.into(),
        source,
        symbolizer,
    );
    let request = Request {
        fields: Resolver::STACK_FIELDS,
        workers: Some(std::num::NonZero::<usize>::MIN),
        ..Request::default()
    };
    let (_, summary) = session.run(&request, || FollowStacks)?;
    Ok(summary)
}

struct OneChunk(Option<Vec<u8>>);

impl ChunkSource for OneChunk {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, perfdata::Error> {
        Ok(self
            .0
            .take()
            .map(|records| Chunk::new(records, Endian::NATIVE, 0)))
    }
}

/// The resolver counts how each stack ends.
struct FollowStacks;

impl Visitor for FollowStacks {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        resolver.stack(visit.sample, usize::MAX, |_, _| ());
    }
}
