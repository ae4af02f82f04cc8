//! Archives that are cut, damaged, piped, or somebody's own tar of a folder.

use std::fs;

use base::MachineId;
use perfdata::{BuildIdEntry, Compression, CpuMode};
use testkit::kernel::{MadeUpModule, build_id};

use super::inputs::gzip;
use super::{READERS, SAMPLES, recording, sandbox};

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, *content).unwrap();
    }
    tar.into_inner().unwrap()
}

/// A recording whose one sample is in the function `early` of a module, and then that module.
fn with_module() -> Vec<u8> {
    let module = MadeUpModule {
        name: "wheel",
        id: build_id(3),
    };
    let mut recording = testkit::Recording::with_chains();
    recording
        .mmap(-1, 0x1000, MadeUpModule::SIZE, 0, "[wheel]")
        .sample(10, 10, &[0x1000], &[]);
    let mode = CpuMode::Kernel;
    let machine = MachineId::HOST;
    recording.features.set_build_ids([BuildIdEntry {
        mode,
        machine,
        id: Some(module.id),
        path: b"[wheel]",
    }]);
    let file = [module.file(), vec![0; 4096]].concat();
    tar(&[
        ("perf.data", &recording.file_bytes(Compression::None)),
        (&format!("k/{}/elf", module.id), &file),
    ])
}

#[test]
fn a_cut_archive_gives_the_samples_before_the_cut() {
    let sandbox = sandbox();
    let bytes = recording().file_bytes(Compression::None);
    let whole = tar(&[("perf.data", &bytes)]);
    let cut = 512 + bytes.len() / 2;
    let all = sandbox.ok("script -G -F ip");
    for archive in [whole[..cut].to_vec(), gzip(&whole[..cut])] {
        sandbox.write("in", archive);
        for line in READERS {
            assert!(
                sandbox
                    .fails(3, line)
                    .contains(&format!("in is damaged after {cut} bytes")),
                "{line}"
            );
        }
        let some = sandbox.run("script -G -F ip -i in").stdout;
        assert!(
            all.starts_with(&some) && some.lines().count() > SAMPLES / 3,
            "{some}"
        );
    }
}

#[test]
fn a_cut_binary_is_neither_used_nor_cached() {
    let sandbox = sandbox();
    let whole = with_module();
    sandbox.write("in", &whole);
    assert!(sandbox.ok("script -i in").contains("early"));
    sandbox.write("in", &whole[..whole.len() - 4096]);
    let ran = sandbox.run("script -i in");
    assert!(
        ran.status == Some(3) && ran.stdout.contains("[wheel]") && !ran.stdout.contains("early"),
        "{ran:?}"
    );
    assert!(
        sandbox
            .fails(3, "archive --unpack in")
            .contains("it is cut off")
    );
    assert_eq!(sandbox.ok("buildid-cache -l"), "");
}

#[test]
fn a_wrong_checksum_keeps_the_samples_and_no_binary() {
    let sandbox = sandbox();
    let mut packed = gzip(&with_module());
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    sandbox.write("in", packed);
    let ran = sandbox.run("script -i in");
    assert!(
        ran.status == Some(3) && ran.stdout.contains("[wheel]") && !ran.stdout.contains("early"),
        "{ran:?}"
    );
    assert!(
        ran.stderr.contains("none of its binaries is used"),
        "{ran:?}"
    );
    assert!(
        sandbox
            .fails(1, "archive --unpack in")
            .contains("its compression is damaged")
    );
    assert_eq!(sandbox.ok("buildid-cache -l"), "");
}

#[test]
fn a_recording_is_found_in_a_tar_of_any_folder() {
    let sandbox = sandbox();
    let bytes = fs::read(sandbox.root().join("perf.data")).unwrap();
    let expected = sandbox.ok("script");
    let other = testkit::Recording::with_chains().file_bytes(Compression::None);
    for (members, said) in [
        (&[("case/perf.data", &bytes[..])][..], ""),
        (&[("./a/b/incident.rec", &bytes)], ""),
        (&[("case/perf.data.gz", &gzip(&bytes))], ""),
        (
            &[
                ("README", b"notes"),
                ("case.tar.gz", &gzip(&tar(&[("perf.data", &bytes)]))),
            ],
            "",
        ),
        (
            &[("threads/kcore_dir/modules", b""), ("threads/data", &bytes)],
            "",
        ),
        (
            &[("case/before.data", &other), ("case/perf.data", &bytes)],
            "2 recordings, of which case/perf.data is read",
        ),
    ] {
        sandbox.write("in", gzip(&tar(members)));
        for script in ["$0 script -i in", "cat in | $0 script"] {
            let ran = sandbox.shell(script);
            assert!(
                ran.status == Some(0) && ran.stdout == expected && ran.stderr.contains(said),
                "{script}: {ran:?}"
            );
            assert!(!ran.stderr.contains("leaving out"), "{ran:?}");
        }
    }
}

#[test]
fn a_damaged_header_costs_only_its_own_file() {
    let sandbox = sandbox();
    let bytes = recording().file_bytes(Compression::None);
    let mut archive = tar(&[
        ("first", b""),
        ("notes", &[b'x'; 70_000]),
        ("perf.data", &bytes),
    ]);
    archive[512] ^= 1;
    sandbox.write("in", archive);
    let ran = sandbox.run("script -i in");
    assert!(
        ran.status == Some(3) && ran.stdout == sandbox.ok("script"),
        "{ran:?}"
    );
    assert!(
        ran.stderr
            .contains("after 512 bytes, at offset 0x200: a file is lost"),
        "{ran:?}"
    );
}

#[test]
fn a_link_says_which_recording_is_meant() {
    let sandbox = sandbox();
    sandbox.write(
        "a.data",
        testkit::Recording::with_chains().file_bytes(Compression::None),
    );
    let script =
        "mv perf.data z.data; ln -s z.data perf.data; tar -Pcf in $PWD/*.data; $0 script -i in";
    assert_eq!(sandbox.shell(script).stdout, sandbox.ok("script"));
}
