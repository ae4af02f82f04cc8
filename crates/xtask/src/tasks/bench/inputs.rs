//! What the cases work on, made when the first of them asks.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use xtask::{Background, Flavour, Guest, Result, Run, Scratch, entries, programs, workspace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// `stacks.data`: the workload, with frame-pointer call chains.
    Stacks,
    /// `tenth.data`: the same for a tenth of the time.
    Tenth,
    /// `tiny.data`: a few hundred samples.
    Tiny,
    /// `dwarf.data`: the workload, with copies of its stack.
    Dwarf,
    /// `forks.data`: thousands of short compiler processes.
    Forks,
    /// `kernel.data`: `dd` in a guest.
    GuestKernel,
    /// `vmlinux`: that guest's kernel, with DWARF.
    Vmlinux,
    /// `shapes/NAME.data` and `shapes/NAME-x10.data`: a made-up recording of this shape, at two sizes.
    Shape(&'static str),
    /// gimli's addr2line in place of binutils', with which perf is many times slower.
    Addr2line,
    /// inferno's programs, optimized.
    Inferno,
    Samply,
    /// `handover`, and in `steps` the work with which it switches 10,000 times a second.
    Handover,
    /// The workload runs as process `$TARGET` during the case, and is to be watched for `$DURATION`
    /// seconds.
    Running,
    /// Debian's Python runs as process `$TARGET` during the case.
    RunningPython,
    /// `tree`: a script that keeps two cores busy, and starts up to 20 processes a second, while
    /// `busy` exists.
    Tree,
}

const PYTHON_PROGRAM: &str = include_str!("../../../tests/system/runtimes/split.py");
/// Nearly every stack of that program has it.
pub const PYTHON_FUNCTION: &str = ";rounds";
const COMPILE_FOREVER: &str = "while :; do gcc -O2 -c small.c -o /dev/null; done\n";
const TREE: &str = "exec < /dev/null > /dev/null
while [ -e busy ]; do timeout 2 ./workload; done &
while [ -e busy ]; do gcc -O2 -c small.c -o /dev/null; sleep 0.2; done
wait
";
const SMALL_PROGRAM: &str =
    "#include <stdio.h>\nint main(int n) { while (n--) printf(\"%d\", n * n); }\n";

/// The folder in which the cases run.
pub struct Inputs {
    pub folder: Scratch,
    size: f64,
    made: Vec<Input>,
    target: Option<Background>,
}

impl Inputs {
    pub fn new(size: f64) -> Result<Inputs> {
        let folder = Scratch::new()?;
        fs::create_dir(folder.path("bin"))?;
        let mut rustc = Command::new("rustc");
        rustc.words(
            "--edition 2024 -O -g -C force-frame-pointers=yes crates/xtask/examples/workload.rs -o",
        );
        rustc
            .arg(folder.path("workload"))
            .current_dir(workspace())
            .ok()?;
        Ok(Inputs {
            folder,
            size,
            made: Vec::new(),
            target: None,
        })
    }

    /// Makes what is missing of `inputs`, and stops what ran for the case before.
    pub fn provide(&mut self, inputs: &[Input]) -> Result {
        self.target = None;
        for &input in inputs {
            let runs = matches!(input, Input::Running | Input::RunningPython);
            if runs || !self.made.contains(&input) {
                self.make(input)?;
                self.made.push(input);
            }
        }
        Ok(())
    }

    /// `program` in the folder, with the variables that the inputs promise.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.folder.command(program);
        command.env(
            "PATH",
            format!(
                "{}:{}",
                self.folder.path("bin").display(),
                std::env::var("PATH")?
            ),
        );
        command.env("DURATION", format!("{:.1}", (3.0 * self.size).max(0.5)));
        if let Some(target) = &self.target {
            command.env("TARGET", target.id().to_string());
        }
        Ok(command)
    }

    fn make(&mut self, input: Input) -> Result {
        const STACKS: &str = "-F 20000 -g -m 2048";
        match input {
            Input::Stacks => self.record("stacks.data", STACKS, &workload(15.0 * self.size)),
            Input::Tenth => self.record("tenth.data", STACKS, &workload(1.5 * self.size)),
            Input::Tiny => self.record("tiny.data", "-F 997 -g", &workload(0.3)),
            Input::Dwarf => self.record(
                "dwarf.data",
                "-F 997 --call-graph dwarf,16384 -m 4096",
                &workload(5.0 * self.size),
            ),
            Input::Forks => {
                self.folder.write("small.c", SMALL_PROGRAM)?;
                self.folder.write("compile", COMPILE_FOREVER)?;
                let one = format!("timeout {} sh compile", 15.0 * self.size);
                self.record(
                    "forks.data",
                    "-F 10000 -g -m 2048",
                    &format!("{one} & {one}; wait"),
                )
            }
            Input::Tree => {
                self.folder.write("small.c", SMALL_PROGRAM)?;
                self.folder.write("tree", TREE).map(drop)
            }
            Input::GuestKernel => {
                let script = "perf record -q -e cpu-clock -F 997 -- \
                              dd if=/dev/zero of=/dev/null count=200000";
                let boot = Guest::new(Flavour::X86_64).perf().boot(script)?;
                self.folder
                    .write("kernel.data", fs::read(boot.path("perf.data"))?)
                    .map(drop)
            }
            Input::Vmlinux => Ok(symlink(
                Flavour::X86_64.kernel()?.debug_vmlinux()?,
                self.folder.path("vmlinux"),
            )?),
            Input::Shape(name) => {
                let mut cargo = Command::new("cargo");
                cargo.words("build --quiet --workspace --example shapes");
                cargo.current_dir(workspace()).ok()?;
                let program = xtask::target_dir().join("debug/examples/shapes");
                std::fs::create_dir_all(self.folder.path("shapes"))?;
                self.folder
                    .command(program)
                    .args(["shapes", name])
                    .ok()
                    .map(drop)
            }
            Input::Addr2line => {
                self.put_on_path(&programs::cargo_install("addr2line", "--features bin")?)
            }
            Input::Inferno => self.put_on_path(&programs::cargo_install("inferno@^0.12", "")?),
            Input::Samply => self.put_on_path(&programs::conda(&["samply"])?),
            Input::Handover => {
                let source = include_str!("handover.c");
                let program = self.folder.compile("handover", source, "-O2 -pthread")?;
                let steps = self.folder.command(program).ok()?.stdout;
                self.folder.write("steps", steps).map(drop)
            }
            Input::Running => {
                self.target = Some(self.folder.command(self.folder.path("workload")).start()?);
                Ok(())
            }
            Input::RunningPython => {
                self.folder.write("split.py", PYTHON_PROGRAM)?;
                let mut python = self.folder.command("/usr/bin/python3");
                python.words("split.py 1000000 5").stdout(Stdio::piped());
                let mut running = python.start()?;
                running.await_line()?;
                self.target = Some(running);
                Ok(())
            }
        }
    }

    /// The installed perf records, so that no reader gets a file of its own making.
    fn record(&self, file: &str, flags: &str, work: &str) -> Result {
        let mut perf = self.folder.command(programs::perf()?);
        perf.words(&format!(
            "record -q -N -e cpu-clock {flags} -o {file} -- sh -c"
        ));
        perf.arg(format!("{work}; true")).ok().map(drop)
    }

    fn put_on_path(&self, programs: &Path) -> Result {
        for program in entries(programs)? {
            symlink(
                &program,
                self.folder
                    .path("bin")
                    .join(program.strip_prefix(programs)?),
            )?;
        }
        Ok(())
    }
}

/// A shell line that runs the workload for so long.
fn workload(seconds: f64) -> String {
    format!("timeout {seconds} ./workload")
}
