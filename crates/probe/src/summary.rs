//! What a probe is on, as perf words it: `vfs_read:3@fs/read_write.c with count`.

use std::collections::HashMap;

use base::{FileOffset, LinkAddress};
use bstr::ByteSlice;
use objfile::demangle::demangle;
use sys::tracefs::ProbeKind;

use crate::definition::Definition;
use crate::dwarf::Program;
use crate::image::Image;
use crate::syntax::parse_number;
use crate::target::{Settings, Subject, Target};

pub(crate) fn summary<'a>(
    point: &str,
    qualifier: Option<&str>,
    arguments: impl Iterator<Item = &'a str>,
) -> String {
    let mut text = point.to_owned();
    if let Some(qualifier) = qualifier {
        text += &format!(" in {qualifier}");
    }
    let arguments: Vec<&str> = arguments.collect();
    if !arguments.is_empty() {
        text += &format!(" with {}", arguments.join(" "));
    }
    text
}

/// A summary for each installed probe. A place that no symbol explains is shown as it is.
pub fn summarize(definitions: &[Definition], settings: &Settings) -> Vec<String> {
    let mut targets = HashMap::new();
    let mut summaries = Vec::new();
    for definition in definitions {
        let (qualifier, place) = match definition.place.rsplit_once(':') {
            Some((qualifier, place)) => (Some(qualifier), place),
            None => (None, definition.place.as_str()),
        };
        let target = targets
            .entry(qualifier)
            .or_insert_with(|| open_running(definition.kind, qualifier, settings));
        let point = match target {
            Some(target) => Position::find(&target.image, place),
            None => None,
        };
        let point = point.unwrap_or_else(|| Position::unknown(place));

        let fetches = definition.fetches.iter();
        let arguments = fetches.map(|fetch| fetch.name.as_deref().unwrap_or(&fetch.source));
        summaries.push(summary(
            &point.text(definition.on_return),
            qualifier,
            arguments,
        ));
    }
    summaries
}

fn open_running(kind: ProbeKind, qualifier: Option<&str>, settings: &Settings) -> Option<Target> {
    let subject = match (kind, qualifier) {
        (ProbeKind::User, path) => Subject::Program(path.unwrap_or_default().into()),
        (ProbeKind::Kernel, Some(module)) => Subject::Module(module.into()),
        (ProbeKind::Kernel, None) => Subject::Kernel,
    };
    let target = Target::open(&subject, settings.clone()).ok()?;
    Some(target).filter(Target::is_running)
}

/// A place in a function.
struct Position {
    function: String,
    /// Lines where the file is known, and otherwise bytes.
    distance: u64,
    file: Option<String>,
}

impl Position {
    fn unknown(place: &str) -> Position {
        Position {
            function: place.into(),
            distance: 0,
            file: None,
        }
    }

    /// For a place in the kernel's syntax, without its module or path.
    fn find(image: &Image, place: &str) -> Option<Position> {
        let address = address_of(image, place)?;
        let symbol = image.symbols.function_at(address)?;
        let is_entry = address == symbol.address || image.entry_of(symbol) == Ok(address);
        if let Some(position) = Position::in_source(image, address, is_entry) {
            return Some(position);
        }
        Some(Position {
            function: demangle(image.symbols.name(symbol)).as_bstr().to_string(),
            distance: if is_entry {
                0
            } else {
                address - symbol.address
            },
            file: None,
        })
    }

    fn in_source(image: &Image, address: u64, is_entry: bool) -> Option<Position> {
        let program = Program::of(image).ok()??;
        let scopes = program.scopes_at(address).ok()??;
        let function = if is_entry {
            scopes.outermost()
        } else {
            scopes.innermost_function()
        };
        let frames = image.debug_info()?.frames(LinkAddress(address));
        let line = u64::from(frames.first()?.line?);

        let is_inlined_entry = function.is_inlined() && function.entry_address() == Some(address);
        let entry = &function.entry;
        let distance = if is_entry || is_inlined_entry {
            0
        } else {
            line.checked_sub(entry.declared_line()?)?
        };
        Some(Position {
            function: entry.plain_name(),
            distance,
            file: Some(entry.unit.short_path(&entry.declared_file()?)),
        })
    }

    /// `FUNC[+OFFSET|:LINE|%return][@FILE]`
    fn text(self, on_return: bool) -> String {
        let mut text = self.function;
        if on_return {
            text += "%return";
        } else if self.distance > 0 {
            let mark = if self.file.is_some() { ':' } else { '+' };
            text += &format!("{mark}{}", self.distance);
        }
        if let Some(file) = self.file {
            text += &format!("@{file}");
        }
        text
    }
}

fn address_of(image: &Image, place: &str) -> Option<u64> {
    if image.is_user() {
        // A marker's semaphore follows in parentheses.
        let offset = parse_number(place.split('(').next()?)?;
        return Some(image.linked_file()?.address_of(FileOffset(offset))?.0);
    }
    let (symbol, offset) = place.split_once('+').unwrap_or((place, "0"));
    image
        .symbols
        .address_of(symbol)?
        .checked_add(parse_number(offset)?)
}
