//! Hardware that is not at hand: simulated machines whose files perf has to read, and QEMU's
//! counter of instructions.

mod counters;
mod memory;
mod tracing;
