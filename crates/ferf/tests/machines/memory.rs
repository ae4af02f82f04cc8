//! The events that `mem record` and `c2c record` choose.

use perfdata::{AttrFlags, SampleType};
use testkit::text::{assert_has, assert_lacks};

use crate::Bench;

impl Bench {
    /// The names of the events that hardware sampled.
    #[track_caller]
    fn memory_events(&self, line: &str) -> Vec<String> {
        self.machine.calls();
        self.ran(&format!("{line} -B --no-bpf-event true"));
        let names = self.ok("evlist");
        names
            .lines()
            .filter(|it| !it.starts_with("dummy"))
            .map(str::to_owned)
            .collect()
    }
}

#[test]
fn each_processor_gets_its_own_events() {
    const LOADS: &str = "cpu/mem-loads,ldlat=30/P";
    const STORES: &str = "cpu/mem-stores/P";
    const SPE: &str =
        "arm_spe_0/ts_enable=1,pa_enable=1,load_filter=1,store_filter=1,min_latency=30/";
    let hybrid = [
        "cpu_atom/mem-loads,ldlat=30/P",
        "cpu_atom/mem-stores/P",
        "cpu_core/mem-loads-aux/",
        "cpu_core/mem-loads,ldlat=30/P",
        "cpu_core/mem-stores/P",
    ];
    let machines: [(&str, &[&str]); 8] = [
        ("skylake", &[LOADS, STORES]),
        ("linux-4.18", &[LOADS, STORES]),
        ("sapphire-rapids", &["mem-loads-aux", LOADS, STORES]),
        ("alder-lake", &hybrid),
        ("zen4", &["ibs_op//"]),
        ("power9", &["cpu/mem-loads/", "cpu/mem-stores/"]),
        ("neoverse-n1", &[SPE]),
        ("neoverse-v2", &[SPE]),
    ];
    for (name, events) in machines {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        for command in ["mem record", "c2c record"] {
            assert_eq!(bench.memory_events(command), events, "{name}");
            for call in bench.samplers() {
                let fields = call.attr.sample_type;
                assert!(fields.contains(SampleType::ADDR | SampleType::DATA_SRC | SampleType::CPU));
                assert!(fields.intersects(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT));
            }
        }
    }
}

#[test]
fn flags_narrow_the_events() {
    let Some(bench) = Bench::new("skylake") else {
        return;
    };
    assert_eq!(
        bench.memory_events("mem record -t load --ldlat 64 -U"),
        ["cpu/mem-loads,ldlat=64/P"]
    );
    let attr = &bench.samplers()[0].attr;
    assert_eq!((attr.config, attr.config1, attr.precise_ip), (0x1cd, 64, 3));
    assert!(attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));

    assert_eq!(
        bench.memory_events("mem -t store -p record"),
        ["cpu/mem-stores/P"]
    );
    assert!(
        bench.samplers()[0]
            .attr
            .sample_type
            .contains(SampleType::PHYS_ADDR)
    );
    assert_eq!(
        bench.memory_events("c2c record -l 9 -e ldlat-loads -k -- -gc 5000"),
        ["cpu/mem-loads,ldlat=9/P"]
    );
    let attr = &bench.samplers()[0].attr;
    assert!(attr.flags.contains(AttrFlags::EXCLUDE_USER) && attr.sample_period == 5000);
    assert_eq!(
        bench.ok("mem record -e list"),
        "ldlat-loads  : available\nldlat-stores : available\n"
    );
}

#[test]
fn a_user_does_without_physical_addresses() {
    for name in ["sapphire-rapids", "alder-lake", "neoverse-n1"] {
        let Some(bench) = Bench::new(name) else {
            return;
        };
        assert_lacks(&bench.ran("c2c record -B true").stderr, "physical");
        bench.machine.become_user();
        assert_has(
            &bench.ran("c2c record -B true").stderr,
            "physical addresses are left out",
        );
    }
}

#[test]
fn what_the_hardware_cannot_do_is_said() {
    let Some(zen) = Bench::new("zen2") else {
        return;
    };
    assert_has(&zen.fails(1, "mem record true"), "-a");
    assert_has(&zen.ran("mem record -B -a true").stderr, "before Linux 6.1");
    assert_has(
        &zen.fails(1, "mem record -a --ldlat 128 true"),
        "before Zen 5",
    );
    assert_has(&zen.fails(1, "c2c record -a -u true"), "before Linux 6.14");

    assert_has(
        &Bench::new("apple-m1").unwrap().fails(1, "mem record true"),
        "SPE",
    );
    let guest = Bench::new("skylake").unwrap();
    guest.machine.set("sys/devices/cpu/caps/max_precise", "0");
    assert_has(&guest.fails(1, "c2c record true"), "virtual machines hide");
}
