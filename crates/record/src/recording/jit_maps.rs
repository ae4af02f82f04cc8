//! The `/tmp/perf-PID.map` files in which runtimes name the code that they generate.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hashbrown::HashMap;
use symbols::CapturedFile;
use sys::procfs;

use crate::mapped_file::path_of;

/// The map files of the processes that have generated code.
#[derive(Default)]
pub(super) struct JitMaps {
    by_pid: HashMap<i32, JitMap>,
    last_poll: u64,
}

struct JitMap {
    /// The pid that names the file, which differs inside a pid namespace.
    inner_pid: i32,
    uid: u32,
    /// `None` until it is there; a runtime may make it late, or never.
    file: Option<File>,
    /// Times, each with the file's length then. They date the lines, for addresses that are used
    /// more than once.
    growth: Vec<(u64, u64)>,
    has_ended: bool,
}

impl JitMaps {
    /// Starts to look for the file of a process that has mapped memory for code.
    pub fn expect(&mut self, pid: i32) {
        if self.by_pid.contains_key(&pid) {
            return;
        }
        let Some(status) = procfs::status(pid) else {
            return;
        };
        let map = JitMap {
            inner_pid: status.inner_pid,
            uid: status.uid,
            file: None,
            growth: Vec::new(),
            has_ended: false,
        };
        self.by_pid.insert(pid, map);
    }

    /// Opens the files that have appeared, and notes their lengths at `now`, the time of the newest
    /// record.
    pub fn poll(&mut self, now: u64) {
        let was_idle = self.last_poll == now;
        self.last_poll = now;
        for (&pid, map) in &mut self.by_pid {
            if !map.has_ended {
                map.find_file(pid);
                map.note_length(now, was_idle);
            }
        }
        self.by_pid
            .retain(|_, map| map.file.is_some() || !map.has_ended);
    }

    /// The paths are valid for as long as `self` lives.
    pub fn files(&self) -> impl Iterator<Item = CapturedFile> {
        self.by_pid.iter().filter_map(|(pid, map)| {
            Some(CapturedFile {
                local: path_of(map.file.as_ref()?),
                path: format!("/tmp/perf-{pid}.map").into(),
                build_id: None,
                inode: None,
                growth: map.growth.clone(),
            })
        })
    }
}

impl JitMap {
    fn find_file(&mut self, pid: i32) {
        let root = format!("/proc/{pid}/root");
        self.has_ended = !Path::new(&root).exists();
        if self.file.is_none() {
            let path = format!("{root}/tmp/perf-{}.map", self.inner_pid);
            self.file = open_if_owned(Path::new(&path), self.uid);
        }
    }

    /// `was_idle`: no record has come since the last call.
    fn note_length(&mut self, now: u64, was_idle: bool) {
        let Some(Ok(metadata)) = self.file.as_ref().map(File::metadata) else {
            return;
        };
        let last_len = self.growth.last().map(|&(_, len)| len);
        if last_len == Some(metadata.len()) {
            return;
        }
        if !was_idle {
            self.growth.push((now, metadata.len()));
            return;
        }

        // All records so far are older than the new lines, however long ago `now` is.
        if let Some(last_len) = last_len {
            self.growth.push((now + 1, last_len));
        }
        self.growth.push((now + 1, metadata.len()));
    }
}

/// Anyone can make a file of that name, or a link to one that only ferf may read.
fn open_if_owned(path: &Path, uid: u32) -> Option<File> {
    let entry = path.symlink_metadata().ok()?;
    if !entry.is_file() || ![0, uid].contains(&entry.uid()) {
        return None;
    }
    let file = base::file::open_regular(path).ok()?;
    if file.metadata().ok()?.ino() != entry.ino() {
        return None;
    }
    Some(file)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_written_while_nothing_is_sampled_is_later_than_every_sample() {
        let mut maps = JitMaps::default();
        let mut file = tempfile::tempfile().unwrap();
        let pid = std::process::id() as i32;
        maps.expect(pid);
        maps.by_pid.get_mut(&pid).unwrap().file = file.try_clone().ok();
        for (text, now) in [("old\n", 5), ("", 900), ("new\n", 900)] {
            file.write_all(text.as_bytes()).unwrap();
            maps.poll(now);
        }
        assert_eq!(maps.by_pid[&pid].growth, [(5, 4), (901, 4), (901, 8)]);
    }
}
