//! `ferf probe`

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::Diagnostic;
use base::text::printable;
use probe::{
    Definition, Description, Filter, LineRange, Listing, Probe, Settings, Subject, SyntaxError,
    Target, Visible,
};
use sys::tracefs::{ProbeKind, Tracefs};

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;
use crate::flags::refused;

const QUERIES: [&str; 5] = ["definition", "list", "line", "vars", "funcs"];

/// Define dynamic tracepoints
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("query").args(QUERIES).conflicts_with_all(["add", "del"]),
    after_help = "PROBE is [GROUP:][EVENT=]POINT [[NAME=]ARGUMENT[:TYPE]]...\n\
                  POINT is FUNC[@FILE][+OFFSET|:LINE|%return], FILE:LINE, or %PROVIDER:MARKER\n\
                  ARGUMENT is a variable, a->b.c[0], $retval, $params, $vars, or a register such \
                  as %di"
)]
#[command(args(lacking()))]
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

fn parse<T: FromStr<Err = SyntaxError>>(texts: &[String]) -> Result<Vec<T>> {
    let parsed: Result<Vec<T>, SyntaxError> = texts.iter().map(|text| text.parse()).collect();
    Ok(parsed.map_err(|error| UsageError(error.to_string()))?)
}

fn shown(text: &str) -> Cow<'_, str> {
    printable(text.as_bytes())
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 4] {
    [
        refused("cache", None, "-D prints definitions that can be kept; `ferf list sdt` shows markers"),
        refused("range", None, "use -V at the line in question"),
        refused("bootconfig", None, "-D prints the definitions to put there"),
        refused("target-ns", None, "give -x the path under /proc/PID/root"),
    ]
}

impl Args {
    pub fn run(mut self) -> Result<Outcome> {
        self.take_leading_path();
        self.check_usage()?;
        // As in perf, the words that follow the flags are one probe.
        if !self.words.is_empty() {
            self.add.push(self.words.join(" "));
        }

        self.find_file_of_marker()?;

        let mut out = BufWriter::new(io::stdout().lock());
        let mut notes = Vec::new();
        let result = self.dispatch(&mut out, &mut notes);
        let flushed = out.flush();
        if !self.quiet {
            for note in &notes {
                console::tell(note);
            }
        }
        result?;
        flushed?;
        Ok(Outcome::Complete)
    }

    /// As in perf, a path before the probe stands for `-x` or `-m`.
    fn take_leading_path(&mut self) {
        let Some(first) = self.words.first() else {
            return;
        };
        if !first.starts_with('/') || first.contains(':') {
            return;
        }
        let path = self.words.remove(0);
        if path.contains(".ko") {
            self.module.push(path.into());
        } else {
            self.exec.push(path.into());
        }
    }

    /// As in perf, a marker needs no `-x` where the build-id cache knows its file.
    fn find_file_of_marker(&mut self) -> Result<()> {
        let Some(text) = self.add.iter().chain(&self.definition).next() else {
            return Ok(());
        };
        let point = text.split_whitespace().next().unwrap_or_default();
        let pattern = point.trim_start_matches('%');
        let is_marker =
            pattern.starts_with("sdt_") && text.parse().is_ok_and(|it: Description| it.is_marker());
        if !is_marker || !self.exec.is_empty() || !self.module.is_empty() {
            return Ok(());
        }
        let files = Vec::from_iter(crate::markers::files_with(pattern, &[])?);
        if let [first, second, ..] = &files[..] {
            bail!(UsageError(format!(
                "{} files have `{pattern}`, such as {} and {}; choose one with -x",
                files.len(),
                shown(&first.to_string_lossy()),
                shown(&second.to_string_lossy())
            )));
        }
        self.exec = files;
        Ok(())
    }

    fn is_query(&self) -> bool {
        self.list.is_some()
            || self.line.is_some()
            || self.funcs.is_some()
            || !self.vars.is_empty()
            || !self.definition.is_empty()
    }

    fn check_usage(&self) -> Result<(), UsageError> {
        if self.exec.len() + self.module.len() > 1 {
            return Err(UsageError(
                "one command probes one program or module".into(),
            ));
        }
        if self.is_query() {
            if let Some(word) = self.words.first() {
                return Err(UsageError(format!(
                    "`{word}` belongs to no flag; put a probe with its arguments in quotes"
                )));
            }
        } else if self.words.is_empty() && self.add.is_empty() && self.del.is_empty() {
            return Err(UsageError(
                "name a probe to add, or use -d, -l, -D, -F, -L or -V".into(),
            ));
        }
        Ok(())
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
        let subject = if let Some(program) = self.exec.first() {
            Subject::Program(program.clone())
        } else if let Some(module) = self.module.first() {
            Subject::Module(module.clone())
        } else {
            Subject::Kernel
        };
        Ok(Target::open(&subject, self.settings())?)
    }

    /// Any of `own` and of `--filter`, or else `default`.
    fn filter(&self, own: &[String], default: &str) -> Result<Filter> {
        let texts = [own, &self.filter].concat();
        if texts.is_empty() {
            return Ok(default.parse()?);
        }
        Ok(Filter::Any(parse(&texts)?))
    }

    fn dispatch(&self, out: &mut impl Write, notes: &mut Vec<Diagnostic>) -> Result<()> {
        if let Some(patterns) = &self.list {
            self.print_installed(patterns, out)
        } else if let Some(patterns) = &self.funcs {
            self.print_functions(patterns, out)
        } else if let Some(range) = parse(self.line.as_slice())?.first() {
            self.print_lines(range, out, notes)
        } else if !self.vars.is_empty() {
            self.print_variables(out, notes)
        } else if !self.definition.is_empty() {
            self.print_definitions(out, notes)
        } else {
            self.change_probes(notes)
        }
    }

    fn say(&self, text: &str) {
        if !self.quiet {
            console::line(text);
        }
    }

    fn print_installed(&self, patterns: &[String], out: &mut impl Write) -> Result<()> {
        let filter = self.filter(patterns, "*")?;
        let mut definitions = probe::installed(&Tracefs::find()?)?;
        definitions.retain(|definition| filter.accepts_event(&definition.group, &definition.event));
        definitions.sort_by_key(|it| (it.kind == ProbeKind::User, it.name()));

        let summaries = probe::summarize(&definitions, &self.settings());
        for (definition, summary) in definitions.iter().zip(summaries) {
            writeln!(out, "{}", event_line(definition, &summary))?;
        }
        Ok(())
    }

    fn print_functions(&self, patterns: &[String], out: &mut impl Write) -> Result<()> {
        let filter = self.filter(patterns, "!_*")?;
        for name in self.target()?.functions(&filter) {
            writeln!(out, "{}", shown(&name))?;
        }
        Ok(())
    }

    fn print_lines(
        &self,
        range: &LineRange,
        out: &mut impl Write,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        for listing in self.target()?.lines(range, self.source.as_deref(), notes)? {
            print_listing(&listing, out)?;
        }
        Ok(())
    }

    fn print_variables(&self, out: &mut impl Write, notes: &mut Vec<Diagnostic>) -> Result<()> {
        let points: Vec<Description> = parse(&self.vars)?;
        if points.iter().any(|point| !point.arguments.is_empty()) {
            bail!(UsageError("-V takes a point without arguments".into()));
        }
        let filter = self.filter(&[], "!__k???tab_* & !__crc_*")?;
        let target = self.target()?;
        for point in &points {
            let sites = target.variables(point, self.externs, notes)?;
            writeln!(out, "Available variables at {}", shown(&point.point_text))?;
            for mut site in sites {
                writeln!(out, "\t@<{}>", shown(&site.site))?;
                site.variables.retain(|it| filter.accepts(&it.name));
                for Visible { type_name, name } in &site.variables {
                    writeln!(out, "\t\t{}\t{}", shown(type_name), shown(name))?;
                }
                if site.variables.is_empty() {
                    writeln!(out, "\t\t(No matched variables)")?;
                }
            }
        }
        Ok(())
    }

    fn print_definitions(&self, out: &mut impl Write, notes: &mut Vec<Diagnostic>) -> Result<()> {
        let descriptions = parse(&self.definition)?;
        for probe in self.target()?.plan(&descriptions, &[], true, notes)? {
            writeln!(out, "{}", shown(&probe.definition.to_string()))?;
        }
        Ok(())
    }

    /// Removes first, so that one command can replace an event.
    fn change_probes(&self, notes: &mut Vec<Diagnostic>) -> Result<()> {
        let descriptions = parse(&self.add)?;
        let mut removed = Vec::new();
        if !self.del.is_empty() {
            removed = self.remove(notes)?;
        }
        if !descriptions.is_empty() {
            self.add(&descriptions, &removed, notes)?;
        }
        Ok(())
    }

    /// Returns the names of the events that are gone.
    fn remove(&self, notes: &mut Vec<Diagnostic>) -> Result<Vec<String>> {
        let filter = self.filter(&self.del, "*")?;
        let tracefs = Tracefs::find()?;
        let mut names = Vec::new();
        let mut failures = Vec::new();
        for definition in probe::installed(&tracefs)? {
            let name = definition.name();
            if !filter.accepts_event(&definition.group, &definition.event) || names.contains(&name)
            {
                continue;
            }
            if self.dry_run {
                self.say(&format!("Would remove event: {name}"));
            } else if let Err(error) = probe::remove(&tracefs, &definition) {
                failures.push(error.to_string());
            } else {
                self.say(&format!("Removed event: {name}"));
            }
            names.push(name);
        }

        if !failures.is_empty() {
            bail!("{}", failures.join("; "));
        }
        if names.is_empty() {
            let message = format!("no probe matches `{}`", self.del.join("` or `"));
            if self.add.is_empty() {
                bail!("{message}; -l lists them");
            }
            notes.push(Diagnostic::note(message));
        }
        Ok(names)
    }

    /// Empty without tracefs, whose lack matters only when something is added.
    fn installed_names(&self) -> Result<Vec<String>> {
        let Ok(tracefs) = Tracefs::find() else {
            return Ok(Vec::new());
        };
        match probe::installed(&tracefs) {
            Ok(installed) => Ok(installed.iter().map(Definition::name).collect()),
            Err(_) if self.dry_run => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }

    fn add(
        &self,
        descriptions: &[Description],
        removed: &[String],
        notes: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let target = self.target()?;
        let mut taken = self.installed_names()?;
        taken.retain(|name| !removed.contains(name));
        let planned = target.plan(descriptions, &taken, self.force, notes)?;
        if self.dry_run {
            self.announce("Would add", &planned);
            return Ok(());
        }

        target.check_running()?;
        let added = probe::add(&Tracefs::find()?, planned, notes)?;
        self.announce("Added", &added);
        if let Some(last) = added.last() {
            let event = last.definition.name();
            self.say(&format!(
                "\nTo record it:\n\n    ferf record -e {event} -aR sleep 1\n\n"
            ));
        }
        Ok(())
    }

    fn announce(&self, verb: &str, probes: &[Probe]) {
        let noun = if probes.len() == 1 { "event" } else { "events" };
        self.say(&format!("{verb} new {noun}:"));
        for probe in probes {
            self.say(&event_line(&probe.definition, &probe.summary));
            if self.verbose > 0 {
                self.say(&format!("    {}", probe.definition));
            }
        }
    }
}

fn event_line(definition: &Definition, summary: &str) -> String {
    format!("  {:20} (on {})", shown(&definition.name()), shown(summary))
}

fn print_listing(listing: &Listing, out: &mut impl Write) -> io::Result<()> {
    let path = listing.path.display();
    let title = match &listing.function {
        Some(function) => format!("{function}@{path}"),
        None => path.to_string(),
    };
    writeln!(out, "<{}:{}>", shown(&title), listing.first)?;

    for (line, number) in listing.lines.iter().zip(listing.first..) {
        // Tabs are the only control characters that are kept.
        let parts: Vec<_> = line.text.split('\t').map(shown).collect();
        let text = parts.join("\t");
        if line.takes_probe {
            writeln!(out, "{number:>7}  {text}")?;
        } else {
            writeln!(out, "{:7}  {text}", "")?;
        }
    }
    Ok(())
}
