//! `top`'s memory under a storm of short processes.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use xtask::{Background, Result, Run, Scratch, programs};

/// Each round starts four processes, one of them a program under a path that was never seen before.
const STORM: &str = "cp /bin/true true
    while :; do n=$((n + 1)); ln true new$n; ./new$n; rm new$n; sleep 0.01; done";
const MINUTES: usize = 10;
const LOOKS_A_MINUTE: usize = 12;

fn resident_kilobytes(process: &Background) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let value = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .trim_end_matches("kB")
            .trim()
            .parse()
            .ok()
    });
    value.context("top has ended")
}

#[test]
#[ignore = "it takes ten minutes"]
fn memory_stays_flat() -> Result {
    let folder = Scratch::new()?;
    let storm = folder.command("sh").args(["-c", STORM]).start()?;
    let mut top = folder.command(programs::ferf()?);
    top.words(&format!(
        "top --stdio -g -E 300 -e cpu-clock -s comm,dso,sym -p {}",
        storm.id()
    ));
    let tables = std::fs::File::create(folder.path("tables"))?;
    let top = top.stdin(Stdio::null()).stdout(tables).start()?;

    let mut looks = Vec::new();
    for _ in 0..MINUTES * LOOKS_A_MINUTE {
        std::thread::sleep(Duration::from_secs(60) / LOOKS_A_MINUTE as u32);
        looks.push(resident_kilobytes(&top)?);
    }
    let peaks: Vec<u64> = looks
        .chunks(LOOKS_A_MINUTE)
        .filter_map(|minute| minute.iter().copied().max())
        .collect();
    println!("resident kilobytes at each minute's peak: {peaks:?}");
    let (early, late) = peaks.split_at(MINUTES / 2);
    ensure!(
        late.iter().max() <= early.iter().max().map(|peak| peak + peak / 10).as_ref(),
        "it grew: {peaks:?}"
    );

    // The shell is older than any session but the first, and still has its names.
    let tables = folder.text("tables")?;
    let last = tables.rsplit("PerfTop").take(5).flat_map(str::lines);
    let rows: Vec<&str> = last
        .filter(|row| row.contains("  sh  ") && row.contains("[.]"))
        .collect();
    ensure!(
        rows.iter()
            .any(|row| row.contains("libc.so") && !row.contains("[.] 0x")),
        "{rows:#?}"
    );
    Ok(())
}
