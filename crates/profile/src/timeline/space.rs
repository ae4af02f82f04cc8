//! One address space through time. A new map hides what it covers but keeps it, so any moment can
//! be asked about.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use base::RuntimeAddress;
use symbols::{Object, Position};

use super::history::{History, Moment};
use super::program::ProgramText;

/// Stands for one state of one space: under it, an address always means the same.
pub(crate) type Epoch = u32;
pub(super) type SpaceId = u32;

/// What a map holds.
pub(super) struct Content {
    pub object: Arc<Object>,
    /// An address, less its position in the object.
    pub bias: u64,
    /// The memory is no map of the object, and is only taken to hold a copy of it.
    pub is_copy: bool,
}

/// A range of addresses in which one layer shows.
#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    end: u64,
    layer: u32,
}

/// One map.
struct Layer {
    since: Moment,
    /// `None` where code was unloaded.
    content: Option<Content>,
    /// What lay here before, in order.
    hidden: Box<[Segment]>,
}

/// Where a space's maps came from. A fork copies nothing: the child looks into its parent as it
/// was then.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub space: SpaceId,
    pub at: Moment,
    pub by_exec: bool,
}

pub(super) struct Space {
    pub origin: Option<Origin>,
    pub program: ProgramText,
    /// The time of the fork or `exec` that made it, or 0 if the recording lacks that.
    pub started: u64,
    first_epoch: Epoch,
    later_epochs: History<Epoch>,
    layers: Vec<Layer>,
    /// What shows after the last map, by start.
    visible: BTreeMap<u64, Segment>,
}

pub(crate) enum Located<'a> {
    In(&'a Arc<Object>, Position),
    /// See [`Content::is_copy`].
    InCopy(&'a Arc<Object>, Position),
    Unloaded,
    Nowhere,
}

impl<'a> Located<'a> {
    pub fn mapped(self) -> Option<(&'a Arc<Object>, Position)> {
        match self {
            Located::In(object, position) | Located::InCopy(object, position) => {
                Some((object, position))
            }
            Located::Unloaded | Located::Nowhere => None,
        }
    }
}

impl Space {
    pub fn new(origin: Option<Origin>, epoch: Epoch) -> Space {
        Space {
            origin,
            program: ProgramText::default(),
            started: 0,
            first_epoch: epoch,
            later_epochs: History::default(),
            layers: Vec::new(),
            visible: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// What was ever mapped here; not what a fork inherited.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        let contents = self.layers.iter().flat_map(|layer| &layer.content);
        contents.map(|content| &content.object)
    }

    #[inline]
    pub fn epoch_at(&self, moment: Moment) -> Epoch {
        self.later_epochs.at(moment).unwrap_or(self.first_epoch)
    }

    /// `since` is later than that of every earlier call.
    pub fn cover(
        &mut self,
        Range { start, end }: Range<u64>,
        content: Option<Content>,
        since: Moment,
        epoch: Epoch,
    ) {
        if start >= end {
            return;
        }
        let mut hidden: Box<[Segment]> = self
            .visible
            .range(..end)
            .rev()
            .map(|(_, old)| *old)
            .take_while(|old| old.end > start)
            .collect();
        hidden.reverse();

        for old in &hidden {
            self.visible.remove(&old.start);
            if old.start < start {
                self.show(Segment { end: start, ..*old });
            }
            if old.end > end {
                self.show(Segment { start: end, ..*old });
            }
        }
        let layer = self.layers.len() as u32;
        self.show(Segment { start, end, layer });
        self.layers.push(Layer {
            since,
            content,
            hidden,
        });
        self.later_epochs.push(since, epoch);
    }

    /// The last addresses of the ranges that end at or below `address` now, downward.
    pub fn last_bytes_below(&self, address: u64) -> impl Iterator<Item = u64> {
        let segments = self.visible.range(..address).rev();
        segments
            .map(|(_, segment)| segment.end - 1)
            .filter(move |&last| last < address)
    }

    fn show(&mut self, segment: Segment) {
        self.visible.insert(segment.start, segment);
    }

    /// Starts at what shows now, and digs down to the layer that showed at `moment`.
    pub fn find(&self, RuntimeAddress(address): RuntimeAddress, moment: Moment) -> Located<'_> {
        let top = self.visible.range(..=address).next_back();
        let mut candidate = top.map(|(_, segment)| segment);
        while let Some(segment) = candidate
            && address < segment.end
        {
            let layer = &self.layers[segment.layer as usize];
            if layer.since <= moment {
                let Some(content) = &layer.content else {
                    return Located::Unloaded;
                };
                let position = Position(address.wrapping_sub(content.bias));
                if content.is_copy {
                    return Located::InCopy(&content.object, position);
                }
                return Located::In(&content.object, position);
            }
            let below = layer.hidden.partition_point(|old| old.start <= address);
            candidate = layer.hidden[..below].last();
        }
        Located::Nowhere
    }
}
