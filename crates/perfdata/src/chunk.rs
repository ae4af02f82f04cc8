//! Runs of whole records: the unit in which every source hands over its data.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use base::Endian;

use crate::{Error, Record, Records, Remarks};

/// Where the engine gets its records: a file, a pipe, or live ring buffers.
///
/// The engine calls it from any of its threads, but from one at a time. It may assume that every
/// chunk holds only whole records. It may not assume that they are in time order, nor that a
/// record's fields are sound.
pub trait ChunkSource: Send {
    /// The next records, in the order in which they were written. `None` at the end.
    fn next_chunk(&mut self) -> Result<Option<Chunk>, Error>;

    /// From now on a sample may come without what follows its fixed fields.
    fn allow_short_samples(&mut self) {}

    /// Whether a FINISHED_ROUND record speaks for all the data. It does not where that is spread
    /// over files.
    fn has_rounds(&self) -> bool {
        true
    }

    /// Whether the data is still being made, so that what is there should not wait for more.
    fn is_live(&self) -> bool {
        true
    }

    /// Bytes read so far, and in all where that is known.
    fn progress(&self) -> (u64, Option<u64>) {
        (0, None)
    }

    /// What was passed over so far.
    fn remarks(&self) -> Remarks {
        Remarks::default()
    }
}

/// Whole records that lay in a row.
pub struct Chunk {
    pub(crate) buffer: Vec<u8>,
    pub(crate) range: std::ops::Range<usize>,
    pub(crate) endian: Endian,
    /// The offset of the first record in the file, or of the compressed record that it came out of.
    pub offset: u64,
    /// Where these very bytes can be read again.
    pub(crate) file: Option<Arc<File>>,
    pub(crate) pool: Option<Pool>,
    /// Where its only record is an AUXTRACE: the hardware trace that follows that.
    pub trace: Option<Stored>,
}

impl Chunk {
    /// `records` holds whole records.
    pub fn new(records: Vec<u8>, endian: Endian, offset: u64) -> Chunk {
        Chunk {
            range: 0..records.len(),
            buffer: records,
            endian,
            offset,
            file: None,
            pool: None,
            trace: None,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    #[inline]
    pub fn records(&self) -> Records<'_> {
        Records::new(self.bytes(), self.endian)
    }

    /// The record at an offset that [`Chunk::records`] gave.
    #[inline]
    pub fn record_at(&self, offset: usize) -> Option<Record<'_>> {
        Record::first_of(self.bytes().get(offset..)?, self.endian)
    }

    /// The memory that it holds.
    pub fn footprint(&self) -> usize {
        self.buffer.len()
    }

    /// Frees the memory. Bytes that cannot be read again from their own file go to `spool`.
    pub fn park(self, spool: &mut Spool) -> io::Result<ParkedChunk> {
        let (file, at) = match &self.file {
            Some(file) => (file.clone(), self.offset),
            None => spool.append(self.bytes())?,
        };
        Ok(ParkedChunk {
            file,
            at,
            len: self.range.len(),
            endian: self.endian,
            offset: self.offset,
            pool: self.pool.clone(),
            trace: self.trace.clone(),
        })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.give_back(std::mem::take(&mut self.buffer));
        }
    }
}

/// A chunk that waits in a file, and takes no memory.
pub struct ParkedChunk {
    file: Arc<File>,
    at: u64,
    len: usize,
    endian: Endian,
    offset: u64,
    pool: Option<Pool>,
    trace: Option<Stored>,
}

impl ParkedChunk {
    pub fn load(self) -> io::Result<Chunk> {
        let mut buffer = match &self.pool {
            Some(pool) => pool.take(),
            None => vec![0; self.len],
        };
        self.file.read_exact_at(&mut buffer[..self.len], self.at)?;
        Ok(Chunk {
            buffer,
            range: 0..self.len,
            endian: self.endian,
            offset: self.offset,
            file: None,
            pool: self.pool,
            trace: self.trace,
        })
    }
}

/// Bytes that lie in a file, and take no memory.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) file: Arc<File>,
    pub(crate) range: std::ops::Range<u64>,
}

impl Stored {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// As much of `range`, which counts from its start, as it has.
    pub fn part(&self, range: std::ops::Range<u64>) -> Stored {
        let end = range.end.min(self.size());
        let start = range.start.min(end);
        Stored {
            file: self.file.clone(),
            range: self.range.start + start..self.range.start + end,
        }
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let start = bytes.len();
        let size = usize::try_from(self.size()).map_err(io::Error::other)?;
        bytes.try_reserve(size)?;
        bytes.resize(start + size, 0);
        self.file
            .read_exact_at(&mut bytes[start..], self.range.start)
    }
}

/// A nameless temporary file, made on first use.
#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
    len: u64,
}

impl Spool {
    /// What is stored while an earlier result is kept lies straight behind that.
    pub fn store(&mut self, bytes: &[u8]) -> io::Result<Stored> {
        let (file, at) = self.append(bytes)?;
        Ok(Stored {
            file,
            range: at..at + bytes.len() as u64,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<(Arc<File>, u64)> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        if Arc::strong_count(&file) == 2 {
            // Every parked chunk has been loaded, so the space is free again.
            self.len = 0;
        }
        let at = self.len;
        file.write_all_at(bytes, at)?;
        self.len += bytes.len() as u64;
        Ok((file, at))
    }
}

/// Buffers for reuse: fresh ones would cost a page fault for every 4 KiB of the recording.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    /// Small enough to stay in the processor's cache while it is scanned, and room for six of the
    /// largest records.
    pub(crate) const BUFFER_SIZE: usize = 384 << 10;

    pub(crate) fn take(&self) -> Vec<u8> {
        let reused = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        reused.unwrap_or_else(|| vec![0; Self::BUFFER_SIZE])
    }

    fn give_back(&self, buffer: Vec<u8>) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(buffer);
    }
}
