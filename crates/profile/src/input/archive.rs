//! Unpacking an archive into a temporary folder, and deciding how far to trust it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::decompress::Decompressed;
use perfdata::{Problem, Reader};
use symbols::archive::{self, Scratch};
use symbols::cache::Cache;
use symbols::{Host, Options};

use super::{ArchiveError, Input};

/// A machine, with an archive unpacked for as long as anything may ask for its files.
struct HostWithArchive {
    host: Arc<dyn Host>,
    folder: Scratch,
}

impl Host for HostWithArchive {
    fn locate(&self, path: &Path) -> PathBuf {
        if path.starts_with(self.folder.path()) {
            path.into()
        } else {
            self.host.locate(path)
        }
    }
}

pub(super) fn open(
    stream: Decompressed,
    name: &Path,
    host: Arc<dyn Host>,
    mut options: Options,
) -> Result<Input, ArchiveError> {
    let folder = Scratch::new_in(&std::env::temp_dir())?;
    let cache = Cache::new(folder.path().join("cache"));
    let recording_folder = folder.path().join("recording");
    let unpacked = archive::unpack(stream, &cache, Some(&recording_folder)).map_err(classify)?;

    let Some(path) = unpacked.recording else {
        return Err(match unpacked.broken {
            Some(broken) => ArchiveError::BrokenBeforeRecording(broken),
            None => ArchiveError::NoRecording,
        });
    };
    let mut reader = Reader::open(&path)?;

    // An archive that is cut short is sound as far as it goes. In a damaged one, an altered symbol
    // table would give plausible wrong names.
    let is_trusted = unpacked
        .broken
        .as_ref()
        .is_none_or(|broken| broken.kind != archive::BreakKind::Damage);
    if is_trusted {
        options.other_caches.push(cache.root().to_owned());
    }
    if let Some(broken) = unpacked.broken {
        let loss = if is_trusted {
            "the files from there on are missing"
        } else {
            "none of its binaries is used"
        };
        let cause = format!("{}; {loss}", broken.cause);
        match broken.kind {
            archive::BreakKind::Limit => reader.add_limit(broken.offset, cause),
            _ => reader.add_damage(broken.offset, cause),
        }
    }

    Ok(Input {
        reader,
        path,
        name: name.into(),
        options,
        host: Arc::new(HostWithArchive { host, folder }),
        diagnostics: unpacked.diagnostics,
        is_live: false,
        is_folded: false,
    })
}

fn classify(error: io::Error) -> ArchiveError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            ArchiveError::NoRoom(Problem::Spool(error))
        }
        _ => ArchiveError::Unpack(error),
    }
}
