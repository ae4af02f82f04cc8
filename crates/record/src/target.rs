//! What is watched: a command, running tasks, or whole CPUs.

use sys::sysfs::Sysfs;
use sys::{CpuSet, procfs};

use crate::process_tree::{self, UnwatchedChildren};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Tasks {
    /// The command that ferf starts.
    #[default]
    Workload,
    Processes(Vec<i32>),
    /// Processes that ferf looked for, so some may have ended since, or be another user's.
    Found(Vec<i32>),
    Threads(Vec<i32>),
    /// The processes that a user has at the start.
    User(u32),
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub tasks: Tasks,
    /// Narrows `Tasks::All` down. `None` for all that are online.
    pub cpus: Option<CpuSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
}

/// A target as it is at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// `None`: each event follows its thread across CPUs.
    pub cpus: Option<CpuSet>,
    /// `None`: whatever runs.
    pub threads: Option<Vec<Thread>>,
    /// The threads were not named one by one, so any that may not be watched are passed over.
    pub skips_forbidden: bool,
}

impl Target {
    pub fn is_workload(&self) -> bool {
        self.tasks == Tasks::Workload
    }

    /// `per_cpu` asks for an event on each CPU even where threads are watched.
    pub(crate) fn scope(&self, workload: Option<i32>, per_cpu: bool) -> Result<Scope> {
        let online = Sysfs::local().online_cpus();
        for cpu in self.cpus.iter().flat_map(CpuSet::iter) {
            if !online.contains(cpu) {
                let message = format!("CPU {cpu} is not online; this machine has {online}");
                return Err(Error::Usage(message));
            }
        }

        let threads = self.tasks.threads(workload)?;
        let cpus = match &self.cpus {
            Some(cpus) => Some(cpus.clone()),
            None if per_cpu || threads.is_none() => Some(online),
            None => None,
        };
        Ok(Scope {
            cpus,
            threads,
            skips_forbidden: matches!(self.tasks, Tasks::User(_) | Tasks::Found(_)),
        })
    }
}

impl Tasks {
    /// Whether one that was given by its id belongs to another user.
    pub fn include_another_users(&self) -> bool {
        let (Tasks::Processes(ids) | Tasks::Threads(ids)) = self else {
            return false;
        };
        let user = rustix::process::geteuid().as_raw();
        let mut statuses = ids.iter().filter_map(|&id| procfs::status(id));
        statuses.any(|status| status.uid != user)
    }

    /// The processes `pids` and those with one of `names`, and with `tree` all their descendants.
    pub fn find(pids: &[i32], names: &[String], tree: bool) -> Result<Tasks> {
        let mut found = Vec::new();
        for &pid in pids {
            found.push(process_of("process", pid)?);
        }
        for name in names {
            let named = process_tree::named(name);
            if named.is_empty() {
                return Err(Error::Failed(format!("no process is called {name}")));
            }
            found.extend(named);
        }
        if tree {
            found.extend(process_tree::descendants(&found));
        }
        found.sort_unstable();
        found.dedup();
        Ok(Tasks::Found(found))
    }

    /// Call this before the workload starts.
    pub fn unwatched_children(&self) -> UnwatchedChildren {
        match self {
            Tasks::Processes(pids) | Tasks::Found(pids) => UnwatchedChildren::of(pids),
            _ => UnwatchedChildren::of(&[]),
        }
    }

    /// Sorted; `None` for all.
    fn threads(&self, workload: Option<i32>) -> Result<Option<Vec<Thread>>> {
        let mut threads = Vec::new();
        match self {
            Tasks::All => return Ok(None),
            Tasks::Workload => {
                let pid =
                    workload.ok_or_else(|| Error::Usage("there is no command to run".into()))?;
                threads.push(Thread { pid, tid: pid });
            }
            Tasks::Processes(pids) => {
                for &pid in pids {
                    threads.extend(threads_of(process_of("process", pid)?));
                }
            }
            Tasks::Found(pids) => {
                threads.extend(pids.iter().copied().flat_map(threads_of));
                if threads.is_empty() {
                    return Err(Error::Failed("the processes have all ended".into()));
                }
            }
            Tasks::Threads(tids) => {
                for &tid in tids {
                    let pid = process_of("thread", tid)?;
                    threads.push(Thread { pid, tid });
                }
            }
            &Tasks::User(uid) => {
                for pid in procfs::processes() {
                    if procfs::status(pid).is_some_and(|status| status.uid == uid) {
                        threads.extend(threads_of(pid));
                    }
                }
                if threads.is_empty() {
                    return Err(Error::Failed(format!("user {uid} has no process")));
                }
            }
        }
        threads.sort();
        threads.dedup();
        Ok(Some(threads))
    }
}

impl Scope {
    /// `None` for all.
    pub fn processes(&self) -> Option<Vec<i32>> {
        let threads = self.threads.as_ref()?;
        let mut pids: Vec<i32> = threads.iter().map(|thread| thread.pid).collect();
        pids.dedup();
        Some(pids)
    }

    /// Every thread of the machine, each on its own.
    pub fn all_threads() -> Scope {
        let threads = procfs::processes()
            .into_iter()
            .flat_map(threads_of)
            .collect();
        Scope {
            cpus: None,
            threads: Some(threads),
            skips_forbidden: true,
        }
    }
}

/// `what` is the user's word for the task.
fn process_of(what: &str, tid: i32) -> Result<i32> {
    match procfs::status(tid) {
        Some(status) => Ok(status.pid),
        None => Err(Error::Failed(format!("there is no {what} {tid}"))),
    }
}

fn threads_of(pid: i32) -> impl Iterator<Item = Thread> {
    procfs::threads(pid)
        .into_iter()
        .map(move |tid| Thread { pid, tid })
}
