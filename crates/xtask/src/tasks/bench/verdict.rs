//! Whether a case's goal is met.

use super::cases::Goal;
use super::measure::{Figures, Outcome, TIME_LIMIT};

/// What ten times the samples may multiply the time and the memory by.
const MOST_TIME_GROWTH: f64 = 11.0;
const MOST_MEMORY_GROWTH: f64 = 1.5;

pub struct Verdict {
    pub is_met: bool,
    /// The figures that decided it.
    pub reason: String,
}

/// ferf's outcome comes first. `None` where there is nothing to compare.
pub fn judge(goal: &Goal, outcomes: &[Outcome]) -> Option<Verdict> {
    let (ours, others) = outcomes.split_first()?;
    let ours = ours.figures()?;
    match *goal {
        Goal::Beats { faster, leaner } => beats(ours, others, faster, leaner),
        Goal::Replaces { faster, .. } => beats(ours, others, faster, None),
        Goal::Scales => Some(scales(ours, others.first()?.figures()?)),
        Goal::GrowsWithInput => Some(grows_with_input(ours, others.first()?.figures()?)),
        Goal::CostsNoMore { recording } => costs_no_more(ours, others, recording.is_some()),
        Goal::Budget {
            percent_cpu,
            megabytes,
        } => Some(fits(ours, percent_cpu, megabytes)),
        Goal::SlowsLittle { percent, .. } => {
            let [alone, tenth] = others else {
                return None;
            };
            Some(slows_little(
                ours,
                alone.figures()?,
                tenth.figures()?,
                percent,
            ))
        }
        Goal::Continuous(_) => None,
        Goal::CheaperThanPySpy { .. } => Some(is_cheaper(ours, others.first()?.figures()?)),
    }
}

fn is_cheaper(ours: Figures, py_spy: Figures) -> Verdict {
    let [ours, theirs] = [ours, py_spy].map(|it| 1e6 * it.cpu_seconds / it.samples);
    Verdict {
        is_met: ours < theirs,
        reason: format!("{ours:.0} us of CPU a sample, against {theirs:.0} us for py-spy"),
    }
}

fn least(outcomes: &[Outcome], figure: fn(Figures) -> f64) -> Option<f64> {
    let done = outcomes.iter().filter_map(Outcome::figures);
    done.map(figure).reduce(f64::min)
}

fn beats(ours: Figures, peers: &[Outcome], faster: f64, leaner: Option<f64>) -> Option<Verdict> {
    let mut reason = String::new();
    let seconds = match least(peers, |peer| peer.seconds) {
        Some(seconds) => seconds,
        None if peers.iter().any(|peer| matches!(peer, Outcome::TooSlow)) => {
            reason += "over ";
            f64::from(TIME_LIMIT)
        }
        None => return None,
    };
    let speedup = seconds / ours.seconds;
    reason += &format!("{speedup:.1}x faster (goal {faster})");
    let mut is_met = speedup >= faster;

    let saving = least(peers, |peer| peer.megabytes).map(|theirs| theirs / ours.megabytes);
    if let Some(saving) = saving {
        reason += &format!(", {saving:.1}x leaner");
    }
    if let Some(goal) = leaner {
        reason += &format!(" (memory goal {goal})");
        is_met &= saving.is_some_and(|saving| saving >= goal);
    }
    Some(Verdict { is_met, reason })
}

fn scales(whole: Figures, tenth: Figures) -> Verdict {
    let samples = whole.samples / tenth.samples;
    let time = whole.seconds / tenth.seconds;
    let memory = whole.megabytes / tenth.megabytes;
    let most_time = MOST_TIME_GROWTH * samples / 10.0;
    Verdict {
        is_met: time <= most_time && memory <= MOST_MEMORY_GROWTH,
        reason: format!(
            "{samples:.1}x the samples: {time:.1}x the time (at most {most_time:.1}), \
             {memory:.2}x the memory (at most {MOST_MEMORY_GROWTH})"
        ),
    }
}

fn grows_with_input(whole: Figures, tenth: Figures) -> Verdict {
    let time = whole.seconds / tenth.seconds;
    let memory = whole.megabytes / tenth.megabytes;
    Verdict {
        is_met: time <= MOST_TIME_GROWTH && memory <= 10.0,
        reason: format!(
            "10x the input: {time:.1}x the time (at most {MOST_TIME_GROWTH}), \
             {memory:.1}x the memory (at most 10)"
        ),
    }
}

fn fits(ours: Figures, percent_cpu: f64, megabytes: f64) -> Verdict {
    let percent = 100.0 * ours.cpu_seconds / ours.seconds;
    Verdict {
        is_met: percent < percent_cpu && ours.megabytes < megabytes && ours.lost_samples == 0.0,
        reason: format!(
            "{percent:.2}% of a core (under {percent_cpu}), {:.0} MB (under {megabytes}), lost {} \
             samples, kept {}",
            ours.megabytes, ours.lost_samples, ours.samples
        ),
    }
}

fn slows_little(ours: Figures, alone: Figures, tenth: Figures, percent: f64) -> Verdict {
    let slower = 100.0 * (ours.seconds / alone.seconds - 1.0);
    let memory = ours.megabytes / tenth.megabytes;
    Verdict {
        is_met: slower < percent && memory <= MOST_MEMORY_GROWTH,
        reason: format!(
            "{slower:.1}% slower than alone (under {percent}), CPU {:.2} s against {:.2} s, \
             {memory:.2}x the memory of a tenth (at most {MOST_MEMORY_GROWTH})",
            ours.cpu_seconds, alone.cpu_seconds
        ),
    }
}

fn costs_no_more(ours: Figures, peers: &[Outcome], has_recording: bool) -> Option<Verdict> {
    let cpu = least(peers, |peer| peer.cpu_seconds)?;
    let lost = least(peers, |peer| peer.lost_samples)?;
    let mut reason = format!("CPU {:.2} s against {cpu:.2} s", ours.cpu_seconds);
    if has_recording {
        let kept = least(peers, |peer| peer.samples)?;
        reason += &format!(
            ", lost {} samples against {lost}, kept {} against {kept}",
            ours.lost_samples, ours.samples
        );
    }
    Some(Verdict {
        is_met: ours.cpu_seconds <= cpu && ours.lost_samples <= lost,
        reason,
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
        let met = |outcomes: &[Outcome]| judge(&goal, outcomes).map(|verdict| verdict.is_met);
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
}
