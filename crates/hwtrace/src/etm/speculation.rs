//! Some trace units trace what may yet be undone. This holds elements back until they are certain.

use std::collections::VecDeque;

use crate::listener::Context;

/// Of all kinds. Real units commit long before this.
const MOST_ELEMENTS: usize = 64 << 10;

/// One fact about the execution. A packet holds none, one or several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Atom {
        taken: bool,
    },
    SourceAddress(u64),
    Q {
        count: Option<u32>,
        address: u64,
    },
    Exception(Exception),
    TransactionStart {
        needs_commit: bool,
    },
    TransactionCommit,
    Address(u64),
    Context(Context),
    TraceInfo,
    TraceOn,
    Timestamp(u64),
    Cycles(u32),
    /// A branch from before the point at which decoding began.
    Unseen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exception {
    pub number: u16,
    pub return_address: Option<u64>,
    /// The branch before it led to the return address.
    pub is_branch_target: bool,
    pub context: Option<Context>,
}

impl Element {
    /// Whether commits and cancels count it. The architecture calls these P0 elements.
    pub fn is_counted(&self) -> bool {
        match self {
            Element::Atom { .. }
            | Element::SourceAddress(_)
            | Element::Q { .. }
            | Element::Exception(_)
            | Element::Unseen => true,
            Element::TransactionStart { needs_commit } => *needs_commit,
            _ => false,
        }
    }

    fn survives_cancel(&self) -> bool {
        matches!(
            self,
            Element::Timestamp(_) | Element::Cycles(_) | Element::TraceInfo
        )
    }
}

#[derive(Default)]
pub(super) struct Speculation {
    elements: VecDeque<Element>,
    /// The counted elements that are not committed.
    uncommitted: u32,
    /// The counted elements at the front that are.
    committed: u32,
}

impl Speculation {
    /// What goes beyond `depth` is committed by that.
    pub fn push(&mut self, element: Element, depth: u32) {
        self.elements.push_back(element);
        self.uncommitted += u32::from(element.is_counted());
        if self.elements.len() > MOST_ELEMENTS {
            self.commit(self.uncommitted);
        }
        self.commit(self.uncommitted.saturating_sub(depth));
    }

    pub fn uncommitted(&self) -> u32 {
        self.uncommitted
    }

    pub fn commit(&mut self, count: u32) {
        let count = count.min(self.uncommitted);
        self.uncommitted -= count;
        self.committed += count;
    }

    /// Drops the latest `count` counted elements, and the addresses and contexts after them.
    pub fn cancel(&mut self, count: u32) {
        let mut count = count.min(self.uncommitted);
        self.uncommitted -= count;
        let mut kept = Vec::new();
        while count > 0
            && let Some(element) = self.elements.pop_back()
        {
            if element.is_counted() {
                count -= 1;
            } else if element.survives_cancel() {
                kept.push(element);
            }
        }
        self.elements.extend(kept.into_iter().rev());
    }

    /// The latest atom went the other way, so an address after it is void.
    pub fn mispredict(&mut self) {
        for index in (0..self.elements.len()).rev() {
            match &mut self.elements[index] {
                Element::Atom { taken } => return *taken = !*taken,
                Element::Address(_) => _ = self.elements.remove(index),
                _ => {}
            }
        }
    }

    /// The oldest element, if nothing can undo it any more.
    pub fn pop(&mut self) -> Option<Element> {
        if self.elements.front()?.is_counted() {
            self.committed = self.committed.checked_sub(1)?;
        }
        self.elements.pop_front()
    }
}
