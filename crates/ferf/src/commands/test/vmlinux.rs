//! `ferf test vmlinux`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use base::text::{counted, printable};
use objfile::KernelSymbols;
use objfile::elf::Elf;
use symbols::kernel::{Difference, Running, compare};
use symbols::{Host, LocalHost, Need};

use super::Arguments;

const SHOWN_WITHOUT_VERBOSE: usize = 20;

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> anyhow::Result<bool> {
    let running = Running::new(Arc::new(LocalHost), arguments.symbols.options());
    let (list_path, list) = running.kallsyms();
    let list = list.map_err(|refusal| anyhow!("cannot use {}: {refusal}", list_path.display()))?;
    let (path, elf) = match &arguments.symbols.vmlinux {
        // One of another build is not refused here: showing how it differs is the point.
        Some(path) => (
            path.clone(),
            open(path).with_context(|| format!("cannot use {}", path.display()))?,
        ),
        None => find(&running)?,
    };
    let symbols = elf
        .symtab()?
        .with_context(|| format!("{} has no symbols", path.display()))?;
    let comparison =
        compare(&KernelSymbols::from_elf(&elf, &symbols), &list.core).with_context(|| {
            format!(
                "{} does not match {}: they have no _stext or _text in common",
                path.display(),
                list_path.display()
            )
        })?;
    let is_live = arguments.symbols.kallsyms.is_none();
    let other_build = elf
        .build_id()
        .zip(running.build_id())
        .filter(|(own, running)| is_live && !own.matches(running));
    let passed = comparison.differences.is_empty() && other_build.is_none();

    let agreeing = counted(comparison.agreeing as u64, "symbol");
    let differing = comparison.differences.len();
    let files = format!("{} and {}", path.display(), list_path.display());
    let slide = comparison.slide;
    writeln!(
        out,
        "{}: {agreeing} agree, {differing} do not; the kernel has moved by {slide:#x}",
        printable(files.as_bytes())
    )?;
    if let Some((own, running)) = other_build {
        writeln!(
            out,
            "its build id {own} does not match the running kernel's {running}"
        )?;
    }
    let shown = if arguments.verbose > 0 {
        differing
    } else {
        differing.min(SHOWN_WITHOUT_VERBOSE)
    };
    for difference in &comparison.differences[..shown] {
        writeln!(out, "{}", describe(difference))?;
    }
    if shown < differing {
        writeln!(out, "and {} more; -v lists all", differing - shown)?;
    }
    Ok(passed)
}

fn describe(difference: &Difference) -> String {
    match difference {
        Difference::Moved {
            name,
            in_vmlinux,
            in_kallsyms,
        } => {
            let name = printable(name);
            format!("{in_vmlinux:#x} {name}: kallsyms has it at {in_kallsyms:#x}")
        }
        Difference::OnlyInVmlinux { name, address } => {
            format!("{address:#x} {}: not in kallsyms", printable(name))
        }
        Difference::OnlyInKallsyms { name, address } => {
            format!("{address:#x} {}: not in vmlinux", printable(name))
        }
    }
}

fn open(path: &Path) -> anyhow::Result<Elf> {
    let bytes = LocalHost.given_bytes(path)?;
    match Elf::parse(bytes.clone()) {
        Ok(elf) if elf.section(".symtab").is_some() => Ok(elf),
        _ => Ok(Elf::parse(objfile::boot::to_vmlinux(bytes)?.into())?),
    }
}

fn find(running: &Running) -> anyhow::Result<(PathBuf, Elf)> {
    let (found, trail) = running.vmlinux(true);
    found.ok_or_else(|| {
        let tried: String = trail
            .of(Need::Names)
            .map(|candidate| format!("\n  {candidate}"))
            .collect();
        anyhow!(
            "no vmlinux or boot image of the running kernel; install its package, or pass -k{tried}"
        )
    })
}
