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
    /// Show the encoding of each PMU event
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

/// What one word of the command line selects.
struct Selection {
    families: &'static [Family],
    /// In lower case.
    pattern: String,
}

impl Selection {
    fn matches(&self, event: &Listed) -> bool {
        let mut names = event.spellings.iter().map(|name| name.to_lowercase());
        names.any(|name| glob::matches(self.pattern.as_bytes(), name.as_bytes()))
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

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        crate::output::to_path(&self.output, |out| self.write(out))?;
        Ok(Outcome::Complete)
    }

    fn is_for_people(&self) -> bool {
        !self.raw_dump && !self.json
    }

    fn write(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        if self.is_for_people() && self.output == Path::new("-") && io::stdout().is_terminal() {
            writeln!(out, "\nList of pre-defined events (to be used in -e):\n")?;
        }

        let catalog = Catalog::local();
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
        let selection = selection(word)?;
        let mut is_answered = false;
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

        if !is_answered {
            console::tell(&Diagnostic::note(format!(
                "this machine has no event for `{word}`"
            )));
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
        if self.details
            && let Some(encoding) = &event.encoding
        {
            writeln!(out, "        {encoding}")?;
        }
        Ok(())
    }
}
