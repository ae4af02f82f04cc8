//! Finding debug information that was moved out of a binary: debug files, and dwz's shared files.

use std::path::{Path, PathBuf};

use base::BuildId;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;

use super::FileObject;
use super::split_dwarf::SplitFiles;
use crate::archived::ArchivedFile;
use crate::cache::{DEBUG_ROOT, EntryKind, debug_file_by_id};
use crate::checksum::Checksum;
use crate::debuginfod::Artifact;
use crate::evidence::Evidence;
use crate::gate::{Found, Gate, Offer};
use crate::map::{as_path, base_name, folder_of, without_deleted_mark};
use crate::trail::{Need, Refusal, Source};

impl FileObject {
    pub(super) fn find_debug_file(&self, gate: Gate) -> Option<Found> {
        self.by_build_id(gate)
            .or_else(|| self.by_debug_link(gate))
            .or_else(|| self.by_customary_path(gate))
    }

    pub(super) fn download_debug_file(&self, gate: Gate) -> Option<Found> {
        let debuginfod = self.context.options.debuginfod.as_ref()?;
        let found = debuginfod.fetch(gate, Artifact::DebugInfo)?;
        if let Err(refusal) = self.check_debug_file(&found.elf) {
            gate.retract(found.source, &found.path, refusal);
            return None;
        }
        Some(found)
    }

    fn rooted(&self, path: &[u8]) -> Option<PathBuf> {
        self.context.rooted(self.machine, path)
    }

    fn admit_debug_file(&self, gate: Gate, source: Source, path: PathBuf) -> Option<Found> {
        let offer = gate.open_debug_file(&path).and_then(|offer| {
            self.check_debug_file(&offer.value)?;
            Ok(offer)
        });
        gate.admit_file(source, path, offer)
    }

    fn by_build_id(&self, gate: Gate) -> Option<Found> {
        for path in self.context.cached(gate.build_id, EntryKind::Debug) {
            if let Some(found) = self.admit_debug_file(gate, Source::Cache, path) {
                return Some(found);
            }
        }
        let installed = self.rooted(debug_file_by_id(&gate.build_id?).as_bytes())?;
        self.admit_debug_file(gate, Source::DebugFile, installed)
    }

    fn by_debug_link(&self, gate: Gate) -> Option<Found> {
        let (link, crc) = self.binary()?.elf.debug_link()?;
        let name = base_name(&link);
        let folder = folder_of(&self.path);
        let places = [
            [folder, name].concat(),
            [folder, b".debug/", name].concat(),
            [DEBUG_ROOT.as_bytes(), folder, name].concat(),
        ];
        let mut paths = Vec::from_iter(self.context.archived(ArchivedFile::DebugFile(crc)));
        for place in places.iter().filter(|place| **place != self.path) {
            paths.extend(self.rooted(place));
        }
        for path in paths {
            let offer = offer_linked_file(gate, &path, crc);
            if let Some(found) = gate.admit_file(Source::DebugFile, path, offer) {
                self.log
                    .note_debug_file(ArchivedFile::DebugFile(crc), found.path.clone());
                return Some(found);
            }
        }
        None
    }

    fn by_customary_path(&self, gate: Gate) -> Option<Found> {
        // Only a build id can show that a file there belongs to this binary.
        gate.build_id?;
        let binary = without_deleted_mark(&self.path);
        for suffix in [&b".debug"[..], b""] {
            let path = self.rooted(&[DEBUG_ROOT.as_bytes(), binary, suffix].concat())?;
            if gate.host.exists(&path)
                && let Some(found) = self.admit_debug_file(gate, Source::DebugFile, path)
            {
                return Some(found);
            }
        }
        None
    }

    /// The DWARF of `holder`, joined to the files that it refers to.
    pub(super) fn assemble_debug_info(&self, holder: &Found) -> Option<DebugInfo> {
        let mut info = DebugInfo::new(holder.elf.clone())?;
        if let Some((link, id)) = info.supplement_link() {
            match self.find_supplement(holder, &link, id) {
                Some(supplement) => info = info.with_supplement(supplement.elf),
                None => self.log.note_loss(format!(
                    "the shared debug file {} was not found",
                    as_path(&link).display()
                )),
            }
        }
        let split_files = SplitFiles::new(self, &holder.path);
        Some(info.with_split_files(move |skeleton| split_files.find(skeleton)))
    }

    fn find_supplement(&self, holder: &Found, link: &[u8], id: Option<BuildId>) -> Option<Found> {
        let gate = self.gate(Need::Lines, id);
        for path in self.supplement_places(holder, link) {
            let offer = offer_supplement(gate, &path);
            if let Some(found) = gate.admit_file(Source::DebugFile, path, offer) {
                return Some(found);
            }
        }
        self.by_build_id(gate)
            .or_else(|| self.download_debug_file(gate))
    }

    fn supplement_places(&self, holder: &Found, link: &[u8]) -> Vec<PathBuf> {
        if link.starts_with(b"/") {
            return self.rooted(link).into_iter().collect();
        }
        let mut places = Vec::new();
        // The link counts from where the debug file really is, not from its link under `.build-id`.
        if let Ok(real) = self.context.host.locate(&holder.path).canonicalize() {
            places.push(real.with_file_name(as_path(link)));
        }
        places.extend(self.rooted(&[folder_of(&self.path), link].concat()));
        places
    }
}

fn offer_linked_file(gate: Gate, path: &Path, crc: u32) -> Result<Offer<Elf>, Refusal> {
    let elf = gate.open_debug_file(path)?.value;
    let found = Checksum::of(gate.host.open(path)?)?.crc;
    if found != crc {
        return Err(Refusal::mismatch(format!(
            "its CRC {found:08x} does not match the debug link's {crc:08x}"
        )));
    }
    Ok(Offer {
        value: elf,
        evidence: Evidence::DebugLinkCrc(crc),
    })
}

/// A file of strings alone has no units, so only its id is checked.
fn offer_supplement(gate: Gate, path: &Path) -> Result<Offer<Elf>, Refusal> {
    let elf = Elf::parse(gate.host.stored_bytes(path)?)?;
    let evidence = gate.check_build_id(elf.build_id().or_else(|| id_in_debug_sup(&elf)))?;
    Ok(Offer {
        value: elf,
        evidence,
    })
}

/// In DWARF 5's form, the id follows a version, a flag, an empty name and its own length.
fn id_in_debug_sup(elf: &Elf) -> Option<BuildId> {
    BuildId::new(elf.data_of(".debug_sup").ok()??.get(5..)?)
}
