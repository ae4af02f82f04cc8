//! The crate's entry point: maps go in, objects come out.

mod embed;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base::{BuildId, Diagnostic, MachineId, RuntimeAddress};
pub use embed::{Embedding, ListedBuildId};

use crate::archived::{ARCHIVED_SOURCES, source_name};
use crate::context::Context;
use crate::embedded::UserFiles;
use crate::explain::{self, ObjectUsage};
use crate::host::Host;
use crate::kernel::Kernels;
use crate::map::MapInfo;
use crate::object::{Object, Placed};
use crate::options::{Options, Recorded};
use crate::user::UserObjects;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {flag} {}: {cause}", path.display())]
pub struct Error {
    flag: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// The objects of one recording.
///
/// The engine gives it maps in time order, one at a time. Workers may meanwhile ask its objects.
pub struct Symbolizer {
    context: Arc<Context>,
    user: UserObjects,
    kernels: Kernels,
    truncated: OnceLock<Arc<Object>>,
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
            if let Some(path) = path
                && let Err(cause) = host.metadata(path)
            {
                return Err(Error {
                    flag,
                    path: path.clone(),
                    cause,
                });
            }
        }
        let context = Arc::new(Context::new(host, options, recorded));
        Ok(Symbolizer {
            user: UserObjects::new(context.clone()),
            kernels: Kernels::new(context.clone()),
            truncated: OnceLock::new(),
            context,
        })
    }

    /// For recordings that are read as one: no later object gets an id that `earlier` has given.
    pub fn continue_after(&self, earlier: &Symbolizer) {
        self.context.continue_ids_of(&earlier.context);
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
        self.user.map(map, 0)
    }

    /// The same, where the recording shows when the program was `started` by a fork or an `exec`.
    /// Programs that had one pid do not share their generated code.
    pub fn program_map(&self, map: &MapInfo<'_>, started: u64) -> Placed {
        self.user.map(map, started)
    }

    /// The generated code of the program that had a pid at `time`, once its maps have been given.
    pub fn jit_object(&self, machine: MachineId, pid: i32, time: u64) -> Arc<Object> {
        self.user.jit_object_at(machine, pid, time)
    }

    /// The generated code of a program of the host, if anything may describe it. The program need
    /// not have mapped anonymous memory.
    pub fn described_jit(&self, pid: i32, started: u64) -> Option<Arc<Object>> {
        self.user.described_jit(pid, started)
    }

    /// Where the recording's archive has the source file that debug information calls `recorded`.
    pub fn archived_source(&self, recorded: &[u8]) -> Option<PathBuf> {
        self.context
            .in_archive(&Path::new(ARCHIVED_SOURCES).join(source_name(recorded)))
    }

    pub(crate) fn host(&self) -> &dyn Host {
        &*self.context.host
    }

    pub(crate) fn user_files(&self) -> UserFiles {
        self.user.files_to_embed()
    }

    /// Whether the recording is still being made, so that files may yet appear.
    pub fn is_live(&self) -> bool {
        self.context.recorded.live
    }

    /// The core kernel, a module or an entry trampoline. `None` for a record that maps nothing.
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
        Some(self.kernels.gap(machine, address))
    }

    /// An object of one function, `[truncated]`, for the callers that a cut stack lacks.
    pub fn truncated(&self) -> &Arc<Object> {
        self.truncated
            .get_or_init(|| crate::truncated::object(self.context.next_object_id()).into())
    }

    /// Frees the user objects that nothing else refers to. A later map of one makes a new object.
    pub fn forget_unused(&self) {
        self.user.forget_unused();
    }

    /// A function's name as it is shown.
    pub fn display_name<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        if self.context.options.parameters {
            self.signature(raw)
        } else if self.context.options.demangle {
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

    /// Whether it reads an unpacked archive, whose files go when the last object does.
    pub fn has_temporary_files(&self) -> bool {
        !self.context.options.other_caches.is_empty()
    }

    /// What the user should know about the names of these objects; with `verbose`, every candidate
    /// and its verdict.
    pub fn diagnostics(&self, usage: &[ObjectUsage], verbose: bool) -> Vec<Diagnostic> {
        explain::diagnostics(&self.context, usage, verbose)
    }
}
