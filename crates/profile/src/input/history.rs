//! The programs of a whole recording and what they loaded. A file on disk is held against that.

use std::path::Path;

use perfdata::{Body, ChunkSource, CpuMode, Events, Reader, Record, RecordKind};
use symbols::History;

/// Reads the file a second time. Any damage is reported by the first reader.
pub(super) fn scan(path: &Path) -> History {
    let mut history = History::default();
    let Ok(mut reader) = Reader::open(path) else {
        return history;
    };
    let events = reader.header().events.clone();
    while let Ok(Some(chunk)) = reader.next_chunk() {
        let mut last_sample = None;
        for (_, record) in chunk.records() {
            match record.kind {
                RecordKind::SAMPLE => last_sample = Some(record),
                RecordKind::MMAP
                | RecordKind::MMAP2
                | RecordKind::COMM
                | RecordKind::FORK
                | RecordKind::EXIT => {
                    see(&mut history, &record, &events);
                }
                _ => {}
            }
        }
        if let Some(sample) = last_sample {
            history.see_time(events.sample_time(&sample));
        }
    }
    history
}

fn see(history: &mut History, record: &Record, events: &Events) {
    let time = events.sample_id(record).time;
    history.see_time(time);
    match Body::parse(record) {
        Some(Body::Mmap(map)) if map.mode == CpuMode::User && map.executable => {
            if map.may_hold_generated_code() || symbols::is_jit_memory(map.path) {
                history.see_jit_memory(map.pid, time);
            }
            history.see_load(map.path, time);
        }
        Some(body) => {
            if let Some(pid) = body.started_program() {
                history.see_start(pid, time);
            }
        }
        None => {}
    }
}
