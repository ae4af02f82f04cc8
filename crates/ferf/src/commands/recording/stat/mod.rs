//! `ferf stat`

mod layout;
mod numbers;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use layout::{Printer, Syntax};
use numbers::Numbers;
use record::counting::{Counting, Grain, Run, Table, Value};
use record::event::{Catalog, Event, Family, Grouping};
use record::{Notice, Plan, Tasks};

use super::flags::{EventFlags, TargetFlags, TimingFlags, refused};
use crate::exit::{Outcome, UsageError};

#[derive(clap::Args, Debug)]
#[command(args(lacking()), group = clap::ArgGroup::new("grain").args(["no_aggr", "per_core", "per_die", "per_socket", "per_node", "per_thread"]))]
pub struct Args {
    #[command(flatten)]
    events: EventFlags,
    /// Add cache events; more with -dd and -ddd
    #[arg(short, long, action = clap::ArgAction::Count, help_heading = "Events")]
    detailed: u8,
    /// Count no events, only the time
    #[arg(short, long, help_heading = "Events", conflicts_with_all = ["event", "detailed"])]
    null: bool,
    /// Put all events into one group
    #[arg(short, long, help_heading = "Events")]
    group: bool,
    /// Count every event in each of these cgroups
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "cgroup", help_heading = "Events")]
    for_each_cgroup: Vec<String>,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    timing: TimingFlags,
    /// Run the command N times, or until interrupted (0), and show means with their spread
    #[arg(short, long, value_name = "N", default_value_t = 1, hide_default_value = true)]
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

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
struct OutputFlags {
    /// A row for each CPU
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// A row for each core
    #[arg(long)]
    per_core: bool,
    /// A row for each die
    #[arg(long)]
    per_die: bool,
    /// A row for each socket
    #[arg(long)]
    per_socket: bool,
    /// A row for each NUMA node
    #[arg(long)]
    per_node: bool,
    /// A row for each thread, with -p, -t, -u or -a
    #[arg(long)]
    per_thread: bool,
    /// Print fields with this separator between them
    #[arg(short = 'x', long, value_name = "SEPARATOR", allow_hyphen_values = true)]
    field_separator: Option<String>,
    /// Print a JSON object for each row
    #[arg(short, long, conflicts_with = "field_separator")]
    json_output: bool,
    /// Write to this file instead of standard error
    #[arg(short, long, value_name = "FILE", conflicts_with = "log_fd")]
    output: Option<PathBuf>,
    /// Add to that file
    #[arg(long)]
    append: bool,
    /// Write to this descriptor instead of standard error
    #[arg(long, value_name = "FD")]
    log_fd: Option<i32>,
    /// Group digits as the locale does (the default)
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    big_num: bool,
    /// Do not group digits
    #[arg(long)]
    no_big_num: bool,
    /// Estimate the full count of an event that shared its counter (the default)
    #[arg(long, overrides_with = "no_scale")]
    scale: bool,
    /// Show only what it counted while it had the counter
    #[arg(long)]
    no_scale: bool,
    /// Accepted: the events of several PMUs always have rows of their own
    #[arg(long, hide = true)]
    no_merge: bool,
    /// With -I, print the totals at the end
    #[arg(long)]
    summary: bool,
    /// With -x, do not mark those totals
    #[arg(long)]
    no_csv_summary: bool,
    /// With -I, clear the screen each time
    #[arg(long)]
    interval_clear: bool,
    /// With -r, show each run's time
    #[arg(long)]
    table: bool,
    /// Print nothing
    #[arg(long)]
    quiet: bool,
    /// Show the raw counts and times; twice, the events' attributes too
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

fn lacking() -> [clap::Arg; 9] {
    const NO_TABLES: &str = "it has no vendors' tables of metrics; name the events with -e";
    [
        refused("metrics", Some('M'), NO_TABLES),
        refused("topdown", None, NO_TABLES),
        refused("transaction", Some('T'), NO_TABLES),
        refused("smi-cost", None, NO_TABLES),
        refused("iostat", None, NO_TABLES),
        refused("metric-only", None, "with -x or -j, the figures have fields of their own"),
        refused("hybrid-merge", None, "each core type has a row of its own"),
        refused("cputype", None, "name the core type in the event, as in cpu_core/cycles/"),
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
        if let Some(word) = self.command.first().filter(|word| *word == "record" || *word == "report") {
            let message = format!("ferf does not support perf's `stat {}`; keep counts with -o and -j", word.display());
            return Err(UsageError(message).into());
        }
        let events = self.events()?;
        let target = self.target.target(!self.command.is_empty(), &events)?;
        let counting = self.counting(&target.tasks)?;
        events.iter().filter(|_| self.output.verbose > 1).for_each(super::show_attributes);
        let mut plan = self.timing.plan(&self.command, target)?;
        let mut printer = self.output.printer(counting.grain)?;

        let (mut tables, mut said) = (Vec::new(), Vec::new());
        let ending = loop {
            let run = self.run_once(&events, &counting, &mut plan, &mut printer, &mut said)?;
            // A run that was cut short would spoil the mean.
            if run.ending.signal.is_none() || tables.is_empty() {
                tables.push(run.table);
            }
            if self.repeat == 0 && counting.interval.is_none() {
                tables
                    .drain(..)
                    .try_for_each(|table| printer.totals(&self.subject(&plan), &table, &[], run.ending.workload))?;
            }
            if run.ending.signal.is_some() || self.repeat > 0 && tables.len() >= self.repeat as usize {
                break run.ending;
            }
        };
        let runs: Vec<Duration> = tables.iter().map(|table| table.elapsed).filter(|_| self.repeat > 1).collect();
        let totals = if self.repeat > 1 { Table::mean_of(&tables) } else { tables.pop() };
        if let Some(totals) = totals.filter(|_| counting.interval.is_none() || self.output.summary) {
            let usage = ending.workload.filter(|_| plan.target.is_workload());
            printer.totals(&self.subject(&plan), &totals, &runs, usage).context("cannot write the counts")?;
            self.advise(&totals);
        }
        Ok(super::conclude(ending, self.output.quiet))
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
            let status = std::process::Command::new("sh").arg("-c").arg(script).status().context("cannot run sh")?;
            ensure!(status.success(), "the command of {flag} failed with {status}");
            Ok(())
        };
        let mut tell = |notice| match notice {
            _ if self.output.quiet => {}
            Notice::Diagnostic(note) if said.contains(&note) => {}
            Notice::Diagnostic(note) => {
                crate::console::tell(&note);
                said.push(note);
            }
            other => super::show("stat", other),
        };
        hook("--pre", &self.pre)?;
        if self.sync {
            rustix::fs::sync();
        }
        let mut interval = |time, table| printer.interval(time, &table);
        let run = record::counting::count(events.to_vec(), counting, plan, &mut interval, &mut tell)?;
        hook("--post", &self.post)?;
        Ok(run)
    }

    fn events(&self) -> record::Result<Vec<Event>> {
        let catalog = Catalog::local();
        let mut events = self.events.events(&catalog, || self.default_events(&catalog))?;
        for details in DETAILS.iter().take(self.detailed.into()) {
            events.extend(catalog.parse(details)?);
        }
        for (index, event) in events.iter_mut().enumerate().filter(|_| self.group) {
            event.grouping = if index == 0 { Grouping::Leader(String::new()) } else { Grouping::Member };
        }
        let in_cgroup = |name: &String| -> Vec<Event> {
            events.iter().map(|event| Event { cgroup: Some(name.clone()), ..event.clone() }).collect()
        };
        Ok(if self.for_each_cgroup.is_empty() {
            events
        } else {
            self.for_each_cgroup.iter().flat_map(in_cgroup).collect()
        })
    }

    fn default_events(&self, catalog: &Catalog) -> record::Result<Vec<Event>> {
        if self.null {
            return Ok(Vec::new());
        }
        let flags = &self.target;
        let has_tasks = !flags.pid.is_empty() || !flags.tid.is_empty() || flags.uid.is_some();
        let has_cgroups = self.events.has_cgroups() || !self.for_each_cgroup.is_empty();
        let whole_cpus =
            !has_tasks && (flags.all_cpus || flags.cpu.is_some() || has_cgroups || self.command.is_empty());
        let clock = if whole_cpus { "cpu-clock" } else { "task-clock" };
        let hardware = catalog.list(Family::Hardware).unwrap_or_default();
        let stalls = hardware.iter().map(|event| &event.spellings[0]).filter(|name| name.starts_with("stalled-"));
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
            (flags.per_die, Grain::Die),
            (flags.per_socket, Grain::Socket),
            (flags.per_node, Grain::Node),
            (flags.per_thread, Grain::Thread),
        ];
        let grain = grains.into_iter().find(|(on, _)| *on).map_or(Grain::Whole, |(_, grain)| grain);
        let has_cgroups = self.events.has_cgroups() || !self.for_each_cgroup.is_empty();
        let problem = match grain {
            _ if self.repeat != 1 && self.command.is_empty() => Some("-r needs a command to repeat"),
            _ if flags.table && self.repeat < 2 => Some("--table needs -r"),
            Grain::Whole => None,
            Grain::Thread if *tasks == Tasks::Workload => Some("--per-thread needs -p, -t, -u or -a"),
            Grain::Thread => (has_cgroups || self.target.cpu.is_some()).then_some("--per-thread excludes -C and -G"),
            _ => (*tasks != Tasks::All).then_some("rows for CPUs, cores, dies, sockets or nodes need -a or -C"),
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
                format!("'{}'", base::text::printable(self.command.join(" ".as_ref()).as_encoded_bytes()))
            }
        }
    }

    fn advise(&self, totals: &Table) {
        let waited_in_vain = |row: &&record::counting::Row| row.value == Value::NotCounted && row.enabled > 0;
        if let Some(row) = totals.rows.iter().find(waited_in_vain).filter(|_| !self.output.quiet) {
            let watchdog = sys::procfs::kernel_setting("nmi_watchdog") == Some(1);
            let remedy = if watchdog {
                "count fewer at once, or free one with `sysctl kernel.nmi_watchdog=0`"
            } else {
                "count fewer at once"
            };
            let message = format!("{} never got a hardware counter", totals.events[row.event].name);
            crate::console::tell(&base::Diagnostic::note(message).with_remedy(remedy));
        }
    }
}

impl OutputFlags {
    fn printer(&self, grain: Grain) -> anyhow::Result<Printer> {
        let syntax = match &self.field_separator {
            Some(separator) => Syntax::Separated(separator.replace("\\t", "\t")),
            None if self.json_output => Syntax::Json,
            None => Syntax::Text,
        };
        let out: Box<dyn Write> = match (&self.output, self.log_fd) {
            _ if self.quiet => Box::new(io::sink()),
            (Some(path), _) if path.as_os_str() != "-" => {
                let mut file =
                    File::options().create(true).write(true).append(self.append).truncate(!self.append).open(path);
                // The newest perf leaves this line out of JSON too, which it would break.
                if let (Ok(file), false) = (&mut file, syntax == Syntax::Json) {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    let heading =
                        format!("# started on {}\n\n", sys::process::format_local_time(now, c"%a %b %e %T %Y"));
                    file.write_all(heading.as_bytes())
                        .with_context(|| format!("cannot write to {}", path.display()))?;
                }
                Box::new(file.with_context(|| format!("cannot create {}", path.display()))?)
            }
            (_, Some(fd)) => {
                Box::new(sys::process::inherited_file(fd).with_context(|| format!("cannot use --log-fd {fd}"))?)
            }
            _ => Box::new(io::stderr()),
        };
        // Output for programs is the same in every locale.
        let (thousands, point) =
            if syntax == Syntax::Text { sys::process::number_punctuation() } else { (String::new(), ".".into()) };
        let numbers = Numbers { thousands: if self.no_big_num { String::new() } else { thousands }, point };
        Ok(Printer {
            out,
            syntax,
            numbers,
            grain,
            marks_summary: self.summary && !self.no_csv_summary,
            clears_screen: self.interval_clear,
            lists_runs: self.table,
            shows_raw: self.verbose > 0,
            intervals: 0,
        })
    }
}
