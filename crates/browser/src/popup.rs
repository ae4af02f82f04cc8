//! Boxes over a page: something to read, a menu, or a question.

use std::path::PathBuf;

use annotate::Routine;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Frame, Line, Rect};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};

use crate::cursor::Cursor;
use crate::paint;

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
    Text(Text),
    Menu(Menu),
    Question(Question),
}

/// What becomes of a popup after a key.
pub enum Response {
    Stays,
    Closes(Option<Choice>),
}

/// The space that a popup's content may take.
#[derive(Clone, Copy)]
struct Room {
    least_width: usize,
    width: usize,
    height: usize,
}

/// A popup's content, laid out.
struct Body {
    lines: Vec<Line<'static>>,
    width: usize,
    /// For the lower border.
    hint: &'static str,
}

impl Popup {
    pub fn text(title: &str, text: String) -> Popup {
        Popup::new(
            title,
            Content::Text(Text {
                text,
                top: 0,
                height: 1,
            }),
        )
    }

    /// Each item is a label, and what choosing it means.
    pub fn menu(title: &str, items: Vec<(String, Choice)>) -> Popup {
        let cursor = Cursor::default();
        Popup::new(title, Content::Menu(Menu { items, cursor }))
    }

    pub fn question(title: &str, key: char) -> Popup {
        let typed = String::new();
        Popup::new(title, Content::Question(Question { key, typed }))
    }

    fn new(title: &str, content: Content) -> Popup {
        Popup {
            title: title.into(),
            content,
        }
    }

    pub fn press(&mut self, key: KeyCode) -> Response {
        if key == KeyCode::Esc {
            return Response::Closes(None);
        }
        match &mut self.content {
            Content::Text(text) => text.press(key),
            Content::Menu(menu) => menu.press(key),
            Content::Question(question) => question.press(key),
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let screen = frame.area();
        let outer_width = usize::from(screen.width).min(WIDEST);
        let room = Room {
            least_width: paint::columns(&self.title).max(30),
            width: outer_width.saturating_sub(FRAME_WIDTH).max(1),
            height: usize::from(screen.height).saturating_sub(2),
        };
        let body = match &mut self.content {
            Content::Text(text) => text.body(room),
            Content::Menu(menu) => menu.body(room),
            Content::Question(question) => question.body(room),
        };

        let width = (body.width + FRAME_WIDTH) as u16;
        let height = body.lines.len() as u16 + 2;
        let left = screen.width.saturating_sub(width) / 2;
        let top = screen.height.saturating_sub(height) / 2;
        let area = Rect::new(left, top, width, height).intersection(screen);
        let block = Block::bordered()
            .padding(Padding::horizontal(1))
            .title(Line::styled(format!(" {} ", self.title), paint::heading()))
            .title_bottom(Line::styled(body.hint, paint::faint()).right_aligned());
        frame.render_widget(Clear, area);
        frame.render_widget(Paragraph::new(body.lines).block(block), area);
    }
}

impl Room {
    fn width_for<'a>(self, lines: impl Iterator<Item = &'a String>) -> usize {
        let widest = lines
            .map(|line| paint::columns(line))
            .fold(self.least_width, usize::max);
        // A strip of the page beside the box would only distract.
        if widest + 2 * FRAME_WIDTH > self.width {
            self.width
        } else {
            widest
        }
    }
}

struct Text {
    text: String,
    /// The first line in sight.
    top: usize,
    height: usize,
}

impl Text {
    fn press(&mut self, key: KeyCode) -> Response {
        match key {
            KeyCode::Up => self.top = self.top.saturating_sub(1),
            KeyCode::Down => self.top += 1,
            KeyCode::PageUp => self.top = self.top.saturating_sub(self.height),
            KeyCode::PageDown | KeyCode::Char(' ') => self.top += self.height,
            _ => return Response::Closes(None),
        }
        Response::Stays
    }

    fn body(&mut self, room: Room) -> Body {
        let mut all = Vec::new();
        for line in self.text.lines() {
            all.extend(paint::wrap(line, room.width));
        }
        self.top = self.top.min(all.len().saturating_sub(room.height));
        self.height = room.height;

        let has_more = all.len() > self.top + room.height;
        let width = room.width_for(all.iter());
        let in_sight = all.into_iter().skip(self.top).take(room.height);
        Body {
            lines: in_sight.map(Line::from).collect(),
            width,
            hint: if has_more {
                " ↓ for more "
            } else {
                " any key closes "
            },
        }
    }
}

struct Menu {
    items: Vec<(String, Choice)>,
    cursor: Cursor,
}

impl Menu {
    fn press(&mut self, key: KeyCode) -> Response {
        match key {
            KeyCode::Left | KeyCode::Char('q') => Response::Closes(None),
            KeyCode::Enter | KeyCode::Right => {
                let item = self.items.get(self.cursor.at);
                Response::Closes(item.map(|(_, choice)| choice.clone()))
            }
            _ if self.offers(key) => Response::Closes(Some(Choice::Key(key))),
            _ => {
                self.cursor.follow(key, self.items.len());
                Response::Stays
            }
        }
    }

    fn offers(&self, key: KeyCode) -> bool {
        self.items
            .iter()
            .any(|(_, choice)| matches!(choice, Choice::Key(own) if *own == key))
    }

    fn body(&mut self, room: Room) -> Body {
        let width = room.width_for(self.items.iter().map(|(label, _)| label));
        let mut lines = Vec::new();
        for index in self.cursor.window(self.items.len(), room.height) {
            let (label, _) = &self.items[index];
            let mut line = Line::from(paint::fit(label, width));
            if index == self.cursor.at {
                line = paint::selected(line, width);
            }
            lines.push(line);
        }
        Body {
            lines,
            width,
            hint: " Enter chooses, Esc closes ",
        }
    }
}

struct Question {
    /// The key that asked.
    key: char,
    typed: String,
}

impl Question {
    fn press(&mut self, key: KeyCode) -> Response {
        match key {
            KeyCode::Enter => {
                let answer = Choice::Answer(self.key, self.typed.trim().into());
                return Response::Closes(Some(answer));
            }
            KeyCode::Char(character) if !character.is_control() => self.typed.push(character),
            KeyCode::Backspace => _ = self.typed.pop(),
            _ => {}
        }
        Response::Stays
    }

    fn body(&self, room: Room) -> Body {
        let width = room.least_width.max(50).min(room.width);
        let scrolled_off = (self.typed.chars().count() + 1).saturating_sub(width);
        let tail: String = self.typed.chars().skip(scrolled_off).collect();
        Body {
            lines: vec![Line::from(tail + "▏")],
            width,
            hint: " Enter accepts, Esc cancels ",
        }
    }
}
