//! The terminal browser: a stack of pages over one [`Scene`], with a popup on top.

mod code_page;
mod code_text;
mod cursor;
mod flame_page;
mod live;
mod outline;
mod paint;
mod popup;
mod scene;
mod screen;
mod table_page;
mod table_text;

use std::path::PathBuf;

use annotate::Routine;
use base::Diagnostic;
use base::text::printable;
use code_page::CodePage;
pub use code_page::{CodeStyle, MISSING_SOURCES_NAMED};
pub use live::LiveSource;
pub use paint::has_colour;
use popup::{Choice, Popup, Verdict};
use profile::FrameId;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Frame, Line};
use scene::Scene;
pub use scene::Subject;
use screen::Input;
pub use screen::{Screen, is_available, is_in_background};
use table_page::TablePage;
use views::annotation::Sampled;

const LIVE_HELP: &str = "
z       fade, or start from zero f       freeze, or go on
K       hide the kernel          U       hide user space";

trait Page {
    fn title(&self, scene: &Scene, width: usize) -> String;

    fn help(&self) -> &'static str;

    /// Its part of the status line.
    fn status(&self, scene: &Scene) -> Option<String>;

    fn notes(&self) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn lines(&mut self, scene: &Scene, width: usize, height: usize) -> Vec<Line<'static>>;

    fn press(&mut self, scene: &mut Scene, key: KeyCode) -> Reaction;

    /// Takes what was typed in answer to the question that `key` asked.
    fn answer(&mut self, scene: &mut Scene, key: char, text: &str) -> Reaction;

    /// The scene has changed, by new samples (`is_refresh`) or by the user's doing.
    fn update(&mut self, scene: &Scene, is_refresh: bool);
}

enum Reaction {
    Done,
    /// The page has no use for the key.
    Unknown,
    /// The scene has to be rebuilt.
    Changed,
    Say(String),
    Show(Popup),
    Open(Box<dyn Page>),
    Annotate(Routine),
    Back,
    End(Ending),
}

impl Reaction {
    fn say(message: &str) -> Reaction {
        Reaction::Say(message.into())
    }

    fn annotate(scene: &Scene, frame: FrameId) -> Reaction {
        let unnamed = || Reaction::say("This address lies in no known function; u says why");
        scene
            .routine(frame)
            .map_or_else(unnamed, Reaction::Annotate)
    }
}

pub enum Ending {
    Quit,
    /// The user wants this recording instead.
    Switch(PathBuf),
}

pub struct Browser<'a> {
    screen: &'a mut Screen,
    scene: Scene,
    feed: Option<&'a mut dyn LiveSource>,
    /// Never empty. Only the last is kept up to date.
    pages: Vec<(Box<dyn Page>, Freshness)>,
    popup: Option<Popup>,
    message: Option<String>,
    /// The command is `annotate`, so `q` in a function ends it.
    starts_with_code: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Freshness {
    Current,
    Stale,
}

impl<'a> Browser<'a> {
    pub fn new(screen: &'a mut Screen, subject: Subject) -> Browser<'a> {
        let scene = Scene::new(subject);
        let pages = vec![(
            Box::new(TablePage::new(&scene)) as Box<dyn Page>,
            Freshness::Current,
        )];
        Browser {
            screen,
            scene,
            feed: None,
            pages,
            popup: None,
            message: None,
            starts_with_code: false,
        }
    }

    pub fn fed_by(self, feed: &'a mut dyn LiveSource) -> Browser<'a> {
        Browser {
            feed: Some(feed),
            ..self
        }
    }

    /// Starts in a function, or with several, in a menu of them. Fails if the only one has no code to show.
    pub fn starting_in(mut self, functions: Vec<Sampled>) -> anyhow::Result<Browser<'a>> {
        self.starts_with_code = true;
        if let [only] = &functions[..] {
            self.annotate(&only.routine)??;
        } else if !functions.is_empty() {
            let item = |Sampled { name, routine, .. }| {
                let label = format!(
                    "{name}  {} at {:#x}",
                    printable(routine.object.short_name()),
                    routine.start.0
                );
                (label, Choice::Annotate(routine))
            };
            self.popup = Some(Popup::menu(
                "Which function?",
                functions.into_iter().map(item).collect(),
            ));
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

    pub fn run(mut self) -> anyhow::Result<(Ending, Subject)> {
        loop {
            if !self.screen.is_behind() {
                self.draw()?;
            }
            let reaction = match self
                .screen
                .input(self.feed.as_ref().and_then(|feed| feed.due()))?
            {
                Input::Interrupt => Reaction::End(Ending::Quit),
                Input::Key(key) => self.press(key),
                Input::Nothing => Reaction::Done,
            };
            if let Some(ending) = self.react(reaction)? {
                return Ok((ending, self.scene.subject));
            }
            if let Some(feed) = self.feed.as_mut().filter(|feed| feed.is_due()) {
                feed.refresh(&mut self.scene.subject)?;
                self.scene.rebuild();
                self.update_pages(true);
            }
        }
    }

    fn update_pages(&mut self, is_refresh: bool) {
        self.pages
            .iter_mut()
            .for_each(|(_, freshness)| *freshness = Freshness::Stale);
        self.update_top_page(is_refresh);
    }

    fn update_top_page(&mut self, is_refresh: bool) {
        if let Some((page, freshness @ Freshness::Stale)) = self.pages.last_mut() {
            page.update(&self.scene, is_refresh);
            *freshness = Freshness::Current;
        }
    }

    fn press(&mut self, mut key: KeyCode) -> Reaction {
        self.message = None;
        let Some((page, _)) = self.pages.last_mut() else {
            return Reaction::End(Ending::Quit);
        };
        if let Some(popup) = &mut self.popup {
            let Verdict::Closes(choice) = popup.press(key) else {
                return Reaction::Done;
            };
            self.popup = None;
            key = match choice {
                None => return Reaction::Done,
                Some(Choice::Key(key)) => key,
                Some(Choice::Annotate(routine)) => return Reaction::Annotate(routine),
                Some(Choice::Recording(path)) => return Reaction::End(Ending::Switch(path)),
                Some(Choice::Answer(key, text)) => return page.answer(&mut self.scene, key, &text),
            };
        }
        let is_first = self.pages.len() == 1;
        if key == KeyCode::Char('s') && is_first && (self.feed.is_some() || self.starts_with_code) {
            return Reaction::say("Only report switches to another recording");
        }
        if key == KeyCode::Char('q') && self.starts_with_code {
            return Reaction::End(Ending::Quit);
        }
        match self
            .pages
            .last_mut()
            .map(|(page, _)| page.press(&mut self.scene, key))
        {
            Some(Reaction::Unknown) | None => self.press_common(key),
            Some(reaction) => reaction,
        }
    }

    /// The keys that mean the same on every page.
    fn press_common(&mut self, key: KeyCode) -> Reaction {
        use KeyCode::*;
        match (key, &mut self.feed) {
            (Char('q' | 'Q'), _) => return Reaction::End(Ending::Quit),
            (Char('h' | '?') | F(1), feed) => {
                let own = self.pages.last().map_or("", |(page, _)| page.help());
                return Reaction::Show(Popup::text(
                    "Keys",
                    [own, if feed.is_some() { LIVE_HELP } else { "" }].concat(),
                ));
            }
            (Char('u' | 'D'), _) => {
                return Reaction::Show(Popup::text("Missing names, and notes", self.reasons()));
            }
            (Char('i'), _) => return Reaction::Show(Popup::text("Header", self.header())),
            (Tab | BackTab, _) if self.scene.next_event(key == BackTab) => self.update_pages(false),
            (Tab | BackTab, _) => return Reaction::say("No other event has samples"),
            (Char('z'), Some(feed)) => feed.toggle_zeroing(),
            (Char('f'), Some(feed)) => feed.toggle_frozen(),
            (Char(letter @ ('K' | 'U')), Some(_)) => {
                let zoom = &mut self.scene.subject.zoom;
                *(if letter == 'K' {
                    &mut zoom.hides_kernel
                } else {
                    &mut zoom.hides_user
                }) ^= true;
                return Reaction::Changed;
            }
            _ => return Reaction::say("h lists the keys"),
        }
        Reaction::Done
    }

    fn react(&mut self, reaction: Reaction) -> anyhow::Result<Option<Ending>> {
        match reaction {
            Reaction::Done | Reaction::Unknown => {}
            Reaction::Changed => {
                self.scene.rebuild();
                self.update_pages(false);
            }
            Reaction::Say(message) => self.message = Some(message),
            Reaction::Show(popup) => self.popup = Some(popup),
            Reaction::Open(page) => self.pages.push((page, Freshness::Current)),
            Reaction::Annotate(routine) => {
                self.popup = self
                    .annotate(&routine)?
                    .err()
                    .map(|error| Popup::text("No code", error.to_string()));
            }
            Reaction::Back => {
                self.pages.pop();
                self.update_top_page(true);
            }
            Reaction::End(ending) => return Ok(Some(ending)),
        }
        Ok(None)
    }

    /// The outer error is the terminal's.
    fn annotate(&mut self, routine: &Routine) -> std::io::Result<Result<(), annotate::Error>> {
        self.message = Some("Reading the code…".into());
        self.draw()?;
        self.message = None;
        // A page of code under this one has to follow what this one does to the style.
        self.pages
            .iter_mut()
            .skip(1)
            .for_each(|(_, freshness)| *freshness = Freshness::Stale);
        let page = CodePage::new(&self.scene, routine);
        Ok(page.map(|page| self.pages.push((Box::new(page), Freshness::Current))))
    }

    fn reasons(&self) -> String {
        let names = self
            .scene
            .session()
            .symbolizer
            .diagnostics(&self.scene.usage, false);
        let all_named = (self.scene.unnamed_percent() == 0.0)
            .then(|| Diagnostic::note("every sample has a name"));
        let of_page = self
            .pages
            .last()
            .map(|(page, _)| page.notes())
            .unwrap_or_default();
        let of_feed = self
            .feed
            .as_ref()
            .map(|feed| feed.diagnostics())
            .unwrap_or_default();
        let all = of_page
            .iter()
            .chain(&all_named)
            .chain(&names)
            .chain(&of_feed)
            .chain(&self.scene.subject.notes);
        let paragraph = |it: &Diagnostic| {
            let remedy = it
                .remedy
                .iter()
                .map(|remedy| format!("\n  → {}", printable(remedy.as_bytes())));
            remedy.fold(
                printable(it.message.as_bytes()).into_owned(),
                |text, remedy| text + &remedy,
            )
        };
        all.map(paragraph).collect::<Vec<_>>().join("\n\n")
    }

    fn header(&self) -> String {
        let (session, mut text) = (self.scene.session(), Vec::new());
        let modified = session
            .path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok();
        _ = views::header_text::write(&mut text, &session.header, modified, false);
        let lines = text
            .split(|byte| *byte == b'\n')
            .filter_map(|line| line.strip_prefix(b"# "));
        lines
            .filter(|line| !line.starts_with(b"==="))
            .map(printable)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn status(&self) -> String {
        let Subject {
            zoom,
            lost,
            is_partial,
            ..
        } = &self.scene.subject;
        let parts = [
            is_partial.then(|| "INCOMPLETE (u)".into()),
            self.feed.as_ref().map(|feed| feed.status()),
            (*lost > 0).then(|| format!("lost: {lost}")),
            zoom.task.as_ref().map(|task| task.to_string()),
            zoom.object.as_ref().map(|object| format!("in {object}")),
            zoom.symbol_part
                .as_ref()
                .map(|part| format!("names with \"{part}\"")),
            zoom.hides_kernel.then(|| "no kernel (K)".into()),
            zoom.hides_user.then(|| "no user (U)".into()),
            self.pages
                .last()
                .and_then(|(page, _)| page.status(&self.scene)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    fn draw(&mut self) -> std::io::Result<()> {
        let status = self.message.clone().unwrap_or_else(|| self.status());
        let Browser {
            screen,
            scene,
            pages,
            popup,
            ..
        } = self;
        let Some((page, _)) = pages.last_mut() else {
            return Ok(());
        };
        screen.draw(|frame| {
            draw_page(frame, &mut **page, scene, &status);
            popup.iter_mut().for_each(|popup| popup.draw(frame));
        })
    }
}

fn draw_page(frame: &mut Frame, page: &mut dyn Page, scene: &Scene, status: &str) {
    let area = frame.area();
    let (width, height) = (
        usize::from(area.width),
        usize::from(area.height).saturating_sub(2),
    );
    let mut body = page.lines(scene, width, height);
    body.resize(height, Line::default());
    let offer = format!(" {:.1}% unnamed (u) · help (h)", scene.unnamed_percent());
    let status = paint::fit(status, width.saturating_sub(paint::columns(&offer))) + &offer;
    let [title, status] = [page.title(scene, width), status]
        .map(|it| Line::styled(paint::fit(&it, width), paint::bar()));
    for (line, row) in [title]
        .into_iter()
        .chain(body)
        .chain([status])
        .zip(area.rows())
    {
        frame.render_widget(line, row);
    }
}
