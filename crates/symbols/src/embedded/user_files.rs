//! What a recording embeds of its processes' files. An archive adds to it in the same form.
//!
//! A version byte is followed by entries: a tag byte, then fields that are 64-bit numbers, or
//! strings after their length. An entry with an unknown tag ends the list.

use base::BuildId;
use base::bytes::{Cursor, Sink};
use base::decompress::{Format, MAX_UNPACKED};
use base::file::Bytes;
use bstr::BString;
use hashbrown::HashMap;

use super::FirstMap;
use crate::checksum::Checksum;
use crate::identity::{Fingerprint, Version};
use crate::map::MapInfo;
use crate::trail::{Refusal, Source};

/// Version 1 had one file for a path and inode, and one program for a pid.
const VERSION: u8 = 2;

const BINARY: u8 = 1;
const PERF_MAP: u8 = 2;
const JITDUMP: u8 = 3;

const UNCHECKED: u8 = 0;
const KNOWN: u8 = 1;
const OVERWRITTEN: u8 = 2;

/// A recording can embed any number of files, so what each unpacks to is bounded by its size too.
/// One that packs better is padded.
const MAX_RATIO: usize = 256;

/// A file as its maps name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BinaryKey {
    pub path: BString,
    pub build_id: Option<BuildId>,
    /// Only where there is no build id.
    pub inode: Option<u64>,
}

impl BinaryKey {
    pub fn of(path: &[u8], map: &MapInfo) -> BinaryKey {
        BinaryKey {
            path: path.into(),
            build_id: map.build_id,
            inode: if map.build_id.is_none() {
                map.inode_number()
            } else {
                None
            },
        }
    }
}

/// The version of a binary that the maps from some time on are of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EmbeddedBinary {
    pub since: u64,
    pub version: Version,
    /// What its names are embedded under. Version 1 lacks it.
    pub names_at: Option<FirstMap>,
}

impl EmbeddedBinary {
    fn encode(&self, out: &mut Sink) {
        let names_at = self.names_at.clone().unwrap_or(FirstMap::unrecorded(0..0));
        out.words([
            self.since,
            names_at.addresses.start,
            names_at.addresses.end,
            names_at.time,
        ]);
        match self.version {
            Version::Unchecked => out.u8(UNCHECKED),
            Version::Overwritten => out.u8(OVERWRITTEN),
            Version::Known(Fingerprint { content, layout }) => {
                let layout = layout.map_or(u64::MAX, u64::from);
                out.u8(KNOWN)
                    .words([content.size, content.crc.into(), layout])
            }
        };
    }

    fn decode(fields: &mut Cursor) -> Option<EmbeddedBinary> {
        let since = fields.u64()?;
        let names_at = FirstMap {
            addresses: fields.u64()?..fields.u64()?,
            time: fields.u64()?,
        };
        let version = match fields.u8()? {
            UNCHECKED => Version::Unchecked,
            OVERWRITTEN => Version::Overwritten,
            KNOWN => Version::Known(Fingerprint {
                content: decode_checksum(fields)?,
                layout: fields.u64()?.try_into().ok(),
            }),
            _ => return None,
        };
        Some(EmbeddedBinary {
            since,
            version,
            names_at: Some(names_at).filter(FirstMap::is_recorded),
        })
    }
}

fn decode_checksum(fields: &mut Cursor) -> Option<Checksum> {
    Some(Checksum {
        size: fields.u64()?,
        crc: fields.u64()? as u32,
    })
}

pub(crate) struct EmbeddedJitFile {
    /// When the program that wrote it started. Version 1 does not say.
    started: Option<u64>,
    /// [`Source::PerfMap`] or [`Source::JitDump`].
    pub source: Source,
    /// Its length at some times, in order.
    pub growth: Vec<(u64, u64)>,
    packed: Vec<u8>,
}

impl EmbeddedJitFile {
    /// `None` for a file too large to be unpacked again.
    pub fn new(
        started: u64,
        source: Source,
        growth: Vec<(u64, u64)>,
        bytes: &[u8],
    ) -> Option<EmbeddedJitFile> {
        if bytes.len() >= MAX_UNPACKED {
            return None;
        }
        let mut packed = zstd::bulk::compress(bytes, 1).ok()?;
        packed.resize(packed.len().max(bytes.len().div_ceil(MAX_RATIO)), 0);
        Some(EmbeddedJitFile {
            started: Some(started),
            source,
            growth,
            packed,
        })
    }

    /// Says that the perf map which lay there during the recording was an earlier program's.
    pub fn stale_map(started: u64) -> EmbeddedJitFile {
        EmbeddedJitFile {
            started: Some(started),
            source: Source::PerfMap,
            growth: Vec::new(),
            packed: Vec::new(),
        }
    }

    pub fn is_stale_map(&self) -> bool {
        self.packed.is_empty()
    }

    pub fn content(&self) -> Result<Bytes, Refusal> {
        let limit = MAX_UNPACKED.min(self.packed.len().saturating_mul(MAX_RATIO));
        Ok(Format::Zstd.unpack(&self.packed, limit)?.into())
    }
}

#[derive(Default)]
pub(crate) struct UserFiles {
    /// Each in the order of time.
    binaries: HashMap<BinaryKey, Vec<EmbeddedBinary>>,
    /// By pid.
    jit_files: HashMap<i32, Vec<EmbeddedJitFile>>,
    /// The titles of JIT files that are too large to be embedded.
    pub left_out: Vec<String>,
}

impl UserFiles {
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty() && self.jit_files.is_empty()
    }

    /// The first version also stands for the maps of data that come before its code.
    pub fn binary_at(&self, key: &BinaryKey, time: u64) -> Option<&EmbeddedBinary> {
        let versions = self.binaries.get(key)?;
        versions.get(
            versions
                .partition_point(|it| it.since <= time)
                .saturating_sub(1),
        )
    }

    /// When the next version after `time` was first mapped.
    pub fn next_version(&self, key: &BinaryKey, time: u64) -> Option<u64> {
        let versions = self.binaries.get(key)?;
        Some(
            versions
                .get(versions.partition_point(|it| it.since <= time))?
                .since,
        )
    }

    pub fn add_binary(&mut self, key: BinaryKey, binary: EmbeddedBinary) {
        self.binaries.entry(key).or_default().push(binary);
    }

    pub fn jit_files(&self, pid: i32, started: u64) -> impl Iterator<Item = &EmbeddedJitFile> {
        let of_pid = self.jit_files.get(&pid).into_iter().flatten();
        of_pid.filter(move |file| file.started.is_none_or(|own| own == started))
    }

    pub fn add_jit_file(&mut self, pid: i32, file: EmbeddedJitFile) {
        self.jit_files.entry(pid).or_default().push(file);
    }

    /// Takes in what was found out later, for an archive.
    pub fn update(&mut self, later: UserFiles) {
        self.binaries.extend(later.binaries);
        for (pid, files) in later.jit_files {
            self.jit_files.entry(pid).or_default().extend(files);
        }
    }

    pub fn encode(&self, out: &mut Sink) {
        out.u8(VERSION);
        let mut binaries = Vec::from_iter(&self.binaries);
        binaries.sort_by_key(|(key, _)| (&key.path, key.build_id, key.inode));
        for (key, versions) in binaries {
            for version in versions {
                out.u8(BINARY)
                    .counted(&key.path)
                    .u64(key.inode.unwrap_or(0));
                out.counted(key.build_id.as_ref().map_or(&[], BuildId::as_bytes));
                version.encode(out);
            }
        }

        let mut jit_files = Vec::from_iter(&self.jit_files);
        jit_files.sort_by_key(|(pid, _)| **pid);
        for (&pid, files) in jit_files {
            for file in files {
                let tag = if file.source == Source::PerfMap {
                    PERF_MAP
                } else {
                    JITDUMP
                };
                out.u8(tag).u64(pid as u64).u64(file.started.unwrap_or(0));
                out.u64(file.growth.len() as u64);
                for &(time, length) in &file.growth {
                    out.u64(time).u64(length);
                }
                out.counted(&file.packed);
            }
        }
    }

    /// The entries up to the first damaged one. What is lost that way is looked for on disk.
    pub fn decode(mut fields: Cursor) -> UserFiles {
        let mut files = UserFiles::default();
        if let Some(version @ 1..=VERSION) = fields.u8() {
            while files.decode_entry(version, &mut fields).is_some() {}
        }
        files
    }

    fn decode_entry(&mut self, version: u8, fields: &mut Cursor) -> Option<()> {
        match fields.u8()? {
            BINARY if version == 1 => self.decode_checksum_of_version_1(fields),
            BINARY => {
                let key = BinaryKey {
                    path: fields.counted()?.into(),
                    inode: Some(fields.u64()?).filter(|&inode| inode != 0),
                    build_id: BuildId::new(fields.counted()?),
                };
                self.add_binary(key, EmbeddedBinary::decode(fields)?);
                Some(())
            }
            PERF_MAP => self.decode_jit_file(version, Source::PerfMap, fields),
            JITDUMP => self.decode_jit_file(version, Source::JitDump, fields),
            _ => None,
        }
    }

    fn decode_checksum_of_version_1(&mut self, fields: &mut Cursor) -> Option<()> {
        let inode = Some(fields.u64()?).filter(|&inode| inode != 0);
        let fingerprint = Fingerprint {
            content: decode_checksum(fields)?,
            layout: None,
        };
        let key = BinaryKey {
            path: fields.counted()?.into(),
            build_id: None,
            inode,
        };
        let version = Version::Known(fingerprint);
        self.add_binary(
            key,
            EmbeddedBinary {
                since: 0,
                version,
                names_at: None,
            },
        );
        Some(())
    }

    fn decode_jit_file(&mut self, version: u8, source: Source, fields: &mut Cursor) -> Option<()> {
        let pid = fields.u64()? as i32;
        let started = if version == 1 {
            None
        } else {
            Some(fields.u64()?)
        };
        let mut growth = Vec::new();
        for _ in 0..fields.u64()? {
            growth.push((fields.u64()?, fields.u64()?));
        }
        let packed = fields.counted()?.to_vec();
        self.add_jit_file(
            pid,
            EmbeddedJitFile {
                started,
                source,
                growth,
                packed,
            },
        );
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    const RAW_FRAME: &[u8] = b"\x28\xb5\x2f\xfd\x20\x06\x31\0\0a 1 f\n";

    fn decode(bytes: &[u8]) -> UserFiles {
        UserFiles::decode(Cursor::new(bytes, Endian::Little))
    }

    fn written(fill: impl FnOnce(&mut Sink)) -> Vec<u8> {
        let mut bytes = Vec::new();
        fill(&mut Sink::new(&mut bytes, Endian::Little));
        bytes
    }

    fn version_at(files: &UserFiles, time: u64) -> Version {
        let key = BinaryKey {
            path: "/a".into(),
            build_id: None,
            inode: Some(7),
        };
        files.binary_at(&key, time).unwrap().version
    }

    fn known(layout: Option<u32>) -> Version {
        Version::Known(Fingerprint {
            content: Checksum {
                size: 100,
                crc: 0xabc,
            },
            layout,
        })
    }

    #[test]
    fn version_1_is_read() {
        let bytes = written(|out| {
            out.u8(1);
            out.u8(1).words([7, 100, 0xabc]).counted(b"/a");
            out.u8(2).words([42, 1, 5, 6]).counted(RAW_FRAME);
        });
        let files = decode(&bytes);
        assert_eq!(version_at(&files, 9), known(None));
        let file = files.jit_files(42, 9).next().unwrap();
        assert_eq!(file.source, Source::PerfMap);
        assert_eq!(file.growth, [(5, 6)]);
        assert_eq!(&*file.content().unwrap(), b"a 1 f\n");
    }

    #[test]
    fn version_2_is_read_and_written() {
        let bytes = written(|out| {
            out.u8(2);
            out.u8(1)
                .counted(b"/a")
                .u64(7)
                .counted(b"")
                .words([10, 1, 2, 10])
                .u8(2);
            out.u8(1)
                .counted(b"/a")
                .u64(7)
                .counted(b"")
                .words([20, 1, 2, 20])
                .u8(1);
            out.words([100, 0xabc, 3]);
            out.u8(2).words([42, 9, 1, 5, 6]).counted(RAW_FRAME);
        });
        let files = decode(&bytes);
        assert_eq!(version_at(&files, 5), Version::Overwritten);
        assert_eq!(version_at(&files, 19), Version::Overwritten);
        assert_eq!(version_at(&files, 20), known(Some(3)));
        assert_eq!(files.jit_files(42, 9).count(), 1);
        assert_eq!(files.jit_files(42, 8).count(), 0);
        assert_eq!(written(|out| files.encode(out)), bytes);
        assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).jit_files.is_empty()));
    }

    #[test]
    fn a_file_that_packs_too_well_is_read_only_with_its_padding() {
        let text = b"0 0 f\n".repeat(100_000);
        let mut file = EmbeddedJitFile::new(0, Source::PerfMap, Vec::new(), &text).unwrap();
        assert_eq!(*file.content().unwrap(), text);
        file.packed.pop();
        assert!(file.content().is_err());
    }
}
