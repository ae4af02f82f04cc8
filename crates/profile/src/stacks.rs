//! A table of distinct stacks with their weights, over one flat arena.

use hashbrown::HashTable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub period: u64,
}

impl std::ops::AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Weight) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

struct Entry {
    start: usize,
    len: u32,
    hash: u32,
    weight: Weight,
}

#[derive(Default)]
pub struct StackTable {
    words: Vec<u32>,
    entries: Vec<Entry>,
    index: HashTable<u32>,
}

/// The table takes its control bits from the top of a hash, and its bucket from the bottom.
pub(crate) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl StackTable {
    #[inline]
    pub fn add(&mut self, key: &[u32], weight: Weight) {
        let StackTable {
            words,
            entries,
            index,
        } = self;
        let mixed = key.iter().fold(0u64, |hash, &word| {
            (hash.rotate_left(23) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let hash = (mixed >> 32) as u32;
        let same = |&at: &u32| {
            let entry = &entries[at as usize];
            let differs = |(a, b): (&u32, &u32)| a ^ b;
            // Without an early exit this is a few vector instructions, where `==` would call the C library.
            entry.hash == hash
                && entry.len as usize == key.len()
                && words[entry.start..]
                    .iter()
                    .zip(key)
                    .map(differs)
                    .fold(0, |all, one| all | one)
                    == 0
        };
        if let Some(&at) = index.find(spread(hash), same) {
            entries[at as usize].weight += weight;
        } else {
            entries.push(Entry {
                start: words.len(),
                len: key.len() as u32,
                hash,
                weight,
            });
            words.extend_from_slice(key);
            index.insert_unique(spread(hash), entries.len() as u32 - 1, |&at| {
                spread(entries[at as usize].hash)
            });
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&[u32], Weight) {
        let entry = &self.entries[index];
        (
            &self.words[entry.start..][..entry.len as usize],
            entry.weight,
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u32], Weight)> {
        (0..self.len()).map(|index| self.get(index))
    }
}
