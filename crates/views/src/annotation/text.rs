//! An annotation in perf's two text layouts.

use std::cmp::Ordering;
use std::io::{self, Write};

use annotate::{Annotation, Count, Flow, Frame, Instruction, Row, Target};
use base::text::printable;
use symbols::Source;

use super::{Columns, PercentType, Samples};
use crate::frame_text::base_name;

/// perf's thresholds, in percent. Below the first, a line is also left out of the summary.
pub const WARM: f64 = 0.5;
pub const HOT: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// `--stdio`: objdump's text, with addresses.
    #[default]
    Addresses,
    /// `--stdio2`: the browser's text, with labels and arrows.
    Labels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Figure {
    #[default]
    Percent,
    Samples,
    Period,
}

impl Figure {
    pub fn title(self) -> &'static str {
        match self {
            Figure::Percent => "Percent",
            Figure::Samples => "Samples",
            Figure::Period => "Period",
        }
    }

    /// What a flag or a setting asks for. Periods win.
    pub fn chosen(period: bool, samples: bool) -> Option<Figure> {
        if period {
            Some(Figure::Period)
        } else if samples {
            Some(Figure::Samples)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub layout: Layout,
    pub figure: Figure,
    pub percent_type: PercentType,
    /// A summary of the hottest lines comes first, and hot instructions name their lines.
    pub summary: bool,
    pub encoding: bool,
    pub full_paths: bool,
    pub colour: bool,
}

/// One function's text.
pub struct Page<'a> {
    pub annotation: &'a Annotation,
    /// The name with its parameters, where those tell it from an overload.
    pub signature: Option<&'a str>,
    pub samples: &'a Samples,
    pub columns: &'a Columns,
    /// For the first line of [`Layout::Labels`]: the samples of all columns, and the period of the
    /// first.
    pub overall: Count,
    /// Of the first column, where it was sampled at a frequency.
    pub frequency: Option<u64>,
    pub style: Style,
}

/// A source line, or an instruction that has none.
struct SummaryRow {
    /// One for each column.
    percents: Vec<f64>,
    place: String,
}

/// The widths of [`Layout::Labels`].
struct LabelWidths {
    cell: usize,
    /// All cells together.
    figures: usize,
    label: usize,
    mnemonic: usize,
}

impl Page<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.style.summary {
            self.write_summary(out)?;
        }
        match self.style.layout {
            Layout::Addresses => self.write_with_addresses(out),
            Layout::Labels => self.write_with_labels(out),
        }
    }

    /// The rows that are at least warm, the hottest first.
    fn summary_rows(&self) -> Vec<SummaryRow> {
        let mut rows = Vec::new();
        for line in self.annotation.hot_lines() {
            rows.push(SummaryRow {
                percents: self.percents(|event| line.count(event)),
                place: self.place(&line.file, Some(line.line)),
            });
        }
        for instruction in &self.annotation.instructions {
            if self.line_of(instruction).is_none() {
                rows.push(SummaryRow {
                    percents: self.percents(|event| instruction.count(event)),
                    place: format!("{}+{:#x}", self.annotation.name, instruction.offset),
                });
            }
        }
        rows.retain(|row| row.percents.iter().any(|percent| *percent > WARM));
        rows.sort_by(|a, b| {
            b.percents
                .partial_cmp(&a.percents)
                .unwrap_or(Ordering::Equal)
        });
        rows
    }

    fn percents(&self, count_of: impl Fn(usize) -> Count) -> Vec<f64> {
        let events = self.columns.events.iter();
        events
            .map(|&event| self.percent(count_of(event), event))
            .collect()
    }

    fn write_summary(&self, out: &mut impl Write) -> io::Result<()> {
        let rows = self.summary_rows();
        writeln!(
            out,
            "\nSorted summary for file {}\n{:-<46}\n",
            self.file(true),
            ""
        )?;
        if rows.is_empty() {
            writeln!(out, " Nothing higher than {WARM}%")?;
        }
        for SummaryRow { percents, place } in rows {
            let cells: String = percents
                .iter()
                .map(|it| self.paint(format!(" {it:7.2}"), *it))
                .collect();
            writeln!(out, "{cells} {place}")?;
        }
        Ok(())
    }

    fn write_with_addresses(&self, out: &mut impl Write) -> io::Result<()> {
        let Annotation {
            name,
            address,
            origin,
            instructions,
            rows,
            ..
        } = self.annotation;
        let name = self.signature.unwrap_or(name);
        let cell_width = if self.style.figure == Figure::Period {
            12
        } else {
            8
        };
        let width = cell_width * self.columns.events.len();
        let heading = format!(
            " {:width$}|\tSource code & Disassembly of {} for {} ({} samples, percent: {})",
            self.style.figure.title(),
            self.file(self.style.full_paths),
            self.columns.name,
            self.annotation.total(self.columns.events[0]).samples,
            self.style.percent_type.name(),
        );
        writeln!(
            out,
            "{heading}\n{}",
            "-".repeat(heading.chars().count() + 5)
        )?;
        let margin = format!("{:width$} :", "");
        let digits = instructions
            .last()
            .map_or(0, |last| format!("{:x}", last.address).len());
        writeln!(
            out,
            "{margin}\n{margin}      {origin}\n{margin}\n{margin}      {address:016x} <{name}>:"
        )?;
        for row in rows {
            match row {
                Row::Scope { place, call } => {
                    writeln!(out, "{margin}      {}", self.scope(place, call.as_ref()))?
                }
                Row::Source { file, line, text } => {
                    writeln!(out, "{margin} {line:<4} {}", self.source(file, *line, text))?
                }
                Row::Instruction(index) => {
                    let instruction = &instructions[*index];
                    let cells = self.cells(instruction, cell_width - 1);
                    let encoding = self.encoding(instruction);
                    let mut hot_line = String::new();
                    if self.style.summary
                        && self.is_warm(instruction)
                        && let Some(line) = self.line_of(instruction)
                    {
                        hot_line = format!(" // {line}");
                    }
                    writeln!(
                        out,
                        " {cells} :   {:digits$x}:   {encoding}{instruction}{hot_line}",
                        instruction.address
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_with_labels(&self, out: &mut impl Write) -> io::Result<()> {
        let Annotation {
            name,
            address,
            origin,
            rows,
            ..
        } = self.annotation;
        self.write_sample_counts(out)?;
        match self.signature {
            Some(signature) => writeln!(out, "{signature} {}", self.file(true))?,
            None => writeln!(out, "{name}() {}", self.file(true))?,
        }
        writeln!(out, "{}", self.style.figure.title())?;

        let name = self.signature.unwrap_or(name);
        let widths = self.label_widths();
        let margin = " ".repeat(widths.figures);
        let indent = " ".repeat(widths.figures + widths.label + 1);
        writeln!(out, "{indent}{origin}\n\n{indent}{address:016x} <{name}>:")?;
        for row in rows {
            match row {
                Row::Scope { place, call } => {
                    writeln!(out, "{indent}{}", self.scope(place, call.as_ref()))?
                }
                Row::Source { file, line, text } => {
                    let source = self.source(file, *line, text);
                    writeln!(out, "{margin}{line:<0$} {source}", widths.label)?;
                }
                Row::Instruction(index) => {
                    writeln!(out, "{}", self.labelled(*index, &widths).trim_end())?
                }
            }
        }
        Ok(())
    }

    fn write_sample_counts(&self, out: &mut impl Write) -> io::Result<()> {
        let samples = abbreviated(self.overall.samples);
        let events = if self.columns.events.len() > 1 {
            "events"
        } else {
            "event"
        };
        write!(
            out,
            "Samples: {samples} of {events} '{}',",
            self.columns.name
        )?;
        if let Some(frequency) = self.frequency {
            write!(out, " {frequency} Hz,")?;
        }
        writeln!(
            out,
            " Event count (approx.): {}, [percent: {}]",
            self.overall.period,
            self.style.percent_type.name()
        )
    }

    fn label_widths(&self) -> LabelWidths {
        let instructions = &self.annotation.instructions;
        let cell = if self.style.figure == Figure::Period {
            11
        } else {
            6
        };
        let digits = instructions
            .last()
            .map_or(0, |last| format!("{:x}", last.offset).len());
        // A mnemonic with a prefix would push all operands to the right.
        let plain = instructions.iter().filter(|it| !it.mnemonic.contains(' '));
        LabelWidths {
            cell,
            figures: (cell + 1) * self.columns.events.len(),
            label: digits + 2,
            mnemonic: plain.map(|it| it.mnemonic.len()).max().unwrap_or(0),
        }
    }

    /// One instruction's line in [`Layout::Labels`].
    fn labelled(&self, index: usize, widths: &LabelWidths) -> String {
        let instruction = &self.annotation.instructions[index];
        let mut events = self.columns.events.iter();
        let cells = if events.any(|event| instruction.count(*event).samples > 0) {
            self.cells(instruction, widths.cell) + " "
        } else {
            " ".repeat(widths.figures)
        };
        let label = if instruction.is_jump_target {
            format!("{:x}:", instruction.offset)
        } else {
            String::new()
        };
        format!(
            "{cells}{label:>label_width$} {} {}{:mnemonic_width$} {}",
            arrow(instruction, index),
            self.encoding(instruction),
            instruction.mnemonic,
            self.short_operands(instruction),
            label_width = widths.label,
            mnemonic_width = widths.mnemonic,
        )
    }

    /// With labels and names in place of addresses.
    fn short_operands(&self, instruction: &Instruction) -> String {
        let operands = &instruction.operands;
        if let Some(target) = &instruction.target {
            return format!("{operands}{}", self.short_target(target));
        }
        let Some(reference) = &instruction.reference else {
            return operands.clone();
        };
        let short = self.short_target(reference);
        match operands.split_once("(%rip)") {
            Some((before, after)) if reference.name.is_some() => {
                let kept = before.rfind([',', '*', ':']).map_or(0, |at| at + 1);
                format!("{}{short}{after}", &before[..kept])
            }
            _ => format!("{operands}        # {short}"),
        }
    }

    fn short_target(&self, target: &Target) -> String {
        match target.instruction {
            Some(index) => format!("{:x}", self.annotation.instructions[index].offset),
            None => target.name.clone().unwrap_or_else(|| target.to_string()),
        }
    }

    /// The file that the code came from. One in the build-id cache goes by the name that it had.
    fn file(&self, full: bool) -> String {
        let Annotation {
            routine, origin, ..
        } = self.annotation;
        if origin.path.is_empty() || origin.source == Source::Cache {
            let object = &routine.object;
            let name = if full {
                object.path()
            } else {
                object.short_name()
            };
            printable(name).into()
        } else if full {
            origin.path.clone()
        } else {
            base_name(&origin.path).into()
        }
    }

    fn percent(&self, count: Count, event: usize) -> f64 {
        self.style.percent_type.percent(
            count,
            self.annotation.total(event),
            self.samples.total(event),
        )
    }

    fn is_warm(&self, instruction: &Instruction) -> bool {
        self.columns
            .events
            .iter()
            .any(|event| self.percent(instruction.count(*event), *event) > WARM)
    }

    fn cells(&self, instruction: &Instruction, width: usize) -> String {
        let mut cells = Vec::new();
        for &event in &self.columns.events {
            let count = instruction.count(event);
            let percent = self.percent(count, event);
            let figure = match self.style.figure {
                Figure::Percent => format!("{percent:width$.2}"),
                Figure::Samples => format!("{:width$}", count.samples),
                Figure::Period => format!("{:width$}", count.period),
            };
            cells.push(self.paint(figure, percent));
        }
        cells.join(" ")
    }

    fn paint(&self, text: String, percent: f64) -> String {
        match percent {
            _ if !self.style.colour || percent <= WARM => text,
            HOT.. => format!("\x1b[31m{text}\x1b[m"),
            _ => format!("\x1b[32m{text}\x1b[m"),
        }
    }

    fn encoding(&self, instruction: &Instruction) -> String {
        if self.style.encoding {
            format!("{:23} ", self.annotation.encoding(instruction))
        } else {
            String::new()
        }
    }

    fn place(&self, file: &str, line: Option<u32>) -> String {
        let file = if self.style.full_paths {
            file
        } else {
            base_name(file)
        };
        line.map_or_else(|| file.into(), |line| format!("{file}:{line}"))
    }

    fn line_of(&self, instruction: &Instruction) -> Option<String> {
        let Frame { file, line, .. } = instruction.frames.first()?;
        Some(self.place(file.as_ref()?, Some((*line)?)))
    }

    /// `mix(): hash.h, inlined at main.c:13`
    fn scope(&self, place: &Frame, call: Option<&Frame>) -> String {
        let file = self.place_of(place, None);
        let function = place.function.as_deref();
        match call {
            Some(call) => {
                let caller = self.place_of(call, call.line);
                format!(
                    "{}(): {file}, inlined at {caller}",
                    function.unwrap_or("??")
                )
            }
            None => format!("{}(): {file}", function.unwrap_or(&self.annotation.name)),
        }
    }

    fn place_of(&self, frame: &Frame, line: Option<u32>) -> String {
        match &frame.file {
            Some(file) => self.place(file, line),
            None => "??".into(),
        }
    }

    fn source(&self, file: &str, line: u32, text: &Option<String>) -> String {
        text.as_ref().map_or_else(
            || format!("[{}]", self.place(file, Some(line))),
            |text| text.trim_start().into(),
        )
    }
}

fn arrow(instruction: &Instruction, index: usize) -> char {
    match (instruction.flow, instruction.jumps_to()) {
        (Flow::Jump, Some(target)) if target > index => '↓',
        (Flow::Jump, Some(_)) => '↑',
        (Flow::Jump | Flow::Call, _) => '→',
        (Flow::Return, _) => '←',
        _ => ' ',
    }
}

/// `387 `, `12K`.
fn abbreviated(mut count: u64) -> String {
    for unit in [' ', 'K', 'M'] {
        if count <= 1000 {
            return format!("{count}{unit}");
        }
        count /= 1000;
    }
    format!("{count}G")
}
