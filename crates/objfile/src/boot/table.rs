//! The compressed symbol table that `CONFIG_KALLSYMS` builds into a kernel.
//!
//! No symbol says where it is, so it is found from its token table, which always holds the ten
//! digits in order.
//!
//! | Linux | Order of the arrays |
//! |---|---|
//! | to 6.1 | offsets, base, count, names, markers, tokens, token index |
//! | 6.2, 6.3, later 6.1.y | the same, with three bytes per symbol between markers and tokens |
//! | from 6.4 | count, names, markers, tokens, token index, offsets, base |
//! | from 7.0 | no base: an offset counts from its own place, or with 32 bits may be the address |

use base::Endian;

use crate::{Error, Result};

const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\0";
const SYMBOLS_PER_MARKER: usize = 256;
const MAX_SYMBOLS: usize = 4 << 20;
const MAX_TABLE_SIZE: usize = 64 << 20;
const MAX_TOKEN_LEN: usize = 512;
/// For all names together. Those of a distribution's kernel take about 5 MiB.
const MAX_NAME_BYTES: u64 = 128 << 20;
/// Real kernels hold the digits once or twice.
const MAX_ATTEMPTS: usize = 16;

/// What the values of the symbols count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// They are link addresses.
    Zero,
    /// A link address that only a relocation of the word at `slot` gives.
    UnsetBase { slot: usize },
    /// The start of the image; the table lies at `table`.
    Image { table: usize },
}

pub(super) struct BuiltInSymbol {
    pub value: u64,
    /// The letter that `nm` gives it.
    pub kind: u8,
    pub name: Vec<u8>,
}

pub(super) struct BuiltInTable {
    pub endian: Endian,
    pub origin: Origin,
    /// By value. Per-CPU variables are left out.
    pub symbols: Vec<BuiltInSymbol>,
}

impl BuiltInTable {
    pub fn value_of(&self, name: &str) -> Option<u64> {
        let symbol = self
            .symbols
            .iter()
            .find(|symbol| symbol.name == name.as_bytes())?;
        Some(symbol.value)
    }
}

/// `None` for an image without a table of this word size.
pub(super) fn find(image: &[u8], word_size: usize) -> Result<Option<BuiltInTable>> {
    // A name takes at least two bytes, and a wrong guess at the count is given up within a few
    // hundred names.
    let mut steps_left = 4 * image.len() as u64;
    let candidates = memchr::memmem::find_iter(image, DIGITS)
        .filter_map(|digits| Tokens::around(image, digits))
        .take(MAX_ATTEMPTS);
    for tokens in candidates {
        if let Some(names) = PackedNames::before(image, &tokens, &mut steps_left)
            && let Some(values) = Values::find(image, &tokens, &names, word_size)
        {
            return expand(&tokens, names, values).map(Some);
        }
    }
    Ok(None)
}

fn expand(tokens: &Tokens, names: PackedNames, values: Values) -> Result<BuiltInTable> {
    let indexes = names.names.iter().copied().flatten();
    let total: u64 = indexes.map(|index| tokens.get(*index).len() as u64).sum();
    if total > MAX_NAME_BYTES {
        return Err(Error::NamesTooLong {
            limit_mib: MAX_NAME_BYTES >> 20,
        });
    }

    let mut symbols = Vec::new();
    for (value, packed) in values.values.into_iter().zip(names.names) {
        let mut letters = packed.iter().flat_map(|index| tokens.get(*index)).copied();
        let kind = letters.next();
        if let (Some(value), Some(kind)) = (value, kind) {
            symbols.push(BuiltInSymbol {
                value,
                kind,
                name: letters.collect(),
            });
        }
    }
    Ok(BuiltInTable {
        endian: tokens.endian,
        origin: values.origin,
        symbols,
    })
}

/// The 256 strings that names are made of, and the index of their offsets that follows them.
struct Tokens<'a> {
    endian: Endian,
    start: usize,
    index_end: usize,
    tokens: Vec<&'a [u8]>,
}

impl<'a> Tokens<'a> {
    /// `digits` is where the token `0` would lie.
    fn around(image: &'a [u8], digits: usize) -> Option<Tokens<'a>> {
        let mut end = digits;
        for _ in b'0'..=u8::MAX {
            end += token_at(image, end)?.len() + 1;
        }
        for align in [4, 8] {
            for endian in [Endian::Little, Endian::Big] {
                if let Some(tokens) =
                    Tokens::read(image, digits, end.next_multiple_of(align), endian)
                {
                    return Some(tokens);
                }
            }
        }
        None
    }

    /// `None` unless an index at `index_at` gives the place of every token.
    fn read(image: &'a [u8], digits: usize, index_at: usize, endian: Endian) -> Option<Tokens<'a>> {
        let offset_of_digits = endian.u16_at(image, index_at + 2 * usize::from(b'0'))?;
        let start = digits.checked_sub(offset_of_digits.into())?;
        let mut tokens = Vec::new();
        let mut offset = 0;
        for index in 0..256 {
            if usize::from(endian.u16_at(image, index_at + 2 * index)?) != offset {
                return None;
            }
            let token = token_at(image, start + offset)?;
            offset += token.len() + 1;
            tokens.push(token);
        }
        Some(Tokens {
            endian,
            start,
            index_end: index_at + 2 * 256,
            tokens,
        })
    }

    fn get(&self, index: u8) -> &'a [u8] {
        self.tokens[usize::from(index)]
    }
}

fn token_at(image: &[u8], at: usize) -> Option<&[u8]> {
    let rest = image.get(at..)?;
    let len = rest
        .iter()
        .take(MAX_TOKEN_LEN)
        .position(|&byte| byte == 0)?;
    Some(&rest[..len])
}

/// Each name is a list of indexes of tokens, and starts with the symbol's type letter.
struct PackedNames<'a> {
    /// Where their count lies.
    count_at: usize,
    names: Vec<&'a [u8]>,
}

impl<'a> PackedNames<'a> {
    /// Tries each word before the tokens as the count of the names.
    fn before(image: &'a [u8], tokens: &Tokens, steps_left: &mut u64) -> Option<PackedNames<'a>> {
        let earliest = tokens.start.saturating_sub(MAX_TABLE_SIZE);
        for count_at in (earliest..tokens.start).rev().filter(|at| at % 4 == 0) {
            if let Some(names) = names_after(image, count_at, tokens, steps_left) {
                return Some(PackedNames { count_at, names });
            }
        }
        None
    }
}

/// The packed names, if the number at `count_at` is their count: the markers then give the place of
/// every 256th.
fn names_after<'a>(
    image: &'a [u8],
    count_at: usize,
    tokens: &Tokens,
    steps_left: &mut u64,
) -> Option<Vec<&'a [u8]>> {
    let endian = tokens.endian;
    let count = endian.u32_at(image, count_at)? as usize;
    if count <= SYMBOLS_PER_MARKER || count >= MAX_SYMBOLS {
        return None;
    }
    let markers_len = 4 * count.div_ceil(SYMBOLS_PER_MARKER);

    for after_markers in [0, 3 * count] {
        for align in [4, 8] {
            let distance =
                after_markers.next_multiple_of(align) + markers_len.next_multiple_of(align);
            if let Some(markers_at) = tokens.start.checked_sub(distance)
                && looks_like_markers(&image[markers_at..], endian)
                && let Some(packed) = image.get(count_at + align..markers_at)
                && let Some(names) =
                    split_names(packed, count, &image[markers_at..], endian, steps_left)
            {
                return Some(names);
            }
        }
    }
    None
}

/// The first is 0, and the second the size of 256 names.
fn looks_like_markers(bytes: &[u8], endian: Endian) -> bool {
    endian.u32_at(bytes, 0) == Some(0)
        && endian
            .u32_at(bytes, 4)
            .is_some_and(|second| (512..1 << 18).contains(&second))
}

/// `None` unless `packed` is `count` names that agree with the `markers`, and padding.
fn split_names<'a>(
    packed: &'a [u8],
    count: usize,
    markers: &[u8],
    endian: Endian,
    steps_left: &mut u64,
) -> Option<Vec<&'a [u8]>> {
    let mut names = Vec::new();
    let mut rest = packed;
    for index in 0..count {
        *steps_left = steps_left.checked_sub(1)?;
        if index % SYMBOLS_PER_MARKER == 0 {
            let marker = endian.u32_at(markers, 4 * (index / SYMBOLS_PER_MARKER))?;
            if marker as usize != packed.len() - rest.len() {
                return None;
            }
        }
        let len = match *rest.split_off_first()? {
            0 => return None,
            // Since 6.1, for the long names of Rust.
            low @ 0x80.. => usize::from(low & 0x7f) | usize::from(*rest.split_off_first()?) << 7,
            len => len.into(),
        };
        names.push(rest.split_off(..len)?);
    }
    (rest.len() < 8).then_some(names)
}

struct Values {
    origin: Origin,
    /// One for each name. `None` for a per-CPU variable.
    values: Vec<Option<u64>>,
}

impl Values {
    /// The array of offsets follows the tokens' index, or precedes the base and the count.
    fn find(
        image: &[u8],
        tokens: &Tokens,
        names: &PackedNames,
        word_size: usize,
    ) -> Option<Values> {
        let count = names.names.len();
        let offsets_len = (4 * count).next_multiple_of(word_size);
        let after = [4, 8].map(|align| tokens.index_end.next_multiple_of(align));
        let before = names.count_at.checked_sub(word_size + offsets_len);
        after
            .into_iter()
            .chain(before)
            .filter_map(|at| Offsets::read(image, tokens.endian, at, count, word_size))
            .find_map(|offsets| offsets.decode())
    }
}

/// A guess at the array of offsets, and the base after it.
struct Offsets {
    at: usize,
    offsets: Vec<u32>,
    base_at: usize,
    base: u64,
}

impl Offsets {
    fn read(
        image: &[u8],
        endian: Endian,
        at: usize,
        count: usize,
        word_size: usize,
    ) -> Option<Offsets> {
        let (words, _) = image.get(at..)?.get(..4 * count)?.as_chunks();
        let base_at = (at + 4 * count).next_multiple_of(word_size);
        Some(Offsets {
            at,
            offsets: words.iter().map(|word| endian.u32(*word)).collect(),
            base_at,
            base: endian.word_at(image, base_at, word_size)?,
        })
    }

    /// Of the three encodings, only the right one puts the symbols in order.
    fn decode(&self) -> Option<Values> {
        if self.offsets.first() == self.offsets.last() {
            return None;
        }
        self.as_upward()
            .or_else(|| self.as_self_relative())
            .or_else(|| self.as_downward())
    }

    fn origin_of_base(&self) -> Origin {
        match self.base {
            0 => Origin::UnsetBase { slot: self.base_at },
            _ => Origin::Zero,
        }
    }

    fn as_upward(&self) -> Option<Values> {
        if !self.offsets.is_sorted() {
            return None;
        }
        // The base is the lowest address, so offsets from it start at 0. Others are addresses.
        let (origin, base) = match self.offsets[0] {
            0 => (self.origin_of_base(), self.base),
            _ => (Origin::Zero, 0),
        };
        let values = self
            .offsets
            .iter()
            .map(|&offset| Some(base.wrapping_add(offset.into())));
        Some(Values {
            origin,
            values: values.collect(),
        })
    }

    fn as_self_relative(&self) -> Option<Values> {
        let places = (self.at as i64..).step_by(4);
        let values = places
            .zip(&self.offsets)
            .map(|(place, &offset)| place + i64::from(offset as i32));
        if !values.clone().is_sorted() {
            return None;
        }
        Some(Values {
            origin: Origin::Image { table: self.at },
            values: values.map(|value| Some(value as u64)).collect(),
        })
    }

    /// x86-64 up to 6.14: per-CPU variables have their address, the rest count downward from -1.
    fn as_downward(&self) -> Option<Values> {
        let first_negative = self
            .offsets
            .iter()
            .position(|&offset| (offset as i32) < 0)?;
        let (per_cpu, rest) = self.offsets.split_at(first_negative);
        if !per_cpu.is_sorted() || !rest.iter().rev().is_sorted() || rest.first() == rest.last() {
            return None;
        }
        let values = self.offsets.iter().map(|&offset| match offset as i32 {
            0.. => None,
            _ => Some(self.base.wrapping_add((!offset).into())),
        });
        Some(Values {
            origin: self.origin_of_base(),
            values: values.collect(),
        })
    }
}
