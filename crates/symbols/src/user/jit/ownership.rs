//! Whether a JIT file is this program's. Its name has only a pid, which passes to the next program
//! with each `exec`, and later to another process.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use base::Diagnostic;

use super::JitObject;
use crate::captured::CapturedFile;
use crate::embedded::EmbeddedJitFile;
use crate::trail::{Refusal, Source};

const RECORD_INTO_A_FILE: &str = "record with ferf into a file, which keeps each program's own";

impl JitObject {
    /// What the recorder has of this program's file.
    pub(super) fn captured(&self, path: &[u8], inode: Option<u64>) -> Option<&CapturedFile> {
        let files = || {
            self.context
                .captured
                .at(path)
                .filter(|file| file.may_have_inode(inode))
        };
        let current = files().filter(|file| file.during.contains(&self.started));
        if let Some(file) = current.max_by_key(|file| file.during.start) {
            return Some(file);
        }
        // A snapshot does not show how its processes started, though the recorder saw that.
        let latest = files().max_by_key(|file| file.during.start)?;
        (self.started == 0 && self.next_start().is_none()).then_some(latest)
    }

    /// `path` is where the file that was recorded as `recorded_path` is looked for.
    pub(super) fn check_owner(
        &self,
        source: Source,
        recorded_path: &[u8],
        path: &Path,
    ) -> Result<(), Refusal> {
        if source == Source::PerfMap
            && !self.context.recorded.live
            && !self.context.has_file_of_process(path)
        {
            return Err(std::io::Error::from(std::io::ErrorKind::NotFound).into());
        }
        let modified = self.context.host.metadata(path)?.modified()?;
        if !self.machine.is_host() {
            return Ok(());
        }
        match source {
            Source::PerfMap => self.check_perf_map(modified),
            _ => self.check_jitdump(recorded_path),
        }
    }

    fn check_perf_map(&self, modified: SystemTime) -> Result<(), Refusal> {
        let context = &self.context;
        // A copy that the user put together has no date that means anything, but is still the last
        // program's.
        let is_dated = context.has_original_files(self.machine);
        let is_before = |time| is_dated && context.clock().is_surely_before(modified, time);

        let mut embedded = context
            .embedded
            .user_files
            .jit_files(self.pid, self.started);
        let is_rewritten = context
            .recorded
            .written
            .is_some_and(|written| written < modified);
        let was_stale = embedded.any(EmbeddedJitFile::is_stale_map) && !is_rewritten;
        if was_stale || is_before(self.started) {
            return Err(lost(Source::PerfMap));
        }

        if let Some(next) = self.next_start()
            && context
                .history()
                .is_some_and(|it| it.has_jit_memory_from(self.pid, next))
            && !is_before(next)
        {
            return Err(overwritten());
        }
        Ok(())
    }

    /// A program maps its jitdump, so a later one that wrote the same file is in the recording.
    fn check_jitdump(&self, recorded_path: &[u8]) -> Result<(), Refusal> {
        if let Some(next) = self.next_start()
            && let Some(loads) = self
                .context
                .history()
                .and_then(|it| it.loads_of(recorded_path))
            && loads.last >= next
        {
            return Err(overwritten());
        }
        Ok(())
    }

    fn next_start(&self) -> Option<u64> {
        self.context.history()?.next_start(self.pid, self.started)
    }

    /// In a pipe, the next program shows only after this one's samples have been named.
    pub(super) fn doubt_about_owner(&self, name: &str) -> Option<Diagnostic> {
        let is_pipe = self.context.recorded.history.is_none() && !self.context.recorded.live;
        let has_read_by_name = self.parts.iter().any(|part| !part.is_embedded());
        if !is_pipe || !has_read_by_name || !self.has_successor.load(Ordering::Relaxed) {
            return None;
        }
        let message = format!(
            "names in {name} may be wrong: several programs had this pid, and its file may be a later one's"
        );
        Some(Diagnostic::warning(message).with_remedy(RECORD_INTO_A_FILE))
    }
}

/// Why the recorder has nothing of a file that was there.
pub(super) fn lost(source: Source) -> Refusal {
    if source == Source::JitDump {
        return Refusal::mismatch("a later program with the same pid has written it since");
    }
    Refusal::mismatch("it is older than the program, and was left by an earlier one with its pid")
}

fn overwritten() -> Refusal {
    lost(Source::JitDump).with_remedy(RECORD_INTO_A_FILE)
}
