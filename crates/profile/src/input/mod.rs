//! Opening a recording, or an archive that holds one, with everything that can name it.

mod archive;
mod entry_chains;
mod folded;
mod header;
mod history;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::Diagnostic;
use perfdata::series::{self, Member};
use perfdata::{Opened, Problem, Reader};
use symbols::archive::Break;
use symbols::{EntryChains, Host, Options, ReadHistory, Recorded, Symbolizer};

use crate::session::Session;
use crate::trace::{self, Itrace};
pub use folded::{FOLDED_OBJECT, FoldedError, folded_to_recording};
pub use header::{recorded, tracepoints};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Read(#[from] perfdata::Error),
    #[error("cannot open the archive {}: {cause}", name.display())]
    Archive { name: PathBuf, cause: ArchiveError },
    #[error("cannot read the folded stacks of {}: {cause}", name.display())]
    Folded { name: PathBuf, cause: FoldedError },
    /// A source of names that the user gave cannot be used.
    #[error(transparent)]
    Names(#[from] symbols::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error(transparent)]
    Unpack(#[from] io::Error),
    #[error(transparent)]
    NoRoom(Problem),
    #[error(transparent)]
    Recording(#[from] perfdata::Error),
    #[error("{0}, before any recording; copy it again")]
    BrokenBeforeRecording(Break),
    #[error(
        "it holds no recording; run `ferf archive --unpack` on it, then name the recording itself"
    )]
    NoRecording,
}

/// A recording whose header has been read, and the machine on which its files are.
///
/// Every command opens its recording this way. Most go straight on to [`Input::into_session`].
pub struct Input {
    pub reader: Reader,
    /// What opens it again, unless it is a pipe.
    pub path: PathBuf,
    /// For messages.
    pub name: PathBuf,
    pub options: Options,
    /// An archive's unpacked files last as long as this does.
    pub host: Arc<dyn Host>,
    /// What the user should know about the opening.
    pub diagnostics: Vec<Diagnostic>,
    /// It was made a moment ago, on this machine and in this boot. Only its recorder can say so.
    pub is_live: bool,
    is_folded: bool,
}

impl Input {
    /// Opens a file, a FIFO, a folder, an archive, or `-` for standard input.
    pub fn open(path: &Path, host: Arc<dyn Host>, options: Options) -> Result<Input, OpenError> {
        Input::of(Opened::at(path)?, path, host, options)
    }

    /// The same, or a file of folded stacks.
    pub fn open_or_fold(
        path: &Path,
        host: Arc<dyn Host>,
        options: Options,
    ) -> Result<Input, OpenError> {
        let mut opened = Opened::at(path)?;
        let Opened::Foreign(text, error) = &mut opened else {
            return Input::of(opened, path, host, options);
        };
        if !folded::is_folded(text.start(folded::SNIFFED)) {
            return Input::of(opened, path, host, options);
        }
        let name = error.path.clone();
        let file = folded_to_recording(text).map_err(|cause| OpenError::Folded {
            name: name.clone(),
            cause,
        })?;
        let reader = Reader::from_file(file, &name)?;
        let mut input = Input::of(Opened::Recording(reader.into()), path, host, options)?;
        input.is_folded = true;
        Ok(input)
    }

    fn of(
        opened: Opened,
        path: &Path,
        host: Arc<dyn Host>,
        mut options: Options,
    ) -> Result<Input, OpenError> {
        if Member::at(path).is_some() {
            options
                .other_caches
                .push(path.with_file_name(series::CACHE));
        }
        match opened {
            Opened::Foreign(_, error) => Err(error.into()),
            Opened::Recording(reader) => Ok(Input {
                name: reader.path().to_owned(),
                reader: *reader,
                path: path.into(),
                options,
                host,
                diagnostics: Vec::new(),
                is_live: false,
                is_folded: false,
            }),
            Opened::Tar(stream) => {
                let name = if path == Path::new("-") {
                    Path::new("standard input")
                } else {
                    path
                };
                archive::open(stream, name, host, options).map_err(|cause| OpenError::Archive {
                    name: name.into(),
                    cause,
                })
            }
        }
    }

    /// As [`Input::into_session`], where hardware trace is decoded. The session's header has the
    /// events that `itrace` asks for, behind the recording's own.
    pub fn into_session_decoding(self, itrace: &Itrace) -> Result<Session, OpenError> {
        let plan = trace::Plan::new(&self.reader, itrace);
        let mut session = self.into_session()?;
        if let Some(plan) = &plan {
            session.header = Arc::new(plan.extend(&session.header));
        }
        session.trace = plan;
        Ok(session)
    }

    pub fn into_session(self) -> Result<Session, OpenError> {
        let recorded = self.recorded();
        let symbolizer = Symbolizer::new(self.host, self.options, recorded)?;
        let header = self.reader.header().clone();
        let source = Box::new(self.reader);
        let mut session = Session::new(self.name, header, source, symbolizer);
        session.is_folded = self.is_folded;
        Ok(session)
    }

    /// What the header says of the recorded machine, and what the file itself adds to that.
    pub(crate) fn recorded(&self) -> Recorded {
        let file = self.reader.path();
        let mut recorded = recorded(self.reader.header());
        recorded.live = self.is_live;

        let kcore_dir = file.with_file_name("kcore_dir");
        if self.path.is_dir() && kcore_dir.is_dir() {
            recorded.kcore_dir = Some(kcore_dir);
        }

        // A pipe has no date, and cannot be read twice.
        let Some(metadata) = file.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return recorded;
        };
        let is_unpacked = self.name != file;
        if !is_unpacked {
            recorded.created = metadata.created().ok();
            recorded.written = metadata.modified().ok();
        }
        let path = self.path.clone();
        recorded.history = Some(ReadHistory(Arc::new(move || history::scan(&path))));
        if !self.is_live {
            let file = file.to_owned();
            recorded.entry_chains = Some(EntryChains(Arc::new(move || entry_chains::scan(&file))));
        }
        recorded
    }
}
