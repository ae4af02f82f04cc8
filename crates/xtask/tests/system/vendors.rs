//! Vendors' events and top-down against the newest perf, on simulated machines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;
use testkit::Machine;
use xtask::debian::{Dependencies, Suite};
use xtask::{Result, Run, Scratch, programs};

/// For each built-in model, a machine with its kind of PMU, and its id.
const X86: &str = "
    skylake:GenuineIntel-6-5E-3 skylake:GenuineIntel-6-55-4 skylake:GenuineIntel-6-55-7
    sapphire-rapids:GenuineIntel-6-7E-5 sapphire-rapids:GenuineIntel-6-8C-1
    sapphire-rapids:GenuineIntel-6-A7-1 sapphire-rapids:GenuineIntel-6-6A-6
    sapphire-rapids:GenuineIntel-6-8F-8 sapphire-rapids:GenuineIntel-6-CF-2
    sapphire-rapids:GenuineIntel-6-AD-1 skylake:GenuineIntel-6-BE-0 skylake:GenuineIntel-6-AF-3
    alder-lake:GenuineIntel-6-97-2 alder-lake:GenuineIntel-6-AA-4 alder-lake:GenuineIntel-6-BD-1
    alder-lake:GenuineIntel-6-C6-2 alder-lake:GenuineIntel-6-CC-2
    zen2:AuthenticAMD-23-31-0 zen2:AuthenticAMD-25-1-1 zen4:AuthenticAMD-25-11-1
    zen4:AuthenticAMD-26-2-1 zen4:AuthenticAMD-26-50-0";
/// perf has no tables for V3.
const ARM: &str = "
    neoverse-n1:0x00000000413fd0c1 neoverse-v2:0x00000000411fd401 neoverse-v2:0x00000000410fd490
    neoverse-v2:0x00000000410fd493 neoverse-v2:0x00000000410fd4f0 neoverse-v2:0x00000000410fd8e0";

/// A perf, which has the tables of its own architecture only.
struct Perf {
    /// The words that start it.
    words: Vec<OsString>,
    /// Those that start it with `vendors/counts.c` in place of the kernel.
    faked: Vec<OsString>,
}

impl Perf {
    fn x86(here: &Scratch) -> Result<Perf> {
        let root = programs::newest_perf_root()?;
        let libraries = root.join("usr/lib/x86_64-linux-gnu");
        let loader = vec![libraries.join("ld-linux-x86-64.so.2").into()];
        Perf::of(here, "gcc", loader, &libraries, &root)
    }

    fn arm(here: &Scratch) -> Result<Perf> {
        let root = Suite::new("trixie-backports", "arm64")
            .packages(&["linux-perf"], Dependencies::With)?;
        let libraries = root.join("usr/lib/aarch64-linux-gnu");
        let loader = libraries.join("ld-linux-aarch64.so.1");
        let loader = vec!["qemu-aarch64".into(), loader.into()];
        Perf::of(here, "aarch64-linux-gnu-gcc", loader, &libraries, &root)
    }

    fn of(
        here: &Scratch,
        compiler: &str,
        mut words: Vec<OsString>,
        libraries: &Path,
        root: &Path,
    ) -> Result<Perf> {
        let source = include_str!("vendors/counts.c");
        let counts = here.compile_with(compiler, "counts.so", source, "-O1 -shared -fPIC")?;
        words.extend(["--library-path".into(), libraries.into()]);
        let mut faked = words.clone();
        let perf = root.join("usr/bin/perf");
        faked.extend(["--preload".into(), counts.into(), perf.clone().into()]);
        words.push(perf.into());
        Ok(Perf { words, faked })
    }
}

struct Bench<'a> {
    here: &'a Scratch,
    machine: Machine,
    id: &'a str,
}

impl<'a> Bench<'a> {
    /// `model` is one word of [`X86`].
    fn new(here: &'a Scratch, model: &'a str) -> Result<Bench<'a>> {
        let (name, id) = model.split_once(':').context("a model has no id")?;
        let machine = Machine::named(name);
        machine.set("cpuid", id);
        Ok(Bench { here, machine, id })
    }

    fn command(&self, words: &[OsString]) -> Command {
        let mut command = self.here.command(&words[0]);
        command.args(&words[1..]).envs(self.machine.environment());
        command.env_remove("FERF_EVENTS");
        command
    }

    fn ferf(&self) -> Result<Command> {
        Ok(self.command(&[programs::ferf()?.into()]))
    }
}

/// By PMU and name: the terms that are not zero, without the period.
type Encodings = BTreeMap<(String, String), BTreeMap<String, u64>>;

fn encodings(command: &mut Command) -> Result<Encodings> {
    let listed = command.words("list --json --deprecated pmu").ok()?;
    let mut all = Encodings::new();
    for event in serde_json::from_str::<Vec<Value>>(&listed.stdout)? {
        let (Some(name), Some(encoding)) =
            (event["EventName"].as_str(), event["Encoding"].as_str())
        else {
            continue;
        };
        let Some((pmu, text)) = encoding.split_once('/') else {
            continue;
        };
        let mut terms = BTreeMap::new();
        for term in text.trim_end_matches('/').split(',') {
            let (key, value) = term.split_once('=').unwrap_or((term, "1"));
            let value = match value.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok(),
                None => value.parse().ok(),
            };
            if key != "period" && value != Some(0) {
                terms.insert(key.to_owned(), value.unwrap_or(u64::MAX));
            }
        }
        // The kernel's own events have no topic.
        if event["Topic"].is_string() {
            all.insert((pmu.to_owned(), name.to_lowercase()), terms);
        }
    }
    Ok(all)
}

/// With `tables`, the events that perf lacks are passed over, since the vendor may be ahead of it.
fn compare_encodings(here: &Scratch, perf: &Perf, models: &str, tables: Option<&Path>) -> Result {
    let mut differences = Vec::new();
    for model in models.split_whitespace() {
        let bench = Bench::new(here, model)?;
        let mut ferf = bench.ferf()?;
        ferf.envs(tables.map(|folder| ("FERF_EVENTS", folder)));
        let ours = encodings(&mut ferf)?;
        let theirs = encodings(&mut bench.command(&perf.words))?;
        let mut compared = 0;
        for (key, terms) in &ours {
            match theirs.get(key) {
                None if tables.is_some() => {}
                Some(expected) if expected == terms => compared += 1,
                other => differences.push(format!("{} {key:?}: {terms:x?}, {other:x?}", bench.id)),
            }
        }
        println!("{}: {compared} of {} are perf's", bench.id, ours.len());
        ensure!(compared >= 20, "{model}: {compared} of {ours:?}");
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

/// Each metric's value in the output of `stat -x ';'`.
fn figures(output: &str) -> BTreeMap<String, f64> {
    let mut all = BTreeMap::new();
    for line in output.lines() {
        if let [.., value, unit] = line.split(';').collect::<Vec<_>>()[..]
            && let Some(name) = unit.split(" (").next().and_then(|it| it.rsplit(' ').next())
            && let Ok(value) = value.parse()
        {
            all.insert(name.to_owned(), value);
        }
    }
    all
}

/// Gives each event that `flags` make ferf open a count that follows from its code and `seed`.
/// Cycles, slots and what ran are larger than the rest, so that most shares lie between 0 and 1:
/// perf prints no negative one.
fn make_up_counts(bench: &Bench, pmu: &str, flags: &str, seed: u64) -> Result {
    const SLOTS: u64 = 0x400;
    const CYCLES: [u64; 4] = [0x3c, 0x76, 0x11, 0x20_003c];
    // From Skymont on, perf takes fixed counters for these.
    const ALSO_FIXED: [(u64, u64); 3] = [(0x73, 0x500), (0x19c, 0x600), (0x2c2, 0x700)];
    const ISSUED: [u64; 6] = [0x10e, 0x7aa, 0x3b, 0x3d, 0x3e, 0x3f];
    const ARM_FLUSHES: [u64; 2] = [0x10, 0x8162];
    bench.ferf()?.words(&format!("stat {flags} true")).ok()?;
    for call in bench.machine.calls() {
        let code = call.attr.config;
        let mixed = (code ^ seed << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let count = match code {
            SLOTS => 12_000_000_000,
            _ if CYCLES.contains(&code) => 2_000_000_000,
            _ if ISSUED.contains(&code) => 3_000_000_000 + mixed,
            _ if ARM_FLUSHES.contains(&code) => 1_000_000 + mixed,
            0x8000..=0x8300 => 2_000_000_000 + 100 * mixed,
            _ => 100_000_000 + 40 * mixed,
        };
        bench.machine.set_count(pmu, &format!("r{code:x}"), count);
        if let Some((_, fixed)) = ALSO_FIXED.iter().find(|it| it.0 == code) {
            bench.machine.set_count(pmu, &format!("r{fixed:x}"), count);
        }
    }
    Ok(())
}

/// Returns how many figures were compared.
fn compare_top_down(bench: &Bench, perf: &Perf, pmu: &str, groups: &str) -> Result<usize> {
    let core_type = match pmu.strip_prefix("cpu_") {
        Some(core_type) => format!("--cputype {core_type}"),
        None => String::new(),
    };
    let flags = format!("-x; {core_type} -M {groups}");
    let counts = format!("sys/devices/{pmu}/simulated");
    bench.machine.set(&format!("{counts}/share"), "100");
    // The model may have more counters than the machine that lends it its PMU.
    bench.machine.set(&format!("{counts}/counters"), "10");
    let mut compared = 0;
    for seed in 0..2 {
        make_up_counts(bench, pmu, &flags, seed)?;
        let line = format!("stat {flags} true");
        let ours = bench.ferf()?.words(&line).ok()?;
        let mut faked = bench.command(&perf.faked);
        faked.env("COUNTS", bench.machine.root().join(&counts));
        let theirs = faked.words(&line).ok()?;

        let own = figures(&ours.stderr);
        for (name, expected) in figures(&theirs.stderr) {
            // perf counts more for its thresholds, and some of its groups have other members.
            let Some(value) = own.get(&name) else {
                continue;
            };
            ensure!(
                (value - expected).abs() < 0.11,
                "{} {pmu}: {name} is {value}, and perf's {expected}\n{ours}\n{theirs}",
                bench.id
            );
            compared += 1;
        }
    }
    println!("{} {pmu}: {compared} figures are perf's", bench.id);
    Ok(compared / 2)
}

#[test]
fn built_in_events_of_intel_and_amd_have_perfs_encodings() -> Result {
    let here = Scratch::new()?;
    compare_encodings(&here, &Perf::x86(&here)?, X86, None)
}

#[test]
fn top_down_of_intel_and_amd_is_perfs() -> Result {
    let here = Scratch::new()?;
    let perf = Perf::x86(&here)?;
    let mut failures = Vec::new();
    // perf has no top-down for Zen 2, Zen 3 and Panther Lake.
    let has_top_down = |model: &&str| !model.starts_with("zen2") && !model.contains("6-CC");
    for model in X86.split_whitespace().filter(has_top_down) {
        let bench = Bench::new(&here, model)?;
        let (pmus, groups): (&[&str], _) = match model.split(':').next() {
            Some("alder-lake") => (&["cpu_core", "cpu_atom"], "TopdownL1,TopdownL2"),
            Some("zen4") => (&["cpu"], "PipelineL1,PipelineL2"),
            _ => (&["cpu"], "TopdownL1,TopdownL2"),
        };
        for pmu in pmus {
            match compare_top_down(&bench, &perf, pmu, groups) {
                Ok(8..) => {}
                Ok(count) => failures.push(format!("{model} {pmu}: only {count} figures")),
                Err(error) => failures.push(error.to_string()),
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
#[ignore = "unpacks the newest perf for arm64"]
fn events_and_top_down_of_arm_are_perfs() -> Result {
    let here = Scratch::new()?;
    let perf = Perf::arm(&here)?;
    let mut failures = Vec::new();
    failures.extend(compare_encodings(&here, &perf, ARM, None).err());
    for model in ARM.split_whitespace().skip(1) {
        let bench = Bench::new(&here, model)?;
        if model.contains("fd49") || model.contains("fd8e") {
            let slots = "sys/devices/armv8_pmuv3_0/caps/slots";
            bench.machine.set(slots, "0x00000005");
        }
        match compare_top_down(&bench, &perf, "armv8_pmuv3_0", "TopdownL1") {
            Ok(4..) => {}
            Ok(count) => failures.push(anyhow::anyhow!("{model}: only {count} figures")),
            Err(error) => failures.push(error),
        }
    }
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

/// `VENDOR_TABLES` names a folder with checkouts of intel/perfmon and ARM-software/data.
#[test]
#[ignore = "needs the vendors' own tables"]
fn events_of_the_vendors_tables_have_perfs_encodings() -> Result {
    let tables = std::env::var_os("VENDOR_TABLES")
        .context("set VENDOR_TABLES to a folder with intel/perfmon and ARM-software/data")?;
    let tables = PathBuf::from(tables);
    let here = Scratch::new()?;
    let intel = "sapphire-rapids:GenuineIntel-6-8F-8 alder-lake:GenuineIntel-6-97-2";
    let of_intel = compare_encodings(&here, &Perf::x86(&here)?, intel, Some(&tables));
    let arm = "neoverse-n1:0x00000000413fd0c1 neoverse-v2:0x00000000410fd4f0";
    compare_encodings(&here, &Perf::arm(&here)?, arm, Some(&tables)).and(of_intel)
}
