//! Types, as far as DWARF and BTF describe them alike.

use crate::error::{Result, fail};

/// Bounds chains of typedefs, pointers and anonymous members, which a damaged file can make endless.
pub(crate) const MAX_TYPE_DEPTH: usize = 64;
const MAX_MEMBERS: usize = 100_000;

pub(crate) enum Shape<T> {
    Integer {
        size: u64,
        signed: bool,
    },
    /// `None` for `void *`.
    Pointer(Option<T>),
    Array {
        element: T,
        len: Option<u64>,
    },
    Record {
        size: u64,
    },
    /// Void, a function, or a structure that is only declared.
    Opaque,
}

pub(crate) struct Member<T> {
    /// Empty for an anonymous member or a base class.
    pub name: String,
    pub of: T,
    /// From the start of the record, in the order of memory.
    pub bit_offset: u64,
    pub bit_size: Option<u64>,
}

pub(crate) trait Type: Clone {
    /// With typedefs and qualifiers looked through.
    fn shape(&self) -> Result<Shape<Self>>;

    fn members(&self) -> Result<Vec<Member<Self>>>;

    /// As C would write it.
    fn name(&self) -> String;

    fn size(&self, word_size: u64) -> Result<u64> {
        let (mut of, mut count) = (self.clone(), 1_u64);
        for _ in 0..MAX_TYPE_DEPTH {
            match of.shape()? {
                Shape::Integer { size, .. } | Shape::Record { size } => {
                    return Ok(count.saturating_mul(size));
                }
                Shape::Pointer(_) => return Ok(count.saturating_mul(word_size)),
                Shape::Array { element, len } => {
                    (of, count) = (element, count.saturating_mul(len.unwrap_or(0)))
                }
                Shape::Opaque => break,
            }
        }
        fail!("the size of `{}` is not known", self.name())
    }

    /// Those of anonymous members and base classes too, the outermost first.
    fn named_members(&self) -> Result<Vec<Member<Self>>> {
        let (mut members, mut next) = (self.members()?, 0);
        while next < members.len() && members.len() < MAX_MEMBERS {
            if members[next].name.is_empty() {
                let (inner, start) = (members[next].of.members()?, members[next].bit_offset);
                members.extend(inner.into_iter().map(|it| Member {
                    bit_offset: it.bit_offset.wrapping_add(start),
                    ..it
                }));
            }
            next += 1;
        }
        members.retain(|member| !member.name.is_empty());
        Ok(members)
    }
}
