//! The ways in which a frame is written.

use profile::{Catalog, Frame, SourceLine, Symbol, UNKNOWN};

pub const INLINED: &str = " (inlined)";

pub fn name_and_mark(symbol: &Symbol) -> String {
    [&*symbol.name, if symbol.inlined { INLINED } else { "" }].concat()
}

/// How far a frame's address is into its real function.
pub fn offset(catalog: &Catalog, frame: &Frame) -> u64 {
    let real = frame
        .inlined_into
        .and_then(|outer| catalog.outward(outer).last())
        .map_or(frame, |id| catalog.frame(id));
    catalog
        .symbol_of(real)
        .map_or(0, |symbol| frame.position.0.wrapping_sub(symbol.start.0))
}

pub fn name_and_offset(catalog: &Catalog, frame: &Frame) -> String {
    catalog.symbol_of(frame).map_or(UNKNOWN.into(), |symbol| {
        format!("{}+{:#x}", symbol.name, offset(catalog, frame))
    })
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn file_name(line: &SourceLine, full_path: bool) -> &str {
    if full_path {
        &line.file
    } else {
        base_name(&line.file)
    }
}

/// `FILE:LINE`. Without debug information, the nearest thing that tells instructions apart.
pub fn source_line(catalog: &Catalog, frame: &Frame, full_path: bool) -> String {
    match (&frame.line, catalog.symbol_of(frame)) {
        (Some(line), _) => format!("{}:{}", file_name(line, full_path), line.number),
        (None, Some(symbol)) => format!("{}+{}", symbol.name, offset(catalog, frame)),
        (None, None) if frame.object.is_some() => object_and_address(catalog, frame),
        (None, None) => "??:0".into(),
    }
}

pub fn object_and_address(catalog: &Catalog, frame: &Frame) -> String {
    format!(
        "{}[{:x}]",
        catalog.short_name_of(frame),
        link_address(catalog, frame)
    )
}

/// The address that a disassembler would show, where that is known.
pub fn link_address(catalog: &Catalog, frame: &Frame) -> u64 {
    let object = frame
        .object
        .map(|id| &catalog.object(id).object)
        .filter(|object| !object.kind().in_kernel());
    object
        .and_then(|object| object.link_address(frame.position))
        .map_or(frame.position.0, |address| address.0)
}
