//! What one worker remembers from one batch to the next, so that it seldom takes a lock.

use std::sync::Arc;

use base::Arch;
use hashbrown::HashMap;
use objfile::unwind::Caller;
use perfdata::{CpuMode, Header};
use symbols::{Function, Object, Position};

use super::skid_cache::SkidCache;
use crate::catalog::{Catalog, Detail, FrameId};
use crate::describe::{Description, OwnedPlace, Place, Role, add_unmapped};
use crate::session::Session;
use crate::timeline::Epoch;
use crate::unwind::{ChainEnds, CodeInspector, Endings, Link, Unwinder, is_near_start};

/// 256 KiB of slots. A larger table hits more often, but falls out of the processor's cache.
const SLOT_BITS: u32 = 14;

/// A frame id, whose top bits say that its address lies in no map, in an inlined call, or in no
/// function, and what it means at the outer end of a call chain.
#[derive(Clone, Copy, Default)]
pub(super) struct Answer(u32);

impl Answer {
    const UNMAPPED: u32 = 1 << 31;
    const INLINED: u32 = 1 << 30;
    const UNNAMED: u32 = 1 << 29;
    const NEAR_START: u32 = 1 << 28;
    const ANONYMOUS: u32 = 1 << 27;

    fn of(description: &Description, session: &Session) -> Answer {
        let mut bits = description.add_frames(session).0;
        if description.is_inlined() {
            bits |= Answer::INLINED;
        }
        match description.function {
            Some(function) if is_near_start(function.name) => bits |= Answer::NEAR_START,
            Some(_) => {}
            None => bits |= Answer::UNNAMED,
        }
        if description.is_anonymous() {
            bits |= Answer::ANONYMOUS;
        }
        Answer(bits)
    }

    #[inline]
    pub fn as_link(self) -> Link {
        Link {
            frame: self.frame(),
            is_mapped: self.0 & Answer::UNMAPPED == 0,
            is_near_start: self.0 & Answer::NEAR_START != 0,
            is_anonymous: self.0 & Answer::ANONYMOUS != 0,
        }
    }

    #[inline]
    pub fn frame(self) -> FrameId {
        FrameId(self.0 & (Self::ANONYMOUS - 1))
    }

    /// Of an address in a map.
    pub fn is_named(self) -> bool {
        self.0 & Self::UNNAMED == 0
    }

    #[inline]
    pub fn is_inlined(self) -> bool {
        self.0 & Self::INLINED != 0
    }
}

#[derive(Clone, Copy)]
struct Slot {
    address: u64,
    /// Everything else that the answer depends on: a scope's tag, and the role in its low bits.
    tag: u32,
    answer: Answer,
}

impl Slot {
    /// No role has both of the tag's low bits set, so this matches nothing.
    const EMPTY: Slot = Slot {
        address: 0,
        tag: u32::MAX,
        answer: Answer(0),
    };

    #[inline(always)]
    fn index(address: u64, tag: u32) -> usize {
        let hash = (address ^ u64::from(tag) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (64 - SLOT_BITS)) as usize
    }
}

/// The halves of a position, then object, mode and role. With its answer it takes 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PlaceKey([u32; 3]);

impl PlaceKey {
    fn new(place: &Place, Position(position): Position, role: Role) -> PlaceKey {
        let rest = place.object.id() << 5 | (place.mode as u32) << 2 | role as u32;
        PlaceKey([position as u32, (position >> 32) as u32, rest])
    }
}

/// Tells the functions of one object apart, by where their names lie in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NameKey(usize);

impl NameKey {
    fn of(function: Option<Function>) -> NameKey {
        NameKey(function.map_or(0, |function| function.name.as_ptr().addr()))
    }
}

pub(crate) struct ResolverCache {
    detail: Detail,
    /// The first level. A new answer replaces whatever had its slot.
    by_address: Box<[Slot; 1 << SLOT_BITS]>,
    /// The second level, which holds wherever an object is mapped.
    by_place: HashMap<PlaceKey, Answer>,
    /// For code that changes, and for the start of a function that is one frame.
    by_function: HashMap<(PlaceKey, NameKey), Answer>,
    /// By mode, where all addresses in no map are one frame.
    unmapped: [Option<FrameId>; 8],
    /// Where this is set, new places are only noted here, and every frame id is void.
    pub survey: Option<Vec<OwnedPlace>>,
    /// By frame id: the samples that fell there.
    pub leaf_counts: Vec<u64>,
    /// By pid and state of its address space: the JIT code that a process describes.
    pub(super) jit_objects: HashMap<(i32, Epoch), Option<Arc<Object>>>,
    pub(super) unwinder: Unwinder,
    pub(super) inspector: CodeInspector,
    pub(super) skid: SkidCache,
    /// That of the recorded kernel.
    pub(super) arch: Option<Arch>,
    /// These two are kept only to save allocations.
    pub(super) callers: Vec<Caller>,
    pub(super) mended_chain: Vec<u64>,
    pub(super) chain_ends: ChainEnds,
}

impl ResolverCache {
    pub fn new(header: &Header, detail: Detail) -> ResolverCache {
        let Ok(by_address) = vec![Slot::EMPTY; 1 << SLOT_BITS].try_into() else {
            unreachable!("the length is that of the array");
        };
        ResolverCache {
            detail,
            by_address,
            by_place: HashMap::new(),
            by_function: HashMap::new(),
            unmapped: [None; 8],
            survey: None,
            leaf_counts: Vec::new(),
            jit_objects: HashMap::new(),
            unwinder: Unwinder::new(header.features.arch(), header.endian),
            inspector: CodeInspector::default(),
            skid: SkidCache::default(),
            arch: header.features.arch(),
            callers: Vec::new(),
            mended_chain: Vec::new(),
            chain_ends: ChainEnds::default(),
        }
    }

    /// Adds how each user stack of this worker ended.
    pub fn count_endings(&self, catalog: &Catalog, endings: &mut Endings) {
        endings.merge(&self.unwinder.endings);
        self.chain_ends.judge(catalog, endings);
    }

    #[inline]
    pub(super) fn count_leaf(&mut self, frame: FrameId) {
        let index = frame.0 as usize;
        if self.leaf_counts.len() <= index {
            self.leaf_counts.resize(index + 1, 0);
        }
        self.leaf_counts[index] += 1;
    }

    #[inline(always)]
    pub(super) fn recall_address(&self, address: u64, tag: u32) -> Option<Answer> {
        let slot = self.by_address[Slot::index(address, tag)];
        if slot.address == address && slot.tag == tag {
            Some(slot.answer)
        } else {
            None
        }
    }

    pub(super) fn remember_address(&mut self, address: u64, tag: u32, answer: Answer) {
        self.by_address[Slot::index(address, tag)] = Slot {
            address,
            tag,
            answer,
        };
    }

    pub(super) fn unmapped(&mut self, session: &Session, mode: CpuMode, address: u64) -> Answer {
        // Most stray addresses come only once. A table of them would crowd the others out of the
        // processor's cache.
        let frame = if self.detail.merge_unmapped {
            *self.unmapped[mode as usize].get_or_insert_with(|| add_unmapped(session, mode, 0))
        } else {
            add_unmapped(session, mode, address)
        };
        Answer(frame.0 | Answer::UNMAPPED)
    }

    pub(super) fn place(&mut self, session: &Session, place: Place) -> Answer {
        let key = PlaceKey::new(&place, place.position, place.role);
        if let Some(&answer) = self.by_place.get(&key) {
            return answer;
        }
        let answer = if let Some(survey) = &mut self.survey {
            survey.push(place.keep());
            Answer::default()
        } else if place.object.changes_with_time() {
            return self.changing_place(session, place, key);
        } else {
            self.new_place(session, place)
        };
        self.by_place.insert(key, answer);
        answer
    }

    /// Generated code: which function lies there is asked each time.
    fn changing_place(&mut self, session: &Session, place: Place, key: PlaceKey) -> Answer {
        let (function, _) = place.function();
        *self
            .by_function
            .entry((key, NameKey::of(function)))
            .or_insert_with(|| Answer::of(&place.describe(self.detail), session))
    }

    fn new_place(&mut self, session: &Session, place: Place) -> Answer {
        let description = place.describe(self.detail);
        if description.is_inlined() || self.detail.addresses || self.detail.lines {
            return Answer::of(&description, session);
        }
        // Most new addresses lie in a function that is known, and need not wait for the catalog.
        let start = PlaceKey::new(&place, description.position, Role::Alone);
        *self
            .by_function
            .entry((start, NameKey::of(description.function)))
            .or_insert_with(|| Answer::of(&description, session))
    }
}
