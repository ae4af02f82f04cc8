//! The names of entries.

use gimli::UnitOffset;
use objfile::demangle::demangle;

use super::Entry;
use crate::name::{Fit, Name, without_generics};

impl Entry<'_> {
    pub(super) fn fit(&self, name: &Name) -> Option<Fit> {
        let own = self.own_name()?;
        // Finding and demangling the full name costs far more than this first look.
        if let Some(last_part) = &name.last_part {
            let rest = own.strip_prefix(last_part.as_bytes());
            let is_last_part = matches!(rest, Some([] | [b'<', ..]));
            if !is_last_part && own != name.typed.as_bytes() {
                return None;
            }
        }
        name.fit(&self.full_name())
    }

    /// A function's mangled name, or else its name with its namespaces.
    pub fn full_name(&self) -> Vec<u8> {
        let linkage_name = self
            .with_origins()
            .find_map(|entry| entry.text(gimli::DW_AT_linkage_name));
        match linkage_name {
            Some(name @ [b'_', b'Z' | b'R', ..]) => name.into(),
            _ => self.qualified_name(),
        }
    }

    /// With its namespaces and records, as `a::B::c`.
    pub(super) fn qualified_name(&self) -> Vec<u8> {
        let declaration = self.declaration();
        let offset = declaration.offset().0;
        let mut parts = Vec::new();
        if let Ok(table) = declaration.unit.scopes() {
            for extent in table.containers.iter().take_while(|it| it.start < offset) {
                if offset < extent.end
                    && let Ok(container) = Entry::at(declaration.unit, UnitOffset(extent.start))
                {
                    parts.extend(container.text(gimli::DW_AT_name));
                }
            }
        }
        parts.extend(self.own_name());
        parts.join(&b"::"[..])
    }

    /// As people write it.
    pub fn plain_name(&self) -> String {
        without_generics(&String::from_utf8_lossy(&demangle(&self.full_name())))
    }
}
