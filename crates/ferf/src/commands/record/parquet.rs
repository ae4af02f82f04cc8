//! `record --parquet`: each file of a folder once more, in the layout that query engines know.

use std::fmt::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use perfdata::{Header, features, series};
use profile::{Input, Request, Session, Window};
use symbols::LocalHost;
use views::export::{Format, Options, exporter};

use crate::output;

const DAY: i64 = 86_400_000_000_000;

pub struct ParquetFolder {
    pub root: PathBuf,
    pub names: symbols::Options,
}

/// The part of a recording that lies in one day.
struct Day {
    /// In nanoseconds since 1970.
    midnight: i64,
    window: Window,
}

impl ParquetFolder {
    /// Writes `date=DATE/host=HOST/START.parquet` for each day that has samples.
    pub fn publish(&self, recording: &Path, start: i64) -> anyhow::Result<()> {
        let first = self.open(recording)?;
        let host = first.header.features.string(features::HOSTNAME);
        let host = format!("host={}", escaped(host.unwrap_or_default()));
        let days = days_of(&first.header);

        let mut unread = Some(first);
        for day in days {
            let midnight = jiff::Timestamp::from_nanosecond(day.midnight.into())?;
            let date = midnight.strftime("date=%Y-%m-%d").to_string();
            let folder = self.root.join(date).join(&host);
            std::fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            let session = match unread.take() {
                Some(session) => session,
                None => self.open(recording)?,
            };
            let name = format!("{}.parquet", series::stamp(start));
            write(&session, day.window, &folder.join(name))?;
        }
        Ok(())
    }

    fn open(&self, recording: &Path) -> anyhow::Result<Session> {
        let input = Input::open(recording, Arc::new(LocalHost), self.names.clone())?;
        Ok(input.into_session()?)
    }
}

fn write(session: &Session, window: Window, path: &Path) -> anyhow::Result<()> {
    // Inlined calls would cost the DWARF of every caller, in every file.
    let options = Options {
        inlines: false,
        ..Options::default()
    };
    let request = Request {
        window,
        workers: NonZero::new(1),
        ..Request::default()
    };
    output::to_path_durably(path, |out| {
        let mut exporter = exporter(Format::Parquet, &options, out)?;
        exporter.read(session, &request)?;
        exporter.finish()?;
        Ok(())
    })
}

fn days_of(header: &Header) -> Vec<Day> {
    let provenance = header.features.provenance();
    let (Some((first, last)), Some(offset)) =
        (header.features.sample_times(), provenance.utc_offset)
    else {
        return Vec::new();
    };
    let number_of = |time| provenance.utc(time).unwrap_or(0).div_euclid(DAY);
    let on_own_clock = |utc: i64| u64::try_from(utc.saturating_sub(offset)).unwrap_or(0);

    let mut days = Vec::new();
    for number in number_of(first)..=number_of(last) {
        let midnight = number * DAY;
        let times = on_own_clock(midnight)..=on_own_clock(midnight.saturating_add(DAY - 1));
        let window = Window {
            times: vec![times],
            ..Window::default()
        };
        days.push(Day { midnight, window });
    }
    days
}

/// As engines expect a value in the name of a partition.
fn escaped(host: &[u8]) -> String {
    let mut text = String::new();
    for &byte in host {
        if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            text.push(byte.into());
        } else {
            _ = write!(text, "%{byte:02X}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use perfdata::Provenance;

    use super::*;

    #[test]
    fn a_file_that_spans_midnight_is_split_there() {
        let mut made = testkit::Recording::with_chains();
        made.features.set_sample_times(900, 1100);
        made.features.set_provenance(&Provenance {
            utc_offset: Some(5 * DAY - 1000),
            ..Provenance::default()
        });
        let days = days_of(&made.header());
        let midnights: Vec<i64> = days.iter().map(|day| day.midnight).collect();
        assert_eq!(midnights, [4 * DAY, 5 * DAY]);
        assert_eq!(days[0].window.times, [0..=999]);
        assert_eq!(days[1].window.times, [1000..=999 + DAY as u64]);
    }

    #[test]
    fn a_host_cannot_leave_its_folder() {
        assert_eq!(escaped(b"../web 1=\xff"), "..%2Fweb%201%3D%FF");
    }
}
