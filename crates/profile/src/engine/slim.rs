//! Dropping the copies of the stack from samples, for a view that reads only their fixed fields.
//!
//! The copies are nearly all of such a recording. Without them, a buffer is read into again while it is still in the
//! processor's cache, and the backlog takes next to no memory.

use perfdata::{Body, Chunk, Header, Record, RecordKind, SampleType};

use super::Request;

pub(super) fn pays(header: &Header, request: &Request) -> bool {
    let any_has = |field| {
        header
            .events
            .iter()
            .any(|event| event.attr.sample_type.contains(field))
    };
    request.fields.is_empty() && any_has(SampleType::STACK_USER)
}

/// A damaged chunk stays as it is, so that the offsets in messages are those of the file.
pub(super) fn slim(chunk: Chunk, header: &Header) -> Chunk {
    let is_sound = |record: &Record| match record.kind {
        RecordKind::SAMPLE => {
            record.bytes.len() >= Record::FIXED_SIZE && header.events.index_of(record).is_some()
        }
        _ => Body::parse(record).is_some(),
    };
    if !chunk.records().all(|(_, record)| is_sound(&record)) {
        return chunk;
    }
    let mut kept = Vec::new();
    for (_, record) in chunk.records() {
        if record.kind == RecordKind::SAMPLE {
            record.append_fixed_part(&mut kept);
        } else {
            kept.extend_from_slice(record.bytes);
        }
    }
    Chunk::new(kept, header.endian, chunk.offset)
}
