//! Where instructions come from, and what a recording carries.

use symbols::KernelCode;
use symbols::kernel::{Running, SavedKcore};
use testkit::kernel::TableLayout;

use super::*;

/// The source, the address shown, and the first byte of `fn7`.
fn code_of(scene: &Scene, opened: &Opened) -> Option<(Source, u64, u8)> {
    let start = scene.kernel.address("fn7") + SLIDE;
    let code = opened
        .object
        .code(Position(start)..Position(start + 8), 0)?;
    assert_eq!(code.bytes[4..], [7, 0, 0, 0]);
    Some((code.source, code.address.0, code.bytes[0]))
}

#[test]
fn code_comes_from_a_vmlinux_then_kcore_then_the_boot_image() {
    let scene = Scene::new();
    let linked = scene.kernel.address("fn7");
    scene.host.write(
        format!("/boot/vmlinuz-{RELEASE}"),
        scene.kernel.payload(TableLayout::Linux5_10),
    );
    assert_eq!(
        code_of(&scene, &scene.open()),
        Some((Source::BootImage, linked, 0xf3))
    );
    scene.boot(&scene.kernel, SLIDE, BASE);
    assert_eq!(
        code_of(&scene, &scene.open()),
        Some((Source::Kcore, linked, 0x90))
    );
    scene.host.write("/boot/vmlinux", scene.kernel.vmlinux());
    assert_eq!(
        code_of(&scene, &scene.open()),
        Some((Source::Vmlinux, linked, 0xf3))
    );
}

#[test]
fn kcore_serves_only_its_own_placement_and_is_saved_once_for_each() {
    let scene = Scene::new();
    let open = || {
        let opened = scene.open();
        opened
            .symbolizer
            .kernel_map(&map(b"[wheel]", BASE, MadeUpModule::SIZE, 0, None));
        opened
    };
    let is_saved_anew = || {
        matches!(
            Running::new(scene.host.clone(), scene.options.clone())
                .cache_kcore(false)
                .unwrap(),
            SavedKcore::New(_)
        )
    };
    for (slide, base, reason) in [
        (REBOOTED, BASE, "the kernel has moved"),
        (SLIDE, BASE + 0x8000, "module wheel has moved"),
    ] {
        scene.boot(&scene.kernel, slide, base);
        assert_eq!([is_saved_anew(), is_saved_anew()], [true, false]);
        let opened = open();
        assert_eq!(code_of(&scene, &opened), None);
        assert!(
            opened
                .object
                .trail()
                .main_refusal(Need::Code)
                .unwrap()
                .1
                .reason
                .contains(reason)
        );
    }
    scene.boot(&scene.kernel, SLIDE, BASE);
    assert!(is_saved_anew());
    scene.boot(&scene.kernel, REBOOTED, BASE);
    assert_eq!(
        code_of(&scene, &open()),
        Some((Source::Kcore, scene.kernel.address("fn7"), 0x90))
    );
}

const PROGRAM: u64 = BASE - 0x10_0000;
const TRAMPOLINE: u64 = BASE - 0x20_0000;

/// Reads a recording on a machine that has nothing.
fn check_embedded(section: &[u8]) {
    let mut scene = Scene::new();
    scene.recorded.embedded = Some(section.to_vec());
    scene.open().names(
        scene.inside("fn7"),
        "fn7",
        Source::Embedded,
        Confidence::Verified,
    );
    assert_eq!(scene.open().name(scene.inside("fn8")), None);
    let opened = scene.open_module("[wheel]", Some(wheel().id));
    opened.names(BASE + 0x141, "cold", Source::Embedded, Confidence::Verified);
    let trampoline = opened
        .symbolizer
        .kernel_gap(MachineId::HOST, RuntimeAddress(TRAMPOLINE + 9))
        .unwrap();
    assert_eq!(
        trampoline
            .function_at(Position(TRAMPOLINE + 9), 0)
            .unwrap()
            .name,
        b"ftrace_trampoline"
    );
    let program = opened
        .symbolizer
        .kernel_symbol(
            MachineId::HOST,
            RuntimeAddress(PROGRAM),
            3,
            1,
            b"bpf_prog_1_x",
        )
        .object;
    assert_eq!(
        *program
            .code(Position(PROGRAM + 1)..Position(PROGRAM + 3), 0)
            .unwrap()
            .bytes,
        [2, 3]
    );

    scene.give_kallsyms(scene.kernel.next_build().kallsyms(0));
    assert_eq!(
        scene.open().name(scene.inside("fn7")).as_deref(),
        Some("fn7")
    );
}

#[test]
fn a_recording_embeds_what_was_hit() {
    let mut scene = Scene::new();
    scene.recorded.live = true;
    scene.options.buildid_dir = None;
    scene.boot(&scene.kernel, SLIDE, BASE);
    let trampoline = format!("{TRAMPOLINE:x} t ftrace_trampoline\t[__builtin__ftrace]\n");
    scene.host.write(
        "/proc/kallsyms",
        scene.kernel.kallsyms(SLIDE) + &wheel().kallsyms(BASE) + &trampoline,
    );
    let Opened {
        symbolizer,
        object: module,
    } = scene.open_module("[wheel]", Some(wheel().id));
    let [core, trampoline] = [scene.inside("fn7"), TRAMPOLINE].map(|address| {
        symbolizer
            .kernel_gap(MachineId::HOST, RuntimeAddress(address))
            .unwrap()
    });
    let hits = [
        (&core, scene.inside("fn7")),
        (&module, BASE + 0x140),
        (&trampoline, TRAMPOLINE),
    ];
    let code = KernelCode {
        start: PROGRAM,
        name: "bpf_prog_1_x".into(),
        bytes: vec![1, 2, 3],
    };
    let embedding = symbolizer.embed(
        hits.map(|(object, address)| (object, Position(address), 0)),
        vec![code],
    );
    assert_eq!(
        embedding
            .build_ids
            .iter()
            .map(|row| row.id)
            .collect::<Vec<_>>(),
        [scene.kernel.id, wheel().id]
    );
    check_embedded(&embedding.section);
}

#[test]
fn version_1_of_the_section_stays_readable_and_others_are_refused() {
    let section = include_bytes!("section-v1.bin");
    check_embedded(section);
    for (bytes, reason) in [
        ([&[2], section.split_at(1).1].concat(), "version 2"),
        (section[..100].to_vec(), "damaged"),
    ] {
        let mut scene = Scene::new();
        scene.recorded.embedded = Some(bytes);
        assert!(scene.open().said(0)[0].contains(reason));
    }
}
