//! Following `a->b.c[2]` from a variable to a fetch argument and its type.

use base::text::near_matches;

use super::place::{Place, Sum};
use super::types::{Shape, Type};
use crate::definition::Fetch;
use crate::error::{Result, fail};
use crate::image::Machine;
use crate::syntax::{Argument, Cast, Step};

/// The longest array that the kernel fetches.
const MAX_ARRAY_LEN: u64 = 64;

struct Cursor<T> {
    place: Place,
    of: T,
    /// A bit field's width, and how far it lies from the least significant bit of its unit.
    bits: Option<(u64, u64)>,
    machine: Machine,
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
        bits: None,
        machine,
    };
    for step in &argument.steps {
        cursor = match (step, cursor.of.shape()?) {
            (Step::Index(index), Shape::Array { element, len }) => {
                if let Some(len @ 2..) = len.filter(|len| *index as u64 >= *len) {
                    return fail!("the array has only {len} elements");
                }
                let offset = index.wrapping_mul(element.size(machine.word_size)? as i64);
                cursor.part(offset, element)?
            }
            (Step::Index(index), Shape::Pointer(Some(target))) => {
                let offset = index.wrapping_mul(target.size(machine.word_size)? as i64);
                Cursor {
                    place: Place::Memory(cursor.place.load()?.plus(offset)),
                    of: target,
                    ..cursor
                }
            }
            // A reference is a pointer, but is written with a dot.
            (Step::PointedMember(name) | Step::Member(name), Shape::Pointer(Some(target))) => {
                Cursor {
                    place: Place::Memory(cursor.place.load()?),
                    of: target,
                    ..cursor
                }
                .member(name)?
            }
            (Step::Member(name), Shape::Record { .. }) => cursor.member(name)?,
            (Step::PointedMember(name), Shape::Record { .. }) => {
                return fail!("`{}` is not a pointer: write `.{name}`", cursor.of.name());
            }
            (Step::Index(_), _) => return fail!("`{}` has no elements", cursor.of.name()),
            _ => return fail!("`{}` has no members", cursor.of.name()),
        };
    }
    let (source, type_name) = cursor.finish(argument)?;
    Ok(Fetch {
        name: argument.field_name().map(Into::into),
        source,
        type_name: Some(type_name),
    })
}

impl<T: Type> Cursor<T> {
    fn part(self, offset: i64, of: T) -> Result<Cursor<T>> {
        let size = |of: &T| of.size(self.machine.word_size).unwrap_or(0);
        let place = self.place.part(
            offset,
            size(&of),
            size(&self.of),
            self.machine.is_little_endian(),
        )?;
        Ok(Cursor { place, of, ..self })
    }

    fn member(self, name: &str) -> Result<Cursor<T>> {
        if !matches!(self.of.shape()?, Shape::Record { .. }) {
            return fail!("the members of `{}` are not known", self.of.name());
        }
        let members = self.of.named_members()?;
        // Rust calls the members of a tuple `__0` and `__1`.
        let Some(member) = members
            .iter()
            .find(|it| it.name == name || it.name.strip_prefix("__") == Some(name))
        else {
            let near = near_matches(name, members.iter().map(|member| &member.name), 3);
            return fail!(
                "`{}` has no member `{name}`{}",
                self.of.name(),
                super::suggestion(&near)
            );
        };
        let Some(width) = member.bit_size else {
            return self.part((member.bit_offset / 8) as i64, member.of.clone());
        };
        let unit = 8 * member.of.size(self.machine.word_size)?.clamp(1, 8);
        let (start, inside) = (member.bit_offset / unit * unit, member.bit_offset % unit);
        let Some(after) = (unit - inside).checked_sub(width) else {
            return fail!("the bit field spans two words");
        };
        let shift = if self.machine.is_little_endian() {
            inside
        } else {
            after
        };
        Ok(Cursor {
            bits: Some((width, shift)),
            ..self.part((start / 8) as i64, member.of.clone())?
        })
    }

    fn finish(self, argument: &Argument) -> Result<(String, String)> {
        let (shape, in_user_memory) = (self.of.shape()?, argument.in_user_memory);
        let own_type = |of: &T| -> Result<Option<String>> {
            let signed = matches!(of.shape()?, Shape::Integer { signed: true, .. });
            let style = if let Some(Cast::Style(style)) = argument.cast {
                style
            } else {
                if signed { 's' } else { 'x' }
            };
            let size = of.size(self.machine.word_size)?;
            Ok(matches!(size, 1 | 2 | 4 | 8).then(|| format!("{style}{}", 8 * size)))
        };
        let type_name = match (&argument.cast, &shape, self.bits) {
            (Some(Cast::Pointed(cast)), Shape::Array { .. }, _) => cast.clone(),
            (Some(Cast::Pointed(cast)), Shape::Pointer(_), _) => {
                return Ok((self.place.load()?.memory(in_user_memory), cast.clone()));
            }
            (Some(Cast::Pointed(cast)), Shape::Integer { size, .. }, None)
                if *size == self.machine.word_size =>
            {
                let (of, raw) = (self.of.name(), self.place.load()?.memory(in_user_memory));
                return fail!(
                    "`:{cast}` needs a pointer or an array, not `{of}`; if it is an address, write `{raw}:{cast}`"
                );
            }
            (Some(Cast::Pointed(cast)), ..) => {
                return fail!(
                    "`:{cast}` needs a pointer or an array, not `{}`",
                    self.of.name()
                );
            }
            (.., Some((width, shift))) => format!(
                "b{width}@{shift}/{}",
                8 * self.of.size(self.machine.word_size)?
            ),
            (Some(Cast::Value(cast)), ..) => cast.clone(),
            (None, Shape::Array { element, .. }, _) if element.name() == "char" => "string".into(),
            (_, Shape::Array { element, len }, _) => match (own_type(element)?, len) {
                (Some(element), Some(len @ 1..=MAX_ARRAY_LEN)) => format!("{element}[{len}]"),
                _ => return fail!("name one of its elements, or give a type such as `:x8[16]`"),
            },
            _ => match own_type(&self.of)? {
                Some(type_name) => type_name,
                None => {
                    return fail!(
                        "`{}` does not fit a register; name one of its members",
                        self.of.name()
                    );
                }
            },
        };
        let source = match self.place {
            Place::Memory(address) => address.memory(in_user_memory),
            _ if matches!(shape, Shape::Array { .. }) => {
                return fail!("the array is not in memory; name an element");
            }
            place => value_source(place.load()?)?,
        };
        Ok((source, type_name))
    }
}

fn value_source(value: Sum) -> Result<String> {
    match (value.as_constant(), value) {
        (Some(constant), _) => Ok(format!("\\{constant}")),
        (
            None,
            Sum {
                base: super::place::Base::Fetched(fetch),
                offset: 0,
            },
        ) => Ok(fetch),
        _ => fail!("it is not stored here, and the kernel cannot compute it"),
    }
}
