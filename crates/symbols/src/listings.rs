//! The names in folders that are asked about very often.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use hashbrown::{HashMap, HashSet};

use crate::host::Host;

/// By folder. `None` for one that cannot be listed.
#[derive(Default)]
pub(crate) struct Listings(Mutex<HashMap<PathBuf, Option<HashSet<OsString>>>>);

impl Listings {
    /// Whether `path` was there when its folder was first asked about, if that can be told.
    pub fn has(&self, host: &dyn Host, path: &Path) -> Option<bool> {
        let folder = path.parent()?;
        let mut listings = self.0.lock().expect("no panic under the lock");
        if !listings.contains_key(folder) {
            listings.insert(folder.to_owned(), names_in(host, folder));
        }
        let names = listings[folder].as_ref()?;
        Some(names.contains(path.file_name()?))
    }
}

fn names_in(host: &dyn Host, folder: &Path) -> Option<HashSet<OsString>> {
    let entries = host.locate(folder).read_dir().ok()?;
    entries.map(|entry| Some(entry.ok()?.file_name())).collect()
}
