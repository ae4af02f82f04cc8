//! The ways in which a frame is written.

use base::Arch;
use perfdata::wall::{Activity, Reason, State};
pub use profile::unnamed_label;
use profile::{Catalog, Frame, ObjectEntry, SourceLine, Symbol, UNKNOWN};
use symbols::ObjectKind;

pub const INLINED: &str = " (inlined)";

/// What follows a symbol's name: [`INLINED`], or nothing.
pub fn mark(symbol: &Symbol) -> &'static str {
    if symbol.inlined { INLINED } else { "" }
}

/// For the views that add samples up: no two functions have the same text.
pub fn name_and_mark(catalog: &Catalog, symbol: &Symbol) -> String {
    catalog.distinct_name(symbol).into_owned() + mark(symbol)
}

/// Such as `sleeping, lock: futex`.
pub fn wait_text(state: State, reason: Reason, arch: Option<Arch>) -> String {
    match reason.text(arch) {
        reason if reason.is_empty() => state.name().into(),
        reason => format!("{}, {reason}", state.name()),
    }
}

/// The frame that pictures put after the last function of a stack that waits.
pub fn wait_label(activity: &Activity, arch: Option<Arch>) -> Option<String> {
    if activity.state == State::Running || activity.woken.is_some() {
        return None;
    }
    Some(format!(
        "[{}]",
        wait_text(activity.state, activity.reason, arch)
    ))
}

/// How far a frame's address is into its real function.
pub fn offset(catalog: &Catalog, frame: &Frame) -> u64 {
    let mut real = frame;
    while let Some(outer) = real.inlined_into {
        real = catalog.frame(outer);
    }
    match catalog.symbol_of(real) {
        Some(symbol) => frame.position.0.wrapping_sub(symbol.start.0),
        None => 0,
    }
}

pub fn name_and_offset(catalog: &Catalog, frame: &Frame) -> String {
    match catalog.symbol_of(frame) {
        Some(symbol) => format!("{}+{:#x}", symbol.name, offset(catalog, frame)),
        None => UNKNOWN.into(),
    }
}

/// Code that a runtime made, also as the files that `inject --jit` makes of each function.
pub fn is_jit(entry: &ObjectEntry) -> bool {
    match entry.object.kind() {
        ObjectKind::Jit => true,
        ObjectKind::Runtime => *entry.path != *profile::FOLDED_OBJECT,
        ObjectKind::File => entry.short_name.starts_with("jitted-"),
        _ => false,
    }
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
        (None, Some(symbol)) => format!(
            "{}+{}",
            catalog.distinct_name(symbol),
            offset(catalog, frame)
        ),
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
    if let Some(id) = frame.object
        && let object = &catalog.object(id).object
        && !object.kind().in_kernel()
        && let Some(address) = object.link_address(frame.position)
    {
        return address.0;
    }
    frame.position.0
}
