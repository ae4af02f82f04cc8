//! Where a value lies, in terms that the kernel can fetch.

use crate::error::{FetchError, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    /// Whatever this fetch argument yields.
    Fetched(String),
    /// The address of a kernel symbol.
    Static(String),
}

/// A number that only the running kernel knows, plus a constant.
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

    pub fn at_symbol(symbol: impl Into<String>, offset: u64) -> Sum {
        Sum {
            base: Base::Static(symbol.into()),
            offset: offset as i64,
        }
    }

    pub fn constant(value: i64) -> Sum {
        Sum::of(format!("\\{value}"))
    }

    pub fn as_constant(&self) -> Option<i64> {
        let Base::Fetched(fetch) = &self.base else {
            return None;
        };
        let value: i64 = fetch.strip_prefix('\\')?.parse().ok()?;
        Some(value.wrapping_add(self.offset))
    }

    pub fn plus(self, offset: i64) -> Sum {
        Sum {
            offset: self.offset.wrapping_add(offset),
            ..self
        }
    }

    /// The fetch argument for the number itself. The kernel adds an offset only to an address.
    pub fn value(self) -> Result<String> {
        if let Some(constant) = self.as_constant() {
            return Ok(format!("\\{constant}"));
        }
        match self.base {
            Base::Fetched(fetch) if self.offset == 0 => Ok(fetch),
            _ => Err(FetchError::Computed.into()),
        }
    }

    /// The fetch argument for the memory at this address.
    pub fn memory(&self, in_user_memory: bool) -> String {
        let sign = if self.offset < 0 { '-' } else { '+' };
        let distance = self.offset.unsigned_abs();
        match &self.base {
            Base::Fetched(fetch) if in_user_memory => format!("{sign}u{distance}({fetch})"),
            Base::Fetched(fetch) => format!("{sign}{distance}({fetch})"),
            Base::Static(symbol) if self.offset == 0 => format!("@{symbol}"),
            Base::Static(symbol) => format!("@{symbol}{sign}{distance}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Value(Sum),
    Memory(Sum),
    /// A structure that the compiler took apart.
    Pieces(Vec<Piece>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    /// In bytes.
    pub size: u64,
    /// `None` where it is optimized out.
    pub place: Option<Place>,
}

impl Place {
    pub fn register(name: impl Into<String>) -> Place {
        Place::Value(Sum::of(name))
    }

    /// Whether it is a kernel symbol's memory, which outlives every function.
    pub fn is_static(&self) -> bool {
        matches!(self, Place::Memory(address) if matches!(address.base, Base::Static(_)))
    }

    /// The value of the word that lies here.
    pub fn load(self) -> Result<Sum> {
        match self {
            Place::Value(value) => Ok(value),
            Place::Memory(address) => Ok(Sum::of(address.memory(false))),
            Place::Pieces(_) => Err(FetchError::SeveralRegisters.into()),
        }
    }

    /// The place of the `size` bytes at `offset`, in a value of `whole` bytes.
    pub fn part(self, offset: i64, size: u64, whole: u64, little_endian: bool) -> Result<Place> {
        match self {
            Place::Memory(address) => Ok(Place::Memory(address.plus(offset))),
            Place::Value(_) if offset == 0 && (little_endian || size == whole) => Ok(self),
            Place::Value(_) => Err(FetchError::SharedRegister.into()),
            Place::Pieces(pieces) => part_of_pieces(pieces, offset as u64, size, little_endian),
        }
    }
}

fn part_of_pieces(
    pieces: Vec<Piece>,
    offset: u64,
    size: u64,
    little_endian: bool,
) -> Result<Place> {
    let mut to_skip = offset;
    let mut covered = Vec::new();
    for piece in pieces {
        if to_skip >= piece.size {
            to_skip -= piece.size;
            continue;
        }
        let holds_all = covered.is_empty() && size <= piece.size - to_skip;
        if holds_all {
            let place = piece.place.ok_or(FetchError::OptimizedOut)?;
            return place.part(to_skip as i64, size, piece.size, little_endian);
        }
        if to_skip > 0 {
            break;
        }
        covered.push(piece);
    }

    if covered.is_empty() {
        return Err(FetchError::OptimizedOut.into());
    }
    Ok(Place::Pieces(covered))
}
