//! Following `a->b.c[2]` from a variable to a fetch argument and its type.

use crate::definition::Fetch;
use crate::error::{FetchError, Result, Suggestion};
use crate::image::Machine;
use crate::syntax::{Argument, Cast, Step};
use crate::value::{Member, Place, Shape, Type};

/// The longest array that the kernel fetches.
const MAX_ARRAY_LEN: u64 = 64;

/// The value that the steps so far lead to.
struct Cursor<T> {
    place: Place,
    of: T,
    bit_field: Option<BitField>,
    machine: Machine,
}

#[derive(Clone, Copy)]
struct BitField {
    width: u64,
    /// From the least significant bit of its unit.
    shift: u64,
}

pub(super) fn follow<T: Type>(
    place: Place,
    of: T,
    argument: &Argument,
    machine: Machine,
) -> Result<Fetch> {
    let mut cursor = Cursor {
        place,
        of,
        bit_field: None,
        machine,
    };
    for step in &argument.steps {
        cursor = cursor.step(step)?;
    }

    let shape = cursor.of.shape()?;
    let type_name = cursor.fetch_type(&shape, argument)?;
    Ok(Fetch {
        name: argument.field_name().map(Into::into),
        source: cursor.fetch_source(&shape, argument)?,
        type_name: Some(type_name),
    })
}

impl<T: Type> Cursor<T> {
    fn size_of(&self, of: &T) -> Result<u64> {
        of.size(self.machine.word_size)
    }

    fn step(self, step: &Step) -> Result<Cursor<T>> {
        match (step, self.of.shape()?) {
            (Step::Index(index), Shape::Array { element, len }) => {
                // An array of one element or none may really be longer.
                if let Some(len @ 2..) = len
                    && *index as u64 >= len
                {
                    return Err(FetchError::IndexOutOfRange(len).into());
                }
                let offset = index.wrapping_mul(self.size_of(&element)? as i64);
                self.part(offset, element)
            }
            (Step::Index(index), Shape::Pointer(Some(target))) => {
                let offset = index.wrapping_mul(self.size_of(&target)? as i64);
                self.dereference(offset, target)
            }
            // A reference is a pointer, but is written with a dot.
            (Step::PointedMember(name) | Step::Member(name), Shape::Pointer(Some(target))) => {
                self.dereference(0, target)?.member(name)
            }
            (Step::Member(name), Shape::Record { .. }) => self.member(name),
            (Step::PointedMember(name), Shape::Record { .. }) => {
                let error = FetchError::NotAPointer {
                    of: self.of.name(),
                    member: name.clone(),
                };
                Err(error.into())
            }
            (Step::Index(_), _) => Err(FetchError::NoElements(self.of.name()).into()),
            _ => Err(FetchError::NoMembers(self.of.name()).into()),
        }
    }

    fn dereference(self, offset: i64, of: T) -> Result<Cursor<T>> {
        let place = Place::Memory(self.place.load()?.plus(offset));
        Ok(Cursor { place, of, ..self })
    }

    fn part(self, offset: i64, of: T) -> Result<Cursor<T>> {
        let size = self.size_of(&of).unwrap_or(0);
        let whole = self.size_of(&self.of).unwrap_or(0);
        let little_endian = self.machine.is_little_endian();
        let place = self.place.part(offset, size, whole, little_endian)?;
        Ok(Cursor { place, of, ..self })
    }

    fn member(self, name: &str) -> Result<Cursor<T>> {
        if !matches!(self.of.shape()?, Shape::Record { .. }) {
            return Err(FetchError::UnknownMembers(self.of.name()).into());
        }
        let members = self.of.named_members()?;
        // Rust calls the members of a tuple `__0` and `__1`.
        let found = members
            .iter()
            .find(|member| member.name == name || member.name.strip_prefix("__") == Some(name));
        let Some(member) = found else {
            let error = FetchError::NoMember {
                of: self.of.name(),
                member: name.into(),
                suggestion: Suggestion::new(name, members.iter().map(|member| &member.name)),
            };
            return Err(error.into());
        };
        match member.bit_size {
            Some(width) => self.bit_field(member, width),
            None => self.part((member.bit_offset / 8) as i64, member.of.clone()),
        }
    }

    fn bit_field(self, member: &Member<T>, width: u64) -> Result<Cursor<T>> {
        let unit_bits = 8 * self.size_of(&member.of)?.clamp(1, 8);
        let bits_before = member.bit_offset % unit_bits;
        let Some(bits_after) = (unit_bits - bits_before).checked_sub(width) else {
            return Err(FetchError::SplitBitField.into());
        };
        let shift = if self.machine.is_little_endian() {
            bits_before
        } else {
            bits_after
        };

        let unit_offset = (member.bit_offset - bits_before) / 8;
        let mut unit = self.part(unit_offset as i64, member.of.clone())?;
        unit.bit_field = Some(BitField { width, shift });
        Ok(unit)
    }

    /// The type under which the kernel records the value.
    fn fetch_type(&self, shape: &Shape<T>, argument: &Argument) -> Result<String> {
        if let Some(Cast::Pointed(cast)) = &argument.cast {
            self.check_is_address(shape, cast, argument)?;
            return Ok(cast.clone());
        }
        if let Some(BitField { width, shift }) = self.bit_field {
            return Ok(format!("b{width}@{shift}/{}", 8 * self.size_of(&self.of)?));
        }
        if let Some(Cast::Value(cast)) = &argument.cast {
            return Ok(cast.clone());
        }

        let Shape::Array { element, len } = shape else {
            let name = self.integer_type(&self.of, argument)?;
            return name.ok_or_else(|| FetchError::TooLarge(self.of.name()).into());
        };
        if argument.cast.is_none() && element.name() == "char" {
            return Ok("string".into());
        }
        match (self.integer_type(element, argument)?, len) {
            (Some(element), Some(len @ 1..=MAX_ARRAY_LEN)) => Ok(format!("{element}[{len}]")),
            _ => Err(FetchError::WholeArray.into()),
        }
    }

    fn check_is_address(&self, shape: &Shape<T>, cast: &str, argument: &Argument) -> Result<()> {
        let is_word =
            matches!(shape, Shape::Integer { size, .. } if *size == self.machine.word_size);
        let error = match shape {
            Shape::Array { .. } | Shape::Pointer(_) => return Ok(()),
            _ if is_word && self.bit_field.is_none() => FetchError::CastOfWord {
                cast: cast.into(),
                of: self.of.name(),
                raw: self.place.clone().load()?.memory(argument.in_user_memory),
            },
            _ => FetchError::CastNeedsPointer {
                cast: cast.into(),
                of: self.of.name(),
            },
        };
        Err(error.into())
    }

    /// Such as `s32`. `None` for a size that the kernel has no integer of.
    fn integer_type(&self, of: &T, argument: &Argument) -> Result<Option<String>> {
        let style = match (&argument.cast, of.shape()?) {
            (Some(Cast::Style(style)), _) => *style,
            (_, Shape::Integer { signed: true, .. }) => 's',
            _ => 'x',
        };
        Ok(match self.size_of(of)? {
            size @ (1 | 2 | 4 | 8) => Some(format!("{style}{}", 8 * size)),
            _ => None,
        })
    }

    fn fetch_source(self, shape: &Shape<T>, argument: &Argument) -> Result<String> {
        if matches!(shape, Shape::Pointer(_)) && matches!(argument.cast, Some(Cast::Pointed(_))) {
            return Ok(self.place.load()?.memory(argument.in_user_memory));
        }
        match self.place {
            Place::Memory(address) => Ok(address.memory(argument.in_user_memory)),
            _ if matches!(shape, Shape::Array { .. }) => Err(FetchError::ArrayInRegisters.into()),
            place => place.load()?.value(),
        }
    }
}
