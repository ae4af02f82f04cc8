//! The sites of `FUNC`, `FUNC+OFFSET`, `FUNC%return` and an address.

use std::collections::HashSet;

use base::Diagnostic;
use base::text::counted;
use bstr::ByteSlice;

use super::{Finder, Matches, Site, SiteKind};
use crate::error::{Error, Result};
use crate::image::Symbol;
use crate::name::{Name, Role, source_name};
use crate::syntax::{Within, parse_number};

/// A function's own copy, as opposed to an inlined one.
struct OwnCopy<'a> {
    symbol: &'a Symbol,
    /// The name under which it was found.
    name: String,
}

impl<'a> Finder<'a> {
    /// Empty if this image has no such function.
    pub fn function(
        &self,
        name: &Name,
        file: Option<&str>,
        within: Within,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Site<'a>>> {
        if name.typed.starts_with("0x")
            && let Some(offset) = parse_number(name.typed)
        {
            if file.is_some() || !matches!(within, Within::Entry | Within::Return) {
                return Err(Error::AddressWithSuffix);
            }
            return Ok(vec![self.at_file_offset(offset, within, notes)?]);
        }
        let matches = self.matches(name, file)?;
        if let Within::Line(line) = within {
            return self.relative_line(name, &matches, line);
        }

        let inlined = self.inlined_sites(&matches)?;
        let mut sites = Vec::new();
        for copy in self.own_copies(name, &matches, !inlined.is_empty(), notes) {
            sites.push(self.in_own_copy(copy, within, notes)?);
        }

        let places = inlined.len() as u64;
        match self.why_not_inlined(within) {
            None => sites.extend(inlined),
            Some(_) if inlined.is_empty() => {}
            Some(why_not) if sites.is_empty() => {
                return Err(Error::OnlyInlined {
                    name: name.typed.into(),
                    places,
                    why_not,
                });
            }
            Some(_) if within == Within::Return => notes.push(Diagnostic::warning(format!(
                "`{}` is also inlined at {}, whose returns are not seen",
                name.typed,
                counted(places, "place")
            ))),
            Some(_) => {}
        }

        let mut seen = HashSet::new();
        sites.retain(|site| seen.insert((site.address, site.name.clone())));
        Ok(sites)
    }

    /// Why inlined copies get no probe, if they get none.
    fn why_not_inlined(&self, within: Within) -> Option<&'static str> {
        match within {
            Within::Return => Some("a return probe needs a real call"),
            Within::Offset(_) => Some("an offset counts from a function's own copy"),
            _ if !self.with_inlined => Some("--no-inlines leaves those out"),
            _ => None,
        }
    }

    fn inlined_sites(&self, matches: &Matches<'a>) -> Result<Vec<Site<'a>>> {
        let mut sites = Vec::new();
        for instance in &matches.instances {
            if instance.is_inlined()
                && let Some(address) = instance.entry_address()
                && instance.is_second_half() == Ok(false)
            {
                sites.push(Site {
                    kind: SiteKind::Inlined,
                    name: instance.entry.plain_name(),
                    scopes: Some(instance.chain()?),
                    ..Site::at(address, self.image)
                });
            }
        }
        Ok(sites)
    }

    fn own_copies(
        &self,
        name: &Name,
        matches: &Matches<'a>,
        is_inlined: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Vec<OwnCopy<'a>> {
        let mut copies = Vec::new();
        let mut remainders = Vec::new();
        for &symbol in &matches.symbols {
            let whole = self.symbol_name(symbol);
            let copy = OwnCopy {
                symbol,
                name: source_name(whole).to_str_lossy().into_owned(),
            };
            match Role::of(whole) {
                _ if whole == name.typed.as_bytes() => copies.push(copy),
                Role::Entry => copies.push(copy),
                Role::Remainder => remainders.push(copy),
                Role::NoEntry => {}
            }
        }
        copies.extend(self.own_copies_by_dwarf(matches));

        if !is_inlined {
            if let Some(remainder) = remainders.first()
                && !name.is_pattern
                && self.program.is_none()
            {
                notes.push(self.partly_inlined(name, remainder.symbol, !copies.is_empty()));
            }
            if copies.is_empty() {
                copies = remainders;
            }
        }

        let mut seen = HashSet::new();
        copies.retain(|copy| seen.insert(copy.symbol.address));
        for copy in &copies {
            if copy.symbol.is_indirect {
                notes.push(only_a_resolver(&copy.name));
            }
        }
        copies
    }

    /// A symbol can have another name than the source: an alias, or a label given in assembly.
    fn own_copies_by_dwarf(&self, matches: &Matches<'a>) -> Vec<OwnCopy<'a>> {
        let symbols = &self.image.symbols;
        let mut copies = Vec::new();
        for instance in matches.instances.iter().filter(|it| !it.is_inlined()) {
            let ranges = instance.ranges().iter();
            let mut parts = ranges.filter_map(|range| symbols.function_at(range.start));
            if let Some(symbol) = parts.find(|part| symbols.role(part) == Role::Entry) {
                let name = instance.entry.plain_name();
                copies.push(OwnCopy { symbol, name });
            }
        }
        copies
    }

    fn partly_inlined(&self, name: &Name, remainder: &Symbol, has_whole_copy: bool) -> Diagnostic {
        let missed = if has_whole_copy {
            "their calls"
        } else {
            "calls that end in them"
        };
        let message = format!(
            "the first lines of `{}` are inlined into some callers, so {missed} are not seen (the \
             rest is `{}`)",
            name.typed,
            self.symbol_name(remainder).as_bstr(),
        );
        Diagnostic::warning(message).with_remedy(self.image.missing_dwarf().to_string())
    }

    fn at_file_offset(
        &self,
        offset: u64,
        within: Within,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Site<'a>> {
        let image = self.image;
        let name = format!("{offset:#x}");
        let code = image.code_at_offset(offset)?;
        image.check_boundary(&name, code.function_start, code.address, notes)?;

        let site = Site::at(code.address, image);
        let is_entry = site
            .symbol
            .is_some_and(|it| image.entry_of(it) == Ok(code.address));
        let is_inside = code
            .function_start
            .is_some_and(|start| start != code.address);
        if within == Within::Return && is_inside && !is_entry {
            return Err(Error::ReturnNeedsEntry(name));
        }
        Ok(Site { name, ..site })
    }

    fn in_own_copy(
        &self,
        copy: OwnCopy<'a>,
        within: Within,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Site<'a>> {
        let mut site = Site {
            address: copy.symbol.address,
            kind: SiteKind::Entry,
            name: copy.name,
            symbol: Some(copy.symbol),
            scopes: None,
        };
        let function = self.symbol_name(copy.symbol).as_bstr().to_string();
        let Within::Offset(offset) = within else {
            if Role::of(function.as_bytes()) == Role::NoEntry {
                return Err(Error::NotAnEntry(function));
            }
            site.address = self.image.entry_of(copy.symbol)?;
            return Ok(site);
        };

        let start = copy.symbol.address;
        let size = self.image.symbols.end_of(copy.symbol) - start;
        if offset >= size {
            return Err(Error::OffsetPastEnd { function, size });
        }
        site.address = start + offset;
        site.kind = SiteKind::Inside;
        let point = format!("{function}+{offset}");
        self.image
            .check_boundary(&point, Some(start), site.address, notes)?;
        Ok(site)
    }
}

/// For an IFUNC.
fn only_a_resolver(name: &str) -> Diagnostic {
    let message = format!(
        "`{name}` only chooses a function for this CPU when the program loads, and is not called \
         again"
    );
    let remedy = format!("`-F '*{name}*'` lists the functions to choose from");
    Diagnostic::warning(message).with_remedy(remedy)
}
