//! The flags that choose samples.

use anyhow::Context;
use perfdata::{Header, SampleType};
use profile::filter::{parse_cpus, parse_times};
use profile::{Selection, Window};

use crate::exit::UsageError;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(
    next_help_heading = "Filters (lists are parted by commas; file://PATH reads one from a file)"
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
        let needs = [
            (&self.cpu, SampleType::CPU, "-C", "--sample-cpu"),
            (&self.time, SampleType::TIME, "--time", "-T"),
        ];
        for (_, field, flag, remedy) in needs.into_iter().filter(|(given, ..)| given.is_some()) {
            let is_recorded = header
                .events
                .iter()
                .any(|event| event.attr.sample_type.contains(field));
            anyhow::ensure!(
                is_recorded,
                "the samples do not say what {flag} asks about; record with {remedy}"
            );
        }
        let times = self
            .time
            .as_deref()
            .map(|text| parse_times(text, header.features.sample_times()));
        let cpus = self.cpu.as_deref().map(parse_cpus);
        Ok(Window {
            times: times.transpose().map_err(UsageError)?.unwrap_or_default(),
            cpus: cpus.transpose().map_err(UsageError)?.unwrap_or_default(),
        })
    }
}

fn list(text: Option<&str>) -> anyhow::Result<Vec<String>> {
    let mut items = Vec::new();
    for item in split_outside_brackets(text.unwrap_or("")) {
        match item.strip_prefix("file://") {
            None => items.push(item.to_owned()),
            Some(path) => {
                let file =
                    std::fs::read(path).with_context(|| format!("cannot read the list {path}"))?;
                items.extend(
                    String::from_utf8_lossy(&base::text_file::decode(&file))
                        .lines()
                        .map(|line| line.trim().to_owned()),
                );
            }
        }
    }
    items.retain(|item| !item.is_empty());
    Ok(items)
}

/// The commas of `pair<int, int>::swap` belong to the name.
fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let balanced = text.matches(['<', '(']).count() == text.matches(['>', ')']).count();
    text.split(move |character| {
        depth = (depth + usize::from("<(".contains(character)))
            .saturating_sub(">)".contains(character).into());
        character == ',' && (depth == 0 || !balanced)
    })
}
