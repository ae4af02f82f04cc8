//! The first page: a table whose rows open into call graphs, and which can be zoomed.

use std::fmt::Display;
use std::path::Path;

use base::text::printable;
use profile::FrameId;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::Line;
use views::explore::{Task, shorten};
use views::report::{CallOrder, Column, Key};

use crate::cursor::Cursor;
use crate::flame_page::FlamePage;
use crate::outline::{Entry, Fold, Kind, LineId, Outline};
use crate::page::{Change, Page, Reaction};
use crate::paint;
use crate::popup::{Choice, Popup};
use crate::reshape;
use crate::state::{BrowserState, opposite};
use crate::table_text::TableText;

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
o       focus on its function    H       hide its function
l       collapse its library     R       collapse recursion; b undoes these
i       the recording's header   s       another recording in this folder
q       quit";

const NAME_IN_MENU: usize = 50;
const NO_CHAINS: &str = "No call chains: they need -g";

#[derive(Default)]
pub struct TablePage {
    outline: Outline,
    cursor: Cursor,
    /// The latest last, which is the first to be undone.
    zooms: Vec<ZoomKind>,
}

#[derive(Clone, Copy, PartialEq)]
enum ZoomKind {
    Task,
    Object,
    Name,
}

impl TablePage {
    pub fn new(state: &BrowserState) -> TablePage {
        let mut page = TablePage::default();
        page.outline.build(state);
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
    fn rebuild(&mut self, state: &BrowserState) {
        let line = self.entry().map(|entry| entry.id);
        let mut above = self.outline.entries.iter().take(self.cursor.at + 1).rev();
        let row = above.find(|entry| entry.depth == 0).map(|entry| entry.id);

        self.outline.build(state);
        if self.entry().map(|entry| entry.id) != line {
            let index = self.index_of(line).or_else(|| self.index_of(row));
            self.cursor.jump(index.unwrap_or(0));
        }
    }

    fn index_of(&self, id: Option<LineId>) -> Option<usize> {
        let id = id?;
        self.outline.entries.iter().position(|entry| entry.id == id)
    }

    /// `None` where there is nothing to open.
    fn is_open(&self) -> Option<bool> {
        self.entry()?.is_open
    }

    fn fold(&mut self, state: &BrowserState, fold: Fold) -> Reaction {
        if self.is_open().is_none() {
            let has_chains = state.spec.stack_depth > 0;
            return Reaction::say(if has_chains {
                "Nothing is under this line"
            } else {
                NO_CHAINS
            });
        }
        self.outline.set_fold(self.cursor.at, fold);
        self.rebuild(state);
        Reaction::Done
    }

    /// The cursor's frame, if all samples of its line agree on a key that `is_enough`.
    fn frame(&self, state: &BrowserState, is_enough: fn(&Key) -> bool) -> Option<FrameId> {
        let entry = self.entry()?;
        if let Kind::Call { frame, .. } = entry.kind {
            return Some(frame);
        }
        if !known_keys(state, entry).iter().any(is_enough) {
            return None;
        }
        Some(state.table()?.frame(entry.row))
    }

    fn function(&self, state: &BrowserState) -> Option<FrameId> {
        self.frame(state, Key::names_one_function)
    }

    fn object(&self, state: &BrowserState) -> Option<String> {
        let frame = self.frame(state, Key::is_of_frames)?;
        let catalog = state.session().catalog();
        Some(catalog.short_name_of(catalog.frame(frame)).into())
    }

    fn task(&self, state: &BrowserState) -> Option<Task> {
        Task::of_row(
            state.table()?,
            self.entry()?.row,
            state.profile(),
            &state.spec,
        )
    }

    /// `d`, `k` and `t` zoom in, and when pressed again, out.
    fn toggle_zoom(&mut self, state: &mut BrowserState, key: char) -> Reaction {
        let kind = if key == 't' {
            ZoomKind::Task
        } else {
            ZoomKind::Object
        };
        if self.zooms.contains(&kind) {
            return self.zoom_out_of(state, kind);
        }
        match key {
            't' => {
                let Some(task) = self.task(state) else {
                    return Reaction::say(
                        "This table does not tell threads apart: sort by comm or tid",
                    );
                };
                state.subject.zoom.task = Some(task);
            }
            'k' => state.subject.zoom.object = Some(symbols::kernel::KERNEL_NAME.into()),
            _ => {
                let Some(object) = self.object(state) else {
                    return Reaction::say("This line is not of one object");
                };
                state.subject.zoom.object = Some(object);
            }
        }
        self.zooms.push(kind);
        Reaction::Changed
    }

    fn zoom_out_of(&mut self, state: &mut BrowserState, kind: ZoomKind) -> Reaction {
        let zoom = &mut state.subject.zoom;
        match kind {
            ZoomKind::Task => zoom.task = None,
            ZoomKind::Object => zoom.object = None,
            ZoomKind::Name => zoom.symbol_part = None,
        }
        self.zooms.retain(|known| *known != kind);
        Reaction::Changed
    }

    fn zoom_out(&mut self, state: &mut BrowserState) -> Reaction {
        match self.zooms.last() {
            Some(&kind) => self.zoom_out_of(state, kind),
            None if !state.earlier_shapes.is_empty() => reshape::press(state, 'b', None),
            None => Reaction::say("q quits"),
        }
    }

    /// Between callees and callers. The cursor's line opens, so that the change can be seen.
    fn reverse_graphs(&mut self, state: &mut BrowserState) -> Reaction {
        if state.spec.stack_depth == 0 {
            return Reaction::say(NO_CHAINS);
        }
        state.order = opposite(state.order);
        self.outline.forget_graphs();
        self.rebuild(state);
        if self.is_open() == Some(false) {
            return self.fold(state, Fold::Open);
        }
        Reaction::Done
    }

    fn menu(&self, state: &BrowserState) -> Popup {
        let zoom = &state.subject.zoom;
        let mut items = Vec::new();
        if let Some(routine) = self.function(state).and_then(|frame| state.routine(frame)) {
            let name = state.session().symbolizer.display_name(&routine.name);
            let label = format!("Annotate {}", shorten(&printable(&name), NAME_IN_MENU));
            items.push(menu_item('a', &label));
        }
        match self.is_open() {
            Some(true) => items.push(menu_item('+', "Collapse")),
            Some(false) => items.push(menu_item('+', "Expand")),
            None => {}
        }
        items.extend(zoom_item('t', zoom.task.clone(), self.task(state)));
        items.extend(zoom_item('d', zoom.object.clone(), self.object(state)));
        if state.spec.stack_depth > 0 && self.function(state).is_some() {
            items.push(menu_item('o', "Focus on the function"));
            items.push(menu_item('H', "Hide the function"));
            items.push(menu_item('l', "Collapse its library"));
        }
        items.push(menu_item('g', "Flame graph"));
        if self.entry().is_some() {
            items.push(menu_item('w', "Show the whole name"));
        }
        items.push(menu_item('q', "Exit"));
        Popup::menu("Menu", items)
    }

    /// The cursor's cells, uncut.
    fn whole_names(&self, state: &BrowserState) -> Option<String> {
        let entry = self.entry()?;
        let table = state.table()?;
        let function = self.function(state);
        let mut lines = Vec::from_iter(function.map(|frame| state.describe(frame)));
        for (index, key) in known_keys(state, entry).iter().enumerate() {
            if function.is_some() && [Key::SYMBOL, Key::OBJECT].contains(key) {
                continue;
            }
            let column = Column::Key(key.clone());
            let cell = table.cell(entry.row, index);
            lines.push(format!("{}: {}", column.heading().trim(), cell.text.trim()));
        }
        Some(lines.join("\n"))
    }
}

/// The sort keys on which all samples of a line agree.
fn known_keys<'a>(state: &'a BrowserState, entry: &Entry) -> &'a [Key] {
    let all = &state.spec.columns.keys;
    match &entry.kind {
        Kind::Call { .. } => &[],
        Kind::Level { keys, .. } => &all[..keys.end],
        Kind::Row => all,
    }
}

fn menu_item(key: char, label: &str) -> (String, Choice) {
    (format!("{key}  {label}"), Choice::Key(KeyCode::Char(key)))
}

fn zoom_item<T: Display>(
    key: char,
    zoomed: Option<T>,
    here: Option<T>,
) -> Option<(String, Choice)> {
    let label = match zoomed {
        Some(zoomed) => format!("Zoom out of {zoomed}"),
        None => format!("Zoom into {}", here?),
    };
    Some(menu_item(key, &label))
}

/// A menu of the recordings in the current directory.
fn other_recordings() -> Reaction {
    let mut names = Vec::new();
    if let Ok(entries) = std::fs::read_dir(".") {
        names.extend(entries.flatten().map(|entry| entry.file_name()));
    }
    names.retain(|name| perfdata::is_recording(name.as_ref()));
    names.sort();
    if names.is_empty() {
        return Reaction::say("This folder has no recordings");
    }

    let mut items = Vec::new();
    for name in names {
        let label = printable(name.as_encoded_bytes()).into_owned();
        items.push((label, Choice::Recording(Path::new(".").join(name))));
    }
    Reaction::Show(Popup::menu("Switch to", items))
}

impl Page for TablePage {
    fn title(&self, state: &BrowserState, _: usize) -> String {
        state.title()
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, state: &BrowserState) -> Option<String> {
        let has_open_graph = self
            .outline
            .entries
            .iter()
            .any(|entry| matches!(entry.kind, Kind::Call { .. }));
        if !has_open_graph {
            return None;
        }
        Some(match state.order {
            CallOrder::Caller => "top down (x)".into(),
            CallOrder::Callee => "bottom up (x)".into(),
        })
    }

    fn lines(&mut self, state: &BrowserState, width: usize, height: usize) -> Vec<Line<'static>> {
        let Some(table) = state.table() else {
            return Vec::new();
        };
        let entries = &self.outline.entries;
        let text = TableText::new(state, table, entries, width);
        let window = self.cursor.window(entries.len(), height.saturating_sub(1));
        let outdent = self
            .entry()
            .map_or(0, |entry| entry.depth)
            .saturating_sub(width / 5);

        let mut lines = vec![text.headings()];
        for index in window {
            let mut line = text.line(&entries[index], outdent);
            if index == self.cursor.at {
                line = paint::selected(line, width);
            }
            lines.push(line);
        }
        if entries.is_empty() {
            lines.push(Line::styled("  No row passes the filters.", paint::faint()));
        }
        lines
    }

    fn press(&mut self, state: &mut BrowserState, key: KeyCode) -> Reaction {
        use KeyCode::*;
        if self.cursor.follow(key, self.outline.entries.len()) {
            return Reaction::Done;
        }
        let is_open = self.is_open();
        match key {
            Char('+' | '-') | Left if is_open == Some(true) => self.fold(state, Fold::Closed),
            Char('+' | '-') => self.fold(state, Fold::Open),
            Right if is_open == Some(false) => self.fold(state, Fold::Open),
            Char('e') => self.fold(state, Fold::Deep),
            Char('c') => self.fold(state, Fold::Closed),
            Char(letter @ ('E' | 'C')) => {
                self.outline.set_all(letter == 'E');
                self.rebuild(state);
                Reaction::Done
            }
            Enter | Right | Char('m') => Reaction::Show(self.menu(state)),
            Left => match self.parent() {
                Some(parent) => {
                    self.cursor.jump(parent);
                    Reaction::Done
                }
                None => self.zoom_out(state),
            },
            Esc => self.zoom_out(state),
            Char(letter @ ('d' | 'k' | 't')) => self.toggle_zoom(state, letter),
            Char('a') => match self.function(state) {
                Some(frame) => Reaction::annotate(state, frame),
                None => Reaction::say("This line is not of one function: sort by sym"),
            },
            Char('l') => reshape::press(state, 'l', self.frame(state, Key::is_of_frames)),
            Char(key) if reshape::KEYS.contains(key) => {
                reshape::press(state, key, self.function(state))
            }
            Char('x') => self.reverse_graphs(state),
            Char('g') => Reaction::Open(Box::new(FlamePage::new(state))),
            Char('w') => match self.whole_names(state) {
                Some(names) => Reaction::Show(Popup::text("Name", names)),
                None => Reaction::Done,
            },
            Char('/') => Reaction::Show(Popup::question(
                "Keep the names with (nothing for all)",
                '/',
            )),
            Char('L') => Reaction::Show(Popup::question("Hide rows under this percentage", 'L')),
            Char('F') => {
                state.subject.spec.relative ^= true;
                Reaction::Changed
            }
            Char('s') => other_recordings(),
            _ => Reaction::Unknown,
        }
    }

    fn answer(&mut self, state: &mut BrowserState, key: char, text: &str) -> Reaction {
        if key == '/' {
            self.zoom_out_of(state, ZoomKind::Name);
            if !text.is_empty() {
                state.subject.zoom.symbol_part = Some(text.into());
                self.zooms.push(ZoomKind::Name);
            }
            return Reaction::Changed;
        }
        let Ok(limit @ 0.0..=100.0) = text.trim_end_matches('%').parse() else {
            return Reaction::say("Give a number from 0 to 100");
        };
        state.subject.layout.percent_limit = limit;
        state.subject.layout.graph.min_percent = limit;
        Reaction::Changed
    }

    fn update(&mut self, state: &BrowserState, change: Change) {
        // In a live table, a cursor that was left at the top stays there.
        let stays_on_top = change == Change::Meanwhile && self.cursor.at == 0;
        self.outline.forget_graphs();
        self.rebuild(state);
        if stays_on_top {
            self.cursor.jump(0);
        }
    }
}
