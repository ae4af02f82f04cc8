//! A recording that is a folder, or lies in one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::{Error, Problem, Remarks};
use crate::series;

const MAIN_FILES: [&str; 8] = [
    "data",
    "perf.data",
    "perf.data/data",
    "perf.data.gz",
    "perf.data.xz",
    "perf.data.zst",
    "perf.data.bz2",
    "perf.data.lz4",
];

pub(super) fn main_file(folder: &Path) -> Result<PathBuf, Error> {
    let mut candidates = MAIN_FILES.iter().map(|name| folder.join(name));
    candidates.find(|main| main.is_file()).ok_or_else(|| {
        let is_series = series::list(folder).is_ok_and(|members| !members.is_empty());
        let problem = if is_series {
            Problem::Foreign {
                found: "is the folder of a continuous recording",
                remedy: "name one of its files, or read it with `report`, `export` or `diff`",
            }
        } else {
            Problem::Foreign {
                found: "is a folder with no file `data` or `perf.data`",
                remedy: "name the recording itself",
            }
        };
        Error::new(folder, problem)
    })
}

/// The files `data.N` beside the main one, in order. Nothing says how many there were, so only a
/// gap shows a loss. `is_split` says that there was at least one.
pub(super) fn parts(
    main: &Path,
    is_split: bool,
    remarks: &mut Remarks,
) -> io::Result<Vec<PathBuf>> {
    let mut parts = BTreeMap::new();
    // The numbers of those with a further suffix, such as `data.1.gz`.
    let mut packed = BTreeSet::new();
    for entry in main.with_file_name(".").read_dir()? {
        let name = entry?.file_name();
        let Some(suffix) = name.to_str().and_then(|name| name.strip_prefix("data.")) else {
            continue;
        };
        if let Ok(number) = suffix.parse::<usize>() {
            parts.insert(number, main.with_file_name(&name));
        } else if let Some((number, _)) = suffix.split_once('.')
            && let Ok(number) = number.parse::<usize>()
        {
            packed.insert(number);
        }
    }

    let gap = (0..)
        .take_while(|number| parts.contains_key(number))
        .count();
    let has_gap = match parts.keys().chain(&packed).max() {
        Some(&last) => gap <= last,
        None => is_split,
    };
    if has_gap {
        let state = if packed.contains(&gap) {
            "has to be unpacked first"
        } else {
            "is missing"
        };
        let cause = format!("its part data.{gap} {state}");
        remarks.add_damage(main.metadata()?.len(), cause);
    }
    Ok(parts.into_values().collect())
}
