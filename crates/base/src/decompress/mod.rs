//! Decompression of gzip, xz, zstd, bzip2, lz4 and zlib. Formats are told by content.
//!
//! [`Decompressed`] is for input of any size that is read once, such as a recording or an archive.
//! [`unpack_file`] and [`Format::unpack`] are for what is needed whole, such as a kernel, a symbol
//! list or a debug section. All three use the same decoders.

mod decoder;
mod error;
mod stream;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};

use crate::file::Bytes;
use decoder::Decoder;
pub use decoder::with_zstd_kind;
pub use error::{Error, Fault};
pub use stream::{Decompressed, starts_tar};

/// More than any kernel or module unpacks to, debug information included.
pub const MAX_UNPACKED: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
    Lz4Frame,
    /// What `lz4 -l` writes, and the kernel's build uses.
    Lz4Legacy,
    /// Only inside ELF sections; it has no magic number to speak of.
    Zlib,
}

impl Format {
    pub const MAGICS: [(Format, &'static [u8]); 6] = [
        (Format::Gzip, b"\x1f\x8b\x08"),
        (Format::Xz, b"\xfd7zXZ\0"),
        (Format::Zstd, b"\x28\xb5\x2f\xfd"),
        (Format::Bzip2, b"BZh"),
        (Format::Lz4Frame, b"\x04\x22\x4d\x18"),
        (Format::Lz4Legacy, b"\x02\x21\x4c\x18"),
    ];

    /// The format of the stream that `bytes` start with.
    pub fn of(bytes: &[u8]) -> Option<Format> {
        // pzstd starts with a frame that is to be skipped.
        if let [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] = bytes {
            return Some(Format::Zstd);
        }
        Self::MAGICS
            .iter()
            .find(|(_, magic)| bytes.starts_with(magic))
            .map(|(format, _)| *format)
    }

    pub fn name(self) -> &'static str {
        match self {
            Format::Gzip => "gzip",
            Format::Xz => "xz",
            Format::Zstd => "zstd",
            Format::Bzip2 => "bzip2",
            Format::Lz4Frame | Format::Lz4Legacy => "lz4",
            Format::Zlib => "zlib",
        }
    }

    /// Unpacks the one stream at the start of `packed` to at most `limit` bytes, and ignores what
    /// follows it.
    pub fn unpack(self, packed: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
        let mut unpacked = Vec::new();
        self.append(packed, limit, &mut unpacked)?;
        Ok(unpacked)
    }

    /// As [`Format::unpack`], in memory that does not depend on the size.
    pub fn unpack_into(self, packed: &Bytes, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        const PIECE: usize = 128 << 10;
        const RELEASE_EVERY: usize = 8 << 20;
        let mut decoder = Decoder::new(self, &packed[..])?;
        let mut piece = Vec::new();
        let mut size = 0;
        while let len @ 1.. = decoder
            .by_ref()
            .take(PIECE as u64)
            .read_to_end(&mut piece)?
        {
            size += len;
            if size > limit {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            out.write_all(&piece)?;
            piece.clear();
            if size % RELEASE_EVERY == 0 {
                packed.release(0..packed.len());
            }
        }
        packed.release(0..packed.len());
        Ok(())
    }

    /// Appends one stream to `unpacked`, and returns what follows it in `packed`.
    fn append<'a>(
        self,
        packed: &'a [u8],
        limit: usize,
        unpacked: &mut Vec<u8>,
    ) -> Result<&'a [u8], Error> {
        let room = (limit - unpacked.len()).saturating_add(1);
        let outcome = match self {
            Format::Zlib => inflate_in_place(packed, room, unpacked),
            _ => read_stream(self, packed, room, unpacked),
        };

        let fault = match outcome {
            _ if unpacked.len() > limit => Fault::TooLarge(limit),
            Ok(rest) => return Ok(rest),
            Err(error) => Fault::of(&error),
        };
        Err(Error {
            format: self,
            fault,
        })
    }
}

/// The content of a file that may be compressed as a whole.
///
/// Parallel compressors write several streams in a row, and all are unpacked. Anything else after
/// the last one is ignored: a boot image may end in its size, a signature or a device tree.
pub fn unpack_file(bytes: Bytes) -> Result<Bytes, Error> {
    let Some(format) = Format::of(&bytes) else {
        return Ok(bytes);
    };
    let mut unpacked = Vec::new();
    let mut rest = &bytes[..];
    while Format::of(rest) == Some(format) {
        rest = format.append(rest, MAX_UNPACKED, &mut unpacked)?;
    }
    Ok(unpacked.into())
}

fn read_stream<'a>(
    format: Format,
    packed: &'a [u8],
    most: usize,
    unpacked: &mut Vec<u8>,
) -> io::Result<&'a [u8]> {
    let mut decoder = Decoder::new(format, packed)?;
    decoder.by_ref().take(most as u64).read_to_end(unpacked)?;
    Ok(decoder.into_inner())
}

/// A debug section states its size, so it is unpacked in one step into its final place.
fn inflate_in_place<'a>(
    packed: &'a [u8],
    most: usize,
    unpacked: &mut Vec<u8>,
) -> io::Result<&'a [u8]> {
    const BEST_RATIO: usize = 1032;
    unpacked.try_reserve_exact(most.min(packed.len().saturating_mul(BEST_RATIO)))?;

    let mut inflater = flate2::Decompress::new(true);
    match inflater.decompress_vec(packed, unpacked, flate2::FlushDecompress::Finish)? {
        flate2::Status::StreamEnd => Ok(&packed[inflater.total_in() as usize..]),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
