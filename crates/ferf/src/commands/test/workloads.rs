//! `ferf test -w`: programs to profile, whose time is in known functions.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// One thread in `noploop`
    Noploop,
    /// Several threads in `test_loop`; all but the first call it from `thfunc`
    Thloop,
    /// One thread that makes many short calls from `brstack`
    Brstack,
}

impl Workload {
    pub fn run(self, duration: Duration, threads: usize) -> io::Result<()> {
        let start = Instant::now();
        let repeat = move |step: fn(u32)| {
            while start.elapsed() < duration {
                step(black_box(1_000_000));
            }
        };
        std::thread::scope(|scope| {
            match self {
                Workload::Noploop => repeat(noploop),
                Workload::Brstack => repeat(brstack),
                Workload::Thloop => {
                    for _ in 1..threads {
                        std::thread::Builder::new().spawn_scoped(scope, move || repeat(thfunc))?;
                    }
                    repeat(test_loop);
                }
            }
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
