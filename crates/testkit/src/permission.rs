//! Whether this machine lets a test record.

use std::io::Write;

use crate::Sandbox;

/// How ferf names what forbids perf events.
const CAUSES: [&str; 3] = [
    "perf_event_paranoid",
    "seccomp",
    "perf_event_open does not exist",
];

/// Whether the sandbox's program may open perf events. If not, the calling test has to return.
///
/// That is a failure in CI. Elsewhere it is said on the terminal, past the harness's capture.
#[track_caller]
pub fn may_record(sandbox: &Sandbox) -> bool {
    let probe = sandbox.run("stat -e faults true");
    if probe.status == Some(0) {
        return true;
    }
    let is_forbidden = CAUSES.iter().any(|cause| probe.stderr.contains(cause));
    assert!(probe.status == Some(1) && is_forbidden, "{probe:?}");

    let cause = probe.stderr.trim_end();
    assert!(!is_ci(), "CI has to be able to record: {cause}");

    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // Only the printing macros are captured.
    let notice = format!("\nNOT RUN, since it cannot record: {test}: {cause}\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    false
}

fn is_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"))
}
