//! A recording of `stat record`, to its tables and their figures.
#![no_main]

use counts::{Aggregation, Replay};
use perfdata::{ChunkSource, Reader};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    let Ok(mut reader) = Reader::open(file.path()) else {
        return;
    };
    let header = reader.header().clone();
    let mut replay = Replay::new(&header);
    let mut rounds = 0;
    while let Ok(Some(chunk)) = reader.next_chunk() {
        for (_, record) in chunk.records() {
            // A table may have a million rows.
            if matches!(replay.take(&record), Ok(Some(_))) && rounds < 2 {
                rounds += 1;
                replay.readings().for_each(drop);
                for rows in [replay.recorded_aggregation(), Aggregation::Node] {
                    _ = replay.interval(rows).map(|table| table.figures());
                }
            }
        }
    }
});
