//! Boxes over a page: something to read, a menu, or a question.

use std::path::PathBuf;

use annotate::Routine;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Frame, Line, Rect};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};

use super::cursor::Cursor;
use super::paint;

/// The border and the padding.
const FRAME_WIDTH: usize = 4;
const WIDEST: usize = 110;

#[derive(Clone)]
pub enum Choice {
    /// The same as pressing it.
    Key(KeyCode),
    Annotate(Routine),
    Recording(PathBuf),
    /// What was typed in answer to the question that this key asked.
    Answer(char, String),
}

pub struct Popup {
    title: String,
    content: Content,
}

enum Content {
    Text {
        text: String,
        top: usize,
        page: usize,
    },
    Menu {
        items: Vec<(String, Choice)>,
        cursor: Cursor,
    },
    Question {
        key: char,
        typed: String,
    },
}

pub enum Verdict {
    Stays,
    Closes(Option<Choice>),
}

impl Popup {
    pub fn text(title: &str, text: String) -> Popup {
        Popup {
            title: title.into(),
            content: Content::Text {
                text,
                top: 0,
                page: 1,
            },
        }
    }

    pub fn menu(title: &str, items: Vec<(String, Choice)>) -> Popup {
        Popup {
            title: title.into(),
            content: Content::Menu {
                items,
                cursor: Cursor::default(),
            },
        }
    }

    pub fn question(title: &str, key: char) -> Popup {
        Popup {
            title: title.into(),
            content: Content::Question {
                key,
                typed: String::new(),
            },
        }
    }

    pub fn press(&mut self, key: KeyCode) -> Verdict {
        use KeyCode::*;
        match (&mut self.content, key) {
            (Content::Text { top, .. }, Up) => *top = top.saturating_sub(1),
            (Content::Text { top, .. }, Down) => *top += 1,
            (Content::Text { top, page, .. }, PageUp) => *top = top.saturating_sub(*page),
            (Content::Text { top, page, .. }, PageDown | Char(' ')) => *top += *page,
            (Content::Text { .. }, _) | (Content::Menu { .. }, Left | Char('q')) | (_, Esc) => {
                return Verdict::Closes(None);
            }
            (Content::Menu { items, cursor }, Enter | Right) => {
                return Verdict::Closes(items.get(cursor.at).map(|(_, choice)| choice.clone()));
            }
            (Content::Menu { items, .. }, _)
                if items
                    .iter()
                    .any(|it| matches!(it.1, Choice::Key(own) if own == key)) =>
            {
                return Verdict::Closes(Some(Choice::Key(key)));
            }
            (Content::Menu { items, cursor }, _) => _ = cursor.follow(key, items.len()),
            (Content::Question { key, typed }, Enter) => {
                return Verdict::Closes(Some(Choice::Answer(*key, typed.trim().into())));
            }
            (Content::Question { typed, .. }, Char(character)) if !character.is_control() => {
                typed.push(character)
            }
            (Content::Question { typed, .. }, Backspace) => _ = typed.pop(),
            (Content::Question { .. }, _) => {}
        }
        Verdict::Stays
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let screen = frame.area();
        let room = usize::from(screen.width)
            .min(WIDEST)
            .saturating_sub(FRAME_WIDTH)
            .max(1);
        let (height, least) = (
            usize::from(screen.height).saturating_sub(2),
            paint::columns(&self.title).max(30),
        );
        let widest = |lines: &mut dyn Iterator<Item = &String>| {
            let widest = lines
                .map(|line| paint::columns(line))
                .fold(least, usize::max);
            // A strip of the page beside the box would only distract.
            if widest + 2 * FRAME_WIDTH > room {
                room
            } else {
                widest
            }
        };
        let (lines, width, hint): (Vec<Line>, _, _) = match &mut self.content {
            Content::Text { text, top, page } => {
                let all: Vec<String> = text
                    .lines()
                    .flat_map(|line| paint::wrap(line, room))
                    .collect();
                (*top, *page) = ((*top).min(all.len().saturating_sub(height)), height);
                let hint = if all.len() > *top + height {
                    " ↓ for more "
                } else {
                    " any key closes "
                };
                let width = widest(&mut all.iter());
                (
                    all.into_iter()
                        .skip(*top)
                        .take(height)
                        .map(Line::from)
                        .collect(),
                    width,
                    hint,
                )
            }
            Content::Menu { items, cursor } => {
                let width = widest(&mut items.iter().map(|(label, _)| label));
                let window = cursor.window(items.len(), height);
                let line = |index: usize| {
                    let line = Line::from(paint::fit(&items[index].0, width));
                    if index == cursor.at {
                        paint::selected(line, width)
                    } else {
                        line
                    }
                };
                (
                    window.map(line).collect(),
                    width,
                    " Enter chooses, Esc closes ",
                )
            }
            Content::Question { typed, .. } => {
                let width = least.max(50).min(room);
                let tail: String = typed
                    .chars()
                    .skip((typed.chars().count() + 1).saturating_sub(width))
                    .collect();
                (
                    vec![Line::from(tail + "▏")],
                    width,
                    " Enter accepts, Esc cancels ",
                )
            }
        };
        let (width, height) = ((width + FRAME_WIDTH) as u16, lines.len() as u16 + 2);
        let (x, y) = (
            screen.width.saturating_sub(width) / 2,
            screen.height.saturating_sub(height) / 2,
        );
        let area = Rect::new(x, y, width, height).intersection(screen);
        let block = Block::bordered()
            .padding(Padding::horizontal(1))
            .title(Line::styled(format!(" {} ", self.title), paint::heading()))
            .title_bottom(Line::styled(hint, paint::faint()).right_aligned());
        frame.render_widget(Clear, area);
        frame.render_widget(Paragraph::new(lines).block(block), area);
    }
}
