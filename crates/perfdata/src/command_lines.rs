//! ferf's section with the command lines of the recorded processes.
//!
//! It is a version and a count, each of 32 bits. Then each entry has its pid in 32 bits, its first
//! moment, its end and the length of its arguments in 64 bits each, and the arguments.

use std::ops::Range;

use crate::{Cursor, Features, features};

const VERSION: u32 = 1;

/// What one process was running, from a fork or an `exec` to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine {
    pub pid: i32,
    /// On the clock of the samples.
    pub during: Range<u64>,
    /// As in `/proc/PID/cmdline`: each is followed by a NUL.
    pub arguments: Vec<u8>,
}

impl CommandLine {
    fn parse(cursor: &mut Cursor) -> Option<CommandLine> {
        Some(CommandLine {
            pid: cursor.i32()?,
            during: cursor.u64()?..cursor.u64()?,
            arguments: cursor.counted()?.to_vec(),
        })
    }
}

impl Features {
    /// `None` without the section, or where it is damaged or of a later version. The entries take
    /// no more memory than a few times the section's size.
    pub fn process_command_lines(&self) -> Option<Vec<CommandLine>> {
        let mut cursor = self.cursor(features::FERF_COMMAND_LINES)?;
        if cursor.u32()? != VERSION {
            return None;
        }
        cursor.list(CommandLine::parse)
    }

    pub fn set_process_command_lines(&mut self, lines: &[CommandLine]) {
        self.build(features::FERF_COMMAND_LINES, |sink| {
            sink.u32(VERSION).u32(lines.len() as u32);
            for line in lines {
                sink.u32(line.pid as u32);
                sink.u64(line.during.start).u64(line.during.end);
                sink.counted(&line.arguments);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    /// Later releases have to read these very bytes.
    const VERSION_1: &[u8] = b"\x01\0\0\0\x01\0\0\0\x07\0\0\0\
        \x10\0\0\0\0\0\0\0\x20\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0cc\0a.c\0";

    #[test]
    fn version_1_is_read_and_written_and_a_cut_one_is_refused() {
        let lines = [CommandLine {
            pid: 7,
            during: 16..32,
            arguments: b"cc\0a.c\0".to_vec(),
        }];
        let mut all = Features::new(Endian::Little);
        all.set_process_command_lines(&lines);
        assert_eq!(all.get(features::FERF_COMMAND_LINES), Some(VERSION_1));
        assert_eq!(all.process_command_lines().unwrap(), lines);

        for length in 0..VERSION_1.len() {
            all.set(features::FERF_COMMAND_LINES, VERSION_1[..length].to_vec());
            assert_eq!(all.process_command_lines(), None);
        }
    }
}
