//! Stacks that the kernel's chain alone gets wrong, in made-up recordings of a made-up program.

use std::os::unix::ffi::OsStrExt;

use base::{Arch, Endian, LinkAddress};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_DYN, Elf};
use perfdata::sample::{Registers, marker};
use perfdata::{Body, CpuMode, Sample, SampleType, Words, features};
use testkit::recording::{event, word_bytes};
use testkit::{Recording, Sandbox};

const PID: i32 = 7;
const MAPPED_AT: u64 = 0x40_0000;
const TEXT: u64 = 0x1000;
const FUNCTION_SIZE: u64 = 0x40;
const SYSTEM_CALL: u64 = 0xffff_1000;

/// Each function with those that it calls directly. Call number N ends at offset `0x10 * (N + 1)`.
const FUNCTIONS: [(&str, &[&str]); 6] = [
    ("main", &["parent", "by_pointer"]),
    ("parent", &["first", "second"]),
    ("first", &[]),
    ("second", &["second"]),
    ("by_pointer", &[]),
    ("callback", &[]),
];

fn offset_of(name: &str) -> u64 {
    let index = FUNCTIONS.iter().position(|(known, _)| *known == name);
    index.unwrap() as u64 * FUNCTION_SIZE
}

/// It has symbols and no unwind table.
fn program(arch: Arch) -> Vec<u8> {
    let mut code = vec![0x90; FUNCTIONS.len() * FUNCTION_SIZE as usize];
    for (caller, callees) in FUNCTIONS {
        for (index, callee) in callees.iter().enumerate() {
            let end = offset_of(caller) as usize + 0x10 * (index + 1);
            let distance = offset_of(callee) as i32 - end as i32;
            let operand = if arch == Arch::Arm64 {
                0x9400_0000 | ((distance + 4) >> 2 & 0x03ff_ffff) as u32
            } else {
                code[end - 5] = 0xe8;
                distance as u32
            };
            code[end - 4..end].copy_from_slice(&operand.to_le_bytes());
        }
    }

    let mut elf = ElfWriter::new(ET_DYN, arch, Endian::Little);
    let text = elf.section(NewSection::code(".text", TEXT, code));
    for (name, _) in FUNCTIONS {
        let start = TEXT + offset_of(name);
        elf.symbol(text, start, FUNCTION_SIZE, Binding::Local, name.as_bytes());
    }
    elf.finish()
}

struct Case {
    sandbox: Sandbox,
    recording: Recording,
    /// The runtime address of the first function.
    text: u64,
}

impl Case {
    fn new(arch: Arch) -> Case {
        let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
        let bytes = program(arch);
        let path = sandbox.write("program", &bytes);
        let elf = Elf::parse(bytes.into()).unwrap();

        let mut cycles = event("cycles", 1, SampleType::CALLCHAIN | SampleType::REGS_USER);
        cycles.attr.sample_regs_user = 1 << 30;
        let mut recording = Recording::new(Endian::Little, vec![cycles]);
        let arch_name = arch.traits().name.as_bytes();
        recording.features.set_string(features::ARCH, arch_name);
        recording
            .exec(PID, "app")
            .mmap(PID, MAPPED_AT, 1 << 20, 0, path.as_os_str().as_bytes())
            .ksymbol(SYSTEM_CALL, 0x40, "system_call");
        Case {
            sandbox,
            recording,
            text: MAPPED_AT + elf.offset_of(LinkAddress(TEXT)).unwrap().0,
        }
    }

    /// `NAME+OFFSET` or a number, in hex, or the context marker `kernel` or `user`.
    fn address(&self, text: &str) -> u64 {
        match (text, text.split_once('+')) {
            ("kernel", _) => marker::KERNEL,
            ("user", _) => marker::USER,
            (_, Some(("system_call", offset))) => SYSTEM_CALL + self.address(offset),
            (_, Some((name, offset))) => self.text + offset_of(name) + self.address(offset),
            (_, None) => u64::from_str_radix(text, 16).unwrap(),
        }
    }

    /// `chain` goes from the leaf outward.
    fn sample(&mut self, ip: &str, exact_ip: bool, link: &str, chain: &str) {
        let chain: Vec<u64> = chain.split(' ').map(|word| self.address(word)).collect();
        let chain = word_bytes(&chain);
        let link = word_bytes(&[self.address(link)]);
        let ip = self.address(ip);
        let mode = if ip >= SYSTEM_CALL {
            CpuMode::Kernel
        } else {
            CpuMode::User
        };
        let sample = Sample {
            mode,
            ip,
            exact_ip,
            pid: PID,
            tid: PID,
            period: 1,
            callchain: Words::new(&chain, Endian::NATIVE),
            user_registers: Registers {
                abi: 2,
                mask: 1 << 30,
                values: Words::new(&link, Endian::NATIVE),
            },
            ..Sample::default()
        };
        self.recording.sample_of(0, sample);
    }

    fn run(&self, line: &str) -> testkit::Ran {
        self.recording.save(self.sandbox.root());
        let ran = self.sandbox.run(line);
        assert_eq!(ran.status, Some(0), "{ran:?}");
        ran
    }

    /// The one stack, from the outermost caller inward.
    fn folded(&self) -> String {
        let text = self
            .run("export --format folded")
            .stdout
            .replace("_[k]", "");
        let stack = text.strip_prefix("app;").unwrap().strip_suffix(" 1\n");
        stack.unwrap().to_owned()
    }
}

#[test]
fn a_precise_sample_gets_the_stack_that_it_had_before_the_skid() {
    for (ip, chain, expected) in [
        // Nothing but the address has changed.
        (
            "first+4",
            "user first+8 parent+10 main+10",
            "main;parent;first",
        ),
        // It has made calls since.
        ("main+4", "user first+8 parent+10 main+10", "main"),
        (
            "parent+4",
            "kernel system_call+4 user first+8 parent+10 main+10",
            "main;parent",
        ),
        // It has returned, and then its caller may have called another.
        ("first+3f", "user parent+12 main+10", "main;parent;first"),
        (
            "first+3f",
            "user second+4 parent+20 main+10",
            "main;parent;first",
        ),
        (
            "first+3f",
            "kernel system_call+4 user parent+12 main+10",
            "main;parent;first",
        ),
        // No function on the chain calls it directly.
        (
            "callback+4",
            "user by_pointer+8 main+20",
            "main;[unknown caller];callback",
        ),
        (
            "system_call+4",
            "user parent+8 main+10",
            "main;parent;[unknown caller];system_call",
        ),
    ] {
        let mut case = Case::new(Arch::X86_64);
        case.sample(ip, true, "0", chain);
        assert_eq!(case.folded(), expected, "{ip} with {chain}");
    }
}

#[test]
fn every_view_but_script_leaves_out_what_was_called_during_the_skid() {
    let mut case = Case::new(Arch::X86_64);
    case.recording.events[0].attr.precise_ip = 2;
    case.sample("parent+4", false, "0", "user second+8 parent+20 main+10");
    for line in ["report --stdio", "export --format json"] {
        let text = case.run(line).stdout;
        assert!(
            text.contains("parent") && !text.contains("second"),
            "{text}"
        );
    }
    assert!(case.run("script").stdout.contains("second"));
}

#[test]
fn arm64s_link_register_counts_only_where_it_is_sure_to_hold_the_caller() {
    for (link, chain, expected) in [
        ("parent+10", "user first+8 main+10", "main;parent;first"),
        // The function has made its frame record.
        (
            "parent+10",
            "user first+8 parent+10 main+10",
            "main;parent;first",
        ),
        // It is left over from a call that has returned.
        ("parent+10", "user parent+14 main+10", "main;parent"),
        ("second+10", "user second+14 parent+20", "parent;second"),
        // It follows a call of another function, or holds data.
        ("parent+20", "user first+8 main+10", "main;first"),
        ("1234", "user first+8 main+10", "main;first"),
    ] {
        let mut case = Case::new(Arch::Arm64);
        case.sample(chain.split(' ').nth(1).unwrap(), false, link, chain);
        assert_eq!(case.folded(), expected, "{link} with {chain}");
    }
}

#[test]
fn of_powers_two_guesses_the_wrong_one_is_dropped() {
    for (chain, expected) in [
        ("user first+8 parent+10 main+10", "main;parent;first"),
        (
            "user first+8 parent+10 parent+10 main+10",
            "main;parent;first",
        ),
        ("user first+8 parent+10 5 main+10", "main;parent;first"),
        (
            "user first+8 parent+10 ffffffffffffffff main+10",
            "main;parent;first",
        ),
        ("user parent+14 parent+10 main+10", "main;parent"),
        (
            "kernel system_call+4 0 user parent+14 parent+10 main+10",
            "main;parent;system_call",
        ),
    ] {
        let mut case = Case::new(Arch::Ppc64);
        case.sample(chain.split(' ').nth(1).unwrap(), false, "0", chain);
        assert_eq!(case.folded(), expected, "{chain}");
    }
}

#[test]
fn a_frame_pointer_that_loops_is_not_deep_recursion() {
    for (repeated, reason) in [
        (" second+10", "deeper than the kernel follows"),
        (" 1234", "no frame pointers in program"),
        // A list of callbacks.
        (" callback+0", "no frame pointers in program"),
        (" callback+0 first+0", "no frame pointers in program"),
    ] {
        let mut case = Case::new(Arch::X86_64);
        let chain = format!("user second+4{}", repeated.repeat(126));
        case.sample("second+4", false, "0", &chain);
        let warning = case.run("report --stdio").stderr;
        assert!(warning.contains(reason), "{repeated}: {warning}");
    }
}

#[test]
fn what_concerns_under_half_a_percent_of_the_samples_is_left_to_verbose() {
    for (affected, is_told) in [(4, false), (5, true)] {
        let mut case = Case::new(Arch::X86_64);
        for index in 0..1000 {
            if index < affected {
                case.sample("first+4", false, "0", "user first+4");
            } else {
                case.sample("system_call+4", false, "0", "kernel system_call+4");
            }
        }
        let count = affected;
        case.recording.body(PID, PID, &Body::Lost { id: 1, count });

        let plain = case.run("report --stdio").stderr;
        let verbose = case.run("report --stdio -v").stderr;
        for warning in ["no frame pointers", "the recording lost"] {
            assert_eq!(plain.contains(warning), is_told, "{plain}");
            assert!(verbose.contains(warning), "{verbose}");
        }
    }
}
