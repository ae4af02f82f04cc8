//! Print templates: a C format string with C expressions as arguments, compiled once for each event.

mod conversion;
mod expression;
mod lexer;
mod parser;
mod pointer;
mod types;

use std::collections::HashMap;
use std::ops::Range;

use bstr::{BString, ByteSlice};

use self::conversion::Conversion;
use self::parser::Parser;
pub(crate) use self::types::IntType;
use crate::{Field, Format, KernelNames, Layout};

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
    /// The error says what only the kernel could evaluate.
    pub fn compile(format: &Format, layout: Layout) -> Result<Template, String> {
        if format.template.len() > MAX_TEMPLATE_BYTES {
            return Err("it is too long".into());
        }
        let mut parser = Parser::new(lexer::tokens(&format.template)?, format, layout);
        // One record is one line, whatever its template says.
        let mut text = parser.format_string()?;
        text.truncate(text.trim_end_with(|character| character == '\n').len());
        text.iter_mut()
            .filter(|byte| matches!(byte, b'\n' | b'\t'))
            .for_each(|byte| *byte = b' ');

        let (mut pieces, mut literal, mut rest) = (Vec::new(), Vec::new(), &text[..]);
        while let Some((before, after)) = rest.split_once_str("%") {
            literal.extend(before);
            rest = after;
            if let Some(after) = rest.strip_prefix(b"%") {
                literal.push(b'%');
                rest = after;
                continue;
            }
            pieces.extend((!literal.is_empty()).then(|| Piece::Text(std::mem::take(&mut literal))));
            pieces.push(Piece::Value(Box::new(Conversion::parse(
                &mut rest,
                &mut parser,
                layout,
            )?)));
        }
        literal.extend(rest);
        pieces.push(Piece::Text(literal));
        let field_pieces = field_pieces(&pieces, format);
        Ok(Template {
            pieces,
            field_pieces,
        })
    }

    /// `None` where the record lacks something that the template reads.
    pub fn print(
        &self,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        print_pieces(&self.pieces, record, names, out)
    }

    pub fn print_field(
        &self,
        at: usize,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let pieces = self.field_pieces[at].clone()?;
        if matches!(&self.pieces[..pieces.start], [.., Piece::Text(before)] if before.ends_with(b"0x"))
        {
            out.extend(b"0x");
        }
        print_pieces(&self.pieces[pieces], record, names, out)
    }
}

fn print_pieces(
    pieces: &[Piece],
    record: &Record,
    names: &mut dyn KernelNames,
    out: &mut Vec<u8>,
) -> Option<()> {
    let limit = out.len() + MAX_OUTPUT_BYTES;
    pieces.iter().try_for_each(|piece| {
        match piece {
            Piece::Text(text) => out.extend_from_slice(text),
            Piece::Value(conversion) => conversion.print(record, names, out)?,
        }
        (out.len() <= limit).then_some(())
    })
}

/// A field is shown by the values that follow `NAME=`, or else by the first value that is the field itself.
fn field_pieces(pieces: &[Piece], format: &Format) -> Vec<Option<Range<usize>>> {
    let mut labelled = HashMap::new();
    let mut shown = vec![None; format.fields.len()];
    for (at, piece) in pieces.iter().enumerate().rev() {
        match piece {
            Piece::Value(conversion) => conversion
                .field()
                .into_iter()
                .for_each(|field| shown[field] = Some(at..at + 1)),
            Piece::Text(text) => {
                let values = pieces[at + 1..]
                    .iter()
                    .take_while(|piece| matches!(piece, Piece::Value(_)))
                    .count();
                let label = text
                    .strip_suffix(b"0x")
                    .unwrap_or(text)
                    .strip_suffix(b"=")
                    .filter(|_| values > 0);
                let name =
                    label.and_then(|label| label.rsplit(|byte| !lexer::is_word_byte(*byte)).next());
                labelled.extend(name.map(|name| (name, at + 1..at + 1 + values)));
            }
        }
    }
    format
        .fields
        .iter()
        .zip(shown)
        .map(|(field, shown)| labelled.get(&field.name[..]).cloned().or(shown))
        .collect()
}
