//! A recording as one JSON document, in the form of `perf data convert --to-json`.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use base::text::{printable, until_nul};
use perfdata::{Form, Header, SampleType, features};
use profile::{FrameId, Order, Query, Request, Resolver, Session, Summary, Visit, Visitor};
use serde_json::Value;
use tracefmt::{Field, Shape, Tracepoint};

use crate::trace_text::TraceText;

/// Returns how many samples it has written. `request` gives the window, the workers and the
/// progress.
pub fn write(
    out: &mut (dyn Write + Send),
    session: &Session,
    captured: SystemTime,
    request: Request,
) -> Result<(u64, Summary), profile::Error> {
    write_start(out, &session.header, captured).map_err(profile::Error::Output)?;

    let mut query = Query::default();
    query.dimensions.stack_depth = usize::MAX;
    let mut request = query.request(request);
    request.order = Order::Time;
    request.fields |= SampleType::RAW;
    let traces = TraceText::new(&session.header);
    let document = Mutex::new(Document { out, samples: 0 });
    let (_, summary) = session.run(&request, || Printer {
        traces: &traces,
        document: &document,
        text: Vec::new(),
        samples: 0,
        stack: Vec::new(),
    })?;

    let document = document
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    let end = document.out.write_all(b"\n\t]\n}\n");
    end.map_err(profile::Error::Output)?;
    Ok((document.samples, summary))
}

fn text(bytes: &[u8]) -> Value {
    printable(bytes).into()
}

fn write_start(out: &mut dyn Write, header: &Header, captured: SystemTime) -> io::Result<()> {
    let sections = &header.features;
    let mut members = vec![("header-version", Value::from(1))];
    if let Ok(time) = jiff::Timestamp::try_from(captured) {
        members.push(("captured-on", format!("{time:.0}").into()));
    }
    if let Form::File {
        data_offset,
        data_size,
    } = header.form
    {
        members.push(("data-offset", data_offset.into()));
        members.push(("data-size", data_size.into()));
        members.push(("feat-offset", data_offset.saturating_add(data_size).into()));
    }
    for (key, feature) in [
        ("hostname", features::HOSTNAME),
        ("os-release", features::OSRELEASE),
        ("arch", features::ARCH),
        ("cpu-desc", features::CPUDESC),
        ("cpuid", features::CPUID),
        ("perf-version", features::VERSION),
    ] {
        members.extend(sections.string(feature).map(|value| (key, text(value))));
    }
    if let Some((available, online)) = sections.cpu_counts() {
        members.push(("nrcpus-online", online.into()));
        members.push(("nrcpus-avail", available.into()));
    }
    let words = sections.command_line().unwrap_or_default();
    members.push(("cmdline", words.into_iter().map(text).collect()));

    write!(
        out,
        "{{\n\t\"linux-perf-json-version\": 1,\n\t\"headers\": {{"
    )?;
    for (index, (key, value)) in members.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}\n\t\t\"{key}\": {value}")?;
    }
    write!(out, "\n\t}},\n\t\"samples\": [")
}

struct Document<'a> {
    out: &'a mut (dyn Write + Send),
    samples: u64,
}

struct Printer<'a, 'b> {
    traces: &'a TraceText,
    document: &'a Mutex<Document<'b>>,
    /// Of the current batch. Each sample starts with a comma.
    text: Vec<u8>,
    samples: u64,
    stack: Vec<(u64, FrameId)>,
}

impl Printer<'_, '_> {
    fn print(&mut self, visit: &Visit, resolver: &mut Resolver) -> io::Result<()> {
        let sample = visit.sample;
        let leaf = resolver.leaf_of_stack(sample);
        self.stack.clear();
        resolver.stack(sample, usize::MAX, |address, frame| {
            self.stack.push((address, frame));
        });
        if self.stack.is_empty() {
            self.stack.push((sample.ip, leaf));
        }

        let out = &mut self.text;
        write!(out, ",\n\t\t{{\n\t\t\t\"timestamp\": {}", sample.time)?;
        write!(out, ",\n\t\t\t\"pid\": {}", sample.pid)?;
        write!(out, ",\n\t\t\t\"tid\": {}", sample.tid)?;
        if sample.cpu >= 0 {
            write!(out, ",\n\t\t\t\"cpu\": {}", sample.cpu)?;
        }
        let comm = resolver.timeline.comm_name(resolver.comm());
        write!(out, ",\n\t\t\t\"comm\": {}", text(comm.as_bytes()))?;

        write!(out, ",\n\t\t\t\"callchain\": [")?;
        let catalog = resolver.session.catalog();
        for (index, &(address, frame)) in self.stack.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(
                out,
                "{comma}\n\t\t\t\t{{\n\t\t\t\t\t\"ip\": \"{address:#x}\""
            )?;
            let frame = catalog.frame(frame);
            if let Some(symbol) = catalog.symbol_of(frame) {
                write!(out, ",\n\t\t\t\t\t\"symbol\": ")?;
                serde_json::to_writer(&mut *out, &*symbol.name)?;
                write!(out, ",\n\t\t\t\t\t\"dso\": ")?;
                serde_json::to_writer(&mut *out, catalog.short_name_of(frame))?;
            }
            write!(out, "\n\t\t\t\t}}")?;
        }
        write!(out, "\n\t\t\t]")?;

        if let Some(tracepoint) = self.traces.tracepoint(visit.event) {
            for field in &tracepoint.format.fields {
                if let Some(value) = field_text(tracepoint, field, sample.raw) {
                    write!(out, ",\n\t\t\t{}: {value}", text(&field.name))?;
                }
            }
        }
        write!(out, "\n\t\t}}")
    }
}

/// As in perf, numbers are strings too.
fn field_text(tracepoint: &Tracepoint, field: &Field, raw: &[u8]) -> Option<Value> {
    if field.shape == Shape::Scalar {
        let number = field.integer(raw, tracepoint.layout)?;
        return Some(Value::from(if field.type_name.contains(&b'*') {
            format!("{number:#x}")
        } else if field.signed {
            (number as i64).to_string()
        } else {
            number.to_string()
        }));
    }
    let bytes = field.bytes(raw, tracepoint.layout)?;
    if field.type_name == "char" {
        return Some(text(until_nul(bytes)));
    }
    let bytes: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("ARRAY[{}]", bytes.join(", ")).into())
}

impl Visitor for Printer<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        // Writing to memory does not fail.
        _ = self.print(visit, resolver);
        self.samples += 1;
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let mut document = self.document.lock().unwrap_or_else(PoisonError::into_inner);
        let comma = usize::from(document.samples == 0 && self.samples > 0);
        document.out.write_all(&self.text[comma..])?;
        document.samples += std::mem::take(&mut self.samples);
        self.text.clear();
        Ok(())
    }
}
