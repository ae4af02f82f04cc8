//! Values by small numbers, for a table that may use all frames of a recording or very few.

use hashbrown::HashMap;

/// Setting up an array costs about as much for this many ids as hashing does for one.
const IDS_PER_USE: usize = 16;

/// Each id has the default until it is given another value.
pub(super) enum IdMap<T> {
    Dense(Vec<T>),
    Sparse(HashMap<u32, T>),
}

impl<T: Copy + Default> IdMap<T> {
    /// For ids below `ids`, and about `uses` look-ups. It costs no more than those are worth, so a
    /// thousand small tables do not each pay for all frames.
    pub fn new(ids: usize, uses: usize) -> IdMap<T> {
        if ids / IDS_PER_USE <= uses {
            IdMap::Dense(vec![T::default(); ids])
        } else {
            IdMap::Sparse(HashMap::new())
        }
    }

    #[inline]
    pub fn get(&self, id: u32) -> T {
        let value = match self {
            IdMap::Dense(values) => values.get(id as usize),
            IdMap::Sparse(values) => values.get(&id),
        };
        value.copied().unwrap_or_default()
    }

    #[inline]
    pub fn get_mut(&mut self, id: u32) -> &mut T {
        match self {
            IdMap::Dense(values) => &mut values[id as usize],
            IdMap::Sparse(values) => values.entry(id).or_default(),
        }
    }
}
