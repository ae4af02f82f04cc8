//! Which file a map is of, where one path has held several.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base::{BuildId, MachineId};

use crate::cache::build_id_in;
use crate::captured::CapturedFile;
use crate::context::Context;
use crate::embedded::{BinaryKey, FirstMap};
use crate::identity::Version;
use crate::map::{MapInfo, without_deleted_mark};

/// What is known of the file behind one map.
pub(super) struct MappedVersion {
    pub version: Version,
    pub captured: Option<Arc<CapturedFile>>,
    /// What the recording files this version's names under.
    pub names_at: Option<FirstMap>,
    /// In `top`, the date that the file has now. It tells this one from the next.
    pub modified: Option<SystemTime>,
    /// Maps with the same key are of this version too, before this time.
    pub until: u64,
    /// A later file has the build id of the map, so what is filed under that id is not this one.
    pub is_id_reused: bool,
}

impl MappedVersion {
    pub fn lasting(version: Version) -> MappedVersion {
        MappedVersion {
            version,
            captured: None,
            names_at: None,
            modified: None,
            until: u64::MAX,
            is_id_reused: false,
        }
    }

    fn for_this_map(version: Version) -> MappedVersion {
        MappedVersion {
            until: 0,
            ..MappedVersion::lasting(version)
        }
    }

    /// Asks, in this order: the recorder, the recording, and the dates of the file on disk.
    pub fn of(context: &Context, key: &BinaryKey, map: &MapInfo) -> MappedVersion {
        if !map.machine.is_host() {
            return MappedVersion::lasting(Version::Unchecked);
        }
        if let Some(captured) = captured_version(context, key, map) {
            return captured;
        }
        let embedded = &context.embedded.user_files;
        if let Some(binary) = embedded.binary_at(key, map.time) {
            return MappedVersion {
                names_at: binary.names_at.clone(),
                until: embedded.next_version(key, map.time).unwrap_or(u64::MAX),
                ..MappedVersion::lasting(binary.version)
            };
        }
        // An id in the map is the mapped file's own. One in the table is that of the last file.
        let Some(mapped) = key.build_id else {
            return version_by_dates(context, key, map.time);
        };
        if !context.is_streaming() {
            let by_dates = version_by_dates(context, key, map.time);
            // The id tells the files of one path apart, unless they share it.
            if by_dates.version == Version::Overwritten && has_id_on_disk(context, key, mapped) {
                return MappedVersion {
                    is_id_reused: true,
                    ..by_dates
                };
            }
        }
        MappedVersion::lasting(Version::Unchecked)
    }
}

fn captured_version(context: &Context, key: &BinaryKey, map: &MapInfo) -> Option<MappedVersion> {
    let captured = &context.captured;
    let all: Vec<_> = captured
        .at(&key.path)
        .filter(|file| is_file_of(file, key))
        .collect();
    let (version, file) = match all[..] {
        [] => return None,
        // The usual one file needs no fingerprint to be told from others.
        [only] if only.during == CapturedFile::ALWAYS && !only.is_lost() => {
            let captured = Some(only.clone());
            return Some(MappedVersion {
                captured,
                ..MappedVersion::lasting(Version::Unchecked)
            });
        }
        _ => match file_at(context, &all, map.time) {
            Some(file) => (captured.version_of(file), Some(file.clone())),
            None => (Version::Overwritten, None),
        },
    };
    let captured = file.filter(|file| !file.is_lost());
    Some(MappedVersion {
        captured,
        ..MappedVersion::for_this_map(version)
    })
}

fn file_at<'a>(
    context: &Context,
    all: &[&'a Arc<CapturedFile>],
    time: u64,
) -> Option<&'a Arc<CapturedFile>> {
    let current = all.iter().filter(|file| file.during.contains(&time));
    if let Some(file) = current.max_by_key(|file| file.during.start) {
        return Some(file);
    }
    // The recorder came too late for this one. But a file is often written again as it was.
    let (first, others) = all.split_first()?;
    let version = context.captured.version_of(first);
    let is_same = |other: &&Arc<CapturedFile>| context.captured.version_of(other) == version;
    (!others.is_empty() && others.iter().all(is_same)).then_some(first)
}

fn is_file_of(file: &CapturedFile, key: &BinaryKey) -> bool {
    match key.build_id {
        Some(mapped) => file.build_id.is_some_and(|own| own.matches(&mapped)),
        None => file.may_have_inode(key.inode),
    }
}

fn version_by_dates(context: &Context, key: &BinaryKey, time: u64) -> MappedVersion {
    let unchecked = MappedVersion::lasting(Version::Unchecked);
    let Some(file) = file_on_disk(context, &key.path) else {
        return unchecked;
    };
    if context.is_streaming() {
        let modified = file.modified().ok();
        return MappedVersion {
            modified,
            ..MappedVersion::for_this_map(Version::Unchecked)
        };
    }
    match first_map_of(context, key, &file) {
        Some(until) if time < until => MappedVersion {
            until,
            ..MappedVersion::lasting(Version::Overwritten)
        },
        _ => unchecked,
    }
}

fn file_on_disk(context: &Context, path: &[u8]) -> Option<Metadata> {
    if !context.has_original_files(MachineId::HOST) {
        return None;
    }
    let on_disk = context.rooted(MachineId::HOST, without_deleted_mark(path))?;
    context.host.metadata(&on_disk).ok()
}

fn has_id_on_disk(context: &Context, key: &BinaryKey, id: BuildId) -> bool {
    let path = context.rooted(MachineId::HOST, without_deleted_mark(&key.path));
    let file = path.and_then(|path| context.host.open(&path).ok());
    file.is_some_and(|file| build_id_in(&file).is_ok_and(|own| own.matches(&id)))
}

pub(super) fn inode_change_time(file: &Metadata) -> Option<SystemTime> {
    let since_epoch = Duration::new(
        file.ctime().try_into().ok()?,
        file.ctime_nsec().try_into().ok()?,
    );
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

/// For a file that came to its path while the recording ran, the time from which maps are of it.
fn first_map_of(context: &Context, key: &BinaryKey, file: &Metadata) -> Option<u64> {
    let created = context.recorded.created?;
    let written = context.recorded.written?;
    let is_during = |date: SystemTime| created < date && date <= written;

    // `mv` and package managers keep a file's date, but not that of its inode.
    let changed = inode_change_time(file)?;
    // overlayfs puts the number of the layer in the high bits of what `stat` reports.
    let has_other_inode = key
        .inode
        .is_some_and(|inode| inode as u32 != file.ino() as u32);
    if has_other_inode && is_during(changed) {
        return Some(u64::MAX);
    }

    let modified = file.modified().ok().filter(|&date| is_during(date))?;
    let loads = context.history()?.loads_of(&key.path)?;
    context.clock().first_map_of_new_file(modified, loads)
}
