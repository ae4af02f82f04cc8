//! The tables of `lock contention` and `lock report`, in perf's layouts.

use std::cmp::Reverse;
use std::io::{self, Write};

use analysis::locks::{Contention, Grouping, Key, Row};
use profile::{Catalog, FrameId, Session, UNKNOWN};

use crate::frame_text;
use crate::number::with_time_unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Acquired,
    Contended,
    Mean,
    Total,
    Longest,
    Shortest,
}

/// Each with its name in `-k` and `-F`, and its heading.
const FIGURES: [(Figure, &str, &str); 6] = [
    (Figure::Acquired, "acquired", "acquired"),
    (Figure::Contended, "contended", "contended"),
    (Figure::Mean, "avg_wait", "avg wait"),
    (Figure::Total, "wait_total", "total wait"),
    (Figure::Longest, "wait_max", "max wait"),
    (Figure::Shortest, "wait_min", "min wait"),
];

impl std::str::FromStr for Figure {
    type Err = String;

    fn from_str(word: &str) -> Result<Figure, String> {
        match FIGURES.iter().find(|(_, name, _)| *name == word.trim()) {
            Some((figure, ..)) => Ok(*figure),
            None => Err(format!("give one of {}", FIGURES.map(|it| it.1).join(", "))),
        }
    }
}

impl Figure {
    fn heading(self) -> &'static str {
        FIGURES[self as usize].2
    }

    fn is_time(self) -> bool {
        !matches!(self, Figure::Acquired | Figure::Contended)
    }

    fn width(self) -> usize {
        if self.is_time() { 12 } else { 10 }
    }

    /// `None` for a time where no wait was timed.
    fn of(self, row: &Row) -> Option<u64> {
        let waits = &row.waits;
        Some(match self {
            Figure::Acquired => waits.count,
            Figure::Contended => row.contended,
            _ if waits.count == 0 => return None,
            Figure::Mean => waits.total / waits.count,
            Figure::Total => waits.total,
            Figure::Longest => waits.max,
            Figure::Shortest => waits.min,
        })
    }
}

pub struct Layout {
    pub figures: Vec<Figure>,
    /// The largest come first.
    pub sort: Figure,
    pub most_rows: Option<usize>,
    /// Times are then plain nanoseconds.
    pub separator: Option<String>,
    /// No headings.
    pub quiet: bool,
}

impl Layout {
    fn rows<'a>(&self, contention: &'a Contention) -> Vec<&'a Row> {
        let mut rows = Vec::from_iter(&contention.rows);
        rows.sort_by_key(|row| Reverse(self.sort.of(row)));
        rows.truncate(self.most_rows.unwrap_or(usize::MAX));
        rows
    }

    fn write_headings(&self, out: &mut dyn Write) -> io::Result<()> {
        for figure in &self.figures {
            write!(out, "{:>1$} ", figure.heading(), figure.width())?;
        }
        Ok(())
    }

    fn write_figures(&self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        for figure in &self.figures {
            let text = match figure.of(row) {
                Some(time) if figure.is_time() => with_time_unit(time),
                Some(count) => count.to_string(),
                None => "?".into(),
            };
            write!(out, "{text:>0$} ", figure.width())?;
        }
        Ok(())
    }
}

fn function_text(catalog: &Catalog, frame: Option<&FrameId>) -> String {
    match frame {
        Some(&frame) => frame_text::name_and_offset(catalog, catalog.frame(frame)),
        None => UNKNOWN.into(),
    }
}

fn key_headings(grouping: Grouping) -> &'static [&'static str] {
    match grouping {
        Grouping::Caller | Grouping::Stack => &["type", "caller"],
        Grouping::Thread => &["pid", "comm"],
        Grouping::Lock => &["address", "symbol", "type"],
        Grouping::Name => &["symbol"],
        Grouping::Cgroup => &["cgroup"],
    }
}

/// One for each of [`key_headings`].
fn key_cells(session: &Session, contention: &Contention, row: &Row) -> Vec<String> {
    let name = row.name.as_deref().unwrap_or_default().to_owned();
    match &row.key {
        Key::Stack(frames, kind) => vec![
            kind.0.into(),
            function_text(&session.catalog(), frames.first()),
        ],
        Key::Thread(id) => {
            let thread = &contention.threads[*id];
            vec![thread.tid.to_string(), thread.name.to_string()]
        }
        Key::Lock(address) => vec![format!("{address:016x}"), name, row.kind.family().into()],
        Key::Name(_) => vec![name],
        Key::Cgroup(id) => match session.timeline().cgroup_path(*id) {
            Some(path) => vec![path.into()],
            None => vec![format!("id:{id}")],
        },
    }
}

/// The frames that stand under a row.
fn stack_of(row: &Row, grouping: Grouping) -> &[FrameId] {
    match &row.key {
        Key::Stack(frames, _) if grouping == Grouping::Stack => frames,
        _ => &[],
    }
}

pub fn write_contention(
    out: &mut dyn Write,
    session: &Session,
    contention: &Contention,
    grouping: Grouping,
    layout: &Layout,
) -> io::Result<()> {
    if let Some(separator) = &layout.separator {
        return write_separated(
            out,
            session,
            contention,
            grouping,
            layout,
            &format!("{separator} "),
        );
    }
    if !layout.quiet {
        layout.write_headings(out)?;
        match key_headings(grouping) {
            [first, second] => writeln!(out, "  {first:>10}   {second}\n")?,
            [first, second, _] => writeln!(out, "  {first:>16}   {second}\n")?,
            headings => writeln!(out, "  {}\n", headings.concat())?,
        }
    }
    for row in layout.rows(contention) {
        layout.write_figures(out, row)?;
        match &key_cells(session, contention, row)[..] {
            [first, second] => writeln!(out, "  {first:>10}   {second}")?,
            [address, name, kind] => writeln!(out, "  {address}   {name} ({kind})")?,
            cells => writeln!(out, "  {}", cells.concat())?,
        }
        let catalog = session.catalog();
        for frame in stack_of(row, grouping) {
            let address = frame_text::link_address(&catalog, catalog.frame(*frame));
            writeln!(
                out,
                "\t\t\t{address:#x}  {}",
                function_text(&catalog, Some(frame))
            )?;
        }
    }
    Ok(())
}

fn write_separated(
    out: &mut dyn Write,
    session: &Session,
    contention: &Contention,
    grouping: Grouping,
    layout: &Layout,
    separator: &str,
) -> io::Result<()> {
    if !layout.quiet {
        let mut headings: Vec<_> = layout.figures.iter().map(|it| it.heading()).collect();
        headings.extend(key_headings(grouping));
        if grouping == Grouping::Stack {
            headings.push("stacktrace");
        }
        writeln!(out, "# output: {}", headings.join(separator))?;
    }
    for row in layout.rows(contention) {
        let mut cells = Vec::new();
        for figure in &layout.figures {
            cells.push(figure.of(row).map(|it| it.to_string()).unwrap_or_default());
        }
        cells.extend(key_cells(session, contention, row));
        if grouping == Grouping::Stack {
            let catalog = session.catalog();
            let frames = stack_of(row, grouping).iter();
            let functions: Vec<_> = frames.map(|it| function_text(&catalog, Some(it))).collect();
            cells.push(functions.join(":"));
        }
        writeln!(out, "{}", cells.join(separator))?;
    }
    Ok(())
}

/// For rows of locks, of their names, or of threads.
pub fn write_report(
    out: &mut dyn Write,
    contention: &Contention,
    layout: &Layout,
) -> io::Result<()> {
    if !layout.quiet {
        write!(out, "{:>20} ", "Name")?;
        layout.write_headings(out)?;
        writeln!(out, "\n")?;
    }
    for row in layout.rows(contention) {
        let name = match (&row.key, &row.name) {
            (Key::Thread(id), _) => contention.threads[*id].name.to_string(),
            (_, Some(name)) => name.to_string(),
            (Key::Lock(address), None) => format!("{address:016x}"),
            (_, None) => UNKNOWN.into(),
        };
        write!(out, "{name:>20} ")?;
        layout.write_figures(out, row)?;
        writeln!(out)?;
    }
    Ok(())
}
