//! Who ran what where, at every moment of a recording.
//!
//! Records are applied in time order and only ever add to it, so samples can be resolved in any
//! order.

mod cgroups;
mod forget;
mod history;
mod layers;
mod pieces;
mod program;
mod queries;
mod space;
mod threads;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use base::{MachineId, RuntimeAddress};
use hashbrown::{HashMap, HashSet};
use perfdata::{Body, Comm, CpuMode, FileIdentity, Ksymbol, Mmap, Task};
use symbols::{MapInfo, Placed, Symbolizer};

use cgroups::Cgroups;
pub use cgroups::{Cgroup, CgroupId};
pub(crate) use forget::EXIT_GRACE;
use forget::Exit;
use history::History;
pub(crate) use history::{Lasting, Moment};
pub(crate) use layers::Epoch;
use layers::{Content, Layer};
pub(crate) use space::Located;
use space::{Origin, Space, SpaceId, shorten_ancestry};
use threads::Threads;
pub use threads::{CommId, ThreadInfo};

/// A space as it was at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SpaceView {
    space: Option<SpaceId>,
    pub epoch: Epoch,
}

#[derive(Default)]
pub struct Timeline {
    spaces: HashMap<SpaceId, Space>,
    /// By machine and pid. Each fork and each exec starts another space. `None` once the process
    /// is long gone.
    processes: HashMap<(MachineId, i32), History<Option<SpaceId>>>,
    /// Those whose spaces have not expired, the earliest first.
    exits: VecDeque<Exit>,
    /// The ids of the objects that some space has had.
    mapped_objects: HashSet<u32>,
    /// How many spaces were left when unused ones were last dropped.
    spaces_kept: usize,
    kernels: HashMap<MachineId, SpaceId>,
    threads: Threads,
    cgroups: Cgroups,
    /// Space ids come from the same counter.
    last_epoch: Epoch,
}

/// A map's record, as the symbolizer takes it.
pub(crate) fn map_info<'a>(map: &Mmap<'a>, machine: MachineId, time: u64) -> MapInfo<'a> {
    let inode = match map.identity {
        Some(FileIdentity::Inode {
            major,
            minor,
            inode,
            generation,
        }) => Some((major, minor, inode, generation)),
        _ => None,
    };
    MapInfo {
        machine,
        pid: map.pid,
        start: RuntimeAddress(map.start),
        len: map.len,
        offset: map.offset,
        path: map.path,
        build_id: map.build_id(),
        inode,
        executable: map.executable,
        time,
    }
}

/// Changes, which only the scanner makes.
impl Timeline {
    pub(crate) fn apply(&mut self, body: &Body, moment: Moment, symbolizer: &Symbolizer) {
        self.expire_processes(moment);
        match body {
            Body::Mmap(map) => self.map(map, moment, symbolizer),
            Body::Comm(comm) => self.rename(comm, moment),
            Body::Fork(task) => self.fork(task, moment),
            Body::Exit(task) => self.exit(task, moment),
            Body::Ksymbol(symbol) => self.kernel_symbol(symbol, moment, symbolizer),
            Body::Cgroup { id, path } => self.cgroups.add(*id, path),
            _ => {}
        }
        if let Some(pid) = body.started_program()
            && let Some(id) = self.current_space(MachineId::HOST, pid)
            && let Some(space) = self.spaces.get_mut(&id)
        {
            space.started = moment.time;
        }
    }

    /// Forgets all but what the ids of names and cgroups mean.
    pub(crate) fn start_next_file(&mut self) {
        let mut next = Timeline {
            threads: std::mem::take(&mut self.threads),
            cgroups: std::mem::take(&mut self.cgroups),
            ..Timeline::default()
        };
        next.threads.forget_all();
        next.cgroups.forget_kernel_ids();
        *self = next;
    }

    fn map(&mut self, map: &Mmap, moment: Moment, symbolizer: &Symbolizer) {
        let machine = match map.mode {
            CpuMode::GuestKernel => MachineId(map.pid.max(0)),
            mode => self.machine_of(mode, map.pid),
        };
        let info = map_info(map, machine, moment.time);
        if !map.mode.is_kernel() {
            self.threads.see_running(map.pid, map.tid);
            let space = match self.current_space(machine, map.pid) {
                Some(space) => space,
                None => self.start_process(machine, map.pid, None, moment),
            };
            let placed = symbolizer.program_map(&info, self.spaces[&space].started);
            self.place_user_map(space, map, placed, moment);
        } else if let Some(placed) = symbolizer.kernel_map(&info) {
            let space = self.kernel_space(machine);
            self.place(space, placed, moment);
        }
    }

    fn kernel_symbol(&mut self, symbol: &Ksymbol, moment: Moment, symbolizer: &Symbolizer) {
        let space = self.kernel_space(MachineId::HOST);
        if symbol.unregister {
            let end = symbol.start.saturating_add(symbol.len.into());
            return self.cover(space, symbol.start..end, Content::UNLOADED, moment);
        }
        let start = RuntimeAddress(symbol.start);
        let placed =
            symbolizer.kernel_symbol(MachineId::HOST, start, symbol.len, symbol.kind, symbol.name);
        self.place(space, placed, moment);
    }

    fn rename(&mut self, comm: &Comm, moment: Moment) {
        self.threads.rename(comm.pid, comm.tid, comm.name, moment);
        if comm.exec {
            let old_program = self.current_space(MachineId::HOST, comm.pid);
            let origin = old_program.map(|space| Origin {
                space,
                at: moment,
                by_exec: true,
            });
            self.start_process(MachineId::HOST, comm.pid, origin, moment);
        }
    }

    fn fork(&mut self, task: &Task, moment: Moment) {
        // The idle threads are never born; a record that says so was synthesized from nothing.
        if task.tid == 0 {
            return;
        }
        self.threads.fork(task, moment);
        let is_new_process = task.pid == task.tid && task.pid != task.parent_pid;
        if is_new_process {
            let origin = self.origin_of_child(task, moment);
            self.start_process(MachineId::HOST, task.pid, origin, moment);
        }
    }

    fn exit(&mut self, task: &Task, moment: Moment) {
        self.threads.exit(task.tid, moment.time);
        if !self.threads.has_living(task.pid)
            && let Some(id) = self.current_space(MachineId::HOST, task.pid)
            && let Some(space) = self.spaces.get_mut(&id)
        {
            space.layers.shrink();
            self.exits.push_back(Exit {
                time: moment.time,
                pid: task.pid,
                space: id,
            });
        }
    }

    fn origin_of_child(&mut self, task: &Task, moment: Moment) -> Option<Origin> {
        if task.synthesized {
            return None;
        }
        let id = self.current_space(MachineId::HOST, task.parent_pid)?;
        let parent = &self.spaces[&id];
        // Passing over a parent that has no maps of its own keeps chains of forks short.
        if parent.layers.is_empty() {
            return parent.origin.filter(|origin| !origin.by_exec);
        }
        shorten_ancestry(&mut self.spaces, id);
        Some(Origin {
            space: id,
            at: moment,
            by_exec: false,
        })
    }

    fn next_epoch(&mut self) -> Epoch {
        self.last_epoch = self.last_epoch.wrapping_add(1);
        self.last_epoch
    }

    fn new_space(&mut self, origin: Option<Origin>) -> SpaceId {
        let id = self.next_epoch();
        let mut space = Space::default();
        space.origin = origin;
        if let Some(origin) = origin
            && !origin.by_exec
            && let Some(parent) = self.spaces.get(&origin.space)
        {
            space.program = parent.program.clone();
            space.generation = parent.generation + 1;
        }
        self.spaces.insert(id, space);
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
        let history = self.processes.entry((machine, pid)).or_default();
        history.push(moment, Some(space));
        space
    }

    fn current_space(&self, machine: MachineId, pid: i32) -> Option<SpaceId> {
        self.processes.get(&(machine, pid))?.at(Moment::END)?
    }

    fn kernel_space(&mut self, machine: MachineId) -> SpaceId {
        if let Some(&space) = self.kernels.get(&machine) {
            return space;
        }
        let space = self.new_space(None);
        self.kernels.insert(machine, space);
        space
    }

    fn place(&mut self, space: SpaceId, placed: Placed, moment: Moment) {
        let content = Content {
            object: Some(placed.object),
            bias: placed.bias,
            is_copy: false,
        };
        self.cover(space, placed.start.0..placed.end.0, content, moment);
    }

    fn place_user_map(&mut self, id: SpaceId, map: &Mmap, placed: Placed, moment: Moment) {
        let mut copies = Vec::new();
        if map.executable
            && let Some(space) = self.spaces.get_mut(&id)
        {
            copies = space.program.copies_in(map);
            space.program.see(&placed);
        }
        self.place(id, placed, moment);
        for copy in copies {
            let content = Content {
                object: Some(copy.object),
                bias: copy.bias,
                is_copy: true,
            };
            self.cover(id, copy.start.0..copy.end.0, content, moment);
        }
    }

    fn cover(&mut self, id: SpaceId, range: Range<u64>, content: Content, since: Moment) {
        let epoch = self.next_epoch();
        if !range.is_empty()
            && let Some(space) = self.spaces.get_mut(&id)
        {
            if let Some(object) = &content.object {
                space.is_first_with_an_object |= self.mapped_objects.insert(object.id());
            }
            space.layers.push(Layer {
                range,
                content,
                since,
                epoch,
            });
        }
    }
}

/// Questions.
impl Timeline {
    /// A guest is known by the pid that runs it, where the recording has a kernel map for that pid.
    #[inline]
    pub(crate) fn machine_of(&self, mode: CpuMode, pid: i32) -> MachineId {
        if !mode.is_guest() {
            MachineId::HOST
        } else if pid > 0 && self.kernels.contains_key(&MachineId(pid)) {
            MachineId(pid)
        } else {
            MachineId::DEFAULT_GUEST
        }
    }

    pub(crate) fn comm_around(&self, tid: i32, moment: Moment) -> Lasting<CommId> {
        self.threads.comm_around(tid, moment)
    }

    pub(crate) fn user_view(
        &self,
        machine: MachineId,
        pid: i32,
        moment: Moment,
    ) -> Lasting<SpaceView> {
        let Some(history) = self.processes.get(&(machine, pid)) else {
            return Lasting::always(SpaceView::default());
        };
        let space = history.around(moment);
        space.and_then(|id| self.view(id.flatten(), moment))
    }

    pub(crate) fn kernel_view(&self, machine: MachineId, moment: Moment) -> Lasting<SpaceView> {
        self.view(self.kernels.get(&machine).copied(), moment)
    }

    fn view(&self, id: Option<SpaceId>, moment: Moment) -> Lasting<SpaceView> {
        let layer = match id.and_then(|id| self.spaces.get(&id)) {
            Some(space) => space.layers.last_at(moment),
            None => Lasting::always(None),
        };
        layer.and_then(|layer| {
            let epoch = layer.map(|layer| layer.epoch).or(id).unwrap_or(0);
            Lasting::always(SpaceView { space: id, epoch })
        })
    }

    /// When the program of a space was forked or executed, or 0.
    pub(crate) fn started(&self, view: SpaceView) -> u64 {
        let space = view.space.and_then(|id| self.spaces.get(&id));
        space.map_or(0, |space| space.started)
    }

    /// Looks in the space, and then in those that it was forked from. With `sees_old_program`, it
    /// also looks behind the space's own exec.
    pub(crate) fn find(
        &self,
        view: SpaceView,
        address: RuntimeAddress,
        mut moment: Moment,
        mut sees_old_program: bool,
    ) -> Located<'_> {
        let mut next = view.space;
        while let Some(space) = next.and_then(|id| self.spaces.get(&id)) {
            match space.find(address, moment) {
                Located::Nowhere => {}
                found => return found,
            }
            let Some(origin) = space.origin else {
                break;
            };
            if origin.by_exec && !sees_old_program {
                break;
            }
            next = Some(origin.space);
            moment = origin.at;
            sees_old_program = false;
        }
        Located::Nowhere
    }

    pub fn process_of(&self, tid: i32) -> Option<i32> {
        self.threads.process_of(tid)
    }

    pub fn comm_name(&self, comm: CommId) -> Cow<'_, str> {
        self.threads.name(comm)
    }

    pub fn cgroup_path(&self, id: u64) -> Option<&str> {
        Some(&self.cgroup(self.find_cgroup(id)?).path)
    }

    /// By the id that a sample has.
    #[inline]
    pub fn find_cgroup(&self, id: u64) -> Option<CgroupId> {
        self.cgroups.find(id)
    }

    pub fn cgroup(&self, id: CgroupId) -> &Arc<Cgroup> {
        self.cgroups.get(id)
    }

    /// How many different names the threads have had.
    pub fn comm_count(&self) -> usize {
        self.threads.name_count()
    }

    /// The name that a thread has had last.
    pub fn last_comm(&self, tid: i32) -> CommId {
        self.threads.comm_at(tid, Moment::END)
    }

    /// By tid.
    pub fn threads(&self) -> Vec<ThreadInfo> {
        self.threads.list()
    }
}
