//! Finding running processes by their names and their parents.

use std::collections::BTreeSet;

use base::Diagnostic;
use base::text::counted;
use hashbrown::HashMap;
use sys::procfs;

/// The kernel keeps this much of a process's name.
const COMM_BYTES: usize = 15;
const MAX_PATH_BYTES: u64 = 4096;
/// Children that used this many times the CPU time of their parents did the work.
const BUSIER_BY: u64 = 10;
/// Less than this is lost in the rounding of the kernel's accounts.
const LEAST_TICKS: u64 = 10;

/// All processes but ferf itself.
fn other_processes() -> Vec<i32> {
    let mut pids = procfs::processes();
    pids.retain(|&pid| pid as u32 != std::process::id());
    pids
}

/// The processes that have this name, or that were started as a program of this name.
pub(crate) fn named(name: &str) -> Vec<i32> {
    let mut pids = other_processes();
    pids.retain(|&pid| {
        let comm = procfs::thread_name(pid).unwrap_or_default();
        let arguments = procfs::command_line(pid, MAX_PATH_BYTES).unwrap_or_default();
        has_name(&comm, &arguments, name.as_bytes())
    });
    pids
}

fn has_name(comm: &[u8], arguments: &[u8], name: &[u8]) -> bool {
    let mut programs = arguments
        .split(|&byte| byte == 0)
        .map(base::text::base_name);
    if comm == name || programs.next() == Some(name) {
        return true;
    }
    // A script with a long name has a cut `comm`, and its whole name after its interpreter's.
    comm.len() == COMM_BYTES && name.starts_with(comm) && programs.any(|word| word == name)
}

/// The children of these processes, their children and so on, without `roots` themselves.
pub(crate) fn descendants(roots: &[i32]) -> Vec<i32> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for pid in other_processes() {
        if let Some(status) = procfs::status(pid) {
            children.entry(status.parent).or_default().push(pid);
        }
    }

    let mut found = BTreeSet::new();
    let mut pending = roots.to_vec();
    while let Some(parent) = pending.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            found.insert(child);
            pending.push(child);
        }
    }
    found.retain(|pid| !roots.contains(pid));
    found.into_iter().collect()
}

/// The descendants that the watched processes had at the start, which events do not follow. A
/// server's parent is mostly idle, and they do its work.
pub struct UnwatchedChildren {
    watched: Vec<CpuTime>,
    children: Vec<CpuTime>,
}

struct CpuTime {
    pid: i32,
    ticks_at_start: u64,
}

impl CpuTime {
    fn start(pids: &[i32]) -> Vec<CpuTime> {
        let mut times = Vec::new();
        for &pid in pids {
            if let Some(ticks_at_start) = procfs::cpu_ticks(pid) {
                times.push(CpuTime {
                    pid,
                    ticks_at_start,
                });
            }
        }
        times
    }

    /// `None` once the process has gone.
    fn ticks_used(&self) -> Option<u64> {
        procfs::cpu_ticks(self.pid)?.checked_sub(self.ticks_at_start)
    }
}

impl UnwatchedChildren {
    pub(crate) fn of(watched: &[i32]) -> UnwatchedChildren {
        let children = match watched {
            [] => Vec::new(),
            _ => descendants(watched),
        };
        UnwatchedChildren {
            watched: CpuTime::start(watched),
            children: CpuTime::start(&children),
        }
    }

    /// For the end of a recording, which has this many samples.
    pub fn hint(&self, samples: u64) -> Option<Diagnostic> {
        if self.children.is_empty() {
            return None;
        }
        let of_children: u64 = self.children.iter().filter_map(CpuTime::ticks_used).sum();
        let of_watched: Option<u64> = self.watched.iter().map(CpuTime::ticks_used).sum();
        let children_did_the_work = of_children >= LEAST_TICKS
            && of_watched.is_some_and(|ticks| of_children >= BUSIER_BY * ticks);
        if samples > 0 && !children_did_the_work {
            return None;
        }

        let count = counted(self.children.len() as u64, "descendant");
        let finding = match samples {
            0 => "has no samples",
            _ => "was all but idle",
        };
        let warning = Diagnostic::warning(format!(
            "the target {finding}, and the recording leaves out the {count} that it had already"
        ));
        Some(warning.with_remedy("add --tree"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_matched_whole() {
        assert!(has_name(b"nginx", b"nginx: worker process\0", b"nginx"));
        assert!(has_name(b"MainThread", b"/usr/bin/node\0a.js\0", b"node"));
        assert!(!has_name(b"nginx-exporter", b"nginx-exporter\0", b"nginx"));
        assert!(!has_name(b"vim", b"vim\0nginx\0", b"nginx"));

        let script = b"/bin/sh\0./a-rather-long-name.sh\0";
        assert!(has_name(
            b"a-rather-long-n",
            script,
            b"a-rather-long-name.sh"
        ));
        assert!(!has_name(
            b"a-rather-long-n",
            script,
            b"a-rather-long-novel"
        ));
    }
}
