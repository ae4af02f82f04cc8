//! The tests that need perf, QEMU or downloads. As one program, they share the cores until the last
//! has ended.

mod annotate;
mod auto_stacks;
mod browser;
mod diff;
mod everyday_flags;
mod export;
mod fleet;
mod function_names;
mod hardware_trace;
mod harness;
mod install;
mod jit;
mod kernel_files;
mod kernels;
mod kvm;
mod like_perf;
mod link_register;
mod machines;
mod pacing;
mod perf_flags;
mod perf_suite;
mod probes;
mod recording;
mod remedies;
mod runtimes;
mod stacks;
mod storm;
mod tracepoints;
mod tracing;
mod user_names;
mod vendors;
mod wall;
