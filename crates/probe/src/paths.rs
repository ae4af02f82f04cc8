//! The probes with which `trace` learns the paths that system calls take.
//!
//! Every path passes one kernel function, which copies it from the program. A probe at its entry
//! gives the program's pointer, and one at its return the copy. Reading the program's memory at the
//! entry would fail wherever the page has not been touched yet.

use std::collections::BTreeSet;

use base::syscall::{PATH_EVENT, PATH_POINTER_EVENT};
use sys::tracefs::{self, ProbeKind, Tracefs};

use crate::install::installed;

/// What that function is called, from the newest kernels to the oldest. Where the compiler has split
/// it, most callers go straight to the part.
const FUNCTIONS: [&str; 3] = ["do_getname", "getname_flags.part.0", "getname_flags"];
/// The pid of their owner follows.
const GROUP_PREFIX: &str = "ferf_trace_";
/// How many threads may be in the function at once. It sleeps on a page fault.
const MOST_ACTIVE: usize = 256;

/// Dropping it removes the probes, which works only once their events are closed.
pub struct PathProbes {
    tracefs: Tracefs,
    group: String,
}

impl PathProbes {
    pub fn install() -> Result<PathProbes, tracefs::Error> {
        let tracefs = Tracefs::find()?;
        remove_abandoned(&tracefs);
        let probes = PathProbes {
            tracefs,
            group: format!("{GROUP_PREFIX}{}", std::process::id()),
        };

        let mut result = Ok(());
        for function in FUNCTIONS {
            result = probes.add(function);
            if !matches!(result, Err(tracefs::Error::Refused { .. })) {
                break;
            }
            remove_group(&probes.tracefs, &probes.group);
        }
        result.map(|()| probes)
    }

    fn add(&self, function: &str) -> Result<(), tracefs::Error> {
        let group = &self.group;
        let entry = format!("p:{group}/{PATH_POINTER_EVENT} {function} pointer=$arg1");
        self.tracefs.change_probes(ProbeKind::Kernel, &entry)?;
        // The text is the first member of the `struct filename` that it returns.
        let exit = format!(
            "r{MOST_ACTIVE}:{group}/{PATH_EVENT} {function} pathname=+0(+0($retval)):string"
        );
        self.tracefs.change_probes(ProbeKind::Kernel, &exit)
    }

    /// As `-e` takes them.
    pub fn events(&self) -> String {
        let group = &self.group;
        format!("{group}:{PATH_POINTER_EVENT},{group}:{PATH_EVENT}")
    }
}

impl Drop for PathProbes {
    fn drop(&mut self) {
        remove_group(&self.tracefs, &self.group);
    }
}

/// The kernel refuses to remove a probe that is in use. One that stays is removed by the next run.
fn remove_group(tracefs: &Tracefs, group: &str) {
    for event in [PATH_POINTER_EVENT, PATH_EVENT] {
        _ = tracefs.change_probes(ProbeKind::Kernel, &format!("-:{group}/{event}"));
    }
}

/// Those of a ferf that was killed. They cost nothing while no event is open on them.
fn remove_abandoned(tracefs: &Tracefs) {
    let definitions = installed(tracefs).unwrap_or_default();
    let groups = BTreeSet::from_iter(definitions.into_iter().map(|it| it.group));
    for group in groups {
        if let Some(owner) = group.strip_prefix(GROUP_PREFIX)
            && let Ok(pid) = owner.parse::<i32>()
            && (pid as u32 == std::process::id() || sys::procfs::status(pid).is_none())
        {
            remove_group(tracefs, &group);
        }
    }
}
