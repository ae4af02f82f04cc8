//! The names that a recording carries, in ferf's own feature section.
//!
//! The section is a version, then parts of a tag and a counted string of bytes each. A reader passes over the tags that
//! it does not know. Numbers are little-endian and 64 bits wide, whatever the machine.

use std::ops::Range;
use std::sync::Arc;

use base::bytes::{Cursor, Sink};
use base::{BuildId, Endian, MachineId};
use bstr::BString;

use crate::{Function, Position};

const VERSION: u64 = 1;
const PLACEMENT: u64 = 1;
const OBJECT: u64 = 2;
const KEPT_USER_FILES: u64 = 3;
const KERNEL_CODE: u64 = 4;

/// The time of an object that no record maps.
pub(crate) const NO_MAP: u64 = u64::MAX;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CarriedFunction {
    pub start: u64,
    pub size: u64,
    pub name: BString,
}

/// The functions of one object that were hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Carried {
    pub machine: MachineId,
    pub in_kernel: bool,
    pub path: BString,
    pub build_id: Option<BuildId>,
    /// With the time, the map that first showed the object: one path may have held several builds.
    pub mapped: Range<u64>,
    pub time: u64,
    /// By start.
    pub functions: Vec<CarriedFunction>,
}

/// One function rarely lies in another, and never deeply.
const MAX_NESTING: usize = 8;

impl Carried {
    pub fn function_at(&self, Position(position): Position) -> Option<Function<'_>> {
        let before = &self.functions[..self
            .functions
            .partition_point(|function| function.start <= position)];
        let covers =
            |function: &&CarriedFunction| position.wrapping_sub(function.start) < function.size;
        before
            .iter()
            .rev()
            .take(MAX_NESTING)
            .find(covers)
            .map(CarriedFunction::as_function)
    }
}

impl CarriedFunction {
    pub fn as_function(&self) -> Function<'_> {
        Function {
            start: Position(self.start),
            size: self.size,
            name: &self.name,
        }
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Embedded {
    pub placement: Option<Placement>,
    pub objects: Vec<Arc<Carried>>,
    pub kept_user_files: Vec<u8>,
    pub kernel_code: Vec<KernelCode>,
}

impl Embedded {
    /// The names of the object that a map at `start` first showed at `time`. A user file is known by its build id
    /// alone, since its positions are offsets in it.
    pub fn find(
        &self,
        machine: MachineId,
        path: &[u8],
        id: Option<BuildId>,
        start: u64,
        time: u64,
    ) -> Option<Arc<Carried>> {
        let is_it = |object: &&Arc<Carried>| {
            let same_map = object.mapped.start == start && object.time == time;
            match object.build_id.zip(id) {
                Some((own, id)) => {
                    own.matches(&id) && (!object.in_kernel || object.mapped.start == start)
                }
                None => same_map,
            }
        };
        self.objects
            .iter()
            .filter(|object| object.machine == machine && object.path == path)
            .find(is_it)
            .cloned()
    }

    /// Kernel code that no record maps, and that `record` found in kallsyms.
    pub fn unmapped_object(&self, machine: MachineId, address: u64) -> Option<&Arc<Carried>> {
        self.objects
            .iter()
            .find(|it| it.machine == machine && it.time == NO_MAP && it.mapped.contains(&address))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut section = Sink::new(&mut bytes, Endian::Little);
        section.u64(VERSION);
        if let Some(placement) = &self.placement {
            write_part(&mut section, PLACEMENT, |part| {
                _ = part.counted(&placement.reference).u64(placement.address)
            });
        }
        for object in &self.objects {
            write_part(&mut section, OBJECT, |part| {
                part.u64(i64::from(object.machine.0) as u64)
                    .u64(object.in_kernel.into())
                    .counted(&object.path);
                part.counted(object.build_id.as_ref().map_or(&[], BuildId::as_bytes));
                part.u64(object.mapped.start)
                    .u64(object.mapped.end)
                    .u64(object.time);
                for function in &object.functions {
                    part.u64(function.start)
                        .u64(function.size)
                        .counted(&function.name);
                }
            });
        }
        if !self.kept_user_files.is_empty() {
            section.u64(KEPT_USER_FILES).counted(&self.kept_user_files);
        }
        for code in &self.kernel_code {
            write_part(&mut section, KERNEL_CODE, |part| {
                _ = part
                    .u64(code.start)
                    .counted(&code.name)
                    .counted(&code.bytes)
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
            let (tag, mut part) = (
                section.u64()?,
                Cursor::new(section.counted()?, Endian::Little),
            );
            match tag {
                PLACEMENT => {
                    embedded.placement = Some(Placement {
                        reference: part.counted()?.into(),
                        address: part.u64()?,
                    });
                }
                OBJECT => embedded.objects.push(Arc::new(decode_object(part)?)),
                KEPT_USER_FILES => embedded.kept_user_files = part.rest.to_vec(),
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

fn decode_object(mut part: Cursor) -> Option<Carried> {
    let mut object = Carried {
        machine: MachineId(part.u64()? as i32),
        in_kernel: part.u64()? != 0,
        path: part.counted()?.into(),
        build_id: BuildId::new(part.counted()?),
        mapped: part.u64()?..part.u64()?,
        time: part.u64()?,
        functions: Vec::new(),
    };
    while !part.rest.is_empty() {
        let function = CarriedFunction {
            start: part.u64()?,
            size: part.u64()?,
            name: part.counted()?.into(),
        };
        object.functions.push(function);
    }
    object
        .functions
        .is_sorted_by_key(|it| it.start)
        .then_some(object)
}
