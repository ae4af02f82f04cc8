//! `mem` and `c2c` beside perf's.

use anyhow::ensure;
use perfdata::SampleType;
use testkit::memory::{Access, Image, source};
use testkit::{Machine, Recording};
use xtask::{Result, Run, Scratch, programs};

const PROGRAM: &str = "
long table[64] __attribute__((aligned(64))) = { 1 };
__attribute__((noinline)) long get(int at) { return table[at]; }
__attribute__((noinline)) void put(int at) { table[at]++; }
int main(void) { put(1); return get(2); }
";

/// With one space between the words of each line.
fn words(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

fn save_accesses(here: &Scratch) -> Result {
    use source::*;
    let loads = [
        L1,
        L1 | LOCKED,
        FILL_BUFFER,
        L2,
        L3,
        LOCAL_HITM,
        REMOTE_HITM,
        LOCAL_RAM,
        REMOTE_RAM,
    ];
    let image = Image::at(&here.compile("table", PROGRAM, "-O1 -no-pie")?, 0);
    let mut recording = Recording::of_memory(SampleType::empty());
    recording.exec(7, "table").load(7, &image);

    let mut state = 1u64;
    let mut below = |limit: u64| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    for _ in 0..3000 {
        let mut access = Access {
            pid: 7,
            tid: 7,
            cpu: below(4) as i32,
            ip: image.address("get"),
            // The earlier lines get more.
            address: image.address("table") + 8 * below(32).min(below(32)),
            source: loads[below(9) as usize],
            cycles: 30 + below(300),
        };
        if below(4) == 0 {
            access.ip = image.address("put");
            access.source = [STORE_HIT, STORE_MISS][below(2) as usize];
            access.cycles = 0;
        }
        recording.access(1, access);
    }
    recording.save(here.root());
    Ok(())
}

#[test]
fn the_reports_have_perfs_figures() -> Result {
    let here = Scratch::new()?;
    save_accesses(&here)?;

    let line = "mem report --stdio -s mem,snoop,tlb,locked,symbol_daddr,dso";
    let [ours, perfs] = [here.ferf(line)?, here.newest_perf(line)?].map(|ran| {
        // perf adds two empty columns for the IPC.
        let mut rows = words(&ran.stdout.replace(" - ", " "));
        rows.retain(|row| row.contains('%') || row.contains("Total weight"));
        rows.sort();
        rows
    });
    ensure!(ours.len() > 100 && ours == perfs, "{ours:#?}\n{perfs:#?}");

    for flags in ["", "-d lcl -N", "-d rmt -NN", "--double-cl -c pid,iaddr"] {
        let line = format!("c2c report --stdio --no-source {flags}");
        let [ours, perfs] =
            [here.ferf(&line)?, here.newest_perf(&line)?].map(|ran| comparable(&ran.stdout));
        for (own, other) in ours.iter().zip(&perfs) {
            ensure!(own == other, "{line}:\n{own}\n{other}");
        }
        ensure!(ours.len() > 100 && ours.len() == perfs.len(), "{line}");
    }
    Ok(())
}

/// Without what differs on purpose: ferf's column of variables, and a line's `PA cnt`.
fn comparable(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.starts_with('#') && !line.trim().is_empty())
    {
        let mut words: Vec<&str> = line.split_whitespace().collect();
        words.retain(|word| !word.starts_with("table+"));
        words.dedup_by(|next, word| *next == "table" && next == word);
        if words.len() > 3 && words[1].starts_with("0x") {
            words.remove(3);
        }
        lines.push(words.join(" "));
    }
    lines
}

#[test]
fn perf_reads_what_c2c_records() -> Result {
    let here = Scratch::new()?;
    let machine = Machine::named("sapphire-rapids");
    for node in 0..2 {
        let folder = format!("sys/devices/system/node/node{node}");
        machine.set(&format!("{folder}/cpulist"), &node.to_string());
        machine.set(&format!("{folder}/memory{}/online", 70 * node), "1");
    }
    machine.set("sys/devices/system/memory/block_size_bytes", "8000000");
    let mut record = here.command(programs::ferf()?);
    record
        .envs(machine.environment())
        .words("c2c record -u -B -- sh -c");
    record
        .arg("i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done")
        .ok()?;

    for perf in [Scratch::perf, Scratch::newest_perf] {
        let header = perf(&here, "report --header-only -I")?;
        header
            .prints("node1 cpu list : 1")?
            .prints("1 [128M]: 70")?;
        perf(&here, "c2c report --stdio")?.prints("cpu/mem-stores/P")?;
        perf(&here, "mem report --stdio")?.prints("Memory access")?;
    }
    Ok(())
}
