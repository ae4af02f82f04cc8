//! Whether the chains that the kernel followed by frame pointers reached the start of their threads.

use std::sync::Arc;

use hashbrown::HashMap;
use symbols::{Object, ObjectKind};

use super::endings::{Ending, Endings};
use super::thread_starts::{is_c_library, is_go_program};
use crate::catalog::{Catalog, Frame, FrameId};

/// Past the last true frame there are often one or two made of whatever the frame pointer's
/// register held.
const FRAMES_KEPT: u32 = 4;

/// One address of a user chain.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub frame: FrameId,
    pub is_mapped: bool,
    /// See [`super::is_near_start`].
    pub is_near_start: bool,
    /// It lies in memory that holds no code.
    pub is_anonymous: bool,
}

/// The outer end of a user chain. Its frames are numbered from 1, and a run of addresses in no map
/// counts as one.
#[derive(Clone, Copy)]
pub(crate) struct ChainEnd {
    length: u32,
    ends_astray: bool,
    /// The numbers of the outermost frames of two kinds, or 0.
    near_start: u32,
    in_code: u32,
    /// The frame with the number `in_code`.
    outermost_code: FrameId,
}

impl ChainEnd {
    pub const EMPTY: ChainEnd = ChainEnd {
        length: 0,
        ends_astray: false,
        near_start: 0,
        in_code: 0,
        outermost_code: FrameId(0),
    };

    #[inline(always)]
    pub fn push(&mut self, link: Link) {
        self.length += u32::from(link.is_mapped || !self.ends_astray);
        self.ends_astray = !link.is_mapped;
        if link.is_near_start {
            self.near_start = self.length;
        }
        if link.is_mapped && !link.is_anonymous {
            self.in_code = self.length;
            self.outermost_code = link.frame;
        }
    }

    #[inline]
    fn is_kept(&self, number: u32) -> bool {
        number > 0 && self.length - number < FRAMES_KEPT
    }
}

/// A chain that ends in code which is not near the start of a thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Doubtful {
    outermost_code: FrameId,
    has_caller: bool,
    /// The chain is as long as the kernel makes them.
    is_at_limit: bool,
}

/// Chains are only counted while samples are read. Each distinct end is judged once, afterwards.
#[derive(Default)]
pub(crate) struct ChainEnds {
    whole: u64,
    doubtful: HashMap<Doubtful, u64>,
}

impl ChainEnds {
    #[inline]
    pub fn count(&mut self, end: ChainEnd, is_at_limit: bool) {
        if end.length == 0 {
            return;
        }
        if end.is_kept(end.near_start) || !end.is_kept(end.in_code) {
            self.whole += 1;
            return;
        }
        let key = Doubtful {
            outermost_code: end.outermost_code,
            has_caller: end.length > 1,
            is_at_limit,
        };
        *self.doubtful.entry(key).or_default() += 1;
    }

    pub fn judge(&self, catalog: &Catalog, endings: &mut Endings) {
        if self.whole > 0 {
            endings.count(Ending::Whole, None, self.whole);
        }
        for (key, &stacks) in &self.doubtful {
            let (ending, culprit) = judge(key, catalog);
            endings.count(ending, culprit, stacks);
        }
    }
}

fn judge<'c>(key: &Doubtful, catalog: &'c Catalog) -> (Ending, Option<&'c Arc<Object>>) {
    let real_function = catalog.outward(key.outermost_code).last();
    let frame = catalog.frame(real_function.unwrap_or(key.outermost_code));
    let Some(object) = catalog.object_of(frame) else {
        return (Ending::Whole, None);
    };
    let is_named = frame.symbol.is_some();

    // A C library's start-up functions are local, so a stripped one does not name them.
    if !is_named && key.has_caller && is_c_library(object) {
        (Ending::Whole, None)
    } else if key.is_at_limit {
        (Ending::TooDeep, None)
    } else if object.kind() == ObjectKind::Jit {
        (Ending::NoJitFramePointer, Some(object))
    } else if is_go_code(catalog, frame, object) {
        (Ending::Whole, None)
    } else if is_named || object.elf().is_some() {
        (Ending::NoFramePointer, Some(object))
    } else {
        // Without the binary, nothing says whether the chain is whole.
        (Ending::Whole, None)
    }
}

/// A Go program may also hold C, whose names have no package.
fn is_go_code(catalog: &Catalog, frame: &Frame, object: &Object) -> bool {
    let symbol = catalog.symbol_of(frame);
    symbol.is_none_or(|symbol| symbol.raw_name.contains(&b'.')) && is_go_program(object)
}
