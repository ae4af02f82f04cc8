//! `ferf trace`

mod event_choice;
mod live_trace;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use analysis::syscalls::{self, Grouping, Query};
use base::Diagnostic;
use base::text::counted;
use perfdata::{AttrFlags, Header, SampleType};
use profile::{Request, Session, Summary};
use record::Tasks;
use record::sampling::CallGraph;
use views::syscalls::{Layout, Printer, summary};

use super::record as recording;
use crate::exit::{Outcome, UsageError};
use crate::flags::sampling::parse_pages;
use crate::flags::{EventFlags, FilterFlags, ReadFlags, TargetFlags, TimingFlags, refused};
use crate::output::{self, Output};
use crate::recorder;
use event_choice::{CALL_EVENTS, EventChoice};

/// Show the system calls of a command, of running processes or of the whole machine
#[derive(clap::Args)]
#[command(
    args(lacking()),
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
#[command(mut_arg("no_inherit", |flag| flag.short(None)))]
#[command(mut_arg("event", |flag| flag.alias("expr").help(EVENT_HELP)))]
pub struct Trace {
    /// Read a recording of `ferf trace record`, and trace nothing
    #[arg(short, long, value_name = "FILE", conflicts_with = "command")]
    input: Option<PathBuf>,
    /// Write the trace to this file, and not to standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show only the sums of each system call
    #[arg(short, long)]
    summary: bool,
    /// Show those sums after the calls
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Count each error in the sums; implies -s without -S
    #[arg(long)]
    errno_summary: bool,
    /// A table of sums for each thread, for each cgroup, or one in total
    #[arg(long, value_name = "MODE", default_value = "thread", value_parser = parse_grouping)]
    summary_mode: Grouping,
    /// The most rows of each table of sums
    #[arg(long, value_name = "N")]
    max_summary: Option<usize>,
    /// Only the calls that take at least this many milliseconds
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    duration: Option<u64>,
    /// Only the calls that fail
    #[arg(long)]
    failure: bool,
    /// Stop after this many lines
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: Option<u64>,
    /// Leave out these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    filter_pids: Vec<i32>,
    /// Show system calls even where -e names only other events
    #[arg(long, overrides_with = "no_syscalls")]
    syscalls: bool,
    /// Show only the other events of -e
    #[arg(long)]
    no_syscalls: bool,
    /// Show paths as pointers, and add no probe to the kernel
    #[arg(long)]
    no_paths: bool,
    /// Show the clock's own times, and not those since the first event
    #[arg(short = 'T', long)]
    time: bool,
    /// Show each event's CPU
    #[arg(long)]
    show_cpu: bool,
    /// Show each thread's name (the default)
    #[arg(long, overrides_with = "no_comm")]
    comm: bool,
    /// Show only its id
    #[arg(long)]
    no_comm: bool,
    /// Show where each call was made, by auto, fp[,FRAMES], dwarf[,BYTES] or lbr
    #[arg(long, value_name = "MODE")]
    call_graph: Option<CallGraph>,
    /// Show the kernel's frames of a system call too
    #[arg(long)]
    kernel_syscall_graph: bool,
    /// The most frames to show; implies --call-graph dwarf
    #[arg(long, value_name = "N")]
    max_stack: Option<u16>,
    /// Only the calls with at least so many frames; implies --call-graph dwarf
    #[arg(long, value_name = "N")]
    min_stack: Option<u16>,
    /// The size of each ring buffer: pages, or bytes with K, M or G [default: 4M]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_pages)]
    mmap_pages: Option<usize>,
    #[command(flatten)]
    _accepted: AcceptedFlags,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    timing: TimingFlags,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
}

const EVENT_HELP: &str = "System calls such as openat,read* or !futex, and tracepoints";

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Record system calls into perf.data, for `ferf trace -i` and `ferf report --histogram`
    Record(Box<Record>),
}

#[derive(clap::Args)]
pub struct Record {
    /// Record no paths, and add no probe to the kernel
    #[arg(long)]
    no_paths: bool,
    #[command(flatten)]
    record: recording::Args,
}

/// These choose how perf works inside, or ask for what ferf always does.
#[derive(clap::Args)]
struct AcceptedFlags {
    #[arg(short, long, hide = true)]
    force: bool,
    #[arg(long, hide = true, aliases = ["no-bpf-summary", "force-btf", "sort-events"])]
    bpf_summary: bool,
    #[arg(long, hide = true, value_name = "MS")]
    proc_map_timeout: Option<u32>,
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 9] {
    const SCRIPT: &str = "use `ferf trace record` and `ferf script`";
    [
        refused("pf", Some('F'), "add -e exceptions:page_fault_user, or use `ferf record -d -e faults`"),
        refused("sched", None, "`ferf sched timehist -s` gives each thread's run time"),
        refused("switch-on", None, SCRIPT),
        refused("switch-off", None, SCRIPT),
        refused("show-on-off-events", None, SCRIPT),
        refused("print-sample", None, SCRIPT),
        refused("libtraceevent_print", None, SCRIPT),
        refused("bitmask-list", None, SCRIPT),
        refused("tool_stats", None, "the sums of -s count the events"),
    ]
}

fn parse_grouping(text: &str) -> Result<Grouping, &'static str> {
    match text {
        "thread" => Ok(Grouping::Thread),
        "cgroup" => Ok(Grouping::Cgroup),
        "total" => Ok(Grouping::Total),
        _ => Err("give thread, cgroup or total"),
    }
}

/// In nanoseconds.
fn parse_milliseconds(text: &str) -> Result<u64, &'static str> {
    match text.parse::<f64>() {
        Ok(milliseconds @ 0.0..) => Ok((milliseconds * 1e6) as u64),
        _ => Err("give a number of milliseconds, such as 0.5"),
    }
}

/// What is left to say once the trace has been written.
struct Written {
    summary: Summary,
    unknown: u64,
}

impl Trace {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        if let Some(Subcommand::Record(record)) = self.subcommand.take() {
            return record.run();
        }
        match self.input.take() {
            Some(path) => self.replay(&path),
            None => live_trace::run(self),
        }
    }

    fn has_summary(&self) -> bool {
        self.summary || self.with_summary || self.errno_summary
    }

    fn has_lines(&self) -> bool {
        self.with_summary || !self.has_summary()
    }

    fn asks_for_stacks(&self) -> bool {
        self.call_graph.is_some_and(|mode| mode != CallGraph::None)
            || self.max_stack.is_some()
            || self.min_stack.is_some()
            || self.kernel_syscall_graph
    }

    fn query(&self, choice: &EventChoice, has_stacks: bool) -> Query {
        Query {
            choice: choice.calls.clone(),
            ignored_pids: self.filter_pids.clone(),
            grouping: self.has_summary().then_some(self.summary_mode),
            stack_depth: if has_stacks && self.has_lines() {
                usize::MAX
            } else {
                0
            },
            ..Query::default()
        }
    }

    fn replay(mut self, path: &Path) -> anyhow::Result<Outcome> {
        let session = self.read.open(path)?;
        let header = &session.header;
        let arch = header
            .features
            .arch()
            .ok_or(syscalls::Error::UnknownArchitecture)?;
        let choice = EventChoice::take_from(&mut self.events, arch)?;
        if choice.has_tracepoints {
            let message = "with -i, -e takes only system calls; the recording's other events are always shown";
            return Err(UsageError(message.into()).into());
        }

        anyhow::ensure!(
            has_calls(header) || !(self.has_summary() || choice.names_calls()),
            "{} has no system calls; record them with `ferf trace record`",
            path.display()
        );
        let recorded: SampleType = header.events.iter().map(|it| it.attr.sample_type).collect();
        let has_stacks = recorded.contains(SampleType::CALLCHAIN);
        anyhow::ensure!(
            has_stacks || !self.asks_for_stacks(),
            "the recording has no call chains; record with `ferf trace record -g`"
        );
        anyhow::ensure!(
            recorded.contains(SampleType::CGROUP) || self.summary_mode != Grouping::Cgroup,
            "the recording has no cgroups; record with `ferf trace record --all-cgroups`"
        );

        let mut query = self.query(
            &choice,
            has_stacks && self.call_graph != Some(CallGraph::None),
        );
        query.names_descriptors = saw_every_close(header);
        let filters = FilterFlags {
            cpu: self.target.cpu.as_ref().map(ToString::to_string),
            ..FilterFlags::default()
        };
        query.window = filters.window(header)?;
        match self.target.target(false, &[])?.tasks {
            Tasks::Processes(pids) => query.selection.pids = pids,
            Tasks::Threads(tids) => query.selection.tids = tids,
            Tasks::All => {}
            _ => {
                return Err(
                    UsageError("a recording does not know users; use -p or -t".into()).into(),
                );
            }
        }

        if let Some(output) = &self.output {
            output::refuse_to_replace(&[path], output)?;
        }
        let written = Output::log(self.output.as_deref())?.fill(|out| {
            self.write(
                out,
                &session,
                &query,
                self.read.whole(),
                &AtomicBool::new(false),
            )
        })?;
        Ok(self.conclude(&session, &written))
    }

    fn write(
        &self,
        out: &mut (dyn Write + Send),
        session: &Session,
        query: &Query,
        request: Request,
        is_done: &AtomicBool,
    ) -> anyhow::Result<Written> {
        let mut printer = Printer::new(out, session, self.layout(&session.header), is_done);
        let (traced, summary) = syscalls::follow(session, query, request, &mut printer)?;
        if self.has_summary() {
            let layout = summary::Layout {
                errors: self.errno_summary,
                most_rows: self.max_summary,
            };
            summary::write(out, session, &traced, &layout)?;
        }
        Ok(Written {
            summary,
            unknown: traced.unknown,
        })
    }

    fn layout(&self, header: &Header) -> Layout {
        Layout {
            absolute_times: self.time,
            cpus: self.show_cpu,
            comms: !self.no_comm,
            has_calls: has_calls(header),
            shortest: self.duration,
            only_failures: self.failure,
            kernel_frames: self.kernel_syscall_graph,
            fewest_frames: self.min_stack.map_or(0, usize::from),
            most_frames: self.max_stack.map_or(usize::MAX, usize::from),
            most_lines: if self.has_lines() {
                self.max_events
            } else {
                Some(0)
            },
        }
    }

    fn conclude(&self, session: &Session, written: &Written) -> Outcome {
        if written.unknown > 0 {
            let calls = counted(written.unknown, "call");
            let message =
                format!("the duration of {calls} is not known: events were lost meanwhile");
            let remedy = "use larger buffers (-m), or fewer calls (-e)";
            self.read
                .tell(&[Diagnostic::warning(message).with_remedy(remedy)]);
        }
        self.read.conclude(session, &written.summary)
    }
}

fn has_calls(header: &Header) -> bool {
    let mut events = header.events.iter();
    events.any(|event| event.name.starts_with(b"raw_syscalls:"))
}

/// A recording of some threads, CPUs, times or calls may lack the `close` that ends a descriptor's
/// name.
fn saw_every_close(header: &Header) -> bool {
    const NARROWING: [&[u8]; 7] = [
        b"-C",
        b"--cpu",
        b"-t",
        b"--tid",
        b"-D",
        b"--delay",
        b"--control",
    ];
    let words = header.features.command_line().unwrap_or_default();
    let mut own_words = words.iter().take_while(|word| **word != b"--");
    let inherits = header
        .events
        .iter()
        .all(|it| it.attr.flags.contains(AttrFlags::INHERIT));
    inherits && !own_words.any(|word| NARROWING.iter().any(|flag| word.starts_with(flag)))
}

impl Record {
    fn run(self) -> anyhow::Result<Outcome> {
        let mut record = self.record;
        let quiet = record.output.quiet;
        record.add_tracepoints(CALL_EVENTS);
        // With -a, each write of the recording would be recorded in turn.
        record.events.exclude_ferf();
        let mut probes = None;
        if !self.no_paths && !record.output.dry_run {
            probes = live_trace::install_path_probes(quiet);
        }
        if let Some(probes) = &probes {
            record.events.add(&probes.events());
        }

        let summary = record.record()?;
        // Ending by a signal would leave them behind.
        drop(probes);
        let ending = summary.map(|it| it.ending).unwrap_or_default();
        Ok(recorder::conclude(ending, quiet))
    }
}
