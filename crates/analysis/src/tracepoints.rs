//! Tracepoints and their fields, looked up once and not for each sample.

use std::sync::Arc;

use perfdata::{Header, attr};
use tracefmt::{Field, Layout, Tracepoint};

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

/// Reads one field from the raw data of a tracepoint's samples.
///
/// Fields come and go between kernels, so one that the format lacks simply reads as `None`.
#[derive(Clone, Debug)]
pub struct FieldReader {
    field: Option<Field>,
    layout: Layout,
}

impl FieldReader {
    pub fn new(tracepoint: &Tracepoint, name: &str) -> FieldReader {
        let format = &tracepoint.format;
        let index = format.field_index(name.as_bytes());
        FieldReader {
            field: index.map(|index| format.fields[index].clone()),
            layout: tracepoint.layout,
        }
    }

    /// With its sign extended, where it has one.
    #[inline]
    pub fn integer(&self, raw: &[u8]) -> Option<u64> {
        self.field.as_ref()?.integer(raw, self.layout)
    }
}
