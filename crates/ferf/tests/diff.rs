//! `ferf diff` on made-up recordings. Real ones, and perf's own answers, are in
//! crates/xtask/tests/system/diff.rs.

use perfdata::Compression;
use testkit::{Recording, Sandbox};

/// Each function is a BPF program, and each recording has them at other addresses.
fn recording(seed: u64, functions: &[(&str, usize)]) -> Recording {
    let mut recording = Recording::with_chains();
    recording.comm(7, 7, "app");
    for (&(name, samples), index) in functions.iter().zip(0..) {
        let address = 0xffff_ffff_c000_0000 + (seed << 20) + (index << 8);
        recording.ksymbol(address, 0x100, name);
        for _ in 0..samples {
            recording.sample(7, 7, &[address + 8], &[]);
        }
    }
    recording
}

/// Saved as `a`, `b` and so on.
fn recordings(all: &[&[(&str, usize)]]) -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    for ((functions, name), seed) in all.iter().zip(["a", "b", "c"]).zip(0..) {
        sandbox.write(
            name,
            recording(seed, functions).file_bytes(Compression::None),
        );
    }
    sandbox
}

fn rows(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    let text = sandbox.ok(&format!("diff -q -s sym {flags}"));
    text.lines()
        .map(|line| {
            line.split_whitespace()
                .filter(|word| *word != "[k]")
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect()
}

fn small() -> Sandbox {
    recordings(&[
        &[("keep", 5), ("grow", 4), ("gone", 1)],
        &[("keep", 5), ("grow", 12), ("fresh", 3)],
        &[("keep", 1)],
    ])
}

#[test]
fn the_layout_is_perfs() {
    let expected = "\
# Event 'cpu-clock'
#
# Baseline  Delta Abs  Symbol   
# ........  .........  .........
#
    50.00%    -25.00%  [k] keep
    40.00%    +20.00%  [k] grow
              +15.00%  [k] fresh
    10.00%             [k] gone
";
    assert_eq!(small().ok("diff -s sym a b"), expected);
}

#[test]
fn each_computation_has_its_figures_and_its_order() {
    let sandbox = small();
    let check = |flags, expected: &[&str]| assert_eq!(rows(&sandbox, flags), expected, "{flags}");
    check(
        "a b -c delta",
        &[
            "40.00% +20.00% grow",
            "+15.00% fresh",
            "50.00% -25.00% keep",
            "10.00% gone",
        ],
    );
    check(
        "a b -c ratio",
        &[
            "40.00% 3.000000 grow",
            "50.00% 1.000000 keep",
            "N/A fresh",
            "10.00% gone",
        ],
    );
    check(
        "a b -c wdiff:2,1 -b",
        &["40.00% 4000 grow", "50.00% -5000 keep"],
    );
    check(
        "a b -c ratio -p -F -S grow",
        &["40.00% 4000 3.000000 12000 / 4000 12000 grow"],
    );
    check(
        "a b -S grow,gone --percentage relative",
        &["80.00% +20.00% grow", "20.00% gone"],
    );
    check(
        "a b c -o 0 -S keep,grow",
        &["50.00% -25.00% +50.00% keep", "40.00% +20.00% grow"],
    );
    check(
        "a b --time 1.000002,1.000003:1.000008,1.000009",
        &["+100.00% grow", "100.00% keep"],
    );
}

#[test]
fn functions_are_matched_across_builds() {
    let sandbox = recordings(&[
        &[
            ("_ZN3app3run17h0123456789abcdefE", 1),
            ("_RNvCs1234_3app4step", 2),
            ("tick.isra.0", 3),
            ("bpf_prog_0123456789abcdef_f", 4),
        ],
        &[
            ("_ZN3app3run17hfedcba9876543210E", 1),
            ("_RNvCs9876_3app4step", 2),
            ("tick.isra.7", 3),
            ("bpf_prog_fedcba9876543210_f", 4),
        ],
    ]);
    let expected = [
        "40.00% +0.00% bpf_prog_f",
        "30.00% +0.00% tick",
        "20.00% +0.00% app::step",
        "10.00% +0.00% app::run",
    ];
    assert_eq!(rows(&sandbox, "a b"), expected);
    assert_eq!(rows(&sandbox, "a b -s dso,sym").len(), 4);
}

#[test]
fn one_function_getting_faster_makes_no_other_slower() {
    let sandbox = recordings(&[
        &[("fixed", 1000), ("same", 1000), ("rare", 3)],
        &[("fixed", 200), ("same", 1040), ("rare", 9)],
    ]);
    assert!(rows(&sandbox, "a b").contains(&"49.93% +33.34% same".to_owned()));
    let expected = [
        "49.93% 1000000 -39.94% 200000 -80.0% faster fixed",
        "49.93% 1000000 +2.00% 1040000 +4.0% noise same",
        "0.15% 3000 +0.30% 9000 +200.0% noise rare",
    ];
    assert_eq!(rows(&sandbox, "a b --absolute"), expected);
    sandbox.ok("diff a b --fail-above 0");
    assert!(
        sandbox
            .fails(1, "diff a b -S absent --fail-above 0")
            .contains("no sample passes the filters")
    );
    let said = sandbox.fails(4, "diff b a --fail-above 60");
    assert!(
        said.contains("fixed grew by 64.05%") && !said.contains("same"),
        "{said}"
    );
    sandbox.ok("diff b a --fail-above 65%");
    sandbox.ok("diff b a --fail-above 0 --noise 90");
}

#[test]
fn a_regression_that_is_spread_thin_shows_in_the_total() {
    let names: Vec<String> = (0..40).map(|index| format!("f{index}")).collect();
    let each = |samples| {
        names
            .iter()
            .map(|name| (name.as_str(), samples))
            .collect::<Vec<_>>()
    };
    assert!(
        recordings(&[&each(30), &each(45)])
            .fails(4, "diff a b --fail-above 10")
            .contains("the total grew by 50.00%")
    );
}

#[test]
fn an_empty_recording_does_not_pass_the_check() {
    let sandbox = recordings(&[&[("work", 100)], &[]]);
    assert!(sandbox.fails(0, "diff a b").contains("b has no samples"));
    assert!(
        sandbox
            .fails(1, "diff a b --fail-above 5")
            .contains("nothing to judge")
    );
}

#[test]
fn different_events_are_compared_with_a_warning() {
    let sandbox = small();
    let mut other = recording(1, &[("keep", 5)]);
    other.events[0].name = "cpu-clock:ppp".into();
    sandbox.write("b", other.file_bytes(Compression::None));
    assert!(!sandbox.fails(0, "diff a b").contains("different events"));
    (other.events[0].name, other.events[0].attr.config) = ("page-faults".into(), 2);
    sandbox.write("b", other.file_bytes(Compression::None));
    assert!(
        sandbox
            .fails(1, "diff a b --fail-above 5")
            .contains("cannot judge")
    );
    let ran = sandbox.run("diff -q a b");
    assert!(
        ran.stdout.contains("+50.00%")
            && ran
                .stderr
                .contains("different events: cpu-clock of a and page-faults of b"),
        "{ran:?}"
    );
}

#[test]
fn pictures_colour_only_what_changed() {
    let sandbox = recordings(&[
        &[("<b>", 500), ("same", 500)],
        &[("<b>", 1500), ("same", 500)],
    ]);
    let svg = sandbox.ok("diff a b --absolute --svg - --html page.html");
    assert!(
        svg.contains("&lt;b&gt; (1500 samples, 500 before, +100.00%)") && svg.ends_with("</svg>\n"),
        "{svg}"
    );
    assert!(svg.contains("same (500 samples, 500 before, +0.00%, within noise)"));
    assert!(
        sandbox
            .ok("diff a b --svg -")
            .contains("same (500 samples, 500 before, -25.00%)")
    );
    // The page switches between counts and shares itself, so the flag leaves it as it is.
    let page = std::fs::read_to_string(sandbox.root().join("page.html")).unwrap();
    assert!(page.contains(r#""baselineRuns":1"#));
    assert!(page == sandbox.ok("diff a b --html -"));
}

#[test]
fn wrong_usage_is_named() {
    let sandbox = small();
    for (flags, said) in [
        ("-c cycles", "cycles"),
        ("-c wdiff:1", "two whole"),
        ("-s time", "`time`"),
        ("-o 2", "--order"),
        ("--svg a", "a recording"),
    ] {
        assert!(
            sandbox
                .fails(2, &format!("diff a b {flags}"))
                .contains(said),
            "{flags}"
        );
    }
    assert!(sandbox.fails(1, "diff").contains("perf.data.old"));
}

/// Two runs of two JVMs, which share no function, and whose lambdas have new names each time.
#[test]
fn jit_code_is_paired_across_runs() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    std::fs::create_dir(sandbox.root().join("tmp")).unwrap();
    for (name, first_pid) in [("a", 100), ("b", 200)] {
        let mut recording = Recording::with_chains();
        for (pid, class, samples) in [(first_pid, "Server", 300), (first_pid + 1, "Client", 100)] {
            let lambda = format!("{class}$$Lambda${pid}/0x00007f{pid}0000a00.run()");
            sandbox.write(
                &format!("tmp/perf-{pid}.map"),
                format!("1000 10 {lambda}\n"),
            );
            recording.comm(pid, pid, "java");
            recording.mmap(pid, 0x1000, 0x1000, 0, "//anon");
            for _ in 0..samples {
                recording.sample(pid, pid, &[], &[0x1008]);
            }
        }
        sandbox.write(name, recording.file_bytes(Compression::None));
    }

    let expected = [
        "75.00% +0.00% [JIT] [.] Server$$Lambda.run()",
        "25.00% +0.00% [JIT] [.] Client$$Lambda.run()",
    ];
    assert_eq!(
        rows(&sandbox, "a b --symfs . -s dso,sym --fail-above 0"),
        expected
    );
    assert_eq!(rows(&sandbox, "a b --symfs . -d [JIT]").len(), 2);
    let svg = sandbox.ok("diff a b --symfs . --svg -");
    assert!(
        svg.contains("Server$$Lambda.run() (300 samples, 300 before"),
        "{svg}"
    );
}
