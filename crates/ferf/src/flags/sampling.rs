//! The flags that say how samples are taken, and what they hold.

use perfdata::{AttrFlags, BranchSampleType, SampleType};
use record::sampling::{
    CallGraph, Method, Rate, Sampling, Snapshot, TraceOptions, parse_branch_filter, parse_clock,
    parse_registers,
};
use record::{Target, Tasks};

use crate::flags::TargetFlags;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Samples")]
pub struct SamplingFlags {
    /// Sampling frequency, or `max` [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = Rate::parse_frequency)]
    pub freq: Option<Rate>,
    /// Take a sample every N events
    #[arg(short, long, value_name = "N", conflicts_with = "freq")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub count: Option<u64>,
    /// Fail if the kernel does not allow the frequency, instead of lowering it
    #[arg(long)]
    pub strict_freq: bool,
    /// Record call chains, by frame pointers unless --call-graph says otherwise
    #[arg(short = 'g')]
    pub call_chains: bool,
    /// Record call chains by auto (unwinds while recording), fp[,FRAMES], dwarf[,BYTES] or lbr
    #[arg(long, value_name = "MODE")]
    pub call_graph: Option<CallGraph>,
    /// Only the user part of call chains
    #[arg(long)]
    pub user_callchains: bool,
    /// Only the kernel part of call chains
    #[arg(long)]
    pub kernel_callchains: bool,
    /// Record the last taken branches (LBR)
    #[arg(short, long, conflicts_with = "branch_filter")]
    pub branch_any: bool,
    /// Record the last branches of these kinds, such as any_call,u
    #[arg(short = 'j', long, value_name = "KINDS", value_parser = parse_branch_filter)]
    pub branch_filter: Option<BranchSampleType>,
    /// Record the data address
    #[arg(short, long)]
    pub data: bool,
    /// Record the maps of data too, as -d does
    #[arg(long)]
    pub data_mmap: bool,
    /// Record where data came from, without its address
    #[arg(long)]
    pub sample_mem_info: bool,
    /// Record the physical data address
    #[arg(long)]
    pub phys_data: bool,
    /// Record the page size of the data address
    #[arg(long)]
    pub data_page_size: bool,
    /// Record the page size of the code
    #[arg(long)]
    pub code_page_size: bool,
    /// Record the weight, of events that have one
    #[arg(short = 'W', long)]
    pub weight: bool,
    /// Record the transaction flags, of events that have them
    #[arg(long)]
    pub transaction: bool,
    /// Record timestamps (the default)
    #[arg(short = 'T', long, overrides_with = "no_timestamp")]
    pub timestamp: bool,
    /// Do not record timestamps
    #[arg(long)]
    pub no_timestamp: bool,
    /// Record the period, even with -c
    #[arg(short = 'P', long, overrides_with = "no_period")]
    pub period: bool,
    /// Do not record the period
    #[arg(long)]
    pub no_period: bool,
    /// Record the CPU
    #[arg(long)]
    pub sample_cpu: bool,
    /// Record the event's id, even for a single event
    #[arg(long)]
    pub sample_identifier: bool,
    /// Record the raw data of every event, as for tracepoints
    #[arg(short = 'R', long)]
    pub raw_samples: bool,
    /// Record these registers, or all, as they were at the interrupt; `?` lists them
    #[arg(short = 'I', long, value_name = "NAMES", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = parse_registers)]
    pub intr_regs: Option<u64>,
    /// Record these registers, or all, as they were in user code
    #[arg(long, value_name = "NAMES", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = parse_registers)]
    pub user_regs: Option<u64>,
    /// Record how long the events that `:S` reads were enabled and running
    #[arg(long)]
    pub running_time: bool,
    /// Record each thread's counts when it ends
    #[arg(short, long)]
    pub stat: bool,
    /// The clock for timestamps: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = parse_clock)]
    pub clockid: Option<i32>,
    /// Record context switches, from which `report --latency` computes wall-clock time
    #[arg(long, visible_alias = "latency", overrides_with = "no_switch_events")]
    pub switch_events: bool,
    #[arg(long, hide = true)]
    pub no_switch_events: bool,
    /// Record the cgroup of each sample
    #[arg(long)]
    pub all_cgroups: bool,
    /// Record each thread's namespaces
    #[arg(long)]
    pub namespaces: bool,
    /// Do not record BPF programs' code, nor those that are loaded already
    #[arg(long, overrides_with = "bpf_event")]
    pub no_bpf_event: bool,
    #[arg(long, hide = true)]
    pub bpf_event: bool,
    /// Put build ids into mmap records (the default)
    #[arg(long, overrides_with = "no_buildid_mmap")]
    pub buildid_mmap: bool,
    /// Put inode numbers into mmap records instead
    #[arg(long)]
    pub no_buildid_mmap: bool,
    /// Which records to synthesize for tasks that are already running
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    #[arg(value_parser = ["all", "mmap", "task", "cgroup", "no"])]
    pub synth: Vec<String>,
    /// The size of each ring buffer, and after a comma of each ring of hardware trace: pages, or
    /// bytes with K, M or G
    #[arg(short = 'm', long = "mmap-pages", value_name = "SIZE[,SIZE]")]
    #[arg(value_parser = RingPages::parse)]
    pub ring_pages: Option<RingPages>,
    /// What a command takes where there is no `-m`.
    #[arg(skip)]
    pub mmap_pages: Option<usize>,
    /// Keep only the latest hardware trace, and write it on SIGUSR2; with `e` also at the end
    #[arg(short = 'S', long, value_name = "[e][SIZE]", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = parse_snapshot)]
    pub snapshot: Option<Snapshot>,
    /// A ring buffer for each thread instead of each CPU; later threads are left out
    #[arg(long)]
    pub per_thread: bool,
    /// Write every sample at once
    #[arg(long)]
    pub no_buffering: bool,
}

/// The value of `-m`.
#[derive(Clone, Copy, Debug)]
pub struct RingPages {
    records: Option<usize>,
    trace: Option<usize>,
}

impl RingPages {
    fn parse(text: &str) -> Result<RingPages, String> {
        let (records, trace) = match text.split_once(',') {
            Some(("", trace)) => (None, Some(trace)),
            Some((records, trace)) => (Some(records), Some(trace)),
            None => (Some(text), None),
        };
        Ok(RingPages {
            records: records.map(parse_pages).transpose()?,
            trace: trace.map(parse_pages).transpose()?,
        })
    }
}

fn parse_snapshot(text: &str) -> Result<Snapshot, String> {
    let size = text.strip_prefix('e').unwrap_or(text);
    let bytes = match size.strip_prefix("0x") {
        _ if size.is_empty() => None,
        Some(digits) => Some(u64::from_str_radix(digits, 16).unwrap_or(0)),
        None => Some(
            size.parse()
                .or_else(|_| base::size::parse_with_unit(size))
                .unwrap_or(0),
        ),
    };
    if bytes.is_some_and(|bytes| !(16..=1 << 30).contains(&bytes)) {
        return Err("give `e`, a size from 16 bytes to 1G, or both, as in -Se1M".into());
    }
    Ok(Snapshot {
        // CoreSight's frames have 16 bytes.
        size: bytes.map(|bytes| bytes as usize & !15),
        at_exit: text.starts_with('e'),
    })
}

/// Rounded up to a power of two.
pub fn parse_pages(text: &str) -> Result<usize, String> {
    let pages = match text.parse::<u64>() {
        Ok(pages) => pages,
        Err(_) => base::size::parse_with_unit(text)
            .map_err(|error| error.to_string())?
            .div_ceil(sys::process::page_size() as u64),
    };
    let most = (1 << 30) / sys::process::page_size() as u64;
    if !(1..=most).contains(&pages) {
        return Err("give one page to 1G".into());
    }
    Ok(pages.next_power_of_two() as usize)
}

/// The union of the bits whose flag is set.
fn chosen<T: FromIterator<T>, const N: usize>(choices: [(bool, T); N]) -> T {
    choices
        .into_iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, bits)| bits)
        .collect()
}

impl SamplingFlags {
    fn call_graph(&self) -> CallGraph {
        match self.call_graph {
            Some(mode) => mode,
            None if self.call_chains => crate::config::get().record_mode(),
            None => CallGraph::None,
        }
    }

    /// Whether `--synth` is absent, or names one of `kinds`.
    fn synthesizes(&self, kinds: &[&str]) -> bool {
        self.synth.is_empty() || self.synth.iter().any(|kind| kinds.contains(&kind.as_str()))
    }

    pub fn sampling(&self, flags: &TargetFlags, target: &Target) -> Sampling {
        let inherits =
            flags.inherit || !flags.no_inherit && !matches!(target.tasks, Tasks::Threads(_));
        Sampling {
            method: Method::PerfEvents,
            rate: self.count.map(Rate::Period).or(self.freq),
            strict_frequency: self.strict_freq,
            call_graph: self.call_graph(),
            branches: self
                .branch_filter
                .unwrap_or(chosen([(self.branch_any, BranchSampleType::ANY)])),
            fields: chosen([
                (self.data, SampleType::ADDR | SampleType::DATA_SRC),
                (self.sample_mem_info, SampleType::DATA_SRC),
                (self.phys_data, SampleType::PHYS_ADDR),
                (self.data_page_size, SampleType::DATA_PAGE_SIZE),
                (self.code_page_size, SampleType::CODE_PAGE_SIZE),
                (self.weight, SampleType::WEIGHT),
                (self.transaction, SampleType::TRANSACTION),
                (self.period, SampleType::PERIOD),
                // samply fails on a context switch that has no CPU.
                (self.sample_cpu || self.switch_events, SampleType::CPU),
                (self.sample_identifier, SampleType::IDENTIFIER),
                (self.raw_samples, SampleType::RAW),
                (self.all_cgroups, SampleType::CGROUP),
            ]),
            omitted_fields: chosen([
                (self.no_timestamp, SampleType::TIME),
                (self.no_period, SampleType::PERIOD),
            ]),
            flags: chosen([
                (inherits, AttrFlags::INHERIT),
                (self.stat, AttrFlags::INHERIT_STAT),
                (self.user_callchains, AttrFlags::EXCLUDE_CALLCHAIN_KERNEL),
                (self.kernel_callchains, AttrFlags::EXCLUDE_CALLCHAIN_USER),
            ]),
            tracking: chosen([
                (self.switch_events, AttrFlags::CONTEXT_SWITCH),
                (self.all_cgroups, AttrFlags::CGROUP),
                (self.namespaces, AttrFlags::NAMESPACES),
                (self.data_mmap, AttrFlags::MMAP_DATA),
                (!self.no_bpf_event, AttrFlags::BPF_EVENT),
                (!self.no_buildid_mmap, AttrFlags::BUILD_ID),
            ]),
            level: flags.level(),
            user_registers: self.user_regs.unwrap_or(0),
            interrupt_registers: self.intr_regs.unwrap_or(0),
            clock: self.clockid,
            running_times: self.running_time,
            wake_on_every_sample: self.no_buffering,
            per_thread: self.per_thread && target.tasks != Tasks::All,
            ring_pages: self
                .ring_pages
                .and_then(|it| it.records)
                .or(self.mmap_pages),
            trace: TraceOptions {
                pages: self.ring_pages.and_then(|it| it.trace),
                snapshot: self.snapshot,
            },
            existing_tasks: self.synthesizes(&["all", "mmap", "task"]),
            existing_maps: self.synthesizes(&["all", "mmap"]),
            guests: Vec::new(),
            wall: None,
        }
    }
}
