//! What all pages look at: the samples, narrowed by the zoom.

use std::sync::Arc;

use annotate::Routine;
use base::Diagnostic;
use base::text::printable;
use profile::{FrameId, Profile, Request, Session, Summary};
use symbols::ObjectUsage;
use views::explore::{Gathered, Zoom};
use views::report::{CallOrder, Layout, Spec, Table};
use views::trace_text::TraceText;

use super::code_page::CodeStyle;
use super::screen::Screen;

/// What a command hands to the browser.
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
        let damage = summary
            .remarks
            .damage
            .iter()
            .map(|it| Diagnostic::warning(format!("the recording is damaged {it}")));
        let others = [
            summary.diagnostics(),
            summary.stack_diagnostics(false),
            traces.diagnostics,
        ];
        let notes = damage.chain(others.into_iter().flatten()).collect();
        let (session, zoom, lost, is_partial) = (
            session.into(),
            Zoom::default(),
            summary.lost(),
            summary.is_partial(),
        );
        Ok((
            Subject {
                session,
                gathered,
                spec,
                layout,
                zoom,
                notes,
                lost,
                is_partial,
                code,
            },
            summary,
        ))
    }
}

pub struct Scene {
    pub subject: Subject,
    /// With the zoom.
    pub spec: Spec,
    narrowed: Option<Profile>,
    pub tables: Vec<Table>,
    /// The first event of the table in view.
    pub event: usize,
    pub order: CallOrder,
    pub usage: Vec<ObjectUsage>,
}

impl Scene {
    pub fn new(subject: Subject) -> Scene {
        let (spec, order) = (subject.spec.clone(), subject.spec.call_order);
        let mut scene = Scene {
            subject,
            spec,
            narrowed: None,
            tables: Vec::new(),
            event: 0,
            order,
            usage: Vec::new(),
        };
        scene.rebuild();
        scene
    }

    /// After a change to the subject.
    pub fn rebuild(&mut self) {
        let Subject {
            session,
            gathered,
            spec,
            zoom,
            ..
        } = &self.subject;
        self.spec = zoom.spec(spec);
        self.narrowed = zoom.profile(&gathered.profile, &session.timeline());
        self.usage = gathered.usage(&session.catalog());
        self.tables = self.spec.tables(session, self.profile());
    }

    pub fn session(&self) -> &Session {
        &self.subject.session
    }

    pub fn profile(&self) -> &Profile {
        self.narrowed
            .as_ref()
            .unwrap_or(&self.subject.gathered.profile)
    }

    fn table_index(&self) -> usize {
        self.tables
            .iter()
            .position(|table| table.events.first() == Some(&self.event))
            .unwrap_or(0)
    }

    /// `None` without samples.
    pub fn table(&self) -> Option<&Table> {
        self.tables.get(self.table_index())
    }

    /// Those of the table in view.
    pub fn events(&self) -> Vec<usize> {
        self.table().map_or(vec![0], |table| table.events.clone())
    }

    /// Says whether there is another.
    pub fn next_event(&mut self, backwards: bool) -> bool {
        let count = self.tables.len();
        if count > 1 {
            self.event = self.tables
                [(self.table_index() + if backwards { count - 1 } else { 1 }) % count]
                .events[0];
        }
        count > 1
    }

    pub fn title(&self) -> String {
        let Some(table) = self.table() else {
            return "No samples".into();
        };
        let events = &self.session().header.events;
        let total = table
            .totals
            .iter()
            .fold(0u64, |sum, total| sum.saturating_add(total.period));
        let place = format!("[{}/{}] ", self.table_index() + 1, self.tables.len());
        let place = if self.tables.len() > 1 { &place } else { "" };
        format!(
            "{place}{}, Event count (approx.): {total}",
            views::report::title(table, events)
        )
    }

    pub fn routine(&self, frame: FrameId) -> Option<Routine> {
        let catalog = self.session().catalog();
        views::annotation::routine_of(&catalog, catalog.frame(frame))
    }

    /// A frame's function and object, uncut.
    pub fn describe(&self, frame: FrameId) -> String {
        let catalog = self.session().catalog();
        let frame = catalog.frame(frame);
        let mut text = String::new();
        if let Some(symbol) = catalog.symbol_of(frame) {
            text += &format!("{}\n\n", views::frame_text::name_and_mark(symbol));
            if *symbol.raw_name != *symbol.name.as_bytes() {
                text += &format!("Symbol: {}\n", printable(&symbol.raw_name));
            }
        }
        text + "Object: " + catalog.path_of(frame)
    }

    pub fn unnamed_percent(&self) -> f64 {
        let sum = |count: fn(&ObjectUsage) -> u64| self.usage.iter().map(count).sum();
        views::number::percent(sum(|used| used.unnamed), sum(|used| used.samples))
    }
}
