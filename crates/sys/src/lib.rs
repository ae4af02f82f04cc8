//! System calls, ring buffers, procfs, sysfs and tracefs. It knows no policy.
//!
//! Nearly all of ferf's `unsafe` code is here, behind safe functions. `record`, `live` and `probe`
//! call it to learn about the machine that ferf runs on; code that reads a recording never does.

pub mod blocked;
pub mod bpf;
mod child;
mod cpu_set;
pub mod known_work;
pub mod machine;
mod perf_event;
pub mod process;
pub mod process_memory;
pub mod procfs;
pub mod ptrace;
mod ring;
pub mod seam;
mod signals;
pub mod sysfs;
pub mod thread_stat;
pub mod tracefs;
pub mod workload;

pub use cpu_set::CpuSet;
pub use perf_event::EventFd;
pub use ring::{Ring, TimeConversion, TraceRing};
pub use seam::Subject;
pub use signals::{Signal, Signals, die_by, survive_file_size_limit};
