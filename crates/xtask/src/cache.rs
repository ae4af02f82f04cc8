//! Downloads and other slow things, made once and shared by all checkouts.

use std::env::var_os;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::Result;

/// `$XTASK_CACHE`, else `ferf-xtask` in the user's cache folder. Any entry may be deleted between
/// runs.
pub fn root() -> Result<PathBuf> {
    let root = if let Some(root) = var_os("XTASK_CACHE") {
        PathBuf::from(root)
    } else if let Some(caches) = var_os("XDG_CACHE_HOME") {
        Path::new(&caches).join("ferf-xtask")
    } else {
        let home = var_os("HOME").context("no place for the cache: set XTASK_CACHE or HOME")?;
        Path::new(&home).join(".cache/ferf-xtask")
    };
    fs::create_dir_all(root.join("locks"))
        .with_context(|| format!("cannot create {}", root.display()))?;
    Ok(root.canonicalize()?)
}

/// Keeps other threads and processes that ask for `name` waiting until the result is dropped.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(root()?.join("locks").join(name))?;
    file.lock().with_context(|| format!("cannot lock {name}"))?;
    Ok(file)
}

/// The folder called `name`. The first caller's `fill` gets it empty; a filling that was cut short
/// is done again.
pub fn once(name: &str, fill: impl FnOnce(&Path) -> Result) -> Result<PathBuf> {
    let folder = root()?.join(name);
    // Filled in place, not renamed, because installers write absolute paths into what they install.
    let complete = folder.join(".complete");
    let _lock = lock(name)?;
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fill(&folder).with_context(|| format!("cannot prepare {}", folder.display()))?;
        File::create(complete)?;
    }
    Ok(folder)
}
