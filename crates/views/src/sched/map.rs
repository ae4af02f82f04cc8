//! `sched map`: a line for each switch, with a column for each CPU.

use std::io::{self, Write};

use analysis::follow::{Origin, Thread, ThreadId};
use analysis::sched::map::Listener;
use hashbrown::HashMap;
use perfdata::Header;
use profile::Window;

use super::{MOST_CPUS, cpu_count, write_loss};
use crate::number;

/// What stands for a thread in the columns, such as `A0`.
type Code = [u8; 2];

const IDLE: Code = *b". ";
/// A thread that [`TaskNames`] leaves out.
const OTHER: Code = *b"- ";
const NOT_KNOWN: Code = *b"  ";

/// Only the switches to and from these threads get lines. Without names, all do.
pub struct TaskNames {
    pub names: Vec<String>,
    /// A part of a thread's name will do.
    pub are_parts: bool,
}

impl TaskNames {
    fn admit(&self, thread: &Thread) -> bool {
        self.names.is_empty()
            || self
                .names
                .iter()
                .any(|name| *name == *thread.name || (self.are_parts && thread.name.contains(name)))
    }
}

struct Known {
    code: Code,
    /// The name with which its code was last explained.
    explained_as: Option<Box<str>>,
}

struct Column {
    cpu: i32,
    code: Code,
}

pub struct Printer<'a> {
    out: &'a mut (dyn Write + Send),
    /// Only the switches of its CPUs get lines.
    window: Window,
    tasks: TaskNames,
    columns: Vec<Column>,
    threads: HashMap<ThreadId, Known>,
    codes_given: usize,
    line: Vec<u8>,
}

impl<'a> Printer<'a> {
    /// Where it `is_compact`, a CPU gets its column with its first switch.
    pub fn new(
        out: &'a mut (dyn Write + Send),
        header: &Header,
        window: Window,
        tasks: TaskNames,
        is_compact: bool,
    ) -> Printer<'a> {
        let cpus = if is_compact { 0 } else { cpu_count(header) };
        let columns = (0..cpus as i32).map(|cpu| Column {
            cpu,
            code: NOT_KNOWN,
        });
        Printer {
            out,
            window,
            tasks,
            columns: columns.collect(),
            threads: HashMap::new(),
            codes_given: 0,
            line: Vec::new(),
        }
    }

    /// As in perf, codes start over after `Z9`.
    fn code_of(&mut self, id: ThreadId, thread: &Thread) -> Code {
        let known = self.threads.entry(id).or_insert_with(|| {
            let mut code = IDLE;
            if thread.tid != 0 {
                let number = self.codes_given;
                code = [b'A' + (number % 26) as u8, b'0' + (number / 26 % 10) as u8];
                self.codes_given += 1;
            }
            Known {
                code,
                explained_as: None,
            }
        });
        known.code
    }

    /// Returns whether the CPU had no column so far.
    fn set_column(&mut self, cpu: i32, code: Code) -> bool {
        if let Some(column) = self.columns.iter_mut().find(|column| column.cpu == cpu) {
            column.code = code;
            return false;
        }
        if self.columns.len() < MOST_CPUS {
            self.columns.push(Column { cpu, code });
        }
        true
    }
}

impl Listener for Printer<'_> {
    fn switch_to(&mut self, origin: Origin, id: ThreadId, thread: &Thread) -> io::Result<()> {
        let is_chosen = self.tasks.admit(thread);
        let mut columns = self.columns.iter();
        let follows_chosen =
            columns.any(|it| it.cpu == origin.cpu && ![IDLE, OTHER, NOT_KNOWN].contains(&it.code));
        let code = if is_chosen || thread.tid == 0 {
            self.code_of(id, thread)
        } else {
            OTHER
        };
        let is_new_cpu = self.set_column(origin.cpu, code);
        if !origin.is_in(&self.window) || !(is_chosen || follows_chosen) {
            return Ok(());
        }

        let line = &mut self.line;
        line.clear();
        number::pad(line, 2);
        for column in &self.columns {
            let mark = if column.cpu == origin.cpu { b'*' } else { b' ' };
            line.extend([mark, column.code[0], column.code[1], b' ']);
        }
        number::pad(line, 2);
        number::time(line, origin.time, 5, false);
        line.extend_from_slice(b" secs ");

        if code != OTHER
            && let Some(known) = self.threads.get_mut(&id)
            && known.explained_as.as_ref() != Some(&thread.name)
        {
            known.explained_as = Some(thread.name.clone());
            line.extend(code);
            write!(line, " => {}:{}", thread.name, thread.tid)?;
        }
        if is_new_cpu {
            write!(line, " (CPU {})", origin.cpu)?;
        }
        line.push(b'\n');
        self.out.write_all(line)
    }

    fn lost(&mut self, origin: Origin, count: u64) -> io::Result<()> {
        if let Some(column) = self.columns.iter_mut().find(|it| it.cpu == origin.cpu) {
            column.code = NOT_KNOWN;
        }
        write_loss(self.out, origin, count)
    }
}
