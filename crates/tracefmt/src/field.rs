//! One field of a tracepoint's record: where it lies, and how it prints without a template.

use std::io::Write;

use base::text::until_nul;
use bstr::{BString, ByteSlice};

use crate::integer::{IntType, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    /// With a length of 0, it runs to the end of the record.
    Array,
    /// `__data_loc`: a word with the data's length and its offset in the record.
    Located,
    /// `__rel_loc`: the same, with the offset counted from the end of that word.
    RelativelyLocated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: BString,
    /// The C type of the value, or of an array's elements.
    pub type_name: BString,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    pub shape: Shape,
    /// The number between an array's brackets.
    declared_len: Option<usize>,
}

impl Field {
    /// From a line such as `field:char comm[16]; offset:8; size:16; signed:1;`.
    pub(crate) fn parse(line: &[u8]) -> Option<Field> {
        let mut parts = line.split_str(";").map(|part| part.trim_ascii());
        let (_, declaration) = parts.next()?.strip_prefix(b"field")?.split_once_str(":")?;
        let offset = number_after(b"offset:", parts.next()?)?;
        let size = number_after(b"size:", parts.next()?)?;
        let signed = parts.next().and_then(|it| number_after(b"signed:", it)) == Some(1);

        let mut declaration = declaration.trim_ascii();
        let mut declared_len = None;
        let shape = if let Some(rest) = declaration.strip_prefix(b"__data_loc ") {
            declaration = rest;
            Shape::Located
        } else if let Some(rest) = declaration.strip_prefix(b"__rel_loc ") {
            declaration = rest;
            Shape::RelativelyLocated
        } else if let Some(open) = declaration.strip_suffix(b"]")
            && let Some((rest, len)) = open.split_once_str("[")
        {
            declaration = rest;
            declared_len = len.to_str_lossy().parse().ok();
            Shape::Array
        } else if size == 0 {
            Shape::Array
        } else {
            Shape::Scalar
        };

        let mut bytes = declaration.iter();
        let type_end = bytes.rposition(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')?;
        let (type_name, name) = declaration.split_at(type_end + 1);
        if name.is_empty() {
            return None;
        }
        let type_name = type_name.trim_ascii();
        Some(Field {
            name: name.into(),
            type_name: type_name.strip_suffix(b"[]").unwrap_or(type_name).into(),
            offset,
            size,
            signed,
            shape,
            declared_len,
        })
    }

    /// Whether every event has it.
    pub fn is_common(&self) -> bool {
        self.name.starts_with(b"common_")
    }

    /// The field's data; `None` where the record is too short for it.
    #[inline]
    pub fn bytes<'a>(&self, record: &'a [u8], layout: Layout) -> Option<&'a [u8]> {
        let origin = match self.shape {
            Shape::Array if self.size == 0 => return record.get(self.offset..),
            Shape::Scalar | Shape::Array => {
                return record.get(self.offset..self.offset + self.size);
            }
            Shape::Located => 0,
            Shape::RelativelyLocated => self.offset + self.size,
        };
        let location = layout.endian.u32_at(record, self.offset)? as usize;
        record
            .get(origin + (location & 0xffff)..)?
            .get(..location >> 16)
    }

    /// The value of an integer or pointer, with its sign extended where it has one.
    #[inline]
    pub fn integer(&self, record: &[u8], layout: Layout) -> Option<u64> {
        if self.shape != Shape::Scalar {
            return None;
        }
        let value = layout.integer(self.bytes(record, layout)?)?;
        Some(self.int_type().convert(value))
    }

    /// For a scalar.
    #[inline]
    pub(crate) fn int_type(&self) -> IntType {
        IntType {
            size: self.size,
            signed: self.signed,
        }
    }

    /// For an array.
    pub(crate) fn element_type(&self, layout: Layout) -> IntType {
        let size = match self.declared_len {
            Some(len @ 1..) if self.size >= len => self.size / len,
            _ => IntType::named(&self.type_name, layout).map_or(1, |element| element.size),
        };
        IntType {
            size,
            signed: self.signed,
        }
    }

    fn may_be_address(&self) -> bool {
        self.type_name.contains(&b'*') || (!self.signed && self.type_name.contains_str("long"))
    }

    /// The value as `field=value` shows it.
    pub(crate) fn print_plain(&self, record: &[u8], layout: Layout, out: &mut Vec<u8>) {
        let Some(bytes) = self.bytes(record, layout) else {
            out.extend(b"[missing]");
            return;
        };
        match self.integer(record, layout) {
            Some(value) if self.may_be_address() => {
                _ = write!(out, "{:#x}", IntType::unsigned(self.size).convert(value));
            }
            Some(value) if self.signed => _ = write!(out, "{}", value as i64),
            Some(value) => _ = write!(out, "{value}"),
            None => self.print_array(bytes, out),
        }
    }

    fn print_array(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let text = until_nul(bytes);
        if self.type_name.contains_str("char") && text.iter().all(|it| matches!(it, b' '..=b'~')) {
            out.extend_from_slice(text);
            return;
        }
        out.extend(b"ARRAY[");
        print_hex(bytes, ", ", out);
        out.push(b']');
    }
}

fn number_after(key: &[u8], part: &[u8]) -> Option<usize> {
    let digits = part.strip_prefix(key)?.trim_ascii().to_str().ok()?;
    digits.parse::<u16>().ok().map(usize::from)
}

pub(crate) fn print_hex(bytes: &[u8], separator: &str, out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator.as_bytes());
        }
        _ = write!(out, "{byte:02x}");
    }
}
