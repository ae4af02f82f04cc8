//! Print templates: a C format string with C expressions as arguments, compiled once for each
//! event.
//!
//! A function that prints returns `None` where the record lacks something that it reads, and may
//! then have appended a part of its text.

mod conversion;
mod expression;
mod lexer;
mod node;
mod parser;
mod pointer;

use std::collections::HashMap;
use std::ops::Range;

use bstr::{BString, ByteSlice};

use self::conversion::Conversion;
use self::parser::Parser;
use crate::error::TemplateError;
use crate::field::Field;
use crate::format::Format;
use crate::integer::Layout;
use crate::names::KernelNames;

type Result<T> = std::result::Result<T, TemplateError>;

/// The longest in Linux 7 has about 5,000.
const MAX_TEMPLATE_BYTES: usize = 1 << 20;
/// The most text that one record may turn into.
pub(crate) const MAX_OUTPUT_BYTES: usize = 1 << 18;

/// A sample's raw data with all that is needed to read it.
pub(crate) struct Record<'a> {
    pub bytes: &'a [u8],
    pub fields: &'a [Field],
    pub layout: Layout,
    pub strings: &'a HashMap<u64, BString>,
}

impl<'a> Record<'a> {
    #[inline]
    fn field_bytes(&self, index: usize) -> Option<&'a [u8]> {
        self.fields[index].bytes(self.bytes, self.layout)
    }
}

#[derive(Debug)]
enum Piece {
    Text(Vec<u8>),
    Value(Box<Conversion>),
}

#[derive(Debug)]
pub(crate) struct Template {
    pieces: Vec<Piece>,
    /// For each field, the pieces that show it.
    field_pieces: Vec<Option<Range<usize>>>,
}

impl Template {
    pub fn compile(format: &Format, layout: Layout) -> Result<Template> {
        if format.template.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLong);
        }
        let mut parser = Parser::new(lexer::tokens(&format.template)?, format, layout);
        let text = on_one_line(parser.format_string()?);

        let mut pieces = Vec::new();
        let mut literal = Vec::new();
        let mut rest = &text[..];
        while let Some((before, after)) = rest.split_once_str("%") {
            literal.extend(before);
            rest = after;
            if let Some(after) = rest.strip_prefix(b"%") {
                literal.push(b'%');
                rest = after;
                continue;
            }
            if !literal.is_empty() {
                pieces.push(Piece::Text(std::mem::take(&mut literal)));
            }
            let conversion = Conversion::parse(&mut rest, &mut parser, layout)?;
            pieces.push(Piece::Value(Box::new(conversion)));
        }
        literal.extend(rest);
        pieces.push(Piece::Text(literal));

        Ok(Template {
            field_pieces: field_pieces(&pieces, format),
            pieces,
        })
    }

    pub fn print(
        &self,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        print_pieces(&self.pieces, record, names, out)
    }

    /// `None` also for a field that the template does not show.
    pub fn print_field(
        &self,
        index: usize,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let pieces = self.field_pieces[index].clone()?;
        if let Some(Piece::Text(before)) = self.pieces[..pieces.start].last()
            && before.ends_with(b"0x")
        {
            out.extend(b"0x");
        }
        print_pieces(&self.pieces[pieces], record, names, out)
    }
}

/// One record is one line, whatever its template says.
fn on_one_line(mut text: Vec<u8>) -> Vec<u8> {
    while text.ends_with(b"\n") {
        text.pop();
    }
    for byte in &mut text {
        if matches!(byte, b'\n' | b'\t') {
            *byte = b' ';
        }
    }
    text
}

fn print_pieces(
    pieces: &[Piece],
    record: &Record,
    names: &mut dyn KernelNames,
    out: &mut Vec<u8>,
) -> Option<()> {
    let limit = out.len() + MAX_OUTPUT_BYTES;
    for piece in pieces {
        match piece {
            Piece::Text(text) => out.extend_from_slice(text),
            Piece::Value(conversion) => conversion.print(record, names, out)?,
        }
        if out.len() > limit {
            return None;
        }
    }
    Some(())
}

/// A field is shown by the values that follow `NAME=`, or else by the first value that is the
/// field itself.
fn field_pieces(pieces: &[Piece], format: &Format) -> Vec<Option<Range<usize>>> {
    let mut shown = vec![None; format.fields.len()];
    let mut labelled = HashMap::new();
    for (at, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Value(conversion) => {
                if let Some(field) = conversion.field() {
                    shown[field].get_or_insert(at..at + 1);
                }
            }
            Piece::Text(text) => {
                let following = pieces[at + 1..].iter();
                let values = following
                    .take_while(|it| matches!(it, Piece::Value(_)))
                    .count();
                if let Some(label) = label_at_end(text)
                    && values > 0
                {
                    labelled.entry(label).or_insert(at + 1..at + 1 + values);
                }
            }
        }
    }

    for (field, shown) in format.fields.iter().zip(&mut shown) {
        if let Some(pieces) = labelled.get(&field.name[..]) {
            *shown = Some(pieces.clone());
        }
    }
    shown
}

/// The `NAME` of a text that ends in `NAME=` or `NAME=0x`.
fn label_at_end(text: &[u8]) -> Option<&[u8]> {
    let text = text
        .strip_suffix(b"0x")
        .unwrap_or(text)
        .strip_suffix(b"=")?;
    text.rsplit(|byte| !lexer::is_word_byte(*byte)).next()
}
