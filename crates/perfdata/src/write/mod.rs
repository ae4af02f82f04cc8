//! Writing a recording that perf and other tools can read.

mod compress;
mod header;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use base::Endian;
use compress::Compressor;

use crate::{Event, Features, RecordKind, Sink, features, record};

/// Records gather up to this size before they are written; a longer run is written without a copy.
const BATCH: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Zstd {
        level: i32,
    },
}

enum Output {
    File { file: File, data_offset: u64 },
    Pipe(Box<dyn Write + Send>),
}

/// What was copied out of one ring for hardware trace at one time.
#[derive(Clone, Copy, Debug)]
pub struct TracePiece<'a> {
    pub bytes: &'a [u8],
    /// In all that was ever written to the ring.
    pub offset: u64,
    /// The trace's own clock at about that time.
    pub reference: u64,
    /// The rings are numbered from 0.
    pub ring: u32,
    /// -1 where the ring is not tied to one.
    pub tid: i32,
    pub cpu: i32,
}

/// Writes one recording. Records are buffered, so nothing is safe before [`Writer::flush`].
pub struct Writer {
    output: Output,
    endian: Endian,
    events: Vec<Event>,
    compressor: Option<Compressor>,
    /// Records that are yet to be compressed.
    unpacked: Vec<u8>,
    /// Bytes that are ready for the output.
    ready: Vec<u8>,
    data_size: u64,
    /// Where in the records each AUXTRACE starts.
    trace_offsets: Vec<u64>,
}

impl Writer {
    /// Starts the file form in an empty file. Until [`Writer::finish`], readers see a recording
    /// that was cut off.
    pub fn to_file(
        file: File,
        endian: Endian,
        events: Vec<Event>,
        compression: Compression,
    ) -> io::Result<Writer> {
        let start = header::file_start(&events, 0, &Features::new(endian));
        file.write_all_at(&start, 0)?;
        Writer::new(
            Output::File {
                file,
                data_offset: start.len() as u64,
            },
            endian,
            events,
            compression,
        )
    }

    /// Starts the pipe form, which has its features in front. ferf's own section is left out.
    pub fn to_pipe(
        pipe: Box<dyn Write + Send>,
        events: Vec<Event>,
        features: &Features,
        compression: Compression,
    ) -> io::Result<Writer> {
        let mut writer = Writer::new(Output::Pipe(pipe), features.endian(), events, compression)?;
        writer.ready = header::pipe_start(&writer.events, &writer.completed(features))?;
        writer.flush()?;
        Ok(writer)
    }

    fn new(
        output: Output,
        endian: Endian,
        events: Vec<Event>,
        compression: Compression,
    ) -> io::Result<Writer> {
        let compressor = match compression {
            Compression::None => None,
            Compression::Zstd { level } => Some(Compressor::new(level)?),
        };
        Ok(Writer {
            output,
            endian,
            events,
            compressor,
            unpacked: Vec::new(),
            ready: Vec::new(),
            data_size: 0,
            trace_offsets: Vec::new(),
        })
    }

    /// Takes records. One may be split over two calls, as where a ring buffer wraps, but not over
    /// any other method.
    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        if self.compressor.is_some() {
            self.unpacked.extend_from_slice(records);
            if self.unpacked.len() >= 8 * BATCH {
                let whole = record::Records::new(&self.unpacked, self.endian).last();
                self.pack(whole.map_or(0, |(offset, record)| offset + record.bytes.len()))?;
            }
        } else if records.len() >= BATCH {
            self.send_ready()?;
            self.send(records)?;
        } else {
            self.ready.extend_from_slice(records);
        }
        if self.ready.len() >= BATCH {
            self.send_ready()?;
        }
        Ok(())
    }

    /// Takes whole records that are never compressed, because readers look for them before they
    /// decompress.
    pub fn write_plain(&mut self, records: &[u8]) -> io::Result<()> {
        self.pack(self.unpacked.len())?;
        self.ready.extend_from_slice(records);
        Ok(())
    }

    /// Takes a piece of hardware trace. It is never compressed, since readers seek to it.
    pub fn write_trace(&mut self, piece: &TracePiece) -> io::Result<()> {
        self.pack(self.unpacked.len())?;
        self.trace_offsets
            .push(self.data_size + self.ready.len() as u64);
        let size = piece.bytes.len().next_multiple_of(8);
        let sink = &mut Sink::new(&mut self.ready, self.endian);
        record::append(sink, RecordKind::AUXTRACE, 0, |sink| {
            sink.words([size as u64, piece.offset, piece.reference]);
            sink.u32(piece.ring).i32(piece.tid).i32(piece.cpu).u32(0);
        });
        self.send_ready()?;
        self.send(piece.bytes)?;
        self.ready.resize(size - piece.bytes.len(), 0);
        Ok(())
    }

    /// Marks that every ring buffer has been read once more, and flushes.
    pub fn finish_round(&mut self) -> io::Result<()> {
        self.pack(self.unpacked.len())?;
        record::append(
            &mut Sink::new(&mut self.ready, self.endian),
            RecordKind::FINISHED_ROUND,
            0,
            |_| (),
        );
        self.flush()
    }

    /// Hands everything to the kernel, so that it survives the death of this process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.pack(self.unpacked.len())?;
        self.send_ready()?;
        if let Output::Pipe(pipe) = &mut self.output {
            pipe.flush()?;
        }
        Ok(())
    }

    /// Completes a file with its features; a pipe is only flushed. A later call replaces them.
    pub fn finish(&mut self, features: &Features) -> io::Result<()> {
        self.flush()?;
        let Output::File { file, data_offset } = &self.output else {
            return Ok(());
        };
        let features = self.completed(features);
        let data_end = data_offset + self.data_size;
        let end = header::file_end(data_end, &features);
        if let Err(error) = file.write_all_at(&end, data_end) {
            // Half a section would be taken for damaged records.
            if file.set_len(data_end).is_ok() {
                _ = file.write_all_at(&header::file_start(&self.events, 0, &features), 0);
            }
            return Err(error);
        }
        if file.metadata()?.is_file() {
            file.set_len(data_end + end.len() as u64)?;
        }
        file.write_all_at(
            &header::file_start(&self.events, self.data_size, &features),
            0,
        )
    }

    /// The bytes of records written so far.
    pub fn data_size(&self) -> u64 {
        self.data_size
    }

    /// The bytes that went into compression and that came out.
    pub fn compressed_sizes(&self) -> Option<(u64, u64)> {
        self.compressor
            .as_ref()
            .map(|compressor| (compressor.unpacked, compressor.packed))
    }

    fn completed(&self, features: &Features) -> Features {
        let mut features = features.clone();
        header::describe_events(&self.events, &mut features);
        features.remove(features::DIR_FORMAT);
        features.remove(features::COMPRESSED);
        if let Output::File { data_offset, .. } = self.output
            && !self.trace_offsets.is_empty()
        {
            const RECORD_SIZE: u64 = 48;
            features.build(features::AUXTRACE, |sink| {
                sink.u64(self.trace_offsets.len() as u64);
                for offset in &self.trace_offsets {
                    sink.words([data_offset + offset, RECORD_SIZE]);
                }
            });
        }
        if let Some(compressor) = &self.compressor {
            compressor.describe(&mut features);
        }
        features
    }

    fn pack(&mut self, len: usize) -> io::Result<()> {
        if let Some(compressor) = &mut self.compressor {
            compressor.pack(&self.unpacked[..len], self.endian, &mut self.ready)?;
            self.unpacked.drain(..len);
        }
        Ok(())
    }

    fn send_ready(&mut self) -> io::Result<()> {
        let ready = std::mem::take(&mut self.ready);
        let result = self.send(&ready);
        self.ready = ready;
        self.ready.clear();
        result
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.output {
            Output::File { file, data_offset } => {
                file.write_all_at(bytes, *data_offset + self.data_size)?
            }
            Output::Pipe(pipe) => pipe.write_all(bytes)?,
        }
        self.data_size += bytes.len() as u64;
        Ok(())
    }
}
