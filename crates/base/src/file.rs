//! Opening and mapping files whose names came from other people.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Once, OnceLock};

/// Opens a regular file. A FIFO or a device is refused unopened, since opening one can block or
/// act.
pub fn open_regular(path: &Path) -> io::Result<File> {
    refuse_unless(path.metadata()?.is_file())?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    refuse_unless(file.metadata()?.is_file())?;
    Ok(file)
}

/// As [`open_regular`], for a path out of a recording or a binary. The kernel's own files pass for
/// regular ones, but reading one can empty a log or a trace, and mapping one can reach a device.
pub fn open_stored(path: &Path) -> io::Result<File> {
    refuse_unless(!is_kernels_own(rustix::fs::statfs(path)))?;
    let file = open_regular(path)?;
    refuse_unless(!is_kernels_own(rustix::fs::fstatfs(&file)))?;
    Ok(file)
}

fn is_kernels_own(file_system: rustix::io::Result<rustix::fs::StatFs>) -> bool {
    // procfs, sysfs, debugfs, tracefs and securityfs.
    const MAGICS: [u32; 5] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163, 0x7363_6673];
    file_system.is_ok_and(|found| MAGICS.contains(&(found.f_type as u32)))
}

fn refuse_unless(is_regular: bool) -> io::Result<()> {
    if is_regular {
        Ok(())
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// What an ordinary user may still write to the file system that holds `path`, in bytes.
pub fn free_space(path: &Path) -> io::Result<u64> {
    let file_system = rustix::fs::statvfs(path)?;
    Ok(file_system.f_bavail.saturating_mul(file_system.f_frsize))
}

/// Immutable bytes, mapped or owned, that are cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

enum Backing {
    Mapped(memmap2::Mmap, Metadata),
    Owned(Vec<u8>),
}

impl Bytes {
    /// Maps a whole file. If it shrinks later, the process ends with an error at the first read
    /// past its end.
    pub fn map(file: &File) -> io::Result<Bytes> {
        report_shrunken_files();
        let metadata = file.metadata()?;
        // SAFETY: the map is read-only. Another process can still change the file; every parser
        // checks its bounds against the map's fixed length, and a read past a new end reaches the
        // handler below.
        let map = unsafe { memmap2::Mmap::map(file)? };
        Ok(Bytes {
            range: 0..map.len(),
            backing: Arc::new(Backing::Mapped(map, metadata)),
        })
    }

    /// `None` where the range reaches past the end.
    pub fn slice(&self, range: Range<usize>) -> Option<Bytes> {
        self.get(range.clone())?;
        Some(Bytes {
            backing: self.backing.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        })
    }

    /// A name for this part of this version of a mapped file. It has the time at which the inode
    /// last changed, which every write moves on and no program can set.
    pub fn fingerprint(&self) -> Option<String> {
        let Backing::Mapped(_, file) = &*self.backing else {
            return None;
        };
        Some(format!(
            "{:x}-{:x}-{:x}.{:x}-{:x}.{:x}-{:x}-{:x}",
            file.dev(),
            file.ino(),
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
            self.range.start,
            self.range.end
        ))
    }

    /// Stops the pages of `range` from counting as this process's memory. They can still be read.
    /// It does nothing for bytes that are not mapped.
    pub fn release(&self, range: Range<usize>) {
        if let Backing::Mapped(map, _) = &*self.backing
            && self.get(range.clone()).is_some()
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            let start = self.range.start + range.start;
            // SAFETY: the map is shared and read-only, so its pages come back as they were.
            _ = unsafe { map.unchecked_advise_range(advice, start, range.len()) };
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes {
            range: 0..bytes.len(),
            backing: Arc::new(Backing::Owned(bytes)),
        }
    }
}

impl Default for Bytes {
    fn default() -> Bytes {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::Mapped(map, _) => &map[self.range.clone()],
            Backing::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Bytes({} long)", self.len())
    }
}

static CLEANUP: OnceLock<fn()> = OnceLock::new();

/// Has `cleanup` run before a file that shrank ends the process. It interrupts only code that reads
/// a mapped file.
pub fn before_sudden_end(cleanup: fn()) {
    _ = CLEANUP.set(cleanup);
}

fn report_shrunken_files() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let handler = on_bus_error as *const () as libc::sighandler_t;
        // SAFETY: the handler has the signature that `signal` expects, and never returns.
        unsafe { libc::signal(libc::SIGBUS, handler) };
    });
}

extern "C" fn on_bus_error(_: libc::c_int) {
    const MESSAGE: &[u8] = b"ferf: error: a binary or debug file shrank or became unreadable \
                             while it was read; run the command again\n";
    if let Some(cleanup) = CLEANUP.get() {
        cleanup();
    }
    // SAFETY: both calls are async-signal-safe, and the buffer is a constant.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_and_folders_are_refused() {
        for path in ["/dev/zero", "/"] {
            assert_eq!(
                open_regular(Path::new(path)).unwrap_err().to_string(),
                "not a regular file"
            );
        }
    }

    #[test]
    fn slices_of_a_mapped_file_nest() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "0123456789").unwrap();
        let bytes = Bytes::map(&open_regular(file.path()).unwrap()).unwrap();
        assert_eq!(&*bytes.slice(2..8).unwrap().slice(1..3).unwrap(), b"34");
        assert!(bytes.slice(2..11).is_none());
        bytes.release(0..10);
        assert_eq!(&*bytes, b"0123456789");
    }

    #[test]
    fn the_kernels_own_files_are_not_stored_ones_but_its_links_lead_to_such() {
        assert!(open_regular(Path::new("/proc/self/status")).is_ok());
        assert_eq!(
            open_stored(Path::new("/proc/self/status"))
                .unwrap_err()
                .to_string(),
            "not a regular file"
        );
        assert!(open_stored(Path::new("/proc/self/exe")).is_ok());
    }
}
