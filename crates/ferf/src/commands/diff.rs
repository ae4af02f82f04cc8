//! `ferf diff`

use std::path::{Path, PathBuf};

use base::{Diagnostic, Severity};
use profile::Request;
use views::diff::{Comparison, Compute, DEFAULT_FLOOR, Layout, Recording, Spec, Table, parse_keys};

use super::export::{PictureFlags, file_name};
use crate::exit::{Outcome, UsageError};
use crate::flags::{FilterFlags, ReadFlags};
use crate::progress::with_progress;
use crate::{console, output};

const REGRESSED: Outcome = Outcome::Status(4);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Diff {
    /// The baseline, then the recordings to compare with it [default: perf.data.old perf.data]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// delta, delta-abs, ratio or wdiff:W1,W2 [default: delta-abs]
    #[arg(short, long, value_name = "HOW")]
    pub compute: Option<Compute>,
    /// The keys that make a row: comm, pid, tid, tgid, cpu, dso, sym, srcline, srcfile [default: dso,sym]
    #[arg(short, long, value_name = "KEYS")]
    pub sort: Option<String>,
    /// Order the rows by this recording's column; 0 is the baseline [default: 1]
    #[arg(short, long, value_name = "N")]
    pub order: Option<usize>,
    /// Show only the rows that the baseline shares with another recording
    #[arg(short, long)]
    pub baseline_only: bool,
    /// Add columns with the event counts
    #[arg(short, long)]
    pub period: bool,
    /// Add a column with the calculation
    #[arg(short = 'F', long)]
    pub formula: bool,
    /// Part the columns by this, and not by spaces
    #[arg(short = 't', long, value_name = "TEXT")]
    pub field_separator: Option<String>,
    /// Whether percentages are of all samples, or of those that pass the filters
    #[arg(long, value_parser = ["absolute", "relative"], value_name = "WHICH")]
    pub percentage: Option<String>,
    /// Compare event counts, not shares, and mark what is within noise
    #[arg(long)]
    pub absolute: bool,
    /// How much a count may vary from run to run, beyond sampling noise [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub noise: Option<f64>,
    /// Exit with status 4 if a count grew beyond noise, and by more than this share of the baseline's total
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub fail_above: Option<f64>,
    /// Also write a page with a differential flame graph
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Also write a differential flame graph
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    pub force: bool,
    /// Accepted: the names of modules are always loaded
    #[arg(short, long, hide = true)]
    pub modules: bool,
    #[command(flatten)]
    pub picture: PictureFlags,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    pub filters: DiffFilters,
}

/// `report`'s filters, under the letters that `perf diff` gives them.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(
    next_help_heading = "Filters (lists are parted by commas; file://PATH reads one from a file)"
)]
pub struct DiffFilters {
    /// Only these commands
    #[arg(short = 'C', long, value_name = "LIST")]
    comms: Option<String>,
    /// Only these objects, by name or by path
    #[arg(short, long, value_name = "LIST")]
    dsos: Option<String>,
    /// Only these functions, by full or plain name
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Option<String>,
    /// Only functions with this in their name
    #[arg(long, value_name = "TEXT")]
    symbol_filter: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-5
    #[arg(long, value_name = "LIST")]
    cpu: Option<String>,
    /// Only this time, as in report; a colon parts the spans of one recording from those of the next
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
    /// What `kvm` leaves out.
    #[arg(skip)]
    pub hidden_modes: Vec<perfdata::CpuMode>,
}

impl DiffFilters {
    fn of_recording(&self, number: usize) -> FilterFlags {
        let DiffFilters {
            comms,
            dsos,
            symbols,
            symbol_filter,
            pid,
            tid,
            cpu,
            time,
            hidden_modes,
        } = self.clone();
        let own = |all: String| {
            if all.contains(':') {
                all.split(':').nth(number).map(String::from)
            } else {
                Some(all)
            }
        };
        let time = time.and_then(own).filter(|spans| !spans.is_empty());
        FilterFlags {
            comms,
            dsos,
            symbols,
            symbol_filter,
            pid,
            tid,
            cpu,
            time,
            hidden_modes,
        }
    }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage, such as 5 or 0.5")
}

impl Diff {
    fn pictures(&self) -> impl Iterator<Item = &Path> {
        self.html.iter().chain(&self.svg).map(PathBuf::as_path)
    }

    fn resolve(&self) -> anyhow::Result<(Spec, Layout)> {
        let layout = Layout {
            compute: self.compute.unwrap_or(Compute::DeltaAbs),
            order: self.order.unwrap_or(1),
            periods: self.period,
            formulas: self.formula,
            baseline_only: self.baseline_only,
            separator: self.field_separator.clone(),
            quiet: self.read.quiet,
        };
        if layout.order >= self.files.len() {
            return Err(UsageError(format!(
                "--order is at most {} with these recordings",
                self.files.len() - 1
            ))
            .into());
        }
        if self.read.symbols.no_demangle {
            return Err(UsageError(
                "diff does not take --no-demangle: mangled names change with each build".into(),
            )
            .into());
        }
        self.pictures()
            .try_for_each(|picture| output::refuse_to_replace(&self.files, picture))?;
        let spec = Spec {
            keys: parse_keys(self.sort.as_deref()).map_err(UsageError)?,
            selection: self.filters.of_recording(0).selection()?,
            relative: self
                .percentage
                .as_ref()
                .map_or(crate::config::get().relative, |which| which == "relative"),
            absolute: self.absolute,
            noise_floor: self.noise.map_or(DEFAULT_FLOOR, |percent| percent / 100.0),
            stack_depth: if self.pictures().count() > 0 {
                self.picture.frames.depth()
            } else {
                0
            },
            inlines: !self.picture.frames.no_inline,
        };
        Ok((spec, layout))
    }

    fn read(&self, spec: &Spec, number: usize) -> anyhow::Result<Recording> {
        let session = self.read.open(&self.files[number])?;
        let (window, workers) = (
            self.filters.of_recording(number).window(&session.header)?,
            self.read.workers,
        );
        Ok(with_progress(!self.read.quiet, |progress| {
            spec.read(
                session,
                Request {
                    window,
                    workers,
                    progress: Some(progress),
                    ..Request::default()
                },
            )
        })?)
    }

    fn draw(&self, comparison: &Comparison) -> anyhow::Result<()> {
        let names = format!(
            "{} → {}",
            file_name(&self.files[0]),
            file_name(&self.files[self.files.len() - 1])
        );
        let title = self.picture.title.as_ref().unwrap_or(&names);
        if let Some(path) = &self.html {
            output::to_path(path, |out| Ok(comparison.write_html(title, out)?))?;
        }
        if let Some(path) = &self.svg {
            output::to_path(path, |out| Ok(comparison.write_svg(title, out)?))?;
        }
        if self.files.len() > 2 && self.pictures().count() > 0 && !self.read.quiet {
            console::tell(&Diagnostic::note(format!(
                "a picture compares two recordings: {names}"
            )));
        }
        Ok(())
    }

    /// Names each regression, and says whether there was one.
    fn check(
        &self,
        recordings: &[Recording],
        comparison: &Comparison,
        tables: &[Table],
        percent: f64,
    ) -> anyhow::Result<bool> {
        // A check that passes because a recording failed would hide every regression.
        if let Some(empty) = recordings.iter().find(|recording| recording.is_empty()) {
            anyhow::bail!(
                "--fail-above has nothing to judge: {} has no samples",
                empty.session.path.display()
            );
        }
        anyhow::ensure!(
            !tables.iter().all(Table::is_empty),
            "--fail-above has nothing to judge: no sample passes the filters"
        );
        anyhow::ensure!(
            !comparison.mixes_events(),
            "--fail-above cannot judge the counts of different events; record the same event twice"
        );
        let regressions: Vec<_> = tables
            .iter()
            .flat_map(|table| table.regressions(percent))
            .collect();
        for found in &regressions {
            let (path, what, growth, event) = (
                self.files[found.recording].display(),
                &found.what,
                found.growth,
                &found.event,
            );
            console::line(&format!(
                "ferf: regression in {path}: {what} grew by {growth:.2}% of the baseline's {event} (limit {percent}%)"
            ));
        }
        Ok(!regressions.is_empty())
    }

    pub fn run(mut self) -> anyhow::Result<Outcome> {
        // As in perf, a single name is the newer recording.
        if self.files.len() < 2 {
            self.files = vec![
                "perf.data.old".into(),
                self.files.pop().unwrap_or("perf.data".into()),
            ];
        }
        let (spec, layout) = self.resolve()?;
        let recordings = (0..self.files.len())
            .map(|number| self.read(&spec, number))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let comparison = Comparison::new(&spec, &recordings);
        let tables = comparison.tables();
        self.draw(&comparison)?;
        let printed = match self.pictures().any(|picture| picture == Path::new("-")) {
            true => Ok(()),
            false => {
                output::to_stdout(|out| Ok(views::diff::write(out, &comparison, &tables, &layout)?))
            }
        };
        let outcomes: Vec<_> = recordings
            .iter()
            .map(|read| self.read.conclude(&read.session, &read.summary))
            .collect();
        // Figures of different events mislead, so even -q lets the warnings through.
        let told = comparison
            .diagnostics
            .iter()
            .filter(|line| !self.read.quiet || line.severity == Severity::Warning);
        told.for_each(console::tell);
        // Also when the table's reader has gone, as `head` does.
        if self.fail_above.map_or(Ok(false), |percent| {
            self.check(&recordings, &comparison, &tables, percent)
        })? {
            return Ok(REGRESSED);
        }
        printed.map(|()| {
            if outcomes.contains(&Outcome::Partial) {
                Outcome::Partial
            } else {
                Outcome::Complete
            }
        })
    }
}
