//! What holds for every command: damaged and wrapped inputs, failed writes, and paths that come
//! from a recording.

mod archives;
mod damage;
mod inputs;
mod outputs;
mod paths;

use std::path::Path;

use testkit::{Recording, Sandbox};

const SAMPLES: usize = 200;

/// Each goes through all records of the recording `in`.
const READERS: [&str; 15] = [
    "report -i in",
    "report -i in --stats",
    "report -i in --tasks",
    "report -i in -D",
    "script -i in",
    "annotate -i in",
    "diff perf.data in",
    "export -i in --format html",
    "export -i in --format folded",
    "export -i in -o out.parquet",
    "inject -i in -o out.data",
    "inject -b -i in -o out.data",
    "doctor -i in",
    "buildid-list -H -i in",
    "kvm --host report -i in",
];

/// Every sample has an address of its own, so that no output is tiny.
fn recording() -> Recording {
    let mut recording = Recording::with_chains();
    recording
        .exec(7, "app")
        .mmap(7, 0x1000, 0x1000, 0, "/no/such/app");
    for index in 0..SAMPLES as u64 {
        recording.sample(7, 7, &[], &[0x1000 + index, 0x1800]);
    }
    recording
}

/// With `perf.data`.
fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf")).with(&recording())
}

fn names_in(folder: &Path) -> Vec<String> {
    let names = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}
