//! Turning other people's bytes into text that is safe to show.

use std::borrow::Cow;
use std::fmt::Write;

/// `bytes` as one line of valid UTF-8. Anything that could steer a terminal or forge a row is
/// escaped.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        let is_plain_ascii = bytes.iter().all(|byte| matches!(byte, b' '..=b'~'));
        if is_plain_ascii || !text.contains(steers_output) {
            return Cow::Borrowed(text);
        }
    }

    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u32::from(character) {
                _ if !steers_output(character) => text.push(character),
                code @ ..0x80 => _ = write!(text, "\\x{code:02x}"),
                code => _ = write!(text, "\\u{{{code:x}}}"),
            }
        }
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    Cow::Owned(text)
}

/// Control characters, line separators, and the marks that reorder text.
fn steers_output(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => &bytes[..end],
        None => bytes,
    }
}

/// Up to `most` candidates that `typed` could be a misspelling of, the nearest first.
pub fn near_matches<S: AsRef<str>>(
    typed: &str,
    candidates: impl IntoIterator<Item = S>,
    most: usize,
) -> Vec<String> {
    let typed = typed.to_lowercase();
    let allowed = (typed.len() / 3).clamp(1, 4);

    let mut near = Vec::new();
    for candidate in candidates {
        let candidate = candidate.as_ref();
        if candidate.len().abs_diff(typed.len()) > allowed {
            continue;
        }
        let distance = strsim::osa_distance(&typed, &candidate.to_lowercase());
        if distance <= allowed {
            near.push((distance, candidate.to_owned()));
        }
    }

    near.sort();
    near.dedup();
    near.into_iter()
        .take(most)
        .map(|(_, candidate)| candidate)
        .collect()
}

/// "1 sample", "2 samples".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The last part of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dangerous_characters_are_escaped() {
        assert_eq!(printable("größe<T>".as_bytes()), "größe<T>");
        assert_eq!(printable(b"a\n\x1b[2J\xff"), "a\\x0a\\x1b[2J\\xff");
        assert_eq!(printable("\u{9b}\u{202e}".as_bytes()), "\\u{9b}\\u{202e}");
    }

    #[test]
    fn near_matches_are_ranked() {
        assert_eq!(
            near_matches("cylces", ["cycles", "cs", "faults"], 3),
            ["cycles"]
        );
        assert!(near_matches("zzz", ["cycles", "cs"], 3).is_empty());
    }
}
