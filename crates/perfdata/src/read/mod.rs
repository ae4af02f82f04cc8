//! Opening a recording in any of its forms.

mod error;
mod folder;
mod framing;
pub(crate) mod header;
mod hop;
mod inflate;
pub(crate) mod input;
mod stream;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::Endian;
use base::decompress::Decompressed;
pub use error::{Damage, Error, Problem, Remarks};
use header::Draft;
pub use header::{Form, Header};
use input::{Identity, Input, PIPE_HEADER_SIZE};
use stream::{Bytes, Stream};

use crate::chunk::Pool;
use crate::{Chunk, ChunkSource, RecordKind, features};

/// How much is read ahead, at most, in search of records that describe the recording.
const MAX_PRELUDE: usize = 32 << 20;

pub struct Reader {
    path: PathBuf,
    header: Arc<Header>,
    read_ahead: VecDeque<Chunk>,
    stream: Stream,
    pool: Pool,
    /// The files `data.N` of a folder, and how many of them have been started.
    parts: Vec<PathBuf>,
    parts_started: usize,
    /// Of the header and of the files that are finished.
    remarks: Remarks,
    finished_bytes: u64,
    total_bytes: Option<u64>,
}

/// A pipe can be opened only once, so an archive in one is handed back.
pub enum Opened {
    Recording(Box<Reader>),
    Tar(Decompressed),
}

impl Opened {
    /// Opens a file, a FIFO, the folder of a threaded recording, or `-` for standard input.
    pub fn at(path: &Path) -> Result<Opened, Error> {
        let in_file = |path: &Path, error: io::Error| Error {
            path: path.into(),
            problem: error.into(),
        };
        if path == Path::new("-") {
            let name = Path::new("standard input");
            let input = io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map_err(|error| in_file(name, error))?;
            return Opened::from_file(input.into(), name);
        }
        let main = if path.is_dir() {
            folder::main_file(path)?
        } else {
            path.into()
        };
        let mut opened = Opened::from_file(
            File::open(&main).map_err(|error| in_file(&main, error))?,
            &main,
        )?;
        if let Opened::Recording(reader) = &mut opened
            && main.ends_with("data")
        {
            let is_split = reader.header.features.get(features::DIR_FORMAT).is_some();
            // A killed recorder has not written that it made a folder.
            if is_split || path.is_dir() && reader.remarks.damaged_places > 0 {
                reader.parts = folder::parts(&main, is_split, &mut reader.remarks)
                    .map_err(|error| in_file(path, error))?;
                let sizes = reader
                    .parts
                    .iter()
                    .filter_map(|part| part.metadata().ok())
                    .map(|metadata| metadata.len());
                reader.total_bytes = reader.total_bytes.map(|main| main + sizes.sum::<u64>());
            }
        }
        Ok(opened)
    }

    fn from_file(file: File, path: &Path) -> Result<Opened, Error> {
        let mut remarks = Remarks::default();
        let opened = input::identify(file, &mut remarks).and_then(|identity| match identity {
            Identity::Recording(input, endian) => Ok(Opened::Recording(
                Reader::start(input, endian, remarks, path)?.into(),
            )),
            Identity::Tar(stream) => Ok(Opened::Tar(stream)),
        });
        opened.map_err(|problem| Error {
            path: path.into(),
            problem,
        })
    }

    fn into_reader(self, path: &Path) -> Result<Reader, Error> {
        let (found, remedy) = ("is a tar archive", "unpack it first");
        match self {
            Opened::Recording(reader) => Ok(*reader),
            Opened::Tar(_) => Err(Error {
                path: path.into(),
                problem: Problem::Foreign { found, remedy },
            }),
        }
    }
}

impl Reader {
    /// As [`Opened::at`], where an archive is an error.
    pub fn open(path: &Path) -> Result<Reader, Error> {
        Opened::at(path)?.into_reader(path)
    }

    /// `file` stands at its start; `path` is only for messages.
    pub fn from_file(file: File, path: &Path) -> Result<Reader, Error> {
        Opened::from_file(file, path)?.into_reader(path)
    }

    /// For damage to what the recording came in.
    pub fn add_damage(&mut self, offset: u64, cause: String) {
        self.remarks.add_damage(offset, cause);
    }

    fn start(
        input: Input,
        endian: Endian,
        mut remarks: Remarks,
        path: &Path,
    ) -> Result<Reader, Problem> {
        let (mut draft, source, start) = match input {
            Input::Stream(stream) => (
                Draft::of_pipe(endian),
                Bytes::Stream(stream),
                PIPE_HEADER_SIZE,
            ),
            Input::Seekable {
                file,
                len,
                piped: true,
            } => (
                Draft::of_pipe(endian),
                Bytes::File { file, end: len },
                PIPE_HEADER_SIZE,
            ),
            Input::Seekable {
                file,
                len,
                piped: false,
            } => {
                let (draft, data) = Draft::of_file(&file, len, endian, &mut remarks)?;
                (
                    draft,
                    Bytes::File {
                        file,
                        end: data.end,
                    },
                    data.start,
                )
            }
        };
        let total_bytes = if let Bytes::File { end, .. } = source {
            Some(end)
        } else {
            None
        };
        let pool = Pool::default();
        let mut stream = Stream::new(source, start, endian, pool.clone());
        let read_ahead = read_prelude(&mut stream, &mut draft)?;
        let header = Arc::new(draft.finish()?);
        let (path, parts) = (path.into(), Vec::new());
        Ok(Reader {
            path,
            header,
            read_ahead,
            stream,
            pool,
            parts,
            parts_started: 0,
            remarks,
            finished_bytes: 0,
            total_bytes,
        })
    }

    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn current_part(&self) -> Option<&PathBuf> {
        self.parts.get(self.parts_started.checked_sub(1)?)
    }

    fn advance(&mut self) -> Result<Option<Chunk>, Problem> {
        loop {
            let chunk = self.stream.next_chunk()?;
            if chunk.is_some() || self.parts_started == self.parts.len() {
                return Ok(chunk);
            }
            self.remarks = self.remarks();
            self.finished_bytes += self.stream.offset;
            self.parts_started += 1;
            let file = base::file::open_stored(&self.parts[self.parts_started - 1])?;
            let source = Bytes::File {
                end: file.metadata()?.len(),
                file: Arc::new(file),
            };
            let hopper = self
                .stream
                .hopper
                .is_some()
                .then(|| hop::Hopper::new(self.header.clone()));
            self.stream = Stream::new(source, 0, self.header.endian, self.pool.clone());
            self.stream.hopper = hopper;
        }
    }
}

impl ChunkSource for Reader {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        match self.read_ahead.pop_front() {
            Some(chunk) => Ok(Some(chunk)),
            None => self.advance().map_err(|problem| Error {
                path: self.current_part().unwrap_or(&self.path).clone(),
                problem,
            }),
        }
    }

    fn allow_short_samples(&mut self) {
        self.stream.hopper = Some(hop::Hopper::new(self.header.clone()));
    }

    fn has_rounds(&self) -> bool {
        self.parts.is_empty()
    }

    fn is_live(&self) -> bool {
        self.stream.is_live()
    }

    fn progress(&self) -> (u64, Option<u64>) {
        (self.finished_bytes + self.stream.offset, self.total_bytes)
    }

    fn remarks(&self) -> Remarks {
        let (mut all, mut current) = (self.remarks.clone(), self.stream.remarks.clone());
        current.damage.iter_mut().for_each(|damage| {
            damage.file = self
                .current_part()
                .and_then(|part| part.file_name())
                .map(PathBuf::from)
        });
        all.merge(current);
        all
    }
}

/// Reads up to the first sample, for the records that stand in for a header. The chunks are handed on later.
fn read_prelude(stream: &mut Stream, draft: &mut Draft) -> Result<VecDeque<Chunk>, Problem> {
    let (mut chunks, mut held, mut started) = (VecDeque::new(), 0, false);
    while !started && held < MAX_PRELUDE {
        let Some(chunk) = stream.next_chunk()? else {
            break;
        };
        for (offset, record) in chunk.records() {
            started |= matches!(record.kind, RecordKind::SAMPLE | RecordKind::FINISHED_INIT);
            if draft.absorb(&record).is_none() {
                stream.remarks.add_damage(
                    chunk.offset + offset as u64,
                    "a record of the header is too short",
                );
            }
        }
        held += chunk.footprint() + size_of::<Chunk>();
        chunks.push_back(chunk);
    }
    if let Some(formats) = stream.tracing_data.take() {
        draft.features.set(features::TRACING_DATA, formats);
    }
    Ok(chunks)
}
