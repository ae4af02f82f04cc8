//! One event on several core types.

use testkit::text::{assert_has, assert_lacks};

use crate::Bench;

#[test]
fn pictures_and_diff_show_all_core_types_unless_asked_apart() {
    let Some(bench) = Bench::new("alder-lake") else {
        return;
    };
    bench.machine.become_user();
    bench.ran("record -g ./work");
    let shown = |line: &str| {
        let text = bench.ok(line);
        [text.contains("on_cpu0"), text.contains("on_cpu1")]
    };
    for format in ["folded", "svg", "speedscope", "json"] {
        assert_eq!(shown(&format!("export --format {format}")), [true, true]);
        assert_eq!(
            shown(&format!("export --format {format} -e cycles")),
            [true, true]
        );
    }
    assert_eq!(
        shown("export --format folded -e cpu_core/cycles/"),
        [true, false]
    );
    assert_eq!(
        shown("export --format folded --per-core-type"),
        [false, true]
    );
    assert_has(&bench.ok("export --format json"), "cpu_atom/cycles/");

    let titles = |line: &str| bench.ok(line).matches("vent '").count();
    assert_eq!(titles("report --stdio"), 2);
    assert_eq!(titles("report --stdio --hybrid-merge"), 1);
    assert_eq!(titles("diff perf.data perf.data --per-core-type"), 2);
    assert_eq!(titles("diff perf.data perf.data"), 1);
    assert_eq!(shown("diff perf.data perf.data"), [true, true]);

    // A recording from a machine with one core type has the same event.
    let other = Bench::new("skylake").unwrap();
    other.machine.become_user();
    other.ran(&format!(
        "record -g -o {}/other.data ./work",
        bench.root().display()
    ));
    assert_lacks(
        &bench.ran("diff perf.data other.data").stderr,
        "different events",
    );
}

#[test]
fn stat_scales_as_perf_does_and_gives_true_totals() {
    let Some(bench) = Bench::new("alder-lake") else {
        return;
    };
    let apart = [
        ("cpu_atom/cycles/", "2000000000"),
        ("cpu_core/cycles/", "2666666667"),
    ];
    bench.assert_counts("-e cycles", &apart);
    assert_has(&bench.ran("stat -e cycles true").stderr, "--hybrid-merge");
    bench.assert_counts("-e cycles --hybrid-merge", &[("cycles", "2500000000")]);
    bench.assert_counts("-e cycles --hybrid-merge -a", &[("cycles", "2500000000")]);
    bench.assert_counts("-e cycles --cputype atom", &apart[..1]);
    assert_has(
        &bench.fails(2, "stat --cputype big true"),
        "cpu_atom, cpu_core",
    );
}

#[test]
fn a_core_type_that_never_ran_is_no_shortage_of_counters() {
    let Some(bench) = Bench::new("alder-lake") else {
        return;
    };
    bench
        .machine
        .set("sys/devices/cpu_atom/simulated/share", "0");
    bench
        .machine
        .set("sys/devices/cpu_core/simulated/share", "100");
    let said = bench.ran("stat -e cycles true").stderr;
    assert_has(&said, "<not counted>");
    assert_lacks(&said, "note:");

    // The watchdog holds the counter that this group would need.
    let group = "{cpu_core/r1/,cpu_core/r2/,cpu_core/cycles/}";
    bench
        .machine
        .set("sys/devices/cpu_core/simulated/counters", "2");
    let said = bench
        .ran(&format!("stat -e {group},instructions true"))
        .stderr;
    assert_has(&said, "nmi_watchdog=0");
}

#[test]
fn big_little_works_under_each_kind_of_kernel() {
    let Some(bench) = Bench::new("big-little") else {
        return;
    };
    bench.machine.set_count("armv8_cortex_a53", "r4", 100);
    bench.machine.set_count("armv8_cortex_a72", "r4", 20);
    for release in ["5.10.0", "6.1.0", "6.12.0"] {
        bench.machine.set("proc/sys/kernel/osrelease", release);
        bench.assert_counts(
            "--hybrid-merge -e cycles,L1-dcache-loads",
            &[("cycles", "2500000000"), ("L1-dcache-loads", "120")],
        );
        // Only one of the two counts branches, so there is no total.
        bench.assert_counts(
            "--hybrid-merge --no-scale -e branches",
            &[
                ("armv8_cortex_a53/branches/", "500000000"),
                ("armv8_cortex_a72/branches/", "<not supported>"),
            ],
        );
        bench.ran("record -B -e cycles:u ./work");
        let calls = bench.samplers();
        let places: Vec<_> = calls.iter().map(|it| (it.cpu, it.pmu.as_deref())).collect();
        assert_eq!(
            places,
            [
                (Some(0), Some("armv8_cortex_a53")),
                (Some(1), Some("armv8_cortex_a72"))
            ]
        );
    }
}
