//! The command line of each process, read from procfs soon after its fork or `exec`.
//!
//! No record holds one, so reading races with the process. One that has ended has none. One that
//! has called `exec` again shows the wrong one, but the record of that `exec` is then in a ring
//! already, and is seen in the next round at the latest.

use base::Diagnostic;
use hashbrown::HashMap;
use perfdata::{Body, CommandLine, Events, Record};

const MAX_LINE_BYTES: u64 = 32 << 10;
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// A command line is empty until its `exec` is through, and for ever in a kernel thread.
const MAX_ATTEMPTS: u8 = 4;

/// What a process has been running since its last fork or `exec`.
struct Program {
    since: u64,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unread {
        attempts: u8,
    },
    /// `line` is an index into [`CommandLines::lines`].
    Read {
        round: u64,
        line: usize,
    },
}

#[derive(Default)]
pub(super) struct CommandLines {
    programs: HashMap<i32, Program>,
    unread: Vec<i32>,
    /// One that turned out doubtful has an empty span of time.
    lines: Vec<CommandLine>,
    total_bytes: usize,
    round: u64,
}

impl CommandLines {
    /// Takes each record that is not a sample, as soon as it is drained.
    pub fn see(&mut self, record: &Record, body: &Body, events: &Events) {
        match body {
            Body::Fork(task) if task.pid == task.tid => self.start(task.pid, task.time),
            Body::Comm(comm) if comm.exec => self.start(comm.pid, events.sample_id(record).time),
            _ => {}
        }
    }

    fn start(&mut self, pid: i32, time: u64) {
        match self.programs.get(&pid) {
            // The rings are drained one after another, so a fork can come after its `exec`.
            Some(later) if later.since > time => return,
            Some(&Program {
                state: State::Read { round, line },
                ..
            }) => {
                let during = &mut self.lines[line].during;
                let is_doubtful = self.round <= round + 1;
                during.end = if is_doubtful { during.start } else { time };
            }
            _ => {}
        }

        let program = Program {
            since: time,
            state: State::Unread { attempts: 0 },
        };
        self.programs.insert(pid, program);
        self.unread.push(pid);
    }

    pub fn end_round(&mut self) {
        self.read_new(|pid| sys::procfs::command_line(pid, MAX_LINE_BYTES));
    }

    fn read_new(&mut self, read: impl Fn(i32) -> Option<Vec<u8>>) {
        let mut pids = std::mem::take(&mut self.unread);
        pids.sort_unstable();
        pids.dedup();
        for pid in pids {
            if self.total_bytes < MAX_TOTAL_BYTES
                && let Some(arguments) = read(pid)
            {
                self.keep(pid, arguments);
            }
        }
        self.round += 1;
    }

    fn keep(&mut self, pid: i32, arguments: Vec<u8>) {
        let Some(program) = self.programs.get_mut(&pid) else {
            return;
        };
        if arguments.is_empty() {
            if let State::Unread { attempts } = &mut program.state {
                *attempts += 1;
                if *attempts < MAX_ATTEMPTS {
                    self.unread.push(pid);
                }
            }
            return;
        }

        program.state = State::Read {
            round: self.round,
            line: self.lines.len(),
        };
        self.total_bytes += arguments.len() + size_of::<CommandLine>();
        self.lines.push(CommandLine {
            pid,
            during: program.since..u64::MAX,
            arguments,
        });
    }

    /// Those that are certain.
    pub fn take(&mut self) -> Vec<CommandLine> {
        let mut lines = std::mem::take(&mut self.lines);
        lines.retain(|line| !line.during.is_empty());
        self.programs.clear();
        lines
    }

    /// The same so far, while the reading goes on.
    pub fn certain(&self) -> Vec<CommandLine> {
        let lines = self.lines.iter().filter(|line| !line.during.is_empty());
        lines.cloned().collect()
    }

    pub fn warning(&self) -> Option<Diagnostic> {
        if self.total_bytes < MAX_TOTAL_BYTES {
            return None;
        }
        let limit = MAX_TOTAL_BYTES >> 20;
        Some(Diagnostic::note(format!(
            "only the first {limit} MiB of the processes' command lines are kept"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end_round(lines: &mut CommandLines, in_procfs: &str) {
        lines.read_new(|_| Some(in_procfs.into()));
    }

    fn kept(mut lines: CommandLines) -> Vec<String> {
        let kept = lines.take().into_iter();
        kept.map(|it| format!("{} {}", it.during.start, it.arguments.escape_ascii()))
            .collect()
    }

    #[test]
    fn each_program_of_a_process_has_its_own_line() {
        let mut lines = CommandLines::default();
        lines.start(7, 100);
        end_round(&mut lines, "");
        end_round(&mut lines, "sh");
        end_round(&mut lines, "sh");
        lines.start(7, 200);
        end_round(&mut lines, "cc");
        assert_eq!(lines.lines[0].during, 100..200);
        assert_eq!(kept(lines), ["100 sh", "200 cc"]);
    }

    #[test]
    fn a_line_that_may_be_the_next_programs_is_dropped() {
        let mut lines = CommandLines::default();
        lines.start(7, 100);
        end_round(&mut lines, "cc");
        lines.start(7, 200);
        end_round(&mut lines, "cc");
        assert_eq!(kept(lines), ["200 cc"]);
    }

    #[test]
    fn a_fork_that_is_drained_after_its_exec_changes_nothing() {
        let mut lines = CommandLines::default();
        lines.start(7, 200);
        end_round(&mut lines, "cc");
        lines.start(7, 100);
        end_round(&mut lines, "cc");
        assert_eq!(kept(lines), ["200 cc"]);
    }
}
