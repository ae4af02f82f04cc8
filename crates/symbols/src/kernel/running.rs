//! The kernel that this machine runs, for commands that have no recording yet.

use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base::decompress::unpack_file;
use base::file::Bytes;
use base::{Arch, BuildId, MachineId};
use bstr::ByteSlice;
use objfile::elf::Elf;
use objfile::kallsyms::{self, Kallsyms, ModuleLine, module_lines};

use super::facts::{PAGE, page_end};
use super::kcore::KcoreFile;
use super::list::Extent;
use super::machine::{ImageSlot, Kernel, Origin};
use super::procfs::{LIVE_KALLSYMS, Procfs, hidden_addresses, placement_in};
use crate::cache::{BUILD_IDS_FILE, Cache, EntryKind, MODULES_FILE, write_atomically};
use crate::captured::LoadedModule;
use crate::context::Context;
use crate::embedded::Placement;
use crate::gate::Log;
use crate::host::Host;
use crate::options::{Options, Recorded};
use crate::trail::{Need, Refusal, Source, Trail};

/// Per-CPU variables may come before `_text`, but not more of them than this.
const HEAD_OF_KALLSYMS: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SavedKcore {
    New(PathBuf),
    /// The cache had a copy of this placement already.
    Present(PathBuf),
}

/// The running kernel. `record`, `top`, `probe` and `doctor` ask it for its placement and its
/// files, which pass the same gate as a recording's.
pub struct Running {
    kernel: Kernel,
    procfs: Procfs,
    whole_list: OnceLock<Option<Bytes>>,
}

impl Running {
    pub fn new(host: Arc<dyn Host>, options: Options) -> Running {
        let arch = host
            .bytes(Path::new("/proc/sys/kernel/arch"))
            .unwrap_or_default();
        let recorded = Recorded {
            arch: Arch::from_uname(&arch),
            release: host.release().map(Into::into),
            live: true,
            ..Recorded::default()
        };
        let context = Context::new(host, options, recorded);
        Running::of(
            Kernel::new(Arc::new(context), MachineId::HOST),
            Procfs::live(),
        )
    }

    /// The kernel whose `kallsyms`, `modules` and `kcore` are in `folder`, and its notes in
    /// `../sys`.
    pub fn with_proc(self, folder: &Path) -> Running {
        let procfs = Procfs {
            proc: folder.to_owned(),
            sys: folder.parent().unwrap_or(Path::new("..")).join("sys"),
        };
        Running::of(self.kernel, procfs)
    }

    fn of(kernel: Kernel, procfs: Procfs) -> Running {
        kernel.facts().build_id = procfs.kernel_build_id(kernel.host());
        Running {
            kernel,
            procfs,
            whole_list: OnceLock::new(),
        }
    }

    fn host(&self) -> &dyn Host {
        self.kernel.host()
    }

    /// The cache, and what this kernel is filed under.
    fn cache(&self) -> Option<(Cache, BuildId)> {
        Some((self.kernel.context.own_cache()?, self.build_id()?))
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    pub fn release(&self) -> Option<&str> {
        self.kernel.release()
    }

    /// The kernel formats each line as it is read, so only the first few are.
    fn head_of_list(&self) -> Option<Vec<u8>> {
        let mut file = self
            .host()
            .open(&self.procfs.kallsyms_path())
            .ok()?
            .take(HEAD_OF_KALLSYMS);
        let mut head = Vec::new();
        loop {
            // One more page is read, since `_text` may follow `_stext`, as its alias.
            let is_last = placement_in(&head).is_some();
            let len = file.by_ref().take(PAGE).read_to_end(&mut head).unwrap_or(0);
            if is_last || len == 0 {
                return Some(head);
            }
        }
    }

    /// `None` where the kernel hides its addresses.
    fn reference(&self) -> Option<Placement> {
        placement_in(&self.head_of_list()?)
            .or_else(|| placement_in(self.whole_list()?))
            .filter(|placement| placement.address != 0)
    }

    fn whole_list(&self) -> Option<&Bytes> {
        let path = self.procfs.kallsyms_path();
        self.whole_list
            .get_or_init(|| self.host().bytes(&path).ok())
            .as_ref()
    }

    fn cached_list_path(&self) -> Option<PathBuf> {
        let (cache, id) = self.cache()?;
        cache.find(&id, EntryKind::Kallsyms)
    }

    fn cached_list(&self) -> Option<Bytes> {
        let text = self.host().bytes(&self.cached_list_path()?).ok()?;
        text.ends_with(b"\n").then_some(text)
    }

    /// Where the kernel lies, and where its code ends. `None` where it hides its addresses.
    pub fn placement(&self) -> Option<(Placement, Option<u64>)> {
        let placement = self.reference()?;
        let end = self
            .cached_list()
            .and_then(|text| end_of_code(&placement, &text))
            .or_else(|| end_of_code(&placement, self.whole_list()?));
        Some((placement, end))
    }

    /// `None` for a module that is not loaded, or has no build id.
    pub fn module_build_id(&self, name: &[u8]) -> Option<BuildId> {
        self.procfs.module_build_id(self.host(), name)
    }

    /// The loaded modules, by address.
    pub fn modules(&self) -> Vec<(ModuleLine, Option<BuildId>)> {
        let mut modules = Vec::new();
        for line in self.procfs.modules(self.host()) {
            let id = self.module_build_id(&line.name);
            modules.push((line, id));
        }
        modules.sort_by_key(|(line, _)| line.address);
        modules
    }

    /// Where a module of this name is installed.
    pub fn module_path(&self, name: &[u8]) -> Option<&Path> {
        Some(self.kernel.installed_files_of(name).first()?)
    }

    /// Reads all of /proc/kallsyms anew.
    pub fn module_symbols(&self, name: &[u8]) -> Option<LoadedModule> {
        self.procfs.loaded_module(self.host(), name)
    }

    /// The kallsyms of the options, or else the kernel's own, with its path.
    pub fn kallsyms(&self) -> (PathBuf, Result<Kallsyms, Refusal>) {
        let path = self
            .kernel
            .given_kallsyms()
            .unwrap_or(Path::new(LIVE_KALLSYMS));
        (path.to_owned(), self.read_whole_list(path))
    }

    fn read_whole_list(&self, path: &Path) -> Result<Kallsyms, Refusal> {
        let list = Kallsyms::parse(&unpack_file(self.host().given_bytes(path)?)?)?;
        Extent::of(&list, path == Path::new(LIVE_KALLSYMS))?.require_whole()?;
        Ok(list)
    }

    fn open_kcore(&self) -> Result<KcoreFile, Refusal> {
        KcoreFile::open(self.host(), &self.procfs.kcore_path())
    }

    /// Whether the kernel's memory can be read.
    pub fn check_kcore(&self) -> Result<(), Refusal> {
        self.open_kcore().map(drop)
    }

    /// Some of the kernel's memory, from kcore.
    pub fn read_memory(&self, addresses: &Range<u64>) -> Result<Vec<u8>, Refusal> {
        Ok(self.open_kcore()?.read(addresses)?)
    }

    /// Opens a vmlinux or boot image that the user named, whichever kernel it is of.
    pub fn open_given_vmlinux(&self, path: &Path) -> Result<Elf, Refusal> {
        let host = self.kernel.context.host.clone();
        let context = Context::new(host, Options::default(), Recorded::default());
        let any_kernel = Kernel::new(Arc::new(context), MachineId::HOST);
        let slot = ImageSlot::new(Source::Vmlinux, path.to_owned(), Origin::Given);
        Ok(any_kernel.identify_image(&slot)?.value)
    }

    /// Whether the gate verifies `vmlinux` as this kernel's.
    pub fn is_built_from(&self, vmlinux: &Elf) -> bool {
        self.kernel
            .check_build_id(vmlinux.build_id())
            .is_ok_and(|it| it.is_verified())
    }

    /// Whether the kallsyms in `folder` is of this boot, with the modules as they are now.
    fn is_current(&self, folder: &Path, reference: &Placement) -> bool {
        let [text, modules, build_ids] = ["kallsyms", MODULES_FILE, BUILD_IDS_FILE]
            .map(|name| self.host().bytes(&folder.join(name)).unwrap_or_default());
        let now = self.procfs.companions(self.host());
        placement_in(&text).as_ref() == Some(reference)
            && kallsyms::address_of(&text, "_etext").is_some()
            && text.ends_with(b"\n")
            && module_lines(&modules) == module_lines(&now.modules)
            && (build_ids.is_empty() || *build_ids == *now.build_ids.as_bytes())
    }

    /// Puts this boot's kallsyms into the cache, unless it is there or shows only zeros.
    pub fn remember(&self) -> io::Result<()> {
        let Some((cache, _)) = self.cache() else {
            return Ok(());
        };
        let Some(reference) = self.reference() else {
            return Ok(());
        };
        if let Some(path) = self.cached_list_path()
            && path
                .parent()
                .is_some_and(|folder| self.is_current(folder, &reference))
        {
            return Ok(());
        }
        let text = self.whole_list().ok_or_else(hidden_addresses)?;
        self.procfs.store_kallsyms(self.host(), &cache, text)?;
        Ok(())
    }

    /// Writes `kcore`, with only the code, and `kallsyms` and `modules` into `folder`, as perf
    /// does.
    pub fn save_kcore(&self, folder: &Path) -> io::Result<()> {
        let kcore = self
            .open_kcore()
            .map_err(|refusal| self.unreadable_kcore(refusal.reason))?;
        let companions = self.procfs.companions(self.host());
        let text = self.host().bytes(&self.procfs.kallsyms_path())?;
        let list = Kallsyms::parse(&text).map_err(io::Error::other)?;
        let pieces = self.read_code(&kcore, &list)?;
        if self.procfs.modules(self.host()) != module_lines(&companions.modules) {
            return Err(io::Error::other(
                "a module was loaded or unloaded while kcore was copied; try again",
            ));
        }

        companions.write_into(folder)?;
        write_atomically(&folder.join("kallsyms"), &text)?;
        let compact = kcore.headers.compact(pieces).map_err(io::Error::other)?;
        write_atomically(&folder.join("kcore"), &compact)
    }

    /// The pages of the core kernel, of each module and of generated code, each piece with its address.
    fn read_code(&self, kcore: &KcoreFile, list: &Kallsyms) -> io::Result<Vec<(u64, Vec<u8>)>> {
        let start = list
            .core
            .address_of(b"_stext")
            .or_else(|| list.core.address_of(b"_text"));
        let (Some(start), Some(end), false) = (start, list.core.address_of(b"_etext"), list.zeroed)
        else {
            return Err(hidden_addresses());
        };
        let core = read_pages(kcore, start, end.saturating_sub(1));
        let mut pieces = vec![core.map_err(|error| self.unreadable_kcore(error.to_string()))?];

        for module in list.modules.iter().filter(|module| !module.is_made_up()) {
            if let Some(first) = module.code().next()
                && let Some(last) = module.code().next_back()
            {
                // The last function may reach into the next page, which need not exist.
                let piece = read_pages(kcore, first.address, last.address.saturating_add(PAGE))
                    .or_else(|_| read_pages(kcore, first.address, last.address));
                pieces.extend(piece);
            }
        }
        for run in generated_code(list) {
            pieces.extend(read_while_mapped(kcore, run));
        }
        Ok(pieces)
    }

    fn unreadable_kcore(&self, reason: String) -> io::Error {
        io::Error::other(format!(
            "cannot read {}: {reason}",
            self.procfs.kcore_path().display()
        ))
    }

    /// Keeps one copy of kcore for each placement of the kernel and its modules.
    pub fn cache_kcore(&self, even_if_present: bool) -> io::Result<SavedKcore> {
        let Some((cache, id)) = self.cache() else {
            return Err(io::Error::other(
                "the kernel shows no build id in /sys/kernel/notes",
            ));
        };
        let reference = self.reference().ok_or_else(hidden_addresses)?;
        if !even_if_present {
            for folder in cache.saved_kcores(&id) {
                if self.is_current(&folder, &reference)
                    && KcoreFile::open(self.host(), &folder.join("kcore")).is_ok()
                {
                    return Ok(SavedKcore::Present(folder));
                }
            }
        }
        Ok(SavedKcore::New(
            cache.add_kcore(&id, |folder| self.save_kcore(folder))?,
        ))
    }

    /// A vmlinux of the running kernel: one with DWARF if there is one, else any, else perhaps the
    /// boot image.
    pub fn vmlinux(&self, with_boot_image: bool) -> (Option<(PathBuf, Elf)>, Trail) {
        let log = Log::default();
        let gate = self.kernel.gate(&log, Need::Names);
        let mut best = None;
        for slot in self.kernel.images() {
            if slot.source == Source::BootImage && (best.is_some() || !with_boot_image) {
                break;
            }
            let offer = self.kernel.identify_image(slot);
            let Some(elf) = gate.admit(slot.source, &slot.path, offer) else {
                continue;
            };
            if elf.has_dwarf() || slot.is_given() {
                return (Some((slot.path.clone(), elf)), log.trail(None));
            }
            best.get_or_insert((slot.path.clone(), elf));
        }
        let remedy = "install the kernel's debug package, or pass -k with its vmlinux";
        (best, log.trail(Some(remedy.into())))
    }

    /// The file of a loaded or installed module: one with DWARF if there is one.
    pub fn module(&self, name: &[u8]) -> (Option<(PathBuf, Elf)>, Trail) {
        let name = name.replace("-", "_");
        let build_id = self.module_build_id(&name);
        let log = Log::default();
        let gate = self.kernel.context.gate(&log, Need::Names, build_id);

        let mut without_dwarf = None;
        let with_dwarf = self
            .kernel
            .search_module_files(&name, None, build_id, |path| {
                if let Some(elf) = gate.admit(Source::ModuleFile, &path, gate.open_elf(&path)) {
                    if elf.has_dwarf() {
                        return ControlFlow::Break((path, elf));
                    }
                    without_dwarf.get_or_insert((path, elf));
                }
                ControlFlow::Continue(())
            });
        if with_dwarf.is_some() {
            return (with_dwarf, log.trail(None));
        }
        let remedy = "install the kernel's debug package, or give the path of the module's file";
        (without_dwarf, log.trail(Some(remedy.into())))
    }
}

/// Where `_etext` is in a kernel that lies at `placement`, by a kallsyms of any of its boots.
fn end_of_code(placement: &Placement, kallsyms: &[u8]) -> Option<u64> {
    let listed = placement_in(kallsyms)?;
    if listed.reference != placement.reference || listed.address == 0 {
        return None;
    }
    let size = kallsyms::address_of(kallsyms, "_etext")?.checked_sub(listed.address)?;
    placement.address.checked_add(size)
}

/// The pages on which BPF programs and trampolines may lie. On arm64 they are far from the modules
/// and from each other, so one piece for all would take hundreds of megabytes.
fn generated_code(list: &Kallsyms) -> Vec<Range<u64>> {
    /// The list gives no sizes. Few programs are longer.
    const REACH: u64 = 64 << 10;
    let made_up = list.modules.iter().filter(|module| module.is_made_up());
    let mut starts: Vec<u64> = made_up
        .flat_map(|it| it.code())
        .map(|it| it.address)
        .collect();
    starts.sort_unstable();

    let mut runs: Vec<Range<u64>> = Vec::new();
    for start in starts {
        let end = page_end(start.saturating_add(REACH));
        match runs.last_mut() {
            Some(run) if start < run.end => run.end = end,
            _ => runs.push(start & !(PAGE - 1)..end),
        }
    }
    runs
}

/// The parts of `run` that hold anything. kcore gives zeros for pages that are not mapped.
fn read_while_mapped(kcore: &KcoreFile, run: Range<u64>) -> Vec<(u64, Vec<u8>)> {
    let mut pieces: Vec<(u64, Vec<u8>)> = Vec::new();
    for address in run.step_by(PAGE as usize) {
        let page = read_pages(kcore, address, address).map(|(_, page)| page);
        let Some(page) = page.ok().filter(|page| page.iter().any(|&byte| byte != 0)) else {
            continue;
        };
        match pieces.last_mut() {
            Some((start, bytes)) if *start + bytes.len() as u64 == address => bytes.extend(page),
            _ => pieces.push((address, page)),
        }
    }
    pieces
}

/// The pages from the one of `first` to the one of `last`, with their address.
fn read_pages(kcore: &KcoreFile, first: u64, last: u64) -> io::Result<(u64, Vec<u8>)> {
    let start = first & !(PAGE - 1);
    Ok((start, kcore.read(&(start..page_end(last)))?))
}
