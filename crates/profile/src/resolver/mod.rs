//! The hot path: from a sample's addresses to frame ids, through caches that belong to one worker.

mod cache;
mod data;
mod perf_map;
mod recent;
mod skid;
mod skid_cache;
mod stack;

use std::sync::Arc;

use base::{MachineId, RuntimeAddress};
use perfdata::wall::Activity;
use perfdata::{CpuMode, EventAttr, Sample, Words};
use symbols::{Object, Position};

use crate::catalog::FrameId;
use crate::describe::{Place, Role};
use crate::session::Session;
use crate::timeline::{CommId, Located, Moment, SpaceView, Timeline};
use crate::unwind::{CodeAddress, Ending, Locate, NO_STACK};
use cache::Answer;
pub(crate) use cache::ResolverCache;
pub use data::{DataPlace, Variable};
use recent::Recent;

/// Answers questions about the record that is being visited, as of that record's moment.
pub struct Resolver<'a> {
    pub session: &'a Session,
    pub timeline: &'a Timeline,
    cache: &'a mut ResolverCache,
    moment: Moment,
    /// The record's own time. That of `moment` is later if the record came late.
    time: u64,
    pid: i32,
    tid: i32,
    mode: CpuMode,
    event: usize,
    /// The user part of the call chain, where that came in a record of its own.
    deferred_chain: Option<Words<'a>>,
    comms: Recent<CommId, 32>,
    /// Of the host's processes.
    user_views: Recent<SpaceView, 32>,
    kernel_views: Recent<SpaceView, 1>,
}

/// The address space of one mode, as the current sample sees it.
#[derive(Clone, Copy)]
struct Scope {
    mode: CpuMode,
    machine: MachineId,
    view: SpaceView,
    /// While the kernel carries out an exec, the user registers still point into the old program.
    sees_old_program: bool,
    /// Under equal tags, an address means the same. The two low bits are left for a [`Role`].
    tag: u32,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        session: &'a Session,
        timeline: &'a Timeline,
        cache: &'a mut ResolverCache,
    ) -> Resolver<'a> {
        // A perf map may have appeared since the last batch.
        cache.jit_objects.clear();
        Resolver {
            session,
            timeline,
            cache,
            moment: Moment::default(),
            time: 0,
            pid: -1,
            tid: -1,
            mode: CpuMode::Unknown,
            event: 0,
            deferred_chain: None,
            comms: Recent::new(),
            user_views: Recent::new(),
            kernel_views: Recent::new(),
        }
    }

    #[inline]
    pub(crate) fn move_to(
        &mut self,
        moment: Moment,
        event: usize,
        sample: &Sample,
        deferred_chain: Option<Words<'a>>,
    ) {
        self.moment = moment;
        self.time = sample.time;
        self.pid = sample.pid;
        self.tid = sample.tid;
        self.mode = sample.mode;
        self.event = event;
        self.deferred_chain = deferred_chain;
    }

    /// The name that the thread had at the time.
    #[inline]
    pub fn comm(&self) -> CommId {
        self.comm_of(self.tid)
    }

    #[inline]
    pub fn comm_of(&self, tid: i32) -> CommId {
        let ask = || self.timeline.comm_around(tid, self.moment);
        self.comms.get_or_ask(tid, self.moment, ask)
    }

    /// What the thread did, if the visited sample is a span of a wall-clock profile.
    #[inline]
    pub fn activity(&self, sample: &Sample) -> Option<Activity> {
        Activity::of(self.attr(), sample)
    }

    #[inline]
    pub fn machine(&self) -> MachineId {
        self.timeline.machine_of(self.mode, self.pid)
    }

    /// The frame of the sampled instruction. It is counted for the warnings about missing names.
    #[inline(always)]
    pub fn leaf(&mut self, sample: &Sample) -> FrameId {
        let frame = self.frame(sample.mode, sample.ip);
        // What happens while nothing is traced has no address, and lacks no name.
        if sample.ip != 0 || self.session.trace.is_none() {
            self.cache.count_leaf(frame);
        }
        frame
    }

    /// The same, before [`Resolver::stack`]. A stack starts at that address too, so one search
    /// mostly serves both.
    #[inline]
    pub fn leaf_of_stack(&mut self, sample: &Sample) -> FrameId {
        let answer = self.lookup(&self.scope(sample.mode), sample.ip, Role::Interrupted);
        if answer.is_inlined() {
            return self.leaf(sample);
        }
        self.cache.count_leaf(answer.frame());
        answer.frame()
    }

    /// The frame of any address, without inlined calls.
    #[inline(always)]
    pub fn frame(&mut self, mode: CpuMode, address: u64) -> FrameId {
        self.lookup(&self.scope(mode), address, Role::Alone).frame()
    }

    /// Where in its object the sampled instruction lies, however little the frames tell apart.
    pub fn position(&mut self, sample: &Sample) -> Position {
        let scope = self.scope(sample.mode);
        match self.code_at(&scope, sample.ip) {
            Some(code) if !self.is_in_perf_map(&scope, sample.ip) => code.position,
            _ => Position(sample.ip),
        }
    }

    /// The object that the sampled instruction lies in, and where.
    pub fn sampled_code(&self, sample: &Sample) -> Option<(&'a Arc<Object>, Position)> {
        let code = self.code_at(&self.scope(sample.mode), sample.ip)?;
        Some((code.object, code.position))
    }

    /// On the clock of the record's own file. In a series, visitors are shown another.
    pub fn recorded_time(&self) -> u64 {
        self.time
    }

    /// For branches and data addresses, which carry no mode: the frame in whichever space maps the
    /// address.
    pub fn frame_in_any_space(&mut self, address: u64) -> FrameId {
        let modes = if self.mode.is_guest() {
            [CpuMode::GuestUser, CpuMode::GuestKernel]
        } else {
            [CpuMode::User, CpuMode::Kernel]
        };
        let mode = modes
            .into_iter()
            .find(|&mode| self.code_at(&self.scope(mode), address).is_some());
        self.frame(mode.unwrap_or(CpuMode::Unknown), address)
    }

    /// The same for the target of a traced branch, which mostly is in the sample's own mode.
    #[inline(always)]
    pub fn branch_target(&mut self, address: u64) -> FrameId {
        let answer = self.lookup(&self.scope(self.mode), address, Role::Alone);
        if answer.is_named() {
            answer.frame()
        } else {
            self.frame_in_any_space(address)
        }
    }

    #[inline]
    fn attr(&self) -> &'a EventAttr {
        &self.session.header.events[self.event].attr
    }

    #[inline(always)]
    fn scope(&self, mode: CpuMode) -> Scope {
        let machine = self.timeline.machine_of(mode, self.pid);
        let view = match mode {
            CpuMode::Kernel | CpuMode::GuestKernel => {
                let ask = || self.timeline.kernel_view(machine, self.moment);
                self.kernel_views.get_or_ask(machine.0, self.moment, ask)
            }
            CpuMode::User => {
                let ask = || self.timeline.user_view(machine, self.pid, self.moment);
                self.user_views.get_or_ask(self.pid, self.moment, ask)
            }
            CpuMode::GuestUser => {
                self.timeline
                    .user_view(machine, self.pid, self.moment)
                    .value
            }
            CpuMode::Hypervisor | CpuMode::Unknown => SpaceView::default(),
        };
        let sees_old_program = mode == CpuMode::User && self.mode == CpuMode::Kernel;
        Scope {
            mode,
            machine,
            view,
            sees_old_program,
            tag: view.epoch << 6 | (mode as u32) << 3 | u32::from(sees_old_program) << 2,
        }
    }

    fn locate(&self, scope: &Scope, address: u64) -> Located<'a> {
        let address = RuntimeAddress(address);
        self.timeline
            .find(scope.view, address, self.moment, scope.sees_old_program)
    }

    fn code_at(&self, scope: &Scope, address: u64) -> Option<CodeAddress<'a>> {
        self.locator(*scope)(address)
    }

    /// It does not borrow the resolver, whose cache is in use while a stack is unwound.
    #[inline]
    fn locator(&self, scope: Scope) -> impl Locate<'a> + use<'a> {
        let timeline = self.timeline;
        let moment = self.moment;
        let time = self.time;
        move |address| {
            let address = RuntimeAddress(address);
            let located = timeline.find(scope.view, address, moment, scope.sees_old_program);
            let (object, position) = located.mapped()?;
            Some(CodeAddress {
                object,
                position,
                time,
            })
        }
    }

    #[inline(always)]
    fn lookup(&mut self, scope: &Scope, address: u64, role: Role) -> Answer {
        match self.cache.recall_address(address, scope.tag | role as u32) {
            Some(answer) => answer,
            None => self.lookup_in_maps(scope, address, role),
        }
    }

    #[inline(never)]
    fn lookup_in_maps(&mut self, scope: &Scope, address: u64, role: Role) -> Answer {
        let session = self.session;
        let between_maps;
        let found = match self.locate(scope, address) {
            Located::In(object, position) => Some((object, position)),
            Located::Nowhere if scope.mode.is_kernel() => {
                let symbolizer = &session.symbolizer;
                between_maps = symbolizer.kernel_gap(scope.machine, RuntimeAddress(address));
                let object = between_maps.as_ref();
                object.map(|object| (object, Position(address)))
            }
            Located::Nowhere if address == NO_STACK => {
                Some((session.symbolizer.truncated(), symbols::NO_STACK))
            }
            Located::Nowhere if Ending::of_mark(address).is_some() => {
                Some((session.symbolizer.truncated(), Position(1)))
            }
            Located::InCopy(..) | Located::Unloaded | Located::Nowhere => None,
        };
        let Some((object, position)) = found else {
            return self.lookup_without_name(scope, address, role);
        };

        let place = Place {
            object,
            position,
            mode: scope.mode,
            role,
            time: self.time,
        };
        let answer = self.cache.place(session, place);
        if object.changes_with_time() {
            return answer;
        }
        if scope.mode == CpuMode::User
            && (!answer.is_named() || self.is_jit_code_in_data(scope, address, object, position))
        {
            return self.lookup_without_name(scope, address, role);
        }
        self.cache
            .remember_address(address, scope.tag | role as u32, answer);
        answer
    }
}
