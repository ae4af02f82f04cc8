//! Opening a recording in any of its forms.

mod error;
mod file_header;
mod folder;
mod framing;
mod header;
mod hop;
mod inflate;
mod input;
mod sample_size;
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
use hop::Hopper;
pub use input::is_recording;
use input::{Content, Input};
use sample_size::SampleSizes;
use stream::{Source, Stream};

use crate::chunk::Pool;
use crate::format::PIPE_HEADER_SIZE;
use crate::series::Member;
use crate::{Chunk, ChunkSource, RecordKind, features};

/// How much is read ahead, at most, in search of records that describe the recording.
const MAX_PRELUDE: usize = 32 << 20;

/// An open recording: its [`Header`], and its records as a [`ChunkSource`].
///
/// Damage does not end the reading. It is passed over, and listed in [`ChunkSource::remarks`].
pub struct Reader {
    path: PathBuf,
    header: Arc<Header>,
    /// What was read in search of the header, and is handed on first.
    read_ahead: VecDeque<Chunk>,
    stream: Stream,
    /// The files `data.N` of a folder, and how many of them have been started.
    parts: Vec<PathBuf>,
    parts_started: usize,
    /// Of the header and of the files that are finished.
    remarks: Remarks,
    finished_bytes: u64,
    total_bytes: Option<u64>,
}

/// A pipe can be opened only once, so what is no recording is handed back.
pub enum Opened {
    Recording(Box<Reader>),
    Tar(Decompressed),
    /// With the error for a caller that has no use for it either.
    Foreign(Decompressed, Error),
}

impl Opened {
    /// Opens a file, a FIFO, the folder of a threaded recording, or `-` for standard input.
    pub fn at(path: &Path) -> Result<Opened, Error> {
        if path == Path::new("-") {
            let name = Path::new("standard input");
            let input = io::stdin().as_fd().try_clone_to_owned();
            let input = input.map_err(|error| Error::new(name, error))?;
            return Opened::from_file(input.into(), name);
        }

        let main = if path.is_dir() {
            folder::main_file(path)?
        } else {
            path.into()
        };
        let file = File::open(&main).map_err(|error| Error::new(&main, error))?;
        let mut opened = Opened::from_file(file, &main)?;
        if let Opened::Recording(reader) = &mut opened
            && main.ends_with("data")
        {
            reader
                .find_parts(path.is_dir())
                .map_err(|error| Error::new(path, error))?;
        }
        if let Opened::Recording(reader) = &mut opened {
            reader.complete_header();
        }
        Ok(opened)
    }

    fn from_file(file: File, path: &Path) -> Result<Opened, Error> {
        Opened::identify(file, path).map_err(|problem| Error::new(path, problem))
    }

    fn identify(file: File, path: &Path) -> Result<Opened, Problem> {
        let mut remarks = Remarks::default();
        match input::identify(file, &mut remarks)? {
            Content::Tar(stream) => Ok(Opened::Tar(stream)),
            Content::Foreign(stream, problem) => {
                Ok(Opened::Foreign(stream, Error::new(path, problem)))
            }
            Content::Recording(input, endian) => {
                let reader = Reader::start(input, endian, remarks, path)?;
                Ok(Opened::Recording(Box::new(reader)))
            }
        }
    }

    fn into_reader(self, path: &Path) -> Result<Reader, Error> {
        match self {
            Opened::Recording(reader) => Ok(*reader),
            Opened::Foreign(_, error) => Err(error),
            Opened::Tar(_) => {
                let problem = Problem::Foreign {
                    found: "is a tar archive",
                    remedy: "unpack it first",
                };
                Err(Error::new(path, problem))
            }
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

    /// For what was passed over in the recording that this one was made of.
    pub fn add_remarks(&mut self, remarks: Remarks) {
        self.remarks.merge(remarks);
    }

    /// For a part of what the recording came in that is left out though it may be sound.
    pub fn add_limit(&mut self, offset: u64, cause: String) {
        self.remarks.add_limit(offset, cause);
    }

    fn start(
        input: Input,
        endian: Endian,
        mut remarks: Remarks,
        path: &Path,
    ) -> Result<Reader, Problem> {
        let mut draft = Draft::new(Form::Pipe, endian);
        let mut start = PIPE_HEADER_SIZE;
        let mut total_bytes = None;
        let source = match input {
            Input::Stream(stream) => Source::Pipe(stream),
            Input::Seekable { file, len, piped } => {
                let mut records = start..len;
                if !piped {
                    (draft, records) = file_header::read(&file, len, endian, &mut remarks)?;
                }
                start = records.start;
                total_bytes = Some(records.end);
                Source::File {
                    file,
                    end: records.end,
                }
            }
        };

        let mut stream = Stream::new(source, start, endian, Pool::default());
        let prelude = read_prelude(&mut stream, &mut draft)?;
        let header = Arc::new(draft.finish(&prelude, &mut remarks)?);

        // Only now can samples be held to their events.
        let sizes = SampleSizes::new(header.events.clone());
        let mut read_ahead = VecDeque::new();
        for chunk in prelude {
            read_ahead.push_back(sizes.sift(chunk, &mut stream.remarks));
        }
        stream.sizes = Some(Arc::new(sizes));

        Ok(Reader {
            path: path.into(),
            header,
            read_ahead,
            stream,
            parts: Vec::new(),
            parts_started: 0,
            remarks,
            finished_bytes: 0,
            total_bytes,
        })
    }

    /// A file that a continuous recording has not closed has its header in a file beside it.
    fn complete_header(&mut self) {
        if self.header.features.iter().next().is_none()
            && let Some(member @ Member { end: None, .. }) = Member::at(&self.path)
            && let Ok(file) = base::file::open_regular(&member.header_path())
            && let Ok(beside) = Reader::from_file(file, &self.path)
            && beside.header.events.len() == self.header.events.len()
        {
            let header = Arc::make_mut(&mut self.header);
            header.events = beside.header.events.clone();
            header.features = beside.header.features.clone();
        }
    }

    /// For the file `data`, which may be the main one of a folder.
    fn find_parts(&mut self, folder_was_named: bool) -> io::Result<()> {
        let is_split = self.header.features.get(features::DIR_FORMAT).is_some();
        // A killed recorder has not written that it made a folder.
        let may_be_split = folder_was_named && self.remarks.damaged_places > 0;
        if !is_split && !may_be_split {
            return Ok(());
        }
        self.parts = folder::parts(&self.path, is_split, &mut self.remarks)?;
        if let Some(total) = &mut self.total_bytes {
            for part in &self.parts {
                *total += part.metadata().map_or(0, |metadata| metadata.len());
            }
        }
        Ok(())
    }

    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    /// The records before the first sample, which have been read with the header.
    pub fn first_records(&self) -> impl Iterator<Item = crate::Record<'_>> {
        self.read_ahead
            .iter()
            .flat_map(|chunk| chunk.records().map(|(_, record)| record))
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
            self.start_next_part()?;
        }
    }

    fn start_next_part(&mut self) -> io::Result<()> {
        self.remarks = self.remarks();
        self.finished_bytes += self.stream.offset;
        self.parts_started += 1;

        let file = base::file::open_stored(&self.parts[self.parts_started - 1])?;
        self.stream = self.stream.successor(Source::File {
            end: file.metadata()?.len(),
            file: Arc::new(file),
        });
        Ok(())
    }
}

impl ChunkSource for Reader {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        if let Some(chunk) = self.read_ahead.pop_front() {
            return Ok(Some(chunk));
        }
        self.advance()
            .map_err(|problem| Error::new(self.current_part().unwrap_or(&self.path), problem))
    }

    fn allow_short_samples(&mut self) {
        self.stream.hopper = Some(Hopper::default());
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
        let mut current = self.stream.remarks.clone();
        let part = self.current_part().and_then(|part| part.file_name());
        for damage in &mut current.damage {
            damage.file = part.map(PathBuf::from);
        }
        let mut all = self.remarks.clone();
        all.merge(current);
        all
    }
}

/// Reads up to the first sample, for the records that stand in for a header.
fn read_prelude(stream: &mut Stream, draft: &mut Draft) -> Result<VecDeque<Chunk>, Problem> {
    let mut chunks = VecDeque::new();
    let mut held_bytes = 0;
    let mut has_ended = false;
    while !has_ended && held_bytes < MAX_PRELUDE {
        let Some(chunk) = stream.next_chunk()? else {
            break;
        };
        for (offset, record) in chunk.records() {
            has_ended |= matches!(record.kind, RecordKind::SAMPLE | RecordKind::STAT);
            // A pipe may stay silent from there on.
            has_ended |= record.kind == RecordKind::FINISHED_INIT && draft.form == Form::Pipe;
            if draft.absorb(&record).is_none() {
                let offset = chunk.offset + offset as u64;
                let cause = "a record of the header is too short";
                stream.remarks.add_damage(offset, cause);
            }
        }
        held_bytes += chunk.footprint() + size_of::<Chunk>();
        chunks.push_back(chunk);
    }
    if let Some(formats) = stream.tracing_data.take() {
        draft.features.set(features::TRACING_DATA, formats);
    }
    Ok(chunks)
}
