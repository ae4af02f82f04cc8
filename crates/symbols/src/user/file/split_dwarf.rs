//! Finding the `.dwo` files and `.dwp` packages of `-gsplit-dwarf`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base::{BuildId, MachineId};
use objfile::dwarf::{Skeleton, SplitFile};

use super::{FileLog, FileObject};
use crate::archived::ArchivedFile;
use crate::cache::DEBUG_ROOT;
use crate::checksum::Checksum;
use crate::context::Context;
use crate::evidence::Evidence;
use crate::gate::{Gate, Offer};
use crate::map::{as_path, base_name, folder_of, without_deleted_mark};
use crate::trail::{Need, Refusal, Source};

/// A file that may hold a unit.
#[derive(Clone)]
struct Opened {
    path: PathBuf,
    file: Result<SplitFile, Refusal>,
}

/// The split files of one binary.
pub(super) struct SplitFiles {
    context: Arc<Context>,
    log: Arc<FileLog>,
    machine: MachineId,
    /// Where the binary lay when it ran.
    folder: Vec<u8>,
    package_places: Vec<PathBuf>,
    package_in_archive: ArchivedFile,
    package: OnceLock<Option<Opened>>,
}

impl SplitFiles {
    /// `holder` is the file with the skeleton units.
    pub fn new(object: &FileObject, holder: &Path) -> SplitFiles {
        let context = &object.context;
        let package = [without_deleted_mark(&object.path), b".dwp"].concat();
        let id = object.id_of_debug_file();
        let owner = [&object.path[..], id.as_ref().map_or(&[], BuildId::as_bytes)].concat();
        let package_in_archive = ArchivedFile::SplitPackage(Checksum::of_bytes(&owner).crc);
        let package_places = [
            context.archived(package_in_archive),
            context.rooted(object.machine, &package),
            Some(as_path(&[holder.as_os_str().as_bytes(), b".dwp"].concat()).to_owned()),
            context.rooted(object.machine, &[DEBUG_ROOT.as_bytes(), &package].concat()),
        ];
        SplitFiles {
            context: context.clone(),
            log: object.log.clone(),
            machine: object.machine,
            folder: folder_of(&object.path).to_vec(),
            package_places: package_places.into_iter().flatten().collect(),
            package_in_archive,
            package: OnceLock::new(),
        }
    }

    pub fn find(&self, skeleton: &Skeleton) -> Option<SplitFile> {
        if let Some(package) = self.package()
            && let Some(file) = self.admit(package.clone(), skeleton)
        {
            self.log
                .note_debug_file(self.package_in_archive, package.path.clone());
            return Some(file);
        }
        let in_archive = ArchivedFile::SplitUnit(skeleton.id);
        let beside_binary = [&self.folder, base_name(&skeleton.path)].concat();
        let places = [
            self.context.archived(in_archive),
            self.context.rooted(self.machine, &skeleton.path),
            self.context.rooted(self.machine, &beside_binary),
        ];
        for path in places.into_iter().flatten() {
            if let Some(file) = self.admit(self.open(path.clone()), skeleton) {
                self.log.note_debug_file(in_archive, path);
                return Some(file);
            }
        }
        self.log.note_loss(format!(
            "its split debug file {} is missing or of another build",
            skeleton.path
        ));
        None
    }

    /// Such a file has no build id, and may not name its architecture.
    fn gate(&self) -> Gate<'_> {
        Gate {
            indexes: None,
            arch: None,
            ..self.context.gate(&self.log.candidates, Need::Lines, None)
        }
    }

    fn package(&self) -> Option<&Opened> {
        let package = self.package.get_or_init(|| {
            let path = self
                .package_places
                .iter()
                .find(|path| self.context.host.exists(path))?;
            Some(self.open(path.clone()))
        });
        package.as_ref()
    }

    fn open(&self, path: PathBuf) -> Opened {
        let file = self
            .gate()
            .open_elf(&path)
            .map(|offer| SplitFile::new(offer.value));
        Opened { path, file }
    }

    fn admit(&self, opened: Opened, skeleton: &Skeleton) -> Option<SplitFile> {
        let offer = match opened.file {
            Ok(file) if file.holds(skeleton.id) => Ok(Offer {
                value: file,
                evidence: Evidence::UnitId,
            }),
            Ok(_) => Err(Refusal::mismatch(
                "it is of another build: no unit has the right id",
            )),
            Err(refusal) => Err(refusal),
        };
        self.gate().admit(Source::DebugFile, &opened.path, offer)
    }
}
