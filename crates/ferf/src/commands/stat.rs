//! `ferf stat`

mod core_types;
mod log;
mod metrics;
mod output;
pub mod report;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use base::Diagnostic;
use counts::{Aggregation, Table, Value};
use record::counting::{Counting, Run};
use record::event::{Catalog, Event, Family, Grouping, MetricPlan};
use record::recording::Destination;
use record::{Ending, Notice, Plan, Tasks};
use views::stat::{CpuTimes, Printer, Syntax};

use self::core_types::CoreTypeFlags;
use self::metrics::MetricFlags;
use self::output::OutputFlags;
use crate::exit::{Outcome, UsageError};
use crate::flags::{EventFlags, TargetFlags, TimingFlags, refused};
use crate::markers::TemporaryProbes;
use crate::{console, recorder};

#[derive(clap::Args, Debug)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(
    subcommand_value_name = "record|report",
    subcommand_help_heading = "Recordings"
)]
pub struct Stat {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Count, and also keep the counts in perf.data
    #[command(alias = "rec")]
    #[command(mut_arg("output", |arg| arg.help(RECORDING_HELP)))]
    Record(Box<Args>),
    /// Show the counts of a recording
    #[command(alias = "rep")]
    Report(report::Report),
}

const RECORDING_HELP: &str = "The recording, or - for standard output; an existing file becomes FILE.old [default: perf.data]";

impl Stat {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self.action {
            None => self.args.run(),
            Some(Action::Record(args)) => args.record(),
            Some(Action::Report(report)) => report.run(),
        }
    }
}

#[derive(clap::Args, Debug)]
#[command(args(lacking()))]
pub struct Args {
    #[command(flatten)]
    events: EventFlags,
    /// Add cache events; more with -dd and -ddd
    #[arg(short, long, action = clap::ArgAction::Count, help_heading = "Events")]
    detailed: u8,
    /// Count no events, only the time
    #[arg(short, long, help_heading = "Events")]
    #[arg(conflicts_with_all = ["event", "detailed", "metrics", "topdown"])]
    null: bool,
    /// Put all events into one group
    #[arg(short, long, help_heading = "Events")]
    group: bool,
    /// Count every event in each of these cgroups
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "cgroup",
        help_heading = "Events"
    )]
    for_each_cgroup: Vec<String>,
    #[command(flatten)]
    core_types: CoreTypeFlags,
    #[command(flatten)]
    metrics: MetricFlags,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    timing: TimingFlags,
    /// Run the command N times, or until interrupted (0), and show means with their standard error
    #[arg(
        short,
        long,
        value_name = "N",
        default_value_t = 1,
        hide_default_value = true
    )]
    repeat: u32,
    /// Print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=u32::MAX.into()))]
    interval_print: Option<u64>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    interval_count: Option<u64>,
    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", conflicts_with = "interval_print")]
    timeout: Option<u64>,
    /// A shell command to run before each run
    #[arg(long, value_name = "COMMAND")]
    pre: Option<OsString>,
    /// A shell command to run after each run
    #[arg(long, value_name = "COMMAND")]
    post: Option<OsString>,
    /// Flush the file systems before each run
    #[arg(short = 'S', long)]
    sync: bool,
    /// Accepted: it tunes how perf reads its counters
    #[arg(long, alias = "no-affinity", hide = true)]
    affinity: bool,
    #[command(flatten)]
    output: OutputFlags,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
    /// What `stat record` adds.
    #[arg(skip)]
    destination: Option<Destination>,
}

#[rustfmt::skip]
fn lacking() -> Vec<clap::Arg> {
    const USE_METRICS: &str = "write the formulas into a file for --metrics-file";
    const LATENCY: &str = "sample the event with `ferf record -W`, and read `ferf script -F +weight`";
    vec![
        refused("percore-show-thread", None, "use --per-core, or -A"),
        refused("pmu-filter", None, "name the PMU in the event, as in -e PMU/EVENT/"),
        refused("hide-zero-events", None, "filter the output of -x"),
        refused("record-tpebs", None, LATENCY),
        refused("tpebs-mode", None, LATENCY),
        refused("transaction", Some('T'), USE_METRICS),
        refused("smi-cost", None, USE_METRICS),
        refused("iostat", None, "count the events of the I/O units with -e"),
        refused("bpf-counters", None, "it counts without BPF"),
    ]
}

/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,\
     iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

impl Args {
    fn record(mut self) -> anyhow::Result<Outcome> {
        if self.repeat != 1 || self.null {
            let message = "`stat record` keeps the events of one run, so it excludes -r and -n";
            return Err(UsageError(message.into()).into());
        }
        let path = self.output.output.take().unwrap_or("perf.data".into());
        if crate::output::is_terminal(&path) {
            let message = "a recording is not for a terminal; pipe it into `ferf stat report`, or \
                           name a file";
            return Err(UsageError(message.into()).into());
        }
        self.destination = Some(if path == Path::new("-") {
            // As in perf, whoever reads the pipe shows the counts.
            self.output.is_discarded = true;
            Destination::StandardOutput
        } else {
            Destination::Path(path)
        });
        self.run()
    }

    fn run(mut self) -> anyhow::Result<Outcome> {
        let _probes = TemporaryProbes::add(&mut self.events, &self.target, &self.command)?;
        let catalog = self.metrics.catalog()?;
        let metrics =
            self.metrics
                .plan(&catalog, self.is_system_wide(), self.target.cpu.clone())?;
        if !self.output.quiet {
            console::tell_all(&metrics.notes);
        }
        let events = self.core_types.narrow(self.events(&catalog, &metrics)?)?;
        let target = self.target.target(!self.command.is_empty(), &events)?;
        if let Some(problem) = self.usage_problem(&target.tasks) {
            return Err(UsageError(problem.into()).into());
        }
        if self.output.verbose > 1 {
            for event in &events {
                recorder::show_attributes(event);
            }
        }
        let mut plan = self.timing.plan(&self.command, target)?;
        let mut printer = self.output.printer(&metrics)?;
        // Top-down alone is shown without its counts.
        let is_tagged = |event: &Event| event.tag.is_some();
        if self.metrics.topdown && self.metrics.metrics.is_empty() && events.iter().all(is_tagged) {
            printer.draws_tree = printer.metric_only.is_none()
                && printer.aggregation == Aggregation::Whole
                && !self.has_cgroups();
            printer.metric_only = Some(Vec::new());
        }

        let mut tables = Vec::new();
        let mut said = Vec::new();
        let ending = loop {
            let Run { table, ending } =
                self.run_once(&events, &mut plan, &mut printer, &mut said)?;
            let is_interrupted = ending.signal.is_some();
            if self.repeat == 0 && self.interval_print.is_none() {
                printer.totals(&self.subject(&plan), &table, &[], cpu_times(ending))?;
            } else if !is_interrupted || tables.is_empty() {
                // A run that was cut short would spoil the mean.
                tables.push(table);
            }
            if is_interrupted || self.repeat > 0 && tables.len() >= self.repeat as usize {
                break ending;
            }
        };

        let runs: Vec<Duration> = tables.iter().map(|table| table.elapsed).collect();
        let totals = if self.repeat > 1 {
            Table::mean_of(&tables)
        } else {
            tables.pop()
        };
        if let Some(totals) = totals {
            if self.interval_print.is_none() || self.output.summary {
                let runs = if self.repeat > 1 { &runs[..] } else { &[] };
                self.print_totals(&totals, runs, ending, &plan, &mut printer)?;
            }
            self.conclude_metrics(&metrics, &totals, &plan, &mut printer)?;
        }
        Ok(recorder::conclude(ending, self.output.quiet))
    }

    /// `said` keeps a note from being repeated in every run.
    fn run_once(
        &self,
        events: &[Event],
        plan: &mut Plan,
        printer: &mut Printer,
        said: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<Run> {
        if let Some(script) = &self.pre {
            run_hook("--pre", script)?;
        }
        if self.sync {
            rustix::fs::sync();
        }
        let run = record::counting::count(
            events.to_vec(),
            &self.counting(),
            plan,
            &mut |time, table| printer.interval(time, &table),
            &mut |notice| self.tell(notice, said),
        )?;
        if let Some(script) = &self.post {
            run_hook("--post", script)?;
        }
        Ok(run)
    }

    fn tell(&self, notice: Notice, said: &mut Vec<Diagnostic>) {
        if self.output.quiet {
            return;
        }
        if let Notice::Diagnostic(note) = &notice {
            if said.contains(note) {
                return;
            }
            said.push(note.clone());
        }
        recorder::show("stat", notice);
    }

    fn print_totals(
        &self,
        totals: &Table,
        runs: &[Duration],
        ending: Ending,
        plan: &Plan,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        let cpu_times = if plan.target.is_workload() {
            cpu_times(ending)
        } else {
            None
        };
        printer
            .totals(&self.subject(plan), totals, runs, cpu_times)
            .context("cannot write the counts")?;
        if !self.output.quiet {
            advise_on_multiplexing(totals);
            if plan.target.tasks != Tasks::All
                && !self.output.no_scale
                && printer.metrics.is_empty()
            {
                console::tell_all(core_types::note_on_scaling(totals).as_slice());
            }
        }
        Ok(())
    }

    fn conclude_metrics(
        &self,
        metrics: &MetricPlan,
        totals: &Table,
        plan: &Plan,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        if self.output.quiet {
            return Ok(());
        }
        metrics::tell_caveats(&metrics.derived, totals);
        if !metrics.has_top_down {
            return Ok(());
        }
        let target = metrics::record_words(&plan.target, &self.command);
        for bottleneck in totals.bottlenecks(&metrics.derived) {
            let line = views::stat::bottleneck_line(&bottleneck, &target);
            // Output for programs gets no prose.
            if printer.syntax == Syntax::Text {
                let written = printer.out.write_all(format!("{line}\n").as_bytes());
                written.context("cannot write the counts")?;
            } else if !self.output.is_to_stderr() {
                console::line(&line);
            }
        }
        Ok(())
    }

    fn events(&self, catalog: &Catalog, metrics: &MetricPlan) -> record::Result<Vec<Event>> {
        let mut events = self
            .events
            .events(catalog, || self.default_events(catalog))?;
        for details in DETAILS.iter().take(self.detailed.into()) {
            events.extend(catalog.parse(details)?);
        }
        for name in metrics.figures.iter().flat_map(|figure| figure.events()) {
            for needed in catalog.parse(&name)? {
                if events.iter().all(|event| event.name != needed.name) {
                    events.push(needed);
                }
            }
        }
        events.extend(metrics.events.iter().cloned());

        if self.group
            && let [leader, members @ ..] = &mut events[..]
        {
            leader.grouping = Grouping::Leader(String::new());
            for member in members {
                member.grouping = Grouping::Member;
            }
        }
        if self.for_each_cgroup.is_empty() {
            return Ok(events);
        }

        let mut in_cgroups = Vec::new();
        for name in &self.for_each_cgroup {
            in_cgroups.extend(events.iter().map(|event| Event {
                cgroup: Some(name.clone()),
                ..event.clone()
            }));
        }
        Ok(in_cgroups)
    }

    fn has_cgroups(&self) -> bool {
        self.events.has_cgroups() || !self.for_each_cgroup.is_empty()
    }

    fn is_system_wide(&self) -> bool {
        !self.target.names_tasks()
            && (self.target.names_cpus() || self.has_cgroups() || self.command.is_empty())
    }

    fn default_events(&self, catalog: &Catalog) -> record::Result<Vec<Event>> {
        if self.null || self.metrics.asks_for_any() {
            return Ok(Vec::new());
        }
        let clock = if self.is_system_wide() {
            "cpu-clock"
        } else {
            "task-clock"
        };

        let hardware = catalog.list(Family::Hardware).unwrap_or_default();
        let hardware = hardware.iter().map(|event| event.spellings[0].as_str());
        let mut names = vec![
            clock,
            "context-switches",
            "cpu-migrations",
            "page-faults",
            "cycles",
        ];
        names.extend(hardware.filter(|name| name.starts_with("stalled-")).rev());
        names.extend(["instructions", "branches", "branch-misses"]);
        catalog.parse(&names.join(","))
    }

    fn usage_problem(&self, tasks: &Tasks) -> Option<&'static str> {
        if self.repeat != 1 && self.command.is_empty() {
            return Some("-r needs a command to repeat");
        }
        if self.output.table && self.repeat < 2 {
            return Some("--table needs -r");
        }
        match self.output.aggregation() {
            Aggregation::Thread if *tasks == Tasks::Workload => {
                Some("--per-thread needs -p, -t, -u or -a")
            }
            Aggregation::Thread if self.has_cgroups() || self.target.cpu.is_some() => {
                Some("--per-thread excludes -C and -G")
            }
            Aggregation::Whole | Aggregation::Thread => None,
            _ if *tasks == Tasks::All => None,
            _ => Some("rows for CPUs, or for sets of them, need -a or -C"),
        }
    }

    fn counting(&self) -> Counting {
        Counting {
            aggregation: self.output.aggregation(),
            inherit: !self.target.no_inherit,
            level: self.target.level(),
            scale: !self.output.no_scale,
            joins_core_types: self.core_types.hybrid_merge,
            interval: self.interval_print.map(Duration::from_millis),
            max_intervals: self.interval_count,
            timeout: self.timeout.filter(|&ms| ms > 0).map(Duration::from_millis),
            destination: self.destination.clone(),
        }
    }

    /// What the heading says that the counts are for.
    fn subject(&self, plan: &Plan) -> String {
        match (&plan.target.tasks, &plan.target.cpus) {
            (Tasks::All, Some(cpus)) => format!("'CPU(s) {cpus}'"),
            (Tasks::All, None) => "'system wide'".into(),
            (Tasks::Processes(pids) | Tasks::Found(pids), _) => {
                format!("process id '{}'", recorder::id_list(pids))
            }
            (Tasks::Threads(tids), _) => format!("thread id '{}'", recorder::id_list(tids)),
            (Tasks::User(uid), _) => format!("user id '{uid}'"),
            (Tasks::Workload, _) => {
                format!(
                    "'{}'",
                    base::text::printable(self.command.join(" ".as_ref()).as_encoded_bytes())
                )
            }
        }
    }
}

fn run_hook(flag: &str, script: &OsString) -> anyhow::Result<()> {
    let status = std::process::Command::new("sh")
        .arg("-c")
        .arg(script)
        .status();
    let status = status.context("cannot run sh")?;
    ensure!(
        status.success(),
        "the command of {flag} failed with {status}"
    );
    Ok(())
}

fn cpu_times(ending: Ending) -> Option<CpuTimes> {
    let workload = ending.workload?;
    Some(CpuTimes {
        user: workload.user_time,
        system: workload.system_time,
    })
}

fn advise_on_multiplexing(totals: &Table) {
    let mut rows = totals
        .rows
        .iter()
        .filter(|row| row.running == 0 && !core_types::is_of_unused_core_type(totals, row));
    let Some(starved) = rows.find(|row| row.value == Value::NotCounted && row.enabled > 0) else {
        return;
    };
    let remedy = if sys::procfs::kernel_setting("nmi_watchdog") == Some(1) {
        "count fewer at once, or free one with `sysctl kernel.nmi_watchdog=0`"
    } else {
        "count fewer at once"
    };
    let message = format!(
        "{} never got a hardware counter",
        totals.events[starved.event].name
    );
    console::tell(&Diagnostic::note(message).with_remedy(remedy));
}
