//! `ferf stat report`, and what `script` shows of the same files.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use base::Diagnostic;
use base::text::printable;
use counts::{Replay, ReplayError, Round};
use perfdata::{ChunkSource, Form, Reader, Remarks};
use record::event::MetricPlan;

use super::output::OutputFlags;
use crate::console;
use crate::exit::Outcome;
use crate::flags::InputFlags;
use crate::open::tell_damage;

#[derive(clap::Args, Debug)]
pub struct Report {
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Report {
    pub fn run(self) -> anyhow::Result<Outcome> {
        if let Some(output) = &self.output.output {
            crate::output::refuse_to_replace(&[self.input.path()], output)?;
        }
        let reader = Reader::open(self.input.path())?;
        let name = reader.path().to_owned();
        let header = reader.header().clone();
        anyhow::ensure!(
            has_counts(&reader),
            "{} has no counts; `ferf stat record` makes those, and `ferf report` shows samples",
            name.display()
        );
        let subject = match header.features.command_line() {
            Some(words) if header.form != Form::Pipe => printable(&words.join(&b' ')).into_owned(),
            _ => "pipe".into(),
        };
        let subject = format!("'{subject}'");

        let mut printer = self.output.printer(&MetricPlan::default())?;
        let cannot_show = || format!("cannot show {}", name.display());
        let mut replay = Replay::new(&header);
        let remarks = each_round(reader, &mut replay, |replay, round| {
            replay.scales &= !self.output.no_scale;
            printer.aggregation = self
                .output
                .chosen_aggregation()
                .unwrap_or(replay.recorded_aggregation());
            let printed = if round.is_interval {
                let table = replay.interval(printer.aggregation);
                printer.interval(round.time, &table.with_context(cannot_show)?)
            } else {
                let table = replay.totals(printer.aggregation);
                printer.totals(&subject, &table.with_context(cannot_show)?, &[], None)
            };
            printed.context("cannot write the counts")
        })?;
        if self.output.summary && printer.intervals > 0 {
            let table = replay.totals(printer.aggregation)?;
            let printed = printer.totals(&subject, &table, &[], None);
            printed.context("cannot write the counts")?;
        }
        if self.output.chosen_aggregation().is_none() && replay.lacks_recorded_rows() {
            console::tell(&Diagnostic::note(format!(
                "{} does not say which CPUs were summed up, so each has a row",
                name.display()
            )));
        }
        Ok(tell_damage(&name, &remarks))
    }
}

/// A recorder that was killed has written no sections, so the records are looked at too.
pub fn has_counts(reader: &Reader) -> bool {
    let mut records = reader.first_records();
    reader.header().features.has_counts()
        || records.any(|record| record.kind == perfdata::RecordKind::STAT_CONFIG)
}

/// A line for each counter in each round, as `perf script` prints them.
pub fn list_counts(reader: Reader, out: &mut dyn Write) -> anyhow::Result<Outcome> {
    let name = reader.path().to_owned();
    let header = reader.header().clone();
    writeln!(
        out,
        "CPU   THREAD             VAL             ENA             RUN            TIME EVENT"
    )?;
    let remarks = each_round(reader, &mut Replay::new(&header), |replay, round| {
        for reading in replay.readings() {
            let total = reading.total;
            writeln!(
                out,
                "{:3} {:8} {:15} {:15} {:15} {:15} {}",
                reading.cpu,
                reading.tid,
                total.value,
                total.enabled,
                total.running,
                round.time.as_nanos(),
                replay.event_name(reading.event)
            )?;
        }
        Ok(out.flush()?)
    })?;
    Ok(tell_damage(&name, &remarks))
}

fn each_round(
    mut reader: Reader,
    replay: &mut Replay,
    mut show: impl FnMut(&mut Replay, Round) -> anyhow::Result<()>,
) -> anyhow::Result<Remarks> {
    let mut own = Remarks::default();
    let mut has_rounds = false;
    while let Some(chunk) = reader.next_chunk()? {
        for (offset, record) in chunk.records() {
            let offset = chunk.offset + offset as u64;
            match replay.take(&record) {
                Ok(None) => {}
                Ok(Some(round)) => {
                    has_rounds = true;
                    show(replay, round)?;
                }
                Err(error @ ReplayError::TooMany) => own.add_limit(offset, error.to_string()),
                Err(error) => own.add_damage(offset, error.to_string()),
            }
        }
    }
    let mut remarks = reader.remarks();
    remarks.merge(own);
    if !has_rounds {
        return Err(ends_early(reader.path(), &remarks));
    }
    Ok(remarks)
}

fn ends_early(name: &Path, remarks: &Remarks) -> anyhow::Error {
    let cause = match remarks.damage.first() {
        Some(damage) => format!("it {} {damage}", damage.verdict()),
        None => "its recorder did not finish".into(),
    };
    anyhow::anyhow!(
        "{} ends before its first counts: {cause}; record it again",
        name.display()
    )
}
