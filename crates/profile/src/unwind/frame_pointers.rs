//! Whether the chains that the kernel followed by frame pointers reached the start of their threads.

use std::sync::Arc;

use hashbrown::HashMap;
use symbols::{Object, ObjectKind};

use super::endings::{Ending, Endings};
use super::thread_starts::{is_c_library, is_go_program, is_near_start};
use crate::catalog::{Catalog, Frame, FrameId};

/// Past the last true frame there are often one or two made of whatever the frame pointer's
/// register held.
const FRAMES_KEPT: usize = 4;
const NONE: FrameId = FrameId(u32::MAX);
/// Stands for a run of addresses in no map. Broken chains have very many, and they would each make
/// another end.
const STRAY: FrameId = FrameId(u32::MAX - 1);

/// The outer end of a user chain, outermost first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ChainEnd([FrameId; FRAMES_KEPT]);

impl ChainEnd {
    pub const EMPTY: ChainEnd = ChainEnd([NONE; FRAMES_KEPT]);

    #[inline]
    pub fn push(&mut self, frame: FrameId, is_mapped: bool) {
        let [first, second, third, _] = self.0;
        if is_mapped {
            self.0 = [frame, first, second, third];
        } else if first != STRAY {
            self.0 = [STRAY, first, second, third];
        }
    }

    fn has_caller(&self) -> bool {
        self.0[1] != NONE
    }

    /// Those that lie in a map, each as its real function.
    fn frames<'c>(&self, catalog: &'c Catalog) -> impl Iterator<Item = &'c Frame> {
        let mapped = self.0.into_iter().filter(|&id| id != NONE && id != STRAY);
        mapped.map(|id| catalog.frame(catalog.outward(id).last().unwrap_or(id)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    end: ChainEnd,
    /// The chain is as long as the kernel makes them.
    is_at_limit: bool,
}

/// Chains are only counted while samples are read. Each distinct end is judged once, afterwards.
#[derive(Default)]
pub(crate) struct ChainEnds(HashMap<Key, u64>);

impl ChainEnds {
    #[inline]
    pub fn count(&mut self, end: ChainEnd, is_at_limit: bool) {
        if end != ChainEnd::EMPTY {
            *self.0.entry(Key { end, is_at_limit }).or_default() += 1;
        }
    }

    pub fn judge(&self, catalog: &Catalog, endings: &mut Endings) {
        for (key, &stacks) in &self.0 {
            let (ending, culprit) = judge(key, catalog);
            endings.count(ending, culprit, stacks);
        }
    }
}

fn judge<'c>(key: &Key, catalog: &'c Catalog) -> (Ending, Option<&'c Arc<Object>>) {
    let mut symbols = key
        .end
        .frames(catalog)
        .filter_map(|frame| catalog.symbol_of(frame));
    if symbols.any(|symbol| is_near_start(&symbol.raw_name)) {
        return (Ending::Whole, None);
    }

    let outermost_code = key
        .end
        .frames(catalog)
        .filter_map(|frame| Some((frame, catalog.object_of(frame)?)))
        .find(|(_, object)| object.kind() != ObjectKind::Anonymous);
    let Some((frame, object)) = outermost_code else {
        return (Ending::Whole, None);
    };
    let is_named = frame.symbol.is_some();

    // A C library's start-up functions are local, so a stripped one does not name them.
    if !is_named && key.end.has_caller() && is_c_library(object) {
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
