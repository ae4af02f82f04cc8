//! What is slow to work out from a file, kept for the next run: the kernel's symbols as a table,
//! and debug sections without their compression.
//!
//! An index is named after its kind, its version and the [`Bytes::fingerprint`] of its source, and
//! ends in the CRC-32 of all before. One that is missing or fails that check is made anew, and one
//! that cannot be stored costs only time.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base::file::{Bytes, free_space, open_regular};
use objfile::elf::{PackedSection, SectionStore};
use objfile::index::{self, Indexed};

use super::upkeep::Usage;
use super::{Cache, children, fill_atomically};
use crate::checksum::Checksum;

const FOLDER: &str = ".indexes";
const SECTION_VERSION: u32 = 1;
/// A smaller source is read about as quickly as its index.
const SMALLEST_SOURCE: usize = 256 << 10;
/// Past this, those that were used longest ago are removed.
const MOST_BYTES: u64 = 2 << 30;
/// No index takes more than this part of the disk's free space.
const SHARE_OF_FREE_SPACE: u64 = 10;
/// The page cache keeps a file in pieces as large as its writes, and maps each piece whole.
const WRITE_SIZE: usize = 128 << 10;

#[derive(Clone, Debug)]
pub struct Indexes {
    folder: PathBuf,
}

impl Cache {
    pub fn indexes(&self) -> Indexes {
        Indexes {
            folder: self.root.join(FOLDER),
        }
    }
}

impl Indexes {
    /// The stored index of `source`, or else what `make` makes of it, which is then stored.
    pub(crate) fn get_or_make<T: Indexed, E>(
        &self,
        kind: &str,
        source: &Bytes,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(path) = self.path_of(kind, index::VERSION, source, source.len()) else {
            return make();
        };
        if let Ok(index) = load(&path)
            && let Some(value) = T::from_index(&index)
        {
            return Ok(value);
        }
        let value = make()?;
        let index = value.to_index();
        _ = self.store(&path, index.len(), |out| {
            index
                .chunks(WRITE_SIZE)
                .try_for_each(|piece| out.write_all(piece))
        });
        Ok(value)
    }

    /// `size` is that of the source without any compression.
    fn path_of(&self, kind: &str, version: u32, source: &Bytes, size: usize) -> Option<PathBuf> {
        if size < SMALLEST_SOURCE {
            return None;
        }
        let name = format!("{kind}-{version}-{}", source.fingerprint()?);
        Some(self.folder.join(name))
    }

    fn store(
        &self,
        path: &Path,
        size: usize,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        if size as u64 > free_space(&self.folder)? / SHARE_OF_FREE_SPACE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.trim(MOST_BYTES.saturating_sub(size as u64))?;
        fill_atomically(path, |file| {
            let mut summed = flate2::CrcWriter::new(file);
            write(&mut summed)?;
            let crc = summed.crc().sum();
            summed.into_inner().write_all(&crc.to_le_bytes())
        })
    }

    /// Removes those that were used longest ago, until the rest fits into `size` bytes.
    pub fn trim(&self, size: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for path in children(&self.folder) {
            files.push((Usage::of(&path), path));
        }
        files.sort_by_key(|(usage, _)| usage.last_used);
        let mut total: u64 = files.iter().map(|(usage, _)| usage.bytes).sum();
        for (usage, path) in files {
            if total <= size {
                break;
            }
            fs::remove_file(path)?;
            total -= usage.bytes;
        }
        if size == 0 {
            _ = fs::remove_dir(&self.folder);
        }
        Ok(())
    }
}

impl SectionStore for Indexes {
    fn unpacked(&self, section: &PackedSection) -> Option<Bytes> {
        let path = self.path_of("section", SECTION_VERSION, &section.bytes, section.size)?;
        if let Ok(unpacked) = load(&path) {
            return Some(unpacked);
        }
        let stored = self.store(&path, section.size, |out| section.unpack_into(out));
        stored.and_then(|()| load(&path)).ok()
    }
}

/// Without its checksum.
fn load(path: &Path) -> io::Result<Bytes> {
    let file: File = open_regular(path)?;
    let whole = Bytes::map(&file)?;
    let Some((content, stated)) = whole.split_last_chunk() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let found = Checksum::of(file.take(content.len() as u64))?;
    match whole.slice(0..content.len()) {
        Some(content) if found.crc == u32::from_le_bytes(*stated) => Ok(content),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
