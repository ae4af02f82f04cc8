//! `ferf diff` on real recordings, and beside perf.

use xtask::{Result, Run, Scratch, programs};

/// Each function faults a set number of pages in, so that neither a busy machine nor chance changes
/// its count.
const WORKLOAD: &str = r#"
#include <sys/mman.h>
#include <unistd.h>
static volatile char *next;
static long page;
#define TOUCH(name) \
    __attribute__((noipa)) void name(int pages) { for (; pages--; next += page) *next = 1; }
TOUCH(parse) TOUCH(solve) TOUCH(draw)
int main(void) {
    page = sysconf(_SC_PAGESIZE);
    next = mmap(0, 2000 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)next, 2000 * page, MADV_NOHUGEPAGE);
    for (int round = 0; round < 10; round++) { parse(48); solve(SOLVE); draw(32); }
}
"#;

fn record(scratch: &Scratch, program: &str, flags: &str, file: &str) -> Result {
    scratch.compile(
        program,
        WORKLOAD,
        &format!("-O1 -fno-omit-frame-pointer {flags}"),
    )?;
    scratch
        .perf(&format!(
            "record -q -e page-faults:u -c 1 -g -o {file} ./{program}"
        ))
        .map(drop)
}

#[test]
fn the_slower_function_is_flagged_and_no_other() -> Result {
    let scratch = Scratch::new()?;
    record(&scratch, "engine", "-DSOLVE=40", "before")?;
    record(&scratch, "engine", "-DSOLVE=43", "again")?;
    record(
        &scratch,
        "engine-next",
        "-DSOLVE=100 -no-pie -falign-functions=256",
        "after",
    )?;
    let flagged = |files: &str| -> Result<Vec<String>> {
        let table = scratch
            .ferf(&format!("diff -q --absolute -s comm,dso,sym {files}"))?
            .stdout;
        let rows = table.lines().filter(|row| !row.contains(" noise "));
        Ok(rows
            .map(|row| row.split_whitespace().skip(5).collect::<Vec<_>>().join(" "))
            .collect())
    };
    assert_eq!(flagged("before again")?, [""; 0]);
    assert_eq!(flagged("before after")?, ["slower engine engine [.] solve"]);
    assert_eq!(flagged("after before -d engine -C engine")?.len(), 1);
    scratch.ferf("diff before again --fail-above 0")?;
    scratch.ferf("diff after before --fail-above 0")?;
    let check = scratch
        .command(programs::ferf()?)
        .words("diff before after --fail-above 20")
        .run()?;
    check
        .exits(4)?
        .says("solve grew by")?
        .says("engine-next of after is compared as engine")?;
    Ok(())
}

/// perf sizes its last columns by rows that a filter hides.
fn unpadded(table: &str) -> Vec<&str> {
    table
        .lines()
        .map(|line| line.trim_end_matches([' ', '.']))
        .collect()
}

#[test]
fn tables_equal_perfs() -> Result {
    let scratch = Scratch::new()?;
    for (file, pages) in [("a", 12), ("b", 80), ("c", 24)] {
        record(&scratch, "engine", &format!("-DSOLVE={pages}"), file)?;
    }
    for flags in [
        "",
        "-c delta",
        "-c ratio -p",
        "-c wdiff:2,1 -F",
        "-p -F",
        "-t ,",
        "-o 0",
        "c",
        "--percentage relative",
    ] {
        let line = format!("diff a b -s sym -S parse,solve,draw {flags}");
        assert_eq!(
            unpadded(&scratch.ferf(&line)?.stdout),
            unpadded(&scratch.perf(&line)?.stdout),
            "{line}"
        );
    }
    Ok(())
}
