//! The records of one file or pipe, as chunks.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use base::Endian;
use base::text::counted;

use super::framing::{Stop, ordinary_run, resynchronize};
use super::hop::{self, Hopper};
use super::inflate::Inflater;
use super::{Problem, Remarks};
use crate::chunk::Pool;
use crate::record::HEADER_SIZE;
use crate::{Chunk, RecordKind};

const MAX_TRACING_DATA: u64 = 1 << 28;

pub(super) enum Bytes {
    File { file: Arc<File>, end: u64 },
    Stream(Box<dyn Read + Send>),
}

pub(super) struct Stream {
    source: Bytes,
    endian: Endian,
    pool: Pool,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read but not yet handed on, and the offset of its start.
    unread: Range<usize>,
    pub offset: u64,
    at_end: bool,
    inflater: Option<Inflater>,
    pub hopper: Option<Hopper>,
    /// While it hops: how much the next plain read takes.
    stride: usize,
    pub tracing_data: Option<Vec<u8>>,
    pub remarks: Remarks,
}

impl Stream {
    pub fn new(source: Bytes, offset: u64, endian: Endian, pool: Pool) -> Stream {
        let (buffer, remarks) = (pool.take(), Remarks::default());
        Stream {
            source,
            endian,
            pool,
            buffer,
            unread: 0..0,
            offset,
            at_end: false,
            inflater: None,
            hopper: None,
            stride: hop::LARGE,
            tracing_data: None,
            remarks,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.source, Bytes::Stream(_))
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Problem> {
        loop {
            if let Some(chunk) = self
                .inflater
                .as_mut()
                .and_then(|inflater| inflater.next_chunk(&mut self.remarks))
            {
                return Ok(Some(chunk));
            }
            let (len, stop) =
                ordinary_run(&self.buffer[self.unread.clone()], self.endian, self.at_end);
            if len > 0 {
                return Ok(Some(self.hand_over(len)));
            }
            match stop {
                Stop::NeedMore if self.at_end => {
                    self.finish();
                    return Ok(None);
                }
                Stop::NeedMore => match self.hop() {
                    Some(chunk) => return Ok(Some(chunk)),
                    None => self.refill()?,
                },
                Stop::Special(RecordKind::COMPRESSED | RecordKind::COMPRESSED2, size) => {
                    self.inflate(size)?
                }
                Stop::Special(kind, size) => return self.record_with_data(kind, size).map(Some),
                Stop::Garbage(kind, size) => self.skip_garbage(kind, size)?,
            }
        }
    }

    fn hop(&mut self) -> Option<Chunk> {
        let Bytes::File { file, end } = &self.source else {
            return None;
        };
        let start = self.offset;
        let shortened = self.hopper.as_mut()?.hop(file, &mut self.offset, *end);
        (self.offset > start).then(|| {
            (self.unread, self.stride) = (0..0, hop::LARGE);
            Chunk::new(shortened, self.endian, start)
        })
    }

    fn advance(&mut self, len: usize) {
        self.unread.start += len;
        self.offset += len as u64;
    }

    /// A long run takes its buffer along; a short one is copied, so that it holds no more memory than it needs.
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
                file: None,
                pool: Some(self.pool.clone()),
            }
        };
        if let Bytes::File { file, .. } = &self.source {
            chunk.file = Some(file.clone());
        }
        self.offset += len as u64;
        chunk
    }

    fn refill(&mut self) -> Result<(), Problem> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let next = self.offset + self.unread.len() as u64;
        let room = &mut self.buffer[self.unread.end..];
        let result = match &mut self.source {
            Bytes::File { file, end } => {
                // Between large samples there are mostly a few small records. More than that are read ever faster.
                let most = if self.hopper.is_some() {
                    room.len().min(self.stride)
                } else {
                    room.len()
                };
                self.stride = self.stride.saturating_mul(2);
                let len = end.saturating_sub(next).min(most as u64) as usize;
                file.read_exact_at(&mut room[..len], next)
                    .map(|()| len)
                    .map_err(|error| match error.kind() {
                        io::ErrorKind::UnexpectedEof => {
                            io::Error::other("the file shrank while it was read")
                        }
                        _ => error,
                    })
            }
            Bytes::Stream(stream) => stream.read(room),
        };
        match result {
            Ok(count) => {
                self.unread.end += count;
                self.at_end = count == 0;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if self.is_live() => {
                self.remarks
                    .add_damage(next, base::decompress::Fault::of(&error).to_string());
                self.at_end = true;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn finish(&mut self) {
        if !self.unread.is_empty() {
            self.remarks.add_damage(
                self.offset,
                format!(
                    "the last record is cut off after {}",
                    counted(self.unread.len() as u64, "byte")
                ),
            );
            self.advance(self.unread.len());
        }
        if let Some(inflater) = self.inflater.take() {
            inflater.finish(&mut self.remarks);
        }
    }

    fn inflate(&mut self, size: usize) -> Result<(), Problem> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => none.insert(Inflater::new(self.endian)?),
        };
        inflater.feed(
            &self.buffer[self.unread.start..][..size],
            self.offset,
            &mut self.remarks,
        );
        self.advance(size);
        Ok(())
    }

    /// Hands on the record alone. The hardware trace or tracepoint formats behind it are not counted in its size.
    fn record_with_data(&mut self, kind: RecordKind, size: usize) -> Result<Chunk, Problem> {
        let chunk = self.hand_over(size);
        let is_trace = kind == RecordKind::AUXTRACE;
        let announced = self
            .endian
            .word_at(chunk.bytes(), HEADER_SIZE, if is_trace { 8 } else { 4 })
            .unwrap_or(0);
        let mut kept = (!is_trace && announced <= MAX_TRACING_DATA).then(Vec::new);
        let mut left = announced;
        loop {
            let len = left.min(self.unread.len() as u64) as usize;
            kept.iter_mut()
                .for_each(|kept| kept.extend_from_slice(&self.buffer[self.unread.start..][..len]));
            self.advance(len);
            left -= len as u64;
            if left == 0 || self.at_end {
                break;
            }
            self.refill()?;
        }
        if left > 0 {
            self.remarks.add_damage(
                chunk.offset,
                format!("{left} of the {announced} bytes behind this record are missing"),
            );
        } else if is_trace {
            self.remarks.hardware_trace_bytes += announced;
        } else if kept.is_none() {
            self.remarks.add_damage(
                chunk.offset,
                "the tracepoint formats are over the limit of 256 MiB",
            );
        } else {
            self.tracing_data = kept;
        }
        Ok(chunk)
    }

    fn skip_garbage(&mut self, kind: RecordKind, size: usize) -> Result<(), Problem> {
        let start = self.offset;
        self.advance(1);
        loop {
            let found = resynchronize(&self.buffer[self.unread.clone()], self.endian, self.at_end);
            self.advance(found.unwrap_or_else(|passed| passed));
            if found.is_ok() || self.at_end {
                break;
            }
            self.refill()?;
        }
        let cause = format!(
            "no record has type {} and size {size}, so {} bytes were skipped",
            kind.0,
            self.offset - start
        );
        self.remarks.add_damage(start, cause);
        Ok(())
    }
}
