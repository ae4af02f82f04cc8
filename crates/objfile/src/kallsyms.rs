//! Lists of symbols as text: /proc/kallsyms, System.map and what `nm` prints; and /proc/modules.

use base::bytes::{Cursor, Sink};
use base::text_file;
use bstr::{BString, ByteSlice};

use crate::index::{IndexReader, Indexed, write_optional};
use crate::kernel_symbols::{KernelSymbols, KernelSymbolsBuilder, binding_of, is_landmark};
use crate::{Binding, Error, Result};

/// One line of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub address: u64,
    /// The letter that `nm` gives it.
    pub kind: u8,
    pub name: &'a [u8],
    /// Without its brackets. BPF programs and trampolines have made-up modules.
    pub module: Option<&'a [u8]>,
}

impl Entry<'_> {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
    }

    #[inline]
    pub fn parse(line: &[u8]) -> Option<Entry<'_>> {
        Entry::parse_usual(line).or_else(|| Entry::parse_any(line))
    }

    /// Absolute, undefined and debugging symbols have no place in the kernel. `_text` is absolute
    /// in some.
    fn has_place(&self) -> bool {
        !matches!(self.kind, b'a' | b'A' | b'U' | b'N' | b'n') || self.name == b"_text"
    }

    /// A line of a 64-bit core kernel, as the kernel prints it.
    #[inline]
    fn parse_usual(line: &[u8]) -> Option<Entry<'_>> {
        let (digits, [b' ', kind, b' ', name @ ..]) = line.split_first_chunk::<16>()? else {
            return None;
        };
        let address = parse_16_digits(digits)?;
        if !kind.is_ascii_alphabetic() || !is_plain(*name.first()?) || !is_plain(*name.last()?) {
            return None;
        }
        Some(Entry {
            address,
            kind: *kind,
            name,
            module: None,
        })
    }

    fn parse_any(line: &[u8]) -> Option<Entry<'_>> {
        let (address, rest) = split_address(line.trim_ascii())?;
        let [b' ' | b'\t', ..] = rest else {
            return None;
        };
        let [kind, b' ' | b'\t', rest @ ..] = rest.trim_ascii_start() else {
            return None;
        };
        let kind = match *kind {
            b'a'..=b'z' | b'A'..=b'Z' => *kind,
            // Linux 5.19-rc on arm64 printed a NUL for a symbol that it had no letter for.
            b'?' | 0 => b'?',
            _ => return None,
        };

        let (name, module) = split_module(rest);
        let name = name.trim_ascii();
        if name.is_empty() {
            return None;
        }
        Some(Entry {
            address,
            kind,
            name,
            module,
        })
    }
}

#[inline]
fn parse_16_digits(digits: &[u8; 16]) -> Option<u64> {
    // On x86-64 and riscv64, every address of the core kernel starts so.
    match digits.strip_prefix(b"ffffffff") {
        Some(low_half) => Some(0xffff_ffff_0000_0000 | parse_digits(low_half)?),
        None => parse_digits(digits),
    }
}

/// Lower-case hexadecimal. No branch depends on the digits, which a CPU could not predict.
#[inline]
fn parse_digits(digits: &[u8]) -> Option<u64> {
    let mut value = 0;
    let mut all_are_digits = true;
    for &digit in digits {
        all_are_digits &= digit.is_ascii_digit() | (digit.wrapping_sub(b'a') < 6);
        // Letters have bit 6 set, and count from 1 in their low four bits.
        value = value << 4 | u64::from((digit & 15) + 9 * (digit >> 6));
    }
    all_are_digits.then_some(value)
}

/// Whether a name that starts and ends with such bytes needs no trimming, and has no module.
#[inline]
fn is_plain(byte: u8) -> bool {
    byte.is_ascii_graphic() && byte != b']'
}

fn split_address(line: &[u8]) -> Option<(u64, &[u8])> {
    // Linux 4.15 printed a hidden address so.
    if let Some(rest) = line.strip_prefix(b"(null)") {
        return Some((0, rest));
    }
    let digits = line.strip_prefix(b"0x").unwrap_or(line);
    let mut address = 0u64;
    let mut len = 0;
    for digit in digits
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(16))
    {
        address = address << 4 | u64::from(digit);
        len += 1;
    }
    (1..=16).contains(&len).then_some((address, &digits[len..]))
}

/// Takes `name [module]` apart.
fn split_module(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let parts = text
        .strip_suffix(b"]")
        .and_then(|rest| rest.rsplit_once_str("["));
    match parts {
        Some((name @ [.., b' ' | b'\t'], module)) => (name, Some(module)),
        _ => (text, None),
    }
}

/// The lines that are symbols. `text` is the kernel's own, or has passed [`text_file::decode`].
pub fn entries(text: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    lines(text).filter_map(Entry::parse)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr2_iter(b'\n', b'\r', text)
        .chain([text.len()])
        .map(move |end| {
            let line = &text[start..end];
            start = end + 1;
            line
        })
}

/// The address of the kernel's own symbol `name`, found without parsing the other lines.
pub fn address_of(text: &[u8], name: &str) -> Option<u64> {
    memchr::memmem::find_iter(text, &format!(" {name}\n")).find_map(|at| {
        let start = text[..at].rfind_byte(b'\n').map_or(0, |end| end + 1);
        Some(Entry::parse(&text[start..at + 1 + name.len()])?.address)
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleSymbol {
    pub address: u64,
    pub binding: Binding,
    pub is_code: bool,
    pub name: BString,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleSymbols {
    pub name: BString,
    /// By address.
    pub symbols: Vec<ModuleSymbol>,
}

impl ModuleSymbols {
    pub fn code(&self) -> impl DoubleEndedIterator<Item = &ModuleSymbol> {
        self.symbols.iter().filter(|symbol| symbol.is_code)
    }

    /// Whether this is no module, but the kernel's name for BPF programs or trampolines.
    pub fn is_made_up(&self) -> bool {
        self.name == "bpf" || self.name.starts_with(b"__builtin__")
    }
}

/// A whole list, and what is odd about it.
pub struct Kallsyms<Core = KernelSymbols> {
    pub core: Core,
    /// In the order in which they first appear.
    pub modules: Vec<ModuleSymbols>,
    /// The kernel hid the addresses.
    pub zeroed: bool,
    /// The lines are in the kernel's order, so whatever is missing is missing from the end.
    pub in_order: bool,
    /// The last line is incomplete, and was left out.
    pub ends_in_mid_line: bool,
    /// The first line between two symbols that is none, counted from 1.
    pub first_bad_line: Option<usize>,
}

impl Kallsyms<()> {
    /// As [`Kallsyms::parse`], but builds no table of the core kernel's symbols: they go to
    /// `push_core`, in the order of the text.
    pub fn scan(file: &[u8], mut push_core: impl FnMut(&Entry)) -> Result<Kallsyms<()>> {
        let mut scan = Scan::default();
        let mut blocks = text_file::Blocks::new(file);
        while let Some(block) = blocks.next_block() {
            scan.read_block(block, &mut push_core);
        }
        scan.finish(file)
    }
}

/// What has been seen of a list so far. Offsets are in its decoded text.
#[derive(Default)]
struct Scan {
    /// Of the next block.
    offset: usize,
    symbol_count: usize,
    zero_count: usize,
    last_core_address: u64,
    is_out_of_order: bool,
    ends_in_mid_line: bool,
    /// The offset of the first line after a symbol that is none. Unless a symbol follows it, it is
    /// only a shell's prompt.
    odd_line: Option<usize>,
    bad_line: Option<usize>,
    modules: Modules,
}

impl Scan {
    fn read_block(&mut self, block: &[u8], push_core: &mut impl FnMut(&Entry)) {
        let text = without_cut_line(block);
        self.ends_in_mid_line = text.len() < block.len();
        for line in lines(text) {
            if let Some(entry) = Entry::parse(line) {
                self.read_entry(&entry, push_core);
            } else if self.symbol_count > 0 && !is_harmless(line) {
                let in_block = line.as_ptr().addr() - text.as_ptr().addr();
                self.odd_line.get_or_insert(self.offset + in_block);
            }
        }
        self.offset += text.len();
    }

    #[inline]
    fn read_entry(&mut self, entry: &Entry, push_core: &mut impl FnMut(&Entry)) {
        self.bad_line = self.odd_line;
        self.symbol_count += 1;
        self.zero_count += usize::from(entry.address == 0);
        if !entry.has_place() {
            return;
        }
        if let Some(module) = entry.module {
            return self.modules.push(module, entry);
        }
        if entry.address < self.last_core_address || !self.modules.all.is_empty() {
            self.is_out_of_order = true;
        }
        self.last_core_address = entry.address;
        push_core(entry);
    }

    fn finish(self, file: &[u8]) -> Result<Kallsyms<()>> {
        if self.offset == 0 {
            return Err(Error::EmptyList);
        }
        if self.symbol_count == 0 {
            return Err(Error::NotSymbolList);
        }
        let mut modules = self.modules.all;
        for module in &mut modules {
            module.symbols.sort_by_key(|symbol| symbol.address);
        }
        Ok(Kallsyms {
            core: (),
            modules,
            zeroed: self.zero_count * 2 > self.symbol_count,
            in_order: !self.is_out_of_order,
            ends_in_mid_line: self.ends_in_mid_line,
            first_bad_line: self.bad_line.map(|offset| line_number(file, offset)),
        })
    }
}

fn line_number(file: &[u8], offset: usize) -> usize {
    1 + text_file::decode(file)[..offset].find_iter("\n").count()
}

impl Kallsyms {
    pub fn parse(file: &[u8]) -> Result<Kallsyms> {
        let mut core = KernelSymbolsBuilder::with_capacity(file.len() / 40);
        let list = Kallsyms::scan(file, |entry| {
            core.push(entry.address, 0, binding_of(entry.kind), entry.name);
        })?;
        Ok(Kallsyms {
            core: core.finish(),
            modules: list.modules,
            zeroed: list.zeroed,
            in_order: list.in_order,
            ends_in_mid_line: list.ends_in_mid_line,
            first_bad_line: list.first_bad_line,
        })
    }

    pub fn module(&self, name: &[u8]) -> Option<&ModuleSymbols> {
        self.modules.iter().find(|module| module.name == name)
    }
}

impl Indexed for Kallsyms {
    fn write_index(&self, index: &mut Sink) {
        self.core.write_index(index);
        index.u32(self.modules.len() as u32);
        for module in &self.modules {
            index.counted(&module.name).u32(module.symbols.len() as u32);
            for symbol in &module.symbols {
                index.u64(symbol.address).u16(symbol.binding as u16);
                index.u8(symbol.is_code.into()).counted(&symbol.name);
            }
        }
        for flag in [self.zeroed, self.in_order, self.ends_in_mid_line] {
            index.u8(flag.into());
        }
        write_optional(index, self.first_bad_line.map(|line| line as u64));
    }

    fn read_index(index: &mut IndexReader) -> Option<Kallsyms> {
        Some(Kallsyms {
            core: KernelSymbols::read_index(index)?,
            modules: index.fields.list(read_indexed_module)?,
            zeroed: index.fields.u8()? != 0,
            in_order: index.fields.u8()? != 0,
            ends_in_mid_line: index.fields.u8()? != 0,
            first_bad_line: index.optional()?.map(|line| line as usize),
        })
    }
}

fn read_indexed_module(fields: &mut Cursor) -> Option<ModuleSymbols> {
    let name = fields.counted()?.into();
    let symbols = fields.list(|fields| {
        Some(ModuleSymbol {
            address: fields.u64()?,
            binding: Binding::from_number(fields.u16()?),
            is_code: fields.u8()? != 0,
            name: fields.counted()?.into(),
        })
    })?;
    let is_sorted = symbols.is_sorted_by_key(|symbol| symbol.address);
    is_sorted.then_some(ModuleSymbols { name, symbols })
}

#[derive(Default)]
struct Modules {
    all: Vec<ModuleSymbols>,
    index: hashbrown::HashMap<BString, usize>,
}

impl Modules {
    fn push(&mut self, module: &[u8], entry: &Entry<'_>) {
        let index = *self.index.entry_ref(module.as_bstr()).or_insert_with(|| {
            self.all.push(ModuleSymbols {
                name: module.into(),
                symbols: Vec::new(),
            });
            self.all.len() - 1
        });
        if !crate::is_mapping_symbol(entry.name) {
            self.all[index].symbols.push(ModuleSymbol {
                address: entry.address,
                binding: binding_of(entry.kind),
                is_code: entry.is_code(),
                name: entry.name.into(),
            });
        }
    }
}

/// Blank lines, comments, and the undefined symbols of `nm`, which have no address.
fn is_harmless(line: &[u8]) -> bool {
    matches!(
        line.trim_ascii(),
        [] | [b'#', ..] | [b'U' | b'w' | b'v', b' ', ..]
    )
}

/// Removes a last line that has no end, unless it is plainly whole: its name could be any part of
/// the real one.
fn without_cut_line(text: &[u8]) -> &[u8] {
    let last_start = text.rfind_byteset(b"\r\n").map_or(0, |end| end + 1);
    let (whole_lines, last) = text.split_at(last_start);
    let starts_as_symbol = last.iter().take(8).all(u8::is_ascii_hexdigit);
    let is_whole =
        Entry::parse(last).is_some_and(|entry| entry.module.is_some() || is_landmark(entry.name));
    if starts_as_symbol && !is_whole {
        whole_lines
    } else {
        text
    }
}

/// One line of /proc/modules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleLine {
    pub name: BString,
    pub size: u64,
    /// Zero where the kernel hid it.
    pub address: u64,
}

impl ModuleLine {
    fn parse(line: &[u8]) -> Option<ModuleLine> {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let name = fields.next()?.into();
        let size = fields.next()?.parse().ok()?;
        let digits = fields.find_map(|field| field.strip_prefix("0x"))?;
        let address = u64::from_str_radix(digits, 16).ok()?;
        Some(ModuleLine {
            name,
            size,
            address,
        })
    }
}

pub fn module_lines(file: &[u8]) -> Vec<ModuleLine> {
    lines(&text_file::decode(file))
        .filter_map(ModuleLine::parse)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str =
        "ffff0000 T _text\nffff0010 t first\nffff0020 T _etext\nc0000000 t spin\t[wheel]\n";

    fn name_at(list: &Kallsyms, address: u64) -> Option<&[u8]> {
        list.core.find(address).map(|symbol| symbol.name)
    }

    #[test]
    fn retyped_lists_read_the_same() {
        let utf16 = [0xff, 0xfe]
            .into_iter()
            .chain(LIST.encode_utf16().flat_map(u16::to_le_bytes))
            .collect();
        let reversed: String = LIST.lines().rev().flat_map(|line| [line, "\r\n"]).collect();
        let texts = [
            reversed,
            LIST.replace('\n', "\r"),
            LIST.replace('\t', "   ").replace(" t ", "\tt\t"),
            LIST.replace("ffff", "0xFFFF"),
            format!("\u{feff}{}", LIST.trim_end()),
            LIST.replace("first\n", "first\nffff0014 \0 $x\n"),
            format!("$ cat /proc/kallsyms\n{LIST}$ \n"),
        ];
        for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let list = Kallsyms::parse(&text).unwrap();
            assert_eq!(
                (name_at(&list, 0xffff001f), name_at(&list, 0xffff0020)),
                (Some(&b"first"[..]), None)
            );
            assert_eq!(list.module(b"wheel").unwrap().symbols[0].name, "spin");
            assert!(!list.zeroed && !list.ends_in_mid_line && list.first_bad_line.is_none());
        }
    }

    #[test]
    fn faults_are_noticed() {
        let parse = |text: &str| Kallsyms::parse(text.as_bytes()).unwrap();
        assert!(parse("00000000 T _text\n  (null) t first\n").zeroed);
        assert!(parse(&LIST[..30]).ends_in_mid_line);
        assert_eq!(name_at(&parse(&LIST[..30]), 0xffff0010), None);
        assert_eq!(
            parse(&LIST.replace("ffff0010", "ffff??10")).first_bad_line,
            Some(2)
        );
        assert!(Kallsyms::parse(b"\x7fELF").is_err());
    }

    #[test]
    fn the_quick_way_agrees_with_the_general_one() {
        let usual = b"ffffffff81a9f0c0 T vfs_read";
        assert_eq!(
            Entry::parse_usual(usual).map(|entry| entry.address),
            Some(0xffff_ffff_81a9_f0c0)
        );
        for at in 0..usual.len() {
            for byte in 0..=u8::MAX {
                let mut line = *usual;
                line[at] = byte;
                assert_eq!(Entry::parse(&line), Entry::parse_any(&line));
            }
        }
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn an_index_of_version_1_is_the_list_that_it_was_made_of() {
        let stored = include_bytes!("../tests/kallsyms-index-v1.bin");
        let list = Kallsyms::parse(LIST.as_bytes()).unwrap();
        assert_eq!(list.to_index(), stored, "a new layout needs a new version");

        let indexed = Kallsyms::from_index(&stored.to_vec().into()).unwrap();
        assert_eq!(name_at(&indexed, 0xffff001f), Some(&b"first"[..]));
        assert_eq!(indexed.core.address_of(b"_etext"), Some(0xffff0020));
        assert_eq!(indexed.modules, list.modules);
        for len in 0..stored.len() {
            assert!(Kallsyms::from_index(&stored[..len].to_vec().into()).is_none());
        }
    }

    #[test]
    fn one_address_without_parsing() {
        assert_eq!(address_of(LIST.as_bytes(), "_text"), Some(0xffff0000));
        assert_eq!(address_of(LIST.as_bytes(), "_etext"), Some(0xffff0020));
        assert_eq!(address_of(LIST.as_bytes(), "spin"), None);
    }
}
