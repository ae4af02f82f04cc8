//! `ferf test`

mod own_symbols;
mod vmlinux;
mod workloads;

use std::io::{self, Write};

use clap::ValueEnum;
use workloads::Workload;

use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;
use crate::flags::refused;

struct Test {
    number: usize,
    title: &'static str,
    /// Writes what it found, and says whether the test passed.
    run: fn(&Arguments, &mut dyn Write) -> anyhow::Result<bool>,
}

const TESTS: [Test; 2] = [
    Test {
        number: 1,
        title: "vmlinux symtab matches kallsyms",
        run: vmlinux::run,
    },
    Test {
        number: 2,
        title: "Symbols",
        run: own_symbols::run,
    },
];

impl Test {
    fn is_meant_by(&self, word: &str) -> bool {
        word.parse() == Ok(self.number) || self.title.to_lowercase().contains(&word.to_lowercase())
    }
}

#[derive(clap::Args)]
#[command(args(lacking()))]
pub struct Arguments {
    /// A test's number or a part of its name: `vmlinux` or `Symbols`; `list` names them. With -w:
    /// seconds, then threads
    #[arg(value_name = "TEST")]
    words: Vec<String>,
    /// Run a workload to profile, for a second unless a time is given
    #[arg(short, long, value_name = "NAME")]
    workload: Option<Workload>,
    /// Name the workloads
    #[arg(long)]
    list_workloads: bool,
    /// List every mismatch, and not just the first twenty; twice, also ferf's own functions
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Accepted: tests run in this process
    #[arg(short = 'F', long)]
    dont_fork: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 8] {
    [
        refused("dso", None, "check a file with `ferf doctor -i RECORDING`"),
        refused("failure-snippet-lines", None, "-v shows all of a failure"),
        refused("objdump", None, "its tests need no disassembler"),
        refused("record-ctl", None, "give `ferf record` --delay"),
        refused("junit", Some('j'), "the exit status says whether all passed"),
        refused("runs-per-test", Some('r'), "run it in a loop"),
        refused("skip", Some('s'), "name the tests to run"),
        refused("sequential", Some('S'), "its tests always run one after another, so leave this out"),
    ]
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut out = io::stdout().lock();
        if let Some(workload) = self.workload {
            workload.run(&self.words)?;
        } else if self.list_workloads {
            for name in Workload::value_variants()
                .iter()
                .filter_map(ValueEnum::to_possible_value)
            {
                writeln!(out, "{}", name.get_name())?;
            }
        } else if self.words.first().is_some_and(|word| word == "list") {
            for test in &TESTS {
                writeln!(out, "{:3}: {}", test.number, test.title)?;
            }
        } else {
            return self.run_tests(&mut out);
        }
        Ok(Outcome::Complete)
    }

    fn run_tests(&self, out: &mut dyn Write) -> anyhow::Result<Outcome> {
        for word in &self.words {
            if !TESTS.iter().any(|test| test.is_meant_by(word)) {
                let message = format!(
                    "there is no test `{word}`; `ferf test list` names those that ferf has"
                );
                return Err(UsageError(message).into());
            }
        }

        let mut all_passed = true;
        for test in &TESTS {
            if !self.words.is_empty() && !self.words.iter().any(|word| test.is_meant_by(word)) {
                continue;
            }
            let mut findings = Vec::new();
            let passed = (test.run)(self, &mut findings)?;
            let verdict = if passed { "Ok" } else { "FAILED!" };
            writeln!(out, "{:3}: {:<64}: {verdict}", test.number, test.title)?;
            out.write_all(&findings)?;
            all_passed &= passed;
        }
        Ok(if all_passed {
            Outcome::Complete
        } else {
            Outcome::Status(1)
        })
    }
}
