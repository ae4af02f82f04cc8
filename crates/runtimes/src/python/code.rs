//! Code objects, each read once and found again by address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::layout::{BYTES_DATA, Bytecode, Layout, OBJECT_LENGTH, OBJECT_TYPE, STRING_STATE};
use super::lines::LineTable;
use crate::memory::{Pages, Structure, is_unchanged};
use crate::{Function, Memory};

/// In characters. A longer name or path is cut.
const LONGEST_STRING: u64 = 1024;
/// In bytes, for a function's bytecode and for its line table.
const LARGEST_CODE: u64 = 4 << 20;
/// In bytes: how far before an instruction the start of its code object is looked for.
const FURTHEST_HEADER: u64 = 8 << 10;
/// In bytes of the objects read, for each process. Past this, all are read anew.
const CACHE_LIMIT: usize = 8 << 20;
/// For each process. Past this, all are learned anew.
const MOST_CALLS: usize = 64 << 10;

pub(super) struct Code {
    pub address: u64,
    /// Unlike the address, it does not pass to another object.
    pub serial: u64,
    pub function: Arc<Function>,
    pub bytecode: Range<u64>,
    pub lines: LineTable,
    /// The offsets of the instructions that pop the frame, in order.
    returns: Vec<u64>,
    /// What tells this object from a later one at its address.
    identity: Vec<Structure>,
}

impl Code {
    pub fn returns_at(&self, offset: u64) -> bool {
        self.returns.binary_search(&offset).is_ok()
    }

    /// From 3.13 on, a frame with this code lies under each `__init__`, to check its result.
    pub fn is_hidden(&self) -> bool {
        self.function.name == "__init__" && self.function.file == "__init__"
    }
}

/// That the instruction at `offset` in one function has called another. Both are given by their
/// serials.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub caller: u64,
    pub offset: u64,
    pub callee: u64,
}

pub(super) struct Codes {
    /// The address of `PyCode_Type`.
    code_type: u64,
    by_address: HashMap<u64, Arc<Code>>,
    /// Empty in 3.10, where functions with equal bytecode share it.
    by_bytecode: BTreeMap<u64, Arc<Code>>,
    bytes_read: usize,
    last_serial: u64,
    calls: HashSet<Call>,
}

impl Codes {
    pub fn new(code_type: u64) -> Codes {
        Codes {
            code_type,
            by_address: HashMap::new(),
            by_bytecode: BTreeMap::new(),
            bytes_read: 0,
            last_serial: 0,
            calls: HashSet::new(),
        }
    }

    pub fn learn_call(&mut self, call: Call) {
        if self.calls.len() >= MOST_CALLS {
            self.calls.clear();
        }
        self.calls.insert(call);
    }

    pub fn knows_call(&self, call: Call) -> bool {
        self.calls.contains(&call)
    }

    pub fn get(&mut self, memory: &dyn Memory, layout: &Layout, address: u64) -> Option<Arc<Code>> {
        if let Some(code) = self.by_address.get(&address) {
            return Some(code.clone());
        }
        if self.bytes_read > CACHE_LIMIT {
            *self = Codes {
                last_serial: self.last_serial,
                ..Codes::new(self.code_type)
            };
        }
        let code = Arc::new(self.read(memory, layout, address)?);
        if let Bytecode::Apart(_) = layout.bytecode {
            self.by_address.insert(address, code.clone());
            return Some(code);
        }
        // Whatever lay here before has been freed.
        while let Some((_, old)) = self.by_bytecode.range(..code.bytecode.end).next_back()
            && old.bytecode.end > code.bytecode.start
        {
            self.forget(&old.clone());
        }
        self.by_address.insert(address, code.clone());
        self.by_bytecode.insert(code.bytecode.start, code.clone());
        Some(code)
    }

    /// The known code whose bytecode holds `address`, or ends there.
    pub fn containing(&self, address: u64) -> Option<&Arc<Code>> {
        let (_, code) = self.by_bytecode.range(..=address).next_back()?;
        if address <= code.bytecode.end {
            Some(code)
        } else {
            None
        }
    }

    /// The same for code that may not be known yet.
    pub fn find_around(
        &mut self,
        memory: &dyn Memory,
        layout: &Layout,
        instruction: u64,
    ) -> Option<Arc<Code>> {
        if self.containing(instruction).is_none() {
            let header = self.header_before(memory, instruction)?;
            self.get(memory, layout, header);
        }
        self.containing(instruction).cloned()
    }

    /// The nearest address at which a code object starts.
    fn header_before(&self, memory: &dyn Memory, instruction: u64) -> Option<u64> {
        let mut pages = Pages::new(memory);
        for distance in (16..FURTHEST_HEADER).step_by(8) {
            let address = (instruction & !7).checked_sub(distance)?;
            if pages.word(address, OBJECT_TYPE)? == self.code_type {
                return Some(address);
            }
        }
        None
    }

    /// Says whether any of these code objects has been freed and replaced.
    pub fn forget_replaced<'a>(
        &mut self,
        memory: &dyn Memory,
        codes: impl IntoIterator<Item = &'a Arc<Code>>,
    ) -> bool {
        let mut codes = Vec::from_iter(codes);
        codes.sort_by_key(|code| code.address);
        codes.dedup_by_key(|code| code.address);
        let identities: Vec<_> = codes.iter().flat_map(|code| &code.identity).collect();
        if is_unchanged(memory, &identities) {
            return false;
        }
        for code in codes {
            self.forget(code);
        }
        true
    }

    fn forget(&mut self, code: &Code) {
        self.by_address.remove(&code.address);
        self.by_bytecode.remove(&code.bytecode.start);
    }

    fn read(&mut self, memory: &dyn Memory, layout: &Layout, address: u64) -> Option<Code> {
        let object = memory.structure(address, layout.code_line_table.checked_add(8)?)?;
        if object.word(OBJECT_TYPE)? != self.code_type {
            return None;
        }
        let name = Text::read(memory, layout, object.word(layout.code_name)?)?;
        let file = Text::read(memory, layout, object.word(layout.code_file)?)?;
        let first_line = object.u32(layout.code_first_line)?;
        let table = bytes_object(memory, object.word(layout.code_line_table)?)?;
        let lines = match layout.bytecode {
            Bytecode::Apart(_) => LineTable::from_pairs(&table.bytes, first_line),
            Bytecode::Inline(_) => LineTable::from_locations(&table.bytes, first_line),
        };
        let bytecode = match layout.bytecode {
            Bytecode::Apart(offset) => bytes_object(memory, object.word(offset)?)?,
            Bytecode::Inline(offset) => {
                let length = object.word(OBJECT_LENGTH)?.checked_mul(2)?;
                limited(memory, object.address_of(offset), length)?
            }
        };
        let mut returns = Vec::new();
        for (index, [opcode, _]) in bytecode.bytes.as_chunks().0.iter().enumerate() {
            if layout.return_opcodes.contains(opcode) {
                returns.push(2 * index as u64);
            }
        }
        // The pointers to the file, the name and the line table lie together.
        let pointers = layout.code_line_table.checked_sub(layout.code_file)? + 8;
        let identity = vec![
            object.part(layout.code_first_line, 4)?,
            object.part(layout.code_file, pointers as usize)?,
            name.copy,
            file.copy,
        ];
        self.bytes_read += 512 + name.text.len() + file.text.len() + table.bytes.len();
        self.last_serial += 1;
        Some(Code {
            address,
            serial: self.last_serial,
            function: Arc::new(Function {
                name: name.text,
                file: file.text,
            }),
            bytecode: bytecode.address..bytecode.address.checked_add(bytecode.bytes.len() as u64)?,
            lines,
            returns,
            identity,
        })
    }
}

fn limited(memory: &dyn Memory, address: u64, length: u64) -> Option<Structure> {
    if length > LARGEST_CODE {
        return None;
    }
    Some(Structure {
        address,
        bytes: memory.bytes(address, length as usize)?,
    })
}

fn bytes_object(memory: &dyn Memory, address: u64) -> Option<Structure> {
    let length = memory.word(address, OBJECT_LENGTH)?;
    limited(memory, address.checked_add(BYTES_DATA)?, length)
}

/// A `str` object.
struct Text {
    text: String,
    /// Its characters, with the zero that follows them.
    copy: Structure,
}

impl Text {
    fn read(memory: &dyn Memory, layout: &Layout, address: u64) -> Option<Text> {
        const COMPACT: u32 = 1 << 5;
        const ASCII: u32 = 1 << 6;
        let object = memory.structure(address, STRING_STATE + 4)?;
        let state = object.u32(STRING_STATE)?;
        let width = (state >> 2 & 7) as usize;
        if state & COMPACT == 0 || ![1, 2, 4].contains(&width) {
            return None;
        }
        let header = if state & ASCII != 0 {
            layout.ascii_header
        } else {
            layout.unicode_header
        };
        let length = object.word(OBJECT_LENGTH)?.min(LONGEST_STRING);
        let copy = memory.structure(object.address_of(header), (length + 1) * width as u64)?;

        let mut text = String::new();
        for unit in copy.bytes.chunks(width).take(length as usize) {
            let mut value = [0; 4];
            value[..width].copy_from_slice(unit);
            let character = char::from_u32(u32::from_le_bytes(value));
            text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        Some(Text { text, copy })
    }
}
