//! What keeps a workload in step with its recorder on a machine of any speed.

use xtask::{Result, Run, Scratch};

/// `FOR_MILLISECONDS(n) statement` repeats the statement for that much of the thread's CPU time. It
/// does so in ten parts, since a host that stalls the machine uses up one of them and leaves no
/// samples.
pub const TIMED: &str = "#include <time.h>
static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
#define FOR_MILLISECONDS(n) \\
    for (int part = 0; part < 10; part++) \\
        for (long end = microseconds() + (n) * 100; microseconds() < end;)
";

/// Makes the script `catch-up`, which ends once a recorder with the returned flag has read all that
/// came before.
pub fn catch_up(scratch: &Scratch) -> Result<&'static str> {
    scratch.command("mkfifo").words("ctl ack").ok()?;
    // The second answer shows that the round of the first is over.
    scratch.write(
        "catch-up",
        "for round in 1 2; do echo ping > ctl; read answer < ack; done",
    )?;
    Ok("--control fifo:ctl,ack")
}
