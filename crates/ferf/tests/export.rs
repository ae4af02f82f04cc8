//! `ferf export` on made-up recordings. Browsers and other readers are in
//! crates/xtask/tests/system/export.rs.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use base::Endian;
use parquet::file::reader::{FileReader, SerializedFileReader};
use perfdata::wall::{Activity, Kind, Reason, State};
use perfdata::{Body, Compression, CpuMode, Provenance, Sample, SampleType, features};
use serde_json::{Value, json};
use testkit::recording::event;
use testkit::{Recording, Sandbox};

const KERNEL: u64 = 0xffff_ffff_c0de_0000;
const ENDINGS: [&str; 8] = [
    "html",
    "svg",
    "folded",
    "pprof",
    "firefox.json",
    "speedscope.json",
    "json",
    "parquet",
];

/// Two threads whose JIT-compiled `main` calls `parse` or `draw`. Once, `parse` enters the kernel.
fn program([comm, parse, kernel]: [&[u8]; 3]) -> (Sandbox, Recording) {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    fs::create_dir(sandbox.root().join("tmp")).unwrap();
    sandbox.write(
        "tmp/perf-7.map",
        [b"1000 100 main\n1100 100 ", parse, b"\n1200 100 draw\n"].concat(),
    );
    let mut recording = Recording::with_chains();
    recording.features.set_string(features::HOSTNAME, b"alpha");
    recording
        .comm(7, 7, comm)
        .comm(7, 8, "worker 1")
        .mmap(7, 0x1000, 0x1000, 0, "//anon")
        .ksymbol(KERNEL, 0x100, kernel);
    recording
        .sample(7, 7, &[], &[0x1110, 0x1010])
        .sample(7, 7, &[], &[0x1120, 0x1010]);
    recording
        .sample(7, 7, &[KERNEL + 8], &[0x1110, 0x1010])
        .sample(7, 8, &[], &[0x1210, 0x1020]);
    recording.save(sandbox.root());
    (sandbox, recording)
}

fn ordinary() -> (Sandbox, Recording) {
    program([b"app", b"parse", b"filter"])
}

fn export(sandbox: &Sandbox, flags: &str) -> String {
    sandbox.ok(&format!("export --symfs . {flags}"))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn parquet_rows(path: &Path) -> Vec<String> {
    let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
    let marks = reader
        .metadata()
        .file_metadata()
        .key_value_metadata()
        .unwrap();
    assert!(
        marks
            .iter()
            .any(|mark| mark.key == "ferf.version" && mark.value.as_deref() == Some("1"))
    );
    reader
        .into_iter()
        .map(|row| row.unwrap().to_string())
        .collect()
}

fn page_tables(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn folded_stacks_count_samples_or_periods() {
    let (sandbox, _) = ordinary();
    let samples = "app;main;parse 2\napp;main;parse;filter 1\nworker_1;main;draw 1\n";
    assert_eq!(export(&sandbox, "--format folded"), samples);
    assert_eq!(
        export(&sandbox, "--format folded --weight period"),
        samples.replace('\n', "000\n")
    );
    assert_eq!(
        export(&sandbox, "--format folded --max-stack 1"),
        "app;filter 1\napp;parse 2\nworker_1;draw 1\n"
    );
}

#[test]
fn filters_choose_the_same_samples_in_summed_and_streamed_formats() {
    let (sandbox, _) = ordinary();
    for (filter, count) in [
        ("-c app", 3),
        ("--tid 8", 1),
        ("-S parse", 2),
        ("--symbol-filter ilt", 1),
        ("--time 1.000006,", 2),
    ] {
        let folded = export(&sandbox, &format!("--format folded {filter}"));
        let summed: usize = folded
            .lines()
            .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
            .sum();
        assert_eq!(
            (
                summed,
                export(&sandbox, &format!("--format json {filter}"))
                    .lines()
                    .count()
            ),
            (count, count),
            "{filter}"
        );
    }
    for ending in ENDINGS {
        assert!(
            sandbox
                .fails(0, &format!("export -c nobody -o out.{ending}"))
                .contains("holds no samples"),
            "{ending}"
        );
    }
}

#[test]
fn version_1_of_json_and_parquet_stays_as_it_is() {
    let (sandbox, _) = ordinary();
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let lines = export(&sandbox, "--format json");
    // Later columns come after the first ones, which stay as they are.
    let first_columns = fs::read_to_string(kept.join("export-1.json")).unwrap();
    assert_eq!(lines.lines().count(), 4);
    for (line, kept) in lines.lines().zip(first_columns.lines()) {
        assert!(line.starts_with(kept.strip_suffix('}').unwrap()), "{line}");
    }
    let last = &json_lines(&lines)[3];
    assert_eq!(
        [&last["host"], &last["comm"], &last["tid"], &last["cpu"]],
        [&json!("alpha"), &json!("worker 1"), &json!(8), &json!(null)]
    );
    export(&sandbox, "-o out.parquet");
    let rows = parquet_rows(&sandbox.root().join("out.parquet"));
    assert_eq!(rows.len(), 4);
    for (row, kept) in rows
        .iter()
        .zip(parquet_rows(&kept.join("export-1.parquet")))
    {
        assert!(row.starts_with(kept.strip_suffix('}').unwrap()), "{row}");
    }
}

/// A wait and its wakeup, in a container.
fn recording_for_fleets() -> Recording {
    let mut recording = Recording::wall();
    for event in &mut recording.events {
        event.attr.sample_type |= SampleType::CGROUP;
    }
    recording.features.set_string(features::HOSTNAME, b"alpha");
    recording.features.set_provenance(&Provenance {
        utc_offset: Some(1_798_081_200_000_000_000),
        labels: [("env".into(), "prod".into())].into(),
    });
    let path = format!(
        "/system.slice/docker-{}.scope",
        "0123456789abcdef".repeat(4)
    );
    let path = path.as_bytes();
    recording.comm(7, 7, "app").ksymbol(KERNEL, 0x100, "wait");
    recording.body(7, 7, &Body::Cgroup { id: 5, path });

    for woken in [None, Some(8)] {
        let activity = Activity {
            state: State::Sleeping,
            reason: Reason {
                kind: Kind::Lock,
                call: Some(202),
            },
            woken,
            ..Activity::default()
        };
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: KERNEL,
            pid: 7,
            tid: 7,
            period: 500,
            cgroup: 5,
            transaction: activity.word(),
            ..Sample::default()
        };
        recording.sample_of(woken.is_some().into(), sample);
    }
    recording
}

#[test]
fn the_columns_for_fleets_stay_as_they_are() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    recording_for_fleets().save(sandbox.root());
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    export(&sandbox, "-o out.parquet");
    assert_eq!(
        export(&sandbox, "--format json"),
        fs::read_to_string(kept.join("export-1-fleet.json")).unwrap()
    );
    assert_eq!(
        parquet_rows(&sandbox.root().join("out.parquet")),
        parquet_rows(&kept.join("export-1-fleet.parquet"))
    );
}

#[test]
fn several_recordings_make_one_export() {
    let (sandbox, mut recording) = ordinary();
    recording.features.set_string(features::HOSTNAME, b"beta");
    sandbox.write("beta.data", recording.pipe_bytes(Compression::None));
    let both = "-i perf.data -i beta.data";
    assert!(export(&sandbox, &format!("{both} --format folded")).starts_with("app;main;parse 4\n"));
    let hosts: Vec<_> = json_lines(&export(&sandbox, &format!("{both} --format json")))
        .iter()
        .map(|line| line["host"].clone())
        .collect();
    assert_eq!(hosts, [["alpha"; 4], ["beta"; 4]].concat());
    assert_eq!(
        page_tables(&export(&sandbox, &format!("{both} --format html")))["tracks"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
}

#[test]
fn a_picture_shows_one_event_and_says_which() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let events = vec![
        event("cpu-clock:u", 1, SampleType::empty()),
        event("faults", 2, SampleType::empty()),
    ];
    let mut recording = Recording::new(Endian::Little, events);
    recording.comm(7, 7, "app").ksymbol(KERNEL, 0x100, "filter");
    for event in [0, 1, 1] {
        recording.sample_of(
            event,
            Sample {
                mode: CpuMode::Kernel,
                ip: KERNEL,
                pid: 7,
                tid: 7,
                period: 1,
                ..Sample::default()
            },
        );
    }
    recording.save(sandbox.root());
    let ran = sandbox.run("export --format folded");
    assert!(
        ran.stdout == "app;filter 1\n" && ran.stderr.contains("left out faults"),
        "{ran:?}"
    );
    assert_eq!(
        sandbox.ok("export --format folded -e faults"),
        "app;filter 2\n"
    );
    assert_eq!(
        sandbox.ok("export --format folded -e faults -e cpu-clock"),
        "app;filter 3\n"
    );
    assert!(
        sandbox
            .fails(1, "export --format folded -e cycles")
            .contains("it has cpu-clock:u, faults")
    );
}

#[test]
fn names_stay_text() {
    let (sandbox, _) = program([
        b"a;\n\"'\xff",
        b"</script><!--&]]>\x1b[2J 12",
        "\u{ffff}<b>".as_bytes(),
    ]);
    let comm = r#"a;\x0a"'\xff"#;
    let parse = r"</script><!--&]]>\x1b[2J 12";
    let folded = export(&sandbox, "--format folded");
    assert_eq!(
        folded.lines().next().unwrap(),
        format!(
            "{};main;{} 2",
            comm.replace(';', ":"),
            parse.replace(' ', "_")
        )
    );
    let first = &json_lines(&export(&sandbox, "--format json"))[0];
    assert_eq!(
        [&first["comm"], &first["stack"][0]["function"]],
        [comm, parse]
    );
    for format in ["firefox", "speedscope"] {
        let parsed: Value =
            serde_json::from_str(&export(&sandbox, &format!("--format {format}"))).unwrap();
        assert!(
            parsed.to_string().contains(&json!(parse).to_string()),
            "{format}"
        );
    }
    let svg = export(&sandbox, "--format svg");
    assert!(
        svg.contains("&lt;/script&gt;&lt;!--&amp;]]&gt;")
            && !svg.contains(['\u{ffff}', '\x1b'])
            && !svg.contains("<b>")
    );
    let page = export(&sandbox, "--format html --title </title>");
    // Four elements of data, and two scripts.
    assert_eq!(
        [
            page.matches("</script").count(),
            page.matches("</title").count(),
            page.matches("<!--").count()
        ],
        [6, 1, 0]
    );
    assert!(
        page_tables(&page)["functions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|function| function[0] == parse)
    );
}

#[test]
fn no_export_holds_a_kernel_address() {
    let (sandbox, mut recording) = ordinary();
    recording.mmap(
        -1,
        KERNEL - 0x10_0000,
        0x8000,
        KERNEL - 0x10_0000,
        "[kernel.kallsyms]_text",
    );
    recording.sample(7, 7, &[KERNEL - 0xf_ff00, KERNEL + 0x5000], &[0x1110]);
    recording
        .features
        .set_command_line(&["perf", "record", "-e", &format!("mem:{KERNEL:#x}")]);
    recording.save(sandbox.root());
    for format in ["html", "svg", "folded", "json", "firefox", "speedscope"] {
        assert!(
            !export(&sandbox, &format!("--format {format}")).contains("ffffffffc0"),
            "{format}"
        );
    }
}

#[test]
fn the_name_gives_the_format_and_threads_change_nothing() {
    let (sandbox, mut recording) = ordinary();
    for step in 0..8000u64 {
        let stack = [0, 1, 2, 3]
            .map(|depth| 0x1010 + 0x100 * (step.wrapping_mul(0x9e37_79b9) >> (4 * depth) & 3));
        recording.sample(7, 7 + (step % 2) as i32, &[], &stack);
        if step % 1000 == 0 {
            recording.round();
        }
    }
    recording.save(sandbox.root());
    for (ending, start) in ENDINGS.into_iter().zip([
        &b"<!DOC"[..],
        b"<?xml",
        b"app;",
        b"\x1f\x8b",
        b"{\"meta",
        b"{\"$sch",
        b"{\"ver",
        b"PAR1",
    ]) {
        let [one, three] = [1, 3].map(|workers| {
            export(&sandbox, &format!("--workers {workers} -o out.{ending}"));
            fs::read(sandbox.root().join(format!("out.{ending}"))).unwrap()
        });
        assert!(one.starts_with(start) && one == three, "{ending}");
    }
    let mut pprof = Vec::new();
    flate2::read::GzDecoder::new(File::open(sandbox.root().join("out.pprof")).unwrap())
        .read_to_end(&mut pprof)
        .unwrap();
    assert!(pprof.windows(5).any(|window| window == b"parse"));
}

#[test]
fn mistakes_leave_files_as_they_were() {
    let (sandbox, recording) = ordinary();
    assert!(
        sandbox
            .fails(2, "export -o out.png")
            .contains("give --format")
    );
    assert!(
        sandbox
            .fails(2, "export --format json --weight period")
            .contains("--weight")
    );
    assert!(
        sandbox
            .fails(2, "export --format svg -o ./perf.data")
            .contains("is a recording")
    );
    let old = sandbox.write("out.html", "old");
    assert!(
        sandbox
            .fails(1, "export -i perf.data -i missing.data -o out.html")
            .contains("missing.data")
    );
    assert_eq!(fs::read_to_string(old).unwrap(), "old");
    for format in ["html", "pprof", "parquet", "firefox"] {
        assert!(
            sandbox
                .fails(1, &format!("export --format {format} -o /dev/full"))
                .contains("/dev/full"),
            "{format}"
        );
    }
    let whole = recording.pipe_bytes(Compression::None);
    sandbox.write("cut.data", &whole[..whole.len() - 20]);
    sandbox.fails(3, "export -i cut.data -o cut.json");
    assert_eq!(
        fs::read_to_string(sandbox.root().join("cut.json"))
            .unwrap()
            .lines()
            .count(),
        3
    );
}

#[test]
fn stacks_are_focused_hidden_and_collapsed() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let mut recording = Recording::with_chains();
    recording.comm(7, 7, "app");
    let address = |function: u64| 0xffff_ffff_c000_0000 + 0x100 * function;
    for (name, function) in ["main", "expr", "term", "number"].into_iter().zip(0..) {
        recording.ksymbol(address(function), 0x100, name);
    }
    for stack in [&[3, 2, 1, 2, 1, 0][..], &[2, 1, 0], &[3, 0]] {
        let chain: Vec<u64> = stack.iter().map(|&it| address(it) + 8).collect();
        recording.sample(7, 7, &chain, &[]);
    }
    recording.save(sandbox.root());

    for (flags, expected) in [
        ("--focus term", "term 1|term;expr;term;number 1"),
        ("--focus expr --focus number", "number 1"),
        (
            "--hide term",
            "main;expr 1|main;expr;expr;number 1|main;number 1",
        ),
        (
            "--collapse-recursion",
            "main;expr;term 1|main;expr;term;number 1|main;number 1",
        ),
    ] {
        let folded = sandbox.ok(&format!("export --format folded --merge-threads {flags}"));
        let lines: Vec<&str> = folded.lines().collect();
        assert_eq!(lines.join("|"), expected, "{flags}");
    }
    for command in ["export --format folded", "report --stdio"] {
        let ran = sandbox.run(&format!("{command} --focus trem"));
        assert!(
            ran.stderr.contains("no stack has a function trem"),
            "{ran:?}"
        );
    }
}
