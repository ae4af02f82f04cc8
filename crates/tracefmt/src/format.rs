//! An event's `format` file.

use bstr::{BString, ByteSlice};

use crate::error::{Error, FormatFault};
use crate::field::Field;

/// Real events have fewer than a hundred.
const MAX_FIELDS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    pub name: BString,
    /// The `config` of the event's attribute.
    pub id: u64,
    /// The common fields first.
    pub fields: Vec<Field>,
    /// What follows `print fmt:`: a C format string and its arguments.
    pub template: BString,
}

impl Format {
    pub fn parse(text: &[u8]) -> Result<Format, Error> {
        // A template can hold line breaks, so it is not read as a line.
        let (head, template) = text.split_once_str("\nprint fmt:").unwrap_or((text, b""));
        let mut name = None;
        let mut id = None;
        let mut fields = Vec::new();
        for (line, number) in head.lines().map(<[u8]>::trim_ascii).zip(1..) {
            if let Some(value) = line.strip_prefix(b"name:") {
                name = Some(value.trim_ascii().into());
            } else if let Some(value) = line.strip_prefix(b"ID:") {
                let parsed = value.to_str_lossy().trim().parse();
                id = Some(parsed.map_err(|_| FormatFault::BadId.at(number))?);
            } else if line.starts_with(b"field") {
                if fields.len() == MAX_FIELDS {
                    return Err(FormatFault::TooManyFields(MAX_FIELDS).at(number));
                }
                fields.push(Field::parse(line).ok_or(FormatFault::BadField.at(number))?);
            }
        }
        Ok(Format {
            name: name.ok_or(FormatFault::NoName.at(1))?,
            id: id.ok_or(FormatFault::NoId.at(2))?,
            fields,
            template: template.trim_ascii().into(),
        })
    }

    /// The value of a field in one record. It is looked up each time.
    pub fn integer_field(&self, name: &str, raw: &[u8], layout: crate::Layout) -> Option<u64> {
        self.fields[self.field_index(name.as_bytes())?].integer(raw, layout)
    }

    /// The index of a field in `fields`.
    pub fn field_index(&self, name: &[u8]) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
