//! `ferf test -w`: programs to profile, whose time is in known functions.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::exit::UsageError;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// One thread in `noploop`
    Noploop,
    /// Several threads in `test_loop`; all but the first call it from `thfunc`
    Thloop,
    /// One thread that makes short calls from `brstack`: a million, or as many as are given
    Brstack,
}

impl Workload {
    pub fn run(self, words: &[String]) -> anyhow::Result<()> {
        let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
        if let Workload::Brstack = self {
            let calls = word(0, "1000000")
                .parse()
                .map_err(|_| UsageError("brstack takes a number of calls".into()))?;
            brstack(calls);
            return Ok(());
        }
        let duration = word(0, "1")
            .parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let size = duration
            .zip(word(1, "2").parse::<usize>().ok())
            .filter(|_| words.len() <= 2);
        let (duration, threads) = size.ok_or_else(|| {
            UsageError("a workload takes a time in seconds, then a number of threads".into())
        })?;
        let start = Instant::now();
        let repeat = move |step: fn(u32)| {
            while start.elapsed() < duration {
                step(black_box(1_000_000));
            }
        };
        std::thread::scope(|scope| {
            if let Workload::Noploop = self {
                repeat(noploop);
                return Ok(());
            }
            for _ in 1..threads {
                std::thread::Builder::new().spawn_scoped(scope, move || repeat(thfunc))?;
            }
            repeat(test_loop);
            Ok(())
        })
    }
}

// The two count in opposite directions, or the compiler would make them one function.
#[inline(never)]
fn noploop(mut rounds: u32) {
    while rounds > 0 {
        rounds = black_box(rounds) - 1;
    }
}

#[inline(never)]
fn test_loop(rounds: u32) {
    let mut round = 0;
    while round < rounds {
        round = black_box(round) + 1;
    }
}

#[inline(never)]
fn thfunc(rounds: u32) {
    test_loop(rounds);
    // Keeps the call from becoming a jump, which would leave no frame.
    black_box(rounds);
}

#[inline(never)]
fn brstack(calls: u32) {
    (0..calls).for_each(|call| test_loop(black_box(call % 4)));
}
