//! Telling the content of a file where no build id does.

use std::fmt;
use std::io::{self, Read};

use base::file::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Checksum {
    pub size: u64,
    /// CRC-32, as in a debug link.
    pub crc: u32,
}

impl Checksum {
    pub fn of_bytes(bytes: &[u8]) -> Checksum {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        Checksum {
            size: bytes.len() as u64,
            crc: crc.sum(),
        }
    }

    /// As [`Checksum::of_bytes`], and leaves no page of a mapped file in memory.
    pub fn of_mapped(bytes: &Bytes) -> Checksum {
        const PIECE: usize = 256 << 10;
        let mut crc = flate2::Crc::new();
        for (piece, start) in bytes.chunks(PIECE).zip((0..).step_by(PIECE)) {
            crc.update(piece);
            bytes.release(start..start + piece.len());
        }
        Checksum {
            size: bytes.len() as u64,
            crc: crc.sum(),
        }
    }

    /// Reads the file in pieces, since a mapped one would stay in memory.
    pub fn of(mut file: impl Read) -> io::Result<Checksum> {
        let mut crc = flate2::Crc::new();
        let mut size = 0;
        let mut buffer = vec![0; 128 << 10];
        while let len @ 1.. = file.read(&mut buffer)? {
            crc.update(&buffer[..len]);
            size += len as u64;
        }
        Ok(Checksum {
            size,
            crc: crc.sum(),
        })
    }
}

/// As it stands in the names of files.
impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.size, self.crc)
    }
}
