//! The maps of one address space, in the order of time. A new one hides what it covers.
//!
//! Any moment can be asked about in logarithmic time, however often an address was mapped. For
//! that, runs of layers are flattened as in a Fenwick tree: the run that ends with block `n`
//! (counted from 1) has as many blocks as the lowest set bit of `n` is worth.

use std::ops::Range;
use std::sync::Arc;

use symbols::Object;

use super::history::{Lasting, Moment, last_change};
use super::pieces::{Piece, edges_below, first_within, overlay};

/// Fewer layers than this are searched one by one. Most processes never have more.
const BLOCK: usize = 16;

/// Stands for one state of one space: under it, an address always means the same.
pub(crate) type Epoch = u32;

/// What a map holds.
#[derive(Clone)]
pub(super) struct Content {
    /// `None` where code was unloaded.
    pub object: Option<Arc<Object>>,
    /// An address, less its position in the object.
    pub bias: u64,
    /// The memory is no map of the object, and is only taken to hold a copy of it.
    pub is_copy: bool,
}

impl Content {
    pub const UNLOADED: Content = Content {
        object: None,
        bias: 0,
        is_copy: false,
    };

    fn is_same(&self, other: &Content) -> bool {
        self.object.as_ref().map(Arc::as_ptr) == other.object.as_ref().map(Arc::as_ptr)
            && self.bias == other.bias
            && self.is_copy == other.is_copy
    }
}

pub(super) struct Layer {
    pub range: Range<u64>,
    pub content: Content,
    pub since: Moment,
    /// The state of the space from then on.
    pub epoch: Epoch,
}

#[derive(Default)]
pub(super) struct Layers {
    layers: Vec<Layer>,
    /// By block: which layer shows where, of the run that ends with it.
    runs: Vec<Box<[Piece<u32>]>>,
}

impl Layers {
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.layers.iter().flat_map(|layer| &layer.content.object)
    }

    /// The layer is later than all others, and not empty.
    pub fn push(&mut self, layer: Layer) {
        // A compiler that makes its pages executable again and again changes nothing by it.
        if let Some((shown, old)) = self.top_within(&layer.range, self.layers.len())
            && shown.start <= layer.range.start
            && layer.range.end <= shown.end
            && old.content.is_same(&layer.content)
        {
            return;
        }
        self.layers.push(layer);

        let count = self.layers.len();
        if count.is_multiple_of(BLOCK) {
            let block = count / BLOCK;
            let run = self.flatten(without_lowest_bit(block), block - 1, count);
            self.runs.push(run.into());
        }
    }

    /// For a space that is to get no more maps.
    pub fn shrink(&mut self) {
        self.layers.shrink_to_fit();
    }

    /// The last layer up to `moment`.
    pub fn last_at(&self, moment: Moment) -> Lasting<Option<&Layer>> {
        last_change(&self.layers, moment, |layer| layer.since)
    }

    #[inline]
    pub fn find(&self, address: u64, moment: Moment) -> Option<&Content> {
        let range = address..address.checked_add(1)?;
        let (_, layer) = self.top_within(&range, self.count_at(moment))?;
        Some(&layer.content)
    }

    /// The starts and ends of at least the nearest `nearest` maps below `address`, in no order.
    pub fn edges_below(&self, address: u64, moment: Moment, nearest: usize) -> Vec<u64> {
        let count = self.count_at(moment);
        let mut block = count / BLOCK;
        let mut edges = Vec::new();
        for layer in &self.layers[block * BLOCK..count] {
            edges.extend([layer.range.start, layer.range.end]);
        }
        while block > 0 {
            edges.extend(edges_below(&self.runs[block - 1], address, nearest));
            block = without_lowest_bit(block);
        }
        edges
    }

    /// All that showed at `moment`.
    pub fn shown_at(&self, moment: Moment) -> Vec<Piece<Content>> {
        let count = self.count_at(moment);
        let mut shown = Vec::new();
        for Piece { range, value } in self.flatten(0, count / BLOCK, count) {
            let value = self.layers[value as usize].content.clone();
            shown.push(Piece { range, value });
        }
        shown
    }

    #[inline]
    fn count_at(&self, moment: Moment) -> usize {
        // Most samples come after the last change.
        match self.layers.last() {
            Some(last) if last.since <= moment => self.layers.len(),
            _ => self.layers.partition_point(|layer| layer.since <= moment),
        }
    }

    /// Of the first `count` layers, one that has an address of `range`, with the piece of it that
    /// was found. Where that piece holds all of `range`, no later layer hides any of it.
    #[inline]
    fn top_within(&self, range: &Range<u64>, count: usize) -> Option<(&Range<u64>, &Layer)> {
        let mut block = count / BLOCK;
        for layer in self.layers[block * BLOCK..count].iter().rev() {
            if layer.range.start < range.end && range.start < layer.range.end {
                return Some((&layer.range, layer));
            }
        }
        while block > 0 {
            if let Some(piece) = first_within(&self.runs[block - 1], range) {
                return Some((&piece.range, &self.layers[piece.value as usize]));
            }
            block = without_lowest_bit(block);
        }
        None
    }

    /// What shows of the layers after block `after` and before `end`. Up to the end of `block`
    /// they are in runs.
    fn flatten(&self, after: usize, mut block: usize, end: usize) -> Vec<Piece<u32>> {
        let mut shown = Vec::new();
        for index in block * BLOCK..end {
            let single = Piece {
                range: self.layers[index].range.clone(),
                value: index as u32,
            };
            shown = overlay(&[single], &shown);
        }
        while block > after {
            shown = overlay(&shown, &self.runs[block - 1]);
            block = without_lowest_bit(block);
        }
        shown
    }
}

pub(super) fn without_lowest_bit(number: usize) -> usize {
    number & number.wrapping_sub(1)
}
