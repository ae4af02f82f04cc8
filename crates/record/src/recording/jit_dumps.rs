//! The jitdumps that processes map. Each is held open while its process runs, and copied when that
//! ends, since there may be more of them than descriptors.

use std::fs::File;
use std::ops::Range;

use bstr::BString;
use hashbrown::HashMap;
use perfdata::Mmap;
use symbols::{Captured, CapturedFile};
use sys::procfs::path_of;

use super::copies::Copies;
use super::programs::{Programs, has_ended};
use crate::mapped_file::{MappedFile, may_hold};

/// Copying a larger one would keep the rings waiting.
const MAX_COPIED: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct JitDumps {
    by_pid: HashMap<i32, Vec<Dump>>,
    /// The pids that have a dump which is not copied.
    holding: Vec<i32>,
    copies: Copies,
}

struct Dump {
    path: BString,
    inode: u64,
    /// When it was mapped.
    time: u64,
    content: Content,
}

enum Content {
    Open(File),
    Copy(Range<u64>),
    /// The next program has truncated it.
    Lost,
}

impl JitDumps {
    pub fn has(&self, pid: i32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn capture(&mut self, map: &Mmap, time: u64, programs: &Programs) {
        let Some(MappedFile { file, inode, .. }) = MappedFile::open(map, &[]) else {
            return;
        };
        let life = programs.life_at(map.pid, time);
        let dumps = self.by_pid.entry(map.pid).or_default();
        let mut content = if may_hold(&file) {
            Some(Content::Open(file))
        } else {
            None
        };
        for known in dumps
            .iter_mut()
            .filter(|it| it.path == map.path && it.inode == inode)
        {
            if life.contains(&known.time) {
                return;
            }
            if known.time > time {
                content = Some(Content::Lost);
            } else if matches!(known.content, Content::Open(_)) {
                known.content = Content::Lost;
            }
        }
        if let Some(content) = content {
            dumps.push(Dump {
                path: map.path.into(),
                inode,
                time,
                content,
            });
            if !self.holding.contains(&map.pid) {
                self.holding.push(map.pid);
            }
        }
    }

    /// Copies the dumps of the processes that have ended.
    pub fn poll(&mut self) {
        for pid in self.holding.extract_if(.., |pid| has_ended(*pid)) {
            for dump in self.by_pid.get_mut(&pid).into_iter().flatten() {
                if let Content::Open(file) = &dump.content
                    && let Ok(metadata) = file.metadata()
                    && metadata.len() <= MAX_COPIED
                    && let Ok(copy) = self.copies.add(file, 0..metadata.len())
                {
                    dump.content = Content::Copy(copy);
                }
            }
        }
    }

    /// The paths are valid until the next poll.
    pub fn files(&self, programs: &Programs) -> Vec<CapturedFile> {
        let copies = self.copies.map();
        let mut files = Vec::new();
        for (&pid, dumps) in &self.by_pid {
            for dump in dumps {
                let content = match &dump.content {
                    Content::Open(file) => Captured::Open(path_of(file)),
                    Content::Copy(copy) => Captured::Copy(copies.get(copy).unwrap_or_default()),
                    Content::Lost => Captured::Lost,
                };
                files.push(CapturedFile {
                    path: dump.path.clone(),
                    build_id: None,
                    inode: Some(dump.inode),
                    content,
                    during: programs.life_at(pid, dump.time),
                    growth: Vec::new(),
                });
            }
        }
        files
    }
}
