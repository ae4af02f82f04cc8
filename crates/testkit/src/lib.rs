//! For tests: made-up recordings, kernels and BTF, a fake host, a naive resolver, and a sandbox for
//! the executable.
//!
//! Only tests import it, so it panics wherever something goes wrong.

pub mod btf;
pub mod go;
mod host;
pub mod kernel;
pub mod little_endian;
pub mod machine;
pub mod memory;
pub mod naive;
mod permission;
pub mod recording;
mod run;
mod seeded;
pub mod shapes;
pub mod text;
pub mod trace;

pub use host::FakeHost;
pub use machine::Machine;
pub use permission::may_record;
pub use recording::Recording;
pub use run::{Ran, Sandbox};
pub use seeded::seeded;
