//! ELF files that are mapped from inside a zip file, as Android maps libraries from an APK.
//!
//! The recording has one path for them all, so the zip file is one object, and a position is an
//! offset in it. Each member has contents of its own, and finds its own debug file.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base::file::Bytes;
use bstr::ByteSlice;
use objfile::elf::Elf;
use objfile::zip;

use super::place::Place;
use super::{FileObject, Search};
use crate::checksum::Checksum;
use crate::code::{Function, Position};
use crate::evidence::Evidence;
use crate::gate::{Found, Offer};
use crate::host::Host;
use crate::identity::Original;
use crate::map::{MapInfo, as_path};
use crate::object::{Contents, ObjectKind};
use crate::trail::{Need, Refusal, Source};

/// Between the zip file's path and the member's name, as Android and simpleperf write it.
const SEPARATOR: &str = "!/";

/// A zip file that is the recorded one.
pub(super) struct Zip {
    bytes: Bytes,
    path: PathBuf,
    source: Source,
    evidence: Evidence,
    members: Vec<Member>,
}

struct Member {
    stored: zip::Member,
    contents: OnceLock<Option<Box<FileObject>>>,
}

impl Zip {
    /// `None` for another kind of file.
    fn new(bytes: Bytes, path: PathBuf, source: Source, evidence: Evidence) -> Option<Zip> {
        let stored = zip::elf_members(&bytes)?.into_iter();
        let members = stored
            .map(|stored| Member {
                stored,
                contents: OnceLock::new(),
            })
            .collect();
        Some(Zip {
            bytes,
            path,
            source,
            evidence,
            members,
        })
    }
}

impl FileObject {
    pub(super) fn zip_member_at(&self, Position(offset): Position) -> Option<&FileObject> {
        let members = self.zip_members();
        let passed = members.partition_point(|member| member.stored.range.start <= offset);
        let member = members[..passed].last()?;
        if !member.stored.range.contains(&offset) {
            return None;
        }
        self.contents_of(member)
    }

    pub(super) fn functions_of_zip_members(&self) -> Vec<Function<'_>> {
        let members = self.zip_members().iter();
        let opened = members.filter_map(|member| self.contents_of(member));
        opened.flat_map(Contents::functions).collect()
    }

    /// Those that were asked about so far.
    pub(super) fn opened_zip_members(&self) -> impl Iterator<Item = &FileObject> {
        let members = self.opened_zip().into_iter().flat_map(|zip| &zip.members);
        members.filter_map(|member| member.contents.get()?.as_deref())
    }

    fn opened_zip(&self) -> Option<&Zip> {
        self.zip.get()?.as_ref()
    }

    pub(super) fn original_zip(&self) -> Option<Original> {
        let zip = self.opened_zip()?;
        Some(Original {
            bytes: zip.bytes.clone(),
            path: zip.path.clone(),
            source: zip.source,
            build_id: None,
        })
    }

    /// Empty for any other file.
    fn zip_members(&self) -> &[Member] {
        match self.zip.get_or_init(|| self.find_zip()) {
            Some(zip) => &zip.members,
            None => &[],
        }
    }

    fn find_zip(&self) -> Option<Zip> {
        if self.kind != ObjectKind::File || self.binary().is_some() || self.build_id().is_some() {
            return None;
        }
        if let Some(captured) = &self.captured {
            let path = as_path(&self.path).to_owned();
            let bytes = captured.bytes().ok()?;
            return Zip::new(bytes, path, Source::Binary, Evidence::OpenedWhileRunning);
        }
        // A zip file lies where a binary would.
        self.places()
            .into_iter()
            .find_map(|place| self.admit_zip(place))
    }

    fn admit_zip(&self, place: Place) -> Option<Zip> {
        let bytes = self.context.host.stored_bytes(&place.path).ok()?;
        let mut zip = Zip::new(
            bytes,
            place.path.clone(),
            place.source(),
            Evidence::NoRecordedBuildId,
        )?;
        match self.check_without_build_id(&place, || Checksum::of_bytes(&zip.bytes)) {
            Ok(evidence) => zip.evidence = evidence,
            Err(refusal) => {
                self.gate(Need::Names, None)
                    .refuse(zip.source, &zip.path, refusal);
                return None;
            }
        }
        Some(zip)
    }

    fn contents_of<'a>(&self, member: &'a Member) -> Option<&'a FileObject> {
        member
            .contents
            .get_or_init(|| self.open_member(member))
            .as_deref()
    }

    fn open_member(&self, member: &Member) -> Option<Box<FileObject>> {
        let suffix = [SEPARATOR.as_bytes(), &member.stored.name].concat();
        let zip = self.opened_zip()?;
        let mut found_at = zip.path.clone().into_os_string();
        found_at.push(as_path(&suffix));

        let gate = self.gate(Need::Names, None);
        let offer = Elf::parse(member.stored.bytes.clone()).map_err(Refusal::from);
        let offer = offer.and_then(|elf| {
            gate.check_arch(elf.arch())?;
            Ok(Offer {
                value: elf,
                evidence: zip.evidence.clone(),
            })
        });
        let found = gate.admit_file(zip.source, found_at.into(), offer)?;
        Some(Box::new(self.for_member(member, found, &suffix)))
    }

    fn for_member(&self, member: &Member, found: Found, suffix: &[u8]) -> FileObject {
        let path = [&self.path, suffix].concat();
        let map = MapInfo {
            machine: self.machine,
            pid: self.pid,
            start: self.mapped.start,
            len: 0,
            offset: 0,
            path: &path,
            build_id: found.elf.build_id(),
            inode: None,
            executable: false,
            time: 0,
        };
        let mut contents = FileObject::new(self.context.clone(), self.kind, &path, &map);
        contents.member_offset = member.stored.range.start;
        contents.log = self.log.clone();
        contents.binary = OnceLock::from(Search {
            found: Some(found),
            tried: Vec::new(),
        });
        contents
    }
}

/// The file that a path of the form `app.apk!/lib/libx.so` names. simpleperf writes such paths,
/// with offsets that count from the member's start.
pub(super) fn member_named(host: &dyn Host, path: &Path) -> Option<Bytes> {
    let path = path.as_os_str().as_encoded_bytes();
    let (zip_path, name) = path.split_once_str(SEPARATOR)?;
    let members = zip::elf_members(&host.stored_bytes(as_path(zip_path)).ok()?)?;
    let member = members.into_iter().find(|member| member.name == name)?;
    Some(member.bytes)
}

/// The zip file of such a path. Any other path stays as it is.
pub(super) fn holder_of(path: &Path) -> &Path {
    match path
        .as_os_str()
        .as_encoded_bytes()
        .split_once_str(SEPARATOR)
    {
        Some((zip_path, _)) if !path.exists() => as_path(zip_path),
        _ => path,
    }
}
