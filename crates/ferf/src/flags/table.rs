//! The flags that shape a report's tables.

use perfdata::{AttrFlags, BranchSampleType, Header, SampleType, attr};
use profile::Selection;
use profile::filter::parse_cpus;
use views::report::{
    CallOrder, Choice, Columns, GraphKind, GraphStyle, Grouping, Key, Latency, Layout, Measure,
    Spec,
};
use views::trace_text::TraceText;

use crate::config;
use crate::exit::UsageError;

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
    /// Accepted: ferf does not decode hardware trace
    #[arg(long)]
    pub no_itrace: bool,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tables")]
pub struct TableFlags {
    /// The keys that make a row: comm, pid, tid, tgid, dso, sym, cpu, time, parallelism, srcline, srcfile, trace, a tracepoint's
    /// field, or for branches dso_from, dso_to, symbol_from, symbol_to, mispredict, abort, in_tx, cycles
    #[arg(short, long, value_name = "KEYS")]
    pub sort: Option<String>,
    /// The columns: keys, and overhead, overhead_children, overhead_sys, overhead_us, sample, period, latency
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
    /// Order rows by their share of the time on the clock; needs `record --latency`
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
    /// Call graphs: graph, fractal, flat, folded or none; a threshold in percent; a limit; caller or callee;
    /// function or srcline; percent, period or count [default: graph,0.5,caller,function,percent]
    #[arg(short = 'g', long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "")]
    pub call_graph: Vec<String>,
    /// The same as -g none --no-children
    #[arg(long, hide = true)]
    pub no_call_graph: bool,
    /// The same as -g caller
    #[arg(short = 'G', long)]
    pub inverted: bool,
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
    #[arg(long, value_parser = ["absolute", "relative"], value_name = "WHICH")]
    pub percentage: Option<String>,
    /// Count branches in place of samples (the default where they were recorded)
    #[arg(short, long, overrides_with = "no_branch_stack")]
    pub branch_stack: bool,
    /// Count samples, also where branches were recorded
    #[arg(long)]
    pub no_branch_stack: bool,
    /// The width of a row's time, such as 10ms [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub time_quantum: Option<u64>,
    /// Show tracepoints as fields, not by their templates
    #[arg(long)]
    pub raw_trace: bool,
    /// Part the columns by this, and not by spaces
    #[arg(short = 't', long, value_name = "TEXT")]
    pub field_separator: Option<String>,
    /// The widths of the columns; 0 leaves one as it is
    #[arg(short = 'w', long, value_name = "LIST", value_delimiter = ',')]
    pub column_widths: Vec<u16>,
    #[command(flatten)]
    pub stacks: StackFlags,
    /// The keys where `-s` gives none, or adds to them.
    #[arg(skip)]
    pub usual_sort: Option<String>,
}

fn parse_duration(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(
        text.find(|character: char| !character.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let units = [
        ("ns", 1),
        ("", 1),
        ("us", 1_000),
        ("ms", 1_000_000),
        ("s", 1_000_000_000),
    ];
    let scale = units
        .into_iter()
        .find(|(name, _)| *name == unit.trim())
        .map(|(_, scale)| scale);
    let duration = scale.and_then(|scale| number.parse::<u64>().ok()?.checked_mul(scale));
    duration
        .filter(|&duration| duration > 0)
        .ok_or_else(|| "give a number with s, ms, us or ns".into())
}

impl TableFlags {
    /// Fills in from the `[report]` section what no flag has said.
    pub fn configure_report(&mut self) {
        let settings = config::get();
        self.configure(settings.children);
        self.no_group |= !self.group && settings.group == Some(false);
        self.percent_limit = self.percent_limit.or(settings.percent_limit);
        self.usual_sort.clone_from(&settings.sort_order);
    }

    /// Fills in what `report` and `top` are both configured with.
    pub fn configure(&mut self, children: Option<bool>) {
        self.no_children |= !self.children && children == Some(false);
        self.percentage = self
            .percentage
            .take()
            .or_else(|| config::get().relative.then(|| "relative".into()));
    }

    pub fn resolve(
        &self,
        header: &Header,
        traces: &TraceText,
        selection: Selection,
    ) -> anyhow::Result<(Spec, Layout)> {
        let attrs = || {
            header
                .events
                .iter()
                .map(|event| &event.attr)
                .filter(|attr| !attr.is_dummy())
        };
        let has_chains = attrs().any(|attr| attr.sample_type.contains(SampleType::CALLCHAIN));
        let has_branches = attrs().any(|attr| {
            attr.sample_type.contains(SampleType::BRANCH_STACK)
                && !attr
                    .branch_sample_type
                    .contains(BranchSampleType::CALL_STACK)
        });
        anyhow::ensure!(
            has_branches || !self.branch_stack,
            "the recording has no branches; record with -b"
        );
        let branches = has_branches && !self.no_branch_stack;

        let usual = config::get().graph;
        let mut graph = GraphStyle {
            min_percent: self.percent_limit.unwrap_or(usual.min_percent),
            ..usual
        };
        if graph.kind == GraphKind::None && !self.call_graph.is_empty() {
            graph.kind = GraphKind::Graph;
        }
        graph.order = graph.order.filter(|_| !self.inverted);
        graph = self
            .call_graph
            .iter()
            .try_fold(graph, |graph, words| graph.with(words))
            .map_err(UsageError)?;
        let wants_graph = !self.call_graph.is_empty() && graph.kind != GraphKind::None;
        anyhow::ensure!(
            has_chains || !wants_graph,
            "the recording has no call chains; record with -g"
        );
        if self.no_call_graph {
            graph.kind = GraphKind::None;
        }
        if self.hierarchy && (self.fields.is_some() || self.children) {
            return Err(
                UsageError("--hierarchy goes with neither -F nor --children".into()).into(),
            );
        }
        let uses_chains = has_chains && !branches;

        let has_switches = header
            .events
            .iter()
            .any(|event| event.attr.flags.contains(AttrFlags::CONTEXT_SWITCH));
        let all_tracepoints =
            attrs().all(|attr| attr.kind == attr::TYPE_TRACEPOINT) && attrs().next().is_some();
        let extra = [
            (self.show_cpu_utilization, Measure::System),
            (self.show_cpu_utilization, Measure::User),
            (self.show_nr_samples, Measure::Samples),
            (self.show_total_period, Measure::Period),
        ];
        let choice = Choice {
            sort: self.sort.as_deref(),
            fields: self.fields.as_deref(),
            default_sort: if branches {
                Columns::BRANCH_SORT
            } else if all_tracepoints {
                "trace"
            } else {
                self.usual_sort.as_deref().unwrap_or(Columns::DEFAULT_SORT)
            },
            children: uses_chains && !self.no_children && !self.no_call_graph && !self.hierarchy,
            latency: match header.features.command_line() {
                _ if self.latency => Latency::First,
                Some(words) if has_switches && words.contains(&&b"--latency"[..]) => {
                    Latency::Beside
                }
                _ => Latency::Hidden,
            },
            extra: extra
                .into_iter()
                .filter(|(wanted, _)| *wanted)
                .map(|(_, measure)| measure)
                .collect(),
        };
        let columns =
            Columns::choose(&choice, &|word| traces.has_field(word)).map_err(UsageError)?;
        anyhow::ensure!(
            branches || !columns.keys.iter().any(Key::needs_branches),
            "the keys of branches need a recording made with -b"
        );

        let usual_order = if self.no_children && !self.inverted {
            CallOrder::Callee
        } else {
            CallOrder::Caller
        };
        let needs_chains = uses_chains && (graph.kind != GraphKind::None || columns.has_children());
        let layout = Layout {
            separator: self.field_separator.clone(),
            widths: self
                .column_widths
                .iter()
                .map(|&width| width.into())
                .collect(),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            graph,
            hierarchy: self.hierarchy,
            keeps_titles: false,
            symbol_leads: self.fields.is_none()
                && self.sort.is_some()
                && columns.keys.first() == Some(&Key::SYMBOL),
            ..Layout::default()
        };
        let defaults = Spec::new(columns);
        let parallelism = self.parallelism.as_deref().map(|list| {
            parse_cpus(list).map_err(|_| {
                UsageError(format!(
                    "--parallelism takes a list such as 1,4-8, not `{list}`"
                ))
            })
        });
        let spec = Spec {
            selection: Selection {
                parallelism: parallelism.transpose()?.unwrap_or_default(),
                ..selection
            },
            relative: self.percentage.as_deref() == Some("relative"),
            grouping: if self.group {
                Grouping::Forced
            } else if self.no_group {
                Grouping::Apart
            } else {
                Grouping::AsRecorded
            },
            branches,
            stack_depth: if needs_chains {
                self.stacks.frames.depth()
            } else {
                0
            },
            call_order: graph.order.unwrap_or(usual_order),
            inlines: !self.stacks.frames.no_inline,
            graph_lines: graph.lines && needs_chains,
            full_paths: self.stacks.full_source_path,
            time_slice: self.time_quantum.unwrap_or(defaults.time_slice),
            nanoseconds: self.stacks.ns,
            raw_trace: self.raw_trace,
            ..defaults
        };
        anyhow::ensure!(
            has_switches || !spec.needs_parallelism(),
            "latency and parallelism need context switches; record with --latency"
        );
        Ok((spec, layout))
    }
}
