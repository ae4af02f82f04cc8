//! Why a function has no annotation.

use std::path::PathBuf;
use std::process::ExitStatus;

use base::Arch;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot annotate {function}: {reason}")]
pub struct Error {
    /// Demangled.
    pub function: String,
    pub reason: Reason,
}

/// It is equal for all functions of an object that fail for one cause, so a view can say it once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("its symbol has no size")]
    NoSize,
    #[error("its symbol claims more than {limit_mib} MiB of code")]
    TooLarge { limit_mib: u64 },
    /// `trail` has what was looked for, each candidate with its verdict, and the remedy, on lines
    /// of their own.
    #[error("{trail}")]
    NoCode { trail: String },
    #[error("ferf has no disassembler for its architecture")]
    UnknownArchitecture,
    #[error("the disassembler failed: {0}")]
    Disassembler(capstone::Error),
    #[error("cannot write a temporary file for {program}: {cause}")]
    NoTemporaryFile { program: PathBuf, cause: String },
    #[error("cannot run {program}: {cause}")]
    CannotRun { program: PathBuf, cause: String },
    #[error("{program} gave no instructions for {arch} ({status}){}", after_blank(.complaint))]
    NoListing {
        program: PathBuf,
        arch: Arch,
        status: ExitStatus,
        complaint: String,
    },
}

fn after_blank(text: &str) -> String {
    format!(" {text}").trim_end().to_owned()
}
