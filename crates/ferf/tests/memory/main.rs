//! `mem report` and `c2c report`, on accesses whose places and sources are known.

mod lines;
mod tables;

use perfdata::SampleType;
use testkit::memory::{Access, Image};
use testkit::{Recording, Sandbox};

const PID: i32 = 100;

/// The program of `data.c`, loaded into one process.
struct Process {
    sandbox: Sandbox,
    image: Image,
    recording: Recording,
}

impl Process {
    fn new() -> Process {
        Process::of("cc -O1 -g", include_str!("data.c"))
    }

    fn of(compiler: &str, source: &str) -> Process {
        let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
        sandbox.write("data.c", source);
        sandbox.prepare(&format!("{compiler} -fPIE -pie -o data data.c"));

        let image = Image::at(&sandbox.root().join("data"), 0x5555_0000_0000);
        let mut recording = Recording::of_memory(SampleType::CALLCHAIN);
        recording.exec(PID, "data").load(PID, &image);
        Process {
            sandbox,
            image,
            recording,
        }
    }

    /// By the first thread, on CPU 0.
    fn access(&self, function: &str, variable: &str, offset: u64, source: u64) -> Access {
        Access {
            pid: PID,
            tid: PID,
            cpu: 0,
            ip: self.image.address(function),
            address: self.image.address(variable) + offset,
            source,
            cycles: 0,
        }
    }

    fn add(&mut self, times: usize, access: Access) {
        self.recording.access(times, access);
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.recording.save(self.sandbox.root());
        self.sandbox.ok(line)
    }
}
