//! The map of the kernel itself, the host's or a guest's.

use base::{BuildId, Diagnostic, MachineId};
use perfdata::{AttrFlags, Body, BuildIdEntry, CpuMode};
use symbols::kernel::{KERNEL_NAME, Running};
use sys::procfs::{self, Module};

use super::kernel_map::KernelMap;
use super::{Stream, modules};

/// Returns whether this process may see the kernel's addresses. Without them there is no map,
/// and no guess at one.
pub(crate) fn kernel(stream: &mut Stream, kernel: &Running, notes: &mut Vec<Diagnostic>) -> bool {
    let machine = MachineId::HOST;
    let mut build_id = kernel.build_id();
    let Some((placement, end)) = kernel.placement() else {
        push_build_id(stream, build_id);
        notes.push(hidden_addresses());
        return false;
    };
    // The map is then of the older type, the only one that `perf lock` reads.
    if !stream.tracking.contains(AttrFlags::BUILD_ID) {
        push_build_id(stream, build_id.take());
    }
    let path = format!("{KERNEL_NAME}{}", placement.reference);
    let start = placement.address;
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

fn push_build_id(stream: &mut Stream, id: Option<BuildId>) {
    if id.is_some() {
        stream.push(&Body::BuildId(BuildIdEntry {
            mode: CpuMode::Kernel,
            machine: MachineId::HOST,
            id,
            path: KERNEL_NAME.as_bytes(),
        }));
    }
}

fn hidden_addresses() -> Diagnostic {
    let has_kallsyms = std::path::Path::new("/proc/kallsyms").exists();
    let (cause, remedy) = match procfs::kernel_setting("kptr_restrict") {
        _ if !has_kallsyms => (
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
    /// The symbol at `start`.
    reference: &'static str,
    start: u64,
    end: Option<u64>,
    build_id: Option<BuildId>,
    modules: Vec<Module>,
}

impl GuestKernel {
    /// `machine` is the pid that runs the guest, or 0 for any guest. `kallsyms` and `modules` are
    /// the contents of its files in /proc, the second perhaps empty. `None` where they hold no
    /// address for `_text` or `_stext`.
    pub fn new(
        machine: MachineId,
        kallsyms: &[u8],
        modules: &[u8],
        build_id: Option<BuildId>,
    ) -> Option<GuestKernel> {
        let (reference, start) = ["_text", "_stext"]
            .into_iter()
            .find_map(|name| Some((name, address_of(name, kallsyms)?)))?;
        Some(GuestKernel {
            machine,
            reference,
            start,
            end: address_of("_etext", kallsyms),
            build_id,
            modules: procfs::parse_modules(modules),
        })
    }

    pub(crate) fn describe(&self, stream: &mut Stream) {
        let path = match self.machine.0 {
            0 => format!("[guest.kernel.kallsyms]{}", self.reference),
            pid => format!("[guest.kernel.kallsyms.{pid}]{}", self.reference),
        };
        let map = KernelMap {
            machine: self.machine,
            path: &path,
            start: self.start,
            end: self.end.unwrap_or(u64::MAX),
            offset: self.start,
            build_id: self.build_id,
        };
        map.describe(stream, 0);

        for module in self.modules.iter().filter(|module| module.address != 0) {
            let map = KernelMap {
                machine: self.machine,
                path: &format!("[{}]", module.name),
                start: module.address,
                end: modules::end_of(module, &self.modules),
                offset: 0,
                build_id: None,
            };
            map.describe(stream, 0);
        }
    }
}

fn address_of(symbol: &str, kallsyms: &[u8]) -> Option<u64> {
    procfs::parse_kallsyms(kallsyms)
        .find(|&(address, name)| name == symbol && address != 0)
        .map(|(address, _)| address)
}
