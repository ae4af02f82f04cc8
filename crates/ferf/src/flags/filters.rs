//! The flags that choose samples.

use std::sync::LazyLock;

use anyhow::Context;
use jiff::Zoned;
use perfdata::{Header, SampleType};
use profile::filter::{parse_cpus, parse_times};
use profile::series::times_within;
use profile::{Cgroup, CgroupFilter, Selection, Window};

use crate::exit::UsageError;
use crate::flags::times::{self, Period, When};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(
    next_help_heading = "Filters (lists are separated by commas; file://PATH reads one from a file)"
)]
pub struct FilterFlags {
    /// Only these commands
    #[arg(short, long, value_name = "LIST")]
    pub comms: Option<String>,
    /// Only these objects, by name or by path
    #[arg(short, long, value_name = "LIST")]
    pub dsos: Option<String>,
    /// Only these functions, by full or plain name
    #[arg(short = 'S', long, value_name = "LIST")]
    pub symbols: Option<String>,
    /// Only functions with this in their name
    #[arg(long, value_name = "TEXT")]
    pub symbol_filter: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpu: Option<String>,
    /// Only this time: START,STOP in seconds, 10%/2 for the second tenth, or 0%-10%
    #[arg(long, value_name = "SPAN")]
    pub time: Option<String>,
    /// Only from this time on: 03:10, "2026-12-24 03:10", -15min
    #[arg(long, value_name = "TIME", value_parser = When::parse)]
    #[arg(allow_hyphen_values = true, conflicts_with = "time")]
    pub since: Option<When>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = When::parse)]
    #[arg(allow_hyphen_values = true, conflicts_with = "time")]
    pub until: Option<When>,
    #[command(flatten)]
    pub cgroups: CgroupFlags,
    /// What `kvm` leaves out.
    #[arg(skip)]
    pub hidden_modes: Vec<perfdata::CpuMode>,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct CgroupFlags {
    /// Only these cgroups, and those below them
    #[arg(long, value_name = "LIST")]
    cgroup: Option<String>,
    /// Only these systemd units
    #[arg(long, value_name = "LIST")]
    unit: Option<String>,
    /// Only these containers
    #[arg(long, value_name = "LIST")]
    container: Option<String>,
}

impl CgroupFlags {
    fn filters(&self) -> anyhow::Result<Vec<CgroupFilter>> {
        let tests = [
            Cgroup::is_within,
            Cgroup::is_of_unit,
            Cgroup::is_of_container,
        ];
        let mut filters = Vec::new();
        for (flag, answers_to) in [&self.cgroup, &self.unit, &self.container]
            .iter()
            .zip(tests)
        {
            if let Some(names) = list(flag.as_deref())? {
                filters.push(CgroupFilter { answers_to, names });
            }
        }
        Ok(filters)
    }

    pub fn are_given(&self) -> bool {
        self.cgroup.is_some() || self.unit.is_some() || self.container.is_some()
    }
}

impl FilterFlags {
    pub fn has_period(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// What `--since` and `--until` leave.
    pub fn period(&self) -> Result<Period, UsageError> {
        // Each file of a folder is asked about the same period.
        static NOW: LazyLock<Zoned> = LazyLock::new(Zoned::now);
        if !self.has_period() {
            return Ok(i64::MIN..i64::MAX);
        }
        times::period(self.since.as_ref(), self.until.as_ref(), &NOW).map_err(UsageError)
    }

    pub fn selection(&self) -> anyhow::Result<Selection> {
        Ok(Selection {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            comms: list(self.comms.as_deref())?,
            objects: list(self.dsos.as_deref())?,
            symbols: list(self.symbols.as_deref())?,
            symbol_part: self.symbol_filter.clone(),
            hidden_modes: self.hidden_modes.clone(),
            parallelism: Vec::new(),
            cgroups: self.cgroups.filters()?,
        })
    }

    pub fn window(&self, header: &Header) -> anyhow::Result<Window> {
        let mut window = Window::default();
        if let Some(list) = &self.cpu {
            require_field(header, SampleType::CPU, "-C", "--sample-cpu")?;
            window.cpus = parse_cpus(list).map_err(UsageError)?;
        }
        if let Some(spans) = &self.time {
            require_field(header, SampleType::TIME, "--time", "-T")?;
            let recorded = header.features.sample_times();
            window.times = parse_times(spans, recorded).map_err(UsageError)?;
        }
        if self.has_period() {
            require_field(header, SampleType::TIME, "--since or --until", "-T")?;
            let times = times_within(&header.features.provenance(), &self.period()?);
            window.times = vec![times.context(
                "the recording does not say when it was made, which --since and --until ask about; \
                 use --time, or record with ferf into a file, or with `perf record -k monotonic`",
            )?];
        }
        if self.cgroups.are_given() {
            let flags = "--cgroup, --unit or --container";
            require_field(header, SampleType::CGROUP, flags, "--all-cgroups")?;
        }
        Ok(window)
    }
}

fn require_field(
    header: &Header,
    field: SampleType,
    flag: &str,
    record_flag: &str,
) -> anyhow::Result<()> {
    anyhow::ensure!(
        header.events.any_samples(field),
        "the samples do not say what {flag} asks about; record with {record_flag}"
    );
    Ok(())
}

/// The names of a flag, with those of its files. A list that turns out empty is still a filter.
fn list(text: Option<&str>) -> anyhow::Result<Option<Vec<String>>> {
    let Some(text) = text else {
        return Ok(None);
    };
    let mut names = Vec::new();
    for item in split_outside_brackets(text) {
        let Some(path) = item.strip_prefix("file://") else {
            names.push(item.to_owned());
            continue;
        };
        let file = std::fs::read(path).with_context(|| format!("cannot read the list {path}"))?;
        for line in base::text_file::decode(&file).split(|byte| *byte == b'\n') {
            // Names are compared as they are shown, with an escape for a byte that is not UTF-8.
            names.push(base::text::printable(line.trim_ascii()).trim().to_owned());
        }
    }
    names.retain(|name| !name.is_empty());
    Ok(Some(names))
}

/// The commas of `pair<int, int>::swap` belong to the name.
fn split_outside_brackets(text: &str) -> Vec<&str> {
    // As in `operator<,main`.
    if text.matches(['<', '(']).count() != text.matches(['>', ')']).count() {
        return text.split(',').collect();
    }

    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (index, character) in text.char_indices() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => {
                items.push(&text[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    items.push(&text[start..]);
    items
}
