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
        match self {
            Workload::Brstack => {
                let calls = words.first().map_or(Ok(1_000_000), |word| word.parse());
                brstack(calls.map_err(|_| UsageError("brstack takes a number of calls".into()))?);
            }
            Workload::Noploop => {
                // Scripts find it by the name that it has in perf.
                rustix::thread::set_name(c"perf-noploop")?;
                Size::parse(words)?.repeat(noploop);
            }
            Workload::Thloop => thloop(&Size::parse(words)?)?,
        }
        Ok(())
    }
}

struct Size {
    start: Instant,
    duration: Duration,
    threads: usize,
}

impl Size {
    fn parse(words: &[String]) -> Result<Size, UsageError> {
        let seconds = words.first().map_or(Ok(1.0), |word| word.parse());
        let threads = words.get(1).map_or(Ok(2), |word| word.parse());
        if let (Ok(seconds), Ok(threads)) = (seconds, threads)
            && let Ok(duration) = Duration::try_from_secs_f64(seconds)
            && words.len() <= 2
        {
            return Ok(Size {
                start: Instant::now(),
                duration,
                threads,
            });
        }
        let message = "a workload takes a time in seconds, then a number of threads";
        Err(UsageError(message.into()))
    }

    fn repeat(&self, step: fn(u32)) {
        while self.start.elapsed() < self.duration {
            step(black_box(1_000_000));
        }
    }
}

fn thloop(size: &Size) -> std::io::Result<()> {
    std::thread::scope(|scope| {
        for _ in 1..size.threads {
            std::thread::Builder::new().spawn_scoped(scope, || size.repeat(thfunc))?;
        }
        size.repeat(test_loop);
        Ok(())
    })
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
    for call in 0..calls {
        test_loop(black_box(call % 4));
    }
}
