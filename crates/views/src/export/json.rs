//! One JSON object a line for each sample.

use std::io;

use profile::UNKNOWN;
use serde_json::Value;

use super::Output;
use super::names::{Kind, Named};
use super::stream::{Legend, Row, Sink};

const VERSION: u32 = 1;

pub struct Lines<'a> {
    out: Output<'a>,
    /// The JSON text of each host, event and function so far.
    hosts: Vec<String>,
    events: Vec<String>,
    functions: Vec<String>,
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub fn new(out: Output<'a>) -> Lines<'a> {
        Lines {
            out,
            hosts: Vec::new(),
            events: Vec::new(),
            functions: Vec::new(),
            line: Vec::new(),
        }
    }
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn frame(function: Named) -> String {
    let name = quoted(function.name.unwrap_or(UNKNOWN));
    if function.kind == Kind::Thread {
        return name;
    }
    let (object, build_id, inlined) = (
        quoted(function.path()),
        Value::from(function.build_id()),
        function.inlined,
    );
    format!(r#"{{"function":{name},"object":{object},"build_id":{build_id},"inlined":{inlined}}}"#)
}

impl Sink for Lines<'_> {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        let Lines {
            out,
            hosts,
            events,
            functions,
            line,
        } = self;
        let start =
            |host: &String| format!(r#"{{"version":{VERSION},"host":{},"time":"#, quoted(host));
        hosts.extend(legend.hosts[hosts.len()..].iter().map(start));
        events.extend(
            legend.events[events.len()..]
                .iter()
                .map(|event| quoted(&event.name)),
        );
        functions.extend(
            (functions.len()..legend.names.functions.len())
                .map(|new| frame(legend.names.get(new as u32))),
        );

        let mut digits = itoa::Buffer::new();
        line.clear();
        let mut put = |key: &str, value: &str| {
            line.extend_from_slice(key.as_bytes());
            line.extend_from_slice(value.as_bytes());
        };
        put(&hosts[hosts.len() - 1], digits.format(row.time));
        put(r#","event":"#, &events[row.event]);
        put(r#","period":"#, digits.format(row.period));
        put(r#","comm":"#, &functions[row.comm as usize]);
        for (key, id) in [
            (r#","pid":"#, row.pid),
            (r#","tid":"#, row.tid),
            (r#","cpu":"#, row.cpu),
        ] {
            put(key, if id < 0 { "null" } else { digits.format(id) });
        }
        for (depth, &function) in row.stack.iter().enumerate() {
            put(
                if depth == 0 { r#","stack":["# } else { "," },
                &functions[function as usize],
            );
        }
        put("]}", "\n");
        out.write_all(line)
    }
}
