//! ferf on the simulated machines of `crates/testkit/machines`.

mod everywhere;
mod hybrid;
mod memory;
mod metrics;
mod rules;
mod tracing;

use std::ops::Deref;

use testkit::machine::Call;
use testkit::{Machine, Sandbox};

const FERF: &str = env!("CARGO_BIN_EXE_ferf");

/// A sandbox on a machine, with the program `./work`.
struct Bench {
    machine: Machine,
    sandbox: Sandbox,
}

impl Bench {
    /// `None` where the real kernel forbids the events that stand behind the simulated ones.
    #[track_caller]
    fn new(name: &str) -> Option<Bench> {
        if !testkit::may_record(&Sandbox::new(FERF)) {
            return None;
        }
        let machine = Machine::named(name);
        let sandbox = Sandbox::new(FERF).on(&machine);
        sandbox.write("work.c", include_str!("work.c"));
        sandbox.prepare("cc -O1 -fno-omit-frame-pointer -Wl,--build-id -o work work.c");
        Some(Bench { machine, sandbox })
    }

    /// Each event's name and count, as `stat` prints them.
    #[track_caller]
    fn counts(&self, flags: &str) -> Vec<(String, String)> {
        self.ran(&format!("stat -x; -o counts {flags} true"));
        let text = std::fs::read_to_string(self.root().join("counts")).unwrap();
        let mut counts = Vec::new();
        for line in text.lines() {
            if let [count, _, name, ..] = line.split(';').collect::<Vec<_>>()[..]
                && !name.is_empty()
            {
                counts.push((name.to_owned(), count.to_owned()));
            }
        }
        counts
    }

    #[track_caller]
    fn assert_counts(&self, flags: &str, expected: &[(&str, &str)]) {
        let counts = self.counts(flags);
        let counts: Vec<(&str, &str)> = counts.iter().map(|(a, b)| (&**a, &**b)).collect();
        assert_eq!(counts, expected, "{flags}");
    }

    /// The sampling events that hardware has accepted since the last time that this was asked.
    fn samplers(&self) -> Vec<Call> {
        let mut calls = self.machine.calls();
        calls.retain(|call| call.errno == 0 && call.pmu.is_some() && call.attr.sample_period != 0);
        calls
    }
}

impl Deref for Bench {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
