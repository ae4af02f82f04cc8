//! The tokens of C expressions.

use bstr::ByteSlice;

use super::Result;
use crate::error::TemplateError;
use crate::integer::Literal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Number(Literal),
    Text(Vec<u8>),
    Mark(&'a str),
}

const LONG_MARKS: [&[u8]; 9] = [
    b"->", b"<<", b">>", b"<=", b">=", b"==", b"!=", b"&&", b"||",
];

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub(super) fn tokens(template: &[u8]) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = template.trim_ascii_start();
    while !rest.is_empty() {
        tokens.push(take_token(&mut rest)?);
        rest = rest.trim_ascii_start();
    }
    Ok(tokens)
}

fn take_token<'a>(rest: &mut &'a [u8]) -> Result<Token<'a>> {
    let first = rest[0];
    if first == b'"' || first == b'\'' {
        let text = take_quoted(rest).ok_or(TemplateError::OpenQuotation)?;
        return Ok(match text[..] {
            [character] if first == b'\'' => Token::Number(Literal {
                value: character.into(),
                is_decimal: true,
                is_unsigned: false,
                longs: 0,
            }),
            _ => Token::Text(text),
        });
    }

    let len = if is_word_byte(first) {
        rest.iter().take_while(|byte| is_word_byte(**byte)).count()
    } else if LONG_MARKS.iter().any(|mark| rest.starts_with(mark)) {
        2
    } else {
        1
    };
    let (text, after) = rest.split_at(len);
    *rest = after;
    let text = text.to_str().map_err(|_| TemplateError::NotC)?;
    if first.is_ascii_digit() {
        let literal = parse_number(text).ok_or_else(|| TemplateError::Number(text.into()))?;
        Ok(Token::Number(literal))
    } else if is_word_byte(first) {
        Ok(Token::Word(text))
    } else {
        Ok(Token::Mark(text))
    }
}

fn parse_number(text: &str) -> Option<Literal> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(['u', 'l']);
    let suffix = &text[number.len()..];
    let (digits, radix) = match number.as_bytes() {
        [b'0', b'x', ..] => (&number[2..], 16),
        [b'0', b'b', ..] => (&number[2..], 2),
        [b'0', ..] => (number, 8),
        _ => (number, 10),
    };
    Some(Literal {
        value: u64::from_str_radix(digits, radix).ok()?,
        is_decimal: radix == 10,
        is_unsigned: suffix.contains('u'),
        longs: suffix.matches('l').count(),
    })
}

fn take_quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let quote = *rest.split_off_first()?;
    let mut text = Vec::new();
    loop {
        text.push(match *rest.split_off_first()? {
            byte if byte == quote => return Some(text),
            b'\\' => match *rest.split_off_first()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'0' => 0,
                other => other,
            },
            byte => byte,
        });
    }
}
