//! Paths and names that a recording brings.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use base::{BuildId, MachineId};
use perfdata::{BuildIdEntry, Compression, CpuMode, features};
use testkit::Recording;
use testkit::little_endian::u32s;

use super::{READERS, names_in, sandbox};

#[test]
fn inject_writes_generated_code_only_into_the_cache() {
    let header = [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0];
    let load = [0, 61, 1, 0, 7, 7, 0x9000, 0, 0x9000, 0, 1, 0, 5, 0];
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    let folder = sandbox.root().join("theirs");
    fs::create_dir(&folder).unwrap();
    let dump = sandbox.write(
        "theirs/jit-7.dump",
        [&u32s(&header)[..], &u32s(&load), b"fib\0\xc3"].concat(),
    );
    recording
        .exec(7, "vm")
        .mmap(7, 0x1000, 0x1000, 0, dump.as_os_str().as_bytes());
    recording
        .mmap(7, 0x9000, 0x1000, 0, "//anon")
        .sample(7, 7, &[], &[0x9000])
        .save(sandbox.root());

    sandbox.ok("inject --jit -i perf.data -o in");
    assert_eq!(names_in(&folder), ["jit-7.dump"]);
    fs::remove_dir_all(folder).unwrap();
    let script = sandbox.ok("script -i in -F ip,sym,dso");
    let in_cache = format!("fib ({}/.debug/[jit]/", sandbox.root().display());
    assert!(
        script.contains(&in_cache) && script.contains("/jitted-7-5.so)"),
        "{script}"
    );
    assert!(sandbox.ok("buildid-cache -l").ends_with(" [jit]\n"));
    assert_eq!(sandbox.ok("buildid-cache -P -l"), "");
}

#[test]
fn a_path_that_climbs_stays_in_the_cache() {
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    let binary = fs::read("/bin/sh").unwrap();
    fs::create_dir(sandbox.root().join("a")).unwrap();
    sandbox.write("app", binary);
    let path = format!("/../../..{}/a/../app", sandbox.root().display());
    recording
        .exec(7, "app")
        .mmap(7, 0x1000, 1 << 20, 0, path)
        .sample(7, 7, &[], &[0x1000])
        .save(sandbox.root());
    assert!(
        sandbox
            .fails(0, "inject -bv -i perf.data -o in --buildid-dir a/b/c/cache")
            .contains("/a/../app\n")
    );
    assert_eq!(
        sandbox
            .ok("buildid-cache -l --buildid-dir a/b/c/cache")
            .lines()
            .count(),
        1
    );
    for (folder, only) in [("a", "b"), ("a/b", "c"), ("a/b/c", "cache")] {
        assert_eq!(names_in(&sandbox.root().join(folder)), [only]);
    }
}

#[test]
fn no_reader_waits_for_a_fifo_or_reads_a_device() {
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    assert_eq!(
        sandbox.shell("mkfifo app jit-7.dump disk.ko").status,
        Some(0)
    );
    let path = |name| format!("{}/{name}", sandbox.root().display());
    recording
        .exec(7, "app")
        .mmap(-1, 0xffff_0000, 0x1000, 0, path("disk.ko"))
        .sample(7, 7, &[0xffff_0010], &[]);
    let paths = [
        path("app"),
        path("jit-7.dump"),
        "/dev/zero".into(),
        "//anon".into(),
    ];
    for (path, start) in paths.into_iter().zip((0x1000..).step_by(0x1000)) {
        recording
            .mmap(7, start, 0x1000, 0, path)
            .sample(7, 7, &[], &[start]);
    }
    sandbox.write("in", recording.file_bytes(Compression::None));
    for line in READERS
        .iter()
        .chain(&["inject -j -i in -o out.data", "archive in"])
    {
        sandbox.ok(line);
    }
    assert!(sandbox.ok("doctor -i in").contains("not a regular file"));
}

#[test]
fn no_command_lets_a_name_steer_the_terminal_or_forge_a_line() {
    const NAME: &str = "a\x1b[2J\r\x07\u{9b}\u{202e}\nforged";
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    let missing = format!("/missing/{NAME}");
    let present = sandbox.write(NAME, fs::read("/bin/sh").unwrap());
    recording.exec(7, NAME).ksymbol(0xffff_1000, 64, NAME).mmap(
        -1,
        0xffff_2000,
        0x1000,
        0,
        format!("/{NAME}.ko"),
    );
    recording.mmap(7, 0x1000, 0x1000, 0, &missing).mmap(
        7,
        0x2000,
        0x1000,
        0,
        present.as_os_str().as_bytes(),
    );
    recording.mmap(7, 0x3000, 0x1000, 0, format!("/{NAME}/jit-7.dump"));
    recording
        .sample(7, 7, &[0xffff_1000], &[0x1000])
        .sample(7, 7, &[0xffff_2000], &[0x1000]);
    recording
        .sample(7, 7, &[], &[0x1000])
        .sample(7, 7, &[], &[0x2000])
        .events[0]
        .name = NAME.into();
    for feature in [
        features::HOSTNAME,
        features::OSRELEASE,
        features::VERSION,
        features::CPUDESC,
    ] {
        recording.features.set_string(feature, NAME.as_bytes());
    }
    recording.features.set_command_line(&[NAME]);
    let mode = CpuMode::User;
    let machine = MachineId::HOST;
    let id = BuildId::new(&[1; 20]);
    recording.features.set_build_ids([BuildIdEntry {
        mode,
        machine,
        id,
        path: missing.as_bytes(),
    }]);
    sandbox.write("in", recording.file_bytes(Compression::None));
    let more = [
        "report -i in -v --header -I",
        "script -i in --show-mmap-events --show-task-events --show-bpf-events",
        "annotate -i in -v absent",
        "evlist -i in -v",
        "doctor -i in --json",
        "diff in in -s comm,dso,sym",
        "export -i in --format json -e absent",
        "archive in",
        "inject -bjv -i in -o out.data",
        "buildid-cache -l -M in",
        "buildid-cache -Pv",
    ];
    for line in READERS.iter().chain(&more) {
        let ran = sandbox.run(line);
        let text = format!("\n{}\n{}", ran.stdout, ran.stderr);
        assert!(matches!(ran.status, Some(0 | 1)), "{line}: {ran:?}");
        assert!(
            !text.contains(['\x1b', '\r', '\x07', '\u{9b}', '\u{202e}']),
            "{line}: {text:?}"
        );
        assert!(
            !text.contains("\nforged") && !ran.stdout.contains("  forged"),
            "{line}: {text}"
        );
    }
    assert!(
        sandbox
            .ok("report -i in")
            .contains(r"a\x1b[2J\x0d\x07\u{9b}\u{202e}\x0aforged")
    );
}
