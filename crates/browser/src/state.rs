//! What all pages look at: the samples, narrowed by the zoom.

use annotate::Routine;
use base::text::printable;
use profile::{FrameId, Profile, Reshaping, Session};
use symbols::ObjectUsage;
use views::report::{CallOrder, Spec, Table};

use crate::subject::Subject;

/// The subject, and what is derived from it for all pages.
pub struct BrowserState {
    pub subject: Subject,
    /// With the zoom.
    pub spec: Spec,
    /// The samples that the zoom leaves, where that is not all of them.
    narrowed: Option<Profile>,
    pub tables: Vec<Table>,
    /// The first event of the table in view.
    pub event: usize,
    pub order: CallOrder,
    pub usage: Vec<ObjectUsage>,
    /// What the zoom's reshaping was before each change to it.
    pub earlier_shapes: Vec<Reshaping>,
}

impl BrowserState {
    pub fn new(subject: Subject) -> BrowserState {
        let mut state = BrowserState {
            spec: subject.spec.clone(),
            order: subject.spec.call_order,
            subject,
            narrowed: None,
            tables: Vec::new(),
            event: 0,
            usage: Vec::new(),
            earlier_shapes: Vec::new(),
        };
        state.rebuild();
        state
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
        self.narrowed = zoom.profile(&gathered.profile, session);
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

    /// Turns to the next event's table. There has to be one.
    pub fn next_event(&mut self, backwards: bool) {
        let count = self.tables.len();
        let step = if backwards { count - 1 } else { 1 };
        let next = (self.table_index() + step) % count;
        self.event = self.tables[next].events[0];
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
            text += &format!("{}\n\n", views::frame_text::name_and_mark(&catalog, symbol));
            if *symbol.raw_name != *symbol.name.as_bytes() {
                text += &format!("Symbol: {}\n", printable(&symbol.raw_name));
            }
        }
        text + "Object: " + catalog.path_of(frame)
    }

    pub fn unnamed_percent(&self) -> f64 {
        let unnamed = self.usage.iter().map(|used| used.unnamed).sum();
        let all = self.usage.iter().map(|used| used.samples).sum();
        views::number::percent(unnamed, all)
    }

    /// The text of `report --header-only`, without its comment signs and rules.
    pub fn header(&self) -> String {
        let session = self.session();
        let modified = session.path.metadata().and_then(|file| file.modified());
        let mut text = Vec::new();
        // Writing to memory cannot fail.
        _ = views::header_text::write(&mut text, &session.header, modified.ok(), false);

        let mut lines = Vec::new();
        for line in text.split(|byte| *byte == b'\n') {
            if let Some(line) = line.strip_prefix(b"# ")
                && !line.starts_with(b"===")
            {
                lines.push(printable(line));
            }
        }
        lines.join("\n")
    }
}

pub fn opposite(order: CallOrder) -> CallOrder {
    match order {
        CallOrder::Caller => CallOrder::Callee,
        CallOrder::Callee => CallOrder::Caller,
    }
}
