//! `cargo xtask`: the chores that need more than cargo.

mod tasks;

use std::process::ExitCode;

use clap::Parser;
use xtask::{Result, cross, dist};

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Test(tasks::test::Arguments),
    Guest(tasks::guest::Arguments),
    Fuzz(tasks::fuzz::Arguments),
    Bench(tasks::bench::Arguments),
    /// Download what the system tests and cross builds need, which they otherwise do on first use
    Fetch,
    /// Build ferf for arm64 with the oldest supported Rust, and type-check it for 32-bit arm
    Cross,
    /// Build a tarball and a .deb of a statically linked ferf, with manual pages and completions
    Dist,
}

impl Task {
    fn run(self) -> Result {
        match self {
            Task::Test(arguments) => arguments.run(),
            Task::Guest(arguments) => arguments.run(),
            Task::Fuzz(arguments) => arguments.run(),
            Task::Bench(arguments) => arguments.run(),
            Task::Fetch => tasks::fetch::run(),
            Task::Cross => {
                cross::build_arm64()?;
                cross::check_arm()
            }
            Task::Dist => {
                let built = dist::build()?;
                println!("{}\n{}", built.tarball.display(), built.deb.display());
                Ok(())
            }
        }
    }
}

fn main() -> ExitCode {
    if let Err(error) = Task::parse().run() {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
