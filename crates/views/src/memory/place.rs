//! The ways in which the address of data is written. The bytes have yet to be made printable.

use std::io::Write;

use profile::{DataPlace, Session, UNKNOWN};

fn write_name(out: &mut Vec<u8>, session: &Session, name: &[u8]) {
    out.extend_from_slice(&session.symbolizer.display_name(name));
}

/// `[.] counters+0x8`, or the address.
pub(crate) fn write_symbol(out: &mut Vec<u8>, session: &Session, place: &DataPlace, address: u64) {
    _ = write!(out, "[{}] ", place.mode.letter());
    let Some(variable) = place.variable() else {
        _ = write!(out, "{address:#018x}");
        return;
    };
    write_name(out, session, variable.name);
    _ = write!(out, "+{:#x}", variable.offset);
}

/// `counters.slot[1]`, or without debug information `counters+0x8`. Nothing where no variable lies.
pub(crate) fn write_field(out: &mut Vec<u8>, session: &Session, place: &DataPlace) {
    let (Some(object), Some(variable)) = (&place.object, place.variable()) else {
        return;
    };
    write_name(out, session, variable.name);
    let mut offset = variable.offset;
    if let Some(field) = object.field_at(place.position, place.link_address, offset) {
        out.extend_from_slice(&field.path);
        offset = field.offset;
    }
    if offset > 0 {
        _ = write!(out, "+{offset:#x}");
    }
}

pub(crate) fn object_name(place: &DataPlace) -> &[u8] {
    match &place.object {
        Some(object) if object.path() == b"//anon" => b"anon",
        Some(object) => object.short_name(),
        None => UNKNOWN.as_bytes(),
    }
}
