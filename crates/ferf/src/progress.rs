//! A progress bar on standard error, for work that turns out to be long.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET_START: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// Told the bytes done, and in all.
pub type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

/// For reading a recording.
pub fn with_progress<T>(wanted: bool, work: impl FnOnce(Progress) -> T) -> T {
    with_labelled_progress("Reading", wanted, work)
}

/// The bar is gone when this returns.
pub fn with_labelled_progress<T>(label: &str, wanted: bool, work: impl FnOnce(Progress) -> T) -> T {
    if !wanted || !std::io::stderr().is_terminal() {
        return work(&|_, _| ());
    }
    let style = ProgressStyle::with_template(
        &[label, "{wide_bar} {bytes}/{total_bytes} {elapsed}"].join(" "),
    );
    let bar =
        &ProgressBar::hidden().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (done, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // A thread of its own keeps the clock going while a large debug file is loaded.
        scope.spawn(move || {
            if ended.recv_timeout(QUIET_START) == Err(RecvTimeoutError::Timeout) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        let _done = done;
        work(&|read, total| {
            bar.set_length(total.unwrap_or(read));
            bar.set_position(read);
        })
    })
}
