//! Lists of symbols as text: /proc/kallsyms, System.map and what `nm` prints; and /proc/modules.

use base::text_file;
use bstr::{BString, ByteSlice};

use crate::kernel_symbols::{KernelSymbols, KernelSymbolsBuilder, binding_of};
use crate::{Binding, Error, Result};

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

    /// A line of a 64-bit kernel proper, as the kernel prints it. No branch depends on its digits.
    #[inline]
    fn parse_usual(line: &[u8]) -> Option<Entry<'_>> {
        let (digits, [b' ', kind, b' ', name @ ..]) = line.split_first_chunk::<16>()? else {
            return None;
        };
        let (address, faults) = digits.iter().fold((0, false), |(address, faults), &digit| {
            let is_digit = digit.is_ascii_digit() | (digit.wrapping_sub(b'a') < 6);
            (
                address << 4 | u64::from((digit & 15) + 9 * (digit >> 6)),
                faults | !is_digit,
            )
        });
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != b']';
        let is_usual = !faults
            && kind.is_ascii_alphabetic()
            && is_plain(name.first()?)
            && is_plain(name.last()?);
        is_usual.then_some(Entry {
            address,
            kind: *kind,
            name,
            module: None,
        })
    }

    fn parse_any(line: &[u8]) -> Option<Entry<'_>> {
        let line = line.trim_ascii();
        let mut address = 0u64;
        let digits = line.strip_prefix(b"0x").unwrap_or(line);
        let mut len = 0;
        while let Some(digit) = digits
            .get(len)
            .and_then(|&byte| char::from(byte).to_digit(16))
        {
            address = address << 4 | u64::from(digit);
            len += 1;
        }
        // Linux 4.15 printed a hidden address as "(null)".
        let rest = if (1..=16).contains(&len) {
            &digits[len..]
        } else {
            line.strip_prefix(b"(null)")?
        };
        let [b' ' | b'\t', ..] = rest else {
            return None;
        };
        let [kind, b' ' | b'\t', rest @ ..] = rest.trim_ascii_start() else {
            return None;
        };
        let (name, module) = match rest
            .strip_suffix(b"]")
            .and_then(|rest| rest.rsplit_once_str("["))
        {
            Some((name @ [.., b' ' | b'\t'], module)) => (name, Some(module)),
            _ => (rest, None),
        };
        let name = name.trim_ascii();
        let well_formed = (kind.is_ascii_alphabetic() || *kind == b'?') && !name.is_empty();
        well_formed.then_some(Entry {
            address,
            kind: *kind,
            name,
            module,
        })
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
        let mut modules = Modules::default();
        let (mut count, mut zeros, mut previous, mut in_order) = (0, 0, 0, true);
        let (mut pending_bad_line, mut first_bad_line) = (None, None);
        let mut blocks = text_file::Blocks::new(file);
        let mut block_offset = 0;
        let mut cut = false;
        while let Some(block) = blocks.next_block() {
            let text;
            (text, cut) = split_cut_line(block);
            for line in lines(text) {
                let Some(entry) = Entry::parse(line) else {
                    if count > 0 && !is_harmless(line) {
                        let in_block = line.as_ptr().addr() - text.as_ptr().addr();
                        pending_bad_line.get_or_insert(block_offset + in_block);
                    }
                    continue;
                };
                first_bad_line = first_bad_line.or(pending_bad_line);
                count += 1;
                zeros += usize::from(entry.address == 0);
                match entry.module {
                    _ if matches!(entry.kind, b'a' | b'A' | b'U' | b'N' | b'n')
                        && entry.name != b"_text" => {}
                    Some(module) => modules.push(module, &entry),
                    None => {
                        in_order &= previous <= entry.address && modules.all.is_empty();
                        previous = entry.address;
                        push_core(&entry);
                    }
                }
            }
            block_offset += text.len();
        }
        if count == 0 {
            let cause = if block_offset == 0 {
                "it is empty"
            } else {
                "no line of it reads as `ADDRESS TYPE NAME`"
            };
            return Err(Error::new(cause));
        }
        modules
            .all
            .iter_mut()
            .for_each(|module| module.symbols.sort_by_key(|symbol| symbol.address));
        let number = |offset| 1 + text_file::decode(file)[..offset].find_iter("\n").count();
        Ok(Kallsyms {
            core: (),
            modules: modules.all,
            zeroed: zeros * 2 > count,
            in_order,
            ends_in_mid_line: cut,
            first_bad_line: first_bad_line.map(number),
        })
    }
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
            let (address, binding, name) =
                (entry.address, binding_of(entry.kind), entry.name.into());
            self.all[index].symbols.push(ModuleSymbol {
                address,
                binding,
                is_code: entry.is_code(),
                name,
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

/// Removes a last line that has no end, unless it is plainly whole: its name could be any part of the real one.
fn split_cut_line(text: &[u8]) -> (&[u8], bool) {
    let (lines, last) = text.split_at(text.rfind_byteset(b"\r\n").map_or(0, |end| end + 1));
    let whole =
        |entry: Entry<'_>| entry.module.is_some() || crate::kernel_symbols::is_landmark(entry.name);
    let starts_as_symbol = last.iter().take(8).all(u8::is_ascii_hexdigit);
    if last.is_empty() || !starts_as_symbol || Entry::parse(last).is_some_and(whole) {
        (text, false)
    } else {
        (lines, true)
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

pub fn module_lines(text: &[u8]) -> Vec<ModuleLine> {
    let parse = |line: &[u8]| {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let (name, size) = (fields.next()?.into(), fields.next()?.parse().ok()?);
        let address =
            u64::from_str_radix(fields.find_map(|field| field.strip_prefix("0x"))?, 16).ok()?;
        Some(ModuleLine {
            name,
            size,
            address,
        })
    };
    lines(&text_file::decode(text)).filter_map(parse).collect()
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
        for (at, byte) in (0..usual.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)))
        {
            let mut line = *usual;
            line[at] = byte;
            assert_eq!(Entry::parse(&line), Entry::parse_any(&line));
        }
    }

    #[test]
    fn one_address_without_parsing() {
        assert_eq!(address_of(LIST.as_bytes(), "_text"), Some(0xffff0000));
        assert_eq!(address_of(LIST.as_bytes(), "_etext"), Some(0xffff0020));
        assert_eq!(address_of(LIST.as_bytes(), "spin"), None);
    }
}
