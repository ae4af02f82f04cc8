//! Finding the source file that DWARF names.

use std::path::{Path, PathBuf};

use symbols::Host;

use crate::error::{Error, Result};

pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub lines: Vec<String>,
}

impl SourceFile {
    /// Under `folder`, the longest end of the recorded path that exists there; without one, the
    /// path itself.
    pub fn find(host: &dyn Host, recorded: &str, folder: Option<&Path>) -> Result<SourceFile> {
        let Some(folder) = folder else {
            let file = SourceFile::read(host, recorded.into());
            return file.ok_or_else(|| Error::NoSource(recorded.into()));
        };
        let mut end = recorded.trim_start_matches('/');
        loop {
            if let Some(file) = SourceFile::read(host, folder.join(end)) {
                return Ok(file);
            }
            let Some((_, shorter)) = end.split_once('/') else {
                return Err(Error::NoSourceInFolder {
                    file: recorded.into(),
                    folder: folder.into(),
                });
            };
            end = shorter;
        }
    }

    fn read(host: &dyn Host, path: PathBuf) -> Option<SourceFile> {
        let bytes = host.stored_bytes(&path).ok()?;
        let text = base::text_file::decode(&bytes);
        let text = String::from_utf8_lossy(&text);
        let lines = text.lines().map(String::from).collect();
        Some(SourceFile { path, lines })
    }
}
