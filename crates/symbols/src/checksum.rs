//! Telling the content of a file where no build id does.

use std::io::{self, Read};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Checksum {
    pub size: u64,
    /// CRC-32, as in a debug link.
    pub crc: u32,
}

impl Checksum {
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
