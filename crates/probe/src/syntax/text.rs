//! Telling the punctuation of a probe from that of a C++ or Rust name.

use std::fmt::{self, Write};

use super::{Result, is_identifier_character};
use crate::error::SyntaxError;

/// What may follow `operator`, each before those that it starts with.
#[rustfmt::skip]
const OPERATORS: [&str; 45] = [
    " delete[]", " delete", " new[]", " new", " bool", "<=>", "<<=", ">>=", "->*", "()", "[]",
    "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=",
    "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "=", "<", ">", ",", "\"\"",
];

#[derive(Clone, Copy)]
struct Character {
    value: char,
    /// It is a part of a name, whatever it looks like.
    is_literal: bool,
}

/// A word without its quotes and escapes, which still knows what they protected.
#[derive(Clone, Default)]
pub(super) struct Text(Vec<Character>);

impl Text {
    /// Reads up to the first space that is no part of a name, and returns the rest too.
    pub fn first_word(whole: &str) -> Result<(Text, &str)> {
        let mut text = Text::default();
        let mut rest = whole;
        let mut depth = 0_usize;
        while let Some(first) = rest.chars().next() {
            let before = &whole[..whole.len() - rest.len()];
            if let Some(piece) = continuation_of_name(before, rest) {
                text.push_literal(piece);
                rest = &rest[piece.len()..];
                continue;
            }
            if depth == 0 && first.is_whitespace() {
                break;
            }

            rest = &rest[first.len_utf8()..];
            match first {
                '\\' => {
                    let len = rest.chars().next().map_or(0, char::len_utf8);
                    text.push_literal(&rest[..len]);
                    rest = &rest[len..];
                }
                '"' => {
                    let Some((quoted, after)) = rest.split_once('"') else {
                        return Err(SyntaxError::OpenQuotation(whole.into()));
                    };
                    text.push_literal(quoted);
                    rest = after;
                }
                '<' | '(' | '{' => {
                    depth += 1;
                    text.push(first, true);
                }
                '>' | ')' | '}' => {
                    depth = depth.saturating_sub(1);
                    text.push(first, true);
                }
                _ => text.push(first, depth > 0),
            }
        }
        if depth > 0 {
            return Err(SyntaxError::OpenBracket(whole.into()));
        }
        Ok((text, rest))
    }

    fn push(&mut self, value: char, is_literal: bool) {
        self.0.push(Character { value, is_literal });
    }

    fn push_literal(&mut self, piece: &str) {
        for value in piece.chars() {
            self.push(value, true);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find_any(&self, marks: &str) -> Option<usize> {
        let mut characters = self.0.iter();
        characters.position(|it| !it.is_literal && marks.contains(it.value))
    }

    pub fn has_any(&self, marks: &str) -> bool {
        self.find_any(marks).is_some()
    }

    /// Splits before the first of `marks`, or at the end.
    pub fn until_any(&self, marks: &str) -> (Text, Text) {
        let at = self.find_any(marks).unwrap_or(self.0.len());
        let (before, after) = self.0.split_at(at);
        (Text(before.to_vec()), Text(after.to_vec()))
    }

    /// What lies before the first of `marks`, that mark, and what lies after it.
    pub fn split_at_any(&self, marks: &str) -> Option<(Text, char, Text)> {
        let (before, rest) = self.until_any(marks);
        let (mark, after) = rest.0.split_first()?;
        Some((before, mark.value, Text(after.to_vec())))
    }
}

/// The start of `rest`, if it looks like punctuation but goes on with the name in `before`.
fn continuation_of_name(before: &str, rest: &str) -> Option<&'static str> {
    let is_operator = before
        .strip_suffix("operator")
        .is_some_and(|start| !start.ends_with(is_identifier_character));
    let pieces: &[&str] = if is_operator {
        &OPERATORS
    } else if before.ends_with(')') {
        &[" const", "::"]
    } else {
        &["::", "->"]
    };
    pieces
        .iter()
        .copied()
        .find(|piece| starts_with_token(rest, piece))
}

/// `newer` does not start with the token `new`.
fn starts_with_token(text: &str, token: &str) -> bool {
    let Some(after) = text.strip_prefix(token) else {
        return false;
    };
    !(token.ends_with(is_identifier_character) && after.starts_with(is_identifier_character))
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in &self.0 {
            f.write_char(character.value)?;
        }
        Ok(())
    }
}
