//! `ferf probe`

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::Diagnostic;
use base::text::printable;
use probe::{Description, Filter, Listing, Settings, Subject, Target};
use sys::tracefs::Tracefs;

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;

const QUERIES: [&str; 5] = ["definition", "list", "line", "vars", "funcs"];

/// Define dynamic tracepoints
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("query").args(QUERIES).conflicts_with_all(["add", "del"]),
    after_help = "PROBE is [GROUP:][EVENT=]POINT [[NAME=]ARGUMENT[:TYPE]]...\n\
                  POINT is FUNC[@FILE][+OFFSET|:LINE|%return], FILE:LINE, or %PROVIDER:MARKER\n\
                  ARGUMENT is a variable, a->b.c[0], $retval, $params, $vars, or a register such as %di"
)]
pub struct Args {
    /// A probe to add, perhaps after the path of its program or module
    #[arg(value_name = "PROBE")]
    words: Vec<String>,
    /// Add a probe
    #[arg(short, long, value_name = "PROBE")]
    add: Vec<String>,
    /// Remove the events that match
    #[arg(short, long, value_name = "[GROUP:]EVENT")]
    del: Vec<String>,
    /// List the installed probes
    #[arg(short, long, value_name = "[GROUP:]EVENT", num_args = 0..=1)]
    list: Option<Vec<String>>,
    /// Print a probe as the kernel takes it, and add nothing
    #[arg(short = 'D', long, value_name = "PROBE")]
    definition: Vec<String>,
    /// Show the source lines that take probes
    #[arg(
        short = 'L',
        long,
        value_name = "FUNC[:LINE[+COUNT|-LAST]]|FILE:LINE[+COUNT|-LAST]"
    )]
    line: Option<String>,
    /// Show the variables that can be read at a point
    #[arg(short = 'V', long, value_name = "POINT")]
    vars: Vec<String>,
    /// List the functions that take probes
    #[arg(short = 'F', long, value_name = "FILTER", num_args = 0..=1)]
    funcs: Option<Vec<String>>,
    /// Probe this program or library
    #[arg(short = 'x', long, value_name = "PATH", conflicts_with = "module")]
    exec: Vec<PathBuf>,
    /// Probe this kernel module
    #[arg(short, long, value_name = "NAME|PATH")]
    module: Vec<PathBuf>,
    /// The folder that holds the source, for -L
    #[arg(short, long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Say what would be added or removed, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Give a new event a number if its name is taken
    #[arg(short, long)]
    force: bool,
    /// Patterns joined by !, & and |, for -F, -V, -l and -d
    #[arg(long, value_name = "FILTER")]
    filter: Vec<String>,
    /// The most places that one probe may stand for
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_probes: usize,
    /// Leave out the places where a function is inlined
    #[arg(long)]
    no_inlines: bool,
    /// With -V, show global variables too
    #[arg(long)]
    externs: bool,
    /// Print only errors and what was asked for
    #[arg(short, long)]
    quiet: bool,
    /// Print each definition that is added
    #[arg(short, long, action = clap::ArgAction::Count, conflicts_with = "quiet")]
    verbose: u8,
    #[command(flatten)]
    symbols: SymbolFlags,
}

fn parse<T: FromStr<Err = probe::Error>>(texts: &[String]) -> Result<Vec<T>> {
    texts
        .iter()
        .map(|text| {
            text.parse()
                .map_err(|error: probe::Error| UsageError(error.to_string()).into())
        })
        .collect()
}

fn shown(text: &str) -> std::borrow::Cow<'_, str> {
    printable(text.as_bytes())
}

impl Args {
    pub fn run(mut self) -> Result<Outcome> {
        self.take_words()?;
        let (mut out, mut notes) = (BufWriter::new(io::stdout().lock()), Vec::new());
        let result = self
            .dispatch(&mut out, &mut notes)
            .and_then(|()| Ok(out.flush()?));
        notes.iter().filter(|_| !self.quiet).for_each(console::tell);
        result.map(|()| Outcome::Complete)
    }

    /// As in perf, the words that follow the flags are one probe, and a leading path says what is probed.
    fn take_words(&mut self) -> Result<()> {
        let is_path = |first: &&String| first.starts_with('/') && !first.contains(':');
        if let Some(path) = self.words.first().filter(is_path).cloned() {
            if path.contains(".ko") {
                &mut self.module
            } else {
                &mut self.exec
            }
            .push(path.into());
            self.words.remove(0);
        }
        let is_query = self.list.is_some()
            || self.line.is_some()
            || self.funcs.is_some()
            || !self.vars.is_empty();
        let problem = match (
            self.words.is_empty(),
            is_query || !self.definition.is_empty(),
        ) {
            _ if self.exec.len() + self.module.len() > 1 => {
                "one command probes one program or module".into()
            }
            (false, true) => {
                format!(
                    "`{}` belongs to no flag; put a probe with its arguments in quotes",
                    self.words[0]
                )
            }
            (true, false) if self.add.is_empty() && self.del.is_empty() => {
                "name a probe to add, or use -d, -l, -D, -F, -L or -V".into()
            }
            (is_empty, _) => {
                self.add.extend((!is_empty).then(|| self.words.join(" ")));
                return Ok(());
            }
        };
        Err(UsageError(problem).into())
    }

    fn settings(&self) -> Settings {
        Settings {
            host: Arc::new(symbols::LocalHost),
            symbols: self.symbols.options(),
            tracefs: Tracefs::find().ok(),
            max_probes: self.max_probes,
            with_inlined: !self.no_inlines,
        }
    }

    fn target(&self) -> Result<Target> {
        let subject = match (self.exec.first(), self.module.first()) {
            (Some(program), _) => Subject::Program(program.clone()),
            (_, Some(module)) => Subject::Module(module.clone()),
            _ => Subject::Kernel,
        };
        Ok(Target::open(&subject, self.settings())?)
    }

    /// Any of `own` and of `--filter`, or else `default`.
    fn filter(&self, own: &[String], default: &str) -> Result<Filter> {
        let texts = [own, &self.filter].concat();
        Ok(if texts.is_empty() {
            default.parse()?
        } else {
            Filter::Any(parse(&texts)?)
        })
    }

    fn dispatch(&self, out: &mut impl Write, notes: &mut Vec<Diagnostic>) -> Result<()> {
        if let Some(patterns) = &self.list {
            return self.list(&self.filter(patterns, "*")?, out);
        }
        if let Some(patterns) = &self.funcs {
            let filter = self.filter(patterns, "!_*")?;
            return Ok(self
                .target()?
                .functions(&filter)
                .iter()
                .try_for_each(|name| writeln!(out, "{}", shown(name)))?);
        }
        if let Some(range) = parse(self.line.as_slice())?.first() {
            let listings = self.target()?.lines(range, self.source.as_deref(), notes)?;
            return Ok(listings
                .iter()
                .try_for_each(|listing| print_listing(listing, out))?);
        }
        if !self.vars.is_empty() {
            return self.variables(&parse(&self.vars)?, out, notes);
        }
        if !self.definition.is_empty() {
            let descriptions = parse(&self.definition)?;
            let probes = self.target()?.plan(&descriptions, &[], true, notes)?;
            return Ok(probes.iter().try_for_each(|probe| {
                writeln!(out, "{}", shown(&probe.definition.to_string()))
            })?);
        }
        let descriptions = parse(&self.add)?;
        let removed = if self.del.is_empty() {
            Vec::new()
        } else {
            self.remove(&self.filter(&self.del, "*")?, notes)?
        };
        if descriptions.is_empty() {
            Ok(())
        } else {
            self.add(&descriptions, &removed, notes)
        }
    }

    fn say(&self, text: &str) {
        if !self.quiet {
            console::line(text);
        }
    }

    fn list(&self, filter: &Filter, out: &mut impl Write) -> Result<()> {
        let mut definitions = probe::installed(&Tracefs::find()?)?;
        definitions.retain(|definition| filter.accepts_event(&definition.group, &definition.event));
        definitions.sort_by_key(|definition| {
            (
                definition.kind == sys::tracefs::ProbeKind::User,
                definition.name(),
            )
        });
        for (definition, summary) in definitions
            .iter()
            .zip(Target::summarize(&definitions, &self.settings()))
        {
            writeln!(
                out,
                "  {:20} (on {})",
                shown(&definition.name()),
                shown(&summary)
            )?;
        }
        Ok(())
    }

    fn variables(
        &self,
        points: &[Description],
        out: &mut impl Write,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        if points.iter().any(|point| !point.arguments.is_empty()) {
            bail!(UsageError("-V takes a point without arguments".into()));
        }
        let (filter, target) = (self.filter(&[], "!__k???tab_* & !__crc_*")?, self.target()?);
        for point in points {
            let sites = target.variables(point, self.externs, notes)?;
            writeln!(out, "Available variables at {}", shown(&point.point_text))?;
            for mut site in sites {
                writeln!(out, "\t@<{}>", shown(&site.site))?;
                site.variables
                    .retain(|variable| filter.accepts(&variable.name));
                for variable in &site.variables {
                    writeln!(
                        out,
                        "\t\t{}\t{}",
                        shown(&variable.type_name),
                        shown(&variable.name)
                    )?;
                }
                if site.variables.is_empty() {
                    writeln!(out, "\t\t(No matched variables)")?;
                }
            }
        }
        Ok(())
    }

    /// Returns the names of the events that are gone.
    fn remove(&self, filter: &Filter, notes: &mut Vec<Diagnostic>) -> Result<Vec<String>> {
        let tracefs = Tracefs::find()?;
        let (mut events, mut seen) = (probe::installed(&tracefs)?, HashSet::new());
        events.retain(|event| {
            filter.accepts_event(&event.group, &event.event) && seen.insert(event.name())
        });
        if events.is_empty() {
            let message = format!("no probe matches `{}`", self.del.join("` or `"));
            if self.add.is_empty() {
                bail!("{message}; -l lists them");
            }
            notes.push(Diagnostic::note(message));
        }
        let mut failures = Vec::new();
        for event in &events {
            match if self.dry_run {
                Ok(())
            } else {
                probe::remove(&tracefs, event)
            } {
                Ok(()) => self.say(&format!(
                    "{} event: {}",
                    if self.dry_run {
                        "Would remove"
                    } else {
                        "Removed"
                    },
                    event.name()
                )),
                Err(error) => failures.push(error.to_string()),
            }
        }
        if failures.is_empty() {
            Ok(seen.into_iter().collect())
        } else {
            bail!("{}", failures.join("; "))
        }
    }

    fn add(
        &self,
        descriptions: &[Description],
        removed: &[String],
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let target = self.target()?;
        let tracefs = Tracefs::find();
        let installed = tracefs.as_ref().ok().map(probe::installed).transpose();
        let installed = if self.dry_run {
            installed.unwrap_or_default()
        } else {
            installed?
        };
        let taken = installed
            .iter()
            .flatten()
            .map(|event| event.name())
            .filter(|name| !removed.contains(name));
        let mut probes =
            target.plan(descriptions, &taken.collect::<Vec<_>>(), self.force, notes)?;
        if !self.dry_run {
            target.check_running()?;
            probes = probe::add(&tracefs?, probes, notes)?;
        }
        let verb = if self.dry_run { "Would add" } else { "Added" };
        self.say(&format!(
            "{verb} new event{}:",
            if probes.len() == 1 { "" } else { "s" }
        ));
        for probe in &probes {
            self.say(&format!(
                "  {:20} (on {})",
                probe.definition.name(),
                shown(&probe.summary)
            ));
            if self.verbose > 0 {
                self.say(&format!("    {}", probe.definition));
            }
        }
        if let Some(last) = probes.last().filter(|_| !self.dry_run) {
            self.say(&format!(
                "\nTo record it:\n\n    ferf record -e {} -aR sleep 1\n\n",
                last.definition.name()
            ));
        }
        Ok(())
    }
}

fn print_listing(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let function = listing
        .function
        .as_ref()
        .map(|function| format!("{function}@"))
        .unwrap_or_default();
    writeln!(
        out,
        "<{}:{}>",
        shown(&format!("{function}{}", listing.path.display())),
        listing.first
    )?;
    for ((takes_probe, text), number) in listing.lines.iter().zip(listing.first..) {
        let number = if *takes_probe {
            number.to_string()
        } else {
            String::new()
        };
        writeln!(
            out,
            "{number:>7}  {}",
            text.split('\t').map(shown).collect::<Vec<_>>().join("\t")
        )?;
    }
    Ok(())
}
