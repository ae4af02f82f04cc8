//! `stat record`, `inject -s`, `data convert`, namespaces and SDT markers, against perf.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::Value;
use xtask::{Flavour, Guest, Result, Scratch};

/// Passes its marker three times, which is spelt out as <sys/sdt.h> would, and sleeps twice.
const SHOP: &str = r#"#include <unistd.h>
volatile unsigned short armed __attribute__((section(".probes")));
__attribute__((noipa)) void serve(int turn) {
    if (armed)
        __asm__ volatile("990: nop\n.pushsection .note.stapsdt,\"?\",\"note\"\n.balign 4\n"
            ".4byte 8, 992f-991f, 3\n.asciz \"stapsdt\"\n991: .8byte 990b, 0, armed\n"
            ".asciz \"shop\", \"served\", \"-4@%0\"\n992: .balign 4\n.popsection" :: "r"(turn));
}
__attribute__((noipa)) void tally(void) { for (volatile int i = 0; i < 9000000; i++); }
int main(int count, char **words) {
    for (int turn = 1; turn <= 3; turn++) serve(turn);
    if (count > 1) tally();
    usleep(200000);
    usleep(400000);
    return !words;
}
"#;

const IN_GUEST: &str = r#"
for tool in ferf perf; do
    $tool stat record -a -A -e cs,faults,cycles -o $tool.counts true 2> /dev/null
    for reader in ferf perf; do
        for rows in -A --per-core --per-socket --per-node; do
            $reader stat -x, report $rows -i $tool.counts 2> $tool.$reader$rows
        done
    done
done

T=/sys/kernel/tracing
step marked ferf record -o marked.data -e sdt_shop:served shop
step served ferf script -i marked.data -F event,trace
ferf buildid-cache --add /usr/bin/shop
step listed ferf list sdt
step counted ferf stat -x, -e 'sdt_shop:*' sh -c 'shop; shop'
cat $T/uprobe_events > left
step added ferf probe sdt_shop:served
ferf record -q -o marked.data -e sdt_shop:served shop
cat $T/uprobe_events > kept

ferf record -q --namespaces -o spaces.data unshare -u true
readlink /proc/self/ns/uts > uts
step spaces ferf script -i spaces.data --show-namespace-events -F event
step perfs-spaces perf script -i spaces.data --show-namespace-events -F event
step denied as_user ferf record --namespaces -o /dev/null true

echo 1 > /proc/sys/kernel/sched_schedstats
ferf record -q -a -g -o sleep.data \
    -e sched:sched_stat_sleep,sched:sched_switch,sched:sched_process_exit shop
ferf inject -s -i sleep.data -o merged.data
step delays perf script -i merged.data --comms shop -F period,event,ip,sym
"#;

/// The fields up to the event's name, of the lines of `stat -x,`.
fn counts(output: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in output.lines() {
        let fields: Vec<&str> = line.split(',').map(str::trim).collect();
        let is_event = |field: &&str| {
            let name = field.split(':').next().unwrap_or_default();
            ["cs", "faults", "cycles", "task-clock"].contains(&name)
        };
        // perf gives an event that is not supported one CPU, however many the row has.
        if let [place, _cpus, "<not supported>", ..] = fields[..] {
            lines.push(format!("{place} is not supported"));
        } else if let Some(last) = fields.iter().position(is_event) {
            lines.push(fields[..=last].join(","));
        }
    }
    lines
}

#[test]
fn both_read_each_others_counts() -> Result {
    let here = Scratch::new()?;
    for work in ["true", "-I 20 sleep 0.05"] {
        let line = format!("stat -x, record -o perf.data -e task-clock,faults,cs {work}");
        for recorder in [Scratch::ferf, Scratch::perf] {
            let shown = counts(&recorder(&here, &line)?.stderr);
            ensure!(shown.len() >= 3, "{line}");
            for reader in [Scratch::ferf, Scratch::perf] {
                let read = reader(&here, "stat -x, report -i perf.data")?;
                ensure!(counts(&read.stderr) == shown, "not {shown:?}: {read}");
            }
            let script = "script -i perf.data";
            assert_eq!(here.ferf(script)?.stdout, here.perf(script)?.stdout);
        }
        let shown = counts(&here.newest_perf(&line)?.stderr);
        let read = here.ferf("stat -x, report -i perf.data")?;
        ensure!(counts(&read.stderr) == shown, "not {shown:?}: {read}");
    }
    // The newest perf refuses the files of both perfs, and shows intervals as running totals.
    let shown = counts(&here.ferf("stat -x, record -e task-clock,cs true")?.stderr);
    let read = here.newest_perf("stat -x, report -i perf.data")?;
    ensure!(counts(&read.stderr) == shown, "not {shown:?}: {read}");

    for pair in [
        "$FERF stat record -o - true | $PERF",
        "$PERF stat record -o - true | $FERF",
    ] {
        here.sh(&format!("{pair} stat report -i -"))?
            .says("Performance counter stats for 'pipe':")?
            .says("page-faults")?;
    }
    Ok(())
}

#[test]
fn json_is_perfs() -> Result {
    let here = Scratch::new()?;
    here.compile("shop", SHOP, "-O1 -fno-omit-frame-pointer")?;
    here.perf("record -o perf.data -g --sample-cpu -e cpu-clock:u -c 200000 ./shop long")?;
    here.perf("data convert -i perf.data --to-json perf.json")?;
    here.ferf("data convert -i perf.data --to-json ferf.json")?;
    let mut documents = Vec::new();
    for name in ["ferf.json", "perf.json"] {
        let mut document: Value = serde_json::from_str(&here.text(name)?)?;
        // perf may name more or less outside the program.
        for sample in document["samples"].as_array_mut().context("no samples")? {
            for frame in sample["callchain"].as_array_mut().context("no chain")? {
                if frame["dso"] != "shop" || frame["symbol"].to_string().contains('@') {
                    *frame = frame["ip"].take();
                }
            }
        }
        documents.push(document);
    }
    assert_eq!(documents[0], documents[1]);
    ensure!(documents[0].to_string().contains(r#""symbol":"tally""#));
    Ok(())
}

#[test]
#[ignore = "boots a guest for a minute"]
fn what_needs_root_works_in_a_guest() -> Result {
    let here = Scratch::new()?;
    let shop = here.compile("shop", SHOP, "-O1 -Wl,--build-id")?;
    let guest = Guest::new(Flavour::X86_64).ferf().perf().cpus(2);
    let boot = guest.program(shop).boot(IN_GUEST)?;

    for tool in ["ferf", "perf"] {
        for rows in ["-A", "--per-core", "--per-socket", "--per-node"] {
            let ours = counts(&boot.text(&format!("{tool}.ferf{rows}"))?);
            let theirs = counts(&boot.text(&format!("{tool}.perf{rows}"))?);
            ensure!(ours.len() >= 3, "{tool} {rows}: {ours:?}");
            assert_eq!(ours, theirs, "{tool} {rows}");
        }
    }

    boot.step("marked")?.ok()?;
    let served = boot.step("served")?.ok()?.stdout;
    let turns: Vec<&str> = served
        .lines()
        .filter_map(|it| it.split("arg1=").nth(1))
        .collect();
    assert_eq!(turns, ["1", "2", "3"], "{served}");
    boot.step("listed")?.ok()?.prints("sdt_shop:served")?;
    boot.step("counted")?.ok()?.says("6,,sdt_shop:served")?;
    assert_eq!(boot.text("left")?, "");
    boot.step("added")?.ok()?;
    ensure!(boot.text("kept")?.contains("sdt_shop/served"));

    let spaces = boot.step("spaces")?.ok()?.stdout;
    assert_eq!(spaces, boot.step("perfs-spaces")?.ok()?.stdout);
    let inode: u64 = boot
        .text("uts")?
        .trim_matches(|it: char| !it.is_numeric())
        .parse()?;
    let mut uts = BTreeMap::new();
    for after in spaces.split("1/uts: ").skip(1) {
        let is_own = after
            .split(',')
            .next()
            .is_some_and(|it| it.ends_with(&format!("{inode:#x}")));
        *uts.entry(is_own).or_insert(0) += 1;
    }
    assert_eq!(uts, BTreeMap::from([(false, 1), (true, 1)]), "{spaces}");
    boot.step("denied")?.exits(1)?.says("--namespaces needs")?;

    // Each sleep has its length, and the stack with which it began.
    let delays = boot.step("delays")?.ok()?.stdout;
    let mut sleeps = Vec::new();
    for sample in delays
        .split("\n\n")
        .filter(|it| it.contains("do_nanosleep"))
    {
        ensure!(sample.contains("sched:sched_switch"), "{delays}");
        sleeps.push(
            sample
                .split_whitespace()
                .next()
                .unwrap_or_default()
                .parse::<u64>()?,
        );
    }
    // The time until the thread is off the CPU is not part of a delay.
    ensure!(
        matches!(sleeps[..], [(100_000_000..), (300_000_000..)]),
        "{delays}"
    );
    Ok(())
}
