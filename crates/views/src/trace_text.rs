//! The tracepoint of each of a recording's events.

use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};
use perfdata::{CpuMode, Header, attr};
use profile::Resolver;
use tracefmt::Tracepoint;

/// What is needed to show tracepoints as text, and what the user should know about that.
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

        let mut by_event = Vec::new();
        for event in header.events.iter() {
            if event.attr.kind != attr::TYPE_TRACEPOINT {
                by_event.push(None);
                continue;
            }
            let found = all.as_ref().and_then(|all| all.get(event.attr.config));
            if found.is_none() {
                let name = printable(&event.name);
                diagnostics.push(Diagnostic::warning(format!(
                    "the recording lacks the format of {name}, so its fields are not shown"
                )));
            }
            by_event.push(found.cloned());
        }
        diagnostics.extend(note_on_templates(&by_event));
        TraceText {
            by_event,
            diagnostics,
        }
    }

    pub(crate) fn by_event(&self) -> &[Option<Arc<Tracepoint>>] {
        &self.by_event
    }

    pub fn tracepoint(&self, event: usize) -> Option<&Tracepoint> {
        self.by_event[event].as_deref()
    }

    /// The index of `FIELD` or `EVENT.FIELD` in an event's format.
    pub fn field(&self, event: usize, name: &str) -> Option<usize> {
        let tracepoint = self.tracepoint(event)?;
        let field = match name.rsplit_once('.') {
            Some((event, field)) if tracepoint.name().contains(event) => field,
            Some(_) => return None,
            None => name,
        };
        tracepoint.format.field_index(field.as_bytes())
    }

    pub fn has_field(&self, name: &str) -> bool {
        (0..self.by_event.len()).any(|event| self.field(event, name).is_some())
    }
}

/// About the tracepoints whose print templates cannot be used, if there are any.
fn note_on_templates(tracepoints: &[Option<Arc<Tracepoint>>]) -> Option<Diagnostic> {
    let mut problems = tracepoints
        .iter()
        .flatten()
        .filter_map(|it| Some((it.name(), it.template_problem()?)));
    let (name, problem) = problems.next()?;
    let others = match problems.count() {
        0 => String::new(),
        count => format!(", like {}", counted(count as u64, "other event")),
    };
    Some(Diagnostic::note(format!(
        "{name} is shown as field=value{others}: its print template cannot be evaluated, \
         since {problem}"
    )))
}

/// Names the kernel addresses in a tracepoint's text. The query has to ask for
/// [`profile::Detail::addresses`].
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
