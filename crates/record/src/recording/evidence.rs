//! Evidence that outlives its [`super::capture::Capture`], for a dump of the flight recorder.
//!
//! A capture knows a file's versions by the times of the records that it saw. Where records are
//! replaced by a description, whose time is 0, those times have to be brought in line: between two
//! captures, and at the start of the dump.

use std::fs::File;

use base::BuildId;
use bstr::BString;
use hashbrown::HashMap;
use symbols::{Captured, CapturedFile};
use sys::procfs::path_of;

use super::capture::Evidence;

/// It has descriptors of its own for the files, so it can be used on another thread while the
/// capture goes on or is dropped.
pub(super) struct HeldEvidence {
    pub evidence: Evidence,
    pub kernel_build_id: Option<BuildId>,
    files: Vec<File>,
}

impl HeldEvidence {
    pub fn new(kernel_build_id: Option<BuildId>) -> HeldEvidence {
        HeldEvidence {
            evidence: Evidence::default(),
            kernel_build_id,
            files: Vec::new(),
        }
    }

    /// `later` is of a capture that began at `since`, after all that was added so far.
    pub fn add(&mut self, later: Evidence, since: u64) {
        self.evidence.modules.extend(later.modules);
        self.evidence.bpf_code.extend(later.bpf_code);

        let mut earlier = HashMap::<_, Vec<usize>>::new();
        for (index, file) in self.evidence.files.iter().enumerate() {
            earlier.entry(FileKey::of(file)).or_default().push(index);
        }
        for mut captured in later.files {
            let files = &mut self.evidence.files;
            let versions = earlier.get(&FileKey::of(&captured));
            let versions = versions.map_or(&[][..], Vec::as_slice);
            if let Some(index) = find_continued(files, versions, &captured) {
                let held = &mut files[index];
                if is_jit_file(held) || matches!(held.content, Captured::Open(_)) {
                    continue_with(held, captured);
                    continue;
                }
                // The binary was overwritten in place, so this may be another one.
                captured.during.start = captured.during.start.max(since);
                if captured.during.is_empty() {
                    continue;
                }
            }
            for &index in versions {
                let during = &mut files[index].during;
                if during.start < captured.during.start {
                    during.end = during.end.min(captured.during.start);
                }
            }
            self.hold(captured);
        }
    }

    fn hold(&mut self, mut captured: CapturedFile) {
        if let Captured::Open(local) = &captured.content {
            // Without a descriptor to spare, the file is looked for at its path, as any other.
            let Ok(file) = File::open(local) else {
                return;
            };
            captured.content = Captured::Open(path_of(&file));
            self.files.push(file);
        }
        self.evidence.files.push(captured);
    }

    /// For a dump that gives time 0 to all that happened up to `settled`. Without this, its maps
    /// would get the names of the first file that ever had their path.
    pub fn start_at(&mut self, settled: u64) {
        let files = &mut self.evidence.files;
        let mut latest_starts = HashMap::<_, u64>::new();
        for file in files.iter().filter(|file| file.during.start <= settled) {
            let latest = latest_starts.entry(FileKey::as_mapped(file)).or_default();
            *latest = file.during.start.max(*latest);
        }

        files.retain(|file| {
            let is_latest =
                latest_starts.get(&FileKey::as_mapped(file)) == Some(&file.during.start);
            // A binary's times are those of its maps, which may live on.
            file.during.end > settled || is_latest && !is_jit_file(file)
        });
        for file in files {
            if file.during.start <= settled {
                file.during.start = 0;
            }
        }
    }
}

/// Only a perf map has no inode.
fn is_jit_file(file: &CapturedFile) -> bool {
    file.inode.is_none() || symbols::is_jitdump(&file.path)
}

/// Which of `versions` a later capture has found again.
fn find_continued(
    files: &[CapturedFile],
    versions: &[usize],
    later: &CapturedFile,
) -> Option<usize> {
    let start_of = |index: &usize| files[*index].during.start;
    let mut versions = versions.iter().copied();
    if later.during.start != 0 {
        return versions.find(|index| start_of(index) == later.during.start);
    }
    let begun = versions.filter(|index| start_of(index) < later.during.end);
    begun.max_by_key(start_of)
}

fn continue_with(held: &mut CapturedFile, later: CapturedFile) {
    held.during.end = later.during.end;
    let is_perf_map = held.inode.is_none();
    match (&held.content, &later.content) {
        (_, Captured::Open(_)) => return,
        // A perf map that was started anew has lines that only the earlier capture saw.
        (Captured::Copy(old), Captured::Copy(new)) if is_perf_map && !new.starts_with(old) => {
            return;
        }
        (Captured::Copy(_), Captured::Lost) => return,
        _ => {}
    }
    // The earlier capture has had a last look just now, and cannot date what that found.
    if let Some(&(_, first_length)) = later.growth.first() {
        held.growth.retain(|&(_, length)| length <= first_length);
    }
    held.growth.extend(later.growth);
    held.content = later.content;
}

/// What the versions of one file have in common.
#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    path: BString,
    build_id: Option<BuildId>,
    inode: Option<u64>,
}

impl FileKey {
    fn of(file: &CapturedFile) -> FileKey {
        FileKey {
            path: file.path.clone(),
            build_id: file.build_id,
            inode: file.inode,
        }
    }

    /// A map that has a build id has no inode.
    fn as_mapped(file: &CapturedFile) -> FileKey {
        let mut key = FileKey::of(file);
        if key.build_id.is_some() {
            key.inode = None;
        }
        key
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const EVER: u64 = u64::MAX;

    fn perf_map(during: Range<u64>, text: &str) -> CapturedFile {
        CapturedFile {
            path: "/tmp/perf-7.map".into(),
            build_id: None,
            inode: None,
            content: Captured::Copy(text.as_bytes().to_vec().into()),
            during,
            growth: Vec::new(),
        }
    }

    fn binary(during: Range<u64>, text: &str) -> CapturedFile {
        CapturedFile {
            path: "/app".into(),
            inode: Some(1),
            ..perf_map(during, text)
        }
    }

    /// The second capture began at time 100.
    fn joined(earlier: Vec<CapturedFile>, later: Vec<CapturedFile>) -> HeldEvidence {
        let mut held = HeldEvidence::new(None);
        for (files, since) in [(earlier, 0), (later, 100)] {
            let evidence = Evidence {
                files,
                ..Evidence::default()
            };
            held.add(evidence, since);
        }
        held
    }

    fn assert_versions(held: &HeldEvidence, expected: &[(Range<u64>, &str)]) {
        let mut found = Vec::new();
        for file in &held.evidence.files {
            let Captured::Copy(bytes) = &file.content else {
                panic!("{file:?} is no copy");
            };
            found.push((file.during.clone(), str::from_utf8(bytes).unwrap()));
        }
        assert_eq!(found, expected);
    }

    #[test]
    fn a_perf_map_goes_on_in_the_next_capture_until_its_pid_has_another_program() {
        let mut before = perf_map(20..EVER, "a\nb\n");
        before.growth = vec![(30, 2), (100, 4)];
        let mut after = perf_map(0..150, "a\nb\n");
        after.growth = vec![(100, 2), (120, 4)];
        let held = joined(
            vec![perf_map(5..20, "x\n"), before],
            vec![after, perf_map(150..EVER, "c\n")],
        );
        let expected = [(5..20, "x\n"), (20..150, "a\nb\n"), (150..EVER, "c\n")];
        assert_versions(&held, &expected);
        assert_eq!(held.evidence.files[1].growth, [(30, 2), (100, 2), (120, 4)]);
    }

    #[test]
    fn a_binary_that_was_overwritten_keeps_its_time() {
        let held = joined(vec![binary(0..EVER, "old")], vec![binary(0..EVER, "new")]);
        assert_versions(&held, &[(0..100, "old"), (100..EVER, "new")]);
    }

    #[test]
    fn time_0_of_a_dump_has_the_version_of_its_start() {
        for version in [binary, perf_map] {
            let all = [(0..10, "first"), (20..60, "second"), (70..EVER, "third")];
            let files = all.map(|(during, text)| version(during, text));
            let mut held = joined(files.into(), Vec::new());
            held.start_at(50);
            assert_versions(&held, &[(0..60, "second"), (70..EVER, "third")]);
        }
    }
}
