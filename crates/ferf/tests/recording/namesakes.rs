//! Different code under one path, one build id or one pid.

use std::fs;

use testkit::Sandbox;

use super::with_events;

/// Every page fault is a sample, and each run of the workload's function causes 100.
const RECORD: &str = "record -e faults:u -c 1 --control fifo:ctl,ack";
/// A recording without names or build ids, so that its reader is as much on its own as with perf's.
const BARE: &str = "-B";
const UNKNOWN: &str = "[unknown]";
const ONE_ID: &str = "-Wl,--build-id=0x1122334455667788990011223344556677889900";
const NO_ID: &str = "-Wl,--build-id=none";

fn compile(sandbox: &Sandbox, flags: &str) {
    sandbox.prepare(&format!(
        "cc -Wall -Wextra -Werror -O1 -g namesakes.c {flags} -ldl"
    ));
}

/// `NAME.so`, whose function is `NAME`.
fn library(sandbox: &Sandbox, name: &str, flags: &str) {
    compile(
        sandbox,
        &format!("-DLIBRARY -DTOUCH={name} -shared -fPIC {flags} -o {name}.so"),
    );
}

fn with_workload(test: impl FnOnce(&Sandbox)) {
    with_events(|sandbox| {
        sandbox.write("namesakes.c", include_str!("namesakes.c"));
        compile(sandbox, "-DTOUCH=own -fPIE -pie -o namesakes");
        test(sandbox);
    });
}

fn record(sandbox: &Sandbox, flags: &str, steps: &str) -> String {
    sandbox.ok(&format!("{RECORD} {flags} ./namesakes {steps}"))
}

/// The name of each run of the workload's function, which is 100 samples at one address.
fn runs(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    let script = sandbox.ok(&format!("script -F ip,sym {flags}"));
    let lines: Vec<&str> = script.lines().collect();
    let stretches = lines.chunk_by(|one, other| one == other);
    stretches
        .filter(|stretch| stretch.len() >= 100)
        .map(|stretch| stretch[0].split_whitespace().nth(1).unwrap().to_owned())
        .collect()
}

/// Whether the file behind the names is the right one too, which only DWARF shows.
#[track_caller]
fn check_code_is_found(sandbox: &Sandbox, flags: &str, function: &str) {
    let listing = sandbox.ok(&format!("annotate --stdio {flags} {function}"));
    assert!(listing.contains("the hot line"), "{function}: {listing}");
}

#[test]
fn libraries_with_one_build_id_keep_their_own_names() {
    with_workload(|sandbox| {
        library(sandbox, "one", ONE_ID);
        library(sandbox, "two", ONE_ID);
        library(sandbox, "moved", &format!("{ONE_ID} -DPADDED"));
        let steps = "load ./one.so load ./two.so load ./moved.so";
        let names = ["one", "two", "moved"];
        record(sandbox, "", steps);
        assert_eq!(runs(sandbox, ""), names);
        sandbox.ok("archive");

        // The cache has all three by now, and a later recording has only the id to go by.
        record(sandbox, &format!("{BARE} -o bare"), steps);
        sandbox.ok("inject -b -i bare -o piped");
        assert_eq!(runs(sandbox, "-i piped"), names);
        sandbox.prepare("rm one.so two.so moved.so");
        assert_eq!(runs(sandbox, "-i piped"), names);
        for name in names {
            check_code_is_found(sandbox, "", name);
        }

        sandbox.prepare("rm -r .debug");
        for name in names {
            check_code_is_found(sandbox, "-i perf.data.tar.zst", name);
        }
    });
}

#[test]
fn the_cache_does_not_undo_a_rebuild_that_only_renames() {
    with_workload(|sandbox| {
        for name in ["old", "new"] {
            library(sandbox, name, ONE_ID);
            sandbox.prepare(&format!("mv {name}.so plugin.so"));
            record(sandbox, &format!("{BARE} -o bare"), "load ./plugin.so");
            sandbox.ok(&format!("inject -b -i bare -o {name}.listed"));
            assert_eq!(runs(sandbox, &format!("-i {name}.listed")), [name]);
            record(sandbox, &format!("-o {name}.data"), "load ./plugin.so");
        }
        for name in ["old", "new"] {
            assert_eq!(runs(sandbox, &format!("-i {name}.data")), [name]);
            check_code_is_found(sandbox, &format!("-i {name}.data"), name);
        }
    });
}

#[test]
fn a_file_whose_code_has_moved_is_refused() {
    with_workload(|sandbox| {
        library(sandbox, "one", ONE_ID);
        record(sandbox, &format!("{BARE} -o bare"), "load ./one.so");
        sandbox.ok("inject -b -i bare -o perf.data");
        sandbox.prepare("rm -rf .debug");
        library(sandbox, "one", &format!("{ONE_ID} -DPADDED"));
        assert_eq!(runs(sandbox, ""), [UNKNOWN]);
        let warning = sandbox.run("report").stderr;
        assert!(warning.contains("as after patchelf or BOLT"), "{warning}");
    });
}

#[test]
fn a_debug_file_of_other_names_is_refused() {
    with_workload(|sandbox| {
        library(sandbox, "one", ONE_ID);
        library(sandbox, "two", ONE_ID);
        sandbox.prepare("strip -g one.so; objcopy --only-keep-debug two.so two.debug");
        sandbox.ok("buildid-cache -a two.debug");
        record(sandbox, "", "load ./one.so");
        assert_eq!(runs(sandbox, ""), ["one"]);
    });
}

#[test]
fn each_load_of_an_overwritten_plugin_has_its_own_names() {
    with_workload(|sandbox| {
        for id in [NO_ID, ONE_ID] {
            library(sandbox, "one", id);
            library(sandbox, "two", id);
            let load = "load ./plugin.so await";
            record(
                sandbox,
                "",
                &format!("cp one.so {load} cp two.so {load} cp one.so {load}"),
            );
            assert_eq!(runs(sandbox, ""), ["one", "two", "one"], "{id}");
        }
    });
}

#[test]
fn unseen_a_replaced_plugin_names_only_its_own_load() {
    with_workload(|sandbox| {
        library(sandbox, "one", "-Wl,--build-id");
        library(sandbox, "two", "-Wl,--build-id -DPADDED");
        let load = "load ./plugin.so await";
        record(sandbox, BARE, &format!("mv one.so {load} mv two.so {load}"));
        assert_eq!(runs(sandbox, ""), [UNKNOWN, "two"]);
    });
}

#[test]
fn a_perf_map_belongs_to_one_program() {
    with_workload(|sandbox| {
        let first = "generate write first run await exec generate await";
        for (second, name) in [
            ("write second", "second"),
            ("delete write second", "second"),
            ("append second", "second"),
            ("", UNKNOWN),
        ] {
            let map = record(sandbox, "", &format!("{first} {second} run say"));
            assert_eq!(runs(sandbox, ""), ["first", name], "{second}");
            fs::remove_file(map.trim()).unwrap();
            assert_eq!(runs(sandbox, ""), ["first", name], "{second}");
        }
    });
}

#[test]
fn unseen_a_perf_map_is_the_last_programs() {
    with_workload(|sandbox| {
        let steps = "generate write first run exec generate write second run say";
        let map = record(sandbox, BARE, steps);
        assert_eq!(runs(sandbox, ""), [UNKNOWN, "second"]);

        let piped = sandbox
            .command("script -i -")
            .stdin(piped_form(sandbox))
            .output()
            .unwrap();
        let warning = String::from_utf8(piped.stderr).unwrap();
        assert!(
            warning.contains("several programs had this pid"),
            "{warning}"
        );

        sandbox.prepare(&format!("touch -d '3 days ago' {}", map.trim()));
        assert_eq!(runs(sandbox, ""), [UNKNOWN, UNKNOWN]);
        let warning = sandbox.run("report").stderr;
        assert!(warning.contains("older than the program"), "{warning}");
        fs::remove_file(map.trim()).unwrap();
    });
}

fn piped_form(sandbox: &Sandbox) -> std::process::ChildStdout {
    let mut inject = sandbox.command("inject -i perf.data");
    let mut child = inject.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let output = child.stdout.take().unwrap();
    std::thread::spawn(move || child.wait());
    output
}

#[test]
fn a_jitdump_that_the_next_program_truncates_is_not_misread() {
    with_workload(|sandbox| {
        for flags in ["", BARE] {
            record(
                sandbox,
                flags,
                "generate dump first run await exec generate dump second run",
            );
            assert_eq!(runs(sandbox, ""), [UNKNOWN, "second"], "{flags}");
        }
    });
}

#[test]
fn ended_compilers_hold_no_descriptors() {
    with_workload(|sandbox| {
        let processors = std::thread::available_parallelism().unwrap().get();
        let limit = 40 + 2 * processors;
        let script = format!(
            "ulimit -n {limit} && exec \"$0\" {RECORD} ./namesakes children {} own",
            2 * limit
        );
        let ran = sandbox.shell(&script);
        assert!(
            ran.status == Some(0) && !ran.stderr.contains("ferf: warning"),
            "{ran:?}"
        );

        let script = sandbox.ok("script -F ip,sym");
        for name in [" mapped", " dumped"] {
            let count = script.lines().filter(|line| line.ends_with(name)).count();
            assert_eq!(count, 10 * limit, "{name}");
        }
        assert_eq!(runs(sandbox, ""), ["own"]);
    });
}

#[test]
fn an_archive_has_what_no_build_id_names() {
    with_workload(|sandbox| {
        library(sandbox, "one", NO_ID);
        library(sandbox, "two", &format!("{NO_ID} -gsplit-dwarf"));
        let split = "objcopy --only-keep-debug one.so one.debug
                     objcopy --strip-all --add-gnu-debuglink=one.debug one.so";
        sandbox.prepare(split);
        for flags in ["", BARE] {
            let map = record(
                sandbox,
                flags,
                "load ./one.so load ./two.so generate run say",
            );
            fs::write(map.trim(), "10000000 100 late\n").unwrap();
            let packed = sandbox.run(&format!("archive -o with{flags}.tar.zst --sources"));
            fs::remove_file(map.trim()).unwrap();
            assert!(packed.stderr.contains("source file"), "{packed:?}");
        }
        let packed = sandbox.run("archive -o without.tar.zst").stderr;
        assert!(packed.contains(".map is not in the archive"), "{packed}");

        sandbox.prepare("rm -rf one.* two.* *.dwo namesakes.c .debug");
        for input in ["-i with.tar.zst", "-i with-B.tar.zst"] {
            assert_eq!(runs(sandbox, input), ["one", "two", "late"], "{input}");
            check_code_is_found(sandbox, input, "one");
            check_code_is_found(sandbox, input, "two");
            let warnings = sandbox.run(&format!("report {input} -s srcline")).stderr;
            assert!(!warnings.contains("split debug file"), "{warnings}");
        }
        let listing = sandbox.ok("annotate --stdio -i without.tar.zst one");
        assert!(
            listing.contains("namesakes.c") && !listing.contains("the hot line"),
            "{listing}"
        );
        assert!(
            sandbox
                .fails(3, "archive --unpack with.tar.zst")
                .contains("open the archive with -i")
        );
    });
}
