//! Finding the file that a process ran.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use objfile::elf::Elf;

use super::FileObject;
use crate::cache::EntryKind;
use crate::checksum::Checksum;
use crate::debuginfod::Artifact;
use crate::embedded::UserFiles;
use crate::evidence::Evidence;
use crate::gate::{Found, Gate, Offer};
use crate::map::without_deleted_mark;
use crate::object::{Contents, ObjectKind};
use crate::trail::{Refusal, Source};
use crate::user::vdso::own_vdso;

impl FileObject {
    pub(super) fn find_binary(&self, gate: Gate) -> Option<Found> {
        match self.kind {
            ObjectKind::Vdso => self
                .find_captured(gate)
                .or_else(|| self.find_cached(gate, EntryKind::Vdso))
                .or_else(|| {
                    let title = "of the running kernel".into();
                    gate.admit_file(Source::Vdso, title, self.offer_own_vdso(gate))
                }),
            ObjectKind::File => self
                .find_captured(gate)
                .or_else(|| self.find_cached(gate, EntryKind::Elf))
                .or_else(|| self.find_by_path(gate))
                .or_else(|| {
                    let debuginfod = self.context.options.debuginfod.as_ref()?;
                    debuginfod.fetch(gate, Artifact::Executable)
                }),
            _ => None,
        }
    }

    fn find_captured(&self, gate: Gate) -> Option<Found> {
        if !self.machine.is_host() {
            return None;
        }
        let mut captured = self.context.options.captured.iter();
        let file = captured.find(|file| match (file.build_id, self.mapped_build_id) {
            (Some(captured), Some(mapped)) => captured.matches(&mapped),
            _ => file.is_at(&self.path, self.inode),
        })?;
        let mut offer = open_binary(gate, &file.local);
        if let Ok(offer) = &mut offer
            && gate.build_id.is_none()
        {
            offer.evidence = Evidence::OpenedWhileRunning;
        }
        gate.admit_file(Source::Binary, file.local.clone(), offer)
    }

    fn find_cached(&self, gate: Gate, kind: EntryKind) -> Option<Found> {
        let mut cached = self.context.cached(gate.build_id, kind).into_iter();
        cached.find_map(|path| self.admit_binary(gate, Source::Cache, path))
    }

    fn find_by_path(&self, gate: Gate) -> Option<Found> {
        let path = without_deleted_mark(&self.path);
        let places = [
            self.context.rooted(self.machine, path),
            self.still_mapped(),
            self.context.seen_by(self.machine, self.pid, path),
        ];
        let mut places = places.into_iter().flatten();
        places.find_map(|path| self.admit_binary(gate, Source::Binary, path))
    }

    /// While the process runs, root can read even a deleted file through its map.
    fn still_mapped(&self) -> Option<PathBuf> {
        let range = format!("{:x}-{:x}", self.mapped.start, self.mapped.end);
        let path = PathBuf::from(format!("/proc/{}/map_files/{range}", self.pid));
        let is_there =
            self.context.has_original_files(self.machine) && self.context.host.exists(&path);
        is_there.then_some(path)
    }

    fn admit_binary(&self, gate: Gate, source: Source, path: PathBuf) -> Option<Found> {
        let offer = self.offer_binary(gate, &path);
        gate.admit_file(source, path, offer)
    }

    fn offer_binary(&self, gate: Gate, path: &Path) -> Result<Offer<Elf>, Refusal> {
        let mut offer = open_binary(gate, path)?;
        if gate.build_id.is_none() {
            offer.evidence = self.check_without_build_id(path)?;
        }
        Ok(offer)
    }

    /// A zip file has no build id.
    pub(super) fn check_zip(&self, path: &Path) -> Result<Evidence, Refusal> {
        if self
            .context
            .options
            .captured
            .iter()
            .any(|file| file.local == path)
        {
            return Ok(Evidence::OpenedWhileRunning);
        }
        self.check_without_build_id(path)
    }

    fn check_without_build_id(&self, path: &Path) -> Result<Evidence, Refusal> {
        let context = &self.context;
        if let Some(recorded) = context.embedded.user_files.checksum(&self.path, self.inode) {
            if Checksum::of(context.host.open(path)?)? != recorded {
                return Err(changed("its content changed after recording"));
            }
            return Ok(Evidence::Checksum(recorded.crc));
        }
        if !context.has_original_files(self.machine) {
            return Ok(Evidence::NoRecordedBuildId);
        }

        let metadata = context.host.metadata(path)?;
        if context.recorded.is_older_than(&metadata) {
            return Err(changed("it changed after recording"));
        }
        match self.inode {
            // overlayfs puts the number of the layer in the high bits of what `stat` reports.
            Some(inode) if inode as u32 == metadata.ino() as u32 => Ok(Evidence::UnchangedInode),
            Some(_) => Err(changed(
                "it was replaced, or is another machine's or container's: its inode changed",
            )),
            None => Ok(Evidence::NoRecordedBuildId),
        }
    }

    fn offer_own_vdso(&self, gate: Gate) -> Result<Offer<Elf>, Refusal> {
        if !self.machine.is_host() || self.path != "[vdso]" {
            return Err(Refusal::missing());
        }
        let elf = Elf::parse(own_vdso(gate.host).ok_or_else(Refusal::missing)?)?;
        gate.check_arch(elf.arch())?;

        let recorded = &self.context.recorded;
        let is_same_release =
            recorded.release.is_some() && recorded.release == gate.host.release().map(Into::into);
        let evidence = if gate.build_id.is_some() {
            gate.check_build_id(elf.build_id())?
        } else if recorded.live || (is_same_release && recorded.arch == elf.arch()) {
            Evidence::RunningRelease
        } else {
            return Err(Refusal::mismatch(
                "nothing shows that this kernel is the recorded one",
            ));
        };
        Ok(Offer {
            value: elf,
            evidence,
        })
    }

    /// Notes the content of a binary that has no build id to be known by.
    pub fn embed_checksum(&self, embedded: &mut UserFiles) {
        if self.kind == ObjectKind::File
            && self.code_offset.is_some()
            && self.build_id().is_none()
            && let Some(binary) = self.binary()
            && let Ok(checksum) = self.context.host.open(&binary.path).and_then(Checksum::of)
        {
            embedded.add_checksum(self.path.clone(), self.inode, checksum);
        }
    }
}

fn open_binary(gate: Gate, path: &Path) -> Result<Offer<Elf>, Refusal> {
    let offer = match super::zip::member_named(gate.host, path) {
        Some(member) => gate.check_elf(member)?,
        None => gate.open_elf(path)?,
    };
    if offer
        .value
        .section(".text")
        .is_some_and(|text| !text.has_bytes())
    {
        return Err(Refusal::lacking("it holds debug information, but no code"));
    }
    Ok(offer)
}

fn changed(reason: &str) -> Refusal {
    Refusal::mismatch(format!(
        "the recording has no build id for it, and {reason}"
    ))
    .with_remedy("put the recorded file under a folder and pass that with --symfs, or record again")
}
