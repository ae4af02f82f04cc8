//! The two tables of `c2c report`: the contended lines, and who touches which offset of each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use analysis::sharing::Count::*;
use analysis::sharing::{Count, Evidence, Line, Options, Row, Sharing, Tally};
use base::text::printable;
use perfdata::memory_layout::{Nodes, cache_line_size};
use profile::{Catalog, Frame, Session, Timeline};

use super::grid::{Column, Grid};
use super::place;
use super::totals::write_title;
use crate::frame_text;
use crate::number::percent;
use crate::report::{CallOrder, GraphKind, GraphStyle};
use crate::sample_text::NOT_AVAILABLE;

/// A line with less of all contended loads is left out, as in perf.
const LEAST_PERCENT: f64 = 0.1;
const SYMBOL_WIDTH: usize = 30;

/// What the last column says of each node whose CPUs made the accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeDetail {
    Number,
    Shares,
    Cpus,
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// Also lines with few contended loads, and rows with none.
    pub shows_all: bool,
    pub full_symbols: bool,
    pub nodes: NodeDetail,
    pub graph: GraphStyle,
}

struct Tables<'a> {
    session: &'a Session,
    timeline: &'a Timeline,
    catalog: &'a Catalog,
    options: &'a Options,
    style: &'a Style,
    nodes: Nodes,
}

#[derive(Clone, Copy)]
struct Ranked<'a> {
    index: usize,
    line: &'a Line,
}

struct RowOf<'a> {
    line: &'a Line,
    row: &'a Row,
    variable: String,
}

pub fn write_lines(
    out: &mut dyn Write,
    session: &Session,
    sharing: &Sharing,
    options: &Options,
    style: &Style,
) -> io::Result<()> {
    let tables = Tables {
        session,
        timeline: &session.timeline(),
        catalog: &session.catalog(),
        options,
        style,
        nodes: Nodes::of(&session.header.features),
    };
    let total = sharing.totals.contended(options.evidence);
    let mut shown = Vec::new();
    for (index, line) in sharing.lines.iter().enumerate() {
        let share = percent(line.tally.contended(options.evidence), total);
        if style.shows_all || share >= LEAST_PERCENT {
            shown.push(Ranked { index, line });
        }
    }

    writeln!(out)?;
    write_title(out, 11, "Shared Data Cache Line Table")?;
    let mut grid = tables.line_grid(total);
    let rows: Vec<_> = shown.iter().map(|line| grid.cells(line)).collect();
    grid.write_headings(out)?;
    for cells in &rows {
        grid.write_row(out, cells)?;
    }

    writeln!(out)?;
    write_title(out, 6, "Shared Cache Line Distribution Pareto")?;
    tables.write_offsets(out, &shown)
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.2}%", percent(part, whole))
}

/// `0-2,5`
fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let sorted: Vec<u32> = BTreeSet::from_iter(numbers).into_iter().collect();
    let mut runs = Vec::new();
    for run in sorted.chunk_by(|before, after| before + 1 == *after) {
        runs.push(match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    }
    runs.join(",")
}

impl<'a> Tables<'a> {
    /// The two kinds of contended loads, the remote one first.
    fn contended_kinds(&self) -> [Count; 2] {
        match self.options.evidence {
            Evidence::Peers => [RemotePeer, LocalPeer],
            _ => [RemoteHitm, LocalHitm],
        }
    }

    fn nodes_of_memory(&self, addresses: &BTreeSet<u64>) -> String {
        let nodes = addresses
            .iter()
            .filter_map(|&it| self.nodes.of_physical_address(it));
        match list(nodes) {
            nodes if nodes.is_empty() => NOT_AVAILABLE.into(),
            nodes => nodes,
        }
    }

    fn line_grid(&'a self, total: u64) -> Grid<'a, Ranked<'a>> {
        let figure = |heading, width, of: fn(&Tally) -> u64| {
            Column::new(heading, width, move |it: &Ranked| {
                of(&it.line.tally).to_string()
            })
        };
        let count = |heading, width, count: Count| {
            Column::new(heading, width, move |it: &Ranked| {
                it.line.tally[count].to_string()
            })
        };
        let evidence = self.options.evidence;
        let is_double = self.options.line_size > cache_line_size(&self.session.header.features);

        let mut grid = Grid::new();
        grid.add(
            "",
            [Column::new("Index", 5, |it: &Ranked| it.index.to_string())],
        );
        grid.add(
            if is_double {
                "Double-Cacheline"
            } else {
                "Cacheline"
            },
            [
                Column::new("Address", 18, |it: &Ranked| {
                    format!("{:#x}", it.line.address)
                }),
                Column::new("Node", 4, |it: &Ranked| {
                    self.nodes_of_memory(&it.line.physical_lines)
                }),
                Column::new("PA cnt", 6, |it: &Ranked| {
                    it.line.physical_lines.len().to_string()
                }),
            ],
        );
        let (title, heading) = match evidence {
            Evidence::AllHitms => ("Tot", "Hitm"),
            Evidence::LocalHitms => ("Lcl", "Hitm"),
            Evidence::RemoteHitms => ("Rmt", "Hitm"),
            Evidence::Peers => ("Peer", "Snoop"),
        };
        let of_all = move |it: &Ranked| share(it.line.tally.contended(evidence), total);
        grid.add(title, [Column::new(heading, 7, of_all)]);
        if evidence == Evidence::Peers {
            let all = figure("Total", 7, |it| it.contended(Evidence::Peers));
            grid.add(
                "Load Peer",
                [
                    all,
                    count("Local", 7, LocalPeer),
                    count("Remote", 7, RemotePeer),
                ],
            );
        } else {
            let all = figure("Total", 7, |it| it.contended(Evidence::AllHitms));
            grid.add(
                "Load Hitm",
                [
                    all,
                    count("LclHitm", 7, LocalHitm),
                    count("RmtHitm", 7, RemoteHitm),
                ],
            );
        }
        grid.add("Total", [figure("records", 7, Tally::accesses_by_level)]);
        grid.add("Total", [figure("Loads", 7, Tally::loads_by_level)]);
        grid.add("Total", [count("Stores", 7, Stores)]);
        grid.add(
            "Stores",
            [
                count("L1Hit", 7, StoreL1Hit),
                count("L1Miss", 7, StoreL1Miss),
                count("N/A", 7, StoreUnknown),
            ],
        );
        grid.add(
            "Core Load Hit",
            [
                count("FB", 7, FillBuffer),
                count("L1", 7, L1),
                count("L2", 7, L2),
            ],
        );
        grid.add(
            "LLC Load Hit",
            [
                count("LclHit", 8, LastLevel),
                count("LclHitm", 7, LocalHitm),
            ],
        );
        grid.add(
            "RMT Load Hit",
            [
                count("RmtHit", 8, RemoteHit),
                count("RmtHitm", 7, RemoteHitm),
            ],
        );
        grid.add(
            "Load Dram",
            [count("Lcl", 8, LocalDram), count("Rmt", 8, RemoteDram)],
        );
        grid
    }

    fn row_grid(&'a self, has_variables: bool) -> Grid<'a, RowOf<'a>> {
        let of_line = |heading, count: Count| {
            Column::new(heading, 7, move |it: &RowOf| {
                share(it.row.tally[count], it.line.tally[count])
            })
        };
        let cycles = |heading, kind: Count| {
            Column::new(heading, 8, move |it: &RowOf| {
                format!("{:.0}", it.row.mean_cycles(kind))
            })
        };
        let [remote, local] = self.contended_kinds();
        let is_peer = self.options.evidence == Evidence::Peers;
        let grouping = self.options.grouping;

        let mut grid = Grid::new();
        grid.add("", [Column::new("Num", 5, |_| String::new())]);
        if is_peer {
            grid.add(
                "Peer Snoop",
                [of_line("Rmt", remote), of_line("Lcl", local)],
            );
        } else {
            grid.add(
                "HITM",
                [of_line("RmtHitm", remote), of_line("LclHitm", local)],
            );
        }
        grid.add(
            "Store Refs",
            [
                of_line("L1 Hit", StoreL1Hit),
                of_line("L1 Miss", StoreL1Miss),
                of_line("N/A", StoreUnknown),
            ],
        );
        grid.add(
            "Data address",
            [
                Column::new("Offset", 18, |it: &RowOf| format!("{:#x}", it.row.offset)),
                Column::new("Node", 4, |it: &RowOf| {
                    self.nodes_of_memory(&it.row.physical_lines)
                }),
                Column::new("PA cnt", 6, |it: &RowOf| {
                    it.row.physical_lines.len().to_string()
                }),
            ],
        );
        if grouping.process {
            grid.add(
                "",
                [Column::new("Pid", 7, |it: &RowOf| it.row.pid.to_string())],
            );
        }
        if grouping.thread {
            grid.add(
                "",
                [Column::of_names("Tid", 0, |it: &RowOf| {
                    self.thread(it.row.tid)
                })],
            );
        }
        if grouping.code_address {
            let address = |it: &RowOf| format!("{:#x}", it.row.code_address);
            grid.add("", [Column::new("Code address", 18, address)]);
        }
        let [of_remote, of_local] = if is_peer {
            ["rmt peer", "lcl peer"]
        } else {
            ["rmt hitm", "lcl hitm"]
        };
        grid.add(
            "cycles",
            [
                cycles(of_remote, remote),
                cycles(of_local, local),
                cycles("load", Loads),
            ],
        );
        let records = |it: &RowOf| it.row.tally.accesses_by_level().to_string();
        grid.add("Total", [Column::new("records", 7, records)]);
        let cpus = |it: &RowOf| it.row.by_cpu.range(0..).count().to_string();
        grid.add("cpu", [Column::new("cnt", 8, cpus)]);

        self.add_code_columns(&mut grid);
        if has_variables {
            grid.add(
                "",
                [Column::of_names("Variable", 0, |it: &RowOf| {
                    it.variable.clone()
                })],
            );
        }
        let heading = match self.style.nodes {
            NodeDetail::Number => "Node",
            NodeDetail::Shares if is_peer => "Node{cpus %peers %stores}",
            NodeDetail::Shares => "Node{cpus %hitms %stores}",
            NodeDetail::Cpus => "Node{cpu list}",
        };
        grid.add(
            "",
            [Column::last(heading, 4, |it: &RowOf| {
                self.nodes_of_cpus(it.row)
            })],
        );
        grid
    }

    fn add_code_columns(&'a self, grid: &mut Grid<'a, RowOf<'a>>) {
        let catalog = self.catalog;
        let grouping = self.options.grouping;
        if grouping.code_address {
            let symbol = |it: &RowOf| self.symbol(catalog.frame(it.row.frame));
            grid.add("", [Column::of_names("Symbol", 0, symbol)]);
        }
        if grouping.code_address || grouping.object {
            let object = |it: &RowOf| catalog.short_name_of(catalog.frame(it.row.frame)).into();
            grid.add("Shared", [Column::of_names("Object", 16, object)]);
        }
        if self.options.source_lines {
            let line =
                |it: &RowOf| frame_text::source_line(catalog, catalog.frame(it.row.frame), false);
            grid.add("", [Column::of_names("Source:Line", 0, line)]);
        }
    }

    fn thread(&self, tid: i32) -> String {
        format!(
            "{tid:7}:{}",
            self.timeline.comm_name(self.timeline.last_comm(tid))
        )
    }

    fn function(&self, frame: &Frame) -> String {
        match self.catalog.symbol_of(frame) {
            Some(symbol) => frame_text::name_and_mark(self.catalog, symbol),
            None => format!("{:#018x}", frame.position.0),
        }
    }

    fn symbol(&self, frame: &Frame) -> String {
        let text = format!("[{}] {}", frame.mode.letter(), self.function(frame));
        if self.style.full_symbols || text.chars().count() <= SYMBOL_WIDTH {
            return text;
        }
        // Without the mark, what is left might be the name of another function.
        text.chars().take(SYMBOL_WIDTH - 1).chain(['…']).collect()
    }

    fn nodes_of_cpus(&self, row: &Row) -> String {
        let mut by_node: BTreeMap<u32, (Vec<u32>, Tally)> = BTreeMap::new();
        for (&cpu, tally) in row.by_cpu.range(0..) {
            if let Some(node) = self.nodes.of_cpu(cpu as u32) {
                let (cpus, sum) = by_node.entry(node).or_default();
                cpus.push(cpu as u32);
                *sum += tally;
            }
        }
        if by_node.is_empty() {
            return format!(" {NOT_AVAILABLE}");
        }

        let share = |part, whole| match whole {
            0 => "n/a".to_owned(),
            _ => format!("{:.1}%", percent(part, whole)),
        };
        let evidence = self.options.evidence;
        let mut parts = Vec::new();
        for (node, (cpus, tally)) in by_node {
            parts.push(match self.style.nodes {
                NodeDetail::Number => format!("{node:2}"),
                NodeDetail::Shares => format!(
                    "{node:2}{{{:2} {:>6} {:>6}}}",
                    cpus.len(),
                    share(tally.contended(evidence), row.tally.contended(evidence)),
                    share(tally[Stores], row.tally[Stores]),
                ),
                NodeDetail::Cpus => format!("{node:2}{{{}}}", list(cpus)),
            });
        }
        parts.join(" ")
    }

    /// The rows of a line that are shown.
    fn rows_of(&self, line: &'a Line) -> Vec<RowOf<'a>> {
        let mut rows = Vec::new();
        for row in &line.rows {
            let takes_part = row.tally.contended(self.options.evidence) + row.tally[Stores] > 0;
            if takes_part || self.style.shows_all {
                let mut name = Vec::new();
                place::write_field(&mut name, self.session, &row.place);
                let variable = printable(&name).into_owned();
                rows.push(RowOf {
                    line,
                    row,
                    variable,
                });
            }
        }
        rows
    }

    fn write_offsets(&'a self, out: &mut dyn Write, lines: &[Ranked<'a>]) -> io::Result<()> {
        let rows: Vec<Vec<RowOf>> = lines.iter().map(|it| self.rows_of(it.line)).collect();
        let mut grid = self.row_grid(rows.iter().flatten().any(|it| !it.variable.is_empty()));
        let cells: Vec<_> = rows.iter().flatten().map(|row| grid.cells(row)).collect();
        grid.write_headings(out)?;

        let mut cells = cells.iter();
        for (ranked, rows) in lines.iter().zip(&rows) {
            self.write_banner(out, ranked)?;
            for (it, cells) in rows.iter().zip(&mut cells) {
                grid.write_row(out, cells)?;
                self.write_stacks(out, it.row)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    /// What the percentages of a line's rows are of.
    fn write_banner(&self, out: &mut dyn Write, Ranked { index, line }: &Ranked) -> io::Result<()> {
        let [remote, local] = self.contended_kinds();
        let rule = "-".repeat(70);
        write!(out, "  {rule}\n  {index:5}")?;
        for count in [remote, local, StoreL1Hit, StoreL1Miss, StoreUnknown] {
            write!(out, "  {:7}", line.tally[count])?;
        }
        writeln!(out, "  {:#18x}\n  {rule}", line.address)
    }

    /// A line for each of a row's heavier call chains, with its share of the row's samples.
    fn write_stacks(&self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        let style = self.style.graph;
        if style.kind == GraphKind::None {
            return Ok(());
        }
        let mut by_text: BTreeMap<String, u64> = BTreeMap::new();
        for (stack, samples) in &row.stacks {
            let frames = stack.iter().map(|&id| self.catalog.frame(id));
            let mut names: Vec<String> = frames.map(|frame| self.function(frame)).collect();
            let mut arrow = " <- ";
            if style.order == Some(CallOrder::Caller) {
                names.reverse();
                arrow = " -> ";
            }
            *by_text.entry(names.join(arrow)).or_default() += samples;
        }

        let mut stacks = Vec::from_iter(by_text);
        stacks.sort_by_key(|(_, samples)| Reverse(*samples));
        for (text, samples) in stacks.iter().take(style.limit.unwrap_or(usize::MAX)) {
            let share = percent(*samples, row.tally[Records]);
            if share >= style.min_percent {
                writeln!(out, "{:18}|-{share:6.2}%  {text}", "")?;
            }
        }
        Ok(())
    }
}
