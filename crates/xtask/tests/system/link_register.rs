//! The callers that `-g` gives on real kernels, where calls leave their return address in a register.

use anyhow::ensure;
use xtask::stacks::{self, Stack};
use xtask::{Flavour, Guest, Result, Scratch};

/// Its time goes to a leaf without a frame, a leaf with one, a leaf that is called through a
/// pointer, and a function whose link register is left over from its calls.
const WORKLOAD: &str = r#"
#include <time.h>
#define FUNCTION __attribute__((noipa))
static volatile long sink;
FUNCTION void frameless(void) { for (int i = 0; i < 3000; i++) sink = i; }
FUNCTION void with_frame(void) { volatile char room[600]; for (int i = 0; i < 3000; i++) room[i & 511] = 1; sink = room[0]; }
FUNCTION void by_pointer(void) { for (int i = 0; i < 3000; i++) sink = i; }
static void (*volatile pointer)(void) = by_pointer;
FUNCTION void middle(void) {
    frameless();
    with_frame();
    pointer();
    for (int i = 0; i < 3000; i++) sink = i;
}
FUNCTION void outer(void) { for (int i = 0; i < 100; i++) middle(); sink = 0; }
int main(void) { while (clock() < CLOCKS_PER_SEC) outer(); return 0; }
"#;

const TRUE_STACKS: [&[&str]; 4] = [
    &["frameless", "middle", "outer", "main"],
    &["with_frame", "middle", "outer", "main"],
    &["by_pointer", "middle", "outer", "main"],
    &["middle", "outer", "main"],
];

/// The program's own frames, as far as `main`.
fn user_part(stack: &Stack) -> Vec<&str> {
    let frames = stack.0.iter().skip_while(|frame| frame.address >> 63 == 1);
    let mut names: Vec<&str> = frames.map(|frame| frame.function.as_str()).collect();
    if let Some(main) = names.iter().position(|&name| name == "main") {
        names.truncate(main + 1);
    }
    names
}

fn in_guest(flavour: Flavour, compiler: &str, flags: &str) -> Result {
    let scratch = Scratch::new()?;
    let work = scratch.compile_with(compiler, "work", WORKLOAD, &format!("-O2 -static {flags}"))?;
    let guest = Guest::new(flavour).perf().file(work, "/usr/bin/work");
    let boot = guest.boot("perf --buildid-dir /out/cache record -e cpu-clock -F 400 -g work")?;
    let all = stacks::parse(&boot.ferf("script --buildid-dir cache")?.stdout);

    for truth in TRUE_STACKS {
        let mut stacks: Vec<Vec<&str>> = all.iter().map(user_part).collect();
        stacks.retain(|stack| stack.first() == truth.first());
        let wrong: Vec<_> = stacks.iter().filter(|&stack| stack != truth).collect();
        ensure!(stacks.len() >= 10, "{} stacks like {truth:?}", stacks.len());
        // In the last instructions of an epilogue, neither the chain nor the register may have it.
        ensure!(
            50 * wrong.len() <= stacks.len(),
            "of {} stacks like {truth:?}, these are wrong: {wrong:?}",
            stacks.len()
        );
    }
    Ok(())
}

#[test]
fn arm64_leaves_have_their_callers() -> Result {
    let flags = "-mbranch-protection=standard";
    in_guest(Flavour::ARM64, "aarch64-linux-gnu-gcc", flags)
}

#[test]
#[ignore = "needs a compiler and a guest for each architecture"]
fn power_has_no_stale_frames() -> Result {
    in_guest(Flavour::PPC64LE, "powerpc64le-linux-gnu-gcc", "")
}
