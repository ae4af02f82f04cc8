//! Where a thread left its CPU, on one line: `do_nanosleep <- hrtimer_nanosleep <- ...`.

use hashbrown::HashMap;
use profile::{FrameId, Session, UNKNOWN};

/// Every switch is in these, so they say nothing.
const SCHEDULER: [&str; 3] = ["schedule", "__schedule", "preempt_schedule"];

pub struct StackText<'a> {
    session: &'a Session,
    /// `None` for a frame that is left out.
    names: HashMap<FrameId, Option<Box<str>>>,
}

impl<'a> StackText<'a> {
    pub fn new(session: &'a Session) -> StackText<'a> {
        StackText {
            session,
            names: HashMap::new(),
        }
    }

    pub fn push(&mut self, line: &mut Vec<u8>, stack: &[FrameId]) {
        let mut separator = "";
        for &frame in stack {
            let name = self
                .names
                .entry(frame)
                .or_insert_with(|| name_of(self.session, frame));
            if let Some(name) = name {
                line.extend_from_slice(separator.as_bytes());
                line.extend_from_slice(name.as_bytes());
                separator = " <- ";
            }
        }
    }
}

fn name_of(session: &Session, frame: FrameId) -> Option<Box<str>> {
    let catalog = session.catalog();
    match catalog.symbol_of(catalog.frame(frame)) {
        Some(symbol) if SCHEDULER.contains(&&*symbol.name) => None,
        Some(symbol) => Some(symbol.name.clone()),
        None => Some(UNKNOWN.into()),
    }
}
