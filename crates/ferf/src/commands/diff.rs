//! `ferf diff`

use std::num::NonZero;
use std::path::{Path, PathBuf};

use base::{Diagnostic, Severity};
use perfdata::wall::Role;
use profile::Session;
use profile::trace::Itrace;
use views::diff::{
    Comparison, Compute, DEFAULT_FLOOR, Layout, Recording, Regression, Spec, Table, key_names,
    parse_keys,
};

use super::export::{PictureFlags, file_name};
use crate::exit::{Outcome, UsageError};
use crate::flags::refused;
use crate::flags::times::When;
use crate::flags::{
    CgroupFlags, CoreTypeFlags, FilterFlags, ItraceFlags, Percentage, ReadFlags, WallFlags,
};
use crate::recordings::Opener;
use crate::{console, output};

const REGRESSED: Outcome = Outcome::Status(4);

/// Show what changed between recordings
#[derive(clap::Args, Clone, Debug, Default)]
#[command(args(lacking()))]
pub struct Diff {
    /// The baseline, then the recordings to compare with it [default: perf.data.old perf.data]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Several runs of the baseline; how much they vary is the noise
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after", conflicts_with = "files")]
    pub before: Vec<PathBuf>,
    /// The runs to compare with those; implies --absolute
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before", conflicts_with = "files")]
    pub after: Vec<PathBuf>,
    /// delta, delta-abs, ratio or wdiff:W1,W2 [default: delta-abs]
    #[arg(short, long, value_name = "HOW")]
    pub compute: Option<Compute>,
    #[arg(short, long, value_name = "KEYS", help = sort_help())]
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
    /// Separate the columns by this, and not by spaces
    #[arg(short = 't', long, value_name = "TEXT")]
    pub field_separator: Option<String>,
    /// Whether percentages are of all samples, or of those that pass the filters
    #[arg(long, value_name = "WHICH")]
    pub percentage: Option<Percentage>,
    /// Compare event counts, not shares, and mark what is within noise
    #[arg(long)]
    pub absolute: bool,
    /// How much a count may vary from run to run, beyond sampling noise and what several runs show
    /// [default: 5, or 0 with several runs]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub noise: Option<f64>,
    /// Exit with status 4 if a count grew beyond noise, and by more than this share of the
    /// baseline's total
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
    pub itrace: ItraceFlags,
    #[command(flatten)]
    pub core_types: CoreTypeFlags,
    #[command(flatten)]
    pub wall: WallFlags,
    #[command(flatten)]
    pub read: ReadFlags,
    #[command(flatten)]
    pub filters: DiffFilters,
}

/// `report`'s filters, under the letters that `perf diff` gives them.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(
    next_help_heading = "Filters (lists are separated by commas; file://PATH reads one from a file)"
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
    /// Only this time, as in report; with colons between, one span for each recording
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
    /// Only from this time on, as in report; repeat it to give each recording its own
    #[arg(long, value_name = "TIME", value_parser = When::parse)]
    #[arg(allow_hyphen_values = true, conflicts_with = "time")]
    since: Vec<When>,
    /// Only before this time; likewise
    #[arg(long, value_name = "TIME", value_parser = When::parse)]
    #[arg(allow_hyphen_values = true, conflicts_with = "time")]
    until: Vec<When>,
    #[command(flatten)]
    cgroups: CgroupFlags,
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
            since,
            until,
            cgroups,
            hidden_modes,
        } = self.clone();
        let time = time.and_then(|spans| spans_of_recording(&spans, number));
        FilterFlags {
            comms,
            dsos,
            symbols,
            symbol_filter,
            pid,
            tid,
            cpu,
            time,
            since: time_of_recording(&since, number),
            until: time_of_recording(&until, number),
            cgroups,
            hidden_modes,
        }
    }

    /// How many periods are given.
    fn periods(&self) -> usize {
        self.since.len().max(self.until.len())
    }

    fn check_periods(&self, recordings: usize) -> Result<(), UsageError> {
        for count in [self.since.len(), self.until.len()] {
            if count > 1 && count != recordings {
                return Err(UsageError(format!(
                    "give --since and --until once, or once for each of the {recordings} recordings"
                )));
            }
        }
        Ok(())
    }
}

/// A single one is for all recordings.
fn time_of_recording(times: &[When], number: usize) -> Option<When> {
    times.get(number).or(times.first()).cloned()
}

/// A text without colons is for all recordings. `None` where this one is read whole.
fn spans_of_recording(text: &str, number: usize) -> Option<String> {
    let mut spans = text;
    if text.contains(':') {
        spans = text.split(':').nth(number)?;
    }
    match spans {
        "" => None,
        _ => Some(spans.into()),
    }
}

fn sort_help() -> String {
    let keys = key_names().join(", ");
    format!("The keys that make a row: {keys} [default: dso,sym; with --wall, state,reason,site]")
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("give a percentage, such as 5 or 0.5"),
    }
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 3] {
    [
        refused("dump-raw-trace", Some('D'), "use `ferf script -D` on each recording"),
        refused("cycles-hist", None, "use `ferf report -b -s cycles,symbol_from` on each recording"),
        refused("stream", None, "use `ferf report --branch-history` on each recording"),
    ]
}

impl Diff {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        // One name with several periods is compared with itself.
        if self.files.len() == 1 && self.filters.periods() > 1 {
            self.files = vec![self.files[0].clone(); self.filters.periods()];
        }
        if !self.before.is_empty() {
            self.files = [&self.before[..], &self.after[..]].concat();
            self.absolute = true;
        }
        // As in perf, a single name is the newer recording.
        if self.files.len() < 2 {
            let newer = self.files.pop().unwrap_or("perf.data".into());
            self.files = vec!["perf.data.old".into(), newer];
        }
        self.filters.check_periods(self.files.len())?;
        let layout = self.layout()?;
        let mut spec = self.spec()?;
        for picture in self.pictures() {
            output::refuse_to_replace(&self.files, picture)?;
        }

        let mut recordings = Vec::new();
        for number in 0..self.files.len() {
            let filters = self.filters.of_recording(number);
            let session = self.opener().open(&self.files[number], &filters)?;
            if number == 0 && profile::wall::has(&session.header, Role::WallClock) {
                spec.columns = parse_keys(self.sort.as_deref(), true).map_err(UsageError)?;
            }
            recordings.push(self.read_recording(&spec, session, &filters)?);
        }
        let comparison = Comparison::new(&spec, &recordings);
        let tables = comparison.tables();

        self.draw(&comparison)?;
        let mut printed = Ok(());
        if !self.pictures().contains(&Path::new("-")) {
            printed = output::to_stdout(|out| {
                Ok(views::diff::write(out, &comparison, &tables, &layout)?)
            });
        }
        let outcome = self.conclude(&recordings, &comparison);

        // The verdict counts also when the table's reader has gone, as `head` does.
        if let Some(limit) = self.fail_above {
            let regressions = find_regressions(&recordings, &comparison, &tables, limit)?;
            for regression in &regressions {
                tell_regression(&comparison, regression, limit);
            }
            if !regressions.is_empty() {
                return Ok(REGRESSED);
            }
        }
        printed?;
        Ok(outcome)
    }

    fn side_count(&self) -> usize {
        if self.before.is_empty() {
            self.files.len()
        } else {
            2
        }
    }

    fn pictures(&self) -> Vec<&Path> {
        let paths = self.html.iter().chain(&self.svg);
        paths.map(PathBuf::as_path).collect()
    }

    fn layout(&self) -> Result<Layout, UsageError> {
        let order = self.order.unwrap_or(1);
        let last = self.side_count() - 1;
        if order > last {
            let message = format!("--order is at most {last} with these recordings");
            return Err(UsageError(message));
        }
        Ok(Layout {
            compute: self.compute.unwrap_or(Compute::DeltaAbs),
            order,
            periods: self.period,
            formulas: self.formula,
            baseline_only: self.baseline_only,
            separator: self.field_separator.clone(),
            quiet: self.read.quiet,
        })
    }

    fn spec(&self) -> anyhow::Result<Spec> {
        if self.read.symbols.no_demangle {
            let message = "diff does not take --no-demangle: mangled names change with each build";
            return Err(UsageError(message.into()).into());
        }
        let stack_depth = if self.pictures().is_empty() {
            0
        } else {
            self.picture.frames.depth()
        };
        let has_several_runs = self.files.len() > self.side_count();
        let usual_floor = if has_several_runs { 0.0 } else { DEFAULT_FLOOR };
        Ok(Spec {
            columns: parse_keys(self.sort.as_deref(), false).map_err(UsageError)?,
            selection: self.filters.of_recording(0).selection()?,
            relative: Percentage::is_relative(self.percentage),
            absolute: self.absolute,
            noise_floor: self.noise.map_or(usual_floor, |percent| percent / 100.0),
            baseline_runs: NonZero::new(self.before.len()).map(NonZero::get),
            merges_threads: self.picture.merges_threads(),
            stack_depth,
            inlines: !self.picture.frames.no_inline,
        })
    }

    fn opener(&self) -> Opener {
        let core_types = self.core_types.clone();
        Opener::new(
            &self.read,
            self.itrace.choice(Itrace::ForTotals),
            &self.wall,
            move |session| Ok(core_types.apply(session, true)),
        )
    }

    fn read_recording(
        &self,
        spec: &Spec,
        session: Session,
        filters: &FilterFlags,
    ) -> anyhow::Result<Recording> {
        for key in &spec.columns.keys {
            let path = session.path.display();
            key.check_recorded(&session.header)
                .map_err(|lack| anyhow::anyhow!("{path}: {lack}"))?;
        }
        let request = self.read.request(&session, filters)?;
        let recording = self
            .read
            .with_progress(request, |request| spec.read(session, request))?;
        Ok(recording)
    }

    fn draw(&self, comparison: &Comparison) -> anyhow::Result<()> {
        let first = file_name(&self.files[0]);
        let last = file_name(&self.files[self.files.len() - 1]);
        let names = match self.after.first() {
            Some(after) => format!(
                "{first} → {}, in {} and {} runs",
                file_name(after),
                self.before.len(),
                self.after.len()
            ),
            None => format!("{first} → {last}"),
        };
        let title = self.picture.title.as_ref().unwrap_or(&names);

        if let Some(path) = &self.html {
            output::to_path(path, |out| Ok(comparison.write_html(title, out)?))?;
        }
        if let Some(path) = &self.svg {
            output::to_path(path, |out| Ok(comparison.write_svg(title, out)?))?;
        }
        if self.side_count() > 2 && !self.pictures().is_empty() {
            let note = format!("a picture compares two recordings: {names}");
            self.read.tell(&[Diagnostic::note(note)]);
        }
        Ok(())
    }

    fn conclude(&self, recordings: &[Recording], comparison: &Comparison) -> Outcome {
        let mut outcome = Outcome::Complete;
        for recording in recordings {
            if self.read.conclude(&recording.session, &recording.summary) == Outcome::Partial {
                outcome = Outcome::Partial;
            }
        }
        // Figures of different events mislead, so even -q lets the warnings through.
        for diagnostic in &comparison.diagnostics {
            if !self.read.quiet || diagnostic.severity == Severity::Warning {
                console::tell(diagnostic);
            }
        }
        outcome
    }
}

fn tell_regression(comparison: &Comparison, regression: &Regression, limit: f64) {
    let Regression {
        event,
        what,
        side,
        growth,
    } = regression;
    let name = comparison.side_name(*side);
    console::line(&format!(
        "ferf: regression in {name}: {what} grew by {growth:.2}% of the baseline's {event} \
         (limit {limit}%)"
    ));
}

/// Fails where there is nothing to judge: a check that passes because a recording failed would
/// hide every regression.
fn find_regressions(
    recordings: &[Recording],
    comparison: &Comparison,
    tables: &[Table],
    limit: f64,
) -> anyhow::Result<Vec<Regression>> {
    if let Some(empty) = recordings.iter().find(|recording| recording.is_empty()) {
        let path = empty.session.path.display();
        anyhow::bail!("--fail-above has nothing to judge: {path} has no samples");
    }
    anyhow::ensure!(
        !tables.iter().all(Table::is_empty),
        "--fail-above has nothing to judge: no sample passes the filters"
    );
    anyhow::ensure!(
        !comparison.mixes_events,
        "--fail-above cannot judge the counts of different events; record the same event twice"
    );
    let of_tables = tables.iter().map(|table| table.regressions(limit));
    Ok(of_tables.flatten().collect())
}
