//! An event's `format` file.

use bstr::{BString, ByteSlice};

use crate::{Error, Field};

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
        let (mut name, mut id, mut fields) = (None, None, Vec::new());
        for (index, line) in head.lines().map(<[u8]>::trim_ascii).enumerate() {
            let error = |cause| Error::Format {
                line: index + 1,
                cause,
            };
            if let Some(value) = line.strip_prefix(b"name:") {
                name = Some(value.trim_ascii().into());
            } else if let Some(value) = line.strip_prefix(b"ID:") {
                id = Some(
                    value
                        .to_str_lossy()
                        .trim()
                        .parse()
                        .map_err(|_| error("the id is not a number"))?,
                );
            } else if line.starts_with(b"field") {
                if fields.len() == MAX_FIELDS {
                    return Err(error("it has over 1024 fields"));
                }
                fields.push(
                    Field::parse(line).ok_or(error("a field lacks its name, offset or size"))?,
                );
            }
        }
        Ok(Format {
            name: name.ok_or(Error::Format {
                line: 1,
                cause: "the name is missing",
            })?,
            id: id.ok_or(Error::Format {
                line: 2,
                cause: "the id is missing",
            })?,
            fields,
            template: template.trim_ascii().into(),
        })
    }

    /// The index of a field in `fields`.
    pub fn field_index(&self, name: &[u8]) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
