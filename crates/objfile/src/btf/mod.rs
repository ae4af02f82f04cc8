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
const KIND_FUNC: u32 = 12;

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
        let endian = endian.ok_or_else(|| Error::new("not BTF"))?;
        let part = |at| {
            let word = |at| endian.u32_at(&bytes, at).map(u64::from);
            crate::elf::slice(&bytes, word(4)? + word(at)?, word(at + 4)?)
        };
        let (types, strings) = part(8)
            .zip(part(16))
            .ok_or_else(|| Error::new("its BTF is cut off"))?;
        let (mut offsets, mut offset) = (Vec::new(), 0);
        while offset < types.len() {
            let size = endian
                .u32_at(&types, offset + 4)
                .and_then(entry_size)
                .filter(|size| *size <= types.len() - offset);
            offsets.push(offset);
            offset += size.ok_or_else(|| {
                Error::new(format!(
                    "its BTF has an unknown or damaged type at byte {offset}"
                ))
            })?;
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
        let is_wanted = move |entry| {
            kind_of(self.word(entry, 1)) == KIND_FUNC && self.string(self.word(entry, 0)) == name
        };
        let ids = (self.first_id() as u32..).map(TypeId);
        ids.zip(&self.offsets)
            .filter(move |(_, entry)| is_wanted(**entry))
            .map(|(id, _)| id)
    }

    /// A type's name, which may be empty, and what it is.
    pub fn get(&self, id: TypeId) -> Result<(&[u8], Kind<'_>)> {
        let Some(index) = (id.0 as usize).checked_sub(self.first_id()) else {
            return self
                .base
                .as_ref()
                .map_or(Ok((b"void", Kind::Void)), |base| base.get(id));
        };
        let entry = *self
            .offsets
            .get(index)
            .ok_or_else(|| Error::new(format!("its BTF lacks type {}", id.0)))?;
        let word = |index| self.word(entry, index);
        let (info, size, target) = (word(1), word(2), TypeId(word(2)));
        let (count, flag) = (info as u16 as usize, info >> 31 != 0);
        let kind = match kind_of(info) {
            1 => Kind::Integer {
                size,
                signed: word(3) >> 24 & 1 != 0,
            },
            2 => Kind::Pointer(target),
            3 => Kind::Array {
                element: TypeId(word(3)),
                len: word(5),
            },
            kind @ (4 | 5) => {
                let member = |at: usize| {
                    let place = word(at + 2);
                    let (bit_offset, bit_size) = if flag {
                        (place & 0xff_ffff, place >> 24)
                    } else {
                        (place, 0)
                    };
                    Member {
                        name: self.string(word(at)),
                        of: TypeId(word(at + 1)),
                        bit_offset,
                        bit_size,
                    }
                };
                Kind::Record {
                    size,
                    is_union: kind == 5,
                    members: (0..count).map(|at| member(3 + 3 * at)).collect(),
                }
            }
            6 | 19 => Kind::Enum { size, signed: flag },
            7 => Kind::Forward,
            8 => Kind::Typedef(target),
            9..=11 | 18 => Kind::Qualified(target),
            KIND_FUNC => Kind::Function(target),
            13 => {
                let parameter = |at: usize| (self.string(word(at)), TypeId(word(at + 1)));
                Kind::Prototype {
                    returns: target,
                    parameters: (0..count).map(|at| parameter(3 + 2 * at)).collect(),
                }
            }
            16 => Kind::Float { size },
            _ => Kind::Other,
        };
        Ok((self.string(word(0)), kind))
    }
}

fn kind_of(info: u32) -> u32 {
    info >> 24 & 0x7f
}

fn entry_size(info: u32) -> Option<usize> {
    let count = info as u16 as usize;
    let added = match kind_of(info) {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        4 | 5 | 15 | 19 => 12 * count,
        _ => return None,
    };
    Some(HEAD_SIZE + added)
}
