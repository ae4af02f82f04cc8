//! Which functions ever held an address.
//!
//! This is a segment tree: a function is listed at a few nodes that together cover it, so neither a
//! large function nor an address that is reused a million times makes building or searching slow.

use super::JitFunction;

pub(super) struct AddressIndex {
    /// Every start and end, ascending. Leaf `n` of the tree covers the addresses from bound `n` up
    /// to the next.
    bounds: Vec<u64>,
    /// Where each node's part of `holders` starts.
    starts: Vec<u32>,
    holders: Vec<u32>,
}

/// A function at one of the nodes that cover it.
struct Listing {
    node: u32,
    function: u32,
}

impl AddressIndex {
    pub fn new(functions: &[JitFunction]) -> AddressIndex {
        let mut bounds: Vec<u64> = functions.iter().flat_map(start_and_end).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let mut by_time: Vec<u32> = (0..functions.len() as u32).collect();
        by_time.sort_by_key(|index| functions[*index as usize].since);

        let mut listings = Vec::with_capacity(functions.len());
        for function in by_time {
            let [start, end] = start_and_end(&functions[function as usize]);
            let mut low = leaf_at(&bounds, start);
            let mut high = leaf_at(&bounds, end);
            while low < high {
                if low % 2 == 1 {
                    listings.push(Listing {
                        node: low,
                        function,
                    });
                }
                if high % 2 == 1 {
                    listings.push(Listing {
                        node: high - 1,
                        function,
                    });
                }
                low = low.div_ceil(2);
                high /= 2;
            }
        }
        listings.sort_by_key(|listing| listing.node);

        let mut starts = vec![0; 2 * bounds.len() + 1];
        for listing in &listings {
            starts[listing.node as usize + 1] += 1;
        }
        for node in 1..starts.len() {
            starts[node] += starts[node - 1];
        }
        let holders = listings
            .into_iter()
            .map(|listing| listing.function)
            .collect();
        AddressIndex {
            bounds,
            starts,
            holders,
        }
    }

    /// Lists of indexes of functions, each in the order of time.
    pub fn holders(&self, address: u64) -> impl Iterator<Item = &[u32]> {
        let bound = self
            .bounds
            .partition_point(|bound| *bound <= address)
            .checked_sub(1);
        let leaf = bound.map(|bound| self.bounds.len() + bound);
        std::iter::successors(leaf, parent)
            .map(|node| &self.holders[self.starts[node] as usize..self.starts[node + 1] as usize])
    }
}

fn start_and_end(function: &JitFunction) -> [u64; 2] {
    [
        function.start.0,
        function.start.0.saturating_add(function.size),
    ]
}

/// The node of the leaf that starts at `bound`.
fn leaf_at(bounds: &[u64], bound: u64) -> u32 {
    (bounds.len() + bounds.partition_point(|other| *other < bound)) as u32
}

fn parent(node: &usize) -> Option<usize> {
    (*node > 1).then_some(node / 2)
}
