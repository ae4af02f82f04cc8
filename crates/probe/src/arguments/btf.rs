//! Parameters without DWARF: BTF gives their types, and the calling convention their places on
//! entry.

use bstr::ByteSlice;
use objfile::btf::{Btf, Kind, TypeId};

use crate::error::{Error, FetchError, Result};
use crate::image::Machine;
use crate::registers::Registers;
use crate::value::{Frame, MAX_TYPE_DEPTH, Member, Piece, Place, Shape, Sum, Type, Variable};

#[derive(Clone, Copy)]
pub(super) struct BtfType<'a> {
    btf: &'a Btf,
    id: TypeId,
}

impl<'a> BtfType<'a> {
    fn other(self, id: TypeId) -> BtfType<'a> {
        BtfType { id, ..self }
    }

    fn other_unless_void(self, id: TypeId) -> Option<BtfType<'a>> {
        if id.0 == 0 {
            return None;
        }
        Some(self.other(id))
    }

    /// With typedefs and qualifiers looked through.
    fn kind(self) -> Result<Kind<'a>> {
        let mut id = self.id;
        for _ in 0..MAX_TYPE_DEPTH {
            let (_, kind) = self.btf.get(id)?;
            match kind {
                Kind::Typedef(inner) | Kind::Qualified(inner) | Kind::Function(inner) => id = inner,
                kind => return Ok(kind),
            }
        }
        Err(Error::BtfTypeCycle)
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
            Kind::Pointer(target) => Shape::Pointer(self.other_unless_void(target)),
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
        let members = members.into_iter().map(|member| Member {
            name: member.name.to_str_lossy().into(),
            of: self.other(member.of),
            bit_offset: member.bit_offset.into(),
            bit_size: match member.bit_size {
                0 => None,
                bits => Some(bits.into()),
            },
        });
        Ok(members.collect())
    }

    fn name(&self) -> String {
        let mut id = self.id;
        let mut suffix = String::new();
        for _ in 0..MAX_TYPE_DEPTH {
            let Ok((name, kind)) = self.btf.get(id) else {
                break;
            };
            match kind {
                Kind::Pointer(target) => {
                    suffix.insert(0, '*');
                    id = target;
                }
                Kind::Array { element, .. } => {
                    suffix.insert_str(0, "[]");
                    id = element;
                }
                Kind::Qualified(inner) => id = inner,
                _ => return format!("{}{}{suffix}", keyword(&kind), name.as_bstr()),
            }
        }
        "(unknown_type)".into()
    }
}

fn keyword(kind: &Kind) -> &'static str {
    match kind {
        Kind::Record { is_union: true, .. } => "union ",
        Kind::Record { .. } | Kind::Forward => "struct ",
        Kind::Enum { .. } => "enum ",
        Kind::Prototype { .. } => "(function_type)",
        _ => "",
    }
}

/// What `function` has on entry.
pub(super) fn frame<'a>(
    btf: &'a Btf,
    function: &[u8],
    machine: Machine,
) -> Result<Frame<BtfType<'a>>> {
    let Some(id) = btf.functions(function).next() else {
        return Err(Error::NotInBtf(function.as_bstr().to_string()));
    };
    let found = BtfType { btf, id };
    let Kind::Prototype {
        returns,
        parameters,
    } = found.kind()?
    else {
        return Err(Error::DamagedBtfFunction(function.as_bstr().to_string()));
    };

    let mut slots = ParameterSlots {
        machine,
        used: Some(0),
    };
    let mut variables = Vec::new();
    for (name, id) in parameters {
        // A variable list of arguments ends with a parameter of type void.
        let Some(of) = found.other_unless_void(id) else {
            continue;
        };
        variables.push(Variable {
            name: name.to_str_lossy().into(),
            is_parameter: true,
            place: slots.next(of),
            of,
        });
    }
    Ok(Frame {
        variables,
        returns: found.other_unless_void(returns),
    })
}

/// Hands out the registers of the calling convention, and then the words on the stack.
struct ParameterSlots {
    machine: Machine,
    /// `None` after a parameter whose place is not certain.
    used: Option<usize>,
}

impl ParameterSlots {
    fn next(&mut self, of: BtfType) -> Result<Place> {
        let convention = Registers::of(self.machine.arch);
        let registers = convention.parameters();
        let word = self.machine.word_size;

        let used = self.used.take();
        let size = of.size(word)?;
        let used = used.ok_or(FetchError::AfterLargeParameter)?;

        if (1..=word).contains(&size) {
            self.used = Some(used + 1);
            return Ok(match registers.get(used) {
                Some(register) => Place::register(register),
                None => self.on_stack(used - registers.len(), size),
            });
        }
        if (word + 1..=2 * word).contains(&size)
            && convention.plain_pairs
            && let Some([first, second]) = registers.get(used..used + 2)
        {
            self.used = Some(used + 2);
            let first = Piece {
                size: word,
                place: Some(Place::register(first)),
            };
            let second = Piece {
                size: size - word,
                place: Some(Place::register(second)),
            };
            return Ok(Place::Pieces(vec![first, second]));
        }
        Err(FetchError::AfterLargeParameter.into())
    }

    fn on_stack(&self, index: usize, size: u64) -> Place {
        let convention = Registers::of(self.machine.arch);
        let word = self.machine.word_size;
        let padding = if self.machine.is_little_endian() {
            0
        } else {
            word - size
        };
        let offset = convention.stack_parameters + (index as u64 * word + padding) as i64;
        Place::Memory(Sum::of(convention.stack_pointer).plus(offset))
    }
}
