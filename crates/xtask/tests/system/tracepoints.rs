//! Tracepoints of real kernels, printed by ferf and by perf, whichever of them recorded.

use xtask::{Flavour, Guest, Result};

const SUBSYSTEMS: [&str; 5] = ["sched", "syscalls", "block", "irq", "kmem"];

/// Each tracepoint takes tens of milliseconds to open and close under emulation, so the lists are
/// short.
const RECORD: &str = r#"
EVENTS="-e sched:sched_switch -e sched:sched_wak* -e sched:sched_process_e*
    -e sched:sched_process_fork -e syscalls:sys_*_openat -e syscalls:sys_*_read
    -e syscalls:sys_*_mmap -e block:block_rq_* -e block:block_bio_queue -e irq:*irq_*
    -e kmem:kmalloc -e kmem:kfree -e kmem:kmem_cache_* -e kmem:mm_page_alloc -e kmem:mm_page_free"
modprobe loop; dd if=/dev/zero of=/tmp/disk bs=4k count=8; losetup /dev/loop0 /tmp/disk
WORK='dd if=/dev/loop0 of=/dev/null bs=4k count=5 iflag=direct; sleep 0.01; cat /missing; true'
set -f
ferf record -a -o ferf.data $EVENTS -- sh -c "$WORK"
$PERF record --no-bpf-event -a -o perf.data $EVENTS -- sh -c "$WORK"
ferf record -a -o - -e sched:sched_switch -- sleep 0.01 > ferf.pipe
$PERF record --no-bpf-event -a -o - -e sched:sched_switch -- sleep 0.01 > perf.pipe
for file in ferf.data perf.data; do
    ferf script -i $file > $file.ferf; $PERF script -i $file > $file.perf
done
for file in ferf.pipe perf.pipe; do
    cat $file | ferf script -i - > $file.ferf; cat $file | $PERF script -i - > $file.perf
done
ferf record -a -o switch.data -e sched:sched_switch -- sh -c "$WORK"
step list ferf list tracepoint
"#;

/// Sorted, since perf leaves a late record out of order. Unless `whole`, a line starts at its
/// event: the newest perf has wider columns, and forgets the name of a task that is exiting.
fn lines(script: &str, whole: bool) -> Vec<&str> {
    let mut lines: Vec<&str> = script.lines().collect();
    if !whole {
        lines = lines.into_iter().map(from_event).collect();
    }
    lines.sort_unstable();
    lines
}

fn from_event(line: &str) -> &str {
    let starts = SUBSYSTEMS
        .iter()
        .filter_map(|name| line.find(&format!(" {name}:")));
    &line[starts.min().unwrap_or(0)..]
}

fn rows(report: &str) -> Vec<String> {
    let rows = report
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut rows: Vec<String> = rows
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    rows.sort();
    rows
}

fn check(guest: Guest, perf: &str) -> Result {
    let boot = guest
        .ferf()
        .modules(&["loop"])
        .cpus(1)
        .boot(&format!("PERF={perf}\n{RECORD}"))?;
    boot.step("list")?.ok()?.prints("sched:sched_switch")?;
    for file in ["ferf.data", "perf.data", "ferf.pipe", "perf.pipe"] {
        let ours = boot.text(&format!("{file}.ferf"))?;
        let theirs = boot.text(&format!("{file}.perf"))?;
        for subsystem in if file.ends_with("data") {
            &SUBSYSTEMS[..]
        } else {
            &SUBSYSTEMS[..1]
        } {
            assert!(
                ours.contains(&format!(" {subsystem}:")),
                "{file} has no event of {subsystem}"
            );
        }
        let ours = lines(&ours, perf == "perf");
        let theirs = lines(&theirs, perf == "perf");
        assert_eq!(ours.len(), theirs.len(), "{file}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            assert_eq!(*ours, theirs, "{file}");
        }
    }
    for flags in [
        "-s trace",
        "-s next_comm,prev_state",
        "-s sched:sched_switch.next_pid -n",
    ] {
        let line = format!("report -f --stdio -i switch.data {flags}");
        let ours = rows(&boot.ferf(&line)?.stdout);
        assert!(!ours.is_empty());
        assert_eq!(ours, rows(&boot.perf(&line)?.stdout), "{flags}");
    }
    Ok(())
}

#[test]
fn script_equals_perf_on_linux_6_1() -> Result {
    check(Guest::new(Flavour::X86_64).perf(), "perf")
}

#[test]
#[ignore = "takes a minute under emulation"]
fn script_equals_the_newest_perf_on_the_newest_linux() -> Result {
    check(
        Guest::new(Flavour::X86_64_NEWEST).newest_perf(),
        "newest-perf",
    )
}
