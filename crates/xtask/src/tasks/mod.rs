//! One file per subcommand.

pub mod bench;
pub mod fetch;
pub mod fuzz;
pub mod guest;
pub mod test;

use std::path::PathBuf;

use anyhow::Context;
use xtask::{Result, Run, programs, target_dir};

/// Which ferf a task works on; by default, a release build.
#[derive(clap::Args)]
pub struct Subject {
    /// Build ferf without optimization
    #[arg(long, conflicts_with = "ferf")]
    debug: bool,
    /// Build nothing, and take this program
    #[arg(long, value_name = "PATH")]
    ferf: Option<PathBuf>,
}

impl Subject {
    pub fn build(&self) -> Result<PathBuf> {
        if let Some(path) = &self.ferf {
            return path
                .canonicalize()
                .with_context(|| format!("cannot find {}", path.display()));
        }
        let (flag, folder) = if self.debug {
            ("", "debug")
        } else {
            ("--release", "release")
        };
        programs::cargo()
            .words("build --package ferf")
            .words(flag)
            .shown()?;
        Ok(target_dir().join(folder).join("ferf"))
    }
}
