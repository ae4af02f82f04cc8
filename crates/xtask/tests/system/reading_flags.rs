//! Each flag of `perf report` and `perf script` is one that ferf has, or refuses with advice.

use std::process::Command;

use anyhow::ensure;
use xtask::{Result, Scratch, programs};

/// The short and long flags that a usage text lists.
fn flags_in(usage: &str) -> Vec<&str> {
    let mut flags = Vec::new();
    for line in usage.lines().filter(|line| line.starts_with("    ")) {
        let names = line.split_whitespace().take(2);
        for name in names.take_while(|word| word.starts_with('-')) {
            flags.extend(name.split([',', '[', '=']).next());
        }
    }
    flags
}

fn errors_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&command.output()?.stderr).into_owned())
}

#[test]
fn no_flag_of_report_or_script_is_unknown() -> Result {
    let folder = Scratch::new()?;
    let mut unknown = Vec::new();
    for subcommand in ["report", "script"] {
        let mut usage = String::new();
        for perf in [programs::perf()?, programs::newest_perf()?] {
            usage += &errors_of(folder.command(perf).args([subcommand, "-h"]))?;
        }
        let mut flags = flags_in(&usage);
        flags.sort_unstable();
        flags.dedup();
        ensure!(flags.len() > 70, "too few flags in:\n{usage}");

        // There is no recording, so a flag that is taken ends in an error about that.
        for flag in flags {
            let said = errors_of(folder.command(programs::ferf()?).args([subcommand, flag]))?;
            if said.contains("unexpected argument") || said.contains("--help lists the flags") {
                unknown.push(format!("{subcommand} {flag}"));
            }
        }
    }
    ensure!(unknown.is_empty(), "unknown: {unknown:?}");
    Ok(())
}
