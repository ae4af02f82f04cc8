//! `report`, `script` and `evlist` on made-up recordings, whose answers are known.

mod branches;
mod graphs;
mod inputs;
mod script;
mod tables;

use testkit::{Recording, Sandbox};

const MAIN: u64 = 0xffff_1004;
const WORK: u64 = 0xffff_2008;
const LEAF: u64 = 0xffff_300c;

fn sandbox(recording: &Recording) -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf")).with(recording)
}

fn with_functions(mut recording: Recording) -> Recording {
    recording
        .comm(10, 10, "app")
        .fork(10, 10, 11)
        .comm(10, 11, "helper");
    recording
        .ksymbol(0xffff_1000, 64, "main")
        .ksymbol(0xffff_2000, 64, "work")
        .ksymbol(0xffff_3000, 64, "leaf");
    recording
}

/// Of ten samples, six are in main > work > leaf, two in main > work, one in main > leaf and one in
/// main.
fn ten_samples() -> Recording {
    let mut recording = with_functions(Recording::with_chains());
    let stacks: [(usize, i32, &[u64]); 4] = [
        (6, 10, &[LEAF, WORK, MAIN]),
        (2, 10, &[WORK, MAIN]),
        (1, 11, &[LEAF, MAIN]),
        (1, 11, &[MAIN]),
    ];
    for (index, (count, tid, stack)) in stacks.into_iter().enumerate() {
        recording.at((2 + index as u64) * 1_000_000_000);
        for _ in 0..count {
            recording.sample(10, tid, stack, &[]);
        }
    }
    recording
        .features
        .set_sample_times(2_000_000_000, 5_000_000_000);
    recording
}

fn tidy(text: &str) -> String {
    text.lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Compares without blank lines and the spaces at the ends of lines.
#[track_caller]
fn check(sandbox: &Sandbox, line: &str, expected: &str) {
    let found = tidy(&sandbox.ok(line));
    assert!(found == tidy(expected), "ferf {line}:\n{found}");
}
