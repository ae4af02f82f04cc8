//! The names that a recording embeds, in ferf's own feature section.
//!
//! The section is a version, then parts of a tag and a counted string of bytes each. A reader
//! passes over the tags that it does not know. Numbers are little-endian and 64 bits wide, whatever
//! the machine.

mod user_files;

use std::ops::Range;
use std::sync::Arc;

use base::bytes::{Cursor, Sink};
use base::{BuildId, Endian, MachineId};
use bstr::BString;
pub(crate) use user_files::{BinaryKey, EmbeddedBinary, EmbeddedJitFile, UserFiles};

use crate::code::{Function, KernelCode, Position};
use crate::map::MapInfo;

const VERSION: u64 = 1;

const PLACEMENT: u64 = 1;
const OBJECT: u64 = 2;
const USER_FILES: u64 = 3;
const KERNEL_CODE: u64 = 4;

/// One function rarely lies in another, and never deeply.
const MAX_NESTING: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EmbeddedError {
    #[error("it has version {0}, and this ferf reads version {VERSION}")]
    Version(u64),
    #[error("it is damaged")]
    Damaged,
}

/// Where a kernel lay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// `_text`, or `_stext` in a kernel that does not list it.
    pub reference: BString,
    pub address: u64,
}

/// The map that first showed an object. It tells apart the builds that one path has held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FirstMap {
    pub addresses: Range<u64>,
    pub time: u64,
}

impl FirstMap {
    const NO_RECORD: u64 = u64::MAX;

    pub fn of(map: &MapInfo) -> FirstMap {
        FirstMap {
            addresses: map.start.0..map.end().0,
            time: map.time,
        }
    }

    /// For an object that no record maps.
    pub fn unrecorded(addresses: Range<u64>) -> FirstMap {
        FirstMap {
            addresses,
            time: FirstMap::NO_RECORD,
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.time != FirstMap::NO_RECORD
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EmbeddedFunction {
    pub start: u64,
    pub size: u64,
    pub name: BString,
}

impl EmbeddedFunction {
    pub fn as_function(&self) -> Function<'_> {
        Function {
            start: Position(self.start),
            size: self.size,
            name: &self.name,
        }
    }
}

/// The functions of one object that were hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EmbeddedObject {
    pub machine: MachineId,
    pub in_kernel: bool,
    pub path: BString,
    pub build_id: Option<BuildId>,
    pub first_map: FirstMap,
    /// By start.
    pub functions: Vec<EmbeddedFunction>,
}

impl EmbeddedObject {
    pub fn function_at(&self, Position(position): Position) -> Option<Function<'_>> {
        let count = self
            .functions
            .partition_point(|function| function.start <= position);
        let mut nearest = self.functions[..count].iter().rev().take(MAX_NESTING);
        let function = nearest.find(|function| position - function.start < function.size)?;
        Some(function.as_function())
    }

    /// A user file is known by its build id alone, since its positions are offsets in it.
    fn is(&self, id: Option<BuildId>, first_map: &FirstMap) -> bool {
        let same_start = self.first_map.addresses.start == first_map.addresses.start;
        match (self.build_id, id) {
            (Some(own), Some(id)) => own.matches(&id) && (same_start || !self.in_kernel),
            _ => same_start && self.first_map.time == first_map.time,
        }
    }

    fn encode(&self, out: &mut Sink) {
        out.u64(i64::from(self.machine.0) as u64);
        out.u64(self.in_kernel.into());
        out.counted(&self.path);
        out.counted(self.build_id.as_ref().map_or(&[], BuildId::as_bytes));
        out.u64(self.first_map.addresses.start);
        out.u64(self.first_map.addresses.end);
        out.u64(self.first_map.time);
        for function in &self.functions {
            out.u64(function.start)
                .u64(function.size)
                .counted(&function.name);
        }
    }

    fn decode(mut part: Cursor) -> Option<EmbeddedObject> {
        let mut object = EmbeddedObject {
            machine: MachineId(part.u64()? as i32),
            in_kernel: part.u64()? != 0,
            path: part.counted()?.into(),
            build_id: BuildId::new(part.counted()?),
            first_map: FirstMap {
                addresses: part.u64()?..part.u64()?,
                time: part.u64()?,
            },
            functions: Vec::new(),
        };
        while !part.rest.is_empty() {
            object.functions.push(EmbeddedFunction {
                start: part.u64()?,
                size: part.u64()?,
                name: part.counted()?.into(),
            });
        }
        object
            .functions
            .is_sorted_by_key(|it| it.start)
            .then_some(object)
    }
}

/// The whole section.
#[derive(Default)]
pub(crate) struct Embedded {
    pub placement: Option<Placement>,
    pub objects: Vec<Arc<EmbeddedObject>>,
    pub user_files: UserFiles,
    pub kernel_code: Vec<KernelCode>,
}

impl Embedded {
    /// The names of an object.
    pub fn find(
        &self,
        machine: MachineId,
        path: &[u8],
        id: Option<BuildId>,
        first_map: &FirstMap,
    ) -> Option<Arc<EmbeddedObject>> {
        self.objects
            .iter()
            .filter(|object| object.machine == machine && object.path == path)
            .find(|object| object.is(id, first_map))
            .cloned()
    }

    /// The names of one version of a user file, where the recording tells versions apart.
    pub fn find_version(&self, path: &[u8], first_map: &FirstMap) -> Option<Arc<EmbeddedObject>> {
        self.objects
            .iter()
            .find(|it| it.machine.is_host() && it.first_map == *first_map && it.path == path)
            .cloned()
    }

    /// Kernel code that no record maps, and that `record` found in kallsyms.
    pub fn unmapped_object(&self, machine: MachineId, address: u64) -> Option<&EmbeddedObject> {
        self.objects
            .iter()
            .filter(|it| it.machine == machine && it.in_kernel && !it.first_map.is_recorded())
            .find(|object| object.first_map.addresses.contains(&address))
            .map(Arc::as_ref)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut section = Sink::new(&mut bytes, Endian::Little);
        section.u64(VERSION);
        if let Some(placement) = &self.placement {
            write_part(&mut section, PLACEMENT, |part| {
                part.counted(&placement.reference).u64(placement.address);
            });
        }
        for object in &self.objects {
            write_part(&mut section, OBJECT, |part| object.encode(part));
        }
        if !self.user_files.is_empty() {
            write_part(&mut section, USER_FILES, |part| {
                self.user_files.encode(part)
            });
        }
        for code in &self.kernel_code {
            write_part(&mut section, KERNEL_CODE, |part| {
                part.u64(code.start)
                    .counted(&code.name)
                    .counted(&code.bytes);
            });
        }
        bytes
    }

    pub fn decode(section: &[u8]) -> Result<Embedded, EmbeddedError> {
        let mut section = Cursor::new(section, Endian::Little);
        match section.u64() {
            Some(VERSION) => Embedded::decode_parts(section).ok_or(EmbeddedError::Damaged),
            Some(other) => Err(EmbeddedError::Version(other)),
            None => Err(EmbeddedError::Damaged),
        }
    }

    fn decode_parts(mut section: Cursor) -> Option<Embedded> {
        let mut embedded = Embedded::default();
        // A writer may pad a feature section with zeros.
        let padding = section
            .rest
            .iter()
            .rev()
            .take_while(|&&byte| byte == 0)
            .count();
        while section.rest.len() > padding {
            let tag = section.u64()?;
            let mut part = Cursor::new(section.counted()?, Endian::Little);
            match tag {
                PLACEMENT => {
                    embedded.placement = Some(Placement {
                        reference: part.counted()?.into(),
                        address: part.u64()?,
                    });
                }
                OBJECT => embedded
                    .objects
                    .push(Arc::new(EmbeddedObject::decode(part)?)),
                USER_FILES => embedded.user_files = UserFiles::decode(part),
                KERNEL_CODE => embedded.kernel_code.push(KernelCode {
                    start: part.u64()?,
                    name: part.counted()?.into(),
                    bytes: part.counted()?.to_vec(),
                }),
                _ => {}
            }
        }
        Some(embedded)
    }
}

fn write_part(section: &mut Sink, tag: u64, fill: impl FnOnce(&mut Sink)) {
    let part = section.part(fill);
    section.u64(tag).counted(&part);
}
