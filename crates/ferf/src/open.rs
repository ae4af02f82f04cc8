//! Opening a recording, or an archive that holds one, with everything that can name it.

mod entry_chains;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use base::decompress::Decompressed;
use base::text::counted;
use perfdata::{Opened, Problem, Reader, Remarks};
use profile::{Session, Summary};
use symbols::cache::Cache;
use symbols::{EntryChains, Host, LocalHost, Options, Recorded, Symbolizer, archive};

use self::entry_chains::entry_chains;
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

/// A recording that has been opened, and the machine on which its files are.
pub struct Input {
    pub reader: Reader,
    /// What opens it again, unless it is a pipe.
    pub path: PathBuf,
    /// For messages.
    pub name: PathBuf,
    pub options: Options,
    pub host: Arc<dyn Host>,
}

impl Input {
    pub fn open(path: &Path, options: Options) -> anyhow::Result<Input> {
        match Opened::at(path)? {
            Opened::Recording(reader) => {
                let name = reader.path().to_owned();
                Ok(Input {
                    reader: *reader,
                    path: path.into(),
                    name,
                    options,
                    host: Arc::new(LocalHost),
                })
            }
            Opened::Tar(stream) => {
                let name = if path == Path::new("-") {
                    Path::new("standard input")
                } else {
                    path
                };
                Input::unpack(stream, name, options)
                    .with_context(|| format!("cannot open the archive {}", name.display()))
            }
        }
    }

    fn unpack(stream: Decompressed, name: &Path, mut options: Options) -> anyhow::Result<Input> {
        let folder = archive::Scratch::new_in(&std::env::temp_dir())?;
        let cache = Cache::new(folder.path().join("cache"));
        let unpacked = archive::unpack(stream, &cache, Some(&folder.path().join("recording")));
        let unpacked = unpacked.map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Problem::Spool(error).into(),
            _ => anyhow::Error::from(error),
        })?;
        unpacked.diagnostics.iter().for_each(console::tell);
        let path = unpacked.recording.with_context(|| match &unpacked.broken {
            Some(broken) => format!("{broken}, before any recording; copy it again"),
            None => "it holds no recording; run `ferf archive --unpack` on it, then name the recording itself".into(),
        })?;
        let mut reader = Reader::open(&path)?;
        // An altered symbol table would give plausible wrong names.
        let is_trusted = unpacked.broken.as_ref().is_none_or(|broken| broken.is_cut);
        options
            .other_caches
            .extend(is_trusted.then(|| cache.root().to_owned()));
        if let Some(archive::Break { offset, cause, .. }) = unpacked.broken {
            let loss = if is_trusted {
                "the files from there on are missing"
            } else {
                "none of its binaries is used"
            };
            reader.add_damage(offset, format!("{cause}; {loss}"));
        }
        Ok(Input {
            reader,
            path,
            name: name.into(),
            options,
            host: Arc::new(WithArchive { _folder: folder }),
        })
    }

    pub fn into_session(self) -> anyhow::Result<Session> {
        let Input {
            reader,
            path,
            name,
            options,
            host,
        } = self;
        let header = reader.header().clone();
        let file = reader.path().metadata().ok().filter(|file| file.is_file());
        let (chains_of, is_unpacked) = (reader.path().to_owned(), name != reader.path());
        let recorded = Recorded {
            written: file
                .as_ref()
                .and_then(|file| file.modified().ok())
                .filter(|_| !is_unpacked),
            kcore_dir: Some(reader.path().with_file_name("kcore_dir"))
                .filter(|it| path.is_dir() && it.is_dir()),
            entry_chains: file.map(|_| {
                EntryChains(Arc::new(move || {
                    entry_chains(&chains_of).unwrap_or_default()
                }))
            }),
            ..profile::recorded(&header)
        };
        Ok(Session::new(
            name,
            header,
            Box::new(reader),
            Symbolizer::new(host, options, recorded)?,
        ))
    }
}

pub fn open_session(path: &Path, options: Options) -> anyhow::Result<Session> {
    Input::open(path, options)?.into_session()
}

/// Says what was wrong with the file.
pub fn conclude(session: &Session, summary: &Summary) -> Outcome {
    summary.diagnostics().iter().for_each(console::tell);
    tell_damage(&session.path, &summary.remarks)
}

pub fn tell_damage(path: &Path, remarks: &Remarks) -> Outcome {
    if remarks.damaged_places == 0 {
        return Outcome::Complete;
    }
    let name = path.display();
    remarks
        .damage
        .iter()
        .for_each(|damage| console::error(&format!("{name} is damaged {damage}")));
    let unlisted = remarks.damaged_places - remarks.damage.len() as u64;
    let more = if unlisted > 0 {
        format!(" in {} more", counted(unlisted, "place"))
    } else {
        String::new()
    };
    console::line(&format!(
        "ferf: {name} is incomplete{more}; every whole record was used, and `ferf inject` can save those"
    ));
    Outcome::Partial
}
