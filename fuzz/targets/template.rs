//! A tracepoint's format file, then a zero byte, then an event to print with it.
#![no_main]

use tracefmt::{Format, NoNames, Tracepoints, TracingData};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = TracingData::parse(data);
    let (text, event) = data.split_at(base::text::until_nul(data).len());
    let Ok(format) = Format::parse(text) else {
        return;
    };
    let mut stored = TracingData::new(4096, Vec::new(), Vec::new(), Vec::new());
    stored.add(b"system", text.to_vec());
    if let Some(tracepoint) = Tracepoints::new(&stored).get(format.id) {
        let mut out = Vec::new();
        tracepoint.print(event, &mut NoNames, &mut out);
        for field in 0..format.fields.len() {
            tracepoint.print_field(field, event, &mut NoNames, &mut out);
        }
    }
});
