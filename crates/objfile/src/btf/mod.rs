//! BTF: the kernel's own compact description of its types and functions.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use base::Endian;
use base::file::Bytes;
use base::text::until_nul;

use crate::{Error, Result};

const MAGIC: u16 = 0xeb9f;
/// A type's name, kind and size, before what its kind adds.
const HEAD_SIZE: usize = 12;
/// Where the header gives the offset and the length of each part.
const TYPES_FIELD: usize = 8;
const STRINGS_FIELD: usize = 16;

/// The kinds of type, as the kernel's `btf.h` numbers them.
mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member<'a> {
    /// Empty for an anonymous structure or union.
    pub name: &'a [u8],
    pub of: TypeId,
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bit_size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    Void,
    Integer {
        size: u32,
        signed: bool,
    },
    Enum {
        size: u32,
        signed: bool,
    },
    Float {
        size: u32,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        len: u32,
    },
    Record {
        size: u32,
        is_union: bool,
        members: Vec<Member<'a>>,
    },
    /// A structure or union whose members are not given.
    Forward,
    Typedef(TypeId),
    /// `const`, `volatile`, `restrict` or a tag.
    Qualified(TypeId),
    Function(TypeId),
    Prototype {
        returns: TypeId,
        parameters: Vec<(&'a [u8], TypeId)>,
    },
    Other,
}

/// The types of a kernel or of one module. Each is decoded when it is asked for.
pub struct Btf {
    /// A module's ids and strings go on where the kernel's end.
    base: Option<Arc<Btf>>,
    endian: Endian,
    types: Bytes,
    strings: Bytes,
    /// Where each type starts in `types`.
    offsets: Vec<usize>,
}

impl Btf {
    pub fn parse(bytes: Bytes, base: Option<Arc<Btf>>) -> Result<Btf> {
        let endian = [Endian::Little, Endian::Big]
            .into_iter()
            .find(|endian| endian.u16_at(&bytes, 0) == Some(MAGIC));
        let endian = endian.ok_or(Error::NotBtf)?;
        let types = part(&bytes, endian, TYPES_FIELD).ok_or(Error::TruncatedBtf)?;
        let strings = part(&bytes, endian, STRINGS_FIELD).ok_or(Error::TruncatedBtf)?;

        let mut offsets = Vec::new();
        let mut offset = 0;
        while offset < types.len() {
            offsets.push(offset);
            match endian.u32_at(&types, offset + 4).and_then(entry_size) {
                Some(size) if size <= types.len() - offset => offset += size,
                _ => return Err(Error::DamagedBtfType { offset }),
            }
        }
        Ok(Btf {
            base,
            endian,
            types,
            strings,
            offsets,
        })
    }

    fn first_id(&self) -> usize {
        self.base
            .as_ref()
            .map_or(1, |base| base.first_id() + base.offsets.len())
    }

    fn string(&self, offset: u32) -> &[u8] {
        let offset = match &self.base {
            Some(base) if (offset as usize) < base.strings.len() => return base.string(offset),
            Some(base) => offset as usize - base.strings.len(),
            None => offset as usize,
        };
        until_nul(self.strings.get(offset..).unwrap_or_default())
    }

    /// `parse` has checked that every entry is whole.
    fn word(&self, entry: usize, index: usize) -> u32 {
        self.endian
            .u32_at(&self.types, entry + 4 * index)
            .unwrap_or_default()
    }

    /// The functions of this name, without those of the base.
    pub fn functions<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = TypeId> + 'a {
        let ids = (self.first_id() as u32..).map(TypeId);
        ids.zip(&self.offsets)
            .filter(move |(_, entry)| self.is_function_named(**entry, name))
            .map(|(id, _)| id)
    }

    fn is_function_named(&self, entry: usize, name: &[u8]) -> bool {
        kind_of(self.word(entry, 1)) == kind::FUNC && self.string(self.word(entry, 0)) == name
    }

    /// A type's name, which may be empty, and what it is.
    pub fn get(&self, id: TypeId) -> Result<(&[u8], Kind<'_>)> {
        let Some(index) = (id.0 as usize).checked_sub(self.first_id()) else {
            return match &self.base {
                Some(base) => base.get(id),
                None => Ok((b"void", Kind::Void)),
            };
        };
        let entry = *self
            .offsets
            .get(index)
            .ok_or(Error::MissingBtfType { id: id.0 })?;
        Ok((self.string(self.word(entry, 0)), self.decode(entry)))
    }

    fn decode(&self, entry: usize) -> Kind<'_> {
        let info = self.word(entry, 1);
        let flag = info >> 31 != 0;
        // The third word is one or the other, depending on the kind.
        let size = self.word(entry, 2);
        let target = TypeId(size);

        match kind_of(info) {
            kind::INT => Kind::Integer {
                size,
                signed: self.word(entry, 3) >> 24 & 1 != 0,
            },
            kind::PTR => Kind::Pointer(target),
            kind::ARRAY => Kind::Array {
                element: TypeId(self.word(entry, 3)),
                len: self.word(entry, 5),
            },
            kind::STRUCT | kind::UNION => Kind::Record {
                size,
                is_union: kind_of(info) == kind::UNION,
                members: items(entry, info, 12)
                    .map(|item| self.member(item, flag))
                    .collect(),
            },
            kind::ENUM | kind::ENUM64 => Kind::Enum { size, signed: flag },
            kind::FWD => Kind::Forward,
            kind::TYPEDEF => Kind::Typedef(target),
            kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG => {
                Kind::Qualified(target)
            }
            kind::FUNC => Kind::Function(target),
            kind::FUNC_PROTO => Kind::Prototype {
                returns: target,
                parameters: items(entry, info, 8)
                    .map(|item| self.name_and_type(item))
                    .collect(),
            },
            kind::FLOAT => Kind::Float { size },
            _ => Kind::Other,
        }
    }

    fn name_and_type(&self, item: usize) -> (&[u8], TypeId) {
        (self.string(self.word(item, 0)), TypeId(self.word(item, 1)))
    }

    fn member(&self, item: usize, has_bit_fields: bool) -> Member<'_> {
        let (name, of) = self.name_and_type(item);
        let place = self.word(item, 2);
        let (bit_offset, bit_size) = if has_bit_fields {
            (place & 0xff_ffff, place >> 24)
        } else {
            (place, 0)
        };
        Member {
            name,
            of,
            bit_offset,
            bit_size,
        }
    }
}

/// The part whose offset from the end of the header, and whose length, are at `field`.
fn part(bytes: &Bytes, endian: Endian, field: usize) -> Option<Bytes> {
    let header_len = u64::from(endian.u32_at(bytes, 4)?);
    let offset = u64::from(endian.u32_at(bytes, field)?);
    let len = u64::from(endian.u32_at(bytes, field + 4)?);
    crate::elf::slice(bytes, header_len + offset, len)
}

fn kind_of(info: u32) -> u32 {
    info >> 24 & 0x7f
}

fn item_count(info: u32) -> usize {
    usize::from(info as u16)
}

/// The offsets of the members or parameters of the type at `entry`.
fn items(entry: usize, info: u32, item_size: usize) -> impl Iterator<Item = usize> {
    (0..item_count(info)).map(move |index| entry + HEAD_SIZE + index * item_size)
}

fn entry_size(info: u32) -> Option<usize> {
    use kind::*;
    let added = match kind_of(info) {
        PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
        INT | VAR | DECL_TAG => 4,
        ARRAY => 12,
        ENUM | FUNC_PROTO => 8 * item_count(info),
        STRUCT | UNION | DATASEC | ENUM64 => 12 * item_count(info),
        _ => return None,
    };
    Some(HEAD_SIZE + added)
}
