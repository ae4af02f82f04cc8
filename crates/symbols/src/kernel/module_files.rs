//! `.ko` files: where they may be, and whether they are the recorded module's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base::text::printable;
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::elf::Elf;
use objfile::module::{PlacedModule, modinfo};

use super::machine::Kernel;
use super::module::Module;
use crate::cache::{EntryKind, debug_file_by_id};
use crate::gate::{Offer, Proof};
use crate::object::{Contents, base_name};
use crate::{Confidence, Fault, Need, Refusal, Source};

const SUFFIXES: [&str; 4] = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"];
/// Deeper than any kernel's tree of modules.
const MAX_DEPTH: usize = 12;

fn without_suffix(path: &[u8]) -> Option<&[u8]> {
    SUFFIXES
        .iter()
        .chain(&[".ko.debug"])
        .find_map(|suffix| path.strip_suffix(suffix.as_bytes()))
}

/// The kernel's name for the module that a recording calls `[name]` or `/path/name.ko`.
pub fn module_name(path: &[u8]) -> Option<BString> {
    let in_brackets = || {
        path.strip_prefix(b"[")?
            .strip_suffix(b"]")
            .filter(|name| !name.contains_str("kernel.k"))
    };
    Some(
        without_suffix(base_name(path))
            .or_else(in_brackets)?
            .replace("-", "_")
            .into(),
    )
}

impl Kernel {
    pub fn installed_modules(&self) -> &HashMap<BString, Vec<PathBuf>> {
        self.installed_modules.get_or_init(|| {
            let host = &self.context.host;
            let trees = ["/lib/modules", "/usr/lib/modules"]
                .iter()
                .filter_map(|folder| self.rooted(folder));
            let trees = trees.flat_map(|folder| match self.release() {
                Some(release) => vec![folder.join(release)],
                None if self.machine.is_host() => Vec::new(),
                None => host.list(&folder),
            });
            let mut folders: Vec<(PathBuf, usize)> = trees.map(|tree| (tree, 0)).collect();
            folders.dedup_by_key(|(tree, _)| host.locate(tree).canonicalize().ok());
            let mut modules: HashMap<BString, Vec<PathBuf>> = HashMap::new();
            while let Some((folder, depth)) = folders.pop() {
                for path in host.list(&folder) {
                    // `build` and `source` are links to whole source trees.
                    let is_folder = || {
                        host.locate(&path)
                            .symlink_metadata()
                            .is_ok_and(|found| found.is_dir())
                    };
                    match module_name(path.as_os_str().as_bytes()) {
                        Some(name) => modules.entry(name).or_default().push(path),
                        None if depth < MAX_DEPTH && is_folder() => folders.push((path, depth + 1)),
                        None => {}
                    }
                }
            }
            modules
        })
    }

    /// The other places of a module that the machine had at `path`: compressed otherwise, in the debug folder, or in
    /// the build tree of a given vmlinux. Only those that exist.
    fn relatives_of(&self, path: &[u8]) -> Vec<PathBuf> {
        let Some(stem) = without_suffix(path) else {
            return Vec::new();
        };
        let stem = stem.strip_prefix(b"/usr").unwrap_or(stem);
        let mut paths = Vec::new();
        for folder in ["", "/usr", "/usr/lib/debug", "/usr/lib/debug/usr"] {
            let names = SUFFIXES
                .iter()
                .chain(&[".ko.debug"])
                .map(|it| [folder.as_bytes(), stem, it.as_bytes()].concat());
            paths.extend(names.filter_map(|name| self.context.rooted(self.machine, &name)));
        }
        let tree = self
            .context
            .options
            .vmlinux
            .as_deref()
            .and_then(Path::parent)
            .filter(|_| self.machine.is_host());
        if let Some((tree, (_, in_tree))) = tree.zip(stem.split_once_str("/kernel/")) {
            paths.push(tree.join(OsStr::from_bytes(&[in_tree, b".ko"].concat())));
        }
        paths.retain(|path| self.context.host.metadata(path).is_ok());
        paths
    }

    /// Lazily, since the last step walks the whole tree of modules.
    pub fn module_paths<'a>(
        &'a self,
        name: &'a [u8],
        recorded: Option<&'a [u8]>,
        id: Option<base::BuildId>,
    ) -> impl Iterator<Item = PathBuf> {
        let cached = [EntryKind::Elf, EntryKind::Debug]
            .into_iter()
            .flat_map(move |kind| self.context.cached(id, kind));
        let by_id = id.and_then(|id| self.rooted(debug_file_by_id(&id)));
        let by_id = by_id.filter(|path| self.context.host.metadata(path).is_ok());
        let at_path = recorded.into_iter().flat_map(|path| {
            self.context
                .rooted(self.machine, path)
                .into_iter()
                .chain(self.relatives_of(path))
        });
        let root = self.context.root(self.machine).unwrap_or_default();
        let installed = std::iter::once_with(move || self.installed_modules().get(name.as_bstr()))
            .flatten()
            .flatten();
        let installed = installed.flat_map(move |path| {
            let on_machine = Path::new("/").join(path.strip_prefix(&root).unwrap_or(path));
            [path.clone()]
                .into_iter()
                .chain(self.relatives_of(on_machine.as_os_str().as_bytes()))
        });
        let mut seen = Vec::new();
        cached
            .chain(at_path)
            .chain(by_id)
            .chain(installed)
            .filter(move |path| {
                let real = self
                    .context
                    .host
                    .locate(path)
                    .canonicalize()
                    .unwrap_or_else(|_| path.clone());
                !seen.contains(&real) && (seen.push(real), true).1
            })
    }
}

impl Module {
    /// The first file of this module that passes `suits`, which otherwise says what the file lacks.
    pub fn find_file(
        &self,
        need: Need,
        suits: impl Fn(&PlacedModule) -> Result<(), &'static str>,
    ) -> Option<(PathBuf, PlacedModule)> {
        let gate = self.gate(need);
        let listed = self
            .kernel
            .facts()
            .listed_modules
            .get(&self.map.name)
            .map(|(path, _)| path.clone());
        let recorded = [Some(&self.map.path), listed.as_ref()]
            .into_iter()
            .flatten()
            .find(|path| path.starts_with(b"/"));
        let mut paths = self.kernel.module_paths(
            &self.map.name,
            recorded.map(|path| &path[..]),
            self.build_id(),
        );
        paths.find_map(|path| {
            let offer = gate.open_elf(&path).and_then(|elf| {
                let module = PlacedModule::new(elf, self.map.range.start, self.kernel.loader())?;
                suits(&module).map_err(|lack| Refusal::new(Fault::Lacking, lack))?;
                let proof = match self.build_id() {
                    Some(_) => Proof::BuildId(module.elf.build_id()),
                    None => self.infer_identity(&module.elf)?,
                };
                if module
                    .end()
                    .is_some_and(|end| end.saturating_sub(1) > self.map.range.end)
                {
                    return Err(Refusal::new(
                        Fault::Mismatch,
                        "its code does not match the recorded map: it is too long",
                    ));
                }
                Ok(Offer {
                    value: module,
                    proof,
                })
            });
            gate.admit(Source::ModuleFile, &path, offer)
                .map(|module| (path, module))
        })
    }

    /// Where perf read kcore, it recorded no build ids for modules.
    fn infer_identity(&self, elf: &Elf) -> Result<Proof, Refusal> {
        let mismatch = |reason: String| Err(Refusal::new(Fault::Mismatch, reason));
        if let Some(name) = modinfo(elf, "name").filter(|name| *name != self.map.name) {
            return mismatch(format!("it is a different module, {}", printable(&name)));
        }
        let magic = modinfo(elf, "vermagic");
        let built_for = magic.as_ref().and_then(|magic| magic.split_str(" ").next());
        if let Some((built_for, release)) = built_for.zip(self.kernel.release())
            && built_for != release.as_bytes()
        {
            return mismatch(format!(
                "it was built for a different kernel, {}",
                printable(built_for)
            ));
        }
        match self.kernel.installed_is_recorded() {
            Some(false) => mismatch("it is installed with another build of the kernel".into()),
            Some(true) if self.map.is_in_tree() => Ok(Proof::Other(
                Confidence::Inferred,
                "it is installed with the recorded kernel".into(),
            )),
            _ => Ok(Proof::BuildId(None)),
        }
    }
}
