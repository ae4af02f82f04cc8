//! The hot path: from a sample's addresses to frame ids, through caches that belong to one worker.

use std::cell::Cell;

use base::{MachineId, RuntimeAddress};
use hashbrown::HashMap;
use objfile::unwind::Caller;
use perfdata::sample::marker;
use perfdata::{BranchSampleType, CpuMode, Header, Sample, SampleType, Words};
use symbols::Function;

use crate::describe::{Description, KeptPlace, Place, Role, unmapped};
use crate::timeline::{Located, Moment, SpaceView};
use crate::unwind::{Tail, Tails, Unwinder};
use crate::{CommId, Detail, FrameId, Session, Timeline};

/// 128 KiB. A larger table hits more often, but falls out of the processor's cache.
const CACHE_BITS: u32 = 13;
/// The usual value of `kernel.perf_event_max_stack`.
const KERNEL_CHAIN_LIMIT: usize = 127;

#[derive(Clone, Copy)]
struct Slot {
    address: u64,
    /// Everything else that the answer depends on; see [`Resolver::scope`].
    tag: u32,
    answer: Answer,
}

/// A frame id, whose top bits say that its address lies in no map, or in an inlined call.
#[derive(Clone, Copy)]
struct Answer(u32);

impl Answer {
    const UNMAPPED: u32 = 1 << 31;
    const INLINED: u32 = 1 << 30;

    #[inline]
    fn frame(self) -> FrameId {
        FrameId(self.0 & !(Self::UNMAPPED | Self::INLINED))
    }

    #[inline]
    fn mapped(self) -> Option<FrameId> {
        (self.0 & Self::UNMAPPED == 0).then_some(self.frame())
    }
}

/// The halves of a position, then object, mode and role. With its frame it takes 16 bytes.
type PlaceKey = [u32; 3];

fn place_key(object: u32, position: u64, mode: CpuMode, role: Role) -> PlaceKey {
    [
        position as u32,
        (position >> 32) as u32,
        object << 5 | (mode as u32) << 2 | role as u32,
    ]
}

/// What a worker remembers from one batch to the next.
pub(crate) struct Memory {
    detail: Detail,
    by_address: Box<[Slot; 1 << CACHE_BITS]>,
    by_place: HashMap<PlaceKey, Answer>,
    /// Also by the function's name: for code that changes, and for the start of a function that is one frame.
    by_function: HashMap<(PlaceKey, usize), Answer>,
    /// By mode, where all addresses in no map are one frame.
    unmapped: [Option<FrameId>; 8],
    /// Where this is set, new places are only noted here, and every frame id is void.
    pub survey: Option<Vec<KeptPlace>>,
    /// By frame id: the samples that fell there.
    pub leaf_counts: Vec<u64>,
    pub unwinder: Unwinder,
    unwound: Vec<Caller>,
    pub tails: Tails,
}

impl Memory {
    pub fn new(header: &Header, detail: Detail) -> Memory {
        // No role has both of the tag's low bits set.
        let empty = Slot {
            address: 0,
            tag: u32::MAX,
            answer: Answer(0),
        };
        let by_address = vec![empty; 1 << CACHE_BITS]
            .try_into()
            .ok()
            .expect("the length is that of the array");
        Memory {
            detail,
            by_address,
            by_place: HashMap::new(),
            by_function: HashMap::new(),
            unmapped: [None; 8],
            survey: None,
            leaf_counts: Vec::new(),
            unwinder: Unwinder::new(header.features.arch(), header.endian),
            unwound: Vec::new(),
            tails: Tails::default(),
        }
    }
}

/// Answers questions about the sample that is being visited.
pub struct Resolver<'a> {
    pub session: &'a Session,
    pub timeline: &'a Timeline,
    memory: &'a mut Memory,
    moment: Moment,
    time: u64,
    pid: i32,
    tid: i32,
    mode: CpuMode,
    event: usize,
    /// The user part of the call chain, where that came in a record of its own.
    deferred: Option<Words<'a>>,
    /// The process's address space, once it has been looked up.
    user_view: Cell<Option<SpaceView>>,
}

/// The address space of one mode, as the current sample sees it.
#[derive(Clone, Copy)]
struct Scope {
    mode: CpuMode,
    machine: MachineId,
    view: SpaceView,
    old_program: bool,
    tag: u32,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        session: &'a Session,
        timeline: &'a Timeline,
        memory: &'a mut Memory,
    ) -> Resolver<'a> {
        let (moment, mode, user_view) = (Moment::default(), CpuMode::Unknown, Cell::new(None));
        Resolver {
            session,
            timeline,
            memory,
            moment,
            time: 0,
            pid: -1,
            tid: -1,
            mode,
            event: 0,
            deferred: None,
            user_view,
        }
    }

    #[inline]
    pub(crate) fn move_to(
        &mut self,
        moment: Moment,
        event: usize,
        sample: &Sample,
        deferred: Option<Words<'a>>,
    ) {
        (self.moment, self.event, self.deferred) = (moment, event, deferred);
        (self.time, self.pid, self.tid, self.mode) =
            (sample.time, sample.pid, sample.tid, sample.mode);
        self.user_view.set(None);
    }

    /// The name that the thread had at the time.
    #[inline]
    pub fn comm(&self) -> CommId {
        self.comm_of(self.tid)
    }

    #[inline]
    pub fn comm_of(&self, tid: i32) -> CommId {
        self.timeline.comm_at(tid, self.moment)
    }

    #[inline]
    pub fn machine(&self) -> MachineId {
        self.timeline.machine_of(self.mode, self.pid)
    }

    /// The frame of the sampled instruction. It is counted for the warnings about missing names.
    #[inline]
    pub fn leaf(&mut self, sample: &Sample) -> FrameId {
        let frame = self.frame(sample.mode, sample.ip);
        self.count_leaf(frame)
    }

    /// The same, before [`Resolver::stack`]. A stack starts at that address too, so one search mostly serves both.
    #[inline]
    pub fn leaf_of_stack(&mut self, sample: &Sample) -> FrameId {
        match self.lookup(&self.scope(sample.mode), sample.ip, Role::Interrupted) {
            answer if answer.0 & Answer::INLINED == 0 => self.count_leaf(answer.frame()),
            _ => self.leaf(sample),
        }
    }

    #[inline]
    fn count_leaf(&mut self, frame: FrameId) -> FrameId {
        let (counts, index) = (&mut self.memory.leaf_counts, frame.0 as usize);
        if counts.len() <= index {
            counts.resize(index + 1, 0);
        }
        counts[index] += 1;
        frame
    }

    /// The frame of any address, without inlined calls.
    #[inline]
    pub fn frame(&mut self, mode: CpuMode, address: u64) -> FrameId {
        self.lookup(&self.scope(mode), address, Role::Alone).frame()
    }

    /// Where in its object the sampled instruction lies, however little the frames tell apart.
    pub fn position(&self, sample: &Sample) -> symbols::Position {
        match self.locate(&self.scope(sample.mode), sample.ip) {
            Located::In(_, position) => position,
            Located::Nowhere | Located::Unloaded => symbols::Position(sample.ip),
        }
    }

    /// For branches and data addresses, which carry no mode: the frame in whichever space maps the address.
    pub fn frame_in_any_space(&mut self, address: u64) -> FrameId {
        let spaces = if self.mode.is_guest() {
            [CpuMode::GuestUser, CpuMode::GuestKernel]
        } else {
            [CpuMode::User, CpuMode::Kernel]
        };
        let mapped =
            |mode: &CpuMode| matches!(self.locate(&self.scope(*mode), address), Located::In(..));
        self.frame(
            spaces.into_iter().find(mapped).unwrap_or(CpuMode::Unknown),
            address,
        )
    }

    /// Gives each address of the call chain with its innermost frame, from the leaf outward, at most `limit`.
    #[inline]
    pub fn stack(&mut self, sample: &Sample, mut limit: usize, mut each: impl FnMut(u64, FrameId)) {
        let attr = &self.session.header.events[self.event].attr;
        let from_branches = attr
            .branch_sample_type
            .contains(BranchSampleType::CALL_STACK)
            && !sample.branches.is_empty();
        let from_copy = attr
            .sample_type
            .contains(SampleType::REGS_USER | SampleType::STACK_USER)
            && !self.mode.is_guest();
        let mut tail = Tail::EMPTY;
        let mut emit = |this: &mut Self, scope: &Scope, address: u64, role: Role| {
            if limit > 0 {
                limit -= 1;
                let answer = this.lookup(scope, address, role);
                if scope.mode == CpuMode::User {
                    tail.push(answer.mapped());
                }
                each(address, answer.frame());
            }
        };
        let (mut scope, mut role) = (None, Role::Interrupted);
        for address in sample.callchain.iter() {
            if address < marker::LOWEST {
                let scope = scope.get_or_insert_with(|| self.scope(CpuMode::User));
                emit(self, scope, address, role);
                role = Role::Return;
                continue;
            }
            let mode = match address {
                marker::KERNEL => CpuMode::Kernel,
                marker::USER if !from_branches && !from_copy => CpuMode::User,
                marker::HYPERVISOR => CpuMode::Hypervisor,
                marker::GUEST_KERNEL | marker::GUEST => CpuMode::GuestKernel,
                marker::GUEST_USER => CpuMode::GuestUser,
                // The user part comes from elsewhere, or a frame pointer has led into data.
                _ => break,
            };
            (scope, role) = (Some(self.scope(mode)), Role::Interrupted);
        }
        if from_copy {
            let scope = self.scope(CpuMode::User);
            let chain = self.unwind(sample, &scope, attr.sample_stack_user as usize);
            // As perf does, a caller is given by an address inside its call.
            for caller in &chain {
                emit(
                    self,
                    &scope,
                    caller.address.0.wrapping_sub(u64::from(!caller.exact)),
                    Role::Interrupted,
                );
            }
            self.memory.unwound = chain;
            return;
        }
        if let Some(deferred) = self.deferred {
            let scope = self.scope(CpuMode::User);
            for (index, address) in deferred
                .iter()
                .filter(|&address| address < marker::LOWEST)
                .enumerate()
            {
                emit(
                    self,
                    &scope,
                    address,
                    if index == 0 {
                        Role::Interrupted
                    } else {
                        Role::Return
                    },
                );
            }
        } else if from_branches {
            let scope = self.scope(CpuMode::User);
            let innermost = sample.branches.iter().take(1).map(|call| call.to);
            for address in innermost.chain(sample.branches.iter().map(|call| call.from)) {
                emit(self, &scope, address, Role::Interrupted);
            }
            return;
        }
        if limit > 0 {
            let kernel_limit = Some(attr.sample_max_stack.into())
                .filter(|most| *most > 0)
                .unwrap_or(KERNEL_CHAIN_LIMIT);
            self.memory.tails.count(
                tail,
                sample
                    .callchain
                    .len()
                    .max(self.deferred.map_or(0, |it| it.len()))
                    >= kernel_limit,
            );
        }
    }

    /// The user addresses that the sample's copy of the stack leads to, from the interrupted one outward.
    pub(crate) fn unwound(&mut self, sample: &Sample) -> &[Caller] {
        let requested = self.session.header.events[self.event]
            .attr
            .sample_stack_user as usize;
        self.memory.unwound = match self.mode.is_guest() {
            true => Vec::new(),
            false => self.unwind(sample, &self.scope(CpuMode::User), requested),
        };
        &self.memory.unwound
    }

    /// The list is the worker's own, and is handed back after use.
    #[inline(never)]
    fn unwind(&mut self, sample: &Sample, scope: &Scope, requested: usize) -> Vec<Caller> {
        let mut chain = std::mem::take(&mut self.memory.unwound);
        chain.clear();
        let (timeline, moment) = (self.timeline, self.moment);
        let locate = |address| match timeline.find(scope.view, address, moment, scope.old_program) {
            Located::In(object, position) => Some((object, position)),
            Located::Nowhere | Located::Unloaded => None,
        };
        self.memory
            .unwinder
            .unwind(sample, requested, locate, &mut chain);
        chain
    }

    #[inline(always)]
    fn scope(&self, mode: CpuMode) -> Scope {
        let machine = self.timeline.machine_of(mode, self.pid);
        let view = match mode {
            CpuMode::Kernel | CpuMode::GuestKernel => {
                self.timeline.kernel_view(machine, self.moment)
            }
            CpuMode::User => {
                let view = self.user_view.get();
                let view =
                    view.unwrap_or_else(|| self.timeline.user_view(machine, self.pid, self.moment));
                self.user_view.set(Some(view));
                view
            }
            CpuMode::GuestUser => self.timeline.user_view(machine, self.pid, self.moment),
            CpuMode::Hypervisor | CpuMode::Unknown => SpaceView::default(),
        };
        let old_program = mode == CpuMode::User && self.mode == CpuMode::Kernel;
        Scope {
            mode,
            machine,
            view,
            old_program,
            tag: view.epoch << 6 | (mode as u32) << 3 | u32::from(old_program) << 2,
        }
    }

    fn locate(&self, scope: &Scope, address: u64) -> Located<'a> {
        self.timeline.find(
            scope.view,
            RuntimeAddress(address),
            self.moment,
            scope.old_program,
        )
    }

    #[inline(always)]
    fn lookup(&mut self, scope: &Scope, address: u64, role: Role) -> Answer {
        let tag = scope.tag | role as u32;
        let index = ((address ^ u64::from(tag) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (64 - CACHE_BITS)) as usize;
        let slot = self.memory.by_address[index];
        if slot.address == address && slot.tag == tag {
            return slot.answer;
        }
        let (answer, lasting) = self.look_closer(scope, address, role);
        if lasting {
            self.memory.by_address[index] = Slot {
                address,
                tag,
                answer,
            };
        }
        answer
    }

    /// Also says whether the answer holds for the whole epoch.
    #[inline(never)]
    fn look_closer(&mut self, scope: &Scope, address: u64, role: Role) -> (Answer, bool) {
        let (session, mode, detail) = (self.session, scope.mode, self.memory.detail);
        let between_maps;
        let found = match self.locate(scope, address) {
            Located::In(object, position) => Some((object, position)),
            Located::Nowhere if mode.is_kernel() => {
                between_maps = session
                    .symbolizer
                    .kernel_gap(scope.machine, RuntimeAddress(address));
                between_maps
                    .as_ref()
                    .map(|object| (object, symbols::Position(address)))
            }
            Located::Nowhere | Located::Unloaded => None,
        };
        let Some((object, position)) = found else {
            // Most stray addresses come only once, and would crowd the others out of the processor's cache.
            let frame = match detail.merge_unmapped {
                true => *self.memory.unmapped[mode as usize]
                    .get_or_insert_with(|| unmapped(session, mode, 0)),
                false => unmapped(session, mode, address),
            };
            return (Answer(frame.0 | Answer::UNMAPPED), true);
        };
        let place = Place {
            object,
            position,
            mode,
            role,
            time: self.time,
        };
        let (
            key,
            Memory {
                by_place,
                by_function,
                survey,
                ..
            },
        ) = (
            place_key(object.id(), position.0, mode, role),
            &mut *self.memory,
        );
        if let Some(survey) = survey {
            by_place.entry(key).or_insert_with(|| {
                survey.push(place.keep());
                Answer(0)
            });
            return (Answer(0), true);
        }
        let name_of = |function: Option<Function>| {
            function.map_or(0, |function| function.name.as_ptr().addr())
        };
        let enter = |found: &Description| {
            Answer(found.enter(session).0 | if found.levels > 1 { Answer::INLINED } else { 0 })
        };
        if object.changes_with_time() {
            let known = by_function.entry((key, name_of(place.function().0)));
            return (
                *known.or_insert_with(|| enter(&place.describe(detail))),
                false,
            );
        }
        let find = || {
            let found = place.describe(detail);
            if found.levels > 1 || detail.addresses || detail.lines {
                return enter(&found);
            }
            // Most new addresses lie in a function that is known, and need not wait for the catalog.
            let start = place_key(object.id(), found.position.0, mode, Role::Alone);
            *by_function
                .entry((start, name_of(found.function)))
                .or_insert_with(|| enter(&found))
        };
        (*by_place.entry(key).or_insert_with(find), true)
    }
}
