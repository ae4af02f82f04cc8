//! A line for each system call and each other event.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use analysis::follow::{Origin, ThreadId, World};
use analysis::syscalls::{Entry, Exit, Listener, Name, OtherEvent};
use base::syscall;
use base::text::printable;
use profile::{FrameId, Session, UNKNOWN};
use tracefmt::Shape;

use super::arguments::{push_arguments, push_result};
use crate::trace_text::TraceText;
use crate::{frame_text, number};

/// Of a call with its arguments, so that the results stand under each other.
const CALL_WIDTH: usize = 70;
const STACK_INDENT: usize = 39;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Times are the recording's own, and do not count from its first event.
    pub absolute_times: bool,
    pub cpus: bool,
    pub comms: bool,
    /// There is a column for durations.
    pub has_calls: bool,
    /// In nanoseconds.
    pub shortest: Option<u64>,
    pub only_failures: bool,
    pub kernel_frames: bool,
    pub fewest_frames: usize,
    pub most_frames: usize,
    pub most_lines: Option<u64>,
}

impl Layout {
    /// Whether it takes a call's return to tell if the call is shown.
    fn filters_returns(&self) -> bool {
        self.shortest.is_some() || self.only_failures || self.fewest_frames > 0
    }
}

pub struct Printer<'a> {
    out: &'a mut (dyn Write + Send),
    session: &'a Session,
    traces: TraceText,
    layout: Layout,
    /// Is set once the most lines have been printed.
    is_done: &'a AtomicBool,
    start_time: u64,
    printed: u64,
    line: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(
        out: &'a mut (dyn Write + Send),
        session: &'a Session,
        layout: Layout,
        is_done: &'a AtomicBool,
    ) -> Printer<'a> {
        Printer {
            out,
            session,
            traces: TraceText::new(&session.header),
            layout,
            is_done,
            start_time: 0,
            printed: 0,
            line: Vec::new(),
        }
    }

    fn is_full(&self) -> bool {
        self.layout
            .most_lines
            .is_some_and(|most| self.printed >= most)
    }

    /// Starts a line. `time` is `None` where the start of a call was not seen.
    fn begin_line(
        &mut self,
        world: &World,
        origin: Origin,
        thread: ThreadId,
        time: Option<u64>,
        duration: Option<u64>,
    ) {
        let line = &mut self.line;
        line.clear();
        match time {
            Some(time) => push_milliseconds(line, time.saturating_sub(self.start_time), 10),
            None => number::right_aligned(line, b"?", 10),
        }
        line.push(b' ');
        if self.layout.cpus {
            _ = write!(line, "[{:03}] ", origin.cpu);
        }
        match duration {
            Some(duration) => {
                line.push(b'(');
                push_milliseconds(line, duration, 6);
                line.extend_from_slice(b" ms): ");
            }
            None if self.layout.has_calls => line.extend_from_slice(b"(         ): "),
            None => {}
        }
        if self.layout.comms {
            line.extend_from_slice(world.threads[thread].name.as_bytes());
            line.push(b'/');
        }
        number::decimal(line, origin.tid, 0);
        line.push(b' ');
    }

    fn push_call(&mut self, name: Name, entry: Option<&Entry>) {
        _ = write!(self.line, "{name}(");
        if let Some(entry) = entry {
            push_arguments(&mut self.line, entry);
        }
        self.line.push(b')');
    }

    /// Fills up what was appended since `start` to `width`, and with one space at least.
    fn pad_from(&mut self, start: usize, width: usize) {
        let used = self.line.len() - start;
        number::pad(&mut self.line, width.saturating_sub(used).max(1));
    }

    /// Ends the line, adds the stack, and writes both unless the stack is too short.
    fn finish_line(&mut self, stack: &[FrameId]) -> io::Result<()> {
        self.line.push(b'\n');
        let mut depth = 0;
        if !stack.is_empty() {
            let catalog = self.session.catalog();
            let frames = stack.iter().map(|&id| catalog.frame(id));
            let shown = frames.filter(|frame| self.layout.kernel_frames || !frame.mode.is_kernel());
            for frame in shown.take(self.layout.most_frames) {
                number::pad(&mut self.line, STACK_INDENT);
                match catalog.symbol_of(frame) {
                    Some(symbol) => self.line.extend_from_slice(symbol.name.as_bytes()),
                    None if frame.object.is_none() => {
                        self.line.extend_from_slice(UNKNOWN.as_bytes())
                    }
                    None => write!(
                        self.line,
                        "[{:#x}]",
                        frame_text::link_address(&catalog, frame)
                    )?,
                }
                writeln!(self.line, " ({})", catalog.path_of(frame))?;
                depth += 1;
            }
        }
        if depth < self.layout.fewest_frames {
            return Ok(());
        }

        self.printed += 1;
        if self.is_full() {
            self.is_done.store(true, Ordering::Relaxed);
        }
        self.out.write_all(&self.line)
    }

    fn passes_filters(&self, exit: &Exit) -> bool {
        if let Some(shortest) = self.layout.shortest
            && exit.duration().is_none_or(|duration| duration < shortest)
        {
            return false;
        }
        !self.layout.only_failures || exit.value.and_then(syscall::error_number).is_some()
    }
}

/// Rounded to three decimals.
fn push_milliseconds(line: &mut Vec<u8>, nanoseconds: u64, width: usize) {
    let microseconds = nanoseconds.saturating_add(500) / 1000;
    number::fixed_point::<3>(line, microseconds, width - 4);
}

impl Listener for Printer<'_> {
    fn begin(&mut self, time: u64) {
        if !self.layout.absolute_times {
            self.start_time = time;
        }
    }

    fn unfinished(&mut self, world: &World, entry: &Entry) -> io::Result<()> {
        if self.layout.filters_returns() || self.is_full() {
            return Ok(());
        }
        self.begin_line(
            world,
            entry.origin,
            entry.thread,
            Some(entry.origin.time),
            None,
        );
        let start = self.line.len();
        self.push_call(entry.name, Some(entry));
        if entry.never_returns() {
            self.pad_from(start, CALL_WIDTH);
            self.line.extend_from_slice(b"= ?");
        } else {
            self.pad_from(start, CALL_WIDTH - 3);
            self.line.extend_from_slice(b"...");
        }
        self.finish_line(&[])
    }

    fn returned(&mut self, world: &World, exit: &Exit) -> io::Result<()> {
        if !self.passes_filters(exit) || self.is_full() {
            return Ok(());
        }
        let time = exit.entry.map(|entry| entry.origin.time);
        self.begin_line(world, exit.origin, exit.thread, time, exit.duration());
        let start = self.line.len();
        match exit.entry {
            Some(entry) if !entry.is_announced || self.layout.filters_returns() => {
                self.push_call(exit.name, Some(entry));
            }
            entry => {
                self.line.extend_from_slice(b" ... [continued]: ");
                // Its paths may have come only after its first line.
                let with_paths = entry.filter(|entry| entry.paths.iter().any(Option::is_some));
                self.push_call(exit.name, with_paths);
                self.line.push(b')');
            }
        }
        self.pad_from(start, CALL_WIDTH);
        self.line.extend_from_slice(b"= ");
        push_result(&mut self.line, exit);
        self.finish_line(exit.stack)
    }

    fn other(&mut self, world: &World, event: &OtherEvent) -> io::Result<()> {
        if self.is_full() {
            return Ok(());
        }
        self.begin_line(
            world,
            event.origin,
            event.thread,
            Some(event.origin.time),
            None,
        );
        let Some(tracepoint) = self.traces.tracepoint(event.event) else {
            return Ok(());
        };

        let mut text = format!("{}(", tracepoint.name()).into_bytes();
        let mut separator = "";
        let mut value = Vec::new();
        for (index, field) in tracepoint.format.fields.iter().enumerate() {
            if field.is_common() || field.name == "__syscall_nr" {
                continue;
            }
            value.clear();
            tracepoint.print_plain_field(index, event.raw, &mut value);
            if field.shape != Shape::Scalar && !value.starts_with(b"ARRAY[") {
                value.insert(0, b'"');
                value.push(b'"');
            }
            if !matches!(&value[..], b"0" | b"0x0") {
                write!(text, "{separator}{}: ", field.name)?;
                text.extend_from_slice(&value);
                separator = ", ";
            }
        }
        write!(self.line, "{})", printable(&text))?;
        self.finish_line(event.stack)
    }

    fn lost(&mut self, count: u64) -> io::Result<()> {
        if self.is_full() {
            return Ok(());
        }
        writeln!(self.out, "LOST {count} events!")
    }

    fn pause(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
