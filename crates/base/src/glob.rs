//! Shell-style patterns: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a character that means itself.

pub fn is_pattern(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[".contains(byte))
}

/// The pattern after the last star, and the text from where that star stops for now.
#[derive(Clone, Copy)]
struct Retry<'a> {
    pattern: &'a [u8],
    text: &'a [u8],
}

pub fn matches<'a>(mut pattern: &'a [u8], mut text: &'a [u8]) -> bool {
    // Only the last star has to be tried again, which keeps the time within length times length.
    let mut retry = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            pattern = rest;
            retry = Some(Retry { pattern, text });
        } else if pattern.is_empty() && text.is_empty() {
            return true;
        } else if let Some(rest) = text.first().and_then(|byte| match_one(pattern, *byte)) {
            pattern = rest;
            text = &text[1..];
        } else if let Some(last) = retry
            && !last.text.is_empty()
        {
            // The star takes one more byte.
            pattern = last.pattern;
            text = &last.text[1..];
            retry = Some(Retry { pattern, text });
        } else {
            return false;
        }
    }
}

/// The rest of `pattern`, if its first element accepts `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    // The first member of a class may be `]`. A `[` that is never closed means itself.
    if let [b'[', _, after_first @ ..] = pattern
        && let Some(distance) = after_first.iter().position(|member| *member == b']')
    {
        let end = 2 + distance;
        if !class_accepts(&pattern[1..end], byte) {
            return None;
        }
        return Some(&pattern[end + 1..]);
    }
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'\\', literal, rest @ ..] if *literal == byte => Some(rest),
        [b'\\', _, ..] => None,
        [literal, rest @ ..] if *literal == byte => Some(rest),
        _ => None,
    }
}

/// `class` is what stands between the brackets.
fn class_accepts(class: &[u8], byte: u8) -> bool {
    match class {
        [b'!' | b'^', members @ ..] => !is_member(members, byte),
        members => is_member(members, byte),
    }
}

fn is_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        let range;
        match members {
            [] => return false,
            [first, b'-', last, rest @ ..] => {
                range = *first..=*last;
                members = rest;
            }
            [only, rest @ ..] => {
                range = *only..=*only;
                members = rest;
            }
        }
        if range.contains(&byte) {
            return true;
        }
    }
}

#[cfg(test)]
mod tests {
    fn matches(pattern: &str, text: &str) -> bool {
        super::matches(pattern.as_bytes(), text.as_bytes())
    }

    #[test]
    fn patterns() {
        for (pattern, text) in [
            ("*", ""),
            ("a*b*c", "abbxbc"),
            ("?[a-c][!x]", "zby"),
            ("\\*[", "*["),
            ("[a-]", "-"),
            ("[]a]", "]"),
        ] {
            assert!(matches(pattern, text), "{pattern}");
        }
        for (pattern, text) in [
            ("", "a"),
            ("a*b", "abc"),
            ("[a-c]", "-"),
            ("[!a]", "a"),
            ("?", ""),
            ("\\*", "a"),
        ] {
            assert!(!matches(pattern, text), "{pattern}");
        }
    }
}
