//! `stat` on a hybrid CPU.

use base::Diagnostic;
use counts::{Row, Table};
use perfdata::core_types::pmu_of;
use record::event::{Cpus, Event};
use sys::sysfs::Sysfs;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Events")]
pub struct CoreTypeFlags {
    /// On a hybrid CPU, add each event's core types up
    #[arg(long)]
    pub hybrid_merge: bool,
    /// On a hybrid CPU, count only on this core type, such as core or atom
    #[arg(long, value_name = "TYPE")]
    cputype: Option<String>,
}

impl CoreTypeFlags {
    /// Leaves out the events of the core types that `--cputype` does not name.
    pub fn narrow(&self, mut events: Vec<Event>) -> record::Result<Vec<Event>> {
        let Some(wanted) = &self.cputype else {
            return Ok(events);
        };
        let mut pmus = Sysfs::local().pmus();
        pmus.retain(|pmu| pmu.is_core());
        let is_wanted = |name: &str| name == wanted || name.split('_').any(|word| word == wanted);
        let Some(pmu) = pmus.iter().find(|pmu| is_wanted(&pmu.name)) else {
            let names: Vec<&str> = pmus.iter().map(|pmu| pmu.name.as_str()).collect();
            let has = if names.is_empty() {
                "no hardware counters".into()
            } else {
                names.join(", ")
            };
            return Err(record::Error::Usage(format!(
                "there is no core type `{wanted}`; this machine has {has}"
            )));
        };
        events.retain(|event| match &event.cpus {
            Cpus::Only(cpus) => pmu.core_cpus.as_ref() == Some(cpus),
            Cpus::Any | Cpus::Whole(_) => true,
        });
        Ok(events)
    }
}

/// Whether a row that was never counted is of a core type on which its task did not run.
pub fn is_of_unused_core_type(table: &Table, row: &Row) -> bool {
    let pmu_of_row = |row: &Row| pmu_of(&table.events[row.event].name);
    let Some(own) = pmu_of_row(row) else {
        return false;
    };
    let mut counted = table.rows.iter().filter(|other| other.running > 0);
    !counted.any(|other| pmu_of_row(other) == Some(own) && other.place == row.place)
}

/// For a task that ran on several core types, whose rows must not be added up.
pub fn note_on_scaling(table: &Table) -> Option<Diagnostic> {
    let mut pmus = table
        .rows
        .iter()
        .filter(|row| row.running > 0 && row.running < row.enabled)
        .filter_map(|row| pmu_of(&table.events[row.event].name));
    let first = pmus.next()?;
    pmus.find(|pmu| *pmu != first)?;
    let note = "as in perf, each core type's counts are scaled up to the whole time";
    Some(Diagnostic::note(note).with_remedy("--hybrid-merge gives the totals"))
}
