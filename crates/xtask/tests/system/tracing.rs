//! `sched`, `lock`, `trace` and `report --histogram` on real kernels: against a program whose calls
//! are known, and against perf on the same files.

use std::collections::{BTreeMap, BTreeSet};

use xtask::{Boot, Flavour, Guest, Ran, Result, Scratch};

const WORK: &str = include_str!("tracing/work.c");

const TRACE: &str = r#"
step live ferf trace work calls
step stacks ferf trace --call-graph dwarf -e clock_nanosleep work calls
ferf probe -x /usr/bin/work -a nap -a nap%return
ferf trace record -o trace.data -e probe_work:nap,probe_work:nap__return work calls

# Ctrl-C ends the watch of a running process, and the sums follow.
sh -c 'exec 5< /etc/passwd; while :; do read line <&5; sleep 0.1; done' &
step attached sh -c "(until grep -qs /etc/passwd lines; do sleep 0.1; done; kill -INT \$\$) &
    exec ferf trace -S -e read -o lines -p $!"
kill $!
cat /sys/kernel/tracing/kprobe_events > probes
"#;

const RECORD: &str = r#"
perf sched record --no-bpf-event -o sched.data work contend
ferf lock record -o lock.data work contend
step contention ferf lock contention -a -b work contend
cp /proc/kallsyms .
"#;

fn boot(guest: Guest, script: &str) -> Result<Boot> {
    let here = Scratch::new()?;
    let work = here.compile("work", WORK, "-O1 -g -static -pthread")?;
    guest.ferf().file(work, "/usr/bin/work").boot(script)
}

/// Of both outputs, since perf prints some tables on standard error.
fn rows(ran: &Ran) -> Vec<Vec<&str>> {
    let lines = ran.stdout.lines().chain(ran.stderr.lines());
    lines
        .map(|line| line.split_whitespace().collect())
        .collect()
}

fn check_calls(text: &str) {
    for (call, count) in [
        (
            r#"filename: "/tmp/known", flags: CREAT|TRUNC|WRONLY, mode: IRUSR|IWUSR|IRGRP)"#,
            1,
        ),
        ("write(fd: 3</tmp/known>, ", 7),
        (
            r#"rename(oldname: "/tmp/known", newname: "/tmp/renamed")"#,
            1,
        ),
        ("= -1 ENOENT (No such file or directory)", 1),
        (r#"execve(filename: "/bin/true", "#, 1),
        ("exit_group()", 2),
    ] {
        // A call that blocks has its paths on its second line too.
        let found = text.matches(call).count();
        assert!((count..=count + 1).contains(&found), "{call}:\n{text}");
    }
}

fn check_trace(boot: &Boot) -> Result {
    check_calls(&boot.step("live")?.ok()?.stderr);
    check_calls(&boot.ferf("trace -i trace.data")?.stderr);
    let stacks = boot.step("stacks")?.ok()?.says(" calls (/usr/bin/work)")?;
    assert_eq!(stacks.stderr.matches(" nap (/usr/bin/work)").count(), 3);

    boot.step("attached")?.ok()?;
    let lines = boot.text("lines")?;
    assert!(lines.contains("read(fd: 0</etc/passwd>"), "{lines}");
    assert!(lines.contains("Summary of events"), "{lines}");
    assert_eq!(boot.text("probes")?, "");

    let histogram = boot.ferf("report --histogram -i trace.data")?;
    for name in ["clock_nanosleep", "probe_work:nap"] {
        let rows = rows(&histogram);
        let row = rows.iter().find(|row| row.last() == Some(&name));
        let row = row.unwrap_or_else(|| panic!("no {name}: {histogram}"));
        assert_eq!(row[0], "3", "{histogram}");
        let shortest: f64 = row[3].parse()?;
        assert!(
            row[4] == "s" || (row[4] == "ms" && shortest >= 20.0),
            "{histogram}"
        );
    }
    Ok(())
}

/// Name, calls, errors and total time. perf misses the returns of `rt_sigreturn`.
fn call_totals(ran: &Ran) -> BTreeSet<String> {
    let mut rows = rows(ran);
    rows.retain(|row| row.len() == 8 && row[7].ends_with('%') && row[0] != "rt_sigreturn");
    rows.iter().map(|row| row[..4].join(" ")).collect()
}

/// The workload's count, and the start and end of its longest delay. An older task can lose a
/// switch while the events are turned on one by one, and perf then makes up a delay.
fn delays(ran: &Ran) -> BTreeSet<String> {
    let mut delays = BTreeSet::new();
    for line in ran.stdout.lines() {
        let line = line.replace("max start:", "").replace("max end:", "");
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        if let [task, _, count, _, _, start, end, ..] = cells[..]
            && task.starts_with("work:")
        {
            delays.insert(format!("{task} {count} {start} {end}"));
        }
    }
    delays
}

fn check_sched(boot: &Boot) -> Result {
    let line = "sched -i sched.data latency";
    let ours = delays(&boot.ferf(line)?);
    assert!(
        ours.iter().any(|row| row.starts_with("work:(5)")),
        "{ours:?}"
    );
    assert_eq!(ours, delays(&boot.newest_perf(line)?));

    let line = "sched -i sched.data map";
    assert_eq!(rows(&boot.ferf(line)?), rows(&boot.newest_perf(line)?));

    let line = "sched -i sched.data timehist --no-call-graph --state -w -M";
    let ours = boot.ferf(line)?;
    let theirs = boot.newest_perf(line)?;
    assert_eq!(rows(&ours).len(), rows(&theirs).len());
    // perf forgets a thread at its exit record, which comes before its last switches.
    let exits = boot.ferf("script -i sched.data --show-task-events -F time")?;
    let first_exit = rows(&exits)
        .into_iter()
        .find(|row| row.iter().any(|it| it.contains("RECORD_EXIT")));
    let first_exit: f64 = first_exit.expect("threads end")[0]
        .trim_end_matches(':')
        .parse()?;
    let mut compared = 0;
    for (ours, theirs) in rows(&ours).into_iter().zip(rows(&theirs)).skip(3) {
        if ours[0].parse::<f64>()? < first_exit {
            assert_eq!(ours, theirs);
            compared += 1;
        }
    }
    assert!(compared > 10);
    Ok(())
}

/// By thread or lock: the count, and three times with their units.
fn lock_figures(ran: &Ran) -> BTreeMap<&str, Vec<&str>> {
    let mut figures = BTreeMap::new();
    for row in rows(ran) {
        if row.first().is_some_and(|it| it.parse::<u64>().is_ok()) {
            figures.insert(row[7], row[..7].to_vec());
        }
    }
    figures
}

/// perf divides in single precision, so its last digit can be off by one.
fn is_same_figure(ours: &str, theirs: &str) -> bool {
    match (ours.parse::<f64>(), theirs.parse::<f64>()) {
        (Ok(ours), Ok(theirs)) => (ours - theirs).abs() < 0.015,
        _ => ours == theirs,
    }
}

fn check_lock(boot: &Boot) -> Result {
    for flag in ["-t", "-l"] {
        let line = format!("lock -i lock.data --kallsyms kallsyms contention {flag}");
        let own_run = boot.ferf(&line)?;
        let perfs_run = boot.newest_perf(&line)?;
        let ours = lock_figures(&own_run);
        let theirs = lock_figures(&perfs_run);
        assert!(!ours.is_empty());
        assert!(ours.keys().eq(theirs.keys()), "{own_run}\n{perfs_run}");
        for (ours, theirs) in ours.values().flatten().zip(theirs.values().flatten()) {
            assert!(is_same_figure(ours, theirs), "{own_run}\n{perfs_run}");
        }
    }

    let line = "lock -i lock.data --kallsyms kallsyms contention";
    boot.newest_perf(line)?.says("do_syscall_64+")?;
    for ran in [
        boot.ferf("lock -i lock.data contention")?,
        boot.step("contention")?.ok()?,
    ] {
        let callers = ["vm_mmap_pgoff+", "__vm_munmap+", "__mm_populate+"];
        assert!(callers.iter().any(|it| ran.stderr.contains(it)), "{ran}");
        assert!(!ran.stderr.contains("slowpath"), "{ran}");
    }
    Ok(())
}

#[test]
fn the_figures_are_perfs_and_the_calls_are_the_programs() -> Result {
    let boot = boot(
        Guest::new(Flavour::X86_64).perf(),
        &format!("{TRACE}{RECORD}"),
    )?;
    check_trace(&boot)?;
    check_sched(&boot)?;
    check_lock(&boot)?;

    let line = "trace -s -i trace.data";
    let ours = call_totals(&boot.ferf(line)?);
    assert!(ours.iter().any(|row| row.starts_with("write 7 0 ")));
    assert_eq!(ours, call_totals(&boot.newest_perf(line)?));
    // It complains here of a `header_page` that is not whole.
    let script = boot.perf("script -i lock.data -F event")?;
    assert!(!script.stderr.contains("libtraceevent"), "{script}");
    Ok(())
}

/// The function that copies paths differs between kernels.
#[test]
#[ignore = "two more guests take a minute under emulation"]
fn paths_are_caught_on_the_oldest_and_the_newest_linux() -> Result {
    for flavour in [Flavour::X86_64_5_10, Flavour::X86_64_NEWEST] {
        check_trace(&boot(Guest::new(flavour), TRACE)?)?;
    }
    Ok(())
}
