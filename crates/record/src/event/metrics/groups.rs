//! Puts the inputs of metrics into groups, and gives each event the tag by which it is found again.

use std::convert::Infallible;

use counts::{Derived, Operand};
use hashbrown::HashMap;
use pmu::counters::Demand;
use pmu::formula::Formula;

use super::bind::{Bound, Input, counters_of};
use super::request::MetricRequest;
use crate::event::{Catalog, Event, Grouping};

pub(super) fn arrange(
    catalog: &Catalog,
    inputs: &[Input],
    bound: Vec<Bound>,
    request: &MetricRequest,
) -> (Vec<Event>, Vec<Derived>) {
    let mut layout = Layout {
        inputs,
        events: Vec::new(),
        tags: vec![HashMap::new(); bound.len()],
        next_tag: 0,
    };
    if request.groups {
        for table in 0..catalog.core_tables().len() {
            layout.add_groups(catalog, table, &bound, request.merges);
        }
    }
    layout.add_the_rest(&bound);

    let events = catalog.add_leaders(layout.events);
    let mut derived = Vec::new();
    for (one, tags) in bound.into_iter().zip(&layout.tags) {
        let Ok(formula) = one.formula.bind(&mut |&operand| {
            Ok::<_, Infallible>(Formula::Leaf(match operand {
                Operand::Count(input) => Operand::Count(tags[&input]),
                Operand::Counters(input) => Operand::Counters(tags[&input]),
                Operand::Seconds => Operand::Seconds,
            }))
        });
        let mut in_order = events.iter().filter_map(|event| event.tag);
        let anchor = in_order.find(|tag| tags.values().any(|own| own == tag));
        derived.push(Derived {
            definition: one.metric.clone(),
            core_type: core_type(catalog, inputs, &one),
            formula,
            anchor: anchor.expect("a metric has an input"),
        });
    }
    (events, derived)
}

/// `None` unless the CPU is a hybrid, and the metric uses one of its types of core.
fn core_type(catalog: &Catalog, inputs: &[Input], metric: &Bound) -> Option<String> {
    let tables = catalog.core_tables();
    let mut used = metric
        .inputs
        .iter()
        .filter_map(|&input| inputs[input].table());
    let first = used.next()?;
    let is_hybrid = tables.len() > 1;
    if !is_hybrid || used.any(|table| table != first) {
        return None;
    }
    Some(tables[first].core.pmu.clone())
}

impl Input {
    fn table(&self) -> Option<usize> {
        Some(self.core.as_ref()?.table)
    }

    fn demand(&self) -> Demand {
        match &self.core {
            Some(core) => core.demand.clone(),
            None => Demand::default(),
        }
    }
}

struct Layout<'a> {
    inputs: &'a [Input],
    events: Vec<Event>,
    /// For each metric, the tag of each of its inputs.
    tags: Vec<HashMap<usize, usize>>,
    next_tag: usize,
}

impl Layout<'_> {
    fn add_groups(&mut self, catalog: &Catalog, table: usize, bound: &[Bound], merges: bool) {
        let demands: Vec<Demand> = self.inputs.iter().map(Input::demand).collect();
        let mut needs = Vec::new();
        for one in bound {
            let mut own = one.inputs.clone();
            own.retain(|&input| self.inputs[input].table() == Some(table));
            needs.push(own);
        }
        let grouped = counters_of(&catalog.core_tables()[table]).group(&demands, &needs, merges);

        let mut tags = HashMap::new();
        for (group, mut members) in grouped.groups.into_iter().enumerate() {
            // Should the kernel refuse a member, these still have `slots` as their leader.
            members.sort_by_key(|&input| !demands[input].is_empty());
            for (position, &input) in members.iter().enumerate() {
                let grouping = match position {
                    0 if members.len() == 1 => Grouping::Alone,
                    0 => Grouping::Leader(String::new()),
                    _ => Grouping::Member,
                };
                tags.insert((group, input), self.add_input(input, grouping));
            }
        }
        for (metric, homes) in grouped.homes.iter().enumerate() {
            for (&input, &group) in needs[metric].iter().zip(homes) {
                self.tags[metric].insert(input, tags[&(group, input)]);
            }
        }
    }

    /// Each is counted once, in no group.
    fn add_the_rest(&mut self, bound: &[Bound]) {
        let mut tags = HashMap::new();
        for (metric, one) in bound.iter().enumerate() {
            for &input in &one.inputs {
                if !self.tags[metric].contains_key(&input) {
                    let tag = *tags
                        .entry(input)
                        .or_insert_with(|| self.add_input(input, Grouping::Alone));
                    self.tags[metric].insert(input, tag);
                }
            }
        }
    }

    fn add_input(&mut self, input: usize, grouping: Grouping) -> usize {
        let tag = self.next_tag;
        self.next_tag += 1;
        for event in &self.inputs[input].events {
            let mut event = event.clone();
            event.tag = Some(tag);
            event.grouping = grouping.clone();
            // A virtual machine may have fewer counters than its processor.
            event.settings.weak_group = true;
            self.events.push(event);
        }
        tag
    }
}
