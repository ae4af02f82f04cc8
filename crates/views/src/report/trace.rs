//! Sorting by a tracepoint's text or its fields. They travel in a context's label, one part for each key.

use profile::{Context, Resolver, Visit};

use super::columns::Key;
use crate::trace_text::{TraceText, kernel_names};

const SEPARATOR: u8 = 0;

pub(super) fn is_label(key: &Key) -> bool {
    matches!(key, Key::Trace | Key::Field(_))
}

pub(super) fn part(context: &Context, index: usize) -> &[u8] {
    context
        .label
        .as_ref()
        .and_then(|label| label.split(|&byte| byte == SEPARATOR).nth(index))
        .unwrap_or_default()
}

pub(super) fn write_label(
    keys: &[Key],
    text: &TraceText,
    raw: bool,
    visit: &Visit,
    resolver: &mut Resolver,
    out: &mut Vec<u8>,
) {
    for key in keys.iter().filter(|key| is_label(key)) {
        let (start, data) = (out.len(), visit.sample.raw);
        match (key, text.tracepoint(visit.event)) {
            (Key::Field(name), Some(tracepoint)) => match text.field(visit.event, name) {
                Some(index) if raw => tracepoint.print_plain_field(index, data, out),
                Some(index) => {
                    tracepoint.print_field(index, data, &mut kernel_names(resolver), out)
                }
                None => {}
            },
            (_, Some(tracepoint)) if raw => tracepoint.print_fields(data, out),
            (_, Some(tracepoint)) => tracepoint.print(data, &mut kernel_names(resolver), out),
            (_, None) => out.extend_from_slice(b"N/A"),
        }
        out[start..]
            .iter_mut()
            .filter(|byte| **byte == SEPARATOR)
            .for_each(|byte| *byte = b' ');
        out.push(SEPARATOR);
    }
}
