//! The distinct stacks of one or more recordings, with their weights.

use base::Diagnostic;
use profile::{Profile, Request, Selection, Session, Stack, Summary, Weight};

use super::names::{Named, Namer, Names};
use super::{EventLabel, Options, host_of, index_in};
use crate::flame_tree::{CallTree, SortedTree};
use crate::numbered::{Numbered, ranked};

/// Whose samples a stack counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Track {
    /// An index into [`Stacks::events`].
    pub event: usize,
    pub host: String,
    /// Both 0 where threads are not told apart.
    pub pid: i32,
    pub tid: i32,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub track: u32,
    pub node: u32,
    pub weight: Weight,
}

/// Each stack starts with its thread's name.
#[derive(Default)]
pub struct Stacks {
    pub names: Names,
    pub events: Vec<EventLabel>,
    pub tracks: Numbered<Track>,
    pub tree: CallTree,
    pub entries: Vec<Entry>,
}

/// Stacks in an order that depends only on what they say.
pub struct Sorted<K> {
    /// What the tree's labels stand for.
    pub labels: Vec<K>,
    pub tracks: Vec<Track>,
    pub tree: SortedTree,
    /// By track, then by node, and each pair once.
    pub entries: Vec<Entry>,
}

impl Stacks {
    pub fn read(
        &mut self,
        session: &Session,
        request: &Request,
        options: &Options,
        by_thread: bool,
    ) -> Result<Summary, profile::Error> {
        let mut query = options.query();
        // The formats that have a place for the thread need one.
        query.dimensions.comm = by_thread || !session.is_folded;
        query.dimensions.pid = by_thread;
        query.dimensions.tid = by_thread;
        let (profile, summary) = Profile::collect(session, &query, request.clone())?;

        let mut events = Vec::new();
        for label in options.events_of(session) {
            events.push(label.map(|label| index_in(&mut self.events, label)));
        }
        let host = host_of(session);
        let mut tracks = Vec::new();
        for context in profile.contexts() {
            tracks.push(match events[context.event] {
                Some(event) if !context.hidden => Some(self.tracks.number(Track {
                    event,
                    host: host.clone(),
                    pid: context.pid,
                    tid: context.tid,
                })),
                _ => None,
            });
        }
        self.add(session, &profile, &options.selection, |stack| {
            tracks[stack.context]
        });
        Ok(summary)
    }

    /// Adds the stacks that the selection takes and that have a track. The profile has to tell
    /// comms apart.
    pub fn add(
        &mut self,
        session: &Session,
        profile: &Profile,
        selection: &Selection,
        track_of: impl Fn(&Stack) -> Option<u32>,
    ) {
        let mut namer = Namer::new(session, selection);
        let mut functions = Vec::new();
        for stack in profile.stacks() {
            let Some(track) = track_of(&stack) else {
                continue;
            };
            if !namer.selects(&mut self.names, stack.leaf) {
                continue;
            }
            namer.stack(&mut self.names, stack.leaf, stack.chain(), &mut functions);
            if let Some(comm) = profile.contexts()[stack.context].comm {
                functions.push(namer.thread(&mut self.names, comm));
            }
            let node = self.tree.insert(functions.iter().rev().copied());
            self.entries.push(Entry {
                track,
                node,
                weight: stack.weight,
            });
        }
    }

    /// For formats that cannot tell events apart: keeps the first event that has samples, unless
    /// several were asked for.
    pub fn keep_one_event(&mut self, options: &Options) -> Option<Diagnostic> {
        let sampled = self.sampled_events();
        if sampled.len() < 2 || !options.events.is_empty() {
            return None;
        }
        let (&kept, others) = sampled.split_first()?;
        self.entries
            .retain(|entry| self.tracks[entry.track as usize].event == kept);
        let others: Vec<&str> = others
            .iter()
            .map(|&event| &*self.events[event].name)
            .collect();
        let message = format!(
            "exported {} and left out {}",
            self.events[kept].name,
            others.join(", ")
        );
        Some(
            Diagnostic::note(message)
                .with_remedy("choose with --event, which adds up when it is repeated"),
        )
    }

    /// In order.
    pub fn sampled_events(&self) -> Vec<usize> {
        let mut sampled = vec![false; self.events.len()];
        for entry in &self.entries {
            sampled[self.tracks[entry.track as usize].event] = true;
        }
        (0..sampled.len()).filter(|&event| sampled[event]).collect()
    }

    /// Functions with the same key become one. The stacks are used up, and the names stay.
    pub fn sorted<'a, K: Ord>(&'a mut self, key: impl FnMut(Named<'a>) -> K) -> Sorted<K> {
        let nodes = std::mem::take(&mut self.tree).into_nodes();
        let mut entries = std::mem::take(&mut self.entries);
        self.names.tell_all_apart();
        let (labels, label_ranks) = ranked(self.names.iter().map(key));
        let (tracks, track_ranks) = ranked(self.tracks.iter().cloned());
        let (tree, moved) = SortedTree::new(&nodes, |function| label_ranks[function as usize]);
        for entry in &mut entries {
            entry.track = track_ranks[entry.track as usize];
            entry.node = moved[entry.node as usize];
        }
        entries.sort_unstable_by_key(|entry| (entry.track, entry.node));
        entries.dedup_by(|next, kept| {
            let same = (next.track, next.node) == (kept.track, kept.node);
            if same {
                kept.weight += next.weight;
            }
            same
        });
        Sorted {
            labels,
            tracks,
            tree,
            entries,
        }
    }
}

impl<K> Sorted<K> {
    /// By node: the weight of the stacks that end there, on the tracks that are `wanted`.
    pub fn own_weights(&self, wanted: impl Fn(&Track) -> bool) -> Vec<Weight> {
        let mut weights = vec![Weight::default(); self.tree.nodes.len()];
        for entry in &self.entries {
            if wanted(&self.tracks[entry.track as usize]) {
                weights[entry.node as usize] += entry.weight;
            }
        }
        weights
    }
}
