//! `--switch-output`: closes the file now and then, and gives it a name with the time.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::options::{Options, Trigger};
use super::output::{self, with_suffix};
use super::segment::{Namer, Segment, Written};
use crate::Notice;

/// Files that come faster than they can be named would use up the memory.
const MAX_COMPLETING: usize = 4;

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
        Rotator {
            scope,
            options,
            namer,
            started: Instant::now(),
            last_stamp: 0,
            earlier_size: 0,
            completing: VecDeque::new(),
            kept: VecDeque::new(),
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
        self.started = Instant::now();
        self.earlier_size += segment.size();

        let name = self.stamped(segment.output.place().ok_or(io::ErrorKind::Unsupported)?);
        let mut hidden = std::ffi::OsString::from(".");
        hidden.push(name.file_name().unwrap_or_default());
        segment.output.rename(name.with_file_name(hidden))?;

        let options = self.options;
        let namer = self.namer;
        let job = self
            .scope
            .spawn(move || segment.complete(now, options, namer, false, Some(name)));
        self.completing.push_back(job);
        Ok(())
    }

    /// Announces the files that have become complete. It waits only if too many have not.
    pub fn announce_complete(&mut self, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        while let Some(oldest) = self.completing.front()
            && (oldest.is_finished() || self.completing.len() > MAX_COMPLETING)
        {
            self.wait_for_oldest(tell)?;
        }
        Ok(())
    }

    fn wait_for_oldest(&mut self, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        if let Some(job) = self.completing.pop_front()
            && let Ok(written) = job.join()
        {
            self.announce(&mut written?, tell)?;
        }
        Ok(())
    }

    pub fn complete_last(
        &mut self,
        segment: Segment,
        now: u64,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<Written> {
        while !self.completing.is_empty() {
            self.wait_for_oldest(tell)?;
        }

        let name = match segment.output.place() {
            Some(name) if self.options.rotation.is_some() => Some(self.stamped(name)),
            _ => None,
        };
        let mut written = segment.complete(now, self.options, self.namer, true, name)?;
        self.announce(&mut written, tell)?;
        written.size += self.earlier_size;
        Ok(written)
    }

    fn announce(&mut self, written: &mut Written, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        for note in written.diagnostics.drain(..) {
            tell(Notice::Diagnostic(note));
        }
        let (Some(rotation), Some(path)) = (&self.options.rotation, &written.path) else {
            return Ok(());
        };
        tell(Notice::Progress(format!("Dump {}", path.display())));

        self.kept.push_back(path.clone());
        let max_files = rotation.max_files.unwrap_or(usize::MAX);
        let surplus = self.kept.len().saturating_sub(max_files);
        for old in self.kept.drain(..surplus) {
            // Whoever collects the files may have moved one already.
            if old.exists() {
                output::remove(&old)?;
            }
        }
        Ok(())
    }
}
