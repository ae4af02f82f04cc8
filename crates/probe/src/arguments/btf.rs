//! Parameters by BTF, which gives their types, and the calling convention, which gives their places on entry.

use bstr::ByteSlice;
use objfile::btf::{Btf, Kind, TypeId};

use super::place::{Place, Sum};
use super::types::{MAX_TYPE_DEPTH, Member, Shape, Type};
use super::{Frame, Variable};
use crate::error::{Result, fail};
use crate::image::Machine;
use crate::registers::Registers;

#[derive(Clone, Copy)]
pub(super) struct BtfType<'a> {
    btf: &'a Btf,
    id: TypeId,
}

impl<'a> BtfType<'a> {
    fn other(self, id: TypeId) -> BtfType<'a> {
        BtfType { id, ..self }
    }

    fn kind(self) -> Result<Kind<'a>> {
        let mut id = self.id;
        for _ in 0..MAX_TYPE_DEPTH {
            match self.btf.get(id)?.1 {
                Kind::Typedef(inner) | Kind::Qualified(inner) | Kind::Function(inner) => id = inner,
                kind => return Ok(kind),
            }
        }
        fail!("its BTF has a type that contains itself")
    }
}

impl Type for BtfType<'_> {
    fn shape(&self) -> Result<Shape<Self>> {
        Ok(match self.kind()? {
            Kind::Integer { size, signed } | Kind::Enum { size, signed } => Shape::Integer {
                size: size.into(),
                signed,
            },
            Kind::Float { size } => Shape::Integer {
                size: size.into(),
                signed: false,
            },
            Kind::Pointer(target) => Shape::Pointer((target.0 != 0).then(|| self.other(target))),
            Kind::Array { element, len } => Shape::Array {
                element: self.other(element),
                len: Some(len.into()),
            },
            Kind::Record { size, .. } => Shape::Record { size: size.into() },
            _ => Shape::Opaque,
        })
    }

    fn members(&self) -> Result<Vec<Member<Self>>> {
        let Kind::Record { members, .. } = self.kind()? else {
            return Ok(Vec::new());
        };
        let member = |member: objfile::btf::Member| Member {
            name: member.name.to_str_lossy().into(),
            of: self.other(member.of),
            bit_offset: member.bit_offset.into(),
            bit_size: (member.bit_size != 0).then_some(member.bit_size.into()),
        };
        Ok(members.into_iter().map(member).collect())
    }

    fn name(&self) -> String {
        let (mut id, mut suffix) = (self.id, String::new());
        for _ in 0..MAX_TYPE_DEPTH {
            let Ok((name, kind)) = self.btf.get(id) else {
                break;
            };
            let keyword = match kind {
                Kind::Pointer(inner)
                | Kind::Array { element: inner, .. }
                | Kind::Qualified(inner) => {
                    suffix.insert_str(
                        0,
                        match kind {
                            Kind::Pointer(_) => "*",
                            Kind::Array { .. } => "[]",
                            _ => "",
                        },
                    );
                    id = inner;
                    continue;
                }
                Kind::Record { is_union: true, .. } => "union ",
                Kind::Record { .. } | Kind::Forward => "struct ",
                Kind::Enum { .. } => "enum ",
                Kind::Prototype { .. } => "(function_type)",
                _ => "",
            };
            return format!("{keyword}{}{suffix}", name.as_bstr());
        }
        "(unknown_type)".into()
    }
}

pub(super) fn frame<'a>(
    btf: &'a Btf,
    function: &[u8],
    machine: Machine,
) -> Result<Frame<BtfType<'a>>> {
    let name = function.as_bstr();
    let Some(found) = btf.functions(function).next().map(|id| BtfType { btf, id }) else {
        return fail!("BTF does not describe `{name}`");
    };
    let Kind::Prototype {
        returns,
        parameters,
    } = found.kind()?
    else {
        return fail!("its BTF is damaged at `{name}`");
    };
    let mut slots = Slots {
        registers: Registers::of(machine.arch),
        machine,
        used: Some(0),
    };
    let variable = |(name, id): (&[u8], TypeId)| {
        let of = found.other(id);
        Variable {
            name: name.to_str_lossy().into(),
            is_parameter: true,
            place: slots.next(of),
            of,
        }
    };
    // A variable list of arguments ends with a parameter of type void.
    let variables = parameters
        .into_iter()
        .filter(|(_, id)| id.0 != 0)
        .map(variable)
        .collect();
    Ok(Frame {
        variables,
        returns: (returns.0 != 0).then(|| found.other(returns)),
    })
}

struct Slots {
    registers: Registers,
    machine: Machine,
    /// `None` after a parameter whose place is not certain.
    used: Option<usize>,
}

impl Slots {
    fn next(&mut self, of: BtfType) -> Result<Place> {
        let (word, registers) = (self.machine.word_size, self.registers.parameters());
        let used = self.used.take();
        let size = of.size(word)?;
        let register = |at: usize| Place::Value(Sum::of(&registers[at]));
        let (place, taken) = match used {
            Some(used) if size <= word && size > 0 && used < registers.len() => {
                (register(used), used + 1)
            }
            Some(used) if size <= word && size > 0 => {
                let padding = if self.machine.is_little_endian() {
                    0
                } else {
                    word - size
                };
                let offset = self.registers.stack_parameters
                    + ((used - registers.len()) as u64 * word + padding) as i64;
                (
                    Place::Memory(Sum::of(self.registers.stack_pointer).plus(offset)),
                    used + 1,
                )
            }
            Some(used)
                if size > word
                    && size <= 2 * word
                    && self.registers.plain_pairs
                    && used + 2 <= registers.len() =>
            {
                (
                    Place::Pieces(vec![
                        (word, Some(register(used))),
                        (size - word, Some(register(used + 1))),
                    ]),
                    used + 2,
                )
            }
            _ => {
                return fail!(
                    "BTF does not say where it lies, since the function takes a large value by copy"
                );
            }
        };
        self.used = Some(taken);
        Ok(place)
    }
}
