//! One address space through time. A new map hides what it covers but keeps it, so any moment can be asked about.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::RuntimeAddress;
use symbols::{Object, Position};

use super::{Epoch, Moment, SpaceId, latest};

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    end: u64,
    layer: u32,
}

struct Layer {
    since: Moment,
    /// The object and its bias; `None` where code was unloaded.
    content: Option<(Arc<Object>, u64)>,
    /// What lay here before, in order.
    hidden: Box<[Segment]>,
}

/// Where a space's maps came from. A fork copies nothing: the child looks into its parent as it was then.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub space: SpaceId,
    pub at: Moment,
    pub by_exec: bool,
}

pub(super) struct Space {
    pub origin: Option<Origin>,
    first_epoch: Epoch,
    changes: Vec<(Moment, Epoch)>,
    layers: Vec<Layer>,
    visible: BTreeMap<u64, Segment>,
}

pub(crate) enum Located<'a> {
    In(&'a Arc<Object>, Position),
    Unloaded,
    Nowhere,
}

impl Space {
    pub fn new(origin: Option<Origin>, epoch: Epoch) -> Space {
        Space {
            origin,
            first_epoch: epoch,
            changes: Vec::new(),
            layers: Vec::new(),
            visible: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// What was ever mapped here; not what a fork inherited.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.layers
            .iter()
            .filter_map(|layer| Some(&layer.content.as_ref()?.0))
    }

    #[inline]
    pub fn epoch_at(&self, moment: Moment) -> Epoch {
        latest(&self.changes, moment)
            .copied()
            .unwrap_or(self.first_epoch)
    }

    /// `since` is later than that of every earlier call.
    pub fn cover(
        &mut self,
        start: u64,
        end: u64,
        content: Option<(Arc<Object>, u64)>,
        since: Moment,
        epoch: Epoch,
    ) {
        if start >= end {
            return;
        }
        let overlapping = self
            .visible
            .range(..end)
            .rev()
            .map(|(_, old)| *old)
            .take_while(|old| old.end > start);
        let mut hidden: Box<[Segment]> = overlapping.collect();
        hidden.reverse();
        for old in &hidden {
            self.visible.remove(&old.start);
            if old.start < start {
                self.visible
                    .insert(old.start, Segment { end: start, ..*old });
            }
            if old.end > end {
                self.visible.insert(end, Segment { start: end, ..*old });
            }
        }
        self.visible.insert(
            start,
            Segment {
                start,
                end,
                layer: self.layers.len() as u32,
            },
        );
        self.layers.push(Layer {
            since,
            content,
            hidden,
        });
        self.changes.push((since, epoch));
    }

    pub fn find(&self, RuntimeAddress(address): RuntimeAddress, moment: Moment) -> Located<'_> {
        let mut candidate = self
            .visible
            .range(..=address)
            .next_back()
            .map(|(_, segment)| segment);
        while let Some(segment) = candidate.filter(|segment| address < segment.end) {
            let layer = &self.layers[segment.layer as usize];
            if layer.since <= moment {
                return match &layer.content {
                    Some((object, bias)) => {
                        Located::In(object, Position(address.wrapping_sub(*bias)))
                    }
                    None => Located::Unloaded,
                };
            }
            candidate =
                layer.hidden[..layer.hidden.partition_point(|old| old.start <= address)].last();
        }
        Located::Nowhere
    }
}
