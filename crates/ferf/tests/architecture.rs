//! The rules of ARCHITECTURE.md that the compiler does not enforce.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// What each crate may import, besides all that those may import in turn.
const IMPORTS: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("perfdata", &["base"]),
    ("tracefmt", &["base"]),
    ("objfile", &["base"]),
    ("symbols", &["objfile"]),
    ("runtimes", &[]),
    ("sys", &["base"]),
    ("simulator", &["sys", "perfdata"]),
    ("pmu", &["base"]),
    ("counts", &["perfdata", "pmu"]),
    ("record", &["sys", "counts", "symbols", "tracefmt"]),
    ("hwtrace", &[]),
    ("profile", &["hwtrace", "perfdata", "symbols", "tracefmt"]),
    ("analysis", &["profile"]),
    ("annotate", &["symbols"]),
    ("probe", &["symbols", "sys"]),
    ("views", &["counts", "analysis", "annotate"]),
    ("browser", &["views", "sys"]),
    ("live", &["runtimes", "record", "views"]),
    ("ferf", &["live", "probe", "browser", "simulator"]),
];

/// These may import anything, and the others may import them only for their tests.
const TOOLS: [&str; 3] = ["fuzz", "testkit", "xtask"];

const UNSAFE_PLACES: [&str; 2] = ["sys", "base/src/file.rs"];

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn allowed_imports(name: &str) -> BTreeSet<&'static str> {
    let (_, direct) = IMPORTS
        .iter()
        .find(|row| row.0 == name)
        .unwrap_or_else(|| panic!("{name} is not in the table"));
    direct
        .iter()
        .flat_map(|import| allowed_imports(import).into_iter().chain([*import]))
        .collect()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension() == Some("rs".as_ref()) {
            files.push(path);
        }
    }
    files
}

fn may_be_unsafe(path: &Path) -> bool {
    UNSAFE_PLACES
        .iter()
        .any(|place| path.starts_with(crates().join(place)))
}

#[test]
fn crates_import_only_what_the_table_allows() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(crates())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    for package in metadata["packages"].as_array().unwrap() {
        let name = package["name"].as_str().unwrap();
        if TOOLS.contains(&name) {
            continue;
        }
        let allowed = allowed_imports(name);
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        for dependency in
            dependencies.filter(|found| found["path"].is_string() && found["kind"] != "dev")
        {
            let import = dependency["name"].as_str().unwrap();
            assert!(
                allowed.contains(import),
                "{name} imports {import}, and may import only {allowed:?}"
            );
        }
    }
}

/// The workspace denies the lint, so code can be unsafe only where it is lifted or not inherited.
#[test]
fn unsafe_code_stays_in_its_two_places() {
    let lint = ["unsafe", "code"].join("_");
    let manifest = fs::read_to_string(crates().join("../Cargo.toml")).unwrap();
    assert!(manifest.contains(&format!("{lint} = \"deny\"")));
    let folders = fs::read_dir(crates())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for folder in folders.filter(|folder| !may_be_unsafe(folder)) {
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        assert!(
            manifest.contains("[lints]\nworkspace = true"),
            "{} leaves out the lints",
            folder.display()
        );
        for file in rust_files(&folder)
            .iter()
            .filter(|file| !may_be_unsafe(file))
        {
            let lifted = fs::read_to_string(file)
                .unwrap()
                .split(['(', ')', ','])
                .any(|word| word.trim() == lint);
            assert!(!lifted, "{} allows unsafe code", file.display());
        }
    }
}
