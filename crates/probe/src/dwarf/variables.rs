//! The variables that can be seen from one address.

use gimli::{AttributeValue, Operation};

use super::types::DwarfType;
use super::{Entry, Instance, Nest, Program};
use crate::arguments::place::Place;
use crate::arguments::{Frame, Variable};
use crate::error::{Result, fail};
use crate::image::Image;
use crate::sites::{Site, SiteKind};

pub(crate) struct Viewpoint<'a> {
    pub(super) image: &'a Image,
    pub(super) program: &'a Program<'a>,
    pub(super) nest: Nest<'a>,
    pub(super) address: u64,
    /// No instruction of the function has changed a parameter yet.
    pub(super) at_entry: bool,
}

fn is_variable(entry: &Entry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable
    )
}

impl<'a> Viewpoint<'a> {
    /// `None` where DWARF does not describe the site.
    pub fn new(
        image: &'a Image,
        program: &'a Program<'a>,
        site: &Site<'a>,
    ) -> Option<Viewpoint<'a>> {
        let at_entry = site.kind == SiteKind::Entry;
        Some(Viewpoint {
            image,
            program,
            nest: site.nest.clone()?,
            address: site.address,
            at_entry,
        })
    }

    fn variable(
        &self,
        entry: &Entry<'a>,
        place: impl FnOnce() -> Result<Place>,
    ) -> Option<Variable<DwarfType<'a>>> {
        let (name, of) = (
            String::from_utf8_lossy(entry.own_name()?).into(),
            DwarfType::new(entry.type_of().ok()??),
        );
        Some(Variable {
            name,
            is_parameter: entry.tag() == gimli::DW_TAG_formal_parameter,
            of,
            place: place(),
        })
    }

    pub fn frame(&self) -> Result<Frame<DwarfType<'a>>> {
        let scopes = self.nest.innermost();
        let mut variables = Vec::<Variable<_>>::new();
        for scope in scopes {
            // The abstract function has every variable, in the order of the source; a copy has those that survive.
            let mut own: Vec<Entry> = scope
                .entry
                .children()?
                .into_iter()
                .filter(is_variable)
                .collect();
            let described = scope
                .entry
                .follow(gimli::DW_AT_abstract_origin)?
                .map(|origin| origin.children())
                .transpose()?;
            let mut entries = Vec::new();
            for described in described.into_iter().flatten().filter(is_variable) {
                let copy = own
                    .iter()
                    .position(|entry| entry.lineage().any(|origin| origin == described));
                entries.push(copy.map_or(described, |index| own.remove(index)));
            }
            for entry in entries
                .iter()
                .chain(&own)
                .filter(|entry| entry.value(gimli::DW_AT_declaration).is_none())
            {
                let Some(variable) = self.variable(entry, || self.local_place(entry)) else {
                    continue;
                };
                variables.retain(|outer| outer.name != variable.name);
                variables.push(variable);
            }
        }
        Ok(Frame {
            variables,
            returns: scopes[0].entry.type_of()?.map(DwarfType::new),
        })
    }

    fn local_place(&self, entry: &Entry<'a>) -> Result<Place> {
        if self.at_entry && entry.tag() == gimli::DW_TAG_variable && entry.frame_offset().is_some()
        {
            return fail!("it has no value yet on entry; probe a later line");
        }
        self.place_of(entry)
    }

    fn global_variable(&self, entry: &Entry<'a>) -> Option<Variable<DwarfType<'a>>> {
        self.variable(entry, || match entry.value(gimli::DW_AT_declaration) {
            Some(_) => self
                .image
                .external(&entry.full_name(), self.address)
                .map(Place::Memory),
            None => self.place_of(entry),
        })
    }

    /// Those that the probed file defines or declares, the definitions first.
    fn global_entries(&self) -> Result<Vec<Entry<'a>>> {
        let unit = self.nest.0[0].entry.unit;
        let mut entries = unit.root()?.children()?;
        // After link-time optimization the code lies in another unit than its source.
        if let Some(function) = self.nest.innermost()[0]
            .entry
            .lineage()
            .last()
            .filter(|it| !std::ptr::eq(it.unit, unit))
        {
            entries.extend(function.unit.root()?.children()?);
        }
        entries.retain(is_variable);
        entries.sort_by_key(|entry| entry.value(gimli::DW_AT_location).is_none());
        Ok(entries)
    }

    pub fn globals(&self) -> Result<Vec<Variable<DwarfType<'a>>>> {
        Ok(self
            .global_entries()?
            .iter()
            .filter_map(|entry| self.global_variable(entry))
            .collect())
    }

    /// One of the probed file, or else one that another file exports.
    pub fn global(&self, name: &str) -> Option<Variable<DwarfType<'a>>> {
        let is_called =
            |entry: &Entry| is_variable(entry) && entry.own_name() == Some(name.as_bytes());
        let is_exported =
            |entry: &Entry| is_called(entry) && entry.owner_of(gimli::DW_AT_external).is_some();
        let elsewhere = || {
            let exported = |unit: &'a super::Unit<'a>| {
                Ok(unit
                    .root()?
                    .children()?
                    .into_iter()
                    .filter(is_exported)
                    .collect())
            };
            let found: Vec<Entry> = self.program.search_units(Some(name), exported).ok()?;
            found
                .into_iter()
                .min_by_key(|entry| entry.value(gimli::DW_AT_location).is_none())
        };
        self.global_variable(
            &self
                .global_entries()
                .ok()?
                .into_iter()
                .find(is_called)
                .or_else(elsewhere)?,
        )
    }
}

impl Entry<'_> {
    /// For a variable that has one slot in the frame throughout.
    fn frame_offset(&self) -> Option<i64> {
        let AttributeValue::Exprloc(expression) = self.value(gimli::DW_AT_location)? else {
            return None;
        };
        match expression.operations(self.unit.inner.encoding()).next() {
            Ok(Some(Operation::FrameOffset { offset })) => Some(offset),
            _ => None,
        }
    }
}

impl Instance<'_> {
    /// Whether DWARF places a parameter in a slot that only the prologue fills, as in unoptimized code.
    pub fn stores_parameters(&self) -> Result<bool> {
        let base_is_caller = match self.entry.value(gimli::DW_AT_frame_base) {
            Some(AttributeValue::Exprloc(base)) => {
                base.0.slice() == [gimli::DW_OP_call_frame_cfa.0]
            }
            _ => false,
        };
        let children = self.entry.children()?;
        let mut parameters = children
            .iter()
            .filter(|child| child.tag() == gimli::DW_TAG_formal_parameter);
        Ok(parameters.any(|it| {
            it.frame_offset()
                .is_some_and(|offset| offset < 0 || !base_is_caller)
        }))
    }
}
