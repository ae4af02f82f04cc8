//! A user program's annotation beside perf's, which is objdump's text.

use anyhow::ensure;
use xtask::{Result, Scratch};

use super::Listing;

const PROGRAM: &str = r#"
#include <time.h>
volatile unsigned long sink;
static inline unsigned long mix(unsigned long x) { return x * 2654435761u >> 3; }
__attribute__((noinline)) void other(void) { sink++; }

__attribute__((noinline)) void hot(long n)
{
	struct timespec now;
	for (long i = 0; i < n; i++) {
		sink += mix(i);
		if (i % 64 == 0) {
			other();
			clock_gettime(CLOCK_MONOTONIC, &now);
		}
	}
}

int main(void) { hot(60000000); return 0; }
"#;

#[test]
fn figures_and_instructions_are_perfs() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("work", PROGRAM, "-O2 -g")?;
    scratch.perf("record -q -o perf.data -e {cpu-clock:u,task-clock:u} ./work")?;
    for flags in [
        "",
        "-n",
        "--show-total-period",
        "--group --percent-type local-hits",
        "--no-source",
    ] {
        let line = format!("annotate --stdio {flags} hot");
        let theirs = scratch.perf(&line)?.stdout;
        let ours = scratch.ferf(&line)?.stdout;
        assert_eq!(
            ours.lines().take(2).collect::<Vec<_>>(),
            theirs.lines().take(2).collect::<Vec<_>>(),
            "{line}"
        );
        let theirs = Listing::parse(&theirs);
        let ours = Listing::parse(&ours);
        ensure!(
            ours.0.len() > 10 && ours.addresses().eq(theirs.addresses()),
            "{line}: {ours:x?}\nperf: {theirs:x?}"
        );
        for (ours, theirs) in ours.0.values().zip(theirs.0.values()) {
            assert_eq!(ours.figures, theirs.figures, "{line}");
            // The two spell the longest nops differently.
            if !ours.text.contains("nop") {
                assert_eq!(ours.text, theirs.text, "{line}");
            }
        }
    }

    let ours = Listing::parse(&scratch.ferf("annotate --stdio hot")?.stdout);
    let intel = "annotate --stdio hot -M intel";
    let external = "annotate --stdio hot -M intel --objdump objdump";
    for line in [intel, external] {
        let ran = scratch
            .ferf(line)?
            .prints("QWORD PTR [rip+0x")?
            .prints(" <other>")?
            .prints(" <clock_gettime@plt>")?;
        ensure!(
            Listing::parse(&ran.stdout).addresses().eq(ours.addresses()),
            "{line}:\n{}",
            ran.stdout
        );
    }

    let ran = scratch
        .ferf("annotate --stdio -n -d [vdso]")?
        .prints("Disassembly of [vdso]")?;
    ensure!(
        !Listing::parse(&ran.stdout).samples()?.is_empty(),
        "{}",
        ran.stdout
    );
    Ok(())
}
