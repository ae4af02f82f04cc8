//! The folder of a continuous recording, as its recorder keeps it: locked, and within its bounds.

use std::fs::{self, DirBuilder, File, FileTimes, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base::BuildId;
use perfdata::series::{self, Member};
use symbols::cache::{Cache, EntryKind};

use super::options::Retention;
use super::utc;

pub(super) struct Folder {
    path: PathBuf,
    retention: Retention,
    max_files: usize,
    cache: Option<Cache>,
    /// The kernel lets go of its lock however this process ends.
    _lock: File,
}

/// A file that counts towards the bounds.
struct Stored {
    path: PathBuf,
    start: i64,
    end: i64,
    bytes: u64,
}

impl Folder {
    pub fn open(
        path: &Path,
        retention: Retention,
        max_files: Option<usize>,
        cache: Option<PathBuf>,
    ) -> io::Result<Folder> {
        DirBuilder::new().mode(0o700).recursive(true).create(path)?;
        let lock = File::open(path)?;
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(io::Error::other(
                "another ferf is recording into it; stop that one, or choose another folder",
            ));
        }
        let folder = Folder {
            path: path.into(),
            retention,
            max_files: max_files.unwrap_or(usize::MAX),
            cache: cache.map(Cache::new),
            _lock: lock,
        };
        folder.remove_leftovers()?;
        Ok(folder)
    }

    /// Removes what a killed recorder had only begun, or had replaced already.
    fn remove_leftovers(&self) -> io::Result<()> {
        let open = self.unfinished()?;
        for entry in self.path.read_dir()? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let Some((start, rest)) = name.trim_start_matches('.').split_once('-') else {
                continue;
            };
            let is_begun = name.starts_with('.') && rest.starts_with("open.");
            let is_wanted = open
                .iter()
                .any(|member| member.path == path || member.header_path() == path);
            let is_replaced = matches!(rest, "open.data" | "open.header") && !is_wanted;
            if series::parse_stamp(start).is_some() && (is_begun || is_replaced) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn unfinished(&self) -> io::Result<Vec<Member>> {
        let mut members = series::list(&self.path)?;
        members.retain(|member| member.end.is_none());
        Ok(members)
    }

    pub fn open_member(&self, start: i64) -> Member {
        Member::new(&self.path, start, None)
    }

    /// Gives the whole recording at `whole` the final name of `open`, which goes.
    pub fn seal(&self, whole: &Path, open: &Member, end: i64) -> io::Result<PathBuf> {
        // After a power cut, the name must not promise more than the disk has.
        File::open(whole)?.sync_all()?;
        let sealed = Member::new(&self.path, open.start, Some(end.max(open.start)));
        fs::rename(whole, &sealed.path)?;
        remove_if_present(&open.path)?;
        remove_if_present(&open.header_path())?;
        Ok(sealed.path)
    }

    /// Removes the oldest files until the next, if it is like the newest, will fit. The newest
    /// stays unless it is too old.
    pub fn prune(&self) -> io::Result<()> {
        let mut stored = Vec::new();
        for member in series::list(&self.path)? {
            if let Some(end) = member.end {
                stored.extend(Stored::at(member.path, member.start, end));
            }
        }
        let mut starts: Vec<i64> = stored.iter().map(|file| file.start).collect();
        let too_many = starts.len().saturating_sub(self.max_files);
        let first_kept = starts.drain(too_many..).next().unwrap_or(i64::MIN);
        stored.extend(self.parquet_files(&stored));
        stored.sort_by_key(|file| file.start);

        let age = i64::try_from(self.retention.age.as_nanos()).unwrap_or(i64::MAX);
        let oldest_end = utc::now().saturating_sub(age);
        let groups: Vec<&[Stored]> = stored.chunk_by(|a, b| a.start == b.start).collect();
        let room_for_next = groups.last().map_or(0, |newest| size_of_all(newest));
        let mut total = size_of_all(&stored) + room_for_next;
        for (index, group) in groups.iter().enumerate() {
            let is_too_much = total > self.retention.size && index + 1 < groups.len();
            if is_too_much || group[0].end < oldest_end || group[0].start < first_kept {
                total -= size_of_all(group);
                self.remove(group)?;
            }
        }
        self.prune_cache()
    }

    /// Those in the default place, `parquet/date=*/host=*`. Each goes with its recording.
    fn parquet_files(&self, recordings: &[Stored]) -> Vec<Stored> {
        let mut files = Vec::new();
        let dates = children(&self.path.join(series::PARQUET));
        let hosts = dates.iter().flat_map(|date| children(date));
        for path in hosts.flat_map(|host| children(&host)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(start) = name.strip_suffix(".parquet").and_then(series::parse_stamp) else {
                continue;
            };
            let recording = recordings.binary_search_by_key(&start, |file| file.start);
            let end = recording.map_or(start, |index| recordings[index].end);
            files.extend(Stored::at(path, start, end));
        }
        files
    }

    fn remove(&self, files: &[Stored]) -> io::Result<()> {
        for file in files {
            remove_if_present(&file.path)?;
            for folder in file.path.ancestors().skip(1) {
                // Removing a folder that still holds something fails.
                if folder == self.path || fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Marks these as used, which a file system without access times would not.
    pub fn keep_in_cache(&self, ids: &[BuildId]) {
        let Some(cache) = &self.cache else { return };
        let now = FileTimes::new().set_accessed(SystemTime::now());
        for id in ids {
            let paths = EntryKind::ALL.map(|kind| cache.find(id, kind));
            for path in paths.into_iter().flatten() {
                _ = File::open(path).and_then(|file| file.set_times(now));
            }
        }
    }

    fn prune_cache(&self) -> io::Result<()> {
        let Some(cache) = &self.cache else {
            return Ok(());
        };
        for entry in cache.entries() {
            let unused = entry.usage().last_used.elapsed().unwrap_or_default();
            if unused > self.retention.age {
                cache.remove(&entry)?;
            }
        }
        cache.trim(self.retention.cache_size).map(drop)
    }
}

impl Stored {
    /// `None` if whoever collects the files has just taken it.
    fn at(path: PathBuf, start: i64, end: i64) -> Option<Stored> {
        Some(Stored {
            bytes: path.metadata().ok()?.len(),
            path,
            start,
            end,
        })
    }
}

fn size_of_all(files: &[Stored]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

pub(super) fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MINUTE: i64 = 60_000_000_000;
    const BOUNDLESS: Retention = Retention {
        size: u64::MAX,
        age: Duration::MAX,
        cache_size: u64::MAX,
    };

    /// Fills a folder with the last ten minutes, each 100 bytes and 50 more of Parquet, and says
    /// how many recordings and Parquet files are left within the bounds.
    fn left(retention: Retention, max_files: Option<usize>) -> [usize; 2] {
        let root = tempfile::tempdir().unwrap();
        let tables = root.path().join("parquet/date=1/host=a");
        fs::create_dir_all(&tables).unwrap();
        let foreign = root.path().join("notes.txt");
        fs::write(&foreign, [0; 1000]).unwrap();
        let mut newest = None;
        for minute in -10..0 {
            let start = utc::now() + minute * MINUTE;
            let member = Member::new(root.path(), start, Some(start + MINUTE));
            fs::write(&member.path, [0; 100]).unwrap();
            let table = format!("{}.parquet", series::stamp(member.start));
            fs::write(tables.join(table), [0; 50]).unwrap();
            newest = Some(member);
        }

        let folder = Folder::open(root.path(), retention, max_files, None).unwrap();
        folder.prune().unwrap();
        let members = series::list(root.path()).unwrap();
        assert_eq!(members.last(), newest.as_ref());
        assert!(foreign.exists());
        [members.len(), children(&tables).len()]
    }

    #[test]
    fn the_oldest_files_go_for_size_age_and_count() {
        assert_eq!(left(BOUNDLESS, None), [10, 10]);
        assert_eq!(left(BOUNDLESS, Some(4)), [4, 4]);
        for (size, kept) in [(600, 3), (599, 2), (1, 1)] {
            assert_eq!(left(Retention { size, ..BOUNDLESS }, None), [kept; 2]);
        }
        let age = Duration::from_secs(270);
        assert_eq!(left(Retention { age, ..BOUNDLESS }, None), [5, 5]);
    }

    #[test]
    fn the_cache_loses_what_is_old_or_too_much() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().join(series::CACHE));
        let ids = [1, 2, 3].map(|byte| BuildId::new(&[byte; 20]).unwrap());
        for (id, days) in ids.iter().zip([9, 9, 1]) {
            let path = cache.add_bytes(b"/app", id, EntryKind::Elf, &[0; 100]);
            let then = SystemTime::now() - Duration::from_secs(days * 86400);
            let times = FileTimes::new().set_accessed(then).set_modified(then);
            File::open(path.unwrap()).unwrap().set_times(times).unwrap();
        }

        let week = Duration::from_secs(7 * 86400);
        for (cache_size, expected) in [(1000, [true, false, true]), (150, [true, false, false])] {
            let retention = Retention {
                age: week,
                cache_size,
                ..BOUNDLESS
            };
            let folder = Folder::open(root.path(), retention, None, Some(cache.root().into()));
            let folder = folder.unwrap();
            folder.keep_in_cache(&ids[..1]);
            folder.prune().unwrap();
            let present = ids.map(|id| cache.find(&id, EntryKind::Elf).is_some());
            assert_eq!(present, expected);
        }
    }
}
