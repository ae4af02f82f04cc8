//! The flags that choose samples.

use anyhow::Context;
use perfdata::{Header, SampleType};
use profile::filter::{parse_cpus, parse_times};
use profile::{Selection, Window};

use crate::exit::UsageError;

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
    /// What `kvm` leaves out.
    #[arg(skip)]
    pub hidden_modes: Vec<perfdata::CpuMode>,
}

impl FilterFlags {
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
        Ok(window)
    }
}

fn require_field(
    header: &Header,
    field: SampleType,
    flag: &str,
    record_flag: &str,
) -> anyhow::Result<()> {
    let mut events = header.events.iter();
    anyhow::ensure!(
        events.any(|event| event.attr.sample_type.contains(field)),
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
