//! The build-id cache and archives.

use std::fs::{self, File};
use std::path::Path;

use base::decompress::Decompressed;
use symbols::archive::{self, Packing};
use symbols::cache::{Cache, EntryKind};
use symbols::kernel::Running;

use super::*;

fn cache_of(scene: &Scene) -> Cache {
    Cache::new(scene.options.buildid_dir.clone().unwrap())
}

#[test]
fn a_zeroed_kallsyms_is_never_stored_and_one_in_the_cache_is_replaced() {
    let scene = Scene::new();
    let zeroed: String = scene
        .kernel
        .kallsyms(0)
        .lines()
        .map(|line| format!("{:016}{}\n", 0, &line[16..]))
        .collect();
    let running = || Running::new(scene.host.clone(), scene.options.clone());
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene.host.write("/proc/kallsyms", &zeroed);
    running().remember().unwrap();
    scene.open().refuses(scene.inside("fn7"), "kptr_restrict");
    assert!(running().placement().is_none() && cache_of(&scene).entries().is_empty());

    scene.boot(&scene.kernel, SLIDE, BASE);
    let by_reading = || {
        assert_eq!(
            scene.open().name(scene.inside("fn7")).as_deref(),
            Some("fn7")
        )
    };
    for replace in [&by_reading as &dyn Fn(), &|| running().remember().unwrap()] {
        let stored = scene.host.write(
            format!("/cache/[kernel.kallsyms]/{}/kallsyms", scene.kernel.id),
            &zeroed,
        );
        replace();
        assert!(
            fs::read_to_string(stored)
                .unwrap()
                .starts_with(&scene.kernel.kallsyms(SLIDE))
        );
    }
    scene.boot(&scene.kernel, REBOOTED, BASE);
    let (placement, end) = running().placement().unwrap();
    assert_eq!(
        (placement.address, end),
        (
            scene.kernel.text + REBOOTED,
            Some(placement.address + scene.kernel.size())
        )
    );
}

#[test]
fn an_entry_is_a_copy_in_perfs_layout_and_is_checked_on_use() {
    let scene = Scene::new();
    let (cache, id) = (cache_of(&scene), wheel().id);
    let original = scene.host.write("/wheel.ko", wheel().file());
    let add = || {
        cache.add_file(
            b"/../../x/wheel.ko",
            &id,
            EntryKind::Elf,
            &File::open(&original).unwrap(),
        )
    };
    let stored = add().unwrap();
    assert_eq!(stored, cache.root().join(format!("x/wheel.ko/{id}/elf")));
    let link = cache
        .root()
        .join(format!(".build-id/03/{}", &id.to_string()[2..]));
    assert_eq!(
        fs::read_link(link).unwrap(),
        Path::new(&format!("../../x/wheel.ko/{id}"))
    );

    fs::write(
        &original,
        MadeUpModule {
            id: build_id(9),
            ..wheel()
        }
        .file(),
    )
    .unwrap();
    assert_eq!(
        scene.open_module("[wheel]", Some(id)).name(BASE).as_deref(),
        Some("early")
    );
    fs::copy(&original, &stored).unwrap();
    scene
        .open_module("[wheel]", Some(id))
        .refuses(BASE, "does not match");
    assert!(add().unwrap_err().to_string().contains("no longer"));
}

#[test]
fn trimming_removes_the_oldest_and_nothing_that_is_not_an_entry() {
    let scene = Scene::new();
    let cache = cache_of(&scene);
    let bystander = scene.host.write("/cache/notes/cafe/elf", "mine");
    for (seed, age) in [(1, 10), (2, 30), (3, 20)] {
        let stored = cache
            .add_bytes(b"/bin/x", &build_id(seed), EntryKind::Elf, &[0; 100])
            .unwrap();
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(age);
        File::open(stored)
            .unwrap()
            .set_times(fs::FileTimes::new().set_accessed(then).set_modified(then))
            .unwrap();
    }
    assert_eq!(
        cache
            .trim(150)
            .unwrap()
            .iter()
            .map(|entry| entry.id)
            .collect::<Vec<_>>(),
        [build_id(2), build_id(3)]
    );
    cache.trim(0).unwrap();
    assert!(
        bystander.exists()
            && !cache.root().join("bin").exists()
            && !cache.root().join(".build-id").exists()
    );
}

fn check_archive(bytes: &[u8]) {
    let scene = Scene::new();
    let stream = Decompressed::new(std::io::Cursor::new(bytes.to_vec())).unwrap();
    let unpacked = archive::unpack(
        stream,
        &cache_of(&scene),
        Some(&scene.host.root().join("out")),
    )
    .unwrap();
    assert_eq!(
        (
            fs::read(unpacked.recording.unwrap()).unwrap(),
            unpacked.diagnostics
        ),
        (b"PERFILE2".into(), Vec::new())
    );
    scene.open().names(
        scene.inside("fn7"),
        "fn7",
        Source::Vmlinux,
        Confidence::Verified,
    );
    scene.open_module("[wheel]", Some(wheel().id)).names(
        BASE,
        "early",
        Source::ModuleFile,
        Confidence::Verified,
    );
}

#[test]
fn an_archive_takes_the_files_to_another_machine() {
    let scene = Scene::new();
    scene.host.write("/boot/vmlinux", scene.kernel.vmlinux());
    scene.host.write(wheel().path(), wheel().file());
    // Objects are told apart by ids that count within one symbolizer.
    let Opened {
        symbolizer,
        object: proper,
    } = scene.open();
    let open_module = |path: &str, id| {
        let map = map(path.as_bytes(), BASE, MadeUpModule::SIZE, 0, Some(id));
        symbolizer.kernel_map(&map).unwrap().object
    };
    let module = open_module(&wheel().path(), wheel().id);
    let lost = open_module("[lost]", build_id(9));
    let hits = [
        (&proper, Position(scene.inside("fn7"))),
        (&module, Position(BASE)),
        (&lost, Position(BASE)),
    ];
    let packing = Packing::of(&symbolizer, hits);
    assert!(
        matches!(&packing.diagnostics[..], [only] if only.message.starts_with("[lost] is not in the archive")),
        "{:#?}",
        packing.diagnostics
    );
    let mut bytes = Vec::new();
    packing
        .write(&scene.host.write("/perf.data", "PERFILE2"), &mut bytes)
        .unwrap();
    check_archive(&bytes);
}

#[test]
fn version_1_of_the_archive_stays_readable() {
    check_archive(include_bytes!("archive-v1.tar.zst"));
}

#[test]
fn perfs_archives_fill_the_cache_and_hostile_ones_write_nowhere_else() {
    let scene = Scene::new();
    let (id, outside) = (wheel().id, scene.host.root().join("outside"));
    fs::create_dir(&outside).unwrap();
    let mut tar = tar::Builder::new(bzip2::write::BzEncoder::new(
        Vec::new(),
        bzip2::Compression::fast(),
    ));
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    tar.append_link(&mut link, "lib", &outside).unwrap();
    let names = [
        format!("lib/w.ko/{id}/elf"),
        format!("../outside/{id}/debug"),
        format!("lib/x/{}/elf", build_id(9)),
        ".profile".into(),
    ];
    for name in names {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(wheel().file().len() as u64);
        header.set_cksum();
        tar.append(&header, &wheel().file()[..]).unwrap();
    }
    let file = scene.host.write(
        "/perf.data.tar.bz2",
        tar.into_inner().unwrap().finish().unwrap(),
    );
    assert!(archive::is_archive(&file));
    let unpacked = archive::unpack(
        Decompressed::new(File::open(file).unwrap()).unwrap(),
        &cache_of(&scene),
        None,
    )
    .unwrap();
    assert_eq!(
        (unpacked.files, unpacked.diagnostics.len()),
        (1, 3),
        "{unpacked:#?}"
    );
    assert_eq!(
        cache_of(&scene)
            .entries()
            .iter()
            .map(|entry| entry.id)
            .collect::<Vec<_>>(),
        [id]
    );
    assert_eq!(outside.read_dir().unwrap().count(), 0);
}
