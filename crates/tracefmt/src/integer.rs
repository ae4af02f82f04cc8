//! C's integer types, and how the recorded kernel lays them out.

use base::Endian;
use bstr::ByteSlice;

/// How the recorded kernel lays out integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub endian: Endian,
    pub long_size: usize,
}

impl Layout {
    pub const NATIVE: Layout = Layout {
        endian: Endian::NATIVE,
        long_size: size_of::<usize>(),
    };

    /// The unsigned integer that fills `bytes`; `None` unless they are 1, 2, 4 or 8.
    #[inline]
    pub(crate) fn integer(self, bytes: &[u8]) -> Option<u64> {
        match bytes.len() {
            1 => Some(bytes[0].into()),
            2 => self.endian.u16_at(bytes, 0).map(u64::from),
            4 | 8 => self.endian.word_at(bytes, 0, bytes.len()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub size: usize,
    pub signed: bool,
}

/// An integer constant, with what decides its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Literal {
    pub value: u64,
    pub is_decimal: bool,
    /// It ends in `U`.
    pub is_unsigned: bool,
    /// How many `L` it ends in.
    pub longs: usize,
}

impl IntType {
    pub const INT: IntType = IntType::signed(4);

    pub const fn signed(size: usize) -> IntType {
        IntType { size, signed: true }
    }

    pub const fn unsigned(size: usize) -> IntType {
        IntType {
            size,
            signed: false,
        }
    }

    pub fn pointer(layout: Layout) -> IntType {
        IntType::unsigned(layout.long_size)
    }

    /// `None` for a name that only the kernel's source explains.
    pub fn named(name: &[u8], layout: Layout) -> Option<IntType> {
        let name = name.to_str().ok()?;
        if name.contains('*') {
            return Some(IntType::pointer(layout));
        }
        let words: Vec<&str> = name
            .split_whitespace()
            .filter(|word| !matches!(*word, "const" | "volatile"))
            .collect();
        match words[..] {
            [] => None,
            ["enum", _] | ["pid_t"] => Some(IntType::INT),
            ["bool" | "_Bool"] => Some(IntType::unsigned(1)),
            ["gfp_t" | "dev_t" | "uint" | "fmode_t" | "blk_opf_t"] => Some(IntType::unsigned(4)),
            ["size_t" | "uintptr_t" | "pgoff_t"] => Some(IntType::unsigned(layout.long_size)),
            ["ssize_t"] => Some(IntType::signed(layout.long_size)),
            ["loff_t" | "ktime_t"] => Some(IntType::signed(8)),
            ["sector_t"] => Some(IntType::unsigned(8)),
            [word] => IntType::with_width(word).or(IntType::of_keywords(&words, layout)),
            _ => IntType::of_keywords(&words, layout),
        }
    }

    /// Such as `unsigned long long`.
    fn of_keywords(words: &[&str], layout: Layout) -> Option<IntType> {
        const KEYWORDS: [&str; 6] = ["signed", "unsigned", "char", "short", "int", "long"];
        if !words.iter().all(|word| KEYWORDS.contains(word)) {
            return None;
        }
        let size = match words.iter().filter(|word| **word == "long").count() {
            0 if words.contains(&"char") => 1,
            0 if words.contains(&"short") => 2,
            0 => 4,
            1 => layout.long_size,
            _ => 8,
        };
        let signed = !words.contains(&"unsigned");
        Some(IntType { size, signed })
    }

    /// Such as `u8`, `__be32` or `int64_t`.
    fn with_width(name: &str) -> Option<IntType> {
        let name = name.trim_start_matches('_').trim_end_matches("_t");
        let (kind, bits) = name.split_at(name.find(|it: char| it.is_ascii_digit())?);
        let size = match bits {
            "8" => 1,
            "16" => 2,
            "32" => 4,
            "64" => 8,
            _ => return None,
        };
        match kind {
            "s" | "int" => Some(IntType::signed(size)),
            "u" | "uint" | "le" | "be" => Some(IntType::unsigned(size)),
            _ => None,
        }
    }

    /// The first type that holds it.
    pub fn of_literal(literal: Literal, layout: Layout) -> IntType {
        let bits_needed = (u64::BITS - literal.value.leading_zeros()) as usize;
        let may_be_unsigned = literal.is_unsigned || !literal.is_decimal;
        for &size in &[4, layout.long_size, 8][literal.longs.min(2)..] {
            if !literal.is_unsigned && bits_needed < 8 * size {
                return IntType::signed(size);
            }
            if may_be_unsigned && bits_needed <= 8 * size {
                return IntType::unsigned(size);
            }
        }
        IntType::unsigned(8)
    }

    pub fn promoted(self) -> IntType {
        if self.size < 4 { IntType::INT } else { self }
    }

    /// The type in which C combines two operands.
    pub fn common(self, other: IntType) -> IntType {
        std::cmp::max_by_key(self.promoted(), other.promoted(), |operand| {
            (operand.size, !operand.signed)
        })
    }

    /// The low bytes of `value` that fit this type, widened as C would.
    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        let unused = 64 - 8 * self.size.clamp(1, 8) as u32;
        if self.signed {
            ((value << unused) as i64 >> unused) as u64
        } else {
            value << unused >> unused
        }
    }

    /// The number that a converted value stands for.
    #[inline]
    pub fn widen(self, value: u64) -> i128 {
        if self.signed {
            i128::from(value as i64)
        } else {
            i128::from(value)
        }
    }
}
