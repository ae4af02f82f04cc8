//! `mem report`

use perfdata::{CpuMode, Sample, SampleType};
use testkit::memory::{Access, source};
use testkit::text::{assert_has, rows};
use testkit::{Recording, Sandbox};

use crate::Process;

fn loads_and_stores() -> Process {
    let mut process = Process::new();
    let load = process.access("reader", "stats", 0, source::L1);
    process.add(10, Access { cycles: 10, ..load });
    // The upper parts of the weight are other latencies.
    let source = source::REMOTE_HITM | source::LOCKED;
    process.add(
        1,
        Access {
            source,
            cycles: 7 << 48 | 320 << 32 | 300,
            ..load
        },
    );
    process.add(3, process.access("writer", "stats", 8, source::STORE_MISS));
    process
}

#[test]
fn samples_weigh_their_latency() {
    let process = loads_and_stores();
    let text = process.ok("mem report --stdio");
    assert_has(
        &text,
        "# Total weight : 400\n# Sort order   : local_weight,mem,sym,dso,",
    );
    assert_eq!(
        rows(&text),
        [
            "75.00% 1 300 Remote L3 hit [.] reader data [.] stats+0x0 data HitM L1 or L2 hit Yes N/A 320 7",
            "25.00% 10 10 L1 hit [.] reader data [.] stats+0x0 data None L1 or L2 hit No N/A 0 0",
            "100.00% 3 0 L1 miss [.] writer data [.] stats+0x8 data N/A L1 or L2 hit No N/A 0 0",
        ]
    );
    assert_eq!(process.ok("report --stdio --mem-mode -n"), text);
    assert_eq!(
        rows(&process.ok("mem report -s op,dcacheline,symbol_iaddr -x,")),
        [
            "100.00%, 11 ,LOAD ,[.] stats+0x0 ,[.] reader+0x0",
            "100.00%, 3 ,STORE ,[.] stats+0x0 ,[.] writer+0x0"
        ]
    );
    // Without that mode, the same keys share out the periods.
    assert_eq!(
        rows(&process.ok("report -g none --no-children -s snoop"))[..2],
        ["90.91% None", "9.09% HitM"]
    );
    assert_has(
        &process.ok("mem -p -t store report"),
        ",tlb,locked,phys_daddr\n",
    );
}

#[test]
fn every_sample_can_be_listed() {
    let process = loads_and_stores();
    let store = process.access("writer", "stats", 8, source::STORE_MISS);
    let Access {
        ip,
        address,
        source,
        ..
    } = store;
    let text = process.ok("mem report -D -x,");
    assert!(text.starts_with("# PID, TID, IP, ADDR, LOCAL WEIGHT, DSRC, SYMBOL\n"));
    let rows = rows(&text);
    let path = process.sandbox.root().join("data");
    let last = format!(
        "100,100,{ip:#x},{address:#x},0,{source:#x},{}:writer",
        path.display()
    );
    assert_eq!((rows.len(), &rows[13]), (14, &last));
}

/// Each is a symbol, an offset, and what lies there.
#[track_caller]
fn assert_fields(mut process: Process, fields: &[(&str, u64, &str)]) {
    for (index, &(symbol, offset, _)) in fields.iter().enumerate() {
        let access = process.access("main", symbol, offset, source::L1);
        process.add(fields.len() - index, access);
    }
    let expected: Vec<&str> = fields.iter().map(|(_, _, field)| *field).collect();
    assert_eq!(
        rows(&process.ok("mem report -F variable -s overhead"))
            .iter()
            .map(|row| row.rsplit_once(' ').unwrap().0)
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn fields_are_named_from_dwarf() {
    const SHAPE: u64 = 72;
    for flags in ["-gdwarf-5", "-gdwarf-5 -gsplit-dwarf", "-gdwarf-4 -gz"] {
        let fields = [
            ("stats", 8, "stats.misses"),
            ("stats", 12, "stats.misses+0x4"),
            ("shapes", 0, "shapes[0].kind"),
            ("shapes", 2, "shapes[0]+0x2"),
            ("shapes", SHAPE + 4, "shapes[1].{whole|real}"),
            (
                "shapes",
                99 * SHAPE + 8 + 5 * 8 + 6,
                "shapes[99].corners[1][2].name[2]",
            ),
            ("shapes", 56, "shapes[0].{low|high}"),
            ("shapes", 64, "shapes[0].next"),
            ("big", 7 * 4096 + 1, "big.pages[7][1]"),
        ];
        assert_fields(
            Process::of(&format!("cc -O1 {flags}"), include_str!("data.c")),
            &fields,
        );
    }
    let without_dwarf = Process::of("cc -O1", include_str!("data.c"));
    assert_fields(
        without_dwarf,
        &[("stats", 8, "stats+0x8"), ("big", 0, "big")],
    );
}

#[test]
fn a_static_variable_of_a_function_has_fields_too() {
    let mut process = Process::new();
    process.add(1, process.access("main", "last", 5, source::L1));
    let text = process.ok("mem report -s variable");
    assert!(rows(&text)[0].ends_with(".name[1]"), "{text}");
}

#[test]
fn the_kernels_variables_lie_beyond_its_map() {
    const TEXT: u64 = 0xffff_ffff_8100_0000;
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let symbols = [
        (0, "T _text"),
        (0x100, "T tick"),
        (0x1000, "T _etext"),
        (0x2000, "R __start_rodata"),
        (0x3000, "D jiffies"),
        (0x3040, "D _edata"),
    ];
    let list = symbols.map(|(offset, rest)| format!("{:x} {rest}\n", TEXT + offset));
    sandbox.write("kallsyms", list.concat());
    let mut recording = Recording::of_memory(SampleType::empty());
    recording.mmap(-1, TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text");
    for (cycles, offset) in [(3, 0x3004), (2, 0x2010), (1, 0x9000)] {
        let access = Access {
            ip: TEXT + 0x100,
            address: TEXT + offset,
            cycles,
            ..Access::default()
        };
        recording.sample_of(
            0,
            Sample {
                mode: CpuMode::Kernel,
                ..access.sample()
            },
        );
    }
    recording.save(sandbox.root());
    assert_eq!(
        rows(&sandbox.ok("mem report --kallsyms kallsyms -s symbol_daddr")),
        [
            "50.00% 1 [k] jiffies+0x4",
            "33.33% 1 [k] 0xffffffff81002010",
            "16.67% 1 [k] 0xffffffff81009000"
        ]
    );
}

#[test]
fn a_real_kernel_gives_the_addresses_of_page_faults() {
    let process = Process::new();
    let sandbox = &process.sandbox;
    if !testkit::may_record(sandbox) {
        return;
    }
    sandbox.ok("mem record -e page-faults:u -c 1 ./data");
    let text = sandbox.ok("mem report -s sym,variable,dso_daddr");
    let touched = rows(&text)
        .into_iter()
        .any(|row| row.ends_with(" 1 [.] main big.pages[5][16] data"));
    assert!(touched, "{text}");
}

#[test]
fn what_was_not_recorded_is_named() {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    Recording::with_chains()
        .sample(1, 1, &[], &[0x1000])
        .save(sandbox.root());
    for line in [
        "mem report",
        "mem report -D",
        "c2c report",
        "report --mem-mode",
        "report -s snoop",
    ] {
        assert_has(&sandbox.fails(1, line), "ferf mem record");
    }
    assert_has(&sandbox.fails(1, "report -s phys_daddr"), "--phys-data");
    assert_has(&sandbox.fails(2, "mem report -t both"), "load,store");
    assert_has(&sandbox.fails(2, "mem report -T"), "-s variable");
}
