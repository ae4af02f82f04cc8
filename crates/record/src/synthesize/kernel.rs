//! The map of the kernel itself, the host's or a guest's.

use base::{BuildId, Diagnostic, MachineId};
use perfdata::{Body, BuildIdEntry, CpuMode, FileIdentity, Mmap, SampleId};
use symbols::kernel::{KERNEL_NAME, Running};
use sys::procfs::{self, Module};

use super::{Stream, modules};

/// A kernel or module map, from `start` to `end`.
pub(super) struct KernelMap<'a> {
    pub machine: MachineId,
    pub path: &'a str,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<BuildId>,
}

impl KernelMap<'_> {
    pub fn describe(&self, stream: &mut Stream, time: u64) {
        const READ_AND_EXECUTE: u32 = 5;
        let map = Mmap {
            mode: mode_of(self.machine),
            pid: self.machine.0,
            tid: 0,
            start: self.start,
            len: self.end.saturating_sub(self.start),
            offset: self.offset,
            identity: self.build_id.map(|id| FileIdentity::BuildId(Some(id))),
            executable: true,
            protection: READ_AND_EXECUTE,
            flags: 0,
            path: self.path.as_bytes(),
        };
        stream.push_with(
            &Body::Mmap(map),
            SampleId {
                time,
                ..SampleId::default()
            },
        );
    }
}

fn mode_of(machine: MachineId) -> CpuMode {
    if machine == MachineId::HOST {
        CpuMode::Kernel
    } else {
        CpuMode::GuestKernel
    }
}

/// Returns whether this process may see the kernel's addresses. Without them there is no map, and no guess at one.
pub(crate) fn kernel(stream: &mut Stream, kernel: &Running, notes: &mut Vec<Diagnostic>) -> bool {
    let (machine, build_id) = (MachineId::HOST, kernel.build_id());
    let Some((placement, end)) = kernel.placement() else {
        if build_id.is_some() {
            let entry = BuildIdEntry {
                mode: CpuMode::Kernel,
                machine,
                id: build_id,
                path: KERNEL_NAME.as_bytes(),
            };
            stream.push(&Body::BuildId(entry));
        }
        notes.push(hidden_addresses());
        return false;
    };
    let (path, start) = (
        format!("{KERNEL_NAME}{}", placement.reference),
        placement.address,
    );
    KernelMap {
        machine,
        path: &path,
        start,
        end: end.unwrap_or(u64::MAX),
        offset: start,
        build_id,
    }
    .describe(stream, 0);
    true
}

fn hidden_addresses() -> Diagnostic {
    let (cause, remedy) = match procfs::kernel_setting("kptr_restrict") {
        _ if !std::path::Path::new("/proc/kallsyms").exists() => (
            "there is no /proc/kallsyms".into(),
            "use a kernel with CONFIG_KALLSYMS",
        ),
        Some(level @ 2..) => (
            format!("kernel.kptr_restrict is {level}"),
            "as root run `sysctl kernel.kptr_restrict=1`",
        ),
        Some(1) => (
            "kernel.kptr_restrict is 1".into(),
            "record as root, or as root run `sysctl kernel.kptr_restrict=0`",
        ),
        _ => (
            "/proc/kallsyms hides them from this user".into(),
            "record as root, or as root run `sysctl kernel.perf_event_paranoid=1`",
        ),
    };
    let message = format!(
        "cannot read the kernel's addresses, because {cause}, so kernel samples will have no names"
    );
    Diagnostic::warning(message).with_remedy(remedy)
}

/// Where the kernel of a virtual machine lies, from copies of its files.
#[derive(Clone, Debug)]
pub struct GuestKernel {
    machine: MachineId,
    reference: (&'static str, u64),
    end: Option<u64>,
    build_id: Option<BuildId>,
    modules: Vec<Module>,
}

impl GuestKernel {
    /// `machine` is the pid that runs the guest, or 0 for any guest. `kallsyms` and `modules` are the contents of its
    /// files in /proc, the second perhaps empty. `None` where they hold no address for `_text` or `_stext`.
    pub fn new(
        machine: MachineId,
        kallsyms: &[u8],
        modules: &[u8],
        build_id: Option<BuildId>,
    ) -> Option<GuestKernel> {
        let address_of = |name: &str| {
            procfs::parse_kallsyms(kallsyms)
                .find(|line| line.1 == name && line.0 != 0)
                .map(|line| line.0)
        };
        let reference = ["_text", "_stext"]
            .into_iter()
            .find_map(|name| Some((name, address_of(name)?)))?;
        Some(GuestKernel {
            machine,
            reference,
            end: address_of("_etext"),
            build_id,
            modules: procfs::parse_modules(modules),
        })
    }

    pub(crate) fn describe(&self, stream: &mut Stream) {
        let &GuestKernel {
            machine,
            reference: (reference, start),
            build_id,
            ..
        } = self;
        let number = if machine.0 == 0 {
            String::new()
        } else {
            format!(".{}", machine.0)
        };
        let path = format!("[guest.kernel.kallsyms{number}]{reference}");
        let end = self.end.unwrap_or(u64::MAX);
        KernelMap {
            machine,
            path: &path,
            start,
            end,
            offset: start,
            build_id,
        }
        .describe(stream, 0);
        for module in self.modules.iter().filter(|module| module.address != 0) {
            let (path, end) = (
                format!("[{}]", module.name),
                modules::end_of(module, &self.modules),
            );
            KernelMap {
                machine,
                path: &path,
                start: module.address,
                end,
                offset: 0,
                build_id: None,
            }
            .describe(stream, 0);
        }
    }
}
