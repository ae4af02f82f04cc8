//! The kernel whose probes are wanted: the running one, or another given by its vmlinux.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bstr::ByteSlice;
use objfile::btf::Btf;
use objfile::dwarf::DebugInfo;
use objfile::elf::{ET_REL, Elf};
use symbols::kernel::Running;
use symbols::{Host, Options};

use super::loaded::{Loaded, LoadedModule};
use super::symbols::Symbols;
use super::{Image, ImageKind, open_elf};
use crate::error::{Error, Result};
use crate::syntax::parse_number;

const BLACKLIST: &str = "/sys/kernel/debug/kprobes/blacklist";
/// Keeps the sections of a module apart, and away from the address 0 that marks discarded code.
const SECTION_GAP: u64 = 0x1000;

struct Vmlinux {
    elf: Elf,
    symbols: Rc<Symbols>,
}

enum State {
    Running(Loaded),
    /// `-k` named this file, which is of another kernel.
    Foreign(PathBuf),
}

pub(crate) struct Kernel {
    host: Arc<dyn Host>,
    running: Running,
    state: State,
    /// The file of `-k`.
    given: Option<Elf>,
    vmlinux: OnceCell<Result<Option<Vmlinux>>>,
    reference: OnceCell<&'static str>,
}

impl Kernel {
    pub fn new(host: &Arc<dyn Host>, options: &Options) -> Result<Rc<Kernel>> {
        let running = Running::new(host.clone(), options.clone());
        let mut given = None;
        let mut foreign = None;
        if let Some(path) = &options.vmlinux {
            let elf = running.open_given_vmlinux(path);
            let elf = elf.map_err(|refusal| Error::unreadable(path, refusal.reason))?;
            if !running.is_built_from(&elf) {
                foreign = Some(path.clone());
            }
            given = Some(elf);
        }
        let state = match foreign {
            Some(path) => State::Foreign(path),
            None => State::Running(Loaded::read(&**host)?),
        };
        Ok(Rc::new(Kernel {
            host: host.clone(),
            running,
            state,
            given,
            vmlinux: OnceCell::new(),
            reference: OnceCell::new(),
        }))
    }

    /// The file of `-k`, if it is not the running kernel.
    pub fn foreign_file(&self) -> Option<&Path> {
        match &self.state {
            State::Foreign(path) => Some(path),
            State::Running(_) => None,
        }
    }

    fn loaded(&self) -> Option<&Loaded> {
        match &self.state {
            State::Running(loaded) => Some(loaded),
            State::Foreign(_) => None,
        }
    }

    fn vmlinux(&self) -> Result<Option<&Vmlinux>> {
        match self.vmlinux.get_or_init(|| self.load_vmlinux()) {
            Ok(vmlinux) => Ok(vmlinux.as_ref()),
            Err(error) => Err(error.clone()),
        }
    }

    fn load_vmlinux(&self) -> Result<Option<Vmlinux>> {
        let Some(elf) = self.given.clone().or_else(|| self.find_vmlinux()) else {
            return Ok(None);
        };
        let mut symbols = Symbols::from_elf(&elf, None)?;
        // What is made of a boot image has a section for only the main part of the code.
        if let Some(init_code) = symbols.between("_sinittext", "_einittext") {
            symbols.mark_as_code(init_code);
        }
        let symbols = Rc::new(symbols);
        Ok(Some(Vmlinux { elf, symbols }))
    }

    fn find_vmlinux(&self) -> Option<Elf> {
        // A boot image has nothing that kallsyms lacks, unless that hides its addresses.
        let (found, _) = self.running.vmlinux(self.hides_addresses());
        found.map(|(_, elf)| elf)
    }

    fn image_kind(self: &Rc<Self>, module: Option<&str>, debug: Option<DebugInfo>) -> ImageKind {
        ImageKind::Kernel {
            kernel: self.clone(),
            module: module.map(String::from),
            debug: debug.map(Box::new),
        }
    }

    /// The kernel without its modules.
    pub fn core(self: &Rc<Self>) -> Result<Image> {
        if let Some(Vmlinux { elf, symbols }) = self.vmlinux()? {
            let kind = self.image_kind(None, DebugInfo::new(elf.clone()));
            return Image::new(kind, Some(elf.clone()), symbols.clone());
        }
        let symbols = self.loaded().map(|loaded| loaded.core.clone());
        Image::new(
            self.image_kind(None, None),
            None,
            symbols.unwrap_or_default(),
        )
    }

    /// By its name, or by the path of its file.
    pub fn module(self: &Rc<Self>, typed: &Path) -> Result<Image> {
        let file_name = typed.file_name().unwrap_or_default().to_string_lossy();
        let stem = file_name.split('.').next().unwrap_or_default();
        let name = stem.replace('-', "_");

        let text = typed.to_string_lossy();
        if text.contains('/') || text.contains(".ko") {
            return self.module_at_path(typed, name);
        }
        if let Some(vmlinux) = self.foreign_file() {
            return Err(Error::ModuleNeedsPath(vmlinux.into()));
        }
        let (found, _) = self.running.module(name.as_bytes());
        match found {
            Some((_, elf)) => self.module_from_file(&name, elf),
            None => self.module_from_kallsyms(&name),
        }
    }

    fn module_at_path(self: &Rc<Self>, path: &Path, name_by_path: String) -> Result<Image> {
        let elf = open_elf(&*self.host, path, path)?;
        if elf.kind != ET_REL {
            return Err(Error::NotAModule(path.into()));
        }
        let own_name = objfile::module::modinfo(&elf, "name");
        let name = own_name.map_or(name_by_path, |name| name.to_string());

        // Offsets from another build would put probes inside instructions.
        if self.loaded().is_some()
            && let Some(loaded) = self.running.module_build_id(name.as_bytes())
            && let Some(in_file) = elf.build_id()
            && !loaded.matches(&in_file)
        {
            return Err(Error::OtherModuleBuild {
                path: path.into(),
                module: name,
                in_file: in_file.into(),
                loaded: loaded.into(),
            });
        }
        self.module_from_file(&name, elf)
    }

    fn module_from_file(self: &Rc<Self>, name: &str, elf: Elf) -> Result<Image> {
        let mut addresses = Vec::new();
        let mut next = SECTION_GAP;
        for section in &elf.sections {
            addresses.push(next);
            if section.is_loaded() {
                next = next.saturating_add(section.size.saturating_add(SECTION_GAP));
            }
        }
        let symbols = Symbols::from_elf(&elf, Some(&addresses))?;
        let kind = self.image_kind(Some(name), DebugInfo::relocated(elf.clone(), addresses));
        Image::new(kind, Some(elf), Rc::new(symbols))
    }

    fn module_from_kallsyms(self: &Rc<Self>, name: &str) -> Result<Image> {
        let Some(symbols) = self.loaded().and_then(|loaded| loaded.module(name)) else {
            return Err(Error::NoModule(name.into()));
        };
        let mut symbols = symbols.clone();
        symbols.set_sections(&self.section_starts(name));
        Image::new(self.image_kind(Some(name), None), None, Rc::new(symbols))
    }

    fn section_starts(&self, module: &str) -> Vec<u64> {
        let folder = format!("/sys/module/{module}/sections");
        let mut starts = Vec::new();
        for path in self.host.list(folder.as_ref()) {
            if let Ok(text) = self.host.bytes(&path) {
                starts.extend(parse_number(text.to_str_lossy().trim()));
            }
        }
        starts
    }

    pub fn loaded_modules(&self) -> &[LoadedModule] {
        self.loaded().map_or(&[], |loaded| &loaded.modules)
    }

    pub(super) fn hides_addresses(&self) -> bool {
        self.loaded().is_some_and(|loaded| loaded.hidden)
    }

    /// At their addresses in the running kernel, if those are known.
    pub(super) fn loaded_symbols(&self, module: Option<&str>) -> Option<&Symbols> {
        let loaded = self.loaded().filter(|loaded| !loaded.hidden)?;
        match module {
            Some(name) => loaded.module(name),
            None => Some(&loaded.core),
        }
    }

    /// Among the symbols that the kernel looks through for a name: its own, and those of loaded
    /// modules.
    pub(super) fn count_named(&self, name: &[u8], except_in_module: Option<&str>) -> usize {
        let Some(loaded) = self.loaded() else {
            return match self.vmlinux() {
                Ok(Some(vmlinux)) => vmlinux.symbols.named(name).count(),
                _ => 0,
            };
        };
        let mut count = loaded.core.named(name).count();
        for module in &loaded.modules {
            if Some(module.name.as_str()) != except_in_module {
                count += module.symbols.named(name).count();
            }
        }
        count
    }

    /// The symbol from which the places in the core kernel are counted.
    pub(super) fn reference_symbol(&self) -> &'static str {
        self.reference
            .get_or_init(|| if self.lists_text() { "_text" } else { "_stext" })
    }

    /// Whether the kernel can look up `_text`.
    fn lists_text(&self) -> bool {
        if let Some(loaded) = self.loaded() {
            return loaded.core.address_of("_text").is_some();
        }
        let Ok(Some(vmlinux)) = self.vmlinux() else {
            return false;
        };
        let Some(text) = vmlinux.symbols.address_of("_text") else {
            return false;
        };
        // kallsyms lists what precedes `_stext` only in some configurations.
        if vmlinux.symbols.address_of("_stext") <= Some(text) {
            return true;
        }
        built_in_symbols(&vmlinux.elf).is_ok_and(|symbols| symbols.address_of("_text").is_some())
    }

    /// The addresses at which the running kernel refuses probes. Empty where debugfs cannot be
    /// read.
    pub(super) fn blacklist(&self) -> Vec<Range<u64>> {
        if self.loaded_symbols(None).is_none() {
            return Vec::new();
        }
        let text = self.host.bytes(Path::new(BLACKLIST)).unwrap_or_default();
        let text = text.to_str_lossy();
        text.lines().filter_map(parse_blacklist_line).collect()
    }

    pub(super) fn memory(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        // The address is only real if kallsyms showed it.
        self.loaded_symbols(None)?;
        let addresses = address..address.checked_add(len)?;
        self.running.read_memory(&addresses).ok()
    }

    /// What the running kernel publishes, or else the section of `file`.
    pub(super) fn btf(&self, module: Option<&str>, file: Option<&Elf>) -> Result<Arc<Btf>> {
        let mut base = None;
        if module.is_some() {
            base = Some(self.btf(None, self.vmlinux()?.map(|vmlinux| &vmlinux.elf))?);
        }

        let path = Path::new("/sys/kernel/btf").join(module.unwrap_or("vmlinux"));
        let mut bytes = None;
        if self.loaded().is_some() {
            bytes = self.host.bytes(&path).ok();
        }
        // The ids in a module's own section are those of the kernel only if it has no base of its
        // own.
        if bytes.is_none()
            && let Some(elf) = file
            && elf.section(".BTF.base").is_none()
        {
            bytes = elf.data_of(".BTF").unwrap_or_default();
        }

        let Some(bytes) = bytes else {
            return Err(match module.map(Path::new).or(self.foreign_file()) {
                Some(name) => Error::NoBtfInFile(name.into()),
                None => Error::NoBtfInSysfs(path),
            });
        };
        match Btf::parse(bytes, base) {
            Ok(btf) => Ok(Arc::new(btf)),
            Err(cause) => Err(Error::DamagedBtf { path, cause }),
        }
    }
}

/// The table that a kernel carries for kallsyms.
fn built_in_symbols(vmlinux: &Elf) -> Result<Symbols> {
    let rebuilt = objfile::boot::to_vmlinux(vmlinux.bytes().clone())?;
    Symbols::from_elf(&Elf::parse(rebuilt.into())?, None)
}

/// From a line such as `0xffffffff81000000-0xffffffff81000040 name`.
fn parse_blacklist_line(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split_whitespace().next()?.split_once('-')?;
    Some(parse_number(start)?..parse_number(end)?)
}
