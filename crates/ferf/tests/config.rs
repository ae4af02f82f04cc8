//! `~/.perfconfig`, `ferf config`, and the top of the command line.

use testkit::text::{lines, single_spaced};
use testkit::{Recording, Sandbox};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let mut recording = Recording::with_chains();
    recording.comm(7, 7, "often").comm(8, 8, "seldom");
    for pid in [7, 7, 7, 8] {
        recording.sample(pid, pid, &[], &[0x1000, 0x2000]);
    }
    recording.save(sandbox.root());
    sandbox
}

#[test]
fn settings_are_written_read_and_listed() {
    let sandbox = sandbox();
    let file = sandbox.write(".perfconfig", "# mine\n[colors]\n\ttop = red, default\n");
    sandbox.ok("config tui.report=off Report.Children=no");
    assert_eq!(sandbox.ok("config report.children"), "report.children=no\n");
    assert_eq!(
        sandbox.ok("config --user -l"),
        "colors.top=red, default\ntui.report=off\nreport.children=no\n"
    );
    assert!(
        std::fs::read_to_string(file)
            .unwrap()
            .starts_with("# mine\n")
    );
    assert!(
        sandbox
            .fails(2, "config report.children=perhaps")
            .contains("neither on nor off")
    );
    assert!(sandbox.fails(2, "config children").contains("SECTION.NAME"));
}

fn tidy_lines(sandbox: &Sandbox, line: &str) -> Vec<String> {
    lines(&sandbox.ok(line))
}

#[test]
fn a_report_follows_the_file_unless_a_flag_says_otherwise() {
    let sandbox = sandbox();
    let settings = "[report]\nchildren = false\npercent-limit = 30\nsort_order = comm\n\
                    [call-graph]\nprint-type = folded\n";
    sandbox.write(".perfconfig", settings);
    assert_eq!(
        tidy_lines(&sandbox, "report -q"),
        ["75.00% often", "75.00% 0x1000;0x2000"]
    );
    let overridden = tidy_lines(&sandbox, "report -q --children --percent-limit 0 -g none");
    assert_eq!(overridden, ["75.00% 75.00% often", "25.00% 25.00% seldom"]);
}

#[test]
fn a_bad_line_is_named_and_passed_over() {
    let sandbox = sandbox();
    sandbox.write(
        ".perfconfig",
        "[call-graph]\norder = sideways\n[report]\nsort_order = pid\n",
    );
    let ran = sandbox.run("report");
    assert!(
        ran.stderr.contains("line 2 of") && ran.stderr.contains("none of caller, callee"),
        "{}",
        ran.stderr
    );
    assert!(ran.stdout.contains("Pid:Command"));
}

#[test]
fn what_ferf_lacks_is_refused_by_name() {
    let sandbox = sandbox();
    for (line, name) in [
        ("kmem record", "`kmem`"),
        ("--paginate report", "--paginate"),
        ("top --sym-annotate main", "--sym-annotate"),
        ("kvm stat live -d 1", "`kvm stat live`"),
    ] {
        assert!(sandbox.fails(2, line).contains(name), "{line}");
    }
    assert_eq!(sandbox.ok("--no-pager evlist"), sandbox.ok("evlist"));
    assert!(
        sandbox
            .ok("--list-cmds")
            .split_whitespace()
            .any(|name| name == "top")
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let marked = "\u{feff}[report]\r\n\tchildren = false\r\n";
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = b"# r\xe9glages\n[report]\n\tchildren = false\n";
    for saved in [marked.as_bytes(), &utf16, latin1] {
        sandbox.write(".perfconfig", saved);
        let ran = sandbox.run("config report.children");
        assert_eq!(ran.stdout + &ran.stderr, "report.children=false\n");
    }

    sandbox.ok("config report.children=true");
    let changed = std::fs::read(sandbox.root().join(".perfconfig")).unwrap();
    assert_eq!(changed, b"# r\xe9glages\n[report]\n\tchildren = true\n");
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let mut recording = testkit::Recording::with_chains();
    for (pid, name) in [(1, &b"app"[..]), (2, b"caf\xe9"), (3, b"other")] {
        recording
            .comm(pid, pid, name)
            .sample(pid, pid, &[], &[0x1000]);
    }
    recording.save(sandbox.root());

    let utf16 = "\u{feff}app\r\n".encode_utf16().flat_map(u16::to_be_bytes);
    for (saved, expected) in [
        (utf16.collect(), "1"),
        (b"\xef\xbb\xbfapp".to_vec(), "1"),
        (b"caf\xe9\r\napp\r\n".to_vec(), "1 2"),
    ] {
        sandbox.write("list", saved);
        let pids = sandbox.ok("script -F pid --comms file://list");
        assert_eq!(single_spaced(&pids), expected);
    }
}
