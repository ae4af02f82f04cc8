//! Archives with false sizes, paths that lead outside, and damage.

use base::Arch;
use perfdata::{Compression, CpuMode};
use proptest::prelude::*;
use std::fs;
use testkit::Sandbox;
use testkit::kernel::{MadeUpKernel, MadeUpModule, build_id};

use super::{
    CODE, FERF, GIB, SMALL, capped, file_member, mapping, member, sampled_in, says, with_data, zstd,
};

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
    let mut recording = mapping(&kernel);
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
