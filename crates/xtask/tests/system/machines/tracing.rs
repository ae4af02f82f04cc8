//! A simulated machine plays a known trace into the rings, and ferf and perf decode the recording.

use std::io::Read;
use std::process::{Child, Stdio};

use anyhow::{Context, ensure};
use testkit::Machine;
use testkit::memory::{Access, Image, Served, spe_record};
use testkit::trace::{Format, Program, Tracer, run};
use xtask::{Ran, Result, Run, Scratch, programs};

/// Where the file with the traced code is mapped.
const BASE: u64 = 0x1000_0000;
const TIME: u64 = 1 << 50;

/// Maps the code that the trace is of, and then sleeps until its input ends.
const HOLDER: &str = r#"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
struct { long hits, misses; } stats __attribute__((aligned(64))) = { 1, 1 };
int main(void)
{
	char byte = 0;
	mmap((void *)BASE, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, open("busy", O_RDONLY), 0);
	return write(1, &byte, 1) != 1 || read(0, &byte, 1);
}
"#;

fn program(format: Format) -> Program {
    let (_, offset) = Program::busy(format.arch(), BASE).busy_file();
    Program::busy(format.arch(), BASE + offset)
}

/// A sleeping process on a simulated machine.
struct Traced {
    here: Scratch,
    machine: Machine,
    holder: Child,
}

impl Traced {
    fn new(machine: &str, format: Format) -> Result<Traced> {
        let here = Scratch::new()?;
        here.write("busy", program(format).busy_file().0)?;
        let flags = format!("-g -no-pie -DBASE={BASE}");
        let mut holder = here.command(here.compile("holder", HOLDER, &flags)?);
        let mut holder = holder
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        holder
            .stdout
            .take()
            .context("no pipe")?
            .read_exact(&mut [0])?;
        Ok(Traced {
            here,
            machine: Machine::named(machine),
            holder,
        })
    }

    fn pid(&self) -> i32 {
        self.holder.id() as i32
    }

    /// `command` records the process until CPU 0 has played all of `bursts`.
    fn record(&self, command: &str, pmu: &str, bursts: &[&[u8]]) -> Result<Ran> {
        self.record_after(":", command, pmu, bursts)
    }

    /// The same, where a child of ferf runs `script` first.
    fn record_after(
        &self,
        script: &str,
        command: &str,
        pmu: &str,
        bursts: &[&[u8]],
    ) -> Result<Ran> {
        let done = self.machine.set_trace(pmu, 0, bursts.iter().copied());
        let wait = format!(
            "{script}; for i in $(seq 3000); do [ -e {} ] && exit; sleep 0.02; done; exit 1",
            done.display()
        );
        let mut ferf = self.here.command(programs::ferf()?);
        ferf.envs(self.machine.environment()).words(command);
        ferf.words(&format!("--pid {} -- sh -c", self.pid()))
            .arg(wait)
            .ok()
    }

    /// The trace of a path of so many instructions as its sink stores it, and their addresses.
    fn trace(&self, format: Format, instructions: usize) -> (Vec<u8>, Vec<u64>) {
        let path = run(&[&program(format)], 1, instructions);
        let mut tracer = Tracer::new(format);
        tracer.turn(self.pid(), TIME + instructions as u64, &path);
        (
            tracer.stored(0x10),
            path.iter().map(|step| step.address).collect(),
        )
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        _ = self.holder.wait();
    }
}

type Reader = fn(&Scratch, &str) -> Result<Ran>;

fn decoded(here: &Scratch, reader: Reader) -> Result<Vec<u64>> {
    let listing = reader(here, "script --itrace=i1i -F ip")?.stdout;
    let addresses = listing
        .split_whitespace()
        .map(|word| u64::from_str_radix(word, 16));
    Ok(addresses.collect::<std::result::Result<_, _>>()?)
}

fn check_path(here: &Scratch, what: &str, readers: &[Reader], path: &[u64]) -> Result {
    for (index, &reader) in readers.iter().enumerate() {
        let found = decoded(here, reader)?;
        let same = found.iter().zip(path).take_while(|(a, b)| a == b).count();
        let count = found.len();
        let wanted = path.len();
        ensure!(
            found == path,
            "{what}, reader {index}: {count} of {wanted} instructions, the first {same} right"
        );
    }
    Ok(())
}

/// A processor stops only between two packets.
fn split_at_synchronization(mut trace: &[u8]) -> Vec<&[u8]> {
    let psb = [0x02, 0x82].repeat(8);
    let mut bursts = Vec::new();
    while let Some(start) = trace.windows(psb.len()).rposition(|bytes| bytes == psb) {
        bursts.insert(0, &trace[start..]);
        trace = &trace[..start];
    }
    bursts
}

/// A recording names the real machine's architecture, whose programs a simulated one runs. This
/// trace is of arm64 code.
fn relabel_as_arm64(here: &Scratch) -> Result {
    let mut file = std::fs::read(here.path("perf.data"))?;
    let start = file.windows(9).rposition(|bytes| bytes == b"\0x86_64\0\0");
    file[start.context("no architecture")? + 1..][..7].copy_from_slice(b"aarch64");
    here.write("perf.data", file).map(drop)
}

const ALL: [Reader; 3] = [Scratch::ferf, Scratch::newest_perf, Scratch::perf];

#[test]
fn intel_pt_is_decoded_by_ferf_and_perf() -> Result {
    let traced = Traced::new("skylake", Format::IntelPt)?;
    let (trace, path) = traced.trace(Format::IntelPt, 60_000);
    // The small ring is filled more than twice.
    ensure!(trace.len() > 2 * 8192, "only {} bytes", trace.len());
    let bursts = split_at_synchronization(&trace);
    for flags in ["", "--per-thread", "-m ,2", "-z"] {
        traced.record(
            &format!("record -e intel_pt//u {flags}"),
            "intel_pt",
            &bursts,
        )?;
        check_path(&traced.here, flags, &ALL, &path)?;
    }
    Ok(())
}

#[test]
fn coresight_is_decoded_by_ferf_and_perf() -> Result {
    for (machine, format, event) in [
        ("neoverse-n1", Format::Etm4, "cs_etm/@tmc_etr0,retstack/u"),
        ("neoverse-v2", Format::Ete, "cs_etm//u"),
    ] {
        let traced = Traced::new(machine, format)?;
        let (trace, path) = traced.trace(format, 5000);
        // Only the newest perf reads the ids that a newer kernel gives to the trace units. Without
        // them, only the older one reads a thread's trace that has no frames.
        let [ferf, newest, older] = ALL;
        for (release, flags, readers) in [
            ("6.12.0", "", &[ferf, newest][..]),
            ("6.12.0", "--per-thread", &[ferf, newest]),
            ("6.1.0", "", &ALL),
            ("6.1.0", "--per-thread", &[ferf, older]),
        ] {
            traced.machine.set("proc/sys/kernel/osrelease", release);
            traced.record(&format!("record -e {event} {flags}"), "cs_etm", &[&trace])?;
            relabel_as_arm64(&traced.here)?;
            let what = format!("{machine} {release} {flags}");
            check_path(&traced.here, &what, readers, &path)?;
        }
    }
    Ok(())
}

#[test]
fn a_snapshot_holds_the_end_of_the_path() -> Result {
    let traced = Traced::new("skylake", Format::IntelPt)?;
    let (trace, path) = traced.trace(Format::IntelPt, 60_000);
    traced.record(
        "record -e intel_pt/psb_period=0/u -Se -m ,2",
        "intel_pt",
        &[&trace],
    )?;
    for reader in ALL {
        let found = decoded(&traced.here, reader)?;
        let count = found.len();
        ensure!(
            (10_000..50_000).contains(&count) && path.ends_with(&found),
            "{count} instructions"
        );
    }
    Ok(())
}

#[test]
fn a_signal_takes_a_snapshot_and_each_switched_file_stands_alone() -> Result {
    const SIGNAL: &str = "kill -USR2 $PPID";
    let traced = Traced::new("neoverse-n1", Format::Etm4)?;
    let here = &traced.here;
    let (first, first_path) = traced.trace(Format::Etm4, 1000);
    let (second, second_path) = traced.trace(Format::Etm4, 2000);
    let command = "record -e cs_etm/retstack/u -Se";
    traced.record_after(SIGNAL, command, "cs_etm", &[&first, &second])?;
    relabel_as_arm64(here)?;
    check_path(
        here,
        "both",
        &ALL[..2],
        &[&first_path[..], &second_path].concat(),
    )?;

    let command = format!("{command} --switch-output -o part");
    traced.record_after(SIGNAL, &command, "cs_etm", &[&first, &second])?;
    for (end, path) in [("head", first_path), ("tail", second_path)] {
        here.sh(&format!("cp $(ls part.* | {end} -n 1) perf.data"))?;
        relabel_as_arm64(here)?;
        check_path(here, end, &ALL[..2], &path)?;
    }
    Ok(())
}

#[test]
fn the_command_snapshot_writes_what_is_new_and_is_answered_after_that() -> Result {
    const ASK: &str = "echo snapshot > ctl; head -c 5 ack >> answers";
    for (machine, format, pmu, terms) in [
        ("skylake", Format::IntelPt, "intel_pt", ""),
        ("neoverse-n1", Format::Etm4, "cs_etm", "retstack"),
    ] {
        let traced = Traced::new(machine, format)?;
        let here = &traced.here;
        let check = |what: &str, path: &[u64]| {
            if format == Format::Etm4 {
                relabel_as_arm64(here)?;
            }
            check_path(here, &format!("{pmu}, {what}"), &ALL[..2], path)
        };
        // Each snapshot lets the next burst into the ring. Nobody asks for the third.
        let (first, first_path) = traced.trace(format, 1000);
        let (second, second_path) = traced.trace(format, 2000);
        let (third, _) = traced.trace(format, 3000);
        here.sh("mkfifo ctl ack")?;

        let command = format!("record -e {pmu}/{terms}/u -S --control fifo:ctl,ack");
        let script = format!("{ASK}; {ASK}");
        traced.record_after(&script, &command, pmu, &[&first, &second, &third])?;
        let answers = here.text("answers")?;
        ensure!(answers == "ack\n\0".repeat(2), "{answers:?}");
        check("both", &[&first_path[..], &second_path].concat())?;

        let command = format!("{command} --switch-output -o part");
        let script = format!("{ASK}; cp part.2* perf.data");
        traced.record_after(&script, &command, pmu, &[&first, &second])?;
        check("the file at the time of the answer", &first_path)?;
    }
    Ok(())
}

#[test]
fn spe_feeds_mem_and_c2c() -> Result {
    let traced = Traced::new("neoverse-n1", Format::Ete)?;
    let here = &traced.here;
    let image = Image::at(&here.path("holder"), 0);
    let mut trace = Vec::new();
    for (times, offset, served, cycles) in [
        (30, 0, Served::FromL1, 10),
        (12, 0, Served::FromPeerCore, 100),
        (5, 0, Served::FromOtherSocket, 300),
        (8, 8, Served::Stored, 125),
    ] {
        let access = Access {
            tid: traced.pid(),
            ip: image.address("main"),
            address: image.address("stats") + offset,
            cycles,
            ..Access::default()
        };
        for _ in 0..times {
            trace.extend(spe_record(&access, served, TIME + trace.len() as u64));
        }
    }
    traced.record("c2c record", "arm_spe_0", &[&trace])?;

    for reader in ALL {
        reader(here, "c2c report --stdio -d peer")?
            .prints("Load Operations                   :         47")?
            .prints("Load HIT Local Peer               :         12")?
            .prints("Load HIT Remote Peer              :          5")?
            .prints("Store Operations                  :          8")?;
    }
    here.ferf("c2c report -d peer")?
        .prints("stats.hits")?
        .prints("stats.misses")?;
    here.ferf("mem report -s variable")?
        .prints("75.00%            47  stats.hits")?
        .prints("25.00%             8  stats.misses")?;
    Ok(())
}
