//! A mapped file that is only code, with no header: a dump of memory, or firmware.

use std::ops::Range;
use std::path::PathBuf;

use base::file::Bytes;
use base::{Arch, LinkAddress};

use super::FileObject;
use super::place::Place;
use crate::checksum::Checksum;
use crate::code::{Code, Position};
use crate::gate::Offer;
use crate::object::{Contents, ObjectKind};
use crate::trail::{Need, Source};

pub(super) struct PlainFile {
    path: PathBuf,
    bytes: Bytes,
}

impl PlainFile {
    pub fn code(&self, range: Range<Position>, arch: Option<Arch>) -> Option<Code> {
        let start = usize::try_from(range.start.0).ok()?;
        let end = usize::try_from(range.end.0).ok()?;
        Some(Code {
            bytes: self.bytes.slice(start..end)?,
            address: LinkAddress(range.start.0),
            arch,
            endian: arch?.traits().usual_endian,
            thumb: false,
            source: Source::Binary,
            path: self.path.clone(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }
}

impl FileObject {
    pub(super) fn plain_file(&self) -> Option<&PlainFile> {
        let file = self.plain.get_or_init(|| {
            let may_be_plain = self.kind == ObjectKind::File
                && self.code_map().is_some()
                && self.build_id().is_none()
                && self.binary().is_none();
            if !may_be_plain {
                return None;
            }
            self.places()
                .iter()
                .find_map(|place| self.admit_plain(place))
        });
        file.as_ref()
    }

    fn admit_plain(&self, place: &Place) -> Option<PlainFile> {
        let path = &place.path;
        let bytes = self.context.host.stored_bytes(path).ok()?;
        if bytes.starts_with(objfile::elf::MAGIC) {
            return None;
        }
        let evidence = self.check_without_build_id(place, || Checksum::of_bytes(&bytes));
        let offer = evidence.map(|evidence| Offer {
            value: PlainFile {
                path: path.to_owned(),
                bytes,
            },
            evidence,
        });
        self.gate(Need::Code, None)
            .admit(place.source(), path, offer)
    }
}
