//! Finding the source file that DWARF names.

use std::path::{Path, PathBuf};

use symbols::Host;

use crate::error::{Result, fail};

/// Under `folder`, the longest end of the recorded path that exists there; without one, the path itself.
pub(crate) fn read(
    host: &dyn Host,
    recorded: &str,
    folder: Option<&Path>,
) -> Result<(PathBuf, Vec<String>)> {
    let ends = recorded
        .match_indices('/')
        .map(|(at, _)| &recorded[at + 1..]);
    let candidates: Vec<PathBuf> = match folder {
        Some(folder) => [recorded.trim_start_matches('/')]
            .into_iter()
            .chain(ends)
            .map(|end| folder.join(end))
            .collect(),
        None => vec![recorded.into()],
    };
    match (
        candidates
            .into_iter()
            .find_map(|path| Some((host.stored_bytes(&path).ok()?, path))),
        folder,
    ) {
        (Some((text, path)), _) => Ok((
            path,
            String::from_utf8_lossy(&text)
                .lines()
                .map(Into::into)
                .collect(),
        )),
        (None, Some(folder)) => fail!(
            "cannot find the source file {recorded} under {}",
            folder.display()
        ),
        (None, None) => fail!(
            "cannot read the source file {recorded}; give the folder that holds the source with -s"
        ),
    }
}
