//! The folder of a continuous recording: a series of recordings, each named for its span in UTC.
//!
//! ```text
//! 20261224T031000.120Z-20261224T031100.121Z.data   complete
//! 20261224T031100.120Z-open.data                   being written, or left by a killed recorder
//! 20261224T031100.120Z-open.header                 a recording without records: that one's header
//! .debug/                                          the build-id cache
//! ```
//!
//! The names are the only index, so files may be removed or copied at will.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// The folder's own build-id cache.
pub const CACHE: &str = ".debug";
/// Where its Parquet files go by default.
pub const PARQUET: &str = "parquet";

const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";
const OPEN: &str = "open";
const DATA: &str = "data";
const HEADER: &str = "header";
/// The resolution of the names, in nanoseconds.
pub const MILLISECOND: i64 = 1_000_000;

/// One file of a series. Times are nanoseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub path: PathBuf,
    /// No sample is older. It stays the same when the file is completed.
    pub start: i64,
    /// No sample is later. `None` until the file is complete.
    pub end: Option<i64>,
}

impl Member {
    /// The span is widened to whole milliseconds.
    pub fn new(folder: &Path, start: i64, end: Option<i64>) -> Member {
        let start = floor(start);
        let end = end.map(|end| floor(end.saturating_add(MILLISECOND - 1)));
        let until = end.map_or(OPEN.into(), stamp);
        Member {
            path: folder.join(format!("{}-{until}.{DATA}", stamp(start))),
            start,
            end,
        }
    }

    /// `None` for a path that is not named like a member.
    pub fn at(path: &Path) -> Option<Member> {
        if path.extension()? != DATA {
            return None;
        }
        let (start, until) = path.file_stem()?.to_str()?.split_once('-')?;
        let end = match until {
            OPEN => None,
            _ => Some(parse_stamp(until)?),
        };
        Some(Member {
            path: path.into(),
            start: parse_stamp(start)?,
            end,
        })
    }

    /// Where an open member has the header that it lacks until it is complete.
    pub fn header_path(&self) -> PathBuf {
        self.path.with_extension(HEADER)
    }
}

/// The members in `folder`, the oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<Member>> {
    let mut members = Vec::new();
    for entry in folder.read_dir()? {
        members.extend(Member::at(&entry?.path()));
    }
    // A recorder that is killed while it repairs a file leaves both forms of it.
    members.sort_by_key(|member| (member.start, member.end.is_none(), member.end));
    members.dedup_by(|later, kept| later.start == kept.start && later.end.is_none());
    Ok(members)
}

fn floor(time: i64) -> i64 {
    time - time.rem_euclid(MILLISECOND)
}

/// A time as it stands in a name.
pub fn stamp(time: i64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).expect("64 bits are within its range");
    time.strftime(STAMP).to_string()
}

pub fn parse_stamp(text: &str) -> Option<i64> {
    let time = DateTime::strptime(STAMP, text).ok()?;
    let nanoseconds = TimeZone::UTC.to_timestamp(time).ok()?.as_nanosecond();
    nanoseconds.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_its_span_and_gives_it_back() {
        let start = 1_798_081_800_120_999_999;
        let member = Member::new(Path::new("f"), start, Some(start + 60_000_000_002));
        let name = "f/20261224T031000.120Z-20261224T031100.122Z.data";
        assert_eq!(member.path, Path::new(name));
        assert_eq!(Member::at(&member.path), Some(member));

        let open = Member::new(Path::new("f"), 0, None);
        assert_eq!(open.path, Path::new("f/19700101T000000.000Z-open.data"));
        assert_eq!(Member::at(&open.header_path()), None);
        assert_eq!(Member::at(&open.path), Some(open));
        for foreign in ["perf.data", "a-b.data", "99991231T000000.000Z-open.data"] {
            assert_eq!(Member::at(Path::new(foreign)), None);
        }
    }
}
