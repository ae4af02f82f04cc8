//! `ferf sched timehist`

use analysis::sched::timehist::{self, Query};
use base::Diagnostic;
use base::text::counted;
use perfdata::{Header, SampleType};
use profile::filter::parse_cpus;
use views::sched::timehist::{Layout, Printer};

use crate::exit::{Outcome, UsageError};
use crate::flags::{FilterFlags, InputFlags, ReadFlags};
use crate::output;

/// `__schedule` and `schedule` start every call chain, and are not shown.
const HIDDEN_FRAMES: usize = 2;

#[derive(clap::Args)]
pub struct Timehist {
    #[command(flatten)]
    pub input: InputFlags,
    /// Show only each thread's sums
    #[arg(short, long, conflicts_with_all = ["wakeups", "next"])]
    summary: bool,
    /// Show each thread's sums after the events
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Show wakeups
    #[arg(short, long)]
    wakeups: bool,
    /// Show migrations
    #[arg(short = 'M', long)]
    migrations: bool,
    /// Show only idle time, and charge it to the thread that ran last
    #[arg(short = 'I', long, conflicts_with_all = ["pid", "tid", "prio"])]
    idle_hist: bool,
    /// Show the state in which each thread leaves; with -s, its waits by state
    #[arg(long)]
    state: bool,
    /// Show the thread that runs next
    #[arg(short, long)]
    next: bool,
    /// Mark each event's CPU in a column of its own
    #[arg(short = 'V', long)]
    cpu_visual: bool,
    /// Show priorities
    #[arg(long)]
    show_prio: bool,
    /// Show how much of the delay passed before a migration
    #[arg(short = 'P', long)]
    pre_migrations: bool,
    /// Show where each thread leaves, if call chains were recorded (the default)
    #[arg(short = 'g', long, overrides_with = "no_call_graph")]
    call_graph: bool,
    /// Leave out call chains
    #[arg(long)]
    no_call_graph: bool,
    /// The most functions of a call chain to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_stack: u16,
    /// Only these processes
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only threads of these priorities, such as 0-99,120
    #[arg(long, value_name = "LIST")]
    prio: Option<String>,
    /// Only this time: START,STOP in seconds
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
    #[command(flatten)]
    pub read: ReadFlags,
}

impl Timehist {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = self.read.open(self.input.path())?;
        let query = self.query(&session.header)?;
        let layout = self.layout(&query);
        let (history, summary) = output::to_stdout(|out| {
            let mut printer = Printer::new(out, &session, layout);
            let (history, summary) =
                timehist::follow(&session, &query, self.read.whole(), &mut printer)?;
            if self.summary || self.with_summary {
                views::sched::summary::write(out, &session, &history, &query, self.state)?;
            }
            Ok((history, summary))
        })?;

        if history.unknown > 0 {
            let turns = counted(history.unknown, "turn");
            let message = format!("the run time of {turns} is not known: switches are missing");
            let remedy = "record all CPUs, with buffers large enough to lose nothing";
            self.read
                .tell(&[Diagnostic::warning(message).with_remedy(remedy)]);
        }
        Ok(self.read.conclude(&session, &summary))
    }

    fn query(&self, header: &Header) -> anyhow::Result<Query> {
        let filters = FilterFlags {
            cpu: self.cpu.clone(),
            time: self.time.clone(),
            ..FilterFlags::default()
        };
        let window = filters.window(header)?;
        if window.times.len() > 1 {
            return Err(UsageError("timehist takes one span of time".into()).into());
        }
        let mut priorities = Vec::new();
        if let Some(list) = &self.prio {
            let mistake = format!("`{list}` is no list of priorities, such as 0-99,120");
            priorities = parse_cpus(list).map_err(|_| UsageError(mistake))?;
        }

        let has_chains = header.events.any_samples(SampleType::CALLCHAIN);
        let shows_chains = !self.no_call_graph && (!self.summary || self.idle_hist);
        let mut stack_depth = 0;
        if has_chains && shows_chains {
            stack_depth = usize::from(self.max_stack) + HIDDEN_FRAMES;
        } else if self.call_graph && !has_chains {
            let note = Diagnostic::note("the recording has no call chains");
            self.read
                .tell(&[note.with_remedy("record with `ferf sched record -g`")]);
        }
        Ok(Query {
            window,
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            priorities,
            idle_only: self.idle_hist,
            stack_depth,
        })
    }

    fn layout(&self, query: &Query) -> Layout {
        Layout {
            wakeups: self.wakeups,
            migrations: self.migrations && !self.summary,
            cpu_visual: self.cpu_visual,
            priority: self.show_prio,
            before_migration: self.pre_migrations,
            state: self.state,
            next: self.next,
            stacks: query.stack_depth > 0,
            summary_only: self.summary,
        }
    }
}
