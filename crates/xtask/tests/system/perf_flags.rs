//! Each flag of perf 6.1 and of the newest perf is one that ferf has, or refuses with advice.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;

use anyhow::ensure;
use xtask::{Ran, Result, Run, Scratch, programs};

/// Those of perf that ferf has, and that list their flags.
const COMMANDS: &str = "
    annotate, buildid-cache, buildid-list, config, data convert, diff, evlist, inject, kallsyms,
    kvm, kvm stat report, list, lock, lock contention, lock report, probe, record, report, sched,
    sched latency, sched map, sched timehist, script, stat, stat record, stat report, test, top,
    trace, version";

/// The flags that a usage text lists, as a short and a long one.
fn flags_in(usage: &str) -> Vec<(Option<&str>, Option<&str>)> {
    let mut flags = Vec::new();
    for line in usage.lines() {
        let indent = line.len() - line.trim_start().len();
        if !(2..=8).contains(&indent) {
            continue;
        }
        let words = line.split_whitespace().take(2);
        let words = words.take_while(|word| word.starts_with('-'));
        let names: Vec<&str> = words
            .filter_map(|word| word.split([',', '[', '=', '.']).next())
            .collect();
        let short = names.iter().find(|name| name.len() == 2);
        let long = names.iter().find(|name| name.len() > 2);
        if !names.is_empty() {
            flags.push((short.copied(), long.copied()));
        }
    }
    flags
}

/// Nothing is ever run: of the two `--help`, the flag can take only one for its value.
fn try_flag(here: &Scratch, command: &str, flag: &str) -> Result<Ran> {
    let mut ferf = here.command(programs::ferf()?);
    ferf.words(command).args([flag, "--help", "--help"]);
    ferf.stdin(Stdio::null()).run()
}

fn is_refusal(ran: &Ran, long: &str) -> bool {
    let after = ran
        .stderr
        .split_once(&format!("does not support perf's {long}"));
    let advice = after.and_then(|(_, after)| after.split_once(": "));
    ran.status == 2 && advice.is_some_and(|(_, advice)| advice.trim().len() > 5)
}

fn check_command(here: &Scratch, command: &str, faults: &mut BTreeSet<String>) -> Result<usize> {
    let mut usage = String::new();
    for perf in [programs::perf()?, programs::newest_perf()?] {
        let mut perf = here.command(perf);
        let ran = perf.words(command).arg("-h").stdin(Stdio::null()).run()?;
        usage += &(ran.stdout + &ran.stderr);
    }
    let help = here.ferf(&format!("{command} -h"))?.stdout;
    let shown: BTreeMap<&str, Option<&str>> = flags_in(&help)
        .into_iter()
        .filter_map(|(short, long)| Some((long?, short)))
        .collect();

    let flags = BTreeSet::from_iter(flags_in(&usage));
    ensure!(!flags.is_empty(), "perf {command} lists no flags:\n{usage}");
    for &(short, long) in &flags {
        let own_short = long.and_then(|long| shown.get(long));
        if own_short.is_some_and(|own| short.is_none() || *own == short) {
            continue;
        }
        for flag in short.into_iter().chain(long) {
            let ran = try_flag(here, command, flag)?;
            if is_refusal(&ran, long.unwrap_or("-")) {
                continue;
            }
            // The letter has another meaning in the other perf, or has a long name only in ferf.
            let is_shared = flags.iter().filter(|other| other.0 == short).count() > 1;
            let taken_for = shown.iter().find(|(own_long, own_short)| match long {
                Some(long) if flag == long => own_long.starts_with(long) && **own_long != long,
                Some(_) => **own_short == short && !is_shared && !help.contains(&alias(long)),
                None => false,
            });
            let is_known = ran.status == 0 || ran.stderr.contains("value");
            if (own_short.is_none() || flag.len() == 2)
                && let Some((other, _)) = taken_for
            {
                faults.insert(format!("{command} {flag} ({long:?}) is taken for {other}"));
            } else if !(is_known || is_shared && is_refusal(&ran, "-")) {
                let said = ran.stderr.lines().next().unwrap_or_default();
                faults.insert(format!("{command} {flag} ({long:?}): {said}"));
            }
        }
    }
    Ok(flags.len())
}

fn alias(long: Option<&str>) -> String {
    format!("[aliases: {}", long.unwrap_or_default())
}

#[test]
fn every_flag_works_or_is_refused_by_name() -> Result {
    let here = Scratch::new()?;
    let mut faults = BTreeSet::new();
    let mut count = 0;
    for command in COMMANDS.split(',') {
        count += check_command(&here, command.trim(), &mut faults)?;
    }
    println!("{count} flags");
    ensure!(count > 700, "only {count} flags were found");
    ensure!(faults.is_empty(), "{}", Vec::from_iter(faults).join("\n"));
    Ok(())
}
