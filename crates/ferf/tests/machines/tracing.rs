//! The events that record hardware trace. The system tests decode what they write.

use perfdata::EventAttr;
use testkit::text::assert_has;

use crate::Bench;

impl Bench {
    /// The attribute that the PMU was given.
    #[track_caller]
    fn traced(&self, pmu: &str, flags: &str) -> EventAttr {
        self.machine.calls();
        self.ran(&format!("record -B --no-bpf-event {flags} true"));
        let calls = self.samplers();
        calls
            .into_iter()
            .find(|it| it.pmu.as_deref() == Some(pmu))
            .unwrap()
            .attr
    }
}

#[test]
fn list_shows_the_pmus_that_are_events_themselves() {
    for (machine, events) in [
        ("skylake", &["intel_pt//"][..]),
        ("neoverse-n1", &["arm_spe_0//", "cs_etm//"]),
        ("zen4", &["ibs_fetch//", "ibs_op//"]),
    ] {
        let Some(bench) = Bench::new(machine) else {
            return;
        };
        let listed = bench.ok("list --raw-dump pmu");
        let mut found: Vec<&str> = listed.split_whitespace().collect();
        found.retain(|name| name.ends_with("//"));
        assert_eq!(found, events);
        for event in events {
            bench.ran(&format!("stat -e {event} true"));
        }
    }
}

#[test]
fn intel_pt_has_perfs_defaults_and_checks_its_terms() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    assert_eq!(
        bench.traced("intel_pt", "-e intel_pt//u").config,
        0x300_e601
    );
    assert_eq!(
        bench
            .traced("intel_pt", "-e intel_pt/cyc,mtc=0,psb_period=0/u")
            .config,
        0xe403
    );
    assert_has(
        &bench.fails(2, "record -e intel_pt/ptw/ true"),
        "lacks `ptw`",
    );
    assert_has(
        &bench.fails(2, "record -e intel_pt/mtc_period=4/ true"),
        "it has 0, 3, 6, 9",
    );
    assert_has(&bench.fails(2, "record -e cs_etm// true"), "CoreSight");
    assert_has(&bench.fails(2, "record -S true"), "hardware trace");

    assert_has(
        &bench.fails(2, "record -e intel_pt// --overwrite true"),
        "-S keeps",
    );

    bench.machine.become_user();
    assert_has(&bench.ran("record -B -e intel_pt// true").stderr, "kernel");
}

#[test]
fn coresight_takes_a_sink_by_its_name() {
    const TIMESTAMPS_AND_CONTEXT_IDS: u64 = 1 << 28 | 1 << 14;
    let Some(bench) = Bench::new("neoverse-n1") else {
        return;
    };
    let attr = bench.traced("cs_etm", "-e cs_etm/@tmc_etr0/u");
    assert_eq!(
        (attr.config, attr.config2),
        (TIMESTAMPS_AND_CONTEXT_IDS, 0xb1e4_a6f3)
    );
    assert_eq!(
        bench
            .traced("cs_etm", "-e cs_etm/cycacc/u --per-thread")
            .config,
        1 << 12
    );
    assert_has(
        &bench.fails(2, "record -e cs_etm/@tmc_etr1/ true"),
        "tmc_etr0",
    );
}

#[test]
fn spe_takes_a_period_and_its_filters() {
    let Some(bench) = Bench::new("neoverse-v2") else {
        return;
    };
    let attr = bench.traced("arm_spe_0", "-e arm_spe//");
    assert_eq!((attr.config, attr.sample_period), (1, 1024));
    let attr = bench.traced(
        "arm_spe_0",
        "-e arm_spe/load_filter=1,min_latency=50/ -c 4096",
    );
    assert_eq!(
        (attr.config, attr.config2, attr.sample_period),
        (1 << 33 | 1, 50, 4096)
    );
    assert_has(
        &bench.fails(2, "record -e arm_spe// -F 99 true"),
        "no frequency",
    );
}

#[test]
fn a_filter_names_a_function_and_the_kernel_gets_its_place_in_the_file() {
    for (name, pmu) in [("skylake", "intel_pt"), ("neoverse-n1", "cs_etm")] {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        let record = |filter: &str| {
            let mut command = bench.command(&format!("record -B -e {pmu}//u --filter"));
            testkit::Ran::of(command.args([filter, "./work"]))
        };
        assert_eq!(record("filter on_cpu1 @ work").status, Some(0));

        let work = bench.root().join("work").canonicalize().unwrap();
        let elf = objfile::elf::Elf::parse(std::fs::read(&work).unwrap().into()).unwrap();
        let symbols = elf.symbol_table().unwrap();
        let function = symbols.iter().find(|it| it.name == b"on_cpu1").unwrap();
        let offset = elf.offset_of(base::LinkAddress(function.start)).unwrap().0;
        let given = bench
            .machine
            .root()
            .join(format!("sys/devices/{pmu}/simulated/filter"));
        assert_eq!(
            std::fs::read_to_string(given).unwrap(),
            format!("filter {offset:#x}/{:#x}@{}", function.size, work.display())
        );
        assert_has(
            &record("filter absent @ work").stderr,
            "no function `absent`",
        );
    }
}

#[test]
fn rings_of_trace_shrink_to_what_may_be_locked() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    bench
        .machine
        .set("sys/devices/intel_pt/simulated/lockable_bytes", "1048576");
    let said = bench.ran("record -B -e intel_pt//u -m ,16M true").stderr;
    assert_has(&said, "1024 KiB instead of 16384");
}
