//! What all objects of one recording share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, RwLock};

use base::{BuildId, MachineId};
use bstr::BString;
use hashbrown::HashMap;

use crate::cache::{Cache, EntryKind};
use crate::embedded::{Embedded, EmbeddedError};
use crate::{Host, Options, Recorded};

pub(crate) struct Context {
    pub host: Arc<dyn Host>,
    pub options: Options,
    pub recorded: Recorded,
    pub embedded: Embedded,
    /// Why the recording's own names could not be read.
    pub embedded_error: Option<EmbeddedError>,
    build_ids: RwLock<HashMap<(MachineId, BString), BuildId>>,
    next_id: AtomicU32,
}

impl Context {
    pub fn new(host: Arc<dyn Host>, options: Options, mut recorded: Recorded) -> Context {
        let (embedded, embedded_error) = match recorded
            .embedded
            .take()
            .map(|section| Embedded::decode(&section))
        {
            Some(Ok(embedded)) => (embedded, None),
            other => (Embedded::default(), other.and_then(Result::err)),
        };
        let (build_ids, next_id) = Default::default();
        Context {
            host,
            options,
            recorded,
            embedded,
            embedded_error,
            build_ids,
            next_id,
        }
    }

    pub fn next_object_id(&self) -> u32 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn add_build_id(&self, machine: MachineId, path: &[u8], id: BuildId) {
        self.build_ids
            .write()
            .expect("no panic under the lock")
            .insert((machine, path.into()), id);
    }

    /// The build id that the recording lists for `path`.
    pub fn listed_build_id(&self, machine: MachineId, path: &[u8]) -> Option<BuildId> {
        self.build_ids
            .read()
            .expect("no panic under the lock")
            .get(&(machine, BString::from(path)))
            .copied()
    }

    /// Where a machine's files are: `/`, `--symfs`, or a guest's folder. `None` for a guest that has none.
    pub fn root(&self, machine: MachineId) -> Option<PathBuf> {
        if machine.is_host() {
            Some(self.options.symfs.clone().unwrap_or_else(|| "/".into()))
        } else {
            Some(
                self.options
                    .guest_mount
                    .as_ref()?
                    .join(machine.0.to_string()),
            )
        }
    }

    /// A recorded path under its machine's root.
    pub fn rooted(&self, machine: MachineId, path: &[u8]) -> Option<PathBuf> {
        let relative = &path[path.iter().take_while(|&&byte| byte == b'/').count()..];
        Some(
            self.root(machine)?
                .join(Path::new(OsStr::from_bytes(relative))),
        )
    }

    /// Every cache that is read. perf looks for one under `--symfs` too.
    pub fn caches(&self) -> impl Iterator<Item = Cache> {
        let options = &self.options;
        let under_symfs = options.symfs.as_ref().map(|root| root.join(".debug"));
        options
            .other_caches
            .iter()
            .chain(&options.buildid_dir)
            .cloned()
            .chain(under_symfs)
            .map(Cache::new)
    }

    /// The files of this kind that the caches hold for a build id.
    pub fn cached(&self, id: Option<BuildId>, kind: EntryKind) -> Vec<PathBuf> {
        self.caches()
            .filter_map(|cache| cache.find(&id?, kind))
            .collect()
    }
}
