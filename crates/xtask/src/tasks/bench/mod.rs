//! ferf beside both perfs, on the same inputs in one run.

mod cases;
mod inputs;
mod measure;

use std::path::Path;

use anyhow::ensure;
use xtask::{Result, programs};

use super::Subject;
use cases::{CASES, Case, Goal};
use inputs::Inputs;
use measure::{Contender, Figures, Outcome, TIME_LIMIT};

/// What ten times the samples may multiply the time and the memory by.
const MOST_TIME_GROWTH: f64 = 11.0;
const MOST_MEMORY_GROWTH: f64 = 1.5;

/// Measure ferf beside the installed perf and the newest one; fails if a goal is missed
#[derive(clap::Args)]
pub struct Arguments {
    /// The cases to run, or how their names start; all by default
    names: Vec<String>,
    /// Runs of each program, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Multiplies the length of the recordings
    #[arg(long, default_value_t = 1.0)]
    size: f64,
    #[command(flatten)]
    subject: Subject,
}

/// Whether the goal is met, and by what figures.
type Verdict = (bool, String);

impl Arguments {
    pub fn run(self) -> Result {
        ensure!(self.size > 0.0, "--size must be above zero");
        let cases = select(&self.names)?;
        let ferf = self.subject.build()?;
        let mut inputs = Inputs::new(self.size)?;
        println!(
            "{:18}{:>20}{:>20}{:>20}",
            "", "ferf", "installed perf", "newest perf"
        );
        let mut met = 0;
        for case in &cases {
            inputs.provide(case.inputs)?;
            let contenders = contenders(case, &ferf)?;
            let outcomes = measure::race(&inputs, case, &contenders, self.runs)?;
            let (is_met, figures) =
                judge(&case.goal, &outcomes).unwrap_or((false, "nothing to compare".into()));
            let shown = if matches!(case.goal, Goal::Scales) {
                &outcomes[..1]
            } else {
                &outcomes
            };
            let cells: String = shown
                .iter()
                .map(|outcome| format!("{outcome:>20}"))
                .collect();
            println!(
                "{:18}{cells:60}  {:6}  {figures}",
                case.name,
                if is_met { "met" } else { "MISSED" }
            );
            for (contender, outcome) in contenders.iter().zip(&outcomes) {
                if let Outcome::Failed(reason) = outcome {
                    println!("    {}: {reason}", contender.name);
                }
            }
            met += usize::from(is_met);
        }
        println!("{met} of {} goals met", cases.len());
        ensure!(met == cases.len(), "a goal was missed");
        Ok(())
    }
}

fn select(names: &[String]) -> Result<Vec<&'static Case>> {
    let known = || CASES.iter().map(|case| case.name);
    let selects = |name: &str, case: &str| {
        name == case || case.starts_with(name) && known().all(|other| other != name)
    };
    for name in names {
        let choices = known().collect::<Vec<_>>().join(", ");
        ensure!(
            known().any(|case| selects(name, case)),
            "no case is called {name}; there are {choices}"
        );
    }
    Ok(CASES
        .iter()
        .filter(|case| names.is_empty() || names.iter().any(|name| selects(name, case.name)))
        .collect())
}

/// ferf comes first.
fn contenders(case: &Case, ferf: &Path) -> Result<Vec<Contender>> {
    let contender = |name, program, recording| Contender {
        name,
        program,
        line: case.line.into(),
        recording,
    };
    let recording = match case.goal {
        Goal::Beats { .. } | Goal::Replaces { .. } => None,
        Goal::CostsNoMore { recording } => recording,
        Goal::Scales => {
            let line = case.line.replace("stacks.data", "tenth.data");
            let on_tenth = Contender {
                line,
                ..contender("ferf on a tenth", ferf.into(), Some("tenth.data"))
            };
            return Ok(vec![
                contender("ferf", ferf.into(), Some("stacks.data")),
                on_tenth,
            ]);
        }
    };
    let line = if let Goal::Replaces { line, .. } = case.goal {
        line
    } else {
        case.line
    };
    let peer = |name, program| Contender {
        line: line.into(),
        ..contender(name, program, recording)
    };
    Ok(vec![
        contender("ferf", ferf.into(), recording),
        peer("installed perf", programs::perf()?),
        peer("newest perf", programs::newest_perf()?),
    ])
}

fn judge(goal: &Goal, outcomes: &[Outcome]) -> Option<Verdict> {
    let (ours, others) = (outcomes[0].figures()?, &outcomes[1..]);
    let best = |figure: fn(Figures) -> f64| {
        others
            .iter()
            .filter_map(Outcome::figures)
            .map(figure)
            .reduce(f64::min)
    };
    Some(match *goal {
        Goal::Beats { faster, leaner } => {
            let too_slow = others
                .iter()
                .any(|outcome| matches!(outcome, Outcome::TooSlow));
            let limit = too_slow.then_some(("over ", f64::from(TIME_LIMIT)));
            let (bound, seconds) = best(|peer| peer.seconds)
                .map(|seconds| ("", seconds))
                .or(limit)?;
            let speed = seconds / ours.seconds;
            let thrift = best(|peer| peer.megabytes).map(|megabytes| megabytes / ours.megabytes);
            let mut figures = format!("{bound}{speed:.1}x faster (goal {faster})");
            figures.extend(thrift.map(|thrift| format!(", {thrift:.1}x leaner")));
            figures.extend(leaner.map(|goal| format!(" (memory goal {goal})")));
            (speed >= faster && thrift >= leaner, figures)
        }
        Goal::Replaces { faster, .. } => judge(
            &Goal::Beats {
                faster,
                leaner: None,
            },
            outcomes,
        )?,
        Goal::Scales => {
            let samples = ours.samples / best(|tenth| tenth.samples)?;
            let most_time = MOST_TIME_GROWTH * samples / 10.0;
            let time = ours.seconds / best(|tenth| tenth.seconds)?;
            let memory = ours.megabytes / best(|tenth| tenth.megabytes)?;
            let figures = format!(
                "{samples:.1}x the samples: {time:.1}x the time (at most {most_time:.1}), \
                 {memory:.2}x the memory (at most {MOST_MEMORY_GROWTH})"
            );
            (time <= most_time && memory <= MOST_MEMORY_GROWTH, figures)
        }
        Goal::CostsNoMore { recording } => {
            let (cpu, lost) = (
                best(|peer| peer.cpu_seconds)?,
                best(|peer| peer.lost_samples)?,
            );
            let mut figures = format!("CPU {:.2} s against {cpu:.2} s", ours.cpu_seconds);
            if recording.is_some() {
                let kept = best(|peer| peer.samples)?;
                figures += &format!(
                    ", lost {} samples against {lost}, kept {} against {kept}",
                    ours.lost_samples, ours.samples
                );
            }
            (
                ours.cpu_seconds <= cpu && ours.lost_samples <= lost,
                figures,
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn done(seconds: f64, megabytes: f64) -> Outcome {
        Outcome::Done(Figures {
            seconds,
            cpu_seconds: seconds,
            megabytes,
            samples: 0.0,
            lost_samples: 0.0,
        })
    }

    #[test]
    fn each_figure_is_held_against_the_peer_that_is_better_at_it() {
        let goal = Goal::Beats {
            faster: 10.0,
            leaner: Some(3.0),
        };
        let met = |outcomes: &[Outcome]| judge(&goal, outcomes).map(|(met, _)| met);
        assert_eq!(
            met(&[done(1.0, 10.0), done(10.0, 90.0), done(20.0, 30.0)]),
            Some(true)
        );
        assert_eq!(
            met(&[done(1.0, 10.0), done(9.0, 90.0), done(20.0, 30.0)]),
            Some(false)
        );
        assert_eq!(
            met(&[done(1.0, 10.0), done(10.0, 90.0), done(20.0, 29.0)]),
            Some(false)
        );
        // A peer that was stopped proves the speed, but its memory is unknown.
        assert_eq!(
            met(&[done(1.0, 10.0), Outcome::TooSlow, Outcome::TooSlow]),
            Some(false)
        );
        assert_eq!(
            met(&[Outcome::TooSlow, done(10.0, 90.0), done(20.0, 30.0)]),
            None
        );
    }

    #[test]
    fn a_whole_name_selects_one_case_and_a_start_selects_all_that_share_it() {
        let names = |name: &str| {
            select(&[name.into()])
                .map(|cases| cases.iter().map(|case| case.name).collect::<Vec<_>>())
        };
        assert_eq!(names("script").unwrap(), ["script"]);
        assert_eq!(names("report-f").unwrap(), ["report-flat", "report-forks"]);
        assert!(names("reprot").is_err());
    }
}
