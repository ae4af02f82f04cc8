//! Made-up kernels: a running one in a folder, and vmlinux files for other machines.

mod common;

use std::sync::Arc;

use base::{Arch, Endian};
use common::{define, refuses};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_EXEC, ET_REL, Elf};
use probe::{Definition, Error, Settings, Subject, Target};
use sys::tracefs::{ProbeKind, Tracefs};
use testkit::FakeHost;
use testkit::btf::BtfBuilder;
use testkit::kernel::{MadeUpKernel, TableLayout};

const KALLSYMS: &str = "\
1000 T _stext\n1000 T _text\n10f0 T __pfx_unique\n1100 T unique\n1200 t twin\n1300 t twin
1400 t store\n1500 t renamed.isra.0\n1580 t lto.llvm.123\n1600 t unique.cold\n1700 T trap
1800 T _etext\n2000 T _sinittext\n2010 t boot\n2100 T _einittext
9000 t first\t[zip]\n9040 t store\t[zip]\n9080 t reset\t[zip]\n90c0 t reset\t[zip]
9100 t first\t[zip]\n";
const NEW_README: &str = "kprobe_events - Create/append/remove/show\n\
                          place (kretprobe): [<module>:]<symbol>[+<offset>]\n";
const OLD_README: &str =
    "kprobe_events - Add/remove/show\n place: [<module>:]<symbol>[+<offset>]|<memaddr>\n";

fn machine(files: &[(&str, &[u8])]) -> Settings {
    let host = FakeHost::empty();
    for (path, content) in files {
        host.write(path, content);
    }
    Settings {
        tracefs: Some(Tracefs::at(host.root().join("tracing"))),
        host: Arc::new(host),
        ..common::settings()
    }
}

fn running(kallsyms: &str, readme: &str) -> Settings {
    machine(&[
        ("proc/kallsyms", kallsyms.as_bytes()),
        ("tracing/README", readme.as_bytes()),
        ("tracing/kprobe_events", b""),
        (
            "sys/kernel/debug/kprobes/blacklist",
            b"0x1700-0x1800\ttrap\n",
        ),
    ])
}

fn kernel(kallsyms: &str, readme: &str) -> Target {
    Target::open(&Subject::Kernel, running(kallsyms, readme)).unwrap()
}

#[test]
fn each_function_of_a_name_gets_its_own_probe() {
    let kernel = kernel(KALLSYMS, NEW_README);
    assert_eq!(
        define(&kernel, "unique+4 %ax"),
        "p:probe/unique unique+4 %ax"
    );
    assert_eq!(
        define(&kernel, "twin"),
        "p:probe/twin _text+512\np:probe/twin _text+768"
    );
    assert_eq!(
        define(&kernel, "g:e=twin%return"),
        "r:g/e__return _text+512\nr:g/e__return _text+768"
    );
    assert_eq!(
        define(&kernel, "store"),
        "p:probe/store _text+1024\np:probe/store zip:store+0"
    );
    assert_eq!(
        define(&kernel, "reset"),
        "p:probe/reset zip:store+64\np:probe/reset zip:store+128"
    );
    assert_eq!(
        define(&kernel, "first"),
        "p:probe/first 0x9000\np:probe/first zip:store+192"
    );
}

#[test]
fn a_name_is_unique_until_a_module_shares_it_and_stext_stands_in_for_text() {
    let core = KALLSYMS
        .split("9000")
        .next()
        .unwrap()
        .replace("1000 T _text\n", "");
    assert_eq!(
        define(&kernel(&core, NEW_README), "store"),
        "p:probe/store store+0"
    );
    assert_eq!(
        define(&kernel(&core, NEW_README), "twin+4"),
        "p:probe/twin _stext+516\np:probe/twin _stext+772"
    );
}

#[test]
fn an_old_kernel_gets_plain_names_on_return_and_an_event_for_each_probe() {
    let kernel = kernel(KALLSYMS, OLD_README);
    assert_eq!(
        define(&kernel, "unique%return"),
        "r:probe/unique__return unique"
    );
    assert!(
        define(&kernel, "twin%return")
            .starts_with("r:probe/twin__return twin\nwarning: `twin` is ambiguous")
    );
    assert_eq!(
        define(&kernel, "twin"),
        "p:probe/twin _text+512\np:probe/twin_1 _text+768"
    );
}

#[test]
fn only_entries_are_probed() {
    let kernel = kernel(KALLSYMS, NEW_README);
    assert_eq!(
        define(&kernel, "renamed"),
        "p:probe/renamed renamed.isra.0+0"
    );
    assert_eq!(define(&kernel, "lto"), "p:probe/lto lto.llvm.123+0");
    assert_eq!(define(&kernel, "*unique*"), "p:probe/unique unique+0");
    assert_eq!(
        kernel.functions(&"!_* & !twin".parse().unwrap()),
        ["lto.llvm.123", "renamed.isra.0", "store", "unique"]
    );
    refuses(&kernel, "unique.cold", "not the entry");
    refuses(&kernel, "__pfx_unique", "not the entry");
    refuses(&kernel, "trap", "blacklisted");
    refuses(&kernel, "boot", "init code");
    refuses(&kernel, "unique+256", "only 256 bytes long");
    refuses(&kernel, "uniqe", "did you mean `unique`");
    refuses(&kernel, "unique:3", "install the kernel's debug package");
    refuses(&kernel, "unique $retval", "needs `%return`");
    let few = Settings {
        max_probes: 1,
        ..running(KALLSYMS, NEW_README)
    };
    refuses(
        &Target::open(&Subject::Kernel, few).unwrap(),
        "twin",
        "--max-probes",
    );
}

#[test]
fn hidden_addresses_are_never_used() {
    let zeroed: String = KALLSYMS
        .lines()
        .map(|line| format!("0000{}\n", &line[4..]))
        .collect();
    assert_eq!(
        define(&kernel(&zeroed, NEW_README), "unique"),
        "p:probe/unique unique+0"
    );
    refuses(&kernel(&zeroed, NEW_README), "twin", "kptr_restrict");
}

#[test]
fn events_are_named_apart_listed_and_removed_by_name() {
    let settings = running(KALLSYMS, NEW_README);
    let tracefs = settings.tracefs.clone().unwrap();
    let target = Target::open(&Subject::Kernel, settings.clone()).unwrap();
    let taken = ["probe:twin".into(), "probe:twin_1".into()];
    let plan = |force| {
        target.plan(
            &["twin+4 a=%ax:u8".parse().unwrap()],
            &taken,
            force,
            &mut Vec::new(),
        )
    };
    assert_eq!(
        plan(false).unwrap_err(),
        Error::EventExists("probe:twin".into())
    );
    probe::add(&tracefs, plan(true).unwrap(), &mut Vec::new()).unwrap();

    let installed = probe::installed(&tracefs).unwrap();
    assert_eq!(
        installed.iter().map(Definition::name).collect::<Vec<_>>(),
        ["probe:twin_2"; 2]
    );
    assert_eq!(
        probe::summarize(&installed, &settings),
        ["twin+4 with a"; 2]
    );
    probe::remove(&tracefs, &installed[0]).unwrap();
    assert!(
        tracefs
            .probes(ProbeKind::Kernel)
            .unwrap()
            .ends_with(b"_text+772 a=%ax:u8\n-:probe/twin_2\n")
    );
}

/// Functions of 0x40 bytes from 0x1000 on, each with its `st_other`.
fn vmlinux(arch: Arch, text: u64, functions: &[(&str, u8)], btf: Option<Vec<u8>>) -> Target {
    let mut writer = ElfWriter::new(ET_EXEC, arch, arch.traits().usual_endian);
    let section = writer.section(NewSection::code(".text", 0x1000, vec![0; 0x400]));
    for (index, (name, _)) in functions.iter().enumerate() {
        writer.symbol(
            section,
            0x1000 + 0x40 * index as u64,
            0x40,
            Binding::Local,
            name.as_bytes(),
        );
    }
    writer.symbol(section, text, 0, Binding::Global, b"_text");
    writer.symbol(section, 0x1000, 0, Binding::Global, b"_stext");
    if let Some(btf) = btf {
        writer.section(NewSection::data(".BTF", btf));
    }
    let mut bytes = writer.finish();
    let table = Elf::parse(bytes.clone().into())
        .unwrap()
        .section(".symtab")
        .unwrap()
        .offset as usize;
    for (index, (_, other)) in functions
        .iter()
        .enumerate()
        .filter(|(_, (_, other))| *other != 0)
    {
        bytes[table + 24 * (index + 1) + 5] = *other;
    }
    let mut settings = machine(&[
        ("vmlinux", &bytes),
        ("tracing/README", OLD_README.as_bytes()),
    ]);
    settings.symbols.vmlinux = Some("/vmlinux".into());
    Target::open(&Subject::Kernel, settings).unwrap()
}

#[test]
fn ppc64le_probes_go_to_the_local_entry() {
    let functions = [
        ("leaf", 0),
        ("twin", 3 << 5),
        ("twin", 0),
        ("usual", 3 << 5),
        ("long", 4 << 5),
    ];
    let kernel = vmlinux(Arch::Ppc64, 0x1000, &functions, None);
    assert_eq!(define(&kernel, "leaf"), "p:probe/leaf leaf+0");
    assert_eq!(define(&kernel, "usual"), "p:probe/usual usual+8");
    assert_eq!(define(&kernel, "long"), "p:probe/long long+16");
    assert_eq!(define(&kernel, "usual+20"), "p:probe/usual usual+20");
    assert_eq!(
        define(&kernel, "twin"),
        "p:probe/twin _text+72\np:probe/twin _text+128"
    );
    assert_eq!(
        define(&kernel, "twin%return"),
        "r:probe/twin__return _text+72\nr:probe/twin__return _text+128"
    );
    assert!(kernel.check_running().is_err());
}

#[test]
fn text_before_stext_is_no_reference() {
    let kernel = vmlinux(Arch::Arm64, 0x800, &[("twin", 0), ("twin", 0)], None);
    assert_eq!(
        define(&kernel, "twin"),
        "p:probe/twin _stext+0\np:probe/twin _stext+64"
    );
}

#[test]
fn a_duplicate_in_a_module_is_anchored_in_its_own_section() {
    let mut writer = ElfWriter::new(ET_REL, Arch::X86_64, Endian::Little);
    for (section, names) in [
        (".text", ["own", "twin"]),
        (".text.hot", ["hot", "twin"]),
        (".text.odd", ["odd", "odd"]),
        (".init.text", ["setup", "more"]),
    ] {
        let section = writer.section(NewSection::code(section, 0, vec![0; 0x20]));
        for (at, name) in [0, 0x10].into_iter().zip(names) {
            writer.symbol(section, at, 0x10, Binding::Local, name.as_bytes());
        }
    }
    let settings = machine(&[
        ("proc/kallsyms", KALLSYMS.as_bytes()),
        ("my-mod.ko", &writer.finish()),
    ]);
    let module = Target::open(&Subject::Module("/my-mod.ko".into()), settings).unwrap();
    assert_eq!(
        define(&module, "twin"),
        "p:probe/twin my_mod:own+16\np:probe/twin my_mod:hot+16"
    );
    refuses(&module, "odd", "load the module first");
    refuses(&module, "setup", "init code");
}

fn with_btf(arch: Arch) -> Target {
    let mut btf = BtfBuilder::new(arch.traits().usual_endian);
    let int = btf.integer("int", 4, true);
    let char = btf.integer("char", 1, false);
    let text = btf.pointer(char);
    let name = btf.array(char, 8);
    let pair = btf.array(int, 2);
    let inner = btf.structure("", 16, &[("pair", pair, 0, 0), ("text", text, 64, 0)]);
    let file = btf.structure(
        "file",
        32,
        &[
            ("flags", int, 0, 0),
            ("bits", int, 33, 3),
            ("name", name, 64, 0),
            ("", inner, 128, 0),
        ],
    );
    let pointer = btf.pointer(file);
    let count = btf.typedef("count_t", int);
    let many = ["c", "d", "e", "f", "g"].map(|name| (name, int));
    btf.function(
        "write",
        pointer,
        &[&[("file", pointer), ("count", count)][..], &many].concat(),
    );
    btf.function("forged", 0, &[("a=%ax\n-:probe/other\n", int)]);
    btf.function("copy", 0, &[("whole", file), ("after", int)]);
    btf.function("twin", 0, &[("n", int)]);
    btf.function("changed", 0, &[("n", int)]);
    let functions =
        ["write", "copy", "twin", "twin", "changed.isra.0", "forged"].map(|name| (name, 0));
    vmlinux(arch, 0x1000, &functions, Some(btf.bytes()))
}

#[test]
fn btf_gives_parameters_and_members() {
    let kernel = with_btf(Arch::X86_64);
    for (argument, fetch) in [
        ("count", "count=%si:s32"),
        ("n=count:x", "n=%si:x32"),
        ("g:u64", "g=+8(%sp):u64"),
        ("file->flags:x32", "flags=+0(%di):x32"),
        ("file->bits", "bits=+4(%di):b3@1/32"),
        ("file->name", "name=+8(%di):string"),
        ("file->text:string", "text=+0(+24(%di)):string"),
        ("file->text[2]@user", "text=+u2(+24(%di)):x8"),
        ("file->pair", "pair=+16(%di):s32[2]"),
        (
            "file[1].pair[1] file->pair[0]",
            "pair=+52(%di):s32 pair_2=+16(%di):s32",
        ),
        ("%si:string", "+0(%si):string"),
    ] {
        assert_eq!(
            define(&kernel, &format!("write {argument}")),
            format!("p:probe/write write+0 {fetch}")
        );
    }
    assert_eq!(
        define(&kernel, "write%return $retval->flags"),
        "r:probe/write__return write+0 flags=+0($retval):s32"
    );
    assert_eq!(
        define(&with_btf(Arch::Arm64), "write g"),
        "p:probe/write write+0 g=%x6:s32"
    );
    assert_eq!(
        define(&with_btf(Arch::S390x), "write f file->bits"),
        "p:probe/write write+0 f=+164(%r15):s32 bits=+4(%r2):b3@28/32"
    );
}

#[test]
fn btf_is_not_used_where_it_could_mislead() {
    let kernel = with_btf(Arch::X86_64);
    refuses(&kernel, "write+4 count", "on entry");
    refuses(
        &kernel,
        "write%return count",
        "gone when the function returns",
    );
    refuses(&kernel, "twin n", "apart");
    refuses(&kernel, "changed n", "changed the parameters");
    refuses(&kernel, "copy after", "large value");
    refuses(&kernel, "write file->flag", "did you mean `flags`");
    refuses(&kernel, "write file->pair[2]", "only 2 elements");
    refuses(&kernel, "write count:string", "needs a pointer");
    refuses(
        &with_btf(Arch::I386),
        "write count:string",
        "if it is an address, write `+0(%",
    );
}

#[test]
fn a_name_from_the_file_cannot_add_a_line_to_a_definition() {
    assert_eq!(
        define(&with_btf(Arch::X86_64), "forged $params"),
        "p:probe/forged forged+0 %di:s32"
    );
}

#[test]
fn a_boot_image_gives_its_btf() {
    for arch in [Arch::X86_64, Arch::Arm64, Arch::S390x] {
        let kernel = MadeUpKernel::new(arch);
        let function = &kernel.functions[20].1;
        let btf = |parameter| {
            let mut btf = BtfBuilder::new(arch.traits().usual_endian);
            let int = btf.integer("int", 4, true);
            btf.function(function, 0, &[(parameter, int)]);
            btf.bytes()
        };
        let open = |tail: &[u8]| {
            let mut settings = machine(&[(
                "vmlinuz",
                &[&kernel.payload(TableLayout::Linux6_4), tail].concat(),
            )]);
            settings.symbols.vmlinux = Some("/vmlinuz".into());
            Target::open(&Subject::Kernel, settings).unwrap()
        };
        let point = format!("{function} count");
        let defined = define(&open(&[btf("n"), btf("count")].concat()), &point);
        assert!(
            defined.contains(" count=%") && defined.ends_with(":s32"),
            "{arch}: {defined}"
        );
        refuses(&open(b""), &point, "/vmlinuz holds no BTF");
    }
}

#[test]
fn an_offset_must_begin_an_instruction() {
    for (arch, inside, next) in [
        (Arch::X86_64, 3, 4),
        (Arch::Arm64, 2, 4),
        (Arch::Ppc64, 6, 8),
        (Arch::S390x, 1, 2),
    ] {
        let kernel = vmlinux(arch, 0x1000, &[("work", 0)], None);
        refuses(&kernel, &format!("work+{inside}"), "inside an instruction");
        assert_eq!(
            define(&kernel, &format!("work+{next}")),
            format!("p:probe/work work+{next}")
        );
        refuses(&kernel, "0x1000", "only in a program");
    }
}
