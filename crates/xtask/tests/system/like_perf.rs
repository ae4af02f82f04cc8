//! `report` and `script` give what real perf gives for the same file, whichever of the two recorded
//! it.

use std::collections::BTreeSet;

use testkit::text::single_spaced;
use xtask::{Result, Scratch};

/// Forks, and spends its time in a few functions with several callers each.
const WORKLOAD: &str = r#"
#include <sys/wait.h>
#include <unistd.h>
static volatile unsigned long sink;
void spin(int n) { for (int i = 0; i < n; i++) sink = sink * 3 + i; }
void mixed(int n) { for (int i = 0; i < n; i++) sink += i; spin(n); }
void recurse(int depth) { if (depth) recurse(depth - 1); else spin(100000); }
void outer(void) { spin(300000); mixed(200000); recurse(2); }
int main(void) {
    pid_t child = fork();
    for (int i = 0; i < 100; i++) { outer(); mixed(100000); }
    if (child) waitpid(child, 0, 0);
}
"#;

/// Static, so that the names do not depend on which debug packages are installed.
fn workload() -> Result<Scratch> {
    let scratch = Scratch::new()?;
    scratch.compile("work", WORKLOAD, "-O0 -fno-omit-frame-pointer -static")?;
    Ok(scratch)
}

const FUNCTIONS: [&str; 5] = ["main", "outer", "recurse", "mixed", "spin"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    text: String,
    graph: Vec<String>,
}

/// The workload's own rows, each with the lines of its graph. Rows and branches of equal weight
/// have no set order, and perf has its own choice among the C library's aliases, so those are left
/// out.
fn rows(report: &str) -> BTreeSet<Row> {
    let mut rows = Vec::<Row>::new();
    for line in report.lines().filter(|line| !line.starts_with('#')) {
        match rows.last_mut() {
            Some(row) if !line.contains("] ") => {
                let line = graph_line(line);
                if is_ours(&line) {
                    row.graph.push(line);
                }
            }
            _ => rows.push(Row {
                text: single_spaced(line),
                graph: Vec::new(),
            }),
        }
    }
    for row in &mut rows {
        row.graph.sort();
    }
    rows.into_iter().filter(|row| is_ours(&row.text)).collect()
}

fn is_ours(line: &str) -> bool {
    line.split([' ', '-', ';'])
        .any(|word| FUNCTIONS.contains(&word))
}

fn graph_line(line: &str) -> String {
    // Beyond the C library's start-up, the frame pointer leads into data.
    if let Some((count, _)) = line.split_once(' ')
        && let Some((_, real)) = line.split_once("__libc_start_call_main;")
    {
        return single_spaced(&format!("{count} {real}"));
    }
    single_spaced(&line.replace('|', " "))
}

/// Without what differs between versions of perf.
fn comparable(text: &str) -> Vec<String> {
    // perf speaks of a leader in the plural even where it stands alone.
    let text = text.replace("events 'cpu-clock:u'", "event 'cpu-clock:u'");
    // Only newer perfs show this zero.
    let text = text.replace(", config: 0,", ",");
    let lines = text
        .lines()
        .filter(|line| *line != "#" && !line.contains("(Tip"));
    lines.map(String::from).collect()
}

#[test]
fn the_same_samples_rows_and_graphs() -> Result {
    let scratch = workload()?;
    let flags = "record -q -e cpu-clock -F 4000 -g --sample-cpu";
    scratch.perf(&format!("{flags} -o perf.data ./work"))?;
    scratch.newest_perf(&format!("{flags} -z -o newest.data ./work"))?;
    scratch.ferf(&format!("{flags} -o ferf.data ./work"))?;
    scratch.ferf(&format!("{flags} -z -o ferf-z.data ./work"))?;
    for file in ["perf.data", "newest.data", "ferf.data", "ferf-z.data"] {
        // perf 6.1 cannot read what the newest perf compresses.
        let perf = |line: &str| {
            if file == "newest.data" {
                scratch.newest_perf(line)
            } else {
                scratch.perf(line)
            }
        };
        for flags in [
            "-n",
            "--no-children",
            "-g callee",
            "-g folded,count",
            "--no-children -g flat",
            "-s pid,cpu,sym -g none",
        ] {
            let line = format!("report --stdio --no-inline -i {file} {flags}");
            let ours = rows(&scratch.ferf(&line)?.stdout);
            let theirs = rows(&perf(&line)?.stdout);
            assert!(ours.len() >= 2, "{line}: {ours:?}");
            assert_eq!(ours, theirs, "{line}");
        }
        let line = format!(
            "script -i {file} -G -F comm,pid,tid,cpu,time,period,event,ip --ns --show-task-events"
        );
        let lines = |text: String| text.lines().map(single_spaced).collect::<Vec<_>>();
        let ours = lines(scratch.ferf(&line)?.stdout);
        assert!(ours.len() > 200, "{line}: {ours:?}");
        assert_eq!(ours, lines(scratch.newest_perf(&line)?.stdout), "{line}");
    }
    Ok(())
}

#[test]
fn the_same_text_to_the_letter() -> Result {
    let scratch = workload()?;
    scratch.perf(
        "record -q -e {cpu-clock:u,task-clock:u} --sample-cpu --switch-events -o perf.data ./work",
    )?;
    let filter = "-S spin,mixed,outer";
    for line in [
        format!("script {filter} --show-mmap-events --show-task-events --show-switch-events"),
        format!("script {filter} -F +pid,+misc -F -period --ns -C 0"),
        "report --stdio -S spin,mixed -n --show-total-period".into(),
        "report --stdio -S spin,mixed --no-group -t , -s sym".into(),
        "report --stats".into(),
        "report --header-only".into(),
        "evlist -v".into(),
        "evlist -g".into(),
    ] {
        let line = format!("{line} -i perf.data");
        assert_eq!(
            comparable(&scratch.ferf(&line)?.stdout),
            comparable(&scratch.perf(&line)?.stdout),
            "{line}"
        );
    }
    Ok(())
}

#[test]
fn the_same_samples_in_pipes_folders_and_groups_read_by_their_leader() -> Result {
    let scratch = workload()?;
    let piped = scratch
        .command("sh")
        .args([
            "-c",
            "perf record -q -e cpu-clock:u -z -o - ./work > piped.data",
        ])
        .status()?;
    assert!(piped.success());
    scratch.perf("record -q -e cpu-clock:u --threads -z -o folder.data ./work")?;
    scratch.perf("record -q -e {cpu-clock:u,task-clock:u}:S -o leader.data ./work")?;
    for file in ["piped.data", "folder.data", "leader.data"] {
        let line = format!("script -i {file} -F tid,time,period,event,ip,dso --ns");
        let sorted = |text: String| text.lines().map(single_spaced).collect::<BTreeSet<_>>();
        let ours = sorted(scratch.ferf(&line)?.stdout);
        assert!(ours.len() > 100, "{line}");
        assert_eq!(ours, sorted(scratch.perf(&line)?.stdout), "{line}");
    }
    Ok(())
}
