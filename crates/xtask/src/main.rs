//! `cargo xtask`: the chores that need more than cargo.

mod tasks;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Test(tasks::test::Arguments),
    Guest(tasks::guest::Arguments),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(arguments) => arguments.run(),
        Task::Guest(arguments) => arguments.run(),
    };
    result.inspect_err(|error| eprintln!("xtask: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
