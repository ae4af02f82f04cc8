//! A report in perf's `--stdio` layout.

mod column;
mod rows;

use std::io::{self, Write};

use base::text::printable;
use perfdata::Events;
use profile::{Profile, Session};

use super::call_tree::CallGraphs;
use super::graph_style::{GraphKind, GraphStyle};
use super::keys::Key;
use super::parallel_map::map_in_order;
use super::row_index::RowId;
use super::table::{Share, Table};
use super::{Column, Spec};
use crate::event_text;
use column::FittedColumn;
use rows::TableText;

/// In addresses.
const SMALL_TABLE: usize = 4096;
const TABLES_IN_A_GROUP: usize = 16;

/// How the tables look, on which their figures do not depend.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// No comment lines.
    pub quiet: bool,
    /// Even when quiet, each table has a line that names its events.
    pub keeps_titles: bool,
    pub separator: Option<String>,
    /// For the first columns; 0 leaves one as it is.
    pub widths: Vec<usize>,
    pub percent_limit: f64,
    pub graph: GraphStyle,
    pub hierarchy: bool,
    /// The user's sort keys start with the symbol.
    pub symbol_leads: bool,
    /// The most rows of a table.
    pub row_limit: Option<usize>,
}

impl Layout {
    /// The rows that the limits leave, in order.
    pub fn shown_rows(&self, table: &Table) -> Vec<RowId> {
        let has_limit = self.percent_limit > 0.0;
        let rows = table.rows.iter().copied();
        rows.filter(|&row| !has_limit || table.share(table.numbers(row)) >= self.percent_limit)
            .take(self.row_limit.unwrap_or(usize::MAX))
            .collect()
    }
}

/// Writes a table for each event or group. `lost` is the number of samples that the kernel lost.
pub fn write(
    out: &mut dyn Write,
    session: &Session,
    profile: &Profile,
    spec: &Spec,
    layout: &Layout,
    lost: u64,
) -> io::Result<()> {
    let constants = constant_keys(spec);
    if !layout.quiet {
        for (key, value) in &constants {
            writeln!(out, "# {}: {}", key.name(), printable(value.as_bytes()))?;
        }
        writeln!(out, "#\n# Total Lost Samples: {lost}\n#")?;
    }
    let mut shown = spec.columns.shown.clone();
    if !layout.hierarchy {
        shown.retain(|column| !constants.iter().any(|(key, _)| column.key() == Some(key)));
    }

    let (classified, shares) = spec.deal(session, profile);
    let write_share = |out: &mut dyn Write, share: &Share| {
        let table = Table::new(&session.catalog(), profile, spec, classified.clone(), share);
        write_table(out, session, profile, table, spec, layout, &shown)
    };
    // A large table is formatted on several threads, and small ones side by side.
    let is_small = |share: &Share| share.addresses < SMALL_TABLE;
    for run in shares.chunk_by(|a, b| is_small(a) && is_small(b)) {
        if let [alone] = run {
            write_share(out, alone)?;
            continue;
        }
        let groups: Vec<&[Share]> = run.chunks(TABLES_IN_A_GROUP).collect();
        let text_of = |group: &&[Share]| {
            let mut text = Vec::new();
            for share in *group {
                write_share(&mut text, share)?;
            }
            io::Result::Ok(text)
        };
        map_in_order(&groups, &text_of, |text| out.write_all(&text?))?;
    }
    Ok(())
}

fn write_table(
    out: &mut dyn Write,
    session: &Session,
    profile: &Profile,
    table: Table,
    spec: &Spec,
    layout: &Layout,
    shown: &[Column],
) -> io::Result<()> {
    let title = title(&table, &session.header.events);
    if !layout.quiet && spec.latencies {
        let keys = printable(spec.columns.sort_text.as_bytes());
        writeln!(out, "# {title}\n# Total weight : {}", table.event_count())?;
        if !keys.is_empty() {
            writeln!(out, "# Sort order   : {keys}")?;
        }
        writeln!(out, "#")?;
    } else if !layout.quiet {
        let count = table.event_count();
        writeln!(out, "# {title}\n# Event count (approx.): {count}\n#")?;
    } else if layout.keeps_titles {
        writeln!(out, "{title}")?;
    }

    let rows = layout.shown_rows(&table);
    let mut columns = Vec::new();
    for (index, column) in shown.iter().enumerate() {
        columns.push(FittedColumn::new(column, index, &table, spec, layout));
    }
    let text = TableText {
        table: &table,
        spec,
        layout,
        columns,
        graphs: call_graphs(session, profile, &table, &rows, spec, layout.graph),
    };
    if layout.hierarchy {
        text.write_hierarchy(out)?;
    } else {
        text.write_flat(out, &rows)?;
    }
    writeln!(out, "\n")?;
    Ok(())
}

/// For those of `rows` that are heavy enough to have one. `None` for a report without graphs.
fn call_graphs(
    session: &Session,
    profile: &Profile,
    table: &Table,
    rows: &[RowId],
    spec: &Spec,
    style: GraphStyle,
) -> Option<CallGraphs> {
    if spec.stack_depth == 0 || style.kind == GraphKind::None {
        return None;
    }
    let least = style.threshold(table.totals[0].period).least_period();
    let mut heavy: Vec<RowId> = if rows.len() == table.rows.len() {
        // In this order they lie in memory.
        table.row_ids().collect()
    } else {
        rows.to_vec()
    };
    heavy.retain(|&row| table.graph_period(row) >= least);

    let catalog = session.catalog();
    let graphs = CallGraphs::new(profile, &catalog, table, &heavy, spec, spec.call_order);
    Some(graphs)
}

/// The keys whose filter admits one value, with that value. Their columns are left out, unless
/// no key would be left.
fn constant_keys(spec: &Spec) -> Vec<(Key, &str)> {
    let filters = [
        (Key::COMM, &spec.selection.comms),
        (Key::OBJECT, &spec.selection.objects),
    ];
    let mut constants = Vec::new();
    for (key, list) in filters {
        if let Some([only]) = list.as_deref()
            && spec.columns.keys.contains(&key)
        {
            constants.push((key, only.as_str()));
        }
    }

    if constants.len() == spec.columns.keys.len() {
        constants.clear();
    }
    constants
}

/// `Samples: 4K of event 'cycles'`
pub fn title(table: &Table, events: &Events) -> String {
    let mut count: u64 = table.totals.iter().map(|total| total.samples).sum();
    let mut unit = ' ';
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            count /= 1000;
            unit = larger;
        }
    }

    let names: Vec<_> = table
        .events
        .iter()
        .map(|&event| printable(&events[event].name))
        .collect();
    let list = names.join(", ");
    let which = match &events[table.events[0]].group {
        _ if names.len() == 1 => format!("event '{list}'"),
        None => format!("events '{list}'"),
        Some((name, _)) => {
            let name = event_text::group_name(name).unwrap_or("anon group".into());
            format!("events '{name} {{ {list} }}'")
        }
    };
    format!("Samples: {count}{unit} of {which}")
}
