//! One `%` conversion of a format string, with its arguments.

use super::expression::Expression;
use super::parser::Parser;
use super::pointer::Pointer;
use super::{Record, Result};
use crate::error::TemplateError;
use crate::integer::{IntType, Layout};
use crate::names::KernelNames;

const MAX_WIDTH: u64 = 4096;

#[derive(Clone, Copy, Debug)]
struct Integer {
    of: IntType,
    radix: u64,
    upper_case: bool,
}

#[derive(Debug)]
enum Kind {
    Integer(Integer),
    Character,
    Text,
    Pointer(Pointer),
}

impl Kind {
    /// Reads the length modifier and the letter.
    fn parse(rest: &mut &[u8], layout: Layout) -> Result<Kind> {
        let size = match take_while(rest, |byte| b"hlLqjzZt".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => layout.long_size,
            _ => 8,
        };
        let letter = *rest
            .split_off_first()
            .ok_or(TemplateError::TrailingPercent)?;
        let radix = match letter {
            b'd' | b'i' | b'u' => 10,
            b'o' => 8,
            b'x' | b'X' => 16,
            b'c' => return Ok(Kind::Character),
            b's' => return Ok(Kind::Text),
            b'p' => {
                let suffix = take_while(rest, u8::is_ascii_alphanumeric);
                return Pointer::parse(suffix).map(Kind::Pointer);
            }
            _ => return Err(TemplateError::Conversion(letter)),
        };
        let signed = matches!(letter, b'd' | b'i');
        Ok(Kind::Integer(Integer {
            of: IntType { size, signed },
            radix,
            upper_case: letter == b'X',
        }))
    }
}

/// A conversion's width and precision for one record.
struct Widths {
    width: Option<usize>,
    precision: Option<usize>,
    left_aligned: bool,
}

#[derive(Debug)]
pub(super) struct Conversion {
    kind: Kind,
    flags: Vec<u8>,
    width: Option<Expression>,
    precision: Option<Expression>,
    value: Expression,
}

impl Conversion {
    /// Reads what follows a `%` from `rest`, and its arguments from `parser`.
    pub fn parse(rest: &mut &[u8], parser: &mut Parser, layout: Layout) -> Result<Conversion> {
        let flags = take_while(rest, |byte| b"-+ #0".contains(byte)).to_vec();
        let width = take_count(rest, parser)?;
        let precision = match take_while(rest, |byte| *byte == b'.') {
            [] => None,
            _ => take_count(rest, parser)?.or(Some(Expression::Constant(0))),
        };
        let kind = Kind::parse(rest, layout)?;
        let value = match kind {
            Kind::Pointer(Pointer::Plain) => parser.relative_argument()?,
            _ => parser.argument()?,
        };
        Ok(Conversion {
            kind,
            flags,
            width,
            precision,
            value,
        })
    }

    /// The field that is shown as it is, or by its symbolic names.
    pub fn field(&self) -> Option<usize> {
        let mut value = &self.value;
        loop {
            value = match value {
                Expression::Field(field) => return Some(*field),
                Expression::Cast(_, value)
                | Expression::Flags { value, .. }
                | Expression::Symbolic { value, .. } => value,
                _ => return None,
            }
        }
    }

    pub fn print(
        &self,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let widths = self.widths(record)?;
        let start = out.len();
        match &self.kind {
            Kind::Integer(integer) => {
                self.print_integer(*integer, self.value.integer(record)?, &widths, out);
            }
            Kind::Character => match self.value.integer(record)? as u8 {
                0 => {}
                character => out.push(character),
            },
            Kind::Text => {
                self.value.print_text(record, out)?;
                if let Some(precision) = widths.precision {
                    out.truncate(start + precision);
                }
            }
            // Its width counts bytes, not columns.
            Kind::Pointer(pointer @ Pointer::Buffer(_)) => {
                return pointer.print(&self.value, widths.width, record, names, out);
            }
            Kind::Pointer(pointer) => pointer.print(&self.value, None, record, names, out)?,
        }

        let padding = widths.width.unwrap_or(0).saturating_sub(out.len() - start);
        out.resize(out.len() + padding, b' ');
        if !widths.left_aligned {
            out[start..].rotate_right(padding);
        }
        Some(())
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// As in C, a negative width aligns to the left, and a negative precision is none.
    #[inline]
    fn widths(&self, record: &Record) -> Option<Widths> {
        let mut widths = Widths {
            width: None,
            precision: None,
            left_aligned: self.has_flag(b'-'),
        };
        if let Some(width) = &self.width {
            let width = width.integer(record)? as i32;
            widths.width = Some(bounded(width));
            widths.left_aligned |= width < 0;
        }
        if let Some(precision) = &self.precision
            && let precision @ 0.. = precision.integer(record)? as i32
        {
            widths.precision = Some(bounded(precision));
        }
        Some(widths)
    }

    fn print_integer(&self, integer: Integer, value: u64, widths: &Widths, out: &mut Vec<u8>) {
        let Integer { of, radix, .. } = integer;
        let value = of.convert(value);
        let negative = of.signed && (value as i64) < 0;
        let prefix: &[u8] = match radix {
            _ if negative => b"-",
            10 if of.signed && self.has_flag(b'+') => b"+",
            10 if of.signed && self.has_flag(b' ') => b" ",
            8 if value != 0 && self.has_flag(b'#') => b"0",
            16 if value != 0 && self.has_flag(b'#') => b"0x",
            _ => b"",
        };
        let least_digits = match (widths.precision, widths.width) {
            (Some(precision), _) => precision,
            (None, Some(width)) if self.has_flag(b'0') && !widths.left_aligned => {
                width.saturating_sub(prefix.len()).max(1)
            }
            (None, _) => 1,
        };

        let start = out.len();
        out.extend_from_slice(prefix);
        let magnitude = if negative {
            value.wrapping_neg()
        } else {
            value
        };
        print_digits(magnitude, radix, least_digits, out);
        if integer.upper_case {
            out[start..].make_ascii_uppercase();
        }
    }
}

fn bounded(count: i32) -> usize {
    u64::from(count.unsigned_abs()).min(MAX_WIDTH) as usize
}

fn print_digits(mut left: u64, radix: u64, least_digits: usize, out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let start = out.len();
    while left != 0 || out.len() - start < least_digits {
        // A shift is far quicker than a division by a variable.
        if radix == 16 {
            out.push(DIGITS[(left & 15) as usize]);
            left >>= 4;
        } else {
            out.push(DIGITS[(left % radix) as usize]);
            left /= radix;
        }
    }
    out[start..].reverse();
}

fn take_while<'a>(rest: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let len = rest.iter().take_while(|byte| belongs(byte)).count();
    let (taken, after) = rest.split_at(len);
    *rest = after;
    taken
}

/// A width or a precision: digits, or `*` for an argument.
fn take_count(rest: &mut &[u8], parser: &mut Parser) -> Result<Option<Expression>> {
    let stars = take_while(rest, |byte| *byte == b'*');
    if !stars.is_empty() {
        return parser.argument().map(Some);
    }
    let digits = take_while(rest, u8::is_ascii_digit);
    if digits.is_empty() {
        return Ok(None);
    }
    let mut value = 0;
    for digit in digits {
        value = (value * 10 + u64::from(digit - b'0')).min(MAX_WIDTH);
    }
    Ok(Some(Expression::Constant(value)))
}
