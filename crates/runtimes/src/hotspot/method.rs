//! Java methods: their names, and the lines of their bytecode.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::RECHECK_AFTER;
use super::layout::{Layout, MethodLayout};
use super::numbers::Numbers;
use crate::memory::{Structure, is_unchanged};
use crate::{Frame, Function, Memory};

/// For each process. Past this, all are read anew.
const MOST_METHODS: usize = 16 << 10;
/// In bytes. A longer name is cut.
const LONGEST_SYMBOL: u16 = 1024;
/// In bytes. Instructions that only a later part describes get no line.
const LARGEST_LINE_TABLE: u64 = 16 << 10;
const HAS_LINE_TABLE: u16 = 1;

pub(super) struct Method {
    function: Arc<Function>,
    /// Where its bytecode lies.
    pub bytecode: Range<u64>,
    /// By start.
    lines: Vec<Line>,
    /// What tells this method from a later one at its address, after its class is unloaded.
    identity: Vec<Structure>,
}

struct Line {
    start: u32,
    line: u32,
}

impl Method {
    /// `index` is an offset in its bytecode.
    pub fn frame(&self, index: Option<u32>) -> Frame {
        Frame {
            function: self.function.clone(),
            line: index.and_then(|index| self.line_at(index)),
        }
    }

    fn line_at(&self, index: u32) -> Option<u32> {
        let passed = self.lines.partition_point(|line| line.start <= index);
        Some(self.lines[..passed].last()?.line)
    }

    fn read(memory: &dyn Memory, layout: &Layout, address: u64) -> Option<Method> {
        let fields = &layout.method;
        let pointer = memory.structure(address.checked_add(fields.const_method)?, 8)?;
        let constant = memory.structure(pointer.word(0)?, fields.const_method_size)?;
        let pool = memory.structure(constant.word(fields.pool)?, fields.pool_size)?;
        let class = pool.word(fields.pool_holder)?;
        let class_pointer = memory.structure(class.checked_add(fields.class_name)?, 8)?;
        let class_name = symbol(memory, fields, class_pointer.word(0)?)?;
        let name = pool_symbol(memory, fields, &pool, constant.u16(fields.name_index)?)?;
        let signature = pool_symbol(memory, fields, &pool, constant.u16(fields.signature_index)?)?;
        let file = match pool.u16(fields.source_file_index)? {
            0 => String::new(),
            index => text(&pool_symbol(memory, fields, &pool, index)?),
        };
        let function = Function {
            name: full_name(&text(&class_name), &text(&name), &text(&signature))?,
            file,
        };

        let start = constant.address_of(fields.const_method_size);
        let bytecode = start..start.checked_add(constant.u16(fields.code_size)?.into())?;
        let mut lines = Vec::new();
        if constant.u16(fields.flags)? & HAS_LINE_TABLE != 0 {
            let end = constant.address_of(8 * u64::from(constant.u32(fields.total_words)?));
            let length = end.checked_sub(bytecode.end)?.min(LARGEST_LINE_TABLE);
            let table = memory.structure(bytecode.end, length)?;
            lines = parse_lines(Numbers::new(&table.bytes, layout.numbers_avoid_zero));
        }
        let indexes = constant.part(fields.name_index, 4)?;
        let identity = vec![pointer, indexes, class_pointer, class_name, name];
        Some(Method {
            function: Arc::new(function),
            bytecode,
            lines,
            identity,
        })
    }
}

#[derive(Default)]
pub(super) struct Methods {
    known: HashMap<u64, Known>,
}

struct Known {
    method: Arc<Method>,
    checked: u64,
}

impl Methods {
    pub fn get(
        &mut self,
        memory: &dyn Memory,
        layout: &Layout,
        address: u64,
        time: u64,
    ) -> Option<Arc<Method>> {
        if let Some(known) = self.known.get_mut(&address) {
            if known.checked.abs_diff(time) < RECHECK_AFTER {
                return Some(known.method.clone());
            }
            if is_unchanged(memory, &Vec::from_iter(&known.method.identity)) {
                known.checked = time;
                return Some(known.method.clone());
            }
        }
        if self.known.len() >= MOST_METHODS {
            self.known.clear();
        }
        let method = Arc::new(Method::read(memory, layout, address)?);
        self.known.insert(
            address,
            Known {
                method: method.clone(),
                checked: time,
            },
        );
        Some(method)
    }
}

fn pool_symbol(
    memory: &dyn Memory,
    fields: &MethodLayout,
    pool: &Structure,
    index: u16,
) -> Option<Structure> {
    let address = memory.word(pool.address_of(fields.pool_size), 8 * u64::from(index))?;
    symbol(memory, fields, address)
}

/// The bytes of a name.
fn symbol(memory: &dyn Memory, fields: &MethodLayout, address: u64) -> Option<Structure> {
    let header = memory.structure(address, fields.symbol_body)?;
    let length = header.u16(fields.symbol_length)?.min(LONGEST_SYMBOL);
    memory.structure(header.address_of(fields.symbol_body), length.into())
}

fn text(symbol: &Structure) -> String {
    String::from_utf8_lossy(&symbol.bytes).into_owned()
}

/// As in `java.util.HashMap.put(Object, Object)`. `None` where the signature is none, which shows
/// that the address was not a method's.
fn full_name(class: &str, name: &str, signature: &str) -> Option<String> {
    let mut rest = signature.strip_prefix('(')?;
    let mut parameters = Vec::new();
    // A signature that was cut has no closing bracket.
    while let Some((parameter, after)) = parameter(rest) {
        parameters.push(parameter);
        rest = after;
    }
    // Java's own tools show the address in the name of a hidden class behind a slash.
    let class = class.replace('/', ".").replace("+0x", "/0x");
    Some(format!("{class}.{name}({})", parameters.join(", ")))
}

/// The first type of a signature, without its package, and what follows it.
fn parameter(signature: &str) -> Option<(String, &str)> {
    let element = signature.trim_start_matches('[');
    let dimensions = signature.len() - element.len();
    let (letter, mut rest) = element.split_at_checked(1)?;
    let name = match letter {
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        "L" => {
            let (class, after) = rest.split_once(';')?;
            rest = after;
            class.rsplit('/').next()?
        }
        _ => return None,
    };
    Some((format!("{name}{}", "[]".repeat(dimensions)), rest))
}

/// Each entry moves both the offset and the line: in one byte, or as two numbers after 255.
fn parse_lines(mut table: Numbers) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut start = 0u32;
    let mut line = 0u32;
    while let Some(byte @ 1..) = table.byte() {
        if byte == 255 {
            let (Some(further), Some(lower)) = (table.signed(), table.signed()) else {
                break;
            };
            start = start.wrapping_add_signed(further);
            line = line.wrapping_add_signed(lower);
        } else {
            start = start.wrapping_add((byte >> 3).into());
            line = line.wrapping_add((byte & 7).into());
        }
        lines.push(Line { start, line });
    }
    lines.sort_by_key(|line| line.start);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_class_and_tells_overloads_apart() {
        let name = full_name("a/b/C$D", "f", "(I[[Ljava/lang/String;J)V");
        assert_eq!(name.as_deref(), Some("a.b.C$D.f(int, String[][], long)"));
        let lambda = full_name("C$$Lambda+0x0012", "run", "()V");
        assert_eq!(lambda.as_deref(), Some("C$$Lambda/0x0012.run()"));
        assert_eq!(full_name("C", "f", "not a signature"), None);
    }
}
