//! A machine whose files lie in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use symbols::Host;
use tempfile::TempDir;

/// Every absolute path is moved into the folder, unless it is in there already.
pub struct FakeHost(TempDir);

impl FakeHost {
    pub fn empty() -> FakeHost {
        FakeHost(TempDir::new().expect("a temporary folder"))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Returns where the file really is.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let real = self.locate(path.as_ref());
        fs::create_dir_all(real.parent().expect("a file has a folder")).expect("a writable folder");
        fs::write(&real, content).expect("a writable folder");
        real
    }
}

impl Host for FakeHost {
    fn locate(&self, path: &Path) -> PathBuf {
        if path.starts_with(self.root()) {
            path.into()
        } else {
            self.root().join(path.strip_prefix("/").unwrap_or(path))
        }
    }
}
