//! `--switch-output`: closes the file now and then, and gives it a name with the time.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::output::{self, with_suffix};
use super::segment::{Segment, Written};
use super::{Namer, Options};
use crate::Notice;

/// Without a trigger, there is one file, named with the time at its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rotation {
    pub trigger: Option<Trigger>,
    /// Older files of this recording are removed.
    pub most_files: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// SIGUSR2.
    Signal,
    Size(u64),
    Time(Duration),
}

pub(super) struct Rotator<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    options: &'env Options,
    namer: &'env Namer<'env>,
    started: Instant,
    /// In hundredths of a second since 1970.
    last_stamp: u64,
    earlier_size: u64,
    /// Files that are getting their names while the next is recorded.
    completing: VecDeque<ScopedJoinHandle<'scope, io::Result<Written>>>,
    kept: VecDeque<PathBuf>,
}

impl<'scope, 'env> Rotator<'scope, 'env> {
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        options: &'env Options,
        namer: &'env Namer<'env>,
    ) -> Self {
        let (completing, kept) = Default::default();
        Rotator {
            scope,
            options,
            namer,
            started: Instant::now(),
            last_stamp: 0,
            earlier_size: 0,
            completing,
            kept,
        }
    }

    fn trigger(&self) -> Option<Trigger> {
        self.options.rotation.as_ref()?.trigger
    }

    pub fn time_left(&self) -> Duration {
        match self.trigger() {
            Some(Trigger::Time(period)) => period.saturating_sub(self.started.elapsed()),
            _ => Duration::MAX,
        }
    }

    pub fn is_due(&self, was_signalled: bool, size: u64) -> bool {
        match self.trigger() {
            Some(Trigger::Signal) => was_signalled,
            Some(Trigger::Size(limit)) => size >= limit,
            _ => self.time_left().is_zero(),
        }
    }

    /// The bytes of records in the files before the current one.
    pub fn earlier_size(&self) -> u64 {
        self.earlier_size
    }

    /// `NAME.YYYYMMDDhhmmssCC`, later than any before it.
    fn stamped(&mut self, name: &Path) -> PathBuf {
        self.last_stamp = (self.last_stamp + 1).max(output::since_epoch().as_millis() as u64 / 10);
        let time = sys::process::format_local_time(
            Duration::from_secs(self.last_stamp / 100),
            c"%Y%m%d%H%M%S",
        );
        with_suffix(name, &format!(".{time}{:02}", self.last_stamp % 100))
    }

    /// Moves a closed file out of the way. It gets its final name only when it is complete.
    pub fn retire(&mut self, mut segment: Segment, now: u64) -> io::Result<()> {
        (self.started, self.earlier_size) = (Instant::now(), self.earlier_size + segment.size());
        let name = self.stamped(segment.output.place().ok_or(io::ErrorKind::Unsupported)?);
        let mut hidden = std::ffi::OsString::from(".");
        hidden.push(name.file_name().unwrap_or_default());
        segment.output.rename(name.with_file_name(hidden))?;
        let (options, namer) = (self.options, self.namer);
        let namer = move |path: &Path, evidence| namer(path, evidence, false);
        self.completing.push_back(
            self.scope
                .spawn(move || segment.complete(now, options, namer, Some(name))),
        );
        Ok(())
    }

    /// Announces the files that have become complete.
    pub fn report(&mut self, wait: bool, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        // Files that come faster than they can be named would use up the memory.
        const MOST_AT_ONCE: usize = 4;
        while self
            .completing
            .front()
            .is_some_and(|job| wait || job.is_finished() || self.completing.len() > MOST_AT_ONCE)
        {
            if let Some(Ok(written)) = self.completing.pop_front().map(ScopedJoinHandle::join) {
                self.announce(&mut written?, tell)?;
            }
        }
        Ok(())
    }

    pub fn complete_last(
        &mut self,
        segment: Segment,
        now: u64,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<Written> {
        self.report(true, tell)?;
        let name = segment
            .output
            .place()
            .filter(|_| self.options.rotation.is_some())
            .map(|name| self.stamped(name));
        let namer = |path: &Path, evidence| (self.namer)(path, evidence, true);
        let mut written = segment.complete(now, self.options, namer, name)?;
        self.announce(&mut written, tell)?;
        written.size += self.earlier_size;
        Ok(written)
    }

    fn announce(&mut self, written: &mut Written, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        written
            .diagnostics
            .drain(..)
            .for_each(|note| tell(Notice::Diagnostic(note)));
        let (Some(rotation), Some(path)) = (&self.options.rotation, &written.path) else {
            return Ok(());
        };
        tell(Notice::Progress(format!("Dump {}", path.display())));
        self.kept.push_back(path.clone());
        let surplus = self
            .kept
            .len()
            .saturating_sub(rotation.most_files.unwrap_or(usize::MAX));
        // Whoever collects the files may have moved one already.
        self.kept
            .drain(..surplus)
            .filter(|old| old.exists())
            .try_for_each(|old| output::remove(&old))
    }
}
