//! OCaml names: `caml`, a path of modules, and the function with a number.

/// The number stays, as in perf: it is all that tells one anonymous `fun` from another.
pub(super) fn demangle(mangled: &str) -> Option<String> {
    let mut rest = mangled.strip_prefix("caml")?;
    // The runtime's own functions, such as `caml_alloc`, are C.
    if !rest.starts_with(|first: char| first.is_ascii_uppercase())
        || !rest.contains(['_', '.', '$'])
    {
        return None;
    }

    let mut plain = Vec::new();
    while let Some(next) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("__") {
            plain.push(b'.');
            rest = after;
        } else if let Some((byte, after)) = split_escape(rest) {
            plain.push(byte);
            rest = after;
        } else {
            let (character, after) = rest.split_at(next.len_utf8());
            plain.extend_from_slice(character.as_bytes());
            rest = after;
        }
    }
    String::from_utf8(plain).ok()
}

/// The characters of an operator are written as `$` and two hex digits.
fn split_escape(text: &str) -> Option<(u8, &str)> {
    let (digits, rest) = text.strip_prefix('$')?.split_at_checked(2)?;
    Some((u8::from_str_radix(digits, 16).ok()?, rest))
}
