//! The build-id cache, in the layout of perf's `~/.debug`.
//!
//! An entry is the folder `PATH/BUILD-ID`, with a link to it at `.build-id/XX/REST`.

use std::path::{Path, PathBuf};

use base::BuildId;

/// The files that an entry may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Elf,
    Debug,
    Vdso,
    Kallsyms,
}

impl EntryKind {
    pub fn file_name(self) -> &'static str {
        match self {
            EntryKind::Elf => "elf",
            EntryKind::Debug => "debug",
            EntryKind::Vdso => "vdso",
            EntryKind::Kallsyms => "kallsyms",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(root: PathBuf) -> Cache {
        Cache { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn link(&self, id: &BuildId) -> PathBuf {
        let hex = id.to_string();
        self.root.join(".build-id").join(&hex[..2]).join(&hex[2..])
    }

    /// Where the file lies, if there is one. Its content is checked by whoever uses it.
    pub fn find(&self, id: &BuildId, kind: EntryKind) -> Option<PathBuf> {
        let link = self.link(id);
        // Before perf 4.8 the link led to the file itself.
        let old = (kind != EntryKind::Debug).then(|| link.clone());
        [Some(link.join(kind.file_name())), old].into_iter().flatten().find(|path| path.is_file())
    }
}
