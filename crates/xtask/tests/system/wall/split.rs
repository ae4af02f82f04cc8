//! The program whose split is known, and what a recording of it has to show.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, ensure};
use xtask::{Result, Scratch};

pub const SOURCE: &str = include_str!("split.c");

/// How far a share may be from the truth, in points.
const TOLERANCE: f64 = 3.0;

/// A wait's name in the program's output, the frame that ends its stack, and its function.
const WAITS: [(&str, &str, &str); 3] = [
    ("timer", "[sleeping, timer: ", "wait_for_timer"),
    ("lock", "[sleeping, lock: futex]", "wait_for_lock"),
    ("pipe", "[sleeping, pipe: read]", "wait_for_pipe"),
];

/// What the program printed.
#[derive(Debug)]
pub struct Truth(HashMap<String, f64>);

impl Truth {
    pub fn parse(output: &str) -> Result<Truth> {
        let mut figures = HashMap::new();
        for line in output.lines() {
            let (name, value) = line.split_once(' ').context("a line without a figure")?;
            figures.insert(name.into(), value.parse()?);
        }
        ensure!(figures.contains_key("running"), "it printed {output}");
        Ok(Truth(figures))
    }
}

/// The folded stacks of the measured thread, each with its nanoseconds.
pub struct Profile {
    file: String,
    stacks: Vec<(String, f64)>,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the stacks of {}:", self.file)?;
        for (stack, time) in &self.stacks {
            writeln!(f, "{stack} {time}")?;
        }
        Ok(())
    }
}

impl Profile {
    pub fn of(folder: &Scratch, file: &str, truth: &Truth) -> Result<Profile> {
        let tid = truth.0["tid"];
        let line = format!("export --wall -i {file} --format folded --tid {tid}");
        let mut stacks = Vec::new();
        for line in folder.ferf(&line)?.stdout.lines() {
            let (stack, time) = line.rsplit_once(' ').context("a stack without a time")?;
            stacks.push((stack.into(), time.parse()?));
        }
        let file = file.into();
        Ok(Profile { file, stacks })
    }

    pub fn has(&self, part: &str) -> bool {
        self.stacks.iter().any(|(stack, _)| stack.contains(part))
    }

    fn percent(&self, counts: impl Fn(&str) -> bool) -> f64 {
        let all: f64 = self.stacks.iter().map(|(_, time)| time).sum();
        let counted = self.stacks.iter().filter(|(stack, _)| counts(stack));
        100.0 * counted.map(|(_, time)| time).sum::<f64>() / all
    }

    pub fn ensure_share(&self, truth: &Truth, name: &str) -> Result {
        let found = match WAITS.iter().find(|(wait, ..)| *wait == name) {
            Some((_, frame, _)) => self.percent(|stack| stack.contains(frame)),
            None if name == "runnable" => self.percent(|stack| stack.contains("[runnable")),
            None => self.percent(|stack| {
                let others = ["[runnable", "[sleeping", "[uninterruptible", "[unknown];"];
                !others.iter().any(|frame| stack.contains(frame))
            }),
        };
        let expected = 100.0 * truth.0[name] / truth.0["life"];
        println!("{}: {name} {found:.2}% for {expected:.2}%", self.file);
        ensure!(
            (found - expected).abs() <= TOLERANCE,
            "{name} is {found:.1}% and not {expected:.1}% in {self}"
        );
        Ok(())
    }

    pub fn ensure_split(&self, truth: &Truth) -> Result {
        for name in ["running", "runnable", "timer", "lock", "pipe"] {
            self.ensure_share(truth, name)?;
        }
        Ok(())
    }

    /// Each kind of wait lies in its own function, and its stack reaches the thread's.
    pub fn ensure_stacks(&self) -> Result {
        for (_, frame, function) in WAITS {
            let callers = format!(";subject;{function};");
            let all = self.percent(|stack| stack.contains(frame));
            let right = self.percent(|stack| stack.contains(frame) && stack.contains(&callers));
            ensure!(
                right > 0.0 && all - right <= TOLERANCE,
                "{right:.1}% of {all:.1}% is under {callers} in {self}"
            );
        }
        Ok(())
    }
}

/// Each new thread's samples add up to the time from its fork record to its exit record.
pub fn ensure_lifetimes(folder: &Scratch, file: &str) -> Result {
    let line = format!("script -i {file} -G --ns --show-task-events -F tid,time,period,event");
    let mut births = HashMap::new();
    let mut deaths = HashMap::new();
    let mut sums = HashMap::<&str, f64>::new();
    let script = folder.ferf(&line)?.stdout;
    for line in script.lines() {
        let words = line.split([' ', ':', '(', ')']);
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        match words[..] {
            [_, time, "PERF_RECORD_FORK", pid, tid, ..] if pid != tid => {
                births.insert(tid, time.parse::<f64>()?);
            }
            [_, time, "PERF_RECORD_EXIT", _, tid, ..] => {
                deaths.insert(tid, time.parse::<f64>()?);
            }
            [tid, _, period, "wall-clock"] => {
                *sums.entry(tid).or_default() += period.parse::<f64>()? / 1e9;
            }
            _ => {}
        }
    }

    ensure!(births.len() == 5, "{file} has the threads {births:?}");
    for (tid, birth) in births {
        let life = deaths.get(tid).context("a thread did not end")? - birth;
        let sum = sums.get(tid).copied().unwrap_or_default();
        ensure!(
            (sum - life).abs() <= life / 100.0,
            "thread {tid} of {file} lived for {life} s, and its samples have {sum} s"
        );
    }
    Ok(())
}
