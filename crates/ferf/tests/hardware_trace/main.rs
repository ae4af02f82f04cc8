//! Decoding of CoreSight and Intel PT, on traces of a known path.

mod commands;
mod kernel;
mod user;

use testkit::trace::{Format, Program, Step, Tracer, run};
use testkit::{Recording, Sandbox};

const START: u64 = 2_000_000_000;
const MILLISECOND: u64 = 1_000_000;

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf"))
}

fn addresses(path: &[Step]) -> Vec<u64> {
    path.iter().map(|step| step.address).collect()
}

fn parse_addresses(text: &str) -> Vec<u64> {
    let words = text.split_whitespace();
    words
        .map(|word| u64::from_str_radix(word, 16).unwrap())
        .collect()
}

/// Every instruction of perf.data, and what ferf says about them.
#[track_caller]
fn decode(sandbox: &Sandbox, flags: &str) -> (Vec<u64>, String) {
    let ran = sandbox.run(&format!("script --itrace=i1i -F ip --symfs . {flags}"));
    assert_eq!(ran.status, Some(0), "{}", ran.stderr);
    (parse_addresses(&ran.stdout), ran.stderr)
}

/// Puts [`Program::busy`] into the sandbox, and maps it in the process `pid`.
fn load(sandbox: &Sandbox, recording: &mut Recording, pid: i32, program: &Program) {
    let (file, offset) = program.busy_file();
    let name = format!("busy{pid}");
    sandbox.write(&name, file);
    recording.exec(pid, &name);
    recording.mmap(pid, program.start, 4096, offset, format!("/{name}"));
}

/// One thread that runs that program.
struct Busy {
    sandbox: Sandbox,
    recording: Recording,
    tracer: Tracer,
    path: Vec<Step>,
}

impl Busy {
    const PID: i32 = 100;

    /// Nothing is traced yet.
    fn new(format: Format, instructions: usize) -> Busy {
        let program = Program::busy(format.arch(), 0x40_0000);
        let sandbox = sandbox();
        let mut recording = Recording::traced(format);
        load(&sandbox, &mut recording, Busy::PID, &program);
        Busy {
            sandbox,
            recording,
            tracer: Tracer::new(format),
            path: run(&[&program], 1, instructions),
        }
    }

    /// With the whole path in perf.data.
    fn recorded(format: Format, instructions: usize) -> Busy {
        let mut busy = Busy::new(format, instructions);
        busy.tracer.turn(Busy::PID, START, &busy.path);
        busy.save();
        busy
    }

    fn save(&self) {
        let mut recording = self.recording.clone();
        recording.trace(0, &self.tracer).save(self.sandbox.root());
    }
}
