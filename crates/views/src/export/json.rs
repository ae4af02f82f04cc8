//! One JSON object a line for each sample.

use std::io::{self, Write};

use jiff::Timestamp;
use profile::UNKNOWN;
use serde_json::Value;

use super::Output;
use super::columns::{TEXT_COLUMNS, text_columns};
use super::names::{Kind, Named};
use super::stream::{Legend, Row, Sink};

const VERSION: u32 = 1;

pub struct Lines<'a> {
    out: Output<'a>,
    /// The JSON text of each host, set of labels, event and function so far.
    hosts: Vec<String>,
    labels: Vec<String>,
    events: Vec<String>,
    functions: Vec<String>,
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub fn new(out: Output<'a>) -> Lines<'a> {
        Lines {
            out,
            hosts: Vec::new(),
            labels: Vec::new(),
            events: Vec::new(),
            functions: Vec::new(),
            line: Vec::new(),
        }
    }

    /// Makes the text of whatever is new in the legend.
    fn catch_up(&mut self, legend: &Legend) {
        for host in &legend.hosts[self.hosts.len()..] {
            let host = quoted(host);
            self.hosts
                .push(format!(r#"{{"version":{VERSION},"host":{host},"time":"#));
        }
        for provenance in &legend.provenances[self.labels.len()..] {
            self.labels
                .push(Value::from_iter(provenance.labels.clone()).to_string());
        }
        for event in &legend.events[self.events.len()..] {
            self.events.push(quoted(&event.name));
        }
        for function in self.functions.len()..legend.names.functions.len() {
            self.functions
                .push(frame(legend.names.get(function as u32)));
        }
    }
}

fn put(line: &mut Vec<u8>, key: &str, value: &str) {
    line.extend_from_slice(key.as_bytes());
    line.extend_from_slice(value.as_bytes());
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn frame(function: Named) -> String {
    let name = quoted(function.name.unwrap_or(UNKNOWN));
    if function.kind == Kind::Thread {
        return name;
    }
    let object = quoted(function.path());
    let build_id = Value::from(function.build_id());
    let inlined = function.inlined;
    format!(r#"{{"function":{name},"object":{object},"build_id":{build_id},"inlined":{inlined}}}"#)
}

impl Sink for Lines<'_> {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        self.catch_up(legend);
        let Lines {
            out,
            hosts,
            labels,
            events,
            functions,
            line,
        } = self;

        let mut digits = itoa::Buffer::new();
        line.clear();
        put(line, &hosts[hosts.len() - 1], digits.format(row.time));
        put(line, r#","event":"#, &events[row.event]);
        put(line, r#","period":"#, digits.format(row.period));
        put(line, r#","comm":"#, &functions[row.comm as usize]);
        for (key, id) in [
            (r#","pid":"#, row.pid),
            (r#","tid":"#, row.tid),
            (r#","cpu":"#, row.cpu),
        ] {
            put(line, key, if id < 0 { "null" } else { digits.format(id) });
        }
        for (depth, &function) in row.stack.iter().enumerate() {
            put(
                line,
                if depth == 0 { r#","stack":["# } else { "," },
                &functions[function as usize],
            );
        }
        put(line, r#"],"labels":"#, &labels[labels.len() - 1]);

        let utc = legend.provenances[labels.len() - 1].utc(row.time);
        match utc.map(|time| Timestamp::from_nanosecond(time.into())) {
            Some(Ok(time)) => write!(line, r#","utc":"{time:.6}""#)?,
            _ => put(line, r#","utc":"#, "null"),
        }
        for (key, text) in TEXT_COLUMNS.iter().zip(text_columns(row, legend)) {
            put(line, ",\"", key);
            line.extend_from_slice(b"\":");
            serde_json::to_writer(&mut *line, &text)?;
        }
        let number = row.whereabouts.line.as_ref().map(|it| it.number);
        put(
            line,
            r#","line":"#,
            number.map_or("null", |it| digits.format(it)),
        );
        put(line, "}", "\n");
        out.write_all(line)
    }

    fn wants_whereabouts(&self) -> bool {
        true
    }
}
