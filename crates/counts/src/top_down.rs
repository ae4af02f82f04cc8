//! From top-down's figures to the one that is worth looking into.

use crate::{Derived, Table};

/// In percent. A class below it is usual, and not worth a search.
const NOTABLE: f64 = 15.0;

#[derive(Clone, Copy, Debug)]
pub struct Share<'a> {
    pub metric: &'a Derived,
    pub percent: f64,
}

#[derive(Clone, Debug)]
pub struct Bottleneck<'a> {
    pub core_type: Option<&'a str>,
    /// The class that loses most, then its largest part, and so on. Where no class loses much, it
    /// starts with the useful work, or is empty if that is not measured.
    pub path: Vec<Share<'a>>,
    pub is_stall: bool,
}

impl Bottleneck<'_> {
    /// The event whose samples show where it is.
    pub fn locator(&self) -> Option<&str> {
        let mut most_exact_first = self.path.iter().rev();
        most_exact_first.find_map(|share| share.metric.definition.locator.as_deref())
    }
}

impl Table {
    /// One for each type of core on which all of the first level has a value.
    pub fn bottlenecks<'a>(&self, metrics: &'a [Derived]) -> Vec<Bottleneck<'a>> {
        let mut shares = Vec::new();
        let mut core_types = Vec::new();
        for (metric, outcome) in metrics.iter().zip(self.derive_overall(metrics)) {
            if let Some(outcome) = outcome
                && metric.definition.top_down_level().is_some()
            {
                let percent = outcome.value.unwrap_or(f64::NAN);
                shares.push(Share { metric, percent });
                if !core_types.contains(&&metric.core_type) {
                    core_types.push(&metric.core_type);
                }
            }
        }
        let mut found = Vec::new();
        for core_type in core_types {
            let mut own = shares.clone();
            own.retain(|share| share.metric.core_type == *core_type);
            found.extend(bottleneck(&own));
        }
        found
    }
}

fn bottleneck<'a>(shares: &[Share<'a>]) -> Option<Bottleneck<'a>> {
    let mut classes = shares.to_vec();
    classes.retain(|share| share.metric.definition.top_down_level() == Some(1));
    let name_has = |share: &Share, word| share.metric.definition.name.contains(word);
    let retiring = classes
        .iter()
        .find(|share| name_has(share, "retiring"))
        .copied();
    // What the other thread of the core takes is not in this program's code.
    classes.retain(|share| !name_has(share, "retiring") && !name_has(share, "smt_contention"));

    let worst = largest(&classes)?;
    let is_stall = worst.percent >= NOTABLE;
    let mut path = Vec::from_iter(if is_stall { Some(worst) } else { retiring });
    while let Some(last) = path.last()
        && path.len() < shares.len()
    {
        let mut parts = shares.to_vec();
        let name = &last.metric.definition.name;
        parts.retain(|share| share.metric.definition.parent.as_ref() == Some(name));
        match largest(&parts) {
            Some(part) => path.push(part),
            None => break,
        }
    }
    Some(Bottleneck {
        core_type: worst.metric.core_type.as_deref(),
        path,
        is_stall,
    })
}

/// `None` where one has no value, since that one might be it.
fn largest<'a>(shares: &[Share<'a>]) -> Option<Share<'a>> {
    if shares.iter().any(|share| share.percent.is_nan()) {
        return None;
    }
    shares
        .iter()
        .copied()
        .max_by(|a, b| a.percent.total_cmp(&b.percent))
}
