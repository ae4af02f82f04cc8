//! What a recording keeps of its processes' files, inside ferf's own section.
//!
//! A version byte is followed by entries: a tag byte, then fields that are little-endian 64-bit numbers, or strings
//! after their length. An entry with an unknown tag ends the list.

use base::Endian;
use base::bytes::{Cursor, Sink};
use base::decompress::{Format, MAX_UNPACKED};
use base::file::Bytes;
use bstr::BString;

use super::binary::Checksum;
use crate::Source;

const VERSION: u8 = 1;
const CHECKSUM: u8 = 1;
const PERF_MAP: u8 = 2;
const JITDUMP: u8 = 3;
/// A recording can keep any number of files, so what each unpacks to is bounded by its size too. One that packs better
/// is padded.
const MAX_RATIO: usize = 256;

pub(super) struct KeptJitFile {
    pub pid: i32,
    /// [`Source::PerfMap`] or [`Source::JitDump`].
    pub source: Source,
    pub growth: Vec<(u64, u64)>,
    packed: Vec<u8>,
}

impl KeptJitFile {
    pub fn unpack(&self) -> objfile::Result<Bytes> {
        Ok(Format::Zstd
            .unpack(
                &self.packed,
                MAX_UNPACKED.min(self.packed.len().saturating_mul(MAX_RATIO)),
            )?
            .into())
    }
}

#[derive(Default)]
pub(super) struct Kept {
    /// With the inode, or 0.
    checksums: Vec<(BString, u64, Checksum)>,
    jit_files: Vec<KeptJitFile>,
}

impl Kept {
    pub fn checksum(&self, path: &[u8], inode: Option<u64>) -> Option<Checksum> {
        let found = self
            .checksums
            .iter()
            .find(|(known, number, _)| known == path && *number == inode.unwrap_or(0));
        found.map(|(.., checksum)| *checksum)
    }

    pub fn add_checksum(&mut self, path: BString, inode: Option<u64>, checksum: Checksum) {
        self.checksums.push((path, inode.unwrap_or(0), checksum));
    }

    pub fn jit_files(&self, pid: i32) -> impl Iterator<Item = &KeptJitFile> {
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
        if let Some(Ok(mut packed)) =
            (bytes.len() < MAX_UNPACKED).then(|| zstd::bulk::compress(bytes, 1))
        {
            packed.resize(packed.len().max(bytes.len().div_ceil(MAX_RATIO)), 0);
            self.jit_files.push(KeptJitFile {
                pid,
                source,
                growth,
                packed,
            });
        }
    }

    /// Empty if there is nothing to keep.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut out = Sink::new(&mut bytes, Endian::Little);
        let mut entry = |tag: u8, numbers: &[u64], string: &[u8]| {
            if out.buffer.is_empty() {
                out.u8(VERSION);
            }
            out.u8(tag).words(numbers.iter().copied()).counted(string);
        };
        for (path, inode, checksum) in &self.checksums {
            entry(
                CHECKSUM,
                &[*inode, checksum.size, checksum.crc.into()],
                path,
            );
        }
        for file in &self.jit_files {
            let mut numbers = vec![file.pid as u64, file.growth.len() as u64];
            numbers.extend(file.growth.iter().flat_map(|(time, length)| [time, length]));
            entry(
                if file.source == Source::PerfMap {
                    PERF_MAP
                } else {
                    JITDUMP
                },
                &numbers,
                &file.packed,
            );
        }
        bytes
    }

    /// The entries up to the first damaged one. What is lost that way is looked for on disk.
    pub fn decode(bytes: &[u8]) -> Kept {
        let mut kept = Kept::default();
        let mut fields = Cursor::new(
            bytes.strip_prefix(&[VERSION]).unwrap_or_default(),
            Endian::Little,
        );
        while kept.decode_entry(&mut fields).is_some() {}
        kept
    }

    fn decode_entry(&mut self, fields: &mut Cursor) -> Option<()> {
        match fields.u8()? {
            CHECKSUM => {
                let (inode, checksum) = (
                    fields.u64()?,
                    Checksum {
                        size: fields.u64()?,
                        crc: fields.u64()? as u32,
                    },
                );
                self.checksums
                    .push((fields.counted()?.into(), inode, checksum));
            }
            tag @ (PERF_MAP | JITDUMP) => self.jit_files.push(KeptJitFile {
                pid: fields.u64()? as i32,
                source: if tag == PERF_MAP {
                    Source::PerfMap
                } else {
                    Source::JitDump
                },
                growth: (0..fields.u64()?)
                    .map(|_| fields.u64().zip(fields.u64()))
                    .collect::<Option<_>>()?,
                packed: fields.counted()?.to_vec(),
            }),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let number = |value: u64| value.to_le_bytes();
        let raw_frame = b"\x28\xb5\x2f\xfd\x20\x06\x31\0\0a 1 f\n";
        let checksum = [
            &[1, 1][..],
            &number(7),
            &number(100),
            &number(0xabc),
            &number(2),
            b"/a",
        ]
        .concat();
        let map = [
            &[2][..],
            &number(42),
            &number(1),
            &number(5),
            &number(6),
            &number(15),
            raw_frame,
        ]
        .concat();
        let bytes = [checksum, map].concat();
        let kept = Kept::decode(&bytes);
        assert_eq!(
            kept.checksum(b"/a", Some(7)),
            Some(Checksum {
                size: 100,
                crc: 0xabc
            })
        );
        let file = kept.jit_files(42).next().unwrap();
        assert_eq!(
            (file.source, &file.growth[..]),
            (Source::PerfMap, &[(5, 6)][..])
        );
        assert_eq!(&*file.unpack().unwrap(), b"a 1 f\n");
        assert_eq!(kept.encode(), bytes);
        assert!((0..bytes.len()).all(|len| Kept::decode(&bytes[..len]).jit_files.is_empty()));
    }

    #[test]
    fn a_file_that_packs_too_well_is_read_only_with_its_padding() {
        let (mut kept, text) = (Kept::default(), b"0 0 f\n".repeat(100_000));
        kept.add_jit_file(1, Source::PerfMap, Vec::new(), &text);
        assert_eq!(*kept.jit_files[0].unpack().unwrap(), text);
        kept.jit_files[0].packed.pop();
        assert!(kept.jit_files[0].unpack().is_err());
    }
}
