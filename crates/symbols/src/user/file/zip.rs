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

use super::{FileObject, Search};
use crate::code::{Function, Position};
use crate::evidence::Evidence;
use crate::gate::{Found, Offer};
use crate::host::Host;
use crate::map::{MapInfo, as_path};
use crate::object::{Contents, ObjectKind};
use crate::trail::{Need, Refusal, Source};

/// Between the zip file's path and the member's name, as Android and simpleperf write it.
const SEPARATOR: &str = "!/";

pub(super) struct Member {
    stored: zip::Member,
    /// Where the zip file was found, and what shows that it is the recorded one.
    zip_path: PathBuf,
    evidence: Evidence,
    contents: OnceLock<Option<Box<FileObject>>>,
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
        let members = self.members.get().into_iter().flatten();
        members.filter_map(|member| member.contents.get()?.as_deref())
    }

    /// Empty for any other file.
    fn zip_members(&self) -> &[Member] {
        self.members.get_or_init(|| {
            if self.kind != ObjectKind::File || self.binary().is_some() {
                return Vec::new();
            }
            // A zip file lies where the binary was looked for.
            let mut tried = self.binary_search().tried.iter();
            tried
                .find_map(|candidate| match candidate.source {
                    Source::Binary => self.admit_zip(&candidate.path),
                    _ => None,
                })
                .unwrap_or_default()
        })
    }

    fn admit_zip(&self, path: &Path) -> Option<Vec<Member>> {
        if self.build_id().is_some() {
            return None;
        }
        let stored = zip::elf_members(&self.context.host.stored_bytes(path).ok()?)?;
        let evidence = match self.check_zip(path) {
            Ok(evidence) => evidence,
            Err(refusal) => {
                self.gate(Need::Names, None)
                    .refuse(Source::Binary, path, refusal);
                return None;
            }
        };
        let members = stored.into_iter().map(|stored| Member {
            stored,
            zip_path: path.to_owned(),
            evidence: evidence.clone(),
            contents: OnceLock::new(),
        });
        Some(members.collect())
    }

    fn contents_of<'a>(&self, member: &'a Member) -> Option<&'a FileObject> {
        member
            .contents
            .get_or_init(|| self.open_member(member))
            .as_deref()
    }

    fn open_member(&self, member: &Member) -> Option<Box<FileObject>> {
        let suffix = [SEPARATOR.as_bytes(), &member.stored.name].concat();
        let mut found_at = member.zip_path.clone().into_os_string();
        found_at.push(as_path(&suffix));

        let gate = self.gate(Need::Names, None);
        let offer = Elf::parse(member.stored.bytes.clone()).map_err(Refusal::from);
        let offer = offer.and_then(|elf| {
            gate.check_arch(elf.arch())?;
            Ok(Offer {
                value: elf,
                evidence: member.evidence.clone(),
            })
        });
        let found = gate.admit_file(Source::Binary, found_at.into(), offer)?;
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
