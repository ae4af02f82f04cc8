//! A flame graph in characters, with a cursor and a zoom.

use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Line, Span};
use views::explore::{Flames, shorten};
use views::flame_tree::ROOT;
use views::number::{percent, with_time_unit};
use views::report::CallOrder;

use crate::page::{Change, Page, Reaction};
use crate::paint;
use crate::popup::Popup;
use crate::reshape;
use crate::state::{BrowserState, opposite};

const HELP: &str = "\
↑ ↓     a callee, the caller     ← →     along this level
Enter   zoom into this frame     Esc     zoom out, then back to the table
a       annotate                 x       start from the leaves, or the roots
/       mark names with a text   Tab     next event
w       the whole name           u       why samples have no name
o       focus on the function    H       hide the function
l       collapse its library     R       collapse recursion; b undoes these
t       merge or part threads    g q     back to the table";

/// A frame as it was last drawn.
#[derive(Clone, Copy)]
struct Tile {
    node: u32,
    left: usize,
    width: usize,
    /// Before rounding to a column, so that errors do not add up from level to level.
    exact_left: f64,
}

pub struct FlamePage {
    flames: Flames,
    order: CallOrder,
    /// `None` leaves it to the number of their names.
    merges_threads: Option<bool>,
    cursor: u32,
    /// The frames that were zoomed into, the latest last.
    zooms: Vec<u32>,
    marked: String,
    /// By depth.
    tiles: Vec<Vec<Tile>>,
    /// The depth on the bottom line.
    floor: usize,
    width: usize,
}

fn build(state: &BrowserState, order: CallOrder, merges_threads: Option<bool>) -> Flames {
    Flames::new(
        state.session(),
        state.profile(),
        &state.spec,
        state.events()[0],
        order,
        merges_threads,
    )
}

impl FlamePage {
    pub fn new(state: &BrowserState) -> FlamePage {
        FlamePage {
            flames: build(state, CallOrder::Caller, None),
            merges_threads: None,
            order: CallOrder::Caller,
            cursor: ROOT,
            zooms: Vec::new(),
            marked: String::new(),
            tiles: Vec::new(),
            floor: 0,
            width: 0,
        }
    }

    /// The node that takes the whole width.
    fn zoomed(&self) -> u32 {
        self.zooms.last().copied().unwrap_or(ROOT)
    }

    fn period(&self, node: u32) -> u64 {
        self.flames.weight(node).period
    }

    /// Also moves the cursor to the nearest caller that is drawn.
    fn lay_out(&mut self) {
        let zoomed = self.zoomed();
        self.tiles.clear();
        for node in self.flames.lineage(zoomed) {
            self.tiles.push(vec![Tile {
                node,
                left: 0,
                width: self.width,
                exact_left: 0.0,
            }]);
        }
        self.tiles.reverse();

        let scale = self.width as f64 / self.period(zoomed).max(1) as f64;
        while let Some(parents) = self.tiles.last() {
            let level = self.level_above(parents, scale);
            if level.is_empty() {
                break;
            }
            self.tiles.push(level);
        }

        let drawn = self
            .flames
            .lineage(self.cursor)
            .find(|&node| self.is_drawn(node));
        self.cursor = drawn.unwrap_or(zoomed);
    }

    /// A frame that is narrower than a character is left out.
    fn level_above(&self, parents: &[Tile], scale: f64) -> Vec<Tile> {
        let mut level = Vec::new();
        for parent in parents {
            let mut edge = parent.exact_left;
            for node in self.flames.children(parent.node) {
                let exact_left = edge;
                edge += self.period(node) as f64 * scale;
                let left = exact_left.round() as usize;
                let right = edge.round() as usize;
                if right > left && edge - exact_left >= 0.5 {
                    level.push(Tile {
                        node,
                        left,
                        width: right - left,
                        exact_left,
                    });
                }
            }
        }
        level
    }

    fn level(&self, depth: usize) -> &[Tile] {
        self.tiles.get(depth).map_or(&[], Vec::as_slice)
    }

    fn is_drawn(&self, node: u32) -> bool {
        let level = self.level(self.flames.depth(node));
        level.iter().any(|tile| tile.node == node)
    }

    /// Where an arrow key leads. Upward it is to the heaviest frame.
    fn step(&self, key: KeyCode) -> Option<u32> {
        let depth = self.flames.depth(self.cursor);
        let level = self.level(depth);
        let at = level.iter().position(|tile| tile.node == self.cursor)?;
        match key {
            KeyCode::Left => Some(level[at.checked_sub(1)?].node),
            KeyCode::Right => Some(level.get(at + 1)?.node),
            KeyCode::Down => Some(self.flames.parent(self.cursor)),
            _ => self
                .level(depth + 1)
                .iter()
                .map(|tile| tile.node)
                .filter(|&node| self.flames.parent(node) == self.cursor)
                .max_by_key(|&node| self.period(node)),
        }
    }

    fn is_marked(&self, node: u32) -> bool {
        self.flames.matches(node, &self.marked)
    }

    /// Of the stacks that have a marked frame, each counted once.
    fn marked_period(&self) -> u64 {
        let mut period = 0u64;
        let mut pending = vec![ROOT];
        while let Some(node) = pending.pop() {
            if self.is_marked(node) {
                period = period.saturating_add(self.period(node));
            } else {
                pending.extend(self.flames.children(node));
            }
        }
        period
    }

    fn line(&self, state: &BrowserState, tiles: &[Tile]) -> Line<'static> {
        let catalog = state.session().catalog();
        let mut line = Line::default();
        let mut edge = 0;
        for tile in tiles {
            let name = self.flames.name(tile.node);
            let style = if tile.node == self.cursor {
                paint::heading().reversed()
            } else if self.is_marked(tile.node) {
                paint::marked()
            } else {
                let frame = self.flames.frame(tile.node);
                paint::flame(name, frame.map(|id| catalog.frame(id).mode.is_kernel()))
            };
            let label = if tile.width > 2 { name } else { "" };
            let label = paint::fit_name(label, tile.width.saturating_sub(1));
            line.push_span(" ".repeat(tile.left.saturating_sub(edge)));
            line.push_span(Span::styled(format!("▏{label}"), style));
            edge = tile.left + tile.width;
        }
        line
    }

    fn caption(&self) -> Line<'static> {
        let weight = self.flames.weight(self.cursor);
        let share = percent(weight.period, self.period(ROOT));
        let amount = if self.flames.is_wall_clock() {
            with_time_unit(weight.period)
        } else {
            base::text::counted(weight.samples, "sample")
        };
        let figures = format!("{share:.2}%  {}  ", amount.trim_end());
        let room = self.width.saturating_sub(figures.len());
        let name = shorten(self.flames.name(self.cursor), room);
        Line::styled(figures + &name, paint::heading())
    }
}

impl Page for FlamePage {
    fn title(&self, state: &BrowserState, _: usize) -> String {
        state.title()
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, _: &BrowserState) -> Option<String> {
        if !self.marked.is_empty() {
            let share = percent(self.marked_period(), self.period(ROOT));
            return Some(format!("{share:.2}% under \"{}\"", self.marked));
        }
        let mut status = String::from("flame graph");
        if self.order == CallOrder::Callee {
            status += " from the leaves (x)";
        }
        if self.order == CallOrder::Caller && self.flames.merges_threads() {
            status += ", threads merged (t)";
        }
        if !self.zooms.is_empty() {
            status += ", zoomed (Esc)";
        }
        Some(status)
    }

    fn lines(&mut self, state: &BrowserState, width: usize, height: usize) -> Vec<Line<'static>> {
        self.width = width;
        self.lay_out();
        let rows = height.saturating_sub(1).max(1);
        let depth = self.flames.depth(self.cursor);
        // Half a screen above the cursor stays in sight.
        let floor = self.floor.max((depth + 1 + rows / 2).saturating_sub(rows));
        self.floor = floor.min(depth).min(self.tiles.len().saturating_sub(rows));

        let mut lines = Vec::new();
        for depth in (self.floor..self.floor + rows).rev() {
            lines.push(self.line(state, self.level(depth)));
        }
        lines.push(self.caption());
        lines
    }

    fn press(&mut self, state: &mut BrowserState, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let frame = self.flames.frame(self.cursor);
        match key {
            Up | Down | Left | Right => {
                self.lay_out();
                self.cursor = self.step(key).unwrap_or(self.cursor);
            }
            Enter | Char('+') => {
                if self.cursor != self.zoomed() {
                    self.zooms.push(self.cursor);
                }
            }
            Esc | Backspace | Char('-') if !self.zooms.is_empty() => _ = self.zooms.pop(),
            Esc | Char('g' | 'q') => return Reaction::Back,
            Char('x') => {
                self.order = opposite(self.order);
                self.flames = build(state, self.order, self.merges_threads);
                self.cursor = ROOT;
                self.zooms.clear();
            }
            Char('t') => {
                self.merges_threads = Some(!self.flames.merges_threads());
                self.update(state, Change::ByKey);
            }
            Char(key) if reshape::KEYS.contains(key) => return reshape::press(state, key, frame),
            Char('a') => {
                return match frame {
                    Some(frame) => Reaction::annotate(state, frame),
                    None => Reaction::say("This is no function"),
                };
            }
            Char('w') => {
                let text = match frame {
                    Some(frame) => state.describe(frame),
                    None => self.flames.name(self.cursor).into(),
                };
                return Reaction::Show(Popup::text("Name", text));
            }
            Char('/') => return Reaction::Show(Popup::question("Mark the names with", '/')),
            _ => return Reaction::Unknown,
        }
        Reaction::Done
    }

    fn answer(&mut self, _: &mut BrowserState, _: char, text: &str) -> Reaction {
        self.marked = text.into();
        Reaction::Done
    }

    fn update(&mut self, state: &BrowserState, _: Change) {
        let new = build(state, self.order, self.merges_threads);
        let old = std::mem::replace(&mut self.flames, new);
        self.cursor = self.flames.counterpart(&old, self.cursor);
        for node in &mut self.zooms {
            *node = self.flames.counterpart(&old, *node);
        }
    }
}
