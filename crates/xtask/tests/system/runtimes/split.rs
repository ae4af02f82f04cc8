//! Programs that spend known shares of their time in three functions.

use std::fs::File;

use anyhow::ensure;
use xtask::stacks::{self, Stack};
use xtask::{Background, Result, Run, Scratch};

pub const RECORD: &str = "record -N -e cpu-clock -F 999 --call-graph auto";
pub const PYTHON: &str = include_str!("split.py");

const PERCENTS: [(&str, f64); 3] = [("half", 50.0), ("three_tenths", 30.0), ("fifth", 20.0)];
const MOST_POINTS_OFF: f64 = 3.0;

pub fn stacks(here: &Scratch, flags: &str) -> Result<Vec<Stack>> {
    let script = here.ferf(&format!("script {flags}"))?;
    Ok(stacks::parse(&script.stdout))
}

pub fn count(stacks: &[Stack], chain: &[&str]) -> usize {
    stacks.iter().filter(|stack| stack.has(chain)).count()
}

/// Each of the three functions has its share, and nearly always `callers` too.
pub fn ensure_split(stacks: &[Stack], callers: &[&str]) -> Result {
    let counts = PERCENTS.map(|(function, _)| count(stacks, &[function]));
    let all: usize = counts.iter().sum();
    println!("{counts:?} of {} samples", stacks.len());
    ensure!(
        all >= 400 && 2 * all > stacks.len(),
        "{counts:?} of {} samples, such as {:x?}",
        stacks.len(),
        stacks.get(stacks.len() / 2)
    );
    for ((function, percent), samples) in PERCENTS.into_iter().zip(counts) {
        let found = 100.0 * samples as f64 / all as f64;
        ensure!(
            (found - percent).abs() <= MOST_POINTS_OFF,
            "{function} has {found:.1}% of {counts:?}"
        );
        let with_callers = count(stacks, &[&[function], callers].concat());
        ensure!(
            10 * with_callers >= 8 * samples,
            "{with_callers} of {samples} stacks in {function} have {callers:?}"
        );
    }
    Ok(())
}

/// Runs the shell line `script` until it is dropped, and returns once that has printed `ready`.
pub fn start(here: &Scratch, script: &str) -> Result<Background> {
    let mut shell = here.command("sh");
    shell.args(["-ec", script]);
    let running = shell.stdout(File::create(here.path("said"))?).start()?;
    here.sh("for try in $(seq 1200); do grep -q ready said && exit; sleep 0.05; done; exit 1")?;
    Ok(running)
}

/// The same with a mount namespace and a pid namespace of its own.
pub fn start_contained(here: &Scratch, script: &str) -> Result<Background> {
    here.write("inside.sh", script)?;
    start(
        here,
        "exec unshare -rmpf --mount-proc --kill-child sh -e inside.sh",
    )
}

/// Attaches to a running process and its descendants, until those have had 1.5 s of CPU time.
pub fn attach(here: &Scratch, target: &Background, flags: &str) -> Result {
    let pid = target.id();
    let wait = format!(
        "ticks() {{ ps -o pid= --pid {pid} --ppid {pid} | while read pid; do cat /proc/$pid/stat; done |
                    awk '{{ sum += $14 + $15 }} END {{ print sum }}'; }}
         end=$(($(ticks) + 150))
         while [ $(ticks) -lt $end ]; do sleep 0.2; done"
    );
    here.write("wait.sh", wait)?;
    here.ferf(&format!(
        "{RECORD} {flags} -p {pid} --tree -- timeout 120 sh -e wait.sh"
    ))?;
    Ok(())
}
