//! Why a file could not be parsed. Parsers do not know the file's name; the caller adds it.

use base::decompress;

pub type Result<T> = std::result::Result<T, Error>;

/// Each message is a clause about the file, made to follow its name and a colon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Of a file that is compressed as a whole, or of the kernel in a boot image.
    #[error(transparent)]
    Decompress(#[from] decompress::Error),

    #[error("not an ELF file")]
    NotElf,
    #[error("damaged ELF file ({0})")]
    DamagedElf(#[from] object::read::Error),
    #[error("damaged ELF file (its sections overlap)")]
    SectionsOverlap,
    /// `name` is safe to print.
    #[error("section {name}: {fault}")]
    Section { name: String, fault: SectionFault },
    #[error("its symbol table has no string table")]
    NoStringTable,
    #[error("its architecture is unknown")]
    UnknownArchitecture,
    #[error("ELF machine {machine} cannot be unwound")]
    CannotUnwind { machine: u16 },

    #[error("damaged DWARF ({0})")]
    DamagedDwarf(gimli::Error),
    #[error("DWARF that nests over 1,024 inlined calls, or repeats itself far beyond its size")]
    DwarfTooComplex,
    #[error("a relocation of its debug information points outside the file")]
    RelocationOutOfBounds,

    #[error("its table of Go functions has an unknown version; ferf reads those from Go 1.18 on")]
    UnknownGoVersion,
    #[error("its table of Go functions is damaged")]
    DamagedGoTable,
    #[error("nothing says where the code in its table of Go functions lies")]
    UnplacedGoTable,

    #[error("it is empty")]
    EmptyList,
    #[error("no line of it reads as `ADDRESS TYPE NAME`")]
    NotSymbolList,

    #[error("not a core file")]
    NotCore,

    #[error("not a kernel module")]
    NotModule,
    #[error("it has over {limit} sections")]
    TooManySections { limit: usize },
    #[error("its sections are damaged, and cannot be laid out")]
    DamagedModule,

    #[error(
        "it holds no kernel with a symbol table, plain or in a whole gzip, xz, zstd, bzip2 or \
         lz4 stream (ferf does not unpack lzma or lzo)"
    )]
    NoKernelInImage,
    #[error("the kernel in it has no symbol table (CONFIG_KALLSYMS is off)")]
    KernelWithoutKallsyms,
    #[error("its symbol table has no _stext or no _etext")]
    NoTextBounds,
    #[error("it has no code segment")]
    NoCodeSegment,
    #[error("the names of its symbols take over {limit_mib} MiB")]
    NamesTooLong { limit_mib: u64 },

    #[error("not BTF")]
    NotBtf,
    #[error("its BTF is cut off")]
    TruncatedBtf,
    #[error("its BTF has an unknown or damaged type at byte {offset}")]
    DamagedBtfType { offset: usize },
    #[error("its BTF lacks type {id}")]
    MissingBtfType { id: u32 },
}

impl Error {
    /// Whether the file may well be sound, but is over a limit or needs more memory than there is.
    pub fn is_limit(&self) -> bool {
        match self {
            Error::Decompress(error)
            | Error::Section {
                fault: SectionFault::Decompress(error),
                ..
            } => error.fault.is_limit(),
            Error::DwarfTooComplex | Error::TooManySections { .. } | Error::NamesTooLong { .. } => {
                true
            }
            _ => false,
        }
    }
}

/// Why the content of an ELF section cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SectionFault {
    #[error("the file is cut off")]
    Truncated,
    #[error("unknown compression")]
    UnknownCompression,
    #[error("its header is cut off")]
    TruncatedHeader,
    #[error(transparent)]
    Decompress(#[from] decompress::Error),
}
