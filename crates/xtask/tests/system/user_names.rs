//! Names and lines of user code, from every place that distributions and build systems put them.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base::LinkAddress;
use base::file::{Bytes, open_regular};
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use xtask::{Background, Flavour, Ran, Result, Run, Scratch, programs, stacks};

use crate::pacing::catch_up;

const WORKLOAD: &str = "#define INLINE static inline __attribute__((always_inline))
struct state { volatile unsigned long sum; long steps[8]; struct state *next; } state;
INLINE void inner(int i) { state.sum = state.sum * 31 + i; }
INLINE void outer(int n) { for (int i = 0; i < n; i++) inner(i); }
static __attribute__((noinline, noclone)) void hidden(int n) { outer(n); }
int system(const char *);
int main(int count, char **words) { hidden(100000000); return count > 1 && system(words[1]); }
";
/// Without the cache and the embedded names, which would hide where names come from.
const RECORD: &str = "record -o perf.data -N -e cpu-clock -F 2000 --call-graph dwarf";

fn ensure_inlined(script: &Ran) -> Result {
    let stacks = stacks::parse(&script.stdout);
    let inlined = stacks
        .iter()
        .filter(|stack| stack.has(&["outer", "hidden", "main"]))
        .count();
    ensure!(
        2 * inlined > stacks.len(),
        "{inlined} of {} stacks have inlined frames\n{}",
        stacks.len(),
        script.stderr
    );
    let innermost = stacks
        .iter()
        .filter_map(|stack| stack.0.first())
        .find(|frame| frame.function == "inner");
    let line = innermost.context("no sample in `inner`")?.line.clone();
    ensure!(
        line.as_ref()
            .is_none_or(|line| line.starts_with("work.c:3")),
        "{line:?}"
    );
    Ok(())
}

#[test]
fn debug_information_in_every_packing() -> Result {
    let link = "objcopy --strip-all --add-gnu-debuglink=work.debug work";
    for (flags, packing) in [
        (
            "",
            format!(
                "objcopy --only-keep-debug --compress-debug-sections=zstd work work.debug; {link}"
            ),
        ),
        (
            "",
            format!(
                "objcopy --only-keep-debug --compress-debug-sections=zlib-gnu work work.debug
                 {link}"
            ),
        ),
        (
            "",
            format!(
                "objcopy --only-keep-debug work work.debug; cp work.debug twin
                 dwz -r -m shared work.debug twin; {link}"
            ),
        ),
        (
            "",
            "cp work twin; dwz --dwarf-5 -m $PWD/shared work twin".into(),
        ),
        ("-flto", "true".into()),
        ("-gdwarf-4 -gsplit-dwarf", "dwp -e work; rm *.dwo".into()),
    ] {
        let scratch = Scratch::new()?;
        scratch.compile("work", WORKLOAD, &format!("-O2 -g {flags}"))?;
        scratch.sh(&packing)?;
        scratch.perf(&format!("{RECORD} ./work"))?;
        ensure_inlined(&scratch.ferf("script -F +srcline")?)
            .with_context(|| format!("{flags} {packing}"))?;
        scratch
            .ferf("report --stdio --no-children -g none -s srcline")?
            .prints("work.c:3")?;
        if packing.contains("dwz") {
            scratch.sh("rm shared")?;
            scratch.ferf("script")?.says("shared was not found")?;
        }
    }
    Ok(())
}

#[test]
fn stripped_binaries() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("work", WORKLOAD, "-O0")?;
    scratch.sh("objcopy --only-keep-debug work mini; xz mini; strip work")?;
    scratch.perf("record -o perf.data -N -e cpu-clock -F 2000 ./work")?;
    // The limit hides a stray sample in another function.
    let report = scratch
        .ferf("report --stdio -d work -s sym --percent-limit 2")?
        .says("stripped")?;
    ensure!(
        report
            .stdout
            .lines()
            .filter(|row| row.contains("[.] 0x"))
            .count()
            == 1,
        "{}",
        report.stdout
    );
    ensure!(scratch.ferf("script")?.stdout.contains("[unknown]"));

    scratch.sh("objcopy --add-section .gnu_debugdata=mini.xz work")?;
    scratch
        .ferf("report --stdio -v")?
        .prints("hidden")?
        .says("MiniDebugInfo")?;
    Ok(())
}

#[test]
fn binaries_that_vanish_while_they_run() -> Result {
    let scratch = Scratch::new()?;
    let record = format!(
        "$FERF record -e cpu-clock -F 2000 --call-graph dwarf {}",
        catch_up(&scratch)?
    );
    let in_box = "mount -t tmpfs none box; mv work box; exec box/work \". ./catch-up\"";
    for flags in ["", "-Wl,--build-id=none"] {
        for recording in [
            format!("{record} ./work '. ./catch-up; rm work'"),
            format!("{record} ./work '. ./catch-up; cp /bin/true new; mv new work'"),
            format!("mkdir -p box; {record} unshare -rm sh -c '{in_box}'"),
        ] {
            scratch.sh("rm -rf .debug")?;
            scratch.compile("work", WORKLOAD, &format!("-O2 -g {flags}"))?;
            scratch.sh(&recording)?;
            scratch
                .ferf("report --stdio --no-children -g none")?
                .prints("hidden")
                .context(recording.clone())?;
            // The cache files binaries by build id.
            if flags.is_empty() {
                ensure_inlined(&scratch.ferf("script")?).context(recording)?;
            }
        }
    }
    Ok(())
}

#[test]
fn perfs_maps_with_one_build_id_do_not_take_the_last_files_names() -> Result {
    let scratch = Scratch::new()?;
    let source = "__attribute__((noinline)) void NAME(void) {
                      for (volatile long i = 0; i < 300000000; i++) {}
                  }
                  int main(void) { NAME(); }";
    for name in ["early", "late"] {
        let flags = format!("-O1 -DNAME={name} -Wl,--build-id=0x{}", "12".repeat(20));
        scratch.compile(name, source, &flags)?;
    }
    scratch.write(
        "runs",
        "cp early work; ./work; sleep 1; cp late work; ./work",
    )?;
    scratch.perf("record -q -e cpu-clock:u -F 500 --buildid-mmap -o perf.data sh runs")?;

    let script = scratch.ferf("script -c work -F pid,ip,sym")?;
    let words = |line: &str| line.split_whitespace().map(String::from).collect();
    let samples: Vec<Vec<String>> = script.stdout.lines().map(words).collect();
    let named: Vec<_> = samples.iter().filter(|it| it[2] == "late").collect();
    ensure!(!named.is_empty() && named.iter().all(|it| it[0] != samples[0][0]));
    ensure!(script.stderr.contains("overwritten"), "{}", script.stderr);
    Ok(())
}

#[test]
fn a_binary_without_a_build_id_that_changed() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile("work", WORKLOAD, "-O2 -g -Wl,--build-id=none")?;
    scratch.perf("record -e cpu-clock -o perfs.data ./work")?;
    scratch.ferf(&format!("{RECORD} ./work"))?;
    scratch
        .ferf("report --stdio -i perfs.data")?
        .prints("hidden")?;
    ensure_inlined(&scratch.ferf("script")?)?;

    scratch.compile(
        "other",
        &WORKLOAD.replace("hidden", "impostor"),
        "-O2 -g -Wl,--build-id=none",
    )?;
    scratch.sh("cat other > work")?;
    let report = scratch
        .ferf("report --stdio -i perfs.data")?
        .says("changed after recording")?;
    let script = scratch.ferf("script")?.prints("hidden")?;
    ensure!(!report.stdout.contains("impostor") && !script.stdout.contains("impostor"));
    Ok(())
}

const URL: &str = "http://127.0.0.1:8002";

struct Server(Background);

impl Server {
    /// elfutils' server for the files in `served`, once it has found them. It cannot be told which
    /// address to listen on, so it gets a network of its own that has only a loopback.
    fn start(scratch: &Scratch, build_id: &str) -> Result<Server> {
        let mut command = scratch.command("unshare");
        command.args([
            "-rn",
            "sh",
            "-c",
            "ip link set lo up && exec debuginfod -p 8002 -d :memory: -c 1 -F served",
        ]);
        let server = Server(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .start()?,
        );
        for attempt in 0..600 {
            std::thread::sleep(Duration::from_millis(100));
            // A client's cache remembers a miss.
            let cache = scratch.path(&format!("attempt{attempt}"));
            if ["debuginfo", "executable"]
                .iter()
                .all(|kind| server.serves(scratch, &cache, kind, build_id))
            {
                return Ok(server);
            }
        }
        bail!("debuginfod did not start, or found nothing")
    }

    fn serves(&self, scratch: &Scratch, cache: &Path, kind: &str, build_id: &str) -> bool {
        let mut find = self.client(scratch, "debuginfod-find".as_ref());
        find.env("DEBUGINFOD_CACHE_PATH", cache)
            .args([kind, build_id]);
        find.ok().is_ok()
    }

    /// `program` on the server's network. Until the server has that network, entering it fails.
    fn client(&self, scratch: &Scratch, program: &Path) -> Command {
        let mut command = scratch.command("nsenter");
        command
            .words(&format!("-t {} -U -n --preserve-credentials", self.0.id()))
            .arg(program);
        command
            .env("DEBUGINFOD_URLS", URL)
            .env("no_proxy", "127.0.0.1")
            .env("NO_PROXY", "127.0.0.1");
        command
    }
}

#[test]
fn debuginfod() -> Result {
    let scratch = Scratch::new()?;
    let id = "0123456789abcdef0123456789abcdef01234567";
    scratch.compile("work", WORKLOAD, &format!("-O2 -g -Wl,--build-id=0x{id}"))?;
    scratch.sh(
        "mkdir served; objcopy --only-keep-debug work served/work.debug
         strip work; cp work served",
    )?;
    scratch.perf(&format!("{RECORD} ./work"))?;
    let script = |urls: &str| {
        let mut command = scratch.command(programs::ferf()?);
        command
            .env("DEBUGINFOD_URLS", urls)
            .env("DEBUGINFOD_TIMEOUT", "2")
            .env("NO_PROXY", "127.0.0.1")
            .arg("script")
            .ok()
    };
    // It takes connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let silent_url = format!("http://{}", silent.local_addr()?);
    let waited = script(&silent_url)?
        .says("timed out")?
        .says("DEBUGINFOD_TIMEOUT")?;
    ensure!(!waited.stdout.contains("hidden"));

    let server = Server::start(&scratch, id)?;
    ensure!(!scratch.ferf("script")?.stdout.contains("hidden"));
    scratch.sh("rm work")?;
    let served = server
        .client(&scratch, &programs::ferf()?)
        .arg("script")
        .ok()?;
    ensure_inlined(&served.says(&format!("downloading {URL}/buildid/{id}/debuginfo"))?)?;
    drop(server);
    ensure_inlined(&script(&silent_url)?)?;
    ensure!(
        scratch
            .path(&format!(".cache/debuginfod_client/{id}/executable"))
            .is_file()
    );
    Ok(())
}

#[derive(Debug, PartialEq)]
struct Frame {
    function: String,
    /// `FILE:LINE`
    place: String,
}

fn llvm_frames(answer: &str) -> Vec<Frame> {
    let lines: Vec<&str> = answer.lines().collect();
    let frames = lines.chunks_exact(2).map(|pair| Frame {
        function: pair[0].into(),
        place: pair[1]
            .rsplit_once(':')
            .map_or(pair[1], |(place, _column)| place)
            .into(),
    });
    comparable(frames.collect())
}

fn own_frames(info: &DebugInfo, address: u64) -> Vec<Frame> {
    let frames = info
        .frames(LinkAddress(address))
        .into_iter()
        .map(|frame| Frame {
            function: frame.function.unwrap_or("??".into()).to_string(),
            place: format!(
                "{}:{}",
                frame.file.unwrap_or("??".into()),
                frame.line.unwrap_or(0)
            ),
        });
    comparable(frames.collect())
}

/// Both tools name the outermost function from the symbol table, and llvm takes a file from there
/// too.
fn comparable(mut frames: Vec<Frame>) -> Vec<Frame> {
    if let Some(outermost) = frames.last_mut() {
        outermost.function.clear();
    }
    if matches!(&frames[..], [only] if only.place.ends_with(":0")) {
        frames.clear();
    }
    frames
}

/// Compares every inlined frame's function, file and line at `count` addresses spread over the
/// code.
fn agrees_with_llvm(path: &Path, count: u64) -> Result {
    let elf = Elf::parse(Bytes::map(&open_regular(path)?)?)?;
    let text = elf.section(".text").context("no .text")?.clone();
    let addresses: Vec<u64> = (0..count)
        .map(|index| text.address + index * text.size / count)
        .collect();
    let scratch = Scratch::new()?;
    let input = scratch.write(
        "addresses",
        addresses
            .iter()
            .map(|address| format!("{address:#x}\n"))
            .collect::<String>(),
    )?;
    let mut llvm = scratch.command("llvm-symbolizer");
    let answers = llvm
        .words("--no-demangle --obj")
        .arg(path)
        .stdin(std::fs::File::open(input)?)
        .ok()?
        .stdout;
    let info = DebugInfo::new(elf).context("no DWARF")?;
    let mut differences = Vec::new();
    let mut inlined = 0;
    for (address, answer) in addresses.iter().zip(answers.split("\n\n")) {
        let theirs = llvm_frames(answer);
        let ours = own_frames(&info, *address);
        inlined += u64::from(ours.len() > 1);
        if ours != theirs {
            differences.push(format!("{address:#x}\n  ferf {ours:?}\n  llvm {theirs:?}"));
        }
    }
    ensure!(
        differences.is_empty(),
        "{} of {count} addresses differ, first {}",
        differences.len(),
        differences[0]
    );
    ensure!(
        inlined > count / 10 && info.damage().is_none(),
        "{inlined} addresses have inlined frames"
    );
    Ok(())
}

#[test]
fn lines_of_a_rust_program_agree_with_llvm() -> Result {
    let scratch = Scratch::new()?;
    scratch.write(
        "sort.rs",
        "fn main() { let mut words: Vec<_> = std::env::args().collect(); words.sort();
         dbg!(words); }",
    )?;
    Command::new("rustc")
        .current_dir(scratch.root())
        .words("-O -g sort.rs")
        .ok()?;
    agrees_with_llvm(&scratch.path("sort"), 3000)
}

#[test]
#[ignore = "builds ripgrep"]
fn lines_of_ripgrep_agree_with_llvm() -> Result {
    let folder =
        programs::cargo_install("ripgrep", "--locked --config profile.release.debug=true")?;
    agrees_with_llvm(&folder.join("rg"), 5000)
}

#[test]
#[ignore = "llvm-symbolizer takes a gigabyte and many seconds for it"]
fn lines_of_a_vmlinux_agree_with_llvm() -> Result {
    agrees_with_llvm(&Flavour::X86_64.kernel()?.debug_vmlinux()?, 5000)
}
