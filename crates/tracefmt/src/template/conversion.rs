//! One `%` conversion of a format string, with its arguments.

use super::expression::Expression;
use super::parser::Parser;
use super::pointer::Pointer;
use super::{IntType, Record};
use crate::{KernelNames, Layout};

const MAX_WIDTH: u64 = 4096;

#[derive(Debug)]
enum Kind {
    Integer {
        of: IntType,
        radix: u64,
        upper_case: bool,
    },
    Character,
    Text,
    Pointer(Pointer),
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
    pub fn parse(
        rest: &mut &[u8],
        parser: &mut Parser,
        layout: Layout,
    ) -> Result<Conversion, String> {
        let flags = take_while(rest, |byte| b"-+ #0".contains(byte)).to_vec();
        let width = count(rest, parser)?;
        let precision = match take_while(rest, |byte| *byte == b'.') {
            [] => None,
            _ => count(rest, parser)?.or(Some(Expression::Constant(0))),
        };
        let size = match take_while(rest, |byte| b"hlLqjzZt".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => layout.long_size,
            _ => 8,
        };
        let letter = *rest.split_off_first().ok_or("it ends in `%`")?;
        let integer = |signed, radix| Kind::Integer {
            of: IntType { size, signed },
            radix,
            upper_case: letter == b'X',
        };
        let kind = match letter {
            b'd' | b'i' => integer(true, 10),
            b'u' => integer(false, 10),
            b'o' => integer(false, 8),
            b'x' | b'X' => integer(false, 16),
            b'c' => Kind::Character,
            b's' => Kind::Text,
            b'p' => Kind::Pointer(Pointer::parse(take_while(rest, u8::is_ascii_alphanumeric))?),
            _ => return Err(format!("`%{}` is not a conversion", letter.escape_ascii())),
        };
        // kmem's `page=%p` is `vmemmap_base + pfn`, and only the running kernel knows that base.
        let value = parser.argument(matches!(kind, Kind::Pointer(Pointer::Plain)))?;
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
        let count = |count: &Option<Expression>| match count {
            Some(count) => count.integer(record).map(|count| Some(count as i32)),
            None => Some(None),
        };
        let bounded = |count: i32| u64::from(count.unsigned_abs()).min(MAX_WIDTH) as usize;
        let (signed_width, precision) = (count(&self.width)?, count(&self.precision)?);
        let precision = precision.filter(|precision| *precision >= 0).map(bounded);
        let left_aligned =
            self.flags.contains(&b'-') || signed_width.is_some_and(|width| width < 0);
        let width = signed_width.map(bounded);
        let start = out.len();
        match &self.kind {
            Kind::Integer {
                of,
                radix,
                upper_case,
            } => {
                let zero_fill = width
                    .filter(|_| self.flags.contains(&b'0') && !left_aligned && precision.is_none());
                self.print_integer(
                    of.convert(self.value.integer(record)?),
                    of.signed,
                    *radix,
                    precision,
                    zero_fill,
                    out,
                );
                if *upper_case {
                    out[start..].make_ascii_uppercase();
                }
            }
            Kind::Character => {
                out.extend(Some(self.value.integer(record)? as u8).filter(|byte| *byte != 0))
            }
            Kind::Text => {
                self.value.print_text(record, out)?;
                out.truncate(precision.map_or(usize::MAX, |precision| start + precision));
            }
            Kind::Pointer(pointer @ Pointer::Buffer(_)) => {
                return pointer.print(&self.value, width, record, names, out);
            }
            Kind::Pointer(pointer) => pointer.print(&self.value, None, record, names, out)?,
        }
        let padding = width.unwrap_or(0).saturating_sub(out.len() - start);
        out.resize(out.len() + padding, b' ');
        if !left_aligned {
            out[start..].rotate_right(padding);
        }
        Some(())
    }

    fn print_integer(
        &self,
        value: u64,
        signed: bool,
        radix: u64,
        precision: Option<usize>,
        zero_fill: Option<usize>,
        out: &mut Vec<u8>,
    ) {
        let negative = signed && (value as i64) < 0;
        let prefix: &[u8] = match radix {
            _ if negative => b"-",
            10 if signed && self.flags.contains(&b'+') => b"+",
            10 if signed && self.flags.contains(&b' ') => b" ",
            8 if value != 0 && self.flags.contains(&b'#') => b"0",
            16 if value != 0 && self.flags.contains(&b'#') => b"0x",
            _ => b"",
        };
        out.extend_from_slice(prefix);
        let least_digits = zero_fill
            .map(|width| width.saturating_sub(prefix.len()).max(1))
            .or(precision)
            .unwrap_or(1);
        let start = out.len();
        let mut left = if negative {
            value.wrapping_neg()
        } else {
            value
        };
        while left != 0 || out.len() - start < least_digits {
            let (rest, digit) = if radix == 16 {
                (left >> 4, left & 15)
            } else {
                (left / radix, left % radix)
            };
            out.push(b"0123456789abcdef"[digit as usize]);
            left = rest;
        }
        out[start..].reverse();
    }
}

fn take_while<'a>(rest: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| belongs(byte)).count());
    taken
}

/// A width or a precision: digits, or `*` for an argument.
fn count(rest: &mut &[u8], parser: &mut Parser) -> Result<Option<Expression>, String> {
    if !take_while(rest, |byte| *byte == b'*').is_empty() {
        return parser.argument(false).map(Some);
    }
    let digits = take_while(rest, u8::is_ascii_digit);
    let value = digits.iter().fold(0, |value, digit| {
        (value * 10 + u64::from(digit - b'0')).min(MAX_WIDTH)
    });
    Ok((!digits.is_empty()).then_some(Expression::Constant(value)))
}
