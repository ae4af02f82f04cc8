//! Opening a recording, or an archive that holds one, with everything that can name it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use perfdata::Reader;
use profile::{Session, Summary};
use symbols::cache::Cache;
use symbols::{EntryChains, Host, LocalHost, Options, Recorded, Symbolizer, archive};

use super::entry_chains::entry_chains;
use crate::commands::reading::tell_damage;
use crate::console;
use crate::exit::Outcome;

/// This machine, with an archive unpacked for as long as anything may ask for its files.
struct WithArchive {
    _folder: archive::Scratch,
}

impl Host for WithArchive {
    fn locate(&self, path: &Path) -> PathBuf {
        LocalHost.locate(path)
    }
}

/// The recording itself, and the machine on which its files are.
pub fn locate(path: &Path, options: &mut Options) -> anyhow::Result<(PathBuf, Arc<dyn Host>)> {
    let file = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    if !archive::is_archive(file) {
        return Ok((path.to_owned(), Arc::new(LocalHost)));
    }
    let failed = || format!("cannot open the archive {}", path.display());
    let folder = archive::Scratch::new_in(&std::env::temp_dir()).with_context(failed)?;
    let cache = Cache::new(folder.path().join("cache"));
    let unpacked = archive::unpack(file, &cache, Some(&folder.path().join("recording"))).with_context(failed)?;
    unpacked.diagnostics.iter().for_each(console::tell);
    let recording = unpacked.recording.with_context(|| {
        format!(
            "{0} holds no recording; run `ferf archive --unpack {0}`, then name the recording itself",
            path.display()
        )
    })?;
    options.other_caches.push(cache.root().to_owned());
    Ok((recording, Arc::new(WithArchive { _folder: folder })))
}

pub fn open_session(path: &Path, mut options: Options) -> anyhow::Result<Session> {
    let (recording, host) = locate(path, &mut options)?;
    let reader = Reader::open(&recording)?;
    let header = reader.header().clone();
    let file = reader.path().metadata().ok().filter(|file| file.is_file());
    let chains_of = reader.path().to_owned();
    let recorded = Recorded {
        written: file.as_ref().and_then(|file| file.modified().ok()).filter(|_| recording == path),
        kcore_dir: Some(recording.join("kcore_dir")).filter(|folder| folder.is_dir()),
        entry_chains: file.map(|_| EntryChains(Arc::new(move || entry_chains(&chains_of).unwrap_or_default()))),
        ..profile::recorded(&header)
    };
    let shown = if recording == path { reader.path().to_owned() } else { path.to_owned() };
    Ok(Session::new(shown, header, Box::new(reader), Symbolizer::new(host, options, recorded)?))
}

/// Says what was wrong with the file.
pub(super) fn conclude(session: &Session, summary: &Summary) -> Outcome {
    summary.diagnostics().iter().for_each(console::tell);
    tell_damage(&session.path, &summary.remarks)
}
