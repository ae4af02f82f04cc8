//! Stacks for the waits that have none.
//!
//! The length of every wait is known, but only some have a stack: stacks are thinned at high
//! rates, and a reader of sleeping threads misses short waits. Either way the chance of having one
//! depends only on when a wait began and how long it took. So a thread's waits are pooled by their
//! length, and the time of those without a stack is shared among the others of their pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cause::Cause;
use super::step::{Place, Source};

/// Time waits this long for a new witness.
pub(super) const PATIENCE: u64 = 1_000_000_000;
/// Waits shorter than two to this power are one pool.
const SHORTEST: u32 = 14;
const POOLS_PER_DOUBLING: u32 = 4;
/// A pool without witnesses borrows those of one that is at most this far away.
const FURTHEST_NEIGHBOUR: u32 = 2 * POOLS_PER_DOUBLING;
/// A sleep of two to this power is missed only by a reader that is behind. It then has so few
/// witnesses that one of another length would be a guess, and only the next pool's are taken.
const LONG: u32 = 22;
const MOST_WITNESSES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    pub is_preempted: bool,
    size: u32,
}

impl Class {
    pub fn of(is_preempted: bool, length: u64) -> Class {
        let length = length.max(1 << SHORTEST);
        let doublings = length.ilog2();
        let fraction = length >> (doublings - POOLS_PER_DOUBLING.ilog2());
        Class {
            is_preempted,
            size: doublings * POOLS_PER_DOUBLING + fraction as u32 % POOLS_PER_DOUBLING,
        }
    }
}

/// A wait that has a stack.
#[derive(Clone)]
pub(super) struct Witness {
    pub time: u64,
    pub length: u64,
    pub place: Arc<Place>,
    pub cause: Cause,
    pub source: Option<Source>,
    pub waker_place: Option<Arc<Place>>,
}

/// The two parts of some waits.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths {
    pub blocked: u64,
    pub runnable: u64,
}

/// Time that has found its stack, or has given up on one.
pub(super) struct Share<'a> {
    pub is_preempted: bool,
    pub source: Option<Source>,
    pub lengths: Lengths,
    pub witness: Option<&'a Witness>,
}

#[derive(Default)]
struct Pool {
    /// By waker, so that each waker's total is exact.
    owed: BTreeMap<Option<Source>, Lengths>,
    owed_since: u64,
    witnesses: Vec<Witness>,
    /// The witnesses have come since the last settling.
    are_fresh: bool,
}

/// Those of one thread.
#[derive(Default)]
pub(super) struct Pools(BTreeMap<Class, Pool>);

impl Pools {
    pub fn owe(&mut self, class: Class, time: u64, source: Option<Source>, lengths: Lengths) {
        let pool = self.0.entry(class).or_default();
        if pool.owed.is_empty() {
            pool.owed_since = time;
        }
        let owed = pool.owed.entry(source).or_default();
        owed.blocked += lengths.blocked;
        owed.runnable += lengths.runnable;
    }

    pub fn witness(&mut self, class: Class, witness: Witness) {
        let pool = self.0.entry(class).or_default();
        if !pool.are_fresh {
            pool.are_fresh = true;
            pool.witnesses.clear();
        }
        pool.witnesses.push(witness);
    }

    /// Shares out what has fresh witnesses or is overdue, or else all.
    pub fn settle(&mut self, now: u64, all: bool, mut pay: impl FnMut(Share)) {
        let mut due = Vec::new();
        for (&class, pool) in &mut self.0 {
            let is_due = all || pool.are_fresh || now.saturating_sub(pool.owed_since) >= PATIENCE;
            if is_due && !pool.owed.is_empty() {
                due.push((class, std::mem::take(&mut pool.owed)));
            }
            pool.are_fresh = false;
            thin(&mut pool.witnesses);
        }

        for (class, owed) in due {
            let witnesses = self.witnesses_near(class);
            for (source, lengths) in owed {
                share_out(class.is_preempted, source, lengths, witnesses, &mut pay);
            }
        }
        self.0.retain(|_, pool| {
            let last = pool.witnesses.last();
            let is_recent = last.is_some_and(|it| now.saturating_sub(it.time) < 2 * PATIENCE);
            !all && (is_recent || !pool.owed.is_empty())
        });
    }

    fn witnesses_near(&self, class: Class) -> &[Witness] {
        let distance = |other: &Class| other.size.abs_diff(class.size);
        let is_long_sleep = !class.is_preempted && class.size >= LONG * POOLS_PER_DOUBLING;
        let furthest = if is_long_sleep { 1 } else { FURTHEST_NEIGHBOUR };
        let near = self.0.iter().filter(|(other, pool)| {
            other.is_preempted == class.is_preempted
                && distance(other) <= furthest
                && !pool.witnesses.is_empty()
        });
        let nearest = near.min_by_key(|(other, _)| distance(other));
        nearest.map_or(&[], |(_, pool)| &pool.witnesses)
    }
}

/// Keeps some at uneven steps, since a thread's waits often come in a fixed order.
fn thin(witnesses: &mut Vec<Witness>) {
    if witnesses.len() > MOST_WITNESSES {
        let kept = u64::MAX / witnesses.len() as u64 * MOST_WITNESSES as u64;
        let mut draw = 0u64;
        witnesses.retain(|_| {
            draw = draw.wrapping_add(0x9e37_79b9_7f4a_7c15);
            draw < kept
        });
    }
}

/// In proportion to the witnesses' lengths. Those with the same waker are preferred.
fn share_out(
    is_preempted: bool,
    source: Option<Source>,
    mut left: Lengths,
    witnesses: &[Witness],
    pay: &mut impl FnMut(Share),
) {
    let has_same = witnesses.iter().any(|witness| witness.source == source);
    let chosen = witnesses
        .iter()
        .filter(|witness| !has_same || witness.source == source);
    let weight_of = |witness: &Witness| u128::from(witness.length.max(1));
    let mut weight_left: u128 = chosen.clone().map(weight_of).sum();
    if weight_left == 0 {
        return pay(Share {
            is_preempted,
            source,
            lengths: left,
            witness: None,
        });
    }

    for witness in chosen {
        let part = |whole: u64| (u128::from(whole) * weight_of(witness) / weight_left) as u64;
        let lengths = Lengths {
            blocked: part(left.blocked),
            runnable: part(left.runnable),
        };
        left.blocked -= lengths.blocked;
        left.runnable -= lengths.runnable;
        weight_left -= weight_of(witness);
        pay(Share {
            is_preempted,
            source,
            lengths,
            witness: Some(witness),
        });
    }
}
