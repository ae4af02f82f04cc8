//! Driving the executable in a folder of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Machine, Recording};

/// A folder that is the working and the home folder of each run.
pub struct Sandbox {
    program: &'static str,
    folder: tempfile::TempDir,
    environment: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// `program` is `env!("CARGO_BIN_EXE_ferf")`.
    pub fn new(program: &'static str) -> Sandbox {
        Sandbox {
            program,
            folder: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
        }
    }

    /// Every run is then on that machine, which has to outlive them.
    pub fn on(self, machine: &Machine) -> Sandbox {
        Sandbox {
            environment: machine.environment(),
            ..self
        }
    }

    /// With `recording` as its `perf.data`.
    pub fn with(self, recording: &Recording) -> Sandbox {
        recording.save(self.root());
        self
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// With the words of `line`, and no environment but `PATH` and `HOME`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.program);
        command
            .args(line.split_whitespace())
            .current_dir(self.root())
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", self.root())
            .envs(self.environment.iter().cloned())
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// Runs a shell script in which `$0` is ferf. It keeps the test's environment but for `HOME`.
    pub fn shell(&self, script: &str) -> Ran {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, self.program]);
        Ran::of(shell.current_dir(self.root()).env("HOME", self.root()))
    }

    /// Runs a shell script that sets a test up, such as a compiler's line. Each of its commands has
    /// to succeed.
    #[track_caller]
    pub fn prepare(&self, script: &str) {
        let mut shell = Command::new("sh");
        let ran = Ran::of(shell.args(["-ec", script]).current_dir(self.root()));
        assert_eq!(ran.status, Some(0), "{script}: {}", ran.stderr);
    }

    /// A run that has to succeed.
    #[track_caller]
    pub fn ran(&self, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(ran.status, Some(0), "ferf {line}: {}", ran.stderr);
        ran
    }

    /// The standard output of a run that has to succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.ran(line).stdout
    }

    /// The standard error of a run that has to end with `status`.
    #[track_caller]
    pub fn fails(&self, status: i32, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, Some(status), "ferf {line}: {}", ran.stderr);
        ran.stderr
    }
}

impl Ran {
    /// Both outputs have to be UTF-8.
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        Ran {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}
