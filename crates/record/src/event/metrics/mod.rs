//! From the names of metrics to the events that are counted for them.

mod bind;
mod groups;
mod literals;
mod request;

use base::Diagnostic;
use base::text::counted;
use counts::Derived;

use self::bind::{Binder, Bound};
pub use self::request::MetricRequest;
use super::{Catalog, Event};
use crate::error::suggestion;
use crate::{Error, Result};

#[derive(Default)]
pub struct MetricPlan {
    /// In groups that fit the counters, and with the tags that `derived` refers to.
    pub events: Vec<Event>,
    pub derived: Vec<Derived>,
    /// The plain figures that were asked for. Their events are not in `events`.
    pub figures: Vec<&'static counts::Metric>,
    /// Whether all of top-down's first level is in `derived`.
    pub has_top_down: bool,
    pub notes: Vec<Diagnostic>,
}

/// A metric of one type of core.
#[derive(Clone, Copy)]
struct Chosen<'a> {
    table: usize,
    metric: &'a pmu::Metric,
}

impl Catalog {
    pub fn plan_metrics(&self, request: &MetricRequest) -> Result<MetricPlan> {
        if request.names.is_empty() && request.top_down.is_none() {
            return Ok(MetricPlan::default());
        }
        let mut planner = Planner {
            catalog: self,
            binder: Binder::new(self, request),
            bound: Vec::new(),
            plan: MetricPlan::default(),
        };
        if let Some(levels) = request.top_down {
            planner.add_top_down(levels)?;
        }
        for name in &request.names {
            planner.add_named(name)?;
        }

        let Planner {
            binder,
            bound,
            mut plan,
            ..
        } = planner;
        plan.has_top_down = self.covers_first_level(&bound);
        plan.notes.extend(binder.notes.iter().cloned());
        (plan.events, plan.derived) = groups::arrange(self, &binder.inputs, bound, request);
        Ok(plan)
    }

    fn choose(&self, is_wanted: impl Fn(&pmu::Metric) -> bool) -> Vec<Chosen<'_>> {
        let mut chosen = Vec::new();
        for (table, own) in self.core_tables().iter().enumerate() {
            let wanted = own
                .loaded
                .table
                .metrics()
                .iter()
                .filter(|metric| is_wanted(metric));
            chosen.extend(wanted.map(|metric| Chosen { table, metric }));
        }
        chosen
    }

    fn covers_first_level(&self, bound: &[Bound]) -> bool {
        let first_level = self.choose(|metric| metric.top_down_level() == Some(1));
        let is_bound = |one: &Chosen| {
            bound
                .iter()
                .any(|known| std::ptr::eq(known.metric, one.metric))
        };
        !first_level.is_empty() && first_level.iter().all(is_bound)
    }

    fn unknown_metric(&self, name: &str) -> Error {
        let mut names: Vec<&str> = counts::Metric::all().map(|metric| metric.name).collect();
        for Chosen { metric, .. } in self.choose(|_| true) {
            names.push(&metric.name);
            names.extend(metric.groups.iter().map(String::as_str));
        }
        let mut advice = suggestion(name, names)
            .unwrap_or_else(|| "`ferf list metric` shows those of this machine.".into());
        if let Some(more) = self.vendor.how_to_get_more() {
            advice = format!("{advice} Otherwise: {more}");
        }
        Error::Usage(format!(
            "there is no metric or group `{name}`; {}",
            advice.trim_end_matches('.')
        ))
    }
}

struct Planner<'a> {
    catalog: &'a Catalog,
    binder: Binder<'a>,
    bound: Vec<Bound<'a>>,
    plan: MetricPlan,
}

impl<'a> Planner<'a> {
    fn add_named(&mut self, name: &str) -> Result<()> {
        let mut chosen = self
            .catalog
            .choose(|metric| metric.name.eq_ignore_ascii_case(name));
        if chosen.is_empty() {
            if let Some(figure) = counts::Metric::named(name) {
                self.plan.figures.push(figure);
                return Ok(());
            }
            chosen = self
                .catalog
                .choose(|metric| metric.is_in(name) || name == "all");
        }
        if chosen.is_empty() {
            return Err(self.catalog.unknown_metric(name));
        }
        self.add(&chosen)
    }

    fn add_top_down(&mut self, levels: u32) -> Result<()> {
        let tables = self.catalog.core_tables();
        let Some(first) = tables.first().filter(|table| table.pmu.is_some()) else {
            return Err(Error::Unsupported(
                "top-down needs hardware counters, and the kernel offers none here, as in many \
                 virtual machines"
                    .into(),
            ));
        };
        let all = self
            .catalog
            .choose(|metric| metric.top_down_level().is_some_and(|level| level <= levels));
        if all.is_empty() {
            let more = self.catalog.vendor.how_to_get_more();
            return Err(Error::Unsupported(format!(
                "ferf has no top-down metrics for this processor ({}); {}",
                first.core.id,
                more.unwrap_or_else(|| "its vendor's table has none either".into())
            )));
        }
        self.add(&in_tree_order(all))
    }

    /// One that cannot be counted is left out, unless that leaves none.
    fn add(&mut self, chosen: &[Chosen<'a>]) -> Result<()> {
        let mut refused = Vec::new();
        for &Chosen { table, metric } in chosen {
            match self.binder.bind(table, metric) {
                Ok(bound) if self.bound.iter().any(|known| known.is_same_as(&bound)) => {}
                Ok(bound) => self.bound.push(bound),
                Err(reason) => refused.push((self.label(table, metric), reason)),
            }
        }
        let Some((name, reason)) = refused.first() else {
            return Ok(());
        };
        if refused.len() == chosen.len() {
            return Err(Error::Usage(format!(
                "cannot use the metric {name}: {reason}"
            )));
        }
        let message = match refused.len() as u64 - 1 {
            0 => format!("the metric {name} is left out: {reason}"),
            others => format!(
                "{} and {name} are left out; for that one, {reason}",
                counted(others, "other metric")
            ),
        };
        self.plan.notes.push(Diagnostic::warning(message));
        Ok(())
    }

    fn label(&self, table: usize, metric: &pmu::Metric) -> String {
        match self.catalog.core_tables() {
            [_] => format!("`{}`", metric.name),
            tables => format!("`{}` of {}", metric.name, tables[table].core.pmu),
        }
    }
}

/// Each metric is followed by its parts.
fn in_tree_order(mut all: Vec<Chosen>) -> Vec<Chosen> {
    all.sort_by_key(|one| one.metric.top_down_level());
    let mut paths: Vec<(Chosen, Vec<usize>)> = Vec::new();
    for (index, &one) in all.iter().enumerate() {
        let parent = paths.iter().find(|(other, _)| {
            other.table == one.table && one.metric.parent.as_ref() == Some(&other.metric.name)
        });
        let mut path = parent.map_or(vec![one.table], |(_, path)| path.clone());
        path.push(index);
        paths.push((one, path));
    }
    paths.sort_by(|a, b| a.1.cmp(&b.1));
    paths.into_iter().map(|(one, _)| one).collect()
}
