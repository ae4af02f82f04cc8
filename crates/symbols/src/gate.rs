//! The one check that every candidate passes, and that writes the trail.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base::file::Bytes;
use base::{Arch, BuildId};
use objfile::elf::Elf;

use crate::cache::Indexes;
use crate::evidence::Evidence;
use crate::host::Host;
use crate::trail::{Candidate, Need, Refusal, Source, Trail, Verdict};

/// What was taken from a candidate that passed its checks.
pub(crate) struct Offer<T> {
    pub value: T,
    pub evidence: Evidence,
}

/// An ELF file that the gate has admitted.
pub(crate) struct Found {
    pub elf: Elf,
    pub source: Source,
    pub path: PathBuf,
}

/// An object's trail while it is being written.
#[derive(Default)]
pub(crate) struct Log(Mutex<Vec<Candidate>>);

impl Log {
    pub fn push(&self, candidate: Candidate) {
        let mut candidates = self.0.lock().expect("no panic under the lock");
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        self.0.lock().expect("no panic under the lock").clone()
    }

    pub fn trail(&self, remedy: Option<String>) -> Trail {
        Trail {
            candidates: self.candidates(),
            remedy,
        }
    }
}

/// Holds the candidates for one need of one object against the recording.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    pub host: &'a dyn Host,
    pub log: &'a Log,
    pub need: Need,
    /// The recording's, where it has them.
    pub build_id: Option<BuildId>,
    pub arch: Option<Arch>,
    pub indexes: Option<&'a Indexes>,
}

impl Gate<'_> {
    /// Notes the verdict on a candidate that was loaded, or failed to load.
    pub fn admit<T>(
        &self,
        source: Source,
        path: &Path,
        offer: Result<Offer<T>, Refusal>,
    ) -> Option<T> {
        match offer {
            Ok(Offer { value, evidence }) => {
                self.note(source, path, Verdict::Accepted(evidence));
                Some(value)
            }
            Err(refusal) => {
                self.refuse(source, path, refusal);
                None
            }
        }
    }

    pub fn refuse(&self, source: Source, path: &Path, refusal: Refusal) {
        self.note(source, path, Verdict::Refused(refusal));
    }

    /// Refuses a candidate that was admitted, once more is known of it.
    pub fn retract(&self, source: Source, path: &Path, refusal: Refusal) {
        let mut candidates = self.log.0.lock().expect("no panic under the lock");
        candidates.retain(|it| it.path != path || it.need != self.need);
        drop(candidates);
        self.refuse(source, path, refusal);
    }

    fn note(&self, source: Source, path: &Path, verdict: Verdict) {
        self.log.push(Candidate {
            need: self.need,
            source,
            path: path.to_owned(),
            verdict,
        });
    }

    /// As [`Gate::admit`], for a whole ELF file.
    pub fn admit_file(
        &self,
        source: Source,
        path: PathBuf,
        offer: Result<Offer<Elf>, Refusal>,
    ) -> Option<Found> {
        let elf = self.admit(source, &path, offer)?;
        Some(Found { elf, source, path })
    }

    /// Opens an ELF file, unless its build id or architecture rules it out. Nothing is noted.
    pub fn open_elf(&self, path: &Path) -> Result<Offer<Elf>, Refusal> {
        self.check_elf(self.host.stored_bytes(path)?)
    }

    /// As [`Gate::open_elf`], for a file that has been read.
    pub fn check_elf(&self, bytes: Bytes) -> Result<Offer<Elf>, Refusal> {
        let mut elf = Elf::parse(bytes)?;
        self.lend_indexes(&mut elf);
        self.check_arch(elf.arch())?;
        let evidence = self.check_build_id(elf.build_id())?;
        Ok(Offer {
            value: elf,
            evidence,
        })
    }

    /// Lets the file keep its unpacked sections in the cache.
    pub fn lend_indexes(&self, elf: &mut Elf) {
        if let Some(indexes) = self.indexes {
            elf.section_store = Some(Arc::new(indexes.clone()));
        }
    }

    /// As [`Gate::open_elf`], for a file that is of no use without symbols or DWARF.
    pub fn open_debug_file(&self, path: &Path) -> Result<Offer<Elf>, Refusal> {
        let offer = self.open_elf(path)?;
        if !offer.value.has_dwarf() && offer.value.section(".symtab").is_none() {
            return Err(Refusal::lacking("it has no symbols or debug information"));
        }
        Ok(offer)
    }

    pub fn check_arch(&self, found: Option<Arch>) -> Result<(), Refusal> {
        if let Some(recorded) = self.arch
            && let Some(found) = found
            && found != recorded
            && found != recorded.compat()
        {
            return Err(Refusal::mismatch(format!(
                "it is for {found}, which does not match the recording's {recorded}"
            )));
        }
        Ok(())
    }

    pub fn check_build_id(&self, found: Option<BuildId>) -> Result<Evidence, Refusal> {
        let Some(recorded) = self.build_id else {
            return Ok(Evidence::NoRecordedBuildId);
        };
        match found {
            Some(found) if found.matches(&recorded) => Ok(Evidence::BuildId(found)),
            Some(found) => Err(Refusal::mismatch(format!(
                "its build id {found} does not match the recording's {recorded}"
            ))),
            None => Err(Refusal::mismatch(format!(
                "it has no build id to match the recording's {recorded}"
            ))),
        }
    }
}
