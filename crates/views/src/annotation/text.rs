//! An annotation in perf's two text layouts.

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
        period
            .then_some(Figure::Period)
            .or(samples.then_some(Figure::Samples))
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
    /// For the first line of [`Layout::Labels`]: the samples of all columns, and the period of the first.
    pub overall: Count,
    /// Of the first column, where it was sampled at a frequency.
    pub frequency: Option<u64>,
    pub style: Style,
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

    fn write_summary(&self, out: &mut impl Write) -> io::Result<()> {
        let Annotation {
            name, instructions, ..
        } = self.annotation;
        let percents = |count: &dyn Fn(usize) -> Count| -> Vec<f64> {
            self.columns
                .events
                .iter()
                .map(|event| self.percent(count(*event), *event))
                .collect()
        };
        let by_line = self.annotation.hot_lines();
        let by_line = by_line.iter().map(|it| {
            (
                percents(&|event| it.count(event)),
                self.place(&it.file, Some(it.line)),
            )
        });
        let lineless = instructions.iter().filter(|it| self.line_of(it).is_none());
        let lineless = lineless.map(|it| {
            (
                percents(&|event| it.count(event)),
                format!("{name}+{:#x}", it.offset),
            )
        });
        let mut rows: Vec<_> = by_line
            .chain(lineless)
            .filter(|(row, _)| row.iter().any(|it| *it > WARM))
            .collect();
        rows.sort_by(|(one, _), (other, _)| {
            other.partial_cmp(one).unwrap_or(std::cmp::Ordering::Equal)
        });

        writeln!(
            out,
            "\nSorted summary for file {}\n{:-<46}\n",
            self.file(true),
            ""
        )?;
        if rows.is_empty() {
            writeln!(out, " Nothing higher than {WARM}%")?;
        }
        for (percents, place) in rows {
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
                    let (cells, encoding) = (
                        self.cells(instruction, cell_width - 1),
                        self.encoding(instruction),
                    );
                    let hot_line = self
                        .line_of(instruction)
                        .filter(|_| self.style.summary && self.is_warm(instruction));
                    let hot_line = hot_line
                        .map(|line| format!(" // {line}"))
                        .unwrap_or_default();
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
            instructions,
            rows,
            ..
        } = self.annotation;
        let (name, parameters) = self
            .signature
            .map_or((name.as_str(), "()"), |signature| (signature, ""));
        writeln!(
            out,
            "Samples: {} of {} '{}',{} Event count (approx.): {}, [percent: {}]\n{name}{parameters} {}\n{}",
            abbreviated(self.overall.samples),
            if self.columns.events.len() > 1 {
                "events"
            } else {
                "event"
            },
            self.columns.name,
            self.frequency
                .map(|frequency| format!(" {frequency} Hz,"))
                .unwrap_or_default(),
            self.overall.period,
            self.style.percent_type.name(),
            self.file(true),
            self.style.figure.title(),
        )?;
        let cell_width = if self.style.figure == Figure::Period {
            11
        } else {
            6
        };
        let margin = " ".repeat((cell_width + 1) * self.columns.events.len());
        let digits = instructions
            .last()
            .map_or(0, |last| format!("{:x}", last.offset).len());
        let gutter = digits + 2;
        let indent = format!("{margin}{:gutter$} ", "");
        let is_plain = |mnemonic: &&String| !mnemonic.contains(' ');
        let mnemonics = instructions.iter().map(|it| &it.mnemonic).filter(is_plain);
        let mnemonic_width = mnemonics.map(String::len).max().unwrap_or(0);
        writeln!(out, "{indent}{origin}\n\n{indent}{address:016x} <{name}>:")?;
        for row in rows {
            match row {
                Row::Scope { place, call } => {
                    writeln!(out, "{indent}{}", self.scope(place, call.as_ref()))?
                }
                Row::Source { file, line, text } => {
                    writeln!(
                        out,
                        "{margin}{line:<gutter$} {}",
                        self.source(file, *line, text)
                    )?;
                }
                Row::Instruction(index) => {
                    let instruction = &instructions[*index];
                    let has_samples = self
                        .columns
                        .events
                        .iter()
                        .any(|event| instruction.count(*event).samples > 0);
                    let cells = if has_samples {
                        self.cells(instruction, cell_width) + " "
                    } else {
                        margin.clone()
                    };
                    let label = if instruction.is_jump_target {
                        format!("{:x}:", instruction.offset)
                    } else {
                        "".into()
                    };
                    let (arrow, encoding) =
                        (arrow(instruction, *index), self.encoding(instruction));
                    let (mnemonic, operands) =
                        (&instruction.mnemonic, self.short_operands(instruction));
                    let text = format!(
                        "{cells}{label:>gutter$} {arrow} {encoding}{mnemonic:mnemonic_width$} {operands}"
                    );
                    writeln!(out, "{}", text.trim_end())?;
                }
            }
        }
        Ok(())
    }

    /// With labels and names in place of addresses.
    fn short_operands(&self, instruction: &Instruction) -> String {
        let short = |target: &Target| match target.instruction {
            Some(index) => format!("{:x}", self.annotation.instructions[index].offset),
            None => target.name.clone().unwrap_or_else(|| target.to_string()),
        };
        let operands = &instruction.operands;
        match (&instruction.target, &instruction.reference) {
            (Some(target), _) => format!("{operands}{}", short(target)),
            (None, Some(reference)) => match operands
                .split_once("(%rip)")
                .filter(|_| reference.name.is_some())
            {
                Some((before, after)) => {
                    let kept = before.rfind([',', '*', ':']).map_or(0, |at| at + 1);
                    format!("{}{}{after}", &before[..kept], short(reference))
                }
                None => format!("{operands}        # {}", short(reference)),
            },
            (None, None) => operands.clone(),
        }
    }

    /// The file that the code came from. One in the build-id cache goes by the name that it had.
    fn file(&self, full: bool) -> String {
        let Annotation {
            routine, origin, ..
        } = self.annotation;
        match origin.path.as_str() {
            path if path.is_empty() || origin.source == Source::Cache => printable(if full {
                routine.object.path()
            } else {
                routine.object.short_name()
            })
            .into(),
            path => if full { path } else { base_name(path) }.into(),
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
        let cell = |event: &usize| {
            let count = instruction.count(*event);
            let percent = self.percent(count, *event);
            let figure = match self.style.figure {
                Figure::Percent => format!("{percent:width$.2}"),
                Figure::Samples => format!("{:width$}", count.samples),
                Figure::Period => format!("{:width$}", count.period),
            };
            self.paint(figure, percent)
        };
        self.columns
            .events
            .iter()
            .map(cell)
            .collect::<Vec<_>>()
            .join(" ")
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
        let file = |frame: &Frame, line| {
            frame
                .file
                .as_ref()
                .map_or("??".into(), |file| self.place(file, line))
        };
        let inlined = call
            .map(|call| format!(", inlined at {}", file(call, call.line)))
            .unwrap_or_default();
        let function = place.function.as_deref().unwrap_or(if call.is_some() {
            "??"
        } else {
            &self.annotation.name
        });
        format!("{function}(): {}{inlined}", file(place, None))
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
fn abbreviated(count: u64) -> String {
    let mut steps = [' ', 'K', 'M']
        .into_iter()
        .zip([1, 1_000, 1_000_000])
        .map(|(unit, size)| (count / size, unit));
    let (value, unit) = steps
        .find(|(value, _)| *value <= 1000)
        .unwrap_or((count / 1_000_000_000, 'G'));
    format!("{value}{unit}")
}
