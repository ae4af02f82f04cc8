//! The stream under a tar reader, which would take any end for a proper one, and any header into
//! memory.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::io::{self, Cursor, Read};

use base::decompress::{self, Decompressed, Fault};

/// For the long name and whatever else describes one file.
const MAX_HEADER: u64 = 64 << 10;
const BLOCK: usize = 512;
/// Zeros up to a whole record follow the last file. The checksum of the compression is behind them.
const MAX_PADDING: u64 = 16 << 20;

/// Where an archive could not be read on.
#[derive(Clone, Debug)]
pub struct Break {
    /// In the archive without its compression.
    pub offset: u64,
    pub cause: String,
    pub kind: BreakKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakKind {
    Cut,
    /// The files before the break may be damaged too.
    Damage,
    /// The rest may well be sound, but unpacking it is over a limit or needs too much memory.
    Limit,
}

impl Break {
    /// What to say between the archive's name and the break.
    pub fn verdict(&self) -> &'static str {
        match self.kind {
            BreakKind::Cut | BreakKind::Damage => "is damaged",
            BreakKind::Limit => "cannot be read whole",
        }
    }
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "after {0} bytes, at offset {0:#x}, {1}",
            self.offset, self.cause
        )
    }
}

/// How far the stream was read, and what was wrong with it. The tar reader owns the stream, so the
/// unpacker shares this with it.
#[derive(Default)]
pub(super) struct Progress {
    offset: Cell<u64>,
    /// Where the next file's content is due at the latest, less the room for its header.
    content_end: Cell<u64>,
    /// Where the stream ended early.
    broken: OnceCell<Break>,
    /// The first header that was passed over.
    bad_header: OnceCell<Break>,
}

impl Progress {
    /// A file's content of this size is next.
    pub fn expect_content(&self, size: u64) {
        self.content_end.set(self.offset.get() + size);
    }

    pub fn has_ended(&self) -> bool {
        self.broken.get().is_some()
    }

    pub fn first_fault(&self) -> Option<Break> {
        self.bad_header.get().or(self.broken.get()).cloned()
    }

    /// Notes a fault that the tar reader found. A header that is too large stays an error.
    pub fn note_bad_header(&self, error: io::Error) -> io::Result<()> {
        if self.is_overrun() {
            return Err(error);
        }
        if !self.has_ended() {
            self.bad_header.get_or_init(|| Break {
                offset: self.offset.get().saturating_sub(BLOCK as u64),
                cause: format!("a file is lost with its header ({error})"),
                kind: BreakKind::Damage,
            });
        }
        Ok(())
    }

    fn is_overrun(&self) -> bool {
        self.offset.get() > self.content_end.get() + MAX_HEADER
    }

    fn fail(&self, cause: String, kind: BreakKind) -> io::Error {
        let first = self.broken.get_or_init(|| Break {
            offset: self.offset.get(),
            cause,
            kind,
        });
        io::Error::other(first.cause.clone())
    }

    fn fail_by(&self, error: &io::Error) -> io::Error {
        let fault = Fault::of(error);
        let kind = match fault {
            Fault::CutOff => BreakKind::Cut,
            _ if fault.is_limit() => BreakKind::Limit,
            _ => BreakKind::Damage,
        };
        self.fail(fault.to_string(), kind)
    }
}

pub(super) struct TarStream<'a> {
    /// A header that was looked for, and is to be read again.
    found: Cursor<Vec<u8>>,
    stream: Decompressed,
    progress: &'a Progress,
}

impl<'a> TarStream<'a> {
    pub fn new(stream: Decompressed, progress: &'a Progress) -> TarStream<'a> {
        TarStream {
            found: Cursor::default(),
            stream,
            progress,
        }
    }

    /// Goes on to the next block that looks like a header.
    pub fn find_header(&mut self) -> bool {
        let mut block = [0; BLOCK];
        while self.progress.offset.get() < super::MAX_UNPACKED {
            self.progress.expect_content(0);
            if self.read_exact(&mut block).is_err() {
                break;
            }
            if decompress::starts_tar(&block) {
                self.found = Cursor::new(block.into());
                return true;
            }
        }
        false
    }

    /// Reads on to the checksum.
    pub fn finish(self) {
        if let Err(error) = io::copy(&mut self.stream.take(MAX_PADDING), &mut io::sink()) {
            self.progress.fail_by(&error);
        }
    }
}

impl Read for TarStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let len @ 1.. = self.found.read(buffer)? {
            return Ok(len);
        }
        if let Some(broken) = self.progress.broken.get() {
            return Err(io::Error::other(broken.cause.clone()));
        }
        match self.stream.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Err(error),
            Err(error) => Err(self.progress.fail_by(&error)),
            // The tar reader stops at the mark behind the last file.
            Ok(0) if !buffer.is_empty() => {
                Err(self.progress.fail("it is cut off".into(), BreakKind::Cut))
            }
            Ok(len) => {
                self.progress.offset.update(|offset| offset + len as u64);
                if self.progress.is_overrun() {
                    return Err(io::Error::other(
                        "the header of a file in it takes over 64 KiB",
                    ));
                }
                Ok(len)
            }
        }
    }
}
