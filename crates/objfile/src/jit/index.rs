//! Which functions ever held an address.
//!
//! This is a segment tree: a function is listed at a few nodes that together cover it, so neither a large function
//! nor an address that is reused a million times makes building or searching slow.

use super::JitFunction;

pub(super) struct AddressIndex {
    /// Every start and end, ascending. Leaf `n` of the tree covers the addresses from bound `n` up to the next.
    bounds: Vec<u64>,
    /// Where each node's part of `holders` starts.
    starts: Vec<u32>,
    holders: Vec<u32>,
}

impl AddressIndex {
    pub fn new(functions: &[JitFunction]) -> AddressIndex {
        let ends = |function: &JitFunction| {
            [
                function.start.0,
                function.start.0.saturating_add(function.size),
            ]
        };
        let mut bounds: Vec<u64> = functions.iter().flat_map(ends).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let mut by_time: Vec<u32> = (0..functions.len() as u32).collect();
        by_time.sort_by_key(|index| functions[*index as usize].since);

        let mut listings: Vec<(u32, u32)> = Vec::with_capacity(functions.len());
        for index in by_time {
            let leaf =
                |address| (bounds.len() + bounds.partition_point(|bound| *bound < address)) as u32;
            let [mut low, mut high] = ends(&functions[index as usize]).map(leaf);
            while low < high {
                listings.extend((low % 2 == 1).then_some((low, index)));
                listings.extend((high % 2 == 1).then_some((high - 1, index)));
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        listings.sort_by_key(|(node, _)| *node);
        let mut starts = vec![0; 2 * bounds.len() + 1];
        listings
            .iter()
            .for_each(|(node, _)| starts[*node as usize + 1] += 1);
        (1..starts.len()).for_each(|node| starts[node] += starts[node - 1]);
        AddressIndex {
            bounds,
            starts,
            holders: listings.into_iter().map(|(_, index)| index).collect(),
        }
    }

    /// Lists of indexes of functions, each in the order of time.
    pub fn holders(&self, address: u64) -> impl Iterator<Item = &[u32]> {
        let leaf = self
            .bounds
            .partition_point(|bound| *bound <= address)
            .checked_sub(1);
        std::iter::successors(leaf.map(|leaf| self.bounds.len() + leaf), |node| {
            (*node > 1).then_some(node / 2)
        })
        .map(|node| &self.holders[self.starts[node] as usize..self.starts[node + 1] as usize])
    }
}
