//! Timing whole processes.

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{bail, ensure};
use xtask::{Result, Run};

use super::cases::Case;
use super::inputs::{Inputs, PYTHON_FUNCTION};

/// For one run, in seconds.
pub const TIME_LIMIT: u32 = 40;
/// A program that has run for this many seconds is not run again: noise no longer matters to its
/// ratio.
const LONG_ENOUGH: f64 = 8.0;
const BYTES_CHECKED: u64 = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub megabytes: f64,
    /// In the contender's recording, if it has one.
    pub samples: f64,
    pub lost_samples: f64,
}

pub enum Outcome {
    Done(Figures),
    TooSlow,
    Failed(String),
}

impl Outcome {
    pub fn figures(&self) -> Option<Figures> {
        if let Outcome::Done(figures) = self {
            Some(*figures)
        } else {
            None
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Done(figures) => f.pad(&format!(
                "{:.3} s {:5.0} MB",
                figures.seconds, figures.megabytes
            )),
            Outcome::TooSlow => f.pad(&format!("over {TIME_LIMIT} s")),
            Outcome::Failed(_) => f.pad("failed"),
        }
    }
}

pub struct Contender {
    pub name: &'static str,
    pub program: PathBuf,
    pub line: String,
    /// A file that the line reads or writes, whose samples are to be counted.
    pub recording: Option<&'static str>,
    /// In place of that: a shell line that prints folded stacks, of which Python's are counted.
    pub folded: Option<&'static str>,
}

/// The median of each contender's runs. They take turns, so that a busy moment hits all alike.
pub fn race(
    inputs: &Inputs,
    case: &Case,
    contenders: &[Contender],
    runs: u32,
) -> Result<Vec<Outcome>> {
    let mut histories: Vec<History> = contenders.iter().map(|_| History::default()).collect();
    for _ in 0..runs {
        for (contender, history) in contenders.iter().zip(&mut histories) {
            if !history.wants_another_run() {
                continue;
            }
            match run_once(inputs, case, contender)? {
                Outcome::Done(figures) => history.done.push(figures),
                other => history.stopped = Some(other),
            }
        }
    }
    Ok(histories.into_iter().map(History::outcome).collect())
}

/// One contender's runs so far.
#[derive(Default)]
struct History {
    done: Vec<Figures>,
    /// A run that failed or was too slow.
    stopped: Option<Outcome>,
}

impl History {
    fn wants_another_run(&self) -> bool {
        let seconds: f64 = self.done.iter().map(|run| run.seconds).sum();
        self.stopped.is_none() && seconds < LONG_ENOUGH
    }

    fn median(&self, figure: fn(&Figures) -> f64) -> f64 {
        let mut values: Vec<f64> = self.done.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn outcome(self) -> Outcome {
        if let Some(stopped) = self.stopped {
            return stopped;
        }
        Outcome::Done(Figures {
            seconds: self.median(|run| run.seconds),
            cpu_seconds: self.median(|run| run.cpu_seconds),
            megabytes: self.median(|run| run.megabytes),
            samples: self.median(|run| run.samples),
            lost_samples: self.median(|run| run.lost_samples),
        })
    }
}

fn run_once(inputs: &Inputs, case: &Case, contender: &Contender) -> Result<Outcome> {
    let folder = &inputs.folder;
    let home = folder.path(&format!("home of {}", contender.name));
    fs::create_dir_all(&home)?;
    // Removed here, so that nobody's time includes freeing the output of the one before.
    for earlier in ["output", "output.old"] {
        _ = fs::remove_file(folder.path(earlier));
    }
    let mut command = inputs.command("timeout")?;
    command
        .words(&format!(
            "--kill-after 2 {TIME_LIMIT} /usr/bin/time -o usage -f %U,%S,%M sh -c"
        ))
        .arg(&contender.line);
    command
        .env("HOME", home)
        .env("PERF", &contender.program)
        .stdout(File::create(folder.path("output"))?);

    let start = Instant::now();
    let ran = command.run()?;
    let seconds = start.elapsed().as_secs_f64();
    if seconds >= f64::from(TIME_LIMIT) {
        return Ok(Outcome::TooSlow);
    }
    if ran.status != 0 {
        let reason = ran.stderr.lines().next().unwrap_or_default();
        return Ok(Outcome::Failed(format!("status {}: {reason}", ran.status)));
    }

    let mut output = Vec::new();
    File::open(folder.path("output"))?
        .take(BYTES_CHECKED)
        .read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output);
    if let Some(missing) = case.must_print.iter().find(|text| !output.contains(**text)) {
        return Ok(Outcome::Failed(format!("printed no {missing:?}")));
    }

    let usage = folder.text("usage")?;
    let usage = usage.trim().split(',').map(|figure| Ok(figure.parse()?));
    let [user, system, kilobytes] = usage.collect::<Result<Vec<f64>>>()?[..] else {
        bail!("unexpected output of /usr/bin/time");
    };
    let mut figures = Figures {
        seconds,
        cpu_seconds: user + system,
        megabytes: kilobytes / 1024.0,
        samples: 0.0,
        lost_samples: 0.0,
    };
    if let Some(file) = contender.recording {
        count_samples(inputs, file, &mut figures)?;
    }
    if let Some(line) = contender.folded {
        figures.samples = count_python_stacks(inputs, contender, line)?;
    }
    Ok(Outcome::Done(figures))
}

fn count_python_stacks(inputs: &Inputs, contender: &Contender, line: &str) -> Result<f64> {
    let mut shell = inputs.command("sh")?;
    shell.args(["-c", line]).env("PERF", &contender.program);
    let mut samples = 0.0;
    for line in shell.ok()?.stdout.lines() {
        if let Some((stack, count)) = line.rsplit_once(' ')
            && stack.contains(PYTHON_FUNCTION)
        {
            samples += count.parse::<f64>()?;
        }
    }
    ensure!(samples > 0.0, "{} found no Python stack", contender.name);
    Ok(samples)
}

/// The newest perf counts, since it reads the files of all three programs.
fn count_samples(inputs: &Inputs, file: &str, figures: &mut Figures) -> Result {
    let line = format!("script -i {file} -G -F tid --show-lost-events");
    for line in inputs.folder.newest_perf(&line)?.stdout.lines() {
        match line.split_once("PERF_RECORD_LOST lost ") {
            Some((_, count)) => figures.lost_samples += count.trim().parse::<f64>()?,
            None => figures.samples += 1.0,
        }
    }
    ensure!(figures.samples > 0.0, "{file} has no samples");
    Ok(())
}
