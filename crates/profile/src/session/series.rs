//! The files of a continuous recording as one session.
//!
//! Each file is read by a session of its own, with its own maps and names, so a reboot between two
//! changes nothing. Those sessions share the catalog and the names of threads and cgroups with the
//! one that the view has, and their samples are shown with times in UTC.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perfdata::Provenance;
use perfdata::series::{self, Member};

use super::Session;

/// Opens one file, as the command would if it were the only one.
pub type Opener = dyn Fn(&Path) -> Result<Session, String> + Send + Sync;

/// The files of a folder that may have samples of some period.
pub struct Series {
    folder: PathBuf,
    pub members: Vec<Member>,
    /// That of the whole folder, in nanoseconds since 1970.
    pub span: Range<i64>,
    open: Box<Opener>,
}

/// What opening a member gave.
pub enum Part {
    Open {
        session: Box<Session>,
        /// Its recorder has not closed it, so it is cut off by nature.
        is_unfinished: bool,
    },
    /// The folder's bounds, or whoever collects its files, have removed it meanwhile.
    Gone,
    Unreadable(String),
}

/// A sample has its time a moment before it is written, and file times are coarse.
const WRITE_DELAY: i64 = 1_000_000_000;

impl Series {
    /// `None` for a path that is no folder with files of a continuous recording. No file is opened.
    pub fn find(
        folder: &Path,
        period: &Range<i64>,
        open: Box<Opener>,
    ) -> io::Result<Option<Series>> {
        if !folder.is_dir() {
            return Ok(None);
        }
        let mut members = series::list(folder)?;
        let Some(first) = members.first() else {
            return Ok(None);
        };
        let span = first.start..members.iter().map(end_of).max().unwrap_or(i64::MAX);
        members.retain(|member| member.start < period.end && end_of(member) >= period.start);
        Ok(Some(Series {
            folder: folder.into(),
            members,
            span,
            open,
        }))
    }

    pub fn open(&self, member: &Member) -> Part {
        let cause = match (self.open)(&member.path) {
            Ok(session) => {
                return Part::Open {
                    session: session.into(),
                    is_unfinished: member.end.is_none(),
                };
            }
            Err(cause) => cause,
        };
        if member.path.symlink_metadata().is_ok() {
            // A recorder makes its file a moment before it writes the header.
            let is_empty = member.path.metadata().is_ok_and(|it| it.len() == 0);
            if is_empty && member.end.is_none() {
                return Part::Gone;
            }
            return Part::Unreadable(cause);
        }

        let members = series::list(&self.folder).unwrap_or_default();
        let is_completed = |it: &&Member| it.start == member.start && it.end.is_some();
        match members.iter().find(is_completed) {
            Some(completed) if member.end.is_none() => self.open(completed),
            _ => Part::Gone,
        }
    }

    /// Its header is that of the newest complete file, with the times of all. It fails where no
    /// file can be opened.
    pub fn into_session(self, period: &Range<i64>) -> Result<Session, String> {
        let mut candidates: Vec<&Member> = self.members.iter().rev().collect();
        candidates.sort_by_key(|member| member.end.is_none());
        let mut failure = format!("the files of {} are gone", self.folder.display());
        for member in candidates {
            match self.open(member) {
                Part::Open { session, .. } => return Ok(self.lead(*session, period)),
                Part::Unreadable(cause) => failure = cause,
                Part::Gone => {}
            }
        }
        Err(failure)
    }

    fn lead(self, mut session: Session, period: &Range<i64>) -> Session {
        let first = self.members[0].start.max(period.start);
        let ends = self.members.iter().map(end_of);
        let last = ends.max().unwrap_or(first).min(period.end);
        session.provenance.utc_offset = Some(0);

        let features = &mut Arc::make_mut(&mut session.header).features;
        features.set_sample_times(first.max(0) as u64, last.max(0) as u64);
        features.set_provenance(&session.provenance);
        session.path = self.folder.clone();
        session.series = Some(self);
        session
    }
}

/// An open file has no sample from after it was last written to.
fn end_of(member: &Member) -> i64 {
    if let Some(end) = member.end {
        return end;
    }
    let modified = member.path.metadata().and_then(|found| found.modified());
    let since_1970 = modified
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    match since_1970.map(|time| i64::try_from(time.as_nanos())) {
        Some(Ok(time)) => time.max(member.start).saturating_add(WRITE_DELAY),
        _ => i64::MAX,
    }
}

/// No time lies in it.
pub(crate) const NEVER: RangeInclusive<u64> = RangeInclusive::new(1, 0);

/// A period in UTC on a recording's own clock. `None` where the recording does not tie the two.
pub fn times_within(provenance: &Provenance, period: &Range<i64>) -> Option<RangeInclusive<u64>> {
    let offset = i128::from(provenance.utc_offset?);
    let first = i128::from(period.start) - offset;
    let last = i128::from(period.end) - offset - 1;
    if last < 0 {
        return Some(NEVER);
    }
    let clamped = |time: i128| time.clamp(0, u64::MAX.into()) as u64;
    Some(clamped(first)..=clamped(last))
}
