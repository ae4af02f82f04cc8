//! What is watched: a command, running tasks, or whole CPUs.

use sys::sysfs::Sysfs;
use sys::{CpuSet, procfs};

use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Tasks {
    /// The command that ferf starts.
    #[default]
    Workload,
    Processes(Vec<i32>),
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
    pub is_sweep: bool,
}

impl Target {
    pub fn is_workload(&self) -> bool {
        self.tasks == Tasks::Workload
    }

    /// `per_cpu` asks for an event on each CPU even where threads are watched.
    pub(crate) fn scope(&self, workload: Option<i32>, per_cpu: bool) -> Result<Scope> {
        let online = Sysfs::local().online_cpus();
        if let Some(cpu) = self
            .cpus
            .iter()
            .flat_map(CpuSet::iter)
            .find(|&cpu| !online.contains(cpu))
        {
            return Err(Error::Usage(format!(
                "CPU {cpu} is not online; this machine has {online}"
            )));
        }
        let owner = |what: &str, id: i32| {
            procfs::status(id)
                .map(|status| status.pid)
                .ok_or_else(|| Error::Failed(format!("there is no {what} {id}")))
        };
        let mut threads = match &self.tasks {
            Tasks::Workload => {
                let pid =
                    workload.ok_or_else(|| Error::Usage("there is no command to run".into()))?;
                Some(vec![Thread { pid, tid: pid }])
            }
            Tasks::Processes(pids) => {
                let pids = pids
                    .iter()
                    .map(|&pid| owner("process", pid))
                    .collect::<Result<Vec<_>>>()?;
                Some(pids.into_iter().flat_map(threads_of).collect())
            }
            Tasks::Threads(tids) => Some(
                tids.iter()
                    .map(|&tid| {
                        Ok(Thread {
                            pid: owner("thread", tid)?,
                            tid,
                        })
                    })
                    .collect::<Result<_>>()?,
            ),
            &Tasks::User(uid) => {
                let is_theirs =
                    |pid: &i32| procfs::status(*pid).is_some_and(|status| status.uid == uid);
                let threads: Vec<_> = procfs::processes()
                    .into_iter()
                    .filter(is_theirs)
                    .flat_map(threads_of)
                    .collect();
                if threads.is_empty() {
                    return Err(Error::Failed(format!("user {uid} has no process")));
                }
                Some(threads)
            }
            Tasks::All => None,
        };
        if let Some(threads) = &mut threads {
            threads.sort();
            threads.dedup();
        }
        let cpus = self
            .cpus
            .clone()
            .or((per_cpu || threads.is_none()).then_some(online));
        Ok(Scope {
            cpus,
            threads,
            is_sweep: matches!(self.tasks, Tasks::User(_)),
        })
    }
}

impl Scope {
    /// Every thread of the machine, each on its own.
    pub fn all_threads() -> Scope {
        let threads = procfs::processes()
            .into_iter()
            .flat_map(threads_of)
            .collect();
        Scope {
            cpus: None,
            threads: Some(threads),
            is_sweep: true,
        }
    }
}

fn threads_of(pid: i32) -> impl Iterator<Item = Thread> {
    procfs::threads(pid)
        .into_iter()
        .map(move |tid| Thread { pid, tid })
}
