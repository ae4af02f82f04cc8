//! `ferf c2c`

use std::path::Path;
use std::sync::Arc;

use analysis::sharing::{self, Candidates, Evidence, Grouping, Options};
use base::Arch;
use perfdata::{Header, memory_layout};
use profile::Input;
use profile::trace::Itrace;
use record::event::Accesses;
use symbols::LocalHost;
use views::memory::{NodeDetail, Style, remarks, write_lines, write_totals};
use views::report::{GraphKind, GraphStyle};

use super::mem::recording::{EVENT_HELP, MemoryRecording};
use super::record as plain;
use crate::exit::{Outcome, UsageError};
use crate::flags::{InputFlags, ReadFlags, refused, require_data_sources};
use crate::output;

#[derive(clap::Args)]
pub struct C2c {
    /// The same as the subcommand's -v
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Sample loads and stores with their addresses, sources and CPUs
    #[command(alias = "rec")]
    Record(Box<Record>),
    /// List the cache lines that cores contend for, with their readers and writers
    #[command(alias = "rep")]
    Report(Box<Report>),
}

// perf gives some letters another meaning here than in `record`.
#[derive(clap::Args)]
#[command(
    mut_arg("uid", |flag| flag.short(None)),
    mut_arg("clockid", |flag| flag.short(None)),
    mut_arg("all_user", |flag| flag.short('u')),
    mut_arg("all_kernel", |flag| flag.short('k')),
    mut_arg("event", |flag| flag.help(EVENT_HELP)),
)]
pub struct Record {
    /// Sample only loads that take at least this many cycles [default: 30]
    #[arg(short, long, value_name = "CYCLES")]
    ldlat: Option<u32>,
    #[command(flatten)]
    record: plain::Args,
}

#[derive(clap::Args)]
#[command(args(lacking()))]
struct Report {
    #[command(flatten)]
    input: InputFlags,
    /// The loads that rank the lines [default: tot, and for arm64 peer]
    #[arg(short, long, value_name = "KIND")]
    display: Option<Display>,
    /// What tells the rows of a line apart, besides their offset
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "iaddr"
    )]
    coalesce: Vec<Coalesce>,
    /// For each node, also its CPUs' shares; twice, the list of its CPUs
    #[arg(short = 'N', long, action = clap::ArgAction::Count)]
    node_info: u8,
    /// Also lines with under 0.1% of the contended loads, and rows with none and no store
    #[arg(long)]
    show_all: bool,
    /// Take two neighbouring lines for one, as a prefetcher may
    #[arg(long)]
    double_cl: bool,
    /// Do not cut long names of functions
    #[arg(long)]
    full_symbols: bool,
    /// Leave out the source lines
    #[arg(long)]
    no_source: bool,
    /// Show only the totals
    #[arg(long)]
    stats: bool,
    /// The call chains under a row: none; a threshold in percent; a limit; caller or callee
    /// [default: 0.5,callee]
    #[arg(short = 'g', long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "")]
    call_graph: Option<String>,
    /// Accepted: the report is always text
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    read: ReadFlags,
}

fn lacking() -> [clap::Arg; 3] {
    const ANNOTATE: &str = "give it to `ferf annotate`";
    [
        refused(
            "stitch-lbr",
            None,
            "record with --call-graph fp or dwarf for deep stacks",
        ),
        refused("disassembler-style", Some('M'), ANNOTATE),
        refused("objdump", None, ANNOTATE),
    ]
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Display {
    Tot,
    Lcl,
    Rmt,
    Peer,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Coalesce {
    Pid,
    Tid,
    Iaddr,
    Dso,
}

impl C2c {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self.command {
            Command::Record(arguments) => {
                let mut record = arguments.record;
                record.output.verbose = record.output.verbose.max(self.verbose);
                MemoryRecording {
                    record,
                    accesses: Accesses::Both,
                    least_latency: arguments.ldlat,
                    wants_physical_addresses: true,
                }
                .run()
            }
            Command::Report(mut report) => {
                report.read.verbose = report.read.verbose.max(self.verbose);
                report.run()
            }
        }
    }
}

impl Report {
    fn run(&self) -> anyhow::Result<Outcome> {
        let style = self.style()?;
        let path = self.input.path();
        let session = self.read.open_decoding(path, Some(Itrace::of_memory()))?;
        require_data_sources(&session.header)?;
        let options = self.options(&session.header, &style);
        let candidates = self.find_candidates(path, &options)?;
        let (sharing, summary) = self.read.with_progress(self.read.whole(), |request| {
            sharing::analyse(&session, &options, candidates.as_ref(), request)
        })?;

        output::to_stdout(|out| {
            write_totals(out, &sharing, &options, &session.header.events)?;
            if !self.stats {
                write_lines(out, &session, &sharing, &options, &style)?;
            }
            Ok(())
        })?;
        self.read.tell(&remarks(&sharing.totals, options.evidence));
        Ok(self.read.conclude(&session, &summary))
    }

    /// `None` for what cannot be read twice. What is wrong with a file is told after the second pass.
    fn find_candidates(
        &self,
        path: &Path,
        options: &Options,
    ) -> anyhow::Result<Option<Candidates>> {
        if path == Path::new("-") || !(path.is_file() || path.is_dir()) {
            return Ok(None);
        }
        let input = Input::open(path, Arc::new(LocalHost), self.read.symbols.options())?;
        let session = self.read.session_of(input, Some(Itrace::of_memory()))?;
        let found = self.read.with_progress(self.read.whole(), |request| {
            sharing::find_candidates(&session, options, request)
        })?;
        Ok(Some(found))
    }

    fn options(&self, header: &Header, style: &Style) -> Options {
        let grouping = Grouping {
            process: self.coalesce.contains(&Coalesce::Pid),
            thread: self.coalesce.contains(&Coalesce::Tid),
            code_address: self.coalesce.contains(&Coalesce::Iaddr),
            object: self.coalesce.contains(&Coalesce::Dso),
        };
        let shows_stacks = !self.stats && style.graph.kind != GraphKind::None;
        let has_chains = |event: &perfdata::Event| {
            event
                .attr
                .sample_type
                .contains(perfdata::SampleType::CALLCHAIN)
        };
        Options {
            line_size: memory_layout::cache_line_size(&header.features)
                << u32::from(self.double_cl),
            evidence: match self.display {
                Some(Display::Lcl) => Evidence::LocalHitms,
                Some(Display::Rmt) => Evidence::RemoteHitms,
                Some(Display::Peer) => Evidence::Peers,
                None if header.features.arch() == Some(Arch::Arm64) => Evidence::Peers,
                Some(Display::Tot) | None => Evidence::AllHitms,
            },
            grouping,
            source_lines: grouping.code_address && !self.no_source && !self.stats,
            stack_depth: if shows_stacks && header.events.iter().any(has_chains) {
                usize::MAX
            } else {
                0
            },
        }
    }

    fn style(&self) -> Result<Style, UsageError> {
        let words = self.call_graph.as_deref().unwrap_or_default();
        Ok(Style {
            shows_all: self.show_all,
            full_symbols: self.full_symbols,
            nodes: match self.node_info {
                0 => NodeDetail::Number,
                1 => NodeDetail::Shares,
                _ => NodeDetail::Cpus,
            },
            graph: GraphStyle::default().with(words).map_err(UsageError)?,
        })
    }
}
