//! One row's call graph as text.

use std::cmp::Reverse;
use std::io::{self, Write};

use profile::Weight;

use super::call_tree::{CallGraphs, CallNode};
use super::graph_style::{GraphKind, GraphStyle, GraphValue};
use crate::number::percent;

const MARGIN: &str = "            ";
const INDENT: &str = "          ";

pub(super) struct GraphText<'a> {
    pub graphs: &'a CallGraphs,
    pub style: GraphStyle,
    /// The period of all samples.
    pub total: u64,
    /// The row starts with its symbol, so the graph need not repeat it.
    pub skip_first: bool,
    /// Between the names of a folded chain.
    pub separator: &'a str,
}

/// The way from the root to a node at which chains end.
struct Path<'a> {
    node: &'a CallNode,
    names: Vec<&'a str>,
}

impl GraphText<'_> {
    pub fn write(&self, out: &mut dyn Write, root: &CallNode, row_period: u64) -> io::Result<()> {
        match self.style.kind {
            GraphKind::None => Ok(()),
            GraphKind::Graph | GraphKind::Fractal => self.write_tree(out, root, row_period),
            GraphKind::Flat => self.write_flat(out, root),
            GraphKind::Folded => self.write_folded(out, root),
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
        let mut parent = root;
        let mut trunk: &[u32] = &[];
        // A single branch that has the row's whole weight needs no percentage.
        if let [only] = root.children.as_slice()
            && only.total.period == row_period
        {
            parent = only;
            trunk = &self.limited(&only.frames)[usize::from(self.skip_first)..];
        }

        let mut prefix = MARGIN.to_owned();
        if let Some((&first, rest)) = trunk.split_first() {
            writeln!(out, "{MARGIN}|\n{MARGIN}---{}", self.graphs.name(first))?;
            prefix += "   ";
            self.write_steps(out, rest, &prefix)?;
        }
        self.write_branches(out, parent, row_period, &mut prefix)?;
        if !trunk.is_empty() || !parent.children.is_empty() {
            writeln!(out)?;
        }
        Ok(())
    }

    fn write_steps(&self, out: &mut dyn Write, steps: &[u32], prefix: &str) -> io::Result<()> {
        for &step in steps {
            writeln!(out, "{prefix}{}", self.graphs.name(step))?;
        }
        Ok(())
    }

    /// `below` is the period of the chains that go on below `parent`.
    fn write_branches(
        &self,
        out: &mut dyn Write,
        parent: &CallNode,
        below: u64,
        prefix: &mut String,
    ) -> io::Result<()> {
        let is_fractal = self.style.kind == GraphKind::Fractal;
        let whole = if is_fractal { below } else { self.total };
        let shown = self.limited(&parent.children);

        // A fractal's percentages add up to 100, with one last line for all that is left out.
        let mut left_out = Weight::default();
        if is_fractal && !shown.is_empty() {
            left_out.samples = parent.total.samples;
            left_out.period = below;
            for child in shown {
                left_out.samples -= child.total.samples;
                left_out.period = left_out.period.saturating_sub(child.total.period);
            }
        }

        for (index, child) in shown.iter().enumerate() {
            let is_last = index + 1 == parent.children.len() && left_out.period == 0;
            let bar = if is_last { ' ' } else { '|' };
            let value = self.value(child.total, whole);
            let first = self.graphs.name(child.frames[0]);
            writeln!(out, "{prefix}|{INDENT}\n{prefix}{bar}--{value}--{first}")?;

            let outer_length = prefix.len();
            prefix.push(bar);
            prefix.push_str(INDENT);
            self.write_steps(out, &child.frames[1..], prefix)?;
            let below_child = child.total.period.saturating_sub(child.own.period);
            self.write_branches(out, child, below_child, prefix)?;
            prefix.truncate(outer_length);
        }

        if left_out.period > 0 {
            writeln!(out, "{prefix} --{}--[...]", self.value(left_out, whole))?;
        }
        Ok(())
    }

    fn write_flat(&self, out: &mut dyn Write, root: &CallNode) -> io::Result<()> {
        for path in self.limited(&self.paths(root)) {
            // As in perf, the figure includes the longer paths that start with this one.
            let value = self.value(path.node.total, self.total);
            writeln!(out, "           {value}")?;
            for name in &path.names {
                writeln!(out, "                {name}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn write_folded(&self, out: &mut dyn Write, root: &CallNode) -> io::Result<()> {
        for path in self.limited(&self.paths(root)) {
            let value = self.value(path.node.own, self.total);
            writeln!(out, "{value} {}", path.names.join(self.separator))?;
        }
        Ok(())
    }

    /// Those over the threshold, the heaviest first.
    fn paths<'b>(&'b self, root: &'b CallNode) -> Vec<Path<'b>> {
        let least = self.style.threshold(self.total).least_period();
        let mut paths = Vec::new();
        let mut pending = vec![Path {
            node: root,
            names: Vec::new(),
        }];
        while let Some(path) = pending.pop() {
            for node in &path.node.children {
                let mut names = path.names.clone();
                names.extend(node.frames.iter().map(|&step| self.graphs.name(step)));
                pending.push(Path { node, names });
            }
            let own = path.node.own;
            if !path.names.is_empty() && own.samples > 0 && own.period >= least {
                paths.push(path);
            }
        }
        paths.sort_by(|a, b| {
            (Reverse(a.node.own.period), &a.names).cmp(&(Reverse(b.node.own.period), &b.names))
        });
        paths
    }
}
