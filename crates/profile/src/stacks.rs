//! A table of distinct stacks, over one flat arena.

use hashbrown::HashTable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub period: u64,
}

impl Weight {
    #[inline]
    pub fn of_sample(period: u64) -> Weight {
        Weight { samples: 1, period }
    }
}

impl std::ops::AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Weight) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
    }
}

/// A stack's place in its [`StackTable`]. They count from 0, in the order of first appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(pub u32);

struct Entry {
    /// Where its words lie in the arena.
    start: usize,
    len: u32,
    hash: u32,
    weight: Weight,
}

/// Keeps each distinct list of words once, with a weight.
///
/// A stack can be interned before its weight is known, as at the start of a wait.
#[derive(Default)]
pub struct StackTable {
    words: Vec<u32>,
    entries: Vec<Entry>,
    index: HashTable<u32>,
}

impl StackTable {
    #[inline]
    pub fn add(&mut self, stack: &[u32], weight: Weight) {
        let id = self.intern(stack);
        self.add_weight(id, weight);
    }

    /// A stack that is new weighs nothing.
    #[inline]
    pub fn intern(&mut self, stack: &[u32]) -> StackId {
        let hash = hash_of(stack);
        let found = self.index.find(spread(hash), |&index| {
            let entry = &self.entries[index as usize];
            entry.hash == hash
                && entry.len as usize == stack.len()
                && starts_with(&self.words[entry.start..], stack)
        });
        match found {
            Some(&index) => StackId(index),
            None => self.insert(stack, hash),
        }
    }

    #[inline]
    pub fn add_weight(&mut self, id: StackId, weight: Weight) {
        self.entries[id.0 as usize].weight += weight;
    }

    fn insert(&mut self, stack: &[u32], hash: u32) -> StackId {
        let index = self.entries.len() as u32;
        self.entries.push(Entry {
            start: self.words.len(),
            len: stack.len() as u32,
            hash,
            weight: Weight::default(),
        });
        self.words.extend_from_slice(stack);
        self.index.insert_unique(spread(hash), index, |&index| {
            spread(self.entries[index as usize].hash)
        });
        StackId(index)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn stack(&self, id: StackId) -> &[u32] {
        self.get(id.0 as usize).0
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&[u32], Weight) {
        let entry = &self.entries[index];
        let stack = &self.words[entry.start..][..entry.len as usize];
        (stack, entry.weight)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u32], Weight)> {
        (0..self.len()).map(|index| self.get(index))
    }
}

#[inline]
fn hash_of(stack: &[u32]) -> u32 {
    let mut hash = 0u64;
    for &word in stack {
        hash = (hash.rotate_left(23) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    (hash >> 32) as u32
}

/// Without an early exit this is a few vector instructions, where `==` would call the C library.
#[inline]
fn starts_with(words: &[u32], stack: &[u32]) -> bool {
    let mut difference = 0;
    for (one, other) in words.iter().zip(stack) {
        difference |= one ^ other;
    }
    difference == 0
}

/// A hash table takes its control bits from the top of a hash, and its bucket from the bottom.
pub(crate) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
