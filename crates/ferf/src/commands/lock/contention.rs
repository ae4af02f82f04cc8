//! `ferf lock contention`

use std::ffi::OsString;

use analysis::locks::{self, Grouping, Kind, Query};
use live::Watch;
use profile::{Session, Summary};
use record::Plan;
use record::event::Catalog;
use record::sampling::CallGraph;
use views::locks::{Figure, Layout};

use super::table_flags::LockTableFlags;
use crate::commands::record::TRACING_PAGES;
use crate::exit::{Outcome, UsageError};
use crate::flags::sampling::{SamplingFlags, parse_pages};
use crate::flags::{TargetFlags, refused};
use crate::output::Output;
use crate::recorder;

#[derive(clap::Args)]
#[command(args(lacking()))]
#[command(mut_arg("no_inherit", |flag| flag.short(None)))]
#[command(mut_arg("tid", |flag| flag.short(None)))]
pub struct Contention {
    /// Give each thread a row, and not each caller
    #[arg(short, long, conflicts_with_all = ["lock_addr", "lock_cgroup"])]
    threads: bool,
    /// Give each lock a row
    #[arg(short, long, conflicts_with = "lock_cgroup")]
    lock_addr: bool,
    /// Give each cgroup a row
    #[arg(long)]
    lock_cgroup: bool,
    /// Only locks of these types, such as spinlock,rwsem:W,mutex
    #[arg(short = 'Y', long, value_name = "TYPES", value_delimiter = ',')]
    type_filter: Vec<String>,
    /// Only the locks of these names, or at these addresses in hex
    #[arg(short = 'L', long, value_name = "LOCKS", value_delimiter = ',')]
    lock_filter: Vec<String>,
    /// Only waits whose stack has a function with one of these in its name
    #[arg(short = 'S', long, value_name = "TEXTS", value_delimiter = ',')]
    callstack_filter: Vec<String>,
    /// Only waits in these cgroups
    #[arg(short = 'G', long, value_name = "PATHS", value_delimiter = ',')]
    cgroup_filter: Vec<String>,
    /// The most frames, from the caller outward, that -v shows and -S searches
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=100))]
    max_stack: u8,
    /// Take none of the first N frames for the caller
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=20))]
    stack_skip: u8,
    /// Separate the columns by this, and give times in nanoseconds
    #[arg(short = 'x', long, value_name = "TEXT")]
    field_separator: Option<String>,
    /// Watch live, as -a, -p or a command do too; ferf needs no BPF for it
    #[arg(short = 'b', long)]
    use_bpf: bool,
    /// The size of each ring buffer: pages, or bytes with K, M or G [default: 4M]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_pages)]
    mmap_pages: Option<usize>,
    /// Accepted: the rows have no limit
    #[arg(short = 'M', long, value_name = "N", hide = true)]
    map_nr_entries: Option<u64>,
    #[command(flatten)]
    pub table: LockTableFlags,
    #[command(flatten)]
    target: TargetFlags,
    /// The command to watch, or with -a the one that sets how long to watch
    #[arg(trailing_var_arg = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

fn lacking() -> [clap::Arg; 2] {
    [
        refused(
            "lock-owner",
            Some('o'),
            "the kernel's events say only who waits",
        ),
        refused(
            "inject-delay",
            Some('J'),
            "it never slows the kernel's locks",
        ),
    ]
}

/// The two tracepoints with which this kernel reports a wait.
pub fn available_events(catalog: &Catalog) -> anyhow::Result<[&'static str; 2]> {
    if let Some(pair) = locks::event_pairs().find(|pair| catalog.parse(&pair.join(",")).is_ok()) {
        return Ok(pair);
    }
    sys::tracefs::Tracefs::find()?;
    anyhow::bail!(
        "this kernel has no tracepoints for locks; they need Linux 5.19 or CONFIG_LOCK_STAT. \
         `ferf record -a -g` shows the time spent spinning"
    )
}

impl Contention {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let query = self.query()?;
        let target = &self.target;
        let is_live =
            self.use_bpf || target.names_cpus() || target.names_tasks() || !self.command.is_empty();
        if is_live && self.table.input.input.is_some() {
            let message =
                "-i reads a recording, so it excludes -b, -a, -C, -p, --tid and a command";
            return Err(UsageError(message.into()).into());
        }
        if is_live {
            return self.watch(&query);
        }

        let session = self.table.open()?;
        let read = &self.table.read;
        let (contention, summary) = read.with_progress(read.whole(), |request| {
            locks::collect(&session, &query, request)
        })?;
        let output = Output::log(self.table.output.as_deref())?;
        self.show(output, &session, &query, &contention, &summary)
    }

    fn query(&self) -> Result<Query, UsageError> {
        let grouping = if self.threads {
            Grouping::Thread
        } else if self.lock_addr {
            Grouping::Lock
        } else if self.lock_cgroup {
            Grouping::Cgroup
        } else if self.table.read.verbose > 0 {
            Grouping::Stack
        } else {
            Grouping::Caller
        };
        let mut query = Query {
            grouping,
            functions: self.callstack_filter.clone(),
            cgroups: self.cgroup_filter.clone(),
            skipped_frames: self.stack_skip.into(),
            stack_depth: self.max_stack.into(),
            ..Query::default()
        };
        for word in &self.type_filter {
            let kinds = Kind::named(word.trim());
            if kinds.is_empty() {
                let known = Kind::families().join(", ");
                return Err(UsageError(format!(
                    "`{word}` is no type of lock; there are {known}"
                )));
            }
            query.kinds.extend(kinds);
        }
        for word in &self.lock_filter {
            match u64::from_str_radix(word.trim().trim_start_matches("0x"), 16) {
                Ok(address) => query.addresses.push(address),
                Err(_) => query.names.push(word.trim().to_owned()),
            }
        }
        Ok(query)
    }

    fn watch(&self, query: &Query) -> anyhow::Result<Outcome> {
        let catalog = Catalog::local();
        let mut events = catalog.parse(&available_events(&catalog)?.join(","))?;
        if query.needs_stacks() {
            let max_stack = query.chain_depth() as u16;
            events[0].settings.call_graph = Some(CallGraph::FramePointer { max_stack });
        }
        let target = self.target.target(!self.command.is_empty(), &events)?;
        let flags = SamplingFlags {
            kernel_callchains: true,
            all_cgroups: query.needs_cgroups(),
            mmap_pages: Some(self.mmap_pages.unwrap_or(TRACING_PAGES)),
            synth: vec!["task".into()],
            ..SamplingFlags::default()
        };
        let sampling = flags.sampling(&self.target, &target);
        let mut plan = Plan {
            command: self.command.clone(),
            target,
            ..Plan::default()
        };

        let read = &self.table.read;
        let output = Output::log(self.table.output.as_deref())?;
        let mut notes = Vec::new();
        let watch = Watch::open(
            events,
            &sampling,
            &mut plan,
            read.symbols.options(),
            true,
            &mut notes,
        )?;
        read.tell(&notes);
        watch.enable()?;
        let request = profile::Request {
            forget_exited: true,
            ..read.whole()
        };
        let mut tell = |notice| recorder::show("lock", notice);
        let watched = watch.run(&mut tell, |session, _| {
            locks::collect(session, query, request)
        })?;

        let (contention, summary) = watched.result?;
        self.show(output, &watched.session, query, &contention, &summary)?;
        Ok(recorder::workload_outcome(watched.ending, read.quiet))
    }

    fn show(
        &self,
        output: Output,
        session: &Session,
        query: &Query,
        contention: &locks::Contention,
        summary: &Summary,
    ) -> anyhow::Result<Outcome> {
        use Figure::*;
        let layout = Layout {
            separator: self.field_separator.clone(),
            ..self.table.layout(&[Contended, Total, Longest, Mean], Total)
        };
        output.fill(|out| {
            Ok(views::locks::write_contention(
                out,
                session,
                contention,
                query.grouping,
                &layout,
            )?)
        })?;
        Ok(self.table.conclude(session, contention, summary))
    }
}
