//! The harness of the system tests and benchmarks: Debian's packages, guests, and the programs
//! under test.
//!
//! `cargo xtask` and `tests/system` call it. It assumes Debian 12 on x86-64, installs nothing, and
//! keeps what it downloads in [`cache`].

pub mod cache;
pub mod cross;
pub mod debian;
pub mod dist;
mod guest;
mod kernel;
mod process;
pub mod programs;
mod scratch;
pub mod stacks;

use std::path::{Path, PathBuf};

use anyhow::Context;

pub use guest::{Boot, Guest};
pub use kernel::{Flavour, Kernel};
pub use process::{Background, Ran, Run};
pub use scratch::Scratch;

pub type Result<T = ()> = anyhow::Result<T>;

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate lies in crates/")
}

/// Where cargo builds.
pub fn target_dir() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The entries of a folder, sorted.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = folder
        .read_dir()
        .with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = listing
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
