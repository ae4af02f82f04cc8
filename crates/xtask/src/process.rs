//! Running a program, and saying what is expected of it.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};

use crate::Result;

/// A program that has ended, here or in a guest.
#[derive(Clone, Debug)]
pub struct Ran {
    pub command: String,
    /// As a shell gives it: 128 and the signal's number for a program that was killed.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Fails unless the status is 0.
    pub fn ok(self) -> Result<Ran> {
        self.exits(0)
    }

    pub fn exits(self, status: i32) -> Result<Ran> {
        ensure!(self.status == status, "expected status {status}: {self}");
        Ok(self)
    }

    /// Fails unless standard output contains `text`.
    pub fn prints(self, text: &str) -> Result<Ran> {
        ensure!(
            self.stdout.contains(text),
            "expected {text:?} on standard output: {self}"
        );
        Ok(self)
    }

    /// Fails unless standard error contains `text`.
    pub fn says(self, text: &str) -> Result<Ran> {
        ensure!(
            self.stderr.contains(text),
            "expected {text:?} on standard error: {self}"
        );
        Ok(self)
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_LINES: usize = 40;
        writeln!(f, "{} ended with status {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            for line in text.lines().take(SHOWN_LINES) {
                writeln!(f, "{name}| {line}")?;
            }
            if let hidden @ 1.. = text.lines().count().saturating_sub(SHOWN_LINES) {
                writeln!(f, "{name}: {hidden} more lines")?;
            }
        }
        Ok(())
    }
}

/// A program that runs until this is dropped.
pub struct Background(Child);

impl Background {
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Waits for the first line on its standard output, which has to be a pipe.
    pub fn await_line(&mut self) -> Result {
        let output = self.0.stdout.as_mut().context("its output is no pipe")?;
        let length = BufReader::new(output).read_line(&mut String::new())?;
        ensure!(length > 0, "the program ended before it was ready");
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Ways to run a [`Command`].
pub trait Run {
    /// Adds the words of `line`, which are separated by blanks and know no quoting.
    fn words(&mut self, line: &str) -> &mut Self;

    /// Captures the output, whatever the status.
    fn run(&mut self) -> Result<Ran>;

    /// Captures the output, and fails unless the status is 0.
    fn ok(&mut self) -> Result<Ran> {
        self.run()?.ok()
    }

    /// Lets the output through, and fails unless the status is 0.
    fn shown(&mut self) -> Result;

    /// Does not wait for it.
    fn start(&mut self) -> Result<Background>;
}

impl Run for Command {
    fn words(&mut self, line: &str) -> &mut Self {
        self.args(line.split_whitespace())
    }

    fn run(&mut self) -> Result<Ran> {
        let output = self.output().with_context(|| cannot_start(self))?;
        Ok(Ran {
            command: describe(self),
            status: output
                .status
                .code()
                .unwrap_or_else(|| 128 + output.status.signal().unwrap_or(0)),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    fn shown(&mut self) -> Result {
        let status = self
            .stdin(Stdio::null())
            .status()
            .with_context(|| cannot_start(self))?;
        ensure!(status.success(), "{} failed ({status})", describe(self));
        Ok(())
    }

    fn start(&mut self) -> Result<Background> {
        let child = self.spawn().with_context(|| cannot_start(self))?;
        Ok(Background(child))
    }
}

fn describe(command: &Command) -> String {
    let mut words = vec![command.get_program().to_string_lossy()];
    words.extend(command.get_args().map(|word| word.to_string_lossy()));
    format!("`{}`", words.join(" "))
}

fn cannot_start(command: &Command) -> String {
    format!(
        "cannot start {}; .ci/packages lists what must be installed",
        describe(command)
    )
}
