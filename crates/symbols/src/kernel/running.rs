//! The kernel that this machine runs, for commands that have no recording yet.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base::decompress::unpack_file;
use base::file::Bytes;
use base::{Arch, BuildId, MachineId};
use objfile::elf::Elf;
use objfile::kallsyms::{self, Kallsyms, ModuleLine, ModuleSymbols, module_lines};

use super::kcore::ValidKcore;
use super::lists::{
    BUILD_IDS_FILE, LIVE_KALLSYMS, build_id_of_notes, check_whole, cut_off, module_notes,
};
use super::machine::{Facts, ImageSlot, Kernel};
use super::{KERNEL_NAME, PAGE};
use crate::cache::{Cache, EntryKind, write_atomically};
use crate::context::Context;
use crate::gate::{Gate, Log, Offer, Proof};
use crate::{Confidence, Host, Need, Options, Placement, Recorded, Refusal, Source, Trail};

/// Per-CPU variables may come before `_text`, but not more of them than this.
const HEAD_OF_KALLSYMS: u64 = 256 << 10;

/// A module's symbols as the kernel listed them while it was loaded.
#[derive(Clone, Debug)]
pub struct LoadedModule {
    pub(super) symbols: ModuleSymbols,
    pub(super) build_id: Option<BuildId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SavedKcore {
    New(PathBuf),
    /// The cache had a copy of this placement already.
    Present(PathBuf),
}

pub struct Running {
    kernel: Kernel,
    proc: PathBuf,
    /// Where `sys` is.
    root: PathBuf,
    whole_list: OnceLock<Option<Bytes>>,
}

fn hidden() -> io::Error {
    io::Error::other(
        "/proc/kallsyms shows only zeros; run as root, with kernel.kptr_restrict at 0 or 1",
    )
}

fn placement_in(text: &[u8]) -> Option<Placement> {
    let found = |name: &str| {
        Some(Placement {
            reference: name.into(),
            address: kallsyms::address_of(text, name)?,
        })
    };
    found("_text").or_else(|| found("_stext"))
}

impl Running {
    pub fn new(host: Arc<dyn Host>, options: Options) -> Running {
        let facts = Facts {
            build_id: build_id_of_notes(&*host, "/sys/kernel/notes".as_ref()),
            ..Facts::default()
        };
        let arch = host
            .bytes("/proc/sys/kernel/arch".as_ref())
            .ok()
            .and_then(|name| Arch::from_uname(&name));
        let recorded = Recorded {
            arch,
            release: Self::release_of(&*host).map(Into::into),
            live: true,
            ..Recorded::default()
        };
        let kernel = Kernel::with_facts(
            Arc::new(Context::new(host, options, recorded)),
            MachineId::HOST,
            facts,
        );
        Running {
            kernel,
            proc: "/proc".into(),
            root: "/".into(),
            whole_list: OnceLock::new(),
        }
    }

    /// The kernel whose `kallsyms`, `modules` and `kcore` are in `folder`, and its notes in `../sys`.
    pub fn with_proc(self, folder: &Path) -> Running {
        let root = folder.parent().map_or_else(|| "..".into(), Path::to_owned);
        self.kernel.facts().build_id =
            build_id_of_notes(self.host(), &root.join("sys/kernel/notes"));
        Running {
            proc: folder.to_owned(),
            root,
            ..self
        }
    }

    pub(super) fn release_of(host: &dyn Host) -> Option<String> {
        let release = host.bytes("/proc/sys/kernel/osrelease".as_ref()).ok()?;
        Some(str::from_utf8(&release).ok()?.trim().to_owned())
    }

    fn host(&self) -> &dyn Host {
        &*self.kernel.context.host
    }

    fn cache(&self) -> Option<(Cache, BuildId)> {
        self.kernel
            .context
            .options
            .buildid_dir
            .clone()
            .map(Cache::new)
            .zip(self.build_id())
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.kernel.build_id()
    }

    pub fn release(&self) -> Option<&str> {
        self.kernel.release()
    }

    /// The kernel formats each line as it is read, so only the first few are. `None` where it hides its addresses.
    fn reference(&self) -> Option<Placement> {
        let mut file = self
            .host()
            .open(&self.proc.join("kallsyms"))
            .ok()?
            .take(HEAD_OF_KALLSYMS);
        let mut head = Vec::new();
        let mut read_more = |head: &mut Vec<u8>| {
            file.by_ref()
                .take(PAGE)
                .read_to_end(head)
                .is_ok_and(|len| len > 0)
        };
        while placement_in(&head).is_none() && read_more(&mut head) {}
        // `_text` may follow `_stext`, as its alias.
        read_more(&mut head);
        placement_in(&head)
            .or_else(|| placement_in(self.whole_list()?))
            .filter(|placement| placement.address != 0)
    }

    fn whole_list(&self) -> Option<&Bytes> {
        self.whole_list
            .get_or_init(|| self.host().bytes(&self.proc.join("kallsyms")).ok())
            .as_ref()
    }

    fn cached_list(&self) -> Option<(PathBuf, Bytes)> {
        let (cache, id) = self.cache()?;
        let path = cache.find(&id, EntryKind::Kallsyms)?;
        let text = self
            .host()
            .bytes(&path)
            .ok()
            .filter(|text| text.ends_with(b"\n"))?;
        Some((path, text))
    }

    /// Where the kernel lies, and where its code ends. `None` where it hides its addresses.
    pub fn placement(&self) -> Option<(Placement, Option<u64>)> {
        let placement = self.reference()?;
        let end_by = |text: &Bytes| {
            let own = placement_in(text)
                .filter(|own| own.reference == placement.reference && own.address != 0)?;
            placement
                .address
                .checked_add(kallsyms::address_of(text, "_etext")?.checked_sub(own.address)?)
        };
        let end = self
            .cached_list()
            .and_then(|(_, text)| end_by(&text))
            .or_else(|| end_by(self.whole_list()?));
        Some((placement, end))
    }

    /// `None` for a module that is not loaded, or has no build id.
    pub fn module_build_id(&self, name: &[u8]) -> Option<BuildId> {
        build_id_of_notes(self.host(), &module_notes(&self.root, name)?)
    }

    /// The loaded modules, by address.
    pub fn modules(&self) -> Vec<(ModuleLine, Option<BuildId>)> {
        let mut lines = module_lines(
            &self
                .host()
                .bytes(&self.proc.join("modules"))
                .unwrap_or_default(),
        );
        lines.sort_by_key(|line| line.address);
        lines
            .into_iter()
            .map(|line| (line.clone(), self.module_build_id(&line.name)))
            .collect()
    }

    /// Where a module of this name is installed.
    pub fn module_path(&self, name: &[u8]) -> Option<&Path> {
        Some(
            self.kernel
                .installed_modules()
                .get(bstr::BStr::new(name))?
                .first()?,
        )
    }

    /// The kallsyms of the options, or else the kernel's own, with its path.
    pub fn kallsyms(&self) -> (PathBuf, Result<Kallsyms, Refusal>) {
        let path = self
            .kernel
            .context
            .options
            .kallsyms
            .clone()
            .unwrap_or_else(|| LIVE_KALLSYMS.into());
        let read = || {
            let list = Kallsyms::parse(&unpack_file(self.host().given_bytes(&path)?)?)?;
            match check_whole(&list, path == Path::new(LIVE_KALLSYMS))? {
                true => Err(cut_off("it has no _etext")),
                false => Ok(list),
            }
        };
        let list = read();
        (path, list)
    }

    /// Whether the kernel's memory can be read.
    pub fn check_kcore(&self) -> Result<(), Refusal> {
        ValidKcore::open(self.host(), &self.proc.join("kcore")).map(drop)
    }

    /// Some of the kernel's memory, from kcore.
    pub fn read_memory(&self, addresses: &Range<u64>) -> Result<Vec<u8>, Refusal> {
        let kcore = ValidKcore::open(self.host(), &self.proc.join("kcore"))?;
        Ok(kcore.read(addresses)?)
    }

    /// Opens a vmlinux or boot image that the user named, whichever kernel it is of.
    pub fn open_given_vmlinux(&self, path: &Path) -> Result<Elf, Refusal> {
        let host = self.kernel.context.host.clone();
        let context = Context::new(host, Options::default(), Recorded::default());
        let any_kernel = Kernel::new(Arc::new(context), MachineId::HOST);
        let slot = ImageSlot {
            given: true,
            ..ImageSlot::new(Source::Vmlinux, path.to_owned(), ())
        };
        Ok(any_kernel.identify_image(&slot)?.0)
    }

    /// Whether the gate verifies `vmlinux` as this kernel's.
    pub fn is_built_from(&self, vmlinux: &Elf) -> bool {
        let log = Log::default();
        let gate = self.kernel.gate(&log, Need::Names);
        let verdict = gate.judge(Proof::BuildId(vmlinux.build_id()));
        matches!(verdict, Ok((Confidence::Verified, _)))
    }

    /// `modules` and the build ids, which go beside a copy of kallsyms.
    fn companions(&self) -> [(&'static str, Vec<u8>); 2] {
        let modules = self
            .host()
            .bytes(&self.proc.join("modules"))
            .unwrap_or_default();
        let of_module = |line: ModuleLine| {
            Some(format!(
                "{} {}\n",
                line.name,
                self.module_build_id(&line.name)?
            ))
        };
        let ids = self
            .build_id()
            .map(|id| format!("vmlinux {id}\n"))
            .into_iter();
        let ids: String = ids
            .chain(module_lines(&modules).into_iter().filter_map(of_module))
            .collect();
        [
            ("modules", modules.to_vec()),
            (BUILD_IDS_FILE, ids.into_bytes()),
        ]
    }

    /// Whether the kallsyms in `folder` is of this boot, with the modules as they are now.
    fn is_current(&self, folder: &Path, reference: &Placement) -> bool {
        let read = |name| self.host().bytes(&folder.join(name)).unwrap_or_default();
        let [(_, modules), (_, ids)] = self.companions();
        let (text, saved_ids) = (read("kallsyms"), read(BUILD_IDS_FILE));
        placement_in(&text).as_ref() == Some(reference)
            && kallsyms::address_of(&text, "_etext").is_some()
            && text.ends_with(b"\n")
            && module_lines(&read("modules")) == module_lines(&modules)
            && (saved_ids.is_empty() || *saved_ids == *ids)
    }

    /// Puts this boot's kallsyms into the cache, unless it is there. One that shows only zeros is never stored.
    pub fn remember(&self) -> io::Result<()> {
        let Some(reference) = self.cache().and_then(|_| self.reference()) else {
            return Ok(());
        };
        let current = |(path, _): (PathBuf, Bytes)| {
            path.parent()
                .is_some_and(|it| self.is_current(it, &reference))
        };
        if self.cached_list().is_some_and(current) {
            return Ok(());
        }
        self.store_kallsyms(self.whole_list().ok_or_else(hidden)?)
    }

    pub(super) fn store_kallsyms(&self, text: &[u8]) -> io::Result<()> {
        let Some((cache, id)) = self.cache() else {
            return Ok(());
        };
        placement_in(text)
            .filter(|placement| placement.address != 0)
            .ok_or_else(hidden)?;
        let companions = self.companions();
        // A reader must never take the old boot's companions for the new list's.
        if let Some(old) = cache.find(&id, EntryKind::Kallsyms) {
            companions
                .iter()
                .for_each(|(name, _)| _ = std::fs::remove_file(old.with_file_name(name)));
        }
        let stored = cache.add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Kallsyms, text)?;
        companions
            .iter()
            .try_for_each(|(name, content)| write_atomically(&stored.with_file_name(name), content))
    }

    /// Reads all of /proc/kallsyms anew.
    pub fn module_symbols(&self, name: &[u8]) -> Option<LoadedModule> {
        let build_id = self.module_build_id(name);
        let list = Kallsyms::parse(&self.host().bytes(LIVE_KALLSYMS.as_ref()).ok()?)
            .ok()
            .filter(|list| !list.zeroed)?;
        Some(LoadedModule {
            symbols: list.module(name)?.clone(),
            build_id,
        })
    }

    /// Writes `kcore`, with only the code, and `kallsyms` and `modules` into `folder`, as perf does.
    pub fn save_kcore(&self, folder: &Path) -> io::Result<()> {
        let path = self.proc.join("kcore");
        let failed =
            |reason: String| io::Error::other(format!("cannot read {}: {reason}", path.display()));
        let kcore =
            ValidKcore::open(self.host(), &path).map_err(|refusal| failed(refusal.reason))?;
        let companions = self.companions();
        let text = self.host().bytes(&self.proc.join("kallsyms"))?;
        let list = Kallsyms::parse(&text).map_err(io::Error::other)?;
        let landmark = |name: &[u8]| {
            list.core
                .address_of(name)
                .filter(|_| !list.zeroed)
                .ok_or_else(hidden)
        };
        let read = |start: u64, last: u64, pages: u64| {
            let start = start & !(PAGE - 1);
            kcore
                .read(&(start..(last & !(PAGE - 1)).saturating_add(pages * PAGE)))
                .map(|bytes| (start, bytes))
        };
        let (start, end) = (
            landmark(b"_stext").or_else(|_| landmark(b"_text"))?,
            landmark(b"_etext")?,
        );
        let mut pieces =
            vec![read(start, end.saturating_sub(1), 1).map_err(|error| failed(error.to_string()))?];
        for module in list.modules.iter().filter(|module| !module.is_made_up()) {
            // The last function may reach into the next page, which need not exist.
            let (Some(first), Some(last)) = (module.code().next(), module.code().next_back())
            else {
                continue;
            };
            pieces.extend(
                read(first.address, last.address, 2)
                    .or_else(|_| read(first.address, last.address, 1)),
            );
        }
        if module_lines(&self.companions()[0].1) != module_lines(&companions[0].1) {
            return Err(io::Error::other(
                "a module was loaded or unloaded while kcore was copied; try again",
            ));
        }
        std::fs::create_dir_all(folder)?;
        companions
            .iter()
            .try_for_each(|(name, content)| write_atomically(&folder.join(name), content))?;
        write_atomically(&folder.join("kallsyms"), &text)?;
        write_atomically(
            &folder.join("kcore"),
            &kcore.headers.compact(pieces).map_err(io::Error::other)?,
        )
    }

    /// Keeps one copy of kcore for each placement of the kernel and its modules.
    pub fn cache_kcore(&self, even_if_present: bool) -> io::Result<SavedKcore> {
        let (cache, id) = self
            .cache()
            .ok_or_else(|| io::Error::other("the kernel shows no build id in /sys/kernel/notes"))?;
        let reference = self.reference().ok_or_else(hidden)?;
        let is_whole = |folder: &Path| ValidKcore::open(self.host(), &folder.join("kcore")).is_ok();
        let present = cache
            .saved_kcores(&id)
            .into_iter()
            .find(|it| self.is_current(it, &reference) && is_whole(it));
        match present {
            Some(folder) if !even_if_present => Ok(SavedKcore::Present(folder)),
            _ => cache
                .add_kcore(&id, |folder| self.save_kcore(folder))
                .map(SavedKcore::New),
        }
    }

    /// A vmlinux of the running kernel: one with DWARF if there is one, else any, else perhaps the boot image.
    pub fn vmlinux(&self, with_boot_image: bool) -> (Option<(PathBuf, Elf)>, Trail) {
        let log = Log::default();
        let gate = self.kernel.gate(&log, Need::Names);
        let mut best = None;
        for slot in self.kernel.images() {
            if (best.is_some() || !with_boot_image) && slot.source == Source::BootImage {
                break;
            }
            let identified = self.kernel.identify_image(slot);
            let offer = identified.map(|(value, confidence, evidence)| Offer {
                value,
                proof: Proof::Other(confidence, evidence),
            });
            match gate.admit(slot.source, &slot.path, offer) {
                Some(elf) if elf.has_dwarf() || slot.given => {
                    return (Some((slot.path.clone(), elf)), log.trail(None));
                }
                Some(elf) => _ = best.get_or_insert((slot.path.clone(), elf)),
                None => {}
            }
        }
        (
            best,
            log.trail(Some(
                "install the kernel's debug package, or pass -k with its vmlinux".into(),
            )),
        )
    }

    /// The file of a loaded or installed module: one with DWARF if there is one.
    pub fn module(&self, name: &[u8]) -> (Option<(PathBuf, Elf)>, Trail) {
        let log = Log::default();
        let name: Vec<u8> = name
            .iter()
            .map(|&byte| if byte == b'-' { b'_' } else { byte })
            .collect();
        let build_id = self.module_build_id(&name);
        let gate = Gate {
            build_id,
            ..self.kernel.gate(&log, Need::Names)
        };
        let mut best = None;
        for path in self.kernel.module_paths(&name, None, build_id) {
            match gate.admit_elf(Source::ModuleFile, &path, Ok) {
                Some(elf) if elf.has_dwarf() => return (Some((path, elf)), log.trail(None)),
                Some(elf) => _ = best.get_or_insert((path, elf)),
                None => {}
            }
        }
        (
            best,
            log.trail(Some(
                "install the kernel's debug package, or give the path of the module's file".into(),
            )),
        )
    }
}
