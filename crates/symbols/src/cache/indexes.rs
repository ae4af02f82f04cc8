//! What is slow to work out from a file, kept for the next run: the kernel's symbols as a table,
//! and debug sections without their compression.
//!
//! An index is named after its kind, its version and the [`Bytes::fingerprint`] of its source, and
//! ends in the CRC-32 of all before. One that is missing or fails that check is made anew, and one
//! that cannot be stored costs only time.

use std::fs;
use std::io::{self, Write};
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
        self.put(kind, source, &value);
        Ok(value)
    }

    pub(crate) fn put(&self, kind: &str, source: &Bytes, value: &impl Indexed) {
        let Some(path) = self.path_of(kind, index::VERSION, source, source.len()) else {
            return;
        };
        let index = value.to_index();
        _ = self.store(&path, index.len(), |out| {
            let mut pieces = index.chunks(WRITE_SIZE);
            pieces.try_for_each(|piece| out.write_all(piece))
        });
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
    let whole = Bytes::map(&open_regular(path)?)?;
    if let Some((content, stated)) = whole.split_last_chunk()
        && let Some(content) = whole.slice(0..content.len())
        && Checksum::of_mapped(&content).crc == u32::from_le_bytes(*stated)
    {
        return Ok(content);
    }
    Err(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs::File;
    use std::sync::Arc;

    use objfile::elf::write::{ElfWriter, NewSection};
    use objfile::elf::{ET_EXEC, Elf};
    use objfile::kallsyms::Kallsyms;

    use super::*;

    struct Scene {
        folder: tempfile::TempDir,
        indexes: Indexes,
        parses: Cell<u32>,
    }

    impl Scene {
        fn new() -> Scene {
            let folder = tempfile::tempdir().unwrap();
            let indexes = Cache::new(folder.path().join("cache")).indexes();
            Scene {
                folder,
                indexes,
                parses: Cell::new(0),
            }
        }

        /// Replaces the file, and keeps the old one's date.
        fn write(&self, content: &[u8]) {
            let path = self.folder.path().join("source");
            super::super::write_atomically(&path, content).unwrap();
            let file = File::options().write(true).open(path).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }

        fn source(&self) -> Bytes {
            Bytes::map(&File::open(self.folder.path().join("source")).unwrap()).unwrap()
        }

        fn name_at_0x70(&self) -> Vec<u8> {
            let text = self.source();
            let list = self.indexes.get_or_make("kallsyms", &text, || {
                self.parses.set(self.parses.get() + 1);
                Kallsyms::parse(&text)
            });
            list.unwrap().core.find(0x70).unwrap().name.to_vec()
        }

        fn only_index(&self) -> PathBuf {
            let [path] = children(&self.indexes.folder).try_into().unwrap();
            path
        }
    }

    fn list(prefix: &str) -> Vec<u8> {
        let lines = (1..20_000).map(|index| format!("{:016x} T {prefix}{index}\n", 16 * index));
        lines.collect::<String>().into()
    }

    #[test]
    fn an_index_is_used_until_it_is_damaged_or_its_source_changes() {
        let scene = Scene::new();
        scene.write(&list("old"));
        assert_eq!([scene.name_at_0x70(), scene.name_at_0x70()], [b"old7"; 2]);
        assert_eq!(scene.parses.take(), 1);

        let path = scene.only_index();
        let sound = fs::read(&path).unwrap();
        let renamed = bstr::ByteSlice::replace(&sound[..], b"old7\0", b"bad7\0");
        for damaged in [&renamed, &sound[..sound.len() / 2], &[0; 4], &[]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(scene.name_at_0x70(), b"old7");
            assert_eq!(scene.parses.take(), 1);
            assert!(fs::read(&path).unwrap() == sound);
        }

        scene.write(&list("new"));
        assert_eq!(scene.name_at_0x70(), b"new7");
        scene.indexes.trim(sound.len() as u64).unwrap();
        scene.only_index();
        scene.indexes.trim(0).unwrap();
        assert!(!scene.indexes.folder.exists());
    }

    #[test]
    fn a_cache_that_cannot_be_written_costs_only_time() {
        let scene = Scene::new();
        fs::write(scene.folder.path().join("cache"), "no folder").unwrap();
        scene.write(&list("old"));
        assert_eq!([scene.name_at_0x70(), scene.name_at_0x70()], [b"old7"; 2]);
        assert_eq!(scene.parses.get(), 2);
    }

    #[test]
    fn a_compressed_section_is_unpacked_into_a_file() {
        let content = list("text");
        let header = [&b"ZLIB"[..], &(content.len() as u64).to_be_bytes()].concat();
        let mut encoder = flate2::write::ZlibEncoder::new(header, flate2::Compression::fast());
        encoder.write_all(&content).unwrap();
        let packed = encoder.finish().unwrap();

        let scene = Scene::new();
        let read = |packed: &[u8]| {
            let mut writer = ElfWriter::new(ET_EXEC, base::Arch::X86_64, base::Endian::Little);
            writer.section(NewSection::code(".zdebug_str", 0x1000, packed.to_vec()));
            scene.write(&writer.finish());
            let mut elf = Elf::parse(scene.source()).unwrap();
            elf.section_store = Some(Arc::new(scene.indexes.clone()));
            elf.data_of(".debug_str").map(Option::unwrap)
        };
        let unpacked = read(&packed).unwrap();
        assert!(*unpacked == content && unpacked.fingerprint().is_some());

        assert!(read(&packed[..packed.len() / 2]).is_err());
        scene.only_index();
    }
}
