//! Places in an object, and what lies there.

use std::ops::Range;
use std::path::PathBuf;

use base::file::Bytes;
use base::{Arch, Endian, LinkAddress};
use bstr::BString;
use objfile::patches::PatchSites;

use crate::trail::Source;

/// The key of an instruction in an object: a file offset for user files, else the runtime address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'a> {
    pub start: Position,
    pub size: u64,
    /// Still mangled.
    pub name: &'a [u8],
}

/// Instructions, and where they came from.
#[derive(Clone, Debug)]
pub struct Code {
    pub bytes: Bytes,
    /// The address at which to show the first byte: its link address, where it has one.
    pub address: LinkAddress,
    pub arch: Option<Arch>,
    pub endian: Endian,
    pub thumb: bool,
    pub source: Source,
    /// Empty for what lies in the recording.
    pub path: PathBuf,
    /// The bytes are a file's, and the running kernel patches its code.
    pub may_be_patched: bool,
    /// In code that is not linked yet: the addresses of the fields that refer to a symbol, in
    /// order, with its name.
    pub references: Vec<(LinkAddress, BString)>,
}

/// Instructions as they lay in memory, as far as that is known.
#[derive(Clone, Debug)]
pub struct RunningCode {
    pub code: Code,
    /// The bytes, by offset, that the kernel may have replaced with others that lead elsewhere.
    pub uncertain: Vec<Range<usize>>,
}

impl RunningCode {
    pub(crate) fn certain(code: Code) -> RunningCode {
        RunningCode {
            code,
            uncertain: Vec::new(),
        }
    }

    /// `address` is that of the code's first byte, as `sites` count.
    pub(crate) fn patched(code: Code, sites: &PatchSites, address: u64) -> Option<RunningCode> {
        let mut bytes = code.bytes.to_vec();
        let uncertain = sites.apply(code.arch?, address, &mut bytes);
        Some(RunningCode {
            code: Code {
                bytes: bytes.into(),
                ..code
            },
            uncertain,
        })
    }
}

/// The instructions of a BPF program, which exist in no file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCode {
    pub start: u64,
    /// As in its KSYMBOL record.
    pub name: BString,
    pub bytes: Vec<u8>,
}
