//! `--switch-output` and the dumps of `--overwrite`: when the next file is due, and what each is
//! called.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use perfdata::Header;
use perfdata::series::{MILLISECOND, Member};

use super::completion::{Completion, Place};
use super::flight::Dump;
use super::options::{Options, Trigger};
use super::output::{self, Destination, Output, with_suffix};
use super::segment::{Segment, Store, Written};
use super::utc;
use crate::Notice;

/// While this many files wait for their names, the next switch is put off.
const MAX_COMPLETING: usize = 4;
/// No file of a folder takes more than one part in this many of its size.
const FEWEST_FILES: u64 = 4;

pub(super) struct Rotator<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    options: &'env Options,
    completion: &'env Completion<'env>,
    /// That of the current file.
    started: Instant,
    /// The current file, in a folder.
    member: Option<Member>,
    /// What was not drained then is newer.
    last_drain: Instant,
    /// In hundredths of a second since 1970.
    last_stamp: u64,
    earlier_size: u64,
    /// The samples that the flight recorder's dumps have held.
    dumped_samples: u64,
    /// Files that are getting their names while the next is recorded.
    completing: VecDeque<Job<'scope>>,
    kept: VecDeque<PathBuf>,
    /// `snapshot` commands whose file is complete, and which have not been answered.
    pub answerable: usize,
}

struct Job<'scope> {
    thread: ScopedJoinHandle<'scope, io::Result<Written>>,
    /// The `snapshot` commands that asked for it.
    requests: usize,
}

impl<'scope, 'env> Rotator<'scope, 'env> {
    /// `member` is the first file, in a folder.
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        completion: &'env Completion<'env>,
        member: Option<Member>,
    ) -> Self {
        Rotator {
            scope,
            options: completion.options,
            completion,
            started: Instant::now(),
            member,
            last_drain: Instant::now(),
            last_stamp: 0,
            earlier_size: 0,
            dumped_samples: 0,
            completing: VecDeque::new(),
            kept: VecDeque::new(),
            answerable: 0,
        }
    }

    fn trigger(&self) -> Option<Trigger> {
        self.options.rotation.as_ref()?.trigger
    }

    /// A switch would have to wait, and the rings would overflow meanwhile.
    pub fn is_busy(&self) -> bool {
        self.completing.len() >= MAX_COMPLETING
    }

    pub fn time_left(&self) -> Duration {
        match self.trigger() {
            Some(Trigger::Time(period)) if !self.is_busy() => {
                period.saturating_sub(self.started.elapsed())
            }
            _ => Duration::MAX,
        }
    }

    pub fn begin_round(&mut self) {
        self.last_drain = Instant::now();
    }

    pub fn obeys_signal(&self) -> bool {
        let options = self.options;
        self.trigger() == Some(Trigger::Signal)
            || options.window.is_some()
            || options.retention.is_some()
    }

    pub fn is_due(&self, size: u64) -> bool {
        if let Some(retention) = &self.options.retention
            && size >= retention.size / FEWEST_FILES
            && self.started.elapsed().as_secs() > 0
        {
            return true;
        }
        match self.trigger() {
            Some(Trigger::Size(limit)) => size >= limit,
            _ => self.time_left().is_zero(),
        }
    }

    /// The bytes of records in the files before the current one.
    pub fn earlier_size(&self) -> u64 {
        self.earlier_size
    }

    pub fn dumped_samples(&self) -> u64 {
        self.dumped_samples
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

    /// Where the current file goes, if it ends now.
    fn place_of(&mut self, segment: &Segment, newest: u64) -> Place {
        if let Some(open) = self.member.clone() {
            let by_the_clock = open.start + self.started.elapsed().as_nanos() as i64;
            let end = by_the_clock.max(segment.utc_of(newest).unwrap_or(0));
            return Place::InFolder { open, end };
        }
        match segment.output.place() {
            Some(name) if self.options.rotation.is_some() => Place::Renamed(self.stamped(name)),
            _ => Place::Same,
        }
    }

    /// The member for samples from `start` on. Its name is not that of the one before.
    fn next_member(&mut self, mut start: i64) -> Option<Member> {
        let folder = self.completion.folder.as_ref()?;
        if let Some(previous) = &self.member
            && (previous.start..previous.start + MILLISECOND).contains(&start)
        {
            start += MILLISECOND;
        }
        self.member = Some(folder.open_member(start));
        self.member.clone()
    }

    /// Hands a closed file over. It gets its final name only when it is complete.
    pub fn retire(&mut self, mut segment: Segment, now: u64, requests: usize) -> io::Result<()> {
        self.earlier_size += segment.size();
        let place = self.place_of(&segment, now);
        if let Place::Renamed(name) = &place {
            let mut hidden = std::ffi::OsString::from(".");
            hidden.push(name.file_name().unwrap_or_default());
            segment.output.rename(name.with_file_name(hidden))?;
        }

        let completion = self.completion;
        self.spawn(requests, move || {
            completion.complete(segment, now, place, false)
        })
    }

    fn spawn(
        &mut self,
        requests: usize,
        work: impl FnOnce() -> io::Result<Written> + Send + 'scope,
    ) -> io::Result<()> {
        let builder = std::thread::Builder::new().name("names".into());
        let thread = builder.spawn_scoped(self.scope, work)?;
        self.completing.push_back(Job { thread, requests });
        Ok(())
    }

    /// The output of the file after the one that was retired, and its member in a folder.
    pub fn next_output(&mut self) -> io::Result<(Output, Option<Member>)> {
        self.started = self.last_drain;
        // A sample has its time a moment before it is in the ring.
        let start = utc::now() - self.last_drain.elapsed().as_nanos() as i64 - MILLISECOND;
        let member = self.next_member(start);
        let mut output = open_output(self.options, member.as_ref())?;
        output.start()?;
        Ok((output, member))
    }

    fn output_for_dump(&mut self, dump: &Dump, header: &Header) -> io::Result<(Output, Place)> {
        let first = dump.first_sample_time(&header.events);
        let start = first.and_then(|time| header.features.provenance().utc(time));
        let start = start.unwrap_or(dump.end);
        if let Some(open) = self.next_member(start) {
            let output = open_output(self.options, Some(&open))?;
            let end = dump.end;
            return Ok((output, Place::InFolder { open, end }));
        }
        let Destination::Path(path) = &self.options.destination else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let stamped = Destination::Path(self.stamped(path));
        Ok((Output::open(&stamped, self.options.kcore)?, Place::Same))
    }

    /// Has a dump written while the recording goes on.
    pub fn dump(&mut self, dump: Dump, header: Header, requests: usize) -> io::Result<()> {
        self.started = Instant::now();
        let (output, place) = self.output_for_dump(&dump, &header)?;
        let completion = self.completion;
        self.spawn(requests, move || {
            let segment = completion.write_dump(output, &header, dump)?;
            completion.complete(segment, 0, place, false)
        })
    }

    /// `pipe` is the output, if it is one that could not be opened again.
    pub fn dump_last(
        &mut self,
        dump: Dump,
        header: &Header,
        pipe: Option<Output>,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<Written> {
        self.wait_for_all(tell)?;
        let (output, place) = match pipe {
            Some(pipe) => (pipe, Place::Same),
            None if self.options.rotation.is_some() => self.output_for_dump(&dump, header)?,
            None => (open_output(self.options, None)?, Place::Same),
        };
        let segment = self.completion.write_dump(output, header, dump)?;
        let written = self.completion.complete(segment, 0, place, true)?;
        self.announce_last(written, tell)
    }

    /// Announces the files that have become complete.
    pub fn announce_complete(&mut self, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        while let Some(oldest) = self.completing.front()
            && oldest.thread.is_finished()
        {
            self.wait_for_oldest(tell)?;
        }
        Ok(())
    }

    fn wait_for_all(&mut self, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        while !self.completing.is_empty() {
            self.wait_for_oldest(tell)?;
        }
        Ok(())
    }

    fn wait_for_oldest(&mut self, tell: &mut dyn FnMut(Notice)) -> io::Result<()> {
        if let Some(job) = self.completing.pop_front()
            && let Ok(written) = job.thread.join()
        {
            let mut written = written?;
            if self.options.window.is_some() {
                self.earlier_size += written.size;
            }
            self.announce(&mut written, true, tell)?;
            self.answerable += job.requests;
        }
        Ok(())
    }

    pub fn complete_last(
        &mut self,
        segment: Segment,
        now: u64,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<Written> {
        let place = self.place_of(&segment, now);
        self.wait_for_all(tell)?;
        let written = self.completion.complete(segment, now, place, true)?;
        self.announce_last(written, tell)
    }

    fn announce_last(
        &mut self,
        mut written: Written,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<Written> {
        self.announce(&mut written, self.options.rotation.is_some(), tell)?;
        written.size += self.earlier_size;
        Ok(written)
    }

    /// `is_one_of_many`: it does not have the name that the user gave.
    fn announce(
        &mut self,
        written: &mut Written,
        is_one_of_many: bool,
        tell: &mut dyn FnMut(Notice),
    ) -> io::Result<()> {
        self.dumped_samples += written.copied_samples;
        for note in written.diagnostics.drain(..) {
            tell(Notice::Diagnostic(note));
        }
        if is_one_of_many && let Some(path) = &written.path {
            tell(Notice::Progress(format!("Dump {}", path.display())));
            self.remove_surplus(path)?;
        }
        Ok(())
    }

    fn remove_surplus(&mut self, newest: &Path) -> io::Result<()> {
        let max_files = self.options.rotation.as_ref().and_then(|it| it.max_files);
        // A folder counts its own files, those of earlier runs too.
        let (Some(max_files), None) = (max_files, &self.completion.folder) else {
            return Ok(());
        };
        self.kept.push_back(newest.into());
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

pub(super) fn open_output(options: &Options, member: Option<&Member>) -> io::Result<Output> {
    match member {
        Some(member) => Output::open(&Destination::Path(member.path.clone()), false),
        None => Output::open(&options.destination, options.kcore),
    }
}
