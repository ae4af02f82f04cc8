//! The flags that say where names come from.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::config::variable;

static DEFAULT_CACHE_DIR: OnceLock<PathBuf> = OnceLock::new();

/// For a `--buildid-dir` before the subcommand, and then for the configuration. The first call counts.
pub fn set_default_cache_dir(folder: PathBuf) {
    DEFAULT_CACHE_DIR.get_or_init(|| folder);
}

/// Where the build-id cache is. perf passes its choice to its children in the same variable.
pub fn cache_dir(flag: Option<&PathBuf>) -> Option<PathBuf> {
    flag.or(DEFAULT_CACHE_DIR.get())
        .cloned()
        .or_else(|| variable("PERF_BUILDID_DIR"))
        .or_else(|| Some(variable("HOME")?.join(".debug")))
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Names")]
pub struct SymbolFlags {
    /// Look for the recorded machine's files under this folder
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// A copy of /proc/kallsyms, or a System.map; a copy of /proc/modules beside it is used too
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// The kernel: a vmlinux or a boot image
    #[arg(short = 'k', long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Do not look for a vmlinux
    #[arg(long)]
    pub ignore_vmlinux: bool,
    /// Show C++ and Rust names as they were written (the default)
    #[arg(long, overrides_with = "no_demangle")]
    pub demangle: bool,
    /// Show C++ and Rust names as the linker has them
    #[arg(long)]
    pub no_demangle: bool,
    /// Show every C++ function with its parameters, and not only overloads that would look alike
    #[arg(long, conflicts_with = "no_demangle")]
    pub show_parameters: bool,
    /// Accepted: kernel names are demangled like all others
    #[arg(long, hide = true)]
    pub demangle_kernel: bool,
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    pub buildid_dir: Option<PathBuf>,
    /// A copy of a guest's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    pub guestkallsyms: Option<PathBuf>,
    /// A copy of a guest's /proc/modules
    #[arg(long, value_name = "FILE")]
    pub guestmodules: Option<PathBuf>,
    /// A guest's vmlinux or boot image
    #[arg(long, value_name = "FILE")]
    pub guestvmlinux: Option<PathBuf>,
    /// Holds each guest's files, in a folder named after the pid that runs it
    #[arg(long, value_name = "DIR")]
    pub guestmount: Option<PathBuf>,
}

impl SymbolFlags {
    pub fn options(&self) -> symbols::Options {
        symbols::Options {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            ignore_vmlinux: self.ignore_vmlinux,
            buildid_dir: cache_dir(self.buildid_dir.as_ref()),
            other_caches: Vec::new(),
            debuginfod: crate::debuginfod::from_environment(),
            captured: Vec::new(),
            loaded_modules: Vec::new(),
            demangle: !self.no_demangle,
            parameters: self.show_parameters,
            guest_kallsyms: self.guestkallsyms.clone(),
            guest_modules: self.guestmodules.clone(),
            guest_vmlinux: self.guestvmlinux.clone(),
            guest_mount: self.guestmount.clone(),
        }
    }
}
