//! `cargo xtask fetch`: all downloads at once.

use std::thread;

use xtask::{Flavour, Result, cross, programs};

pub fn run() -> Result {
    let downloads: [fn() -> Result; 8] = [
        || cross::arm64_rustc().map(drop),
        || cross::arm_rustc().map(drop),
        runtimes,
        || programs::newest_perf().map(drop),
        || programs::trace_processor().map(drop),
        || Flavour::X86_64.kernel()?.debug_root().map(drop),
        || Flavour::X86_64_NEWEST.kernel().map(drop),
        || Flavour::ARM64.kernel().map(drop),
    ];
    let results = downloads
        .map(thread::spawn)
        .map(|download| download.join().expect("a download panicked"));
    results.into_iter().collect()
}

fn runtimes() -> Result {
    for version in ["3.9", "3.10", "3.12", "3.13", "3.14"] {
        programs::conda(&[&format!("python={version}")])?;
    }
    programs::conda(&["openjdk=21"])?;
    programs::conda(&["openjdk=25"])?;
    programs::py_spy().map(drop)
}
