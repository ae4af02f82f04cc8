//! `ferf diff` on real recordings, and beside perf.

use xtask::{Result, Run, Scratch, programs};

/// Each function runs for a set CPU time, so that a busy machine changes no count.
const WORKLOAD: &str = r#"
#include <time.h>
static volatile long sink;
static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}
#define BURN(name) __attribute__((noipa)) void name(long end) { \
    while (now() < end) for (int i = 0; i < 40000; i++) sink++; }
BURN(parse) BURN(solve) BURN(draw)
int main(void) {
    long end = now();
    for (int round = 0; round < 10; round++) { parse(end += 12000); solve(end += SOLVE); draw(end += 8000); }
}
"#;

fn record(scratch: &Scratch, program: &str, flags: &str, file: &str) -> Result {
    scratch.compile(program, WORKLOAD, &format!("-O1 -fno-omit-frame-pointer {flags}"))?;
    scratch.perf(&format!("record -q -e cpu-clock:u -F 4000 -g -o {file} ./{program}")).map(drop)
}

#[test]
fn the_slower_function_is_flagged_and_no_other() -> Result {
    let scratch = Scratch::new()?;
    record(&scratch, "engine", "-DSOLVE=10000", "before")?;
    record(&scratch, "engine", "-DSOLVE=10000", "again")?;
    record(&scratch, "engine-next", "-DSOLVE=25000 -no-pie -falign-functions=256", "after")?;
    let flagged = |files: &str| -> Result<Vec<String>> {
        let table = scratch.ferf(&format!("diff -q --absolute -s comm,dso,sym {files}"))?.stdout;
        let rows = table.lines().filter(|row| !row.contains(" noise "));
        Ok(rows.map(|row| row.split_whitespace().skip(5).collect::<Vec<_>>().join(" ")).collect())
    };
    assert_eq!(flagged("before again")?, [""; 0]);
    assert_eq!(flagged("before after")?, ["slower engine engine [.] solve"]);
    assert_eq!(flagged("after before -d engine -C engine")?.len(), 1);
    scratch.ferf("diff before again --fail-above 0")?;
    scratch.ferf("diff after before --fail-above 0")?;
    let check = scratch.command(programs::ferf()?).words("diff before after --fail-above 20").run()?;
    check.exits(4)?.says("solve grew by")?.says("engine-next of after is compared as engine")?;
    Ok(())
}

#[test]
fn tables_equal_perfs() -> Result {
    let scratch = Scratch::new()?;
    for (file, time) in [("a", 3000), ("b", 20000), ("c", 6000)] {
        record(&scratch, "engine", &format!("-DSOLVE={time}"), file)?;
    }
    // perf sizes its last columns by rows that a filter hides.
    let words = |text: &str| text.lines().map(|line| line.trim_end_matches([' ', '.']).to_owned()).collect::<Vec<_>>();
    for flags in
        ["", "-c delta", "-c ratio -p", "-c wdiff:2,1 -F", "-p -F", "-t ,", "-o 0", "c", "--percentage relative"]
    {
        let line = format!("diff a b -s sym -S parse,solve,draw {flags}");
        assert_eq!(words(&scratch.ferf(&line)?.stdout), words(&scratch.perf(&line)?.stdout), "{line}");
    }
    Ok(())
}
