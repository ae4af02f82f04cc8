//! Finding the guests that the flags describe.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use base::{Diagnostic, MachineId};
use perfdata::CpuMode;
use record::GuestKernel;
use record::event::Sides;
use symbols::kernel::Running;

use crate::flags::SymbolFlags;

/// Ten times the largest kallsyms.
const LARGEST_LIST: u64 = 256 << 20;

/// A clock samples both sides whatever it is asked, so the other side is left out when samples are shown.
pub fn hidden_modes(sides: Sides) -> Vec<CpuMode> {
    let all = [
        CpuMode::Kernel,
        CpuMode::User,
        CpuMode::GuestKernel,
        CpuMode::GuestUser,
    ];
    all.into_iter()
        .filter(|mode| {
            !if mode.is_guest() {
                sides.guest
            } else {
                sides.host
            }
        })
        .collect()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    base::file::open_regular(path)?
        .take(LARGEST_LIST)
        .read_to_end(&mut text)?;
    Ok(base::text_file::decode(&text))
}

/// Where each guest's kernel lies in this boot of it.
pub fn guest_kernels(
    flags: &SymbolFlags,
    notes: &mut Vec<Diagnostic>,
) -> anyhow::Result<Vec<GuestKernel>> {
    let mut kernels = Vec::new();
    let unplaced = |path: &Path| {
        Diagnostic::warning(format!(
            "{} has no address for _text or _stext, so it places no kernel",
            path.display()
        ))
        .with_remedy("copy /proc/kallsyms as the guest's root, with kernel.kptr_restrict at 0 or 1")
    };
    if let Some(path) = &flags.guestkallsyms {
        let given = |flag: &str, path: &Path| {
            read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
        };
        let modules = flags
            .guestmodules
            .as_deref()
            .map(|path| given("--guestmodules", path))
            .transpose()?;
        let kallsyms = given("--guestkallsyms", path)?;
        let kernel = GuestKernel::new(
            MachineId::DEFAULT_GUEST,
            &kallsyms,
            &modules.unwrap_or_default(),
            None,
        );
        match kernel {
            Some(kernel) => kernels.push(kernel),
            None => notes.push(unplaced(path)),
        }
    }
    let Some(mount) = &flags.guestmount else {
        return Ok(kernels);
    };
    let folders = mount
        .read_dir()
        .with_context(|| format!("cannot read --guestmount {}", mount.display()))?;
    let mut pids: Vec<i32> = folders
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    pids.retain(|pid| *pid > 0);
    pids.sort_unstable();
    if pids.is_empty() {
        let nothing = Diagnostic::warning(format!("{} has no guest's folder", mount.display()));
        notes.push(nothing.with_remedy("name each folder after the pid that runs its guest"));
    }
    for pid in pids {
        let proc = mount.join(format!("{pid}/proc"));
        let path = proc.join("kallsyms");
        match read(&path) {
            Ok(kallsyms) => {
                let running =
                    Running::new(Arc::new(symbols::LocalHost), symbols::Options::default())
                        .with_proc(&proc);
                let modules = read(&proc.join("modules")).unwrap_or_default();
                let kernel =
                    GuestKernel::new(MachineId(pid), &kallsyms, &modules, running.build_id());
                match kernel {
                    Some(kernel) => kernels.push(kernel),
                    None => notes.push(unplaced(&path)),
                }
            }
            Err(error) => notes.push(Diagnostic::warning(format!(
                "cannot read {}: {error}",
                path.display()
            ))),
        }
    }
    Ok(kernels)
}
