//! The bytes that describe a recording, in the file form and in the pipe form.

use std::io;

use crate::read::header::{FILE_HEADER_SIZE, NAME_UPDATE};
use crate::read::input::{MAGIC, PIPE_HEADER_SIZE};
use crate::record::append;
use crate::{Event, EventAttr, Features, RecordKind, Sink, features};

/// One size for all events.
fn attr_size(events: &[Event]) -> usize {
    events
        .iter()
        .map(|event| event.attr.size())
        .max()
        .unwrap_or(0)
        .max(EventAttr::SMALLEST_SIZE)
}

/// Sets the sections that follow from the events: their names and their groups.
pub(super) fn describe_events(events: &[Event], features: &mut Features) {
    let size = attr_size(events);
    features.build(features::EVENT_DESC, |sink| {
        sink.u32(events.len() as u32).u32(size as u32);
        for event in events {
            let attr = event.attr.encode(size, sink.endian);
            sink.bytes(&attr)
                .u32(event.ids.len() as u32)
                .string(&event.name)
                .words(event.ids.iter().copied());
        }
    });
    let groups: Vec<_> = events
        .iter()
        .enumerate()
        .filter_map(|(leader, event)| Some((leader, event.group.as_ref()?)))
        .collect();
    features.remove(features::GROUP_DESC);
    if !groups.is_empty() {
        features.build(features::GROUP_DESC, |sink| {
            sink.u32(groups.len() as u32);
            for (leader, (name, size)) in groups {
                sink.string(if name.is_empty() {
                    b"{anon_group}"
                } else {
                    name
                })
                .u32(leader as u32)
                .u32(*size as u32);
            }
        });
    }
}

/// Everything before the records. Its length does not depend on `data_size` or `features`.
pub(super) fn file_start(events: &[Event], data_size: u64, features: &Features) -> Vec<u8> {
    let (endian, size) = (features.endian(), attr_size(events));
    let entry_size = size as u64 + 16;
    let table_offset = FILE_HEADER_SIZE
        + events
            .iter()
            .map(|event| 8 * event.ids.len() as u64)
            .sum::<u64>();
    let table_size = entry_size * events.len() as u64;
    let mut bitmap = [0u64; 4];
    features
        .iter()
        .for_each(|(feature, _)| bitmap[usize::from(feature.0 / 64)] |= 1 << (feature.0 % 64));
    let mut bytes = Vec::new();
    let mut sink = Sink::new(&mut bytes, endian);
    sink.words([
        MAGIC,
        FILE_HEADER_SIZE,
        entry_size,
        table_offset,
        table_size,
        table_offset + table_size,
        data_size,
        0,
        0,
    ]);
    sink.words(bitmap)
        .words(events.iter().flat_map(|event| event.ids.iter().copied()));
    let mut ids_offset = FILE_HEADER_SIZE;
    for event in events {
        let ids_size = 8 * event.ids.len() as u64;
        sink.bytes(&event.attr.encode(size, endian))
            .words([ids_offset, ids_size]);
        ids_offset += ids_size;
    }
    bytes
}

/// Everything after the records, which end at `offset`.
pub(super) fn file_end(offset: u64, features: &Features) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut sink = Sink::new(&mut bytes, features.endian());
    let mut section_offset = offset + 16 * features.iter().count() as u64;
    for (_, section) in features.iter() {
        sink.words([section_offset, section.len() as u64]);
        section_offset += section.len() as u64;
    }
    features
        .iter()
        .for_each(|(_, section)| _ = sink.bytes(section));
    bytes
}

pub(super) fn pipe_start(events: &[Event], features: &Features) -> io::Result<Vec<u8>> {
    // One past the last section that perf 6.1 knows. perf ends the features with an empty section of that number, but
    // a later perf takes that for a damaged one, and none needs it.
    const END_OF_FEATURES: u64 = 32;
    let endian = features.endian();
    let mut bytes = Vec::new();
    let sink = &mut Sink::new(&mut bytes, endian);
    sink.words([MAGIC, PIPE_HEADER_SIZE]);
    for event in events {
        let attr = event.attr.encode(attr_size(events), endian);
        if !append(sink, RecordKind::ATTR, 0, |sink| {
            _ = sink.bytes(&attr).words(event.ids.iter().copied())
        }) {
            let (name, count) = (&event.name, event.ids.len());
            return Err(io::Error::other(format!(
                "{name} is open {count} times, too many for a pipe; write to a file"
            )));
        }
    }
    // The newest perf aborts on a section that it does not know. One over 64 KiB is left out, as perf leaves it out.
    let own_records = [features::TRACING_DATA, features::BUILD_ID];
    for (feature, section) in features.iter().filter(|(feature, _)| {
        u64::from(feature.0) < END_OF_FEATURES && !own_records.contains(feature)
    }) {
        append(sink, RecordKind::FEATURE, 0, |sink| {
            aligned(sink.u64(feature.0.into()), section)
        });
    }
    if let Some(formats) = features.get(features::TRACING_DATA) {
        append(sink, RecordKind::TRACING_DATA, 0, |sink| {
            _ = sink.u32(formats.len().next_multiple_of(8) as u32).u32(0)
        });
        aligned(sink, formats);
    }
    for (event, &id) in events
        .iter()
        .filter_map(|event| Some((event, event.ids.first()?)))
    {
        append(sink, RecordKind::EVENT_UPDATE, 0, |sink| {
            _ = sink.words([NAME_UPDATE, id]).padded(&event.name, 8)
        });
    }
    features
        .build_ids()
        .for_each(|entry| _ = entry.encode(sink));
    Ok(bytes)
}

fn aligned(sink: &mut Sink, bytes: &[u8]) {
    sink.bytes(bytes)
        .bytes(&[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()]);
}
