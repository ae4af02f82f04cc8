//! The one check that every candidate passes, and that writes the trail.

use std::path::Path;
use std::sync::Mutex;

use base::{Arch, BuildId};
use objfile::elf::Elf;

use crate::{Candidate, Confidence, Fault, Host, Need, Refusal, Source, Trail, Verdict};

/// What a candidate can show for being the recorded code.
pub(crate) enum Proof {
    /// A file of a kind that carries its build id, or is filed under one.
    BuildId(Option<BuildId>),
    /// What its loader found, where there is no build id to compare.
    Other(Confidence, String),
}

pub(crate) struct Offer<T> {
    pub value: T,
    pub proof: Proof,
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

    pub fn trail(&self, remedy: Option<String>) -> Trail {
        Trail {
            candidates: self.0.lock().expect("no panic under the lock").clone(),
            remedy,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    pub host: &'a dyn Host,
    pub log: &'a Log,
    pub need: Need,
    /// The recording's, where it has them.
    pub build_id: Option<BuildId>,
    pub arch: Option<Arch>,
}

impl Gate<'_> {
    /// Judges a candidate that was loaded, or failed to load, and notes the verdict.
    pub fn admit<T>(
        &self,
        source: Source,
        path: &Path,
        offer: Result<Offer<T>, Refusal>,
    ) -> Option<T> {
        let (value, verdict) =
            match offer.and_then(|offer| Ok((offer.value, self.judge(offer.proof)?))) {
                Ok((value, (confidence, evidence))) => (
                    Some(value),
                    Verdict::Accepted {
                        confidence,
                        evidence,
                    },
                ),
                Err(refusal) => (None, Verdict::Refused(refusal)),
            };
        self.log.push(Candidate {
            need: self.need,
            source,
            path: path.to_owned(),
            verdict,
        });
        value
    }

    /// Admits an ELF file. `take` gets what is needed out of it, and only sees a file of the right build.
    pub fn admit_elf<T>(
        &self,
        source: Source,
        path: &Path,
        take: impl FnOnce(Elf) -> Result<T, Refusal>,
    ) -> Option<T> {
        let offer = self.open_elf(path).and_then(|elf| {
            let proof = Proof::BuildId(elf.build_id());
            Ok(Offer {
                value: take(elf)?,
                proof,
            })
        });
        self.admit(source, path, offer)
    }

    /// Opens an ELF file, unless its build id or architecture rules it out. Nothing is noted.
    pub fn open_elf(&self, path: &Path) -> Result<Elf, Refusal> {
        let elf = Elf::parse(self.host.stored_bytes(path)?)?;
        self.check_arch(elf.arch())?;
        self.judge(Proof::BuildId(elf.build_id()))?;
        Ok(elf)
    }

    pub fn check_arch(&self, found: Option<Arch>) -> Result<(), Refusal> {
        match (self.arch, found) {
            (Some(recorded), Some(found)) if found != recorded && found != recorded.compat() => {
                Err(Refusal::new(
                    Fault::Mismatch,
                    format!("it is for {found}, which does not match the recording's {recorded}"),
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn judge(&self, proof: Proof) -> Result<(Confidence, String), Refusal> {
        let mismatch = |reason| Err(Refusal::new(Fault::Mismatch, reason));
        match (proof, self.build_id) {
            (Proof::Other(confidence, evidence), _) => Ok((confidence, evidence)),
            (Proof::BuildId(_), None) => Ok((
                Confidence::Unverified,
                "the recording has no build id for it".into(),
            )),
            (Proof::BuildId(Some(found)), Some(recorded)) if found.matches(&recorded) => {
                Ok((Confidence::Verified, format!("build id {found}")))
            }
            (Proof::BuildId(Some(found)), Some(recorded)) => mismatch(format!(
                "its build id {found} does not match the recording's {recorded}"
            )),
            (Proof::BuildId(None), Some(recorded)) => mismatch(format!(
                "it has no build id to match the recording's {recorded}"
            )),
        }
    }
}
