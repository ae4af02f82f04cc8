//! The flight recorder, and continuous recording into a folder.

use std::fs;
use std::path::PathBuf;

use perfdata::series;
use serde_json::Value;
use testkit::Sandbox;

use super::record::{RECORD, files_starting, touches};
use super::with_events;

const CONTROL: &str = "--control fifo:ctl,ack";

fn members(sandbox: &Sandbox, folder: &str) -> Vec<PathBuf> {
    let members = series::list(&sandbox.root().join(folder)).unwrap();
    members.into_iter().map(|member| member.path).collect()
}

/// The samples in `touch`, by the report of a file or a folder.
fn reported_touches(sandbox: &Sandbox, flags: &str) -> usize {
    let report = sandbox.ok(&format!(
        "report --stdio -g none --no-children -F sample,sym {flags}"
    ));
    let row = report
        .lines()
        .find(|row| row.trim_end().ends_with("[.] touch"));
    row.map_or(0, |row| {
        row.split_whitespace().next().unwrap().parse().unwrap()
    })
}

/// Only the files themselves can name their samples after this.
fn remove_binaries(sandbox: &Sandbox, cache: &str) {
    fs::remove_file(sandbox.root().join("work")).unwrap();
    fs::remove_dir_all(sandbox.root().join(cache)).unwrap();
}

#[test]
fn the_flight_recorder_drops_old_samples_and_keeps_their_maps() {
    with_events(|sandbox| {
        // Each answer takes a round, so no ring overflows and no round outweighs the window.
        let steps = "touch 500 control ping ".repeat(40);
        sandbox.ok(&format!(
            "{RECORD} --overwrite=100K --tail-synthesize {CONTROL} ./work {steps} thread 77"
        ));
        remove_binaries(sandbox, ".debug");

        let script = sandbox.ok("script -F comm,ip,sym");
        let of = |comm| {
            let lines = script.lines().map(str::trim);
            lines
                .filter(|it| it.starts_with(comm) && it.ends_with(" touch"))
                .count()
        };
        assert!((2000..10_000).contains(&of("work ")), "{}", of("work "));
        assert_eq!(of("second "), 77);
        assert!(!script.contains("[unknown]"), "{script}");
    });
}

#[test]
fn a_dump_does_not_stop_the_recording_and_no_sample_is_in_two() {
    with_events(|sandbox| {
        let signal = "signal-parent 12 control ping control ping";
        // With an unwinder, an answer does not show that a round is over.
        for (stacks, again) in [
            ("-o plain", signal),
            ("-o auto --call-graph auto", "control snapshot"),
        ] {
            let steps = format!("touch 100 control snapshot touch 200 {again} touch 300");
            sandbox.ok(&format!(
                "{RECORD} --overwrite=1h {stacks} {CONTROL} ./work {steps}"
            ));
        }
        remove_binaries(sandbox, ".debug");

        let files = files_starting(sandbox, "plain");
        let counts: Vec<usize> = files.iter().map(|file| touches(sandbox, file)).collect();
        assert_eq!(counts, [300, 100, 200], "{files:?}");
        let files = files_starting(sandbox, "auto");
        assert_eq!(files.len(), 3);
        for file in files {
            let stacks = sandbox.ok(&format!("export --format folded -i {file}"));
            assert!(stacks.contains(";main;touch "), "{stacks}");
        }
    });
}

#[test]
fn snapshot_is_answered_when_its_file_is_whole() {
    with_events(|sandbox| {
        let script = "./work touch 40 control snapshot; cp perf.data.2* answered";
        sandbox.write("script", script);
        sandbox.ok(&format!("{RECORD} --overwrite {CONTROL} sh -e script"));
        assert_eq!(touches(sandbox, "answered"), 40);

        let said = sandbox.run(&format!("{RECORD} {CONTROL} ./work control snapshot"));
        assert!(
            said.stderr.contains("nothing to take a snapshot of"),
            "{said:?}"
        );
    });
}

#[test]
fn an_event_asks_for_a_dump() {
    with_events(|sandbox| {
        // Only `touch` in a second thread reaches this function.
        let script = "cc -O1 -no-pie -pthread work.c -o work
            at=$(nm work | sed -n 's/ t touch_in_thread$//p')
            \"$0\" record -e faults -c 1 --overwrite --switch-output-event mem:0x$at:x \
                --control fifo:ctl,ack -o out ./work touch 100 control ping thread 0 \
                control ping control ping touch 200";
        let ran = sandbox.shell(script);
        assert_eq!(ran.status, Some(0), "{ran:?}");
        let files = files_starting(sandbox, "out");
        let counts: Vec<usize> = files.iter().map(|file| touches(sandbox, file)).collect();
        assert_eq!(counts, [100, 200]);
    });
}

#[test]
fn no_sample_and_no_name_is_lost_at_a_switch() {
    with_events(|sandbox| {
        // The switches come while processes start and end.
        let script = "for i in $(seq 60); do ./work touch 100 & kill -USR2 $PPID; wait; done
                      ./work control snapshot";
        sandbox.write("script", script);
        sandbox.ok(&format!(
            "{RECORD} -m 4M --switch-output=1h {CONTROL} -o all/ sh script"
        ));
        remove_binaries(sandbox, "all/.debug");
        assert!(members(sandbox, "all").len() >= 3);
        assert_eq!(reported_touches(sandbox, "-i all"), 6000);
        assert_eq!(reported_touches(sandbox, "-i all -c work"), 6000);
    });
}

#[test]
fn a_killed_recorder_leaves_a_folder_that_is_read_and_then_repaired() {
    with_events(|sandbox| {
        let record = format!("{RECORD} --switch-output=1h {CONTROL} -o all --parquet");
        let killed =
            "touch 100 control snapshot touch 20 control ping control ping signal-parent 9";
        sandbox.run(&format!("{record} --label run=1 ./work {killed}"));
        assert!(
            members(sandbox, "all")[1]
                .to_string_lossy()
                .ends_with("-open.data")
        );
        assert_eq!(reported_touches(sandbox, "-i all --since -10min"), 120);

        let again = sandbox.run(&format!("{record} --label run=2 ./work touch 3"));
        assert!(
            again.stderr.contains("whose recorder was killed"),
            "{again:?}"
        );
        remove_binaries(sandbox, "all/.debug");
        assert_eq!(reported_touches(sandbox, "-i all"), 123);
        // Three recordings and the folder of Parquet files.
        assert_eq!(fs::read_dir(sandbox.root().join("all")).unwrap().count(), 4);
        let tables =
            sandbox.shell("ls all/parquet/date=*/host=*/*.parquet | cut -d/ -f5 | sort -u");
        assert_eq!(tables.stdout.lines().count(), 3, "{tables:?}");

        let rows = sandbox.ok("export -i all -S touch --format json");
        let label =
            |row: &str| serde_json::from_str::<Value>(row).unwrap()["labels"]["run"].clone();
        let labels: Vec<Value> = rows.lines().map(label).collect();
        assert_eq!(labels, [&["1"; 120][..], &["2"; 3]].concat());
    });
}

#[test]
fn a_folder_has_one_recorder_and_counts_the_files_of_earlier_runs() {
    with_events(|sandbox| {
        let record = "record -e faults --switch-output --switch-max-files 2 -o all/";
        let ran = sandbox.shell(&format!("\"$0\" {record} \"$0\" {record} true"));
        assert!(
            ran.stderr.contains("another ferf is recording into it"),
            "{ran:?}"
        );
        sandbox.ok(&format!("{record} true"));
        let newest = members(sandbox, "all").pop().unwrap();
        sandbox.ok(&format!("{record} true"));
        assert_eq!(members(sandbox, "all").len(), 2);
        assert_eq!(members(sandbox, "all")[0], newest);
    });
}

#[test]
fn an_ordinary_recording_knows_its_time_in_utc() {
    with_events(|sandbox| {
        let before = jiff::Timestamp::now();
        sandbox.ok(&format!("{RECORD} ./work touch 10"));
        let after = jiff::Timestamp::now();
        let flags = format!("--since {before} --until {after}");
        assert_eq!(reported_touches(sandbox, &flags), 10);
        assert_eq!(reported_touches(sandbox, &format!("--since {after}")), 0);
    });
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let sandbox = super::sandbox();
    for (flags, expected) in [
        ("--keep-size 1G", "are for a folder"),
        ("--switch-output --parquet", "are for a folder"),
        ("--overwrite --switch-output=1M", "takes no size"),
        ("--overwrite=many", "give a time"),
        ("--label prod", "KEY=VALUE"),
        ("--switch-output -o all/ --kcore", "takes no --kcore"),
        ("--switch-max-files 2", "needs --switch-output"),
    ] {
        let said = sandbox.fails(2, &format!("record --dry-run {flags} true"));
        assert!(said.contains(expected), "{flags}: {said}");
    }
}

#[test]
fn the_window_has_the_names_of_the_binary_that_ran_in_it() {
    with_events(|sandbox| {
        // Both have one path and one inode, and no build id.
        let steps = "touch 500 control ping ".repeat(20);
        let script = format!(
            "cp one app; ./app touch 10 control ping control ping; cp two app; ./app {steps}"
        );
        sandbox.write("script", script);
        let build = "for name in one two; do
            cc -O1 -pthread -Wl,--build-id=none -Dtouch=in_$name work.c -o $name; done";
        assert_eq!(sandbox.shell(build).status, Some(0));
        sandbox.ok(&format!("{RECORD} --overwrite=50K {CONTROL} sh -e script"));

        let script = sandbox.ok("script -F ip,sym");
        assert!(script.matches("in_two").count() >= 500, "{script}");
        assert!(!script.contains("in_one"), "{script}");
    });
}

#[test]
fn each_dump_of_a_wall_clock_profile_has_its_own_waits() {
    with_events(|sandbox| {
        sandbox.ok(&format!(
            "record --wall --wall-level switches --overwrite=1h {CONTROL} -o out \
             ./work sleep 900 control snapshot sleep 600"
        ));
        remove_binaries(sandbox, ".debug");

        let files = files_starting(sandbox, "out");
        assert_eq!(files.len(), 2);
        for (file, milliseconds) in files.iter().zip([600, 900]) {
            let mut lived = 0;
            let mut has_slept_in_main = false;
            for line in sandbox
                .ok(&format!("export -i {file} --format json"))
                .lines()
            {
                let row: Value = serde_json::from_str(line).unwrap();
                lived += row["period"].as_u64().unwrap();
                has_slept_in_main |= row["state"] == "sleeping"
                    && row["reason"] == "timer: clock_nanosleep"
                    && line.contains(r#""function":"main""#);
            }
            assert!(lived >= milliseconds * 1_000_000, "{file}: {lived}");
            assert!(has_slept_in_main, "{file}");
        }
    });
}
