//! A flame graph in characters, with a cursor and a zoom.

use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Line, Span};
use views::explore::{Flames, shorten};
use views::number::percent;
use views::report::CallOrder;

use super::popup::Popup;
use super::scene::Scene;
use super::{Page, Reaction, paint};

const HELP: &str = "\
↑ ↓     a callee, the caller     ← →     along this level
Enter   zoom into this frame     Esc     zoom out, then back to the table
a       annotate                 x       start from the leaves, or the roots
/       mark names with a text   Tab     next event
w       the whole name           u       why samples have no name
g q     back to the table";

/// A frame as it was last drawn.
#[derive(Clone, Copy)]
struct Tile {
    node: usize,
    left: usize,
    width: usize,
}

pub struct FlamePage {
    flames: Flames,
    order: CallOrder,
    cursor: usize,
    /// The frames that were zoomed into, the latest last.
    zooms: Vec<usize>,
    marked: String,
    /// By depth.
    tiles: Vec<Vec<Tile>>,
    /// The depth on the bottom line.
    floor: usize,
    width: usize,
}

fn build(scene: &Scene, order: CallOrder) -> Flames {
    Flames::new(
        scene.session(),
        scene.profile(),
        &scene.spec,
        scene.events()[0],
        order,
    )
}

impl FlamePage {
    pub fn new(scene: &Scene) -> FlamePage {
        let (order, marked) = (CallOrder::Caller, String::new());
        let (zooms, tiles) = Default::default();
        FlamePage {
            flames: build(scene, order),
            order,
            cursor: 0,
            zooms,
            marked,
            tiles,
            floor: 0,
            width: 0,
        }
    }

    /// A frame that is narrower than a character is left out.
    fn lay_out(&mut self) {
        let (nodes, root) = (&self.flames.nodes, self.zooms.last().copied().unwrap_or(0));
        let mut lineage: Vec<usize> = self.flames.lineage(root).collect();
        lineage.reverse();
        self.tiles = lineage
            .into_iter()
            .map(|node| {
                vec![Tile {
                    node,
                    left: 0,
                    width: self.width,
                }]
            })
            .collect();
        let scale = self.width as f64 / nodes[root].weight.period.max(1) as f64;
        let mut level = vec![(root, 0.0)];
        while !level.is_empty() {
            let (mut tiles, mut next) = (Vec::new(), Vec::new());
            for (parent, mut edge) in level {
                for &node in &nodes[parent].children {
                    let start: f64 = edge;
                    edge += nodes[node].weight.period as f64 * scale;
                    let (left, right) = (start.round() as usize, edge.round() as usize);
                    if right > left && edge - start >= 0.5 {
                        tiles.push(Tile {
                            node,
                            left,
                            width: right - left,
                        });
                        next.push((node, start));
                    }
                }
            }
            self.tiles.extend((!tiles.is_empty()).then_some(tiles));
            level = next;
        }
        let is_drawn = |node: &usize| self.level_of(*node).iter().any(|tile| tile.node == *node);
        self.cursor = self
            .flames
            .lineage(self.cursor)
            .find(is_drawn)
            .unwrap_or(root);
    }

    fn level_of(&self, node: usize) -> &[Tile] {
        self.tiles
            .get(self.flames.nodes[node].depth)
            .map_or(&[], Vec::as_slice)
    }

    fn step(&self, key: KeyCode) -> Option<usize> {
        let (nodes, level) = (&self.flames.nodes, self.level_of(self.cursor));
        let at = level.iter().position(|tile| tile.node == self.cursor)?;
        match key {
            KeyCode::Left => Some(level[at.checked_sub(1)?].node),
            KeyCode::Right => Some(level.get(at + 1)?.node),
            KeyCode::Down => Some(nodes[self.cursor].parent),
            _ => {
                let above = self
                    .tiles
                    .get(nodes[self.cursor].depth + 1)?
                    .iter()
                    .map(|tile| tile.node);
                above
                    .filter(|&node| nodes[node].parent == self.cursor)
                    .max_by_key(|&node| nodes[node].weight.period)
            }
        }
    }

    fn is_marked(&self, node: usize) -> bool {
        !self.marked.is_empty() && self.flames.name(node).contains(&self.marked)
    }

    fn line(&self, scene: &Scene, tiles: &[Tile]) -> Line<'static> {
        let (mut line, mut edge, catalog) = (Line::default(), 0, scene.session().catalog());
        for tile in tiles {
            let (name, frame) = (
                self.flames.name(tile.node),
                self.flames.nodes[tile.node].frame,
            );
            let style = match paint::flame(
                name,
                frame.map(|frame| catalog.frame(frame).mode.is_kernel()),
            ) {
                _ if tile.node == self.cursor => paint::heading().reversed(),
                _ if self.is_marked(tile.node) => paint::marked(),
                style if paint::has_colour() => style,
                style => style.underlined(),
            };
            let label = if tile.width > 2 { name } else { "" };
            line.push_span(" ".repeat(tile.left.saturating_sub(edge)));
            line.push_span(Span::styled(
                format!("▏{}", paint::fit_name(label, tile.width.saturating_sub(1))),
                style,
            ));
            edge = tile.left + tile.width;
        }
        line
    }

    fn caption(&self) -> Line<'static> {
        let (node, total) = (
            &self.flames.nodes[self.cursor],
            self.flames.nodes[0].weight.period,
        );
        let samples = base::text::counted(node.weight.samples, "sample");
        let figures = format!("{:.2}%  {samples}  ", percent(node.weight.period, total));
        let name = shorten(
            self.flames.name(self.cursor),
            self.width.saturating_sub(figures.len()),
        );
        Line::styled(figures + &name, paint::heading())
    }
}

impl Page for FlamePage {
    fn title(&self, scene: &Scene, _: usize) -> String {
        scene.title()
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, _: &Scene) -> Option<String> {
        let nodes = &self.flames.nodes;
        if self.marked.is_empty() {
            let from = if self.order == CallOrder::Caller {
                ""
            } else {
                " from the leaves (x)"
            };
            return Some(format!(
                "flame graph{from}{}",
                if self.zooms.is_empty() {
                    ""
                } else {
                    ", zoomed (Esc)"
                }
            ));
        }
        let is_outermost = |node: &usize| {
            self.flames
                .lineage(*node)
                .skip(1)
                .all(|below| !self.is_marked(below))
        };
        let marked = (0..nodes.len())
            .filter(|&node| self.is_marked(node))
            .filter(is_outermost);
        let period = marked.fold(0u64, |sum, node| {
            sum.saturating_add(nodes[node].weight.period)
        });
        Some(format!(
            "{:.2}% under \"{}\"",
            percent(period, nodes[0].weight.period),
            self.marked
        ))
    }

    fn lines(&mut self, scene: &Scene, width: usize, height: usize) -> Vec<Line<'static>> {
        self.width = width;
        self.lay_out();
        let (rows, depth) = (
            height.saturating_sub(1).max(1),
            self.flames.nodes[self.cursor].depth,
        );
        // Half a screen above the cursor stays in sight.
        let floor = self.floor.max((depth + 1 + rows / 2).saturating_sub(rows));
        self.floor = floor.min(depth).min(self.tiles.len().saturating_sub(rows));
        let level = |depth| {
            self.tiles
                .get(depth)
                .map_or_else(Line::default, |tiles: &Vec<Tile>| self.line(scene, tiles))
        };
        (self.floor..self.floor + rows)
            .rev()
            .map(level)
            .chain([self.caption()])
            .collect()
    }

    fn press(&mut self, scene: &mut Scene, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let frame = self.flames.nodes[self.cursor].frame;
        match key {
            Up | Down | Left | Right => {
                self.lay_out();
                self.cursor = self.step(key).unwrap_or(self.cursor);
            }
            Enter | Char('+') if self.cursor != self.zooms.last().copied().unwrap_or(0) => {
                self.zooms.push(self.cursor)
            }
            Enter | Char('+') => {}
            Esc | Backspace | Char('-') if self.zooms.pop().is_some() => {}
            Esc | Char('g' | 'q') => return Reaction::Back,
            Char('x') => {
                self.order = if self.order == CallOrder::Caller {
                    CallOrder::Callee
                } else {
                    CallOrder::Caller
                };
                (self.flames, self.cursor) = (build(scene, self.order), 0);
                self.zooms.clear();
            }
            Char('a') => {
                return frame.map_or(Reaction::say("This is no function"), |it| {
                    Reaction::annotate(scene, it)
                });
            }
            Char('w') => {
                let text = frame.map_or_else(
                    || self.flames.name(self.cursor).into(),
                    |frame| scene.describe(frame),
                );
                return Reaction::Show(Popup::text("Name", text));
            }
            Char('/') => return Reaction::Show(Popup::question("Mark the names with", '/')),
            _ => return Reaction::Unknown,
        }
        Reaction::Done
    }

    fn answer(&mut self, _: &mut Scene, _: char, text: &str) -> Reaction {
        self.marked = text.into();
        Reaction::Done
    }

    fn update(&mut self, scene: &Scene, _: bool) {
        let old = std::mem::replace(&mut self.flames, build(scene, self.order));
        for node in self.zooms.iter_mut().chain([&mut self.cursor]) {
            *node = self.flames.counterpart(&old, *node);
        }
    }
}
