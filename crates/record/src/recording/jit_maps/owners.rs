//! Dividing the lines of a perf map among the programs that had its pid.

use std::ops::{Range, RangeInclusive};

use symbols::{Captured, CapturedFile};

use super::versions::{Sighting, Versions};
use crate::recording::copies::Copies;
use crate::recording::programs::Programs;
use crate::recording::record_clock::TICK;

/// A program that has mapped memory for code.
struct Owner {
    life: Range<u64>,
    first_map: u64,
    lines: Vec<u8>,
    /// Times, each with the length of `lines` then. They date the lines, for addresses that are
    /// used more than once.
    growth: Vec<(u64, u64)>,
    /// The file had lines before the program began.
    found_lines: bool,
}

/// `map_times` are times at which programs with this pid mapped memory for code.
pub(super) fn divide(
    pid: i32,
    map_times: &[u64],
    versions: &Versions,
    programs: &Programs,
    copies: &Copies,
) -> Vec<CapturedFile> {
    let mut owners = list_owners(pid, map_times, programs);
    for version in versions.all().unwrap_or_default() {
        let Ok(content) = version.read(0..u64::MAX, copies) else {
            return Vec::new();
        };
        let mut start = 0;
        let mut last_owner = None;
        for sighting in &version.sightings {
            let end = content.len().min(sighting.len as usize);
            let owner = find_owner(&owners, sighting, start == 0);
            if let Some(index) = owner {
                owners[index].add(&content[start..end], sighting, owner == last_owner);
            }
            for later in &mut owners[owner.map_or(0, |index| index + 1)..] {
                later.found_lines |= sighting
                    .written
                    .as_ref()
                    .is_none_or(|it| *it.start() < later.life.start);
            }
            start = end;
            last_owner = owner;
        }
    }
    owners
        .into_iter()
        .filter_map(|owner| owner.into_file(pid))
        .collect()
}

/// In the order of time.
fn list_owners(pid: i32, map_times: &[u64], programs: &Programs) -> Vec<Owner> {
    let mut times = map_times.to_vec();
    times.sort();
    times.dedup_by_key(|time| programs.life_at(pid, *time));
    let owners = times.into_iter().map(|time| Owner {
        life: programs.life_at(pid, time),
        first_map: time,
        lines: Vec::new(),
        growth: Vec::new(),
        found_lines: false,
    });
    owners.collect()
}

/// The index of the program that wrote what a sighting adds. `is_new`: that starts the file.
fn find_owner(owners: &[Owner], sighting: &Sighting, is_new: bool) -> Option<usize> {
    let written = sighting.written.as_ref()?;
    let likely = owners
        .iter()
        .rposition(|owner| owner.has_likely_begun(written));
    let next = likely.map_or(0, |index| index + 1);
    let may_be_next = owners
        .get(next)
        .is_some_and(|owner| owner.life.start <= sighting.now.min(*written.end()));

    // Programs seldom start their own file anew, and always that of another.
    let likely = likely.filter(|&index| *written.start() < owners[index].life.end);
    match likely {
        Some(index) if may_be_next && is_new && !owners[index].lines.is_empty() => Some(next),
        Some(index) => Some(index),
        None => may_be_next.then_some(next),
    }
}

impl Owner {
    fn has_likely_begun(&self, written: &RangeInclusive<u64>) -> bool {
        self.life.start <= *written.start()
            || self.first_map <= written.start().saturating_add(TICK)
    }

    /// `continues`: the bytes follow the last ones in the same file.
    fn add(&mut self, bytes: &[u8], sighting: &Sighting, continues: bool) {
        if !continues {
            // What was cut off may be a part of a name.
            let whole = self
                .lines
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |at| at + 1);
            self.lines.truncate(whole);
            for (_, len) in &mut self.growth {
                *len = (*len).min(whole as u64);
            }
        }

        let mut time = sighting.now;
        if sighting.was_idle {
            // All records so far are older than the new lines, however long ago the newest is.
            time += 1;
            if !self.growth.is_empty() {
                self.growth.push((time, self.lines.len() as u64));
            }
        }
        self.lines.extend_from_slice(bytes);
        self.growth.push((time, self.lines.len() as u64));
    }

    fn into_file(self, pid: i32) -> Option<CapturedFile> {
        let content = if !self.lines.is_empty() {
            Captured::Copy(self.lines.into())
        } else if self.found_lines {
            Captured::Lost
        } else {
            return None;
        };
        Some(CapturedFile {
            path: format!("/tmp/perf-{pid}.map").into(),
            build_id: None,
            inode: None,
            content,
            during: self.life,
            growth: self.growth,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;
    use std::time::SystemTime;

    use super::super::versions::Look;
    use super::*;
    use crate::recording::record_clock::RecordClock;

    const PID: i32 = 7;
    const SECOND: u64 = 1_000_000_000;

    /// The clock has seen no record, so a write counts as of the look that finds it.
    #[derive(Default)]
    struct Scene {
        versions: Versions,
        copies: Copies,
        programs: Programs,
        map_times: Vec<u64>,
        last_look: u64,
    }

    impl Scene {
        fn start_compiler(&mut self, time: u64) {
            self.programs.start(PID, time);
            self.map_times.push(time + 1);
        }

        fn write(&mut self, mut file: &File, text: &str, now: u64) {
            file.write_all(text.as_bytes()).unwrap();
            let look = Look {
                now,
                before: self.last_look,
                was_idle: std::mem::replace(&mut self.last_look, now) == now,
                clock: &RecordClock::new(),
                earliest: SystemTime::UNIX_EPOCH,
                is_last: false,
                copies: &self.copies,
            };
            self.versions.look_at(file, &look);
        }

        fn files(&self) -> Vec<CapturedFile> {
            divide(
                PID,
                &self.map_times,
                &self.versions,
                &self.programs,
                &self.copies,
            )
        }

        fn texts(&self) -> Vec<String> {
            let texts = self.files().into_iter().map(|file| match file.content {
                Captured::Copy(bytes) => String::from_utf8(bytes.to_vec()).unwrap(),
                other => format!("{other:?}"),
            });
            texts.collect()
        }
    }

    fn appended_file() -> File {
        tempfile::Builder::new()
            .append(true)
            .tempfile()
            .unwrap()
            .into_file()
    }

    #[test]
    fn a_line_written_while_nothing_is_sampled_is_later_than_every_sample() {
        let mut scene = Scene::default();
        let file = appended_file();
        scene.start_compiler(1);
        for (text, now) in [("old\n", 5), ("", 900), ("new\n", 900)] {
            scene.write(&file, text, now);
        }
        assert_eq!(scene.files()[0].growth, [(5, 4), (901, 4), (901, 8)]);
    }

    #[test]
    fn each_program_has_the_lines_that_it_wrote() {
        let mut scene = Scene::default();
        let file = appended_file();
        scene.write(&file, "earlier\n", SECOND);
        scene.start_compiler(2 * SECOND);
        scene.write(&file, "appen", 3 * SECOND);
        scene.write(&file, "ded\n", 4 * SECOND);

        scene.start_compiler(5 * SECOND);
        file.set_len(0).unwrap();
        scene.write(&file, "truncated, and longer than before\n", 6 * SECOND);

        scene.start_compiler(7 * SECOND);
        scene.write(&file, "", 8 * SECOND);

        scene.start_compiler(9 * SECOND);
        scene.write(&appended_file(), "anew\n", 10 * SECOND);
        assert_eq!(
            scene.texts(),
            [
                "appended\n",
                "truncated, and longer than before\n",
                "Lost",
                "anew\n"
            ]
        );
        assert_eq!(scene.files()[1].during, 5 * SECOND..7 * SECOND);
    }

    #[test]
    fn a_program_that_rewrites_its_file_keeps_the_whole_lines_of_both() {
        let mut scene = Scene::default();
        let file = appended_file();
        scene.start_compiler(1);
        scene.write(&file, "first\ncut o", SECOND);
        file.set_len(0).unwrap();
        scene.write(&file, "second\n", 2 * SECOND);
        assert_eq!(scene.texts(), ["first\nsecond\n"]);
        assert_eq!(scene.files()[0].growth, [(SECOND, 6), (2 * SECOND, 13)]);
    }
}
