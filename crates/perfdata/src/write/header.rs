//! The bytes that describe a recording, in the file form and in the pipe form.

use std::io;

use crate::format::{FILE_HEADER_SIZE, MAGIC, NAME_UPDATE, PIPE_HEADER_SIZE, SECTION_SIZE};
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
                let name: &[u8] = if name.is_empty() {
                    b"{anon_group}"
                } else {
                    name
                };
                sink.string(name).u32(leader as u32).u32(*size as u32);
            }
        });
    }
}

/// Everything before the records. Its length does not depend on `data_size` or `features`.
pub(super) fn file_start(events: &[Event], data_size: u64, features: &Features) -> Vec<u8> {
    let endian = features.endian();
    let size = attr_size(events);
    let entry_size = size as u64 + SECTION_SIZE;
    let id_count: usize = events.iter().map(|event| event.ids.len()).sum();
    let table_offset = FILE_HEADER_SIZE + 8 * id_count as u64;
    let table_size = entry_size * events.len() as u64;

    let mut bitmap = [0u64; 4];
    for (feature, _) in features.iter() {
        bitmap[usize::from(feature.0 / 64)] |= 1 << (feature.0 % 64);
    }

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
    let mut section_offset = offset + SECTION_SIZE * features.iter().count() as u64;
    for (_, section) in features.iter() {
        sink.words([section_offset, section.len() as u64]);
        section_offset += section.len() as u64;
    }
    for (_, section) in features.iter() {
        sink.bytes(section);
    }
    bytes
}

/// Everything before the records of the pipe form.
pub(super) fn pipe_start(events: &[Event], features: &Features) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let sink = &mut Sink::new(&mut bytes, features.endian());
    sink.words([MAGIC, PIPE_HEADER_SIZE]);
    append_attrs(sink, events)?;
    append_features(sink, features);

    for event in events {
        if let Some(&id) = event.ids.first() {
            append(sink, RecordKind::EVENT_UPDATE, 0, |sink| {
                sink.u64(NAME_UPDATE).u64(id).padded(&event.name, 8);
            });
        }
    }
    for entry in features.build_ids() {
        entry.encode(sink);
    }
    Ok(bytes)
}

fn append_attrs(sink: &mut Sink, events: &[Event]) -> io::Result<()> {
    let size = attr_size(events);
    for event in events {
        let attr = event.attr.encode(size, sink.endian);
        let fits = append(sink, RecordKind::ATTR, 0, |sink| {
            sink.bytes(&attr).words(event.ids.iter().copied());
        });
        if !fits {
            return Err(io::Error::other(format!(
                "{} is open {} times, too many for a pipe; write to a file",
                event.name,
                event.ids.len()
            )));
        }
    }
    Ok(())
}

fn append_features(sink: &mut Sink, features: &Features) {
    // The last section that perf 6.1 knows. The newest perf aborts on one that it does not know.
    // perf ends the features with an empty section of the next number, but a later perf takes that
    // for a damaged one, and none needs it.
    const LAST: features::Feature = features::PMU_CAPS;
    const WITH_OWN_RECORDS: [features::Feature; 2] = [features::TRACING_DATA, features::BUILD_ID];
    for (feature, section) in features.iter() {
        if feature <= LAST && !WITH_OWN_RECORDS.contains(&feature) {
            // One over 64 KiB is left out, as perf leaves it out.
            append(sink, RecordKind::FEATURE, 0, |sink| {
                aligned(sink.u64(feature.0.into()), section);
            });
        }
    }

    if let Some(formats) = features.get(features::TRACING_DATA) {
        append(sink, RecordKind::TRACING_DATA, 0, |sink| {
            sink.u32(formats.len().next_multiple_of(8) as u32).u32(0);
        });
        aligned(sink, formats);
    }
}

fn aligned(sink: &mut Sink, bytes: &[u8]) {
    sink.bytes(bytes)
        .bytes(&[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()]);
}
