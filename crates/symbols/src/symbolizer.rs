//! The door to this crate: maps go in, objects come out.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use base::{BuildId, Diagnostic, MachineId, RuntimeAddress};

use crate::context::Context;
use crate::kernel::Kernels;
use crate::object::Origin;
use crate::user::UserObjects;
use crate::{Host, Object, ObjectUsage, Options, Position, Recorded};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {flag} {}: {cause}", path.display())]
pub struct Error {
    flag: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// One MMAP or MMAP2 record.
#[derive(Clone, Copy, Debug)]
pub struct MapInfo<'a> {
    pub machine: MachineId,
    pub pid: i32,
    pub start: RuntimeAddress,
    pub len: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<BuildId>,
    /// The device's major and minor number, the inode and its generation.
    pub inode: Option<(u32, u32, u64, u64)>,
    pub executable: bool,
    pub time: u64,
}

impl MapInfo<'_> {
    pub fn end(&self) -> RuntimeAddress {
        RuntimeAddress(self.start.0.saturating_add(self.len))
    }
}

/// An object, and the addresses at which it lies.
#[derive(Clone, Debug)]
pub struct Placed {
    pub object: Arc<Object>,
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub bias: u64,
}

impl Placed {
    pub fn position(&self, address: RuntimeAddress) -> Position {
        Position(address.0.wrapping_sub(self.bias))
    }
}

pub struct Symbolizer {
    pub(crate) context: Arc<Context>,
    pub(crate) user: UserObjects,
    pub(crate) kernels: Kernels,
}

impl Symbolizer {
    /// Fails if a file or folder that the options name does not exist.
    pub fn new(
        host: Arc<dyn Host>,
        options: Options,
        recorded: Recorded,
    ) -> Result<Symbolizer, Error> {
        for (flag, path) in [
            ("--symfs", &options.symfs),
            ("--kallsyms", &options.kallsyms),
            ("--vmlinux", &options.vmlinux),
            ("--guestkallsyms", &options.guest_kallsyms),
            ("--guestmodules", &options.guest_modules),
            ("--guestvmlinux", &options.guest_vmlinux),
            ("--guestmount", &options.guest_mount),
        ] {
            if let Some(path) = path {
                host.metadata(path).map_err(|cause| Error {
                    flag,
                    path: path.clone(),
                    cause,
                })?;
            }
        }
        let context = Arc::new(Context::new(host, options, recorded));
        Ok(Symbolizer {
            user: UserObjects::new(context.clone()),
            kernels: Kernels::new(context.clone()),
            context,
        })
    }

    /// An entry of the recording's table of build ids. In a pipe it may come after the map.
    pub fn add_build_id(&self, machine: MachineId, path: &[u8], id: BuildId, in_kernel: bool) {
        if in_kernel {
            self.kernels.add_build_id(machine, path, id);
        }
        self.context.add_build_id(machine, path, id);
    }

    /// Maps of one file share an object, whatever their process.
    pub fn user_map(&self, map: &MapInfo<'_>) -> Placed {
        let placed = self.user.map(map);
        let object = &placed.object;
        object.origin.get_or_init(|| {
            let carried = self.context.embedded.find(
                map.machine,
                object.path(),
                object.build_id(),
                map.start.0,
                map.time,
            );
            Origin {
                mapped: map.start.0..map.end().0,
                time: map.time,
                carried,
            }
        });
        placed
    }

    /// The kernel proper, a module or an entry trampoline. `None` for a record that maps nothing.
    pub fn kernel_map(&self, map: &MapInfo<'_>) -> Option<Placed> {
        self.kernels.map(map)
    }

    /// A KSYMBOL record: a BPF program or a trampoline.
    pub fn kernel_symbol(
        &self,
        machine: MachineId,
        start: RuntimeAddress,
        len: u32,
        kind: u16,
        name: &[u8],
    ) -> Placed {
        self.kernels.symbol(machine, start, len, kind, name)
    }

    /// The object of a kernel address that lies in no map. Its position is the address.
    pub fn kernel_gap(&self, machine: MachineId, address: RuntimeAddress) -> Option<Arc<Object>> {
        self.kernels.gap(machine, address)
    }

    /// A function's name as it is shown.
    pub fn display_name<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        if self.context.options.demangle {
            objfile::demangle::demangle(raw)
        } else {
            Cow::Borrowed(raw)
        }
    }

    /// As `display_name`, with the parameters that tell C++ overloads apart.
    pub fn signature<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        if self.context.options.demangle {
            objfile::demangle::demangle_with_parameters(raw)
        } else {
            Cow::Borrowed(raw)
        }
    }

    /// What the user should know about the names of these objects; with `verbose`, every candidate and its verdict.
    pub fn diagnostics(&self, usage: &[ObjectUsage], verbose: bool) -> Vec<Diagnostic> {
        crate::explain::diagnostics(&self.context, usage, verbose)
    }
}
