//! Names for the addresses that instructions refer to.

use std::cell::OnceCell;
use std::sync::Arc;

use base::text::printable;
use base::{LinkAddress, RuntimeAddress};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::SymbolTable;
use objfile::elf::{Elf, SHT_REL, SHT_RELA};
use symbols::{Code, Object, ObjectKind, Position, Symbolizer};

use crate::decode::{Decoded, Machine};
use crate::{Flow, Neighbours, Routine, Target};

/// What is learnt of an object once, for all of its functions.
#[derive(Default)]
pub(crate) struct Tables {
    /// Variables have no position where they take no room in the file.
    data: OnceCell<Option<SymbolTable>>,
    slots: OnceCell<HashMap<u64, Slot>>,
    /// `None` for a name that several functions share.
    starts: OnceCell<HashMap<BString, Option<Position>>>,
}

/// What the dynamic linker puts into an entry of the global offset table.
enum Slot {
    Own(u64),
    Imported(BString),
}

pub(crate) struct Namer<'a> {
    pub symbolizer: &'a Symbolizer,
    pub neighbours: &'a dyn Neighbours,
    pub routine: &'a Routine,
    pub code: &'a Code,
    pub machine: Machine,
    pub tables: &'a Tables,
    /// For a module: the objects that it may call into.
    pub providers: Vec<(&'a Arc<Object>, &'a Tables)>,
}

impl Namer<'_> {
    /// An instruction's target and its other reference. `previous` is the one before it.
    pub fn name(
        &self,
        decoded: &Decoded,
        previous: Option<&Decoded>,
    ) -> (Option<Target>, Option<Target>) {
        let is_branch = matches!(decoded.flow, Flow::Call | Flow::Jump);
        let target = decoded.target.map(|address| self.at(address));
        // RISC-V relocates a far address at the first of its two instructions.
        let first_half =
            previous.filter(|previous| previous.mnemonic == "auipc" && decoded.reference.is_some());
        let relocated = self
            .relocation_in(first_half.unwrap_or(decoded))
            .filter(|_| decoded.mnemonic != "auipc");
        match (target, relocated) {
            (Some(target), Some(name)) => (Some(self.relocate(name, Some(target))), None),
            (Some(target), None) => (Some(target), None),
            (None, Some(name)) => (None, Some(self.relocate(name, None))),
            (None, None) => {
                let through = |address| {
                    self.slot(address)
                        .filter(|_| is_branch)
                        .unwrap_or_else(|| self.at(address))
                };
                (None, decoded.reference.map(through))
            }
        }
    }

    fn relocation_in(&self, decoded: &Decoded) -> Option<&[u8]> {
        let (references, start) = (
            &self.code.references,
            self.code.address.0.wrapping_add(decoded.offset as u64),
        );
        let (place, name) =
            references.get(references.partition_point(|(place, _)| place.0 < start))?;
        (place.0 - start < decoded.len as u64).then_some(name)
    }

    fn label(&self, raw: &[u8], offset: u64) -> String {
        let name = printable(&self.symbolizer.display_name(raw)).into_owned();
        if offset == 0 {
            name
        } else {
            format!("{name}+{offset:#x}")
        }
    }

    /// What lies at an address, given as the listing shows addresses.
    fn at(&self, address: u64) -> Target {
        let Routine {
            object,
            start,
            time,
            ..
        } = self.routine;
        let address = LinkAddress(self.machine.wrap(address));
        let distance = address.0.wrapping_sub(self.code.address.0);
        if distance < self.code.bytes.len() as u64 {
            return self.inside(distance);
        }
        let position = Position(start.0.wrapping_add(distance));
        let found = match object.kind() {
            // Its segments need not lie in the file as they do in memory.
            ObjectKind::File | ObjectKind::Vdso => {
                (object.elf().and_then(|elf| elf.offset_of(address)))
                    .and_then(|offset| self.function_at(object, Position(offset.0)))
            }
            _ => {
                let position = Position(self.machine.wrap(position.0));
                let neighbour = self
                    .neighbours
                    .beside(object, RuntimeAddress(position.0), *time);
                let (object, position) = neighbour.unwrap_or_else(|| (object.clone(), position));
                self.function_at(&object, position)
            }
        };
        let variable = || {
            let symbol = self
                .tables
                .data
                .get_or_init(|| object.symbol_elf()?.symbol_table().ok())
                .as_ref()?;
            symbol
                .find(address.0)
                .map(|symbol| self.label(symbol.name, address.0 - symbol.start))
        };
        match found {
            Some(found) => Target {
                address: found.address.or(Some(address)),
                ..found
            },
            None => Target {
                address: Some(address),
                name: variable(),
                ..Target::default()
            },
        }
    }

    fn inside(&self, offset: u64) -> Target {
        let address = Some(LinkAddress(self.code.address.0.wrapping_add(offset)));
        Target {
            address,
            name: Some(self.label(&self.routine.name, offset)),
            ..Target::default()
        }
    }

    fn function_at(&self, object: &Arc<Object>, position: Position) -> Option<Target> {
        let function = object.function_at(position, self.routine.time)?;
        Some(Target {
            address: object.link_address(position),
            name: Some(self.label(function.name, position.0.wrapping_sub(function.start.0))),
            instruction: None,
            routine: Some(Routine::new(object, function, self.routine.time)),
        })
    }

    /// The target of a field that the module loader fills in. `encoded` is where the bytes in the file lead.
    fn relocate(&self, reference: &[u8], encoded: Option<Target>) -> Target {
        let offset = |digits: &[u8]| u64::from_str_radix(digits.to_str().ok()?, 16).ok();
        let split = reference
            .rsplit_once_str("+0x")
            .and_then(|(name, digits)| Some((name, offset(digits)?)));
        let (name, offset) = split.unwrap_or((reference, 0));
        let label = Some(self.label(name, offset));
        if let Some(encoded) = encoded.filter(|encoded| encoded.name == label) {
            return encoded;
        }
        if name == self.routine.name && offset < self.code.bytes.len() as u64 {
            return self.inside(offset);
        }
        let placed = self.definition(name).and_then(|(object, start)| {
            self.function_at(object, Position(start.0.wrapping_add(offset)))
        });
        Target {
            name: label,
            ..placed.unwrap_or_default()
        }
    }

    /// Where a name is defined, unless that is in doubt: the tables do not say which of two functions is exported.
    fn definition(&self, name: &[u8]) -> Option<(&Arc<Object>, Position)> {
        let start_in = |object, tables: &Tables| {
            tables
                .starts
                .get_or_init(|| starts(object))
                .get(name.as_bstr())
                .copied()
        };
        if let Some(start) = start_in(&self.routine.object, self.tables) {
            return Some((&self.routine.object, start?));
        }
        let mut all = self
            .providers
            .iter()
            .filter_map(|(object, tables)| Some((*object, start_in(object, tables)?)));
        let ((object, start), None) = (all.next()?, all.next()) else {
            return None;
        };
        Some((object, start?))
    }

    /// The function that a branch through the table entry at `address` reaches.
    fn slot(&self, address: u64) -> Option<Target> {
        let elf = self.routine.object.elf()?;
        let own = |function: u64| Some(self.at(function)).filter(|target| target.name.is_some());
        let target = match self.tables.slots.get_or_init(|| slots(elf)).get(&address) {
            Some(Slot::Imported(name)) => Target {
                name: Some(self.label(name, 0)),
                ..Target::default()
            },
            Some(Slot::Own(function)) => own(*function)?,
            None => own(stored_in_table(elf, address)?)?,
        };
        Some(Target {
            address: Some(LinkAddress(address)),
            name: target.name.map(|name| name + "@got"),
            ..target
        })
    }
}

fn starts(object: &Object) -> HashMap<BString, Option<Position>> {
    let mut starts = HashMap::new();
    for function in object.functions() {
        let start = starts
            .entry(function.name.into())
            .or_insert(Some(function.start));
        *start = start.filter(|start| *start == function.start);
    }
    starts
}

fn in_table(elf: &Elf, address: u64) -> bool {
    let mut tables = [".got", ".got.plt"]
        .into_iter()
        .filter_map(|name| elf.section(name));
    tables.any(|table| (table.address..table.end()).contains(&address))
}

/// A static program, or one with packed relocations, has the address in the entry itself.
fn stored_in_table(elf: &Elf, address: u64) -> Option<u64> {
    let entry = elf
        .bytes_at(LinkAddress(address), elf.word_size as u64)
        .filter(|_| in_table(elf, address))?;
    elf.endian
        .word_at(&entry, 0, elf.word_size)
        .filter(|function| *function != 0)
}

/// Damaged relocations cost only these names: the entry is then shown by its address.
fn slots(elf: &Elf) -> HashMap<u64, Slot> {
    let symbols = elf.dynsym().ok().flatten();
    let tables = elf
        .sections
        .iter()
        .filter(|section| matches!(section.kind, SHT_REL | SHT_RELA) && section.is_loaded());
    let relocations = tables.flat_map(|table| elf.relocations_in(table).unwrap_or_default());
    let slot = |relocation: objfile::elf::Relocation| {
        let slot = match relocation.symbol {
            0 => Slot::Own(relocation.addend? as u64),
            index => {
                let (symbols, symbol) = symbols
                    .as_ref()
                    .and_then(|all| Some((all, all.get(index as usize)?)))?;
                match symbol.section_index() {
                    Some(_) => Slot::Own(elf.symbol_address(&symbol)),
                    None => Slot::Imported(symbols.name(&symbol).into()),
                }
            }
        };
        in_table(elf, relocation.offset).then_some((relocation.offset, slot))
    };
    relocations.filter_map(slot).collect()
}
