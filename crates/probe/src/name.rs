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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Entry,
    /// `.part.N`: what remains of a function whose first lines were inlined into its callers.
    Remainder,
    /// Cold code, or padding before a function.
    NoEntry,
}

/// A symbol without its version and without what the compiler appended, and what that suffix makes it.
pub(crate) fn source_name(symbol: &[u8]) -> (&[u8], Role) {
    let symbol = symbol.split_str("@").next().unwrap_or(symbol);
    let parts = || symbol.split_str(".");
    let is_suffix = |part: &[u8]| {
        let known = "cold part isra constprop llvm lto_priv localalias __uniq specialized cfi";
        known.split(' ').any(|known| known.as_bytes() == part)
            || (!part.is_empty() && part.iter().all(u8::is_ascii_digit))
    };
    let kept = parts().skip(1).take_while(|part| !is_suffix(part)).count();
    let name = &symbol[..parts()
        .take(1 + kept)
        .map(|part| part.len() + 1)
        .sum::<usize>()
        .saturating_sub(1)];
    let has = |suffix: &[u8]| parts().skip(1 + kept).any(|part| part == suffix);
    let role = if has(b"cold") || name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_") {
        Role::NoEntry
    } else if has(b"part") {
        Role::Remainder
    } else {
        Role::Entry
    };
    (name, role)
}

pub(crate) struct Name<'a> {
    pub typed: &'a str,
    pub is_pattern: bool,
    /// The last part of the path, as DWARF names the function. `None` where any function could match.
    pub last_part: Option<String>,
    with_parameters: bool,
}

impl<'a> Name<'a> {
    pub fn new(typed: &'a str) -> Name<'a> {
        let stem = typed.strip_suffix(" const").unwrap_or(typed);
        let with_parameters = stem.ends_with(')') && !stem.ends_with("operator()");
        let plain = String::from_utf8_lossy(&demangle(typed.as_bytes())).into_owned();
        let path = without_generics(&plain);
        let is_operator = path.contains("operator") && !path.ends_with(is_identifier_character);
        let is_pattern = !is_operator && glob::is_pattern(path.as_bytes());
        let last_part = path
            .rsplit("::")
            .next()
            .filter(|_| !is_pattern && !is_operator)
            .map(String::from);
        Name {
            typed,
            is_pattern,
            last_part,
            with_parameters,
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
        let matches = |text: &[u8]| match () {
            () if self.is_pattern => glob::matches(self.typed.as_bytes(), text),
            () => text.iter().filter(|byte| **byte != b' ').eq(self
                .typed
                .as_bytes()
                .iter()
                .filter(|byte| **byte != b' ')),
        };
        let matches_end = |text: &[u8]| text.find_iter("::").any(|at| matches(&text[at + 2..]));
        if matches(&plain) {
            return Some(Fit::Whole);
        }
        plain.find_byteset(b":<")?;
        let path = if self.with_parameters {
            plain.to_str_lossy().into_owned()
        } else {
            without_generics(&plain.to_str_lossy())
        };
        if matches(path.as_bytes()) {
            return Some(Fit::WithoutGenerics);
        }
        let short_paths = || without_modules(&plain.to_str_lossy());
        (matches_end(path.as_bytes()) || matches_end(&plain) || matches(short_paths().as_bytes()))
            .then_some(Fit::LastParts)
    }
}

/// `a::B<T>::f(int)` and `<a::B<T> as c::D>::f` both become `a::B::f`.
pub(crate) fn without_generics(name: &str) -> String {
    let (name, operator) = name.split_at(
        name.find("::operator")
            .or(name.starts_with("operator").then_some(0))
            .unwrap_or(name.len()),
    );
    let name = name
        .replace("(anonymous namespace)::", "")
        .replace("->", "")
        .replace("::<", "<");
    let kept_depth = usize::from(name.starts_with('<'));
    let (mut path, mut depth, mut in_head, mut in_trait) =
        (String::new(), 0_usize, kept_depth == 1, false);
    for (at, character) in name.char_indices() {
        match character {
            '<' | '(' | '[' if character != '[' || name[at..].starts_with("[abi:") => depth += 1,
            '>' | ')' | ']' if depth > 0 && (character != ']' || !path.contains('[')) => {
                depth -= 1;
                in_head &= depth > 0;
            }
            ' ' if in_head && depth == 1 && name[at..].starts_with(" as ") => in_trait = true,
            _ if depth == 0 || (in_head && depth == 1 && !in_trait) => path.push(character),
            _ => {}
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
    let function = function
        .strip_prefix("0x")
        .map_or(function.into(), |digits| format!("abs_{digits}"));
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
            assert_eq!(source_name(symbol.as_bytes()), (name.as_bytes(), role));
        }
    }

    #[test]
    fn cpp_and_rust_names() {
        let (spin, rust) = (
            "_ZN6engine5WheelIiE4spinEm",
            "_ZN50_$LT$app..Wheel$LT$T$GT$$u20$as$u20$app..Round$GT$4turn17h0123456789abcdefE",
        );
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
