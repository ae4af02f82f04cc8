//! HotSpot of each version, with no flag that would help a profiler.

use std::path::Path;

use anyhow::ensure;
use xtask::stacks::Stack;
use xtask::{Result, Run, Scratch, programs};

use super::split::{self, RECORD, count, ensure_split};

const CALLERS: [&str; 3] = ["Split.repeat(Runnable, long)", "Split.main", "JavaMain"];
const LEAST_PERCENT_WHOLE: usize = 95;

fn ensure_whole(stacks: &[Stack]) -> Result {
    let whole = stacks.len() - count(stacks, &["[truncated]"]);
    println!("{whole} of {} stacks are whole", stacks.len());
    ensure!(
        100 * whole >= LEAST_PERCENT_WHOLE * stacks.len(),
        "{whole} of {} stacks are whole",
        stacks.len()
    );
    Ok(())
}

fn ensure_named(stacks: &[Stack]) -> Result {
    ensure_split(stacks, &CALLERS)?;
    let in_inlined = count(stacks, &["Split.mix(long, long)", "Split.half()"]);
    ensure!(10 * in_inlined >= 9 * count(stacks, &["Split.half()"]));
    Ok(())
}

/// `tools` is the folder of `java`.
fn check(tools: &Path) -> Result {
    let here = Scratch::new()?;
    here.write("Split.java", include_str!("Split.java"))?;
    here.command("javac")
        .words("--release 17 Split.java")
        .ok()?;
    let java = tools.join("java");
    let java = java.display();

    let inside = format!("mount -t tmpfs none /mnt; exec {java} -XX:-UsePerfData Split 100000");
    let target = split::start_contained(&here, &inside)?;
    split::attach(&here, &target, "")?;
    drop(target);
    let stacks = split::stacks(&here, "")?;
    ensure_named(&stacks)?;
    ensure_whole(&stacks)?;
    here.ferf("script -F +srcline")?.prints("Split.java:16")?;

    for flag in ["-Xint", "-XX:TieredStopAtLevel=1"] {
        here.ferf(&format!("{RECORD} {java} {flag} Split 20"))?;
        ensure_named(&split::stacks(&here, "")?)?;
    }
    Ok(())
}

#[test]
fn version_17() -> Result {
    check("/usr/bin".as_ref())
}

#[test]
fn version_21() -> Result {
    check(&programs::conda(&["openjdk=21"])?)
}

#[test]
fn version_25() -> Result {
    check(&programs::conda(&["openjdk=25"])?)
}

/// It has deep stacks, and compiles and throws away code all the time.
#[test]
fn javac() -> Result {
    let here = Scratch::new()?;
    here.write("Split.java", include_str!("Split.java"))?;
    let javac = programs::conda(&["openjdk=21"])?.join("javac");
    here.ferf(&format!("{RECORD} {} Split.java", javac.display()))?;
    let stacks = split::stacks(&here, "")?;
    ensure_whole(&stacks)?;
    ensure!(count(&stacks, &["Attr.attrib", "javac.Main.main", "JavaMain"]) > 0);
    Ok(())
}

const VIRTUAL: &str = "public class Virtual {
    static volatile long sink;
    static void spin() { for (int i = 0; i < 1000000; i++) sink = i; }
    static void descend(int depth) {
        if (depth > 0) descend(depth - 1);
        else for (int round = 0; round >= 0; round++) {
            Thread.yield();
            spin();
            if (round == 10) System.out.println(\"ready\");
        }
        sink = depth;
    }
    public static void main(String[] words) throws Exception {
        Thread.startVirtualThread(() -> descend(50)).join();
    }
}";

#[test]
fn a_resumed_virtual_thread_says_where_its_callers_are() -> Result {
    let here = Scratch::new()?;
    here.write("Virtual.java", VIRTUAL)?;
    let javac = programs::conda(&["openjdk=21"])?.join("javac");
    here.command(javac).arg("Virtual.java").ok()?;
    for package in ["openjdk=21", "openjdk=25"] {
        let java = programs::conda(&[package])?.join("java");
        let command = format!("exec {} -XX:-UsePerfData Virtual", java.display());
        let target = split::start(&here, &command)?;
        split::attach(&here, &target, "")?;
        drop(target);
        here.ferf("script")?
            .says("the outer frames of a resumed virtual thread were still on Java's heap")?;
        let stacks = split::stacks(&here, "")?;
        let marked = count(&stacks, &["Virtual.spin", "Virtual.descend", "[truncated]"]);
        ensure!(2 * marked > count(&stacks, &["Virtual.spin"]));
    }
    Ok(())
}
