//! Full disks, limits on file size, closed pipes, and outputs that would replace something.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use perfdata::Compression;
use testkit::Ran;

use super::{names_in, recording, sandbox};

const FORMATS: [&str; 8] = [
    "html",
    "svg",
    "folded",
    "pprof",
    "firefox",
    "speedscope",
    "json",
    "parquet",
];

/// Each takes the name of its output next.
fn writers() -> Vec<String> {
    let others = [
        "diff perf.data perf.data --html",
        "diff perf.data perf.data --svg",
        "inject -i perf.data -o",
        "archive -o",
    ];
    FORMATS
        .iter()
        .map(|format| format!("export --format {format} -o"))
        .chain(others.map(String::from))
        .collect()
}

fn printers() -> Vec<String> {
    let others = [
        "report",
        "report -D",
        "script",
        "evlist",
        "diff perf.data perf.data",
        "doctor",
        "doctor -i perf.data",
        "list sw",
        "version",
        "check feature zstd",
        "generate completions bash",
        "--list-cmds",
        "--help",
        "report --help",
    ];
    writers()
        .into_iter()
        .map(|line| line + " -")
        .chain(others.map(String::from))
        .collect()
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let sandbox = sandbox();
    for line in printers() {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = Ran::of(sandbox.command(&line).stdout(writer));
        assert!(
            closed.status == Some(0) && !closed.stderr.contains("error"),
            "{line}: {closed:?}"
        );
        let full = Ran::of(
            sandbox
                .command(&line)
                .stdout(File::options().write(true).open("/dev/full").unwrap()),
        );
        assert!(
            full.status == Some(1) && full.stderr.contains("No space left"),
            "{line}: {full:?}"
        );
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let sandbox = sandbox();
    let old = sandbox.write("out", "old");
    for line in writers() {
        let ran = sandbox.shell(&format!("ulimit -f 0; $0 {line} out"));
        assert!(
            ran.status == Some(1) && ran.stderr.contains("out: File too large"),
            "{line}: {ran:?}"
        );
        assert!(
            sandbox
                .fails(1, &format!("{line} /dev/full"))
                .contains("/dev/full: No space left"),
            "{line}"
        );
        assert_eq!(fs::read_to_string(&old).unwrap(), "old", "{line}");
    }
    for line in ["generate man .", "config tui.report=off"] {
        assert_eq!(
            sandbox.shell(&format!("ulimit -f 0; $0 {line}")).status,
            Some(1),
            "{line}"
        );
    }
    assert_eq!(names_in(sandbox.root()), ["out", "perf.data"]);
}

#[test]
fn counts_that_do_not_fit_leave_whole_tables_or_no_file() {
    let sandbox = sandbox();
    let old = "x".repeat(400);
    let log = sandbox.write("log", &old);
    for flags in ["-o log --append", "-o new"] {
        let ran = sandbox.shell(&format!(
            "ulimit -f 1; $0 stat -n {flags} true {}",
            "word ".repeat(300)
        ));
        assert!(
            ran.status == Some(1) && ran.stderr.contains("File too large"),
            "{ran:?}"
        );
    }
    assert_eq!(
        (fs::read_to_string(log).unwrap(), names_in(sandbox.root())),
        (old, vec!["log".into(), "perf.data".into()])
    );
}

#[test]
fn a_killed_writer_leaves_the_old_file() {
    let sandbox = sandbox();
    let old = sandbox.write("out", "old");
    let bytes = recording().pipe_bytes(Compression::None);
    for line in ["export -i - --format json -o out", "inject -o out"] {
        let mut child = sandbox.command(line).stdin(Stdio::piped()).spawn().unwrap();
        let input = child.stdin.as_mut().unwrap();
        // This is more than a pipe holds, so ferf is at work when it has taken it.
        input
            .write_all(&[bytes.clone(), recording().records.repeat(100)].concat())
            .unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(fs::read_to_string(&old).unwrap(), "old", "{line}");
    }
}

#[test]
fn a_recording_is_private_and_other_files_keep_their_mode() {
    let sandbox = sandbox();
    let path = sandbox.write("out", "old");
    for (line, mode) in [
        ("export --format svg", 0o640),
        ("inject -i perf.data", 0o600),
        ("archive", 0o600),
    ] {
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        sandbox.ok(&format!("{line} -o out"));
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o777,
            mode,
            "{line}"
        );
    }
}

#[test]
fn no_output_replaces_the_recording_that_is_read() {
    let sandbox = sandbox();
    let before = fs::read(sandbox.root().join("perf.data")).unwrap();
    let others = [
        "export --format svg -i . -o",
        "inject -i . -o",
        "inject < perf.data -o",
    ];
    for line in writers().iter().map(String::as_str).chain(others) {
        let ran = sandbox.shell(&format!("$0 {line} ./perf.data"));
        assert!(
            ran.status == Some(2) && ran.stderr.contains("is a recording"),
            "{line}: {ran:?}"
        );
    }
    assert_eq!(fs::read(sandbox.root().join("perf.data")).unwrap(), before);
    for _ in 0..2 {
        sandbox.ok("export -i . -o picture.svg");
    }
}

#[test]
fn processes_that_fill_one_cache_together_leave_one_whole_entry() {
    let sandbox = sandbox();
    let module = testkit::kernel::MadeUpModule {
        name: "wheel",
        id: testkit::kernel::build_id(3),
    };
    sandbox.write("wheel.ko", module.file());
    let children: Vec<_> = (0..8)
        .map(|_| {
            sandbox
                .command("buildid-cache -a wheel.ko")
                .spawn()
                .unwrap()
        })
        .collect();
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    let id = module.id.to_string();
    let entry = sandbox
        .root()
        .join(".debug/.build-id")
        .join(&id[..2])
        .join(&id[2..]);
    assert_eq!(
        (names_in(&entry), fs::read(entry.join("elf")).unwrap()),
        (vec!["elf".into()], module.file())
    );
    assert_eq!(sandbox.ok("buildid-cache -l").lines().count(), 1);
}
