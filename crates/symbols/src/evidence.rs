//! Why a file was accepted.

use std::fmt;

use base::BuildId;
use bstr::BString;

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

/// What shows that a file belongs to the recorded code. Its [`fmt::Display`] says so in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    BuildId(BuildId),
    NoRecordedBuildId,
    MadeByRecord,
    EmbeddedInRecording,

    // User code.
    OpenedWhileRunning,
    Checksum(u32),
    PackedWithRecording,
    /// Its symbols or its size are not the recorded file's, as after `strip`.
    BuildIdOfAlteredFile(BuildId),
    BuildIdOfNewerFile(BuildId),
    /// A cache has it from a file of another name.
    BuildIdOfOtherFile(BuildId),
    UnchangedInode,
    /// It has the recorded inode and an old date, but `cp -p` keeps both.
    InodeOfTouchedFile,
    RunningRelease,
    DebugLinkCrc(u32),
    UnitId,
    PartOfBinary,
    NamedAfterProcess,

    // The kernel.
    ReportedByKernel,
    FiledUnder(BuildId),
    /// With the title of a source that a build id vouches for.
    AgreesWith(String),
    AgreesWithEmbeddedNames,
    NoKernelPlacement,
    NoKernelBuildId,
    NoBuildIdInFile,
    /// The evidence for a list that ends before the kernel's code does.
    CutOff(Box<Evidence>),
    /// For a kcore, with the confidence in the kallsyms beside it.
    SamePlacement(Confidence),

    // Modules.
    ReadWhileLoaded,
    InstalledWithKernel,
    /// A module of the kernel's own tree, in a list that has this confidence.
    InTreeModule {
        has_moved: bool,
        list: Confidence,
    },
    UnknownModuleBuild(BString),
}

impl Evidence {
    pub fn confidence(&self) -> Confidence {
        match self {
            Evidence::BuildId(_)
            | Evidence::MadeByRecord
            | Evidence::EmbeddedInRecording
            | Evidence::OpenedWhileRunning
            | Evidence::Checksum(_)
            | Evidence::PackedWithRecording
            | Evidence::DebugLinkCrc(_)
            | Evidence::UnitId
            | Evidence::PartOfBinary
            | Evidence::ReportedByKernel
            | Evidence::FiledUnder(_)
            | Evidence::ReadWhileLoaded => Confidence::Verified,

            Evidence::UnchangedInode
            | Evidence::BuildIdOfAlteredFile(_)
            | Evidence::BuildIdOfNewerFile(_)
            | Evidence::BuildIdOfOtherFile(_)
            | Evidence::RunningRelease
            | Evidence::NamedAfterProcess
            | Evidence::AgreesWith(_)
            | Evidence::AgreesWithEmbeddedNames
            | Evidence::InstalledWithKernel => Confidence::Inferred,

            Evidence::NoRecordedBuildId
            | Evidence::InodeOfTouchedFile
            | Evidence::NoKernelPlacement
            | Evidence::NoKernelBuildId
            | Evidence::NoBuildIdInFile
            | Evidence::UnknownModuleBuild(_) => Confidence::Unverified,

            Evidence::CutOff(first_part) => first_part.confidence(),
            Evidence::SamePlacement(list) => *list,
            Evidence::InTreeModule { list, .. } => Confidence::Inferred.min(*list),
        }
    }

    pub(crate) fn is_verified(&self) -> bool {
        self.confidence() == Confidence::Verified
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Evidence::BuildId(id) => &format!("build id {id}"),
            Evidence::NoRecordedBuildId => "the recording has no build id for it",
            Evidence::MadeByRecord => "made by `record`",
            Evidence::EmbeddedInRecording => "kept in the recording",
            Evidence::OpenedWhileRunning => "opened while its process ran",
            Evidence::Checksum(crc) => &format!("checksum {crc:08x}"),
            Evidence::PackedWithRecording => "packed with the recording",
            Evidence::BuildIdOfAlteredFile(id) => {
                &format!("build id {id}, though it is not the very file that ran")
            }
            Evidence::BuildIdOfNewerFile(id) => {
                &format!("build id {id}, though it was written after the recording")
            }
            Evidence::BuildIdOfOtherFile(id) => {
                &format!("build id {id}, though it was cached under another name")
            }
            Evidence::UnchangedInode => "the recorded inode, not changed since",
            Evidence::InodeOfTouchedFile => "the recorded inode, though it was touched since",
            Evidence::RunningRelease => "the recorded release of the kernel is running",
            Evidence::DebugLinkCrc(crc) => &format!("the debug link's CRC {crc:08x}"),
            Evidence::UnitId => "the unit's id",
            Evidence::PartOfBinary => "part of the binary",
            Evidence::NamedAfterProcess => "named after the process",
            Evidence::ReportedByKernel => "the kernel reported it",
            Evidence::FiledUnder(id) => &format!("filed under build id {id}"),
            Evidence::AgreesWith(title) => &format!("it agrees with {title}"),
            Evidence::AgreesWithEmbeddedNames => "it agrees with the names in the recording",
            Evidence::NoKernelPlacement => "the recording does not say where the kernel lay",
            Evidence::NoKernelBuildId => "the recording has no build id for its kernel",
            Evidence::NoBuildIdInFile => "it has no build id",
            Evidence::CutOff(first_part) => &format!(
                "{first_part}; it is cut off before _etext, so only its first part is used"
            ),
            Evidence::SamePlacement(_) => {
                "the kernel and its modules lie at their recorded addresses"
            }
            Evidence::ReadWhileLoaded => "read while the module was loaded",
            Evidence::InstalledWithKernel => "it is installed with the recorded kernel",
            Evidence::InTreeModule {
                has_moved: false, ..
            } => "the module is the kernel's own, and it lies at its recorded address",
            Evidence::InTreeModule {
                has_moved: true, ..
            } => "the module is the kernel's own, and it fits its recorded size",
            Evidence::UnknownModuleBuild(name) => {
                &format!("no build id shows which build of {name} it has")
            }
        };
        f.write_str(words)
    }
}
