//! `ferf report --histogram`

use std::io::Write;

use analysis::pairs;
use base::Diagnostic;
use base::text::counted;
use profile::{Request, Session, Summary};

use crate::exit::UsageError;
use crate::flags::{FilterFlags, ReadFlags};

pub fn write(
    out: &mut dyn Write,
    session: &Session,
    read: &ReadFlags,
    filters: &FilterFlags,
    request: Request,
) -> anyhow::Result<Summary> {
    let mut selection = filters.selection()?;
    if selection.objects.is_some() {
        return Err(UsageError("--histogram has no objects to choose with -d".into()).into());
    }
    let names = selection.symbols.take();
    let part = selection.symbol_part.take();
    let (mut timings, summary) = read.with_progress(request, |request| {
        pairs::collect(session, selection, request)
    })?;

    timings.series.retain(|series| {
        let short_name = series.name.rsplit(':').next().unwrap_or_default();
        let is_listed = names.as_ref().is_none_or(|names| {
            names
                .iter()
                .any(|it| it == short_name || *it == series.name)
        });
        is_listed && part.as_ref().is_none_or(|part| series.name.contains(part))
    });
    views::histogram::write(out, &timings.series)?;

    if timings.series.is_empty() {
        let path = session.path.display();
        read.tell(&[Diagnostic::warning(format!(
            "no entry of {path} that passes the filters has its return"
        ))]);
    }
    if timings.unknown > 0 {
        let calls = counted(timings.unknown, "call");
        let message = format!("the figures lack {calls} during which events were lost");
        read.tell(&[Diagnostic::warning(message).with_remedy("record with larger buffers (-m)")]);
    }
    Ok(summary)
}
