//! The record of what was tried for an object. Warnings, `-v` and `doctor` all print this.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use base::text::printable;

use crate::evidence::{Confidence, Evidence};

/// What a file is wanted for. Each need may be met by another file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Names,
    Lines,
    Code,
    Unwinding,
}

impl Need {
    pub fn name(self) -> &'static str {
        match self {
            Need::Names => "names",
            Need::Lines => "lines",
            Need::Code => "code",
            Need::Unwinding => "unwinding",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// ferf's own section of the recording.
    Embedded,
    /// A record that names its code itself.
    Record,
    Cache,
    Binary,
    DebugFile,
    MiniDebugInfo,
    Debuginfod,
    Vdso,
    PerfMap,
    JitDump,
    Vmlinux,
    BootImage,
    Kallsyms,
    SystemMap,
    Kcore,
    ModuleFile,
}

impl Source {
    pub(crate) fn title(self, path: &Path) -> String {
        let path = printable(path.as_os_str().as_encoded_bytes());
        format!("{} {path}", self.name()).trim_end().to_owned()
    }

    pub fn name(self) -> &'static str {
        match self {
            Source::Embedded => "embedded table",
            Source::Record => "recording",
            Source::Cache => "cache entry",
            Source::Binary => "binary",
            Source::DebugFile => "debug file",
            Source::MiniDebugInfo => "MiniDebugInfo of",
            Source::Debuginfod => "debuginfod",
            Source::Vdso => "vDSO",
            Source::PerfMap => "perf map",
            Source::JitDump => "jitdump",
            Source::Vmlinux => "vmlinux",
            Source::BootImage => "boot image",
            Source::Kallsyms => "kallsyms",
            Source::SystemMap => "System.map",
            Source::Kcore => "kcore",
            Source::ModuleFile => "module file",
        }
    }
}

/// Why a candidate was refused, from the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Missing,
    /// The right file, without what is needed.
    Lacking,
    Unreadable,
    /// Of another build, or contradicted by the recording.
    Mismatch,
    /// The right code, but nothing says where it lay, or it lay elsewhere.
    Unplaced,
    Damaged,
    /// It may well be sound, but is over one of ferf's limits or needs more memory than there is.
    OverLimit,
    Zeroed,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Fault::Missing => "missing",
            Fault::Lacking => "lacking",
            Fault::Unreadable => "unreadable",
            Fault::Mismatch => "mismatch",
            Fault::Unplaced => "unplaced",
            Fault::Damaged => "damaged",
            Fault::OverLimit => "over a limit",
            Fault::Zeroed => "zeroed",
        }
    }
}

/// Code looks at the fault alone. The reason and the remedy are for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub fault: Fault,
    pub reason: String,
    pub remedy: Option<String>,
}

impl Refusal {
    pub fn new(fault: Fault, reason: impl Into<String>) -> Refusal {
        Refusal {
            fault,
            reason: reason.into(),
            remedy: None,
        }
    }

    pub(crate) fn missing() -> Refusal {
        Refusal::new(Fault::Missing, "missing")
    }

    pub(crate) fn lacking(reason: impl Into<String>) -> Refusal {
        Refusal::new(Fault::Lacking, reason)
    }

    pub(crate) fn mismatch(reason: impl Into<String>) -> Refusal {
        Refusal::new(Fault::Mismatch, reason)
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Refusal {
        Refusal {
            remedy: Some(remedy.into()),
            ..self
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        if let Some(remedy) = &self.remedy {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Refusal::missing(),
            io::ErrorKind::PermissionDenied => {
                Refusal::new(Fault::Unreadable, "no permission to read it")
            }
            _ => Refusal::new(Fault::Unreadable, error.to_string()),
        }
    }
}

impl From<base::decompress::Error> for Refusal {
    fn from(error: base::decompress::Error) -> Refusal {
        objfile::Error::from(error).into()
    }
}

impl From<objfile::Error> for Refusal {
    fn from(error: objfile::Error) -> Refusal {
        let fault = if error.is_limit() {
            Fault::OverLimit
        } else {
            Fault::Damaged
        };
        Refusal::new(fault, error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted(Evidence),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub need: Need,
    pub source: Source,
    /// Empty for what lies in the recording.
    pub path: PathBuf,
    pub verdict: Verdict,
}

impl Candidate {
    pub fn evidence(&self) -> Option<&Evidence> {
        match &self.verdict {
            Verdict::Accepted(evidence) => Some(evidence),
            Verdict::Refused(_) => None,
        }
    }

    pub fn confidence(&self) -> Option<Confidence> {
        self.evidence().map(Evidence::confidence)
    }

    /// Whether it is the very file that was mapped or loaded, and not one that only describes it.
    pub(crate) fn is_original(&self) -> bool {
        matches!(self.source, Source::Binary | Source::ModuleFile)
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.verdict {
            Verdict::Accepted(_) => None,
            Verdict::Refused(refusal) => Some(refusal),
        }
    }

    /// "kallsyms /proc/kallsyms".
    pub fn title(&self) -> String {
        self.source.title(&self.path)
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Verdict::Accepted(evidence) => {
                let confidence = evidence.confidence().name();
                write!(f, "{}: used, {confidence} ({evidence})", self.title())
            }
            Verdict::Refused(refusal) => write!(f, "{}: {}", self.title(), refusal.reason),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trail {
    /// In the order in which they were tried.
    pub candidates: Vec<Candidate>,
    /// What to do when no refusal has a remedy of its own.
    pub remedy: Option<String>,
}

impl Trail {
    pub fn of(&self, need: Need) -> impl DoubleEndedIterator<Item = &Candidate> {
        self.candidates
            .iter()
            .filter(move |candidate| candidate.need == need)
    }

    /// The first candidate that was taken for this need.
    pub fn accepted(&self, need: Need) -> Option<&Candidate> {
        self.of(need)
            .find(|candidate| candidate.evidence().is_some())
    }

    /// The refusal that says most about why this need is not met; among equals, the first.
    pub fn main_refusal(&self, need: Need) -> Option<(&Candidate, &Refusal)> {
        let refused = self
            .of(need)
            .rev()
            .filter_map(|candidate| Some((candidate, candidate.refusal()?)));
        refused.max_by_key(|(_, refusal)| refusal.fault)
    }

    /// The refused candidate that best explains why nothing names the object.
    pub(crate) fn blamed_for_names(&self) -> Option<&Candidate> {
        if self.accepted(Need::Names).is_some() {
            return None;
        }
        let (candidate, refusal) = self.main_refusal(Need::Names)?;
        if refusal.fault != Fault::Missing || refusal.remedy.is_some() {
            return Some(candidate);
        }
        // Where everything is missing, people think of the recorded path first.
        self.of(Need::Names)
            .find(|it| it.is_original())
            .or(Some(candidate))
    }

    /// Why samples have no name, and what to do about it.
    pub fn why_unnamed(&self) -> (String, Option<String>) {
        if let Some(used) = self.accepted(Need::Names) {
            let lack = match used.evidence() {
                Some(Evidence::CutOff(_)) => "is cut off",
                _ => "has no symbol there",
            };
            return (format!("{} {lack}", used.title()), self.remedy.clone());
        }
        let Some(blamed) = self.blamed_for_names() else {
            return ("nothing names this memory".into(), self.remedy.clone());
        };
        let remedy = blamed.refusal().and_then(|refusal| refusal.remedy.clone());
        (blamed.to_string(), remedy.or_else(|| self.remedy.clone()))
    }
}
