//! `/proc/PID/task/TID/stat`, for those who read it often.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bstr::{BString, ByteSlice};

/// The unit of its times, on every architecture but alpha.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadStat {
    pub name: BString,
    pub state: ThreadState,
    /// In user code and in the kernel, each rounded down to a [`CLOCK_TICK`].
    pub cpu_time: Duration,
    /// Where it ran last.
    pub cpu: i32,
    pub layout: ProgramLayout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// On a CPU, or waiting for one.
    Runnable,
    /// Asleep or stopped.
    Waiting,
    Ended,
}

/// Where `exec` put the program and its stack. A change shows that there was another `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProgramLayout {
    code_start: u64,
    code_end: u64,
    stack_start: u64,
}

/// It stays with its thread: once that is gone, a new one with the same id is not mistaken for it.
pub struct StatFile(File);

impl StatFile {
    pub fn open(pid: i32, tid: i32) -> io::Result<StatFile> {
        File::open(format!("/proc/{pid}/task/{tid}/stat")).map(StatFile)
    }

    /// `None` once the thread is gone.
    pub fn read(&self) -> Option<ThreadStat> {
        let mut text = [0; 2048];
        let len = self.0.read_at(&mut text, 0).ok()?;
        parse(&text[..len])
    }
}

fn parse(text: &[u8]) -> Option<ThreadStat> {
    // The name may hold parentheses and spaces itself.
    let (_, rest) = text.split_once_str(" (")?;
    let (name, rest) = rest.rsplit_once_str(") ")?;
    let fields = Fields(rest.to_str().ok()?.split(' ').take(LAST_FIELD).collect());

    let ticks = fields.number(14)?.saturating_add(fields.number(15)?);
    Some(ThreadStat {
        name: name.into(),
        state: match fields.text(3)? {
            "R" => ThreadState::Runnable,
            "Z" | "X" => ThreadState::Ended,
            _ => ThreadState::Waiting,
        },
        cpu_time: Duration::from_millis(ticks.saturating_mul(CLOCK_TICK.as_millis() as u64)),
        cpu: fields.number(LAST_FIELD)? as i32,
        layout: ProgramLayout {
            code_start: fields.number(26)?,
            code_end: fields.number(27)?,
            stack_start: fields.number(28)?,
        },
    })
}

const LAST_FIELD: usize = 39;

/// Those after the name, which are numbered from 3 as in proc_pid_stat(5).
struct Fields<'a>(Vec<&'a str>);

impl Fields<'_> {
    fn text(&self, number: usize) -> Option<&str> {
        self.0.get(number - 3).copied()
    }

    fn number(&self, number: usize) -> Option<u64> {
        self.text(number)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields() {
        let numbers: Vec<String> = (4..53).map(|number| number.to_string()).collect();
        let line = format!("77 (a) Z (b) R {}\n", numbers.join(" "));
        let stat = parse(line.as_bytes()).unwrap();
        assert_eq!(stat.name, "a) Z (b");
        assert_eq!(stat.state, ThreadState::Runnable);
        assert_eq!(stat.cpu_time, (14 + 15) * CLOCK_TICK);
        assert_eq!(stat.cpu, 39);
        assert_eq!(stat.layout.stack_start, 28);
        assert_eq!(parse(&line.as_bytes()[..60]), None);
    }
}
