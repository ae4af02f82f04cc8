//! The commands about names, on a made-up kernel.

use base::{Arch, MachineId};
use perfdata::{BuildIdEntry, CpuMode};
use testkit::kernel::{MadeUpKernel, MadeUpModule, RELEASE, TableLayout, build_id};
use testkit::{Recording, Sandbox};

const SLIDE: u64 = 0x1e00_0000;
const BASE: u64 = 0xffff_ffff_c040_0000;
const NAMES: &str = "fn7 fn3 engine::Wheel::spin fn9 fn3 bpf_prog_1_x fn3";

/// `perf.data`, and its machine's files under `root`. The module `idle` is never hit.
fn recorded() -> (Sandbox, MadeUpKernel, MadeUpModule) {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    let kernel = MadeUpKernel::new(Arch::X86_64);
    let module = MadeUpModule {
        name: "wheel",
        id: build_id(3),
    };
    let text = kernel.text + SLIDE;
    let path = module.path();
    let inside = |name| kernel.address(name) + SLIDE + 5;
    let mut recording = Recording::with_chains();
    recording
        .mmap(-1, text, kernel.size(), text, "[kernel.kallsyms]_text")
        .mmap(-1, BASE, MadeUpModule::SIZE, 0, &path);
    recording
        .comm(1, 1, "dd")
        .ksymbol(BASE - 0x1000, 0x100, "bpf_prog_1_x");
    recording.sample(1, 1, &[inside("fn7"), inside("fn3")], &[]);
    recording.sample(1, 1, &[BASE + 0x45, inside("fn9"), inside("fn3")], &[]);
    recording.sample(1, 1, &[BASE - 0xff0, inside("fn3")], &[]);
    let rows = [
        (kernel.id, "[kernel.kallsyms]"),
        (module.id, path.as_str()),
        (build_id(4), "/idle.ko"),
    ];
    let mode = CpuMode::Kernel;
    let machine = MachineId::HOST;
    recording
        .features
        .set_build_ids(rows.map(|(id, path)| BuildIdEntry {
            mode,
            machine,
            id: Some(id),
            path: path.as_bytes(),
        }));
    recording.save(sandbox.root());
    for folder in [
        "root/boot".into(),
        format!("root/lib/modules/{RELEASE}/kernel"),
    ] {
        std::fs::create_dir_all(sandbox.root().join(folder)).unwrap();
    }
    sandbox.write(
        &format!("root/boot/vmlinuz-{RELEASE}"),
        kernel.payload(TableLayout::Linux6_4),
    );
    sandbox.write(&format!("root{path}"), module.file());
    (sandbox, kernel, module)
}

fn names(sandbox: &Sandbox, line: &str) -> String {
    let text = sandbox.ok(&format!("{line} -F ip,sym"));
    text.lines()
        .filter_map(|line| line.split_whitespace().nth(1))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn lost_names_get_one_line_and_doctor_has_the_whole_trail() {
    let (sandbox, ..) = recorded();
    let warning = sandbox.run("script -i perf.data").stderr;
    assert!(warning.starts_with(
        "ferf: warning: 2 samples (66.7%) have no name in [kernel.kallsyms] and 1 other object: "
    ));
    assert!(
        warning.lines().count() == 1 && warning.contains(&format!("install Linux {RELEASE}")),
        "{warning}"
    );
    assert!(
        sandbox
            .run("report -i perf.data --stdio -v")
            .stderr
            .contains("vmlinux /boot/vmlinux")
    );

    sandbox.write(
        "root/boot/vmlinux",
        MadeUpKernel::new(Arch::X86_64).next_build().vmlinux(),
    );
    let report: serde_json::Value =
        serde_json::from_str(&sandbox.ok("doctor -i perf.data --symfs root --json")).unwrap();
    let objects = report["objects"].as_array().unwrap();
    let kernel = objects
        .iter()
        .find(|object| object["kind"] == "kernel")
        .unwrap();
    assert_eq!(
        [&kernel["source"], &kernel["confidence"]],
        ["boot image", "verified"]
    );
    assert_eq!(
        (kernel["share"].as_f64(), report["unnamed"].as_u64()),
        (Some(100.0 / 3.0 / 100.0), Some(0))
    );
    assert!(
        kernel["refused"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["path"] == "root/boot/vmlinux" && it["fault"] == "mismatch")
    );
    assert!(
        sandbox
            .ok("doctor -i perf.data")
            .contains("fix       pass --symfs with the module's file")
    );
    assert!(sandbox.ok("doctor").contains("own programs"));
}

#[test]
fn an_archive_opens_with_no_other_file_and_unpacks_into_the_cache() {
    let (sandbox, ..) = recorded();
    assert_eq!(
        names(
            &sandbox,
            "script -i perf.data --symfs root --buildid-dir first"
        ),
        NAMES
    );
    sandbox.ok("archive --symfs root --buildid-dir first -o packed");
    std::fs::remove_dir_all(sandbox.root().join("root")).unwrap();
    assert_eq!(names(&sandbox, "script -i packed"), NAMES);
    assert_eq!(sandbox.ok("buildid-cache -l"), "");
    sandbox.ok("--buildid-dir second archive --unpack packed");
    assert_eq!(
        names(&sandbox, "--buildid-dir second script -i perf.data"),
        NAMES
    );
    assert!(
        sandbox
            .fails(1, "archive --unpack perf.data")
            .contains("is no archive")
    );
    assert!(
        sandbox
            .fails(2, "archive -o perf.data")
            .contains("is a recording that is being read")
    );
}

#[test]
fn build_ids_are_listed_and_cached() {
    let (sandbox, kernel, module) = recorded();
    let hit = format!(
        "{} [kernel.kallsyms]\n{} {}\n",
        kernel.id,
        module.id,
        module.path()
    );
    let idle = format!("{} /idle.ko\n", build_id(4));
    assert_eq!(sandbox.ok("buildid-list -H"), hit);
    assert_eq!(sandbox.ok("buildid-list -f -i perf.data"), hit + &idle);
    let file = sandbox
        .write("wheel.ko", module.file())
        .canonicalize()
        .unwrap();
    assert_eq!(
        sandbox.ok("buildid-list -i wheel.ko"),
        format!("{}\n", module.id)
    );

    sandbox.ok(&format!(
        "buildid-cache -a wheel.ko,root/boot/vmlinuz-{RELEASE}"
    ));
    assert_eq!(sandbox.ok("buildid-cache -M perf.data"), idle);
    assert_eq!(names(&sandbox, "script -i perf.data"), NAMES);
    sandbox.write(
        "wheel.ko",
        MadeUpModule {
            id: build_id(9),
            ..module
        }
        .file(),
    );
    let listed = |ids: &[u8]| {
        let modules: String = ids
            .iter()
            .map(|&id| format!("{} {}\n", build_id(id), file.display()))
            .collect();
        format!("{} [kernel.kallsyms]\n{modules}", kernel.id)
    };
    assert_eq!(sandbox.ok("buildid-cache -u wheel.ko -l"), listed(&[3, 9]));
    assert_eq!(sandbox.ok("buildid-cache -r wheel.ko -l"), listed(&[3]));
    assert_eq!(sandbox.ok("buildid-cache -p wheel.ko -l"), listed(&[]));
    assert_eq!(sandbox.ok("buildid-cache --max-size 1M -l"), listed(&[]));
    assert_eq!(sandbox.ok("buildid-cache --max-size 1K -l"), "");
    assert_eq!(sandbox.ok("buildid-cache -a wheel.ko -P -l"), "");
    assert!(
        sandbox
            .fails(1, "buildid-cache -a perf.data")
            .contains("cannot add perf.data: not an ELF file")
    );
}

#[test]
fn symbols_are_looked_up_and_a_vmlinux_is_tested() {
    let (sandbox, kernel, module) = recorded();
    sandbox.write("kallsyms", kernel.kallsyms(SLIDE) + &module.kallsyms(BASE));
    assert_eq!(
        sandbox.ok("kallsyms --kallsyms kallsyms fn1 engine::Wheel::spin"),
        "fn1: [kernel] [kernel.kallsyms] 0xffffffff9f000040-0xffffffff9f000080 \
         (0xffffffff9f000040-0xffffffff9f000080)\n\
         engine::Wheel::spin: [wheel] [wheel] 0xffffffffc0400040-0xffffffffc0400140 (0x40-0x140)\n"
    );
    assert!(
        sandbox
            .fails(1, "kallsyms --kallsyms kallsyms earl")
            .contains("near earl: early")
    );

    sandbox.write("same", kernel.vmlinux());
    assert!(
        sandbox
            .ok("test vmlinux -k same --kallsyms kallsyms")
            .contains("0 do not; the kernel has moved by 0x1e000000")
    );
    let mut other = kernel.clone();
    other.functions[1].0 += 8;
    other.functions[2].1 = "renamed".into();
    sandbox.write("other", other.vmlinux());
    let ran = sandbox.run("test vmlinux -k other --kallsyms kallsyms");
    let listed = "0xffffffff81000048 fn1: kallsyms has it at 0xffffffff81000040\n\
                  0xffffffff81000080 fn2: not in vmlinux\n";
    assert!(
        ran.status == Some(1) && ran.stdout.contains("FAILED!") && ran.stdout.ends_with(listed),
        "{}",
        ran.stdout
    );
}
