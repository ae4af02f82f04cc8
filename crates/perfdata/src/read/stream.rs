//! The records of one file or pipe, as chunks.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use base::Endian;
use base::decompress::Fault;
use base::text::counted;

use super::framing::{Stop, ordinary_run, resynchronize};
use super::hop::{self, Hopper};
use super::inflate::Inflater;
use super::sample_size::SampleSizes;
use super::{Problem, Remarks};
use crate::chunk::Pool;
use crate::record::{HEADER_SIZE, RecordHeader};
use crate::{Chunk, Record, RecordKind, Spool, Stored};

const MAX_TRACING_DATA: u64 = 1 << 28;

pub(super) enum Source {
    /// Its records reach up to `end`.
    File {
        file: Arc<File>,
        end: u64,
    },
    Pipe(Box<dyn Read + Send>),
}

pub(super) struct Stream {
    source: Source,
    endian: Endian,
    pool: Pool,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read but not yet handed on.
    unread: Range<usize>,
    /// Where in the source `unread` starts.
    pub offset: u64,
    at_end: bool,
    inflater: Option<Inflater>,
    /// `None` until the events are known.
    pub sizes: Option<Arc<SampleSizes>>,
    /// Present where large samples may be shortened.
    pub hopper: Option<Hopper>,
    /// While it hops: how much the next plain read takes.
    stride: usize,
    pub tracing_data: Option<Vec<u8>>,
    /// For the hardware trace in a pipe.
    spool: Spool,
    pub remarks: Remarks,
}

impl Stream {
    pub fn new(source: Source, offset: u64, endian: Endian, pool: Pool) -> Stream {
        Stream {
            source,
            endian,
            buffer: pool.take(),
            pool,
            unread: 0..0,
            offset,
            at_end: false,
            inflater: None,
            sizes: None,
            hopper: None,
            stride: hop::LARGE,
            tracing_data: None,
            spool: Spool::default(),
            remarks: Remarks::default(),
        }
    }

    /// A stream for the next file of the same recording.
    pub fn successor(&self, source: Source) -> Stream {
        let mut next = Stream::new(source, 0, self.endian, self.pool.clone());
        next.sizes = self.sizes.clone();
        if self.hopper.is_some() {
            next.hopper = Some(Hopper::default());
        }
        next
    }

    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Pipe(_))
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Problem> {
        loop {
            let sizes = self.sizes.as_deref();
            if let Some(inflater) = &mut self.inflater
                && let Some(chunk) = inflater.next_chunk(sizes, &mut self.remarks)
            {
                return Ok(Some(chunk));
            }

            let run = ordinary_run(self.unread_bytes(), self.endian, self.at_end, sizes);
            if run.len > 0 {
                let mut chunk = self.hand_over(run.len);
                if run.has_misfit
                    && let Some(sizes) = &self.sizes
                {
                    chunk = sizes.sift(chunk, &mut self.remarks);
                }
                return Ok(Some(chunk));
            }

            match run.stop {
                Stop::NeedMore if self.at_end => {
                    self.finish();
                    return Ok(None);
                }
                Stop::NeedMore => match self.hop() {
                    Some(chunk) => return Ok(Some(chunk)),
                    None => self.refill()?,
                },
                Stop::Compressed(header) => self.inflate(header)?,
                Stop::WithData(header) => return self.record_with_data(header).map(Some),
                Stop::Garbage(header) => self.skip_garbage(header)?,
            }
        }
    }

    fn unread_bytes(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    fn advance(&mut self, len: usize) {
        self.unread.start += len;
        self.offset += len as u64;
    }

    fn hop(&mut self) -> Option<Chunk> {
        let Source::File { file, end } = &self.source else {
            return None;
        };
        let hopper = self.hopper.as_mut()?;
        let sizes = self.sizes.as_ref()?;

        let start = self.offset;
        let shortened = hopper.hop(file, &mut self.offset, *end, self.endian, sizes);
        if shortened.is_empty() {
            return None;
        }
        self.unread = 0..0;
        self.stride = hop::LARGE;
        Some(Chunk::new(shortened, self.endian, start))
    }

    /// A long run takes its buffer along. A short one is copied, so that it holds no more memory
    /// than it needs.
    fn hand_over(&mut self, len: usize) -> Chunk {
        let range = self.unread.start..self.unread.start + len;
        let mut chunk = if len < Pool::BUFFER_SIZE / 2 {
            self.unread.start += len;
            Chunk::new(self.buffer[range].to_vec(), self.endian, self.offset)
        } else {
            let buffer = std::mem::replace(&mut self.buffer, self.pool.take());
            let rest = &buffer[range.end..self.unread.end];
            self.buffer[..rest.len()].copy_from_slice(rest);
            self.unread = 0..rest.len();
            Chunk {
                buffer,
                range,
                endian: self.endian,
                offset: self.offset,
                trace: None,
                file: None,
                pool: Some(self.pool.clone()),
            }
        };
        if let Source::File { file, .. } = &self.source {
            chunk.file = Some(file.clone());
        }
        self.offset += len as u64;
        chunk
    }

    fn refill(&mut self) -> Result<(), Problem> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();

        let next = self.offset + self.unread.len() as u64;
        match self.read_more(next) {
            Ok(count) => {
                self.unread.end += count;
                self.at_end = count == 0;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if self.is_live() => {
                self.remarks.add_fault(next, &Fault::of(&error));
                self.at_end = true;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Reads what lies at `offset` into the free end of the buffer.
    fn read_more(&mut self, offset: u64) -> io::Result<usize> {
        let room = &mut self.buffer[self.unread.end..];
        let (file, end) = match &mut self.source {
            Source::Pipe(pipe) => return pipe.read(room),
            Source::File { file, end } => (file, *end),
        };

        let mut len = end.saturating_sub(offset).min(room.len() as u64) as usize;
        if self.hopper.is_some() {
            // Between large samples there are mostly a few small records. More than that are read
            // ever faster.
            len = len.min(self.stride);
        }
        self.stride = self.stride.saturating_mul(2);

        match file.read_exact_at(&mut room[..len], offset) {
            Ok(()) => Ok(len),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(io::Error::other("the file shrank while it was read"))
            }
            Err(error) => Err(error),
        }
    }

    fn finish(&mut self) {
        if !self.unread.is_empty() {
            let left = counted(self.unread.len() as u64, "byte");
            let cause = format!("the last record is cut off after {left}");
            self.remarks.add_damage(self.offset, cause);
            self.advance(self.unread.len());
        }
        if let Some(inflater) = self.inflater.take() {
            inflater.finish(&mut self.remarks);
        }
    }

    fn inflate(&mut self, header: RecordHeader) -> Result<(), Problem> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => none.insert(Inflater::new(self.endian)?),
        };
        let bytes = &self.buffer[self.unread.start..][..header.size];
        let record = Record::new(header, bytes, self.endian);
        inflater.feed(&record, self.offset, &mut self.remarks);
        self.advance(header.size);
        Ok(())
    }

    /// Hands on the record alone, without the hardware trace or tracepoint formats that follow it.
    fn record_with_data(&mut self, header: RecordHeader) -> Result<Chunk, Problem> {
        let mut chunk = self.hand_over(header.size);
        let is_trace = header.kind == RecordKind::AUXTRACE;
        let width = if is_trace { 8 } else { 4 };
        let announced = self.endian.word_at(chunk.bytes(), HEADER_SIZE, width);
        let announced = announced.unwrap_or(0);

        let start = self.offset;
        if is_trace {
            chunk.trace = self.pass_trace(announced)?;
            self.remarks.hardware_trace_bytes += self.offset - start;
        } else if announced <= MAX_TRACING_DATA {
            let mut formats = Vec::new();
            if self.consume(announced, |bytes| formats.extend_from_slice(bytes))? == 0 {
                self.tracing_data = Some(formats);
            }
        } else if self.consume(announced, |_| {})? == 0 {
            let cause = "the tracepoint formats are over the limit of 256 MiB";
            self.remarks.add_limit(chunk.offset, cause);
        }

        let missing = announced - (self.offset - start);
        if missing > 0 {
            let cause =
                format!("{missing} of the {announced} bytes behind this record are missing");
            self.remarks.add_damage(chunk.offset, cause);
        }
        Ok(chunk)
    }

    /// Moves past `len` bytes of hardware trace, and says where they can be read later.
    fn pass_trace(&mut self, len: u64) -> Result<Option<Stored>, Problem> {
        if let Source::File { file, .. } = &self.source {
            let file = file.clone();
            let start = self.offset;
            self.consume(len, |_| {})?;
            return Ok(Some(Stored {
                file,
                range: start..self.offset,
            }));
        }

        let mut spool = std::mem::take(&mut self.spool);
        let mut whole: Option<Stored> = None;
        let mut failure = None;
        self.consume(len, |bytes| match (spool.store(bytes), &mut whole) {
            (Ok(part), Some(whole)) => whole.range.end = part.range.end,
            (Ok(part), None) => whole = Some(part),
            (Err(error), _) => failure = Some(error),
        })?;
        self.spool = spool;
        match failure {
            Some(error) => Err(Problem::Spool(error)),
            None => Ok(whole),
        }
    }

    /// Passes the next `len` bytes to `take`, and returns how many of them are missing.
    fn consume(&mut self, len: u64, mut take: impl FnMut(&[u8])) -> Result<u64, Problem> {
        let mut left = len;
        loop {
            let present = left.min(self.unread.len() as u64) as usize;
            take(&self.unread_bytes()[..present]);
            self.advance(present);
            left -= present as u64;
            if left == 0 || self.at_end {
                return Ok(left);
            }
            self.refill()?;
        }
    }

    fn skip_garbage(&mut self, header: RecordHeader) -> Result<(), Problem> {
        let start = self.offset;
        self.advance(1);
        loop {
            let search = resynchronize(self.unread_bytes(), self.endian, self.at_end);
            self.advance(search.garbage);
            if search.found || self.at_end {
                break;
            }
            self.refill()?;
        }

        let cause = format!(
            "no record has type {} and size {}, so {} bytes were skipped",
            header.kind.0,
            header.size,
            self.offset - start
        );
        self.remarks.add_damage(start, cause);
        Ok(())
    }
}
