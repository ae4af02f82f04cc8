//! Stripped Go programs. The DWARF of the same program, unstripped, is the truth.

use anyhow::{Context, ensure};
use base::LinkAddress;
use objfile::SourceFrame;
use objfile::dwarf::DebugInfo;
use objfile::go::GoTable;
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
