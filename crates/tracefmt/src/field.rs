//! One field of a tracepoint's record: where it lies, and how it prints without a template.

use std::io::Write;

use base::text::until_nul;
use bstr::{BString, ByteSlice};

use crate::Layout;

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
        let declaration = parts
            .next()?
            .strip_prefix(b"field")?
            .split_once_str(":")?
            .1
            .trim_ascii();
        let mut number = |key: &[u8]| {
            parts
                .next()?
                .strip_prefix(key)?
                .trim_ascii()
                .to_str()
                .ok()?
                .parse::<u16>()
                .ok()
        };
        let (offset, size) = (number(b"offset:")?.into(), number(b"size:")?.into());
        let signed = number(b"signed:") == Some(1);

        let (mut shape, mut declared_len, mut rest) = (Shape::Scalar, None, declaration);
        if let Some(located) = declaration.strip_prefix(b"__data_loc ") {
            (shape, rest) = (Shape::Located, located);
        } else if let Some(located) = declaration.strip_prefix(b"__rel_loc ") {
            (shape, rest) = (Shape::RelativelyLocated, located);
        } else if let Some((before, len)) = declaration
            .strip_suffix(b"]")
            .and_then(|open| open.split_once_str("["))
        {
            (shape, rest, declared_len) = (
                Shape::Array,
                before,
                len.to_str().ok().and_then(|len| len.parse().ok()),
            );
        } else if size == 0 {
            shape = Shape::Array;
        }
        let name_start = rest
            .iter()
            .rposition(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')?
            + 1;
        let (type_name, name) = rest.split_at(name_start);
        let type_name = type_name.trim_ascii();
        let type_name = type_name.strip_suffix(b"[]").unwrap_or(type_name).into();
        (!name.is_empty()).then(|| Field {
            name: name.into(),
            type_name,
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
        let bytes = self
            .bytes(record, layout)
            .filter(|_| self.shape == Shape::Scalar)?;
        Some(extend(layout.integer(bytes)?, self.size, self.signed))
    }

    pub(crate) fn element_size(&self, layout: Layout) -> usize {
        match self.declared_len {
            Some(len @ 1..) if self.size >= len => self.size / len,
            _ => crate::template::IntType::named(&self.type_name, layout)
                .map_or(1, |element| element.size),
        }
    }

    /// The value as `field=value` shows it.
    pub(crate) fn print_plain(&self, record: &[u8], layout: Layout, out: &mut Vec<u8>) {
        let Some(bytes) = self.bytes(record, layout) else {
            return out.extend(b"[missing]");
        };
        let is_address = || {
            self.type_name.contains(&b'*') || (!self.signed && self.type_name.contains_str("long"))
        };
        let text = until_nul(bytes);
        let is_text = || {
            self.type_name.contains_str("char")
                && text.iter().all(|byte| matches!(byte, b' '..=b'~'))
        };
        _ = match self.integer(record, layout) {
            Some(value) if is_address() => write!(out, "{:#x}", extend(value, self.size, false)),
            Some(value) if self.signed => write!(out, "{}", value as i64),
            Some(value) => write!(out, "{value}"),
            None if is_text() => out.write_all(text),
            None => {
                let bytes: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                write!(out, "ARRAY[{}]", bytes.join(", "))
            }
        };
    }
}

/// The low `size` bytes of `value`, widened as C would.
#[inline]
pub(crate) fn extend(value: u64, size: usize, signed: bool) -> u64 {
    let unused = 64 - 8 * size.clamp(1, 8) as u32;
    if signed {
        ((value << unused) as i64 >> unused) as u64
    } else {
        value << unused >> unused
    }
}
