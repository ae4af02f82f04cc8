//! What is probed: the core kernel, a module or a program, each with addresses of its own.

mod blacklist;
mod instructions;
mod kernel;
mod loaded;
mod place;
mod symbols;
mod user;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use ::symbols::{Host, Object};
use base::{Arch, Endian};
use objfile::btf::Btf;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use sys::tracefs::ProbeKind;

use self::blacklist::UnprobeableCode;
pub(crate) use self::kernel::Kernel;
pub(crate) use self::symbols::{Symbol, Symbols};
use crate::error::{Error, MissingDwarf, Result};
use crate::syntax::{MAX_EVENT_NAME, is_identifier_character};
pub(crate) use user::locate;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub arch: Arch,
    pub endian: Endian,
    pub word_size: u64,
}

impl Machine {
    fn of(elf: &Elf) -> Result<Machine> {
        let Some(arch) = elf.arch() else {
            return Err(Error::UnsupportedElfMachine(elf.machine));
        };
        Ok(Machine {
            arch,
            endian: elf.endian,
            word_size: elf.word_size as u64,
        })
    }

    fn running() -> Result<Machine> {
        let uname = rustix::system::uname();
        let name = uname.machine();
        let Some(arch) = Arch::from_uname(name.to_bytes()) else {
            return Err(Error::UnsupportedHost(name.to_string_lossy().into()));
        };
        Ok(Machine {
            arch,
            endian: Endian::NATIVE,
            word_size: arch.traits().word_size as u64,
        })
    }

    pub fn is_little_endian(self) -> bool {
        self.endian == Endian::Little
    }
}

enum ImageKind {
    Kernel {
        kernel: Rc<Kernel>,
        /// `None` for the core kernel.
        module: Option<String>,
        debug: Option<Box<DebugInfo>>,
    },
    User {
        path: PathBuf,
        object: Arc<Object>,
    },
}

pub(crate) struct Image {
    kind: ImageKind,
    /// Without a file, the addresses are those of the running kernel.
    file: Option<Elf>,
    pub machine: Machine,
    pub symbols: Rc<Symbols>,
    btf: OnceCell<Result<Arc<Btf>>>,
    unprobeable: OnceCell<UnprobeableCode>,
}

/// An error names the file as it was `typed`.
pub(crate) fn open_elf(host: &dyn Host, path: &Path, typed: &Path) -> Result<Elf> {
    let bytes = host.bytes(path);
    let bytes = bytes.map_err(|cause| Error::unreadable(typed, cause))?;
    Elf::parse(bytes).map_err(|cause| Error::unreadable(typed, cause))
}

impl Image {
    fn new(kind: ImageKind, file: Option<Elf>, symbols: Rc<Symbols>) -> Result<Image> {
        let machine = match &file {
            Some(elf) => Machine::of(elf)?,
            None => Machine::running()?,
        };
        Ok(Image {
            kind,
            file,
            machine,
            symbols,
            btf: OnceCell::new(),
            unprobeable: OnceCell::new(),
        })
    }

    pub fn is_user(&self) -> bool {
        matches!(self.kind, ImageKind::User { .. })
    }

    pub fn probe_kind(&self) -> ProbeKind {
        match self.kind {
            ImageKind::Kernel { .. } => ProbeKind::Kernel,
            ImageKind::User { .. } => ProbeKind::User,
        }
    }

    pub fn kernel(&self) -> Option<&Rc<Kernel>> {
        match &self.kind {
            ImageKind::Kernel { kernel, .. } => Some(kernel),
            ImageKind::User { .. } => None,
        }
    }

    pub fn module(&self) -> Option<&str> {
        match &self.kind {
            ImageKind::Kernel { module, .. } => module.as_deref(),
            ImageKind::User { .. } => None,
        }
    }

    /// The module's name or the program's path, which perf prints after `in`.
    pub fn qualifier(&self) -> Option<String> {
        match &self.kind {
            ImageKind::Kernel { module, .. } => module.clone(),
            ImageKind::User { path, .. } => Some(path.display().to_string()),
        }
    }

    /// What messages call it.
    pub fn title(&self) -> String {
        self.qualifier().unwrap_or_else(|| "the kernel".into())
    }

    pub fn default_group(&self) -> String {
        let ImageKind::User { path, .. } = &self.kind else {
            return "probe".into();
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut group = String::from("probe_");
        group.extend(name.chars().take_while(|it| is_identifier_character(*it)));
        group.truncate(MAX_EVENT_NAME);
        group
    }

    pub fn debug_info(&self) -> Option<&DebugInfo> {
        match &self.kind {
            ImageKind::Kernel { debug, .. } => debug.as_deref(),
            ImageKind::User { object, .. } => object.debug_info(),
        }
    }

    /// What to tell someone who asked what only DWARF could answer.
    pub fn missing_dwarf(&self) -> MissingDwarf {
        let image = self.title();
        if self.debug_info().is_some() {
            return MissingDwarf::NotCovered { image };
        }
        let remedy = if self.is_user() {
            "build it with -g, or install its debug package"
        } else if self.module().is_some() {
            "install the kernel's debug package, or give -m the path of a file that has it"
        } else {
            "install the kernel's debug package, or give a vmlinux that has it with -k"
        };
        MissingDwarf::Absent { image, remedy }
    }

    pub fn btf(&self) -> Result<&Btf> {
        let kernel = self.kernel().ok_or(Error::ProgramHasNoBtf)?;
        let file = self.file.as_ref();
        let btf = self.btf.get_or_init(|| kernel.btf(self.module(), file));
        btf.as_deref().map_err(Clone::clone)
    }

    /// The file, unless its sections still have to be relocated.
    pub fn linked_file(&self) -> Option<&Elf> {
        match self.module() {
            Some(_) => None,
            None => self.file.as_ref(),
        }
    }

    /// Empty without a file.
    fn section_name(&self, symbol: &Symbol) -> &[u8] {
        let section = self
            .file
            .as_ref()
            .and_then(|elf| elf.sections.get(symbol.section));
        section.map_or(&[], |section| &section.name)
    }
}
