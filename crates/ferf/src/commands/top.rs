//! `ferf top`

mod browse;
mod text;

use std::time::Duration;

use anyhow::Context;
use browser::{Browser, Screen, Subject};
use live::Feed;
use perfdata::BranchSampleType;
use record::event::{Catalog, Sides};
use record::sampling::{CallGraph, Rate, Sampler, parse_branch_filter};
use views::explore::{Gathered, Zoom};
use views::report::{Key, Layout, lists_key};
use views::trace_text::TraceText;

use crate::exit::{Outcome, UsageError};
use crate::flags::DisplayFlags;
use crate::flags::SymbolFlags;
use crate::flags::guests::{guest_kernels, hidden_modes};
use crate::flags::sampling::{SamplingFlags, parse_pages};
use crate::flags::{CodeFlags, CoreTypeFlags, FilterFlags, FrameFlags, StackFlags, TableFlags};
use crate::flags::{EventFlags, TargetFlags, refused};
use crate::{config, console};

/// Show where the time is going right now
#[derive(clap::Args, Clone, Debug)]
#[command(args(lacking()))]
pub struct Top {
    /// Seconds between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = parse_delay)]
    delay: Duration,
    /// Show at most this many rows
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    /// Start from zero at each refresh; otherwise old counts decay
    #[arg(short, long)]
    zero: bool,
    /// Leave out the kernel's samples
    #[arg(
        short = 'K',
        long = "hide_kernel_symbols",
        alias = "hide-kernel-symbols"
    )]
    hide_kernel: bool,
    /// Leave out the samples of user space
    #[arg(short = 'U', long = "hide_user_symbols", alias = "hide-user-symbols")]
    hide_user: bool,
    #[command(flatten)]
    display: DisplayFlags,
    /// When it ends, list each candidate source of names with its verdict
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    samples: SampleFlags,
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    code: CodeFlags,
    #[command(flatten)]
    core_types: CoreTypeFlags,
    #[command(flatten)]
    pub names: SymbolFlags,
    /// What `kvm top` adds.
    #[arg(skip)]
    pub sides: Option<Sides>,
}

/// Those of `record` that `perf top` has too.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Samples")]
struct SampleFlags {
    /// Sampling frequency, or `max` [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = Rate::parse_frequency)]
    freq: Option<Rate>,
    /// Take a sample every N events
    #[arg(short, long, value_name = "N", conflicts_with = "freq")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,
    /// Record and show call graphs
    #[arg(short = 'g')]
    call_chains: bool,
    /// The same, by auto, fp, dwarf[,BYTES] or lbr, followed by the words of report's -g
    #[arg(long, value_name = "MODE[,WORDS]")]
    call_graph: Option<String>,
    /// Count the last branches taken
    #[arg(short, long, conflicts_with = "branch_filter")]
    branch_any: bool,
    /// Count the last branches of these kinds
    #[arg(short = 'j', long, value_name = "KINDS", value_parser = parse_branch_filter)]
    branch_filter: Option<BranchSampleType>,
    /// The size of each ring buffer: pages, or bytes with K, M or G
    #[arg(short, long, value_name = "SIZE", value_parser = parse_pages)]
    mmap_pages: Option<usize>,
    /// Run with this real-time priority
    #[arg(short, long, value_name = "PRIORITY")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..=99))]
    realtime: Option<i32>,
    /// Do not describe the BPF programs that are loaded already
    #[arg(long)]
    no_bpf_event: bool,
    /// Accepted: these tune how perf works inside
    #[arg(long, hide = true, value_name = "N", alias = "proc-map-timeout")]
    num_thread_synthesize: Option<String>,
    #[arg(long, hide = true, alias = "no-overwrite")]
    force: bool,
}

/// Those of `report`, without the letters that mean something else here.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Tables")]
struct RowFlags {
    /// Sort keys, as in report [default: dso,sym]
    #[arg(short, long, value_name = "KEYS")]
    sort: Option<String>,
    /// The columns, as in report's -F
    #[arg(long, value_name = "KEYS")]
    fields: Option<String>,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column with the sum of the periods
    #[arg(long)]
    show_total_period: bool,
    /// Add the Children column (the default with call graphs)
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Show only self overhead
    #[arg(long)]
    no_children: bool,
    /// Nest the rows, one key in another
    #[arg(short = 'H', long)]
    hierarchy: bool,
    /// Hide rows and branches under this percentage
    #[arg(long, value_name = "PERCENT")]
    percent_limit: Option<f64>,
    /// Whether percentages are of all samples, or of those that pass the filters
    #[arg(long, value_name = "WHICH")]
    percentage: Option<crate::flags::Percentage>,
    /// Show tracepoint fields raw, without their print format
    #[arg(long)]
    raw_trace: bool,
    /// The widths of the columns; 0 leaves one as it is
    #[arg(short = 'w', long, value_name = "LIST", value_delimiter = ',')]
    column_widths: Vec<u16>,
    /// Use at most this many addresses of each call chain
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// Show inlined calls, which takes reading debug information
    #[arg(long)]
    inline: bool,
    /// Only these commands
    #[arg(long, value_name = "LIST")]
    comms: Option<String>,
    /// Only these DSOs
    #[arg(long, value_name = "LIST")]
    dsos: Option<String>,
    /// Only these symbols
    #[arg(long, value_name = "LIST")]
    symbols: Option<String>,
}

fn lacking() -> [clap::Arg; 15] {
    const SWITCHING: &str = "it samples all the time; press f to freeze the view";
    [
        refused("count-filter", Some('f'), "use --percent-limit"),
        refused("dump-symtab", Some('D'), "use -v, or `ferf kallsyms`"),
        refused("sym-annotate", None, "press a in the browser"),
        refused("group", None, "put the events in braces: -e '{A,B}'"),
        refused(
            "group-sort-idx",
            None,
            "put the event to sort by first in its group",
        ),
        refused(
            "ignore-callees",
            None,
            "use --max-stack, or zoom in the flame graph",
        ),
        refused(
            "addr2line",
            None,
            "it reads debug information by itself, so leave this out",
        ),
        refused(
            "branch-history",
            None,
            "use `ferf record -b`, then `ferf report --branch-history`",
        ),
        refused("overwrite", None, "use -z"),
        refused("all-cgroups", None, "use -G"),
        refused(
            "namespaces",
            None,
            "binaries and JIT maps in containers are found without it",
        ),
        refused(
            "stitch-lbr",
            None,
            "use --call-graph fp or dwarf for deep stacks",
        ),
        refused("switch-on", None, SWITCHING),
        refused("switch-off", None, SWITCHING),
        refused("show-on-off-events", None, SWITCHING),
    ]
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds @ 0.0..=1e6) => Ok(Duration::from_secs_f64(seconds.max(0.1))),
        _ => Err("give a number of seconds"),
    }
}

/// The part of `--call-graph` that says how to take the chains, and the rest.
fn split_call_graph(text: &str) -> Result<(Option<CallGraph>, String), UsageError> {
    let words: Vec<&str> = text.split(',').collect();
    let count = match words[..] {
        ["dwarf", size, ..] if size.parse::<u32>().is_ok() => 2,
        ["auto" | "fp" | "dwarf" | "lbr" | "no", ..] => 1,
        _ => return Ok((None, text.into())),
    };
    Ok((
        Some(words[..count].join(",").parse().map_err(UsageError)?),
        words[count..].join(","),
    ))
}

impl Top {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let graph = self.samples.call_graph.as_deref().unwrap_or_default();
        let (mode, graph_words) = split_call_graph(graph)?;
        let mut notes = Vec::new();
        let unwinding = live::Unwinding::new(self.names.options());
        let (sampler, target) = self.open(mode, &unwinding, &mut notes)?;
        let header = self.core_types.header(live::header(&sampler)?, true);
        let traces = TraceText::new(&header);
        notes.extend(traces.diagnostics.iter().cloned());
        let (spec, layout) =
            self.table(graph_words)
                .resolve(&header, &traces, self.filters().selection()?)?;

        if let Some(priority @ 1..) = self.samples.realtime {
            sys::process::set_realtime_priority(priority)
                .context("cannot take real-time priority")?;
        }
        let mut feed = Feed::start(
            sampler,
            header,
            self.names.options(),
            spec.clone(),
            self.delay,
            &mut notes,
        )?;
        feed.zeroes = self.zero;
        for note in &notes {
            console::tell(note);
        }

        let mut subject = Subject {
            session: feed.session(),
            gathered: Gathered::default(),
            spec,
            layout: Layout {
                row_limit: self.entries.filter(|count| *count > 0),
                ..layout
            },
            zoom: Zoom {
                hides_kernel: self.hide_kernel,
                hides_user: self.hide_user,
                ..Zoom::default()
            },
            notes,
            lost: 0,
            is_partial: false,
            code: self.code.style(self.names.symfs.clone()),
        };
        if self.display.wants_browser("top") {
            subject = Browser::new(&mut Screen::open()?, subject)
                .fed_by(&mut browse::BrowsedFeed(&mut feed))
                .run()?
                .1;
        } else {
            text::run(
                &mut subject,
                &mut feed,
                &target,
                self.sides.is_some_and(|sides| sides.guest),
            )?;
        }

        let usage = subject.gathered.usage(&subject.session.catalog());
        let names = subject
            .session
            .symbolizer
            .diagnostics(&usage, self.verbose > 0);
        let stacks = unwinding.diagnostics(self.verbose > 0);
        for diagnostic in [feed.activity.tally.diagnostics(), stacks, names].concat() {
            console::tell(&diagnostic);
        }
        Ok(Outcome::Complete)
    }

    fn open(
        &self,
        call_graph: Option<CallGraph>,
        unwinding: &live::Unwinding,
        notes: &mut Vec<base::Diagnostic>,
    ) -> anyhow::Result<(Sampler, record::Target)> {
        let catalog = Catalog::local().with_sides(self.sides.unwrap_or_default());
        let events = self.events.events(&catalog, || catalog.default_event())?;
        let target = self.target.target(false, &events)?;
        let SampleFlags {
            freq,
            count,
            call_chains,
            branch_any,
            branch_filter,
            mmap_pages,
            no_bpf_event,
            ..
        } = self.samples;
        let keys = [&self.rows.sort, &self.rows.fields];
        let flags = SamplingFlags {
            call_chains: call_chains || self.samples.call_graph.is_some(),
            call_graph,
            sample_cpu: keys
                .into_iter()
                .flatten()
                .any(|keys| lists_key(keys, &Key::CPU)),
            freq,
            count,
            branch_any,
            branch_filter,
            mmap_pages,
            no_bpf_event,
            ..SamplingFlags::default()
        };
        let mut sampling = flags.sampling(&self.target, &target);
        sampling.guests = guest_kernels(&self.names, notes)?;
        let sampler = Sampler::open(
            events,
            &sampling,
            &target,
            &|layouts| unwinding.start(layouts),
            notes,
        )?;
        Ok((sampler, target))
    }

    fn table(&self, graph_words: String) -> TableFlags {
        let rows = self.rows.clone();
        let frames = FrameFlags {
            max_stack: rows.max_stack,
            inline: rows.inline,
            no_inline: !rows.inline,
        };
        let mut table = TableFlags {
            sort: rows.sort,
            usual_sort: Some("dso,symbol".into()),
            fields: rows.fields,
            show_nr_samples: rows.show_nr_samples,
            show_total_period: rows.show_total_period,
            children: rows.children,
            no_children: rows.no_children,
            call_graph: if graph_words.is_empty() {
                Vec::new()
            } else {
                vec![graph_words]
            },
            hierarchy: rows.hierarchy,
            percent_limit: rows.percent_limit,
            percentage: rows.percentage,
            raw_trace: rows.raw_trace,
            column_widths: rows.column_widths,
            stacks: StackFlags {
                frames,
                ..StackFlags::default()
            },
            ..TableFlags::default()
        };
        table.configure(config::get().top_children);
        table
    }

    fn filters(&self) -> FilterFlags {
        let RowFlags {
            comms,
            dsos,
            symbols,
            ..
        } = self.rows.clone();
        let hidden_modes = self.sides.map(hidden_modes).unwrap_or_default();
        FilterFlags {
            comms,
            dsos,
            symbols,
            hidden_modes,
            ..FilterFlags::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_graph_has_a_mode_and_then_a_style() {
        let split = |text| split_call_graph(text).unwrap();
        assert_eq!(
            split("dwarf,512,graph,2"),
            (Some(CallGraph::Dwarf { stack_size: 512 }), "graph,2".into())
        );
        assert_eq!(
            split("fp,0.5,callee"),
            (
                Some(CallGraph::FramePointer { max_stack: 0 }),
                "0.5,callee".into()
            )
        );
        assert_eq!(split("fractal"), (None, "fractal".into()));
    }
}
