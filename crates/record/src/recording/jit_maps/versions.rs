//! What one perf map's path has held. A version lasts for as long as the file only grows.

use std::fs::{File, Metadata};
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use crate::recording::copies::Copies;
use crate::recording::record_clock::RecordClock;

/// A recording embeds no larger file.
const MAX_SIZE: u64 = 1 << 30;
/// More at once would keep the rings waiting.
const MAX_PIECE: u64 = 4 << 20;
/// A file has only grown if it still has this many of the bytes that were copied last.
const COMPARED: u64 = 4096;

/// One look at all files.
pub(super) struct Look<'a> {
    /// The time of the newest record.
    pub now: u64,
    /// The same at the last look for this file, or 0. What is new was written after that.
    pub before: u64,
    /// No record has come since the last look.
    pub was_idle: bool,
    pub clock: &'a RecordClock,
    /// A file with an earlier date is not the process's.
    pub earliest: SystemTime,
    /// There may be no other.
    pub is_last: bool,
    pub copies: &'a Copies,
}

/// A look that found the file longer.
pub(super) struct Sighting {
    pub now: u64,
    pub was_idle: bool,
    pub len: u64,
    /// When it was last written to. `None` if that was before its process began.
    pub written: Option<RangeInclusive<u64>>,
}

#[derive(Default)]
pub(super) struct Version {
    inode: u64,
    modified: Option<SystemTime>,
    /// Where the copy is, in order.
    pieces: Vec<Range<u64>>,
    copied: u64,
    pub sightings: Vec<Sighting>,
}

#[derive(Default)]
pub(super) struct Versions {
    list: Vec<Version>,
    /// The file is too large, or there is no room for its copy. It is then read where it lies.
    has_failed: bool,
}

impl Versions {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// `None` if they are not whole.
    pub fn all(&self) -> Option<&[Version]> {
        (!self.has_failed).then_some(&self.list)
    }

    /// Returns the file's inode.
    pub fn look_at(&mut self, file: &File, look: &Look) -> Option<u64> {
        let metadata = file.metadata().ok()?;
        self.has_failed |= metadata.len() >= MAX_SIZE;
        if self.has_failed {
            return Some(metadata.ino());
        }
        if !self
            .list
            .last()
            .is_some_and(|last| last.is_continued_by(file, &metadata, look.copies))
        {
            self.list.push(Version {
                inode: metadata.ino(),
                ..Version::default()
            });
        }
        match self.list.last_mut()?.catch_up(file, &metadata, look) {
            // It was truncated meanwhile, which the next look finds.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            result => self.has_failed = result.is_err(),
        }
        Some(metadata.ino())
    }
}

impl Version {
    fn len(&self) -> u64 {
        self.sightings.last().map_or(0, |sighting| sighting.len)
    }

    fn is_continued_by(&self, file: &File, metadata: &Metadata, copies: &Copies) -> bool {
        if metadata.ino() != self.inode || metadata.len() < self.len() {
            return false;
        }
        if metadata.len() == self.len() {
            return self.len() == 0 || metadata.modified().ok() == self.modified;
        }
        let end = self.copied.saturating_sub(COMPARED)..self.copied;
        let mut found = vec![0; (end.end - end.start) as usize];
        file.read_exact_at(&mut found, end.start).is_ok()
            && self.read(end, copies).is_ok_and(|copy| copy == found)
    }

    fn catch_up(&mut self, file: &File, metadata: &Metadata, look: &Look) -> io::Result<()> {
        if metadata.len() > self.len() {
            let modified = metadata.modified()?;
            self.modified = Some(modified);
            let written = look.clock.time_of(modified).unwrap_or(look.now..=look.now);
            let written = look.before.max(*written.start())..=look.before.max(*written.end());
            self.sightings.push(Sighting {
                now: look.now,
                was_idle: look.was_idle,
                len: metadata.len(),
                written: (modified >= look.earliest).then_some(written),
            });
        }

        let most = if look.is_last { MAX_SIZE } else { MAX_PIECE };
        let end = metadata.len().min(self.copied + most);
        if end > self.copied {
            self.pieces.push(look.copies.add(file, self.copied..end)?);
            self.copied = end;
        }
        Ok(())
    }

    /// As much of a part as was copied.
    pub fn read(&self, part: Range<u64>, copies: &Copies) -> io::Result<Vec<u8>> {
        // The part that is compared lies at the end.
        let mut start = self.copied;
        let mut first = self.pieces.len();
        while start > part.start {
            first -= 1;
            start -= self.pieces[first].end - self.pieces[first].start;
        }

        let mut bytes = Vec::new();
        for piece in &self.pieces[first..] {
            let len = piece.end - piece.start;
            let from = part.start.saturating_sub(start);
            let to = part.end.saturating_sub(start).min(len);
            if from < to {
                copies.read(piece.start + from..piece.start + to, &mut bytes)?;
            }
            start += len;
        }
        Ok(bytes)
    }
}
