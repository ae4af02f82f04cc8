//! The events that the kernel defines for every machine.

use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW, TYPE_SOFTWARE};
use perfdata::event_name::{CACHES, HARDWARE, SOFTWARE};

use super::Tool;

/// A second spelling, and the name that `perfdata` knows.
pub(super) const SYNONYMS: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

pub(super) const TOOLS: [(&str, Tool); 3] = [
    ("duration_time", Tool::Duration),
    ("user_time", Tool::UserTime),
    ("system_time", Tool::SystemTime),
];

/// In the order of `CACHES`: further spellings, and which of `OPERATIONS` it has, as a mask.
const CACHE_DETAILS: [(&[&str], u8); 7] = [
    (&["l1-d", "l1d", "L1-data"], 0b111),
    (&["l1-i", "l1i", "L1-instruction"], 0b101),
    (&["L2"], 0b111),
    (&["d-tlb", "Data-TLB"], 0b111),
    (&["i-tlb", "Instruction-TLB"], 0b001),
    (&["branches", "bpu", "btb", "bpc"], 0b001),
    (&[], 0b111),
];

const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &[
        "prefetch",
        "prefetches",
        "speculative-read",
        "speculative-load",
    ],
];

const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The `type` and `config` of a hardware, software, cache or raw event.
pub(super) fn lookup(name: &str) -> Option<(u32, u64)> {
    let usual = SYNONYMS
        .iter()
        .find(|(synonym, _)| *synonym == name)
        .map_or(name, |(_, usual)| usual);
    let find =
        |kind, names: &[&str]| Some((kind, names.iter().position(|known| *known == usual)? as u64));
    find(TYPE_HARDWARE, &HARDWARE)
        .or_else(|| find(TYPE_SOFTWARE, &SOFTWARE))
        .or_else(|| Some((TYPE_HW_CACHE, cache_config(name)?)))
        .or_else(|| Some((TYPE_RAW, raw_config(name)?)))
}

pub(super) fn raw_config(name: &str) -> Option<u64> {
    let digits = name
        .strip_prefix("r0x")
        .or_else(|| name.strip_prefix('r'))?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

/// `CACHE[-OPERATION][-RESULT]`, the last two in either order.
fn cache_config(name: &str) -> Option<u64> {
    let spellings = |cache: usize| {
        CACHE_DETAILS[cache]
            .0
            .iter()
            .copied()
            .chain([CACHES[cache]])
    };
    let (cache, mut rest) =
        (0..CACHES.len()).find_map(|cache| Some((cache, after_word(name, spellings(cache))?)))?;
    let (mut operation, mut result) = (None, None);
    while !rest.is_empty() {
        let words = rest.strip_prefix('-')?;
        let find = |choices: &[&[&str]]| {
            choices
                .iter()
                .enumerate()
                .find_map(|(index, one)| Some((index, after_word(words, one.iter().copied())?)))
        };
        let (slot, (index, after)) = match find(&OPERATIONS) {
            Some(found) => (&mut operation, found),
            None => (&mut result, find(&RESULTS)?),
        };
        if slot.replace(index as u64).is_some() {
            return None;
        }
        rest = after;
    }
    let operation = operation.unwrap_or(0);
    (CACHE_DETAILS[cache].1 & 1 << operation != 0)
        .then_some(cache as u64 | operation << 8 | result.unwrap_or(0) << 16)
}

/// What follows the first of `words` that `text` starts with, as a whole word.
fn after_word<'a, 'w>(text: &'a str, mut words: impl Iterator<Item = &'w str>) -> Option<&'a str> {
    words.find_map(|word| {
        let (start, rest) = text.split_at_checked(word.len())?;
        (start.eq_ignore_ascii_case(word) && (rest.is_empty() || rest.starts_with('-')))
            .then_some(rest)
    })
}

/// The usual spelling of every cache event.
pub(super) fn cache_names() -> impl Iterator<Item = String> {
    let endings = OPERATIONS
        .iter()
        .flat_map(|words| [words[1].to_owned(), format!("{}-misses", words[0])]);
    let all = CACHES.iter().flat_map(move |cache| {
        endings
            .clone()
            .map(move |ending| format!("{cache}-{ending}"))
    });
    all.filter(|name| cache_config(name).is_some())
}

pub(super) fn all_names() -> impl Iterator<Item = String> {
    let plain = HARDWARE
        .into_iter()
        .chain(SOFTWARE)
        .chain(SYNONYMS.map(|row| row.0))
        .chain(TOOLS.map(|row| row.0));
    plain.map(str::to_owned).chain(cache_names())
}
