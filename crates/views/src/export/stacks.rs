//! The distinct stacks of one or more recordings, with their weights.

use base::Diagnostic;
use hashbrown::HashMap;
use profile::{Profile, Request, Selection, Session, Stack, Summary, Weight};

use super::names::{Kind, Named, Namer, Names};
use super::{EventLabel, Measure, Options, host_of};
use crate::flame_tree::{CallTree, ROOT, SortedTree, are_too_many_threads};
use crate::frame_text::wait_label;
use crate::numbered::{Numbered, ranked};
use crate::wall::waker_text;

/// Whose samples a stack counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Track {
    /// An index into [`Stacks::events`].
    pub event: usize,
    pub host: String,
    /// Both 0 where threads are not told apart.
    pub pid: i32,
    pub tid: i32,
    /// See [`Waits::InTracks`]. Empty where there is nothing to say.
    pub state: &'static str,
    pub reason: String,
    pub waker: String,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub track: u32,
    pub node: u32,
    pub weight: Weight,
}

/// How the stacks of a wall-clock profile tell their states apart.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Waits {
    #[default]
    NotAtAll,
    /// A stack that waits ends in a frame that says why, and one that says who ended that.
    InFrames,
    InTracks,
}

/// Each stack starts with its thread's name.
#[derive(Default)]
pub struct Stacks {
    pub waits: Waits,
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
        query.detail.lines = self.names.keeps_lines;
        let (profile, summary) = Profile::collect(session, &query, request.clone())?;

        let events = options.number_events(session, &mut self.events);
        let host = host_of(session);
        let mut tracks = Vec::new();
        let arch = session.header.features.arch();
        for context in profile.contexts() {
            let activity = if self.waits == Waits::InTracks {
                context.activity
            } else {
                None
            };
            let waker = activity.and_then(|activity| activity.waker);
            let waker = waker.map(|waker| waker_text(waker, &session.timeline()).into_owned());
            tracks.push(match events[context.event] {
                Some(event) if !context.hidden => Some(self.tracks.number(Track {
                    event,
                    host: host.clone(),
                    pid: context.pid,
                    tid: context.tid,
                    state: activity.map_or("", |it| it.state.name()),
                    reason: activity.unwrap_or_default().reason.text(arch),
                    waker: waker.unwrap_or_default(),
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
        let arch = session.header.features.arch();
        let mut waits = vec![Vec::new(); profile.contexts().len()];
        for (wait, context) in waits.iter_mut().zip(profile.contexts()) {
            if self.waits == Waits::InFrames
                && let Some(activity) = context.activity
                && let Some(label) = wait_label(&activity, arch)
            {
                let kind = Kind::Wait(activity.state);
                wait.push(self.names.pseudo(&label, kind));
                if let Some(waker) = activity.waker {
                    let timeline = session.timeline();
                    let waker = waker_text(waker, &timeline);
                    let label = format!("[woken by {}]", waker.trim_matches(['[', ']']));
                    wait.push(self.names.pseudo(&label, kind));
                }
            }
        }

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
            let labels = functions.iter().rev().chain(&waits[stack.context]);
            let node = self.tree.insert(labels.copied());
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

    /// Takes the threads' names off the stacks, and says whether it did. Unless `wanted` says,
    /// that depends on how many names there are.
    pub fn merge_threads(&mut self, wanted: Option<bool>) -> bool {
        if !wanted.unwrap_or_else(|| self.has_too_many_threads()) {
            return false;
        }
        let old = std::mem::take(&mut self.tree).into_nodes();
        let mut moved = vec![ROOT; old.len()];
        for (index, node) in old.iter().enumerate().skip(1) {
            if self.names.get(node.label).kind != Kind::Thread {
                moved[index] = self.tree.child(moved[node.parent as usize], node.label);
            }
        }
        for entry in &mut self.entries {
            entry.node = moved[entry.node as usize];
        }
        true
    }

    fn has_too_many_threads(&self) -> bool {
        let nodes = self.tree.nodes();
        let mut roots = Vec::with_capacity(nodes.len());
        for node in nodes {
            roots.push(match node.parent {
                ROOT => node.label,
                parent => roots[parent as usize],
            });
        }
        let mut by_name = HashMap::<u32, Weight>::new();
        for entry in &self.entries {
            *by_name.entry(roots[entry.node as usize]).or_default() += entry.weight;
        }
        let has_threads = by_name
            .keys()
            .all(|&root| self.names.get(root).kind == Kind::Thread);
        has_threads && are_too_many_threads(by_name.into_values())
    }

    /// For the formats that count samples, as long as those are all of one size.
    pub fn usual_count(&self) -> Measure {
        let mut sampled = self.sampled_events().into_iter();
        if sampled.any(|event| self.events[event].has_spans) {
            Measure::Period
        } else {
            Measure::Samples
        }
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
