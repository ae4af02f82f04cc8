//! What a command hands to the browser.

use std::sync::Arc;

use base::Diagnostic;
use base::text::printable;
use profile::{Request, Session, Summary};
use views::annotation::{Figure, PercentType};
use views::explore::{Gathered, Zoom};
use views::report::{Layout, Spec};
use views::trace_text::TraceText;

use crate::screen::Screen;

/// The samples to browse, and how to show them at first.
pub struct Subject {
    pub session: Arc<Session>,
    pub gathered: Gathered,
    pub spec: Spec,
    pub layout: Layout,
    pub zoom: Zoom,
    /// What the user should know besides why names are missing.
    pub notes: Vec<Diagnostic>,
    pub lost: u64,
    pub is_partial: bool,
    pub code: CodeStyle,
}

impl Subject {
    /// Reads a recording, with its progress on the screen.
    pub fn load(
        screen: &mut Screen,
        session: Session,
        request: Request,
        (spec, layout): (Spec, Layout),
        code: CodeStyle,
    ) -> anyhow::Result<(Subject, Summary)> {
        let traces = TraceText::new(&session.header);
        let title = format!(
            "Reading {}",
            printable(session.path.as_os_str().as_encoded_bytes())
        );
        let (gathered, summary) = screen.load(&title, |progress| {
            Gathered::collect(
                &session,
                &spec,
                &traces,
                Request {
                    progress: Some(progress),
                    ..request
                },
            )
        })??;

        let mut notes = Vec::new();
        for damage in &summary.remarks.damage {
            notes.push(Diagnostic::warning(format!(
                "the recording {} {damage}",
                damage.verdict()
            )));
        }
        notes.extend(summary.diagnostics(false));
        notes.extend(summary.stack_diagnostics(false));
        notes.extend(traces.diagnostics);

        let subject = Subject {
            session: session.into(),
            gathered,
            spec,
            layout,
            zoom: Zoom::default(),
            notes,
            lost: summary.lost(),
            is_partial: summary.is_partial(),
            code,
        };
        Ok((subject, summary))
    }
}

/// How code is shown. It lasts from one function to the next.
#[derive(Clone)]
pub struct CodeStyle {
    pub options: annotate::Options,
    pub figure: Figure,
    pub percent_type: PercentType,
    pub addresses: bool,
    pub arrows: bool,
    pub line_numbers: bool,
    pub encoding: bool,
}
