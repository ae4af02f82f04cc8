//! The names of modules, which move on their own.

use symbols::kernel::Running;

use super::Confidence::*;
use super::*;

const SPIN: (u64, &str) = (BASE + 0x45, "engine::Wheel::spin");
/// So near that the module's symbols still lie in its recorded map.
const MOVED: u64 = BASE + 0x1000;

#[test]
fn a_file_is_placed_by_section_in_any_of_its_places() {
    let (path, file) = (wheel().path(), wheel().file());
    let packed = zstd::encode_all(&file[..], 1).unwrap();
    let elsewhere = format!("/usr/lib/modules/{RELEASE}/updates/dkms/wheel.ko");
    for (place, content) in [
        (&path, &file),
        (&format!("/usr{path}.zst"), &packed),
        (&format!("/usr/lib/debug{path}"), &file),
        (&elsewhere, &file),
    ] {
        let scene = Scene::new();
        scene.host.write(place, content);
        let opened = scene.open_module(&path, Some(wheel().id));
        opened.names(SPIN.0, SPIN.1, Source::ModuleFile, Verified);
        let names = [0, 0x13f, 0x140, 0x160].map(|offset| opened.name(BASE + offset));
        assert_eq!(
            names,
            [Some("early"), Some(SPIN.1), Some("cold"), None].map(|name| name.map(String::from))
        );
        assert_eq!(
            opened.object.link_address(Position(SPIN.0)).unwrap().0,
            0x505
        );
    }
}

#[test]
fn a_rebuilt_module_is_refused_as_a_file_and_in_a_list() {
    let scene = Scene::new();
    scene.host.write(wheel().path(), wheel().file());
    scene
        .open_module(&wheel().path(), Some(build_id(9)))
        .refuses(SPIN.0, "does not match");
    scene.boot(&scene.kernel, SLIDE, BASE);
    // The second time it is the cached copy that knows the module's build id.
    for _ in 0..2 {
        scene
            .open_module("[wheel]", Some(build_id(9)))
            .refuses(SPIN.0, "does not match");
    }
    scene.open_module("[wheel]", Some(wheel().id)).names(
        SPIN.0,
        SPIN.1,
        Source::ModuleFile,
        Verified,
    );
}

#[test]
fn a_file_without_a_recorded_build_id_stands_and_falls_with_its_kernel() {
    let scene = Scene::new();
    scene.host.write(wheel().path(), wheel().file());
    scene
        .open_module(&wheel().path(), None)
        .names(SPIN.0, SPIN.1, Source::ModuleFile, Unverified);
    scene
        .host
        .write(format!("/boot/vmlinux-{RELEASE}"), scene.kernel.vmlinux());
    scene
        .open_module(&wheel().path(), None)
        .names(SPIN.0, SPIN.1, Source::ModuleFile, Inferred);
    scene.host.write(
        format!("/boot/vmlinux-{RELEASE}"),
        scene.kernel.next_build().vmlinux(),
    );
    scene
        .open_module(&wheel().path(), None)
        .refuses(SPIN.0, "another build of the kernel");
}

#[test]
fn a_module_that_moved_is_followed_or_left_unnamed() {
    let mut scene = Scene::new();
    scene.give_kallsyms(scene.kernel.kallsyms(SLIDE) + &wheel().kallsyms(MOVED));
    scene
        .open_module(&wheel().path(), None)
        .names(SPIN.0, SPIN.1, Source::Kallsyms, Unverified);
    scene
        .open_module("[wheel]", None)
        .refuses(MOVED + 0x45, "lies elsewhere");
    scene
        .host
        .write("/given/modules", wheel().proc_modules(MOVED));
    scene
        .open_module("[wheel]", None)
        .names(SPIN.0, SPIN.1, Source::Kallsyms, Unverified);
    scene.host.write(
        "/given/modules",
        wheel().proc_modules(MOVED).replace("12288", "20480"),
    );
    scene
        .open_module("[wheel]", None)
        .refuses(SPIN.0, "different size");
}

#[test]
fn a_list_that_ends_among_a_modules_symbols_does_not_name_it() {
    let mut scene = Scene::new();
    let whole = scene.kernel.kallsyms(SLIDE) + &wheel().kallsyms(BASE);
    scene.give_kallsyms(&whole[..whole.len() - 12]);
    scene
        .open_module("[wheel]", None)
        .refuses(SPIN.0, "cut off");
    assert_eq!(
        scene.open().name(scene.inside("fn7")).as_deref(),
        Some("fn7")
    );
}

#[test]
fn a_module_that_is_gone_keeps_the_names_read_while_it_was_loaded() {
    let mut scene = Scene::new();
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene
        .options
        .loaded_modules
        .extend(Running::new(scene.host.clone(), Options::default()).module_symbols(b"wheel"));
    scene
        .host
        .write("/proc/kallsyms", scene.kernel.kallsyms(SLIDE));
    scene.open_module("[wheel]", Some(wheel().id)).names(
        SPIN.0,
        SPIN.1,
        Source::Kallsyms,
        Verified,
    );
}

#[test]
fn a_module_that_loads_while_sampling_goes_on_is_named() {
    let mut scene = Scene::new();
    scene.recorded.live = true;
    scene.boot(&scene.kernel, SLIDE, BASE);
    scene
        .host
        .write("/proc/kallsyms", scene.kernel.kallsyms(SLIDE));
    let Opened { symbolizer, object } = scene.open();
    assert!(
        object
            .function_at(Position(scene.inside("fn7")), 0)
            .is_some()
    );
    scene.boot(&scene.kernel, SLIDE, BASE);
    let object = symbolizer
        .kernel_map(&map(
            b"[wheel]",
            BASE,
            MadeUpModule::SIZE,
            0,
            Some(wheel().id),
        ))
        .unwrap()
        .object;
    Opened { symbolizer, object }.names(SPIN.0, SPIN.1, Source::Kallsyms, Verified);
}

#[test]
fn a_module_that_starts_with_pages_of_stubs_is_named_where_no_module_has_moved() {
    let others = [("brd", BASE + 0x8000), ("loop", BASE + 0x1_0000)];
    for (moved, name) in [(0, Some("early")), (0x4000, None)] {
        let mut scene = Scene::new();
        let listed = others
            .map(|(name, base)| MadeUpModule { name, ..wheel() }.kallsyms(base + moved))
            .concat();
        scene.give_kallsyms(
            scene.kernel.kallsyms(SLIDE) + &wheel().kallsyms(BASE + 0x16a0) + &listed,
        );
        let opened = scene.open_module("[wheel]", None);
        for (name, base) in others {
            opened.symbolizer.kernel_map(&map(
                format!("[{name}]").as_bytes(),
                base,
                MadeUpModule::SIZE,
                0,
                None,
            ));
        }
        assert_eq!(opened.name(BASE + 0x16a4).as_deref(), name);
    }
}

#[test]
fn names_are_perfs() {
    let scene = Scene::new();
    let Opened { symbolizer, .. } = scene.open();
    symbolizer.add_build_id(MachineId::HOST, b"/lib/kvm-amd.ko.xz", build_id(5), true);
    for (path, shown, short) in [
        ("/lib/kvm-amd.ko.xz", "/lib/kvm-amd.ko.xz", "[kvm_amd]"),
        ("/lib/brd.ko", "[brd]", "[brd]"),
    ] {
        let object = symbolizer
            .kernel_map(&map(path.as_bytes(), BASE, 0x1000, 0, None))
            .unwrap()
            .object;
        assert_eq!(
            (object.path(), object.short_name()),
            (shown.as_bytes(), short.as_bytes())
        );
    }
}
