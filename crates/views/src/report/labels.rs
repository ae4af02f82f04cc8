//! Keys whose text has to be made for each sample, such as the fields of a tracepoint.
//!
//! The engine's workers write the texts of all such keys into one label, which is part of the
//! sample's context. The table splits it again.

use std::io::Write;
use std::sync::{Arc, PoisonError, RwLock};

use perfdata::{Header, SampleType};
use profile::{Context, Labeler, Resolver, Visit};
use tracefmt::Tracepoint;

use crate::command_lines::CommandLines;
use crate::trace_text::{TraceText, kernel_names};

/// Appends one key's text for a sample.
pub(super) type SampleWriter = Box<dyn Fn(&Visit, &mut Resolver, &mut Vec<u8>) + Send + Sync>;

const SEPARATOR: u8 = 0;
const NO_TRACEPOINT: &[u8] = b"N/A";

/// `None` without writers.
pub(super) fn labeler(writers: Vec<SampleWriter>) -> Option<Labeler> {
    if writers.is_empty() {
        return None;
    }
    Some(Arc::new(move |visit, resolver, out| {
        for write in &writers {
            let start = out.len();
            write(visit, resolver, out);
            for byte in &mut out[start..] {
                if *byte == SEPARATOR {
                    *byte = b' ';
                }
            }
            out.push(SEPARATOR);
        }
    }))
}

/// What the writer with this index wrote for a context.
pub(super) fn text_of(context: &Context, writer: usize) -> &[u8] {
    let label = context.label.as_deref().unwrap_or_default();
    let mut texts = label.split(|&byte| byte == SEPARATOR);
    texts.nth(writer).unwrap_or_default()
}

/// A process whose command line was not caught goes by its thread's name in brackets, as in `ps`.
pub(super) fn command_line() -> SampleWriter {
    // Each file of a series has its own.
    let known = RwLock::new(None::<(Arc<Header>, CommandLines)>);
    Box::new(move |visit, resolver, out| {
        let header = &resolver.session.header;
        let mut current = known.read().unwrap_or_else(PoisonError::into_inner);
        if !current
            .as_ref()
            .is_some_and(|(of, _)| Arc::ptr_eq(of, header))
        {
            drop(current);
            let lines = Some((header.clone(), CommandLines::of(header)));
            *known.write().unwrap_or_else(PoisonError::into_inner) = lines;
            current = known.read().unwrap_or_else(PoisonError::into_inner);
        }
        let lines = current.as_ref().map(|(_, lines)| lines);
        match lines.and_then(|it| it.at(visit.sample.pid, resolver.recorded_time())) {
            Some(line) => out.extend_from_slice(line.as_bytes()),
            None => _ = write!(out, "[{}]", resolver.timeline.comm_name(resolver.comm())),
        }
    })
}

/// Those of `record --label`.
pub(super) fn recorded_labels() -> SampleWriter {
    Box::new(|_, resolver, out| {
        let labels = &resolver.session.provenance.labels;
        if labels.is_empty() {
            out.extend_from_slice(b"[none]");
        }
        for (index, (key, value)) in labels.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            _ = write!(out, "{separator}{key}={value}");
        }
    })
}

pub(super) fn check_cgroups(header: &Header) -> Result<(), &'static str> {
    if !header.events.any_samples(SampleType::CGROUP) {
        return Err("the cgroups of samples; record with --all-cgroups");
    }
    Ok(())
}

pub(super) fn check_command_lines(header: &Header) -> Result<(), &'static str> {
    if header.features.process_command_lines().is_none() {
        return Err("command lines, which only a file of `ferf record` has");
    }
    if !header.events.any_samples(SampleType::TIME) {
        return Err("the times of samples; record with -T");
    }
    Ok(())
}

/// With `raw`, fields are shown as they are, and not by the tracepoint's template.
pub(super) fn whole_tracepoint(traces: &TraceText, raw: bool) -> SampleWriter {
    let by_event = traces.by_event().to_vec();
    Box::new(move |visit, resolver, out| {
        let data = visit.sample.raw;
        match &by_event[visit.event] {
            Some(tracepoint) if raw => tracepoint.print_fields(data, out),
            Some(tracepoint) => tracepoint.print(data, &mut kernel_names(resolver), out),
            None => out.extend_from_slice(NO_TRACEPOINT),
        }
    })
}

/// Where one event has the field that a key asks for.
enum EventField {
    NoTracepoint,
    Absent,
    At(Arc<Tracepoint>, usize),
}

/// `name` is `FIELD` or `EVENT.FIELD`. It is looked up here, once for each event.
pub(super) fn tracepoint_field(traces: &TraceText, name: &str, raw: bool) -> SampleWriter {
    let mut by_event = Vec::new();
    for (event, tracepoint) in traces.by_event().iter().enumerate() {
        by_event.push(match (tracepoint, traces.field(event, name)) {
            (Some(tracepoint), Some(index)) => EventField::At(tracepoint.clone(), index),
            (Some(_), None) => EventField::Absent,
            (None, _) => EventField::NoTracepoint,
        });
    }

    Box::new(move |visit, resolver, out| {
        let data = visit.sample.raw;
        match &by_event[visit.event] {
            EventField::At(tracepoint, index) if raw => {
                tracepoint.print_plain_field(*index, data, out);
            }
            EventField::At(tracepoint, index) => {
                tracepoint.print_field(*index, data, &mut kernel_names(resolver), out);
            }
            EventField::Absent => {}
            EventField::NoTracepoint => out.extend_from_slice(NO_TRACEPOINT),
        }
    })
}
