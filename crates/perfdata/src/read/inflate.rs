//! Records inside COMPRESSED records. perf writes one unbroken zstd stream, so a record can span two of them.

use std::io;

use base::Endian;
use zstd::stream::raw::{Decoder, Operation};

use super::Remarks;
use super::framing::{Stop, ordinary_run};
use crate::chunk::Pool;
use crate::record::HEADER_SIZE;
use crate::{Chunk, Cursor, RecordKind};

const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub(super) struct Inflater {
    decoder: Decoder<'static>,
    endian: Endian,
    input: Vec<u8>,
    consumed: usize,
    /// The decoder may hold output even when it has taken all input.
    drained: bool,
    offset: u64,
    output: Vec<u8>,
    filled: usize,
    /// After damage, nothing can be decoded until a new frame starts.
    lost: bool,
}

impl Inflater {
    pub fn new(endian: Endian) -> io::Result<Inflater> {
        let (decoder, output) = (Decoder::new()?, vec![0; Pool::BUFFER_SIZE]);
        Ok(Inflater {
            decoder,
            endian,
            input: Vec::new(),
            consumed: 0,
            drained: true,
            offset: 0,
            output,
            filled: 0,
            lost: false,
        })
    }

    pub fn feed(&mut self, record: &[u8], offset: u64, remarks: &mut Remarks) {
        remarks.compressed_records += 1;
        self.offset = offset;
        let mut cursor = Cursor::new(&record[HEADER_SIZE..], self.endian);
        let is_padded = self.endian.u32_at(record, 0) == Some(RecordKind::COMPRESSED2.0);
        match if is_padded {
            cursor.u64().and_then(|len| cursor.bytes(len))
        } else {
            Some(cursor.rest)
        } {
            None => self.give_up(remarks, "it is shorter than it says"),
            Some(data) if self.lost && !data.starts_with(&FRAME_MAGIC) => {}
            Some(data) => {
                data.clone_into(&mut self.input);
                (self.consumed, self.drained, self.lost) = (0, false, false);
            }
        }
    }

    pub fn next_chunk(&mut self, remarks: &mut Remarks) -> Option<Chunk> {
        while !self.drained {
            let status = match self.decoder.run_on_buffers(
                &self.input[self.consumed..],
                &mut self.output[self.filled..],
            ) {
                Ok(status) => status,
                Err(error) => {
                    self.give_up(remarks, &error.to_string());
                    break;
                }
            };
            self.consumed += status.bytes_read;
            self.filled += status.bytes_written;
            self.drained = self.consumed == self.input.len() && self.filled < self.output.len();
            let (len, stop) = ordinary_run(&self.output[..self.filled], self.endian, false);
            let records = self.output[..len].to_vec();
            self.output.copy_within(len..self.filled, 0);
            self.filled -= len;
            if stop != Stop::NeedMore {
                self.give_up(remarks, "it holds something other than records");
            }
            if len > 0 {
                return Some(Chunk::new(records, self.endian, self.offset));
            }
        }
        None
    }

    fn give_up(&mut self, remarks: &mut Remarks, why: &str) {
        let cause = format!(
            "a compressed record cannot be read ({why}), nor can those that continue its stream"
        );
        remarks.add_damage(self.offset, cause);
        _ = self.decoder.reinit();
        (self.filled, self.drained, self.lost) = (0, true, true);
    }

    pub fn finish(self, remarks: &mut Remarks) {
        if self.filled > 0 {
            remarks.add_damage(self.offset, "the compressed data ends inside a record");
        }
    }
}
