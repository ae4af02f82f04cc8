//! The flags that shape a report's tables.

use std::ops::RangeInclusive;

use perfdata::wall::Role;
use perfdata::{AttrFlags, BranchSampleType, Header, SampleType, attr};
use profile::filter::parse_cpus;
use profile::{ParentRule, Regex, Selection, StackRules};
use views::report::{
    CallOrder, Choice, Columns, GraphKind, GraphStyle, Grouping, Key, Latency, Layout, Measure,
    Spec, key_names, memory_key_names,
};
use views::trace_text::TraceText;

use crate::config;
use crate::exit::UsageError;
use crate::flags::reshape::ReshapeFlags;

/// perf's, which names the entries of system calls and page faults in older kernels.
const USUAL_PARENTS: &str = "^sys_|^do_page_fault";

/// Which frames a call chain has.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct FrameFlags {
    /// Use at most this many addresses of each call chain, from the leaf [default: all]
    #[arg(long, value_name = "N")]
    pub max_stack: Option<usize>,
    /// Show inlined calls (the default)
    #[arg(long, overrides_with = "no_inline")]
    pub inline: bool,
    /// Do not show inlined calls
    #[arg(long)]
    pub no_inline: bool,
}

impl FrameFlags {
    pub fn depth(&self) -> usize {
        self.max_stack.unwrap_or(usize::MAX)
    }
}

/// Call chains, as far as `report` and `script` agree.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct StackFlags {
    #[command(flatten)]
    pub frames: FrameFlags,
    /// Show source files with their folders
    #[arg(long)]
    pub full_source_path: bool,
    /// Show times in nanoseconds
    #[arg(long)]
    pub ns: bool,
}

// What `--percentage` takes. Comments on the variants would show up in the help.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Percentage {
    Absolute,
    Relative,
}

impl Percentage {
    /// Without the flag, the configuration decides.
    pub fn is_relative(flag: Option<Percentage>) -> bool {
        match flag {
            Some(which) => which == Percentage::Relative,
            None => config::get().relative,
        }
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tables")]
pub struct TableFlags {
    #[arg(short, long, value_name = "KEYS", help = sort_help())]
    pub sort: Option<String>,
    /// The columns: sort keys, and overhead, overhead_children, overhead_sys, overhead_us, sample,
    /// period, latency
    #[arg(short = 'F', long, value_name = "KEYS")]
    pub fields: Option<String>,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    pub show_nr_samples: bool,
    /// Add a column with the sum of the periods
    #[arg(long)]
    pub show_total_period: bool,
    /// Add columns for kernel and user mode
    #[arg(long, alias = "showcpuutilization")]
    pub show_cpu_utilization: bool,
    /// Order rows by their share of wall-clock time; needs `record --latency`
    #[arg(long)]
    pub latency: bool,
    /// Only samples taken while this many threads ran, such as 1,4-8; needs `record --latency`
    #[arg(long, value_name = "LIST")]
    pub parallelism: Option<String>,
    /// Count what a function calls towards it too (the default with call chains)
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// Count only a function's own samples
    #[arg(long)]
    pub no_children: bool,
    /// Call graphs: graph, fractal, flat, folded or none; a threshold in percent; a limit; caller
    /// or callee; function or srcline; percent, period or count
    /// [default: graph,0.5,caller,function,percent]
    #[arg(short = 'g', long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "")]
    pub call_graph: Vec<String>,
    /// The same as -g none --no-children
    #[arg(long, hide = true)]
    pub no_call_graph: bool,
    /// The same as -g caller
    #[arg(short = 'G', long)]
    pub inverted: bool,
    /// Add the column `parent`: the caller that matches this [default: ^sys_|^do_page_fault]
    #[arg(short, long, value_name = "REGEX", value_parser = Regex::new)]
    pub parent: Option<Regex>,
    /// Only samples that have such a parent
    #[arg(short = 'x', long)]
    pub exclude_other: bool,
    /// Give the functions that match this the samples of all that they call
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    pub ignore_callees: Option<Regex>,
    /// Leave out samples and frames that have no symbol
    #[arg(short = 'U', long)]
    pub hide_unresolved: bool,
    /// Nest the rows, one key in another
    #[arg(short = 'H', long)]
    pub hierarchy: bool,
    /// Show all events side by side
    #[arg(long, overrides_with = "no_group")]
    pub group: bool,
    /// Show even the events of a group one after another
    #[arg(long)]
    pub no_group: bool,
    /// Hide rows and branches under this percentage
    #[arg(long, value_name = "PERCENT")]
    pub percent_limit: Option<f64>,
    /// Whether percentages are of all samples, or of those that pass the filters
    #[arg(long, value_name = "WHICH")]
    pub percentage: Option<Percentage>,
    /// Count branches in place of samples (the default where they were recorded)
    #[arg(short, long, overrides_with = "no_branch_stack")]
    pub branch_stack: bool,
    /// Count samples, also where branches were recorded
    #[arg(long)]
    pub no_branch_stack: bool,
    /// Show the branches that led to each sample as its call graph; needs `record -b`
    #[arg(long, conflicts_with_all = ["branch_stack", "children", "inverted"])]
    pub branch_history: bool,
    /// Weigh samples by their latency, and sort them as loads and stores
    #[arg(long, conflicts_with_all = ["branch_stack", "latency", "branch_history"])]
    pub mem_mode: bool,
    /// The width of a row's time, such as 10ms [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_time_quantum)]
    pub time_quantum: Option<u64>,
    /// Show tracepoints as fields, not by their templates
    #[arg(long)]
    pub raw_trace: bool,
    /// Separate the columns by this, and not by spaces
    #[arg(short = 't', long, value_name = "TEXT")]
    pub field_separator: Option<String>,
    /// The widths of the columns; 0 leaves one as it is
    #[arg(short = 'w', long, value_name = "LIST", value_delimiter = ',')]
    pub column_widths: Vec<u16>,
    #[command(flatten)]
    pub stacks: StackFlags,
    #[command(flatten)]
    pub reshape: ReshapeFlags,
    /// The keys where `-s` gives none, or adds to them.
    #[arg(skip)]
    pub usual_sort: Option<String>,
    /// The same for `--mem-mode`.
    #[arg(skip)]
    pub memory_sort: Option<String>,
}

fn sort_help() -> String {
    let keys = key_names().join(", ");
    let of_memory = memory_key_names().join(", ");
    format!("The keys that make a row: {keys}, or a tracepoint's field; for memory, {of_memory}")
}

pub fn require_data_sources(header: &Header) -> anyhow::Result<()> {
    anyhow::ensure!(
        header.events.any_samples(SampleType::DATA_SRC),
        "the recording has no samples of memory; record with `ferf mem record` or `ferf c2c record`"
    );
    Ok(())
}

/// In nanoseconds.
fn parse_time_quantum(text: &str) -> Result<u64, &'static str> {
    const ADVICE: &str = "give a number with s, ms, us or ns";
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let number = &text[..text.len() - unit.len()];
    let number: u64 = number.parse().map_err(|_| ADVICE)?;
    let scale = match unit.trim() {
        "" | "ns" => 1,
        "us" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        _ => return Err(ADVICE),
    };
    match number.checked_mul(scale) {
        Some(0) | None => Err(ADVICE),
        Some(duration) => Ok(duration),
    }
}

/// What a recording holds, as far as the flags' defaults and limits depend on it.
struct Contents {
    chains: bool,
    /// Other than those that stand for call chains.
    branches: bool,
    context_switches: bool,
    only_tracepoints: bool,
    recorded_with_latency: bool,
    wall_clock: bool,
}

impl Contents {
    fn of(header: &Header) -> Contents {
        let all = header.events.iter().map(|event| &event.attr);
        let sampled: Vec<_> = all.clone().filter(|it| !it.is_dummy()).collect();
        let context_switches = all
            .clone()
            .any(|it| it.flags.contains(AttrFlags::CONTEXT_SWITCH));
        let command_line = header.features.command_line().unwrap_or_default();

        Contents {
            chains: sampled
                .iter()
                .any(|it| it.sample_type.contains(SampleType::CALLCHAIN)),
            branches: sampled.iter().any(|it| {
                it.sample_type.contains(SampleType::BRANCH_STACK)
                    && !it.branch_sample_type.contains(BranchSampleType::CALL_STACK)
            }),
            context_switches,
            wall_clock: profile::wall::has(header, Role::WallClock),
            only_tracepoints: !sampled.is_empty()
                && sampled.iter().all(|it| it.kind == attr::TYPE_TRACEPOINT),
            recorded_with_latency: context_switches && command_line.contains(&&b"--latency"[..]),
        }
    }
}

impl TableFlags {
    /// Fills in from the `[report]` section what no flag has said.
    pub fn configure_report(&mut self) {
        let settings = config::get();
        self.configure(settings.children);
        if settings.group == Some(false) && !self.group {
            self.no_group = true;
        }
        self.percent_limit = self.percent_limit.or(settings.percent_limit);
        self.usual_sort.clone_from(&settings.sort_order);
    }

    /// Fills in what `report` and `top` are both configured with.
    pub fn configure(&mut self, children: Option<bool>) {
        if children == Some(false) && !self.children {
            self.no_children = true;
        }
        if Percentage::is_relative(self.percentage) {
            self.percentage = Some(Percentage::Relative);
        }
    }

    /// Fails where the flags contradict each other, or ask for what was not recorded.
    pub fn resolve(
        &self,
        header: &Header,
        traces: &TraceText,
        mut selection: Selection,
    ) -> anyhow::Result<(Spec, Layout)> {
        let contents = Contents::of(header);
        if self.mem_mode {
            require_data_sources(header)?;
        }
        anyhow::ensure!(
            contents.branches || !(self.branch_stack || self.branch_history),
            "the recording has no branches; record with -b"
        );
        let graph = self.graph_style(&contents)?;
        let mut columns = self.columns(&contents, traces)?;
        columns.arch = header.features.arch();
        for key in &columns.keys {
            key.check_recorded(header).map_err(anyhow::Error::msg)?;
        }
        let layout = self.layout(graph, &columns);
        selection.parallelism = self.parallelism_ranges()?;

        let shows_chains = graph.kind != GraphKind::None || columns.has_children();
        let mut spec = Spec {
            selection,
            relative: self.percentage == Some(Percentage::Relative),
            grouping: self.grouping(),
            branches: self.counts_branches(&contents),
            branch_history: self.branch_history,
            latencies: self.mem_mode,
            call_order: graph.order.unwrap_or(self.usual_call_order(&contents)),
            inlines: !self.stacks.frames.no_inline,
            full_paths: self.stacks.full_source_path,
            nanoseconds: self.stacks.ns,
            raw_trace: self.raw_trace,
            ..Spec::new(columns)
        };
        if shows_chains && self.uses_chains(&contents) {
            spec.stack_depth = self.stacks.frames.depth();
            spec.graph_lines = graph.lines;
        }
        spec.rules = self.stack_rules(&spec)?;
        anyhow::ensure!(
            self.uses_chains(&contents) || !spec.rules.need_chains(),
            "--focus, --hide, --collapse, parents and --ignore-callees need call chains; record \
             with -g, and without -b"
        );
        if let Some(quantum) = self.time_quantum {
            spec.time_slice = quantum;
        }

        anyhow::ensure!(
            contents.context_switches || !spec.query(traces).needs_parallelism(),
            "latency and parallelism need context switches; record with --latency"
        );
        Ok((spec, layout))
    }

    fn stack_rules(&self, spec: &Spec) -> anyhow::Result<StackRules> {
        let mut parent = None;
        if spec.columns.keys.contains(&Key::PARENT) {
            parent = Some(ParentRule {
                pattern: self.parent.clone().unwrap_or(Regex::new(USUAL_PARENTS)?),
                // As in perf, it is the first in the order of the call graph.
                outermost: spec.call_order == CallOrder::Caller,
                hides_others: self.exclude_other,
            });
        }
        Ok(StackRules {
            finds_sites: false,
            hide_unresolved: self.hide_unresolved,
            ignore_callees: self.ignore_callees.clone(),
            parent,
            reshaping: self.reshape.reshaping(),
        })
    }

    fn counts_branches(&self, contents: &Contents) -> bool {
        contents.branches && !self.no_branch_stack && !self.branch_history && !self.mem_mode
    }

    fn uses_chains(&self, contents: &Contents) -> bool {
        self.branch_history || contents.chains && !self.counts_branches(contents)
    }

    /// With children, a wall-clock profile's first rows would be `main` in each of its states.
    fn omits_children(&self, contents: &Contents) -> bool {
        self.no_children
            || self.branch_history
            || (contents.wall_clock || self.mem_mode) && !self.children
    }

    fn usual_call_order(&self, contents: &Contents) -> CallOrder {
        if self.omits_children(contents) && !self.inverted {
            CallOrder::Callee
        } else {
            CallOrder::Caller
        }
    }

    fn grouping(&self) -> Grouping {
        if self.group {
            Grouping::Forced
        } else if self.no_group {
            Grouping::Apart
        } else {
            Grouping::AsRecorded
        }
    }

    fn graph_style(&self, contents: &Contents) -> anyhow::Result<GraphStyle> {
        let is_asked_for = !self.call_graph.is_empty();
        let mut style = config::get().graph;
        if let Some(limit) = self.percent_limit {
            style.min_percent = limit;
        }
        if is_asked_for && style.kind == GraphKind::None {
            style.kind = GraphKind::Graph;
        }
        if self.inverted {
            style.order = None;
        }
        style.lines |= self.branch_history;
        for words in &self.call_graph {
            style = style.with(words).map_err(UsageError)?;
        }

        if is_asked_for && style.kind != GraphKind::None && !contents.chains && !self.branch_history
        {
            anyhow::bail!("the recording has no call chains; record with -g");
        }
        if self.no_call_graph {
            style.kind = GraphKind::None;
        }
        Ok(style)
    }

    fn columns(&self, contents: &Contents, traces: &TraceText) -> anyhow::Result<Columns> {
        if self.hierarchy && (self.fields.is_some() || self.children) {
            let message = "--hierarchy goes with neither -F nor --children";
            return Err(UsageError(message.into()).into());
        }

        let branches = self.counts_branches(contents);
        let default_sort = if branches {
            Columns::BRANCH_SORT
        } else if self.mem_mode {
            self.memory_sort.as_deref().unwrap_or(Columns::MEMORY_SORT)
        } else if contents.wall_clock && self.children {
            Columns::WALL_SORT_WITH_CHILDREN
        } else if self.branch_history {
            "srcline,symbol,dso"
        } else if contents.wall_clock {
            Columns::WALL_SORT
        } else if contents.only_tracepoints {
            "trace"
        } else {
            self.usual_sort.as_deref().unwrap_or(Columns::DEFAULT_SORT)
        };
        let latency = if self.latency {
            Latency::First
        } else if contents.recorded_with_latency {
            Latency::Beside
        } else {
            Latency::Hidden
        };
        let without_children =
            self.omits_children(contents) || self.no_call_graph || self.hierarchy;
        let mut extra_keys = Vec::new();
        if self.parent.is_some() || self.exclude_other {
            extra_keys.push(Key::PARENT);
        }
        let choice = Choice {
            sort: self.sort.as_deref(),
            fields: self.fields.as_deref(),
            default_sort,
            children: self.uses_chains(contents) && !without_children,
            latency,
            extra: self.extra_measures(),
            extra_keys,
        };

        let columns =
            Columns::choose(&choice, &|word| traces.has_field(word)).map_err(UsageError)?;
        anyhow::ensure!(
            branches || !columns.keys.iter().any(Key::needs_branches),
            "the keys of branches need a recording made with -b"
        );
        Ok(columns)
    }

    fn extra_measures(&self) -> Vec<Measure> {
        let mut measures = Vec::new();
        if self.show_cpu_utilization {
            measures.extend([Measure::System, Measure::User]);
        }
        if self.show_nr_samples {
            measures.push(Measure::Samples);
        }
        if self.show_total_period {
            measures.push(Measure::Period);
        }
        measures
    }

    fn layout(&self, graph: GraphStyle, columns: &Columns) -> Layout {
        Layout {
            separator: self.field_separator.clone(),
            widths: self.column_widths.iter().map(|&it| it.into()).collect(),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            graph,
            hierarchy: self.hierarchy,
            symbol_leads: self.fields.is_none()
                && self.sort.is_some()
                && columns.keys.first() == Some(&Key::SYMBOL),
            ..Layout::default()
        }
    }

    fn parallelism_ranges(&self) -> Result<Vec<RangeInclusive<i32>>, UsageError> {
        let Some(list) = &self.parallelism else {
            return Ok(Vec::new());
        };
        parse_cpus(list).map_err(|_| {
            UsageError(format!(
                "--parallelism takes a list such as 1,4-8, not `{list}`"
            ))
        })
    }
}
