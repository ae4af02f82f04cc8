//! `stat`

use std::fs;

use testkit::Sandbox;

use super::{Running, with_events};

/// The fields of each row.
fn rows(sandbox: &Sandbox, flags: &str) -> Vec<Vec<String>> {
    let text = sandbox.ok(&format!("stat -x; --log-fd 1 {flags}"));
    text.lines()
        .map(|line| {
            line.split(';')
                .map(|field| field.trim().to_owned())
                .collect()
        })
        .collect()
}

fn count(sandbox: &Sandbox, flags: &str) -> u64 {
    rows(sandbox, flags)[0][0].parse().unwrap()
}

#[test]
fn counts_are_those_of_the_workload() {
    with_events(|sandbox| {
        assert!((3000..3300).contains(&count(sandbox, "-e faults ./work touch 1000 thread 2000")));
        assert!((1000..1300).contains(&count(
            sandbox,
            "-i -e faults ./work touch 1000 thread 2000"
        )));
        let group = rows(
            sandbox,
            "-e {faults,minor-faults,task-clock} ./work touch 500 spin 30",
        );
        assert!(
            group.iter().all(|row| row[3] == group[0][3]),
            "a group runs as one: {group:?}"
        );
        assert!(
            group[2][0].parse::<f64>().unwrap() > 25.0 && group[2][6] == "CPUs utilized",
            "{group:?}"
        );
        assert!(
            sandbox
                .fails(5, "stat ./work exit 5")
                .contains("seconds time elapsed")
        );
    });
}

#[test]
fn control_commands_gate_the_counts() {
    with_events(|sandbox| {
        let steps =
            "./work touch 1000 control ping control enable touch 300 control disable touch 1000";
        sandbox.ok(&format!(
            "stat --control=fifo:ctl,ack --delay=-1 --event=faults --no-big-num \
             -j --output=out {steps}"
        ));
        let row: serde_json::Value = fs::read_to_string(sandbox.root().join("out"))
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            (300.0..310.0).contains(
                &row["counter-value"]
                    .as_str()
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
            ),
            "{row}"
        );
        assert_eq!(
            rows(sandbox, "-D -1 -e faults ./work touch 10")[0][0],
            "<not counted>"
        );
    });
}

#[test]
fn intervals_add_up_to_the_summary() {
    with_events(|sandbox| {
        // The answers show that `stat` has run since an interval ended.
        let steps = "./work touch 400 control ping sleep 100 control ping control ping touch 400";
        let rows = rows(
            sandbox,
            &format!("-I 20 --summary -e faults --control fifo:ctl,ack {steps}"),
        );
        let (summary, intervals) = rows.split_last().unwrap();
        let sum: u64 = intervals
            .iter()
            .map(|row| row[1].parse().unwrap_or(0))
            .sum();
        assert!(
            intervals.len() > 1
                && sum >= 800
                && summary[..2] == ["summary".into(), sum.to_string()],
            "{rows:?}"
        );
    });
}

#[test]
fn repeated_runs_give_a_mean_and_a_spread() {
    with_events(|sandbox| {
        sandbox.write(
            "grow",
            "echo >> runs; exec ./work touch $(wc -l < runs)0000",
        );
        let row = &rows(sandbox, "-r 3 -e faults sh grow")[0];
        let spread: f64 = row[3].trim_end_matches('%').parse().unwrap();
        assert!(
            (20_000..21_000).contains(&row[0].parse().unwrap()) && (27.0..29.0).contains(&spread),
            "{row:?}"
        );
    });
}

#[test]
fn threads_of_a_running_process_get_rows() {
    with_events(|sandbox| {
        let running = Running::start(sandbox);
        let rows = rows(
            sandbox,
            &format!("-e faults --per-thread -p {} --timeout 500", running.0.id()),
        );
        let mut names: Vec<&str> = rows
            .iter()
            .map(|row| row[0].split('-').next().unwrap())
            .collect();
        names.sort_unstable();
        assert!(
            names == ["first", "second"]
                && rows.iter().all(|row| row[1].parse::<u64>().unwrap() > 0),
            "{rows:?}"
        );
    });
}

/// How many runs the file `out` has after one more.
fn runs_logged(sandbox: &Sandbox, flags: &str) -> usize {
    sandbox.ok(&format!("stat -ddd -o out {flags} true"));
    let text = fs::read_to_string(sandbox.root().join("out")).unwrap();
    assert!(!text.contains("NaN") && !text.contains("inf"), "{text}");
    text.matches("# started on").count()
}

#[test]
fn a_file_is_replaced_or_added_to() {
    with_events(|sandbox| {
        let runs = ["", "--append", ""].map(|flags| runs_logged(sandbox, flags));
        assert_eq!(runs, [1, 2, 1]);
        assert!(
            sandbox
                .fails(1, "stat -o /dev/full true")
                .contains("No space left")
        );
    });
}

#[test]
fn a_metric_counts_the_events_that_it_needs() {
    with_events(|sandbox| {
        let flags = "-M page_faults_per_second,cs_per_second ./work touch 1000";
        let names: Vec<_> = rows(sandbox, flags)
            .iter()
            .map(|row| row[2].trim_end_matches(":u").to_owned())
            .collect();
        assert_eq!(names, ["task-clock", "page-faults", "context-switches"]);
        let only = rows(sandbox, &format!("--metric-only {flags}"));
        assert!(
            only[0][0].starts_with("page_faults_per_second") && only[0].len() == 3,
            "{only:?}"
        );
        assert!(only[1][0].parse::<f64>().unwrap() > 10.0, "{only:?}");
    });
}
