//! `ferf list`

mod download;
mod tables;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use base::text::printable;
use base::{Diagnostic, glob};
use record::event::{Catalog, Family, Listed};

use self::tables::Detail;
use crate::exit::{Outcome, UsageError};
use crate::flags::MetricFileFlags;
use crate::flags::refused;
use crate::{console, markers};

#[derive(clap::Args, Debug)]
#[command(args(lacking()))]
pub struct Args {
    /// hw, sw, cache, pmu, tracepoint, sdt, metric, metricgroup, a part of a name, or a pattern such as 'sched:*'
    #[arg(value_name = "WHICH")]
    patterns: Vec<String>,
    /// Show the encoding of each PMU event, and the formula of each metric
    #[arg(long)]
    details: bool,
    /// Print only the names, on one line
    #[arg(long)]
    raw_dump: bool,
    /// Print a JSON array, with an object for each event
    #[arg(short, long, conflicts_with = "raw_dump")]
    json: bool,
    /// Write to this file
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "-",
        hide_default_value = true
    )]
    output: PathBuf,
    /// Show the longer descriptions of vendors' events
    #[arg(short = 'v', long)]
    long_desc: bool,
    /// Show descriptions (the default)
    #[arg(short, long, overrides_with = "no_desc")]
    desc: bool,
    /// Show no descriptions
    #[arg(long)]
    no_desc: bool,
    /// Include the events that their vendor has deprecated
    #[arg(long)]
    deprecated: bool,
    /// Of the vendors' events, show only those of this PMU or type of core, such as atom
    #[arg(long, alias = "cputype", value_name = "PMU")]
    unit: Option<String>,
    #[command(flatten)]
    tables: MetricFileFlags,
    /// Fetch the vendor's tables for this processor, from the vendor or from a mirror
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true)]
    #[arg(conflicts_with = "patterns")]
    download: Option<Option<String>>,
}

const RAW_FORMS: [(&str, &str); 3] = [
    ("rNNN", "Raw hardware event descriptor"),
    (
        "cpu/t1=v1[,t2=v2,t3 ...]/modifier",
        "Raw hardware event descriptor",
    ),
    ("mem:<addr>[/len][:access]", "Hardware breakpoint"),
];

fn label(family: Family) -> &'static str {
    match family {
        Family::Hardware => "Hardware event",
        Family::Software => "Software event",
        Family::Tool => "Tool event",
        Family::Cache => "Hardware cache event",
        Family::Pmu => "Kernel PMU event",
        Family::Tracepoint => "Tracepoint event",
    }
}

/// What one word of the command line selects.
struct Selection {
    families: &'static [Family],
    /// In lower case.
    pattern: String,
}

impl Selection {
    fn matches(&self, event: &Listed) -> bool {
        event.spellings.iter().any(|name| self.matches_name(name))
    }

    fn matches_name(&self, name: &str) -> bool {
        glob::matches(self.pattern.as_bytes(), name.to_lowercase().as_bytes())
    }
}

fn selection(word: &str) -> Result<Selection, UsageError> {
    let mut pattern = "*".to_owned();
    let families: &[Family] = match word {
        "hw" | "hardware" => &[Family::Hardware],
        "sw" | "software" => &[Family::Software, Family::Tool],
        "cache" | "hwcache" => &[Family::Cache],
        "pmu" => &[Family::Pmu],
        "tracepoint" => &[Family::Tracepoint],
        "metric" | "metrics" | "metricgroup" | "metricgroups" => &[],
        "pfm" => {
            return Err(UsageError(
                "ferf does not support `list pfm`: it does not use libpfm; see `ferf list pmu`"
                    .into(),
            ));
        }
        _ if word.contains(':') => {
            pattern = word.to_lowercase();
            &[Family::Tracepoint]
        }
        _ => {
            pattern = format!("*{}*", word.to_lowercase());
            &Family::ALL
        }
    };
    Ok(Selection { families, pattern })
}

fn json(event: &Listed, family: Family) -> serde_json::Value {
    let members = [
        ("EventName", event.spellings.first().map(String::as_str)),
        ("EventAlias", event.spellings.get(1).map(String::as_str)),
        ("EventType", Some(label(family))),
        ("Encoding", event.encoding.as_deref()),
    ];
    members
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 1] {
    [
        refused("debug", None, "--details shows each encoding and formula"),
    ]
}

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match &self.download {
            Some(mirror) => download::run(mirror.as_deref())?,
            None => crate::output::to_path(&self.output, |out| self.write(out))?,
        }
        Ok(Outcome::Complete)
    }

    fn is_for_people(&self) -> bool {
        !self.raw_dump && !self.json
    }

    fn write(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        if self.is_for_people() && self.output == Path::new("-") && io::stdout().is_terminal() {
            writeln!(out, "\nList of pre-defined events (to be used in -e):\n")?;
        }

        let catalog = self.tables.catalog()?;
        console::tell_all(&catalog.table_warnings());
        let mut objects = Vec::new();
        if self.patterns.is_empty() {
            self.list(out, &catalog, "", &mut objects)?;
        }
        for word in &self.patterns {
            self.list(out, &catalog, word, &mut objects)?;
        }
        if self.json {
            writeln!(out, "{:#}", serde_json::Value::Array(objects))?;
        }
        Ok(())
    }

    /// Prints the events that `word` selects, or with `--json` adds them to `objects`.
    fn list(
        &self,
        out: &mut dyn Write,
        catalog: &Catalog,
        word: &str,
        objects: &mut Vec<serde_json::Value>,
    ) -> anyhow::Result<()> {
        if word == "sdt" {
            if !self.list_markers(out, "*", objects)? {
                let note = Diagnostic::note("no file in the build-id cache has SDT markers");
                console::tell(&note.with_remedy(markers::HOW_TO_ADD));
            }
            return Ok(());
        }
        let selection = selection(word)?;
        let mut is_answered = false;
        if word.starts_with("sdt_") {
            is_answered = self.list_markers(out, &format!("{word}*"), objects)?;
        }
        for &family in selection.families {
            if family == Family::Tracepoint && word.is_empty() && self.is_for_people() {
                for (form, label) in RAW_FORMS {
                    writeln!(out, "  {form:<50} [{label}]")?;
                }
            }
            let events = match catalog.list(family) {
                Ok(events) => events,
                Err(reason) => {
                    console::tell(&reason);
                    is_answered |= selection.families.len() == 1;
                    continue;
                }
            };
            for event in events.iter().filter(|event| selection.matches(event)) {
                if self.json {
                    objects.push(json(event, family));
                } else {
                    self.print(out, event, family)?;
                }
                is_answered = true;
            }
        }

        if selection.families.contains(&Family::Pmu) {
            is_answered |= self.list_vendor_events(out, catalog, &selection, objects)?;
        }
        // Programs get metrics only where they ask for them.
        if selection.families.is_empty()
            || selection.families == Family::ALL && self.is_for_people()
        {
            let by_group = word.starts_with("metricgroup");
            is_answered |= self.list_metrics(out, catalog, &selection, by_group, objects)?;
        }

        if !is_answered {
            console::tell(&Diagnostic::note(format!(
                "this machine has no event for `{word}`"
            )));
        }
        Ok(())
    }

    /// Returns whether there are any. As in perf, a name that several files have gets its file.
    fn list_markers(
        &self,
        out: &mut dyn Write,
        pattern: &str,
        objects: &mut Vec<serde_json::Value>,
    ) -> io::Result<bool> {
        let mut known = markers::in_cache();
        known.retain(|marker| marker.matches(pattern));
        for namesakes in known.chunk_by(|a, b| a.event == b.event) {
            if self.raw_dump {
                write!(out, "{} ", namesakes[0].event)?;
                continue;
            }
            for marker in namesakes {
                let file = printable(marker.file.as_os_str().as_encoded_bytes());
                if self.json {
                    objects.push(serde_json::json!({
                        "EventName": marker.event,
                        "EventType": "SDT event",
                        "File": file,
                    }));
                } else if namesakes.len() > 1 || self.details {
                    let name = format!("{}@{file}", marker.event);
                    writeln!(out, "  {name:<50} [SDT event]")?;
                } else {
                    writeln!(out, "  {:<50} [SDT event]", marker.event)?;
                }
            }
        }
        Ok(!known.is_empty())
    }

    fn detail(&self) -> Detail {
        Detail {
            description: !self.no_desc,
            long_description: self.long_desc,
            definition: self.details,
        }
    }

    /// Returns whether there are any.
    fn list_vendor_events(
        &self,
        out: &mut dyn Write,
        catalog: &Catalog,
        selection: &Selection,
        objects: &mut Vec<serde_json::Value>,
    ) -> io::Result<bool> {
        let mut events = catalog.vendor_events();
        events.retain(|listed| {
            let qualified = format!("{}/{}/", listed.pmu, listed.event.name);
            (selection.matches_name(&qualified) || selection.matches_name(&listed.event.topic))
                && (self.deprecated || !listed.event.is_deprecated)
                && self
                    .unit
                    .as_ref()
                    .is_none_or(|unit| listed.pmu.ends_with(unit))
        });
        if self.json {
            objects.extend(events.iter().map(tables::event_json));
        } else if self.raw_dump {
            dump_names(out, events.iter().map(|listed| listed.event.name.as_str()))?;
        } else {
            tables::print_events(out, &events, self.detail())?;
        }
        Ok(!events.is_empty())
    }

    /// Returns whether there are any.
    fn list_metrics(
        &self,
        out: &mut dyn Write,
        catalog: &Catalog,
        selection: &Selection,
        by_group: bool,
        objects: &mut Vec<serde_json::Value>,
    ) -> io::Result<bool> {
        let mut metrics = tables::metrics(catalog);
        metrics.retain(|tables::ListedMetric { metric, .. }| {
            let mut names = metric.groups.iter().chain([&metric.name]);
            names.any(|name| selection.matches_name(name))
                && !(by_group && metric.groups.is_empty())
        });
        if self.json {
            objects.extend(metrics.iter().map(tables::metric_json));
        } else if self.raw_dump && by_group {
            dump_names(out, tables::by_group(&metrics).into_keys())?;
        } else if self.raw_dump {
            dump_names(
                out,
                metrics.iter().map(|listed| listed.metric.name.as_str()),
            )?;
        } else if by_group {
            for (group, members) in tables::by_group(&metrics) {
                tables::print_metrics(out, group, members, self.detail())?;
            }
        } else if !metrics.is_empty() {
            tables::print_metrics(out, "Metrics (to be used in -M)", &metrics, self.detail())?;
        }
        Ok(!metrics.is_empty())
    }

    fn print(&self, out: &mut dyn Write, event: &Listed, family: Family) -> io::Result<()> {
        if self.raw_dump {
            return write!(out, "{} ", event.spellings[0]);
        }
        writeln!(
            out,
            "  {:<50} [{}]",
            event.spellings.join(" OR "),
            label(family)
        )?;
        if self.details
            && let Some(encoding) = &event.encoding
        {
            writeln!(out, "        {encoding}")?;
        }
        Ok(())
    }
}

/// Each once, though several types of core may have it.
fn dump_names<'a>(out: &mut dyn Write, names: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let names: std::collections::BTreeSet<&str> = names.collect();
    names.iter().try_for_each(|name| write!(out, "{name} "))
}
