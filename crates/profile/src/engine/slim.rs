//! Dropping the copies of the stack from samples, for a view that reads only their fixed fields.
//!
//! The copies are nearly all of such a recording. Without them, a buffer is read into again while it is still in the
//! processor's cache, and the backlog takes next to no memory.

use perfdata::{Body, Chunk, Header, Record, RecordKind, SampleType};

use super::Request;

/// The record's header, and every field that comes before those of varying length.
const FIXED_SIZE: u16 = 8 + 9 * 8;

pub(super) fn pays(header: &Header, request: &Request) -> bool {
    let any_has = |field| header.events.iter().any(|event| event.attr.sample_type.contains(field));
    request.fields.is_empty() && any_has(SampleType::STACK_USER)
}

/// A damaged chunk stays as it is, so that the offsets in messages are those of the file.
pub(super) fn slim(chunk: Chunk, header: &Header) -> Chunk {
    let is_sound = |record: &Record| match record.kind {
        RecordKind::SAMPLE => record.bytes.len() >= FIXED_SIZE.into() && header.events.index_of(record).is_some(),
        _ => Body::parse(record).is_some(),
    };
    if !chunk.records().all(|(_, record)| is_sound(&record)) {
        return chunk;
    }
    let mut kept = Vec::new();
    for (_, Record { kind, bytes, .. }) in chunk.records() {
        if kind == RecordKind::SAMPLE {
            kept.extend([&bytes[..6], &header.endian.u16_bytes(FIXED_SIZE), &bytes[8..FIXED_SIZE.into()]].concat());
        } else {
            kept.extend_from_slice(bytes);
        }
    }
    Chunk::new(kept, header.endian, chunk.offset)
}
