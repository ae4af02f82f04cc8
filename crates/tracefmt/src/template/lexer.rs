//! The tokens of C expressions.

use bstr::ByteSlice;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Number {
        value: u64,
        decimal: bool,
        unsigned: bool,
        longs: usize,
    },
    Text(Vec<u8>),
    Mark(&'a str),
}

const LONG_MARKS: [&[u8]; 9] = [
    b"->", b"<<", b">>", b"<=", b">=", b"==", b"!=", b"&&", b"||",
];

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub(super) fn tokens(mut rest: &[u8]) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        let Some(&first) = rest.first() else {
            return Ok(tokens);
        };
        if first == b'"' || first == b'\'' {
            let text = quoted(&mut rest).ok_or("a quotation has no end")?;
            tokens.push(match text[..] {
                [byte] if first == b'\'' => Token::Number {
                    value: byte.into(),
                    decimal: true,
                    unsigned: false,
                    longs: 0,
                },
                _ => Token::Text(text),
            });
            continue;
        }
        let len = match rest.iter().take_while(|byte| is_word_byte(**byte)).count() {
            0 => 1 + usize::from(LONG_MARKS.iter().any(|mark| rest.starts_with(mark))),
            len => len,
        };
        let text = rest[..len].to_str().map_err(|_| "it is not C")?;
        rest = &rest[len..];
        tokens.push(match first {
            b'0'..=b'9' => number(text).ok_or_else(|| format!("`{text}` is not a number"))?,
            _ if is_word_byte(first) => Token::Word(text),
            _ => Token::Mark(text),
        });
    }
}

fn number(text: &str) -> Option<Token<'static>> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let (digits, radix) = match (digits.strip_prefix("0x"), digits.strip_prefix("0b")) {
        (Some(digits), _) => (digits, 16),
        (_, Some(digits)) => (digits, 2),
        _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    Some(Token::Number {
        value,
        decimal: radix == 10,
        unsigned: suffix.contains('u'),
        longs: suffix.matches('l').count(),
    })
}

fn quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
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
