//! `ferf annotate` on made-up recordings of made-up and compiled programs.

mod kernel;
mod source;

use std::os::unix::ffi::OsStrExt;

use base::{Arch, Endian, LinkAddress};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_DYN, Elf};
use perfdata::{CpuMode, Sample, SampleType, features};
use testkit::little_endian::u32s;
use testkit::recording::event;
use testkit::text::{assert_has, single_spaced};
use testkit::{Recording, Sandbox};

const PID: i32 = 7;
const MAPPED_AT: u64 = 0x40_0000;
const TEXT: u64 = 0x1000;
/// `test %rdi,%rdi; je 6; nop; ret`
const SMALL: &[u8] = b"\x48\x85\xff\x74\x01\x90\xc3";

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf"))
}

/// Each function has 0x40 bytes to itself.
fn program(arch: Arch, thumb: bool, functions: &[(&str, &[u8])]) -> Vec<u8> {
    let mut elf = ElfWriter::new(ET_DYN, arch, arch.traits().usual_endian);
    let code = functions
        .iter()
        .flat_map(|(_, code)| code.iter().copied().chain([0; 0x40]).take(0x40));
    let text = elf.section(NewSection::code(".text", TEXT, code.collect()));
    for ((name, code), start) in functions.iter().zip((TEXT..).step_by(0x40)) {
        elf.symbol(
            text,
            start | u64::from(thumb),
            code.len() as u64,
            Binding::Local,
            name.as_bytes(),
        );
    }
    elf.finish()
}

/// Maps the sandbox's `program`, and gives the runtime address of each of its link addresses.
fn load(
    sandbox: &Sandbox,
    recording: &mut Recording,
    bytes: Vec<u8>,
) -> impl Fn(u64) -> u64 + use<> {
    let path = sandbox.write("program", &bytes);
    recording
        .exec(PID, "program")
        .mmap(PID, MAPPED_AT, 1 << 20, 0, path.as_os_str().as_bytes());
    let elf = Elf::parse(bytes.into()).unwrap();
    recording
        .features
        .set_string(features::ARCH, elf.arch().unwrap().traits().name.as_bytes());
    move |address| MAPPED_AT + elf.offset_of(LinkAddress(address)).unwrap().0
}

/// A sandbox with one sample at each of `addresses`.
fn sampled(program: Vec<u8>, addresses: &[u64]) -> Sandbox {
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    let runtime = load(&sandbox, &mut recording, program);
    for address in addresses.iter() {
        recording.sample(PID, PID, &[], &[runtime(*address)]);
    }
    recording.save(sandbox.root());
    sandbox
}

fn has_figures(line: &&str) -> bool {
    line.split_once(" : ")
        .is_some_and(|(figures, _)| !figures.trim().is_empty())
}

/// The rows that have figures, with single spaces.
fn rows(text: &str) -> Vec<String> {
    text.lines()
        .filter(has_figures)
        .map(single_spaced)
        .collect()
}

fn functions_in(text: &str) -> Vec<&str> {
    text.lines()
        .filter_map(|line| {
            line.strip_suffix(">:")?
                .split_once(" 0000")
                .map(|(_, rest)| &rest[8..])
        })
        .collect()
}

#[test]
fn every_architecture_is_read_on_this_host() {
    let cases: [(Arch, bool, &[u8], [&str; 3]); 8] = [
        (
            Arch::X86_64,
            false,
            b"\xe8\x3b\0\0\0\x75\xf9\xc3",
            ["1000: call", "1005: jne", "1007: ret"],
        ),
        (
            Arch::I386,
            false,
            b"\xe8\x3b\0\0\0\x75\xf9\x40",
            ["1000: call", "1005: jne", "1007: inc %eax"],
        ),
        (
            Arch::Arm64,
            false,
            b"\x10\0\0\x94\xe1\xff\xff\x54\xc0\x03\x5f\xd6",
            ["1000: bl", "1004: b.ne", "1008: ret"],
        ),
        (
            Arch::Arm,
            false,
            b"\x0e\0\0\xeb\xfd\xff\xff\x1a\x1e\xff\x2f\xe1",
            ["1000: bl", "1004: bne", "1008: bx lr"],
        ),
        (
            Arch::Arm,
            true,
            b"\0\xf0\x1e\xf8\xfc\xd1\x70\x47",
            ["1000: bl", "1004: bne", "1006: bx lr"],
        ),
        (
            Arch::Ppc64,
            false,
            b"\x41\0\0\x48\xfc\xff\x82\x40\x20\0\x80\x4e",
            ["1000: bl", "1004: bne", "1008: blr"],
        ),
        (
            Arch::S390x,
            false,
            b"\xa7\xe5\0\x20\xa7\x74\xff\xfe\x07\xfe",
            ["1000: bras", "1004: jne", "1008: br %r14"],
        ),
        (
            Arch::Riscv64,
            false,
            b"\xef\0\0\x04\x75\xfd\x82\x80",
            ["1000: jal", "1004: c.bnez", "1006: c.jr ra"],
        ),
    ];
    for (arch, thumb, code, [call, jump, last]) in cases {
        let hot = u64::from_str_radix(&jump[..4], 16).unwrap();
        let sandbox = sampled(
            program(arch, thumb, &[("work", code), ("other", &[0; 4])]),
            &[hot, hot, TEXT],
        );
        let rows = rows(&sandbox.ok("annotate work --stdio -n"));
        let is = |row: &str, start: String, end| row.starts_with(&start) && row.ends_with(end);
        assert!(
            is(&rows[0], format!("1 : {call} "), "1040 <other>"),
            "{arch}: {rows:?}"
        );
        assert!(
            is(&rows[1], format!("2 : {jump} "), "1000 <work>"),
            "{arch}: {rows:?}"
        );
        assert_eq!(rows[2..], [format!("0 : {last}")], "{arch}");
    }
}

#[test]
fn both_layouts_are_perfs() {
    let code = b"\x48\x85\xff\x74\x05\xe8\x36\0\0\0\x06\x75\xf3\xc3";
    let sandbox = sampled(
        program(Arch::X86_64, false, &[("work", code), ("other", SMALL)]),
        &[0x1000, 0x100b, 0x100b, 0x100b],
    );
    let ok = |line| {
        sandbox
            .ok(line)
            .replace(sandbox.root().to_str().unwrap(), "")
    };
    let expected = " Percent |\tSource code & Disassembly of program for cpu-clock (4 samples, percent: local period)
-----------------------------------------------------------------------------------------------------
         :
         :      Code from binary /program
         :
         :      0000000000001000 <work>:
   25.00 :   1000:   test   %rdi,%rdi
    0.00 :   1003:   je     100a <work+0xa>
    0.00 :   1005:   call   1040 <other>
    0.00 :   100a:   .byte  0x06
   75.00 :   100b:   jne    1000 <work>
    0.00 :   100d:   ret
";
    assert_eq!(ok("annotate"), expected);
    let expected =
        "Samples: 4  of event 'cpu-clock', Event count (approx.): 4000, [percent: local period]
work() /program
Percent
           Code from binary /program

           0000000000001000 <work>:
 25.00  0:   test  %rdi,%rdi
           ↓ je    a
           → call  other
        a:   .byte 0x06
 75.00     ↑ jne   0
           ← ret
";
    assert_eq!(ok("annotate --stdio2 -s work"), expected);
    assert_has(
        &ok("annotate --asm-raw -M intel"),
        "1000:   48 85 ff                test   rdi,rdi\n",
    );
    assert_has(
        &ok("annotate -l"),
        "\n\n   75.00 work+0xb\n   25.00 work+0x0\n",
    );
    assert_has(
        &ok("annotate --stdio-color always"),
        "\x1b[31m  75.00\x1b[m",
    );
}

#[test]
fn percentages_groups_and_limits() {
    let events = [("one", 1), ("two", 2)].map(|(name, id)| event(name, id, SampleType::empty()));
    let sandbox = sandbox();
    let mut recording = Recording::new(Endian::Little, events.into());
    let runtime = load(
        &sandbox,
        &mut recording,
        program(Arch::X86_64, false, &[("work", SMALL), ("other", SMALL)]),
    );
    for (event, address, period) in [
        (0, 0x1000, 10),
        (0, 0x1003, 30),
        (0, 0x1040, 5),
        (0, 0x1040, 5),
        (1, 0x1003, 1),
    ] {
        let mode = CpuMode::User;
        let ip = runtime(address);
        recording.sample_of(
            event,
            Sample {
                mode,
                ip,
                pid: PID,
                tid: PID,
                period,
                ..Sample::default()
            },
        );
    }
    recording.save(sandbox.root());
    for (flags, first) in [
        ("", "25.00"),
        ("--percent-type local-hits", "50.00"),
        ("--percent-type global-period", "20.00"),
        ("--percent-type global-hits", "25.00"),
        ("--show-total-period", "10"),
        ("--group -n", "1 0"),
    ] {
        assert_eq!(
            rows(&sandbox.ok(&format!("annotate work {flags}")))[0],
            format!("{first} : 1000: test %rdi,%rdi")
        );
    }
    assert_eq!(
        functions_in(&sandbox.ok("annotate")),
        ["1000 <work", "1040 <other", "1000 <work"]
    );
    assert_eq!(
        functions_in(&sandbox.ok("annotate --group")),
        ["1000 <work", "1040 <other"]
    );
    assert_eq!(
        functions_in(&sandbox.ok("annotate --group --percent-limit 21")),
        ["1000 <work"]
    );
    assert_eq!(sandbox.ok("annotate -d elsewhere"), "");
    assert_has(
        &sandbox.fails(2, "annotate --percent-type most"),
        "local-period",
    );
    assert_has(&sandbox.fails(2, "annotate --prefix-strip 1"), "--prefix");
    assert_has(
        &sandbox.fails(1, "annotate work --objdump ./absent"),
        "cannot run ./absent",
    );
}

#[test]
fn functions_are_found_by_what_people_call_them() {
    let names = [
        "twin",
        "twin",
        "_ZN6engine5Wheel4spinEm",
        "_ZN6engine5Wheel4spinEd",
        "_RNvNtCs1234_6engine5wheel4turn",
        "helper.isra.0",
        "idle",
    ];
    let addresses = [0x1000, 0x1040, 0x1040, 0x1080, 0x10c0, 0x1100, 0x1140];
    let sandbox = sampled(
        program(Arch::X86_64, false, &names.map(|name| (name, SMALL))),
        &addresses,
    );
    let spins = [
        "1080 <engine::Wheel::spin(unsigned long)",
        "10c0 <engine::Wheel::spin(double)",
    ];
    for (typed, found) in [
        ("twin", &["1040 <twin", "1000 <twin"][..]),
        ("spin", &spins),
        ("engine::Wheel::spin", &spins),
        ("_ZN6engine5Wheel4spinEd", &spins[1..]),
        ("Wheel::spin(double)", &spins[1..]),
        ("wheel::turn", &["1100 <engine::wheel::turn"]),
        ("helper", &["1140 <helper.isra.0"]),
        ("idle", &["1180 <idle"]),
    ] {
        assert_eq!(
            functions_in(&sandbox.ok(&format!("annotate {typed}"))),
            found
        );
    }
    assert_eq!(
        functions_in(&sandbox.ok("annotate --no-demangle turn")),
        [format!("1100 <{}", names[4])]
    );
    assert_has(&sandbox.run("annotate idle").stderr, "idle has no samples");
    assert_has(
        &sandbox.fails(1, "annotate spim"),
        "no function is called spim; did you mean engine::Wheel::spin",
    );
    assert_has(
        &sandbox.fails(1, "annotate spin(int)"),
        "did you mean engine::Wheel::spin(unsigned long), ",
    );
    assert_has(
        &sandbox.fails(2, "annotate --symbol="),
        "a value is required",
    );
    assert_has(&sandbox.fails(1, "annotate ilde"), "did you mean idle?");

    std::fs::remove_file(sandbox.root().join("program")).unwrap();
    let error = sandbox.fails(1, "annotate twin");
    for part in ["found no names for", "/program: missing", "to fix it: "].iter() {
        assert_has(&error, part);
    }
}

/// A jitdump's record of code that is loaded.
fn code_load(start: u32, name: &str, code: &[u8]) -> Vec<u8> {
    let len = code.len() as u32;
    let size = (57 + name.len() + code.len()) as u32;
    [
        &u32s(&[0, size, 1, 0, 7, 7, start, 0, start, 0, len, 0, start, 0]),
        name.as_bytes(),
        b"\0",
        code,
    ]
    .concat()
}

#[test]
fn jitted_code_comes_from_its_dump() {
    let header = u32s(&[0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0]);
    let sandbox = sandbox();
    let mut recording = Recording::with_chains();
    let calls = b"\xe8\xfb\0\0\0\xc3";
    let dump = sandbox.write(
        "jit-7.dump",
        [
            header,
            code_load(0x9000, "fib", calls),
            code_load(0x9100, "add", SMALL),
        ]
        .concat(),
    );
    recording
        .exec(PID, "vm")
        .mmap(PID, 0x1000, 0x1000, 0, dump.as_os_str().as_bytes());
    recording
        .mmap(PID, 0x9000, 0x1000, 0, "//anon")
        .sample(PID, PID, &[], &[0x9005])
        .save(sandbox.root());
    let text = sandbox.ok("annotate fib -n");
    assert_has(&text, "Code from jitdump ");
    assert_eq!(rows(&text), ["0 : 9000: call 9100 <add>", "1 : 9005: ret"]);
}
