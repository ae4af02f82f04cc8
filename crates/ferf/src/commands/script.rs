//! `ferf script`

use std::io::{IsTerminal, Write};

use base::Diagnostic;
use perfdata::RecordKind;
use profile::trace::Itrace;
use profile::{Request, Session, Summary};
use views::export::Format;
use views::script::{Clock, FieldChoice};
use views::trace_text::TraceText;

use super::export::{Export, PictureFlags};
use super::stat;
use crate::exit::{Outcome, UsageError};
use crate::flags::{
    FilterFlags, GivenFlags, HeaderFlags, InputFlags, ItraceFlags, ReadFlags, StackFlags, WallFlags,
};
use crate::flags::{lacking_in_report_and_script, refused};
use crate::open::open_input;
use crate::output;

/// Print every sample of a recording
#[derive(clap::Args, Clone, Debug, Default)]
// In perf, `script -d` is a debugging mode.
#[command(mut_arg("dsos", |arg| arg.short(None)), args(lacking()))]
pub struct Script {
    #[command(flatten)]
    given: GivenFlags,
    #[command(flatten)]
    pub input: InputFlags,
    /// The fields, or +FIELD and -FIELD to change the usual ones; `hw:`, `sw:`, `trace:` or `raw:`
    /// in front limits them to those events. comm, tid, pid, time, cpu, event, period, trace, ip,
    /// sym, symoff, dso, dsoff, srcline, addr, brstack, brstacksym, brstackoff, iregs, uregs,
    /// data_src, weight, ins_lat, phys_addr, misc, cgroup, insn, insnlen, disasm; for hardware
    /// trace also flags, callindent, ipc, synth
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Leave out call chains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    #[command(flatten)]
    stacks: StackFlags,
    /// Show the calls in a hardware trace, indented by their depth
    #[arg(long, conflicts_with_all = ["call_ret_trace", "insn_trace"])]
    call_trace: bool,
    /// Show the calls and the returns
    #[arg(long, conflicts_with = "insn_trace")]
    call_ret_trace: bool,
    /// Show every instruction of a hardware trace, as its bytes or as text
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "raw")]
    insn_trace: Option<InstructionForm>,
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
    /// Show each thread's namespaces; needs `record --namespaces`
    #[arg(long)]
    show_namespace_events: bool,
    /// Accepted: ferf has one unwinder
    #[arg(long, value_name = "STYLE", hide = true)]
    unwind_style: Option<String>,
    /// Accepted: a call chain that came in a record of its own is always joined to its sample
    #[arg(long, hide = true)]
    merge_callchains: bool,
    /// Show every record
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,
    #[command(flatten)]
    header: HeaderFlags,
    #[command(flatten)]
    itrace: ItraceFlags,
    #[command(flatten)]
    wall: WallFlags,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    filters: FilterFlags,
    /// `report flamegraph [-- -o FILE]` writes flamegraph.html, as `ferf export` would
    #[arg(value_name = "SCRIPT")]
    script_words: Vec<String>,
}

const NO_SCRIPTS: &str = "`ferf export --format json` gives every sample to a program of yours";

#[rustfmt::skip]
fn lacking() -> Vec<clap::Arg> {
    const DUMP: &str = "-D shows every record";
    let mut flags = vec![
        refused("script", Some('s'), NO_SCRIPTS),
        refused("gen-script", Some('g'), NO_SCRIPTS),
        refused("list", Some('l'), "its one script is `ferf script report flamegraph`"),
        refused("dlfilter", None, NO_SCRIPTS),
        refused("dlarg", None, NO_SCRIPTS),
        refused("list-dlfilters", None, NO_SCRIPTS),
        refused("all-cpus", Some('a'), "use `ferf record -a -o - | ferf script`"),
        refused("debug-mode", Some('d'), "use --show-lost-events, or `ferf report --stats`"),
        refused("Latency", Some('L'), "use `ferf report -s common_flags,common_preempt_count`"),
        refused("dump-unsorted-raw-trace", None, "-D gives each record's offset in the file"),
        refused("per-event-dump", None, "use `ferf export -e EVENT --format json`"),
        refused("addr-range", None, "use -S with the function's name"),
        refused("show-kernel-path", None, "-v says where the kernel's names come from"),
        refused("show-round-events", None, DUMP),
        refused("show-text-poke-events", None, DUMP),
        refused("guest-code", None, "use --guestvmlinux or --guestkallsyms"),
        refused("stop-bt", None, "use --max-stack"),
        refused("graph-function", None, "use --call-trace with --time, or with -S"),
        refused("max-blocks", None, "`-F +brstacksym` shows recorded branches"),
        refused("xed", None, "use --insn-trace=disasm, or -F +disasm"),
    ];
    flags.extend(lacking_in_report_and_script());
    flags
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum InstructionForm {
    Raw,
    Disasm,
}

impl Script {
    /// `--call-trace` and its kin stand for some fields and some letters of `--itrace`.
    fn expand_trace_flags(&mut self) -> anyhow::Result<()> {
        let (fields, letters) = match self.insn_trace {
            Some(InstructionForm::Raw) => ("+insn,-event,-period", "i0ns"),
            Some(InstructionForm::Disasm) => ("+disasm,-event,-period", "i0ns"),
            None if self.call_trace => ("-ip,-addr,-event,-period,+callindent", "cewp"),
            None if self.call_ret_trace => ("-ip,-addr,-event,-period,+callindent,+flags", "crewp"),
            None => return Ok(()),
        };
        self.fields.insert(0, fields.into());
        self.itrace.itrace.get_or_insert(Some(letters.parse()?));
        self.stacks.ns = true;
        Ok(())
    }

    pub fn run(mut self) -> anyhow::Result<Outcome> {
        if !self.script_words.is_empty() {
            return self.run_script();
        }
        // As in perf.
        self.read.symbols.show_parameters |= self.read.verbose > 0;
        self.expand_trace_flags()?;
        if self.dump_raw_trace {
            self.itrace.packets_only();
        }
        let choice = FieldChoice::parse(&self.fields).map_err(UsageError)?;
        let path = self.input.path();
        let input = open_input(path, self.read.symbols.options())?;
        let shows_records = self.dump_raw_trace || self.header.header_only;
        if !shows_records && stat::report::has_counts(&input.reader) {
            return output::to_stdout(|out| stat::report::list_counts(input.reader, out));
        }
        let itrace = self.itrace.choice(Itrace::ForListing);
        let session = self.wall.session_of(&self.read, input, path, itrace)?;
        let script = self.options(&session, &choice)?;
        let request = self.read.request(&session, &self.filters)?;
        let traces = TraceText::new(&session.header);
        self.read.tell(&traces.diagnostics);

        let summary = output::to_stdout(|out| {
            self.header.write(out, &session)?;
            if self.header.header_only {
                return Ok(session.skip());
            }
            // On a terminal, the text itself shows the progress.
            if std::io::stdout().is_terminal() {
                return self.write(out, &session, &script, &traces, request);
            }
            self.read.with_progress(request, |request| {
                self.write(out, &session, &script, &traces, request)
            })
        })?;
        Ok(self.read.conclude(&session, &summary))
    }

    /// Of the scripts that come with perf, ferf has the one that people use.
    fn run_script(self) -> anyhow::Result<Outcome> {
        let words: Vec<&str> = self.script_words.iter().map(String::as_str).collect();
        let output = match words[..] {
            ["report", "flamegraph"] => "flamegraph.html",
            ["report", "flamegraph", "-o" | "--output", file] => file,
            ["report", "flamegraph", ..] => {
                let message = "flamegraph takes only -o FILE here; `ferf export` has more choices";
                return Err(UsageError(message.into()).into());
            }
            ["flamegraph", ..] | ["record", "flamegraph", ..] => {
                let message = "to record a flame graph, use `ferf profile -g --html FILE`";
                return Err(UsageError(message.into()).into());
            }
            _ => {
                let message = format!("ferf does not run perf's scripts: {NO_SCRIPTS}");
                return Err(UsageError(message).into());
            }
        };

        let export = Export {
            given: self.given,
            input: vec![self.input.path().into()],
            output: Some(output.into()),
            format: Some(Format::Html),
            picture: PictureFlags {
                frames: self.stacks.frames,
                ..PictureFlags::default()
            },
            read: self.read.clone(),
            filters: self.filters,
            ..Export::default()
        };
        let outcome = export.run()?;
        if output != "-" {
            self.read
                .tell(&[Diagnostic::note(format!("wrote {output}"))]);
        }
        Ok(outcome)
    }

    fn write(
        &self,
        out: &mut (dyn Write + Send),
        session: &Session,
        script: &views::script::Script,
        traces: &TraceText,
        request: Request,
    ) -> anyhow::Result<Summary> {
        if self.dump_raw_trace {
            let (_, summary) = views::dump::write(out, session, request)?;
            return Ok(summary);
        }
        Ok(script.write(out, session, traces, request)?)
    }

    fn options(
        &self,
        session: &Session,
        choice: &FieldChoice,
    ) -> anyhow::Result<views::script::Script> {
        let stack_depth = if self.hide_call_graph {
            0
        } else {
            self.stacks.frames.depth()
        };
        let clock = if self.reltime {
            Clock::SinceFirst
        } else if self.deltatime {
            Clock::SincePrevious
        } else {
            Clock::Absolute
        };
        let fields = choice.resolve(&session.header.events, stack_depth > 0);

        Ok(views::script::Script {
            fields: fields.map_err(anyhow::Error::msg)?,
            selection: self.filters.selection()?,
            stack_depth,
            inlines: !self.stacks.frames.no_inline,
            full_paths: self.stacks.full_source_path,
            nanoseconds: self.stacks.ns,
            clock,
            shown_records: self.shown_records(),
        })
    }

    fn shown_records(&self) -> Vec<RecordKind> {
        let mut kinds = Vec::new();
        if self.show_mmap_events {
            kinds.extend([RecordKind::MMAP, RecordKind::MMAP2]);
        }
        if self.show_task_events {
            kinds.extend([RecordKind::COMM, RecordKind::FORK, RecordKind::EXIT]);
        }
        if self.show_switch_events {
            kinds.extend([RecordKind::SWITCH, RecordKind::SWITCH_CPU_WIDE]);
        }
        if self.show_lost_events {
            kinds.push(RecordKind::LOST);
        }
        if self.show_bpf_events {
            kinds.extend([RecordKind::KSYMBOL, RecordKind::BPF_EVENT]);
        }
        if self.show_namespace_events {
            kinds.push(RecordKind::NAMESPACES);
        }
        if self.show_cgroup_events {
            kinds.push(RecordKind::CGROUP);
        }
        kinds
    }
}
