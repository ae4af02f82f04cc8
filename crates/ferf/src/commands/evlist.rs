//! `ferf evlist`

use base::text::printable;
use perfdata::{AttrFlags, Event, Header};
use views::event_text;
use views::trace_text::TraceText;

use crate::exit::Outcome;
use crate::flags::{InputFlags, ReadFlags};
use crate::open::tell_damage;
use crate::output;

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
        let (header, traces) = (&session.header, TraceText::new(&session.header));
        output::to_stdout(|out| {
            let mut index = 0;
            while let Some(event) = header.events.get(index) {
                let group = event_text::group(&header.events[index..]).filter(|_| self.group);
                let size = event
                    .group
                    .as_ref()
                    .filter(|_| self.group)
                    .map_or(1, |(_, size)| *size);
                writeln!(
                    out,
                    "{}",
                    group.unwrap_or_else(|| self.describe(header, event, traces.tracepoint(index)))
                )?;
                index += size.max(1);
            }
            Ok(())
        })?;
        Ok(tell_damage(&session.path, &session.skip().remarks))
    }

    fn describe(
        &self,
        header: &Header,
        event: &Event,
        tracepoint: Option<&tracefmt::Tracepoint>,
    ) -> String {
        let mut details = Vec::new();
        if self.verbose {
            let fields = event_text::attr_fields(&event.attr, header.attr_size);
            details.extend(
                fields
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}")),
            );
            // It says which event this is, so the newest perf shows it even as a zero.
            if let Some(size) = fields
                .iter()
                .position(|(name, _)| name == "size")
                .filter(|_| event.attr.config == 0)
            {
                details.insert(size + 1, "config: 0".into());
            }
        } else if self.freq {
            let what = if event.attr.flags.contains(AttrFlags::FREQ) {
                "freq"
            } else {
                "period"
            };
            details.push(format!("sample_{what}={}", event.attr.sample_period));
        }
        if self.trace_fields {
            details.push(
                tracepoint.map_or("(not a tracepoint)".into(), |tracepoint| {
                    let own = tracepoint
                        .format
                        .fields
                        .iter()
                        .filter(|field| !field.name.starts_with(b"common_"));
                    format!(
                        "trace_fields: {}",
                        own.map(|field| printable(&field.name))
                            .collect::<Vec<_>>()
                            .join(",")
                    )
                }),
            );
        }
        format!(
            "{}{}{}",
            printable(&event.name),
            if details.is_empty() { "" } else { ": " },
            details.join(", ")
        )
    }
}
