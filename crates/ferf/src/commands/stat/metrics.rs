//! `-M` and `--topdown`, and what is said about their results.

use std::ffi::OsString;

use base::Diagnostic;
use base::text::{counted, printable};
use counts::{Derived, Gap, Table};
use record::event::{Catalog, MetricPlan, MetricRequest};
use record::{Target, Tasks};

use crate::flags::MetricFileFlags;
use crate::{console, recorder};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Metrics")]
pub struct MetricFlags {
    /// Compute these metrics or groups of them; `ferf list metric` shows them
    #[arg(short = 'M', long, value_name = "NAMES", value_delimiter = ',')]
    pub metrics: Vec<String>,
    /// Show where the pipeline's slots go, and name the bottleneck
    #[arg(long)]
    pub topdown: bool,
    /// How many levels --topdown shows; beyond 2 needs the vendor's table
    #[arg(long, value_name = "LEVELS", requires = "topdown")]
    td_level: Option<u32>,
    /// Do not put a metric's events into a group
    #[arg(long)]
    metric_no_group: bool,
    /// Give each metric a group of its own
    #[arg(long)]
    metric_no_merge: bool,
    /// Accepted: ferf counts no events for thresholds
    #[arg(long, hide = true)]
    metric_no_threshold: bool,
    #[command(flatten)]
    tables: MetricFileFlags,
}

impl MetricFlags {
    pub fn asks_for_any(&self) -> bool {
        self.topdown || !self.metrics.is_empty()
    }

    pub fn catalog(&self) -> anyhow::Result<Catalog> {
        self.tables.catalog()
    }

    pub fn plan(
        &self,
        catalog: &Catalog,
        is_system_wide: bool,
        cpus: Option<sys::CpuSet>,
    ) -> record::Result<MetricPlan> {
        // As in perf, 0 is the default.
        let levels = self.td_level.filter(|&levels| levels > 0).unwrap_or(2);
        let mut plan = catalog.plan_metrics(&MetricRequest {
            names: self.metrics.clone(),
            top_down: self.topdown.then_some(levels),
            is_system_wide,
            cpus,
            groups: !self.metric_no_group,
            merges: !self.metric_no_merge,
        })?;
        if self.asks_for_any() {
            plan.notes.extend(catalog.table_warnings());
        }
        if self.topdown {
            plan.notes
                .extend(note_on_reach(&plan.derived, self.td_level));
        }
        Ok(plan)
    }
}

/// For a processor that has less of top-down than the user expects.
fn note_on_reach(metrics: &[Derived], asked: Option<u32>) -> Option<Diagnostic> {
    if metrics.first()?.definition.unit.ends_with("cycles") {
        return Some(Diagnostic::note(
            "this processor counts no slots of its pipeline, so the figures are shares of its \
             cycles; they overlap, and leave out bad speculation",
        ));
    }
    let levels = metrics
        .iter()
        .filter_map(|metric| metric.definition.top_down_level());
    let deepest = levels.max()?;
    if asked? <= deepest {
        return None;
    }
    Some(Diagnostic::note(format!(
        "the tables for this processor end at level {deepest}"
    )))
}

/// Says which results are missing and which are estimates, since not every layout has room for it.
pub fn tell_caveats(metrics: &[Derived], table: &Table) {
    let mut gaps: Vec<(Gap, Vec<&Derived>)> = Vec::new();
    let mut estimates = Vec::new();
    let mut impossible = Vec::new();
    let mut coverage: f64 = 1.0;
    for (metric, outcome) in metrics.iter().zip(table.derive_overall(metrics)) {
        let Some(outcome) = outcome else {
            continue;
        };
        if outcome.is_estimate() {
            estimates.push(metric);
            coverage = coverage.min(outcome.coverage);
        }
        let is_share = metric.definition.top_down_level().is_some();
        if is_share
            && outcome
                .value
                .as_ref()
                .is_ok_and(|it| !(-5.0..=105.0).contains(it))
        {
            impossible.push(metric);
        }
        if let Err(gap) = outcome.value {
            match gaps.iter_mut().find(|(known, _)| *known == gap) {
                Some((_, affected)) => affected.push(metric),
                None => gaps.push((gap, vec![metric])),
            }
        }
    }

    for (gap, affected) in gaps {
        console::tell(&Diagnostic::warning(format!(
            "no value for {}: {gap}",
            some_of(&affected)
        )));
    }
    if !impossible.is_empty() {
        let message = format!(
            "impossible shares for {}: their counts do not fit each other",
            some_of(&impossible)
        );
        let remedy = "measure a longer or steadier run, or ask for fewer metrics";
        console::tell(&Diagnostic::warning(message).with_remedy(remedy));
    }
    if let Some(first) = estimates.first() {
        let (cause, remedy) = match first.core_type {
            Some(_) => (
                "shared the counters, or the work moved between types of core",
                "ask for fewer metrics, or pin the work with taskset",
            ),
            None => (
                "shared the counters",
                "ask for fewer metrics at once, as with --td-level 1",
            ),
        };
        let message = format!(
            "estimates for {}: their events {cause}, and some ran only {:.0}% of the time",
            some_of(&estimates),
            100.0 * coverage
        );
        console::tell(&Diagnostic::note(message).with_remedy(remedy));
    }
}

fn some_of(metrics: &[&Derived]) -> String {
    match metrics.len() as u64 - 1 {
        0 => metrics[0].label(),
        more => format!(
            "{} and {}",
            metrics[0].label(),
            counted(more, "other metric")
        ),
    }
}

/// The words with which `record` watches the same work.
pub fn record_words(target: &Target, command: &[OsString]) -> String {
    let mut words = match (&target.tasks, &target.cpus) {
        (Tasks::Workload, _) => Vec::new(),
        (Tasks::All, Some(cpus)) => vec![format!("-C {cpus}")],
        (Tasks::All, None) => vec!["-a".into()],
        (Tasks::Processes(pids) | Tasks::Found(pids), _) => {
            vec![format!("-p {}", recorder::id_list(pids))]
        }
        (Tasks::Threads(tids), _) => vec![format!("-t {}", recorder::id_list(tids))],
        (Tasks::User(uid), _) => vec![format!("-u {uid}")],
    };
    if !command.is_empty() {
        words.push("--".into());
    }
    for word in command {
        let word = printable(word.as_encoded_bytes());
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_./=:,+@%".contains(letter);
        words.push(if !word.is_empty() && word.chars().all(is_plain) {
            word.into_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        });
    }
    words.join(" ")
}
