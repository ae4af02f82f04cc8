//! Python and Java frames under `--call-graph auto`, held against known splits and py-spy.

mod java;
mod python;
pub mod split;
