//! Telling the punctuation of a probe from that of a C++ or Rust name.

use std::fmt;

use super::is_identifier_character;
use crate::error::{Result, fail};

#[rustfmt::skip]
const OPERATORS: [&str; 45] = [
    " delete[]", " delete", " new[]", " new", " bool", "<=>", "<<=", ">>=", "->*", "()", "[]", "->", "++", "--", "<<", ">>",
    "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|",
    "^", "~", "!", "=", "<", ">", ",", "\"\"",
];

/// Characters, each marked if it is part of a name whatever it looks like.
#[derive(Clone, Default)]
pub(super) struct Text(Vec<(char, bool)>);

impl Text {
    /// Reads up to the first space that is no part of a name, and returns the rest too.
    pub fn first_word(whole: &str) -> Result<(Text, &str)> {
        let (mut text, mut rest, mut depth) = (Text::default(), whole, 0_usize);
        while let Some(first) = rest.chars().next() {
            let before = &whole[..whole.len() - rest.len()];
            let mut len = first.len_utf8();
            let mut literal = Some(&rest[..len]);
            if let Some(joined) = joined_piece(before, rest) {
                (len, literal) = (joined.len(), Some(joined));
            } else if first == '\\' {
                len += rest[1..].chars().next().map_or(0, char::len_utf8);
                literal = Some(&rest[1..len]);
            } else if first == '"' {
                let Some((quoted, _)) = rest[1..].split_once('"') else {
                    return fail!("`{whole}` has an open quotation");
                };
                (len, literal) = (quoted.len() + 2, Some(quoted));
            } else if "<({".contains(first) {
                depth += 1;
            } else if ">)}".contains(first) {
                depth = depth.saturating_sub(1);
            } else if depth == 0 && first.is_whitespace() {
                break;
            } else if depth == 0 {
                literal = None;
            }
            text.0.extend(
                literal
                    .unwrap_or(&rest[..len])
                    .chars()
                    .map(|character| (character, literal.is_some())),
            );
            rest = &rest[len..];
        }
        if depth > 0 {
            fail!("`{whole}` has an open bracket")
        } else {
            Ok((text, rest))
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Splits before the first of `marks`, or at the end.
    pub fn until_any(&self, marks: &str) -> (Text, Text) {
        let at = self
            .0
            .iter()
            .position(|&(character, literal)| !literal && marks.contains(character));
        let (before, after) = self.0.split_at(at.unwrap_or(self.0.len()));
        (Text(before.to_vec()), Text(after.to_vec()))
    }

    /// What lies before the first of `marks`, that mark, and what lies after it.
    pub fn split_at_any(&self, marks: &str) -> Option<(Text, char, Text)> {
        let (before, rest) = self.until_any(marks);
        let ((mark, _), after) = rest.0.split_first()?;
        Some((before, *mark, Text(after.to_vec())))
    }
}

/// The start of `rest`, if it looks like punctuation but goes on with the name in `before`.
fn joined_piece(before: &str, rest: &str) -> Option<&'static str> {
    let is_whole = |piece: &&str| {
        let ends_in_word = piece.ends_with(is_identifier_character);
        rest.strip_prefix(piece)
            .is_some_and(|after| !(ends_in_word && after.starts_with(is_identifier_character)))
    };
    let is_operator = before
        .strip_suffix("operator")
        .is_some_and(|start| !start.ends_with(is_identifier_character));
    let pieces: &[&str] = match () {
        () if is_operator => &OPERATORS,
        () if before.ends_with(')') => &[" const", "::"],
        () => &["::", "->"],
    };
    pieces.iter().copied().find(is_whole)
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(|(character, _)| character)
                .collect::<String>(),
        )
    }
}
