//! SDT markers: the probe points that a program declares in its notes.

use std::path::{Path, PathBuf};

use base::text::printable;
use base::{Arch, glob};
use bstr::ByteSlice;
use objfile::elf::{self, Elf};
use symbols::Host;

use crate::arguments::Fetched;
use crate::definition::Fetch;
use crate::error::{Error, FetchError, Result};
use crate::image::{Image, locate, open_elf};
use crate::registers::Registers;
use crate::syntax::parse_number;
use crate::value::Sum;

const NT_STAPSDT: u32 = 3;

pub(crate) struct Marker {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// A counter that the program tests before it prepares the arguments.
    pub semaphore: Option<u64>,
    /// Each as `SIZE@OPERAND`, in the assembler's syntax.
    operands: Vec<String>,
}

/// Finds the address of a symbol.
type FindSymbol<'a> = &'a dyn Fn(&str) -> Option<Sum>;

pub(crate) fn all(elf: &Elf) -> Result<Vec<Marker>> {
    let data = elf.data_of(".note.stapsdt")?.unwrap_or_default();
    let mut markers = Vec::new();
    for note in elf::notes(&data, elf.endian) {
        if note.owner == b"stapsdt" && note.kind == NT_STAPSDT {
            markers.extend(Marker::parse(elf, note.content));
        }
    }
    Ok(markers)
}

/// Where a program or library is, and `sdt_PROVIDER:NAME` for each of its markers. A bare name is
/// looked for in `PATH`.
pub fn marker_events(host: &dyn Host, typed: &Path) -> Result<(PathBuf, Vec<String>)> {
    let path = locate(typed).map_err(|cause| Error::unreadable(typed, cause))?;
    let mut events = Vec::new();
    for marker in all(&open_elf(host, &path, typed)?)? {
        let event = format!("sdt_{}:{}", marker.provider, marker.name);
        events.push(printable(event.as_bytes()).into_owned());
    }
    Ok((path, events))
}

impl Marker {
    /// A note is three addresses and three strings.
    fn parse(elf: &Elf, note: &[u8]) -> Option<Marker> {
        let word = elf.word_size;
        let address = elf.endian.word_at(note, 0, word)?;
        let linked_base = elf.endian.word_at(note, word, word)?;
        let semaphore = elf.endian.word_at(note, 2 * word, word)?;
        let mut texts = note.get(3 * word..)?.split_str("\0");
        let provider = texts.next()?.to_str_lossy().into_owned();
        let name = texts.next()?.to_str_lossy().into_owned();
        let operands = texts.next()?.to_str_lossy().replace(", ", ",");

        // prelink moves the sections, and leaves the notes as they were.
        let shift = match elf.section(".stapsdt.base") {
            Some(base) => base.address.wrapping_sub(linked_base),
            None => 0,
        };
        Some(Marker {
            provider,
            name,
            address: address.wrapping_add(shift),
            semaphore: match semaphore {
                0 => None,
                address => Some(address.wrapping_add(shift)),
            },
            operands: operands.split_whitespace().map(String::from).collect(),
        })
    }

    pub fn matches(&self, provider: &str, name: &str) -> bool {
        glob::matches(provider.as_bytes(), self.provider.as_bytes())
            && glob::matches(name.as_bytes(), self.name.as_bytes())
    }

    /// The operands, called `arg1`, `arg2` and so on.
    pub fn arguments(&self, image: &Image) -> Vec<Fetched> {
        let mut arguments = Vec::new();
        for (operand, number) in self.operands.iter().zip(1..) {
            let name = format!("arg{number}");
            arguments.push(Fetched {
                result: self.fetch(&name, operand, image),
                text: name,
                optional: true,
            });
        }
        arguments
    }

    fn fetch(&self, name: &str, operand: &str, image: &Image) -> Result<Fetch> {
        let (size, operand) = operand.split_once('@').unwrap_or(("", operand));
        let style = if size.starts_with('-') { 's' } else { 'u' };
        let size = match parse_number(size.trim_start_matches('-').trim_end_matches('f')) {
            Some(size @ (1 | 2 | 4 | 8)) => size,
            _ => image.machine.word_size,
        };
        let source = source(operand, image.machine.arch, &|symbol| {
            image.external(symbol.as_bytes(), self.address).ok()
        });
        Ok(Fetch {
            name: Some(name.into()),
            source: source.ok_or_else(|| FetchError::MarkerOperand(operand.into()))?,
            type_name: Some(format!("{style}{}", 8 * size)),
        })
    }
}

fn parse_signed(text: &str) -> Option<i64> {
    let value = parse_number(text.trim_start_matches(['-', '+']))? as i64;
    if text.starts_with('-') {
        return Some(value.wrapping_neg());
    }
    Some(value)
}

/// The fetch argument for an operand.
fn source(operand: &str, arch: Arch, find_symbol: FindSymbol) -> Option<String> {
    // Arm's `[BASE,OFFSET]`.
    if let Some(inside) = operand.strip_prefix('[')
        && let Some(inside) = inside.strip_suffix(']')
    {
        let (base, offset) = inside.split_once(',').unwrap_or((inside, ""));
        return register_relative(base, offset.trim_start_matches('#'), arch);
    }
    // Everyone else's `OFFSET(BASE)`.
    if let Some(open) = operand.strip_suffix(')')
        && let Some((offset, base)) = open.split_once('(')
    {
        return match base {
            "%rip" => symbol_relative(offset, find_symbol),
            _ => register_relative(base, offset, arch),
        };
    }
    if let Some(register) = register(operand, arch) {
        return Some(register);
    }
    let constant = parse_signed(operand.trim_start_matches(['$', '#', 'i']))?;
    Some(format!("\\{constant}"))
}

fn register_relative(base: &str, offset: &str, arch: Arch) -> Option<String> {
    let offset = match offset {
        "" => 0,
        digits => parse_signed(digits)?,
    };
    Some(Sum::of(register(base, arch)?).plus(offset).memory(false))
}

/// For a sum of one symbol and any numbers, such as `4+total`.
fn symbol_relative(sum: &str, find_symbol: FindSymbol) -> Option<String> {
    let mut names = Vec::new();
    let mut offset = 0_i64;
    for term in sum.split('+') {
        match parse_signed(term) {
            Some(number) => offset = offset.wrapping_add(number),
            None => names.push(term),
        }
    }
    let [name] = names[..] else {
        return None;
    };
    Some(find_symbol(name)?.plus(offset).memory(false))
}

fn register(name: &str, arch: Arch) -> Option<String> {
    let registers = Registers::of(arch);
    let name = name.trim_start_matches('%');
    match arch {
        Arch::X86_64 | Arch::I386 => x86_register(name, &registers),
        Arch::Ppc64 => registers.by_number(name.trim_start_matches('r').parse().ok()?),
        Arch::Arm64 if name.starts_with(['w', 'x']) => registers.by_number(name[1..].parse().ok()?),
        _ => registers.by_name(name),
    }
}

/// The kernel has one name for all sizes of a register: `r9d` is `r9`, `sil` is `si`, and `rax`,
/// `eax` and `al` are `ax`.
fn x86_register(name: &str, registers: &Registers) -> Option<String> {
    if matches!(name.as_bytes(), [b'r', b'0'..=b'9', ..]) {
        return registers.by_name(name.trim_end_matches(['d', 'w', 'b']));
    }
    let stem = name.trim_start_matches(['r', 'e']).trim_end_matches('l');
    registers
        .by_name(stem)
        .or_else(|| registers.by_name(&name.replace('l', "x")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_of_each_assembler() {
        for (arch, operand, expected) in [
            (Arch::X86_64, "%edi", Some("%di")),
            (Arch::X86_64, "%r9d", Some("%r9")),
            (Arch::X86_64, "%al", Some("%ax")),
            (Arch::X86_64, "%sil", Some("%si")),
            (Arch::X86_64, "-20(%rbp)", Some("-20(%bp)")),
            (Arch::X86_64, "(%rax)", Some("+0(%ax)")),
            (Arch::X86_64, "$-5", Some("\\-5")),
            (Arch::X86_64, "4+total(%rip)", Some("+68(%ip)")),
            (Arch::X86_64, "%ah", None),
            (Arch::X86_64, "%xmm0", None),
            (Arch::X86_64, "(%rax,%rbx,8)", None),
            (Arch::Arm64, "[sp,16]", Some("+16(%sp)")),
            (Arch::Arm64, "w3", Some("%x3")),
            (Arch::Arm64, "7", Some("\\7")),
            (Arch::Arm, "[fp,#-8]", Some("-8(%fp)")),
            (Arch::Ppc64, "9", Some("%gpr9")),
            (Arch::Ppc64, "32(31)", Some("+32(%gpr31)")),
            (Arch::S390x, "160(%r15)", Some("+160(%r15)")),
            (Arch::Riscv64, "-20(s0)", Some("-20(%s0)")),
        ] {
            assert_eq!(
                source(operand, arch, &|_| Some(Sum::of("%ip").plus(64))).as_deref(),
                expected,
                "{operand}"
            );
        }
    }
}
