//! What all objects of one recording share.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, RwLock};

use base::bytes::Cursor;
use base::file::Bytes;
use base::{BuildId, Endian, MachineId};
use bstr::BString;
use hashbrown::HashMap;
use objfile::index::Indexed;

use crate::archived::{ARCHIVED_FILES, ArchivedFile};
use crate::cache::{Cache, EntryKind, Indexes};
use crate::captured::CapturedFiles;
use crate::embedded::{Embedded, EmbeddedError, UserFiles};
use crate::gate::{Gate, Log};
use crate::history::{Clock, History};
use crate::host::Host;
use crate::listings::Listings;
use crate::map::as_relative_path;
use crate::options::{Options, Recorded};
use crate::trail::Need;

pub(crate) struct Context {
    pub host: Arc<dyn Host>,
    pub options: Options,
    pub recorded: Recorded,
    pub embedded: Embedded,
    /// Why the recording's own names could not be read.
    pub embedded_error: Option<EmbeddedError>,
    pub captured: CapturedFiles,
    pub indexes: Option<Indexes>,
    listings: Listings,
    history: OnceLock<History>,
    clock: OnceLock<Clock>,
    build_ids: RwLock<HashMap<(MachineId, BString), BuildId>>,
    next_id: AtomicU32,
}

impl Context {
    pub fn new(host: Arc<dyn Host>, mut options: Options, mut recorded: Recorded) -> Context {
        let decoded = match recorded.embedded.take() {
            Some(section) => Embedded::decode(&section),
            None => Ok(Embedded::default()),
        };
        // The files of an archive are unpacked anew for each run.
        let mut indexes = None;
        if let Some(root) = &options.buildid_dir
            && options.other_caches.is_empty()
        {
            indexes = Some(Cache::new(root.clone()).indexes());
        }
        let mut context = Context {
            indexes,
            listings: Listings::default(),
            captured: CapturedFiles::new(std::mem::take(&mut options.captured)),
            history: OnceLock::new(),
            clock: OnceLock::new(),
            host,
            options,
            recorded,
            embedded_error: decoded.as_ref().err().cloned(),
            embedded: decoded.unwrap_or_default(),
            build_ids: RwLock::default(),
            next_id: AtomicU32::new(0),
        };
        if let Some(path) = context.archived(ArchivedFile::Index)
            && let Ok(index) = context.host.bytes(&path)
        {
            let later = UserFiles::decode(Cursor::new(&index, Endian::Little));
            context.embedded.user_files.update(later);
        }
        context
    }

    /// The first call reads the whole recording.
    pub fn history(&self) -> Option<&History> {
        let read = self.recorded.history.as_ref()?;
        Some(self.history.get_or_init(|| read.0()))
    }

    pub fn clock(&self) -> &Clock {
        self.clock.get_or_init(|| {
            let recorded = &self.recorded;
            let release = self.host.release().map(BString::from);
            let may_be_this_boot =
                recorded.live || (release.is_some() && release == recorded.release);
            let booted = if may_be_this_boot {
                self.host.exact_boot_time()
            } else {
                None
            };
            let times = self.history().and_then(History::times);
            Clock::new(times, recorded.created, recorded.written, booted)
        })
    }

    /// Whether samples come while they are named, as in `top`.
    pub fn is_streaming(&self) -> bool {
        self.recorded.live && self.recorded.history.is_none()
    }

    /// Where the recording's archive has a file.
    pub fn archived(&self, file: ArchivedFile) -> Option<PathBuf> {
        self.in_archive(&Path::new(ARCHIVED_FILES).join(file.to_string()))
    }

    pub fn in_archive(&self, name: &Path) -> Option<PathBuf> {
        let mut paths = self.options.other_caches.iter().map(|root| root.join(name));
        paths.find(|path| self.host.exists(path))
    }

    pub fn next_object_id(&self) -> u32 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn continue_ids_of(&self, earlier: &Context) {
        let next = earlier.next_id.load(Ordering::Relaxed);
        self.next_id.fetch_max(next, Ordering::Relaxed);
    }

    /// A gate for the candidates of an object with this build id.
    pub fn gate<'a>(&'a self, log: &'a Log, need: Need, build_id: Option<BuildId>) -> Gate<'a> {
        Gate {
            host: &*self.host,
            log,
            need,
            build_id,
            arch: self.recorded.arch,
            indexes: self.indexes.as_ref(),
        }
    }

    pub fn add_build_id(&self, machine: MachineId, path: &[u8], id: BuildId) {
        let mut build_ids = self.build_ids.write().expect("no panic under the lock");
        build_ids.insert((machine, path.into()), id);
    }

    /// The build id that the recording lists for `path`.
    pub fn listed_build_id(&self, machine: MachineId, path: &[u8]) -> Option<BuildId> {
        let build_ids = self.build_ids.read().expect("no panic under the lock");
        build_ids.get(&(machine, BString::from(path))).copied()
    }

    /// Where a machine's files are: `/`, `--symfs`, or a guest's folder, if it has one.
    pub fn root(&self, machine: MachineId) -> Option<PathBuf> {
        if machine.is_host() {
            return Some(self.options.symfs.clone().unwrap_or_else(|| "/".into()));
        }
        let guests = self.options.guest_mount.as_ref()?;
        Some(guests.join(machine.0.to_string()))
    }

    /// A recorded path under its machine's root.
    pub fn rooted(&self, machine: MachineId, path: &[u8]) -> Option<PathBuf> {
        Some(self.root(machine)?.join(as_relative_path(path)))
    }

    /// Whether the machine's files are the originals, as far as the user has said. A copy that
    /// the user put together has new inodes and times.
    pub fn has_original_files(&self, machine: MachineId) -> bool {
        machine.is_host() && self.options.symfs.is_none()
    }

    /// A path as the process `pid` sees it, if that process may still run on this machine.
    pub fn seen_by(&self, machine: MachineId, pid: i32, path: &[u8]) -> Option<PathBuf> {
        let root = PathBuf::from(format!("/proc/{pid}/root"));
        if !self.has_original_files(machine) || !self.host.exists(&root) {
            return None;
        }
        Some(root.join(as_relative_path(path)))
    }

    /// The cache that is written to.
    pub fn own_cache(&self) -> Option<Cache> {
        self.options.buildid_dir.clone().map(Cache::new)
    }

    /// What `make` makes of `source`, from the cache's index of it if there is one.
    pub fn indexed<T: Indexed, E>(
        &self,
        kind: &str,
        source: &Bytes,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        match &self.indexes {
            Some(indexes) => indexes.get_or_make(kind, source, make),
            None => make(),
        }
    }

    /// For what is looked for once for each process and is seldom there, such as a perf map file.
    /// Its folder is listed once, unless samples are still being taken.
    pub fn has_file_of_process(&self, path: &Path) -> bool {
        if !self.is_streaming()
            && let Some(is_listed) = self.listings.has(&*self.host, path)
        {
            return is_listed;
        }
        self.host.exists(path)
    }

    /// Every cache that is read. perf looks for one under `--symfs` too.
    pub fn caches(&self) -> impl Iterator<Item = Cache> + use<> {
        let mut roots = self.options.other_caches.clone();
        roots.extend(self.options.buildid_dir.clone());
        roots.extend(self.options.symfs.as_ref().map(|root| root.join(".debug")));
        roots.into_iter().map(Cache::new)
    }

    /// The files of this kind that the caches hold for a build id.
    pub fn cached(&self, id: Option<BuildId>, kind: EntryKind) -> Vec<PathBuf> {
        let Some(id) = id else {
            return Vec::new();
        };
        self.caches()
            .filter_map(|cache| cache.find(&id, kind))
            .collect()
    }
}
