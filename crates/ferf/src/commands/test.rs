//! `ferf test`

mod own_symbols;
mod vmlinux;
mod workloads;

use std::io::{self, Write};

use clap::ValueEnum;
use workloads::Workload;

use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;

/// Writes what it found, and says whether the test passed.
type Test = fn(&Arguments, &mut dyn Write) -> anyhow::Result<bool>;

const TESTS: [(&str, Test); 2] = [
    ("vmlinux symtab matches kallsyms", vmlinux::run),
    ("Symbols", own_symbols::run),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A test's number or a part of its name: `vmlinux` or `Symbols`; `list` names them. With -w: seconds, then threads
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

impl Arguments {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut out = io::stdout().lock();
        if let Some(workload) = self.workload {
            workload.run(&self.words)?;
        } else if self.list_workloads {
            let mut names = Workload::value_variants()
                .iter()
                .filter_map(ValueEnum::to_possible_value);
            names.try_for_each(|name| writeln!(out, "{}", name.get_name()))?;
        } else if self.words.first().is_some_and(|word| word == "list") {
            TESTS
                .iter()
                .zip(1..)
                .try_for_each(|((title, _), number)| writeln!(out, "{number:3}: {title}"))?;
        } else {
            return self.run_tests(&mut out);
        }
        Ok(Outcome::Complete)
    }

    fn run_tests(&self, out: &mut dyn Write) -> anyhow::Result<Outcome> {
        let means = |word: &str, title: &str, number: usize| {
            word.parse() == Ok(number) || title.to_lowercase().contains(&word.to_lowercase())
        };
        let numbered = || TESTS.iter().zip(1..);
        if let Some(other) = self
            .words
            .iter()
            .find(|word| !numbered().any(|((title, _), number)| means(word, title, number)))
        {
            return Err(UsageError(format!(
                "there is no test `{other}`; `ferf test list` names those that ferf has"
            ))
            .into());
        }
        let mut all_passed = true;
        for ((title, test), number) in numbered() {
            if self.words.is_empty() || self.words.iter().any(|word| means(word, title, number)) {
                let mut findings = Vec::new();
                let passed = test(self, &mut findings)?;
                writeln!(
                    out,
                    "{number:3}: {title:<64}: {}",
                    if passed { "Ok" } else { "FAILED!" }
                )?;
                out.write_all(&findings)?;
                all_passed &= passed;
            }
        }
        Ok(if all_passed {
            Outcome::Complete
        } else {
            Outcome::Status(1)
        })
    }
}
