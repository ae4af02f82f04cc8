//! Tracepoints and their fields, looked up once and not for each sample.

use std::sync::Arc;

use perfdata::{Header, SampleType, attr};
use tracefmt::{Field, Layout, Shape, Tracepoint};

/// By index of event: its tracepoint, if it is one and the recording has its format.
pub fn by_event(header: &Header) -> Vec<Option<Arc<Tracepoint>>> {
    let formats = profile::tracepoints(header).ok().flatten();
    let mut tracepoints = Vec::new();
    for event in header.events.iter() {
        tracepoints.push(match &formats {
            Some(formats) if event.attr.kind == attr::TYPE_TRACEPOINT => {
                formats.get(event.attr.config).cloned()
            }
            _ => None,
        });
    }
    tracepoints
}

/// Like [`by_event`], but only for the events whose samples have the `needed` fields.
pub fn usable(header: &Header, needed: SampleType) -> Vec<Option<Arc<Tracepoint>>> {
    let mut tracepoints = by_event(header);
    for (tracepoint, event) in tracepoints.iter_mut().zip(header.events.iter()) {
        if !event.attr.sample_type.contains(needed) {
            *tracepoint = None;
        }
    }
    tracepoints
}

/// `name` is such as `sched:sched_switch`.
pub fn has(tracepoints: &[Option<Arc<Tracepoint>>], name: &str) -> bool {
    tracepoints
        .iter()
        .flatten()
        .any(|tracepoint| tracepoint.name() == name)
}

/// Reads one field from the raw data of a tracepoint's samples.
///
/// Fields come and go between kernels, so one that the format lacks simply reads as `None`.
#[derive(Clone, Debug)]
pub struct FieldReader {
    field: Option<Field>,
    layout: Layout,
    form: Form,
}

/// The commonest fields, with their offsets, are read without a look at their description.
#[derive(Clone, Copy, Debug)]
enum Form {
    Int(usize),
    Word(usize),
    Other,
}

impl Form {
    fn of(field: &Field) -> Form {
        match (field.shape, field.size) {
            (Shape::Scalar, 4) if field.signed => Form::Int(field.offset),
            (Shape::Scalar, 8) => Form::Word(field.offset),
            _ => Form::Other,
        }
    }
}

impl FieldReader {
    pub fn new(tracepoint: &Tracepoint, name: &str) -> FieldReader {
        let format = &tracepoint.format;
        let index = format.field_index(name.as_bytes());
        let field = index.map(|index| format.fields[index].clone());
        FieldReader {
            form: field.as_ref().map_or(Form::Other, Form::of),
            field,
            layout: tracepoint.layout,
        }
    }

    /// Of an array or a string.
    #[inline]
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        self.field.as_ref()?.bytes(raw, self.layout)
    }

    /// With its sign extended, where it has one.
    #[inline(always)]
    pub fn integer(&self, raw: &[u8]) -> Option<u64> {
        let endian = self.layout.endian;
        match self.form {
            Form::Int(offset) => Some(endian.u32_at(raw, offset)? as i32 as u64),
            Form::Word(offset) => endian.u64_at(raw, offset),
            Form::Other => self.other_integer(raw),
        }
    }

    fn other_integer(&self, raw: &[u8]) -> Option<u64> {
        self.field.as_ref()?.integer(raw, self.layout)
    }
}
