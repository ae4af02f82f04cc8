//! The compressed streams that kernels, modules, symbol lists and debug sections come in.

use std::io::{self, Read};

use base::Endian;
use base::file::Bytes;
use base::wrapper::MAX_XZ_KIB;

use crate::{Error, Result};

/// More than any kernel or module unpacks to, debug information included.
pub const MAX_UNPACKED: usize = 1 << 30;
const LZ4_LEGACY_BLOCK: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Xz,
    Zstd,
    Lz4Frame,
    /// What `lz4 -l` writes, and the kernel's build uses.
    Lz4Legacy,
    /// Only inside ELF sections; it has no magic number to speak of.
    Zlib,
}

impl Format {
    pub const MAGICS: [(Format, &'static [u8]); 5] = [
        (Format::Gzip, b"\x1f\x8b\x08"),
        (Format::Xz, b"\xfd7zXZ\0"),
        (Format::Zstd, b"\x28\xb5\x2f\xfd"),
        (Format::Lz4Frame, b"\x04\x22\x4d\x18"),
        (Format::Lz4Legacy, b"\x02\x21\x4c\x18"),
    ];

    pub fn of(bytes: &[u8]) -> Option<Format> {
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
            Format::Lz4Frame | Format::Lz4Legacy => "lz4",
            Format::Zlib => "zlib",
        }
    }

    /// Unpacks the one stream at the start of `packed`, and ignores what follows it.
    pub fn unpack(self, packed: &[u8], limit: usize) -> Result<Vec<u8>> {
        let unpacked = match self {
            Format::Gzip => read_all(flate2::bufread::GzDecoder::new(packed), limit),
            Format::Zlib => unpack_zlib(packed, limit),
            Format::Xz => read_all(
                lzma_rust2::XzReader::new_mem_limit(packed, false, MAX_XZ_KIB),
                limit,
            ),
            Format::Zstd => zstd::Decoder::with_buffer(packed)
                .and_then(|zstd| read_all(zstd.single_frame(), limit)),
            Format::Lz4Frame => read_all(lz4_flex::frame::FrameDecoder::new(packed), limit),
            Format::Lz4Legacy => unpack_lz4_legacy(packed, limit),
        };
        unpacked.map_err(|cause| {
            Error::new(format!(
                "its {} stream is damaged or cut off ({cause})",
                self.name()
            ))
        })
    }
}

/// The content of a file that may be compressed as a whole.
pub fn unpack_file(bytes: Bytes) -> Result<Bytes> {
    match Format::of(&bytes) {
        Some(format) => Ok(format.unpack(&bytes, MAX_UNPACKED)?.into()),
        None => Ok(bytes),
    }
}

fn too_large(limit: usize) -> io::Error {
    io::Error::other(format!("it unpacks to more than {limit} bytes"))
}

fn read_all(reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    reader.take(limit as u64 + 1).read_to_end(&mut unpacked)?;
    if unpacked.len() > limit {
        Err(too_large(limit))
    } else {
        Ok(unpacked)
    }
}

/// A section states its size, which is the limit, so it is unpacked in one step into its final place.
fn unpack_zlib(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    const BEST_RATIO: usize = 1032;
    let mut unpacked = Vec::new();
    unpacked
        .try_reserve_exact(limit.min(packed.len().saturating_mul(BEST_RATIO)) + 1)
        .map_err(io::Error::other)?;
    let status = flate2::Decompress::new(true).decompress_vec(
        packed,
        &mut unpacked,
        flate2::FlushDecompress::Finish,
    );
    match status {
        _ if unpacked.len() > limit => Err(too_large(limit)),
        Ok(flate2::Status::StreamEnd) => Ok(unpacked),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// The format has no end mark: a block that is not full is the last one.
fn unpack_lz4_legacy(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut rest = packed.get(4..).unwrap_or_default();
    let mut unpacked = Vec::new();
    let mut block = vec![0; LZ4_LEGACY_BLOCK];
    loop {
        let size = Endian::Little.u32_at(rest, 0).unwrap_or(u32::MAX) as usize;
        let Some((packed_block, after)) =
            rest.get(4..).and_then(|rest| rest.split_at_checked(size))
        else {
            return if unpacked.is_empty() {
                Err(io::ErrorKind::UnexpectedEof.into())
            } else {
                Ok(unpacked)
            };
        };
        let len =
            lz4_flex::block::decompress_into(packed_block, &mut block).map_err(io::Error::other)?;
        unpacked.extend_from_slice(&block[..len]);
        if unpacked.len() > limit {
            return Err(too_large(limit));
        }
        if len < LZ4_LEGACY_BLOCK {
            return Ok(unpacked);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_stream_is_ignored_and_the_limit_holds() {
        let text = b"kernel ".repeat(1000);
        let block = lz4_flex::block::compress(&text);
        let legacy = [
            b"\x02\x21\x4c\x18",
            &(block.len() as u32).to_le_bytes()[..],
            &block,
        ]
        .concat();
        let zlib = read_all(
            flate2::bufread::ZlibEncoder::new(&text[..], Default::default()),
            7000,
        )
        .unwrap();
        for packed in [zstd::encode_all(&text[..], 1).unwrap(), legacy, zlib] {
            let format = Format::of(&packed).unwrap_or(Format::Zlib);
            assert_eq!(
                format
                    .unpack(&[&packed, &b"trailer"[..]].concat(), 7000)
                    .unwrap(),
                text
            );
            assert!(
                format
                    .unpack(&packed, 6999)
                    .unwrap_err()
                    .to_string()
                    .contains("more than 6999")
            );
            assert!(format.unpack(&packed[..packed.len() - 3], 7000).is_err());
        }
    }
}
