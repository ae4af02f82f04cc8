//! The first page: a table whose rows open into call graphs, and which can be zoomed.

use std::io::Read;
use std::path::Path;

use profile::FrameId;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::Line;
use views::explore::{Task, shorten};
use views::report::{CallOrder, Column, Key};

use super::cursor::Cursor;
use super::flame_page::FlamePage;
use super::outline::{Entry, Fold, Kind, Outline};
use super::popup::{Choice, Popup};
use super::scene::Scene;
use super::table_text::TableText;
use super::{Page, Reaction, paint};

const HELP: &str = "\
Arrows, PgUp, PgDn, Home, End  move
Enter   menu for this line       Tab     next event
+       open or close it         → ←     open, close; ← and Esc zoom out
e c     all below it             E C     all rows
a       annotate                 g       flame graph
d       zoom into its object     t       zoom into its thread
k       zoom into the kernel     /       keep names with some text
x       callees (top down) or callers (bottom up)
w       the whole name           u       why samples have no name
F       percentages of the zoom  L       hide rows under a percentage
i       the recording's header   s       another recording in this folder
q       quit";

const NAME_IN_MENU: usize = 50;

#[derive(Default)]
pub struct TablePage {
    outline: Outline,
    cursor: Cursor,
    /// The keys that zoomed in, the latest last.
    zooms: Vec<char>,
}

impl TablePage {
    pub fn new(scene: &Scene) -> TablePage {
        let mut page = TablePage::default();
        page.outline.build(scene);
        page
    }

    fn entry(&self) -> Option<&Entry> {
        self.outline.entries.get(self.cursor.at)
    }

    /// The index of the line that the cursor's line lies under.
    fn parent(&self) -> Option<usize> {
        let depth = self.entry()?.depth;
        self.outline.entries[..self.cursor.at]
            .iter()
            .rposition(|above| above.depth < depth)
    }

    /// Keeps the cursor on its line, or where that is gone, on its row.
    fn rebuild(&mut self, scene: &Scene) {
        let above = self.outline.entries.iter().take(self.cursor.at + 1);
        let wanted = [self.entry(), above.rev().find(|entry| entry.depth == 0)]
            .map(|entry| entry.map(|it| it.id));
        self.outline.build(scene);
        if self.entry().map(|entry| entry.id) != wanted[0] {
            let find = |id| {
                self.outline
                    .entries
                    .iter()
                    .position(|entry| Some(entry.id) == id)
            };
            self.cursor
                .jump(wanted.into_iter().find_map(find).unwrap_or(0));
        }
    }

    fn fold(&mut self, scene: &Scene, fold: Fold) -> Reaction {
        if self.entry().is_none_or(|entry| entry.is_open.is_none()) {
            let has_chains = scene.spec.stack_depth > 0;
            return Reaction::say(if has_chains {
                "Nothing is under this line"
            } else {
                "No call chains: they need -g"
            });
        }
        self.outline.set_fold(self.cursor.at, fold);
        self.rebuild(scene);
        Reaction::Done
    }

    /// The cursor's frame, if all samples of its line agree on one of `keys`.
    fn frame(&self, scene: &Scene, is_enough: fn(&Key) -> bool) -> Option<FrameId> {
        let (entry, keys) = (self.entry()?, &scene.spec.columns.keys);
        let known = match &entry.kind {
            Kind::Call { frame, .. } => return Some(*frame),
            Kind::Level { keys: own, .. } => &keys[..own.end],
            Kind::Row => keys,
        };
        known
            .iter()
            .any(is_enough)
            .then(|| scene.table().map(|table| table.frame(entry.row)))?
    }

    fn function(&self, scene: &Scene) -> Option<FrameId> {
        use views::report::{End, FrameKey::*};
        self.frame(scene, |key| {
            matches!(
                key,
                Key::Frame(
                    Symbol | Address | SourceLine,
                    End::Sampled | End::BranchSource
                )
            )
        })
    }

    fn object(&self, scene: &Scene) -> Option<String> {
        let frame = self.frame(scene, |key| matches!(key, Key::Frame(..)))?;
        let catalog = scene.session().catalog();
        Some(catalog.short_name_of(catalog.frame(frame)).into())
    }

    fn task(&self, scene: &Scene) -> Option<Task> {
        Task::of_row(scene.table()?, self.entry()?.row, &scene.spec)
    }

    /// `d`, `k` and `t` zoom in, and when pressed again, out.
    fn zoom(&mut self, scene: &mut Scene, key: char) -> Reaction {
        let (task, object) = (self.task(scene), self.object(scene));
        let zoom = &mut scene.subject.zoom;
        let kind = if key == 'k' { 'd' } else { key };
        let was_zoomed = self.zooms.contains(&kind);
        match key {
            't' if was_zoomed => zoom.task = None,
            '/' => zoom.symbol_part = None,
            _ if was_zoomed => zoom.object = None,
            't' if task.is_none() => {
                return Reaction::say(
                    "This table does not tell threads apart: sort by comm or tid",
                );
            }
            't' => zoom.task = task,
            'k' => zoom.object = Some(symbols::kernel::KERNEL_NAME.into()),
            _ if object.is_none() => return Reaction::say("This line is not of one object"),
            _ => zoom.object = object,
        }
        self.zooms.retain(|known| *known != kind);
        self.zooms.extend((!was_zoomed).then_some(kind));
        Reaction::Changed
    }

    fn zoom_out(&mut self, scene: &mut Scene) -> Reaction {
        self.zooms
            .last()
            .copied()
            .map_or(Reaction::say("q quits"), |key| self.zoom(scene, key))
    }

    fn menu(&self, scene: &Scene) -> Reaction {
        let zoom = &scene.subject.zoom;
        let routine = self.function(scene).and_then(|frame| scene.routine(frame));
        let name = routine.map(|it| {
            base::text::printable(&scene.session().symbolizer.display_name(&it.name)).into_owned()
        });
        let zooming = |now: Option<String>, here: Option<String>| {
            now.map(|it| format!("Zoom out of {it}"))
                .or(here.map(|it| format!("Zoom into {it}")))
        };
        let is_open = self.entry().and_then(|entry| entry.is_open);
        let items = [
            (
                'a',
                name.map(|name| format!("Annotate {}", shorten(&name, NAME_IN_MENU))),
            ),
            (
                '+',
                is_open.map(|is_open| if is_open { "Collapse" } else { "Expand" }.into()),
            ),
            (
                't',
                zooming(
                    zoom.task.as_ref().map(Task::to_string),
                    self.task(scene).map(|it| it.to_string()),
                ),
            ),
            ('d', zooming(zoom.object.clone(), self.object(scene))),
            ('g', Some("Flame graph".into())),
            ('w', self.entry().map(|_| "Show the whole name".into())),
            ('q', Some("Exit".into())),
        ];
        let item = |(key, label): (char, Option<String>)| {
            Some((
                format!("{key}  {}", label?),
                Choice::Key(KeyCode::Char(key)),
            ))
        };
        Reaction::Show(Popup::menu(
            "Menu",
            items.into_iter().filter_map(item).collect(),
        ))
    }

    fn whole_names(&self, scene: &Scene) -> Option<String> {
        let (entry, table) = (self.entry()?, scene.table()?);
        let keys = &scene.spec.columns.keys;
        let count = match &entry.kind {
            Kind::Call { .. } => 0,
            Kind::Level { keys, .. } => keys.end,
            Kind::Row => keys.len(),
        };
        let function = self.function(scene).map(|frame| scene.describe(frame));
        let is_told = |key: &Key| function.is_some() && [Key::SYMBOL, Key::OBJECT].contains(key);
        let cells = keys[..count]
            .iter()
            .enumerate()
            .filter(|(_, key)| !is_told(key))
            .map(|(index, key)| {
                format!(
                    "{}: {}",
                    Column::Key(key.clone()).heading().trim(),
                    table.cell(entry.row, index).text.trim()
                )
            });
        Some(
            function
                .iter()
                .cloned()
                .chain(cells)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

fn other_recordings() -> Reaction {
    let is_recording = |path: &Path| {
        let mut magic = [0; 8];
        let read = base::file::open_regular(path).and_then(|mut file| file.read_exact(&mut magic));
        read.is_ok() && [b"PERFILE2", b"2ELIFREP"].contains(&&magic)
    };
    let mut names: Vec<_> = std::fs::read_dir(".")
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.file_name())
        .collect();
    names.retain(|name| is_recording(name.as_ref()));
    names.sort();
    if names.is_empty() {
        return Reaction::say("This folder has no recordings");
    }
    let item = |name: std::ffi::OsString| {
        (
            base::text::printable(name.as_encoded_bytes()).into_owned(),
            Choice::Recording(Path::new(".").join(name)),
        )
    };
    Reaction::Show(Popup::menu(
        "Switch to",
        names.into_iter().map(item).collect(),
    ))
}

impl Page for TablePage {
    fn title(&self, scene: &Scene, _: usize) -> String {
        scene.title()
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, scene: &Scene) -> Option<String> {
        let has_open_graph = self
            .outline
            .entries
            .iter()
            .any(|entry| matches!(entry.kind, Kind::Call { .. }));
        let order = if scene.order == CallOrder::Caller {
            "top down (x)"
        } else {
            "bottom up (x)"
        };
        has_open_graph.then(|| order.into())
    }

    fn lines(&mut self, scene: &Scene, width: usize, height: usize) -> Vec<Line<'static>> {
        let Some(table) = scene.table() else {
            return Vec::new();
        };
        let entries = &self.outline.entries;
        let text = TableText::new(scene, table, entries, width);
        let window = self.cursor.window(entries.len(), height.saturating_sub(1));
        let outdent = self
            .entry()
            .map_or(0, |entry| entry.depth)
            .saturating_sub(width / 5);
        let line = |index: usize| {
            let line = text.line(&entries[index], outdent);
            if index == self.cursor.at {
                paint::selected(line, width)
            } else {
                line
            }
        };
        let nothing = entries
            .is_empty()
            .then(|| Line::styled("  No row passes the filters.", paint::faint()));
        [text.headings()]
            .into_iter()
            .chain(window.map(line))
            .chain(nothing)
            .collect()
    }

    fn press(&mut self, scene: &mut Scene, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let is_open = self.entry().and_then(|entry| entry.is_open);
        match key {
            _ if self.cursor.follow(key, self.outline.entries.len()) => {}
            Char('+' | '-') => {
                return self.fold(
                    scene,
                    if is_open == Some(true) {
                        Fold::Closed
                    } else {
                        Fold::Open
                    },
                );
            }
            Right if is_open == Some(false) => return self.fold(scene, Fold::Open),
            Left if is_open == Some(true) => return self.fold(scene, Fold::Closed),
            Char('e') => return self.fold(scene, Fold::Deep),
            Char('c') => return self.fold(scene, Fold::Closed),
            Char(letter @ ('E' | 'C')) => {
                self.outline.set_all(letter == 'E');
                self.rebuild(scene);
            }
            Enter | Right | Char('m') => return self.menu(scene),
            Left => match self.parent() {
                Some(parent) => self.cursor.jump(parent),
                None => return self.zoom_out(scene),
            },
            Esc => return self.zoom_out(scene),
            Char(letter @ ('d' | 'k' | 't')) => return self.zoom(scene, letter),
            Char('a') => {
                return match self.function(scene) {
                    Some(frame) => Reaction::annotate(scene, frame),
                    None => Reaction::say("This line is not of one function: sort by sym"),
                };
            }
            Char('x') if scene.spec.stack_depth == 0 => {
                return Reaction::say("No call chains: they need -g");
            }
            Char('x') => {
                scene.order = if scene.order == CallOrder::Caller {
                    CallOrder::Callee
                } else {
                    CallOrder::Caller
                };
                self.outline.forget_graphs();
                self.rebuild(scene);
                if self
                    .entry()
                    .is_some_and(|entry| entry.is_open == Some(false))
                {
                    return self.fold(scene, Fold::Open);
                }
            }
            Char('g') => return Reaction::Open(Box::new(FlamePage::new(scene))),
            Char('w') => {
                return self
                    .whole_names(scene)
                    .map_or(Reaction::Done, |it| Reaction::Show(Popup::text("Name", it)));
            }
            Char('/') => {
                return Reaction::Show(Popup::question(
                    "Keep the names with (nothing for all)",
                    '/',
                ));
            }
            Char('L') => {
                return Reaction::Show(Popup::question("Hide rows under this percentage", 'L'));
            }
            Char('F') => {
                scene.subject.spec.relative ^= true;
                return Reaction::Changed;
            }
            Char('s') => return other_recordings(),
            _ => return Reaction::Unknown,
        }
        Reaction::Done
    }

    fn answer(&mut self, scene: &mut Scene, key: char, text: &str) -> Reaction {
        if key == '/' {
            scene.subject.zoom.symbol_part = (!text.is_empty()).then(|| text.into());
            self.zooms.retain(|known| *known != key);
            self.zooms.extend((!text.is_empty()).then_some(key));
            return Reaction::Changed;
        }
        match text.trim_end_matches('%').parse() {
            Ok(limit @ 0.0..=100.0) => {
                let layout = &mut scene.subject.layout;
                (layout.percent_limit, layout.graph.min_percent) = (limit, limit);
                Reaction::Changed
            }
            _ => Reaction::say("Give a number from 0 to 100"),
        }
    }

    fn update(&mut self, scene: &Scene, is_refresh: bool) {
        // In a live table, a cursor that was left at the top stays there.
        let stays = is_refresh && self.cursor.at == 0;
        self.outline.forget_graphs();
        self.rebuild(scene);
        if stays {
            self.cursor.jump(0);
        }
    }
}
