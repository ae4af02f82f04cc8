//! Matching a function's name as people write it against names as compilers write them.

use base::glob;
use bstr::ByteSlice;
use objfile::demangle::{demangle, demangle_with_parameters};

use crate::syntax::{MAX_EVENT_NAME, is_identifier_character};

/// How closely a function answers to a name. Only the closest functions get probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Whole,
    WithoutGenerics,
    LastParts,
}

/// What part of its function a symbol is, by the suffix that the compiler gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Entry,
    /// `.part.N`: what remains of a function whose first lines were inlined into its callers.
    Remainder,
    /// Cold code, or padding before a function.
    NoEntry,
}

impl Role {
    pub fn of(symbol: &[u8]) -> Role {
        let name = source_name(symbol);
        let suffixes = &without_version(symbol)[name.len()..];
        let is_padding = name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_");
        if is_padding || has_part(suffixes, b"cold") {
            Role::NoEntry
        } else if has_part(suffixes, b"part") {
            Role::Remainder
        } else {
            Role::Entry
        }
    }
}

fn has_part(suffixes: &[u8], wanted: &[u8]) -> bool {
    suffixes
        .split(|byte| *byte == b'.')
        .any(|part| part == wanted)
}

pub(crate) fn without_version(symbol: &[u8]) -> &[u8] {
    &symbol[..symbol.find_byte(b'@').unwrap_or(symbol.len())]
}

/// A symbol without its version and without what the compiler appended. Go's names have dots of
/// their own.
pub(crate) fn source_name(symbol: &[u8]) -> &[u8] {
    let symbol = without_version(symbol);
    let mut parts = symbol.split(|byte| *byte == b'.');
    let mut len = parts.next().map_or(0, <[u8]>::len);
    for part in parts.take_while(|part| !is_compiler_suffix(part)) {
        len += 1 + part.len();
    }
    &symbol[..len]
}

fn is_compiler_suffix(part: &[u8]) -> bool {
    const KNOWN: &str = "cold part isra constprop llvm lto_priv localalias __uniq specialized cfi";
    let is_number = !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    is_number || KNOWN.split(' ').any(|known| known.as_bytes() == part)
}

/// A function's name or a pattern, as it was typed.
pub(crate) struct Name<'a> {
    pub typed: &'a str,
    pub is_pattern: bool,
    /// The last part of the path, as DWARF names the function. `None` where any function could
    /// match.
    pub last_part: Option<String>,
    with_parameters: bool,
}

impl<'a> Name<'a> {
    pub fn new(typed: &'a str) -> Name<'a> {
        let stem = typed.strip_suffix(" const").unwrap_or(typed);
        let path = without_generics(&demangle(typed.as_bytes()).to_str_lossy());
        let is_operator = path.contains("operator") && !path.ends_with(is_identifier_character);
        let is_pattern = !is_operator && glob::is_pattern(path.as_bytes());
        let last_part = if is_pattern || is_operator {
            None
        } else {
            path.rsplit("::").next().map(String::from)
        };
        Name {
            typed,
            is_pattern,
            last_part,
            with_parameters: stem.ends_with(')') && !stem.ends_with("operator()"),
        }
    }

    /// For a name that may be mangled, but has no suffix.
    pub fn fit(&self, name: &[u8]) -> Option<Fit> {
        if name == self.typed.as_bytes() {
            return Some(Fit::Whole);
        }
        let plain = if self.with_parameters {
            demangle_with_parameters(name)
        } else {
            demangle(name)
        };
        if self.matches(&plain) {
            return Some(Fit::Whole);
        }
        // A name of C has no other spellings.
        plain.find_byteset(b":<")?;

        let plain = plain.to_str_lossy();
        let path = if self.with_parameters {
            plain.to_string()
        } else {
            without_generics(&plain)
        };
        if self.matches(path.as_bytes()) {
            Some(Fit::WithoutGenerics)
        } else if self.matches_last_parts(&path)
            || self.matches_last_parts(&plain)
            || self.matches(without_modules(&plain).as_bytes())
        {
            Some(Fit::LastParts)
        } else {
            None
        }
    }

    fn matches(&self, text: &[u8]) -> bool {
        if self.is_pattern {
            return glob::matches(self.typed.as_bytes(), text);
        }
        without_spaces(text).eq(without_spaces(self.typed.as_bytes()))
    }

    fn matches_last_parts(&self, path: &str) -> bool {
        let path = path.as_bytes();
        path.find_iter("::").any(|at| self.matches(&path[at + 2..]))
    }
}

fn without_spaces(text: &[u8]) -> impl Iterator<Item = &u8> {
    text.iter().filter(|byte| **byte != b' ')
}

/// `a::B<T>::f(int)` and `<a::B<T> as c::D>::f` both become `a::B::f`.
pub(crate) fn without_generics(name: &str) -> String {
    // The brackets in an operator's name need not pair up.
    let operator_start = match name.find("::operator") {
        Some(start) => start,
        None if name.starts_with("operator") => 0,
        None => name.len(),
    };
    let (name, operator) = name.split_at(operator_start);
    let name = name
        .replace("(anonymous namespace)::", "")
        .replace("->", "")
        .replace("::<", "<");

    let mut path = String::new();
    let mut depth = 0_usize;
    // Whether this is the `TYPE` of a leading `<TYPE as TRAIT>`, which is kept.
    let mut in_self_type = name.starts_with('<');
    for (at, character) in name.char_indices() {
        let opens = matches!(character, '<' | '(') || name[at..].starts_with("[abi:");
        let closes = matches!(character, '>' | ')') || (character == ']' && !path.contains('['));
        if opens {
            depth += 1;
        } else if closes && depth > 0 {
            depth -= 1;
            in_self_type &= depth > 0;
        } else if in_self_type && depth == 1 && name[at..].starts_with(" as ") {
            in_self_type = false;
        } else if depth == 0 || (in_self_type && depth == 1) {
            path.push(character);
        }
    }
    path.trim_end_matches(" const").to_owned() + operator
}

/// `<a::B as c::D>::f` becomes `<B as D>::f`.
fn without_modules(name: &str) -> String {
    let mut short = String::new();
    for (index, part) in name.split("::").enumerate() {
        let kept = short.trim_end_matches(is_identifier_character).len();
        if kept == short.len() && index > 0 {
            short.push_str("::");
        } else {
            short.truncate(kept);
        }
        short.push_str(part);
    }
    short
}

/// A name that the kernel accepts for an event, with room for `reserved` more characters.
pub(crate) fn event_name(function: &str, reserved: usize) -> String {
    let function = match function.strip_prefix("0x") {
        Some(digits) => format!("abs_{digits}"),
        None => function.to_owned(),
    };
    let path = without_generics(&demangle(function.as_bytes()).to_str_lossy());
    let words: Vec<&str> = path
        .split(|character| !is_identifier_character(character))
        .filter(|it| !it.is_empty())
        .collect();
    let name = words.join("_");
    // The end of a path says more than its start.
    let name = &name[name.len().saturating_sub(MAX_EVENT_NAME - reserved - 1)..];
    if name.starts_with(|first: char| !first.is_ascii_digit()) {
        name.into()
    } else {
        format!("_{name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes() {
        for (symbol, name, role) in [
            ("f.isra.0", "f", Role::Entry),
            ("f.llvm.123", "f", Role::Entry),
            ("f@@V_2.1", "f", Role::Entry),
            ("main.run", "main.run", Role::Entry),
            ("f.part.0.constprop.1", "f", Role::Remainder),
            ("f.constprop.0.cold", "f", Role::NoEntry),
            ("__pfx_f", "__pfx_f", Role::NoEntry),
            ("", "", Role::Entry),
        ] {
            assert_eq!(source_name(symbol.as_bytes()), name.as_bytes());
            assert_eq!(Role::of(symbol.as_bytes()), role);
        }
    }

    #[test]
    fn cpp_and_rust_names() {
        let spin = "_ZN6engine5WheelIiE4spinEm";
        let rust = "_ZN50_$LT$app..Wheel$LT$T$GT$$u20$as$u20$app..Round$GT$\
                    4turn17h0123456789abcdefE";
        for (typed, symbol, fit) in [
            ("engine::Wheel<int>::spin", spin, Some(Fit::Whole)),
            (
                "engine::Wheel<int>::spin(unsigned long)",
                spin,
                Some(Fit::Whole),
            ),
            ("engine::Wheel<int>::spin(int)", spin, None),
            ("engine::Wheel::spin", spin, Some(Fit::WithoutGenerics)),
            ("Wheel::sp*", spin, Some(Fit::LastParts)),
            ("pin", spin, None),
            (spin, spin, Some(Fit::Whole)),
            ("A::operator*", "_ZN1AmlEi", Some(Fit::Whole)),
            ("A::operator*", "_ZN1AplEi", None),
            ("app::Wheel::turn", rust, Some(Fit::WithoutGenerics)),
            ("<Wheel<T> as Round>::turn", rust, Some(Fit::LastParts)),
            ("f[0-9]", "f7", Some(Fit::Whole)),
        ] {
            assert_eq!(Name::new(typed).fit(symbol.as_bytes()), fit, "{typed}");
        }
        assert_eq!(
            [spin, rust].map(|name| event_name(name, 0)),
            ["engine_Wheel_spin", "app_Wheel_turn"]
        );
    }
}
