//! The text of each frame, made once and then copied.

use std::io::Write;

use profile::{Catalog, Frame, FrameId, Session, UNKNOWN};

use super::fields::Fields;
use crate::{frame_text, number};

/// Few frames have a longer text.
const USUAL_LENGTH: usize = 96;

/// Where a frame's text lies in [`FrameLines::text`].
#[derive(Clone, Copy, Default)]
struct Entry {
    start: usize,
    len: u32,
    is_made: bool,
    /// The text is all that follows the address, which the caller writes.
    lacks_address: bool,
}

/// For one set of fields.
pub(super) struct FrameLines {
    pub fields: Fields,
    full_paths: bool,
    text: Vec<u8>,
    /// Both by frame id.
    in_chain: Vec<Entry>,
    alone: Vec<Entry>,
}

impl FrameLines {
    pub fn new(fields: Fields, full_paths: bool) -> FrameLines {
        FrameLines {
            fields,
            full_paths,
            text: Vec::new(),
            in_chain: Vec::new(),
            alone: Vec::new(),
        }
    }

    /// One line for each inlined call and one for the function. As in perf, they show the address
    /// within the object.
    #[inline(always)]
    pub fn write_in_chain(
        &mut self,
        out: &mut Vec<u8>,
        session: &Session,
        address: u64,
        id: FrameId,
    ) {
        let entry = match self.in_chain.get(id.0 as usize) {
            Some(entry) if entry.is_made => *entry,
            _ => self.make(&session.catalog(), id, true),
        };
        if entry.lacks_address {
            out.push(b'\t');
            number::hex(out, address, 16);
        }
        self.copy(out, entry);
    }

    /// What follows an address that stands by itself.
    #[inline(always)]
    pub fn write_alone(&mut self, out: &mut Vec<u8>, session: &Session, id: FrameId) {
        let entry = match self.alone.get(id.0 as usize) {
            Some(entry) if entry.is_made => *entry,
            _ => self.make(&session.catalog(), id, false),
        };
        self.copy(out, entry);
    }

    #[inline(always)]
    fn copy(&self, out: &mut Vec<u8>, entry: Entry) {
        let len = entry.len as usize;
        let text = &self.text[entry.start..];
        match text.first_chunk::<USUAL_LENGTH>() {
            Some(start) if len <= USUAL_LENGTH => number::append_start(out, start, len),
            _ => out.extend_from_slice(&text[..len]),
        }
    }

    #[cold]
    fn make(&mut self, catalog: &Catalog, id: FrameId, in_chain: bool) -> Entry {
        let start = self.text.len();
        let lacks_address = !in_chain || catalog.frame(id).object.is_none();
        for frame in catalog.outward(id).map(|id| catalog.frame(id)) {
            if !lacks_address {
                self.text.push(b'\t');
                number::hex(&mut self.text, frame.position.0, 16);
            }
            self.describe(catalog, frame);
            if in_chain {
                self.text.push(b'\n');
            }
        }

        let entries = if in_chain {
            &mut self.in_chain
        } else {
            &mut self.alone
        };
        entries.resize(entries.len().max(id.0 as usize + 1), Entry::default());
        entries[id.0 as usize] = Entry {
            start,
            len: (self.text.len() - start) as u32,
            is_made: true,
            lacks_address,
        };
        entries[id.0 as usize]
    }

    fn describe(&mut self, catalog: &Catalog, frame: &Frame) {
        let out = &mut self.text;
        let symbol = catalog.symbol_of(frame);
        let is_inlined = frame.inlined_into.is_some();
        if self.fields.contains(Fields::SYM | Fields::SYMOFF) {
            _ = write!(out, " {}", frame_text::name_and_offset(catalog, frame));
        } else if self.fields.contains(Fields::SYM) {
            _ = write!(out, " {}", symbol.map_or(UNKNOWN, |symbol| &symbol.name));
        }
        if self.fields.contains(Fields::DSOFF) && !is_inlined && frame.object.is_some() {
            _ = write!(out, " ({}+{:#x})", catalog.path_of(frame), frame.position.0);
        } else if self.fields.intersects(Fields::DSO | Fields::DSOFF) && !is_inlined {
            _ = write!(out, " ({})", catalog.path_of(frame));
        }
        if self.fields.contains(Fields::SRCLINE) && frame.object.is_some() {
            let line = match frame.line {
                Some(_) => frame_text::source_line(catalog, frame, self.full_paths),
                None => frame_text::object_and_address(catalog, frame),
            };
            _ = write!(out, "\n  {line}");
        }
        if is_inlined {
            out.extend_from_slice(frame_text::INLINED.as_bytes());
        }
    }
}
