//! Programs and libraries.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use base::{MachineId, RuntimeAddress};
use objfile::elf::{ET_DYN, ET_EXEC, Elf};
use symbols::{Host, MapInfo, Options, Recorded, Symbolizer};

use super::symbols::Symbols;
use super::{Home, Image, Machine};
use crate::error::{Error, Result, fail};

impl Image {
    pub fn of_program(host: &Arc<dyn Host>, options: &Options, typed: &Path) -> Result<Image> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error(format!("cannot read {}: {cause}", typed.display()))
        };
        let path = match options.symfs.as_ref().filter(|_| typed.is_absolute()) {
            Some(_) => typed.to_owned(),
            None => locate(typed).map_err(|cause| unreadable(&cause))?,
        };
        let rooted = options.symfs.as_ref().map_or(path.clone(), |root| {
            root.join(path.strip_prefix("/").unwrap_or(&path))
        });
        let elf = Elf::parse(host.bytes(&rooted).map_err(|cause| unreadable(&cause))?)
            .map_err(|cause| unreadable(&cause))?;
        if !matches!(elf.kind, ET_EXEC | ET_DYN) {
            return fail!(
                "{} is no program or library; give a kernel module with -m",
                typed.display()
            );
        }
        let symbolizer = Symbolizer::new(host.clone(), options.clone(), Recorded::default());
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
        let object = symbolizer
            .map_err(|error| Error(error.to_string()))?
            .user_map(&map)
            .object;
        let mut symbols = Symbols::from_elf(&elf, None)?;
        if let (None, Some(other)) = (elf.symtab()?, object.symbol_elf()) {
            symbols.add_elf(other, None)?;
        }
        let advice = "build it with -g, or install its debug package".into();
        Ok(Image::new(
            Home::User { path, object },
            Some(elf.clone()),
            Machine::of(&elf)?,
            Rc::new(symbols),
            advice,
        ))
    }
}

/// A bare name that is not in the current folder is looked for as a command.
fn locate(typed: &Path) -> std::io::Result<std::path::PathBuf> {
    let search = std::env::var_os("PATH")
        .filter(|_| typed.parent() == Some(Path::new("")) && !typed.exists());
    let command = std::env::split_paths(&search.unwrap_or_default())
        .map(|folder| folder.join(typed))
        .find(|it| it.is_file());
    command.as_deref().unwrap_or(typed).canonicalize()
}
