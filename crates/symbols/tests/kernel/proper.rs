//! The names of the kernel proper.

use std::time::{Duration, SystemTime};

use symbols::EntryChains;
use testkit::kernel::TableLayout;

use super::Confidence::*;
use super::*;

#[test]
fn the_running_kernel_is_used_across_a_reboot_but_another_never() {
    let scene = Scene::new();
    scene.boot(&scene.kernel.next_build(), SLIDE, BASE);
    scene
        .open()
        .refuses(scene.inside("fn7"), "this machine runs another kernel");
    scene.boot(&scene.kernel, REBOOTED, BASE);
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Verified);
    // That reading went into the cache.
    scene.boot(&scene.kernel.next_build(), SLIDE, BASE);
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Verified);
}

#[test]
fn without_a_build_id_the_running_kernel_must_lie_where_the_recorded_one_did() {
    let scene = Scene {
        recorded_id: None,
        ..Scene::new()
    };
    scene.boot(&scene.kernel, REBOOTED, BASE);
    scene.open().refuses(scene.inside("fn7"), "lies elsewhere");
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Unverified);
}

#[test]
fn without_a_build_id_a_kernel_that_came_after_the_recording_is_not_used() {
    let mut scene = Scene {
        recorded_id: None,
        ..Scene::new()
    };
    scene.recorded.written = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(2000));
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene.host.write("/proc/stat", "cpu 1 2 3\nbtime 1000\n");
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Unverified);

    // It has the same release, address and size, and would call this address fn6.
    let rebuilt = scene.kernel.next_build();
    scene.boot(&rebuilt, SLIDE, BASE);
    scene.host.write("/proc/stat", "cpu 1 2 3\nbtime 3000\n");
    scene
        .host
        .write(format!("/boot/System.map-{RELEASE}"), rebuilt.kallsyms(0));
    scene.host.write(
        format!("/boot/vmlinuz-{RELEASE}"),
        rebuilt.payload(TableLayout::Linux6_4),
    );
    scene
        .open()
        .refuses(scene.inside("fn7"), "not written during this boot");

    scene.boot(&scene.kernel, SLIDE, BASE);
    scene.options.kallsyms = Some("/proc/kallsyms".into());
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Unverified);
}

#[test]
fn a_kernel_is_followed_through_fifteen_moves() {
    let mut scene = Scene::new();
    scene.give_kallsyms(scene.kernel.kallsyms(0));
    let symbolizer = scene.symbolizer();
    let names = (0..20).map(|moves| {
        let text = scene.kernel.text + moves * 0x20_0000;
        let kernel = map(
            b"[kernel.kallsyms]_text",
            text,
            scene.kernel.size(),
            text,
            None,
        );
        let object = symbolizer.kernel_map(&kernel).unwrap().object;
        object
            .function_at(Position(text + 0x45), 0)
            .map(|it| it.name.to_vec())
            .ok_or(object.trail().why_unnamed().0)
    });
    let names: Vec<_> = names.collect();
    assert!(
        names[..16].iter().all(|name| name.as_deref() == Ok(b"fn1")),
        "{names:?}"
    );
    assert!(
        names[16..]
            .iter()
            .all(|name| name.as_ref().is_err_and(|why| why.contains("16 times"))),
        "{names:?}"
    );
}

#[test]
fn a_vmlinux_is_found_in_each_place_under_symfs() {
    let places = [
        "vmlinux",
        "boot/vmlinux",
        "boot/vmlinux-R",
        "lib/modules/R/build/vmlinux",
        "usr/lib/debug/boot/vmlinux-R",
    ];
    for place in places
        .into_iter()
        .chain(["usr/lib/debug/lib/modules/R/vmlinux"])
    {
        let mut scene = Scene::new();
        scene.options.symfs = Some(scene.host.root().join("symfs"));
        scene
            .host
            .write("/symfs/vmlinux", scene.kernel.next_build().vmlinux());
        scene
            .open()
            .refuses(scene.inside("fn7"), "does not match the recording's");
        scene.host.write(
            format!("/symfs/{}", place.replace('R', RELEASE)),
            scene.kernel.vmlinux(),
        );
        scene
            .open()
            .names(scene.inside("fn7"), "fn7", Source::Vmlinux, Verified);
        scene.options.ignore_vmlinux = true;
        assert_eq!(scene.open().name(scene.inside("fn7")), None, "{place}");
    }
}

#[test]
fn a_boot_image_is_enough_and_is_unpacked_once() {
    for place in [
        format!("/boot/vmlinuz-{RELEASE}"),
        format!("/usr/lib/modules/{RELEASE}/vmlinuz"),
        "/boot/vmlinuz-linux".into(),
    ] {
        let scene = Scene::new();
        let packed = |kernel: &MadeUpKernel| {
            zstd::encode_all(&kernel.payload(TableLayout::Linux6_4)[..], 1).unwrap()
        };
        scene.host.write(&place, packed(&scene.kernel.next_build()));
        scene.open().refuses(scene.inside("fn7"), "does not match");
        let image = scene.host.write(&place, packed(&scene.kernel));
        scene
            .open()
            .names(scene.inside("fn7"), "fn7", Source::BootImage, Verified);
        std::fs::remove_file(image).unwrap();
        scene
            .open()
            .names(scene.inside("fn599"), "fn599", Source::BootImage, Verified);
    }
}

#[test]
fn a_unified_image_is_found_wherever_it_is_installed() {
    for place in [
        format!("/boot/EFI/Linux/0123abcd-{RELEASE}.efi"),
        "/efi/EFI/Linux/arch-linux.efi".into(),
        "/boot/efi/EFI/BOOT/BOOTX64.EFI".into(),
        format!("/lib/modules/{RELEASE}/vmlinuz-virt.efi"),
    ] {
        let scene = Scene::new();
        let linux = zstd::encode_all(&scene.kernel.payload(TableLayout::Linux6_4)[..], 1).unwrap();
        let initrd = zstd::encode_all(&b"module"[..], 1).unwrap().repeat(100);
        let image = testkit::kernel::efi_program(&[(".initrd", &initrd), (".linux", &linux)]);
        scene.host.write(&place, image);

        let loader = testkit::kernel::efi_program(&[(".text", b"code")]);
        scene.host.write("/boot/EFI/debian/grubx64.efi", loader);
        let older = testkit::kernel::efi_program(&[(".uname", b"5.10.0"), (".linux", b"old")]);
        scene.host.write("/boot/EFI/Linux/older.efi", older);

        let opened = scene.open();
        opened.names(scene.inside("fn7"), "fn7", Source::BootImage, Verified);
        let trail = format!("{:?}", opened.object.trail());
        assert!(
            !trail.contains("grubx64") && !trail.contains("older"),
            "{trail}"
        );
    }
}

#[test]
fn a_list_without_a_build_id_is_used_with_one_line_of_doubt() {
    let mut scene = Scene::new();
    scene.host.write(
        format!("/boot/System.map-{RELEASE}"),
        scene.kernel.kallsyms(0),
    );
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::SystemMap, Unverified);
    scene.give_kallsyms(zstd::encode_all(scene.kernel.kallsyms(REBOOTED).as_bytes(), 1).unwrap());
    let opened = scene.open();
    opened.names(scene.inside("fn7"), "fn7", Source::Kallsyms, Unverified);
    assert!(matches!(&opened.said(0)[..], [line] if line.contains("cannot be verified")));
    assert_eq!(
        opened.name(scene.kernel.text + SLIDE + scene.kernel.size()),
        None
    );

    scene
        .host
        .write("/given/notes", notes(scene.kernel.id, Endian::Little));
    let opened = scene.open();
    opened.names(scene.inside("fn7"), "fn7", Source::Kallsyms, Verified);
    assert_eq!(opened.said(0), [""; 0]);
}

#[test]
fn bad_lists_are_named_as_what_they_are() {
    let kernel = MadeUpKernel::new(Arch::X86_64);
    let whole = kernel.kallsyms(0);
    let zeroed: String = whole
        .lines()
        .map(|line| format!("{:016}{}\n", 0, &line[16..]))
        .collect();
    let reversed: String = whole.lines().rev().flat_map(|line| [line, "\n"]).collect();
    for (text, reason) in [
        (zeroed, "kptr_restrict"),
        (whole[..120].to_owned(), "cut off"),
        (reversed[..9000].to_owned(), "cut off"),
        (
            whole.replace("ffffffff81000100", "ffffffff8100 100"),
            "line 7",
        ),
        (
            whole.replace("9600 T _etext", "9700 T _etext"),
            "0x9700 bytes long",
        ),
        (whole.replace(" _text", " _other"), "no _text"),
        (kernel.kallsyms(0x10), "cannot have moved"),
        (whole.replace("fn9\n", "el0_svc\n"), "it is for arm64"),
        (String::new(), "empty"),
    ] {
        let mut scene = Scene::new();
        scene.give_kallsyms(text);
        scene.open().refuses(scene.inside("fn7"), reason);
    }
}

#[test]
fn the_first_part_of_a_cut_off_list_is_used() {
    let mut scene = Scene::new();
    scene.give_kallsyms(&scene.kernel.kallsyms(0)[..3000]);
    assert_eq!(
        scene.open().name(scene.inside("fn7")).as_deref(),
        Some("fn7")
    );
    scene.open().refuses(scene.inside("fn500"), "cut off");
}

#[test]
fn a_list_of_the_next_build_is_refuted_by_a_file_with_the_right_build_id() {
    let mut scene = Scene::new();
    scene.host.write("/boot/vmlinux", scene.kernel.vmlinux());
    scene.give_kallsyms(scene.kernel.kallsyms(REBOOTED));
    scene
        .open()
        .names(scene.inside("fn7"), "fn7", Source::Kallsyms, Inferred);
    scene.give_kallsyms(scene.kernel.next_build().kallsyms(REBOOTED));
    let opened = scene.open();
    opened.names(scene.inside("fn7"), "fn7", Source::Vmlinux, Verified);
    assert!(matches!(&opened.said(0)[..], [line] if line.starts_with("not using kallsyms")));
}

#[test]
fn a_list_of_the_next_build_is_refuted_by_call_chains() {
    let mut scene = Scene::new();
    scene.kernel.functions[10].1 = "entry_SYSCALL_64".into();
    scene.kernel.functions[20].1 = "do_syscall_64".into();
    let chain = vec![
        scene.inside("entry_SYSCALL_64") + 0x30,
        scene.inside("do_syscall_64"),
        scene.inside("fn7"),
    ];
    scene.recorded.entry_chains = Some(EntryChains(Arc::new(move || vec![chain.clone(); 10])));
    scene.give_kallsyms(scene.kernel.kallsyms(0));
    assert_eq!(
        scene.open().name(scene.inside("fn7")).as_deref(),
        Some("fn7")
    );
    scene.give_kallsyms(scene.kernel.next_build().kallsyms(0));
    scene.open().refuses(
        scene.inside("fn7"),
        "entry_SYSCALL_64, which would call fn19",
    );
}

#[test]
fn a_kernel_whose_addresses_were_hidden_is_not_placed_by_guessing() {
    let mut scene = Scene::new();
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene.host.write("/boot/vmlinux", scene.kernel.vmlinux());
    let open = |scene: &Scene, address| {
        let symbolizer = scene.symbolizer();
        symbolizer.add_build_id(MachineId::HOST, b"[kernel.kallsyms]", scene.kernel.id, true);
        Opened {
            object: symbolizer
                .kernel_gap(MachineId::HOST, RuntimeAddress(address))
                .unwrap(),
            symbolizer,
        }
    };
    open(&scene, scene.inside("fn7"))
        .refuses(scene.inside("fn7"), "does not say where the kernel lay");
    scene.options.kallsyms = Some("/proc/kallsyms".into());
    open(&scene, scene.inside("fn7")).names(
        scene.inside("fn7"),
        "fn7",
        Source::Kallsyms,
        Unverified,
    );
    assert_eq!(
        open(&scene, BASE + 0x141).name(BASE + 0x141).as_deref(),
        Some("cold")
    );
}

#[test]
fn entry_trampolines_have_the_names_of_the_page_that_they_copy() {
    let mut scene = Scene::new();
    scene.give_kallsyms(scene.kernel.kallsyms(0) + "ffffffff81001000 T _entry_trampoline\n");
    let Opened { symbolizer, .. } = scene.open();
    let second_cpu = 0xffff_fe00_0003_2000;
    let unmapped = symbolizer
        .kernel_gap(MachineId::HOST, RuntimeAddress(second_cpu + 0x45))
        .unwrap();
    let function = unmapped
        .function_at(Position(second_cpu + 0x45), 0)
        .unwrap();
    assert_eq!(
        (function.name, function.start),
        (&b"fn65"[..], Position(second_cpu + 0x40))
    );

    let (copy, page) = (0xffff_fe00_1000_0000, scene.kernel.text + SLIDE + 0x1000);
    let placed = symbolizer
        .kernel_map(&map(
            b"__entry_SYSCALL_64_trampoline",
            copy,
            0x1000,
            page,
            None,
        ))
        .unwrap();
    assert_eq!(
        placed
            .object
            .function_at(placed.position(RuntimeAddress(copy + 0x45)), 0)
            .unwrap()
            .name,
        b"fn65"
    );
    assert_eq!(placed.object.path(), b"[kernel.kallsyms]");
}

#[test]
fn each_guest_has_its_own_kernel_and_never_the_hosts() {
    let mut scene = Scene::new();
    scene.boot(&scene.kernel, SLIDE, BASE);
    let mut other = scene.kernel.next_build();
    other.functions[6].1 = "_ZN5sched4tickEv".into();
    scene
        .host
        .write("/guests/41/proc/kallsyms", scene.kernel.kallsyms(REBOOTED));
    scene
        .host
        .write("/guests/42/proc/kallsyms", other.kallsyms(0));
    scene.options.guest_mount = Some(scene.host.root().join("guests"));
    let name_in = |scene: &Scene, pid| {
        let (symbolizer, text) = (scene.symbolizer(), scene.kernel.text + SLIDE);
        let kernel = map(
            b"[guest.kernel.kallsyms]_text",
            text,
            scene.kernel.size(),
            text,
            None,
        );
        let object = symbolizer
            .kernel_map(&MapInfo {
                machine: MachineId(pid),
                ..kernel
            })
            .unwrap()
            .object;
        Opened { symbolizer, object }.name(scene.inside("fn7"))
    };
    assert_eq!(
        [41, 42, 43].map(|pid| name_in(&scene, pid)),
        [Some("fn7".into()), Some("sched::tick".into()), None]
    );
    scene.options.guest_vmlinux = Some(
        scene
            .host
            .write("/bzImage", other.payload(TableLayout::Linux7)),
    );
    assert_eq!(name_in(&scene, 0).as_deref(), Some("sched::tick"));
}
