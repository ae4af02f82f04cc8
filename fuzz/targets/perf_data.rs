//! A recording or an archive, through the reader and the whole engine.
#![no_main]

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use profile::trace::Itrace;
use profile::{Detail, Dimensions, Input, Profile, Query, Request};

/// Keeps the paths in a recording away from this machine's files.
struct Nowhere;

impl symbols::Host for Nowhere {
    fn locate(&self, _: &Path) -> PathBuf {
        PathBuf::new()
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    let Ok(input) = Input::open(file.path(), Arc::new(Nowhere), symbols::Options::default()) else {
        return;
    };
    _ = profile::tracepoints(input.reader.header());
    let Ok(session) = input.into_session_decoding(&Itrace::ForTotals) else {
        return;
    };

    _ = session.header.features.process_command_lines();
    let nodes = perfdata::memory_layout::Nodes::of(&session.header.features);
    _ = (nodes.of_cpu(1), nodes.of_physical_address(1 << 30));
    let detail = Detail {
        inlines: true,
        ..Detail::default()
    };
    let request = Request {
        workers: NonZero::new(1),
        ..Request::default()
    };
    let dimensions = Dimensions {
        comm: true,
        tid: true,
        cpu: true,
        // Half of all inputs go through the ordered stage.
        parallelism: data.len() % 16 >= 8,
        stack_depth: 127,
        ..Dimensions::default()
    };
    let query = Query {
        detail,
        dimensions,
        ..Query::default()
    };
    _ = Profile::collect(&session, &query, request);
});
