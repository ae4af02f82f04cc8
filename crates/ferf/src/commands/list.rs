//! `ferf list`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use base::{Diagnostic, glob};
use record::event::{Catalog, Family, Listed};

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::refused;

#[derive(clap::Args, Debug)]
#[command(args([refused("cputype", None, "give the PMU as a pattern, such as 'cpu_atom/*'")]))]
pub struct Args {
    /// hw, sw, cache, pmu, tracepoint, a part of a name, or a pattern such as 'sched:*'
    #[arg(value_name = "WHICH")]
    patterns: Vec<String>,
    /// Show what each PMU's event stands for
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
    /// Accepted: the kernel gives its events no descriptions
    #[arg(short = 'v', long, short_alias = 'd', aliases = ["desc", "no-desc", "deprecated"])]
    long_desc: bool,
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

/// The families that a word selects, and the pattern that their events must match.
fn selection(word: &str) -> Result<(&'static [Family], String), UsageError> {
    let families: &[Family] = match word {
        "hw" | "hardware" => &[Family::Hardware],
        "sw" | "software" => &[Family::Software, Family::Tool],
        "cache" | "hwcache" => &[Family::Cache],
        "pmu" => &[Family::Pmu],
        "tracepoint" => &[Family::Tracepoint],
        "metric" | "metrics" | "metricgroup" | "metricgroups" | "pfm" => {
            return Err(UsageError(format!(
                "ferf does not support `list {word}`: it has no vendors' tables of events"
            )));
        }
        "sdt" => {
            return Err(UsageError(
                "ferf does not support `list sdt`: add markers with `ferf probe -x FILE`".into(),
            ));
        }
        _ if word.contains(':') => return Ok((&[Family::Tracepoint], word.to_lowercase())),
        _ => return Ok((&Family::ALL, format!("*{}*", word.to_lowercase()))),
    };
    Ok((families, "*".into()))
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

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        crate::output::to_path(&self.output, |out| self.write(out))?;
        Ok(Outcome::Complete)
    }

    fn write(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let (catalog, is_for_people, mut objects) =
            (Catalog::local(), !self.raw_dump && !self.json, Vec::new());
        if is_for_people && self.output == Path::new("-") && io::stdout().is_terminal() {
            writeln!(out, "\nList of pre-defined events (to be used in -e):\n")?;
        }
        let everything = [String::new()];
        for word in if self.patterns.is_empty() {
            &everything
        } else {
            &self.patterns[..]
        } {
            let (families, pattern) = selection(word)?;
            let matches =
                |name: &String| glob::matches(pattern.as_bytes(), name.to_lowercase().as_bytes());
            let mut is_answered = false;
            for &family in families {
                if family == Family::Tracepoint && word.is_empty() && is_for_people {
                    RAW_FORMS
                        .iter()
                        .try_for_each(|(form, label)| writeln!(out, "  {form:<50} [{label}]"))?;
                }
                let events = catalog.list(family).inspect_err(console::tell);
                is_answered |= events.is_err() && families.len() == 1;
                for event in events
                    .iter()
                    .flatten()
                    .filter(|event| event.spellings.iter().any(matches))
                {
                    match self.json {
                        true => objects.push(json(event, family)),
                        false => self.print(out, event, family)?,
                    }
                    is_answered = true;
                }
            }
            if !is_answered {
                console::tell(&Diagnostic::note(format!(
                    "this machine has no event for `{word}`"
                )));
            }
        }
        if self.json {
            writeln!(out, "{:#}", serde_json::Value::Array(objects))?;
        }
        Ok(())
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
        event
            .encoding
            .iter()
            .filter(|_| self.details)
            .try_for_each(|encoding| writeln!(out, "        {encoding}"))
    }
}
