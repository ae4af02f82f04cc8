//! A temporary folder in which a test builds workloads and runs programs.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use crate::{Ran, Result, Run, programs};

/// Removed when dropped, unless `XTASK_KEEP` is set.
pub struct Scratch {
    _owner: TempDir,
    root: PathBuf,
}

impl Scratch {
    pub fn new() -> Result<Scratch> {
        let keep = std::env::var_os("XTASK_KEEP").is_some();
        let folder = tempfile::Builder::new()
            .prefix("ferf-")
            .disable_cleanup(keep)
            .tempdir()?;
        if keep {
            eprintln!("keeping {}", folder.path().display());
        }
        Ok(Scratch {
            root: folder.path().into(),
            _owner: folder,
        })
    }

    /// Narrows the view to one folder inside.
    pub(crate) fn inside(self, name: &str) -> Scratch {
        Scratch {
            root: self.path(name),
            ..self
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(self.root()))?;
        fs::write(&path, content)?;
        Ok(path)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let bytes = fs::read(self.path(name)).with_context(|| format!("cannot read {name}"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `program` with this folder as its working and home folder, and so with an empty build-id
    /// cache.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.root())
            .env("HOME", self.root())
            .env("LC_ALL", "C");
        for name in [
            "DEBUGINFOD_URLS",
            "PERF_BUILDID_DIR",
            "PERF_CONFIG",
            "XDG_CACHE_HOME",
        ] {
            command.env_remove(name);
        }
        command
    }

    /// Runs ferf with the words of `line`, and fails unless it succeeds.
    pub fn ferf(&self, line: &str) -> Result<Ran> {
        self.command(programs::ferf()?).words(line).ok()
    }

    /// Like [`Scratch::ferf`], for the installed perf.
    pub fn perf(&self, line: &str) -> Result<Ran> {
        self.command(programs::perf()?).words(line).ok()
    }

    /// Like [`Scratch::ferf`], for the newest perf.
    pub fn newest_perf(&self, line: &str) -> Result<Ran> {
        self.command(programs::newest_perf()?).words(line).ok()
    }

    /// Runs a shell script in which `$FERF` and `$PERF` are those programs, and fails unless it
    /// succeeds.
    pub fn sh(&self, script: &str) -> Result<Ran> {
        self.command("sh")
            .args(["-ec", script])
            .env("FERF", programs::ferf()?)
            .env("PERF", programs::perf()?)
            .ok()
    }

    /// Builds the C program `name` from `source`, which is kept as `name.c`. Warnings are errors.
    pub fn compile(&self, name: &str, source: &str, flags: &str) -> Result<PathBuf> {
        self.compile_with("gcc", name, source, flags)
    }

    /// Like [`Scratch::compile`], with a compiler such as `g++` or `aarch64-linux-gnu-gcc`.
    pub fn compile_with(
        &self,
        compiler: &str,
        name: &str,
        source: &str,
        flags: &str,
    ) -> Result<PathBuf> {
        let file = format!("{name}.c");
        self.write(&file, source)?;
        self.command(compiler)
            .words("-Wall -Wextra -Werror -o")
            .args([name, &file])
            .words(flags)
            .ok()?;
        Ok(self.path(name))
    }
}
