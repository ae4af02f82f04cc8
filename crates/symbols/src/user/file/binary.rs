//! Finding the file that a process ran.

use std::path::{Path, PathBuf};

use objfile::elf::Elf;

use super::FileObject;
use super::identify::check_has_code;
use super::place::{Place, Standing};
use crate::archived::ArchivedFile;
use crate::cache::EntryKind;
use crate::captured::{Captured, CapturedFile};
use crate::debuginfod::Artifact;
use crate::evidence::Evidence;
use crate::gate::{Found, Gate, Offer};
use crate::identity::{Fingerprint, Version};
use crate::map::{as_path, without_deleted_mark};
use crate::object::{Contents, ObjectKind};
use crate::trail::{Refusal, Source};
use crate::user::vdso::own_vdso;

impl FileObject {
    pub(super) fn find_binary(&self, gate: Gate) -> Option<Found> {
        if let Some(captured) = &self.captured
            && let Some(found) = self.admit_captured(gate, captured)
        {
            return Some(found);
        }
        match self.kind {
            ObjectKind::Vdso => self.find_vdso(gate),
            ObjectKind::File => self.find_stored(gate).or_else(|| {
                let debuginfod = self.context.options.debuginfod.as_ref()?;
                let found = debuginfod.fetch(gate, Artifact::Executable)?;
                self.unless_contradicted(gate, found)
            }),
            _ => None,
        }
    }

    fn admit_captured(&self, gate: Gate, file: &CapturedFile) -> Option<Found> {
        let offer = file.elf().and_then(|elf| {
            gate.check_arch(elf.arch())?;
            check_has_code(&elf)?;
            self.check_layout(&elf)?;
            let evidence = match gate.check_build_id(elf.build_id())? {
                Evidence::NoRecordedBuildId => Evidence::OpenedWhileRunning,
                by_build_id => by_build_id,
            };
            Ok(Offer {
                value: elf,
                evidence,
            })
        });
        // The trail has the path that people know.
        let elf = gate.admit(Source::Binary, as_path(&self.path), offer)?;
        let path = match &file.content {
            Captured::Open(local) => local.clone(),
            _ => PathBuf::new(),
        };
        Some(Found {
            elf,
            source: Source::Binary,
            path,
        })
    }

    fn find_stored(&self, gate: Gate) -> Option<Found> {
        let places = self.places();
        let reference = self.find_reference(gate, &places);
        for place in places {
            let offer = self.offer_binary(gate, &place, reference.as_ref());
            if let Some(found) = gate.admit_file(place.source(), place.path, offer) {
                return Some(found);
            }
        }
        None
    }

    pub(super) fn places(&self) -> Vec<Place> {
        let context = &self.context;
        let path = without_deleted_mark(&self.path);
        let mut places = Vec::new();

        if let Version::Known(fingerprint) = self.version
            && let Some(path) = context.archived(ArchivedFile::Binary(fingerprint.content))
        {
            places.push(Place {
                path,
                standing: Standing::Archived,
            });
        }
        places.extend(self.cached_places());

        let at_path = [
            context.rooted(self.machine, path),
            self.still_mapped(),
            context.seen_by(self.machine, self.pid, path),
        ];
        for path in at_path.into_iter().flatten() {
            places.push(Place {
                path,
                standing: Standing::AtPath,
            });
        }
        places
    }

    /// The copies that were made of this path come before those that only share its build id.
    fn cached_places(&self) -> Vec<Place> {
        let Some(id) = self.build_id() else {
            return Vec::new();
        };
        let mut own = Vec::new();
        let mut others = Vec::new();
        for cache in self.context.caches() {
            let is_archive = self
                .context
                .options
                .other_caches
                .iter()
                .any(|it| it == cache.root());
            let copies = cache.copies(&self.path, &id, self.context.recorded.written);
            for path in copies.of_path {
                let standing = if is_archive {
                    Standing::Archived
                } else {
                    Standing::CachedForPath
                };
                own.push(Place { path, standing });
            }
            for path in copies.of_other_path {
                others.push(Place {
                    path,
                    standing: Standing::CachedElsewhere,
                });
            }
        }
        own.extend(others);
        own
    }

    /// While the process runs, root can read even a deleted file through its map.
    fn still_mapped(&self) -> Option<PathBuf> {
        let range = format!("{:x}-{:x}", self.mapped.start, self.mapped.end);
        let path = PathBuf::from(format!("/proc/{}/map_files/{range}", self.pid));
        let is_there =
            self.context.has_original_files(self.machine) && self.context.host.exists(&path);
        is_there.then_some(path)
    }

    fn find_vdso(&self, gate: Gate) -> Option<Found> {
        for path in self.context.cached(gate.build_id, EntryKind::Vdso) {
            let offer = gate.open_elf(&path);
            if let Some(found) = gate.admit_file(Source::Cache, path, offer) {
                return Some(found);
            }
        }
        gate.admit_file(
            Source::Vdso,
            "of the running kernel".into(),
            self.offer_own_vdso(gate),
        )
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

    /// What a later reading needs in order to know the file again.
    pub fn version_to_embed(&self) -> Version {
        // A file that has a build id and that nothing hit is not worth reading.
        let is_wanted = self.binary.get().is_some() || self.build_id().is_none();
        let is_code = self.kind == ObjectKind::File && self.code_map().is_some();
        if self.version != Version::Unchecked || !is_code || !is_wanted {
            return self.version;
        }
        if let Some(binary) = self.binary() {
            return Version::Known(self.fingerprint_of(&binary.elf, &binary.path));
        }
        match self.original_zip() {
            Some(zip) => Version::Known(Fingerprint::of_bytes(zip.bytes)),
            None => Version::Unchecked,
        }
    }

    pub(super) fn fingerprint_of(&self, elf: &Elf, path: &Path) -> Fingerprint {
        Fingerprint::of(elf, self.context.host.open(path).ok())
    }
}
