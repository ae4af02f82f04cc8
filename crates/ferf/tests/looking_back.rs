//! The folder of a continuous recording, and folded stacks, as the input of `report`, `export` and
//! `diff`.

use std::fs;
use std::path::PathBuf;

use base::Endian;
use perfdata::series::Member;
use perfdata::{Body, Compression, CpuMode, Provenance, Sample, SampleType, features};
use serde_json::{Value, json};
use testkit::recording::event;
use testkit::text::rows;
use testkit::{Ran, Recording, Sandbox};

const SECOND: i64 = 1_000_000_000;
/// 2026-12-24 03:00 UTC.
const THREE_AM: i64 = 1_798_081_200 * SECOND;
const CODE: u64 = 0xffff_ffff_c0de_0000;
const CONTAINER: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// A minute with a sample in each second. Whatever runs, it has the same pid, address, cgroup id
/// and time since boot, as after a reboot.
fn minute(number: i64, comm: &str, function: &str, cgroup: &str) -> Recording {
    let events = vec![event("cpu-clock", 1, SampleType::CGROUP)];
    let mut made = Recording::new(Endian::Little, events);
    let path = cgroup.as_bytes();
    made.comm(7, 7, comm).ksymbol(CODE, 0x100, function);
    made.body(7, 7, &Body::Cgroup { id: 5, path });
    for second in 100..160 {
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: CODE + 8,
            pid: 7,
            tid: 7,
            period: 1000,
            cgroup: 5,
            ..Sample::default()
        };
        made.at(second * SECOND as u64).sample_of(0, sample);
    }
    made.features.set_string(features::HOSTNAME, b"alpha");
    made.features.set_provenance(&Provenance {
        utc_offset: Some(THREE_AM + (60 * number - 100) * SECOND),
        labels: [("minute".into(), number.to_string())].into(),
    });
    made
}

fn path_of(sandbox: &Sandbox, minute: i64) -> PathBuf {
    let start = THREE_AM + 60 * minute * SECOND;
    Member::new(
        &sandbox.root().join("night"),
        start,
        Some(start + 59 * SECOND),
    )
    .path
}

fn night() -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    fs::create_dir(sandbox.root().join("night")).unwrap();
    let in_docker = format!("/docker/{CONTAINER}");
    for (number, comm, function, cgroup) in [
        (9, "nginx", "serve", "/system.slice/nginx.service"),
        (10, "backup", "compress", &in_docker),
        (11, "nginx", "serve", "/system.slice/nginx.service"),
    ] {
        let bytes = minute(number, comm, function, cgroup).file_bytes(Compression::None);
        fs::write(path_of(&sandbox, number), bytes).unwrap();
    }
    sandbox
}

fn report(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    rows(&sandbox.ok(&format!("report -i night --stdio {flags}")))
}

#[test]
fn each_file_has_its_own_names_and_equal_ones_add_up() {
    let sandbox = night();
    for (keys, twice, once) in [
        ("comm,sym", "nginx [k] serve", "backup [k] compress"),
        ("pid", "7:nginx", "7:backup"),
        ("tgid", "7:nginx", "7:backup"),
        (
            "unit,container",
            "nginx.service [none]",
            "[none] 0123456789ab",
        ),
    ] {
        let expected = [format!("120 {twice}"), format!("60 {once}")];
        assert_eq!(report(&sandbox, &format!("-F sample,{keys}")), expected);
    }
    let expected = ["60 minute=11", "60 minute=9"];
    for filter in ["--unit nginx", "--cgroup /system.slice", "-c nginx"] {
        assert_eq!(
            report(&sandbox, &format!("-F sample,label {filter}")),
            expected
        );
    }
    let flags = format!("-F sample,comm --container {CONTAINER}");
    assert_eq!(report(&sandbox, &flags), ["60 backup"]);
}

#[test]
fn a_period_is_cut_to_the_second_on_the_local_clock() {
    let sandbox = night();
    let mut command = sandbox.command("report -i night --stdio -F sample,sym --until 04:10:20");
    command
        .args(["--since", "2026-12-24 04:09:55"])
        .env("TZ", "CET-1");
    assert_eq!(
        rows(&Ran::of(&mut command).stdout),
        ["20 [k] compress", "5 [k] serve"]
    );

    let period = "--since 2026-12-24T03:10:58Z --until 2026-12-24T03:11:03Z";
    let folded = sandbox.ok(&format!("export -i night --format folded {period}"));
    assert_eq!(folded, "backup;compress 2\nnginx;serve 3\n");
    let file = path_of(&sandbox, 10);
    let script = sandbox.ok(&format!("script -i {} -F comm {period}", file.display()));
    assert_eq!(script.lines().count(), 2);

    let said = sandbox.fails(1, "report -i night --since 2026-12-25T00:00Z");
    assert!(
        said.contains("has nothing since") && said.contains("lie between"),
        "{said}"
    );
    sandbox.fails(2, "report -i night --since noon");
    sandbox.fails(2, "report -i night --since 2026-12-24 --until 2026-12-23");
    assert!(
        sandbox
            .fails(1, "script -i night")
            .contains("continuous recording")
    );
}

#[test]
fn only_the_files_of_the_period_are_opened_and_a_damaged_one_is_named() {
    let sandbox = night();
    fs::write(path_of(&sandbox, 9), "garbage").unwrap();
    for command in [
        "report --stdio",
        "export --format svg",
        "export --format json",
    ] {
        sandbox.ok(&format!("{command} -i night --since 2026-12-24T03:10Z"));
        let said = sandbox.fails(3, &format!("{command} -i night"));
        assert!(said.contains("20261224T030900.000Z"), "{said}");
    }
}

#[test]
fn files_of_other_events_are_left_out_with_a_warning() {
    let sandbox = night();
    let mut other = minute(9, "nginx", "serve", "/");
    other.events[0].name = "faults".into();
    fs::write(path_of(&sandbox, 9), other.file_bytes(Compression::None)).unwrap();
    let ran = sandbox.run("report -i night --stdio -F sample,comm");
    assert_eq!(rows(&ran.stdout), ["60 backup", "60 nginx"]);
    assert!(
        ran.stderr.contains("left out 1 file with other events"),
        "{ran:?}"
    );
}

#[test]
fn diff_compares_two_periods_of_a_folder() {
    let periods = "--since 2026-12-24T03:09Z --until 2026-12-24T03:10Z \
                   --since 2026-12-24T03:10Z --until 2026-12-24T03:12Z";
    let sandbox = night();
    let table = sandbox.ok(&format!("diff night -s comm {periods}"));
    assert_eq!(rows(&table), ["100.00% -50.00% nginx", "+50.00% backup"]);
    sandbox.fails(2, &format!("diff night night night {periods}"));
}

#[test]
fn a_row_has_utc_its_cgroup_and_its_labels_beside_the_time_since_boot() {
    let sandbox = night();
    let flags = "export -i night --since 2026-12-24T03:10:01Z --until 2026-12-24T03:10:02Z";
    let row: Value = serde_json::from_str(&sandbox.ok(&format!("{flags} --format json"))).unwrap();
    for (column, expected) in [
        ("time", json!(101 * SECOND)),
        ("utc", json!("2026-12-24T03:10:01.000000Z")),
        ("labels", json!({"minute": "10"})),
        ("cgroup", json!(format!("/docker/{CONTAINER}"))),
        ("container", json!("0123456789ab")),
        ("unit", json!(null)),
    ] {
        assert_eq!(row[column], expected, "{column}");
    }
}

const STACKS: &str = "main 5\nmain;parse(int, char);read 3000000000000\nmain;write 20\n";

#[test]
fn folded_stacks_come_back_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let windows = format!("\u{feff}{}", STACKS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let csv = "stack,samples\n\"main;parse(int, char);read\",3000000000000\nmain;write,20\nmain,5";
    let untidy = "# by hand\nmain;write\t12\n\nmain;write  8.2\nmain;idle 0\nmain 5\n\
                  main;parse(int, char);read 3e12";
    let packed = zstd::encode_all(STACKS.as_bytes(), 1).unwrap();
    for saved in [
        STACKS.as_bytes(),
        windows.as_bytes(),
        &utf16,
        csv.as_bytes(),
        untidy.as_bytes(),
        &packed,
    ] {
        let file = fs::File::open(sandbox.write("stacks", saved)).unwrap();
        assert_eq!(sandbox.ok("export -i stacks --format folded"), STACKS);
        let piped = Ran::of(sandbox.command("export -i - --format folded").stdin(file));
        assert_eq!(piped.stdout, STACKS);
    }
}

#[test]
fn folded_stacks_make_a_picture_a_page_and_a_comparison() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    sandbox.write("before", "app;main;parse 3000\napp;main;draw 1000\n");
    sandbox.write("after", "app;main;parse 1000\napp;main;draw 1000\n");
    let picture = sandbox.ok("export -i before --format svg").replace(',', "");
    assert!(
        picture.contains("parse") && picture.contains("3000 samples"),
        "{picture}"
    );
    for format in ["html", "pprof", "speedscope", "firefox", "json", "parquet"] {
        sandbox.ok(&format!("export -i before --format {format} -o out"));
    }

    assert_eq!(sandbox.run("export -i before --format json").stderr, "");
    sandbox.write("nothing", "frames,samples\n");
    let said = sandbox.run("export -i nothing --format folded").stderr;
    assert!(said.contains("holds no samples"), "{said}");

    let table = sandbox.ok("diff -s sym before after --html diff.html --svg diff.svg");
    let mut table = rows(&table);
    table.sort();
    assert_eq!(
        table,
        ["25.00% +25.00% [.] draw", "75.00% -25.00% [.] parse"]
    );
    // The counts are samples, so their noise is known.
    sandbox.fails(4, "diff --absolute --fail-above 10 after before");
}

#[test]
fn text_that_is_not_folded_stacks_is_refused_with_its_line() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let deep = format!("a 1\n{}b 1\n", "a;".repeat(9000));
    for (text, expected) in [
        ("a;b 1\r\n\r\na;c\r\n", "line 3 does not end in a count"),
        ("a;b 1\na;c -4\n", "line 2 does not end in a count"),
        ("a;b 1 2\na;c 3 4\n", "two counts"),
        (&deep, "line 2 has over 8000 frames"),
        (
            "work 77 12.5: 250000 cpu-clock:\n\t4011 main (/work)\n",
            "is text",
        ),
    ] {
        sandbox.write("stacks", text);
        let said = sandbox.fails(1, "export -i stacks --format svg");
        assert!(said.contains("stacks") && said.contains(expected), "{said}");
    }
}
