//! The text of `sched latency`, `timehist` and `map`, in perf's layouts.

pub mod latency;
pub mod map;
mod stack_text;
pub mod summary;
pub mod timehist;

use std::io::Write;

use analysis::follow::{Origin, Thread};
use perfdata::Header;

use crate::number;

/// The kernel's own limit. It bounds the width of a line.
const MOST_CPUS: usize = 8192;
/// Of a thread's name with its ids.
const TASK_WIDTH: usize = 30;

/// 0 where the recording does not say.
fn cpu_count(header: &Header) -> usize {
    let (available, _) = header.features.cpu_counts().unwrap_or_default();
    (available as usize).min(MOST_CPUS)
}

/// `name[tid]`, or `name[tid/pid]` for a thread that is not its process's first.
fn push_task(line: &mut Vec<u8>, thread: &Thread) {
    line.extend_from_slice(thread.name.as_bytes());
    if thread.tid == 0 {
        return;
    }
    line.push(b'[');
    number::decimal(line, thread.tid, 0);
    if thread.pid != thread.tid && thread.pid != -1 {
        line.push(b'/');
        number::decimal(line, thread.pid, 0);
    }
    line.push(b']');
}

/// Milliseconds, cut to three decimals, and a space. `width` is that of the whole milliseconds.
#[inline]
fn push_milliseconds(line: &mut Vec<u8>, nanoseconds: u64, width: usize) {
    number::fixed_point::<3>(line, nanoseconds / 1000, width);
    line.push(b' ');
}

fn write_loss(out: &mut dyn Write, origin: Origin, count: u64) -> std::io::Result<()> {
    let time = number::seconds(origin.time, false);
    writeln!(out, "{time:>15} lost {count} events on cpu {}", origin.cpu)
}
