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
    /// By default, the groups that were recorded. `Some(true)` also makes one of all events where there is none, and
    /// `Some(false)` takes groups apart.
    pub fn of(events: &[Event], group: Option<bool>) -> Vec<Columns> {
        let all_in_one = group == Some(true) && events.iter().all(|event| event.group.is_none());
        let (mut all, mut first) = (Vec::new(), 0);
        while let Some(leader) = events.get(first) {
            let recorded = leader.group.as_ref().filter(|_| group != Some(false));
            let size = if all_in_one {
                events.len()
            } else {
                recorded.map_or(1, |(_, size)| *size)
            };
            let members = first..first + size.clamp(1, events.len() - first);
            let names: Vec<_> = events[members.clone()]
                .iter()
                .map(|event| printable(&event.name))
                .collect();
            let name = match recorded.map(|(name, _)| printable(name)) {
                _ if members.len() == 1 || all_in_one => names.join(", "),
                Some(name) if name != "{anon_group}" => {
                    format!("{name} {{ {} }}", names.join(", "))
                }
                _ => format!("anon group {{ {} }}", names.join(", ")),
            };
            first = members.end;
            all.push(Columns {
                name,
                events: members.collect(),
            });
        }
        all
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
        let measure = |count: Count| if self.hits { count.samples } else { count.period } as f64;
        100.0 * measure(part) / measure(if self.global { recording } else { function }).max(1.0)
    }

    pub fn name(self) -> &'static str {
        [
            ["local period", "local hits"],
            ["global period", "global hits"],
        ][usize::from(self.global)][usize::from(self.hits)]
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
