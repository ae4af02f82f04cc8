//! Who ran what where, at every moment of a recording.
//!
//! Records are applied in time order and only ever add to it, so samples can be resolved in any order.

mod parallelism;
mod queries;
mod space;

use std::sync::Arc;

use base::text::printable;
use base::{MachineId, RuntimeAddress};
use hashbrown::{HashMap, HashSet};
use perfdata::{Body, Comm, CpuMode, FileIdentity, Mmap, Task};
pub(crate) use space::Located;
use space::{Origin, Space};
use symbols::{MapInfo, Object, Placed, Symbolizer};

/// A record's place in time. Records of the same time keep the order in which they were written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: u64,
    pub order: u64,
}

impl Moment {
    pub const END: Moment = Moment {
        time: u64::MAX,
        order: u64::MAX,
    };
}

/// Stands for one state of one space: under it, an address always means the same.
pub(crate) type Epoch = u32;
pub(crate) type SpaceId = u32;

/// A thread's name, or its tid where the recording gives none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CommId {
    Named(u32),
    Unnamed(i32),
}

#[derive(Clone, Debug)]
pub struct ThreadInfo {
    pub pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
    /// Its last name.
    pub comm: CommId,
}

struct Thread {
    pid: i32,
    parent_tid: i32,
    comms: Vec<(Moment, CommId)>,
    exit_time: Option<u64>,
}

/// A space as it was at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SpaceView {
    space: Option<SpaceId>,
    pub epoch: Epoch,
}

pub struct Timeline {
    spaces: HashMap<SpaceId, Space>,
    processes: HashMap<(MachineId, i32), Vec<(Moment, SpaceId)>>,
    kernels: HashMap<MachineId, SpaceId>,
    threads: HashMap<i32, Thread>,
    comm_names: Vec<Arc<str>>,
    comm_ids: HashMap<Arc<str>, u32>,
    /// The kernel gives no id twice.
    cgroup_paths: HashMap<u64, Box<str>>,
    /// Space ids come from the same counter.
    last_epoch: Epoch,
    /// Kept only for a view that asks.
    pub(crate) parallelism: parallelism::Parallelism,
}

/// The last entry of a history that is not after `moment`.
#[inline]
fn latest<T>(history: &[(Moment, T)], moment: Moment) -> Option<&T> {
    match history.last()? {
        (since, value) if *since <= moment => Some(value),
        _ => history[..history.partition_point(|(since, _)| *since <= moment)]
            .last()
            .map(|(_, value)| value),
    }
}

impl Default for Timeline {
    fn default() -> Timeline {
        let mut timeline = Timeline {
            spaces: HashMap::new(),
            processes: HashMap::new(),
            kernels: HashMap::new(),
            threads: HashMap::new(),
            comm_names: Vec::new(),
            comm_ids: HashMap::new(),
            cgroup_paths: HashMap::new(),
            last_epoch: 0,
            parallelism: Default::default(),
        };
        timeline.rename(
            &Comm {
                pid: 0,
                tid: 0,
                name: b"swapper",
                exec: false,
            },
            Moment::default(),
        );
        timeline
    }
}

impl Timeline {
    pub(crate) fn apply(&mut self, body: &Body, moment: Moment, symbolizer: &Symbolizer) {
        match body {
            Body::Mmap(map) => self.map(map, moment, symbolizer),
            Body::Comm(comm) => self.rename(comm, moment),
            Body::Fork(task) => self.fork(task, moment),
            Body::Exit(task) => self
                .threads
                .get_mut(&task.tid)
                .into_iter()
                .for_each(|thread| thread.exit_time = Some(moment.time)),
            Body::Ksymbol(symbol) if symbol.unregister => {
                let (space, end) = (
                    self.kernel_space(MachineId::HOST),
                    symbol.start.saturating_add(symbol.len.into()),
                );
                self.cover(space, symbol.start, end, None, moment);
            }
            Body::Ksymbol(symbol) => {
                let start = RuntimeAddress(symbol.start);
                let space = self.kernel_space(MachineId::HOST);
                self.place(
                    space,
                    symbolizer.kernel_symbol(
                        MachineId::HOST,
                        start,
                        symbol.len,
                        symbol.kind,
                        symbol.name,
                    ),
                    moment,
                );
            }
            Body::Cgroup { id, path } => _ = self.cgroup_paths.insert(*id, printable(path).into()),
            _ => {}
        }
    }

    fn map(&mut self, map: &Mmap, moment: Moment, symbolizer: &Symbolizer) {
        let machine = match map.mode {
            CpuMode::GuestKernel => MachineId(map.pid.max(0)),
            mode => self.machine_of(mode, map.pid),
        };
        let inode = match map.identity {
            Some(FileIdentity::Inode {
                major,
                minor,
                inode,
                generation,
            }) => Some((major, minor, inode, generation)),
            _ => None,
        };
        let Mmap {
            pid,
            len,
            offset,
            path,
            executable,
            ..
        } = *map;
        let (start, build_id, time) = (RuntimeAddress(map.start), map.build_id(), moment.time);
        let info = MapInfo {
            machine,
            pid,
            start,
            len,
            offset,
            path,
            build_id,
            inode,
            executable,
            time,
        };
        if !map.mode.is_kernel() {
            self.thread(pid, map.tid);
            let space = self.process_space(machine, pid, moment);
            self.place(space, symbolizer.user_map(&info), moment);
        } else if let Some(placed) = symbolizer.kernel_map(&info) {
            let space = self.kernel_space(machine);
            self.place(space, placed, moment);
        }
    }

    fn rename(&mut self, comm: &Comm, moment: Moment) {
        let name = printable(comm.name);
        let id = self.comm_ids.get(&*name).copied().unwrap_or_else(|| {
            let id = self.comm_names.len() as u32;
            self.comm_names.push(name.into());
            self.comm_ids
                .insert(self.comm_names[id as usize].clone(), id);
            id
        });
        let thread = self.thread(comm.pid, comm.tid);
        thread.exit_time = None;
        thread.comms.push((moment, CommId::Named(id)));
        if comm.exec {
            let old = self.current_space(MachineId::HOST, comm.pid);
            self.start_process(
                MachineId::HOST,
                comm.pid,
                old.map(|space| Origin {
                    space,
                    at: moment,
                    by_exec: true,
                }),
                moment,
            );
        }
    }

    fn fork(&mut self, task: &Task, moment: Moment) {
        // The idle threads are never born; a record that says so was synthesized from nothing.
        if task.tid == 0 {
            return;
        }
        let comm = match self.comm_at(task.parent_tid, moment) {
            CommId::Unnamed(_) => CommId::Unnamed(task.tid),
            inherited => inherited,
        };
        self.thread(task.parent_pid, task.parent_tid);
        let thread = self.thread(task.pid, task.tid);
        (thread.pid, thread.parent_tid, thread.exit_time) = (task.pid, task.parent_tid, None);
        thread.comms.push((moment, comm));
        if task.pid == task.tid && task.pid != task.parent_pid {
            let parent = self
                .current_space(MachineId::HOST, task.parent_pid)
                .filter(|_| !task.synthesized);
            // Passing over a parent that has no maps of its own keeps chains of forks short.
            let origin = parent.and_then(|space| match &self.spaces[&space] {
                empty if empty.is_empty() => empty.origin.filter(|origin| !origin.by_exec),
                _ => Some(Origin {
                    space,
                    at: moment,
                    by_exec: false,
                }),
            });
            self.start_process(MachineId::HOST, task.pid, origin, moment);
        }
    }

    fn thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        self.threads.entry(tid).or_insert_with(|| Thread {
            pid,
            parent_tid: -1,
            comms: Vec::new(),
            exit_time: None,
        })
    }

    fn next_epoch(&mut self) -> Epoch {
        self.last_epoch = self.last_epoch.wrapping_add(1);
        self.last_epoch
    }

    fn new_space(&mut self, origin: Option<Origin>) -> SpaceId {
        let id = self.next_epoch();
        self.spaces.insert(id, Space::new(origin, id));
        id
    }

    fn start_process(
        &mut self,
        machine: MachineId,
        pid: i32,
        origin: Option<Origin>,
        moment: Moment,
    ) -> SpaceId {
        let space = self.new_space(origin);
        self.processes
            .entry((machine, pid))
            .or_default()
            .push((moment, space));
        space
    }

    fn current_space(&self, machine: MachineId, pid: i32) -> Option<SpaceId> {
        Some(self.processes.get(&(machine, pid))?.last()?.1)
    }

    fn process_space(&mut self, machine: MachineId, pid: i32, moment: Moment) -> SpaceId {
        self.current_space(machine, pid)
            .unwrap_or_else(|| self.start_process(machine, pid, None, moment))
    }

    fn kernel_space(&mut self, machine: MachineId) -> SpaceId {
        let space = self
            .kernels
            .get(&machine)
            .copied()
            .unwrap_or_else(|| self.new_space(None));
        *self.kernels.entry(machine).or_insert(space)
    }

    fn place(&mut self, space: SpaceId, placed: Placed, moment: Moment) {
        self.cover(
            space,
            placed.start.0,
            placed.end.0,
            Some((placed.object, placed.bias)),
            moment,
        );
    }

    fn cover(
        &mut self,
        space: SpaceId,
        start: u64,
        end: u64,
        content: Option<(Arc<Object>, u64)>,
        moment: Moment,
    ) {
        let epoch = self.next_epoch();
        if let Some(space) = self.spaces.get_mut(&space) {
            space.cover(start, end, content, moment, epoch);
        }
    }

    /// Drops the threads that ended before `time`, and the spaces that only they used.
    pub(crate) fn forget_exited(&mut self, time: u64) {
        self.threads
            .retain(|_, thread| thread.exit_time.is_none_or(|exit| exit >= time));
        let living: HashSet<i32> = self.threads.values().map(|thread| thread.pid).collect();
        self.processes.retain(|(_, pid), _| living.contains(pid));
        fn trim<T>(history: &mut Vec<(Moment, T)>, time: u64) {
            history.drain(
                ..history
                    .partition_point(|(since, _)| since.time < time)
                    .saturating_sub(1),
            );
        }
        self.processes
            .values_mut()
            .for_each(|history| trim(history, time));
        self.threads
            .values_mut()
            .for_each(|thread| trim(&mut thread.comms, time));
        let mut reached = HashSet::new();
        for &space in self
            .processes
            .values()
            .flatten()
            .map(|(_, space)| space)
            .chain(self.kernels.values())
        {
            let mut next = Some(space);
            while let Some(space) = next.filter(|&space| reached.insert(space)) {
                next = self
                    .spaces
                    .get(&space)
                    .and_then(|space| Some(space.origin?.space));
            }
        }
        self.spaces.retain(|id, _| reached.contains(id));
    }

    /// A guest is known by the pid that runs it, where the recording has a kernel map for that pid.
    #[inline]
    pub(crate) fn machine_of(&self, mode: CpuMode, pid: i32) -> MachineId {
        match mode.is_guest() {
            false => MachineId::HOST,
            true if pid > 0 && self.kernels.contains_key(&MachineId(pid)) => MachineId(pid),
            true => MachineId::DEFAULT_GUEST,
        }
    }

    #[inline]
    pub(crate) fn comm_at(&self, tid: i32, moment: Moment) -> CommId {
        self.threads
            .get(&tid)
            .and_then(|thread| latest(&thread.comms, moment))
            .copied()
            .unwrap_or(CommId::Unnamed(tid))
    }

    #[inline]
    pub(crate) fn user_view(&self, machine: MachineId, pid: i32, moment: Moment) -> SpaceView {
        self.view(
            self.processes
                .get(&(machine, pid))
                .and_then(|history| latest(history, moment))
                .copied(),
            moment,
        )
    }

    #[inline]
    pub(crate) fn kernel_view(&self, machine: MachineId, moment: Moment) -> SpaceView {
        self.view(self.kernels.get(&machine).copied(), moment)
    }

    #[inline]
    fn view(&self, space: Option<SpaceId>, moment: Moment) -> SpaceView {
        SpaceView {
            space,
            epoch: space
                .and_then(|id| self.spaces.get(&id))
                .map_or(0, |space| space.epoch_at(moment)),
        }
    }

    /// While the kernel carries out an exec, the user registers still point into the old program: `old_program`.
    pub(crate) fn find(
        &self,
        view: SpaceView,
        address: RuntimeAddress,
        mut moment: Moment,
        mut old_program: bool,
    ) -> Located<'_> {
        let mut next = view.space;
        while let Some(space) = next.and_then(|id| self.spaces.get(&id)) {
            match space.find(address, moment) {
                Located::Nowhere => {}
                found => return found,
            }
            let Some(origin) = space.origin.filter(|origin| old_program || !origin.by_exec) else {
                break;
            };
            (next, moment, old_program) = (Some(origin.space), origin.at, false);
        }
        Located::Nowhere
    }

    pub fn comm_name(&self, comm: CommId) -> std::borrow::Cow<'_, str> {
        match comm {
            CommId::Named(id) => (*self.comm_names[id as usize]).into(),
            CommId::Unnamed(tid) => format!(":{tid}").into(),
        }
    }

    pub fn cgroup_path(&self, id: u64) -> Option<&str> {
        self.cgroup_paths.get(&id).map(|path| &**path)
    }

    /// How many different names the threads have had.
    pub fn comm_count(&self) -> usize {
        self.comm_names.len()
    }

    /// The name that a thread has had last.
    pub fn last_comm(&self, tid: i32) -> CommId {
        self.comm_at(tid, Moment::END)
    }

    /// By tid.
    pub fn threads(&self) -> Vec<ThreadInfo> {
        let describe = |(&tid, thread): (&i32, &Thread)| ThreadInfo {
            pid: thread.pid,
            tid,
            parent_tid: thread.parent_tid,
            comm: self.last_comm(tid),
        };
        let mut threads: Vec<_> = self.threads.iter().map(describe).collect();
        threads.sort_by_key(|thread| thread.tid);
        threads
    }
}
