//! What the browser needs of samples that are still arriving.

use std::time::Instant;

use base::Diagnostic;

use crate::subject::Subject;

/// The running profile behind `top`. The browser calls it from its own thread, between two keys.
pub trait LiveSource {
    /// When the next refresh is wanted, or `None` once no more samples can come.
    fn due(&self) -> Option<Instant>;

    fn is_due(&self) -> bool {
        self.due().is_some_and(|due| due <= Instant::now())
    }

    /// Brings the subject's samples, and if need be its session, up to date.
    fn refresh(&mut self, subject: &mut Subject) -> anyhow::Result<()>;

    /// Switches between decaying old samples and dropping them at each refresh.
    fn toggle_zeroing(&mut self);

    /// While frozen, a refresh leaves the subject as it is.
    fn toggle_frozen(&mut self);

    /// Its part of the status line.
    fn status(&self) -> String;

    /// What there is to say about lost or throttled samples.
    fn diagnostics(&self) -> Vec<Diagnostic>;
}
