//! Whether an event of a hybrid CPU is one event, or one for each core type.

use std::sync::Arc;

use perfdata::Header;
use profile::Session;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct CoreTypeFlags {
    /// On a hybrid CPU, keep each event's core types apart
    #[arg(long, overrides_with = "hybrid_merge")]
    per_core_type: bool,
    /// On a hybrid CPU, add each event's core types up; the default but in text that perf has too
    #[arg(long)]
    hybrid_merge: bool,
}

impl CoreTypeFlags {
    /// `usually_joins` is what the view does when no flag is given.
    pub fn header(&self, header: Arc<Header>, usually_joins: bool) -> Arc<Header> {
        if self.per_core_type || !(self.hybrid_merge || usually_joins) {
            return header;
        }
        header.with_core_types_joined().map_or(header, Arc::new)
    }

    pub fn apply(&self, mut session: Session, usually_joins: bool) -> Session {
        // Decoded trace refers to events by their places.
        if session.trace.is_none() {
            session.header = self.header(session.header.clone(), usually_joins);
        }
        session
    }
}
