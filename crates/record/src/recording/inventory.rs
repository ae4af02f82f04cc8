//! What exists at some point of the stream of records, so that a file can start there.
//!
//! `/proc` cannot say that: by the time it is read, processes whose samples are still in the rings
//! have ended or called `exec`, and their samples would get no name or a wrong one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use base::{BuildId, Endian};
use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use perfdata::{
    AttrFlags, Body, Comm, CpuMode, Events, FileIdentity, Mmap, Record, RecordKind, Records, Task,
};

use crate::synthesize::{PROGRAM_LOADED, Stream};

/// A thread still runs in the kernel after its exit record, for at most this many nanoseconds.
const EXIT_GRACE: u64 = 2_000_000_000;
/// No record tells of `munmap`, so a process that keeps mapping new addresses has ever more maps.
/// This is twice what the kernel allows by default.
const MAX_MAPS: usize = 128 << 10;

/// Follows the records in time order, two rounds behind the newest. A clone is cheap: it shares the
/// maps.
#[derive(Clone, Default)]
pub(super) struct Inventory {
    /// By tid.
    threads: HashMap<i32, Thread>,
    /// By pid. A child shares them with its parent until either changes.
    maps: HashMap<i32, Arc<Maps>>,
    kernel: Arc<HashMap<KernelKey, Kept>>,
    /// Build ids that were announced for the maps that carry none.
    build_ids: Arc<HashMap<BString, BuildId>>,
    /// Records that an older one may still follow. Their order is their time.
    recent: Vec<Kept>,
    newest: u64,
    newest_before_round: u64,
    /// The records up to this time are applied.
    settled: u64,
    applied: u64,
    last_forgetting: u64,
    /// Cgroups that the last sweep did not find.
    missing_cgroups: HashSet<u64>,
    is_stale: bool,
}

#[derive(Clone)]
struct Kept {
    order: u64,
    record: Arc<[u8]>,
}

#[derive(Clone)]
struct Thread {
    pid: i32,
    parent_pid: i32,
    name: Option<Arc<[u8]>>,
    exit_time: Option<u64>,
    /// The last sweep did not find it.
    is_missing: bool,
}

/// By start and end.
type Maps = BTreeMap<(u64, u64), Map>;

#[derive(Clone)]
struct Map {
    kept: Kept,
    announced_id: Option<BuildId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum KernelKey {
    Code { machine: i32, start: u64 },
    BpfProgram(u32),
    BuildId(BString),
    Cgroup(u64),
}

/// The records with which a file starts.
pub(super) struct Description {
    /// These stay uncompressed, since readers look for the kernel first.
    pub kernel: Vec<u8>,
    pub tasks: Vec<u8>,
}

impl Description {
    pub fn joined(&self) -> Vec<u8> {
        [&self.kernel[..], &self.tasks].concat()
    }
}

impl Kept {
    fn body(&self) -> Option<Body<'_>> {
        Body::parse(&Record::first_of(&self.record, Endian::NATIVE)?)
    }
}

impl Inventory {
    pub fn of(description: &Description, events: &Events) -> Inventory {
        let mut inventory = Inventory::default();
        inventory.add(&description.kernel, events);
        inventory.add(&description.tasks, events);
        inventory
    }

    /// Takes whole records, in the order in which they are written.
    pub fn add(&mut self, records: &[u8], events: &Events) {
        for (_, record) in Records::new(records, Endian::NATIVE) {
            match record.kind {
                RecordKind::SAMPLE => self.newest = self.newest.max(events.sample_time(&record)),
                RecordKind::LOST => self.is_stale = true,
                RecordKind::MMAP
                | RecordKind::MMAP2
                | RecordKind::COMM
                | RecordKind::FORK
                | RecordKind::EXIT
                | RecordKind::KSYMBOL
                | RecordKind::BPF_EVENT
                | RecordKind::CGROUP
                | RecordKind::BUILD_ID => self.add_change(&record, events),
                _ => {}
            }
        }
    }

    fn add_change(&mut self, record: &Record, events: &Events) {
        let time = events.sample_id(record).time;
        let kept = Kept {
            order: time,
            record: record.bytes.into(),
        };
        if time == 0 {
            return self.apply(kept);
        }
        self.newest = self.newest.max(time);
        self.recent.push(kept);
    }

    /// No record that is yet to come is older than those of the round before this one.
    pub fn end_round(&mut self) {
        let settled = std::mem::replace(&mut self.newest_before_round, self.newest);
        let mut recent = std::mem::take(&mut self.recent);
        recent.sort_by_key(|kept| kept.order);
        let due = recent.partition_point(|kept| kept.order <= settled);
        for kept in recent.drain(..due) {
            self.apply(kept);
        }
        self.recent = recent;
        self.settled = settled;

        if settled > self.last_forgetting + EXIT_GRACE {
            self.last_forgetting = settled;
            let oldest = settled - EXIT_GRACE;
            self.forget_threads(|thread| thread.exit_time.is_some_and(|time| time < oldest));
        }
    }

    /// What happened up to this time is described as if it had always been so.
    pub fn settled(&self) -> u64 {
        self.settled
    }

    /// Whether records were lost, or too many maps have piled up. Only `/proc` can mend that.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn processes(&self) -> Vec<i32> {
        let mut pids: Vec<i32> = self.threads.values().map(|thread| thread.pid).collect();
        for kept in &self.recent {
            if let Some(Body::Fork(task)) = kept.body() {
                pids.push(task.pid);
            }
        }
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    fn apply(&mut self, kept: Kept) {
        self.applied += 1;
        let numbered = Kept {
            order: self.applied,
            record: kept.record.clone(),
        };
        match kept.body() {
            Some(Body::Fork(task)) => self.fork(&task),
            Some(Body::Comm(comm)) => self.rename(&comm),
            Some(Body::Exit(task)) => {
                if let Some(thread) = self.threads.get_mut(&task.tid) {
                    thread.exit_time = Some(task.time);
                }
            }
            Some(Body::Mmap(map)) if !map.mode.is_kernel() => self.map(&map, numbered),
            Some(Body::BuildId(entry)) if entry.mode == CpuMode::User => {
                if let Some(id) = entry.id {
                    Arc::make_mut(&mut self.build_ids).insert(entry.path.into(), id);
                }
            }
            Some(body) => self.change_kernel(&body, numbered),
            None => {}
        }
    }

    fn fork(&mut self, task: &Task) {
        let parent = self.threads.get(&task.parent_tid);
        let thread = Thread {
            pid: task.pid,
            parent_pid: task.parent_pid,
            name: parent.and_then(|parent| parent.name.clone()),
            exit_time: None,
            is_missing: false,
        };
        self.threads.insert(task.tid, thread);

        if task.pid == task.tid && task.pid != task.parent_pid {
            self.maps.remove(&task.pid);
            if !task.synthesized
                && let Some(inherited) = self.maps.get(&task.parent_pid).cloned()
            {
                self.maps.insert(task.pid, inherited);
            }
        }
    }

    fn thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        self.threads.entry(tid).or_insert(Thread {
            pid,
            parent_pid: if pid == tid { 0 } else { pid },
            name: None,
            exit_time: None,
            is_missing: false,
        })
    }

    fn rename(&mut self, comm: &Comm) {
        let thread = self.thread(comm.pid, comm.tid);
        thread.name = Some(comm.name.into());
        thread.exit_time = None;
        if comm.exec {
            self.maps.remove(&comm.pid);
        }
    }

    fn map(&mut self, map: &Mmap, kept: Kept) {
        self.thread(map.pid, map.tid);
        let start = map.start;
        let end = start.saturating_add(map.len);
        let maps = Arc::make_mut(self.maps.entry(map.pid).or_default());
        let inside = maps.range((start, 0)..(end, 0)).map(|(&span, _)| span);
        let covered: Vec<_> = inside.filter(|&(_, its_end)| its_end <= end).collect();
        for span in covered {
            maps.remove(&span);
        }

        let mut announced_id = None;
        if map.build_id().is_none() {
            announced_id = self.build_ids.get(map.path.as_bstr()).copied();
        }
        maps.insert((start, end), Map { kept, announced_id });
        self.is_stale |= maps.len() > MAX_MAPS;
    }

    fn change_kernel(&mut self, body: &Body, kept: Kept) {
        let (key, is_gone) = match *body {
            Body::Mmap(Mmap { pid, start, .. }) => (code_key(pid, start), false),
            Body::Ksymbol(ref symbol) => (code_key(-1, symbol.start), symbol.unregister),
            Body::BpfEvent { kind, id, .. } => (KernelKey::BpfProgram(id), kind != PROGRAM_LOADED),
            Body::BuildId(ref entry) => (KernelKey::BuildId(entry.path.into()), false),
            Body::Cgroup { id, .. } => (KernelKey::Cgroup(id), false),
            _ => return,
        };
        let kernel = Arc::make_mut(&mut self.kernel);
        if is_gone {
            kernel.remove(&key);
        } else {
            kernel.insert(key, kept);
        }
    }

    fn forget_threads(&mut self, is_gone: impl Fn(&Thread) -> bool) {
        self.threads.retain(|_, thread| !is_gone(thread));
        let living = self.living();
        self.maps.retain(|pid, _| living.contains(pid));
    }

    fn living(&self) -> HashSet<i32> {
        let threads = self.threads.values();
        let living = threads.filter(|thread| thread.exit_time.is_none());
        living.map(|thread| thread.pid).collect()
    }

    /// Drops what has ended without a record: cgroups, and threads that were not watched. What is
    /// missing for the first time stays, since its samples may still be in the rings. It also
    /// drops the announced build ids, so a new [`super::capture::Capture`] has to follow.
    pub fn sweep(&mut self, machine: &impl Machine) {
        self.forget_threads(|thread| thread.is_missing);
        for (&tid, thread) in &mut self.threads {
            thread.is_missing = !machine.has_thread(tid);
        }

        let kernel = Arc::make_mut(&mut self.kernel);
        for id in self.missing_cgroups.drain() {
            kernel.remove(&KernelKey::Cgroup(id));
        }
        for kept in kernel.values() {
            if let Some(Body::Cgroup { id, path }) = kept.body()
                && !machine.has_cgroup(id, path)
            {
                self.missing_cgroups.insert(id);
            }
        }
        self.build_ids = Arc::default();
    }

    /// What is settled has time 0. The recent records follow with their own.
    pub fn describe(&self, events: &Events) -> Description {
        let mut kernel = Stream::new(&events[0].attr, AttrFlags::empty());
        let mut kept: Vec<&Kept> = self.kernel.values().collect();
        kept.sort_by_key(|kept| kept.order);
        for body in kept.into_iter().filter_map(Kept::body) {
            kernel.push(&body);
        }

        let mut tasks = Stream::new(&events[0].attr, AttrFlags::empty());
        self.describe_threads(&mut tasks);
        let mut living = Vec::from_iter(self.living());
        living.sort_unstable();
        for pid in living {
            self.describe_maps(pid, &mut tasks);
        }
        for kept in &self.recent {
            tasks.records.extend_from_slice(&kept.record);
        }
        Description {
            kernel: kernel.records,
            tasks: tasks.records,
        }
    }

    fn describe_threads(&self, stream: &mut Stream) {
        let mut threads: Vec<_> = self.threads.iter().filter(|(tid, _)| **tid > 0).collect();
        threads.sort_by_key(|&(&tid, thread)| (thread.pid, tid != thread.pid, tid));
        for (&tid, thread) in threads {
            stream.push(&Body::Fork(Task {
                pid: thread.pid,
                parent_pid: thread.parent_pid,
                tid,
                parent_tid: thread.parent_pid,
                time: 0,
                synthesized: true,
            }));
            if let Some(name) = &thread.name {
                stream.push(&Body::Comm(Comm {
                    pid: thread.pid,
                    tid,
                    name,
                    exec: false,
                }));
            }
        }
    }

    fn describe_maps(&self, pid: i32, stream: &mut Stream) {
        let Some(maps) = self.maps.get(&pid) else {
            return;
        };
        // A later map hides the part of an earlier one that it covers.
        let mut maps: Vec<&Map> = maps.values().collect();
        maps.sort_by_key(|map| map.kept.order);
        for Map { kept, announced_id } in maps {
            let Some(Body::Mmap(mut map)) = kept.body() else {
                continue;
            };
            map.pid = pid;
            map.tid = pid;
            if announced_id.is_some() {
                map.identity = Some(FileIdentity::BuildId(*announced_id));
            }
            stream.push(&Body::Mmap(map));
        }
    }
}

fn code_key(machine: i32, start: u64) -> KernelKey {
    KernelKey::Code { machine, start }
}

/// What a sweep asks of the machine as it is now.
pub(super) trait Machine {
    fn has_thread(&self, tid: i32) -> bool;

    fn has_cgroup(&self, id: u64, path: &[u8]) -> bool;
}

pub(super) struct ThisMachine {
    cgroup_mount: Option<PathBuf>,
}

impl ThisMachine {
    pub fn new() -> ThisMachine {
        ThisMachine {
            cgroup_mount: sys::procfs::cgroup_mount(),
        }
    }
}

impl Machine for ThisMachine {
    fn has_thread(&self, tid: i32) -> bool {
        sys::process::thread_exists(tid)
    }

    fn has_cgroup(&self, id: u64, path: &[u8]) -> bool {
        let Some(mount) = &self.cgroup_mount else {
            return false;
        };
        let folder = mount.join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)));
        folder.metadata().is_ok_and(|found| found.ino() == id)
    }
}

#[cfg(test)]
mod tests;
