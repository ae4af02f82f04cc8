//! The record of what was tried for an object. Warnings, `-v` and `doctor` all print this.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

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
        format!(
            "{} {}",
            self.name(),
            base::text::printable(path.as_os_str().as_encoded_bytes())
        )
        .trim_end()
        .to_owned()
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// Nothing speaks against it, and nothing for it.
    Unverified,
    /// No build id proves it, but what can be compared agrees.
    Inferred,
    Verified,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Confidence::Unverified => "unverified",
            Confidence::Inferred => "inferred",
            Confidence::Verified => "verified",
        }
    }
}

/// From the least to the most telling.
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
            Fault::Zeroed => "zeroed",
        }
    }
}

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
        self.remedy
            .iter()
            .try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Refusal::new(Fault::Missing, "missing")
            }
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
        Refusal::new(Fault::Damaged, error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted {
        confidence: Confidence,
        evidence: String,
    },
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
    pub fn confidence(&self) -> Option<Confidence> {
        match self.verdict {
            Verdict::Accepted { confidence, .. } => Some(confidence),
            Verdict::Refused(_) => None,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.verdict {
            Verdict::Accepted { .. } => None,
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
            Verdict::Accepted {
                confidence,
                evidence,
            } => {
                write!(
                    f,
                    "{}: used, {} ({evidence})",
                    self.title(),
                    confidence.name()
                )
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
            .find(|candidate| candidate.confidence().is_some())
    }

    /// The refusal that says most about why this need is not met; among equals, the first.
    pub fn main_refusal(&self, need: Need) -> Option<(&Candidate, &Refusal)> {
        let refused = self
            .of(need)
            .rev()
            .filter_map(|candidate| Some((candidate, candidate.refusal()?)));
        refused.max_by_key(|(_, refusal)| refusal.fault)
    }
}
