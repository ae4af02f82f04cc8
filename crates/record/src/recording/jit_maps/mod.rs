//! The `/tmp/perf-PID.map` files in which runtimes name the code that they generate.
//!
//! Each is copied as it grows, because the next program with its pid may truncate it, and because
//! there may be more of them than descriptors. Whose the lines are is decided at the end, when
//! every record of a fork or an `exec` has come.

mod owners;
mod versions;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use symbols::CapturedFile;
use sys::procfs;

use super::copies::Copies;
use super::programs::Programs;
use super::record_clock::RecordClock;
use crate::mapped_file::may_hold;
use versions::{Look, Versions};

/// The date of a file and the age of a process each lag by a tick, and some file systems have whole
/// seconds only.
const DATE_SLACK: Duration = Duration::from_secs(2);

/// The map files of the processes that have generated code.
#[derive(Default)]
pub(super) struct JitMaps {
    by_pid: HashMap<i32, JitMap>,
    /// By pid, for the processes that may still write.
    watches: HashMap<i32, Watch>,
    copies: Copies,
    last_poll: u64,
}

/// What all programs with one pid have done.
#[derive(Default)]
struct JitMap {
    /// For each that mapped memory for code, the first and the last time at which it did.
    map_times: Vec<u64>,
    versions: Versions,
}

struct Watch {
    /// Where the file is while the process runs.
    path: PathBuf,
    /// Where it is after that. A JVM writes it as it exits.
    lasting_path: Option<PathBuf>,
    /// A container's /tmp, through which `lasting_path` then leads.
    _folder: Option<File>,
    uid: u32,
    /// A file with an earlier date is not the process's.
    earliest: SystemTime,
    /// This keeps what is written just before the file is deleted.
    file: Option<File>,
    /// The time of the newest record when it was last looked for.
    last_look: u64,
}

impl JitMaps {
    pub fn has(&self, pid: i32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    /// Starts to look for the file of a process that has mapped memory for code.
    pub fn expect(&mut self, pid: i32, time: u64, programs: &Programs) {
        let times = &mut self.by_pid.entry(pid).or_default().map_times;
        let life = programs.life_at(pid, time);
        let is_new_program = times.last().is_none_or(|last| !life.contains(last));
        match &mut times[..] {
            [.., first, last] if life.contains(first) && !is_new_program => {
                *first = time.min(*first);
                *last = time.max(*last);
            }
            _ => times.push(time),
        }

        if is_new_program || !self.watches.contains_key(&pid) {
            let mut watch = Watch::new(pid);
            if let Some(earlier) = self.watches.remove(&pid) {
                watch.file = earlier.file;
                watch.last_look = earlier.last_look;
            }
            self.watches.insert(pid, watch);
        }
    }

    /// Copies what the files have gained. `now` is the time of the newest record. Unless it
    /// `is_last`, a large file takes several calls.
    pub fn poll(&mut self, now: u64, clock: &RecordClock, is_last: bool) {
        let was_idle = self.last_poll == now;
        self.last_poll = now;
        self.watches.retain(|&pid, watch| {
            let has_ended = !Path::new(&format!("/proc/{pid}/root")).exists();
            let look = Look {
                now,
                before: std::mem::replace(&mut watch.last_look, now),
                was_idle,
                clock,
                earliest: watch.earliest,
                is_last: is_last || has_ended,
                copies: &self.copies,
            };
            let versions = &mut self.by_pid.entry(pid).or_default().versions;
            watch.poll(versions, &look, has_ended);
            if has_ended && versions.is_empty() {
                self.by_pid.remove(&pid);
            }
            !has_ended
        });
    }

    /// One for each program that had a file, its own or another's.
    pub fn files(&self, programs: &Programs) -> Vec<CapturedFile> {
        let mut files = Vec::new();
        for (&pid, map) in &self.by_pid {
            files.extend(owners::divide(
                pid,
                &map.map_times,
                &map.versions,
                programs,
                &self.copies,
            ));
        }
        files
    }
}

impl Watch {
    fn new(pid: i32) -> Watch {
        let own_path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let tmp = PathBuf::from(format!("/proc/{pid}/root/tmp"));
        let (Some(status), Ok(folder)) = (procfs::status(pid), tmp.metadata()) else {
            return Watch {
                path: own_path.clone(),
                lasting_path: Some(own_path),
                _folder: None,
                uid: rustix::process::geteuid().as_raw(),
                earliest: SystemTime::UNIX_EPOCH,
                file: None,
                last_look: 0,
            };
        };

        let is_own_tmp = Path::new("/tmp")
            .metadata()
            .is_ok_and(|own| (own.dev(), own.ino()) == (folder.dev(), folder.ino()));
        let name = format!("perf-{}.map", status.inner_pid);
        let earliest =
            procfs::age(pid).and_then(|age| SystemTime::now().checked_sub(age + DATE_SLACK));
        let mut lasting_path = Some(own_path);
        let mut held_folder = None;
        if !is_own_tmp || status.inner_pid != pid {
            held_folder = open_folder(&tmp).filter(may_hold);
            lasting_path = held_folder
                .as_ref()
                .map(|folder| format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into());
        }
        Watch {
            path: tmp.join(&name),
            lasting_path,
            _folder: held_folder,
            uid: status.uid,
            earliest: earliest.unwrap_or(SystemTime::UNIX_EPOCH),
            file: None,
            last_look: 0,
        }
    }

    fn poll(&mut self, versions: &mut Versions, look: &Look, has_ended: bool) {
        let mut held_inode = None;
        if let Some(file) = &self.file {
            held_inode = versions.look_at(file, look);
        }
        let path = if has_ended {
            self.lasting_path.as_ref()
        } else {
            Some(&self.path)
        };
        if let Some(file) = path.and_then(|path| open_if_owned(path, self.uid, held_inode)) {
            versions.look_at(&file, look);
            self.file = Some(file).filter(may_hold);
        }
    }
}

/// Opening anything else that a process has put there could block.
fn open_folder(path: &Path) -> Option<File> {
    let only_folders = rustix::fs::OFlags::DIRECTORY.bits() as i32;
    let mut options = File::options();
    options.read(true).custom_flags(only_folders);
    options.open(path).ok()
}

/// Anyone can make a file of that name, or a link to one that only ferf may read. `None` also for
/// the file that is held already.
fn open_if_owned(path: &Path, uid: u32, held_inode: Option<u64>) -> Option<File> {
    let entry = path.symlink_metadata().ok()?;
    if !entry.is_file() || ![0, uid].contains(&entry.uid()) || held_inode == Some(entry.ino()) {
        return None;
    }
    let file = base::file::open_regular(path).ok()?;
    if file.metadata().ok()?.ino() != entry.ino() {
        return None;
    }
    Some(file)
}
