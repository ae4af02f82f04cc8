//! Evidence that outlives its [`super::capture::Capture`].

use std::fs::File;

use base::BuildId;
use hashbrown::HashMap;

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
            known.insert((file.path.clone(), file.build_id, file.inode), index);
        }
        for mut captured in later.files {
            let key = (captured.path.clone(), captured.build_id, captured.inode);
            if let Some(&index) = known.get(&key) {
                own.files[index].growth.extend(captured.growth);
            } else if let Ok(file) = File::open(&captured.local) {
                captured.local = path_of(&file);
                self.files.push(file);
                own.files.push(captured);
            }
        }
    }
}
