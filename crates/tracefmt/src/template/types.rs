//! C's integer types, as far as templates name them.

use bstr::ByteSlice;

use crate::Layout;
use crate::field::extend;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub size: usize,
    pub signed: bool,
}

impl IntType {
    pub const INT: IntType = IntType {
        size: 4,
        signed: true,
    };

    pub fn pointer(layout: Layout) -> IntType {
        IntType {
            size: layout.long_size,
            signed: false,
        }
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
        let count = |wanted: &str| words.iter().filter(|word| **word == wanted).count();
        let (size, signed) = match words[..] {
            [] => return None,
            ["enum", _] | ["pid_t"] => (4, true),
            ["bool" | "_Bool"] => (1, false),
            ["gfp_t" | "dev_t" | "uint" | "fmode_t" | "blk_opf_t"] => (4, false),
            ["size_t" | "uintptr_t" | "pgoff_t"] => (layout.long_size, false),
            ["ssize_t"] => (layout.long_size, true),
            ["loff_t" | "ktime_t"] => (8, true),
            ["sector_t"] => (8, false),
            _ if words.iter().all(|word| {
                matches!(
                    *word,
                    "signed" | "unsigned" | "char" | "short" | "int" | "long"
                )
            }) =>
            {
                let size = match count("long") {
                    0 if count("char") > 0 => 1,
                    0 if count("short") > 0 => 2,
                    0 => 4,
                    1 => layout.long_size,
                    _ => 8,
                };
                (size, count("unsigned") == 0)
            }
            [word] => {
                let word = word.trim_start_matches('_').trim_end_matches("_t");
                let (kind, bits) =
                    word.split_at(word.find(|character: char| character.is_ascii_digit())?);
                let size = ["8", "16", "32", "64"]
                    .iter()
                    .position(|known| *known == bits)
                    .map(|power| 1 << power)?;
                match kind {
                    "s" | "int" => (size, true),
                    "u" | "uint" | "le" | "be" => (size, false),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(IntType { size, signed })
    }

    /// The first type that holds a literal.
    pub fn of_literal(
        value: u64,
        decimal: bool,
        unsigned: bool,
        longs: usize,
        layout: Layout,
    ) -> IntType {
        let sizes = [4, layout.long_size, 8].into_iter().skip(longs.min(2));
        let mut types = sizes.flat_map(|size| [true, false].map(|signed| IntType { size, signed }));
        let allowed = |candidate: &IntType| {
            if candidate.signed {
                !unsigned
            } else {
                unsigned || !decimal
            }
        };
        let holds = |candidate: &IntType| {
            u128::from(value) >> (8 * candidate.size - usize::from(candidate.signed)) == 0
        };
        types
            .find(|candidate| allowed(candidate) && holds(candidate))
            .unwrap_or(IntType {
                size: 8,
                signed: false,
            })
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

    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        extend(value, self.size, self.signed)
    }
}
