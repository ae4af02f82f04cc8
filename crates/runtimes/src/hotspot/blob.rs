//! One blob of generated code: a compiled method with its debug information, or a stub.

use std::ops::Range;
use std::sync::Arc;

use super::layout::{BlobLayout, BlobParts};
use super::numbers::Numbers;
use crate::memory::{Pages, Structure};
use crate::{Function, Memory};

/// In bytes, for a method's table of instructions with debug information.
const LARGEST_PC_TABLE: u64 = 1 << 20;
/// The JVM inlines 15 calls deep by default, and more for method handles.
const DEEPEST_INLINING: usize = 128;

pub(super) struct Blob {
    pub range: Range<u64>,
    /// In bytes, with the return address. 0 where it has no frame, or none of a fixed size.
    pub frame_size: u64,
    pub kind: BlobKind,
    /// What tells this blob from a later one at its address.
    pub identity: Vec<Structure>,
}

pub(super) enum BlobKind {
    Compiled(Compiled),
    Stub(Arc<Function>),
}

pub(super) struct Compiled {
    pub method: u64,
    /// From the entry that builds the frame, up to the stubs that follow the method's own code.
    pub body: Range<u64>,
    /// What a return address is replaced by when its code is no longer valid.
    pub deopt_handler: u64,
    /// Where in the frame the replaced return address is kept.
    pub original_pc_offset: u64,
    parts: Parts,
    /// By offset.
    places: Vec<DescribedPlace>,
}

/// The addresses of the parts of a compiled method.
struct Parts {
    code: u64,
    verified_entry: u64,
    deopt_handler: u64,
    places: Range<u64>,
    scopes: u64,
    /// A list of pointers to methods and classes, which scopes refer to by number.
    metadata: u64,
}

/// An instruction for which the compiler has kept the chain of inlined calls.
struct DescribedPlace {
    offset: u32,
    scope: u32,
}

/// A place in a method, which may be inlined.
pub(super) struct Scope {
    pub method: u64,
    /// An offset in its bytecode.
    pub index: Option<u32>,
}

impl Blob {
    pub fn read(memory: &dyn Memory, fields: &BlobLayout, address: u64) -> Option<Blob> {
        // A stub's header is shorter, but more than a header follows it.
        let header = memory.structure(address, fields.nmethod_size)?;
        let name = Pages::new(memory).text(header.word(fields.name)?)?;
        let mut identity = vec![header.part(fields.name, 8)?, header.part(fields.size, 4)?];
        let kind = if name == "nmethod" || name == "native nmethod" {
            identity.push(header.part(fields.compile_id, 4)?);
            BlobKind::Compiled(Compiled::read(memory, fields, &header)?)
        } else {
            BlobKind::Stub(Arc::new(Function {
                name,
                file: String::new(),
            }))
        };
        let frame_words = header.u32(fields.frame_size)? as i32;
        Some(Blob {
            range: address..address.checked_add(header.u32(fields.size)?.into())?,
            frame_size: 8 * frame_words.max(0) as u64,
            kind,
            identity,
        })
    }
}

/// `base`, moved by the 32-bit field at `field`.
fn relative(base: u64, header: &Structure, field: u64) -> Option<u64> {
    Some(base.wrapping_add(header.u32(field)?.into()))
}

impl Parts {
    fn find(fields: &BlobLayout, header: &Structure) -> Option<Parts> {
        let start = header.address;
        match fields.parts {
            BlobParts::Together {
                code_begin,
                verified_entry,
                deopt_handler,
                scopes_begin,
                pcs_end_offset,
                metadata_offset,
            } => Some(Parts {
                code: header.word(code_begin)?,
                verified_entry: header.word(verified_entry)?,
                deopt_handler: header.word(deopt_handler)?,
                places: relative(start, header, fields.pcs_offset)?
                    ..relative(start, header, pcs_end_offset)?,
                scopes: header.word(scopes_begin)?,
                metadata: relative(start, header, metadata_offset)?,
            }),
            BlobParts::Apart {
                code_offset,
                verified_entry_offset,
                deopt_handler_offset,
                immutable_data,
                scopes_offset,
                mutable_data,
                relocation_size,
            } => {
                let code = relative(start, header, code_offset)?;
                let immutable = header.word(immutable_data)?;
                let scopes = relative(immutable, header, scopes_offset)?;
                Some(Parts {
                    code,
                    verified_entry: code.wrapping_add(header.u16(verified_entry_offset)?.into()),
                    deopt_handler: relative(start, header, deopt_handler_offset)?,
                    places: relative(immutable, header, fields.pcs_offset)?..scopes,
                    scopes,
                    metadata: relative(header.word(mutable_data)?, header, relocation_size)?,
                })
            }
        }
    }
}

impl Compiled {
    fn read(memory: &dyn Memory, fields: &BlobLayout, header: &Structure) -> Option<Compiled> {
        let parts = Parts::find(fields, header)?;
        let length = parts.places.end.checked_sub(parts.places.start)?;
        if length > LARGEST_PC_TABLE || fields.pc_size < 8 {
            return None;
        }
        let table = Structure {
            address: parts.places.start,
            bytes: memory.bytes(parts.places.start, length as usize)?,
        };
        let mut places = Vec::new();
        for entry in (0..length).step_by(fields.pc_size as usize) {
            let place = DescribedPlace {
                offset: table.u32(entry)?,
                scope: table.u32(entry + 4)?,
            };
            // The table starts and ends with entries that describe nothing.
            if place.scope != 0 && place.offset < i32::MAX as u32 {
                places.push(place);
            }
        }
        Some(Compiled {
            method: header.word(fields.method)?,
            body: parts.verified_entry..relative(header.address, header, fields.stubs_offset)?,
            deopt_handler: parts.deopt_handler,
            original_pc_offset: header.u32(fields.original_pc_offset)?.into(),
            parts,
            places,
        })
    }

    /// The scope that is kept for exactly this return address.
    pub fn scope_of_call(&self, return_address: u64) -> Option<u32> {
        let offset = u32::try_from(return_address.checked_sub(self.parts.code)?).ok()?;
        let index = self
            .places
            .binary_search_by_key(&offset, |place| place.offset)
            .ok()?;
        Some(self.places[index].scope)
    }

    /// The scope of the next described place. By default only calls and safepoints are described,
    /// and each stands for the instructions that lead up to it.
    pub fn scope_after(&self, address: u64) -> Option<u32> {
        let offset = u32::try_from(address.checked_sub(self.parts.code)?).ok()?;
        let index = self.places.partition_point(|place| place.offset <= offset);
        Some(self.places.get(index)?.scope)
    }

    /// The chain of inlined calls, from the innermost to this method itself.
    pub fn scopes(
        &self,
        memory: &dyn Memory,
        mut scope: u32,
        avoid_zero: bool,
    ) -> Option<Vec<Scope>> {
        let mut pages = Pages::new(memory);
        let mut scopes = Vec::new();
        while scope != 0 && scopes.len() < DEEPEST_INLINING {
            // Three numbers of up to five bytes. The last page that can be read may end earlier.
            let start = u64::from(scope);
            let bytes: Vec<u8> = (start..start + 15)
                .map_while(|offset| pages.byte(self.parts.scopes, offset))
                .collect();
            let mut numbers = Numbers::new(&bytes, avoid_zero);
            scope = numbers.unsigned()?;
            let method_number = u64::from(numbers.unsigned()?.checked_sub(1)?);
            scopes.push(Scope {
                method: pages.word(self.parts.metadata, 8 * method_number)?,
                // Stored one higher, since -1 stands for the method's entry.
                index: Some(numbers.unsigned()?.saturating_sub(1)),
            });
        }
        if scope == 0 { Some(scopes) } else { None }
    }
}
