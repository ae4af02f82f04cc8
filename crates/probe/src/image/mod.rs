//! What is probed: the kernel proper, a module or a program, each with addresses of its own.

mod anchor;
mod barred;
mod instructions;
mod kernel;
pub(crate) mod symbols;
mod user;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use ::symbols::Object;
use base::{Arch, Endian};
use objfile::btf::Btf;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use sys::tracefs::ProbeKind;

pub(crate) use self::barred::Bar;
use self::barred::Barred;
pub(crate) use self::kernel::Kernel;
use self::symbols::{Symbol, Symbols};
use crate::error::{Result, fail};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub arch: Arch,
    pub endian: Endian,
    pub word_size: u64,
}

impl Machine {
    fn of(elf: &Elf) -> Result<Machine> {
        let Some(arch) = elf.arch() else {
            return fail!("probes for ELF machine {} are not supported", elf.machine);
        };
        Ok(Machine {
            arch,
            endian: elf.endian,
            word_size: elf.word_size as u64,
        })
    }

    pub fn is_little_endian(self) -> bool {
        self.endian == Endian::Little
    }
}

enum Home {
    /// `module` is `None` for the kernel proper.
    Kernel {
        kernel: Rc<Kernel>,
        module: Option<String>,
        debug: Option<Box<DebugInfo>>,
    },
    User {
        path: PathBuf,
        object: Arc<Object>,
    },
}

pub(crate) struct Image {
    home: Home,
    /// Without a file, the addresses are those of the running kernel.
    file: Option<Elf>,
    pub machine: Machine,
    pub symbols: Rc<Symbols>,
    /// What to do about missing debug information.
    debug_advice: String,
    btf: OnceCell<Result<Arc<Btf>>>,
    barred: OnceCell<Vec<Barred>>,
}

impl Image {
    fn new(
        home: Home,
        file: Option<Elf>,
        machine: Machine,
        symbols: Rc<Symbols>,
        debug_advice: String,
    ) -> Image {
        Image {
            home,
            file,
            machine,
            symbols,
            debug_advice,
            btf: OnceCell::new(),
            barred: OnceCell::new(),
        }
    }

    pub fn is_user(&self) -> bool {
        matches!(self.home, Home::User { .. })
    }

    pub fn kind(&self) -> ProbeKind {
        if self.is_user() {
            ProbeKind::User
        } else {
            ProbeKind::Kernel
        }
    }

    pub fn module(&self) -> Option<&str> {
        if let Home::Kernel { module, .. } = &self.home {
            module.as_deref()
        } else {
            None
        }
    }

    /// The module's name or the program's path, which perf prints after `in`.
    pub fn qualifier(&self) -> Option<String> {
        match &self.home {
            Home::Kernel { module, .. } => module.clone(),
            Home::User { path, .. } => Some(path.display().to_string()),
        }
    }

    pub fn title(&self) -> String {
        self.qualifier().unwrap_or_else(|| "the kernel".into())
    }

    pub fn default_group(&self) -> String {
        let Home::User { path, .. } = &self.home else {
            return "probe".into();
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name
            .chars()
            .take_while(|character| crate::syntax::is_identifier_character(*character));
        "probe_"
            .chars()
            .chain(stem)
            .take(crate::syntax::MAX_EVENT_NAME)
            .collect()
    }

    pub fn debug_info(&self) -> Option<&DebugInfo> {
        match &self.home {
            Home::Kernel { debug, .. } => debug.as_deref(),
            Home::User { object, .. } => object.debug_info(),
        }
    }

    /// The end of a sentence about what only DWARF could tell.
    pub fn lacks_debug_information(&self) -> String {
        match self.debug_info() {
            Some(_) => format!(
                "the debug information of {} does not cover this code",
                self.title()
            ),
            None => format!(
                "{} has no debug information; {}",
                self.title(),
                self.debug_advice
            ),
        }
    }

    pub fn btf(&self) -> Result<&Btf> {
        let load = || match &self.home {
            Home::Kernel { kernel, module, .. } => {
                kernel.btf(module.as_deref(), self.file.as_ref())
            }
            Home::User { .. } => fail!("variables are known only from DWARF"),
        };
        self.btf.get_or_init(load).as_deref().map_err(Clone::clone)
    }

    /// The file, unless its sections still have to be relocated.
    pub fn linked_file(&self) -> Option<&Elf> {
        self.file.as_ref().filter(|_| self.module().is_none())
    }

    /// The address that every call of a function passes. On ppc64 that is the local entry.
    pub fn entry_of(&self, function: &Symbol) -> Result<u64> {
        let distance = match function.local_entry {
            Some(distance) => distance,
            None if !self.machine.arch.traits().local_entry => 0,
            None => self.local_entry_by_code(function)?,
        };
        Ok(function.address.wrapping_add(distance.into()))
    }

    /// A global entry is two instructions that set the table pointer, the first of which writes r2.
    fn local_entry_by_code(&self, function: &Symbol) -> Result<u8> {
        const ADDIS_R2_R12: u32 = 0x3c4c;
        const LIS_R2: u32 = 0x3c40;
        const LD_R2_R12: u32 = 0xe84c;
        let code = match (&self.home, self.linked_file()) {
            (_, Some(elf)) => elf
                .bytes_at(base::LinkAddress(function.address), 4)
                .map(|bytes| bytes.to_vec()),
            (Home::Kernel { kernel, .. }, None) if self.file.is_none() => {
                kernel.memory(function.address, 4)
            }
            _ => return Ok(0),
        };
        match code.and_then(|code| self.machine.endian.u32_at(&code, 0)) {
            Some(first) => Ok(
                if matches!(first >> 16, ADDIS_R2_R12 | LIS_R2 | LD_R2_R12) {
                    8
                } else {
                    0
                },
            ),
            // The kernel finds the local entry itself when it is given a bare name.
            None if self.has_own_name(function) => Ok(0),
            None => fail!(
                "the local entry of the function is unknown without /proc/kcore, and {}",
                self.lacks_debug_information()
            ),
        }
    }
}
