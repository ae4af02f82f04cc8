//! One decoder for each format, all with the same behaviour at the end of their input.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use lz4_flex::frame::FrameDecoder;
use lzma_rust2::{Action, Status, XzStream};
use zstd::zstd_safe::{get_error_name, zstd_sys::ZSTD_ErrorCode};

use super::Format;

/// A stream says how much memory it needs, up to 4 GiB. That of `xz -9` needs 65 MiB.
const MAX_XZ_KIB: u32 = 256 << 10;
const LZ4_LEGACY_BLOCK: usize = 8 << 20;

/// Reads one stream, and leaves what follows it in the input.
///
/// A stream that is cut off yields all that it can, then `UnexpectedEof`. One that needs too much
/// memory gives `OutOfMemory`.
pub(super) enum Decoder<R: BufRead> {
    Gzip(Box<GzDecoder<R>>),
    Zlib(Box<ZlibDecoder<R>>),
    Xz(Xz<R>),
    Zstd(zstd::Decoder<'static, R>),
    Bzip2(BzDecoder<R>),
    Lz4Frame(Box<FrameDecoder<EndWatcher<R>>>),
    Lz4Legacy(Lz4Legacy<R>),
}

impl<R: BufRead> Decoder<R> {
    pub fn new(format: Format, packed: R) -> io::Result<Decoder<R>> {
        Ok(match format {
            Format::Gzip => Decoder::Gzip(GzDecoder::new(packed).into()),
            Format::Zlib => Decoder::Zlib(ZlibDecoder::new(packed).into()),
            Format::Xz => Decoder::Xz(Xz {
                packed,
                decoder: XzStream::new_mem_limit(false, MAX_XZ_KIB).into(),
                error: None,
                ended: false,
            }),
            Format::Zstd => Decoder::Zstd(zstd::Decoder::with_buffer(packed)?.single_frame()),
            Format::Bzip2 => Decoder::Bzip2(BzDecoder::new(packed)),
            Format::Lz4Frame => {
                let watcher = EndWatcher {
                    packed,
                    ended: false,
                };
                Decoder::Lz4Frame(FrameDecoder::new(watcher).into())
            }
            Format::Lz4Legacy => Decoder::Lz4Legacy(Lz4Legacy::new(packed)?),
        })
    }

    pub fn into_inner(self) -> R {
        match self {
            Decoder::Gzip(decoder) => decoder.into_inner(),
            Decoder::Zlib(decoder) => decoder.into_inner(),
            Decoder::Xz(decoder) => decoder.packed,
            Decoder::Zstd(decoder) => decoder.finish(),
            Decoder::Bzip2(decoder) => decoder.into_inner(),
            Decoder::Lz4Frame(decoder) => decoder.into_inner().packed,
            Decoder::Lz4Legacy(decoder) => decoder.packed,
        }
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Decoder::Gzip(decoder) => decoder.read(buffer),
            Decoder::Zlib(decoder) => decoder.read(buffer),
            Decoder::Xz(decoder) => decoder.read(buffer),
            Decoder::Zstd(decoder) => decoder.read(buffer).map_err(with_zstd_kind),
            Decoder::Bzip2(decoder) => decoder.read(buffer),
            Decoder::Lz4Frame(decoder) => match decoder.read(buffer)? {
                0 if decoder.get_ref().ended => Err(io::ErrorKind::UnexpectedEof.into()),
                len => Ok(len),
            },
            Decoder::Lz4Legacy(decoder) => decoder.read(buffer),
        }
    }
}

/// Gives an error of the `zstd` crate the kind `OutOfMemory` where that is its cause. The crate
/// keeps only the name of the library's error code.
pub fn with_zstd_kind(error: io::Error) -> io::Error {
    let name = error.to_string();
    for code in [
        ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge,
        ZSTD_ErrorCode::ZSTD_error_memory_allocation,
    ] {
        if name == get_error_name((code as usize).wrapping_neg()) {
            return io::Error::new(io::ErrorKind::OutOfMemory, name);
        }
    }
    error
}

/// Notes whether the input ran out: `lz4_flex` takes a cut between two blocks for the end mark.
pub(super) struct EndWatcher<R> {
    packed: R,
    ended: bool,
}

impl<R: Read> Read for EndWatcher<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.packed.read(buffer)?;
        self.ended |= len == 0 && !buffer.is_empty();
        Ok(len)
    }
}

/// The crate's own reader gives up the whole of a chunk that is cut off, which is up to 2 MiB.
pub(super) struct Xz<R> {
    packed: R,
    decoder: Box<XzStream>,
    /// Returned after the bytes that came with it.
    error: Option<io::Error>,
    ended: bool,
}

impl<R: BufRead> Xz<R> {
    /// Damage costs all that came out of the same step, so steps are small.
    const STEP: usize = 256;

    /// Decodes a little more, and returns how many bytes came out.
    fn step(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = self.packed.fill_buf()?;
        let has_input = !packed.is_empty();
        let packed = &packed[..packed.len().min(Self::STEP)];

        let before = self.decoder.total_out();
        let mut outcome = self.decoder.process(packed, buffer, Action::Run);
        if !has_input && matches!(&outcome, Ok(step) if step.bytes_produced == 0) {
            outcome = self.decoder.process(&[], buffer, Action::Finish);
        }
        let produced = (self.decoder.total_out() - before) as usize;

        match outcome {
            Ok(step) if step.status == Status::StreamEnd => {
                self.packed.consume(step.bytes_consumed);
                self.ended = true;
            }
            Ok(step) if has_input || produced > 0 => self.packed.consume(step.bytes_consumed),
            Err(error) if has_input => self.error = Some(error),
            _ => self.error = Some(io::ErrorKind::UnexpectedEof.into()),
        }
        Ok(produced)
    }
}

impl<R: BufRead> Read for Xz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && !self.ended {
            if let Some(error) = self.error.take() {
                return Err(error);
            }
            let produced = self.step(buffer)?;
            if produced > 0 {
                return Ok(produced);
            }
        }
        Ok(0)
    }
}

/// Blocks after their packed size. The format has no end mark: a block that is not full is the
/// last.
pub(super) struct Lz4Legacy<R> {
    packed: R,
    block: io::Cursor<Vec<u8>>,
    is_first: bool,
}

impl<R: Read> Lz4Legacy<R> {
    fn new(mut packed: R) -> io::Result<Lz4Legacy<R>> {
        let mut magic = [0; 4];
        packed.read_exact(&mut magic)?;
        Ok(Lz4Legacy {
            packed,
            block: io::Cursor::default(),
            is_first: true,
        })
    }

    fn read_up_to(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&mut self.packed)
            .take(len as u64)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// `None` at the end of the stream.
    fn next_packed_block(&mut self) -> io::Result<Option<Vec<u8>>> {
        let largest = lz4_flex::block::get_maximum_output_size(LZ4_LEGACY_BLOCK);
        let size = crate::Endian::Little.u32_at(&self.read_up_to(4)?, 0);
        let size = match size {
            Some(size) if size as usize <= largest => size as usize,
            // After a full block, the kernel's build may have put the unpacked size.
            _ if !self.is_first => return Ok(None),
            Some(_) => return Err(io::Error::other("a block is too large")),
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
        };

        let block = self.read_up_to(size)?;
        if block.len() < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Some(block))
    }

    fn refill(&mut self) -> io::Result<()> {
        let packed = self.next_packed_block()?;
        self.is_first = false;
        self.block.set_position(0);

        let block = self.block.get_mut();
        let mut len = 0;
        if let Some(packed) = packed {
            block.resize(LZ4_LEGACY_BLOCK, 0);
            len = lz4_flex::block::decompress_into(&packed, block).map_err(io::Error::other)?;
        }
        block.truncate(len);
        Ok(())
    }
}

impl<R: Read> Read for Lz4Legacy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_first || self.block.position() == LZ4_LEGACY_BLOCK as u64 {
            self.refill()?;
        }
        self.block.read(buffer)
    }
}
