//! What the user and the recording say before any map is seen.

use std::fmt;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use base::Arch;
use bstr::BString;

use crate::captured::{CapturedFile, LoadedModule};
use crate::code::KernelCode;
use crate::debuginfod::Debuginfod;
use crate::history::ReadHistory;

/// Where names may come from.
#[derive(Clone, Debug)]
pub struct Options {
    /// The root of the recorded machine's files.
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub ignore_vmlinux: bool,
    /// The build-id cache. Without one, none is read or written.
    pub buildid_dir: Option<PathBuf>,
    /// More caches, which are only read: that of an opened archive.
    pub other_caches: Vec<PathBuf>,
    pub demangle: bool,
    /// Demangled C++ names keep their parameters.
    pub parameters: bool,
    pub debuginfod: Option<Debuginfod>,
    pub captured: Vec<CapturedFile>,
    /// Modules that came and went while `record` ran.
    pub loaded_modules: Vec<LoadedModule>,
    pub guest_kallsyms: Option<PathBuf>,
    pub guest_modules: Option<PathBuf>,
    pub guest_vmlinux: Option<PathBuf>,
    /// Holds the root of each guest's files, in a folder named after the pid that runs it.
    pub guest_mount: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            symfs: None,
            kallsyms: None,
            vmlinux: None,
            ignore_vmlinux: false,
            buildid_dir: None,
            other_caches: Vec::new(),
            demangle: true,
            parameters: false,
            debuginfod: None,
            captured: Vec::new(),
            loaded_modules: Vec::new(),
            guest_kallsyms: None,
            guest_modules: None,
            guest_vmlinux: None,
            guest_mount: None,
        }
    }
}

impl Options {
    /// Whether the user named `path` as a kernel's list of symbols or image.
    pub(crate) fn is_given_kernel_file(&self, path: &Path) -> bool {
        let given = [
            &self.kallsyms,
            &self.vmlinux,
            &self.guest_kallsyms,
            &self.guest_vmlinux,
        ];
        given.into_iter().flatten().any(|given| given == path)
    }
}

/// What a recording's header says of its machine.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub arch: Option<Arch>,
    pub release: Option<BString>,
    /// On arm64, the first CPU's MIDR_EL1 in hex.
    pub cpu_id: Option<BString>,
    /// The content of ferf's feature section.
    pub embedded: Option<Vec<u8>>,
    /// The samples are being taken on this machine in this boot, as in `top`, or have just been.
    pub live: bool,
    /// The events use CLOCK_MONOTONIC, as jitdump does.
    pub monotonic_clock: bool,
    /// No event was to sample the kernel.
    pub is_user_only: bool,
    /// When the recording's file was made, where its file system says.
    pub created: Option<SystemTime>,
    /// When the recording was last written to.
    pub written: Option<SystemTime>,
    /// The BPF programs that perf kept. Their names end after the tag.
    pub kernel_code: Vec<KernelCode>,
    /// The `kcore_dir` of a recording that is a folder.
    pub kcore_dir: Option<PathBuf>,
    pub entry_chains: Option<EntryChains>,
    /// `None` for a pipe, which cannot be read twice.
    pub history: Option<ReadHistory>,
}

impl Recorded {
    /// Whether a file is known to have been modified after the recording was written.
    pub(crate) fn is_older_than(&self, file: &Metadata) -> bool {
        match (self.written, file.modified()) {
            (Some(written), Ok(modified)) => written < modified,
            _ => false,
        }
    }
}

/// Fetches some of the host's kernel call chains that began in user space, each from its outermost
/// frame inward. They can refute a list of symbols that has no build id, and are only fetched for
/// that.
#[derive(Clone)]
pub struct EntryChains(pub Arc<dyn Fn() -> Vec<Vec<u64>> + Send + Sync>);

impl fmt::Debug for EntryChains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EntryChains")
    }
}
