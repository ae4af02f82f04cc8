//! Small numbers in place of values.

use std::hash::{BuildHasher, Hash};
use std::ops::Deref;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Distinct values, numbered in the order in which they came.
pub struct Numbered<T> {
    values: Vec<T>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Numbered {
            values: Vec::new(),
            index: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<T: Hash + Eq> Numbered<T> {
    #[inline]
    pub fn number(&mut self, value: T) -> u32 {
        let Numbered {
            values,
            index,
            hasher,
        } = self;
        let entry = index.entry(
            hasher.hash_one(&value),
            |&at| values[at as usize] == value,
            |&at| hasher.hash_one(&values[at as usize]),
        );
        let entry = entry.or_insert_with(|| {
            values.push(value);
            values.len() as u32 - 1
        });
        *entry.get()
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

impl<T> Deref for Numbered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

/// The distinct keys in order, and each key's place among them.
pub fn ranked<K: Ord>(keys: impl Iterator<Item = K>) -> (Vec<K>, Vec<u32>) {
    let mut keys: Vec<(K, usize)> = keys.zip(0..).collect();
    keys.sort_unstable();
    let mut distinct = Vec::new();
    let mut ranks = vec![0; keys.len()];
    for (key, index) in keys {
        if distinct.last() != Some(&key) {
            distinct.push(key);
        }
        ranks[index] = distinct.len() as u32 - 1;
    }
    (distinct, ranks)
}
