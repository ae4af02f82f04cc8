//! `ferf mem`

pub mod recording;

use std::path::PathBuf;

use profile::trace::Itrace;
use record::event::Accesses;
use sys::CpuSet;
use views::memory::{SampleLayout, write_samples};
use views::report::Columns;

use self::recording::{EVENT_HELP, MemoryRecording, parse_accesses};
use super::{record as plain, report};
use crate::exit::Outcome;
use crate::flags::refused;
use crate::output;

/// What `mem report -t store` shows: a store has no latency and no snoop.
const STORE_SORT: &str = "mem,sym,dso,symbol_daddr,dso_daddr,tlb,locked";

/// Record and analyse loads and stores: levels, latencies and the data that they touch
#[derive(clap::Args)]
pub struct Mem {
    #[command(flatten)]
    choice: ChoiceFlags,
    /// The same as the subcommand's -C
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<CpuSet>,
    /// The same as that of `mem report`
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as that of `mem report`
    #[arg(short = 'D', long)]
    dump_raw_samples: bool,
    /// The same as that of `mem report`
    #[arg(short = 'x', long, value_name = "TEXT")]
    field_separator: Option<String>,
    /// The same as that of `mem report`
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    force: bool,
    /// The same as the subcommand's -v
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

/// These may stand before the subcommand, or after `report`.
#[derive(clap::Args)]
struct ChoiceFlags {
    /// The accesses: load, store or load,store [default: load,store]
    #[arg(short = 't', long = "type", value_name = "KINDS", value_parser = parse_accesses)]
    accesses: Option<Accesses>,
    /// With physical addresses
    #[arg(short, long)]
    phys_data: bool,
    /// With the page sizes of the data
    #[arg(long)]
    data_page_size: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Sample loads and stores with their addresses, sources and latencies
    #[command(alias = "rec")]
    Record(Box<Record>),
    /// Show where loads and stores were served from, and what they touched
    #[command(alias = "rep")]
    Report(Box<MemReport>),
}

// perf gives some letters another meaning here than in `record`.
#[derive(clap::Args)]
#[command(
    mut_arg("pid", |flag| flag.short(None)),
    mut_arg("tid", |flag| flag.short(None)),
    mut_arg("phys_data", |flag| flag.short('p')),
    mut_arg("all_user", |flag| flag.short('U')),
    mut_arg("all_kernel", |flag| flag.short('K')),
    mut_arg("event", |flag| flag.help(EVENT_HELP)),
)]
pub struct Record {
    /// The accesses: load, store or load,store [default: load,store]
    #[arg(short = 't', long = "type", value_name = "KINDS", value_parser = parse_accesses)]
    accesses: Option<Accesses>,
    /// Sample only loads that take at least this many cycles [default: 30]
    #[arg(long, value_name = "CYCLES")]
    ldlat: Option<u32>,
    #[command(flatten)]
    record: plain::Args,
}

// The same beside `report`.
#[derive(clap::Args)]
#[command(
    mut_arg("parent", |flag| flag.short(None)),
    mut_arg("exclude_other", |flag| flag.short(None)),
    mut_arg("threads", |flag| flag.short(None)),
    mut_arg("field_separator", |flag| flag.short('x')),
    mut_arg("dump_raw_trace", |flag| flag.long("dump-raw-samples").help("Show every sample")),
    mut_arg("mem_mode", |flag| flag.hide(true)),
    arg(refused("type-profile", Some('T'), "`-s variable` names the fields of global variables")),
)]
struct MemReport {
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    report: report::Report,
}

impl ChoiceFlags {
    fn or(self, other: &ChoiceFlags) -> ChoiceFlags {
        ChoiceFlags {
            accesses: self.accesses.or(other.accesses),
            phys_data: self.phys_data || other.phys_data,
            data_page_size: self.data_page_size || other.data_page_size,
        }
    }

    fn usual_sort(&self) -> String {
        let mut keys = match self.accesses {
            Some(Accesses::Stores) => STORE_SORT.to_owned(),
            _ => Columns::MEMORY_SORT.to_owned(),
        };
        if self.phys_data {
            keys += ",phys_daddr";
        }
        if self.data_page_size {
            keys += ",data_page_size";
        }
        keys
    }
}

impl Mem {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self.command {
            Command::Record(arguments) => {
                let mut record = arguments.record;
                record.sampling.phys_data |= self.choice.phys_data;
                record.sampling.data_page_size |= self.choice.data_page_size;
                record.target.cpu = record.target.cpu.or(self.cpu);
                record.output.verbose = record.output.verbose.max(self.verbose);
                let accesses = arguments.accesses.or(self.choice.accesses);
                MemoryRecording {
                    record,
                    accesses: accesses.unwrap_or(Accesses::Both),
                    least_latency: arguments.ldlat,
                    wants_physical_addresses: false,
                }
                .run()
            }
            Command::Report(arguments) => {
                let mut report = arguments.report;
                report.input.input = report.input.input.or(self.input);
                report.filters.cpu = report.filters.cpu.or(self.cpu.map(|cpus| cpus.to_string()));
                report.read.verbose = report.read.verbose.max(self.verbose);
                report.dump_raw_trace |= self.dump_raw_samples;
                let table = &mut report.table;
                table.field_separator = table.field_separator.take().or(self.field_separator);
                table.hide_unresolved |= self.hide_unresolved;
                show(report, &arguments.choice.or(&self.choice))
            }
        }
    }
}

fn show(mut report: report::Report, choice: &ChoiceFlags) -> anyhow::Result<Outcome> {
    if report.dump_raw_trace {
        return list_samples(&report, choice);
    }
    report.table.mem_mode = true;
    report.table.show_nr_samples = true;
    report.table.memory_sort = Some(choice.usual_sort());
    report.run()
}

fn list_samples(report: &report::Report, choice: &ChoiceFlags) -> anyhow::Result<Outcome> {
    let read = &report.read;
    let itrace = report.itrace.choice(Itrace::of_memory());
    let session = read.open_decoding(report.input.path(), itrace)?;
    crate::flags::require_data_sources(&session.header)?;
    let layout = SampleLayout {
        separator: report.table.field_separator.clone(),
        physical_addresses: choice.phys_data,
        page_sizes: choice.data_page_size,
        hides_unresolved: report.table.hide_unresolved,
    };
    let selection = report.filters.selection()?;
    let request = read.request(&session, &report.filters)?;
    let summary =
        output::to_stdout(|out| Ok(write_samples(out, &session, &selection, &layout, request)?))?;
    Ok(read.conclude(&session, &summary))
}
