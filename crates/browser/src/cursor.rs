//! A place in a list that is longer than the screen.

use std::ops::Range;

use ratatui::crossterm::event::KeyCode;

#[derive(Default)]
pub struct Cursor {
    pub at: usize,
    /// The first line in sight.
    top: usize,
    height: usize,
    wants_middle: bool,
}

impl Cursor {
    /// Moves in a list of `len` lines. Returns false for a key that is no movement.
    pub fn follow(&mut self, key: KeyCode, len: usize) -> bool {
        let page = self.height.max(1);
        match key {
            KeyCode::Up => self.at = self.at.saturating_sub(1),
            KeyCode::Down => self.at += 1,
            KeyCode::PageUp => {
                self.at = self.at.saturating_sub(page);
                self.top = self.top.saturating_sub(page);
            }
            KeyCode::PageDown | KeyCode::Char(' ') => {
                self.at += page;
                self.top += page;
            }
            KeyCode::Home => {
                self.at = 0;
                self.top = 0;
            }
            KeyCode::End => {
                self.at = len;
                self.top = len;
            }
            _ => return false,
        }
        self.at = self.at.min(len.saturating_sub(1));
        true
    }

    /// Brings the line to the middle of the screen, unless it is in sight.
    pub fn jump(&mut self, to: usize) {
        self.at = to;
        self.wants_middle = !(self.top..self.top + self.height).contains(&to);
    }

    /// The lines in sight.
    pub fn window(&mut self, len: usize, height: usize) -> Range<usize> {
        self.height = height;
        self.at = self.at.min(len.saturating_sub(1));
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
