//! Copies of any number of files, behind one descriptor.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use base::file::Bytes;
use rustix::fs::{MemfdFlags, memfd_create};

const BUFFER_SIZE: u64 = 256 << 10;
/// ELF files are parsed where they lie.
const ALIGNMENT: u64 = 16;

/// A temporary file, which is made when the first copy is.
#[derive(Default)]
pub(super) struct Copies {
    file: OnceLock<io::Result<File>>,
    len: AtomicU64,
}

impl Copies {
    fn file(&self) -> io::Result<&File> {
        let in_memory = || Ok(File::from(memfd_create("copies", MemfdFlags::CLOEXEC)?));
        match self
            .file
            .get_or_init(|| tempfile::tempfile().or_else(|_| in_memory()))
        {
            Ok(file) => Ok(file),
            Err(error) => Err(error.kind().into()),
        }
    }

    /// Copies a part of `original`, and returns where that is now.
    pub fn add(&self, original: &File, part: Range<u64>) -> io::Result<Range<u64>> {
        let file = self.file()?;
        let len = part.end - part.start;
        let start = self
            .len
            .fetch_add(len.next_multiple_of(ALIGNMENT), Ordering::Relaxed);

        let mut buffer = vec![0; len.min(BUFFER_SIZE) as usize];
        for done in (0..len).step_by(BUFFER_SIZE as usize) {
            let piece = &mut buffer[..(len - done).min(BUFFER_SIZE) as usize];
            original.read_exact_at(piece, part.start + done)?;
            file.write_all_at(piece, start + done)?;
        }
        Ok(start..start + len)
    }

    /// Appends a copy, or a part of one, to `bytes`.
    pub fn read(&self, copy: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<()> {
        let known = bytes.len();
        bytes.resize(known + (copy.end - copy.start) as usize, 0);
        self.file()?.read_exact_at(&mut bytes[known..], copy.start)
    }

    /// All that were made so far.
    pub fn map(&self) -> MappedCopies {
        let file = self.file.get().and_then(|file| file.as_ref().ok());
        MappedCopies(
            file.and_then(|file| Bytes::map(file).ok())
                .unwrap_or_default(),
        )
    }
}

pub(super) struct MappedCopies(Bytes);

impl MappedCopies {
    pub fn get(&self, copy: &Range<u64>) -> Option<Bytes> {
        self.0
            .slice(copy.start.try_into().ok()?..copy.end.try_into().ok()?)
    }
}
