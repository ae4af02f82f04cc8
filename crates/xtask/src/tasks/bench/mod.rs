//! ferf beside both perfs, on the same inputs in one run.

mod cases;
mod continuous;
mod inputs;
mod measure;
mod verdict;

use std::path::Path;

use anyhow::ensure;
use xtask::{Result, programs};

use super::Subject;
use cases::{CASES, Case, Goal};
use inputs::Inputs;
use measure::{Contender, Outcome};
use verdict::{Verdict, judge};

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
            let (outcomes, verdict) = if let Goal::Continuous(goal) = &case.goal {
                let (figures, verdict) = continuous::run(&inputs, case, goal, &ferf)?;
                (vec![Outcome::Done(figures)], verdict)
            } else {
                let outcomes = measure::race(&inputs, case, &contenders, self.runs)?;
                let verdict = judge(&case.goal, &outcomes).unwrap_or(Verdict {
                    is_met: false,
                    reason: "nothing to compare".into(),
                });
                (outcomes, verdict)
            };
            print_row(case, &contenders, &outcomes, &verdict);
            if verdict.is_met {
                met += 1;
            }
        }
        println!("{met} of {} goals met", cases.len());
        ensure!(met == cases.len(), "a goal was missed");
        Ok(())
    }
}

fn print_row(case: &Case, contenders: &[Contender], outcomes: &[Outcome], verdict: &Verdict) {
    let shown = match case.goal {
        Goal::Scales
        | Goal::GrowsWithInput
        | Goal::SlowsLittle { .. }
        | Goal::CheaperThanPySpy { .. } => &outcomes[..1],
        _ => outcomes,
    };
    let cells: String = shown.iter().map(|it| format!("{it:>20}")).collect();
    let word = if verdict.is_met { "met" } else { "MISSED" };
    println!("{:18}{cells:60}  {word:6}  {}", case.name, verdict.reason);
    for (contender, outcome) in contenders.iter().zip(outcomes) {
        if let Outcome::Failed(reason) = outcome {
            println!("    {}: {reason}", contender.name);
        }
    }
}

fn select(names: &[String]) -> Result<Vec<&'static Case>> {
    let known: Vec<&str> = CASES.iter().map(|case| case.name).collect();
    for name in names {
        ensure!(
            CASES.iter().any(|case| selects(name, case)),
            "no case is called {name}; there are {}",
            known.join(", ")
        );
    }
    let mut cases: Vec<&Case> = CASES.iter().collect();
    if !names.is_empty() {
        cases.retain(|case| names.iter().any(|name| selects(name, case)));
    }
    Ok(cases)
}

fn selects(name: &str, case: &Case) -> bool {
    if CASES.iter().any(|case| case.name == name) {
        case.name == name
    } else {
        case.name.starts_with(name)
    }
}

/// ferf comes first.
fn contenders(case: &Case, ferf: &Path) -> Result<Vec<Contender>> {
    let mut ours = Contender {
        name: "ferf",
        program: ferf.into(),
        line: case.line.into(),
        recording: None,
        folded: None,
    };
    let mut perfs_line = case.line;
    match case.goal {
        Goal::Beats { .. } => {}
        Goal::Replaces { line, .. } => perfs_line = line,
        Goal::CostsNoMore { recording } => ours.recording = recording,
        Goal::Budget { .. } => {
            ours.recording = Some("output");
            return Ok(vec![ours]);
        }
        Goal::SlowsLittle {
            alone, on_tenth, ..
        } => {
            let mut all = vec![ours];
            for (name, line) in [("the program alone", alone), ("ferf on a tenth", on_tenth)] {
                all.push(Contender {
                    name,
                    program: ferf.into(),
                    line: line.into(),
                    recording: None,
                    folded: None,
                });
            }
            return Ok(all);
        }
        Goal::CheaperThanPySpy { flags } => {
            ours.folded = Some("$PERF export -i output --format folded");
            let py_spy = Contender {
                name: "py-spy",
                program: programs::py_spy()?,
                // It is cheapest when it does not stop the program.
                line: format!(
                    "$PERF record --nonblocking --format raw --output spied {flags} --pid $TARGET"
                ),
                recording: None,
                folded: Some("cat spied"),
            };
            return Ok(vec![ours, py_spy]);
        }
        Goal::Continuous(_) => return Ok(vec![ours]),
        Goal::GrowsWithInput => {
            let on_tenth = Contender {
                name: "ferf on a tenth",
                program: ferf.into(),
                line: case.line.replace("-x10.data", ".data"),
                recording: None,
                folded: None,
            };
            return Ok(vec![ours, on_tenth]);
        }
        Goal::Scales => {
            ours.recording = Some("stacks.data");
            let on_tenth = Contender {
                name: "ferf on a tenth",
                program: ferf.into(),
                line: case.line.replace("stacks.data", "tenth.data"),
                recording: Some("tenth.data"),
                folded: None,
            };
            return Ok(vec![ours, on_tenth]);
        }
    }

    let recording = ours.recording;
    let mut all = vec![ours];
    for (name, program) in [
        ("installed perf", programs::perf()?),
        ("newest perf", programs::newest_perf()?),
    ] {
        all.push(Contender {
            name,
            program,
            line: perfs_line.into(),
            recording,
            folded: None,
        });
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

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
