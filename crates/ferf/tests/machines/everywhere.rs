//! The everyday commands, on every machine, as root and as a user.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use perfdata::{AttrFlags, SampleType};
use testkit::Machine;
use testkit::text::{assert_has, assert_lacks};

use crate::Bench;

/// What a machine's hardware does with the default event.
struct Expected {
    name: &'static str,
    /// The PMUs that count, which `doctor` names.
    counters: &'static [&'static str],
    /// The PMUs that sample and their precision, for root and for a user.
    as_root: (&'static [&'static str], u8),
    as_user: (&'static [&'static str], u8),
}

const fn plain(name: &'static str, pmus: &'static [&'static str], precision: u8) -> Expected {
    Expected {
        name,
        counters: pmus,
        as_root: (pmus, precision),
        as_user: (pmus, precision),
    }
}

const MACHINES: [Expected; 12] = [
    plain("alder-lake", &["cpu_atom", "cpu_core"], 3),
    plain(
        "apple-m1",
        &["apple_firestorm_pmu", "apple_icestorm_pmu"],
        3,
    ),
    plain("big-little", &["armv8_cortex_a53", "armv8_cortex_a72"], 3),
    plain("linux-4.18", &["cpu"], 3),
    plain("neoverse-n1", &["armv8_pmuv3_0"], 3),
    plain("neoverse-v2", &["armv8_pmuv3_0"], 3),
    plain("power9", &["cpu"], 3),
    Expected {
        counters: &["cpum_cf"],
        ..plain("s390", &["cpum_sf"], 3)
    },
    plain("sapphire-rapids", &["cpu"], 3),
    plain("skylake", &["cpu"], 3),
    // Its kernel's IBS does not follow a task.
    plain("zen2", &["cpu"], 0),
    // IBS cannot leave the kernel out.
    Expected {
        as_root: (&["ibs_op"], 2),
        ..plain("zen4", &["cpu"], 0)
    },
];

fn on_every_machine(test: impl Fn(&Bench, &Expected, bool)) {
    assert_eq!(Machine::names(), MACHINES.map(|machine| machine.name));
    for expected in &MACHINES {
        let Some(bench) = Bench::new(expected.name) else {
            return;
        };
        println!("{} as root", expected.name);
        test(&bench, expected, true);
        println!("{} as a user", expected.name);
        bench.machine.become_user();
        test(&bench, expected, false);
    }
}

#[track_caller]
fn assert_sampled_by(bench: &Bench, (pmus, precision): (&[&str], u8), is_root: bool) {
    let calls = bench.samplers();
    let mut used: Vec<&str> = calls.iter().filter_map(|it| it.pmu.as_deref()).collect();
    used.sort();
    used.dedup();
    assert_eq!(used, pmus);
    for call in &calls {
        assert_eq!(call.attr.precise_ip, precision);
        assert_eq!(
            call.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
            !is_root
        );
    }
}

impl Expected {
    fn samplers(&self, is_root: bool) -> (&[&str], u8) {
        if is_root { self.as_root } else { self.as_user }
    }
}

/// Reading the real kernel's symbols for root is slow, and is tested elsewhere.
const QUICKLY: &str = "-B --no-bpf-event";

#[test]
fn record_samples_every_core_as_precisely_as_it_can() {
    on_every_machine(|bench, expected, is_root| {
        let ran = bench.ran(&format!("record {QUICKLY} ./work"));
        assert_lacks(&ran.stderr, "cpu-clock");
        assert_sampled_by(bench, expected.samplers(is_root), is_root);
        let report = bench.ok("script -F ip,sym --kallsyms /dev/null");
        assert_has(&report, "on_cpu0");
        assert_has(&report, "on_cpu1");
    });
}

#[test]
fn record_takes_call_chains() {
    on_every_machine(|bench, expected, is_root| {
        let ran = bench.ran(&format!("record {QUICKLY} -g ./work"));
        if expected.name == "s390" {
            assert_has(
                &ran.stderr,
                "can sample cycles with call chains, so cpu-clock",
            );
        } else {
            assert_lacks(&ran.stderr, "cpu-clock");
            assert_sampled_by(bench, expected.samplers(is_root), is_root);
        }
        let opened = perfdata::Reader::open(&bench.root().join("perf.data")).unwrap();
        let fields = opened.header().events[0].attr.sample_type;
        assert!(fields.contains(SampleType::CALLCHAIN));
    });
}

#[test]
fn stat_counts_on_every_core_type() {
    on_every_machine(|bench, expected, is_root| {
        let counts = bench.counts("--hybrid-merge");
        let count = |name: &str| {
            let name = format!("{name}{}", if is_root { "" } else { ":u" });
            let found = counts.iter().find(|(own, _)| *own == name);
            found.unwrap_or_else(|| panic!("{counts:?}")).1.as_str()
        };
        let totals = [count("cycles"), count("instructions")];
        match expected.counters.len() {
            1 => assert_eq!(totals, ["2000000000", "3000000000"]),
            _ => assert_eq!(totals, ["2500000000", "3400000000"]),
        }
    });
}

#[test]
fn list_and_doctor_find_the_counters() {
    on_every_machine(|bench, expected, is_root| {
        let listed = bench.ok("list hw");
        assert_has(&listed, "cpu-cycles OR cycles");
        assert_has(&listed, "instructions");
        assert_eq!(
            listed.contains("branch-misses"),
            !matches!(expected.name, "apple-m1" | "s390")
        );

        let report: serde_json::Value = bench
            .ok("doctor --json --kallsyms /dev/null")
            .parse()
            .unwrap();
        let finding = |topic: &str| {
            let mut all = report["sampling"].as_array().unwrap().iter();
            all.find(|it| it["topic"] == topic).unwrap()
        };
        for pmu in expected.counters {
            assert_has(finding("hardware counters")["state"].as_str().unwrap(), pmu);
        }
        assert_eq!(finding("the kernel")["limit"], !is_root);
        assert_eq!(finding("all CPUs (-a)")["limit"], !is_root);
    });
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn top_shows_all_cores_in_one_table() {
    on_every_machine(|bench, expected, is_root| {
        let mut work = Command::new(bench.root().join("work"));
        let work = Killed(work.arg("forever").spawn().unwrap());
        let line = format!("top --stdio -d 0.05 -K --no-bpf-event -p {}", work.0.id());
        let mut top = bench.command(&line);
        let mut top = Killed(
            top.stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );

        let mut missing = vec!["Hz cycles:P", "on_cpu0", "on_cpu1"];
        for line in BufReader::new(top.0.stdout.take().unwrap())
            .lines()
            .take(2000)
        {
            let line = line.unwrap();
            assert_lacks(&line, "/cycles/");
            missing.retain(|part| !line.contains(part));
            if missing.is_empty() {
                break;
            }
        }
        assert_eq!(missing, [""; 0]);
        assert_sampled_by(bench, expected.samplers(is_root), is_root);
        if !is_root {
            assert_has(&bench.fails(1, "top --stdio"), "perf_event_paranoid is 2");
        }
    });
}
