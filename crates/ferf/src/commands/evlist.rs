//! `ferf evlist`

use std::io::{self, Write};

use base::text::printable;
use perfdata::{AttrFlags, Event, Header};
use tracefmt::Tracepoint;
use views::event_text;
use views::trace_text::TraceText;

use crate::exit::Outcome;
use crate::flags::{InputFlags, ReadFlags};
use crate::open::tell_damage;
use crate::output;

/// List a recording's events
#[derive(clap::Args, Clone, Debug)]
pub struct Evlist {
    #[command(flatten)]
    input: InputFlags,
    /// Show each event's frequency or period
    #[arg(short = 'F', long)]
    freq: bool,
    /// Show every field of each event's attribute
    #[arg(short, long)]
    verbose: bool,
    /// Show groups in braces
    #[arg(short, long, conflicts_with_all = ["freq", "verbose"])]
    group: bool,
    /// Show the fields of tracepoints
    #[arg(long)]
    trace_fields: bool,
}

impl Evlist {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = ReadFlags::default().open(self.input.path())?;
        output::to_stdout(|out| Ok(self.write(out, &session.header)?))?;
        Ok(tell_damage(&session.path, &session.skip().remarks))
    }

    fn write(&self, out: &mut dyn Write, header: &Header) -> io::Result<()> {
        let traces = TraceText::new(header);
        let mut index = 0;
        while let Some(event) = header.events.get(index) {
            let mut line = None;
            let mut size = 1;
            if self.group {
                line = event_text::group(&header.events[index..]);
                size = event.group.as_ref().map_or(1, |(_, size)| *size).max(1);
            }
            let line =
                line.unwrap_or_else(|| self.describe(header, event, traces.tracepoint(index)));
            writeln!(out, "{line}")?;
            index += size;
        }
        Ok(())
    }

    fn describe(&self, header: &Header, event: &Event, tracepoint: Option<&Tracepoint>) -> String {
        let attr = &event.attr;
        let mut details = Vec::new();
        if self.verbose {
            for (name, value) in event_text::attr_fields(attr, header.attr_size) {
                details.push(format!("{name}: {value}"));
                // It says which event this is, so the newest perf shows it even as a zero.
                if name == "size" && attr.config == 0 {
                    details.push("config: 0".into());
                }
            }
        } else if self.freq {
            let what = if attr.flags.contains(AttrFlags::FREQ) {
                "freq"
            } else {
                "period"
            };
            details.push(format!("sample_{what}={}", attr.sample_period));
        }
        if self.trace_fields {
            details.push(tracepoint.map_or("(not a tracepoint)".into(), field_list));
        }

        let name = printable(&event.name);
        if details.is_empty() {
            return name.into_owned();
        }
        format!("{name}: {}", details.join(", "))
    }
}

fn field_list(tracepoint: &Tracepoint) -> String {
    let fields = tracepoint.format.fields.iter();
    let own = fields.filter(|field| !field.name.starts_with(b"common_"));
    let names: Vec<_> = own.map(|field| printable(&field.name)).collect();
    format!("trace_fields: {}", names.join(","))
}
