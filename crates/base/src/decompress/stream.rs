//! Reading through the compression that people put around a file which they pass on.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::{Decoder, Fault, Format};

const MAX_LAYERS: usize = 4;
/// A pipe may stay silent after its header, which has this size.
const SNIFFED: usize = 16;
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_AT: usize = 257;

/// What a stream holds under its compression, if it has any.
///
/// One that is cut off or damaged yields all that it can, then an error that
/// [`Fault::of`] explains.
pub struct Decompressed {
    /// How many times over it was compressed.
    pub layers: usize,
    /// Bytes that [`Decompressed::start`] has looked at.
    start: Cursor<Vec<u8>>,
    /// Met while the start was read, and returned after it.
    error: Option<io::Error>,
    rest: Box<dyn Read + Send>,
}

impl Decompressed {
    pub fn new(stream: impl Read + Send + 'static) -> io::Result<Decompressed> {
        let mut stream: Box<dyn Read + Send> = Box::new(stream);
        for layers in 0..=MAX_LAYERS {
            let mut layer = Decompressed {
                layers,
                start: Cursor::default(),
                error: None,
                rest: stream,
            };
            if layer.start(SNIFFED).is_empty() {
                return match layer.error.take() {
                    Some(error) => Err(error),
                    None => Ok(layer),
                };
            }
            let Some(format) = Format::of(layer.start(SNIFFED)) else {
                return Ok(layer);
            };

            let packed = BufReader::with_capacity(32 << 10, layer);
            stream = Box::new(Concatenated {
                format,
                current: Some(Decoder::new(format, packed)?),
            });
        }
        Err(io::Error::other(Fault::TooDeep))
    }

    /// The first `len` bytes, or all if there are fewer. Reading yields them again, so ask before.
    pub fn start(&mut self, len: usize) -> &[u8] {
        let start = self.start.get_mut();
        if self.error.is_none() {
            let missing = len.saturating_sub(start.len()) as u64;
            self.error = self.rest.by_ref().take(missing).read_to_end(start).err();
        }
        &start[..len.min(start.len())]
    }

    pub fn is_tar(&mut self) -> bool {
        starts_tar(self.start(TAR_MAGIC_AT + TAR_MAGIC.len()))
    }
}

pub fn starts_tar(bytes: &[u8]) -> bool {
    bytes
        .get(TAR_MAGIC_AT..)
        .is_some_and(|rest| rest.starts_with(TAR_MAGIC))
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.start.read(buffer)?;
        if len > 0 {
            return Ok(len);
        }
        match self.error.take() {
            Some(error) => Err(error),
            None => self.rest.read(buffer),
        }
    }
}

/// Streams of one format in a row. Zeros may follow each, as tapes and block devices leave them.
struct Concatenated {
    format: Format,
    /// `None` after the last.
    current: Option<Decoder<BufReader<Decompressed>>>,
}

impl Concatenated {
    fn start_next_stream(&mut self) -> io::Result<()> {
        let Some(finished) = self.current.take() else {
            return Ok(());
        };
        let mut packed = finished.into_inner();
        loop {
            let ahead = packed.fill_buf()?;
            if ahead.is_empty() {
                return Ok(());
            }
            let zeros = ahead.iter().take_while(|byte| **byte == 0).count();
            if zeros == 0 {
                self.current = Some(Decoder::new(self.format, packed)?);
                return Ok(());
            }
            packed.consume(zeros);
        }
    }
}

impl Read for Concatenated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.current {
            let len = decoder.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            self.start_next_stream()?;
        }
        Ok(0)
    }
}
