//! Input past the limits of docs/formats.md is refused quickly and in little memory, and paths in
//! it do no harm.

mod archives;
mod compression;
mod dwarf;
mod functions;
mod recordings;
mod shapes;

use std::fs;
use std::process::{Command, Stdio};

use base::{Arch, Endian};
use objfile::Binding;
use objfile::elf::ET_DYN;
use objfile::elf::write::{ElfWriter, NewSection};
use perfdata::Compression;
use testkit::kernel::MadeUpKernel;
use testkit::{Ran, Recording, Sandbox};

const FERF: &str = env!("CARGO_BIN_EXE_ferf");
const GIB: u64 = 1 << 30;
/// Of address space, in MiB. The larger one has room to unpack the 1 GiB that the limits allow.
const SMALL: u64 = 512;
const LARGE: u64 = 3072;
const CODE: u64 = 0x1000;

/// Runs ferf with 30 seconds of processor time, two minutes in all, and files of 32 MiB. `tmp` is
/// its `TMPDIR`.
fn capped(sandbox: &Sandbox, memory: u64, line: &str) -> Ran {
    fs::create_dir_all(sandbox.root().join("tmp")).unwrap();
    let limits = format!(
        "trap '' XFSZ; ulimit -v {}; ulimit -t 30; ulimit -f 65536",
        memory << 10
    );
    let mut command = Command::new("sh");
    command.args([
        "-ec",
        &format!("{limits}; exec timeout 120 \"$0\" {line}"),
        FERF,
    ]);
    command
        .current_dir(sandbox.root())
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    // glibc would reserve 64 MiB of addresses for each thread.
    Ran::of(
        command
            .env("HOME", sandbox.root())
            .env("TMPDIR", sandbox.root().join("tmp"))
            .env("MALLOC_ARENA_MAX", "1"),
    )
}

#[track_caller]
fn says(sandbox: &Sandbox, memory: u64, line: &str, status: i32, message: &str) {
    let ran = capped(sandbox, memory, line);
    assert!(
        ran.status == Some(status) && ran.stderr.contains(message),
        "ferf {line}: {:?} {}",
        ran.status,
        ran.stderr
    );
}

fn with_data(bytes: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new(FERF);
    sandbox.write("perf.data", bytes);
    sandbox
}

fn with_recording(recording: &Recording) -> Sandbox {
    with_data(recording.file_bytes(Compression::None))
}

/// A zstd frame that unpacks to `start` and then about `len` times `filler`, at four bytes for each
/// 128 KiB.
fn zstd(start: &[u8], filler: u8, len: u64) -> Vec<u8> {
    const BLOCK: usize = 128 << 10;
    const RAW: u32 = 0;
    const LAST: u32 = 1;
    const REPEATED: u32 = 2;
    let mut frame = b"\x28\xb5\x2f\xfd\0\x38".to_vec();
    for block in start.chunks(BLOCK) {
        frame.extend(zstd_block_header(block.len(), RAW));
        frame.extend(block);
    }
    for _ in 0..len / BLOCK as u64 {
        frame.extend(zstd_block_header(BLOCK, REPEATED));
        frame.push(filler);
    }
    frame.extend(zstd_block_header(0, LAST));
    frame
}

fn zstd_block_header(size: usize, flags: u32) -> [u8; 3] {
    let [header @ .., _] = ((size as u32) << 3 | flags).to_le_bytes();
    header
}

/// One sample in the file at `path`.
fn sampled_in(path: &str, offset: u64) -> Recording {
    let mut recording = Recording::with_chains();
    recording
        .comm(10, 10, "app")
        .mmap(10, CODE, 0x1000, offset, path)
        .sample(10, 10, &[], &[CODE]);
    recording
}

/// A recording that has only the map of `kernel`.
fn mapping(kernel: &MadeUpKernel) -> Recording {
    let mut recording = Recording::with_chains();
    recording.mmap(
        -1,
        kernel.text,
        kernel.size(),
        kernel.text,
        "[kernel.kallsyms]_text",
    );
    recording
}

/// A program with one function, whose symbol claims `size` bytes.
fn program(name: &[u8], size: u64) -> ElfWriter {
    let mut elf = ElfWriter::new(ET_DYN, Arch::X86_64, Endian::Little);
    let text = elf.section(NewSection::code(".text", CODE, vec![0x90; 16]));
    elf.symbol(text, CODE, size, Binding::Global, name);
    elf
}

/// One sample in the function of a [`program`], which is found with `--symfs .`.
fn with_program(elf: ElfWriter) -> Sandbox {
    let bytes = elf.finish();
    let offset = objfile::elf::Elf::parse(bytes.clone().into())
        .unwrap()
        .segments[0]
        .offset;
    let sandbox = with_recording(&sampled_in("/program", offset));
    sandbox.write("program", bytes);
    sandbox
}

/// The name is written as it is, since the tar crate would refuse a hostile one.
fn member(name: &str, kind: tar::EntryType, size: u64, link: &str, content: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn file_member(name: &str, content: &[u8]) -> Vec<u8> {
    member(
        name,
        tar::EntryType::Regular,
        content.len() as u64,
        "",
        content,
    )
}
