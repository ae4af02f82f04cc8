use xtask::{Result, Run, programs};

use super::Subject;

/// Run the tests that need perf, QEMU or downloads
#[derive(clap::Args)]
pub struct Arguments {
    /// A part of the names of the tests to run, such as `kernels::`
    filter: Option<String>,
    /// Also run the tests whose tools take minutes to install, which are marked #[ignore]
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    subject: Subject,
    /// Passed to the test programs, such as --nocapture
    #[arg(last = true)]
    rest: Vec<String>,
}

impl Arguments {
    pub fn run(self) -> Result {
        let mut cargo = programs::cargo();
        // With --workspace the dependencies get the features that `cargo test --workspace` built
        // them with.
        cargo.words("test --workspace --features xtask/system --test system --");
        cargo.args(&self.filter).args(&self.rest);
        if self.all {
            cargo.arg("--include-ignored");
        }
        // A harness error names its cause, which a backtrace would bury; panics keep theirs.
        cargo.env("RUST_LIB_BACKTRACE", "0");
        // A copy, since a build during the run would replace the program under the tests.
        let copies = tempfile::tempdir()?;
        std::fs::copy(self.subject.build()?, copies.path().join("ferf"))?;
        cargo
            .env(programs::FERF_VARIABLE, copies.path().join("ferf"))
            .shown()
    }
}
