//! A continuous recording of a busy process tree, watched from outside while it switches files.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use xtask::{Result, Run};

use super::cases::{Case, Continuous};
use super::inputs::Inputs;
use super::measure::Figures;
use super::verdict::Verdict;

/// What the last third of the switches may multiply the memory and the descriptors of the first by.
/// Both vary with the processes that are alive at a switch.
const MOST_GROWTH: f64 = 1.1;
/// The unit of the times in /proc.
const TICKS_A_SECOND: f64 = 100.0;

/// The recorder, just after a file has become complete.
struct Look {
    megabytes: f64,
    descriptors: f64,
}

/// Its standard input and output are the descriptors of `--control`.
struct Recorder(Child);

impl Recorder {
    fn ask(&mut self, command: &str) -> Result {
        let (Some(commands), Some(answers)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            unreachable!("both are pipes");
        };
        commands.write_all(format!("{command}\n").as_bytes())?;
        let answered = answers.read_exact(&mut [0; b"ack\n\0".len()]);
        answered.context("the recorder has ended")
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kilobytes = line.context("the recorder has ended")?;
        Ok(kilobytes.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    fn look(&self) -> Result<Look> {
        Ok(Look {
            megabytes: self.megabytes("VmRSS:")?,
            descriptors: fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count() as f64,
        })
    }

    /// Of all its threads, without its children.
    fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let (_, fields) = stat
            .rsplit_once(") ")
            .context("unexpected /proc/PID/stat")?;
        let mut ticks = 0.0;
        for field in fields.split(' ').skip(11).take(2) {
            ticks += field.parse::<f64>()?;
        }
        Ok(ticks / TICKS_A_SECOND)
    }
}

pub fn run(
    inputs: &Inputs,
    case: &Case,
    goal: &Continuous,
    ferf: &Path,
) -> Result<(Figures, Verdict)> {
    let folder = &inputs.folder;
    _ = fs::remove_dir_all(folder.path("folder"));
    let busy = folder.write("busy", "")?;
    let mut shell = inputs.command("sh")?;
    shell.args(["-c", case.line]).env("PERF", ferf);
    let start = Instant::now();
    let mut recorder = Recorder(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

    let mut looks = Vec::new();
    for _ in 0..goal.switches {
        std::thread::sleep(Duration::from_secs(goal.seconds_apart));
        recorder.ask("snapshot")?;
        looks.push(recorder.look()?);
    }
    let mut figures = Figures {
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: recorder.cpu_seconds()?,
        megabytes: recorder.megabytes("VmHWM:")?,
        samples: 0.0,
        lost_samples: 0.0,
    };
    fs::remove_file(busy)?;
    ensure!(recorder.0.wait()?.success(), "the recorder has failed");

    let mut report = folder.command(ferf);
    let mut report = report.words("report -i folder --stdio").ok()?;
    for text in case.must_print {
        report = report.prints(text)?;
    }
    let mut lines = report.stdout.lines();
    let lost = lines.find_map(|line| line.strip_prefix("# Total Lost Samples: "));
    figures.lost_samples = lost.context("the report counts no losses")?.parse()?;
    Ok((figures, judge(goal, figures, &looks)))
}

fn judge(goal: &Continuous, figures: Figures, looks: &[Look]) -> Verdict {
    let mut is_met = figures.megabytes < goal.megabytes && figures.lost_samples == 0.0;
    let mut reason = format!(
        "{:.0} MB (under {}), lost {} samples",
        figures.megabytes, goal.megabytes, figures.lost_samples
    );
    if let Some(most) = goal.percent_cpu {
        let percent = 100.0 * figures.cpu_seconds / figures.seconds;
        is_met &= percent < most;
        reason += &format!(", {percent:.2}% of a core (under {most})");
    }

    let third = looks.len() / 3;
    if third > 0 {
        let mut compare = |unit: &str, figure: fn(&Look) -> f64| {
            let peak = |looks: &[Look]| looks.iter().map(figure).fold(0.0, f64::max);
            let first = peak(&looks[..third]);
            let last = peak(&looks[looks.len() - third..]);
            is_met &= last <= first * MOST_GROWTH;
            reason += &format!(", from {first:.0} to {last:.0} {unit}");
        };
        compare("MB", |look| look.megabytes);
        compare("descriptors", |look| look.descriptors);
    }
    Verdict { is_met, reason }
}
