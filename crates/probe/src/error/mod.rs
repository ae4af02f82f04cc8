//! Why a probe cannot be made. A field `image` holds a path, a module's name or "the kernel".

mod fetch;
mod hints;
mod syntax;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use base::text::counted;
use base::{Arch, BuildId};

pub use self::fetch::FetchError;
pub use self::hints::{MissingDwarf, NearLines, Suggestion, Unprobeable};
pub use self::syntax::SyntaxError;

pub type Result<T> = std::result::Result<T, Error>;

/// Errors are kept in caches and handed out again, so the causes that cannot be cloned are text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Fetch(#[from] FetchError),

    // Opening what is probed.
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("{0}")]
    Symbols(String),
    #[error(transparent)]
    Objfile(#[from] objfile::Error),
    #[error("probes on {0} are not supported")]
    UnsupportedHost(String),
    #[error("probes for ELF machine {0} are not supported")]
    UnsupportedElfMachine(u16),
    #[error("the names of its symbols take over 1 GiB")]
    TooManyNames,
    #[error("{0} is no program or library; give a kernel module with -m")]
    NotAProgram(PathBuf),
    #[error("{0} is not a kernel module; give a program with -x and a vmlinux with -k")]
    NotAModule(PathBuf),
    #[error("{0} is not the running kernel, so -m needs the path of the module's file")]
    ModuleNeedsPath(PathBuf),
    #[error("module {0} is neither loaded nor installed; if it is built in, leave out -m")]
    NoModule(String),
    #[error("{path} has build id {in_file}, but the loaded module {module} has {loaded}")]
    OtherModuleBuild {
        path: PathBuf,
        module: String,
        in_file: Box<BuildId>,
        loaded: Box<BuildId>,
    },
    #[error(
        "{0} does not have the build id of the running kernel, so its probes would land \
         elsewhere; -D prints their definitions"
    )]
    NotRunning(PathBuf),

    // DWARF and BTF.
    #[error("the debug information is damaged ({0})")]
    Dwarf(gimli::Error),
    #[error("{image}: {cause}")]
    DamagedDebugInfo { image: String, cause: String },
    #[error("the debug information has a type that contains itself")]
    DwarfTypeCycle,
    #[error(
        "a part of the debug information lies in the file that .gnu_debugaltlink names, which is \
         missing"
    )]
    NoSupplement,
    #[error("{need} needs DWARF, and {missing}")]
    NeedsDwarf {
        need: &'static str,
        missing: MissingDwarf,
    },
    #[error("{btf}, and {dwarf}")]
    NeitherBtfNorDwarf {
        btf: Box<Error>,
        dwarf: MissingDwarf,
    },
    #[error("variables are known only from DWARF")]
    ProgramHasNoBtf,
    #[error("{0} holds no BTF (CONFIG_DEBUG_INFO_BTF)")]
    NoBtfInFile(PathBuf),
    #[error("{0} cannot be read (CONFIG_DEBUG_INFO_BTF)")]
    NoBtfInSysfs(PathBuf),
    #[error("{path}: {cause}")]
    DamagedBtf {
        path: PathBuf,
        cause: objfile::Error,
    },
    #[error("its BTF is damaged at `{0}`")]
    DamagedBtfFunction(String),
    #[error("its BTF has a type that contains itself")]
    BtfTypeCycle,
    #[error("BTF does not describe `{0}`")]
    NotInBtf(String),
    #[error("BTF gives only parameters, on entry to a function")]
    BtfOnlyOnEntry,
    #[error("the compiler changed the parameters of `{0}`, so BTF does not fit it")]
    BtfOfChangedFunction(String),
    #[error("BTF does not tell the functions called `{0}` apart")]
    BtfAmbiguous(String),

    // Finding the sites.
    #[error("{image} has no function `{name}`{}{suggestion}", may_be_inlined(.missing))]
    NoFunction {
        image: String,
        name: String,
        missing: Option<Box<MissingDwarf>>,
        suggestion: Suggestion,
    },
    #[error("no file called {file} in {image} defines `{name}`")]
    NoFunctionInFile {
        image: String,
        name: String,
        file: String,
    },
    #[error("`{name}` is only inlined, at {}, and {why_not}", counted(*.places, "place"))]
    OnlyInlined {
        name: String,
        places: u64,
        why_not: &'static str,
    },
    #[error("that line has only inlined code, which --no-inlines leaves out")]
    OnlyInlinedLine,
    #[error("`{0}` is cold code or padding, not the entry of a function")]
    NotAnEntry(String),
    #[error("`{function}` is only {} long", counted(*.size, "byte"))]
    OffsetPastEnd { function: String, size: u64 },
    #[error("`{point}` is inside an instruction: on {arch} they begin at multiples of {alignment}")]
    Misaligned {
        point: String,
        arch: Arch,
        alignment: u64,
    },
    #[error(
        "`{point}` is inside an instruction, which a probe would corrupt; the nearest begin at {} \
         before it and {} after it",
        counted(*.before, "byte"),
        counted(*.after, "byte")
    )]
    InsideInstruction {
        point: String,
        before: u64,
        after: u64,
    },
    #[error("an address takes no @FILE, +OFFSET or :LINE")]
    AddressWithSuffix,
    #[error("an address is supported only in a program, with -x; in the kernel, write FUNC+OFFSET")]
    AddressInKernel,
    #[error("{image} has no code at {offset:#x}, which is taken as an offset in the file")]
    NoCodeAtOffset { image: String, offset: u64 },
    #[error("a return probe needs the entry of a function, and `{0}` lies inside one")]
    ReturnNeedsEntry(String),
    #[error("no code begins at line {line} of `{function}`{near}")]
    NoCodeAtFunctionLine {
        function: String,
        line: u64,
        near: NearLines,
    },
    #[error("no code of {image} begins at line {line} of a file called {file}{near}")]
    NoCodeAtFileLine {
        image: String,
        file: String,
        line: u64,
        near: NearLines,
    },
    #[error("the local entry of the function is unknown without /proc/kcore, and {0}")]
    UnknownLocalEntry(MissingDwarf),
    #[error("`{function}` {reason}")]
    Unprobeable {
        function: String,
        reason: Unprobeable,
    },

    // SDT markers.
    #[error("`{0}` is an SDT marker; name its program or library with -x")]
    MarkerNeedsProgram(String),
    #[error("a marker brings its own arguments, and takes only registers besides them")]
    MarkerWithVariables,
    #[error("a marker has arguments of its own, which -D shows")]
    MarkerHasNoVariables,
    #[error("{image} has no SDT marker `{marker}`{suggestion}")]
    NoMarker {
        image: String,
        marker: String,
        suggestion: Suggestion,
    },

    // Writing the definitions.
    #[error("cannot place a probe at {site}: {cause}")]
    CannotPlace { site: String, cause: Box<Error> },
    #[error("cannot read `{argument}` at {site}: {cause}")]
    CannotFetch {
        argument: String,
        site: String,
        cause: Box<Error>,
    },
    #[error(
        "its name is not unique, and /proc/kallsyms hides addresses; run as root with \
         kernel.kptr_restrict below 2, or give a vmlinux with -k"
    )]
    HiddenAddresses,
    #[error(
        "no function of {0} with a name of its own comes before this one; load the module first"
    )]
    NoUniqueSymbolBefore(String),
    #[error("the kernel has no {0} before this address, from which to count")]
    NoReferenceSymbol(&'static str),
    #[error("{image} holds no code at {address:#x}; a file of debug information cannot be probed")]
    NoCodeInFile { image: String, address: u64 },
    #[error(
        "`{point}` stands for {count} probes, and the limit is {limit}; narrow it, or raise \
         --max-probes"
    )]
    TooManyProbes {
        point: String,
        count: usize,
        limit: usize,
    },
    #[error("the kernel takes no space or `#` within a path or name, as in `{0}`; use a link")]
    SeparatorInName(String),
    #[error(
        "{0} already exists; remove it with -d, choose another name with EVENT=, or add a \
         numbered one with -f"
    )]
    EventExists(String),
    #[error("`{name}` is longer than the {limit} characters that an event's name may have")]
    EventNameTooLong { name: String, limit: usize },

    // Source listings.
    #[error("{image} has no code from a file called {file}")]
    NoCodeFromFile { image: String, file: String },
    #[error("cannot read the source file {0}; give the folder that holds the source with -s")]
    NoSource(String),
    #[error("cannot find the source file {file} under {folder}")]
    NoSourceInFolder { file: String, folder: PathBuf },
    #[error("{path} has no line {line}, so it is not the file that was compiled")]
    SourceTooShort { path: PathBuf, line: u64 },

    // Changing the kernel's probes.
    #[error("{0}")]
    Tracefs(String),
    #[error("{0} is in use; stop what records it first")]
    EventInUse(String),
    #[error("`{0}` is marked notrace, and this kernel takes no probes in such functions")]
    Notrace(String),
    /// `left_behind` says why events that were already added could not be removed again.
    #[error("{cause}; {}", outcome_of_rollback(.left_behind))]
    NotAdded {
        cause: Box<Error>,
        left_behind: Vec<Error>,
    },
}

fn may_be_inlined(missing: &Option<Box<MissingDwarf>>) -> String {
    match missing {
        Some(missing) => format!(" (it may be inlined: {missing})"),
        None => String::new(),
    }
}

fn outcome_of_rollback(left_behind: &[Error]) -> String {
    if left_behind.is_empty() {
        return "nothing was added".into();
    }
    let causes: Vec<String> = left_behind.iter().map(Error::to_string).collect();
    format!("and {}", causes.join("; "))
}

impl Error {
    pub(crate) fn unreadable(path: &Path, cause: impl Display) -> Error {
        Error::Unreadable {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}

impl From<sys::tracefs::Error> for Error {
    fn from(error: sys::tracefs::Error) -> Error {
        Error::Tracefs(error.to_string())
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Error {
        Error::Dwarf(error)
    }
}
