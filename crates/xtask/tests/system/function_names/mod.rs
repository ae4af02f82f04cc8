//! Which function an address is in, and what that is called, for what real compilers and linkers
//! make.

mod demangling;
mod go;
mod inlined;

use std::path::Path;

use anyhow::{Context, ensure};
use base::file::{Bytes, open_regular};
use objfile::elf::Elf;
use xtask::{Result, Scratch};

fn open(path: &Path) -> Result<Elf> {
    Ok(Elf::parse(Bytes::map(&open_regular(path)?)?)?)
}

/// The name in the first row of a report of `command`.
fn hottest(scratch: &Scratch, command: &str) -> Result<String> {
    scratch.ferf(&format!("record -q -e cpu-clock:u -F 2000 {command}"))?;
    let report = scratch.ferf("report --stdio -s sym")?.stdout;
    let (_, name) = report
        .lines()
        .find_map(|row| row.split_once("[.] "))
        .with_context(|| format!("no row in\n{report}"))?;
    Ok(name.trim().to_owned())
}

/// A program whose `main` calls `entry` in this x86-64 assembly, which counts `%rdi` down.
fn assembled(assembly: &str, flags: &str) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    let note = ".section .note.GNU-stack,\"\",@progbits";
    scratch.write(
        "code.s",
        format!(".text\n.globl entry\n.type entry,@function\n{assembly}\n{note}\n"),
    )?;
    let main = "void entry(long); int main(void) { entry(200000000); }";
    scratch.compile("work", main, &format!("code.s -rdynamic {flags}"))?;
    Ok(scratch)
}

const LOOP: &str = "1: dec %rdi; jnz 1b; ret";

#[test]
fn a_label_is_part_of_its_function() -> Result {
    for assembly in [
        format!("entry: nop; inner: {LOOP}; .size entry,.-entry"),
        format!(
            ".globl inner; .type inner,@function; entry: nop; inner: {LOOP}; .size entry,.-entry"
        ),
        format!("entry: .cfi_startproc; nop; inner: {LOOP}; .cfi_endproc"),
    ] {
        let name = hottest(&assembled(&assembly, "")?, "./work")?;
        ensure!(name == "entry", "{name} for {assembly}");
    }
    Ok(())
}

#[test]
fn a_symbol_without_a_size_ends_where_something_else_begins() -> Result {
    let own_entry = format!(".cfi_startproc; {LOOP}; .cfi_endproc");
    for (assembly, flags) in [
        (
            format!("entry: .cfi_startproc; jmp 1f; .cfi_endproc; {own_entry}"),
            "-s",
        ),
        (
            format!("entry: .cfi_startproc; jmp 1f; .cfi_endproc; {LOOP}"),
            "-s",
        ),
        (format!("entry: jmp 1f; {own_entry}"), "-s"),
        (format!("entry: jmp 1f; {own_entry}"), "-static"),
        (
            format!("entry: nop; inner: jmp 1f; .size entry,.-entry; {LOOP}"),
            "",
        ),
        (
            format!("alias: entry: jmp 1f; .size entry,.-entry; {LOOP}"),
            "",
        ),
    ] {
        let name = hottest(&assembled(&assembly, flags)?, "./work")?;
        ensure!(name.starts_with("0x"), "{name} for {assembly}");
    }

    let alone = assembled(&format!("entry: {LOOP}"), "-s")?;
    ensure!(hottest(&alone, "./work")? == "entry");
    Ok(())
}

#[test]
fn dynamic_symbols_need_no_section_headers() -> Result {
    for style in ["gnu", "sysv"] {
        let assembly = format!("entry: {LOOP}; .size entry,.-entry");
        let scratch = assembled(&assembly, &format!("-Wl,--hash-style={style}"))?;
        let count = count_dynamic_symbols(&scratch)?;
        scratch.sh("llvm-objcopy --strip-sections work")?;
        ensure!(open(&scratch.path("work"))?.sections.is_empty());
        ensure!(count_dynamic_symbols(&scratch)? == count);
        ensure!(hottest(&scratch, "./work")? == "entry");
    }
    Ok(())
}

fn count_dynamic_symbols(scratch: &Scratch) -> Result<usize> {
    let symbols = open(&scratch.path("work"))?.dynsym()?;
    Ok(symbols.context("no dynamic symbols")?.iter().count())
}

#[test]
fn dwarf_names_what_the_symbols_have_lost() -> Result {
    let source = "namespace { struct Wheel {
    __attribute__((noipa)) void spin() { for (volatile long i = 0; i < 100000000; i = i + 1) {} }
}; }
int main() { Wheel().spin(); }";
    for stripping in [
        "objcopy --strip-all --keep-section='.debug_*' work",
        "objcopy --discard-all --keep-section='.debug_*' work",
        "objcopy --strip-all --keep-section='.debug_*' work work.debug
         objcopy --strip-all --add-gnu-debuglink=work.debug work",
    ] {
        let scratch = Scratch::new()?;
        scratch.compile_with("g++", "work", source, "-O1 -g")?;
        scratch.sh(stripping)?;
        let name = hottest(&scratch, "./work")?;
        ensure!(
            name == "(anonymous namespace)::Wheel::spin",
            "{name} after {stripping}"
        );
    }
    Ok(())
}

#[test]
fn folded_code_has_the_names_of_all_its_functions() -> Result {
    let source = "volatile long sum;
#define ADD { for (long i = 0; i < n; i++) sum = sum + i; }
__attribute__((noipa)) void never_called(long n) ADD
__attribute__((noipa)) void hot(long n) ADD
int main(int count, char **words) { if (count > 5) never_called(**words); hot(100000000); }";
    for (compiler, linker) in [
        ("gcc", "lld"),
        ("gcc", "gold"),
        ("gcc", "mold"),
        ("g++", "lld"),
    ] {
        let scratch = Scratch::new()?;
        let flags = format!("-O1 -ffunction-sections -fuse-ld={linker} -Wl,--icf=all");
        scratch.compile_with(compiler, "work", source, &flags)?;
        let name = hottest(&scratch, "./work")?;
        ensure!(name == "never_called | hot", "{name} with {linker}");

        scratch.ferf("report --stdio -S hot")?.prints(&name)?;
        scratch.ferf("annotate --stdio hot")?.prints("ret")?;
    }
    Ok(())
}
