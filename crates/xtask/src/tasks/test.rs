use xtask::{Result, Run, entries, programs, workspace};

use super::Subject;

/// Run the tests that need perf, QEMU or downloads
#[derive(clap::Args)]
pub struct Arguments {
    /// A file of crates/xtask/tests without its extension, a part of a test's name, or TOPIC::PART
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
        let files = entries(&workspace().join("crates/xtask/tests"))?;
        let sources = files.iter().filter(|file| file.extension() == Some("rs".as_ref()));
        let topics: Vec<&str> = sources.filter_map(|file| file.file_stem()?.to_str()).collect();
        let filter = self.filter.as_deref().unwrap_or_default();
        let (topic, part) = filter.split_once("::").unwrap_or((filter, ""));
        let (topics, part) = if topics.contains(&topic) { (vec![topic], part) } else { (topics, filter) };

        let mut cargo = programs::cargo();
        // With --workspace the dependencies get the features that `cargo test --workspace` built them with.
        cargo.words("test --workspace --features xtask/system --no-fail-fast");
        cargo.args(topics.iter().flat_map(|topic| ["--test", topic]));
        cargo.arg("--").words(part).args(self.all.then_some("--include-ignored")).args(&self.rest);
        // A harness error names its cause, which a backtrace would bury; panics keep theirs.
        cargo.env("RUST_LIB_BACKTRACE", "0");
        // A copy, since a build during the run would replace the program under the tests.
        let copies = tempfile::tempdir()?;
        std::fs::copy(self.subject.build()?, copies.path().join("ferf"))?;
        cargo.env(programs::FERF_VARIABLE, copies.path().join("ferf")).shown()
    }
}
