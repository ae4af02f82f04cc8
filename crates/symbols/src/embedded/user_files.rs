//! What a recording embeds of its processes' files.
//!
//! A version byte is followed by entries: a tag byte, then fields that are 64-bit numbers, or
//! strings after their length. An entry with an unknown tag ends the list.

use base::bytes::{Cursor, Sink};
use base::decompress::{Format, MAX_UNPACKED};
use base::file::Bytes;
use bstr::BString;

use crate::checksum::Checksum;
use crate::trail::{Refusal, Source};

const VERSION: u8 = 1;

const CHECKSUM: u8 = 1;
const PERF_MAP: u8 = 2;
const JITDUMP: u8 = 3;

/// A recording can embed any number of files, so what each unpacks to is bounded by its size too.
/// One that packs better is padded.
const MAX_RATIO: usize = 256;

pub(crate) struct EmbeddedJitFile {
    pub pid: i32,
    /// [`Source::PerfMap`] or [`Source::JitDump`].
    pub source: Source,
    /// Its length at some times, in order.
    pub growth: Vec<(u64, u64)>,
    packed: Vec<u8>,
}

impl EmbeddedJitFile {
    pub fn content(&self) -> Result<Bytes, Refusal> {
        let limit = MAX_UNPACKED.min(self.packed.len().saturating_mul(MAX_RATIO));
        Ok(Format::Zstd.unpack(&self.packed, limit)?.into())
    }

    fn decode(source: Source, fields: &mut Cursor) -> Option<EmbeddedJitFile> {
        let pid = fields.u64()? as i32;
        let mut growth = Vec::new();
        for _ in 0..fields.u64()? {
            growth.push((fields.u64()?, fields.u64()?));
        }
        let packed = fields.counted()?.to_vec();
        Some(EmbeddedJitFile {
            pid,
            source,
            growth,
            packed,
        })
    }
}

/// A binary without a build id.
struct Binary {
    path: BString,
    /// 0 if the map had none.
    inode: u64,
    checksum: Checksum,
}

#[derive(Default)]
pub(crate) struct UserFiles {
    binaries: Vec<Binary>,
    jit_files: Vec<EmbeddedJitFile>,
}

impl UserFiles {
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty() && self.jit_files.is_empty()
    }

    pub fn checksum(&self, path: &[u8], inode: Option<u64>) -> Option<Checksum> {
        let inode = inode.unwrap_or(0);
        let binary = self
            .binaries
            .iter()
            .find(|it| it.path == path && it.inode == inode)?;
        Some(binary.checksum)
    }

    pub fn add_checksum(&mut self, path: BString, inode: Option<u64>, checksum: Checksum) {
        let inode = inode.unwrap_or(0);
        self.binaries.push(Binary {
            path,
            inode,
            checksum,
        });
    }

    pub fn jit_files(&self, pid: i32) -> impl Iterator<Item = &EmbeddedJitFile> {
        self.jit_files.iter().filter(move |file| file.pid == pid)
    }

    /// A file too large to be unpacked again is left where it is.
    pub fn add_jit_file(
        &mut self,
        pid: i32,
        source: Source,
        growth: Vec<(u64, u64)>,
        bytes: &[u8],
    ) {
        if bytes.len() < MAX_UNPACKED
            && let Ok(mut packed) = zstd::bulk::compress(bytes, 1)
        {
            packed.resize(packed.len().max(bytes.len().div_ceil(MAX_RATIO)), 0);
            self.jit_files.push(EmbeddedJitFile {
                pid,
                source,
                growth,
                packed,
            });
        }
    }

    pub fn encode(&self, out: &mut Sink) {
        out.u8(VERSION);
        for Binary {
            path,
            inode,
            checksum,
        } in &self.binaries
        {
            out.u8(CHECKSUM)
                .u64(*inode)
                .u64(checksum.size)
                .u64(checksum.crc.into())
                .counted(path);
        }
        for file in &self.jit_files {
            let tag = if file.source == Source::PerfMap {
                PERF_MAP
            } else {
                JITDUMP
            };
            out.u8(tag)
                .u64(file.pid as u64)
                .u64(file.growth.len() as u64);
            for &(time, length) in &file.growth {
                out.u64(time).u64(length);
            }
            out.counted(&file.packed);
        }
    }

    /// The entries up to the first damaged one. What is lost that way is looked for on disk.
    pub fn decode(mut fields: Cursor) -> UserFiles {
        let mut files = UserFiles::default();
        if fields.u8() == Some(VERSION) {
            while files.decode_entry(&mut fields).is_some() {}
        }
        files
    }

    fn decode_entry(&mut self, fields: &mut Cursor) -> Option<()> {
        match fields.u8()? {
            CHECKSUM => self.binaries.push(Binary {
                inode: fields.u64()?,
                checksum: Checksum {
                    size: fields.u64()?,
                    crc: fields.u64()? as u32,
                },
                path: fields.counted()?.into(),
            }),
            PERF_MAP => self
                .jit_files
                .push(EmbeddedJitFile::decode(Source::PerfMap, fields)?),
            JITDUMP => self
                .jit_files
                .push(EmbeddedJitFile::decode(Source::JitDump, fields)?),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    fn decode(bytes: &[u8]) -> UserFiles {
        UserFiles::decode(Cursor::new(bytes, Endian::Little))
    }

    #[test]
    fn version_1_is_read() {
        let raw_frame = b"\x28\xb5\x2f\xfd\x20\x06\x31\0\0a 1 f\n";
        let mut bytes = Vec::new();
        let mut out = Sink::new(&mut bytes, Endian::Little);
        out.u8(1);
        out.u8(1).words([7, 100, 0xabc]).counted(b"/a");
        out.u8(2).words([42, 1, 5, 6]).counted(raw_frame);

        let files = decode(&bytes);
        assert_eq!(
            files.checksum(b"/a", Some(7)),
            Some(Checksum {
                size: 100,
                crc: 0xabc
            })
        );
        let file = files.jit_files(42).next().unwrap();
        assert_eq!(file.source, Source::PerfMap);
        assert_eq!(file.growth, [(5, 6)]);
        assert_eq!(&*file.content().unwrap(), b"a 1 f\n");
        assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).jit_files.is_empty()));
    }

    #[test]
    fn a_file_that_packs_too_well_is_read_only_with_its_padding() {
        let text = b"0 0 f\n".repeat(100_000);
        let mut files = UserFiles::default();
        files.add_jit_file(1, Source::PerfMap, Vec::new(), &text);
        assert_eq!(*files.jit_files[0].content().unwrap(), text);
        files.jit_files[0].packed.pop();
        assert!(files.jit_files[0].content().is_err());
    }
}
