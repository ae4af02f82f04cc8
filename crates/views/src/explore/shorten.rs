//! Fitting a function's name into a column, by giving up its least telling parts first.
//!
//! `web/names.js` has the same rule, and both are held to `web/tests/names.json`.

use std::borrow::Cow;

use crate::frame_text::INLINED;

const CUT: char = '…';
/// In a narrower column, the name matters more than that it is inlined.
const ROOM_FOR_MARK: usize = 30;
/// What follows `operator` and looks like a bracket, each before those that it starts with.
const OPERATORS: [&str; 12] = [
    "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">",
];
/// Names in Java and Python that look like template arguments.
const BRACKETED_NAMES: [&str; 6] = [
    "<init>",
    "<clinit>",
    "<module>",
    "<lambda>",
    "<genexpr>",
    "<listcomp>",
];
/// What compilers put behind a function's name and a dot.
const SUFFIXES: [&str; 7] = [
    "cold",
    "constprop",
    "isra",
    "llvm",
    "lto_priv",
    "part",
    "func",
];

/// At most `width` characters. Template arguments and parameters go first, from the inside out;
/// then the return type; then the path, from its start.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if fits(name, width) {
        return name.into();
    }
    if let Some(digits) = name.strip_prefix("0x0") {
        return shorten(&format!("0x{}", digits.trim_start_matches('0')), width)
            .into_owned()
            .into();
    }
    if let Some(function) = name.strip_suffix(INLINED)
        && !function.ends_with(INLINED)
    {
        let mark = if width >= ROOM_FOR_MARK { INLINED } else { "" };
        return (shorten(function, width - mark.len()).into_owned() + mark).into();
    }
    let mut short = String::new();
    for depth in [2, 1, 0] {
        short = without_arguments(name, depth);
        if fits(&short, width) {
            return short.into();
        }
    }
    let short = without_trait(&short);
    let whole = without_return_type(&short);
    if fits(whole, width) {
        return whole.to_owned().into();
    }
    let mut tail = whole;
    for start in segment_starts(whole) {
        tail = &whole[start..];
        if tail.chars().count() < width {
            return format!("{CUT}{tail}").into();
        }
    }
    match width {
        0 => "".into(),
        _ if fits(tail, width) => tail.to_owned().into(),
        _ => tail.chars().take(width - 1).chain([CUT]).collect(),
    }
}

fn fits(text: &str, width: usize) -> bool {
    text.chars().nth(width).is_none()
}

/// A name in characters, but for the runs of them that are no brackets although they look so.
fn tokens(name: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (before, rest) = name.split_at(at);
        let first = rest.chars().next()?;
        let runs: &[&str] = match first {
            _ if before.ends_with("operator") => &OPERATORS,
            '<' => &BRACKETED_NAMES,
            '-' => &["->"],
            ':' => &["::"],
            _ => &[],
        };
        let run = runs.iter().find(|run| rest.starts_with(**run));
        let token = &rest[..run.map_or(first.len_utf8(), |run| run.len())];
        at += token.len();
        Some((before.len(), token))
    })
}

/// Those that lie in no brackets, and the brackets that open there.
fn outer_tokens(name: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut outer = Vec::new();
    let mut depth = 0usize;
    for (at, token) in tokens(name) {
        if depth == 0 {
            outer.push((at, token));
        }
        match token {
            "<" | "(" | "[" | "{" => depth += 1,
            ">" | ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    outer.into_iter()
}

/// Empties the brackets that lie in more than `most` others. Those of Rust's `<Type as Trait>::`
/// do not count.
fn without_arguments(name: &str, most: usize) -> String {
    let mut short = String::new();
    let mut depth = 0usize;
    for (at, token) in tokens(name) {
        match token {
            "<" | "(" if at > 0 => {
                if depth <= most {
                    short += token;
                }
                if depth == most && !name[at + 1..].starts_with(')') {
                    short.push(CUT);
                }
                depth += 1;
                continue;
            }
            ">" | ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth <= most {
            short += token;
        }
    }
    short
}

/// `<a::B<…> as c::D>::f` is `a::B<…>::f`.
fn without_trait(name: &str) -> String {
    match outer_tokens(name).nth(1) {
        Some((end, "::")) if name.starts_with('<') && name[..end].ends_with('>') => {
            let own_type = name[1..end - 1].split(" as ").next().unwrap_or_default();
            [own_type, &name[end..]].concat()
        }
        _ => name.into(),
    }
}

/// Only a name with parameters has one.
fn without_return_type(name: &str) -> &str {
    let operator = name.find("operator").unwrap_or(name.len());
    let mut start = 0;
    for (at, token) in outer_tokens(name) {
        match token {
            " " if at < operator => start = at + 1,
            "(" if at > start && !name[..at].ends_with([':', '.']) => return &name[start..],
            _ => {}
        }
    }
    name
}

/// Where the path may be cut. It ends at a space or a single colon, after which runtimes put the
/// source file.
fn segment_starts(name: &str) -> Vec<usize> {
    let mut starts = Vec::new();
    for (at, token) in outer_tokens(name) {
        let rest = &name[at + token.len()..];
        match token {
            " " if rest.starts_with("const::") => {}
            " " | ":" => break,
            "::" | "." | "/" if starts_with_name(rest, token) => starts.push(at + token.len()),
            _ => {}
        }
    }
    starts
}

fn starts_with_name(rest: &str, separator: &str) -> bool {
    let word = rest.split('.').next().unwrap_or_default();
    let word = word.trim_end_matches(|character: char| character.is_ascii_digit());
    if separator == "." && SUFFIXES.contains(&word) {
        return false;
    }
    !word.is_empty() && !word.starts_with(['{', '<', '('])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases() -> Vec<(String, usize, String)> {
        serde_json::from_str(include_str!("../../web/tests/names.json")).unwrap()
    }

    #[test]
    fn the_functions_own_name_goes_last() {
        for (name, width, short) in cases() {
            assert_eq!(shorten(&name, width), short);
        }
        let inlined = "core::ptr::drop_in_place<alloc::string::String> (inlined)";
        assert_eq!(
            shorten(inlined, 40),
            "core::ptr::drop_in_place<…> (inlined)"
        );
        assert_eq!(shorten("core::ptr::read (inlined)", 16), "core::ptr::read");
        assert_eq!(shorten("0x00000000000011d8", 10), "0x11d8");
    }

    #[test]
    fn every_width_is_kept() {
        let odd = ["größer>>::<(", "<<<", "<ö]::a", "a_plain_c_function"].map(String::from);
        for name in cases().into_iter().map(|case| case.0).chain(odd) {
            for width in 0..90 {
                let short = shorten(&name, width);
                assert!(short.chars().count() <= width, "{name} in {width}");
            }
        }
    }
}
