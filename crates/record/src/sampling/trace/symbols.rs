//! Where the functions that an address filter names lie: at an address in the kernel, or at an
//! offset in a file.

use std::ops::Range;
use std::path::Path;

use base::LinkAddress;
use base::file::{Bytes, open_regular};
use objfile::elf::Elf;
use objfile::{Binding, kallsyms};

/// Which of several functions of one name is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Only,
    Global,
    /// From 1, by address.
    Nth(usize),
}

pub enum Symbols {
    File { elf: Box<Elf>, name: String },
    Kernel { list: Vec<u8> },
}

struct Function {
    range: Range<u64>,
    is_global: bool,
}

impl Symbols {
    /// Without a path, the running kernel's.
    pub fn of(path: Option<&Path>) -> Result<Symbols, String> {
        let Some(path) = path else {
            let list = std::fs::read("/proc/kallsyms");
            let list = list.map_err(|error| format!("cannot read /proc/kallsyms: {error}"))?;
            return Ok(Symbols::Kernel { list });
        };
        let name = path.display().to_string();
        let bytes = open_regular(path).and_then(|file| Bytes::map(&file));
        let bytes = bytes.map_err(|error| format!("cannot read {name}: {error}"))?;
        let elf = Elf::parse(bytes).map_err(|error| format!("cannot read {name}: {error}"))?;
        Ok(Symbols::File {
            elf: elf.into(),
            name,
        })
    }

    /// `*` is all the code.
    pub fn find(&self, name: &str, choice: Choice) -> Result<Range<u64>, String> {
        let (mut found, place) = match self {
            Symbols::File { elf, .. } if name == "*" => return Ok(0..elf.bytes().len() as u64),
            Symbols::File { elf, name: file } => (in_file(elf, name), file.as_str()),
            Symbols::Kernel { list } => (in_kernel(list, name)?, "the kernel"),
        };
        found.sort_by_key(|function| function.range.start);
        found.dedup_by_key(|function| function.range.start);
        let count = found.len();
        let chosen = match choice {
            Choice::Only if count > 1 => {
                return Err(format!(
                    "{place} has {count} functions `{name}`; choose one by address with `{name} #1` \
                     to `#{count}`, or the global one with `#g`"
                ));
            }
            Choice::Only => found.first(),
            Choice::Global => found.iter().find(|function| function.is_global),
            Choice::Nth(number) => found.get(number.wrapping_sub(1)),
        };
        match (chosen, self) {
            (Some(function), _) => Ok(function.range.clone()),
            (None, _) if count > 0 => Err(format!(
                "none of the functions `{name}` in {place} fits its `#`"
            )),
            (None, Symbols::File { .. }) => Err(format!("{place} has no function `{name}`")),
            (None, Symbols::Kernel { .. }) => Err(format!(
                "the kernel has no function `{name}`; for a program's, add `@ FILE`"
            )),
        }
    }
}

fn in_file(elf: &Elf, name: &str) -> Vec<Function> {
    let mut found = Vec::new();
    for table in [elf.symtab(), elf.dynsym()].into_iter().flatten().flatten() {
        for symbol in table.iter() {
            if symbol.is_function()
                && symbol.section_index().is_some()
                && table.name(&symbol) == name.as_bytes()
                && let Some(offset) = elf.offset_of(LinkAddress(elf.symbol_address(&symbol)))
            {
                found.push(Function {
                    range: offset.0..offset.0.saturating_add(symbol.size),
                    is_global: symbol.binding() == Binding::Global,
                });
            }
        }
    }
    found
}

/// A function reaches to the next symbol.
fn in_kernel(list: &[u8], name: &str) -> Result<Vec<Function>, String> {
    let mut addresses: Vec<u64> = kallsyms::entries(list).map(|it| it.address).collect();
    addresses.sort_unstable();
    if addresses.last().is_none_or(|&highest| highest == 0) {
        return Err(
            "/proc/kallsyms hides the kernel's addresses; run as root, or for a \
                    program's function add `@ FILE`"
                .into(),
        );
    }
    if name == "*" {
        let [start, end] = ["_stext", "_etext"].map(|name| kallsyms::address_of(list, name));
        let whole = start.zip(end).map(|(start, end)| Function {
            range: start..end.max(start),
            is_global: true,
        });
        return Ok(Vec::from_iter(whole));
    }

    let mut found = Vec::new();
    for entry in kallsyms::entries(list) {
        if entry.is_code() && entry.name == name.as_bytes() {
            let next = addresses.partition_point(|&address| address <= entry.address);
            found.push(Function {
                range: entry.address..addresses.get(next).copied().unwrap_or(entry.address),
                is_global: entry.kind == b'T',
            });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namesakes_in_the_kernel_have_to_be_told_apart() {
        let list = "1000 T _stext\n1000 t probe\n1040 T probe\n1100 T schedule\n1180 T _etext\n";
        let kernel = Symbols::Kernel { list: list.into() };
        assert_eq!(kernel.find("schedule", Choice::Only), Ok(0x1100..0x1180));
        assert_eq!(kernel.find("probe", Choice::Nth(1)), Ok(0x1000..0x1040));
        assert_eq!(kernel.find("probe", Choice::Global), Ok(0x1040..0x1100));
        assert_eq!(kernel.find("*", Choice::Only), Ok(0x1000..0x1180));
        assert!(
            kernel
                .find("probe", Choice::Only)
                .unwrap_err()
                .contains("2 functions")
        );

        let hidden = Symbols::Kernel {
            list: b"0000 T schedule\n".into(),
        };
        assert!(
            hidden
                .find("schedule", Choice::Only)
                .unwrap_err()
                .contains("hides")
        );
    }
}
