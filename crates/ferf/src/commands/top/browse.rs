//! Shows the feed in the browser.

use std::time::Instant;

use base::Diagnostic;
use browser::{LiveSource, Subject};
use live::Feed;

use super::text::LACKS_KERNEL;

pub struct BrowsedFeed<'a>(pub &'a mut Feed);

impl LiveSource for BrowsedFeed<'_> {
    fn due(&self) -> Option<Instant> {
        self.0.due()
    }

    fn refresh(&mut self, subject: &mut Subject) -> anyhow::Result<()> {
        Ok(self
            .0
            .refresh(&mut subject.session, &mut subject.gathered)?)
    }

    fn toggle_zeroing(&mut self) {
        self.0.zeroes ^= true;
    }

    fn toggle_frozen(&mut self) {
        self.0.is_frozen ^= true;
    }

    fn status(&self) -> String {
        let feed = &self.0;
        let activity = feed.activity;
        let state = if activity.has_ended {
            "the tasks have ended".into()
        } else if feed.is_frozen {
            "frozen (f)".into()
        } else if activity.lacks_kernel {
            LACKS_KERNEL.into()
        } else if feed.zeroes {
            format!("{:.0}/s [z]", activity.samples_a_second)
        } else {
            format!("{:.0}/s", activity.samples_a_second)
        };
        format!(
            "{state} · lost: {}/{}",
            activity.lost,
            activity.tally.all_lost()
        )
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        self.0.activity.tally.diagnostics()
    }
}
