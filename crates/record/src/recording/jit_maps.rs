//! The `/tmp/perf-PID.map` files in which runtimes name the code that they generate.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hashbrown::HashMap;
use symbols::CapturedFile;
use sys::procfs;

use super::binaries::path_of;

/// The map files of the processes that have generated code.
#[derive(Default)]
pub(super) struct JitMaps(HashMap<i32, JitMap>);

struct JitMap {
    /// The pid that names the file, which differs inside a pid namespace.
    inner_pid: i32,
    uid: u32,
    /// `None` until it is there; a runtime may make it late, or never.
    file: Option<File>,
    /// The file's length at several times. It dates the lines, for addresses that are used more than once.
    growth: Vec<(u64, u64)>,
    has_ended: bool,
}

impl JitMaps {
    pub fn expect(&mut self, pid: i32) {
        if let (false, Some(status)) = (self.0.contains_key(&pid), procfs::status(pid)) {
            let map =
                JitMap { inner_pid: status.inner_pid, uid: status.uid, file: None, growth: vec![], has_ended: false };
            self.0.insert(pid, map);
        }
    }

    /// Opens the files that have appeared, and notes their lengths at `now`.
    pub fn look(&mut self, now: u64) {
        self.0.retain(|&pid, map| {
            if map.has_ended {
                return true;
            }
            let root = format!("/proc/{pid}/root");
            map.has_ended = !Path::new(&root).exists();
            map.file = map.file.take().or_else(|| open(&format!("{root}/tmp/perf-{}.map", map.inner_pid), map.uid));
            let len = map.file.as_ref().and_then(|file| Some(file.metadata().ok()?.len()));
            if let Some(len) = len.filter(|&len| map.growth.last().is_none_or(|last| last.1 != len)) {
                map.growth.push((now, len));
            }
            map.file.is_some() || !map.has_ended
        });
    }

    /// The paths are valid for as long as `self` lives.
    pub fn files(&self) -> impl Iterator<Item = CapturedFile> {
        self.0.iter().filter_map(|(pid, map)| {
            let (path, local) = (format!("/tmp/perf-{pid}.map").into(), path_of(map.file.as_ref()?));
            Some(CapturedFile { path, build_id: None, inode: None, local, growth: map.growth.clone() })
        })
    }
}

/// Anyone can make a file of that name, or a link to one that only ferf may read.
fn open(path: &str, uid: u32) -> Option<File> {
    let entry =
        Path::new(path).symlink_metadata().ok().filter(|entry| entry.is_file() && [0, uid].contains(&entry.uid()))?;
    base::file::open_regular(Path::new(path))
        .ok()
        .filter(|file| file.metadata().is_ok_and(|opened| opened.ino() == entry.ino()))
}
