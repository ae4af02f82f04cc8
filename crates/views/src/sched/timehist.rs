//! The lines of `sched timehist`.

use std::io::{self, Write};

use analysis::follow::{Origin, Thread};
use analysis::sched::timehist::{Listener, Turn};
use base::text::{printable, until_nul};
use profile::Session;

use super::stack_text::StackText;
use super::{TASK_WIDTH, cpu_count, push_milliseconds, push_task, write_loss};
use crate::number;

const PRIORITY_WIDTH: usize = 8;
/// Of the three times together, which a wakeup and a migration leave blank.
const TIMES_WIDTH: usize = 34;

/// Which lines and columns there are, besides the usual ones.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub wakeups: bool,
    pub migrations: bool,
    /// A column with a mark at the place of the event's CPU.
    pub cpu_visual: bool,
    pub priority: bool,
    pub before_migration: bool,
    pub state: bool,
    pub next: bool,
    pub stacks: bool,
    /// No lines at all.
    pub summary_only: bool,
}

pub struct Printer<'a> {
    out: &'a mut (dyn Write + Send),
    layout: Layout,
    /// Of the column of CPUs.
    visual_width: usize,
    stacks: StackText<'a>,
    line: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(
        out: &'a mut (dyn Write + Send),
        session: &'a Session,
        layout: Layout,
    ) -> Printer<'a> {
        Printer {
            out,
            layout,
            visual_width: cpu_count(&session.header) + 1,
            stacks: StackText::new(session),
            line: Vec::new(),
        }
    }

    fn write_headings(&mut self) -> io::Result<()> {
        let mut rows = [
            format!("{:>15} {:>6}", "time", "cpu"),
            " ".repeat(22),
            format!("{:-<15} {:-<6}", "", ""),
        ];
        if self.layout.cpu_visual {
            let digits = "0123456789abcdef".chars().cycle().take(self.visual_width);
            add_column(&mut rows, &String::from_iter(digits), "", self.visual_width);
        }
        add_column(&mut rows, "task name", "[tid/pid]", TASK_WIDTH);
        if self.layout.priority {
            add_column(&mut rows, "prio", "", PRIORITY_WIDTH);
        }
        for heading in ["wait time", "sch delay", " run time"] {
            add_column(&mut rows, heading, "   (msec)", 9);
        }
        if self.layout.before_migration {
            add_column(&mut rows, "pre-mig time", "   (msec)", 9);
        }
        if self.layout.state {
            add_column(&mut rows, "state", "", 5);
        }
        for row in rows {
            writeln!(self.out, "{}", row.trim_end())?;
        }
        Ok(())
    }

    /// The time, the CPU, and its `mark` in the column of CPUs.
    fn start_line(&mut self, origin: Origin, mark: u8) {
        let line = &mut self.line;
        line.clear();
        number::fixed_point::<6>(line, origin.time / 1000, 8);
        line.extend_from_slice(b" [");
        number::zero_padded(line, origin.cpu.max(0) as u64, 4);
        line.extend_from_slice(b"]  ");
        if self.layout.cpu_visual {
            let start = line.len();
            number::pad(line, self.visual_width + 2);
            if let Some(place) = line[start..][..self.visual_width].get_mut(origin.cpu as usize) {
                *place = mark;
            }
        }
    }

    /// Pads what was pushed since `start` to a column of tasks.
    fn end_task(&mut self, start: usize) {
        let width = self.line.len() - start;
        number::pad(&mut self.line, TASK_WIDTH.saturating_sub(width));
    }

    fn push_time(&mut self, nanoseconds: Option<u64>) {
        match nanoseconds {
            Some(nanoseconds) => push_milliseconds(&mut self.line, nanoseconds, 6),
            None => number::right_aligned(&mut self.line, b"? ", 11),
        }
    }

    /// The line of an event in which one thread acts on another, up to that other.
    fn start_action(&mut self, origin: Origin, mark: u8, actor: &Thread, verb: &str) {
        self.start_line(origin, mark);
        let start = self.line.len();
        push_task(&mut self.line, actor);
        self.end_task(start);
        number::pad(&mut self.line, 1 + TIMES_WIDTH);
        self.line.extend_from_slice(verb.as_bytes());
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.line.push(b'\n');
        self.out.write_all(&self.line)
    }
}

fn add_column(rows: &mut [String; 3], heading: &str, unit: &str, width: usize) {
    rows[0] += &format!("  {heading:width$}");
    rows[1] += &format!("  {unit:width$}");
    rows[2] += &format!("  {:-<width$}", "");
}

impl Listener for Printer<'_> {
    fn start(&mut self) -> io::Result<()> {
        if self.layout.summary_only {
            return Ok(());
        }
        self.write_headings()
    }

    fn turn(&mut self, origin: Origin, turn: &Turn) -> io::Result<()> {
        let layout = self.layout;
        if layout.summary_only {
            return Ok(());
        }
        let is_idle = turn.thread.tid == 0;
        self.start_line(origin, if is_idle { b'i' } else { b's' });
        let start = self.line.len();
        if is_idle {
            self.line.extend_from_slice(b"<idle>");
        } else {
            push_task(&mut self.line, turn.thread);
        }
        self.end_task(start);
        self.line.push(b' ');

        if layout.priority {
            let priority = match turn.first_priority {
                Some(first) if first != turn.priority => format!("{first}->{}", turn.priority),
                _ => turn.priority.to_string(),
            };
            write!(self.line, " {priority:PRIORITY_WIDTH$} ")?;
        }
        self.push_time(turn.wait.off_cpu);
        self.push_time(turn.wait.delay);
        self.push_time(turn.run);
        if layout.before_migration {
            self.push_time(turn.wait.delay.and(Some(turn.wait.before_migration)));
        }
        if layout.state {
            number::pad(&mut self.line, 5);
            self.line
                .extend([if is_idle { b'I' } else { turn.state }, b' ']);
        }

        if layout.next {
            let name = printable(until_nul(turn.next_name));
            let next = format!("next: {name}[{}]", turn.next_tid);
            write!(self.line, " {next:TASK_WIDTH$}")?;
        } else if layout.wakeups {
            number::pad(&mut self.line, 2 + TASK_WIDTH);
        }
        if layout.stacks && !is_idle {
            number::pad(&mut self.line, 3);
            self.stacks.push(&mut self.line, turn.stack);
        }
        self.end_line()
    }

    fn wakeup(&mut self, origin: Origin, waker: &Thread, woken: &Thread) -> io::Result<()> {
        if !self.layout.wakeups {
            return Ok(());
        }
        self.start_action(origin, b' ', waker, "awakened: ");
        push_task(&mut self.line, woken);
        self.end_line()
    }

    fn migration(
        &mut self,
        origin: Origin,
        mover: &Thread,
        moved: &Thread,
        [from, to]: [i32; 2],
    ) -> io::Result<()> {
        if !self.layout.migrations {
            return Ok(());
        }
        self.start_action(origin, b'm', mover, "migrated: ");
        push_task(&mut self.line, moved);
        write!(self.line, " cpu {from} => {to}")?;
        self.end_line()
    }

    fn lost(&mut self, origin: Origin, count: u64) -> io::Result<()> {
        if self.layout.summary_only {
            return Ok(());
        }
        write_loss(self.out, origin, count)
    }
}
