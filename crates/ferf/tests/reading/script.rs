//! `script` and `data convert`, which print each sample.

use testkit::Recording;

use super::{check, sandbox, ten_samples};

#[test]
fn script_layouts() {
    let sandbox = sandbox(&ten_samples());
    let expected = "helper    11     4.000000:       1000 cpu-clock: \n\
        \t        ffff300c leaf+0xc (leaf)\n\
        \t        ffff1004 main+0x4 (main)\n\n";
    assert_eq!(sandbox.ok("script --time 4,4.5"), expected);
    check(
        &sandbox,
        "script -G -S main -F +pid -F -period,-dso --ns",
        "          helper    10/11        5.000000000: cpu-clock:          ffff1004 main+0x4",
    );
    check(
        &sandbox,
        "script -F tid,ip,sym --max-stack 1 -c helper",
        "   11\n\t        ffff300c leaf\n   11\n\t        ffff1004 main",
    );
    check(
        &sandbox,
        "script -F time --tid 11 --reltime",
        "    0.000000:\n    1.000000:",
    );
    let tasks = "
             app PERF_RECORD_COMM: app:10/10
             app PERF_RECORD_FORK(10:11):(10:10)
          helper PERF_RECORD_COMM: helper:10/11";
    check(
        &sandbox,
        "script -F comm --show-task-events --pid 99",
        tasks,
    );
    assert!(sandbox.fails(1, "script -F cpu").contains("have no `cpu`"));
    assert!(
        sandbox
            .fails(2, "script -F smy")
            .contains("did you mean `sym`")
    );
}

#[test]
fn a_return_address_at_the_end_of_a_function_is_still_its_callers() {
    let mut recording = Recording::with_chains();
    recording
        .comm(10, 10, "app")
        .mmap(10, 0x1000, 0x1000, 0, "//anon");
    // The last instruction of `dies` calls a function that does not return.
    recording.sample(10, 10, &[], &[0x1020, 0x1010]);
    let sandbox = sandbox(&recording);
    std::fs::create_dir(sandbox.root().join("tmp")).unwrap();
    sandbox.write(
        "tmp/perf-10.map",
        "1000 10 dies\n1010 10 bystander\n1020 10 abort\n",
    );
    check(
        &sandbox,
        "script -F ip,sym --symfs .",
        "\t            1020 abort\n\t            1010 dies",
    );
}

#[test]
fn the_one_script_of_perf_that_ferf_has() {
    let sandbox = sandbox(&ten_samples());
    let page = sandbox.ok("export --format html");
    for (line, file) in [
        ("script report flamegraph", "flamegraph.html"),
        ("script report flamegraph -i perf.data -- -o other", "other"),
    ] {
        sandbox.ok(line);
        assert!(std::fs::read_to_string(sandbox.root().join(file)).unwrap() == page);
    }
    assert!(
        sandbox
            .fails(2, "script report syscall-counts")
            .contains("ferf export")
    );
    assert!(
        sandbox
            .fails(2, "script -s x.py")
            .contains("perf's --script (-s)")
    );
}

#[test]
fn a_recording_converts_to_perfs_json() {
    let sandbox = sandbox(&ten_samples());
    sandbox.ok("data convert --to-json out.json");
    assert!(
        sandbox
            .fails(1, "data convert --to-json out.json")
            .contains("--force")
    );
    for (flags, count) in [("", 10), ("--time 4,", 2), ("--time 9,", 0)] {
        let text = sandbox.ok(&format!("data convert --to-json - {flags}"));
        let document: serde_json::Value = serde_json::from_str(&text).unwrap();
        let samples = document["samples"].as_array().unwrap();
        assert_eq!(samples.len(), count, "{flags}");
        if let [.., sample, _] = &samples[..] {
            assert_eq!(sample["comm"], "helper");
            assert_eq!(sample["callchain"][0]["ip"], "0xffff300c");
            assert_eq!(sample["callchain"][1]["symbol"], "main");
        }
    }
}
