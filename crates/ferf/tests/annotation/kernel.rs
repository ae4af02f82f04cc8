//! A kernel that has moved, a module and a BPF program.

use base::{Arch, BuildId, Endian};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_EXEC, ET_REL, SHT_RELA};
use perfdata::features;
use testkit::text::assert_has;
use testkit::{Recording, Sandbox};

use super::{PID, SMALL, rows, sandbox};

const LINKED: u64 = 0xffff_ffff_8100_0000;
const LOADED: u64 = 0xffff_ffff_9a00_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const MODULE_PATH: &str = "/lib/modules/0.0.0-made-up/kernel/disk.ko";

fn build_id(byte: u8) -> BuildId {
    BuildId::new(&[byte; 20]).unwrap()
}

fn vmlinux(id: u8) -> Vec<u8> {
    let mut elf = ElfWriter::new(ET_EXEC, Arch::X86_64, Endian::Little);
    let code = [&[0xcc; 16], &b"\xe8\x01\0\0\0\xc3"[..], SMALL].concat();
    let text = elf.section(NewSection::code(".text", LINKED, code));
    for (offset, size, name) in [
        (0, 0, "_text"),
        (0, 0, "_stext"),
        (16, 6, "vfs_read"),
        (22, 7, "copy"),
        (29, 0, "_etext"),
    ] {
        elf.symbol(
            text,
            LINKED + offset,
            size,
            Binding::Global,
            name.as_bytes(),
        );
    }
    elf.build_id(build_id(id));
    elf.finish()
}

/// `submit` calls the kernel's `copy` and an unknown `elsewhere`, by relocations.
fn module() -> Vec<u8> {
    let mut elf = ElfWriter::new(ET_REL, Arch::X86_64, Endian::Little);
    let text = elf.section(NewSection::code(
        ".text",
        0,
        b"\xe8\0\0\0\0\xe9\0\0\0\0".into(),
    ));
    elf.symbol(text, 0, 10, Binding::Global, b"submit");
    for name in ["copy", "elsewhere"].iter() {
        elf.symbol(0, 0, 0, Binding::Global, name.as_bytes());
    }
    let entries = [1, 2 << 32 | 4, -4, 6, 3 << 32 | 4, -4]
        .map(i64::to_le_bytes)
        .concat();
    elf.build_id(build_id(2));
    elf.section(NewSection {
        kind: SHT_RELA,
        info: text.into(),
        ..NewSection::data(".rela.text", entries)
    });
    elf.finish()
}

fn recording() -> Recording {
    let mut recording = Recording::with_chains();
    recording.features.build(features::BUILD_ID, |sink| {
        for (id, path) in [(1, "[kernel.kallsyms]"), (2, MODULE_PATH)] {
            sink.u32(0)
                .u16(1)
                .u16(100)
                .i32(-1)
                .bytes(&[id; 20])
                .u32(0)
                .padded(path.as_bytes(), 64);
        }
    });
    recording
        .mmap(-1, LOADED, 29, LOADED, "[kernel.kallsyms]_text")
        .mmap(-1, MODULE, 0x1000, 0, MODULE_PATH);
    recording
}

fn with_samples(mut recording: Recording, addresses: &[u64]) -> Sandbox {
    let sandbox = sandbox();
    for address in addresses.iter() {
        recording.sample(PID, PID, &[*address], &[]);
    }
    recording.save(sandbox.root());
    sandbox.write("any.name", vmlinux(1));
    sandbox
}

#[test]
fn samples_land_at_link_addresses_even_within_a_patched_instruction() {
    let sandbox = with_samples(
        recording(),
        &[LOADED + 16, LOADED + 18, LOADED + 21, LOADED + 21],
    );
    let text = sandbox.ok("annotate vfs_read -n -k any.name");
    assert_has(&text, "Disassembly of any.name for");
    assert_has(
        &text,
        "Code from vmlinux any.name; the running kernel may have patched these bytes",
    );
    let expected = [
        "1 : ffffffff81000010: call ffffffff81000016 <copy>",
        "1 : ffffffff81000012: (patched in by the kernel, within the instruction above)",
        "2 : ffffffff81000015: ret",
    ];
    assert_eq!(rows(&text), expected);
}

#[test]
fn one_message_explains_missing_code() {
    let sandbox = with_samples(recording(), &[LOADED + 16]);
    sandbox.write("vmlinux", vmlinux(9));
    let symbols = [
        (0, "_text"),
        (0, "_stext"),
        (16, "vfs_read"),
        (22, "copy"),
        (29, "_etext"),
    ];
    sandbox.write(
        "list",
        symbols
            .map(|(offset, name)| format!("{:x} T {name}\n", LOADED + offset))
            .concat(),
    );
    for (flags, start) in [
        ("--kallsyms list", "cannot annotate vfs_read: found no code"),
        ("", "found no names"),
    ] {
        let error = sandbox.fails(1, &format!("annotate vfs_read {flags}"));
        let parts = [
            start,
            "with build id 0101",
            "vmlinux vmlinux: ",
            "0909",
            "/boot/vmlinuz-0.0.0-made-up",
            "with -k",
        ];
        for part in parts.iter() {
            assert_has(&error, part);
        }
        assert_eq!(error.matches("ferf: ").count(), 1, "{error}");
    }
}

#[test]
fn a_modules_relocations_name_its_calls() {
    let sandbox = with_samples(recording(), &[MODULE + 5]);
    std::fs::create_dir_all(sandbox.root().join("lib/modules/0.0.0-made-up/kernel")).unwrap();
    sandbox.write(&MODULE_PATH[1..], module());
    let text = sandbox.ok("annotate submit -n --symfs . -k any.name");
    assert_has(&text, "Disassembly of disk.ko for");
    assert_eq!(
        rows(&text),
        [
            "0 : 0: call ffffffff81000016 <copy>",
            "1 : 5: jmp <elsewhere>"
        ]
    );
}

#[test]
fn a_bpf_program_that_perf_kept_names_its_helpers() {
    let start = MODULE + 0x2000;
    let mut recording = recording();
    let code = [
        &[0xe8][..],
        &((LOADED + 22).wrapping_sub(start + 5) as u32).to_le_bytes(),
        &[0xc3],
    ]
    .concat();
    let mut info = [0; 232];
    // The lengths and places of the code, and of one address, length and tag.
    let fields = [
        (16, 6),
        (24, 0),
        (104, 1),
        (112, 6),
        (108, 1),
        (120, 14),
        (180, 1),
        (184, 18),
    ];
    for (at, value) in fields {
        info[at] = value;
    }
    recording.features.build(features::BPF_PROG_INFO, |sink| {
        sink.u32(1)
            .u32(232)
            .u32(26)
            .u64(0)
            .bytes(&info)
            .bytes(&code)
            .u64(start)
            .u32(6)
            .bytes(&[0xab; 8]);
    });
    recording
        .ksymbol(start, 6, "bpf_prog_abababababababab_drop")
        .ksymbol(start + 64, 6, "bpf_prog_00_lost");
    let sandbox = with_samples(recording, &[start + 5, start + 64]);
    let ran = sandbox.run("annotate -n -k any.name");
    let expected = [
        "0 : ffffffffc0002000: call ffffffff81000016 <copy>",
        "1 : ffffffffc0002005: ret",
    ];
    assert_eq!(
        (ran.status, rows(&ran.stdout)),
        (Some(0), expected.map(String::from).into())
    );
    assert_has(&ran.stderr, "cannot annotate bpf_prog_00_lost");
    assert!(
        !sandbox
            .run("annotate -k any.name --skip-missing")
            .stderr
            .contains("cannot annotate")
    );
}
