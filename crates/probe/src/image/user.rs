//! Programs and libraries.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::{env, io};

use base::{FileOffset, MachineId, RuntimeAddress};
use objfile::elf::{ET_DYN, ET_EXEC, Elf};
use symbols::{Host, MapInfo, Object, Options, Position, Recorded, Symbolizer};

use super::symbols::Symbols;
use super::{Image, ImageKind, open_elf};
use crate::error::{Error, Result};

/// What lies at an offset in a program's file.
pub(crate) struct CodeAtOffset {
    pub address: u64,
    /// Where a symbol or an unwind table says.
    pub function_start: Option<u64>,
}

impl Image {
    pub fn of_program(host: &Arc<dyn Host>, options: &Options, typed: &Path) -> Result<Image> {
        let path = if options.symfs.is_some() && typed.is_absolute() {
            typed.to_owned()
        } else {
            locate(typed).map_err(|cause| Error::unreadable(typed, cause))?
        };
        let under_symfs = match &options.symfs {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(&path)),
            None => path.clone(),
        };
        let elf = open_elf(&**host, &under_symfs, typed)?;
        if !matches!(elf.kind, ET_EXEC | ET_DYN) {
            return Err(Error::NotAProgram(typed.into()));
        }

        let object = object_for(host, options, &path, &elf)?;
        let mut symbols = Symbols::from_elf(&elf, None)?;
        if elf.symtab()?.is_none()
            && let Some(debug_file) = object.symbol_elf()
        {
            symbols.add_elf(debug_file, None)?;
        }
        Image::new(
            ImageKind::User { path, object },
            Some(elf),
            Rc::new(symbols),
        )
    }

    pub fn code_at_offset(&self, offset: u64) -> Result<CodeAtOffset> {
        let (ImageKind::User { object, .. }, Some(elf)) = (&self.kind, &self.file) else {
            return Err(Error::AddressInKernel);
        };
        let Some(address) = code_address(elf, offset) else {
            return Err(Error::NoCodeAtOffset {
                image: self.title(),
                offset,
            });
        };
        let start = match self.symbols.function_at(address) {
            Some(symbol) if symbol.size > 0 => Some(symbol.address),
            _ => start_by_unwind_table(object, elf, offset),
        };
        Ok(CodeAtOffset {
            address,
            function_start: start.filter(|start| *start <= address),
        })
    }
}

/// The file as a report would see it, which finds its debug files.
fn object_for(
    host: &Arc<dyn Host>,
    options: &Options,
    path: &Path,
    elf: &Elf,
) -> Result<Arc<Object>> {
    let symbolizer = Symbolizer::new(host.clone(), options.clone(), Recorded::default());
    let symbolizer = symbolizer.map_err(|error| Error::Symbols(error.to_string()))?;
    let map = MapInfo {
        machine: MachineId::HOST,
        pid: 0,
        start: RuntimeAddress(0),
        len: elf.bytes().len() as u64,
        offset: 0,
        path: path.as_os_str().as_bytes(),
        build_id: elf.build_id(),
        inode: None,
        executable: true,
        time: 0,
    };
    Ok(symbolizer.user_map(&map).object)
}

fn code_address(elf: &Elf, offset: u64) -> Option<u64> {
    let address = elf.address_of(FileOffset(offset))?.0;
    let is_code = if elf.sections.is_empty() {
        let mut code = elf.segments.iter().filter(|segment| segment.is_code());
        code.any(|segment| offset.wrapping_sub(segment.offset) < segment.file_size)
    } else {
        let mut code = elf.sections.iter().filter(|section| section.is_code());
        code.any(|section| (section.address..section.end()).contains(&address))
    };
    is_code.then_some(address)
}

fn start_by_unwind_table(object: &Object, elf: &Elf, offset: u64) -> Option<u64> {
    let function = object.unnamed_function_at(Position(offset))?;
    Some(elf.address_of(FileOffset(function.start.0))?.0)
}

/// A bare name that is not in the current folder is looked for as a command.
pub(crate) fn locate(typed: &Path) -> io::Result<PathBuf> {
    let is_bare_name = typed.parent() == Some(Path::new(""));
    if is_bare_name && !typed.exists() {
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            let command = folder.join(typed);
            if command.is_file() {
                return command.canonicalize();
            }
        }
    }
    typed.canonicalize()
}
