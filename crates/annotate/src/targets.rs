//! Names for the addresses that instructions refer to.

use std::cell::OnceCell;
use std::sync::Arc;

use base::text::printable;
use base::{LinkAddress, RuntimeAddress};
use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use objfile::SymbolTable;
use objfile::elf::{Elf, Relocation, SymbolSection};
use symbols::{Code, Object, ObjectKind, Position, Symbolizer};

use crate::decode::{Decoded, Machine};
use crate::{Flow, Routine, Target};

/// The rest of the address space in which a function ran.
///
/// The caller of [`crate::Annotator::annotate`] supplies it from the recording. It is asked only
/// about kernel and JIT code, whose branches lead straight into other objects. An empty answer
/// costs a name and nothing else.
pub trait Neighbours {
    /// What lay at `address`, beside `object`.
    fn beside(
        &self,
        object: &Object,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<(Arc<Object>, Position)>;

    /// Where to look for the functions that a module imports: its kernel, and other modules.
    fn providers(&self, module: &Object) -> Vec<Arc<Object>>;
}

/// What is learnt of an object once, for all of its functions.
#[derive(Default)]
pub(crate) struct Tables {
    /// Variables have no position where they take no room in the file.
    data: OnceCell<Option<SymbolTable>>,
    slots: OnceCell<HashMap<u64, Slot>>,
    definitions: OnceCell<HashMap<BString, Definition>>,
}

impl Tables {
    fn definition(&self, object: &Object, name: &[u8]) -> Option<Definition> {
        let definitions = self.definitions.get_or_init(|| definitions(object));
        definitions.get(name.as_bstr()).copied()
    }
}

/// Where an object has the function of some name.
#[derive(Clone, Copy, PartialEq)]
enum Definition {
    At(Position),
    /// The tables do not say which of them is exported.
    Several,
}

/// What the dynamic linker puts into an entry of the global offset table.
enum Slot {
    Own(u64),
    Imported(BString),
}

/// An object that a module may call into.
pub(crate) struct Provider<'a> {
    pub object: &'a Arc<Object>,
    pub tables: &'a Tables,
}

/// The fields of the same names of an [`crate::Instruction`].
#[derive(Default)]
pub(crate) struct Named {
    pub target: Option<Target>,
    pub reference: Option<Target>,
}

/// Names what the instructions of one function refer to.
pub(crate) struct Namer<'a> {
    pub symbolizer: &'a Symbolizer,
    pub neighbours: &'a dyn Neighbours,
    pub routine: &'a Routine,
    pub code: &'a Code,
    pub machine: Machine,
    pub tables: &'a Tables,
    pub providers: Vec<Provider<'a>>,
}

impl Namer<'_> {
    /// `previous` is the instruction before `decoded`.
    pub fn name(&self, decoded: &Decoded, previous: Option<&Decoded>) -> Named {
        let mut named = Named::default();
        let encoded = decoded.target.map(|address| self.at(address));
        match (encoded, self.relocation_for(decoded, previous)) {
            (Some(encoded), Some(name)) => named.target = Some(self.relocate(name, Some(encoded))),
            (Some(encoded), None) => named.target = Some(encoded),
            (None, Some(name)) => named.reference = Some(self.relocate(name, None)),
            (None, None) => named.reference = self.reference_of(decoded),
        }
        named
    }

    fn reference_of(&self, decoded: &Decoded) -> Option<Target> {
        let address = decoded.reference?;
        if matches!(decoded.flow, Flow::Call | Flow::Jump)
            && let Some(function) = self.through_got(address)
        {
            return Some(function);
        }
        Some(self.at(address))
    }

    /// What the module loader makes the instruction refer to. RISC-V relocates a far address at the
    /// first of its two instructions, and it is shown at the second.
    fn relocation_for(&self, decoded: &Decoded, previous: Option<&Decoded>) -> Option<&[u8]> {
        if decoded.mnemonic == "auipc" {
            return None;
        }
        let relocated = match previous {
            Some(previous) if previous.mnemonic == "auipc" && decoded.reference.is_some() => {
                previous
            }
            _ => decoded,
        };
        let start = self.code.address.0.wrapping_add(relocated.offset as u64);
        let references = &self.code.references;
        let (place, name) =
            references.get(references.partition_point(|(place, _)| place.0 < start))?;
        (place.0 - start < relocated.len as u64).then_some(name)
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
        let address = LinkAddress(self.machine.wrap(address));
        let distance = address.0.wrapping_sub(self.code.address.0);
        if distance < self.code.bytes.len() as u64 {
            return self.inside(distance);
        }
        match self.other_function(address, distance) {
            Some(found) => Target {
                address: found.address.or(Some(address)),
                ..found
            },
            None => Target {
                address: Some(address),
                name: self.variable(address),
                ..Target::default()
            },
        }
    }

    /// `distance` is that of `address` from the start of this function.
    fn other_function(&self, address: LinkAddress, distance: u64) -> Option<Target> {
        let object = &self.routine.object;
        // The segments of a file need not lie in it as they do in memory.
        if matches!(object.kind(), ObjectKind::File | ObjectKind::Vdso) {
            let offset = object.elf()?.offset_of(address)?;
            return self.function_at(object, Position(offset.0));
        }
        let runtime = self
            .machine
            .wrap(self.routine.start.0.wrapping_add(distance));
        match self
            .neighbours
            .beside(object, RuntimeAddress(runtime), self.routine.time)
        {
            Some((neighbour, position)) => self.function_at(&neighbour, position),
            None => self.function_at(object, Position(runtime)),
        }
    }

    fn variable(&self, LinkAddress(address): LinkAddress) -> Option<String> {
        let object = &self.routine.object;
        let table = self
            .tables
            .data
            .get_or_init(|| object.symbol_elf()?.symbol_table().ok());
        let symbol = table.as_ref()?.find(address)?;
        Some(self.label(symbol.name, address - symbol.start))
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

    /// The target of a field that the module loader fills in. `encoded` is where the bytes in the
    /// file lead.
    fn relocate(&self, reference: &[u8], encoded: Option<Target>) -> Target {
        let (name, offset) = split_offset(reference).unwrap_or((reference, 0));
        let label = Some(self.label(name, offset));
        if let Some(encoded) = encoded
            && encoded.name == label
        {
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

    /// Where a name is defined, unless that is in doubt.
    fn definition(&self, name: &[u8]) -> Option<(&Arc<Object>, Position)> {
        let own = &self.routine.object;
        let mut found = Vec::new();
        if let Some(definition) = self.tables.definition(own, name) {
            found.push((own, definition));
        } else {
            for Provider { object, tables } in &self.providers {
                found.extend(
                    tables
                        .definition(object, name)
                        .map(|definition| (*object, definition)),
                );
            }
        }
        match found[..] {
            [(object, Definition::At(start))] => Some((object, start)),
            _ => None,
        }
    }

    /// The function that a branch through the slot of the global offset table at `address` reaches.
    fn through_got(&self, address: u64) -> Option<Target> {
        let elf = self.routine.object.elf()?;
        let target = match self.tables.slots.get_or_init(|| slots(elf)).get(&address) {
            Some(Slot::Imported(name)) => Target {
                name: Some(self.label(name, 0)),
                ..Target::default()
            },
            Some(Slot::Own(function)) => self.at(*function),
            None => self.at(stored_in_got(elf, address)?),
        };
        let name = target.name? + "@got";
        Some(Target {
            address: Some(LinkAddress(address)),
            name: Some(name),
            ..target
        })
    }
}

/// Takes `name+0x10` apart.
fn split_offset(reference: &[u8]) -> Option<(&[u8], u64)> {
    let (name, digits) = reference.rsplit_once_str("+0x")?;
    Some((name, u64::from_str_radix(digits.to_str().ok()?, 16).ok()?))
}

fn definitions(object: &Object) -> HashMap<BString, Definition> {
    let mut definitions = HashMap::new();
    for function in object.functions() {
        let here = Definition::At(function.start);
        let known = definitions.entry(function.name.into()).or_insert(here);
        if *known != here {
            *known = Definition::Several;
        }
    }
    definitions
}

fn is_in_got(elf: &Elf, address: u64) -> bool {
    [".got", ".got.plt"]
        .into_iter()
        .filter_map(|name| elf.section(name))
        .any(|table| table.contains(address))
}

/// A static program, or one with packed relocations, has the address in the slot itself.
fn stored_in_got(elf: &Elf, address: u64) -> Option<u64> {
    if !is_in_got(elf, address) {
        return None;
    }
    let slot = elf.bytes_at(LinkAddress(address), elf.word_size as u64)?;
    let function = elf.endian.word_at(&slot, 0, elf.word_size)?;
    (function != 0).then_some(function)
}

/// Damaged relocations cost only these names: the slot is then shown by its address.
fn slots(elf: &Elf) -> HashMap<u64, Slot> {
    let symbols = elf.dynsym().ok().flatten();
    let mut slots = HashMap::new();
    for relocation in elf.dynamic_relocations() {
        if is_in_got(elf, relocation.offset)
            && let Some(slot) = slot_of(elf, &relocation, symbols.as_ref())
        {
            slots.insert(relocation.offset, slot);
        }
    }
    slots
}

fn slot_of(elf: &Elf, relocation: &Relocation, symbols: Option<&SymbolSection>) -> Option<Slot> {
    if relocation.symbol == 0 {
        return Some(Slot::Own(relocation.addend? as u64));
    }
    let symbols = symbols?;
    let symbol = symbols.get(relocation.symbol as usize)?;
    Some(match symbol.section_index() {
        Some(_) => Slot::Own(elf.symbol_address(&symbol)),
        None => Slot::Imported(symbols.name(&symbol).into()),
    })
}
