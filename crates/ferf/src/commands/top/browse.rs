//! Shows the feed in the browser.

use std::time::Instant;

use base::Diagnostic;
use browser::{LiveSource, Subject};

use crate::feed::Feed;

pub struct BrowsedFeed<'a>(pub &'a mut Feed);

impl LiveSource for BrowsedFeed<'_> {
    fn due(&self) -> Option<Instant> {
        self.0.due()
    }

    fn refresh(&mut self, subject: &mut Subject) -> anyhow::Result<()> {
        self.0.refresh(&mut subject.session, &mut subject.gathered)
    }

    fn toggle_zeroing(&mut self) {
        self.0.zeroes ^= true;
    }

    fn toggle_frozen(&mut self) {
        self.0.toggle_frozen();
    }

    fn status(&self) -> String {
        self.0.status()
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        self.0.pulse.tally.diagnostics()
    }
}
