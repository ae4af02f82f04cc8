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
    for (kind, names) in [
        (TYPE_HARDWARE, &HARDWARE[..]),
        (TYPE_SOFTWARE, &SOFTWARE[..]),
    ] {
        if let Some(config) = names.iter().position(|known| *known == usual) {
            return Some((kind, config as u64));
        }
    }
    if let Some(config) = cache_config(name) {
        return Some((TYPE_HW_CACHE, config));
    }
    Some((TYPE_RAW, raw_config(name)?))
}

pub(super) fn tool(name: &str) -> Option<Tool> {
    let (_, tool) = TOOLS.iter().find(|(known, _)| *known == name)?;
    Some(*tool)
}

pub(super) fn raw_config(name: &str) -> Option<u64> {
    let digits = name
        .strip_prefix("r0x")
        .or_else(|| name.strip_prefix('r'))?;
    if digits.starts_with('+') {
        return None;
    }
    u64::from_str_radix(digits, 16).ok()
}

/// `CACHE[-OPERATION][-RESULT]`, the last two in either order.
fn cache_config(name: &str) -> Option<u64> {
    let (cache, mut rest) = find_cache(name)?;
    let mut operation = None;
    let mut result = None;
    while !rest.is_empty() {
        let words = rest.strip_prefix('-')?;
        let (slot, (index, after)) = match find_choice(words, &OPERATIONS) {
            Some(found) => (&mut operation, found),
            None => (&mut result, find_choice(words, &RESULTS)?),
        };
        if slot.is_some() {
            return None;
        }
        *slot = Some(index);
        rest = after;
    }

    let operation = operation.unwrap_or(0);
    let (_, operations) = CACHE_DETAILS[cache];
    if operations & 1 << operation == 0 {
        return None;
    }
    Some(cache as u64 | operation << 8 | result.unwrap_or(0) << 16)
}

/// The number of the cache that `text` starts with, and what follows its name.
fn find_cache(text: &str) -> Option<(usize, &str)> {
    for (cache, (synonyms, _)) in CACHE_DETAILS.iter().enumerate() {
        let rest = after_word(text, synonyms).or_else(|| after_word(text, &[CACHES[cache]]));
        if let Some(rest) = rest {
            return Some((cache, rest));
        }
    }
    None
}

/// The same for an operation or a result, each of which has several spellings.
fn find_choice<'a>(text: &'a str, choices: &[&[&str]]) -> Option<(u64, &'a str)> {
    (0..)
        .zip(choices)
        .find_map(|(index, spellings)| Some((index, after_word(text, spellings)?)))
}

/// What follows the first of `words` that `text` starts with, as a whole word.
fn after_word<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
    for word in words {
        if let Some((start, rest)) = text.split_at_checked(word.len())
            && start.eq_ignore_ascii_case(word)
            && (rest.is_empty() || rest.starts_with('-'))
        {
            return Some(rest);
        }
    }
    None
}

/// The usual spelling of every cache event.
pub(super) fn cache_names() -> impl Iterator<Item = String> {
    let mut names = Vec::new();
    for cache in CACHES {
        for spellings in OPERATIONS {
            names.push(format!("{cache}-{}", spellings[1]));
            names.push(format!("{cache}-{}-misses", spellings[0]));
        }
    }
    names
        .into_iter()
        .filter(|name| cache_config(name).is_some())
}

pub(super) fn all_names() -> impl Iterator<Item = String> {
    let plain = HARDWARE
        .into_iter()
        .chain(SOFTWARE)
        .chain(SYNONYMS.map(|row| row.0))
        .chain(TOOLS.map(|row| row.0));
    plain.map(str::to_owned).chain(cache_names())
}
