//! Each remedy that ferf prints about stacks and runtimes: provoked, read from its message, and
//! followed.

use anyhow::{Context, ensure};
use xtask::stacks::{self, Stack};
use xtask::{Flavour, Guest, Ran, Result, Run, Scratch, programs};

use crate::pacing::TIMED;

/// The first argument says on what kind of stack `hot` runs, and the second how deep that is.
const WORKLOAD: &str = r#"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#define FUNCTION __attribute__((noipa))
static volatile long sink;
FUNCTION void hot(void) { FOR_MILLISECONDS(200) for (int i = 0; i < 1000000; i++) sink = i; }
FUNCTION void deep(int n) { volatile char room[200]; room[0] = 1; if (n) deep(n - 1); else hot(); sink = room[0]; }
FUNCTION void handler(int number) { hot(); sink = number; }
FUNCTION void fiber(void) { hot(); sink = 0; }
FUNCTION void unused_buffer(void) {
    volatile char room[4 * 4096];
    madvise((void *)(((long)room + 4095) & -4096), 2 * 4096, MADV_DONTNEED);
    hot();
    sink = room[0];
}
int main(int count, char **words) {
    if (count < 2) return 2;
    stack_t other = { .ss_sp = calloc(1, 65536), .ss_size = 65536 };
    if (!strcmp(words[1], "signal")) {
        struct sigaction action = { .sa_handler = handler, .sa_flags = SA_ONSTACK };
        sigaltstack(&other, 0);
        sigaction(SIGALRM, &action, 0);
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, 0, &timer);
        timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 20000000 }, 0);
        while (sink != SIGALRM) {}
    } else if (!strcmp(words[1], "fiber")) {
        static ucontext_t home, context;
        getcontext(&context);
        context.uc_stack = other;
        context.uc_link = &home;
        makecontext(&context, fiber, 0);
        swapcontext(&home, &context);
    } else if (!strcmp(words[1], "buffer")) {
        unused_buffer();
    } else {
        deep(atoi(words[2]));
    }
    return 0;
}
"#;

const GO: &str = "package main
import \"time\"
var sink uint64
//go:noinline
func hot() { for i := uint64(0); i < 20000000; i++ { sink = sink*31 + i }; time.Now() }
func main() { for i := 0; i < 10; i++ { hot() } }
";

const JAVA: &str = "public class Work {
    static volatile long sink;
    static void hot() { for (int i = 0; i < 100000; i++) sink = i; }
    static void caller() { for (int i = 0; i < 10; i++) hot(); }
    public static void main(String[] words) {
        // Long enough for the recorder to find its /tmp while it lives.
        long end = System.nanoTime() + 1000000000L;
        for (int i = 0; i < 1000 || System.nanoTime() < end; i++) caller();
    }
}
";

const JAVASCRIPT: &str =
    "function hot() { let s = 0; for (let i = 0; i < 1e6; i++) s = (s * 31 + i) | 0; return s; }
for (let i = 0; i < 400; i++) hot();
";

const RUBY: &str = "def hot; i = 0; i += 1 while i < 100000; end
1000.times { hot }
";

const C_SHARP: &str = "class Work {
    static long sink;
    static void Hot() { for (int i = 0; i < 1000000; i++) sink = sink * 31 + i; }
    static void Main() { for (int i = 0; i < 300; i++) Hot(); }
}
";

const DOTNET_10: &str = r#"{"runtimeOptions": {
    "framework": {"name": "Microsoft.NETCore.App", "version": "10.0.0"},
    "configProperties": {"System.Globalization.Invariant": true}}}"#;

const AUTO: &str = "--call-graph auto";

const PYTHON: &str = "def hot() -> int:
    return sum([i * i for i in range(10000)])
for _ in range(500):
    hot()
";

/// Runs generated code that nothing describes, and that clears the frame pointer.
const GENERATED: &str = r#"
#include <string.h>
#include <sys/mman.h>
int main(void) {
    /* push %rbp; xor %ebp,%ebp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
    const char loop[] = "\x55\x31\xed\x48\xff\xcf\x75\xfb\x5d\xc3";
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    FOR_MILLISECONDS(200) ((void (*)(long))code)(1000000);
    return 0;
}
"#;

const NO_FRAME_POINTERS: &str = "-O2 -fomit-frame-pointer";

struct Bench(Scratch);

impl Bench {
    fn new() -> Result<Bench> {
        Ok(Bench(Scratch::new()?))
    }

    fn build(&self, flags: &str) -> Result {
        self.0.compile("work", &[TIMED, WORKLOAD].concat(), flags)?;
        Ok(())
    }

    /// Records, and runs `script`.
    fn profile(&self, flags: &str, command: &str) -> Result<Ran> {
        self.0.ferf(&format!(
            "record -e cpu-clock:u -F 500 {flags} -- {command}"
        ))?;
        self.0.ferf("script")
    }

    /// The same with a /tmp of its own, where runtimes leave their files.
    fn profile_runtime(&self, flags: &str, command: &str) -> Result<Ran> {
        let script = format!("mount -c -t tmpfs none /tmp; {command}; sleep 0.3");
        self.0.write("run.sh", script)?;
        self.profile(flags, "unshare -rmpf --mount-proc sh run.sh")
    }
}

/// The rest of the warning that gives this cause.
fn advice<'a>(ran: &'a Ran, cause: &str) -> Result<&'a str> {
    let mut lines = ran.stderr.lines();
    let found = lines.find_map(|line| line.split_once(cause));
    Ok(found
        .with_context(|| format!("no `{cause}` in {}", ran.stderr))?
        .1)
}

/// What follows `lead`, up to the end of its clause.
fn words_after<'a>(advice: &'a str, lead: &str) -> Result<&'a str> {
    let (_, rest) = advice
        .split_once(lead)
        .with_context(|| format!("no `{lead}` in `{advice}`"))?;
    let ends = [", ", ")", " and "].map(|end| rest.find(end).unwrap_or(rest.len()));
    Ok(&rest[..ends.into_iter().min().unwrap_or(0)])
}

/// Nine in ten of the stacks that hold `hot` go on to `caller`.
fn ensure_reached(script: &Ran, hot: &str, caller: &str) -> Result {
    let mut stacks = stacks::parse(&script.stdout);
    stacks.retain(|stack| stack.has(&[hot]));
    let reaches = |stack: &&Stack| stack.has(&[hot, caller]);
    let whole = stacks.iter().filter(reaches).count();
    ensure!(
        stacks.len() >= 20 && 10 * whole >= 9 * stacks.len(),
        "{whole} of {} stacks reach {caller}: {:x?}\n{}",
        stacks.len(),
        stacks.last(),
        script.stderr
    );
    Ok(())
}

/// No warning counts more than a fifth of the stacks as broken; a slow start can break some.
fn ensure_no_blame(script: &Ran) -> Result {
    for line in script.stderr.lines() {
        if let Some((start, _)) = line.split_once("%) ended early") {
            let (_, percent) = start.rsplit_once('(').context("no share")?;
            ensure!(percent.parse::<f64>()? < 20.0, "{line}");
        }
    }
    Ok(())
}

fn ensure_mended(script: &Ran) -> Result {
    ensure_reached(script, "hot", "main")?;
    ensure_no_blame(script)
}

#[test]
fn a_larger_copy_or_else_frame_pointers() -> Result {
    let bench = Bench::new()?;
    bench.build(NO_FRAME_POINTERS)?;
    let script = bench.profile("--call-graph dwarf,4096", "./work deep 40")?;
    let flags = words_after(advice(&script, "is too small")?, "record with ")?;
    ensure_mended(&bench.profile(flags, "./work deep 40")?)?;

    // Wider frames, so that the kernel's chain can hold what the largest copy cannot.
    let wide = [TIMED, &WORKLOAD.replace("room[200]", "room[2000]")].concat();
    let wide = wide.replace("room[0] = 1;", "memset((char *)room, 1, sizeof room);");
    bench.0.compile("work", &wide, NO_FRAME_POINTERS)?;
    let script = bench.profile("--call-graph dwarf,65528", "./work deep 50")?;
    let advice = advice(&script, "is too small")?;
    let build = format!("-O2 {}", words_after(advice, "build with ")?);
    bench.0.compile("work", &wide, &build)?;
    ensure_mended(&bench.profile(words_after(advice, "record with ")?, "./work deep 50")?)
}

#[test]
fn frame_pointers_where_the_copy_cannot_hold_the_stack() -> Result {
    let bench = Bench::new()?;
    for (command, cause) in [
        ("./work signal", "on an alternate stack"),
        ("./work buffer", "a page that is not in memory"),
    ] {
        bench.build(NO_FRAME_POINTERS)?;
        let script = bench.profile("--call-graph dwarf,32768", command)?;
        let advice = advice(&script, cause)?;
        bench.build(&format!("-O2 {}", words_after(advice, "build with ")?))?;
        ensure_mended(&bench.profile(words_after(advice, "record with ")?, command)?)?;
    }
    Ok(())
}

#[test]
fn a_fibers_stack_needs_no_remedy() -> Result {
    let bench = Bench::new()?;
    for flags in ["", "-static", "-static -s"] {
        bench.build(&format!("{NO_FRAME_POINTERS} {flags}"))?;
        let script = bench.profile("--call-graph dwarf", "./work fiber")?;
        ensure_no_blame(&script)?;
        if flags == "-static" {
            ensure_reached(&script, "hot", "__start_context")?;
        }
    }
    Ok(())
}

#[test]
fn either_cure_for_missing_frame_pointers() -> Result {
    let bench = Bench::new()?;
    bench.build(NO_FRAME_POINTERS)?;
    let script = bench.profile("-g", "./work deep 3")?;
    let advice = advice(&script, "no frame pointers in work")?;
    ensure_mended(&bench.profile(words_after(advice, "record with ")?, "./work deep 3")?)?;

    bench.build(&format!("-O2 {}", words_after(advice, "build with ")?))?;
    ensure_mended(&bench.profile("-g", "./work deep 3")?)
}

#[test]
fn either_cure_for_a_missing_table() -> Result {
    let bench = Bench::new()?;
    let bare = format!("{NO_FRAME_POINTERS} -fno-asynchronous-unwind-tables -Wl,--build-id");
    bench.build(&format!("{bare} -g"))?;
    let split = "objcopy --only-keep-debug work kept && strip -g work";
    bench.0.command("sh").args(["-c", split]).ok()?;
    let script = bench.profile("-N --call-graph dwarf", "./work deep 3")?;
    let advice = advice(&script, "no unwind table in work")?;

    // What a debug package holds, in a place for such files.
    ensure!(advice.contains("install the debug package"), "{advice}");
    bench.0.ferf("buildid-cache --add work")?;
    bench.0.ferf("buildid-cache --add kept")?;
    ensure_mended(&bench.0.ferf("script")?)?;

    bench.build(&format!("{bare} {}", words_after(advice, "build with ")?))?;
    ensure_mended(&bench.profile("--call-graph dwarf", "./work deep 3")?)
}

#[test]
fn either_cure_for_a_missing_binary() -> Result {
    let bench = Bench::new()?;
    bench.build(NO_FRAME_POINTERS)?;
    bench.profile("-N --call-graph dwarf", "./work deep 3")?;
    bench.0.ferf("archive")?;
    let take_away =
        "mkdir root; cp --parents \"$PWD/work\" root; ln -s /usr /lib root; rm -rf work .debug";
    bench.0.command("sh").args(["-ec", take_away]).ok()?;

    let script = bench.0.ferf("script")?;
    let advice = advice(&script, "missing binary for work")?;
    ensure!(advice.contains("--symfs") && advice.contains("ferf archive"));
    ensure_mended(&bench.0.ferf("script --symfs root")?)?;
    ensure_mended(&bench.0.ferf("script -i perf.data.tar.zst")?)
}

#[test]
fn all_registers() -> Result {
    let bench = Bench::new()?;
    // Such code is unwound by a register that the recording lacks.
    bench.build("-O0 -fno-omit-frame-pointer")?;
    let record = "record -o perf.data -e cpu-clock:u --call-graph dwarf --user-regs=ax,bx";
    bench.0.perf(&format!("{record} ./work deep 3"))?;
    let script = bench.0.ferf("script")?;
    let flags = words_after(advice(&script, "lack the registers")?, "record with ")?;
    ensure_mended(&bench.profile(flags, "./work deep 3")?)
}

#[test]
fn either_cure_for_deep_recursion() -> Result {
    let bench = Bench::new()?;
    bench.build("-O2 -fno-omit-frame-pointer -static")?;
    let script = bench.profile("-g", "./work deep 200")?;
    let advice = advice(&script, "deeper than the kernel follows")?;
    let sysctl = words_after(advice, "raise the sysctl ")?;
    let flags = words_after(advice, "record with ")?;
    bench.profile(flags, "./work deep 200")?;
    ensure_mended(&bench.0.ferf("script --max-stack 300")?)?;

    let guest = Guest::new(Flavour::X86_64).ferf();
    let boot = guest
        .file(bench.0.path("work"), "/usr/bin/work")
        .boot(&format!(
            "sysctl -w {sysctl}=300
         ferf record -e cpu-clock:u -F 500 -g work deep 200
         step script ferf script --max-stack 300"
        ))?;
    ensure_mended(&boot.step("script")?.ok()?)
}

#[test]
fn go_is_not_told_to_use_a_c_compilers_flags() -> Result {
    let bench = Bench::new()?;
    bench.0.write("work.go", GO)?;
    let mut go = bench.0.command("go");
    go.args(["build", "-ldflags=-s -w", "work.go"]).ok()?;
    for flags in ["--call-graph fp", "--call-graph dwarf"] {
        let script = bench.profile(flags, "./work")?;
        ensure!(!script.stderr.contains("build with"), "{}", script.stderr);
        ensure_no_blame(&script)?;
    }
    Ok(())
}

/// The advice that an unknown runtime's unnamed code gets.
const UNNAMED_CODE: &str = "make the program describe its code";

#[test]
fn java_gets_names_and_callers_in_either_way() -> Result {
    let bench = Bench::new()?;
    bench.0.write("Work.java", JAVA)?;
    bench.0.command("javac").arg("Work.java").ok()?;
    // Java makes its folder absolute, and that may lie under the /tmp that gets covered.
    let java = "cp Work.class /tmp; java -XX:-Inline -Xbatch -cp /tmp";
    let script = bench.profile_runtime("", &format!("{java} Work"))?;
    let recipe = advice(&script, "missing; ")?;

    let flags = words_after(recipe, "record with ")?;
    let script = bench.profile_runtime(flags, &format!("{java} Work"))?;
    ensure_reached(&script, "Work.hot", "JavaMain")?;

    let flags = words_after(recipe, "run java with ")?;
    let script = bench.profile_runtime("-g", &format!("{java} {flags} Work"))?;
    ensure_reached(&script, "Work.hot", "JavaMain")
}

/// What follows `lead` in the advice that a run gets, which may name no other runtime.
fn recipe(script: &Ran, lead: &str) -> Result<String> {
    let advice = advice(script, &format!("; {lead}"))?;
    for other in ["java ", "python ", "node ", "ruby ", ".NET"] {
        ensure!(
            lead.contains(other) || !script.stderr.contains(other),
            "{}",
            script.stderr
        );
    }
    Ok(words_after(advice, "")?
        .trim_end_matches(" in its environment")
        .into())
}

#[test]
fn node_gets_names() -> Result {
    let bench = Bench::new()?;
    bench.0.write("work.js", JAVASCRIPT)?;
    let script = bench.profile_runtime("-g", "node - < work.js")?;
    let flags = recipe(&script, "run node with ")?;
    let script = bench.profile_runtime("-g", &format!("node {flags} - < work.js"))?;
    ensure_reached(&script, "hot", "node::Start")
}

#[test]
#[ignore = "downloads Ruby"]
fn ruby_gets_names_and_callers() -> Result {
    let bench = Bench::new()?;
    bench.0.write("work.rb", RUBY)?;
    let ruby = programs::conda(&["ruby"])?.join("ruby");
    let ruby = ruby.display();
    let script = bench.profile_runtime(AUTO, &format!("{ruby} --yjit < work.rb"))?;
    let flags = recipe(&script, "run ruby with ")?;
    let script = bench.profile_runtime(AUTO, &format!("{ruby} {flags} < work.rb"))?;
    ensure_reached(&script, "hot@", "ruby_run_node")
}

#[test]
#[ignore = "downloads .NET"]
fn dotnet_gets_names_and_callers() -> Result {
    let bench = Bench::new()?;
    bench.0.write("Work.cs", C_SHARP)?;
    bench.0.write("Work.runtimeconfig.json", DOTNET_10)?;
    let home = programs::conda(&["dotnet-sdk=10", "dotnet-runtime=10"])?.join("../lib/dotnet");
    // Its path has an `=`, which the compiler and `env` both misread.
    std::os::unix::fs::symlink(home, bench.0.path("net"))?;
    bench.0.sh(
        "core=$(echo net/shared/Microsoft.NETCore.App/*/System.Private.CoreLib.dll)
         DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 net/dotnet net/sdk/*/Roslyn/bincore/csc.dll \
             -r:$core -out:Work.dll Work.cs",
    )?;
    // It finds its files by their whole paths, so it gets no /tmp of its own.
    let command = "DOTNET_EnableDiagnostics_IPC=0 net/dotnet Work.dll";
    let script = bench.profile(AUTO, &format!("env {command}"))?;
    let setting = recipe(&script, "run .NET with ")?;
    let script = bench.profile(AUTO, &format!("env {setting} {command}"))?;
    let pid = bench.0.ferf("script -G -F pid")?.stdout;
    let pid = pid.split_whitespace().next().context("no samples")?;
    bench.0.sh(&format!(
        "rm -f /tmp/perf-{pid}.map /tmp/perfinfo-{pid}.map /tmp/jit-{pid}.dump"
    ))?;
    ensure_reached(&script, "Work::Hot", "Work::Main")
}

/// Python has no generated code of its own to provoke the advice with, so another's does that.
#[test]
fn python_gets_names_and_callers() -> Result {
    let bench = Bench::new()?;
    bench.0.write("work.py", PYTHON)?;
    bench
        .0
        .compile("generated", &[TIMED, GENERATED].concat(), "-O1")?;
    let script = bench.profile("--call-graph dwarf", "./generated")?;
    let python = programs::conda(&["python=3.13"])?.join("python3");

    for cause in [UNNAMED_CODE, "no frame pointers and no unwind table"] {
        let flags = words_after(advice(&script, cause)?, "python ")?;
        let command = format!("{} {flags} - < work.py", python.display());
        let script = bench.profile_runtime("--call-graph dwarf,32768", &command)?;
        ensure_reached(&script, "py::hot", "Py_RunMain")?;
    }
    Ok(())
}
