//! The commands with which scripts find out what a perf can do.

use testkit::Sandbox;

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf"))
}

#[test]
fn features_are_reported_truthfully() {
    let sandbox = sandbox();
    assert!(
        sandbox
            .ok("check feature zstd,HAVE_DWARF_SUPPORT")
            .contains("zstd: [ on  ]")
    );
    assert_eq!(sandbox.fails(1, "check feature -q zstd,libpython"), "");
    assert!(
        sandbox
            .fails(1, "check feature telepathy")
            .contains("no feature `telepathy`")
    );
}

#[test]
fn the_workloads_run_and_their_functions_are_listed() {
    let sandbox = sandbox();
    for workload in sandbox.ok("test --list-workloads").lines() {
        let size = if workload == "brstack" {
            "1000"
        } else {
            "0.01"
        };
        assert_eq!(sandbox.ok(&format!("test -w {workload} {size}")), "");
    }
    assert!(sandbox.fails(2, "test -w noploop soon").contains("seconds"));
    let listing = sandbox.ok("test -vv -F Symbols");
    assert!(listing.contains(" noploop\n") && listing.contains(" test_loop\n"));
}
