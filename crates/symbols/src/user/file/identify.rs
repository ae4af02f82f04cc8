//! Whether a binary that was found is the one that was mapped.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::text::printable;
use base::{BuildId, FileOffset};
use objfile::elf::Elf;

use super::FileObject;
use super::place::{Place, Standing};
use crate::checksum::Checksum;
use crate::evidence::Evidence;
use crate::gate::{Found, Gate, Offer};
use crate::identity::{self, Fingerprint, Version};
use crate::map::{as_path, base_name, without_deleted_mark};
use crate::object::ObjectKind;
use crate::trail::Refusal;
use crate::user::versions::inode_change_time;

/// The file that others with its build id are held against.
pub(super) struct Reference {
    elf: Elf,
    path: PathBuf,
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    /// It has the fingerprint that the recording gives.
    Recorded,
    /// It is at the recorded path, and has not changed since.
    Unchanged,
    /// It is at the recorded path now.
    Changed,
}

impl Trust {
    fn outweighs(self, standing: Standing) -> bool {
        match self {
            Trust::Recorded => true,
            Trust::Unchanged => standing != Standing::Archived,
            Trust::Changed => standing == Standing::CachedElsewhere,
        }
    }
}

impl FileObject {
    pub(super) fn find_reference(&self, gate: Gate, places: &[Place]) -> Option<Reference> {
        gate.build_id?;
        if let Version::Known(recorded) = self.version {
            for Place { path, .. } in places {
                if let Ok(Offer { value: elf, .. }) = open_binary(gate, path)
                    && identity::checksum_of_tables(&elf) == recorded.content
                {
                    return Some(Reference {
                        elf,
                        path: path.clone(),
                        trust: Trust::Recorded,
                    });
                }
            }
            return None;
        }

        // Without cached copies there is nothing to decide.
        let index = places
            .iter()
            .position(|place| place.standing == Standing::AtPath)?;
        if index == 0 || self.version == Version::Overwritten {
            return None;
        }
        let path = places[index].path.clone();
        let elf = open_binary(gate, &path).ok()?.value;
        self.check_layout(&elf).ok()?;
        let trust = if self.has_changed(&gate.host.metadata(&path).ok()?) {
            Trust::Changed
        } else {
            Trust::Unchanged
        };
        Some(Reference { elf, path, trust })
    }

    pub(super) fn offer_binary(
        &self,
        gate: Gate,
        place: &Place,
        reference: Option<&Reference>,
    ) -> Result<Offer<Elf>, Refusal> {
        let Offer {
            value: elf,
            mut evidence,
        } = open_binary(gate, &place.path)?;
        let Evidence::BuildId(id) = evidence else {
            let checksum = || self.fingerprint_of(&elf, &place.path).content;
            let evidence = self.check_without_build_id(place, checksum)?;
            self.check_layout(&elf)?;
            return Ok(Offer {
                value: elf,
                evidence,
            });
        };
        self.check_not_overwritten(place)?;
        match reference {
            Some(reference) if reference.trust.outweighs(place.standing) => {
                self.check_against(&elf, &place.path, reference)?;
            }
            _ => self.check_layout(&elf)?,
        }

        if let Some(doubt) = self.doubt_about(place, reference, id) {
            self.check_doubtful(&elf)?;
            evidence = doubt;
        }
        Ok(Offer {
            value: elf,
            evidence,
        })
    }

    /// The weaker evidence that a file has, if only its build id ties it to the recording.
    fn doubt_about(
        &self,
        place: &Place,
        reference: Option<&Reference>,
        id: BuildId,
    ) -> Option<Evidence> {
        let trust = reference.map(|reference| reference.trust);
        if matches!(trust, Some(Trust::Recorded | Trust::Unchanged)) {
            return None;
        }
        if matches!(self.version, Version::Known(_)) {
            return Some(Evidence::BuildIdOfAlteredFile(id));
        }
        let metadata = self.context.host.metadata(&place.path);
        let is_newer = metadata.is_ok_and(|it| self.is_newer_than_recording(&it));
        match place.standing {
            // perf's cache holds hard links, which change with their files.
            Standing::AtPath | Standing::CachedForPath if is_newer => {
                Some(Evidence::BuildIdOfNewerFile(id))
            }
            Standing::CachedElsewhere if !self.is_cached_under_own_name(&place.path) => {
                Some(Evidence::BuildIdOfOtherFile(id))
            }
            _ => None,
        }
    }

    /// An entry is at `PATH/BUILD-ID/elf`.
    fn is_cached_under_own_name(&self, entry: &Path) -> bool {
        let name = as_path(base_name(without_deleted_mark(&self.path)));
        let real = entry.canonicalize().unwrap_or_default();
        real.ancestors()
            .skip(1)
            .take(2)
            .any(|folder| folder.ends_with(name))
    }

    fn check_against(&self, elf: &Elf, path: &Path, reference: &Reference) -> Result<(), Refusal> {
        if self.is_plainly_same_file(path, &reference.path)
            || identity::checksum_of_tables(elf) == identity::checksum_of_tables(&reference.elf)
            || identity::is_unstripped_copy(elf, &reference.elf)
        {
            return Ok(());
        }
        let other = printable(reference.path.as_os_str().as_encoded_bytes());
        Err(Refusal::mismatch(format!(
            "it has the right build id, but differs from {other}"
        )))
    }

    /// The cache's copies keep the date of their original.
    fn is_plainly_same_file(&self, one: &Path, other: &Path) -> bool {
        let host = &self.context.host;
        match (host.metadata(one), host.metadata(other)) {
            // Packages and reproducible builds give many files one date, in whole seconds.
            (Ok(one), Ok(other)) => {
                let is_dated_alike =
                    one.mtime_nsec() != 0 && one.modified().ok() == other.modified().ok();
                (one.dev(), one.ino()) == (other.dev(), other.ino())
                    || (is_dated_alike && one.len() == other.len())
            }
            _ => false,
        }
    }

    pub(super) fn check_layout(&self, elf: &Elf) -> Result<(), Refusal> {
        if self.kind == ObjectKind::File
            && self
                .code_map
                .get()
                .is_some_and(|map| map.shows_moved_code(elf))
        {
            return Err(moved_code());
        }
        Ok(())
    }

    /// Everything else that the recording can hold against a file.
    fn check_doubtful(&self, elf: &Elf) -> Result<(), Refusal> {
        let has_other_layout = match self.version {
            Version::Known(Fingerprint {
                layout: Some(it), ..
            }) => it != identity::layout_of(elf),
            _ => self
                .code_map
                .get()
                .is_some_and(|map| !map.lies_in_a_segment(elf)),
        };
        if has_other_layout {
            return Err(moved_code());
        }

        let Some(embedded) = &self.embedded else {
            return Ok(());
        };
        let functions = embedded.functions.iter().filter_map(|function| {
            Some((
                elf.address_of(FileOffset(function.start))?.0,
                &function.name[..],
            ))
        });
        match identity::first_contradicted(functions, elf) {
            Some(name) => Err(Refusal::mismatch(format!(
                "it has the right build id, but not {} where the recording has it",
                printable(&name)
            ))),
            None => Ok(()),
        }
    }

    /// Whether a debug file with the right build id describes this very binary.
    pub(super) fn check_debug_file(&self, debug_file: &Elf) -> Result<(), Refusal> {
        let Some(binary) = self.binary() else {
            return Ok(());
        };
        if debug_file.build_id() != binary.elf.build_id() {
            return Ok(());
        }
        if identity::has_text_elsewhere(&binary.elf, debug_file) {
            let reason = "it has the right build id, but its code lies elsewhere, as before BOLT";
            return Err(Refusal::mismatch(reason));
        }
        match identity::disagreement(&binary.elf, debug_file) {
            Some(name) => Err(Refusal::mismatch(format!(
                "it has the right build id, but not {} where the binary has it",
                printable(&name)
            ))),
            None => Ok(()),
        }
    }

    /// For a file that a server has under the build id.
    pub(super) fn unless_contradicted(&self, gate: Gate, found: Found) -> Option<Found> {
        match self
            .check_layout(&found.elf)
            .and_then(|()| self.check_doubtful(&found.elf))
        {
            Ok(()) => Some(found),
            Err(refusal) => {
                gate.retract(found.source, &found.path, refusal);
                None
            }
        }
    }

    fn check_not_overwritten(&self, place: &Place) -> Result<(), Refusal> {
        if self.version == Version::Overwritten && place.standing == Standing::AtPath {
            let remedy = "give each version a path of its own, and record again";
            let refusal = Refusal::mismatch("it was overwritten while the recording ran");
            return Err(refusal.with_remedy(remedy));
        }
        Ok(())
    }

    pub(super) fn check_without_build_id(
        &self,
        place: &Place,
        checksum: impl FnOnce() -> Checksum,
    ) -> Result<Evidence, Refusal> {
        self.check_not_overwritten(place)?;
        if let Version::Known(recorded) = self.version {
            if checksum() != recorded.content {
                return Err(changed("its content changed after recording"));
            }
            return Ok(match place.standing {
                Standing::Archived => Evidence::PackedWithRecording,
                _ => Evidence::Checksum(recorded.content.crc),
            });
        }

        let metadata = self
            .context
            .host
            .metadata(super::zip::holder_of(&place.path))?;
        if self.is_newer_than_recording(&metadata) {
            return Err(changed("it changed after recording"));
        }
        if self.has_changed(&metadata) {
            return Err(changed(
                "it was replaced, or is another machine's or container's: its inode changed",
            ));
        }
        if self.inode.is_some() && self.context.has_original_files(self.machine) {
            let touched = inode_change_time(&metadata);
            if self
                .context
                .recorded
                .written
                .is_some_and(|written| Some(written) < touched)
            {
                return Ok(Evidence::InodeOfTouchedFile);
            }
            return Ok(Evidence::UnchangedInode);
        }
        Ok(Evidence::NoRecordedBuildId)
    }

    fn is_newer_than_recording(&self, file: &Metadata) -> bool {
        self.context.has_original_files(self.machine) && self.context.recorded.is_older_than(file)
    }

    fn has_changed(&self, file: &Metadata) -> bool {
        // overlayfs puts the number of the layer in the high bits of what `stat` reports.
        let has_other_inode = self
            .inode
            .is_some_and(|inode| inode as u32 != file.ino() as u32);
        self.is_newer_than_recording(file)
            || (has_other_inode && self.context.has_original_files(self.machine))
    }
}

fn open_binary(gate: Gate, path: &Path) -> Result<Offer<Elf>, Refusal> {
    let offer = match super::zip::member_named(gate.host, path) {
        Some(member) => gate.check_elf(member)?,
        None => gate.open_elf(path)?,
    };
    check_has_code(&offer.value)?;
    Ok(offer)
}

pub(super) fn check_has_code(elf: &Elf) -> Result<(), Refusal> {
    if elf.section(".text").is_some_and(|text| !text.has_bytes()) {
        return Err(Refusal::lacking("it holds debug information, but no code"));
    }
    Ok(())
}

const PASS_THE_RECORDED_FILE: &str =
    "put the recorded file under a directory and pass that with --symfs, or record again";

fn moved_code() -> Refusal {
    Refusal::mismatch("its code is not where the recording has it, as after patchelf or BOLT")
        .with_remedy(PASS_THE_RECORDED_FILE)
}

fn changed(reason: &str) -> Refusal {
    Refusal::mismatch(format!(
        "the recording has no build id for it, and {reason}"
    ))
    .with_remedy(PASS_THE_RECORDED_FILE)
}
