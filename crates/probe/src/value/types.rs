//! Types, as far as DWARF and BTF describe them alike.

use crate::error::{FetchError, Result};

/// Bounds chains of typedefs and pointers, which a damaged file can make endless.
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

/// A type in DWARF or BTF, through which `arguments` follows members and elements. It is a cheap
/// handle into a file that may be damaged, so chains of types need not end.
pub(crate) trait Type: Clone {
    /// With typedefs and qualifiers looked through.
    fn shape(&self) -> Result<Shape<Self>>;

    fn members(&self) -> Result<Vec<Member<Self>>>;

    /// As C would write it.
    fn name(&self) -> String;

    fn size(&self, word_size: u64) -> Result<u64> {
        let mut of = self.clone();
        let mut count = 1_u64;
        for _ in 0..MAX_TYPE_DEPTH {
            match of.shape()? {
                Shape::Integer { size, .. } | Shape::Record { size } => {
                    return Ok(count.saturating_mul(size));
                }
                Shape::Pointer(_) => return Ok(count.saturating_mul(word_size)),
                Shape::Array { element, len } => {
                    of = element;
                    count = count.saturating_mul(len.unwrap_or(0));
                }
                Shape::Opaque => break,
            }
        }
        Err(FetchError::UnknownSize(self.name()).into())
    }

    /// Those of anonymous members and base classes too, the outermost first.
    fn named_members(&self) -> Result<Vec<Member<Self>>> {
        let mut members = self.members()?;
        let mut next = 0;
        while next < members.len() && members.len() < MAX_MEMBERS {
            if members[next].name.is_empty() {
                let start = members[next].bit_offset;
                for mut inner in members[next].of.members()? {
                    inner.bit_offset = inner.bit_offset.wrapping_add(start);
                    members.push(inner);
                }
            }
            next += 1;
        }
        members.retain(|member| !member.name.is_empty());
        Ok(members)
    }
}
