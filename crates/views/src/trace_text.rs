//! The tracepoint of each of a recording's events.

use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};
use perfdata::{CpuMode, Header, attr};
use profile::Resolver;
use tracefmt::Tracepoint;

pub struct TraceText {
    by_event: Vec<Option<Arc<Tracepoint>>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl TraceText {
    pub fn new(header: &Header) -> TraceText {
        let mut diagnostics = Vec::new();
        let all = profile::tracepoints(header).unwrap_or_else(|error| {
            diagnostics.push(Diagnostic::warning(error.to_string()));
            None
        });
        diagnostics.extend(all.iter().flat_map(|all| all.diagnostics()).cloned());
        let mut find = |event: &perfdata::Event| {
            let found = all
                .as_ref()
                .and_then(|all| all.get(event.attr.config))
                .cloned();
            if found.is_none() {
                let name = printable(&event.name);
                diagnostics.push(Diagnostic::warning(format!(
                    "the recording lacks the format of {name}, so its fields are not shown"
                )));
            }
            found
        };
        let by_event: Vec<_> = header
            .events
            .iter()
            .map(|event| {
                (event.attr.kind == attr::TYPE_TRACEPOINT)
                    .then(|| find(event))
                    .flatten()
            })
            .collect();
        let mut plain = by_event
            .iter()
            .flatten()
            .filter_map(|it| Some((it.name(), it.template_problem()?)));
        if let Some((name, problem)) = plain.next() {
            let others = match plain.count() {
                0 => String::new(),
                count => format!(", like {}", counted(count as u64, "other event")),
            };
            diagnostics.push(Diagnostic::note(format!(
                "{name} is shown as field=value{others}: its print template cannot be evaluated, since {problem}"
            )));
        }
        TraceText {
            by_event,
            diagnostics,
        }
    }

    pub fn tracepoint(&self, event: usize) -> Option<&Tracepoint> {
        self.by_event[event].as_deref()
    }

    /// The index of `FIELD` or `EVENT.FIELD` in an event's format.
    pub fn field(&self, event: usize, name: &str) -> Option<usize> {
        let tracepoint = self.tracepoint(event)?;
        let field = match name.rsplit_once('.') {
            Some((event, field)) => tracepoint.name().contains(event).then_some(field)?,
            None => name,
        };
        tracepoint.format.field_index(field.as_bytes())
    }

    pub fn has_field(&self, name: &str) -> bool {
        (0..self.by_event.len()).any(|event| self.field(event, name).is_some())
    }
}

/// Names the kernel addresses in a tracepoint's text. The resolver's detail has to tell addresses apart.
pub(crate) fn kernel_names(
    resolver: &mut Resolver,
) -> impl FnMut(u64, &mut Vec<u8>) -> Option<u64> {
    move |address, out| {
        let frame = resolver.frame(CpuMode::Kernel, address);
        let catalog = resolver.session.catalog();
        let symbol = catalog.symbol_of(catalog.frame(frame))?;
        out.extend_from_slice(symbol.name.as_bytes());
        Some(address.wrapping_sub(symbol.start.0))
    }
}
