//! The terminal browser behind `report`, `annotate` and `top`.
//!
//! A command opens the [`Screen`], makes a [`Subject`] of the samples, and runs a [`Browser`] on
//! both. The browser is a stack of pages (a table, a flame graph, a function's code) over one
//! shared state, with at most one popup on top. Every figure comes from `views`. This crate knows
//! no flags, and sees live samples only through a [`LiveSource`].

mod code_page;
mod code_text;
mod cursor;
mod flame_page;
mod live;
mod outline;
mod page;
mod paint;
mod popup;
mod reshape;
mod screen;
mod state;
mod subject;
mod table_page;
mod table_text;

use std::io;

use annotate::Routine;
use base::Diagnostic;
use base::text::printable;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Frame, Line};
use views::annotation::Sampled;
use views::explore::Time;

use crate::code_page::CodePage;
pub use crate::code_page::MISSING_SOURCES_NAMED;
pub use crate::live::LiveSource;
pub use crate::page::Ending;
use crate::page::{Change, Page, Reaction};
pub use crate::paint::has_colour;
use crate::popup::{Choice, Popup, Response};
use crate::screen::Input;
pub use crate::screen::{Screen, is_available, is_in_background};
use crate::state::BrowserState;
pub use crate::subject::{CodeStyle, Subject};
use crate::table_page::TablePage;

const WALL_HELP: &str = "
W       time on a CPU, waiting, or both
I       hide the threads that only wait for work";

const LIVE_HELP: &str = "
z       fade, or start from zero f       freeze, or go on
K       hide the kernel          U       hide user space";

pub struct Browser<'a> {
    screen: &'a mut Screen,
    state: BrowserState,
    live: Option<&'a mut dyn LiveSource>,
    /// Never empty. Only the last is kept up to date.
    pages: Vec<OpenPage>,
    popup: Option<Popup>,
    /// Shown in place of the status line until the next key.
    message: Option<String>,
    /// The command is `annotate`, so `q` in a function ends it.
    starts_with_code: bool,
}

struct OpenPage {
    page: Box<dyn Page>,
    is_stale: bool,
}

impl<'a> Browser<'a> {
    pub fn new(screen: &'a mut Screen, subject: Subject) -> Browser<'a> {
        let mut browser = Browser {
            screen,
            state: BrowserState::new(subject),
            live: None,
            pages: Vec::new(),
            popup: None,
            message: None,
            starts_with_code: false,
        };
        browser.open(Box::new(TablePage::new(&browser.state)));
        browser
    }

    pub fn fed_by(mut self, live: &'a mut dyn LiveSource) -> Browser<'a> {
        self.live = Some(live);
        self
    }

    /// Starts in a function, or with several, in a menu of them. Fails if the only one has no code
    /// to show.
    pub fn starting_in(mut self, functions: Vec<Sampled>) -> anyhow::Result<Browser<'a>> {
        self.starts_with_code = true;
        match &functions[..] {
            [] => {}
            [only] => {
                self.announce_reading()?;
                self.open_code(&only.routine)?;
            }
            _ => self.popup = Some(function_menu(functions)),
        }
        Ok(self)
    }

    /// Like `a` on the first row.
    pub fn starting_in_hottest(mut self) -> anyhow::Result<Browser<'a>> {
        self.starts_with_code = true;
        let reaction = self.press(KeyCode::Char('a'));
        self.react(reaction)?;
        Ok(self)
    }

    /// Gives the subject back as the user left it.
    pub fn run(mut self) -> anyhow::Result<(Ending, Subject)> {
        loop {
            if !self.screen.has_pending_input() {
                self.draw()?;
            }

            let deadline = self.live.as_ref().and_then(|live| live.due());
            let reaction = match self.screen.input(deadline)? {
                Input::Interrupt => Reaction::End(Ending::Quit),
                Input::Key(key) => self.press(key),
                Input::Nothing => Reaction::Done,
            };
            if let Some(ending) = self.react(reaction)? {
                return Ok((ending, self.state.subject));
            }

            if let Some(live) = &mut self.live
                && live.is_due()
            {
                live.refresh(&mut self.state.subject)?;
                self.state.rebuild();
                self.update_pages(Change::Meanwhile);
            }
        }
    }

    fn open(&mut self, page: Box<dyn Page>) {
        self.pages.push(OpenPage {
            page,
            is_stale: false,
        });
    }

    fn top_page(&self) -> Option<&dyn Page> {
        Some(&*self.pages.last()?.page)
    }

    fn update_pages(&mut self, change: Change) {
        for open in &mut self.pages {
            open.is_stale = true;
        }
        self.update_top_page(change);
    }

    fn update_top_page(&mut self, change: Change) {
        if let Some(top) = self.pages.last_mut()
            && top.is_stale
        {
            top.page.update(&self.state, change);
            top.is_stale = false;
        }
    }

    /// A key goes to the popup if there is one, else to the page.
    fn press(&mut self, key: KeyCode) -> Reaction {
        self.message = None;
        let Some(popup) = &mut self.popup else {
            return self.press_on_page(key);
        };
        let Response::Closes(choice) = popup.press(key) else {
            return Reaction::Done;
        };

        self.popup = None;
        match choice {
            None => Reaction::Done,
            Some(Choice::Key(key)) => self.press_on_page(key),
            Some(Choice::Annotate(routine)) => Reaction::Annotate(routine),
            Some(Choice::Recording(path)) => Reaction::End(Ending::Switch(path)),
            Some(Choice::Answer(key, text)) => match self.pages.last_mut() {
                Some(top) => top.page.answer(&mut self.state, key, &text),
                None => Reaction::End(Ending::Quit),
            },
        }
    }

    fn press_on_page(&mut self, key: KeyCode) -> Reaction {
        let is_report = self.live.is_none() && !self.starts_with_code;
        if key == KeyCode::Char('s') && self.pages.len() == 1 && !is_report {
            return Reaction::say("Only report switches to another recording");
        }
        if key == KeyCode::Char('q') && self.starts_with_code {
            return Reaction::End(Ending::Quit);
        }
        let Some(top) = self.pages.last_mut() else {
            return Reaction::End(Ending::Quit);
        };
        match top.page.press(&mut self.state, key) {
            Reaction::Unknown => self.press_common(key),
            reaction => reaction,
        }
    }

    /// The keys that mean the same on every page.
    fn press_common(&mut self, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let has_states = self.has_states();
        let idle = &self.state.subject.gathered.idle_threads;
        let zoom = &mut self.state.subject.zoom;
        match (key, &mut self.live) {
            (Char('q' | 'Q'), _) => Reaction::End(Ending::Quit),
            (Char('h' | '?') | F(1), _) => Reaction::Show(Popup::text("Keys", self.help())),
            (Char('u' | 'D'), _) => {
                Reaction::Show(Popup::text("Missing names, and notes", self.notes()))
            }
            (Char('i'), _) => Reaction::Show(Popup::text("Header", self.state.header())),
            (Tab | BackTab, _) if self.state.tables.len() < 2 => {
                Reaction::say("No other event has samples")
            }
            (Tab | BackTab, _) => {
                self.state.next_event(key == BackTab);
                self.update_pages(Change::ByKey);
                Reaction::Done
            }
            (Char('W' | 'I'), _) if !has_states => {
                Reaction::say("No waiting time: it needs --wall")
            }
            (Char('W'), _) => {
                zoom.time = match zoom.time {
                    Time::All => Time::Running,
                    Time::Running => Time::Waiting,
                    Time::Waiting => Time::All,
                };
                Reaction::Changed
            }
            (Char('I'), _) if idle.is_empty() => Reaction::say("No idle threads stand out"),
            (Char('I'), _) => {
                if zoom.hidden_threads.is_empty() {
                    zoom.hidden_threads.clone_from(idle);
                } else {
                    zoom.hidden_threads.clear();
                }
                Reaction::Changed
            }
            (Char('z'), Some(live)) => {
                live.toggle_zeroing();
                Reaction::Done
            }
            (Char('f'), Some(live)) => {
                live.toggle_frozen();
                Reaction::Done
            }
            (Char('K'), Some(_)) => {
                zoom.hides_kernel = !zoom.hides_kernel;
                Reaction::Changed
            }
            (Char('U'), Some(_)) => {
                zoom.hides_user = !zoom.hides_user;
                Reaction::Changed
            }
            _ => Reaction::say("h lists the keys"),
        }
    }

    fn react(&mut self, reaction: Reaction) -> io::Result<Option<Ending>> {
        match reaction {
            Reaction::Done | Reaction::Unknown => {}
            Reaction::Changed => {
                self.state.rebuild();
                self.update_pages(Change::ByKey);
            }
            Reaction::Say(message) => self.message = Some(message),
            Reaction::Show(popup) => self.popup = Some(popup),
            Reaction::Open(page) => self.open(page),
            Reaction::Annotate(routine) => {
                self.announce_reading()?;
                if let Err(error) = self.open_code(&routine) {
                    self.popup = Some(Popup::text("No code", error.to_string()));
                }
            }
            Reaction::Back => {
                self.pages.pop();
                self.update_top_page(Change::Meanwhile);
            }
            Reaction::End(ending) => return Ok(Some(ending)),
        }
        Ok(None)
    }

    /// Finding a function's code can take seconds.
    fn announce_reading(&mut self) -> io::Result<()> {
        self.message = Some("Reading the code…".into());
        self.draw()?;
        self.message = None;
        Ok(())
    }

    fn open_code(&mut self, routine: &Routine) -> Result<(), annotate::Error> {
        // A page of code under this one has to follow what this one does to the style.
        for open in self.pages.iter_mut().skip(1) {
            open.is_stale = true;
        }
        self.open(Box::new(CodePage::new(&self.state, routine)?));
        Ok(())
    }

    fn has_states(&self) -> bool {
        profile::wall::has_states(&self.state.session().header)
    }

    fn help(&self) -> String {
        let mut help = self.top_page().map_or("", Page::help).to_owned();
        if self.has_states() {
            help.push_str(WALL_HELP);
        }
        if self.live.is_some() {
            help.push_str(LIVE_HELP);
        }
        help
    }

    /// Why names are missing, and whatever else a command would have printed on standard error.
    fn notes(&self) -> String {
        let mut notes = self.top_page().map(Page::notes).unwrap_or_default();
        if self.state.unnamed_percent() == 0.0 {
            notes.push(Diagnostic::note("every sample has a name"));
        }
        let symbolizer = &self.state.session().symbolizer;
        notes.extend(symbolizer.diagnostics(&self.state.usage, false));
        if let Some(live) = &self.live {
            notes.extend(live.diagnostics());
        }
        notes.extend_from_slice(&self.state.subject.notes);

        let paragraphs: Vec<String> = notes.iter().map(paragraph).collect();
        paragraphs.join("\n\n")
    }

    fn status(&self) -> String {
        let subject = &self.state.subject;
        let mut parts = Vec::new();
        if subject.is_partial {
            parts.push("INCOMPLETE (u)".into());
        }
        if let Some(live) = &self.live {
            parts.push(live.status());
        }
        if subject.lost > 0 {
            parts.push(format!("lost: {}", subject.lost));
        }

        let zoom = &subject.zoom;
        if let Some(task) = &zoom.task {
            parts.push(task.to_string());
        }
        if let Some(object) = &zoom.object {
            parts.push(format!("in {object}"));
        }
        if let Some(part) = &zoom.symbol_part {
            parts.push(format!("names with \"{part}\""));
        }
        match zoom.time {
            Time::All if self.has_states() => parts.push("CPU and waiting (W)".into()),
            Time::All => {}
            Time::Running => parts.push("only CPU (W)".into()),
            Time::Waiting => parts.push("only waiting (W)".into()),
        }
        match subject.gathered.idle_threads.len() {
            0 => {}
            idle if zoom.hidden_threads.is_empty() => parts.push(format!("{idle} idle shown (I)")),
            idle => parts.push(format!("{idle} idle hidden (I)")),
        }
        parts.extend(reshape::status(&zoom.reshaping));
        if zoom.hides_kernel {
            parts.push("no kernel (K)".into());
        }
        if zoom.hides_user {
            parts.push("no user (U)".into());
        }

        parts.extend(self.top_page().and_then(|page| page.status(&self.state)));
        parts.join(" · ")
    }

    fn draw(&mut self) -> io::Result<()> {
        let status = self.message.clone().unwrap_or_else(|| self.status());
        let mut opening = &self.state.subject.gathered.split[..];
        if self.pages.len() > 1 {
            opening = &[];
        }
        let Some(top) = self.pages.last_mut() else {
            return Ok(());
        };
        self.screen.draw(|frame| {
            draw_page(frame, &mut *top.page, &self.state, opening, &status);
            if let Some(popup) = &mut self.popup {
                popup.draw(frame);
            }
        })
    }
}

fn function_menu(functions: Vec<Sampled>) -> Popup {
    let mut items = Vec::new();
    for Sampled { name, routine, .. } in functions {
        let object = printable(routine.object.short_name());
        let label = format!("{name}  {object} at {:#x}", routine.start.0);
        items.push((label, Choice::Annotate(routine)));
    }
    Popup::menu("Which function?", items)
}

fn paragraph(note: &Diagnostic) -> String {
    let message = printable(note.message.as_bytes());
    match &note.remedy {
        Some(remedy) => format!("{message}\n  → {}", printable(remedy.as_bytes())),
        None => message.into_owned(),
    }
}

/// `opening` is a table that stands above the page, on at most a quarter of the screen.
fn draw_page(
    frame: &mut Frame,
    page: &mut dyn Page,
    state: &BrowserState,
    opening: &[String],
    status: &str,
) {
    let area = frame.area();
    let width = usize::from(area.width);
    let body_height = usize::from(area.height).saturating_sub(2);

    let mut lines = vec![paint::bar(&page.title(state, width), width)];
    let opening = &opening[..opening.len().min(body_height.div_ceil(4))];
    for (index, text) in opening.iter().enumerate() {
        let line = Line::from(paint::fit(text, width));
        lines.push(if index == 0 {
            line.style(paint::heading())
        } else {
            line
        });
    }
    lines.extend(page.lines(state, width, body_height - opening.len()));
    lines.resize(1 + body_height, Line::default());

    let hints = format!(" {:.1}% unnamed (u) · help (h)", state.unnamed_percent());
    let status = paint::fit(status, width.saturating_sub(paint::columns(&hints))) + &hints;
    lines.push(paint::bar(&status, width));

    for (line, row) in lines.into_iter().zip(area.rows()) {
        frame.render_widget(line, row);
    }
}
