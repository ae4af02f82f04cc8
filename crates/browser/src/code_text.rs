//! The lines of an annotation: figures, the arrow of a jump, a label, and the code.

use annotate::{Annotation, Flow, Frame, Instruction, Row};
use ratatui::prelude::{Line, Span, Style};
use views::annotation::Figure;

use super::code_page::{CodeStyle, Heat};
use super::paint;

pub struct CodeText<'a> {
    annotation: &'a Annotation,
    heat: &'a [Heat],
    style: &'a CodeStyle,
    /// The rows of a jump and of its target.
    arrow: Option<(usize, usize)>,
    label_width: usize,
    encoding_width: usize,
}

fn place(frame: &Frame) -> String {
    let file = frame
        .file
        .as_deref()
        .map_or("??", views::frame_text::base_name);
    frame
        .line
        .map_or(file.into(), |line| format!("{file}:{line}"))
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
            arrow: target.map(|target| (row, target)),
            ..self
        }
    }

    fn label(&self, instruction: &Instruction) -> String {
        format!(
            "{:x}",
            if self.style.addresses {
                instruction.address.0
            } else {
                instruction.offset
            }
        )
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
            Row::Scope { place: inner, call } => {
                let function = inner.function.as_deref().unwrap_or("??");
                match call {
                    Some(call) => format!("{function}, inlined at {}", place(call)),
                    None => format!(
                        "{function}, in {}",
                        place(&Frame {
                            line: None,
                            ..inner.clone()
                        })
                    ),
                }
            }
            Row::Source {
                text: Some(text), ..
            } => text.clone(),
            Row::Source {
                file,
                line,
                text: None,
            } => place(&Frame {
                function: None,
                file: Some(file.clone()),
                line: Some(*line),
            }),
            Row::Instruction(index) => {
                let it = &self.annotation.instructions[*index];
                let named = it.target.as_ref().and_then(|target| target.name.clone());
                let target = it
                    .jumps_to()
                    .map(|target| self.label(&self.annotation.instructions[target]))
                    .or(named);
                let text = target.map_or_else(
                    || it.to_string(),
                    |to| format!("{:6} {}{to}", it.mnemonic, it.operands),
                );
                let encoding = if self.style.encoding {
                    self.annotation.encoding(it)
                } else {
                    String::new()
                };
                paint::fit(&encoding, self.encoding_width) + &text.replace("        # ", "  # ")
            }
        }
    }

    fn gutter(&self, row: usize) -> &'static str {
        let Some((from, to)) = self.arrow else {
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
        let (mut line, mut hottest, figure_width) = (Line::default(), 0.0f64, self.figure_width());
        let index = if let Row::Instruction(index) = self.annotation.rows[row] {
            Some(index)
        } else {
            None
        };
        for heat in self.heat {
            let count = index
                .map(|index| heat.by_instruction[index])
                .unwrap_or_default();
            let share = self
                .style
                .percent_type
                .percent(count, heat.function, heat.recording);
            let figure = match self.style.figure {
                _ if count.samples == 0 => String::new(),
                Figure::Percent => format!("{share:.2}"),
                Figure::Samples => count.samples.to_string(),
                Figure::Period => count.period.to_string(),
            };
            line.push_span(Span::styled(
                format!("{figure:>figure_width$} "),
                paint::heat(share),
            ));
            hottest = hottest.max(share);
        }
        line.push_span("│");
        line.push_span(Span::styled(self.gutter(row), paint::accent()));
        let (label, mark, style) = match (&self.annotation.rows[row], index) {
            (_, Some(index)) => {
                let it = &self.annotation.instructions[index];
                let mark = match (it.jumps_to(), it.flow) {
                    (Some(target), _) if target > index => ": ↓ ",
                    (Some(_), _) => ": ↑ ",
                    (_, Flow::Call | Flow::Jump) => ": → ",
                    (_, Flow::Return) => ": ← ",
                    _ => ":   ",
                };
                let is_labelled = it.is_jump_target || self.style.addresses;
                let label = if is_labelled {
                    self.label(it)
                } else {
                    String::new()
                };
                (
                    label,
                    if is_labelled {
                        mark.into()
                    } else {
                        mark.replace(':', " ")
                    },
                    paint::heat(hottest),
                )
            }
            (
                Row::Source {
                    line,
                    text: Some(_),
                    ..
                },
                _,
            ) if self.style.line_numbers => (line.to_string(), " ".into(), paint::source()),
            (Row::Source { .. }, _) => (String::new(), " ".into(), paint::source()),
            _ => (String::new(), " ".into(), paint::faint().italic()),
        };
        let margin_style = if index.is_some() { Style::new() } else { style };
        line.push_span(Span::styled(
            format!("{label:>0$}{mark}", self.label_width),
            margin_style,
        ));
        let content: String = self.content(row).chars().skip(sideways).collect();
        let has_names = !matches!(self.annotation.rows[row], Row::Source { .. }) && sideways == 0;
        let room = width.saturating_sub(line.width());
        // Only the name after a mnemonic, or before a place, may be shortened.
        let text = match (
            has_names,
            index,
            content.rsplit_once(", in"),
            content.find(' '),
        ) {
            (true, None, Some((name, rest)), _) => {
                format!(
                    "{}, in{rest}",
                    views::explore::shorten(name, room.saturating_sub(rest.len() + 4))
                )
            }
            (true, Some(index), _, Some(at))
                if self.annotation.instructions[index].target.is_some() =>
            {
                let name = content[at..].trim_start();
                let start = &content[..content.len() - name.len()];
                format!(
                    "{start}{}",
                    views::explore::shorten(name, room.saturating_sub(start.len()))
                )
            }
            _ => content,
        };
        line.push_span(Span::styled(paint::fit(&text, room), style));
        line
    }
}
