//! Code that runs from somewhere other than its own file: a zip file, anonymous memory, or wherever
//! a perf map says.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base::Endian;
use base::bytes::Sink;
use objfile::elf::Elf;
use rustix::fs::{Mode, OFlags};
use testkit::{Recording, Sandbox};

use super::with_events;

/// Every page fault is a sample, and the workload's function causes 100.
const RECORD: &str = "record -e faults:u -c 1";
const WATCHED: &str = "--control fifo:ctl,ack";
const PAGE: usize = 64 << 10;

fn with_workload(test: impl FnOnce(&Sandbox)) {
    with_events(|sandbox| {
        sandbox.write("moved.c", include_str!("moved.c"));
        let script = "
            cc='cc -Wall -Wextra -Werror -O1 -g -fno-toplevel-reorder -Wl,--build-id moved.c'
            $cc -DTOUCH=in_program -o moved -ldl
            $cc -DTOUCH=in_first -DLIBRARY -shared -fPIC -o first.so
            $cc -DTOUCH=in_second -DLIBRARY -shared -fPIC -o second.so";
        sandbox.prepare(script);
        test(sandbox);
    });
}

/// The samples in `function`, less the one or two for its own code.
fn hundreds_in(sandbox: &Sandbox, function: &str) -> usize {
    let script = sandbox.ok("script -F ip,sym");
    let names = script
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1));
    names.filter(|name| *name == function).count() / 100
}

fn is_assumed(sandbox: &Sandbox) -> bool {
    sandbox.run("report").stderr.contains("taken for a copy")
}

#[test]
fn a_perf_map_names_code_wherever_it_lies() {
    with_workload(|sandbox| {
        for place in ["file", "data", "mremap", "text"] {
            for flags in ["", "-B"] {
                let map = sandbox.ok(&format!("{RECORD} {flags} ./moved jit {place}"));
                let with_map = hundreds_in(sandbox, "jitted");
                fs::remove_file(map.trim()).unwrap();
                assert_eq!(with_map, 1, "{place} {flags}");
                if flags.is_empty() {
                    assert_eq!(
                        hundreds_in(sandbox, "jitted"),
                        1,
                        "{place}, without the file"
                    );
                }
            }
        }
    });
}

#[test]
fn the_recorder_tells_moved_text_from_other_code() {
    with_workload(|sandbox| {
        for (owner, function) in [("program", "in_program"), ("library", "in_first")] {
            for (code, expected) in [("same", 1), ("other", 0)] {
                sandbox.ok(&format!(
                    "{RECORD} {WATCHED} ./moved {owner} {code} watched"
                ));
                assert_eq!(hundreds_in(sandbox, function), expected, "{owner} {code}");
                assert!(!is_assumed(sandbox), "{owner} {code}");
            }
        }
        sandbox.ok(&format!(
            "{RECORD} {WATCHED} ./moved unloaded other watched"
        ));
        assert_eq!(hundreds_in(sandbox, "in_first"), 0);
    });
}

#[test]
fn unseen_only_the_programs_text_is_taken_for_a_copy() {
    with_workload(|sandbox| {
        sandbox.ok(&format!("{RECORD} -B ./moved program same"));
        assert_eq!(hundreds_in(sandbox, "in_program"), 1);
        assert!(is_assumed(sandbox));

        sandbox.ok(&format!("{RECORD} -B ./moved unloaded other"));
        assert_eq!(hundreds_in(sandbox, "in_first"), 0);
    });
}

/// Sends a command through `ctl`, and waits for its answer for as long as the recorder lives.
fn control(sandbox: &Sandbox, recorder: &mut Child, command: &str) {
    // Opened for both directions, a FIFO does not wait for the other side.
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let [mut commands, mut answers] = ["ctl", "ack"].map(|name| {
        let fifo = rustix::fs::open(sandbox.root().join(name), flags, Mode::empty());
        fs::File::from(fifo.unwrap())
    });
    commands
        .write_all(format!("{command}\n").as_bytes())
        .unwrap();
    loop {
        let status = recorder.try_wait().unwrap();
        if answers.read(&mut [0; 16]).is_ok() {
            return;
        }
        assert_eq!(status, None, "ferf ended with no answer to `{command}`");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn text_that_was_moved_before_the_recording_is_found() {
    with_workload(|sandbox| {
        let mut workload = Command::new("./moved")
            .args(["library", "same", "forever"])
            .current_dir(sandbox.root())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = BufReader::new(workload.stdout.take().unwrap()).lines();
        answers.next().unwrap().unwrap();

        let line = format!("{RECORD} {WATCHED} -p {}", workload.id());
        let mut recorder = sandbox
            .command(&line)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        control(sandbox, &mut recorder, "ping");

        workload.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        answers.next().unwrap().unwrap();
        control(sandbox, &mut recorder, "stop");
        assert!(recorder.wait().unwrap().success());
        assert!(workload.wait().unwrap().success());
        assert_eq!(hundreds_in(sandbox, "in_first"), 1);
    });
}

/// Writes `app.apk`, and gives the offset of each library's function in it. The libraries are
/// stored uncompressed at the start of a page, as in an APK.
fn pack(sandbox: &Sandbox, names: [&str; 2]) -> [u64; 2] {
    let mut zip = Vec::new();
    let mut directory = Vec::new();
    let offsets = names.map(|name| {
        let content = fs::read(sandbox.root().join(format!("{name}.so"))).unwrap();
        let path = format!("lib/{name}.so");
        let start = zip.len();
        let padding = (start + 30 + path.len()).next_multiple_of(PAGE) - start - 30 - path.len();

        let mut common = Vec::new();
        let mut sink = Sink::new(&mut common, Endian::Little);
        sink.u16(10)
            .bytes(&[0; 12])
            .u32(content.len() as u32)
            .u32(content.len() as u32);
        sink.u16(path.len() as u16);

        let mut sink = Sink::new(&mut zip, Endian::Little);
        sink.bytes(b"PK\x03\x04").bytes(&common).u16(padding as u16);
        sink.bytes(path.as_bytes()).pad_to(PAGE).bytes(&content);

        let mut sink = Sink::new(&mut directory, Endian::Little);
        sink.bytes(b"PK\x01\x02")
            .u16(10)
            .bytes(&common)
            .bytes(&[0; 12]);
        sink.u32(start as u32).bytes(path.as_bytes());

        (zip.len() - content.len()) as u64 + function_offset(sandbox, name)
    });

    let directory_start = zip.len() as u32;
    let mut sink = Sink::new(&mut zip, Endian::Little);
    sink.bytes(&directory)
        .bytes(b"PK\x05\x06")
        .u32(0)
        .u16(2)
        .u16(2);
    sink.u32(directory.len() as u32).u32(directory_start).u16(0);
    sandbox.write("app.apk", zip);
    offsets
}

fn function_offset(sandbox: &Sandbox, library: &str) -> u64 {
    let bytes = fs::read(sandbox.root().join(format!("{library}.so"))).unwrap();
    let elf = Elf::parse(bytes.into()).unwrap();
    elf.section("touch").unwrap().offset
}

#[test]
fn each_library_in_a_zip_file_has_its_own_names_and_lines() {
    with_workload(|sandbox| {
        for flags in ["", "-B"] {
            let [first, second] = pack(sandbox, ["first", "second"]);
            sandbox.ok(&format!(
                "{RECORD} {flags} ./moved zip {first} {second} {second}"
            ));
            assert_eq!(hundreds_in(sandbox, "in_first"), 1);
            assert_eq!(hundreds_in(sandbox, "in_second"), 2);
            let lines = sandbox.ok("report -s srcline -S in_second");
            assert!(lines.contains("moved.c:"), "{lines}");

            // Another zip file of that name gives no names, but the recording's own stay.
            fs::remove_file(sandbox.root().join("app.apk")).unwrap();
            pack(sandbox, ["second", "first"]);
            let later = std::time::SystemTime::now() + Duration::from_secs(60);
            let zip = fs::File::open(sandbox.root().join("app.apk")).unwrap();
            zip.set_modified(later).unwrap();
            assert_eq!(
                hundreds_in(sandbox, "in_first"),
                usize::from(flags.is_empty())
            );
        }
    });
}

#[test]
fn simpleperfs_path_names_a_member_of_a_zip_file() {
    with_workload(|sandbox| {
        pack(sandbox, ["first", "second"]);
        let path = "/app.apk!/lib/second.so";
        let mut recording = Recording::with_chains();
        recording.features.remove(perfdata::features::ARCH);
        let offset = function_offset(sandbox, "second");
        recording
            .mmap(7, 0x10000, 0x1000, offset, path)
            .sample(7, 7, &[], &[0x10004]);
        recording.save(sandbox.root());
        assert!(
            sandbox
                .ok("script -F ip,sym --symfs .")
                .contains("in_second")
        );
    });
}
