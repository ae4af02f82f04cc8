//! What particular processors and kernels demand.

use base::Endian;
use perfdata::{AttrFlags, SampleType};
use testkit::text::{assert_has, assert_lacks};
use testkit::{Ran, Recording, Sandbox};

use crate::{Bench, FERF};

#[test]
fn top_down_events_get_slots_as_their_leader() {
    let Some(bench) = Bench::new("sapphire-rapids") else {
        return;
    };
    let expected = [
        ("slots", "12000000000"),
        ("topdown-retiring", "3600000000"),
        ("topdown-be-bound", "4800000000"),
    ];
    for flags in [
        "-e topdown-retiring,topdown-be-bound",
        "-e topdown-retiring -e slots -e topdown-be-bound",
        "-e {topdown-retiring,topdown-be-bound}",
        "-e {topdown-retiring,slots,topdown-be-bound}",
    ] {
        bench.assert_counts(flags, &expected);
    }
    bench.ran("record -B -e {slots,cycles,topdown-retiring}:Su true");
    assert_has(
        &bench.fails(1, "record -e topdown-retiring true"),
        "cannot be sampled themselves",
    );

    let hybrid = Bench::new("alder-lake").unwrap();
    hybrid.machine.become_user();
    hybrid.assert_counts(
        "--no-scale -e topdown-retiring",
        &[
            ("cpu_atom/topdown-retiring/u", "1000000"),
            ("cpu_core/slots/u", "12000000000"),
            ("cpu_core/topdown-retiring/u", "3600000000"),
        ],
    );
}

#[test]
fn mem_loads_get_their_companion_where_it_exists() {
    for (name, events) in [
        ("sapphire-rapids", "mem-loads-aux:u\nmem-loads:uP\n"),
        ("skylake", "mem-loads:uP\n"),
    ] {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        bench.ran("record -B -d -e mem-loads:uP true");
        assert_eq!(bench.ok("evlist"), events);
    }
}

#[test]
fn amd_keeps_its_precision_and_says_what_ibs_cannot_do() {
    let Some(bench) = Bench::new("zen2") else {
        return;
    };
    bench.ran("record -B -a true");
    let calls = bench.samplers();
    assert_eq!(calls.len(), 2);
    assert!(
        calls
            .iter()
            .all(|it| it.pmu.as_deref() == Some("ibs_op") && it.attr.precise_ip == 2)
    );
    assert_has(&bench.fails(1, "record -e cycles:upp true"), "through IBS");

    bench.machine.become_user();
    assert_has(
        &bench.fails(1, "record -e ibs_op// true"),
        "perf_event_paranoid is 2",
    );
}

#[test]
fn apple_counts_the_kernel_without_guests() {
    let Some(bench) = Bench::new("apple-m1") else {
        return;
    };
    assert_lacks(&bench.ran("record -B -e cycles:k true").stderr, "cpu-clock");
    assert_eq!(bench.samplers().len(), 2);
    bench.assert_counts(
        "--hybrid-merge -e cycles:G",
        &[("cycles:G", "<not supported>")],
    );
}

#[test]
fn an_old_kernel_is_asked_only_for_what_it_knows() {
    let Some(bench) = Bench::new("linux-4.18") else {
        return;
    };
    bench.ran("record -B -a --buildid-mmap -W true");
    assert_has(
        &bench.fails(1, "record --all-cgroups true"),
        "needs Linux 5.7",
    );
    bench.machine.become_user();
    assert_has(&bench.fails(1, "stat -a true"), "CAP_SYS_ADMIN");
}

#[test]
fn debians_level_3_wants_more_than_cap_perfmon() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    bench
        .machine
        .set("proc/sys/kernel/perf_event_paranoid", "3");
    bench.machine.set("capabilities", "PERFMON");
    let doctor = bench.ok("doctor --kallsyms /dev/null");
    for said in [
        bench.fails(1, "stat true"),
        bench.fails(1, "record true"),
        doctor,
    ] {
        assert_has(&said, "CAP_SYS_ADMIN");
        assert_lacks(&said, "CAP_PERFMON");
    }
}

#[test]
fn samples_that_skid_into_the_kernel_are_explained() {
    let mut event = testkit::recording::event("cycles:u", 1, SampleType::CALLCHAIN);
    event.attr.flags |= AttrFlags::EXCLUDE_KERNEL;
    let mut recording = Recording::new(Endian::NATIVE, vec![event]);
    recording.comm(7, 7, "work");
    recording.sample(7, 7, &[0xffff_ffff_8100_0100], &[]);
    let sandbox = Sandbox::new(FERF);
    recording.save(sandbox.root());
    let said = sandbox.run("report --stdio --symfs .").stderr;
    assert_has(&said, "skidded");
    assert_lacks(&said, "kptr_restrict");
}

#[test]
fn chosen_cpus_narrow_a_pmus_mask() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    let name = "cstate_core/c6-residency/";
    bench.assert_counts(&format!("-a -e {name}"), &[(name, "2000000")]);
    bench.assert_counts(&format!("-C 1 -e {name}"), &[(name, "1000000")]);
    let said = bench.ran("stat -C 1 -e power/energy-pkg/ true").stderr;
    assert_has(&said, "is read through CPU 0");
}

#[test]
fn a_snapshot_event_is_no_difference() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    let line = "stat -x; -C 0 -I 10 --interval-count 2 -e llc_occupancy,cycles";
    let said = bench.ran(line).stderr;
    assert_eq!(said.matches(";1000000;;llc_occupancy").count(), 2, "{said}");
    assert_eq!(said.matches(";2000000000;;cycles").count(), 2, "{said}");
}

#[test]
fn pmus_are_found_by_their_unusual_names() {
    let Some(bench) = Bench::new("neoverse-n1") else {
        return;
    };
    bench.counts("-a -e smmuv3_pmcg/transaction/");
    let calls = bench.machine.calls();
    let pmus: Vec<&str> = calls.iter().filter_map(|it| it.pmu.as_deref()).collect();
    assert_eq!(pmus, ["smmuv3_pmcg_ff88840", "smmuv3_pmcg_ff888c0"]);

    let s390 = Bench::new("s390").unwrap();
    assert_has(&s390.ok("list pmu"), "CPU_CYCLES OR cpum_cf/CPU_CYCLES/");
    assert_has(
        &s390.fails(1, "record -e instructions true"),
        "cannot sample instructions",
    );
    assert_has(
        &s390.fails(2, "stat -e cpum/CPU_CYCLES/ true"),
        "there is no PMU",
    );
}

#[test]
fn repeated_runs_keep_the_users_limit_on_open_files() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    let script =
        format!("ulimit -Sn 200; {FERF} stat -r 3 -e cs --post 'ulimit -n' sh -c 'ulimit -n'");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &script]).env("HOME", bench.root());
    assert_eq!(Ran::of(&mut shell).stdout, "200\n".repeat(6));
}

#[test]
fn sysfs_path_works_without_the_simulator() {
    let Some(bench) = Bench::new("zen4") else {
        return;
    };
    let mut list = bench.command("list pmu");
    assert_has(
        &Ran::of(list.env_remove("FERF_MACHINE")).stdout,
        "power/energy-pkg/",
    );
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn the_self_test_tells_right_counters_from_wrong_ones() {
    let Some(bench) = Bench::new("alder-lake") else {
        return;
    };
    bench.machine.become_user();
    for pmu in ["cpu_core", "cpu_atom"] {
        bench
            .machine
            .set(&format!("sys/devices/{pmu}/simulated/share"), "100");
        bench.machine.set_count(pmu, "instructions", 200_000_300);
        bench.machine.set_count(pmu, "branches", 100_000_050);
        bench.machine.set_count(pmu, "branch-misses", 9);
        bench.machine.set_count(pmu, "cycles", 100_001_000);
    }
    // The identity is the machine's own, unless the variable overrides it.
    let ran = Ran::of(bench.command("doctor --self-test").env_remove("PERF_CPUID"));
    assert_has(&ran.stdout, "GenuineIntel-6-97-2");
    assert_eq!(
        (ran.status, ran.stdout.matches("  ok ").count()),
        (Some(0), 10),
        "{ran:?}"
    );

    bench
        .machine
        .set_count("cpu_atom", "instructions", 400_000_000);
    let ran = Ran::of(
        bench
            .command("doctor --self-test --json")
            .env("PERF_CPUID", "Other-1"),
    );
    let report: serde_json::Value = ran.stdout.parse().unwrap();
    let checks = report["checks"].as_array().unwrap().iter();
    let wrong: Vec<_> = checks
        .filter(|it| it["verdict"] == "wrong")
        .map(|it| &it["event"])
        .collect();
    assert_eq!(wrong, ["cpu_atom/instructions/u"]);
    assert_eq!((ran.status, &report["cpu"]), (Some(1), &"Other-1".into()));
}

#[test]
fn a_folder_that_is_no_machine_is_refused() {
    let sandbox = Sandbox::new(FERF);
    let ran = Ran::of(sandbox.command("list").env("FERF_MACHINE", "."));
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.stderr, "unset FERF_MACHINE");
}
