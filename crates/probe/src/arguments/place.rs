//! Where a value lies, in terms that the kernel can fetch.

use crate::error::{Result, fail};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    /// Whatever this fetch argument yields.
    Fetched(String),
    /// The address of a kernel symbol.
    Static(String),
}

/// A number that is known but for one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sum {
    pub base: Base,
    pub offset: i64,
}

impl Sum {
    pub fn of(fetch: impl Into<String>) -> Sum {
        Sum {
            base: Base::Fetched(fetch.into()),
            offset: 0,
        }
    }

    pub fn constant(value: i64) -> Sum {
        Sum::of(format!("\\{value}"))
    }

    pub fn as_constant(&self) -> Option<i64> {
        let Base::Fetched(fetch) = &self.base else {
            return None;
        };
        Some(
            fetch
                .strip_prefix('\\')?
                .parse::<i64>()
                .ok()?
                .wrapping_add(self.offset),
        )
    }

    pub fn plus(self, offset: i64) -> Sum {
        Sum {
            offset: self.offset.wrapping_add(offset),
            ..self
        }
    }

    /// The fetch argument for the memory at this address.
    pub fn memory(&self, in_user_memory: bool) -> String {
        let (sign, distance) = (
            if self.offset < 0 { '-' } else { '+' },
            self.offset.unsigned_abs(),
        );
        match &self.base {
            Base::Fetched(fetch) => format!(
                "{sign}{}{distance}({fetch})",
                if in_user_memory { "u" } else { "" }
            ),
            Base::Static(symbol) if self.offset == 0 => format!("@{symbol}"),
            Base::Static(symbol) => format!("@{symbol}{sign}{distance}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Value(Sum),
    Memory(Sum),
    /// A structure that the compiler took apart: each piece's size in bytes, and its place if it has one.
    Pieces(Vec<(u64, Option<Place>)>),
}

impl Place {
    /// The value of the word that lies here.
    pub fn load(self) -> Result<Sum> {
        match self {
            Place::Value(value) => Ok(value),
            Place::Memory(address) => Ok(Sum::of(address.memory(false))),
            Place::Pieces(_) => fail!("it lies in several registers; name one of its members"),
        }
    }

    /// The place of the `size` bytes at `offset`, in a value of `whole` bytes.
    pub fn part(self, offset: i64, size: u64, whole: u64, little_endian: bool) -> Result<Place> {
        match self {
            Place::Memory(address) => Ok(Place::Memory(address.plus(offset))),
            Place::Value(_) if offset == 0 && (little_endian || size == whole) => Ok(self),
            Place::Value(_) => fail!("it shares a register with other members"),
            Place::Pieces(pieces) => {
                let (mut skipped, mut inside) = (offset as u64, Vec::new());
                for (len, piece) in pieces {
                    match skipped.checked_sub(len) {
                        Some(left) => skipped = left,
                        None if inside.is_empty() && size <= len - skipped => {
                            let Some(piece) = piece else { break };
                            return piece.part(skipped as i64, size, len, little_endian);
                        }
                        None if skipped == 0 => inside.push((len, piece)),
                        None => break,
                    }
                }
                if inside.is_empty() {
                    fail!("it is optimized out here")
                } else {
                    Ok(Place::Pieces(inside))
                }
            }
        }
    }
}
