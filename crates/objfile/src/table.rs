//! A compact table from addresses to names, whatever they came from.

use std::cmp::Reverse;

use base::bytes::Sink;
use base::file::Bytes;
use bytemuck::{Pod, Zeroable};

use crate::index::IndexReader;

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

/// One of the names of an address.
#[derive(Clone, Copy)]
pub(crate) struct Alias<'a> {
    pub name: &'a [u8],
    pub binding: Binding,
}

impl Binding {
    /// The opposite of `as u16`.
    pub(crate) fn from_number(number: u16) -> Binding {
        use Binding::*;
        [Marker, Weak, Local, Global][usize::from(number & 3)]
    }
}

/// What a symbol's size rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It was stated, for a function.
    Function,
    /// It was stated, for anything else.
    Data,
    /// It is only the distance to what follows.
    Unsized,
    /// As `Unsized`, for a local symbol without a type. Assemblers make these of the targets of
    /// jumps.
    Label,
}

impl Reach {
    pub fn is_stated(self) -> bool {
        matches!(self, Reach::Function | Reach::Data)
    }

    /// For a source that knows only functions.
    pub fn of_size(size: u64) -> Reach {
        if size == 0 {
            Reach::Unsized
        } else {
            Reach::Function
        }
    }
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
pub(crate) const MAX_NAME_LEN: usize = 64 << 10;

/// The NUL-terminated name that `strings` starts with.
#[inline]
pub(crate) fn first_name(strings: &[u8]) -> &[u8] {
    let strings = &strings[..strings.len().min(MAX_NAME_LEN)];
    &strings[..memchr::memchr(0, strings).unwrap_or(strings.len())]
}

const NO_PARENT: u32 = u32::MAX;
/// The largest gap that can be alignment.
const MAX_STRETCH: u64 = 4 << 20;

/// It is plain data, so that a table can be used straight from a mapped index.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    start: u64,
    size: u32,
    name: u32,
    /// The nearest earlier entry that reaches past this one's start.
    parent: u32,
    binding: u16,
    reach: u16,
}

/// By address; among aliases the preferred one comes last.
enum Entries {
    Built(Vec<Entry>),
    /// Aligned, and of whole entries. Nothing else may be assumed of them.
    Mapped(Bytes),
}

impl Default for Entries {
    fn default() -> Entries {
        Entries::Built(Vec::new())
    }
}

impl std::ops::Deref for Entries {
    type Target = [Entry];

    #[inline]
    fn deref(&self) -> &[Entry] {
        match self {
            Entries::Built(entries) => entries,
            Entries::Mapped(bytes) => bytemuck::cast_slice(bytes),
        }
    }
}

impl Entry {
    fn binding(&self) -> Binding {
        Binding::from_number(self.binding)
    }

    fn reach(&self) -> Reach {
        use Reach::*;
        [Function, Data, Unsized, Label][usize::from(self.reach & 3)]
    }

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
    entries: Entries,
    names: Names,
}

impl SymbolTable {
    pub(crate) fn write_index(&self, index: &mut Sink) {
        index.counted(bytemuck::cast_slice(&self.entries));
        let Names { file, own } = &self.names;
        index.u64((file.len() + own.len()) as u64);
        index.bytes(file).bytes(own);
    }

    pub(crate) fn from_index(index: &mut IndexReader) -> Option<SymbolTable> {
        let entries = index.part()?;
        bytemuck::try_cast_slice::<u8, Entry>(&entries).ok()?;
        Some(SymbolTable {
            entries: Entries::Mapped(entries),
            names: Names {
                file: index.part()?,
                own: Vec::new(),
            },
        })
    }

    /// The innermost symbol that covers `address`.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        Some(self.symbol(self.innermost(address)?))
    }

    /// As [`SymbolTable::find`], but a symbol without a size that starts within a function is part
    /// of that, and ends with it.
    pub(crate) fn owner_of(&self, address: u64) -> Option<(Symbol<'_>, Reach)> {
        let innermost = self.innermost(address)?;
        let mut owner = innermost;
        if !innermost.reach().is_stated()
            && let Some(function) = self.function_around(innermost.start)
        {
            owner = if function.covers(address) {
                function
            } else {
                self.function_around(address)?
            };
        }
        Some((self.symbol(owner), owner.reach()))
    }

    fn innermost(&self, address: u64) -> Option<&Entry> {
        self.covering(address).next()
    }

    fn function_around(&self, address: u64) -> Option<&Entry> {
        self.covering(address)
            .find(|entry| entry.reach() == Reach::Function)
    }

    /// From the inside out.
    fn covering(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let (before, _) = self.split_after(address);
        let outward = std::iter::successors(before.len().checked_sub(1), |&index| {
            let parent = before[index].parent as usize;
            (parent < index).then_some(parent)
        });
        outward
            .map(|index| &before[index])
            .filter(move |entry| entry.covers(address))
    }

    pub(crate) fn starts_after(&self, address: u64) -> impl Iterator<Item = (u64, Reach)> {
        let (_, after) = self.split_after(address);
        after.iter().map(|entry| (entry.start, entry.reach()))
    }

    /// The functions with the same start and size as `symbol`, the preferred one first.
    pub(crate) fn aliases_of(&self, symbol: Symbol) -> impl Iterator<Item = Alias<'_>> {
        let Symbol { start, size, .. } = symbol;
        let (before, _) = self.split_after(start);
        before
            .iter()
            .rev()
            .take_while(move |entry| entry.start == start)
            .filter(move |entry| entry.reach() == Reach::Function && u64::from(entry.size) == size)
            .map(|entry| Alias {
                name: self.names.at(entry.name),
                binding: entry.binding(),
            })
    }

    /// The addresses at which several symbols start, in order.
    pub(crate) fn shared_starts(&self) -> impl Iterator<Item = u64> {
        self.entries
            .chunk_by(|a, b| a.start == b.start)
            .filter(|aliases| aliases.len() > 1)
            .map(|aliases| aliases[0].start)
    }

    pub(crate) fn iter_with_reach(&self) -> impl Iterator<Item = (Symbol<'_>, Reach)> {
        self.entries
            .iter()
            .map(|entry| (self.symbol(entry), entry.reach()))
    }

    /// The last symbol at or before `address`, if another follows it. One that ends too early is
    /// made to reach the next.
    pub fn at_or_before(&self, address: u64) -> Option<Symbol<'_>> {
        let (before, after) = self.split_after(address);
        let entry = before.last().filter(|entry| entry.start <= address)?;
        let next = after.first();
        let symbol = self.symbol(entry);
        if entry.covers(address) && (entry.reach().is_stated() || next.is_some()) {
            return Some(symbol);
        }
        let size = next?.start.checked_sub(entry.start)?;
        (size <= MAX_STRETCH).then_some(Symbol { size, ..symbol })
    }

    /// Whether a symbol that was given a size starts at `address`.
    pub fn is_sized_at(&self, address: u64) -> bool {
        let (before, _) = self.split_after(address);
        before
            .last()
            .is_some_and(|entry| entry.start == address && entry.reach().is_stated())
    }

    /// Every symbol in the order of addresses, aliases included.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Symbol<'_>> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }

    /// Those that other files can link to.
    pub fn globals(&self) -> impl Iterator<Item = Symbol<'_>> {
        let entries = self.entries.iter();
        entries
            .filter(|entry| matches!(entry.binding(), Binding::Global | Binding::Weak))
            .map(|entry| self.symbol(entry))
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
            self.push_entry(
                start,
                size,
                region_end,
                binding,
                Reach::of_size(size),
                offset,
            );
        }
    }

    /// As `push`, for a name at `offset` in the string table.
    pub(crate) fn push_from_strings(
        &mut self,
        start: u64,
        size: u64,
        region_end: u64,
        binding: Binding,
        reach: Reach,
        offset: u32,
    ) {
        if (offset as usize) < self.names.file.len() {
            self.push_entry(start, size, region_end, binding, reach, offset);
        }
    }

    fn push_entry(
        &mut self,
        start: u64,
        size: u64,
        region_end: u64,
        binding: Binding,
        reach: Reach,
        name: u32,
    ) {
        let size = if size == 0 {
            region_end.saturating_sub(start)
        } else {
            size
        };
        if size > 0 {
            let size = u32::try_from(size).unwrap_or(u32::MAX);
            self.entries.push(Entry {
                start,
                size,
                name,
                parent: NO_PARENT,
                binding: binding as u16,
                reach: reach as u16,
            });
        }
    }

    pub fn finish(self) -> SymbolTable {
        let SymbolTableBuilder { mut entries, names } = self;
        entries.sort_by_key(|entry| entry.start);
        let mut next_start = u64::MAX;
        for aliases in entries.chunk_by_mut(|a, b| a.start == b.start).rev() {
            for entry in aliases
                .iter_mut()
                .filter(|entry| !entry.reach().is_stated())
            {
                entry.size = u64::from(entry.size).min(next_start - entry.start) as u32;
            }
            next_start = aliases[0].start;
            if aliases.len() > 1 {
                aliases.sort_by_key(|entry| preference(entry, names.at(entry.name)));
            }
        }
        link_parents(&mut entries);
        SymbolTable {
            entries: Entries::Built(entries),
            names,
        }
    }
}

/// The one rule for aliases. It is perf's as far as that goes, and then the alphabet, so that the
/// order of the source never matters. On x86-64, a system call without arguments is one function
/// for both kinds of program, and most programs are 64-bit.
fn preference<'a>(entry: &Entry, name: &'a [u8]) -> impl Ord + use<'a> {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let is_usual = !name.starts_with(b"__ia32_");
    (
        entry.reach().is_stated(),
        entry.binding(),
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
