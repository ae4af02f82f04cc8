//! Dropping the copies of the stack from samples, for a view that reads only their fixed fields.
//!
//! The copies are nearly all of such a recording. Without them, a buffer is read into again while
//! it is still in the processor's cache, and the backlog takes next to no memory.

use perfdata::{Body, Chunk, Header, Record, RecordKind, SampleType};

use super::Request;

/// Whether the recording has stack copies, and the view reads nothing that would go with them.
pub(super) fn are_unused(header: &Header, request: &Request) -> bool {
    let has_copies = header.events.any_samples(SampleType::STACK_USER);
    has_copies && request.fields.is_empty() && !crate::wall::has_states(header)
}

/// A damaged chunk stays as it is, so that the offsets in messages are those of the file.
pub(super) fn drop_from(chunk: Chunk, header: &Header) -> Chunk {
    if !chunk.records().all(|(_, record)| is_sound(&record, header)) {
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

fn is_sound(record: &Record, header: &Header) -> bool {
    if record.kind == RecordKind::SAMPLE {
        record.bytes.len() >= Record::FIXED_SIZE && header.events.index_of(record).is_some()
    } else {
        Body::parse(record).is_some()
    }
}
