//! What each process of a recording was running.

use std::ops::Range;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::Header;

/// Empty for a recording that has none.
#[derive(Default)]
pub(crate) struct CommandLines {
    /// In the order of time.
    by_pid: HashMap<i32, Vec<Line>>,
}

struct Line {
    during: Range<u64>,
    /// The arguments with spaces between them, safe to print.
    text: String,
}

impl CommandLines {
    pub fn of(header: &Header) -> CommandLines {
        let mut recorded = header.features.process_command_lines().unwrap_or_default();
        recorded.sort_by_key(|line| line.during.start);

        let mut by_pid = HashMap::<_, Vec<Line>>::new();
        for line in recorded {
            let words = line.arguments.split(|&byte| byte == 0).map(printable);
            // A process that has changed its title fills the rest of its arguments with NULs.
            let text = words.collect::<Vec<_>>().join(" ").trim_end().to_owned();
            by_pid.entry(line.pid).or_default().push(Line {
                during: line.during,
                text,
            });
        }
        CommandLines { by_pid }
    }

    pub fn at(&self, pid: i32, time: u64) -> Option<&str> {
        let lines = self.by_pid.get(&pid)?;
        let started = lines.partition_point(|line| line.during.start <= time);
        let line = lines[..started].last()?;
        if !line.during.contains(&time) {
            return None;
        }
        Some(&line.text)
    }

    /// That of the last program of the last process with this pid.
    pub fn last(&self, pid: i32) -> Option<&str> {
        self.at(pid, u64::MAX - 1)
    }
}
