//! Packing records into COMPRESSED records.

use std::io;

use base::Endian;

use crate::record::{self, HEADER_SIZE, MAX_SIZE};
use crate::{Features, RecordKind, Records, Sink, features};

/// The most that one frame unpacks to. perf sizes its buffer by this.
const FRAME_INPUT: usize = 256 << 10;

/// Each COMPRESSED record is one zstd frame of whole records, so that damage to one costs no other.
pub(super) struct Compressor {
    zstd: zstd::bulk::Compressor<'static>,
    level: i32,
    frame: Vec<u8>,
    /// How much input is likely to fit into a record, going by the last frames.
    input_limit: usize,
    pub unpacked: u64,
    pub packed: u64,
}

impl Compressor {
    pub fn new(level: i32) -> io::Result<Compressor> {
        let frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(FRAME_INPUT));
        Ok(Compressor {
            zstd: zstd::bulk::Compressor::new(level)?,
            level,
            frame,
            input_limit: FRAME_INPUT,
            unpacked: 0,
            packed: 0,
        })
    }

    pub fn pack(
        &mut self,
        mut records: &[u8],
        endian: Endian,
        output: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.unpacked += records.len() as u64;
        let start = output.len();
        while !records.is_empty() {
            let len = self.pack_some(records, endian, output)?;
            records = &records[len..];
        }
        self.packed += (output.len() - start) as u64;
        Ok(())
    }

    /// Appends one record to `output`, and returns how much of `records` it holds. That is nothing
    /// where the guess at what fits was too high; the next one is lower.
    fn pack_some(
        &mut self,
        records: &[u8],
        endian: Endian,
        output: &mut Vec<u8>,
    ) -> io::Result<usize> {
        const ROOM: usize = MAX_SIZE - HEADER_SIZE;
        let mut ends =
            Records::new(records, endian).map(|(offset, record)| offset + record.bytes.len());
        let Some(first_end) = ends.next() else {
            return Err(io::Error::other("only whole records can be compressed"));
        };
        let last_end = ends.take_while(|&end| end <= self.input_limit).last();
        let input = &records[..last_end.unwrap_or(first_end)];
        self.zstd.compress_to_buffer(input, &mut self.frame)?;

        // Aim the next frame at three quarters of the room.
        let aim = input.len() as u64 * (ROOM as u64 * 3 / 4) / self.frame.len() as u64;
        self.input_limit = aim.min(FRAME_INPUT as u64) as usize;

        if self.frame.len() <= ROOM {
            let sink = &mut Sink::new(output, endian);
            record::append(sink, RecordKind::COMPRESSED, 0, |sink| {
                sink.bytes(&self.frame);
            });
        } else if input.len() == first_end {
            // One record that grows when it is compressed stays as it is.
            output.extend_from_slice(input);
        } else {
            return Ok(0);
        }
        Ok(input.len())
    }

    pub fn describe(&self, features: &mut Features) {
        const ZSTD: u32 = 1;
        let ratio = (self.unpacked + self.packed / 2)
            .checked_div(self.packed)
            .unwrap_or(0) as u32;
        features.build(features::COMPRESSED, |sink| {
            sink.u32(0)
                .u32(ZSTD)
                .i32(self.level)
                .u32(ratio)
                .u32(2 * FRAME_INPUT as u32);
        });
    }
}
