//! The sampled instruction itself: its length, its bytes and its text.

use std::io::Write;

use hashbrown::HashMap;
use profile::{FrameId, Session};

use super::fields::Fields;

/// The text for each frame, made once.
#[derive(Default)]
pub(super) struct Instructions {
    known: HashMap<(FrameId, Fields), Box<[u8]>>,
}

impl Instructions {
    /// Writes nothing where the code is missing.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        session: &Session,
        frame: FrameId,
        fields: Fields,
        time: u64,
    ) {
        let text = self.known.entry((frame, fields));
        out.extend_from_slice(
            text.or_insert_with(|| describe(session, frame, fields, time).unwrap_or_default()),
        );
    }
}

fn describe(session: &Session, frame: FrameId, fields: Fields, time: u64) -> Option<Box<[u8]>> {
    let catalog = session.catalog();
    let frame = catalog.frame(frame);
    let object = &catalog.object(frame.object?).object;
    let instruction = annotate::instruction_at(object, frame.position, time)?;

    let mut text = Vec::new();
    if fields.contains(Fields::INSNLEN) {
        _ = write!(text, " ilen: {}", instruction.bytes.len());
    }
    if fields.contains(Fields::INSN) {
        text.extend_from_slice(b" insn:");
        for byte in &instruction.bytes {
            _ = write!(text, " {byte:02x}");
        }
    }
    if fields.contains(Fields::DISASM) {
        _ = write!(text, "\t\t{}", instruction.text);
    }
    Some(text.into())
}
