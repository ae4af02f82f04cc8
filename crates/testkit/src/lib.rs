//! Builders for perf.data and ELF, a fake host and a naive resolver, for tests.

pub mod btf;
mod host;
pub mod kernel;
pub mod naive;
pub mod recording;
mod run;
mod seeded;

pub use host::FakeHost;
pub use recording::Recording;
pub use run::{Ran, Sandbox};
pub use seeded::seeded;
