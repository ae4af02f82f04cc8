//! `script`: one piece of text for each sample, in time order.

mod branches;
mod fields;
mod frame_lines;
mod hardware_trace;
mod instructions;
mod printer;
mod waits;

use std::io::Write;
use std::num::NonZero;
use std::sync::Mutex;

use perfdata::{RecordKind, SampleType};
use profile::{Detail, Order, Query, Request, Selection, Session, Summary};

use crate::trace_text::TraceText;
pub use fields::{FieldChoice, Fields};
use printer::Printer;

/// What the time of a line is counted from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Absolute,
    SinceFirst,
    SincePrevious,
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    /// For each event.
    pub fields: Vec<Fields>,
    pub selection: Selection,
    /// 0 hides call chains.
    pub stack_depth: usize,
    pub inlines: bool,
    pub full_paths: bool,
    pub nanoseconds: bool,
    pub clock: Clock,
    /// The records besides samples that get a line.
    pub shown_records: Vec<RecordKind>,
}

impl Script {
    /// Reads the recording. `request` gives the window, the workers and the progress.
    pub fn write(
        &self,
        out: &mut (dyn Write + Send),
        session: &Session,
        traces: &TraceText,
        request: Request,
    ) -> Result<Summary, profile::Error> {
        let mut request = self.query().request(request);
        request.order = Order::Time;
        request.fields = SampleType::all();
        request.other_records = !self.shown_records.is_empty();
        if !self.shows(Fields::SYM) {
            request.preload_depth = None;
        }
        // A relative time depends on an earlier line, so one printer has to see them all.
        if self.clock != Clock::Absolute {
            request.workers = NonZero::new(1);
        }

        let out = Mutex::new(out);
        let (_, summary) = session.run(&request, || Printer::new(self, session, traces, &out))?;
        Ok(summary)
    }

    fn query(&self) -> Query {
        let mut query = Query::new(self.selection.clone());
        query.dimensions.stack_depth = self.stack_depth;
        query.detail = Detail {
            inlines: self.inlines,
            addresses: true,
            lines: self.shows(Fields::SRCLINE),
            merge_unmapped: true,
        };
        query
    }

    /// For any event.
    fn shows(&self, field: Fields) -> bool {
        self.fields.iter().any(|fields| fields.contains(field))
    }
}
