//! Input past the limits of docs/formats.md is refused quickly and in little memory, and paths in
//! it do no harm.

mod dwarf;
mod shapes;

use std::fs;
use std::process::{Command, Stdio};

use base::{Arch, Endian};
use objfile::Binding;
use objfile::elf::ET_DYN;
use objfile::elf::write::{ElfWriter, NewSection};
use perfdata::{Compression, CpuMode, EventAttr, RecordKind, Sample, SampleType, attr, features};
use proptest::prelude::*;
use testkit::kernel::{MadeUpKernel, MadeUpModule, build_id};
use testkit::recording::{PERIOD, event};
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

fn with_crc(bytes: &[u8]) -> Vec<u8> {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    [bytes, &crc.sum().to_le_bytes()].concat()
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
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

/// One sample in the one function of the file `/program`, which is found with `--symfs .`.
fn with_function(name: &[u8], size: u64) -> Sandbox {
    let mut elf = ElfWriter::new(ET_DYN, Arch::X86_64, Endian::Little);
    let text = elf.section(NewSection::code(".text", CODE, vec![0x90; 16]));
    elf.symbol(text, CODE, size, Binding::Global, name);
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

#[test]
fn compression_around_a_recording() {
    let plain = sampled_in("/absent", 0).file_bytes(Compression::None);
    let layers = |count| (0..count).fold(plain.clone(), |bytes, _| zstd(&bytes, 0, 0));
    assert_eq!(
        capped(&with_data(layers(4)), SMALL, "evlist").stdout,
        "cpu-clock\n"
    );
    says(
        &with_data(layers(5)),
        SMALL,
        "evlist",
        1,
        "perf.data: it is compressed more than four times over",
    );

    let bomb = with_data(zstd(&plain, 0, 8 * GIB));
    says(
        &bomb,
        SMALL,
        "report",
        1,
        "cannot keep data in a temporary file",
    );
    assert_eq!(bomb.root().join("tmp").read_dir().unwrap().count(), 0);

    // The headers of an xz stream and of a block with a dictionary of 4 GiB.
    let greedy = [
        b"\xfd7zXZ\0",
        &with_crc(&[0, 1])[..],
        &with_crc(&[2, 0, 0x21, 1, 40, 0, 0, 0]),
        &[1; 64],
    ]
    .concat();
    says(
        &with_data(greedy),
        SMALL,
        "report",
        1,
        "needs more memory than ferf allows",
    );
}

#[test]
fn a_limit_in_the_middle_of_a_stream_is_not_called_damage() {
    let two_gib_window = b"\x28\xb5\x2f\xfd\x00\xa8\x09\0\0x";
    let recording = sampled_in("/absent", 0);
    let file = recording.file_bytes(Compression::None);
    let pipe = recording.pipe_bytes(Compression::None);
    let archive = file_member("perf.data", &file);
    for (start, line, status) in [
        (&file, "report", 3),
        (&pipe, "report", 3),
        (&archive, "report", 3),
        (&archive, "archive --unpack perf.data", 1),
    ] {
        let sandbox = with_data([&zstd(start, 0, 0), &two_gib_window[..]].concat());
        let ran = capped(&sandbox, SMALL, line);
        assert_eq!(ran.status, Some(status), "{ran:?}");
        assert!(
            ran.stderr.contains("more memory") && !ran.stderr.contains("damaged"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_compressed_record_that_unpacks_to_no_records() {
    let mut recording = sampled_in("/absent", 0);
    recording.raw(RecordKind::COMPRESSED, &zstd(&[], 0, GIB));
    says(
        &with_recording(&recording),
        SMALL,
        "report",
        3,
        "it holds something other than records",
    );
}

#[test]
fn counts_and_sizes_in_a_header() {
    let plain = sampled_in("/absent", 0).file_bytes(Compression::None);
    let with_word =
        |at: usize, value: u64| [&plain[..at], &words(&[value]), &plain[at + 8..]].concat();
    says(
        &with_data(with_word(32, 1 << 60)),
        SMALL,
        "report",
        1,
        "reaches past the end of the file",
    );
    let word = |at| Endian::Little.u64_at(&plain, at).unwrap() as usize;
    says(
        &with_data(with_word(word(40) + word(48) + 8, 1 << 60)),
        SMALL,
        "report",
        3,
        "feature sections are cut off",
    );

    // Each of 2,000 events claims the whole file as its list of ids.
    let attr = EventAttr::default().encode(64, Endian::Little);
    let len = 1 << 20;
    let mut shared = words(&[
        word(0) as u64,
        104,
        80,
        104,
        80 * 2000,
        len,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ]);
    shared.extend([attr.clone(), words(&[0, len])].concat().repeat(2000));
    shared.resize(len as usize, 0);
    says(
        &with_data(shared),
        SMALL,
        "report",
        1,
        "twice the file's size",
    );

    let mut pipe = Recording::with_chains();
    for _ in 0..1 << 16 {
        pipe.raw(RecordKind::ATTR, &attr);
    }
    says(
        &with_data(pipe.pipe_bytes(Compression::None)),
        SMALL,
        "report",
        1,
        "perf.data: it has over 65536 events, which is past ferf's limit",
    );

    let mut pipe = Recording::with_chains();
    pipe.raw(RecordKind::TRACING_DATA, &words(&[GIB]));
    let formats = zstd(&pipe.pipe_bytes(Compression::None), 0, GIB);
    says(
        &with_data(formats),
        SMALL,
        "report",
        3,
        "cannot be read whole",
    );
}

#[test]
fn many_small_parts_take_no_quadratic_time() {
    let mut recording = Recording::with_chains();
    recording.events[0].ids = (1..500_000).collect();
    for _ in 0..200_000 {
        recording.raw(RecordKind::EVENT_UPDATE, &words(&[2, 0, b'x'.into()]));
    }
    assert_eq!(
        capped(&with_recording(&recording), SMALL, "evlist").stdout,
        "cpu-clock\n"
    );

    let mut recording = sampled_in("/absent", 0);
    recording.features.set(
        features::FERF,
        [words(&[1]), vec![0; 8 << 20], vec![1]].concat(),
    );
    says(
        &with_recording(&recording),
        SMALL,
        "report",
        0,
        "the names in the recording are not used: it is damaged",
    );
}

#[test]
fn compressed_kernel_files_and_binaries() {
    let kernel = MadeUpKernel::new(Arch::X86_64);
    let mut recording = Recording::with_chains();
    recording.mmap(
        -1,
        kernel.text,
        kernel.size(),
        kernel.text,
        "[kernel.kallsyms]_text",
    );
    let sandbox = with_recording(recording.sample(10, 10, &[kernel.text], &[]));
    sandbox.write("bomb", zstd(&[], b'0', 64 * GIB));
    says(
        &sandbox,
        LARGE,
        "report --kallsyms bomb",
        0,
        "unpacks to more than 1073741824 bytes",
    );
    let said = capped(&sandbox, SMALL, "report --kallsyms bomb").stderr;
    assert!(
        said.contains("more memory") && !said.contains("damaged"),
        "{said}"
    );
    // Each level of a boot image is searched for streams.
    let bombs = zstd(&[], 0, GIB).repeat(32);
    sandbox.write(
        "image",
        [b"MZ".to_vec(), zstd(&bombs, 0, 0).repeat(16)].concat(),
    );
    says(
        &sandbox,
        LARGE,
        "report -k image",
        0,
        "unpacks to more than",
    );
}

#[test]
fn a_jit_file_that_a_recording_keeps() {
    let mut recording = sampled_in("//anon", 0);
    let packed = zstd(&[], b'\n', GIB);
    let kept = [&[1, 2][..], &words(&[10, 0, packed.len() as u64]), &packed]
        .concat()
        .repeat(8);
    recording.features.set(
        features::FERF,
        [words(&[1, 3, kept.len() as u64]), kept].concat(),
    );
    says(
        &with_recording(&recording),
        SMALL,
        "report --symfs .",
        0,
        "unpacks to more than",
    );
}

#[test]
fn names_that_nest_or_swell_stay_mangled() {
    let deep = format!("_Z1fI{}iEvv", "P".repeat(50_000));
    // Each template takes the one before it twice.
    let digit = |index| char::from_digit(index, 36).unwrap().to_ascii_uppercase();
    let doubling: String = (1..35)
        .map(|index| format!("S0_IS{0}_S{0}_E", digit(index)))
        .collect();
    for name in [
        deep,
        format!("_Z1fI1pIiiE{doubling}Evv"),
        format!("_R{}C1a{}", "Nv".repeat(9_000), "1b".repeat(9_000)),
    ] {
        let ran = capped(
            &with_function(name.as_bytes(), 16),
            SMALL,
            "script -G -F ip,sym --symfs .",
        );
        assert_eq!(
            ran.stdout.split_whitespace().nth(1),
            Some(&name[..]),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_print_template_that_nests_prints_its_fields() {
    let mut event = event("test:deep", 1, SampleType::RAW);
    (event.attr.kind, event.attr.config) = (attr::TYPE_TRACEPOINT, 7);
    let mut data = tracefmt::TracingData::new(4096, Vec::new(), Vec::new(), Vec::new());
    let value = format!("{}REC->n{}", "(".repeat(400_000), ")".repeat(400_000));
    let format = format!(
        "name: deep\nID: 7\nfield:u8 n; offset:0; size:1; signed:0;\nprint fmt: \"got %d\", {value}"
    );
    data.add(b"test", format.into());
    let mut recording = Recording::new(Endian::Little, vec![event]);
    recording
        .features
        .set(features::TRACING_DATA, data.to_bytes());
    recording.sample_of(
        0,
        Sample {
            mode: CpuMode::User,
            period: PERIOD,
            raw: &[42],
            ..Sample::default()
        },
    );
    assert_eq!(
        capped(&with_recording(&recording), SMALL, "script -F trace")
            .stdout
            .trim(),
        "n=42"
    );
}

#[test]
fn a_function_that_claims_gigabytes_is_not_annotated() {
    says(
        &with_function(b"f", 3 * GIB),
        SMALL,
        "annotate --stdio --symfs . f",
        1,
        "more than 4 MiB of code",
    );
}

#[test]
fn fifos_devices_and_the_kernels_files_are_not_opened() {
    let sandbox = Sandbox::new(FERF);
    for name in ["fifo", "jit-10.dump", "wheel.ko"] {
        assert!(
            Command::new("mkfifo")
                .arg(sandbox.root().join(name))
                .status()
                .unwrap()
                .success()
        );
    }
    let path = |name| sandbox.root().join(name).display().to_string();
    let mut recording = Recording::with_chains();
    let paths = [
        path("fifo"),
        "/dev/full".into(),
        "/proc/self/pagemap".into(),
        path("jit-10.dump"),
        "//anon".into(),
    ];
    for (start, path) in (CODE..).step_by(0x1000).zip(&paths) {
        recording
            .mmap(10, start, 0x1000, 0, path)
            .sample(10, 10, &[], &[start]);
    }
    recording
        .mmap(-1, 0xffff_0000, 0x1000, 0, path("wheel.ko"))
        .sample(10, 10, &[0xffff_0000], &[]);
    recording.save(sandbox.root());
    let said = capped(&sandbox, SMALL, "report -v").stderr;
    for path in paths[..4].iter().chain([&path("wheel.ko")]) {
        assert!(
            said.contains(&format!(" {path}: not a regular file")),
            "{path}: {said}"
        );
    }
    for line in [
        "script -F +srcline",
        "archive -o packed",
        "inject -i perf.data -b --jit -o out.data",
    ] {
        says(&sandbox, SMALL, line, 0, "");
    }
}

#[test]
fn sizes_in_an_archive() {
    let huge = member(
        "[recording]/perf.data",
        tar::EntryType::Regular,
        257 * GIB,
        "",
        &[],
    );
    says(
        &with_data(zstd(&huge, 0, GIB)),
        SMALL,
        "report",
        1,
        "more than 256 GiB",
    );
    let long_name = member(
        "././@LongLink",
        tar::EntryType::GNULongName,
        4 * GIB,
        "",
        &[],
    );
    says(
        &with_data(zstd(&long_name, b'a', 4 * GIB)),
        SMALL,
        "report",
        1,
        "takes over 64 KiB",
    );
    let strays = with_data(file_member("stray", b"").repeat(1000));
    says(
        &strays,
        SMALL,
        "archive --unpack perf.data",
        3,
        "leaving out 984 more files",
    );
}

#[test]
fn an_archive_writes_only_into_its_own_folder() {
    let sandbox = Sandbox::new(FERF);
    let module = MadeUpModule {
        name: "wheel",
        id: build_id(3),
    };
    let outside = sandbox.root().join("outside");
    fs::create_dir(&outside).unwrap();
    let link = |name, kind| member(name, kind, 0, outside.to_str().unwrap(), &[]);
    let id = module.id;
    let members = [
        link("[recording]/link", tar::EntryType::Symlink),
        link("lib", tar::EntryType::Symlink),
        link("hard", tar::EntryType::Link),
        file_member("[recording]/link/file", b"x"),
        file_member("[recording]/../../../outside/file", b"x"),
        file_member(&format!("{}/file", outside.display()), b"x"),
        file_member(&format!("../outside/{id}/debug"), &module.file()),
        file_member(&format!("[kernel.kcore]/{id}/../../../outside/kcore"), b"x"),
        file_member(&format!("lib/{id}/elf"), &module.file()),
        file_member(
            "perf.data",
            &sampled_in("/absent", 0).file_bytes(Compression::None),
        ),
        vec![0; 1024],
    ];
    sandbox.write("archive", members.concat());
    for (line, status) in [("report -i archive", 0), ("archive --unpack archive", 3)] {
        let ran = capped(&sandbox, SMALL, line);
        let refusals = ran
            .stderr
            .matches("its name leads out of the archive")
            .count();
        assert_eq!((ran.status, refusals), (Some(status), 3), "{}", ran.stderr);
    }
    assert_eq!(sandbox.ok("buildid-cache -l"), format!("{id} /lib\n"));
    assert_eq!(
        [outside, sandbox.root().join("tmp")].map(|folder| folder.read_dir().unwrap().count()),
        [0, 0]
    );
}

/// The files of an archive whose recording has a sample in a kernel and its module.
fn archived_files() -> [(String, Vec<u8>); 4] {
    let kernel = MadeUpKernel::new(Arch::X86_64);
    let module = MadeUpModule {
        name: "wheel",
        id: build_id(3),
    };
    let mut recording = Recording::with_chains();
    recording.mmap(
        -1,
        kernel.text,
        kernel.size(),
        kernel.text,
        "[kernel.kallsyms]_text",
    );
    recording
        .mmap(-1, CODE, MadeUpModule::SIZE, 0, "[wheel]")
        .sample(10, 10, &[CODE, kernel.text + 5], &[]);
    let rows = [
        (kernel.id, &b"[kernel.kallsyms]"[..]),
        (module.id, b"[wheel]"),
    ];
    recording
        .features
        .set_build_ids(rows.map(|(id, path)| perfdata::BuildIdEntry {
            mode: CpuMode::Kernel,
            machine: base::MachineId::HOST,
            id: Some(id),
            path,
        }));
    [
        ("perf.data".into(), recording.file_bytes(Compression::None)),
        (format!("k/{}/elf", module.id), module.file()),
        (
            format!("k/{}/kallsyms", kernel.id),
            kernel.kallsyms(0).into_bytes(),
        ),
        (format!("k/{}/elf", kernel.id), kernel.vmlinux()),
    ]
}

proptest! {
    #![proptest_config(testkit::seeded(60))]

    #[test]
    fn no_mutation_of_an_archive_crashes_a_command(
        changes in prop::collection::vec((any::<usize>(), any::<u8>()), 1..12),
    ) {
        let mut files = archived_files();
        for (at, byte) in changes {
            let (_, content) = &mut files[at % 4];
            // The headers of each lie at its start.
            let at = at / 4 % content.len().min(1500);
            content[at] = byte;
        }
        let mut archive = Vec::new();
        for (name, content) in &files {
            archive.extend(file_member(name, content));
        }
        let ran = capped(&with_data(archive), SMALL, "annotate --stdio");
        prop_assert!(matches!(ran.status, Some(0 | 1 | 3)), "{:?} {}", ran.status, ran.stderr);
    }
}
