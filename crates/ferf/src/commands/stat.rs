//! `ferf stat`

mod figures_only;
mod layout;
mod log;
mod numbers;
mod output;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, ensure};
use layout::Printer;
use output::OutputFlags;
use record::counting::{Counting, Grain, Metric, Run, Table, Value};
use record::event::{Catalog, Event, Family, Grouping};
use record::{Notice, Plan, Tasks};

use crate::exit::{Outcome, UsageError};
use crate::flags::{EventFlags, TargetFlags, TimingFlags, refused};

#[derive(clap::Args, Debug)]
#[command(args(lacking()), group = clap::ArgGroup::new("grain").args(["no_aggr", "per_core", "per_cache", "per_cluster", "per_die", "per_socket", "per_node", "per_thread"]))]
pub struct Args {
    #[command(flatten)]
    events: EventFlags,
    /// Add cache events; more with -dd and -ddd
    #[arg(short, long, action = clap::ArgAction::Count, help_heading = "Events")]
    detailed: u8,
    /// Count the events that these figures need, such as insn_per_cycle
    #[arg(short = 'M', long, value_name = "NAMES", value_delimiter = ',', value_parser = Metric::named, help_heading = "Events")]
    metrics: Vec<&'static Metric>,
    /// Count no events, only the time
    #[arg(short, long, help_heading = "Events", conflicts_with_all = ["event", "detailed", "metrics"])]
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
    target: TargetFlags,
    #[command(flatten)]
    timing: TimingFlags,
    /// Run the command N times, or until interrupted (0), and show means with their spread
    #[arg(
        short,
        long,
        value_name = "N",
        default_value_t = 1,
        hide_default_value = true
    )]
    repeat: u32,
    /// Print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=u32::MAX.into()))]
    interval_print: Option<u64>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = clap::value_parser!(u64).range(1..))]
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
    #[command(flatten)]
    output: OutputFlags,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

fn lacking() -> [clap::Arg; 7] {
    const NO_TABLES: &str = "it has no vendors' tables of metrics; name the events with -e";
    [
        refused("topdown", None, NO_TABLES),
        refused("transaction", Some('T'), NO_TABLES),
        refused("smi-cost", None, NO_TABLES),
        refused("iostat", None, NO_TABLES),
        refused("hybrid-merge", None, "each core type has a row of its own"),
        refused(
            "cputype",
            None,
            "name the core type in the event, as in cpu_core/cycles/",
        ),
        refused("bpf-counters", None, "it counts without BPF"),
    ]
}

/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        if let Some(word) = self
            .command
            .first()
            .filter(|word| *word == "record" || *word == "report")
        {
            let message = format!(
                "ferf does not support perf's `stat {}`; keep counts with -o and -j",
                word.display()
            );
            return Err(UsageError(message).into());
        }
        let events = self.events()?;
        let target = self.target.target(!self.command.is_empty(), &events)?;
        let counting = self.counting(&target.tasks)?;
        events
            .iter()
            .filter(|_| self.output.verbose > 1)
            .for_each(crate::recorder::show_attributes);
        let mut plan = self.timing.plan(&self.command, target)?;
        let mut printer = self.output.printer(counting.grain, &self.metrics)?;

        let (mut tables, mut said) = (Vec::new(), Vec::new());
        let ending = loop {
            let run = self.run_once(&events, &counting, &mut plan, &mut printer, &mut said)?;
            // A run that was cut short would spoil the mean.
            if run.ending.signal.is_none() || tables.is_empty() {
                tables.push(run.table);
            }
            if self.repeat == 0 && counting.interval.is_none() {
                tables.drain(..).try_for_each(|table| {
                    printer.totals(&self.subject(&plan), &table, &[], run.ending.workload)
                })?;
            }
            if run.ending.signal.is_some()
                || self.repeat > 0 && tables.len() >= self.repeat as usize
            {
                break run.ending;
            }
        };
        let runs: Vec<Duration> = tables
            .iter()
            .map(|table| table.elapsed)
            .filter(|_| self.repeat > 1)
            .collect();
        let totals = if self.repeat > 1 {
            Table::mean_of(&tables)
        } else {
            tables.pop()
        };
        if let Some(totals) = totals.filter(|_| counting.interval.is_none() || self.output.summary)
        {
            let usage = ending.workload.filter(|_| plan.target.is_workload());
            printer
                .totals(&self.subject(&plan), &totals, &runs, usage)
                .context("cannot write the counts")?;
            self.advise(&totals);
        }
        Ok(crate::recorder::conclude(ending, self.output.quiet))
    }

    /// `said` keeps a note from being repeated in every run.
    fn run_once(
        &self,
        events: &[Event],
        counting: &Counting,
        plan: &mut Plan,
        printer: &mut Printer,
        said: &mut Vec<base::Diagnostic>,
    ) -> anyhow::Result<Run> {
        let hook = |flag: &str, script: &Option<OsString>| {
            let Some(script) = script else { return Ok(()) };
            let status = std::process::Command::new("sh")
                .arg("-c")
                .arg(script)
                .status()
                .context("cannot run sh")?;
            ensure!(
                status.success(),
                "the command of {flag} failed with {status}"
            );
            Ok(())
        };
        let mut tell = |notice| match notice {
            _ if self.output.quiet => {}
            Notice::Diagnostic(note) if said.contains(&note) => {}
            Notice::Diagnostic(note) => {
                crate::console::tell(&note);
                said.push(note);
            }
            other => crate::recorder::show("stat", other),
        };
        hook("--pre", &self.pre)?;
        if self.sync {
            rustix::fs::sync();
        }
        let mut interval = |time, table| printer.interval(time, &table);
        let run =
            record::counting::count(events.to_vec(), counting, plan, &mut interval, &mut tell)?;
        hook("--post", &self.post)?;
        Ok(run)
    }

    fn events(&self) -> record::Result<Vec<Event>> {
        let catalog = Catalog::local();
        let mut events = self
            .events
            .events(&catalog, || self.default_events(&catalog))?;
        for details in DETAILS.iter().take(self.detailed.into()) {
            events.extend(catalog.parse(details)?);
        }
        for name in self.metrics.iter().flat_map(|metric| metric.events) {
            let is_new = |new: &Event| events.iter().all(|event| event.name != new.name);
            events.extend(
                catalog
                    .parse(name)?
                    .into_iter()
                    .filter(is_new)
                    .collect::<Vec<_>>(),
            );
        }
        for (index, event) in events.iter_mut().enumerate().filter(|_| self.group) {
            event.grouping = if index == 0 {
                Grouping::Leader(String::new())
            } else {
                Grouping::Member
            };
        }
        let in_cgroup = |name: &String| -> Vec<Event> {
            events
                .iter()
                .map(|event| Event {
                    cgroup: Some(name.clone()),
                    ..event.clone()
                })
                .collect()
        };
        Ok(if self.for_each_cgroup.is_empty() {
            events
        } else {
            self.for_each_cgroup.iter().flat_map(in_cgroup).collect()
        })
    }

    fn default_events(&self, catalog: &Catalog) -> record::Result<Vec<Event>> {
        if self.null || !self.metrics.is_empty() {
            return Ok(Vec::new());
        }
        let flags = &self.target;
        let has_tasks = !flags.pid.is_empty() || !flags.tid.is_empty() || flags.uid.is_some();
        let has_cgroups = self.events.has_cgroups() || !self.for_each_cgroup.is_empty();
        let whole_cpus = !has_tasks
            && (flags.all_cpus || flags.cpu.is_some() || has_cgroups || self.command.is_empty());
        let clock = if whole_cpus {
            "cpu-clock"
        } else {
            "task-clock"
        };
        let hardware = catalog.list(Family::Hardware).unwrap_or_default();
        let stalls = hardware
            .iter()
            .map(|event| &event.spellings[0])
            .filter(|name| name.starts_with("stalled-"));
        let stalls: String = stalls.rev().map(|name| format!("{name},")).collect();
        catalog.parse(&format!(
            "{clock},context-switches,cpu-migrations,page-faults,cycles,{stalls}instructions,branches,branch-misses"
        ))
    }

    fn counting(&self, tasks: &Tasks) -> Result<Counting, UsageError> {
        let flags = &self.output;
        let grains = [
            (flags.no_aggr, Grain::Cpu),
            (flags.per_core, Grain::Core),
            (
                flags.per_cache.is_some(),
                Grain::Cache(flags.per_cache.flatten()),
            ),
            (flags.per_cluster, Grain::Cluster),
            (flags.per_die, Grain::Die),
            (flags.per_socket, Grain::Socket),
            (flags.per_node, Grain::Node),
            (flags.per_thread, Grain::Thread),
        ];
        let grain = grains
            .into_iter()
            .find(|(on, _)| *on)
            .map_or(Grain::Whole, |(_, grain)| grain);
        let has_cgroups = self.events.has_cgroups() || !self.for_each_cgroup.is_empty();
        let problem = match grain {
            _ if self.repeat != 1 && self.command.is_empty() => {
                Some("-r needs a command to repeat")
            }
            _ if flags.table && self.repeat < 2 => Some("--table needs -r"),
            Grain::Whole => None,
            Grain::Thread if *tasks == Tasks::Workload => {
                Some("--per-thread needs -p, -t, -u or -a")
            }
            Grain::Thread => (has_cgroups || self.target.cpu.is_some())
                .then_some("--per-thread excludes -C and -G"),
            _ => (*tasks != Tasks::All)
                .then_some("rows for CPUs, or for sets of them, need -a or -C"),
        };
        problem.map_or(Ok(()), |problem| Err(UsageError(problem.into())))?;
        Ok(Counting {
            grain,
            inherit: !self.target.no_inherit,
            level: self.target.level(),
            scale: !flags.no_scale,
            interval: self.interval_print.map(Duration::from_millis),
            most_intervals: self.interval_count,
            timeout: self.timeout.filter(|&ms| ms > 0).map(Duration::from_millis),
        })
    }

    /// What the heading says that the counts are for.
    fn subject(&self, plan: &Plan) -> String {
        let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
        match (&plan.target.tasks, &plan.target.cpus) {
            (Tasks::All, Some(cpus)) => format!("'CPU(s) {cpus}'"),
            (Tasks::All, None) => "'system wide'".into(),
            (Tasks::Processes(pids), _) => format!("process id '{}'", list(pids)),
            (Tasks::Threads(tids), _) => format!("thread id '{}'", list(tids)),
            (Tasks::User(uid), _) => format!("user id '{uid}'"),
            (Tasks::Workload, _) => {
                format!(
                    "'{}'",
                    base::text::printable(self.command.join(" ".as_ref()).as_encoded_bytes())
                )
            }
        }
    }

    fn advise(&self, totals: &Table) {
        let waited_in_vain =
            |row: &&record::counting::Row| row.value == Value::NotCounted && row.enabled > 0;
        if let Some(row) = totals
            .rows
            .iter()
            .find(waited_in_vain)
            .filter(|_| !self.output.quiet)
        {
            let watchdog = sys::procfs::kernel_setting("nmi_watchdog") == Some(1);
            let remedy = if watchdog {
                "count fewer at once, or free one with `sysctl kernel.nmi_watchdog=0`"
            } else {
                "count fewer at once"
            };
            let message = format!(
                "{} never got a hardware counter",
                totals.events[row.event].name
            );
            crate::console::tell(&base::Diagnostic::note(message).with_remedy(remedy));
        }
    }
}
