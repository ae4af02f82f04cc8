//! Instruction boundaries and branch targets agree with objdump's, on Debian's kernels and on Thumb
//! code.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use annotate::{Annotator, Flow, Hits, Instruction, Neighbours, Routine};
use anyhow::{Context, ensure};
use base::file::Bytes;
use base::{MachineId, RuntimeAddress};
use objfile::elf::Elf;
use symbols::{LocalHost, MapInfo, Object, Options, Position, Recorded, Symbolizer};
use xtask::{Flavour, Result, Run, Scratch};

const KERNELS: [Flavour; 7] = [
    Flavour::X86_64,
    Flavour::I386,
    Flavour::ARM64,
    Flavour::ARM,
    Flavour::PPC64LE,
    Flavour::S390X,
    Flavour::RISCV64,
];
const THUMB_LIBRARY: &str = "/usr/arm-linux-gnueabihf/lib/libc.so.6";

/// Functions are taken in runs of neighbours, since objdump takes a while to start.
const RUNS: usize = 5;
const RUN_LENGTH: usize = 100;

struct Alone;

impl Neighbours for Alone {
    fn beside(&self, _: &Object, _: RuntimeAddress, _: u64) -> Option<(Arc<Object>, Position)> {
        None
    }

    fn providers(&self, _: &Object) -> Vec<Arc<Object>> {
        Vec::new()
    }
}

#[derive(Debug, Default)]
struct Tally {
    functions: usize,
    instructions: usize,
    /// What objdump decodes and ferf does not, by objdump's mnemonic.
    unknown: BTreeMap<String, usize>,
    targets: usize,
    /// The first difference in each function that has one.
    differences: Vec<String>,
}

impl Tally {
    fn add(&mut self, name: &str, ours: &[Instruction], listing: &BTreeMap<u64, String>) {
        self.functions += 1;
        for instruction in ours
            .iter()
            .filter(|instruction| instruction.flow != Flow::Data)
        {
            let start = instruction.address.0;
            let Some(text) = listing.get(&start) else {
                self.differences
                    .push(format!("{name}: objdump has nothing at {start:x}"));
                return;
            };
            let end = start + instruction.bytes.len() as u64;
            let is_longer = listing.range(start + 1..end).next().is_some();
            let target = instruction
                .target
                .as_ref()
                .and_then(|target| target.address);
            if is_longer || target.is_some_and(|target| !text.contains(&format!("{target:x}"))) {
                self.differences
                    .push(format!("{name} at {start:x}: `{instruction}`, `{text}`"));
                return;
            }

            let mnemonic = text.split_whitespace().next().unwrap_or_default();
            if !mnemonic.starts_with(['.', '(', '@']) {
                self.instructions += 1;
                self.targets += usize::from(target.is_some());
                if instruction.flow == Flow::Unknown {
                    *self.unknown.entry(mnemonic.into()).or_default() += 1;
                }
            }
        }
    }

    fn unknown_percent(&self) -> f64 {
        100.0 * self.unknown.values().sum::<usize>() as f64 / self.instructions as f64
    }

    fn print(&self, title: &str) {
        let mut unknown: Vec<_> = self.unknown.iter().collect();
        unknown.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        println!(
            "{title}: {} functions, {} that differ; {} instructions, {:.4}% unknown, \
             mostly {:?}\n{:#?}",
            self.functions,
            self.differences.len(),
            self.instructions,
            self.unknown_percent(),
            &unknown[..unknown.len().min(8)],
            &self.differences[..self.differences.len().min(8)],
        );
    }
}

fn objdump(file: &Path, from: u64, to: u64) -> Result<BTreeMap<u64, String>> {
    let range =
        format!("-d -z --no-show-raw-insn --start-address={from:#x} --stop-address={to:#x}");
    let listing = Command::new("objdump").words(&range).arg(file).ok()?.stdout;
    let mut instructions = BTreeMap::new();
    for line in listing.lines() {
        if let Some((address, text)) = line.split_once(":\t")
            && let Ok(address) = u64::from_str_radix(address.trim(), 16)
        {
            instructions.insert(address, text.trim().to_owned());
        }
    }
    Ok(instructions)
}

fn map(path: &[u8], start: u64, len: u64, offset: u64) -> MapInfo<'_> {
    let machine = MachineId::HOST;
    let start = RuntimeAddress(start);
    MapInfo {
        machine,
        pid: 1,
        start,
        len,
        offset,
        path,
        build_id: None,
        inode: None,
        executable: true,
        time: 0,
    }
}

/// Compares `runs` of `length` functions each, spread evenly over the file.
fn compare(file: &Path, is_kernel: bool, runs: usize, length: usize) -> Result<Tally> {
    let elf = Elf::parse(Bytes::map(&File::open(file)?)?)?;
    let text = elf.section(".text").context("no .text")?;
    let options = Options {
        vmlinux: if is_kernel { Some(file.into()) } else { None },
        ..Options::default()
    };
    let symbolizer = Symbolizer::new(
        Arc::new(LocalHost),
        options,
        Recorded {
            arch: elf.arch(),
            ..Recorded::default()
        },
    )?;
    let object = if is_kernel {
        let start = elf
            .symbol_table()?
            .named(b"_stext")
            .context("no _stext")?
            .start;
        let map = MapInfo {
            build_id: elf.build_id(),
            ..map(b"[kernel.kallsyms]_stext", start, text.end() - start, start)
        };
        symbolizer.kernel_map(&map).context("no map")?.object
    } else {
        symbolizer
            .user_map(&map(
                file.as_os_str().as_bytes(),
                0x10000,
                elf.bytes().len() as u64,
                0,
            ))
            .object
    };
    let address = |routine: &Routine| {
        object
            .link_address(routine.start)
            .map_or(0, |address| address.0)
    };
    let all = object
        .functions()
        .into_iter()
        .map(|function| Routine::new(&object, function, 0));
    let in_text = |it: &Routine| {
        it.size > 0 && address(it) >= text.address && address(it) + it.size <= text.end()
    };
    let mut all: Vec<Routine> = all.filter(in_text).collect();
    all.sort_by_key(|routine| (routine.start, std::cmp::Reverse(routine.size)));
    all.dedup_by_key(|routine| routine.start);

    let mut annotator = Annotator::new(
        &symbolizer,
        annotate::Options {
            source: false,
            ..Default::default()
        },
    );
    let mut tally = Tally::default();
    for part in all.chunks(all.len().div_ceil(runs)) {
        let run = &part[part.len().saturating_sub(length) / 2..];
        let run = &run[..length.min(run.len())];
        let end = run
            .iter()
            .map(|routine| address(routine) + routine.size)
            .max()
            .context("no functions")?;
        let listing = objdump(file, address(&run[0]), end)?;
        for routine in run {
            let annotation = annotator.annotate(routine, &Hits::default(), &Alone)?;
            tally.add(&annotation.name, &annotation.instructions, &listing);
        }
    }
    Ok(tally)
}

fn compare_kernel(flavour: Flavour, runs: usize, length: usize) -> Result<Tally> {
    let vmlinux = objfile::boot::to_vmlinux(Bytes::map(&File::open(flavour.boot_image()?)?)?)?;
    let scratch = Scratch::new()?;
    compare(&scratch.write("vmlinux", vmlinux)?, true, runs, length)
}

fn check(title: &str, tally: Tally) -> Result {
    tally.print(title);
    ensure!(
        tally.functions == RUNS * RUN_LENGTH && tally.targets > 1000,
        "{title}: too little was compared"
    );
    ensure!(
        tally.differences.is_empty(),
        "{title}: {:#?}",
        tally.differences
    );
    ensure!(
        tally.unknown_percent() < 0.5,
        "{title}: {:?} are unknown",
        tally.unknown
    );
    Ok(())
}

#[test]
#[ignore = "five more kernels to download"]
fn kernel_functions_of_every_architecture() -> Result {
    let results =
        KERNELS.map(|flavour| check(flavour.name, compare_kernel(flavour, RUNS, RUN_LENGTH)?));
    results.into_iter().collect()
}

#[test]
fn thumb_functions() -> Result {
    check(
        "Thumb",
        compare(Path::new(THUMB_LIBRARY), false, RUNS, RUN_LENGTH)?,
    )
}

/// Ten times as many, among which a few hold data that the two read differently.
#[test]
#[ignore = "takes two minutes"]
fn thousands_of_functions() -> Result {
    for flavour in KERNELS {
        let tally = compare_kernel(flavour, 20, 250)?;
        tally.print(flavour.name);
        ensure!(
            tally.differences.len() * 100 < tally.functions,
            "{}: over 1% of functions differ",
            flavour.name
        );
    }
    compare(Path::new(THUMB_LIBRARY), false, 1, usize::MAX)?.print("Thumb");
    Ok(())
}
