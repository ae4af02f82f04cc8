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
pub(super) struct JitMaps {
    by_pid: HashMap<i32, JitMap>,
    last_look: u64,
}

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
        if let (false, Some(status)) = (self.by_pid.contains_key(&pid), procfs::status(pid)) {
            let map = JitMap {
                inner_pid: status.inner_pid,
                uid: status.uid,
                file: None,
                growth: vec![],
                has_ended: false,
            };
            self.by_pid.insert(pid, map);
        }
    }

    /// Opens the files that have appeared, and notes their lengths at `now`, the time of the newest record.
    pub fn look(&mut self, now: u64) {
        let was_idle = std::mem::replace(&mut self.last_look, now) == now;
        self.by_pid.retain(|&pid, map| {
            if map.has_ended {
                return true;
            }
            let root = format!("/proc/{pid}/root");
            map.has_ended = !Path::new(&root).exists();
            map.file = map
                .file
                .take()
                .or_else(|| open(&format!("{root}/tmp/perf-{}.map", map.inner_pid), map.uid));
            let len = map
                .file
                .as_ref()
                .and_then(|file| Some(file.metadata().ok()?.len()));
            if let Some(len) = len.filter(|&len| map.growth.last().is_none_or(|last| last.1 != len))
            {
                // All records so far are older than the new lines, however long ago `now` is.
                let before = map
                    .growth
                    .last()
                    .filter(|_| was_idle)
                    .map(|&(_, shorter)| (now + 1, shorter));
                map.growth
                    .extend(before.into_iter().chain([(now + u64::from(was_idle), len)]));
            }
            map.file.is_some() || !map.has_ended
        });
    }

    /// The paths are valid for as long as `self` lives.
    pub fn files(&self) -> impl Iterator<Item = CapturedFile> {
        self.by_pid.iter().filter_map(|(pid, map)| {
            let (path, local) = (
                format!("/tmp/perf-{pid}.map").into(),
                path_of(map.file.as_ref()?),
            );
            Some(CapturedFile {
                path,
                build_id: None,
                inode: None,
                local,
                growth: map.growth.clone(),
            })
        })
    }
}

/// Anyone can make a file of that name, or a link to one that only ferf may read.
fn open(path: &str, uid: u32) -> Option<File> {
    let entry = Path::new(path)
        .symlink_metadata()
        .ok()
        .filter(|entry| entry.is_file() && [0, uid].contains(&entry.uid()))?;
    base::file::open_regular(Path::new(path))
        .ok()
        .filter(|file| {
            file.metadata()
                .is_ok_and(|opened| opened.ino() == entry.ino())
        })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_written_while_nothing_is_sampled_is_later_than_every_sample() {
        let (mut maps, mut file) = (JitMaps::default(), tempfile::tempfile().unwrap());
        let pid = std::process::id() as i32;
        maps.expect(pid);
        maps.by_pid.get_mut(&pid).unwrap().file = file.try_clone().ok();
        for (text, now) in [("old\n", 5), ("", 900), ("new\n", 900)] {
            file.write_all(text.as_bytes()).unwrap();
            maps.look(now);
        }
        assert_eq!(maps.by_pid[&pid].growth, [(5, 4), (901, 4), (901, 8)]);
    }
}
