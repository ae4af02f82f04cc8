//! Stripped Go programs. The DWARF of the same program, unstripped, is the truth.

use anyhow::{Context, ensure};
use base::{Arch, LinkAddress};
use objfile::SourceFrame;
use objfile::dwarf::DebugInfo;
use objfile::go::GoTable;
use objfile::unwind::UnwindTables;
use xtask::{Result, Scratch};

use super::{hottest, open};

const SOURCE: &str = "package main

var sink uint64

func mix(value uint64) { sink = sink*31 + value }

func step(i int) { mix(uint64(i)) }

//go:noinline
func crunch(n int) {
	for i := 0; i < n; i++ {
		step(i)
	}
}

func main() { crunch(200000000) }
";

fn places(frames: &[SourceFrame]) -> Vec<String> {
    let places = frames
        .iter()
        .map(|frame| format!("{:?}:{:?}", frame.file, frame.line));
    places.collect()
}

/// Strips `work`, and compares its table with the symbols and the DWARF that it had.
fn compare_with_dwarf(scratch: &Scratch) -> Result {
    scratch.sh("cp work whole; llvm-objcopy --strip-all work")?;
    let table = GoTable::find(&open(&scratch.path("work"))?)?.context("no table")?;
    let whole = open(&scratch.path("whole"))?;
    let symbols = whole.symbol_table()?;
    let info = DebugInfo::new(whole).context("no DWARF")?;

    let mut inlined = 0;
    for function in table
        .symbol_table()
        .iter()
        .filter(|function| function.name.starts_with(b"main."))
    {
        let symbol = symbols.named(function.name).context("no such symbol")?;
        ensure!(symbol.start == function.start && symbol.size <= function.size);
        for address in (symbol.start..symbol.start + symbol.size).map(LinkAddress) {
            let ours = table.frames(address);
            let truth = info.frames(address);
            let same_names = ours
                .iter()
                .map(|frame| &frame.function)
                .eq(truth.iter().map(|frame| &frame.function));
            ensure!(
                same_names && places(&ours) == places(&truth),
                "{ours:?} is not {truth:?}"
            );
            inlined += usize::from(ours.len() == 3);
        }
    }
    ensure!(inlined > 0, "nothing is inlined twice");
    Ok(())
}

#[test]
fn a_stripped_program_has_names_lines_and_inlined_frames() -> Result {
    let scratch = Scratch::new()?;
    scratch.write("work.go", SOURCE)?;
    for flags in [
        "",
        "-buildmode=pie",
        "-ldflags=-linkmode=external",
        "-buildmode=pie -ldflags='-linkmode=external -extldflags=-fuse-ld=lld'",
    ] {
        scratch.sh(&format!("CGO_ENABLED=1 go build {flags} -o work work.go"))?;
        compare_with_dwarf(&scratch).with_context(|| format!("built with {flags}"))?;
    }

    scratch.sh("go build -ldflags='-s -w' -o work work.go")?;
    ensure!(hottest(&scratch, "./work")? == "main.crunch");
    scratch.ferf("record -q -e cpu-clock:u -g ./work")?;
    scratch
        .ferf("report --stdio --no-children -g none -s srcline")?
        .prints("work.go:5")?;
    scratch
        .ferf("script")?
        .prints("main.mix")?
        .prints("main.step")?;
    scratch
        .ferf("annotate --stdio main.crunch")?
        .prints("sink*31")?;
    Ok(())
}

/// `crunch` has no frame, so following frame pointers would skip `main.main`.
#[test]
fn a_stripped_program_is_unwound_by_its_own_table() -> Result {
    let scratch = Scratch::new()?;
    scratch.write("work.go", SOURCE)?;
    scratch.sh("go build -ldflags='-s -w' -o work work.go")?;
    scratch.ferf("record -q -e cpu-clock:u -F 500 --call-graph dwarf ./work")?;
    let folded = scratch.ferf("export --format folded --no-inline")?.stdout;
    let hot: Vec<&str> = folded.lines().filter(|it| it.contains("crunch ")).collect();
    let whole = "work;runtime.goexit;runtime.main;main.main;main.crunch ";
    ensure!(hot.len() == 1 && hot[0].starts_with(whole), "{folded}");
    Ok(())
}

/// On arm64, `-g` takes the caller from the link register where the table says so.
#[test]
fn the_table_knows_where_the_return_address_is_as_debug_frame_does() -> Result {
    let scratch = Scratch::new()?;
    scratch.write("work.go", SOURCE)?;
    for (name, arch) in [("amd64", Arch::X86_64), ("arm64", Arch::Arm64)] {
        scratch.sh(&format!("GOARCH={name} go build -o work work.go"))?;
        let elf = open(&scratch.path("work"))?;
        let table = GoTable::find(&elf)?.context("no table")?;
        let truth = UnwindTables::new(&elf)?;

        let mut compared = 0;
        for function in table.symbol_table().iter() {
            for address in (function.start..function.start + function.size).step_by(4) {
                let address = LinkAddress(address);
                let ours = table.rule_at(address).and_then(|it| it.linkage(arch));
                let theirs = truth.exact_rule_at(address).and_then(|it| it.linkage(arch));
                if let (Some(ours), Some(theirs)) = (ours, theirs) {
                    ensure!(ours == theirs, "{name} {address:x?}: {ours:?}, {theirs:?}");
                    compared += 1;
                }
            }
        }
        ensure!(compared > 1000, "{name}: only {compared} addresses");
    }
    Ok(())
}
