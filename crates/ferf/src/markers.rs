//! SDT markers as events: which files have them, and probes that last as long as a measurement.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use base::text::{near_matches, printable};
use base::{Diagnostic, glob};
use probe::{Definition, Settings, Subject, Target};
use symbols::LocalHost;
use symbols::cache::{Cache, build_id_of};
use sys::tracefs::Tracefs;

use crate::console;
use crate::exit::UsageError;
use crate::flags::{EventFlags, TargetFlags, cache_dir};

pub const HOW_TO_ADD: &str = "make a program or library known with `ferf buildid-cache --add FILE`";

/// Enough for every site of every marker of a database server.
const MAX_PROBES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    /// `sdt_PROVIDER:NAME`
    pub event: String,
    pub file: PathBuf,
}

impl Marker {
    pub fn matches(&self, pattern: &str) -> bool {
        glob::matches(pattern.as_bytes(), self.event.as_bytes())
    }
}

/// Sorted. A file that cannot be read has none.
fn markers_of(files: impl IntoIterator<Item = PathBuf>) -> Vec<Marker> {
    let mut markers = BTreeSet::new();
    for file in BTreeSet::from_iter(files) {
        let (file, events) = probe::marker_events(&LocalHost, &file).unwrap_or_default();
        markers.extend(events.into_iter().map(|event| Marker {
            event,
            file: file.clone(),
        }));
    }
    markers.into_iter().collect()
}

/// Those of the files in the build-id cache that are still installed, since only those can be
/// probed.
pub fn in_cache() -> Vec<Marker> {
    let Some(folder) = cache_dir(None) else {
        return Vec::new();
    };
    let mut entries = Cache::new(folder).entries();
    entries.retain(|entry| build_id_of(&entry.origin).is_ok_and(|id| id == entry.id));
    markers_of(entries.into_iter().map(|entry| entry.origin))
}

/// The files with a marker that `pattern` matches. The target's own come before the cache's.
pub fn files_with(pattern: &str, own: &[PathBuf]) -> Result<BTreeSet<PathBuf>, UsageError> {
    let mut known = markers_of(own.iter().cloned());
    if !known.iter().any(|marker| marker.matches(pattern)) {
        known.extend(in_cache());
    }
    let matching = known.iter().filter(|marker| marker.matches(pattern));
    let files: BTreeSet<PathBuf> = matching.map(|marker| marker.file.clone()).collect();
    if !files.is_empty() {
        return Ok(files);
    }
    let near = near_matches(pattern, known.iter().map(|marker| &marker.event), 3);
    let advice = if near.is_empty() {
        HOW_TO_ADD.into()
    } else {
        format!("did you mean `{}`?", near.join("` or `"))
    };
    Err(UsageError(format!(
        "no known file has the SDT marker `{pattern}`; {advice}"
    )))
}

/// The command's program, and all that these processes have mapped as code.
fn files_of_target(command: &[OsString], pids: &[i32]) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(command.first().map(PathBuf::from));
    for &pid in pids {
        for mapping in sys::procfs::mappings(pid).unwrap_or_default() {
            if mapping.executable && mapping.path.starts_with(b"/") {
                files.push(std::ffi::OsStr::from_bytes(&mapping.path).into());
            }
        }
    }
    files
}

/// Removed when it is dropped, which has to be after the events are closed.
#[derive(Default)]
pub struct TemporaryProbes(Vec<Definition>);

impl TemporaryProbes {
    /// Puts a probe on each marker that `events` name and that has none.
    pub fn add(
        events: &mut EventFlags,
        target: &TargetFlags,
        command: &[OsString],
    ) -> anyhow::Result<TemporaryProbes> {
        let mut probes = TemporaryProbes::default();
        for list in events.lists_mut().filter(|list| list.contains("sdt_")) {
            let own = files_of_target(command, &target.ids());
            let mut rewritten = String::new();
            for piece in list.split_inclusive([',', '{', '}']) {
                let word = piece.trim_end_matches([',', '{', '}']);
                let separator = &piece[word.len()..];
                rewritten += &match word.trim_start_matches('%') {
                    marker if marker.starts_with("sdt_") => probes.provide(marker, &own)?,
                    _ => word.into(),
                };
                rewritten += separator;
            }
            *list = rewritten;
        }
        Ok(probes)
    }

    /// Returns the events that stand for `word`, which may end in terms.
    fn provide(&mut self, word: &str, own: &[PathBuf]) -> anyhow::Result<String> {
        let (head, terms) = word.split_at(word.find('/').unwrap_or(word.len()));
        let (group, name) = head.split_once(':').unwrap_or((head, "*"));
        let pattern = format!("{group}:{name}");
        let tracefs = Tracefs::find();
        let existing = tracefs.as_ref().ok().map(|it| it.events(group, name));
        if existing.is_some_and(|events| events.is_ok_and(|events| !events.is_empty())) {
            return Ok(pattern + terms);
        }

        let files = files_with(&pattern, own)?;
        let cannot = || format!("cannot put a probe on the SDT marker `{pattern}`");
        let tracefs = tracefs.with_context(cannot)?;
        let first_new = self.0.len();
        for file in files {
            self.add_in(&tracefs, &file, &pattern)
                .with_context(cannot)?;
        }
        // The same marker in a second file has an event with a number.
        let events = self.0[first_new..].iter().map(|it| it.name() + terms);
        Ok(Vec::from_iter(events).join(","))
    }

    fn add_in(&mut self, tracefs: &Tracefs, file: &Path, pattern: &str) -> anyhow::Result<()> {
        let settings = Settings {
            host: Arc::new(LocalHost),
            symbols: symbols::Options::default(),
            tracefs: Some(tracefs.clone()),
            max_probes: MAX_PROBES,
            with_inlined: true,
        };
        let target = Target::open(&Subject::Program(file.into()), settings)?;
        let installed = probe::installed(tracefs)?;
        let taken: Vec<String> = installed.iter().map(Definition::name).collect();
        let mut notes = Vec::new();
        let planned = target.plan(&[format!("%{pattern}").parse()?], &taken, true, &mut notes)?;
        let added = probe::add(tracefs, planned, &mut notes)?;
        console::tell_all(&notes);
        if added.is_empty() {
            bail!("{} takes none", printable(file.as_os_str().as_bytes()));
        }
        for probe in added {
            if self.0.iter().all(|it| it.name() != probe.definition.name()) {
                self.0.push(probe.definition);
            }
        }
        Ok(())
    }
}

impl Drop for TemporaryProbes {
    fn drop(&mut self) {
        for definition in &self.0 {
            let removed = Tracefs::find().map(|tracefs| probe::remove(&tracefs, definition));
            if !matches!(removed, Ok(Ok(()))) {
                let name = definition.name();
                let warning = Diagnostic::warning(format!("the probe {name} is left in place"));
                let remedy = format!("remove it with `ferf probe -d {name}` once nothing uses it");
                console::tell(&warning.with_remedy(remedy));
            }
        }
    }
}
