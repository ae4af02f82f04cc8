//! Boot images and modules, made up in each form, and damaged.

use std::io::Write;

use base::{Arch, Endian, LinkAddress};
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_REL, Elf, SHT_RELA};
use objfile::kallsyms::Kallsyms;
use objfile::kcore::Kcore;
use objfile::module::{Loader, PlacedModule};
use objfile::{Binding, Error, KernelSymbols, boot};
use proptest::prelude::*;
use testkit::kernel::{MadeUpKernel, MadeUpModule, RELEASE, TableLayout, build_id};

const ARCHES: [Arch; 7] = [
    Arch::X86_64,
    Arch::I386,
    Arch::Arm64,
    Arch::Arm,
    Arch::Ppc64,
    Arch::S390x,
    Arch::Riscv64,
];

fn check(kernel: &MadeUpKernel, image: Vec<u8>, case: &str) {
    let vmlinux = boot::to_vmlinux(image.into()).unwrap_or_else(|error| panic!("{case}: {error}"));
    let elf = Elf::parse(vmlinux.into()).unwrap();
    assert_eq!(
        (elf.build_id(), elf.arch()),
        (Some(kernel.id), Some(kernel.arch)),
        "{case}"
    );
    assert_eq!(
        boot::release_of(&elf).as_deref(),
        Some(RELEASE.as_bytes()),
        "{case}"
    );
    let symbols = KernelSymbols::from_elf(&elf, &elf.symtab().unwrap().unwrap());
    for (offset, name) in &kernel.functions {
        assert_eq!(
            symbols.find(kernel.text + offset + 5).map(|it| it.name),
            Some(name.as_bytes()),
            "{case}"
        );
    }
    let code = elf
        .bytes_at(LinkAddress(kernel.text + 0x1000), 0x100)
        .unwrap_or_else(|| panic!("{case}: no code"));
    assert_eq!(*code, kernel.code()[0x1000..0x1100], "{case}");
}

#[test]
fn every_layout_on_every_architecture() {
    use TableLayout::*;
    for arch in ARCHES {
        let mut kernel = MadeUpKernel::new(arch);
        // Evenly spaced functions would fit a raw image at many offsets.
        for (offset, _) in &mut kernel.functions {
            *offset += 4 * (offset.pow(2) % 97 % 8);
        }
        kernel.functions[300].1 = "a_long_rust_name_".repeat(10);
        let per_cpu = (arch == Arch::X86_64).then_some(Linux5_10PerCpu);
        for layout in [Linux5_10, Linux6_2, Linux6_4, Linux7]
            .into_iter()
            .chain(per_cpu)
        {
            check(
                &kernel,
                kernel.payload(layout),
                &format!("{arch} {layout:?}"),
            );
        }
    }
}

#[test]
fn every_compression_behind_any_header() {
    let kernel = MadeUpKernel::new(Arch::Arm64);
    let payload = kernel.payload(TableLayout::Linux6_4);
    let gzip = |bytes: &[u8]| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(bytes).and_then(|()| gzip.finish()).unwrap()
    };
    let block = lz4_flex::block::compress(&payload);
    let lz4 = [
        b"\x02\x21\x4c\x18",
        &(block.len() as u32).to_le_bytes()[..],
        &block,
    ]
    .concat();
    for (name, stream) in [
        ("gzip", gzip(&payload)),
        ("zstd", zstd::encode_all(&payload[..], 1).unwrap()),
        ("lz4", lz4),
    ] {
        // A decompressor's own code holds the magic numbers that it looks for.
        let zboot = [
            b"MZ\0\0zimg \x1f\x8b\x08 \xfd7zXZ\0 \x28\xb5\x2f\xfd",
            &stream[..],
            b"\x10\0\0\0signature",
        ]
        .concat();
        check(&kernel, stream, name);
        check(&kernel, gzip(&zboot), name);
        check(&kernel, zboot, name);
    }
}

fn error_of(image: &[u8]) -> Error {
    boot::to_vmlinux(image.to_vec().into()).unwrap_err()
}

#[test]
fn a_unified_image_gives_its_kernel_whatever_comes_first() {
    for arch in [Arch::X86_64, Arch::Arm64] {
        let kernel = MadeUpKernel::new(arch);
        let payload = kernel.payload(TableLayout::Linux6_4);
        let packed = zstd::encode_all(&payload[..], 1).unwrap();
        // More streams than are tried, such as modules, and then a kernel for kexec.
        let modules = zstd::encode_all(&b"module"[..], 1).unwrap().repeat(100);
        let other = kernel.next_build().payload(TableLayout::Linux6_4);
        let other = zstd::encode_all(&other[..], 1).unwrap();

        for linux in [&packed, &payload] {
            for initrd in [&modules, &other] {
                let image = testkit::kernel::efi_program(&[
                    (".uname", b"6.1.0-made-up\n"),
                    (".initrd", initrd),
                    (".linux", linux),
                ]);
                let release = boot::release_in_header(&image.clone().into());
                assert_eq!(release.unwrap(), b"6.1.0-made-up");
                check(&kernel, image, "unified");
            }
        }
    }
}

#[test]
fn what_is_no_kernel_says_so() {
    assert_eq!(error_of(&[7; 5000]), Error::NoKernelInImage);
    let banner = zstd::encode_all(&b"Linux version 6.1.0 (me)"[..], 1).unwrap();
    assert_eq!(error_of(&banner), Error::KernelWithoutKallsyms);
}

#[test]
fn a_boot_image_that_is_cut_off_or_in_another_compression_says_so() {
    let stream = zstd::encode_all(&vec![7; 2 << 20][..], 1).unwrap();
    let cut = error_of(&stream[..stream.len() - 2]).to_string();
    assert!(cut.starts_with("its zstd stream is damaged or cut off"));
    let lzo = error_of(b"MZ \x89LZO\0").to_string();
    assert!(lzo.contains("does not unpack lzma or lzo"));
}

#[test]
fn a_name_is_cut_at_64_kib_and_sections_may_not_all_overlap() {
    let mut kernel = MadeUpKernel::new(Arch::X86_64);
    kernel.functions[7].1 = "x".repeat(70_000);
    let mut bytes = kernel.vmlinux();
    let elf = Elf::parse(bytes.clone().into()).unwrap();
    let symbols = KernelSymbols::from_elf(&elf, &elf.symtab().unwrap().unwrap());
    assert_eq!(
        symbols
            .find(kernel.text + kernel.functions[7].0)
            .unwrap()
            .name
            .len(),
        64 << 10
    );

    let table = Endian::Little.u64_at(&bytes, 40).unwrap() as usize;
    let whole = bytes.len() as u64;
    for (section, is_read) in [(2, true), (1, false)] {
        bytes[table + 64 * section + 24..][..16]
            .copy_from_slice(&[0, whole].map(u64::to_le_bytes).concat());
        assert_eq!(Elf::parse(bytes.clone().into()).is_ok(), is_read);
    }
}

/// `.plt` and the ftrace stub come first. `.text` calls two functions outside, one of them twice,
/// and has an ADRP.
fn arm64_module() -> Elf {
    let mut elf = ElfWriter::new(ET_REL, Arch::Arm64, Endian::Little);
    elf.section(NewSection::code(".plt", 0, vec![0]));
    elf.section(NewSection::code(".text.ftrace_trampoline", 0, vec![0]));
    let text = elf.section(NewSection {
        align: 8,
        ..NewSection::code(".text", 0, vec![0; 0x100])
    });
    let entries = [
        (0, 2, 283),
        (4, 3, 283),
        (8, 2, 283),
        (12, 1, 283),
        (0x78, 3, 275),
    ];
    let entries = entries
        .iter()
        .flat_map(|&(offset, symbol, kind)| [offset, symbol << 32 | kind, 0u64]);
    let relocations = NewSection::data(".rela.text", entries.flat_map(u64::to_le_bytes).collect());
    elf.section(NewSection {
        kind: SHT_RELA,
        info: text.into(),
        ..relocations
    });
    elf.section(NewSection::data(
        ".modinfo",
        b"vermagic=6.12.0 SMP mod_unload\0".into(),
    ));
    elf.symbol(text, 0, 0x100, Binding::Local, b"own");
    elf.symbol(0, 0, 0, Binding::Global, b"kmalloc");
    elf.symbol(0, 0, 0, Binding::Global, b"printk_");
    Elf::parse(elf.finish().into()).unwrap()
}

#[test]
fn code_after_the_stubs_of_arm64_is_placed_unless_the_cpu_decides() {
    let placed = |free_of_erratum_843419| {
        PlacedModule::new(
            arm64_module(),
            0x1000,
            Loader {
                free_of_erratum_843419,
            },
        )
        .unwrap()
    };
    let module = placed(true);
    // Two stubs and a spare, then ftrace's, at twelve bytes each.
    assert_eq!(module.find(0x1030).map(|symbol| symbol.start), Some(0x1030));
    assert_eq!((module.find(0x102f), module.is_estimated()), (None, true));
    let targets =
        [(0, "kmalloc"), (4, "printk_")].map(|(place, name)| (LinkAddress(place), name.into()));
    assert_eq!(module.references(0x1030..0x1038).unwrap(), targets);
    assert_eq!(placed(false).find(0x1100), None);
}

/// Runs every parser of kernel files on `bytes`.
fn read_all_of(bytes: Vec<u8>, text: u64, is_boot_image: bool) {
    _ = Kallsyms::parse(&bytes);
    if let Ok(kcore) = Kcore::parse(bytes.clone()) {
        kcore.kernel_offset();
        kcore.offset_of(&(0..9));
    }
    if is_boot_image {
        _ = boot::to_vmlinux(bytes.clone().into());
    }
    let Ok(elf) = Elf::parse(bytes.into()) else {
        return;
    };
    elf.build_id();
    _ = elf.symbol_table();
    elf.bytes_at(LinkAddress(text), 8);
    boot::release_of(&elf);
    if let Ok(module) = PlacedModule::new(elf, u64::MAX - 0xfff, Loader::default()) {
        let range = u64::MAX - 0xfb0..u64::MAX;
        module.find(range.start);
        module.code(range.clone());
        _ = module.references(range);
    }
}

/// Whether to count from the end, how far, and the byte to put there.
fn change() -> impl Strategy<Value = (bool, usize, u8)> {
    let byte = prop_oneof![Just(0xff), Just(0), any::<u8>()];
    (any::<bool>(), 0..3000usize, byte)
}

proptest! {
    #![proptest_config(testkit::seeded(200))]

    #[test]
    fn damaged_files_are_errors_and_never_panics(
        which in 0..6usize,
        changes in prop::collection::vec(change(), 1..40),
    ) {
        let kernel = MadeUpKernel::new(Arch::X86_64);
        let mut bytes = match which {
            0 => kernel.payload(TableLayout::Linux7),
            1 => MadeUpKernel::new(Arch::S390x).payload(TableLayout::Linux6_4),
            2 => MadeUpModule { name: "wheel", id: build_id(3) }.file(),
            3 => arm64_module().bytes().to_vec(),
            4 => kernel.kallsyms(0).into_bytes(),
            _ => kernel.vmlinux(),
        };
        for (from_end, at, byte) in changes {
            let at = at % bytes.len();
            let at = if from_end { bytes.len() - 1 - at } else { at };
            bytes[at] = byte;
        }
        read_all_of(bytes, kernel.text, which < 2);
    }
}
