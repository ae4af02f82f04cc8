//! Evidence that outlives its [`super::capture::Capture`].

use std::fs::File;

use base::BuildId;
use bstr::BString;
use hashbrown::HashMap;
use symbols::{Captured, CapturedFile};

use super::capture::Evidence;
use crate::mapped_file::path_of;

/// It has descriptors of its own for the files, so it can be used on another thread while the
/// capture goes on or is dropped.
pub(super) struct HeldEvidence {
    pub evidence: Evidence,
    pub kernel_build_id: Option<BuildId>,
    files: Vec<File>,
}

impl HeldEvidence {
    pub fn new(kernel_build_id: Option<BuildId>) -> HeldEvidence {
        HeldEvidence {
            evidence: Evidence::default(),
            kernel_build_id,
            files: Vec::new(),
        }
    }

    /// `later` is of a time after all that was added so far.
    pub fn add(&mut self, later: Evidence) {
        let own = &mut self.evidence;
        own.modules.extend(later.modules);
        own.bpf_code.extend(later.bpf_code);

        let mut known = HashMap::new();
        for (index, file) in own.files.iter().enumerate() {
            known.insert(VersionKey::of(file), index);
        }
        for mut captured in later.files {
            if let Some(&index) = known.get(&VersionKey::of(&captured)) {
                let held = &mut own.files[index];
                held.growth.extend(captured.growth);
                held.during.end = captured.during.end;
                // A descriptor does not keep a file from being overwritten in place.
                if !matches!(captured.content, Captured::Open(_)) {
                    held.content = captured.content;
                }
                continue;
            }
            if let Captured::Open(local) = &captured.content {
                let Ok(file) = File::open(local) else {
                    continue;
                };
                captured.content = Captured::Open(path_of(&file));
                self.files.push(file);
            }
            own.files.push(captured);
        }
    }
}

/// What is the same each time that one version of a file is captured.
#[derive(PartialEq, Eq, Hash)]
struct VersionKey {
    path: BString,
    build_id: Option<BuildId>,
    inode: Option<u64>,
    since: u64,
}

impl VersionKey {
    fn of(file: &CapturedFile) -> VersionKey {
        VersionKey {
            path: file.path.clone(),
            build_id: file.build_id,
            inode: file.inode,
            since: file.during.start,
        }
    }
}
