//! Fitting C++ and Rust names into a column, by giving up their least telling parts first.

use std::borrow::Cow;

use crate::frame_text::INLINED;

const CUT: char = '…';
/// In a narrower column, the name matters more than that it is inlined.
const ROOM_FOR_MARK: usize = 30;

/// At most `width` characters. Template arguments go first, from the inside out; then the path,
/// from its start.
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
    let mut tail = &*short;
    if fits(tail, width) {
        return short.into();
    }
    while let Some((_, rest)) = tail.split_once("::")
        && !rest.starts_with(['{', '<'])
    {
        tail = rest;
        if tail.chars().count() < width {
            return format!("{CUT}{tail}").into();
        }
    }
    match width {
        0 => "".into(),
        _ => tail.chars().take(width - 1).chain([CUT]).collect(),
    }
}

fn fits(text: &str, width: usize) -> bool {
    text.chars().nth(width).is_none()
}

/// Empties the brackets that lie in more than `most` others. Those of Rust's `<Type as Trait>::`
/// do not count.
fn without_arguments(name: &str, most: usize) -> String {
    let mut short = String::new();
    let mut depth = 0usize;
    for (at, character) in name.char_indices() {
        let before = name[..at].trim_end_matches(['<', '>', '=', '-']);
        let is_sign = before.ends_with("operator") && character != '('
            || character == '>' && name[..at].ends_with('-');
        match character {
            '<' | '(' if !is_sign && at > 0 => {
                if depth <= most {
                    short.push(character);
                }
                if depth == most && !name[at + 1..].starts_with(')') {
                    short.push(CUT);
                }
                depth += 1;
                continue;
            }
            '>' | ')' if !is_sign => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth <= most {
            short.push(character);
        }
    }
    short
}

/// `<a::B<…> as c::D>::f` is `a::B<…>::f`.
fn without_trait(name: &str) -> String {
    let Some(inner) = name.strip_prefix('<') else {
        return name.into();
    };
    for (end, _) in inner.match_indices('>').take(64) {
        let bracketed = &inner[..end];
        if bracketed.matches('<').count() == bracketed.matches('>').count() {
            let own_type = bracketed.split(" as ").next().unwrap_or_default();
            return [own_type, &inner[end + 1..]].concat();
        }
    }
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPP: &str = "std::map<std::pair<int, std::less<int> >, long>::operator<<";
    const RUST: &str =
        "<alloc::vec::Vec<core::option::Option<u8>> as core::ops::Drop>::drop::{closure#0}";

    #[test]
    fn the_functions_own_name_goes_last() {
        for (name, width, short) in [
            (CPP, 59, CPP),
            (CPP, 50, "std::map<std::pair<…>, long>::operator<<"),
            (CPP, 30, "std::map<…>::operator<<"),
            (CPP, 20, "…map<…>::operator<<"),
            (CPP, 6, "opera…"),
            (
                RUST,
                60,
                "<alloc::vec::Vec<…> as core::ops::Drop>::drop::{closure#0}",
            ),
            (RUST, 40, "alloc::vec::Vec<…>::drop::{closure#0}"),
            (RUST, 20, "…drop::{closure#0}"),
            (
                "core::ptr::drop_in_place<alloc::string::String> (inlined)",
                40,
                "core::ptr::drop_in_place<…> (inlined)",
            ),
            ("core::ptr::read (inlined)", 16, "core::ptr::read"),
            ("0x00000000000011d8", 10, "0x11d8"),
            ("run<fn(u8) -> u8>::operator()", 20, "run<…>::operator()"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn every_width_is_kept() {
        for name in [CPP, RUST, "größer>>::<(", "<<<", "a_plain_c_function"] {
            for width in 0..90 {
                assert!(
                    shorten(name, width).chars().count() <= width,
                    "{name} in {width}"
                );
            }
        }
    }
}
