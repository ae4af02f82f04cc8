//! The tracepoints of one recording, ready to print their records.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use base::Diagnostic;
use bstr::{BString, ByteSlice};

use crate::error::TemplateError;
use crate::format::Format;
use crate::integer::Layout;
use crate::names::KernelNames;
use crate::template::{MAX_OUTPUT_BYTES, Record, Template};
use crate::tracing_data::TracingData;

#[derive(Debug, Default)]
pub struct Tracepoints {
    by_id: HashMap<u64, Arc<Tracepoint>>,
    diagnostics: Vec<Diagnostic>,
}

impl Tracepoints {
    pub fn new(data: &TracingData) -> Tracepoints {
        let strings = data.printk_formats.lines().filter_map(constant_string);
        let strings: Arc<HashMap<u64, BString>> = Arc::new(strings.collect());
        let layout = data.kernel_layout();

        let mut all = Tracepoints::default();
        for (system, texts) in &data.systems {
            for text in texts {
                let format = match Format::parse(text) {
                    Ok(format) => format,
                    Err(error) => {
                        let message = format!("an event of {system} has no fields: {error}");
                        all.diagnostics.push(Diagnostic::warning(message));
                        continue;
                    }
                };
                let tracepoint = Tracepoint {
                    system: system.clone(),
                    format,
                    layout,
                    strings: strings.clone(),
                    template: OnceLock::new(),
                };
                all.by_id.insert(tracepoint.format.id, Arc::new(tracepoint));
            }
        }
        all
    }

    /// By the `config` of a tracepoint's attribute.
    pub fn get(&self, id: u64) -> Option<&Arc<Tracepoint>> {
        self.by_id.get(&id)
    }

    /// One for each format that could not be read.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

/// From a line such as `0xffffffff82000000 : "text"`.
fn constant_string(line: &[u8]) -> Option<(u64, BString)> {
    let (address, text) = line.strip_prefix(b"0x")?.split_once_str(" : \"")?;
    let text = text.strip_suffix(b"\"")?;
    let text = text.strip_suffix(b"\\n").unwrap_or(text);
    Some((
        u64::from_str_radix(address.to_str().ok()?, 16).ok()?,
        text.into(),
    ))
}

/// One event's format. What it prints comes from the recording, and has to pass
/// `base::text::printable` before it is shown.
#[derive(Debug)]
pub struct Tracepoint {
    pub system: BString,
    pub format: Format,
    pub layout: Layout,
    strings: Arc<HashMap<u64, BString>>,
    /// Compiled on first use: `-e 'syscalls:*'` stores hundreds of formats.
    template: OnceLock<Result<Template, TemplateError>>,
}

impl Tracepoint {
    /// `SUBSYSTEM:NAME`
    pub fn name(&self) -> String {
        format!("{}:{}", self.system, self.format.name)
    }

    fn template(&self) -> &Result<Template, TemplateError> {
        self.template
            .get_or_init(|| Template::compile(&self.format, self.layout))
    }

    fn record<'a>(&'a self, bytes: &'a [u8]) -> Record<'a> {
        Record {
            bytes,
            fields: &self.format.fields,
            layout: self.layout,
            strings: &self.strings,
        }
    }

    /// Why `print` can only give `field=value` for this event.
    pub fn template_problem(&self) -> Option<&TemplateError> {
        self.template().as_ref().err()
    }

    /// Appends a sample's raw data as the print template lays it out, or as `field=value` where
    /// that fails.
    pub fn print(&self, raw: &[u8], names: &mut dyn KernelNames, out: &mut Vec<u8>) {
        let start = out.len();
        if let Ok(template) = self.template() {
            let printed = template.print(&self.record(raw), names, out);
            if printed.is_some() {
                return;
            }
        }
        out.truncate(start);
        self.print_fields(raw, out);
    }

    /// Appends `field=value` for each of the event's own fields.
    pub fn print_fields(&self, raw: &[u8], out: &mut Vec<u8>) {
        // Fields may overlap, so the size of the record does not bound their text.
        let limit = out.len() + MAX_OUTPUT_BYTES;
        let own = self.format.fields.iter().filter(|field| !field.is_common());
        for (index, field) in own.enumerate() {
            if index > 0 {
                out.push(b' ');
            }
            out.extend(field.name.iter().chain(b"="));
            field.print_plain(raw, self.layout, out);
            if out.len() > limit {
                out.truncate(limit);
                out.extend(b" [cut off]");
                return;
            }
        }
    }

    /// Appends the value of `format.fields[index]`, without regard to the template.
    pub fn print_plain_field(&self, index: usize, raw: &[u8], out: &mut Vec<u8>) {
        self.format.fields[index].print_plain(raw, self.layout, out);
    }

    /// Appends the value of `format.fields[index]` as the template shows it, or plainly where it
    /// does not.
    pub fn print_field(
        &self,
        index: usize,
        raw: &[u8],
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        if let Ok(template) = self.template() {
            let printed = template.print_field(index, &self.record(raw), names, out);
            if printed.is_some() {
                return;
            }
        }
        out.truncate(start);
        self.print_plain_field(index, raw, out);
    }
}
