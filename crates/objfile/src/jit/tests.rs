use proptest::prelude::*;

use super::*;

struct Dump(Endian, Vec<u8>);

impl Dump {
    fn new(endian: Endian) -> Dump {
        let header =
            [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(|field| endian.u32_bytes(field));
        Dump(endian, header.concat())
    }

    fn record(&mut self, kind: u32, time: u64, fields: &[u64], tail: &[u8]) -> &mut Dump {
        let Dump(endian, bytes) = self;
        bytes.extend(
            [kind, (16 + 8 * fields.len() + tail.len()) as u32]
                .map(|field| endian.u32_bytes(field))
                .concat(),
        );
        bytes.extend(
            [time]
                .iter()
                .chain(fields)
                .flat_map(|field| endian.u64_bytes(*field)),
        );
        bytes.extend(tail);
        self
    }

    fn load(&mut self, time: u64, start: u64, code: &[u8], index: u64, name: &str) -> &mut Dump {
        self.record(
            0,
            time,
            &[0, start, start, code.len() as u64, index],
            &[name.as_bytes(), b"\0", code].concat(),
        )
    }

    fn parse(&self) -> JitCode {
        JitCode::parse_dump(self.1.clone().into(), 0).unwrap()
    }
}

fn name_at(code: &JitCode, address: u64, time: u64) -> Option<&str> {
    code.at(RuntimeAddress(address), time)
        .map(|index| str::from_utf8(code.name(&code.functions()[index])).unwrap())
}

#[test]
fn a_dump_names_an_address_by_time_in_either_byte_order() {
    for endian in [Endian::Little, Endian::Big] {
        let mut dump = Dump::new(endian);
        dump.load(10, 0x1000, &[1; 32], 1, "old")
            .load(20, 0x1010, &[2; 8], 2, "new");
        dump.record(1, 30, &[0, 0x2000, 0x1010, 0x2000, 8, 2], b"");
        let code = dump.parse();
        let names = [5, 15, 25].map(|time| name_at(&code, 0x1012, time));
        assert_eq!(names, [None, Some("old"), Some("new")]);
        assert_eq!(
            [29, 30].map(|time| name_at(&code, 0x2007, time)),
            [None, Some("new")]
        );
        assert_eq!(*code.code(&code.functions()[2]), [2; 8]);
        assert!(
            code.is_contested(RuntimeAddress(0x1012)) && !code.is_contested(RuntimeAddress(0x1002))
        );
    }
}

#[test]
fn a_dump_that_names_no_machine_is_for_the_recorded_one() {
    let mut dump = Dump::new(Endian::Little);
    let machine = |dump: &Dump| {
        dump.parse()
            .or_for(Some(Arch::Arm64))
            .header()
            .unwrap()
            .machine
    };
    assert_eq!(machine(&dump), 62);
    dump.1[12] = 0;
    assert_eq!(machine(&dump), 183);
}

#[test]
fn lines_precede_their_code_and_may_repeat_a_file() {
    let entry = |address: u64, line: u64, file: &[u8]| {
        [&address.to_le_bytes(), &line.to_le_bytes(), file].concat()
    };
    let entries = [
        entry(0x1000, 3, b"a.js\0"),
        entry(0x1004, 9, b"\xff\0"),
        vec![0; 20],
    ]
    .concat();
    let code = Dump::new(Endian::Little)
        .record(2, 1, &[0x1000, 2], &entries)
        .load(2, 0x1000, &[0; 8], 1, "f")
        .parse();
    let expected = [
        JitLine {
            offset: 0,
            line: 3,
            file: b"a.js",
        },
        JitLine {
            offset: 4,
            line: 9,
            file: b"a.js",
        },
    ];
    assert_eq!(code.lines(&code.functions()[0]), expected);
}

#[test]
fn lines_of_v8_are_shifted_and_survive_a_freed_name() {
    let entry = |address: u64, line: u64| {
        [
            &address.to_le_bytes()[..],
            &line.to_le_bytes(),
            b")\xb9\0\0\0\0\x7f\0\0\0",
        ]
        .concat()
    };
    let mut dump = Dump::new(Endian::Little);
    dump.1[16..20].copy_from_slice(&0xdead_beef_u32.to_le_bytes());
    dump.record(
        2,
        1,
        &[0x1000, 2],
        &[entry(0x1040, 1), entry(0x1044, 3), vec![0; 4]].concat(),
    );
    let code = dump
        .load(2, 0x1000, &[0; 8], 1, "JS:*get x my app.js:1:17")
        .parse();
    let file = b"my app.js";
    assert_eq!(
        code.lines(&code.functions()[0]),
        [
            JitLine {
                offset: 0,
                line: 1,
                file
            },
            JitLine {
                offset: 4,
                line: 3,
                file
            }
        ]
    );
}

#[test]
fn a_cut_dump_keeps_its_whole_records_and_can_be_continued() {
    let mut dump = Dump::new(Endian::Little);
    dump.load(1, 0x1000, &[0; 8], 1, "whole")
        .load(2, 0x2000, &[0; 8], 2, "cut");
    let cut = JitCode::parse_dump(dump.1[..dump.1.len() - 1].to_vec().into(), 0).unwrap();
    assert_eq!(
        (cut.functions().len(), cut.damage()),
        (1, Some(JitDamage::Record { offset: 0x6e }))
    );
    let rest = JitCode::parse_dump(dump.1.into(), cut.read_up_to()).unwrap();
    assert_eq!(
        (rest.functions().len(), name_at(&rest, 0x2000, 2)),
        (1, Some("cut"))
    );
    assert_eq!(
        JitCode::parse_dump(b"1000 10 f\n".repeat(9).into(), 0).err(),
        Some(DumpError::Foreign)
    );
}

#[test]
fn a_map_is_dated_by_its_growth() {
    let text = b"1000 20 JS:*first a.js:1\r\n0x1000 0x10 second\nnonsense\n";
    let undated = JitCode::parse_map(text.to_vec().into(), &[]);
    assert_eq!(
        [0x1000, 0x1010].map(|at| name_at(&undated, at, 0)),
        [Some("second"), Some("JS:*first a.js:1")]
    );
    assert_eq!(undated.damage(), Some(JitDamage::Lines { count: 1 }));
    let second = 1_000_000_000;
    let dated = JitCode::parse_map(text.to_vec().into(), &[(second, 26), (5 * second, 60)]);
    let names = [0, 4 * second, 5 * second].map(|time| name_at(&dated, 0x1000, time).unwrap());
    assert_eq!(names, ["JS:*first a.js:1", "JS:*first a.js:1", "second"]);
}

proptest! {
    #![proptest_config(testkit::seeded(256))]

    #[test]
    fn the_index_agrees_with_a_search_of_all_functions(
        loads in prop::collection::vec((0..50u64, 0..64u64, 0..24usize), 0..30),
        time in 0..50u64,
    ) {
        let mut dump = Dump::new(Endian::Little);
        for (since, start, size) in &loads {
            dump.load(*since, *start, &vec![0; *size], 0, "f");
        }
        let code = dump.parse();
        for address in 0..90 {
            let holders = loads.iter().enumerate().filter(|&(_, &(since, start, size))| {
                since <= time && (start..start + size as u64).contains(&address)
            });
            let expected = holders.max_by_key(|(_, (since, ..))| since).map(|(index, _)| index);
            prop_assert_eq!(code.at(RuntimeAddress(address), time), expected);
        }
    }

    #[test]
    fn any_records_are_read_without_a_panic(
        records in prop::collection::vec((0..5u32, any::<[u8; 7]>(), any::<u64>()), 0..8),
    ) {
        let mut dump = Dump::new(Endian::Little);
        for (kind, small, large) in records {
            let fields = small.map(|field| if field < 40 { large } else { u64::from(field % 32) });
            dump.record(kind, 0, &fields, &[0; 40]);
        }
        let code = dump.parse();
        for function in code.functions() {
            prop_assert_eq!(code.code(function).len() as u64, function.size);
            prop_assert!(code.lines(function).is_sorted_by_key(|line| line.offset));
            if let Some(tables) = code.unwind_tables(function) {
                tables.exact_rule_at(base::LinkAddress(function.start.0));
            }
        }
    }
}

#[test]
fn a_function_becomes_an_elf_file_with_its_name_code_and_lines() {
    for (endian, arch) in [
        (Endian::Little, Arch::X86_64),
        (Endian::Big, Arch::S390x),
        (Endian::Little, Arch::Arm),
    ] {
        let entry = |address, line, file: &[u8]| {
            [
                &endian.u64_bytes(address)[..],
                &endian.u32_bytes(line),
                &[0; 4],
                file,
            ]
            .concat()
        };
        let mut dump = Dump::new(endian);
        dump.1[12..16].copy_from_slice(&endian.u32_bytes(arch.traits().elf_machine.into()));
        dump.record(
            2,
            1,
            &[0x1000, 2],
            &[entry(0x1002, 300, b"b.js\0"), entry(0x1084, 9, b"a.js\0")].concat(),
        );
        let code = dump.load(2, 0x1000, &[0x90; 0x90], 1, "JS:f").parse();
        let made = code.to_elf(&code.functions()[0]).unwrap();
        let elf = crate::elf::Elf::parse(made.bytes.into()).unwrap();
        let start = JitElf::CODE_OFFSET;
        assert_eq!(
            (elf.arch(), elf.build_id(), made.mapped_size),
            (Some(arch), made.build_id, 0x90)
        );
        assert_eq!(
            elf.symbol_table().unwrap().find(start + 0x8f).unwrap().name,
            b"JS:f"
        );
        assert_eq!(
            *elf.bytes_at(base::LinkAddress(start), 0x90).unwrap(),
            [0x90; 0x90]
        );
        let info = crate::dwarf::DebugInfo::new(elf).unwrap();
        let places =
            [0, 0x83, 0x84].map(|offset| info.frames(base::LinkAddress(start + offset)).remove(0));
        let places = places.map(|frame| format!("{}:{}", frame.file.unwrap(), frame.line.unwrap()));
        assert_eq!(places, ["b.js:300", "b.js:300", "a.js:9"]);
    }
}
