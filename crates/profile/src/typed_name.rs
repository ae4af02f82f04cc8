//! Whether a name, as a user types it, means a function.

use bstr::ByteSlice;
use objfile::demangle::{demangle, demangle_with_parameters};
use objfile::folded;

/// `name` is what `raw` is shown as. Typed parameters pick one C++ overload.
/// Folded code answers to its whole name, and to that of each function in it.
pub fn answers_to(raw: &[u8], name: &str, typed: &str) -> bool {
    let names = folded::split(name.as_bytes()).filter_map(|name| name.to_str().ok());
    name == typed
        || folded::split(raw)
            .zip(names)
            .any(|(raw, name)| one_answers_to(raw, name, typed))
}

fn one_answers_to(raw: &[u8], name: &str, typed: &str) -> bool {
    let unversioned = raw.split_once_str("@@").map_or(raw, |(head, _)| head);
    if raw == typed.as_bytes() || unversioned == typed.as_bytes() {
        return true;
    }
    if let Some((typed_name, typed_parameters)) = split_parameters(typed)
        && is_called(name, typed_name)
        && let Some(parameters) = demangle_with_parameters(raw).strip_prefix(&*demangle(raw))
        && !parameters.is_empty()
    {
        let own = squeezed(parameters);
        let typed = squeezed(typed_parameters.as_bytes());
        return own == typed || own.strip_suffix(b"const") == Some(&typed);
    }
    is_called(name, typed)
}

/// One spelling for a list of parameters.
fn squeezed(parameters: &[u8]) -> Vec<u8> {
    parameters.replace(" ", "").replace("(void)", "()")
}

/// Whether `typed` is this function's full name, or its plain one: without parameters, template
/// arguments or leading parts of its path.
pub fn is_called(name: &str, typed: &str) -> bool {
    if path_ends_with(name, typed) || path_ends_with(&plain_name(name), typed) {
        return true;
    }
    // Typed parameters do no harm where the name has none.
    match typed.split_once('(') {
        Some((head, _)) if typed.ends_with(')') && !name.contains('(') => {
            path_ends_with(name, head)
        }
        _ => false,
    }
}

fn path_ends_with(name: &str, tail: &str) -> bool {
    name.strip_suffix(tail)
        .is_some_and(|path| path.is_empty() || path.ends_with("::") || path.ends_with(' '))
}

/// `<a::B<T> as c::D>::f<U>(int)` is `a::B::f`.
pub fn plain_name(name: &str) -> String {
    let (name, operator) = name
        .find("operator")
        .map_or((name, ""), |at| name.split_at(at));
    let mut plain = String::new();
    let mut depth = 0usize;
    let mut previous = ' ';
    let qualified = name.starts_with('<');
    let mut rest = &name[usize::from(qualified)..];
    while let Some(character) = rest.chars().next() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' if previous != '-' => depth = depth.saturating_sub(1),
            ' ' if qualified && depth == 0 && rest.starts_with(" as ") => depth = 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
        previous = character;
        rest = &rest[character.len_utf8()..];
    }
    let plain = (plain + operator).replace("::::", "::");
    plain
        .trim_end_matches(" const")
        .trim_end_matches("::")
        .to_owned()
}

/// `a::f(int) const` is `a::f` and `(int) const`.
pub fn split_parameters(name: &str) -> Option<(&str, &str)> {
    let list = name
        .trim_end_matches("const")
        .trim_end()
        .strip_suffix(')')?;
    let mut depth = 1;
    for (offset, byte) in list.bytes().enumerate().rev() {
        match byte {
            b')' => depth += 1,
            b'(' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            let (head, parameters) = name.split_at(offset);
            if head.ends_with("operator") {
                return None;
            }
            return Some((head, parameters));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_answer_to_their_plain_names() {
        for (name, typed) in [
            ("ns::Vec<int>::push<T>", "ns::Vec::push"),
            ("ns::Vec<int>::push", "push"),
            ("ns::work", "ns::work(int, char)"),
            ("ns::work(int) const", "work"),
            ("<app::Tree<T> as core::ops::Drop>::drop", "Tree::drop"),
            ("core::ptr::drop_in_place::<fn() -> u8>", "drop_in_place"),
            ("ns::Vec<int>::operator<<", "Vec::operator<<"),
        ] {
            assert!(
                is_called(name, typed),
                "{name} as {typed}: {}",
                plain_name(name)
            );
        }
        assert!(!is_called("ns::rework", "work"));
        assert!(!is_called("ns::Vec<a::work>::push", "work"));
    }

    #[test]
    fn parameters_pick_one_overload() {
        let overloads = ["_ZN2ns3hotEi", "_ZN2ns3hotEdPKc", "_ZNK2ns3hotEv"];
        let picked = |typed| overloads.map(|raw| answers_to(raw.as_bytes(), "ns::hot", typed));
        assert_eq!(picked("hot"), [true, true, true]);
        assert_eq!(picked("hot(int)"), [true, false, false]);
        assert_eq!(picked("ns::hot(double,char const *)"), [false, true, false]);
        assert_eq!(picked("hot(void)"), [false, false, true]);
        assert_eq!(picked("hot() const"), [false, false, true]);
        assert_eq!(picked("hot(long)"), [false, false, false]);
        assert_eq!(picked("_ZN2ns3hotEi"), [true, false, false]);
        assert!(
            answers_to(b"hot", "hot", "hot(int)"),
            "a C function does not say what it takes"
        );
    }
}
