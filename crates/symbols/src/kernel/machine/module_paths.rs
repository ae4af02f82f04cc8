//! Where the files of modules may be.

use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base::BuildId;
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;

use super::Kernel;
use crate::cache::{EntryKind, debug_file_by_id};
use crate::kernel::names::{MODULE_SUFFIXES, module_name, without_module_suffix};
use crate::map::as_path;

/// Deeper than any kernel's tree of modules.
const MAX_DEPTH: usize = 12;

impl Kernel {
    /// Shows `visit` each file that may be a module's, once, until it breaks off with a result.
    /// `recorded` is where the recorded machine had the file.
    pub fn search_module_files<T>(
        &self,
        name: &[u8],
        recorded: Option<&[u8]>,
        id: Option<BuildId>,
        mut visit: impl FnMut(PathBuf) -> ControlFlow<T>,
    ) -> Option<T> {
        // The whole tree of modules is walked only if the likely places fail.
        let installed = std::iter::once_with(|| self.installed_paths(name)).flatten();
        let mut seen = Vec::new();
        for path in self.likely_paths(recorded, id).into_iter().chain(installed) {
            let real = self
                .host()
                .locate(&path)
                .canonicalize()
                .unwrap_or_else(|_| path.clone());
            if seen.contains(&real) {
                continue;
            }
            seen.push(real);
            if let ControlFlow::Break(found) = visit(path) {
                return Some(found);
            }
        }
        None
    }

    fn likely_paths(&self, recorded: Option<&[u8]>, id: Option<BuildId>) -> Vec<PathBuf> {
        let mut paths = self.context.cached(id, EntryKind::Elf);
        paths.extend(self.context.cached(id, EntryKind::Debug));
        if let Some(recorded) = recorded {
            paths.extend(self.context.rooted(self.machine, recorded));
            paths.extend(self.relatives_of(recorded));
        }
        if let Some(id) = id
            && let Some(debug_file) = self.rooted(debug_file_by_id(&id))
            && self.host().exists(&debug_file)
        {
            paths.push(debug_file);
        }
        paths
    }

    fn installed_paths(&self, name: &[u8]) -> Vec<PathBuf> {
        let root = self.context.root(self.machine).unwrap_or_default();
        let mut paths = Vec::new();
        for path in self.installed_files_of(name) {
            let on_machine = Path::new("/").join(path.strip_prefix(&root).unwrap_or(path));
            paths.push(path.clone());
            paths.extend(self.relatives_of(on_machine.as_os_str().as_bytes()));
        }
        paths
    }

    /// The other places of a module that the machine had at `path`: compressed otherwise, in the
    /// debug folder, or in the build tree of a given vmlinux. Only those that exist.
    fn relatives_of(&self, path: &[u8]) -> Vec<PathBuf> {
        let Some(stem) = without_module_suffix(path) else {
            return Vec::new();
        };
        let stem = stem.strip_prefix(b"/usr").unwrap_or(stem);
        let mut paths = Vec::new();
        for folder in ["", "/usr", "/usr/lib/debug", "/usr/lib/debug/usr"] {
            for suffix in MODULE_SUFFIXES {
                let path = [folder.as_bytes(), stem, suffix.as_bytes()].concat();
                paths.extend(self.context.rooted(self.machine, &path));
            }
        }
        if self.machine.is_host()
            && let Some(tree) = self.given_vmlinux().and_then(Path::parent)
            && let Some((_, in_tree)) = stem.split_once_str("/kernel/")
        {
            paths.push(tree.join(as_path(&[in_tree, b".ko"].concat())));
        }
        paths.retain(|path| self.host().exists(path));
        paths
    }

    /// The files that are installed for a module of this release.
    pub fn installed_files_of(&self, name: &[u8]) -> &[PathBuf] {
        let modules = self
            .installed_modules
            .get_or_init(|| self.walk_module_trees());
        modules.get(name.as_bstr()).map_or(&[], Vec::as_slice)
    }

    fn module_trees(&self) -> Vec<PathBuf> {
        let mut trees = Vec::new();
        for folder in ["/lib/modules", "/usr/lib/modules"]
            .iter()
            .filter_map(|it| self.rooted(it))
        {
            if let Some(release) = self.release() {
                trees.push(folder.join(release));
            } else if !self.machine.is_host() {
                trees.extend(self.host().list(&folder));
            }
        }
        trees.dedup_by_key(|tree| self.host().locate(tree).canonicalize().ok());
        trees
    }

    fn walk_module_trees(&self) -> HashMap<BString, Vec<PathBuf>> {
        let mut modules: HashMap<BString, Vec<PathBuf>> = HashMap::new();
        let mut folders: Vec<_> = self
            .module_trees()
            .into_iter()
            .map(|tree| (tree, 0))
            .collect();
        while let Some((folder, depth)) = folders.pop() {
            for path in self.host().list(&folder) {
                if let Some(name) = module_name(path.as_os_str().as_bytes()) {
                    modules.entry(name).or_default().push(path);
                    continue;
                }
                // `build` and `source` are links to whole source trees.
                let entry = self.host().locate(&path).symlink_metadata();
                if depth < MAX_DEPTH && entry.is_ok_and(|entry| entry.is_dir()) {
                    folders.push((path, depth + 1));
                }
            }
        }
        modules
    }
}
