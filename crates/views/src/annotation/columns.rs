//! Which events stand side by side, and what their percentages are shares of.

use std::str::FromStr;

use annotate::Count;
use base::text::printable;
use perfdata::Event;

/// One event, or the members of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    pub name: String,
    /// Indexes into the recording's events.
    pub events: Vec<usize>,
}

impl Columns {
    /// By default, the groups that were recorded. `Some(true)` also makes one of all events where
    /// there is none, and `Some(false)` takes groups apart.
    pub fn of(events: &[Event], group: Option<bool>) -> Vec<Columns> {
        let all_in_one = group == Some(true) && events.iter().all(|event| event.group.is_none());
        let mut all = Vec::new();
        let mut first = 0;
        while let Some(leader) = events.get(first) {
            let remaining = events.len() - first;
            let size = match &leader.group {
                Some((_, size)) if group != Some(false) => (*size).clamp(1, remaining),
                _ if all_in_one => remaining,
                _ => 1,
            };
            let members = first..first + size;
            all.push(Columns {
                name: name_of(&events[members.clone()]),
                events: members.collect(),
            });
            first += size;
        }
        all
    }
}

fn name_of(members: &[Event]) -> String {
    let names: Vec<_> = members.iter().map(|event| printable(&event.name)).collect();
    let names = names.join(", ");
    match &members[0].group {
        Some((name, _)) if members.len() > 1 => match &*printable(name) {
            "{anon_group}" => format!("anon group {{ {names} }}"),
            name => format!("{name} {{ {names} }}"),
        },
        _ => names,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentType {
    /// A share of the whole recording, and not of the function.
    pub global: bool,
    /// Samples are counted, and not weighed by their periods.
    pub hits: bool,
}

impl PercentType {
    pub fn percent(self, part: Count, function: Count, recording: Count) -> f64 {
        let whole = if self.global { recording } else { function };
        100.0 * self.measure(part) as f64 / self.measure(whole).max(1) as f64
    }

    fn measure(self, count: Count) -> u64 {
        if self.hits {
            count.samples
        } else {
            count.period
        }
    }

    pub fn name(self) -> &'static str {
        match (self.global, self.hits) {
            (false, false) => "local period",
            (false, true) => "local hits",
            (true, false) => "global period",
            (true, true) => "global hits",
        }
    }
}

impl FromStr for PercentType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<PercentType, Self::Err> {
        match text.split_once('-') {
            Some((scope @ ("local" | "global"), measure @ ("period" | "hits")))
            | Some((measure @ ("period" | "hits"), scope @ ("local" | "global"))) => {
                Ok(PercentType {
                    global: scope == "global",
                    hits: measure == "hits",
                })
            }
            _ => Err("write local-period, local-hits, global-period or global-hits"),
        }
    }
}
