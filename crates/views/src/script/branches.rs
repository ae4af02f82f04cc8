//! The fields `brstack`, `brstacksym` and `brstackoff`.

use std::io::Write;

use perfdata::sample::Branch;
use profile::Resolver;

use super::fields::Fields;
use crate::sample_text::branch_kind;
use crate::{frame_text, number};

/// How the two ends of a branch are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EndStyle {
    Address,
    Symbol,
    OffsetInObject,
}

pub(super) fn write(
    out: &mut Vec<u8>,
    branches: impl Iterator<Item = Branch>,
    fields: Fields,
    resolver: &mut Resolver,
) {
    let style = if fields.contains(Fields::BRSTACK) {
        EndStyle::Address
    } else if fields.contains(Fields::BRSTACKSYM) {
        EndStyle::Symbol
    } else {
        EndStyle::OffsetInObject
    };

    for branch in branches {
        if style != EndStyle::Symbol {
            out.push(b' ');
        }
        for address in [branch.from, branch.to] {
            write_end(out, address, style, fields.contains(Fields::DSO), resolver);
            out.push(b'/');
        }
        write_flags(out, &branch);
        out.push(b' ');
    }
}

fn write_end(
    out: &mut Vec<u8>,
    address: u64,
    style: EndStyle,
    with_object: bool,
    resolver: &mut Resolver,
) {
    if style == EndStyle::Address && !with_object {
        return write_address(out, address);
    }

    let id = resolver.frame_in_any_space(address);
    let catalog = resolver.session.catalog();
    let frame = catalog.frame(id);
    match style {
        EndStyle::Symbol => out.extend(frame_text::name_and_offset(&catalog, frame).bytes()),
        EndStyle::OffsetInObject if frame.object.is_some() => write_address(out, frame.position.0),
        EndStyle::OffsetInObject | EndStyle::Address => write_address(out, address),
    }
    if with_object {
        _ = write!(out, "({})", catalog.path_of(frame));
    }
}

fn write_address(out: &mut Vec<u8>, address: u64) {
    out.extend_from_slice(b"0x");
    number::hex(out, address, 0);
}

fn write_flags(out: &mut Vec<u8>, branch: &Branch) {
    let prediction = match (branch.mispredicted, branch.predicted) {
        (true, _) => b'M',
        (false, true) => b'P',
        (false, false) => b'-',
    };
    let transaction = if branch.in_transaction { b'X' } else { b'-' };
    let aborted = if branch.aborted { b'A' } else { b'-' };
    out.extend_from_slice(&[prediction, b'/', transaction, b'/', aborted, b'/']);
    number::decimal(out, branch.cycles, 0);
    out.push(b'/');
    out.extend_from_slice(branch_kind(branch).as_bytes());
}
