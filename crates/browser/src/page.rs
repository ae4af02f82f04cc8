//! What the browser asks of a page, and what a page may ask in return.

use std::path::PathBuf;

use annotate::Routine;
use base::Diagnostic;
use profile::FrameId;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::Line;

use crate::popup::Popup;
use crate::state::BrowserState;

/// One screenful between the title and the status line.
///
/// The browser draws only its topmost page, and gives keys only to that. Before it does either,
/// it calls [`Page::update`] if the state has changed, so a page may keep what it derived from it.
pub trait Page {
    fn title(&self, state: &BrowserState, width: usize) -> String;

    /// The list of its keys.
    fn help(&self) -> &'static str;

    /// Its part of the status line.
    fn status(&self, state: &BrowserState) -> Option<String>;

    /// What `u` shows besides the recording's own notes.
    fn notes(&self) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn lines(&mut self, state: &BrowserState, width: usize, height: usize) -> Vec<Line<'static>>;

    fn press(&mut self, state: &mut BrowserState, key: KeyCode) -> Reaction;

    /// Takes what was typed in answer to the question that `key` asked.
    fn answer(&mut self, state: &mut BrowserState, key: char, text: &str) -> Reaction;

    fn update(&mut self, state: &BrowserState, change: Change);
}

/// Why the state is no longer the one that a page last saw.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// By the key that was just pressed.
    ByKey,
    /// By new samples, or while another page lay on top.
    Meanwhile,
}

/// What the browser is to do after a key.
pub enum Reaction {
    Done,
    /// The page has no use for the key.
    Unknown,
    /// The state has to be rebuilt.
    Changed,
    Say(String),
    Show(Popup),
    Open(Box<dyn Page>),
    Annotate(Routine),
    Back,
    End(Ending),
}

impl Reaction {
    pub fn say(message: &str) -> Reaction {
        Reaction::Say(message.into())
    }

    pub fn annotate(state: &BrowserState, frame: FrameId) -> Reaction {
        match state.routine(frame) {
            Some(routine) => Reaction::Annotate(routine),
            None => Reaction::say("This address lies in no known function; u says why"),
        }
    }
}

/// How the user left the browser.
pub enum Ending {
    Quit,
    /// The user wants this recording instead.
    Switch(PathBuf),
}
