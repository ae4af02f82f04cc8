//! How much this user may learn about waits.

use std::os::unix::fs::MetadataExt;

use base::Diagnostic;
use perfdata::wall::Role;
use sys::process::may_monitor_everything;
use sys::procfs::kernel_setting;

use crate::event::Catalog;
use crate::sample_options::look_up;
use crate::sampling::options::{Wall, WallLevel};
use crate::{Error, Result};

pub(super) const WAKEUP_TRACEPOINT: &str = "sched:sched_waking";
/// The inode of the machine's first pid namespace, which the kernel fixes.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

impl WallLevel {
    /// The value of `--wall-level`.
    pub fn parse(text: &str) -> std::result::Result<WallLevel, String> {
        let table = [
            ("switches", WallLevel::Switches),
            ("stacks", WallLevel::Stacks),
            ("wakers", WallLevel::Wakers),
        ];
        look_up(text, "level", &table)
    }

    fn description(self) -> &'static str {
        match self {
            WallLevel::Switches => {
                "`switches`: waits are timed by switch records, and their stacks are read from \
                 sleeping threads, without kernel frames"
            }
            WallLevel::Stacks => "`stacks`: each switch is recorded with its kernel stack",
            WallLevel::Wakers => {
                "`wakers`: each switch is recorded with its kernel stack, and each wakeup with its \
                 waker"
            }
        }
    }

    /// What would let this user have the level, if something is missing.
    fn obstacle(self, catalog: &Catalog) -> Option<&'static str> {
        let paranoid = kernel_setting("perf_event_paranoid").unwrap_or(2);
        let hides_addresses = match kernel_setting("kptr_restrict").unwrap_or(0) {
            0 => false,
            1 => !sys::process::is_administrator(),
            _ => true,
        };
        let namespace = std::fs::metadata("/proc/self/ns/pid");

        if self == WallLevel::Switches {
            None
        } else if paranoid > 1 && !may_monitor_everything() {
            Some("for kernel stacks, run ferf as root or set kernel.perf_event_paranoid to 1")
        } else if hides_addresses {
            Some("for kernel stacks, set kernel.kptr_restrict to 0")
        } else if self == WallLevel::Stacks {
            None
        } else if paranoid >= 0 && !may_monitor_everything() {
            Some("for who woke whom, run ferf as root")
        } else if namespace.is_ok_and(|it| it.ino() != FIRST_PID_NAMESPACE) {
            // The tracepoint gives pids as the machine numbers them.
            Some("for who woke whom, run ferf outside the container")
        } else if catalog.parse(WAKEUP_TRACEPOINT).is_err() {
            Some("for who woke whom, run ferf as root with tracefs at /sys/kernel/tracing")
        } else {
            None
        }
    }
}

impl Wall {
    /// The level that was asked for, or else the best that is allowed, and a note that says which.
    pub fn choose(
        role: Role,
        asked: Option<WallLevel>,
        catalog: &Catalog,
    ) -> Result<(Wall, Diagnostic)> {
        let mut level = asked.unwrap_or(WallLevel::Wakers);
        if role == Role::OffCpu {
            level = level.min(WallLevel::Stacks);
        }
        let mut remedy = None;
        while let Some(obstacle) = level.obstacle(catalog) {
            if asked.is_some() {
                let message = format!("this --wall-level is not allowed here; {obstacle}");
                return Err(Error::Forbidden(message));
            }
            remedy = Some(obstacle.into());
            level = match level {
                WallLevel::Wakers => WallLevel::Stacks,
                _ => WallLevel::Switches,
            };
        }

        let note = Diagnostic::note(format!("recording waits at level {}", level.description()));
        Ok((Wall { role, level }, Diagnostic { remedy, ..note }))
    }
}
