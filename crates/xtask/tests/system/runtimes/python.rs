//! CPython of each version: static and shared, started and attached to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use xtask::stacks::Stack;
use xtask::{Result, Run, Scratch, entries, programs};

use super::split::{self, PYTHON, RECORD, count, ensure_split};

const CALLERS: [&str; 4] = ["repeat", "rounds", "<module>", "_start"];
const FOR_EVER: &str = "split.py 100000 5";
const EMBEDDING: &str = "int Py_BytesMain(int, char **);
                         int main(int count, char **words) { return Py_BytesMain(count, words); }";
/// py-spy samples by the wall clock, so a busy machine blurs its shares.
const MOST_POINTS_FROM_PY_SPY: f64 = 12.0;

/// The percent of each chain of Python functions. Callers have their lines.
type Shares = BTreeMap<String, f64>;

struct Python {
    here: Scratch,
    home: PathBuf,
}

impl Python {
    /// Makes the programs `static`, which is stripped, and `shared`.
    fn new(home: &Path, version: &str) -> Result<Python> {
        let here = Scratch::new()?;
        here.write("split.py", PYTHON)?;
        here.write("racing.py", include_str!("racing.py"))?;
        let at = home.display();
        here.sh(&format!("strip -o static {at}/bin/python{version}"))?;
        let flags = format!("-L{at}/lib -Wl,-rpath,{at}/lib -l:libpython{version}.so.1.0");
        here.compile("shared", EMBEDDING, &flags)?;
        Ok(Python {
            here,
            home: home.into(),
        })
    }

    fn of_conda(version: &str) -> Result<Python> {
        let programs = programs::conda(&[&format!("python={version}")])?;
        Python::new(programs.parent().context("no prefix")?, version)
    }

    fn of_debian() -> Result<Python> {
        Python::new("/usr".as_ref(), "3.11")
    }

    fn command(&self, line: &str) -> String {
        let home = self.home.display();
        format!("env PYTHONHOME={home} LD_LIBRARY_PATH={home}/lib {line}")
    }

    fn check(&self) -> Result {
        self.check_started()?;
        self.check_attached()?;
        self.check_races()
    }

    fn check_started(&self) -> Result {
        let command = self.command("./static split.py 20 5");
        self.here.ferf(&format!("{RECORD} {command}"))?;
        let stacks = split::stacks(&self.here, "")?;
        ensure_split(&stacks, &CALLERS)?;
        let in_extension = count(&stacks, &["deflate", "fifth"]);
        ensure!(2 * in_extension > count(&stacks, &["fifth"]));
        Ok(())
    }

    fn check_attached(&self) -> Result {
        let command = self.command(&format!("./shared {FOR_EVER}"));
        let target = split::start(&self.here, &format!("exec {command}"))?;
        split::attach(&self.here, &target, "")?;
        let stacks = split::stacks(&self.here, "-F +srcline")?;
        ensure_split(&stacks, &CALLERS)?;

        // py-spy samples by wall-clock time, so other tests on its CPU can skew one of its runs.
        let ours = shares(&stacks);
        let mut agreement = self.compare_with_py_spy(target.id(), &ours);
        for _ in 0..3 {
            if agreement.is_err() {
                agreement = self.compare_with_py_spy(target.id(), &ours);
            }
        }
        agreement
    }

    fn compare_with_py_spy(&self, pid: u32, ours: &BTreeMap<String, f64>) -> Result {
        let mut py_spy = self.here.command(programs::py_spy()?);
        let flags = "record --format raw --output spied --rate 400 --duration 2 --pid";
        py_spy.words(flags).arg(pid.to_string()).ok()?;
        let theirs = spied_shares(&self.here.text("spied")?)?;
        println!("ferf: {ours:.1?}\npy-spy: {theirs:.1?}");
        for chain in ours.keys().chain(theirs.keys()) {
            let [one, other] = [ours, &theirs].map(|it| it.get(chain).unwrap_or(&0.0));
            ensure!(
                (one - other).abs() <= MOST_POINTS_FROM_PY_SPY,
                "{chain} has {one:.1}%, and {other:.1}% with py-spy"
            );
        }
        Ok(())
    }

    /// However fast the stack changes, no function gets a caller that it never has.
    fn check_races(&self) -> Result {
        let command = self.command("./static racing.py");
        self.here.ferf(&format!("{RECORD} {command}"))?;
        let mut checked = 0;
        let stacks = split::stacks(&self.here, "")?;
        let in_loop = stacks.iter().filter(|stack| {
            let leaf = stack.0.first();
            leaf.is_some_and(|it| it.function == "<module>" && it.object.ends_with("racing.py"))
        });
        let in_loop = in_loop.count();
        ensure!(
            4 * in_loop < stacks.len(),
            "the loop itself has {in_loop} of {} samples",
            stacks.len()
        );
        for stack in stacks {
            let frames = stack.0.iter().filter(|it| it.object == "<string>");
            let names: Vec<&str> = frames.rev().map(|it| it.function.as_str()).collect();
            let Some((_, number)) = names.first().and_then(|name| name.split_once('_')) else {
                continue;
            };
            let chain = ["top", "middle", "leaf"].map(|name| format!("{name}_{number}"));
            if stack.has(&["[truncated]"]) {
                ensure!(names.len() == 1, "{names:?}");
            } else {
                ensure!(
                    chain.get(..names.len()).is_some_and(|it| it == names),
                    "{names:?}"
                );
                checked += 1;
            }
        }
        ensure!(checked >= 50, "only {checked} stacks have callers");
        Ok(())
    }
}

/// Of the chains that end in one of the three functions. On a busy machine a thread waits for a CPU
/// mostly in the system call that `repeat` makes, and py-spy counts that wait.
fn in_percent(mut counts: Shares) -> Shares {
    counts.retain(|chain, _| !chain.ends_with(";repeat (split.py") && chain.contains(";repeat"));
    let all: f64 = counts.values().sum();
    for count in counts.values_mut() {
        *count *= 100.0 / all;
    }
    counts
}

/// Where the innermost function stands differs from sample to sample.
fn without_last_line(chain: &str) -> String {
    chain.rsplit_once(':').map_or(chain, |it| it.0).into()
}

/// In py-spy's form: `<module> (split.py:39);rounds (split.py:32)`.
fn shares(stacks: &[Stack]) -> Shares {
    let mut counts = Shares::new();
    for stack in stacks.iter().filter(|stack| stack.has(&["<module>"])) {
        let mut chain = Vec::new();
        for frame in stack.0.iter().rev().filter(|it| it.object.ends_with(".py")) {
            let line = frame.line.as_deref().unwrap_or_default();
            let without_class = frame.function.trim_start_matches("Parts.");
            chain.push(format!("{without_class} ({line})"));
        }
        let chain = without_last_line(&chain.join(";"));
        *counts.entry(chain).or_default() += 1.0;
    }
    in_percent(counts)
}

fn spied_shares(folded: &str) -> Result<Shares> {
    let mut counts = Shares::new();
    for line in folded.lines() {
        let (chain, samples) = line.rsplit_once(' ').context("no count")?;
        *counts.entry(without_last_line(chain)).or_default() += samples.parse::<f64>()?;
    }
    Ok(in_percent(counts))
}

#[test]
fn version_3_10() -> Result {
    Python::of_conda("3.10")?.check()
}

#[test]
fn version_3_11() -> Result {
    Python::of_debian()?.check()
}

#[test]
fn version_3_12() -> Result {
    Python::of_conda("3.12")?.check()
}

#[test]
fn version_3_13() -> Result {
    Python::of_conda("3.13")?.check()
}

#[test]
fn version_3_14() -> Result {
    Python::of_conda("3.14")?.check()
}

#[test]
fn an_unknown_version_says_so_and_keeps_its_native_frames() -> Result {
    let python = Python::of_conda("3.9")?;
    let command = python.command("./shared split.py 6 5");
    let recorded = python.here.ferf(&format!("{RECORD} {command}"))?;
    recorded.says("ferf reads CPython 3.10 to 3.14, and this is 3.9 or older")?;
    let stacks = split::stacks(&python.here, "")?;
    ensure!(count(&stacks, &["_PyEval_EvalFrameDefault", "Py_BytesMain"]) >= 100);
    Ok(())
}

#[test]
fn in_a_container_in_switched_files_and_in_top() -> Result {
    let Python { here, .. } = Python::of_debian()?;
    let inside = format!(
        "mkdir box; mount -t tmpfs none box; mv static box; PYTHONHOME=/usr exec box/static {FOR_EVER}"
    );
    let target = split::start_contained(&here, &inside)?;
    split::attach(&here, &target, "--switch-output=1s -o part")?;

    // Each file has to name its functions by itself.
    let mut stacks = Vec::new();
    let mut parts = 0;
    for file in entries(here.root())? {
        if file.file_stem() == Some("part".as_ref()) {
            stacks.extend(split::stacks(&here, &format!("-i {}", file.display()))?);
            parts += 1;
        }
    }
    ensure!(parts >= 2, "{parts} files");
    ensure_split(&stacks, &CALLERS)?;
    let mut frames = stacks.iter().flat_map(|stack| &stack.0);
    let unmapped = frames.find(|it| it.function == "[unknown]" && it.object == "[unknown]");
    ensure!(unmapped.is_none(), "{unmapped:x?} has no name");

    here.sh(&format!(
        "$FERF top --stdio -d 0.2 -e cpu-clock -F 999 --call-graph auto -p $(pgrep -P {}) \
             < /dev/null > shown & top=$!
         for try in $(seq 600); do grep -q Parts.three_tenths shown && break; sleep 0.1; done
         kill $top; grep Parts.three_tenths shown",
        target.id()
    ))?;
    Ok(())
}
