//! What ferf reads out of stock kernel packages, against what the kernel itself says once it runs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use objfile::elf::Elf;
use objfile::module::{Loader, PlacedModule};
use xtask::{Boot, Flavour, Guest, Result};

/// Those that a kernel has, and that load without hardware.
const MODULES: &str = "zram brd loop dummy lz4 fuse overlay tun veth \
                       bridge xfs nbd squashfs isofs vxlan sctp nf_tables";

const SCRIPT: &str = "
    for module in $MODULES; do modprobe $module || true; done
    cat /proc/kallsyms > kallsyms; cat /proc/modules > modules
    grep . /sys/module/*/sections/.*text* > sections";

fn module_files(folder: &Path, found: &mut HashMap<String, PathBuf>) -> Result {
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            module_files(&entry.path(), found)?;
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
            found.insert(name.replace('-', "_"), entry.path());
        }
    }
    Ok(())
}

fn check(flavour: Flavour) -> Result {
    let kernel = flavour.kernel()?;
    let mut files = HashMap::new();
    module_files(&kernel.modules(), &mut files)?;
    let wanted: Vec<&str> = MODULES
        .split(' ')
        .filter(|name| files.contains_key(*name))
        .collect();
    let boot = Guest::new(flavour)
        .modules(&wanted)
        .boot(&SCRIPT.replace("$MODULES", &wanted.join(" ")))?;

    boot.ferf(&format!(
        "test vmlinux --kallsyms kallsyms -k {}",
        kernel.image()?.display()
    ))?
    .ok()?
    .prints(" 0 do not")?;

    check_placement(flavour, &boot, &files)
}

/// Each module's sections lie where the kernel's loader put them.
fn check_placement(flavour: Flavour, boot: &Boot, files: &HashMap<String, PathBuf>) -> Result {
    let sections = boot.text("sections")?;
    let address_of = |module: &str, section: &str| {
        let line = sections.lines().find_map(|line| {
            line.strip_prefix(&format!("/sys/module/{module}/sections/{section}:0x"))
        });
        u64::from_str_radix(line?, 16).ok()
    };
    let modules = objfile::kallsyms::module_lines(boot.text("modules")?.as_bytes());
    ensure!(
        modules.len() >= 10,
        "only {} modules were loaded",
        modules.len()
    );
    for line in modules {
        let name = line.name.to_string();
        let elf = Elf::parse(
            std::fs::read(files.get(&name).context("a module without a file")?)?.into(),
        )?;
        let start = match address_of(&name, ".text") {
            Some(text) if elf.arch() == Some(base::Arch::S390x) => text,
            _ => line.address,
        };
        let module = PlacedModule::new(
            elf,
            start,
            Loader {
                free_of_erratum_843419: true,
            },
        )?;
        for (section, placed) in module.elf.sections.iter().zip(module.section_addresses()) {
            let section = String::from_utf8_lossy(&section.name);
            if (placed != 0 || section == ".text")
                && let Some(real) = address_of(&name, &section)
            {
                ensure!(
                    placed == real,
                    "{}: {section} of {name} is at {real:#x}, not {placed:#x}",
                    flavour.name
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_newest_linux() -> Result {
    check(Flavour::X86_64_NEWEST)
}

/// Here the loader's stubs come before the code of some modules.
#[test]
#[ignore = "another kernel to download and boot"]
fn arm64_with_stubs_first() -> Result {
    check(Flavour::ARM64_6_12)
}

#[test]
#[ignore = "more kernels to download and boot"]
fn every_other_architecture() -> Result {
    use Flavour as F;
    [
        F::X86_64_5_10,
        F::X86_64_6_12,
        F::I386,
        F::ARM64,
        F::ARM,
        F::PPC64LE,
        F::S390X,
        F::RISCV64,
    ]
    .into_iter()
    .try_for_each(check)
}
