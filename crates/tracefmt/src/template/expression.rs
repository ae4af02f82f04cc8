//! The arguments of a template, and their values for a record.

use std::io::Write;

use base::text::until_nul;

use super::{MAX_OUTPUT_BYTES, Record};
use crate::field::{Shape, print_hex};
use crate::integer::{IntType, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    Unequal,
    And,
    Xor,
    Or,
}

impl Operator {
    /// `None` for a division by zero.
    pub fn apply(self, operands: IntType, left: u64, right: u64) -> Option<u64> {
        let shift = right.min(64) as u32;
        let left = operands.convert(left);
        let right = operands.convert(right);
        let wide_left = operands.widen(left);
        let wide_right = operands.widen(right);
        Some(operands.convert(match self {
            Operator::Multiply => left.wrapping_mul(right),
            Operator::Divide => wide_left.checked_div(wide_right)? as u64,
            Operator::Remainder => wide_left.checked_rem(wide_right)? as u64,
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::ShiftLeft => left.unbounded_shl(shift),
            Operator::ShiftRight => (wide_left >> shift) as u64,
            Operator::Less => (wide_left < wide_right).into(),
            Operator::LessOrEqual => (wide_left <= wide_right).into(),
            Operator::Greater => (wide_left > wide_right).into(),
            Operator::GreaterOrEqual => (wide_left >= wide_right).into(),
            Operator::Equal => (left == right).into(),
            Operator::Unequal => (left != right).into(),
            Operator::And => left & right,
            Operator::Xor => left ^ right,
            Operator::Or => left | right,
        }))
    }
}

/// Values with their names.
pub(super) type Table = Vec<(u64, Vec<u8>)>;

#[derive(Debug)]
pub(super) enum Expression {
    Constant(u64),
    Literal(Vec<u8>),
    /// An index into the format's fields, as in the next two.
    Field(usize),
    Length(usize),
    Element {
        field: usize,
        element: IntType,
        index: Box<Expression>,
    },
    Cast(IntType, Box<Expression>),
    SwapBytes(IntType, Box<Expression>),
    Binary(Operator, IntType, Box<[Expression; 2]>),
    /// A condition and its two outcomes.
    Choice(Box<[Expression; 3]>),
    Flags {
        value: Box<Expression>,
        delimiter: Vec<u8>,
        table: Table,
    },
    Symbolic {
        value: Box<Expression>,
        table: Table,
    },
    Hex {
        data: Box<Expression>,
        len: Box<Expression>,
        separator: &'static str,
    },
    Array {
        data: Box<Expression>,
        count: Box<Expression>,
        element_size: Box<Expression>,
    },
    Bitmask(usize),
}

impl Expression {
    pub fn integer(&self, record: &Record) -> Option<u64> {
        match self {
            Expression::Constant(value) => Some(*value),
            Expression::Field(field) => record.fields[*field].integer(record.bytes, record.layout),
            Expression::Length(field) => Some(record.field_bytes(*field)?.len() as u64),
            Expression::Element {
                field,
                element,
                index,
            } => {
                let bytes = record.field_bytes(*field)?;
                let bytes = bytes
                    .chunks_exact(element.size)
                    .nth(index.integer(record)?.try_into().ok()?)?;
                Some(element.convert(record.layout.integer(bytes)?))
            }
            Expression::Cast(to, value) => Some(to.convert(value.integer(record)?)),
            Expression::SwapBytes(of, value) => {
                Some(value.integer(record)?.swap_bytes() >> (64 - 8 * of.size))
            }
            Expression::Binary(operator, operands, sides) => operator.apply(
                *operands,
                sides[0].integer(record)?,
                sides[1].integer(record)?,
            ),
            Expression::Choice(parts) => Self::chosen(parts, record)?.integer(record),
            _ => None,
        }
    }

    fn chosen<'a>(
        [condition, yes, no]: &'a [Expression; 3],
        record: &Record,
    ) -> Option<&'a Expression> {
        Some(if condition.integer(record)? != 0 {
            yes
        } else {
            no
        })
    }

    /// The value as a number of things to print.
    fn count(&self, record: &Record) -> Option<usize> {
        Some(self.integer(record)?.min(MAX_OUTPUT_BYTES as u64) as usize)
    }

    /// What the expression points to, for conversions that read memory.
    pub fn bytes<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        match self {
            Expression::Literal(text) => Some(text),
            Expression::Field(field) => record.field_bytes(*field),
            Expression::Choice(parts) => Self::chosen(parts, record)?.bytes(record),
            _ => None,
        }
    }

    /// The value under `%s`.
    pub fn print_text(&self, record: &Record, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Expression::Literal(text) => out.extend_from_slice(until_nul(text)),
            Expression::Field(field) if record.fields[*field].shape != Shape::Scalar => {
                let text = until_nul(self.bytes(record)?);
                out.extend_from_slice(text.strip_suffix(b"\n").unwrap_or(text));
            }
            Expression::Choice(parts) => Self::chosen(parts, record)?.print_text(record, out)?,
            Expression::Flags {
                value,
                delimiter,
                table,
            } => print_flags(value.integer(record)?, delimiter, table, out)?,
            Expression::Symbolic { value, table } => {
                let value = value.integer(record)?;
                _ = match table.iter().find(|(key, _)| *key == value) {
                    Some((_, name)) => out.write_all(name),
                    None => write!(out, "{value:#x}"),
                };
            }
            Expression::Hex {
                data,
                len,
                separator,
            } => {
                let data = data.bytes(record)?;
                print_hex(&data[..len.count(record)?.min(data.len())], separator, out);
            }
            Expression::Array {
                data,
                count,
                element_size,
            } => {
                let elements = data
                    .bytes(record)?
                    .chunks_exact(element_size.count(record)?.max(1));
                for (index, element) in elements.take(count.count(record)?).enumerate() {
                    if index > 0 {
                        out.push(b' ');
                    }
                    _ = write!(out, "{}", record.layout.integer(element)?);
                }
            }
            Expression::Bitmask(field) => {
                print_bitmask(record.field_bytes(*field)?, record.layout, out)?
            }
            _ => {
                let address = IntType::pointer(record.layout).convert(self.integer(record)?);
                _ = match record.strings.get(&address) {
                    Some(text) => out.write_all(text),
                    None => write!(out, "{address:x}"),
                };
            }
        }
        Some(())
    }
}

/// Bits without a name follow the named ones as a number.
fn print_flags(mut left: u64, delimiter: &[u8], table: &Table, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    let mut separator: &[u8] = b"";
    for (mask, name) in table {
        if left == 0 {
            break;
        }
        if *mask != 0 && left & mask == *mask {
            out.extend_from_slice(separator);
            out.extend_from_slice(name);
            separator = delimiter;
            left &= !mask;
        }
    }
    if left != 0 {
        out.extend_from_slice(separator);
        _ = write!(out, "{left:#x}");
    }
    if out.len() - start > MAX_OUTPUT_BYTES {
        return None;
    }
    Some(())
}

/// In groups of 32 bits, the highest first.
fn print_bitmask(words: &[u8], layout: Layout, out: &mut Vec<u8>) -> Option<()> {
    for (index, word) in words.chunks_exact(layout.long_size).rev().enumerate() {
        let word = layout.integer(word)?;
        if index > 0 {
            out.push(b',');
        }
        if layout.long_size == 8 {
            _ = write!(out, "{:08x},", word >> 32);
        }
        _ = write!(out, "{:08x}", word as u32);
    }
    Some(())
}
