//! Inlined functions that share a bare name.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use base::LinkAddress;
use objfile::SourceFrame;
use objfile::dwarf::DebugInfo;
use xtask::{Result, Scratch};

use super::open;

const CPP: &str = "#define INLINE inline __attribute__((always_inline))
volatile long sink;
namespace { struct Parser { INLINE void run() { sink = 1; } }; }
namespace app { namespace {
struct Writer { struct Inner; void run(); };
struct Writer::Inner { INLINE void run() { sink = 2; } };
INLINE void Writer::run() { sink = 3; }
template <class T> struct Box { INLINE void run() { sink = sizeof(T); } };
} }
static INLINE void helper() { struct Local { INLINE void run() { sink = 4; } }; Local().run(); }
__attribute__((noinline)) void lambdas(int) {
    [] { sink = 5; }();
    [] { [](auto value) { sink = value; }(6); }();
}
int main(int count, char **) {
    Parser().run(); app::Writer().run(); app::Writer::Inner().run(); app::Box<char>().run();
    helper();
    lambdas(count);
}";

/// Every inlined frame of the program `work`.
fn inlined_frames(scratch: &Scratch) -> Result<Vec<SourceFrame>> {
    let elf = open(&scratch.path("work"))?;
    let text = elf.section(".text").context("no .text")?.clone();
    let mut info = DebugInfo::new(elf).context("no DWARF")?;
    if scratch.path("shared").exists() {
        info = info.with_supplement(open(&scratch.path("shared"))?);
    }
    let mut all = Vec::new();
    for address in text.address..text.end() {
        let mut frames = info.inlined_calls(LinkAddress(address));
        frames.pop();
        all.extend(frames);
    }
    ensure!(info.damage().is_none(), "{:?}", info.damage());
    Ok(all)
}

#[test]
fn cpp_functions_without_mangled_names_keep_their_scopes() -> Result {
    let expected = BTreeSet::from(
        [
            "(anonymous namespace)::Parser::run",
            "app::(anonymous namespace)::Writer::run",
            "app::(anonymous namespace)::Writer::Inner::run",
            "app::(anonymous namespace)::Box<char>::run",
            "helper",
            "helper::Local::run",
            "lambdas(int)::{lambda at 12:6}::operator()",
            "lambdas(int)::{lambda at 13:6}::operator()",
            "lambdas(int)::{lambda at 13:6}::operator()::{lambda at 13:11}::operator()<int>",
        ]
        .map(String::from),
    );
    for (flags, packing) in [
        ("", "true"),
        ("-gdwarf-4", "true"),
        ("-flto", "true"),
        ("", "cp work twin; dwz -m shared work twin"),
    ] {
        let scratch = Scratch::new()?;
        scratch.compile_with("g++", "work", CPP, &format!("-O2 -g {flags}"))?;
        scratch.sh(packing)?;
        let frames = inlined_frames(&scratch)?;
        let names: BTreeSet<String> = frames
            .into_iter()
            .filter_map(|frame| Some(frame.function?.to_string()))
            .collect();
        ensure!(names == expected, "{flags} {packing}: {names:#?}");
    }
    Ok(())
}

#[test]
fn overloads_on_one_line_are_told_apart_by_their_columns() -> Result {
    let source = "volatile long sink;
#define SPIN(T) { for (long i = 0; i < 100000000; i++) sink = sizeof(T); }
#define INLINE static inline __attribute__((always_inline))
INLINE void f(int) SPIN(int) INLINE void f(double) SPIN(double)
int main() { f(1); f(1.0); }";
    let scratch = Scratch::new()?;
    scratch.compile_with("g++", "work", source, "-O2 -g")?;
    scratch.ferf("record -q -e cpu-clock:u -g ./work")?;
    let report = scratch.ferf("report --stdio -g none -s sym")?;
    report
        .prints(":4:13] (inlined)")?
        .prints(":4:42] (inlined)")?;
    Ok(())
}

#[test]
fn static_functions_are_told_apart_by_where_they_are_declared() -> Result {
    let scratch = Scratch::new()?;
    let common = "extern volatile int sink;\nstatic inline void common(void) { sink = 1; }";
    scratch.write("common.h", common)?;
    for (folder, rest) in [("a", "volatile int sink; int main"), ("b", "int other")] {
        let source = format!(
            "#include \"../common.h\"
             static inline void helper(void) {{ sink = 2; }}
             {rest}(void) {{ common(); helper(); return 0; }}"
        );
        scratch.write(&format!("{folder}/unit.c"), source)?;
    }
    scratch.sh("gcc -O2 -g a/unit.c b/unit.c -o work")?;

    let root = scratch.root().canonicalize()?;
    let mut found = BTreeSet::new();
    for frame in inlined_frames(&scratch)? {
        let declared = frame.declared.context("no declaration")?;
        let file = std::path::Path::new(str::from_utf8(&declared.file)?).strip_prefix(&root)?;
        let name = frame.function.context("no name")?;
        found.insert(format!("{name} {}:{}", file.display(), declared.line));
    }
    let expected = [
        "common common.h:2",
        "helper a/unit.c:2",
        "helper b/unit.c:2",
    ];
    ensure!(found.iter().eq(expected), "{found:?}");
    Ok(())
}
