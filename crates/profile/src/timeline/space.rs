//! One address space through time: its own maps, and where the rest came from.

use std::sync::Arc;

use base::RuntimeAddress;
use hashbrown::HashMap;
use symbols::{Object, Position};

use super::history::Moment;
use super::layers::{Content, Layers, without_lowest_bit};
use super::pieces::{Piece, edges_below, first_within, overlay};
use super::program::ProgramText;

/// It is also the space's first epoch.
pub(super) type SpaceId = u32;

/// Each so many generations of forks, a space copies what it has from its nearer ancestors.
const GENERATIONS_WALKED: usize = 8;

/// Where a space's maps came from. A fork copies nothing: the child looks into its parent as it
/// was then.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub space: SpaceId,
    pub at: Moment,
    pub by_exec: bool,
}

#[derive(Default)]
pub(super) struct Space {
    pub layers: Layers,
    /// What the ancestors between it and its origin had; see [`shorten_ancestry`].
    inherited: Box<[Piece<Content>]>,
    pub origin: Option<Origin>,
    /// How many forks lie between it and an `exec`, not counting those of spaces without maps.
    pub generation: u32,
    pub program: ProgramText,
    /// The time of the fork or `exec` that made it, or 0 if the recording lacks that.
    pub started: u64,
    /// No earlier space has one of its objects, so views may ask about it after the pass.
    pub is_first_with_an_object: bool,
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
    /// Addresses up to `address` at which a map may end. Those of the nearest `count` maps are
    /// among them.
    pub fn edges_below(&self, address: RuntimeAddress, moment: Moment, count: usize) -> Vec<u64> {
        let mut edges = self.layers.edges_below(address.0, moment, count);
        edges.extend(edges_below(&self.inherited, address.0, count));
        edges.retain(|&edge| edge <= address.0);
        edges
    }

    /// Does not look into the origin.
    pub fn find(&self, RuntimeAddress(address): RuntimeAddress, moment: Moment) -> Located<'_> {
        let content = self.layers.find(address, moment).or_else(|| {
            let range = address..address.checked_add(1)?;
            Some(&first_within(&self.inherited, &range)?.value)
        });
        let Some(content) = content else {
            return Located::Nowhere;
        };
        let position = Position(address.wrapping_sub(content.bias));
        match &content.object {
            Some(object) if content.is_copy => Located::InCopy(object, position),
            Some(object) => Located::In(object, position),
            None => Located::Unloaded,
        }
    }
}

/// Called before a space forks, so that a search never walks a long chain of forks. The space
/// takes over the maps of some ancestors, and its origin skips those. The skips are those of a
/// Fenwick tree, so a search and the copies of one map both stay logarithmic.
pub(super) fn shorten_ancestry(spaces: &mut HashMap<SpaceId, Space>, id: SpaceId) {
    let space = &spaces[&id];
    let generation = space.generation as usize;
    if !generation.is_multiple_of(GENERATIONS_WALKED) {
        return;
    }

    let target = without_lowest_bit(generation);
    let mut origin = space.origin;
    let mut inherited: Option<Vec<_>> = None;
    while let Some(Origin { space, at, .. }) = origin.filter(|origin| !origin.by_exec)
        && let Some(ancestor) = spaces.get(&space)
        && ancestor.generation as usize > target
    {
        let shown = overlay(&ancestor.layers.shown_at(at), &ancestor.inherited);
        inherited = Some(overlay(&inherited.unwrap_or_default(), &shown));
        origin = ancestor.origin;
    }

    if let Some(inherited) = inherited
        && let Some(space) = spaces.get_mut(&id)
    {
        space.inherited = inherited.into();
        space.origin = origin;
    }
}
