//! A compact table from addresses to names, whatever they came from.

use std::cmp::Reverse;

use base::file::Bytes;

/// From the least to the most preferred among aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// A name for a place, not for what lies there.
    Marker,
    Weak,
    Local,
    Global,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a [u8],
}

/// Whether a symbol only marks a kind of code (`$x`, `$d`) or is the assembler's own label.
pub fn is_mapping_symbol(name: &[u8]) -> bool {
    matches!(
        name,
        [b'$', b'a' | b'd' | b't' | b'x', ..] | [b'.', b'L', ..] | [b'L', b'0', 1, ..]
    )
}

/// Names may overlap in a string table, so without a limit each could cost as much as the whole
/// table.
const MAX_NAME_LEN: usize = 64 << 10;

/// The NUL-terminated name that `strings` starts with.
#[inline]
pub(crate) fn first_name(strings: &[u8]) -> &[u8] {
    let strings = &strings[..strings.len().min(MAX_NAME_LEN)];
    &strings[..memchr::memchr(0, strings).unwrap_or(strings.len())]
}

const NO_PARENT: u32 = u32::MAX;
/// The largest gap that can be alignment.
const MAX_STRETCH: u64 = 4 << 20;

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    name: u32,
    /// The nearest earlier entry that reaches past this one's start.
    parent: u32,
    binding: Binding,
    /// The size was given, and is not just the distance to what follows.
    sized: bool,
}

impl Entry {
    fn covers(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < u64::from(self.size)
    }
}

/// NUL-terminated names: a file's string table, which is not copied, followed by names of our own.
#[derive(Default)]
struct Names {
    file: Bytes,
    own: Vec<u8>,
}

impl Names {
    fn at(&self, offset: u32) -> &[u8] {
        let offset = offset as usize;
        let strings = match offset.checked_sub(self.file.len()) {
            None => &self.file[offset..],
            Some(offset) => self.own.get(offset..).unwrap_or_default(),
        };
        first_name(strings)
    }
}

/// Symbols may nest, and several may share an address. Made by a [`SymbolTableBuilder`].
#[derive(Default)]
pub struct SymbolTable {
    /// By address; among aliases the preferred one comes last.
    entries: Vec<Entry>,
    names: Names,
}

impl SymbolTable {
    /// The innermost symbol that covers `address`.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let (before, _) = self.split_after(address);
        let mut entry = before.last()?;
        while !entry.covers(address) {
            entry = self.entries.get(entry.parent as usize)?;
        }
        Some(self.symbol(entry))
    }

    /// The last symbol at or before `address`, if another follows it. One that ends too early is
    /// made to reach the next.
    pub fn at_or_before(&self, address: u64) -> Option<Symbol<'_>> {
        let (before, after) = self.split_after(address);
        let entry = before.last()?;
        let next = after.first();
        let symbol = self.symbol(entry);
        if entry.covers(address) && (entry.sized || next.is_some()) {
            return Some(symbol);
        }
        let size = next?.start - entry.start;
        (size <= MAX_STRETCH).then_some(Symbol { size, ..symbol })
    }

    /// Whether a symbol that was given a size starts at `address`.
    pub fn is_sized_at(&self, address: u64) -> bool {
        let (before, _) = self.split_after(address);
        before
            .last()
            .is_some_and(|entry| entry.start == address && entry.sized)
    }

    /// Every symbol in the order of addresses, aliases included.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Symbol<'_>> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }

    pub fn named(&self, name: &[u8]) -> Option<Symbol<'_>> {
        self.iter().find(|symbol| symbol.name == name)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries that start at or before `address`, and the rest.
    fn split_after(&self, address: u64) -> (&[Entry], &[Entry]) {
        let count = self.entries.partition_point(|entry| entry.start <= address);
        self.entries.split_at(count)
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        Symbol {
            start: entry.start,
            size: entry.size.into(),
            name: self.names.at(entry.name),
        }
    }
}

#[derive(Default)]
pub struct SymbolTableBuilder {
    entries: Vec<Entry>,
    names: Names,
}

impl SymbolTableBuilder {
    pub fn with_capacity(symbols: usize) -> SymbolTableBuilder {
        let names = Names {
            file: Bytes::default(),
            own: Vec::with_capacity(symbols.saturating_mul(24)),
        };
        SymbolTableBuilder {
            entries: Vec::with_capacity(symbols),
            names,
        }
    }

    /// A builder whose symbols may take their names from the string table `strings`.
    pub fn with_strings(strings: Bytes) -> SymbolTableBuilder {
        SymbolTableBuilder {
            entries: Vec::new(),
            names: Names {
                file: strings,
                own: Vec::new(),
            },
        }
    }

    /// A symbol of size 0 ends at the next one, and at `region_end` at the latest.
    pub fn push(&mut self, start: u64, size: u64, region_end: u64, binding: Binding, name: &[u8]) {
        if let Ok(offset) = u32::try_from(self.names.file.len() + self.names.own.len()) {
            self.names.own.extend_from_slice(name);
            self.names.own.push(0);
            self.push_entry(start, size, region_end, binding, offset);
        }
    }

    /// As `push`, for a name at `offset` in the string table.
    pub fn push_from_strings(
        &mut self,
        start: u64,
        size: u64,
        region_end: u64,
        binding: Binding,
        offset: u32,
    ) {
        if (offset as usize) < self.names.file.len() {
            self.push_entry(start, size, region_end, binding, offset);
        }
    }

    fn push_entry(&mut self, start: u64, size: u64, region_end: u64, binding: Binding, name: u32) {
        let reach = if size == 0 {
            region_end.saturating_sub(start)
        } else {
            size
        };
        if reach > 0 {
            let reach = u32::try_from(reach).unwrap_or(u32::MAX);
            self.entries.push(Entry {
                start,
                size: reach,
                name,
                parent: NO_PARENT,
                binding,
                sized: size != 0,
            });
        }
    }

    pub fn finish(self) -> SymbolTable {
        let SymbolTableBuilder { mut entries, names } = self;
        entries.sort_by_key(|entry| entry.start);
        let mut next_start = u64::MAX;
        for aliases in entries.chunk_by_mut(|a, b| a.start == b.start).rev() {
            for entry in aliases.iter_mut().filter(|entry| !entry.sized) {
                entry.size = u64::from(entry.size).min(next_start - entry.start) as u32;
            }
            next_start = aliases[0].start;
            if aliases.len() > 1 {
                aliases.sort_by_key(|entry| preference(entry, names.at(entry.name)));
            }
        }
        link_parents(&mut entries);
        SymbolTable { entries, names }
    }
}

/// The one rule for aliases. It is perf's as far as that goes, and then the alphabet, so that the
/// order of the source never matters. On x86-64, a system call without arguments is one function
/// for both kinds of program, and most programs are 64-bit.
fn preference<'a>(entry: &Entry, name: &'a [u8]) -> impl Ord + use<'a> {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let is_usual = !name.starts_with(b"__ia32_");
    (
        entry.sized,
        entry.binding,
        Reverse(underscores),
        is_usual,
        name.len(),
        Reverse(name),
    )
}

fn link_parents(entries: &mut [Entry]) {
    for index in 1..entries.len() {
        let start = entries[index].start;
        let mut parent = index as u32 - 1;
        while let Some(earlier) = entries.get(parent as usize)
            && !earlier.covers(start)
        {
            parent = earlier.parent;
        }
        entries[index].parent = parent;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(symbols: &[(u64, u64, Binding, &str)]) -> SymbolTable {
        let mut builder = SymbolTableBuilder::default();
        for &(start, size, binding, name) in symbols {
            builder.push(start, size, 0x1000, binding, name.as_bytes());
        }
        builder.finish()
    }

    fn name_at(table: &SymbolTable, address: u64) -> Option<&str> {
        table
            .find(address)
            .map(|symbol| str::from_utf8(symbol.name).unwrap())
    }

    #[test]
    fn sizes_regions_and_nesting() {
        let local = Binding::Local;
        let table = table(&[
            (0x800, 0, local, "last"),
            (0x100, 0x100, local, "outer"),
            (0x140, 0x10, local, "inner"),
        ]);
        let names = [0xff, 0x100, 0x14f, 0x150, 0x200, 0xfff, 0x1000]
            .map(|address| name_at(&table, address));
        assert_eq!(
            names,
            [
                None,
                Some("outer"),
                Some("inner"),
                Some("outer"),
                None,
                Some("last"),
                None
            ]
        );
    }

    #[test]
    fn the_choice_of_alias_does_not_depend_on_the_order() {
        use Binding::*;
        let mut aliases = [
            (Weak, "w"),
            (Local, "local"),
            (Global, "__memcpy"),
            (Global, "memcpz"),
            (Global, "memcpy"),
        ]
        .map(|(binding, name)| (0x10, 8, binding, name));
        for _ in 0..aliases.len() {
            aliases.rotate_left(1);
            assert_eq!(name_at(&table(&aliases), 0x12), Some("memcpy"));
        }
        let both = ["__ia32_sys_getppid", "__x64_sys_getppid"].map(|name| (0x10, 8, Global, name));
        assert_eq!(name_at(&table(&both), 0x12), Some("__x64_sys_getppid"));
    }
}
