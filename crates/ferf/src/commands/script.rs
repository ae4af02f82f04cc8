//! `ferf script`

use std::io::IsTerminal;

use perfdata::RecordKind;
use profile::Request;
use views::script::{Clock, FieldChoice};
use views::trace_text::TraceText;

use crate::exit::{Outcome, UsageError};
use crate::flags::{FilterFlags, HeaderFlags, InputFlags, ReadFlags, StackFlags};
use crate::progress::with_progress;
use crate::{console, output};

#[derive(clap::Args, Clone, Debug, Default)]
// In perf, `script -d` is a debugging mode.
#[command(mut_arg("dsos", |arg| arg.short(None)))]
pub struct Script {
    #[command(flatten)]
    input: InputFlags,
    /// The fields, or +FIELD and -FIELD to change the usual ones; `hw:`, `sw:`, `trace:` or `raw:` in front limits
    /// them to those events. comm, tid, pid, time, cpu, event, period, trace, ip, sym, symoff, dso, dsoff, srcline,
    /// addr, brstack, brstacksym, brstackoff, iregs, uregs, data_src, weight, ins_lat, phys_addr, misc, cgroup
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Leave out call chains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    #[command(flatten)]
    stacks: StackFlags,
    /// Count time from the first line
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Count time from the line before
    #[arg(long)]
    deltatime: bool,
    /// Show when code is mapped
    #[arg(long)]
    show_mmap_events: bool,
    /// Show when threads start, end and are renamed
    #[arg(long)]
    show_task_events: bool,
    /// Show context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Show where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Show when BPF programs and other kernel code come and go
    #[arg(long)]
    show_bpf_events: bool,
    /// Show the recording's cgroups
    #[arg(long)]
    show_cgroup_events: bool,
    /// Accepted: ferf has one unwinder
    #[arg(long, value_name = "STYLE", hide = true)]
    unwind_style: Option<String>,
    /// Show every record
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,
    #[command(flatten)]
    header: HeaderFlags,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

impl Script {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let choice = FieldChoice::parse(&self.fields).map_err(UsageError)?;
        let session = self.read.open(self.input.path())?;
        let stack_depth = if self.hide_call_graph {
            0
        } else {
            self.stacks.frames.depth()
        };
        let script = views::script::Script {
            fields: choice
                .resolve(&session.header.events, stack_depth > 0)
                .map_err(anyhow::Error::msg)?,
            selection: self.filters.selection()?,
            stack_depth,
            inlines: !self.stacks.frames.no_inline,
            full_paths: self.stacks.full_source_path,
            nanoseconds: self.stacks.ns,
            clock: if self.reltime {
                Clock::SinceFirst
            } else if self.deltatime {
                Clock::SincePrevious
            } else {
                Clock::Absolute
            },
            shown_records: self.shown_records(),
        };
        let request = Request {
            window: self.filters.window(&session.header)?,
            workers: self.read.workers,
            ..Request::default()
        };
        let traces = TraceText::new(&session.header);
        traces
            .diagnostics
            .iter()
            .filter(|_| !self.read.quiet)
            .for_each(console::tell);
        let summary = output::to_stdout(|out| {
            self.header.write(out, &session)?;
            if self.header.header_only {
                return Ok(session.skip());
            }
            // On a terminal, the text itself shows the progress.
            Ok(with_progress(
                !self.read.quiet && !std::io::stdout().is_terminal(),
                |progress| {
                    let request = Request {
                        progress: Some(progress),
                        ..request
                    };
                    match self.dump_raw_trace {
                        true => {
                            views::dump::write(out, &session, request).map(|(_, summary)| summary)
                        }
                        false => script.write(out, &session, &traces, request),
                    }
                },
            )?)
        })?;
        Ok(self.read.conclude(&session, &summary))
    }

    fn shown_records(&self) -> Vec<RecordKind> {
        let choices: [(bool, &[RecordKind]); 6] = [
            (
                self.show_mmap_events,
                &[RecordKind::MMAP, RecordKind::MMAP2],
            ),
            (
                self.show_task_events,
                &[RecordKind::COMM, RecordKind::FORK, RecordKind::EXIT],
            ),
            (
                self.show_switch_events,
                &[RecordKind::SWITCH, RecordKind::SWITCH_CPU_WIDE],
            ),
            (self.show_lost_events, &[RecordKind::LOST]),
            (
                self.show_bpf_events,
                &[RecordKind::KSYMBOL, RecordKind::BPF_EVENT],
            ),
            (self.show_cgroup_events, &[RecordKind::CGROUP]),
        ];
        choices
            .into_iter()
            .filter(|(wanted, _)| *wanted)
            .flat_map(|(_, kinds)| kinds)
            .copied()
            .collect()
    }
}
