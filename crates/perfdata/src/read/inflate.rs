//! Records inside COMPRESSED records. perf writes one unbroken zstd stream, so a record can span
//! two of them.

use std::io;

use base::Endian;
use base::decompress::{Fault, with_zstd_kind};
use zstd::stream::raw::{Decoder, Operation};

use super::Remarks;
use super::framing::{Stop, ordinary_run};
use super::sample_size::SampleSizes;
use crate::chunk::Pool;
use crate::{Chunk, Cursor, Record, RecordKind};

const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Waits for the next compressed record.
    Drained,
    /// There is input left, or the decoder may still hold output.
    Decoding,
    /// After damage, nothing can be decoded until a new frame starts.
    Lost,
}

/// Is fed one compressed record, and then asked for chunks until it has no more.
pub(super) struct Inflater {
    decoder: Decoder<'static>,
    endian: Endian,
    state: State,
    /// The offset of the last compressed record, its data, and how much of that is decoded.
    offset: u64,
    input: Vec<u8>,
    consumed: usize,
    output: Vec<u8>,
    filled: usize,
}

impl Inflater {
    pub fn new(endian: Endian) -> io::Result<Inflater> {
        Ok(Inflater {
            decoder: Decoder::new()?,
            endian,
            state: State::Drained,
            offset: 0,
            input: Vec::new(),
            consumed: 0,
            output: vec![0; Pool::BUFFER_SIZE],
            filled: 0,
        })
    }

    pub fn feed(&mut self, record: &Record, offset: u64, remarks: &mut Remarks) {
        remarks.compressed_records += 1;
        self.offset = offset;

        let data = match record.kind {
            RecordKind::COMPRESSED2 => Cursor::new(record.payload(), self.endian).counted(),
            _ => Some(record.payload()),
        };
        let Some(data) = data else {
            return self.give_up(remarks, "it is shorter than it says");
        };
        if self.state != State::Lost || data.starts_with(&FRAME_MAGIC) {
            data.clone_into(&mut self.input);
            self.consumed = 0;
            self.state = State::Decoding;
        }
    }

    pub fn next_chunk(
        &mut self,
        sizes: Option<&SampleSizes>,
        remarks: &mut Remarks,
    ) -> Option<Chunk> {
        while self.state == State::Decoding {
            if let Err(error) = self.decode() {
                self.fail(error, remarks);
                return None;
            }

            let run = ordinary_run(&self.output[..self.filled], self.endian, false, sizes);
            let mut chunk = Chunk::new(self.output[..run.len].to_vec(), self.endian, self.offset);
            self.output.copy_within(run.len..self.filled, 0);
            self.filled -= run.len;
            if run.has_misfit
                && let Some(sizes) = sizes
            {
                chunk = sizes.sift(chunk, remarks);
            }

            if run.stop != Stop::NeedMore {
                self.give_up(remarks, "it holds something other than records");
            }
            if run.len > 0 {
                return Some(chunk);
            }
        }
        None
    }

    fn decode(&mut self) -> io::Result<()> {
        let input = &self.input[self.consumed..];
        let room = &mut self.output[self.filled..];
        let status = self.decoder.run_on_buffers(input, room)?;
        self.consumed += status.bytes_read;
        self.filled += status.bytes_written;
        if self.consumed == self.input.len() && self.filled < self.output.len() {
            self.state = State::Drained;
        }
        Ok(())
    }

    fn fail(&mut self, error: io::Error, remarks: &mut Remarks) {
        let error = with_zstd_kind(error);
        match Fault::of(&error) {
            fault @ Fault::Memory(_) => {
                remarks.add_fault(self.offset, &fault);
                self.drop_stream();
            }
            _ => self.give_up(remarks, &error.to_string()),
        }
    }

    fn give_up(&mut self, remarks: &mut Remarks, why: &str) {
        let cause = format!(
            "a compressed record cannot be read ({why}), nor can those that continue its stream"
        );
        remarks.add_damage(self.offset, cause);
        self.drop_stream();
    }

    fn drop_stream(&mut self) {
        _ = self.decoder.reinit();
        self.filled = 0;
        self.state = State::Lost;
    }

    pub fn finish(self, remarks: &mut Remarks) {
        // Records of unknown kinds may be left, which waited for what follows them.
        let left = &self.output[..self.filled];
        if ordinary_run(left, self.endian, true, None).len < left.len() {
            remarks.add_damage(self.offset, "the compressed data ends inside a record");
        }
    }
}
