//! The compressed symbol table that `CONFIG_KALLSYMS` builds into a kernel.
//!
//! No symbol says where it is, so it is found from its token table, which always holds the ten digits in order.
//!
//! | Linux | Order of the arrays |
//! |---|---|
//! | to 6.1 | offsets, base, count, names, markers, tokens, token index |
//! | 6.2, 6.3, later 6.1.y | the same, with three bytes per symbol between markers and tokens |
//! | from 6.4 | count, names, markers, tokens, token index, offsets, base |
//! | from 7.0 | no base: an offset counts from its own place, or in a 32-bit kernel may be the address |

use std::cell::Cell;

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

pub(super) struct BuiltIn {
    pub endian: Endian,
    pub origin: Origin,
    /// The value, the type letter and the name, by value. Per-CPU variables are left out.
    pub symbols: Vec<(u64, u8, Vec<u8>)>,
}

struct Tokens<'a> {
    endian: Endian,
    start: usize,
    index_end: usize,
    tokens: Vec<&'a [u8]>,
}

pub(super) fn find(image: &[u8], word_size: usize) -> Result<Option<BuiltIn>> {
    // A name takes at least two bytes, and a wrong guess at the count is given up within a few hundred names.
    let steps = Cell::new(4 * image.len() as u64);
    let places =
        memchr::memmem::find_iter(image, DIGITS).filter_map(|digits| tokens_around(image, digits));
    let found = places.take(MAX_ATTEMPTS).find_map(|tokens| {
        let mut counts = (tokens.start.saturating_sub(MAX_TABLE_SIZE)..tokens.start)
            .rev()
            .filter(|at| at % 4 == 0);
        let (count_at, names) =
            counts.find_map(|at| Some((at, names_after(image, at, &tokens, &steps)?)))?;
        Some((
            find_values(image, &tokens, count_at, names.len(), word_size)?,
            names,
            tokens,
        ))
    });
    let Some(((origin, values), names, Tokens { endian, tokens, .. })) = found else {
        return Ok(None);
    };
    let token = |index: &u8| tokens[usize::from(*index)];
    if names
        .iter()
        .copied()
        .flatten()
        .map(|index| token(index).len() as u64)
        .sum::<u64>()
        > MAX_NAME_BYTES
    {
        return Err(Error::new(format!(
            "the names of its symbols take over {} MiB",
            MAX_NAME_BYTES >> 20
        )));
    }
    let expand = |(value, packed): (Option<u64>, &[u8])| {
        let mut letters = packed.iter().flat_map(token).copied();
        Some((value?, letters.next()?, letters.collect()))
    };
    Ok(Some(BuiltIn {
        endian,
        origin,
        symbols: values.into_iter().zip(names).filter_map(expand).collect(),
    }))
}

fn tokens_around(image: &[u8], digits: usize) -> Option<Tokens<'_>> {
    let token_at = |at: usize| {
        let rest = image.get(at..)?;
        Some(
            &rest[..rest
                .iter()
                .take(MAX_TOKEN_LEN)
                .position(|&byte| byte == 0)?],
        )
    };
    let end = (b'0'..=u8::MAX).try_fold(digits, |at, _| Some(at + token_at(at)?.len() + 1))?;
    let read = |index_at: usize, endian: Endian| {
        let offset = |token: usize| endian.u16_at(image, index_at + 2 * token).map(usize::from);
        let start = digits.checked_sub(offset(b'0'.into())?)?;
        let mut next = start;
        let mut token = |index| {
            let token = token_at(next).filter(|_| Some(next - start) == offset(index))?;
            next += token.len() + 1;
            Some(token)
        };
        Some(Tokens {
            endian,
            start,
            index_end: index_at + 512,
            tokens: (0..256).map(&mut token).collect::<Option<_>>()?,
        })
    };
    [4, 8].iter().find_map(|&align| {
        [Endian::Little, Endian::Big]
            .iter()
            .find_map(|&endian| read(end.next_multiple_of(align), endian))
    })
}

/// The packed names, if the number at `count_at` is their count: the markers then give the place of every 256th.
fn names_after<'a>(
    image: &'a [u8],
    count_at: usize,
    tokens: &Tokens<'_>,
    steps: &Cell<u64>,
) -> Option<Vec<&'a [u8]>> {
    let number = |at| {
        tokens
            .endian
            .u32_at(image, at)
            .map(|number| number as usize)
    };
    let count =
        number(count_at).filter(|count| (SYMBOLS_PER_MARKER + 1..MAX_SYMBOLS).contains(count))?;
    let markers_len = 4 * count.div_ceil(SYMBOLS_PER_MARKER);
    let walk = |names_at: usize, markers_at: usize| {
        let (mut names, mut rest) = (Vec::new(), image.get(names_at..markers_at)?);
        for index in 0..count {
            steps.set(steps.get().checked_sub(1)?);
            let place = markers_at - names_at - rest.len();
            if index % SYMBOLS_PER_MARKER == 0
                && number(markers_at + 4 * (index / SYMBOLS_PER_MARKER))? != place
            {
                return None;
            }
            let len = match *rest.split_off_first()? {
                0 => return None,
                // Since 6.1, for the long names of Rust.
                low @ 0x80.. => {
                    usize::from(low & 0x7f) | usize::from(*rest.split_off_first()?) << 7
                }
                len => len.into(),
            };
            names.push(rest.split_off(..len)?);
        }
        (rest.len() < 8).then_some(names)
    };
    let plausible = |at: &usize| {
        number(*at) == Some(0) && number(at + 4).is_some_and(|next| (512..1 << 18).contains(&next))
    };
    [(0, 4), (0, 8), (3 * count, 4), (3 * count, 8)]
        .iter()
        .find_map(|&(between, align)| {
            let before_tokens =
                between.next_multiple_of(align) + markers_len.next_multiple_of(align);
            walk(
                count_at + align,
                tokens.start.checked_sub(before_tokens).filter(plausible)?,
            )
        })
}

fn find_values(
    image: &[u8],
    tokens: &Tokens<'_>,
    count_at: usize,
    count: usize,
    word_size: usize,
) -> Option<(Origin, Vec<Option<u64>>)> {
    let offsets_len = (4 * count).next_multiple_of(word_size);
    let before = count_at.checked_sub(word_size + offsets_len);
    let after = [4, 8].map(|align| Some(tokens.index_end.next_multiple_of(align)));
    after.into_iter().chain([before]).flatten().find_map(|at| {
        let offsets = image
            .get(at..)?
            .get(..4 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| tokens.endian.u32(bytes));
        let slot = (at + 4 * count).next_multiple_of(word_size);
        decode(
            &offsets.collect::<Vec<_>>(),
            at,
            slot,
            tokens.endian.word_at(image, slot, word_size)?,
        )
    })
}

/// Of the three encodings, only the right one puts the symbols in order.
fn decode(
    offsets: &[u32],
    at: usize,
    slot: usize,
    base: u64,
) -> Option<(Origin, Vec<Option<u64>>)> {
    let based = if base == 0 {
        Origin::UnsetBase { slot }
    } else {
        Origin::Zero
    };
    let spread = offsets.first() != offsets.last();
    if offsets.is_sorted() && spread {
        // The base is the lowest address, so offsets from it start at 0.
        let (origin, base) = if offsets[0] == 0 {
            (based, base)
        } else {
            (Origin::Zero, 0)
        };
        return Some((
            origin,
            offsets
                .iter()
                .map(|&offset| Some(base.wrapping_add(offset.into())))
                .collect(),
        ));
    }
    let from_place = || {
        offsets
            .iter()
            .enumerate()
            .map(|(index, &it)| (at + 4 * index) as i64 + i64::from(it as i32))
    };
    if from_place().is_sorted() && spread {
        return Some((
            Origin::Image { table: at },
            from_place().map(|value| Some(value as u64)).collect(),
        ));
    }
    // x86-64 up to 6.14: per-CPU variables have their address, the rest count downward from -1.
    let (per_cpu, rest) = offsets.split_at(offsets.iter().position(|&offset| offset >> 31 == 1)?);
    let address = |offset: &u32| (offset >> 31 == 1).then(|| base.wrapping_add((!offset).into()));
    let in_order =
        per_cpu.is_sorted() && rest.iter().rev().is_sorted() && rest.first() != rest.last();
    in_order.then(|| (based, offsets.iter().map(address).collect()))
}
