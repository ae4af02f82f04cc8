//! Answers `perf_event_open` as the kernel of another machine would, so that ferf can be tested on
//! processors that are not at hand.
//!
//! A machine is a folder with its `sys` and `proc`. `kernel` and `drivers` decide what it accepts,
//! by the rules of Linux's source; they know nothing of what ferf asks for. Behind each accepted
//! event stands a software event of the real kernel, which brings the samples. The counts are made
//! up. docs/machines.md describes the folder.

mod counts;
mod description;
mod drivers;
mod events;
mod kernel;
mod player;
mod request;
mod stand_in;

use std::io;
use std::path::Path;

/// Puts the machine that `folder` describes in the place of the real one.
pub fn install(folder: &Path) -> io::Result<()> {
    let machine = description::Machine::read(folder)?;

    // What ran on another of the real CPUs would not be seen.
    let mut cpus = rustix::thread::CpuSet::new();
    let allowed = rustix::thread::sched_getaffinity(None)?;
    for cpu in machine.online.iter().map(|cpu| cpu as usize) {
        if cpu < rustix::thread::CpuSet::MAX_CPU && allowed.is_set(cpu) {
            cpus.set(cpu);
        }
    }
    rustix::thread::sched_setaffinity(None, &cpus)?;

    sys::seam::simulate(Box::new(events::Simulator::new(machine)));
    Ok(())
}
