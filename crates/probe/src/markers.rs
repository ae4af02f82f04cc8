//! SDT markers: the probe points that a program declares in its notes.

use base::text::until_nul;
use base::{Arch, glob};
use bstr::ByteSlice;
use objfile::elf::{self, Elf};

use crate::arguments::place::Sum;
use crate::definition::Fetch;
use crate::error::{Result, fail};
use crate::image::Image;
use crate::registers::Registers;
use crate::syntax::parse_number;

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

pub(crate) fn all(elf: &Elf) -> Result<Vec<Marker>> {
    let (data, word) = (
        elf.data_of(".note.stapsdt")?.unwrap_or_default(),
        elf.word_size,
    );
    let parse = |content: &[u8]| {
        let address = |index| elf.endian.word_at(content, index * word, word);
        // prelink moves the sections, and leaves the notes as they were.
        let shift = elf
            .section(".stapsdt.base")
            .map_or(Some(0), |base| Some(base.address.wrapping_sub(address(1)?)))?;
        let mut texts = content
            .get(3 * word..)?
            .split_str("\0")
            .map(|text| until_nul(text).to_str_lossy().into_owned());
        Some(Marker {
            provider: texts.next()?,
            name: texts.next()?,
            address: address(0)?.wrapping_add(shift),
            semaphore: address(2)
                .filter(|address| *address != 0)
                .map(|address| address.wrapping_add(shift)),
            operands: texts
                .next()?
                .replace(", ", ",")
                .split_whitespace()
                .map(Into::into)
                .collect(),
        })
    };
    let notes = elf::notes(&data, elf.endian)
        .filter(|note| note.owner == b"stapsdt" && note.kind == NT_STAPSDT);
    Ok(notes.filter_map(|note| parse(note.content)).collect())
}

impl Marker {
    pub fn matches(&self, provider: &str, name: &str) -> bool {
        glob::matches(provider.as_bytes(), self.provider.as_bytes())
            && glob::matches(name.as_bytes(), self.name.as_bytes())
    }

    /// The operands, called `arg1`, `arg2` and so on.
    pub fn fetches(&self, image: &Image) -> impl Iterator<Item = (String, Result<Fetch>)> {
        self.operands.iter().enumerate().map(move |(index, whole)| {
            let (size, operand) = whole.split_once('@').unwrap_or(("", whole));
            let bytes = parse_number(size.trim_start_matches('-').trim_end_matches('f'))
                .filter(|it| matches!(it, 1 | 2 | 4 | 8));
            let type_name = format!(
                "{}{}",
                if size.starts_with('-') { 's' } else { 'u' },
                8 * bytes.unwrap_or(image.machine.word_size)
            );
            let symbol = |name: &str| image.external(name.as_bytes(), self.address).ok();
            let name = format!("arg{}", index + 1);
            let fetch = match source(operand, image.machine.arch, &symbol) {
                Some(source) => Ok(Fetch {
                    name: Some(name.clone()),
                    source,
                    type_name: Some(type_name),
                }),
                None => fail!("the kernel cannot fetch `{operand}`"),
            };
            (name, fetch)
        })
    }
}

fn signed(text: &str) -> Option<i64> {
    let value = parse_number(text.trim_start_matches(['-', '+']))? as i64;
    Some(if text.starts_with('-') {
        value.wrapping_neg()
    } else {
        value
    })
}

fn source(operand: &str, arch: Arch, symbol: &dyn Fn(&str) -> Option<Sum>) -> Option<String> {
    if let Some(inside) = operand
        .strip_prefix('[')
        .and_then(|open| open.strip_suffix(']'))
    {
        let (base, offset) = inside.split_once(',').unwrap_or((inside, "0"));
        return Some(
            Sum::of(register(base, arch)?)
                .plus(signed(offset.trim_start_matches('#'))?)
                .memory(false),
        );
    }
    if let Some((offset, base)) = operand
        .strip_suffix(')')
        .and_then(|open| open.split_once('('))
    {
        if base == "%rip" {
            let (numbers, names): (Vec<&str>, Vec<&str>) =
                offset.split('+').partition(|term| signed(term).is_some());
            let [name] = names[..] else { return None };
            return Some(
                numbers
                    .into_iter()
                    .filter_map(signed)
                    .fold(symbol(name)?, Sum::plus)
                    .memory(false),
            );
        }
        return Some(
            Sum::of(register(base, arch)?)
                .plus(if offset.is_empty() {
                    0
                } else {
                    signed(offset)?
                })
                .memory(false),
        );
    }
    let constant =
        || signed(operand.trim_start_matches(['$', '#', 'i'])).map(|value| format!("\\{value}"));
    register(operand, arch).or_else(constant)
}

fn register(name: &str, arch: Arch) -> Option<String> {
    let (registers, name) = (Registers::of(arch), name.trim_start_matches('%'));
    match arch {
        Arch::X86_64 | Arch::I386 => {
            let spellings = match name
                .strip_prefix('r')
                .filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
            {
                Some(_) => vec![name.trim_end_matches(['d', 'w', 'b']).to_owned()],
                None => vec![
                    name.trim_start_matches(['r', 'e'])
                        .trim_end_matches('l')
                        .into(),
                    name.replace('l', "x"),
                ],
            };
            spellings.iter().find_map(|name| registers.by_name(name))
        }
        Arch::Ppc64 => registers.by_number(name.trim_start_matches('r').parse().ok()?),
        Arch::Arm64 if name.starts_with(['w', 'x']) => registers.by_number(name[1..].parse().ok()?),
        _ => registers.by_name(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_of_each_assembler() {
        let symbol = |_: &str| Some(Sum::of("%ip").plus(64));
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
                source(operand, arch, &symbol).as_deref(),
                expected,
                "{operand}"
            );
        }
    }
}
