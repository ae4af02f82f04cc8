//! The file of `-o`. People follow it live and append to it, so it is written in place, a whole
//! table at a time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub struct Log {
    file: File,
    path: PathBuf,
    /// The length to go back to when a write fails.
    whole: u64,
}

impl Log {
    pub fn open(path: &Path, append: bool, heading: &str) -> io::Result<Log> {
        let file = File::options()
            .create(true)
            .write(true)
            .append(append)
            .truncate(!append)
            .open(path)?;
        let mut log = Log {
            whole: file.metadata()?.len(),
            file,
            path: path.into(),
        };
        log.add(heading.as_bytes())?;
        Ok(log)
    }

    fn add(&mut self, text: &[u8]) -> io::Result<()> {
        let written = self.file.write_all(text);
        if written.is_err() {
            self.undo_partial_write();
        }
        written
    }

    fn undo_partial_write(&self) {
        // A pipe or a device has no length, and a link is left alone.
        let truncated = self.file.set_len(self.whole);
        if truncated.is_ok() && self.whole == 0 && !self.path.is_symlink() {
            _ = fs::remove_file(&self.path);
        }
    }
}

impl Write for Log {
    fn write(&mut self, table: &[u8]) -> io::Result<usize> {
        self.add(table).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })?;
        self.whole = self.file.metadata()?.len();
        Ok(table.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
