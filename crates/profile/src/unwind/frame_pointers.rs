//! Whether the chains that the kernel followed by frame pointers reached the start of their threads.

use hashbrown::HashMap;
use symbols::ObjectKind;

use super::endings::{Ending, Endings, starts_thread};
use crate::catalog::{Catalog, Frame, FrameId};

/// Past the last true frame there are often one or two made of whatever the frame pointer's register held.
const KEPT: usize = 4;
const NONE: FrameId = FrameId(u32::MAX);
/// Stands for every address in no map. Broken chains have very many, and they would each make another tail.
const STRAY: FrameId = FrameId(u32::MAX - 1);

/// The outer end of a user chain, outermost first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ChainEnd([FrameId; KEPT]);

impl ChainEnd {
    pub const EMPTY: ChainEnd = ChainEnd([NONE; KEPT]);

    #[inline]
    pub fn push(&mut self, frame: FrameId, is_mapped: bool) {
        let [first, second, third, _] = self.0;
        self.0 = [if is_mapped { frame } else { STRAY }, first, second, third];
    }
}

/// Chains are only counted while samples are read. Each distinct end is judged once, afterwards.
#[derive(Default)]
pub(crate) struct ChainEnds(HashMap<(ChainEnd, bool), u64>);

impl ChainEnds {
    /// `is_at_limit`: the chain is as long as the kernel makes them.
    #[inline]
    pub fn count(&mut self, tail: ChainEnd, is_at_limit: bool) {
        if tail != ChainEnd::EMPTY {
            *self.0.entry((tail, is_at_limit)).or_default() += 1;
        }
    }

    pub fn judge(&self, catalog: &Catalog, endings: &mut Endings) {
        for ((ChainEnd(tail), is_at_limit), stacks) in &self.0 {
            let real = tail
                .iter()
                .filter(|id| ![NONE, STRAY].contains(id))
                .filter_map(|id| catalog.outward(*id).last());
            let frames: Vec<&Frame> = real.map(|id| catalog.frame(id)).collect();
            let object = |frame: &Frame| frame.object.map(|id| &catalog.object(id).object);
            let code = frames
                .iter()
                .filter_map(|frame| Some((*frame, object(frame)?)));
            let outermost = code
                .clone()
                .find(|(_, object)| object.kind() != ObjectKind::Anonymous);
            let reaches_start = code.clone().any(|(frame, _)| {
                catalog
                    .symbol_of(frame)
                    .is_some_and(|it| is_near_start(&it.raw_name))
            });
            // A C library's start-up functions are local, so a stripped one does not name them.
            let ends_in_library = tail[1] != NONE
                && outermost.is_some_and(|(frame, object)| {
                    frame.symbol.is_none() && is_c_library(object.short_name())
                });
            match outermost {
                _ if reaches_start || ends_in_library => {
                    endings.count(Ending::Whole, None, *stacks)
                }
                _ if *is_at_limit => endings.count(Ending::TooDeep, None, *stacks),
                Some((frame, object))
                    if frame.symbol.is_some()
                        || object.kind() == ObjectKind::Jit
                        || object.elf().is_some() =>
                {
                    endings.count(Ending::NoFramePointer, Some(object), *stacks);
                }
                // Without the binary, nothing says whether the chain is whole.
                _ => endings.count(Ending::Whole, None, *stacks),
            }
        }
    }
}

/// Whether a chain that reaches this function lacks only the C library's start-up, which seldom keeps frame pointers.
fn is_near_start(name: &[u8]) -> bool {
    const PREFIXES: [&str; 7] = [
        "start_thread",
        "__libc_start_",
        "libc_start_main",
        "_dl_start",
        "_dl_sysdep_start",
        "_dl_init",
        "runtime.m",
    ];
    name == b"main"
        || starts_thread(name)
        || PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn is_c_library(name: &[u8]) -> bool {
    ["libc.", "libc-", "libpthread", "ld-"]
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
}
