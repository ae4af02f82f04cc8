use std::fs;

use perfdata::AttrFlags as F;
use sys::sysfs::Sysfs;
use sys::tracefs::Tracefs;

use super::*;

const PLAIN: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu/events/needy", "event=1,umask=?"),
    ("uncore_imc_0/type", "20"),
    ("uncore_imc_0/cpumask", "0"),
    ("uncore_imc_0/format/event", "config:0-7"),
    ("uncore_imc_0/events/reads", "event=4"),
    ("uncore_imc_0/events/reads.unit", "MiB"),
    ("uncore_imc_0/events/reads.scale", "6.103515625e-5"),
    ("uncore_imc_1/type", "21"),
    ("uncore_imc_1/cpumask", "0"),
    ("uncore_imc_1/format/event", "config:0-7"),
];

const HYBRID: &[(&str, &str)] = &[
    ("cpu_core/type", "4"),
    ("cpu_core/cpus", "0-3"),
    ("cpu_atom/type", "10"),
    ("cpu_atom/cpus", "4-7"),
];

struct Machine {
    catalog: Catalog,
    _root: tempfile::TempDir,
}

impl Machine {
    fn new(pmus: &[(&str, &str)]) -> Machine {
        let root = tempfile::tempdir().unwrap();
        let tracepoints = [
            ("sched/sched_switch/id", "300"),
            ("sched/sched_waking/id", "301"),
            ("irq/raise/id", "7"),
        ];
        let pmus = pmus
            .iter()
            .map(|(path, text)| (format!("bus/event_source/devices/{path}"), *text));
        for (path, text) in
            pmus.chain(tracepoints.map(|(path, text)| (format!("events/{path}"), text)))
        {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Machine {
            catalog: Catalog::new(&Sysfs::at(root.path()), Some(Tracefs::at(root.path()))),
            _root: root,
        }
    }

    fn parse(&self, text: &str) -> Vec<Event> {
        self.catalog.parse(text).unwrap()
    }

    #[track_caller]
    fn check(&self, text: &str, expected: &[(&str, u32, u64)]) {
        let events = self.parse(text);
        let found: Vec<_> = events
            .iter()
            .map(|event| (&*event.name, event.attr.kind, event.attr.config))
            .collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn generic_events() {
    let machine = Machine::new(PLAIN);
    machine.check(
        "cpu-cycles, cs:u,r1a8",
        &[("cpu-cycles", 0, 0), ("cs:u", 1, 3), ("r1a8", 4, 0x1a8)],
    );
    machine.check(
        "branches,branch-misses",
        &[("branches", 0, 4), ("branch-misses", 0, 5)],
    );
    machine.check(
        "LLC-misses,branch-load-misses",
        &[
            ("LLC-misses", 3, 0x10002),
            ("branch-load-misses", 3, 0x10005),
        ],
    );
    machine.check(
        "l1d-miss-speculative-read",
        &[("l1d-miss-speculative-read", 3, 0x10200)],
    );
}

#[test]
fn terms_are_placed_as_sysfs_says() {
    let machine = Machine::new(PLAIN);
    machine.check(
        "cpu/event=0x1c2,umask=3,inv,name='a,b'/u,cs",
        &[("a,b", 4, 0x1_0080_03c2), ("cs", 1, 3)],
    );
    machine.check(
        "cpu/r12/,cpu/instructions/",
        &[("cpu/r12/", 4, 0x12), ("cpu/instructions/", 0, 1)],
    );
    machine.check("cpu/needy,umask=2/", &[("cpu/needy,umask=2/", 4, 0x201)]);
    assert_eq!(machine.parse("MEM-LOADS:pp")[0].attr.config1, 3);
    assert_eq!(machine.parse("cpu/ldlat=48,mem-loads/")[0].attr.config1, 48);
    assert_eq!(
        machine.parse("cycles/period=0x10/k")[0].settings.period,
        Some(16)
    );
}

#[test]
fn uncore_units_are_found_by_their_stem() {
    let machine = Machine::new(PLAIN);
    machine.check(
        "imc/event=2/",
        &[
            ("uncore_imc_0/event=2/", 20, 2),
            ("uncore_imc_1/event=2/", 21, 2),
        ],
    );
    let reads = &machine.parse("uncore_imc_0/reads/")[0];
    assert_eq!((&*reads.unit, reads.scale), ("MiB", Some(1.0 / 16384.0)));
    assert_eq!(reads.cpus, Cpus::Whole("0".parse().unwrap()));
}

#[test]
fn a_groups_modifiers_join_its_members() {
    let events = Machine::new(PLAIN).parse("pair{cycles:kp,instructions}:uDS,cs");
    let groupings: Vec<_> = events.iter().map(|event| event.grouping.clone()).collect();
    assert_eq!(
        groupings,
        [
            Grouping::Leader("pair".into()),
            Grouping::Member,
            Grouping::Alone
        ]
    );
    assert_eq!(
        events[0].attr.flags,
        F::EXCLUDE_HV | F::EXCLUDE_GUEST | F::PINNED
    );
    assert_eq!(
        events[1].attr.flags,
        F::EXCLUDE_HV | F::EXCLUDE_GUEST | F::EXCLUDE_KERNEL
    );
    assert!(events[0].attr.precise_ip == 1 && events[1].settings.read_in_samples);
}

#[test]
fn sides_apply_unless_a_modifier_names_one() {
    let catalog = Machine::new(&[]).catalog.with_sides(Sides {
        host: false,
        guest: true,
    });
    let flags: Vec<_> = catalog
        .parse("cycles,cycles:H")
        .unwrap()
        .iter()
        .map(|event| event.attr.flags)
        .collect();
    assert_eq!(flags, [F::EXCLUDE_HOST, F::EXCLUDE_GUEST]);
}

#[test]
fn a_hybrid_cpu_gets_an_event_and_a_group_for_each_core_type() {
    let machine = Machine::new(HYBRID);
    machine.check(
        "cycles:u",
        &[
            ("cpu_atom/cycles/u", 0, 10 << 32),
            ("cpu_core/cycles/u", 0, 4 << 32),
        ],
    );
    machine.check(
        "r3c",
        &[("cpu_atom/r3c/", 10, 0x3c), ("cpu_core/r3c/", 4, 0x3c)],
    );
    machine.check(
        "cpu_atom/LLC-loads/",
        &[("cpu_atom/LLC-loads/", 3, 10 << 32 | 2)],
    );
    let events = machine.parse("{cycles,faults}");
    let found: Vec<_> = events
        .iter()
        .map(|event| (&*event.name, event.grouping == Grouping::Member))
        .collect();
    assert_eq!(
        found,
        [
            ("cpu_atom/cycles/", false),
            ("faults", true),
            ("cpu_core/cycles/", false),
            ("faults", true)
        ]
    );
    assert_eq!(events[1].cpus, Cpus::Only("4-7".parse().unwrap()));
}

#[test]
fn tracepoints_and_breakpoints() {
    let machine = Machine::new(PLAIN);
    machine.check(
        "sched:*",
        &[
            ("sched:sched_switch", 2, 300),
            ("sched:sched_waking", 2, 301),
        ],
    );
    machine.check(
        "*:raise:k,irq:r*/period=2/",
        &[("irq:raise:k", 2, 7), ("irq:raise", 2, 7)],
    );
    let events = machine.parse("mem:0x1000/8:w:u,mem:4096,mem:0x10/2/name=two/");
    let found: Vec<_> = events
        .iter()
        .map(|event| (event.attr.config1, event.attr.config2, event.attr.bp_type))
        .collect();
    assert_eq!(found, [(0x1000, 8, 2), (0x1000, 4, 3), (0x10, 2, 3)]);
    assert!(events[0].attr.flags.contains(F::EXCLUDE_KERNEL) && events[2].name == "two");
}

#[test]
fn mistakes_are_explained() {
    let machine = Machine::new(PLAIN);
    for (text, expected) in [
        ("cylces", "did you mean `cycles`?"),
        ("cylces:u", "did you mean `cycles`?"),
        (
            "L1-dcache-load-mises",
            "did you mean `L1-dcache-load-misses`",
        ),
        ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
        ("sched_switch", "did you mean `sched:sched_switch`?"),
        ("cpv/event=1/", "did you mean `cpu`?"),
        ("cpu/umsk=1/", "did you mean `umask`?"),
        ("cpu/umask=256/", "`umask` is at most 0xff"),
        ("cpu/needy/", "needs a value for its term `umask`"),
        ("iTLB-stores", "there is no event"),
        ("cycles:z", "`z` is not a modifier"),
        ("cycles:pppp", "highest precision"),
        ("{cycles,cs", "a `}` is missing"),
        ("cpu/event=1", "a `/` is missing"),
        ("cycles,", "name is missing"),
    ] {
        let message = machine.catalog.parse(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn listed_events_can_be_parsed() {
    let machine = Machine::new(PLAIN);
    let listed = [Family::Software, Family::Tool, Family::Tracepoint]
        .map(|family| machine.catalog.list(family).unwrap());
    assert_eq!(listed.each_ref().map(Vec::len), [12, 3, 3]);
    listed
        .iter()
        .flatten()
        .flat_map(|listed| &listed.spellings)
        .for_each(|name| _ = machine.parse(name));
    assert_eq!(
        machine.catalog.list(Family::Pmu).unwrap()[0].spellings,
        ["mem-loads", "cpu/mem-loads/"]
    );
}

#[test]
fn any_text_gives_events_or_an_error() {
    let machine = Machine::new(PLAIN);
    let pieces = "(cpu|mem|cycles|l1d|event|sched|r|[{}/:,='*\\[éu0-9-]){0,9}";
    proptest::proptest!(testkit::seeded(500), |(text in pieces)| {
        assert!(!machine.catalog.parse(&text).is_ok_and(|events| events.is_empty()));
    });
}
