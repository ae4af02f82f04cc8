//! Events that Intel's cores count only in a group with a certain leader.

use perfdata::{AttrFlags, EventAttr};

use super::{Catalog, Event, Grouping, Settings};

/// The bits of `config` with the event and its mask.
const CODE: u64 = 0xffff;

struct Rule {
    /// Only a PMU that has this event has the rule.
    leader: &'static str,
    leader_code: u64,
    needs_it: fn(code: u64) -> bool,
}

const RULES: [Rule; 2] = [
    // From Ice Lake, the `topdown-*` events are fractions of `slots`.
    Rule {
        leader: "slots",
        leader_code: 0x0400,
        needs_it: |code| code & 0xf8ff == 0x8000,
    },
    // Golden Cove gives a load's latency and source only beside this event.
    Rule {
        leader: "mem-loads-aux",
        leader_code: 0x8203,
        needs_it: |code| code == 0x01cd,
    },
];

impl Catalog {
    /// Puts `slots` before the `topdown-*` events, and `mem-loads-aux` before `mem-loads`. A leader
    /// that is among `events` is moved there, and a missing one is added.
    pub fn add_leaders(&self, events: Vec<Event>) -> Vec<Event> {
        let mut groups: Vec<Vec<Event>> = Vec::new();
        for event in events {
            match groups.last_mut() {
                Some(group) if event.grouping == Grouping::Member => group.push(event),
                _ => groups.push(vec![event]),
            }
        }
        for pmu in &self.pmus {
            for rule in &RULES {
                if pmu.is_core()
                    && pmu.alias(rule.leader).is_some()
                    && let Ok(mut leader) = self.parse(&format!("{}/{}/", pmu.name, rule.leader))
                {
                    let mut leader = leader.remove(0);
                    if pmu.core_cpus.is_none() {
                        leader.name = rule.leader.into();
                    }
                    rule.gather_loose_events(&mut groups, &leader);
                    for group in &mut groups {
                        rule.lead(group, &leader);
                    }
                }
            }
        }
        groups.concat()
    }
}

impl Rule {
    fn is_leader(&self, event: &Event, leader: &Event) -> bool {
        event.attr.kind == leader.attr.kind && event.attr.config & CODE == self.leader_code
    }

    fn is_follower(&self, event: &Event, leader: &Event) -> bool {
        event.attr.kind == leader.attr.kind && (self.needs_it)(event.attr.config & CODE)
    }

    /// Makes one group of the leader and the followers that are in none, where they count alike.
    fn gather_loose_events(&self, groups: &mut Vec<Vec<Event>>, leader: &Event) {
        let is_loose_follower =
            |group: &[Event]| matches!(group, [only] if self.is_follower(only, leader));
        let mut index = 0;
        while index < groups.len() {
            if !is_loose_follower(&groups[index]) {
                index += 1;
                continue;
            }
            let first = groups[index][0].clone();
            let joins = |group: &Vec<Event>| {
                matches!(&group[..], [only] if counts_alike(only, &first)
                    && (self.is_leader(only, leader) || self.is_follower(only, leader)))
            };
            index = groups.iter().position(joins).unwrap_or(index);
            let gathered = groups
                .extract_if(.., |group| joins(group))
                .flatten()
                .collect();
            groups.insert(index, gathered);
            index += 1;
        }
    }

    fn lead(&self, group: &mut Vec<Event>, leader: &Event) {
        let Some(follower) = group.iter().find(|event| self.is_follower(event, leader)) else {
            return;
        };
        let name = match &group[0].grouping {
            Grouping::Leader(name) => name.clone(),
            _ => String::new(),
        };
        let mut first = match group.iter().position(|event| self.is_leader(event, leader)) {
            Some(index) => group.remove(index),
            None => in_the_manner_of(leader, follower),
        };
        first.grouping = Grouping::Leader(name);
        for member in group.iter_mut() {
            member.grouping = Grouping::Member;
            first.attr.flags |= member.attr.flags & LEADERS_ONLY;
            member.attr.flags -= LEADERS_ONLY;
        }
        group.insert(0, first);
    }
}

const LEADERS_ONLY: AttrFlags = AttrFlags::PINNED.union(AttrFlags::EXCLUSIVE);

fn counts_alike(a: &Event, b: &Event) -> bool {
    let levels = AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL;
    a.cgroup == b.cgroup && a.attr.flags & levels == b.attr.flags & levels
}

/// The leader decides what the whole group counts, so it takes the follower's modifiers.
fn in_the_manner_of(leader: &Event, follower: &Event) -> Event {
    let mut event = Event {
        attr: EventAttr {
            flags: follower.attr.flags,
            ..leader.attr.clone()
        },
        settings: Settings {
            exact_levels: follower.settings.exact_levels,
            exact_sides: follower.settings.exact_sides,
            inherit: follower.settings.inherit,
            ..Settings::default()
        },
        cgroup: follower.cgroup.clone(),
        ..leader.clone()
    };
    let flags = follower.attr.flags;
    match (
        flags.contains(AttrFlags::EXCLUDE_USER),
        flags.contains(AttrFlags::EXCLUDE_KERNEL),
    ) {
        (false, true) => event.mark("u"),
        (true, false) => event.mark("k"),
        _ => {}
    }
    event
}
