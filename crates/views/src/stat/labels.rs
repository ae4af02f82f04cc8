//! What stands before the counts: the time, and the CPUs or the thread.

use std::time::Duration;

use base::text::printable;
use counts::{Place, Row};

pub(super) struct PlaceLabel {
    /// Its key in JSON, and its column's heading.
    pub key: &'static str,
    pub name: String,
    /// How many CPUs it sums up, where that is shown.
    pub cpus: Option<usize>,
}

impl PlaceLabel {
    /// `None` for a row that sums up everything.
    pub fn of(row: &Row) -> Option<PlaceLabel> {
        let (key, name) = match &row.place {
            Place::Whole => return None,
            Place::Cpu(cpu) => ("cpu", format!("CPU{cpu}")),
            Place::Core { socket, die, core } => ("core", format!("S{socket}-D{die}-C{core}")),
            Place::Cache {
                socket,
                die,
                level,
                id,
            } => ("cache", format!("S{socket}-D{die}-L{level}-ID{id}")),
            Place::Cluster {
                socket,
                die,
                cluster,
            } => ("cluster", format!("S{socket}-D{die}-CLS{cluster}")),
            Place::Die { socket, die } => ("die", format!("S{socket}-D{die}")),
            Place::Socket(socket) => ("socket", format!("S{socket}")),
            Place::Node(node) => ("node", format!("N{node}")),
            Place::Thread { tid, name } => ("thread", format!("{}-{tid}", printable(name))),
        };
        let cpus = match row.place {
            Place::Cpu(_) | Place::Thread { .. } => None,
            _ => Some(row.cpus),
        };
        Some(PlaceLabel { key, name, cpus })
    }
}

pub(super) fn timestamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}

/// A JSON object in perf's spacing.
#[derive(Clone)]
pub(super) struct JsonObject(Vec<String>);

impl JsonObject {
    /// With the members that say when and where.
    pub fn labelled(time: Option<Duration>, row: &Row) -> JsonObject {
        let mut object = JsonObject(Vec::new());
        if let Some(time) = time {
            object.number("interval", timestamp(time).trim_start());
        }
        if let Place::Cpu(cpu) = row.place {
            object.string("cpu", &cpu.to_string());
        } else if let Some(label) = PlaceLabel::of(row) {
            object.string(label.key, &label.name);
            if let Some(cpus) = label.cpus {
                object.number("counters", cpus);
            }
        }
        object
    }

    pub fn number(&mut self, key: &str, value: impl std::fmt::Display) {
        self.0
            .push(format!("{} : {value}", serde_json::Value::from(key)));
    }

    pub fn string(&mut self, key: &str, value: &str) {
        self.number(key, serde_json::Value::from(value));
    }

    pub fn finish(self) -> String {
        format!("{{{}}}", self.0.join(", "))
    }
}
