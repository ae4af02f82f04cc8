//! The opening of a wall-clock report: how each group of threads' time splits between the states.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use perfdata::wall::{Reason, Role, State};
use profile::wall::Rest;
use profile::{Resolver, Selection, Session, Visit, Visitor};

use crate::number::percent;

/// The rest are added up in one row.
const MOST_GROUPS: usize = 20;

/// The time of one thread, or of a group.
#[derive(Clone, Default)]
struct Times {
    by_state: [u64; State::ALL.len()],
    /// Of the time in which it was blocked.
    by_reason: BTreeMap<Reason, u64>,
    rest: Rest,
}

impl Times {
    fn total(&self) -> u64 {
        self.by_state.into_iter().fold(0, u64::saturating_add)
    }

    fn merge(&mut self, other: &Times) {
        for (own, time) in self.by_state.iter_mut().zip(other.by_state) {
            *own = own.saturating_add(time);
        }
        for (&reason, &time) in &other.by_reason {
            let own = self.by_reason.entry(reason).or_default();
            *own = own.saturating_add(time);
        }
        self.rest.merge(other.rest);
    }
}

/// Threads whose names differ only in a number, and that are all idle or all busy.
#[derive(Default)]
struct Group {
    name: String,
    is_idle: bool,
    threads: usize,
    times: Times,
}

/// A visitor that adds up each thread's states, beside whatever else reads the recording.
pub struct Split<'a> {
    selection: &'a Selection,
    by_thread: HashMap<i32, Times>,
}

impl Visitor for Split<'_> {
    #[inline]
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        let Some(activity) = resolver.activity(sample) else {
            return;
        };
        let attr = &resolver.session.header.events[visit.event].attr;
        if Role::of(attr) != Some(Role::WallClock)
            || !self.selection.admits_sample(sample, resolver)
        {
            return;
        }

        let times = self.by_thread.entry(sample.tid).or_default();
        let in_state = &mut times.by_state[activity.state as usize];
        *in_state = in_state.saturating_add(sample.period);
        if activity.state.is_blocked() {
            let for_reason = times.by_reason.entry(activity.reason).or_default();
            *for_reason = for_reason.saturating_add(sample.period);
        }
        times.rest.add(&activity, sample.period);
    }
}

impl<'a> Split<'a> {
    pub fn new(selection: &'a Selection) -> Split<'a> {
        Split {
            selection,
            by_thread: HashMap::new(),
        }
    }

    pub fn merge(&mut self, other: &Split) {
        for (&tid, times) in &other.by_thread {
            self.by_thread.entry(tid).or_default().merge(times);
        }
    }

    /// A table with its heading. Empty for a recording that is no wall-clock profile.
    pub fn lines(&self, session: &Session) -> Vec<String> {
        let groups = self.groups(session);
        if groups.is_empty() {
            return Vec::new();
        }
        let mut states = State::ALL.to_vec();
        let unknown = State::Unknown as usize;
        if groups.iter().all(|it| it.times.by_state[unknown] == 0) {
            states.pop();
        }
        let names = groups.iter().map(|group| group.name.chars().count());
        let name_width = names.max().unwrap_or(0).max("Group".len());

        let mut heading = format!("{:name_width$}  Threads    Seconds", "Group");
        for state in &states {
            let (first, rest) = state.name().split_at(1);
            heading += &format!("  {}{rest}", first.to_uppercase());
        }
        let mut lines = vec![heading + "  Longest wait"];
        for group in &groups {
            lines.push(group.line(session, &states, name_width));
        }
        lines
    }

    /// The threads that only waited for work. Empty if all did, since nothing would remain.
    pub fn idle_threads(&self) -> BTreeSet<i32> {
        let idle = self.by_thread.iter().filter(|(_, it)| it.rest.is_idle());
        let tids: BTreeSet<i32> = idle.map(|(tid, _)| *tid).collect();
        if tids.len() == self.by_thread.len() {
            return BTreeSet::new();
        }
        tids
    }

    /// The busy ones first, and the longest first among those.
    fn groups(&self, session: &Session) -> Vec<Group> {
        let timeline = session.timeline();
        let mut by_name = BTreeMap::<(String, bool), Group>::new();
        for (&tid, times) in &self.by_thread {
            let name = timeline.comm_name(timeline.last_comm(tid));
            let pattern = without_numbers(&name);
            let is_idle = times.rest.is_idle();
            let group = by_name.entry((pattern.clone(), is_idle)).or_default();
            if group.threads == 0 {
                group.name = name.into_owned();
            } else if group.name != name {
                group.name = pattern;
            }
            group.is_idle = is_idle;
            group.threads += 1;
            group.times.merge(times);
        }

        let mut groups: Vec<Group> = by_name.into_values().collect();
        groups.sort_by_key(|group| (group.is_idle, Reverse(group.times.total())));
        let mut others = [false, true].map(|is_idle| Group {
            name: "[others]".into(),
            is_idle,
            ..Group::default()
        });
        for group in groups.split_off(groups.len().min(MOST_GROUPS)) {
            let sum = &mut others[usize::from(group.is_idle)];
            sum.threads += group.threads;
            sum.times.merge(&group.times);
        }
        groups.extend(others.into_iter().filter(|sum| sum.threads > 0));
        for group in groups.iter_mut().filter(|group| group.is_idle) {
            group.name += " (idle)";
        }
        groups
    }
}

impl Group {
    fn line(&self, session: &Session, states: &[State], name_width: usize) -> String {
        let total = self.times.total();
        let seconds = total as f64 / 1e9;
        let mut line = format!(
            "{:name_width$}  {:7}  {seconds:9.3}",
            self.name, self.threads
        );
        for &state in states {
            let share = percent(self.times.by_state[state as usize], total);
            let width = state.name().len() - 1;
            line += &format!("  {share:width$.1}%");
        }

        let longest = self.times.by_reason.iter().max_by_key(|(_, time)| **time);
        if let Some((reason, &time)) = longest {
            let mut reason = reason.text(session.header.features.arch());
            if reason.is_empty() {
                reason = "other".into();
            }
            line += &format!("  {:5.1}% {reason}", percent(time, total));
        }
        line.trim_end().into()
    }
}

/// `pool-3-thread-12` becomes `pool-*-thread-*`.
fn without_numbers(name: &str) -> String {
    let mut pattern = String::new();
    for character in name.chars() {
        if !character.is_ascii_digit() {
            pattern.push(character);
        } else if !pattern.ends_with('*') {
            pattern.push('*');
        }
    }
    pattern
}
