//! Compressed input that unpacks to far more than its size.

use base::Arch;
use perfdata::{Compression, RecordKind, features};
use testkit::kernel::MadeUpKernel;
use testkit::little_endian::u64s;

use super::{
    GIB, LARGE, SMALL, capped, file_member, mapping, sampled_in, says, with_data, with_recording,
    zstd,
};

fn with_crc(bytes: &[u8]) -> Vec<u8> {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    [bytes, &crc.sum().to_le_bytes()].concat()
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
fn compressed_kernel_files_and_binaries() {
    let kernel = MadeUpKernel::new(Arch::X86_64);
    let mut recording = mapping(&kernel);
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
    let kept = [&[1, 2][..], &u64s(&[10, 0, packed.len() as u64]), &packed]
        .concat()
        .repeat(8);
    recording.features.set(
        features::FERF,
        [u64s(&[1, 3, kept.len() as u64]), kept].concat(),
    );
    says(
        &with_recording(&recording),
        SMALL,
        "report --symfs .",
        0,
        "unpacks to more than",
    );
}
