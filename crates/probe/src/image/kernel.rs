//! The kernel whose probes are wanted: the running one, or another given by its vmlinux.

use std::cell::OnceCell;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use base::{Arch, Endian};
use bstr::ByteSlice;
use objfile::btf::Btf;
use objfile::dwarf::DebugInfo;
use objfile::elf::{self, ET_REL, Elf};
use objfile::kcore::{HEADER_LEN, Kcore};
use symbols::kernel::Running;
use symbols::{Host, Options};

use super::symbols::Symbols;
use super::{Home, Image, Machine};
use crate::error::{Error, Result, fail};
use crate::syntax::parse_number;

const BLACKLIST: &str = "/sys/kernel/debug/kprobes/blacklist";
/// Keeps the sections of a module apart, and away from the address 0 that marks discarded code.
const SECTION_GAP: u64 = 0x1000;

type Vmlinux = (Elf, Rc<Symbols>);

/// /proc/kallsyms
#[derive(Default)]
struct Loaded {
    core: Rc<Symbols>,
    modules: Vec<(String, Rc<Symbols>)>,
    /// The addresses were hidden, and those here only keep the symbols apart.
    hidden: bool,
}

pub(crate) struct Kernel {
    host: Arc<dyn Host>,
    files: Running,
    /// The file of `-k`.
    given: Option<(PathBuf, Elf)>,
    /// `None` for a kernel that is not running.
    loaded: Option<Loaded>,
    vmlinux: OnceCell<Result<Option<Vmlinux>>>,
    reference: OnceCell<&'static str>,
}

fn open(
    host: &dyn Host,
    path: &Path,
    prepare: fn(base::file::Bytes) -> objfile::Result<Elf>,
) -> Result<Elf> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Error(format!("cannot read {}: {cause}", path.display()));
    prepare(host.bytes(path).map_err(|cause| unreadable(&cause))?)
        .map_err(|cause| unreadable(&cause))
}

fn from_boot_image(bytes: base::file::Bytes) -> objfile::Result<Elf> {
    Elf::parse(objfile::boot::to_vmlinux(bytes)?.into())
}

impl Kernel {
    pub fn new(host: &Arc<dyn Host>, options: &Options) -> Result<Rc<Kernel>> {
        let files = Running::new(host.clone(), options.clone());
        let prepare = |bytes: base::file::Bytes| match Elf::parse(bytes.clone()) {
            Ok(elf) if elf.symtab()?.is_some() => Ok(elf),
            _ => from_boot_image(bytes),
        };
        let given = options
            .vmlinux
            .as_ref()
            .map(|path| Ok::<_, Error>((path.clone(), open(&**host, path, prepare)?)))
            .transpose()?;
        let is_running = |(_, elf): &(PathBuf, Elf)| {
            elf.build_id()
                .zip(files.build_id())
                .is_some_and(|(a, b)| a.matches(&b))
        };
        let loaded = given
            .as_ref()
            .is_none_or(is_running)
            .then(|| Loaded::read(&**host))
            .transpose()?;
        Ok(Rc::new(Kernel {
            host: host.clone(),
            files,
            given,
            loaded,
            vmlinux: OnceCell::new(),
            reference: OnceCell::new(),
        }))
    }

    /// The file of `-k`, if it is not the running kernel.
    pub fn foreign_file(&self) -> Option<&Path> {
        self.given
            .as_ref()
            .filter(|_| self.loaded.is_none())
            .map(|(path, _)| path.as_path())
    }

    fn vmlinux(&self) -> Result<Option<&Vmlinux>> {
        let load = || {
            // A boot image has nothing that kallsyms lacks, unless that hides its addresses.
            let with_boot_image = self.loaded_symbols(None).is_none();
            let Some((_, elf)) = self
                .given
                .clone()
                .or_else(|| self.files.vmlinux(with_boot_image).0)
            else {
                return Ok(None);
            };
            let mut symbols = Symbols::from_elf(&elf, None)?;
            // What is made of a boot image has a section for only the main part of the code.
            if let Some((start, end)) = symbols
                .address_of("_sinittext")
                .zip(symbols.address_of("_einittext"))
            {
                symbols.mark_as_code(start..end);
            }
            Ok(Some((elf, Rc::new(symbols))))
        };
        self.vmlinux
            .get_or_init(load)
            .as_ref()
            .map(Option::as_ref)
            .map_err(Clone::clone)
    }

    fn running_machine(&self) -> Result<Machine> {
        let uname = rustix::system::uname()
            .machine()
            .to_string_lossy()
            .into_owned();
        let Some(arch) = Arch::from_uname(uname.as_bytes()) else {
            return fail!("probes on {uname} are not supported");
        };
        Ok(Machine {
            arch,
            endian: Endian::NATIVE,
            word_size: arch.traits().word_size as u64,
        })
    }

    /// The kernel proper.
    pub fn core(self: &Rc<Self>) -> Result<Image> {
        let advice =
            "install the kernel's debug package, or give a vmlinux that has it with -k".into();
        let home = |debug: Option<DebugInfo>| Home::Kernel {
            kernel: self.clone(),
            module: None,
            debug: debug.map(Box::new),
        };
        Ok(match (self.vmlinux()?, &self.loaded) {
            (Some((elf, symbols)), _) => Image::new(
                home(DebugInfo::new(elf.clone())),
                Some(elf.clone()),
                Machine::of(elf)?,
                symbols.clone(),
                advice,
            ),
            (None, loaded) => {
                let symbols = loaded
                    .as_ref()
                    .map(|loaded| loaded.core.clone())
                    .unwrap_or_default();
                Image::new(home(None), None, self.running_machine()?, symbols, advice)
            }
        })
    }

    /// By its name, or by the path of its file.
    pub fn module(self: &Rc<Self>, typed: &Path) -> Result<Image> {
        let text = typed.to_string_lossy();
        let file_name = typed.file_name().unwrap_or_default().to_string_lossy();
        let mut name = file_name
            .split('.')
            .next()
            .unwrap_or_default()
            .replace('-', "_");
        let file = if text.contains('/') || text.contains(".ko") {
            let elf = open(&*self.host, typed, Elf::parse)?;
            if elf.kind != ET_REL {
                return fail!(
                    "{text} is not a kernel module; give a program with -x and a vmlinux with -k"
                );
            }
            name = objfile::module::modinfo(&elf, "name").map_or(name, |name| name.to_string());
            self.check_module_build(&name, &elf, typed)?;
            Some(elf)
        } else if let Some(vmlinux) = self.foreign_file() {
            return fail!(
                "{} is not the running kernel, so -m needs the path of the module's file",
                vmlinux.display()
            );
        } else {
            self.files.module(name.as_bytes()).0.map(|(_, elf)| elf)
        };
        let advice =
            "install the kernel's debug package, or give -m the path of a file that has it".into();
        let home = |debug: Option<DebugInfo>| Home::Kernel {
            kernel: self.clone(),
            module: Some(name.clone()),
            debug: debug.map(Box::new),
        };
        let Some(elf) = file else {
            let Some(symbols) = self.loaded.as_ref().and_then(|loaded| loaded.module(&name)) else {
                return fail!(
                    "module {name} is neither loaded nor installed; if it is built in, leave out -m"
                );
            };
            let (mut symbols, starts) = (Symbols::clone(symbols), self.section_starts(&name));
            symbols
                .set_sections(|address| starts.iter().filter(|start| **start <= address).count());
            return Ok(Image::new(
                home(None),
                None,
                self.running_machine()?,
                Rc::new(symbols),
                advice,
            ));
        };
        let mut end = SECTION_GAP;
        let place = |section: &elf::Section| {
            let start = end;
            end = end.saturating_add(if section.is_loaded() {
                section.size.saturating_add(SECTION_GAP)
            } else {
                0
            });
            start
        };
        let addresses: Vec<u64> = elf.sections.iter().map(place).collect();
        let (machine, symbols) = (
            Machine::of(&elf)?,
            Rc::new(Symbols::from_elf(&elf, Some(&addresses))?),
        );
        Ok(Image::new(
            home(DebugInfo::relocated(elf.clone(), addresses)),
            Some(elf),
            machine,
            symbols,
            advice,
        ))
    }

    fn section_starts(&self, module: &str) -> Vec<u64> {
        let start =
            |path: PathBuf| parse_number(self.host.bytes(&path).ok()?.to_str().ok()?.trim());
        self.host
            .list(Path::new(&format!("/sys/module/{module}/sections")))
            .into_iter()
            .filter_map(start)
            .collect()
    }

    /// Offsets from another build would put probes inside instructions.
    fn check_module_build(&self, name: &str, elf: &Elf, path: &Path) -> Result<()> {
        let note = self
            .host
            .bytes(Path::new(&format!(
                "/sys/module/{name}/notes/.note.gnu.build-id"
            )))
            .ok();
        let loaded = note
            .filter(|_| self.loaded.is_some())
            .and_then(|note| elf::build_id_in_notes(&note, Endian::NATIVE));
        match loaded.zip(elf.build_id()) {
            Some((loaded, file)) if !loaded.matches(&file) => {
                fail!(
                    "{} has build id {file}, but the loaded module {name} has {loaded}",
                    path.display()
                )
            }
            _ => Ok(()),
        }
    }

    pub fn loaded_modules(&self) -> &[(String, Rc<Symbols>)] {
        self.loaded.as_ref().map_or(&[], |loaded| &loaded.modules)
    }

    /// At their addresses in the running kernel, if those are known.
    pub(super) fn loaded_symbols(&self, module: Option<&str>) -> Option<&Symbols> {
        let loaded = self.loaded.as_ref().filter(|loaded| !loaded.hidden)?;
        module
            .map_or(Some(&loaded.core), |name| loaded.module(name))
            .map(|symbols| &**symbols)
    }

    pub(super) fn check_addresses_are_shown(&self) -> Result<()> {
        if self.loaded.as_ref().is_some_and(|loaded| loaded.hidden) {
            return fail!(
                "its name is not unique, and /proc/kallsyms hides addresses; run as root with kernel.kptr_restrict \
                 below 2, or give a vmlinux with -k"
            );
        }
        Ok(())
    }

    /// The symbols that the kernel looks through for a name: its own, and those of loaded modules.
    pub(super) fn count_named(&self, name: &[u8]) -> usize {
        self.count_named_outside(name, "")
    }

    pub(super) fn count_named_outside(&self, name: &[u8], module: &str) -> usize {
        let core = self
            .loaded
            .as_ref()
            .map(|loaded| &loaded.core)
            .or_else(|| Some(&self.vmlinux().ok()??.1));
        let others = self
            .loaded_modules()
            .iter()
            .filter(|(other, _)| other != module)
            .map(|(_, symbols)| symbols);
        core.into_iter()
            .chain(others)
            .map(|symbols| symbols.named(name).count())
            .sum()
    }

    /// `_text`, if the kernel can look that up.
    pub(super) fn reference_symbol(&self) -> &'static str {
        let in_file = || {
            let (elf, symbols) = self.vmlinux().ok()??;
            let (text, start) = (symbols.address_of("_text")?, symbols.address_of("_stext"));
            // kallsyms lists what precedes `_stext` only in some configurations.
            let built_in = || {
                Symbols::from_elf(&from_boot_image(elf.bytes().clone()).ok()?, None)
                    .ok()?
                    .address_of("_text")
            };
            if start <= Some(text) {
                Some(text)
            } else {
                built_in()
            }
        };
        let text = || {
            self.loaded
                .as_ref()
                .map_or_else(in_file, |loaded| loaded.core.address_of("_text"))
        };
        self.reference
            .get_or_init(|| if text().is_some() { "_text" } else { "_stext" })
    }

    /// The addresses at which the running kernel refuses probes. Empty where debugfs cannot be read.
    pub(super) fn blacklist(&self) -> Vec<Range<u64>> {
        let text = self
            .loaded_symbols(None)
            .and_then(|_| self.host.bytes(Path::new(BLACKLIST)).ok())
            .unwrap_or_default();
        let range = |line: &str| {
            let (start, end) = line.split_whitespace().next()?.split_once('-')?;
            Some(parse_number(start)?..parse_number(end)?)
        };
        text.to_str_lossy().lines().filter_map(range).collect()
    }

    /// From /proc/kcore.
    pub(super) fn memory(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        self.loaded_symbols(None)?;
        let file = self.host.open(Path::new("/proc/kcore")).ok()?;
        let (mut header, mut bytes) = (vec![0; HEADER_LEN], vec![0; len]);
        let header_len = file.read_at(&mut header, 0).ok()?;
        header.truncate(header_len);
        let offset = Kcore::parse(header)
            .ok()?
            .offset_of(&(address..address.checked_add(len as u64)?))?;
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    pub(super) fn btf(&self, module: Option<&str>, file: Option<&Elf>) -> Result<Arc<Btf>> {
        let base = module
            .map(|_| self.btf(None, self.vmlinux()?.map(|(elf, _)| elf)))
            .transpose()?;
        let path = Path::new("/sys/kernel/btf").join(module.unwrap_or("vmlinux"));
        let published = self
            .loaded
            .as_ref()
            .and_then(|_| self.host.bytes(&path).ok());
        // The ids in a module's own section are those of the kernel only if it has no base of its own.
        let file = file.filter(|elf| elf.section(".BTF.base").is_none());
        match published.or_else(|| file?.data_of(".BTF").ok()?) {
            Some(bytes) => Btf::parse(bytes, base)
                .map(Arc::new)
                .map_err(|cause| Error(format!("{}: {cause}", path.display()))),
            None => match module.map(Path::new).or(self.foreign_file()) {
                Some(name) => fail!("{} holds no BTF (CONFIG_DEBUG_INFO_BTF)", name.display()),
                None => fail!("{} cannot be read (CONFIG_DEBUG_INFO_BTF)", path.display()),
            },
        }
    }
}

impl Loaded {
    fn read(host: &dyn Host) -> Result<Loaded> {
        let text = host.bytes(Path::new("/proc/kallsyms"));
        let text = text.map_err(|cause| Error(format!("cannot read /proc/kallsyms: {cause}")))?;
        let hidden = objfile::kallsyms::entries(&text).all(|entry| entry.address == 0);
        let (mut core, mut modules) = (Symbols::default(), Vec::<(&[u8], Symbols)>::new());
        for (index, entry) in objfile::kallsyms::entries(&text).enumerate() {
            let symbols = match entry.module {
                None => &mut core,
                // BPF programs and trampolines take no probes.
                Some(name) if name == b"bpf" || name.starts_with(b"__builtin__") => continue,
                Some(name) => {
                    let known = modules
                        .iter()
                        .rposition(|(known, _)| *known == name)
                        .unwrap_or(modules.len());
                    modules.extend((known == modules.len()).then(|| (name, Symbols::default())));
                    &mut modules[known].1
                }
            };
            symbols.push(
                entry.name,
                if hidden {
                    (index as u64 + 1) << 24
                } else {
                    entry.address
                },
                entry.is_code(),
            );
        }
        core.sort();
        let finish = |(name, mut symbols): (&[u8], Symbols)| {
            symbols.sort();
            (name.to_str_lossy().into_owned(), Rc::new(symbols))
        };
        Ok(Loaded {
            core: Rc::new(core),
            modules: modules.into_iter().map(finish).collect(),
            hidden,
        })
    }

    fn module(&self, name: &str) -> Option<&Rc<Symbols>> {
        self.modules
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, symbols)| symbols)
    }
}
