//! The machine that does the analysis. Nothing else in this crate names its files by accident.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base::file::{Bytes, open_regular, open_stored};

/// More than any list of symbols.
const MAX_READ: u64 = 1 << 30;

/// The files of the machine that does the analysis.
///
/// Whoever makes a [`crate::Symbolizer`] supplies one: [`LocalHost`], or a test's own. Workers call
/// it at any time, with paths that may come out of a recording. It need only implement `locate`;
/// the other methods decide how a file may be opened, by who named it.
pub trait Host: Send + Sync {
    /// Where the machine's `path` really is. A test moves /proc, /sys and /boot into a folder.
    fn locate(&self, path: &Path) -> PathBuf;

    fn open(&self, path: &Path) -> io::Result<File> {
        open_regular(&self.locate(path))
    }

    /// A whole regular file: mapped, or read where that is impossible, as in /proc and /sys.
    fn bytes(&self, path: &Path) -> io::Result<Bytes> {
        map_or_read(self.open(path)?)
    }

    /// A file that a recording or a binary names, which must not be one of the kernel's own.
    fn stored_bytes(&self, path: &Path) -> io::Result<Bytes> {
        map_or_read(open_stored(&self.locate(path))?)
    }

    /// A file that the user named, and which may therefore be a pipe.
    fn given_bytes(&self, path: &Path) -> io::Result<Bytes> {
        if self.metadata(path)?.file_type().is_fifo() {
            read_whole(File::open(self.locate(path))?)
        } else {
            self.bytes(path)
        }
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.locate(path).metadata()
    }

    fn exists(&self, path: &Path) -> bool {
        self.metadata(path).is_ok()
    }

    /// The release of the running kernel.
    fn release(&self) -> Option<String> {
        let release = self.bytes(Path::new("/proc/sys/kernel/osrelease")).ok()?;
        Some(str::from_utf8(&release).ok()?.trim().to_owned())
    }

    /// When the machine was booted, rounded down to a second.
    fn boot_time(&self) -> Option<SystemTime> {
        let text = self.bytes(Path::new("/proc/stat")).ok()?;
        let mut lines = str::from_utf8(&text).ok()?.lines();
        let seconds = lines
            .find_map(|line| line.strip_prefix("btime "))?
            .parse()
            .ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }

    /// The same to a hundredth of a second, as long as nothing has set the clock since.
    fn exact_boot_time(&self) -> Option<SystemTime> {
        let text = self.bytes(Path::new("/proc/uptime")).ok()?;
        let (seconds, _) = str::from_utf8(&text).ok()?.split_once(' ')?;
        SystemTime::now().checked_sub(Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?)
    }

    /// The paths in a folder, sorted. Empty if it cannot be read.
    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let Ok(entries) = self.locate(folder).read_dir() else {
            return Vec::new();
        };
        let mut paths: Vec<PathBuf> = entries
            .flatten()
            .map(|entry| folder.join(entry.file_name()))
            .collect();
        // As bytes, which is far quicker than by components.
        paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths
    }
}

fn map_or_read(file: File) -> io::Result<Bytes> {
    match Bytes::map(&file) {
        Ok(bytes) if !bytes.is_empty() => Ok(bytes),
        _ => read_whole(file),
    }
}

fn read_whole(file: File) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    if file.take(MAX_READ).read_to_end(&mut bytes)? as u64 == MAX_READ {
        return Err(io::Error::other("it is larger than 1 GiB"));
    }
    Ok(bytes.into())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LocalHost;

impl Host for LocalHost {
    fn locate(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}
