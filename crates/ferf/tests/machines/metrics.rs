//! Vendors' tables, metrics, and recordings of counts.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use testkit::text::{assert_has, assert_lacks};

use crate::Bench;

const MAPFILE: &str =
    "Family-model,Version,Filename,EventType,Core Type,Native Model ID,Core Role Name
GenuineIntel-6-8F,V1,/SPR/events/core.json,core,,,
GenuineIntel-6-55,V1,/SKX/events/core.json,core,,,
";
const INTEL_EVENTS: &str = r#"{"Events": [{"EventName": "MADE_UP.FAR", "EventCode": "0x2A,0x2B",
    "UMask": "0x01", "CounterMask": "2", "MSRIndex": "0x1a6,0x1a7", "MSRValue": "0x10001",
    "BriefDescription": "Made up."}]}"#;
const ARM_EVENTS: &str =
    r#"{"cpuid": "0x41d4f", "events": [{"name": "MADE_UP", "code": 291, "description": "x"}]}"#;

/// Serves these files on the loopback interface, and returns its address. A body with a `|` is
/// broken off there.
fn serve(files: &[(&str, &str)]) -> String {
    let files: HashMap<String, String> = files
        .iter()
        .map(|(path, body)| (format!("/{path}"), body.to_string()))
        .collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&connection).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let body = files.get(head[0].split(' ').nth(1).unwrap());
            let status = body.map_or("404 Not Found", |_| "200 OK");
            let body = body.map_or("", String::as_str);
            let sent = body.split('|').next().unwrap();
            let length = body.len();
            _ = write!(
                connection,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{sent}"
            );
        }
    });
    url
}

#[test]
fn a_download_is_stored_only_if_it_is_sound() {
    let Some(bench) = Bench::new("sapphire-rapids") else {
        return;
    };
    assert_has(&bench.fails(2, "stat -e made_up.far true"), "--download");
    let map = ("mapfile.csv", MAPFILE);
    let table = "SPR/events/core.json";
    for (files, cause) in [
        (&[][..], "mapfile.csv is not on the server"),
        (&[("mapfile.csv", "<html>")], "not a list of processors"),
        (&[map], "core.json is not on the server"),
        (&[map, (table, "<html>")], "not valid JSON"),
        (&[map, (table, r#"{"Events": [|]}"#)], "cannot download"),
        (&[map, (table, ARM_EVENTS)], "for another processor"),
    ] {
        let said = bench.fails(1, &format!("list --download={}", serve(files)));
        assert_has(&said, cause);
        assert_has(&said, "nothing was stored");
        assert!(!bench.root().join(".cache").exists());
    }

    let url = serve(&[map, (table, INTEL_EVENTS)]);
    let said = bench.ran(&format!("list --download={url}")).stderr;
    assert_has(&said, &format!("downloading {url}/{table}"));
    assert_has(&said, "1 event and 0 metrics");
    assert_has(&bench.ran("list made_up").stdout, "[Made up. Unit: cpu]");
    bench.machine.calls();
    bench.ran("stat -e MADE_UP.FAR true");
    let attr = bench.machine.calls().pop().unwrap().attr;
    assert_eq!((attr.config, attr.config1), (0x200_012a, 0x10001));
    let said = bench.fails(2, "stat -e made_up.fat true");
    assert_has(&said, "did you mean `made_up.far`?");
    assert_lacks(&said, "--download");
}

#[test]
fn arms_table_is_found_by_its_part_number() {
    let Some(bench) = Bench::new("neoverse-v2") else {
        return;
    };
    let url = serve(&[("pmu/neoverse-v2.json", ARM_EVENTS)]);
    bench.ran(&format!("list --download={url}"));
    bench.machine.set_count("armv8_pmuv3_0", "r123", 77);
    bench.assert_counts("-e made_up", &[("made_up", "77")]);
}

#[test]
fn the_command_that_top_down_advises_runs() {
    let machines = "skylake sapphire-rapids alder-lake zen2 zen4 neoverse-n1 neoverse-v2";
    for name in machines.split(' ') {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        bench.machine.become_user();
        let said = bench.ran("stat --topdown true").stderr;
        // Each group has had the counters.
        assert_lacks(&said, "no value");
        let (_, advised) = said.split_once("To see where: ferf ").expect(&said);
        let recorded = bench.ran(advised.lines().next().unwrap()).stderr;
        assert_lacks(&recorded, "cpu-clock");
    }
}

#[test]
fn top_down_names_the_largest_loss() {
    let Some(bench) = Bench::new("sapphire-rapids") else {
        return;
    };
    let said = bench.ran("stat --topdown true").stderr;
    assert_has(&said, "30.0 %    tma_memory_bound\n");
    assert_has(
        &said,
        "tma_backend_bound (40%), mostly tma_memory_bound (30%)",
    );
    assert_lacks(&said, "estimates");
    assert_lacks(&bench.ran("stat --topdown -x, true").stderr, "Bottleneck");

    let other = Bench::new("power9").unwrap();
    assert_has(&other.fails(1, "stat --topdown true"), "FERF_EVENTS");
}

#[test]
fn a_users_metric_says_where_it_is_estimated_or_missing() {
    let Some(bench) = Bench::new("zen4") else {
        return;
    };
    let metrics = r#"[
        {"MetricName": "ipc", "MetricExpr": "instructions / cycles", "MetricGroup": "Mine"},
        {"MetricName": "twice", "MetricExpr": "2 * ipc", "ScaleUnit": "100%", "MetricGroup": "Mine"},
        {"MetricName": "many", "MetricExpr": "r1 + r2 + r3 + r4 + r5 + r6 + r7 + r8"},
        {"MetricName": "lacking", "MetricExpr": "bus\\-cycles / cycles"},
        {"MetricName": "circle", "MetricExpr": "round"},
        {"MetricName": "round", "MetricExpr": "circle"}]"#;
    let saved = format!("\u{feff}{}", metrics.replace('\n', "\r\n"));
    bench.write("mine.json", saved);
    let stat = |name| format!("stat --metrics-file mine.json -M {name} true");

    let said = bench.ran(&stat("Mine")).stderr;
    assert_has(&said, "1.50 ipc");
    assert_has(&said, "300.0 %  twice");
    assert_lacks(&said, "estimates");
    assert_has(&bench.ran(&stat("many")).stderr, "estimates for many");
    let said = bench.ran(&stat("lacking")).stderr;
    assert_has(&said, "no value for lacking: bus-cycles is not supported");
    assert_has(&bench.fails(2, &stat("circle")), "by way of itself");
    assert_has(&bench.fails(2, &stat("twine")), "did you mean `twice`");
    let listed = bench.ran("list metricgroup --metrics-file mine.json");
    assert_has(&listed.stdout, "Mine:\n  ipc\n  twice\n");

    bench.write("mine.json", &metrics[..50]);
    assert_has(
        &bench.fails(1, &stat("ipc")),
        "mine.json: it is not valid JSON",
    );
}

#[test]
fn a_report_shows_what_stat_record_showed() {
    let without_notes = |text: String| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.starts_with("ferf: "));
        lines.map(str::to_owned).collect()
    };
    for (name, flags) in [
        ("skylake", "true"),
        ("skylake", "-d --no-scale -e duration_time,cycles true"),
        ("skylake", "-a -A -e cycles,power/energy-pkg/ true"),
        ("skylake", "-a --per-core -e cycles,instructions true"),
        ("skylake", "-a --per-node -e cycles true"),
        (
            "skylake",
            "-a -I 10 --interval-count 3 -e llc_occupancy,cycles",
        ),
        ("alder-lake", "-e cycles,instructions true"),
        ("alder-lake", "-a -A -e cycles true"),
        ("alder-lake", "-C 1 -e cycles true"),
    ] {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        let shown = without_notes(bench.ran(&format!("stat record -x, {flags}")).stderr);
        let read = without_notes(bench.ran("stat report -x,").stderr);
        assert!(!shown.is_empty());
        assert_eq!(read, shown, "{name}: {flags}");
    }
}

#[test]
fn a_recording_of_counts_is_regrouped_or_says_why_not() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    bench.ran("stat record -e cycles true");
    assert_has(&bench.fails(1, "stat report -A"), "record with -a");
    assert_has(&bench.ran("report --stdio").stderr, "ferf stat report");
    assert_has(&bench.ran("stat report --per-thread").stderr, "true-");

    bench.ran("stat record -a -I 10 --interval-count 2 -e cycles");
    assert!(bench.root().join("perf.data.old").exists());
    let sums = bench.ran("stat report -x, --per-socket --summary").stderr;
    assert_has(&sums, "summary,S0,2,8000000000,,cycles");

    let whole = std::fs::read(bench.root().join("perf.data")).unwrap();
    bench.write("cut.data", &whole[..whole.len() - 700]);
    assert_has(&bench.fails(3, "stat report -i cut.data"), "cycles");
    bench.ran("record true");
    assert_has(&bench.fails(1, "stat report"), "has no counts");
}
