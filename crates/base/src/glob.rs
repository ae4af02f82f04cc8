//! Shell-style patterns: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a character that means itself.

pub fn is_pattern(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[".contains(byte))
}

pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the last star has to be tried again, which keeps the time within length times length.
    let mut after_star = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            pattern = rest;
            after_star = Some((pattern, text));
        } else if pattern.is_empty() && text.is_empty() {
            return true;
        } else if let Some(rest) = text.first().and_then(|byte| match_one(pattern, *byte)) {
            (pattern, text) = (rest, &text[1..]);
        } else if let Some((retry, [_, rest @ ..])) = after_star {
            (pattern, text) = (retry, rest);
            after_star = Some((pattern, text));
        } else {
            return false;
        }
    }
}

/// The rest of `pattern`, if its first element accepts `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', class @ ..] if class.iter().skip(1).any(|member| *member == b']') => {
            let end = class.iter().skip(1).position(|member| *member == b']')?;
            let negated = matches!(class[0], b'!' | b'^');
            let members = &class[usize::from(negated)..=end];
            let in_range = members
                .windows(3)
                .any(|range| range[1] == b'-' && (range[0]..=range[2]).contains(&byte));
            let is_dash_of_range =
                |at: usize| members[at] == b'-' && at > 0 && at + 1 < members.len();
            let listed = (0..members.len()).any(|at| members[at] == byte && !is_dash_of_range(at));
            ((in_range || listed) != negated).then_some(&class[end + 2..])
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns() {
        let matches =
            |pattern: &str, text: &str| super::matches(pattern.as_bytes(), text.as_bytes());
        for (pattern, text) in [
            ("*", ""),
            ("a*b*c", "abbxbc"),
            ("?[a-c][!x]", "zby"),
            ("\\*[", "*["),
            ("[a-]", "-"),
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
