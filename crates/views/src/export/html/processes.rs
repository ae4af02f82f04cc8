//! The command lines of the sampled processes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::redact;
use crate::export::stream::{Legend, Row};

/// A linker's may have megabytes.
const LONGEST_LINE: usize = 2000;

/// By recording and pid. A process has several after an `exec`, and so has a pid that is used again.
#[derive(Default)]
pub struct Processes(BTreeMap<(usize, i32), Vec<Command>>);

struct Command {
    line: String,
    samples: u64,
}

impl Processes {
    pub fn add(&mut self, input: usize, row: &Row, legend: &Legend) {
        let Some(line) = legend.command_lines.at(row.pid, row.time) else {
            return;
        };
        let line = &line[..line.floor_char_boundary(LONGEST_LINE)];
        let commands = self.0.entry((input, row.pid)).or_default();
        match commands.last_mut() {
            Some(last) if last.line == line => last.samples += 1,
            _ => commands.push(Command {
                line: line.into(),
                samples: 1,
            }),
        }
    }

    pub fn into_table(self) -> Vec<Value> {
        let mut table = Vec::new();
        for ((input, pid), mut commands) in self.0 {
            commands.sort_by_key(|command| std::cmp::Reverse(command.samples));
            let mut lines = Vec::new();
            for Command { line, .. } in commands {
                let cut = if line.len() >= LONGEST_LINE - 3 {
                    "…"
                } else {
                    ""
                };
                lines.push(redact::prose(&line) + cut);
            }
            table.push(json!({ "input": input, "pid": pid, "commands": lines }));
        }
        table
    }
}
