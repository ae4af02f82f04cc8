//! The variables that can be seen from one address.

use gimli::{AttributeValue, Operation};

use super::types::DwarfType;
use super::{Entry, Instance, Viewpoint};
use crate::error::{FetchError, Result};
use crate::value::{Frame, Place, Variable};

type DwarfVariable<'a> = Variable<DwarfType<'a>>;

impl<'a> Viewpoint<'a> {
    pub fn frame(&self) -> Result<Frame<DwarfType<'a>>> {
        let mut variables = Vec::<DwarfVariable>::new();
        for scope in self.scopes.innermost_with_blocks() {
            for entry in scope.variables()? {
                if entry.has(gimli::DW_AT_declaration) {
                    continue;
                }
                if let Some(variable) = entry.as_variable(self.local_place(&entry)) {
                    variables.retain(|outer| outer.name != variable.name);
                    variables.push(variable);
                }
            }
        }
        let returns = self.scopes.innermost_function().entry.type_of()?;
        Ok(Frame {
            variables,
            returns: returns.map(DwarfType::new),
        })
    }

    fn local_place(&self, entry: &Entry<'a>) -> Result<Place> {
        let is_local = entry.tag() == gimli::DW_TAG_variable;
        if self.at_entry && is_local && entry.frame_offset().is_some() {
            return Err(FetchError::NotInitialized.into());
        }
        self.place_of(entry)
    }

    fn global_variable(&self, entry: &Entry<'a>) -> Option<DwarfVariable<'a>> {
        let place = if entry.has(gimli::DW_AT_declaration) {
            let address = self.image.external(&entry.full_name(), self.address);
            address.map(Place::Memory)
        } else {
            self.place_of(entry)
        };
        entry.as_variable(place)
    }

    /// Those that the probed file defines or declares, the definitions first.
    fn global_entries(&self) -> Result<Vec<Entry<'a>>> {
        let code = &self.scopes.outermost().entry;
        let mut entries = code.unit.root()?.child_variables()?;
        // After link-time optimization the code lies in another unit than its source.
        let source = self.scopes.innermost_function().entry.declaration();
        if !source.is_in_unit_of(code) {
            entries.extend(source.unit.root()?.child_variables()?);
        }
        entries.sort_by_key(|entry| !entry.has(gimli::DW_AT_location));
        Ok(entries)
    }

    pub fn globals(&self) -> Result<Vec<DwarfVariable<'a>>> {
        let entries = self.global_entries()?;
        let variables = entries.iter().filter_map(|it| self.global_variable(it));
        Ok(variables.collect())
    }

    /// One of the probed file, or else one that another file exports.
    pub fn global(&self, name: &str) -> Option<DwarfVariable<'a>> {
        let own = self.global_entries().ok()?;
        match own.iter().find(|entry| entry.is_called(name)) {
            Some(entry) => self.global_variable(entry),
            None => self.global_variable(&self.exported(name)?),
        }
    }

    /// Its definition, or else a declaration.
    fn exported(&self, name: &str) -> Option<Entry<'a>> {
        let found = self.program.search_units(Some(name), |unit| {
            let mut entries = unit.root()?.child_variables()?;
            entries.retain(|it| it.is_called(name) && it.owner_of(gimli::DW_AT_external).is_some());
            Ok(entries)
        });
        let entries = found.ok()?.into_iter();
        entries.min_by_key(|entry| !entry.has(gimli::DW_AT_location))
    }
}

impl<'a> Entry<'a> {
    fn is_parameter(&self) -> bool {
        self.tag() == gimli::DW_TAG_formal_parameter
    }

    fn is_called(&self, name: &str) -> bool {
        self.own_name() == Some(name.as_bytes())
    }

    fn child_variables(&self) -> Result<Vec<Entry<'a>>> {
        let mut children = self.children()?;
        children.retain(|child| child.is_parameter() || child.tag() == gimli::DW_TAG_variable);
        Ok(children)
    }

    /// `None` without a name or a type.
    fn as_variable(&self, place: Result<Place>) -> Option<DwarfVariable<'a>> {
        Some(Variable {
            name: String::from_utf8_lossy(self.own_name()?).into(),
            is_parameter: self.is_parameter(),
            of: DwarfType::new(self.type_of().ok()??),
            place,
        })
    }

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

impl<'a> Instance<'a> {
    /// The abstract function has every variable, in the order of the source; a copy has those that
    /// survive, with their places.
    fn variables(&self) -> Result<Vec<Entry<'a>>> {
        let mut copies = self.entry.child_variables()?;
        let Some(origin) = self.entry.follow(gimli::DW_AT_abstract_origin)? else {
            return Ok(copies);
        };
        let mut entries = Vec::new();
        for declared in origin.child_variables()? {
            let copy = copies
                .iter()
                .position(|copy| copy.with_origins().any(|origin| origin == declared));
            match copy {
                Some(index) => entries.push(copies.remove(index)),
                None => entries.push(declared),
            }
        }
        entries.append(&mut copies);
        Ok(entries)
    }

    /// Whether DWARF places a parameter in a slot that only the prologue fills, as in unoptimized
    /// code.
    pub fn stores_parameters(&self) -> Result<bool> {
        let base_is_in_caller = match self.entry.value(gimli::DW_AT_frame_base) {
            Some(AttributeValue::Exprloc(base)) => {
                base.0.slice() == [gimli::DW_OP_call_frame_cfa.0]
            }
            _ => false,
        };
        for child in self.entry.children()? {
            if child.is_parameter()
                && let Some(offset) = child.frame_offset()
                && (offset < 0 || !base_is_in_caller)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
