//! The lines of an annotation: figures, the arrow of a jump, a label, and the code.

use annotate::{Annotation, Count, Flow, Frame, Instruction, Row};
use ratatui::prelude::{Line, Span, Style};
use views::annotation::Figure;
use views::explore::shorten;
use views::frame_text::base_name;

use crate::paint;
use crate::subject::CodeStyle;

/// One event's samples.
pub struct Heat {
    pub by_instruction: Vec<Count>,
    pub function: Count,
    pub recording: Count,
}

#[derive(Clone, Copy)]
struct Arrow {
    from_row: usize,
    to_row: usize,
}

pub struct CodeText<'a> {
    annotation: &'a Annotation,
    heat: &'a [Heat],
    style: &'a CodeStyle,
    arrow: Option<Arrow>,
    label_width: usize,
    encoding_width: usize,
}

pub fn instruction_of(row: &Row) -> Option<usize> {
    match row {
        Row::Instruction(index) => Some(*index),
        _ => None,
    }
}

fn file_name(frame: &Frame) -> &str {
    frame.file.as_deref().map_or("??", base_name)
}

impl<'a> CodeText<'a> {
    pub fn new(annotation: &'a Annotation, heat: &'a [Heat], style: &'a CodeStyle) -> CodeText<'a> {
        let mut text = CodeText {
            annotation,
            heat,
            style,
            arrow: None,
            label_width: 0,
            encoding_width: 0,
        };
        text.label_width = annotation
            .instructions
            .last()
            .map_or(0, |last| text.label(last).len())
            .max(4);
        if style.encoding {
            let longest = annotation
                .instructions
                .iter()
                .max_by_key(|it| it.bytes.len());
            text.encoding_width = longest.map_or(0, |it| annotation.encoding(it).len() + 2);
        }
        text
    }

    /// Adds the arrow of the jump on this row.
    pub fn pointing_from(self, row: usize) -> CodeText<'a> {
        let Annotation {
            rows, instructions, ..
        } = self.annotation;
        let target = match rows.get(row) {
            Some(Row::Instruction(index)) if self.style.arrows => instructions[*index].jumps_to(),
            _ => None,
        };
        let target =
            target.and_then(|target| rows.iter().position(|it| *it == Row::Instruction(target)));
        CodeText {
            arrow: target.map(|to_row| Arrow {
                from_row: row,
                to_row,
            }),
            ..self
        }
    }

    fn label(&self, instruction: &Instruction) -> String {
        if self.style.addresses {
            format!("{:x}", instruction.address.0)
        } else {
            format!("{:x}", instruction.offset)
        }
    }

    fn figure_width(&self) -> usize {
        if self.style.figure == Figure::Period {
            12
        } else {
            7
        }
    }

    pub fn heading(&self) -> Line<'static> {
        let name = self.style.figure.title();
        Line::styled(
            format!("{name:>0$} ", self.figure_width()).repeat(self.heat.len()) + "│",
            paint::heading(),
        )
    }

    /// A row's text, without its margin.
    pub fn content(&self, row: usize) -> String {
        match &self.annotation.rows[row] {
            Row::Scope { place, call } => {
                let function = place.function.as_deref().unwrap_or("??");
                let Some(call) = call else {
                    return format!("{function}, in {}", file_name(place));
                };
                match call.line {
                    Some(line) => format!("{function}, inlined at {}:{line}", file_name(call)),
                    None => format!("{function}, inlined at {}", file_name(call)),
                }
            }
            Row::Source { file, line, text } => match text {
                Some(text) => text.clone(),
                None => format!("{}:{line}", base_name(file)),
            },
            Row::Instruction(index) => self.code(&self.annotation.instructions[*index]),
        }
    }

    /// With a label or a name in place of the target's address.
    fn code(&self, instruction: &Instruction) -> String {
        let target = match instruction.jumps_to() {
            Some(index) => Some(self.label(&self.annotation.instructions[index])),
            None => instruction.target.as_ref().and_then(|it| it.name.clone()),
        };
        let text = match target {
            Some(target) => format!(
                "{:6} {}{target}",
                instruction.mnemonic, instruction.operands
            ),
            None => instruction.to_string(),
        };
        let text = text.replace("        # ", "  # ");
        if !self.style.encoding {
            return text;
        }
        paint::fit(&self.annotation.encoding(instruction), self.encoding_width) + &text
    }

    fn gutter(&self, row: usize) -> &'static str {
        let Some(Arrow {
            from_row: from,
            to_row: to,
        }) = self.arrow
        else {
            return "   ";
        };
        match (row == from, row == to, from < to) {
            (true, true, _) => " ↺ ",
            (true, _, true) => "┌──",
            (true, _, false) => "└──",
            (_, true, true) => "└─→",
            (_, true, false) => "┌─→",
            _ if (from.min(to)..from.max(to)).contains(&row) => "│  ",
            _ => "   ",
        }
    }

    pub fn line(&self, row: usize, sideways: usize, width: usize) -> Line<'static> {
        let instruction = instruction_of(&self.annotation.rows[row]);
        let mut line = Line::default();
        let mut hottest = 0.0f64;
        for heat in self.heat {
            let count = instruction.map_or(Count::default(), |index| heat.by_instruction[index]);
            let share = self
                .style
                .percent_type
                .percent(count, heat.function, heat.recording);
            line.push_span(Span::styled(self.figure(count, share), paint::heat(share)));
            hottest = hottest.max(share);
        }
        line.push_span("│");
        line.push_span(Span::styled(self.gutter(row), paint::accent()));

        let style = match self.annotation.rows[row] {
            Row::Instruction(_) => paint::heat(hottest),
            Row::Source { .. } => paint::source(),
            Row::Scope { .. } => paint::faint().italic(),
        };
        let margin_style = if instruction.is_some() {
            Style::new()
        } else {
            style
        };
        line.push_span(Span::styled(self.margin(row), margin_style));

        let room = width.saturating_sub(line.width());
        let text = if sideways == 0 {
            self.shortened(row, room)
        } else {
            self.content(row).chars().skip(sideways).collect()
        };
        line.push_span(Span::styled(paint::fit(&text, room), style));
        line
    }

    fn figure(&self, count: Count, share: f64) -> String {
        let figure = match self.style.figure {
            _ if count.samples == 0 => String::new(),
            Figure::Percent => format!("{share:.2}"),
            Figure::Samples => count.samples.to_string(),
            Figure::Period => count.period.to_string(),
        };
        format!("{figure:>0$} ", self.figure_width())
    }

    /// An instruction's label and where it leads, or a source line's number.
    fn margin(&self, row: usize) -> String {
        let width = self.label_width;
        match &self.annotation.rows[row] {
            Row::Instruction(index) => {
                let instruction = &self.annotation.instructions[*index];
                let mark = match (instruction.jumps_to(), instruction.flow) {
                    (Some(target), _) if target > *index => '↓',
                    (Some(_), _) => '↑',
                    (_, Flow::Call | Flow::Jump) => '→',
                    (_, Flow::Return) => '←',
                    _ => ' ',
                };
                if instruction.is_jump_target || self.style.addresses {
                    format!("{:>width$}: {mark} ", self.label(instruction))
                } else {
                    format!("{:width$}  {mark} ", "")
                }
            }
            Row::Source { line, text, .. } if text.is_some() && self.style.line_numbers => {
                format!("{line:>width$} ")
            }
            _ => " ".repeat(width + 1),
        }
    }

    /// Only a function's name may be shortened: the one after a mnemonic, or before a place.
    fn shortened(&self, row: usize, room: usize) -> String {
        let content = self.content(row);
        match self.annotation.rows[row] {
            Row::Scope { .. } => {
                if let Some(end) = content.rfind(", in") {
                    let (name, place) = content.split_at(end);
                    return shorten(name, room.saturating_sub(place.len())).into_owned() + place;
                }
            }
            Row::Instruction(index) if self.annotation.instructions[index].target.is_some() => {
                if let Some((_, rest)) = content.split_once(' ') {
                    let (start, name) = content.split_at(content.len() - rest.trim_start().len());
                    return format!("{start}{}", shorten(name, room.saturating_sub(start.len())));
                }
            }
            _ => {}
        }
        content
    }
}
