//! A place in a list that is longer than the screen.

use std::ops::Range;

use ratatui::crossterm::event::KeyCode;

#[derive(Default)]
pub struct Cursor {
    pub at: usize,
    top: usize,
    height: usize,
    wants_middle: bool,
}

impl Cursor {
    /// Says whether the key is one that moves it.
    pub fn follow(&mut self, key: KeyCode, len: usize) -> bool {
        let page = self.height.max(1);
        (self.at, self.top) = match key {
            KeyCode::Up => (self.at.saturating_sub(1), self.top),
            KeyCode::Down => (self.at + 1, self.top),
            KeyCode::PageUp => (self.at.saturating_sub(page), self.top.saturating_sub(page)),
            KeyCode::PageDown | KeyCode::Char(' ') => (self.at + page, self.top + page),
            KeyCode::Home => (0, 0),
            KeyCode::End => (len, len),
            _ => return false,
        };
        self.at = self.at.min(len.saturating_sub(1));
        true
    }

    /// Brings the line to the middle of the screen, unless it is in sight.
    pub fn jump(&mut self, to: usize) {
        (self.at, self.wants_middle) = (to, !(self.top..self.top + self.height).contains(&to));
    }

    /// The lines in sight.
    pub fn window(&mut self, len: usize, height: usize) -> Range<usize> {
        (self.height, self.at) = (height, self.at.min(len.saturating_sub(1)));
        if std::mem::take(&mut self.wants_middle) {
            self.top = self.at.saturating_sub(height / 2);
        }
        self.top = self
            .top
            .max((self.at + 1).saturating_sub(height))
            .min(self.at)
            .min(len.saturating_sub(height));
        self.top..len.min(self.top + height)
    }
}
