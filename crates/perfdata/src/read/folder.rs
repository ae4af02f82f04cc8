//! A recording that is a folder, or lies in one.

use std::io;
use std::path::{Path, PathBuf};

use super::{Error, Problem, Remarks};

const MAIN_FILES: [&str; 7] = [
    "data",
    "perf.data",
    "perf.data/data",
    "perf.data.gz",
    "perf.data.xz",
    "perf.data.zst",
    "perf.data.bz2",
];

pub(super) fn main_file(folder: &Path) -> Result<PathBuf, Error> {
    MAIN_FILES
        .iter()
        .map(|name| folder.join(name))
        .find(|main| main.is_file())
        .ok_or_else(|| {
            let (found, remedy) = (
                "is a folder with no file `data` or `perf.data`",
                "name the recording itself",
            );
            Error {
                path: folder.into(),
                problem: Problem::Foreign { found, remedy },
            }
        })
}

/// The files `data.N` beside the main one, in order. Nothing says how many there were, so only a gap shows a loss.
pub(super) fn parts(
    main: &Path,
    is_split: bool,
    remarks: &mut Remarks,
) -> io::Result<Vec<PathBuf>> {
    let (mut parts, mut unread) = (Vec::new(), Vec::new());
    for entry in main.with_file_name(".").read_dir()? {
        let name = entry?.file_name();
        let Some(suffix) = name.to_str().and_then(|name| name.strip_prefix("data.")) else {
            continue;
        };
        match suffix.split_once('.') {
            None => parts.extend(
                suffix
                    .parse::<usize>()
                    .map(|number| (number, main.with_file_name(&name))),
            ),
            Some((number, _)) => unread.extend(number.parse::<usize>()),
        }
    }
    parts.sort();
    let count = parts
        .iter()
        .map(|(number, _)| number)
        .chain(&unread)
        .max()
        .map(|last| last.saturating_add(1));
    let gap = parts
        .iter()
        .zip(0..)
        .take_while(|((number, _), due)| number == due)
        .count();
    if gap < count.unwrap_or(is_split.into()) {
        let state = if unread.contains(&gap) {
            "has to be unpacked first"
        } else {
            "is missing"
        };
        remarks.add_damage(
            main.metadata()?.len(),
            format!("its part data.{gap} {state}"),
        );
    }
    Ok(parts.into_iter().map(|(_, path)| path).collect())
}
