//! Call graphs as text, and the `-g` option that says how.

use std::io::{self, Write};

use profile::Weight;

use super::CallOrder;
use super::call_tree::{CallGraphs, CallNode, Threshold};
use crate::number::percent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKind {
    None,
    /// A tree with percentages of the whole.
    Graph,
    /// A tree with percentages of the parent.
    Fractal,
    Flat,
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphValue {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphStyle {
    pub kind: GraphKind,
    pub min_percent: f64,
    /// The most branches shown under one node.
    pub limit: Option<usize>,
    pub order: Option<CallOrder>,
    pub value: GraphValue,
    /// Frames are told apart by source line.
    pub lines: bool,
}

impl Default for GraphStyle {
    fn default() -> GraphStyle {
        GraphStyle {
            kind: GraphKind::Graph,
            min_percent: 0.5,
            limit: None,
            order: None,
            value: GraphValue::Percent,
            lines: false,
        }
    }
}

impl GraphStyle {
    /// Applies words such as `graph,0.5,caller`, in any order and cut short at will.
    pub fn with(mut self, text: &str) -> Result<GraphStyle, String> {
        type Setter = fn(&mut GraphStyle);
        const WORDS: [(&str, Setter); 13] = [
            ("graph", |style| style.kind = GraphKind::Graph),
            ("flat", |style| style.kind = GraphKind::Flat),
            ("fractal", |style| style.kind = GraphKind::Fractal),
            ("folded", |style| style.kind = GraphKind::Folded),
            ("none", |style| style.kind = GraphKind::None),
            ("caller", |style| style.order = Some(CallOrder::Caller)),
            ("callee", |style| style.order = Some(CallOrder::Callee)),
            ("function", |style| style.lines = false),
            ("address", |style| style.lines = true),
            ("srcline", |style| style.lines = true),
            ("percent", |style| style.value = GraphValue::Percent),
            ("period", |style| style.value = GraphValue::Period),
            ("count", |style| style.value = GraphValue::Count),
        ];
        let mut has_threshold = false;
        for word in text.split(',').filter(|word| !word.is_empty()) {
            match (
                WORDS.iter().find(|(name, _)| name.starts_with(word)),
                word.parse::<f64>(),
            ) {
                (Some((_, set)), _) => set(&mut self),
                (None, Ok(number)) if number >= 0.0 && has_threshold => {
                    self.limit = Some(number as usize).filter(|&limit| limit > 0)
                }
                (None, Ok(number)) if number >= 0.0 => {
                    (self.min_percent, has_threshold) = (number, true)
                }
                _ => {
                    let words = WORDS.map(|(name, _)| name).join(", ");
                    return Err(format!(
                        "`{word}` is not something that ferf's -g takes; give a threshold, a limit, or {words}"
                    ));
                }
            }
        }
        Ok(self)
    }

    pub fn threshold(&self, total: u64) -> Threshold {
        match self.kind {
            GraphKind::Fractal => Threshold::ShareOfParent(self.min_percent / 100.0),
            _ => Threshold::Period((total as f64 * (self.min_percent / 100.0)) as u64),
        }
    }
}

pub(super) struct GraphText<'a> {
    pub graphs: &'a CallGraphs,
    pub style: GraphStyle,
    /// The period of all samples.
    pub total: u64,
    /// The row starts with its symbol, so the graph need not repeat it.
    pub skip_first: bool,
    pub separator: &'a str,
}

const MARGIN: &str = "            ";
const INDENT: &str = "          ";

impl GraphText<'_> {
    pub fn write(&self, out: &mut dyn Write, root: &CallNode, row_period: u64) -> io::Result<()> {
        match self.style.kind {
            GraphKind::None => Ok(()),
            GraphKind::Graph | GraphKind::Fractal => self.write_tree(out, root, row_period),
            GraphKind::Flat | GraphKind::Folded => self.write_paths(out, root),
        }
    }

    fn value(&self, weight: Weight, whole: u64) -> String {
        match self.style.value {
            GraphValue::Percent => format!("{:.2}%", percent(weight.period, whole)),
            GraphValue::Period => weight.period.to_string(),
            GraphValue::Count => weight.samples.to_string(),
        }
    }

    fn limited<'b, T>(&self, items: &'b [T]) -> &'b [T] {
        &items[..items.len().min(self.style.limit.unwrap_or(usize::MAX))]
    }

    fn write_tree(&self, out: &mut dyn Write, root: &CallNode, row_period: u64) -> io::Result<()> {
        let (mut prefix, mut parent, mut trunk) = (MARGIN.to_owned(), root, &[][..]);
        // A single branch that has the row's whole weight needs no percentage.
        if let [only] = root.children.as_slice()
            && only.total.period == row_period
        {
            (parent, trunk) = (
                only,
                &self.limited(&only.frames)[usize::from(self.skip_first)..],
            );
        }
        for (index, &step) in trunk.iter().enumerate() {
            if index == 0 {
                writeln!(out, "{MARGIN}|\n{MARGIN}---{}", self.graphs.name(step))?;
                prefix += "   ";
            } else {
                writeln!(out, "{prefix}{}", self.graphs.name(step))?;
            }
        }
        self.write_branches(out, parent, row_period, &mut prefix)?;
        if trunk.is_empty() && parent.children.is_empty() {
            Ok(())
        } else {
            writeln!(out)
        }
    }

    /// `below` is the period that a fractal's percentages are of.
    fn write_branches(
        &self,
        out: &mut dyn Write,
        parent: &CallNode,
        below: u64,
        prefix: &mut String,
    ) -> io::Result<()> {
        let is_fractal = self.style.kind == GraphKind::Fractal;
        let (whole, shown) = (
            if is_fractal { below } else { self.total },
            self.limited(&parent.children),
        );
        let mut shown_weight = Weight::default();
        shown.iter().for_each(|child| shown_weight += child.total);
        let left_over = if is_fractal && !shown.is_empty() {
            below.saturating_sub(shown_weight.period)
        } else {
            0
        };
        for (index, child) in shown.iter().enumerate() {
            let bar = if index + 1 == parent.children.len() && left_over == 0 {
                ' '
            } else {
                '|'
            };
            let (value, first) = (
                self.value(child.total, whole),
                self.graphs.name(child.frames[0]),
            );
            writeln!(out, "{prefix}|{INDENT}\n{prefix}{bar}--{value}--{first}")?;
            let outer = prefix.len();
            prefix.push(bar);
            prefix.push_str(INDENT);
            child.frames[1..]
                .iter()
                .try_for_each(|&step| writeln!(out, "{prefix}{}", self.graphs.name(step)))?;
            self.write_branches(
                out,
                child,
                child.total.period.saturating_sub(child.own.period),
                prefix,
            )?;
            prefix.truncate(outer);
        }
        if left_over > 0 {
            let samples = parent.total.samples - shown_weight.samples;
            writeln!(
                out,
                "{prefix} --{}--[...]",
                self.value(
                    Weight {
                        samples,
                        period: left_over
                    },
                    whole
                )
            )?;
        }
        Ok(())
    }

    fn write_paths(&self, out: &mut dyn Write, root: &CallNode) -> io::Result<()> {
        let least = if let Threshold::Period(period) = self.style.threshold(self.total) {
            period
        } else {
            0
        };
        let mut paths = Vec::new();
        let mut pending: Vec<_> = root
            .children
            .iter()
            .map(|child| (child, Vec::new()))
            .collect();
        while let Some((node, mut names)) = pending.pop() {
            names.extend(node.frames.iter().map(|&step| self.graphs.name(step)));
            pending.extend(node.children.iter().map(|child| (child, names.clone())));
            if node.own.samples > 0 && node.own.period >= least {
                paths.push((node, names));
            }
        }
        paths.sort_by(|a, b| {
            b.0.own
                .period
                .cmp(&a.0.own.period)
                .then_with(|| a.1.cmp(&b.1))
        });
        self.limited(&paths).iter().try_for_each(|(node, names)| {
            // As in perf, a flat path's figure includes the longer paths that start with it.
            let value = self.value(
                if self.style.kind == GraphKind::Flat {
                    node.total
                } else {
                    node.own
                },
                self.total,
            );
            match self.style.kind {
                GraphKind::Folded => writeln!(out, "{value} {}", names.join(self.separator)),
                _ => writeln!(
                    out,
                    "           {value}\n                {}\n",
                    names.join("\n                ")
                ),
            }
        })
    }
}
