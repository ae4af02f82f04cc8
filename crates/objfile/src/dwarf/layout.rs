//! Finding the end of an entry without reading its attributes.

use gimli::Abbreviation;

use super::UnitRef;

/// The attributes of the entries with one abbreviation code. The numbers are sizes in bytes.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    Unknown,
    Fixed(u16),
    /// One LEB128 number among attributes of a fixed size.
    Number {
        before: u16,
        after: u16,
    },
    /// One block, which starts with its length.
    Block {
        before: u16,
        after: u16,
    },
    Irregular,
}

impl Layout {
    pub fn of(abbreviation: &Abbreviation, unit: UnitRef) -> Layout {
        let mut fixed = 0;
        let mut varying = None;
        for attribute in abbreviation.attributes() {
            match attribute.size(&unit.header) {
                Some(size) => fixed += size,
                None if varying.is_none() => varying = Some((fixed, attribute.form())),
                None => return Layout::Irregular,
            }
        }

        let Ok(fixed) = u16::try_from(fixed) else {
            return Layout::Irregular;
        };
        let Some((before, form)) = varying else {
            return Layout::Fixed(fixed);
        };
        let before = before as u16;
        let after = fixed - before;
        match form {
            gimli::DW_FORM_udata
            | gimli::DW_FORM_sdata
            | gimli::DW_FORM_addrx
            | gimli::DW_FORM_loclistx
            | gimli::DW_FORM_rnglistx => Layout::Number { before, after },
            gimli::DW_FORM_exprloc | gimli::DW_FORM_block => Layout::Block { before, after },
            _ => Layout::Irregular,
        }
    }

    /// What follows the attributes. `None` where gimli has to find that, or the fault.
    #[inline]
    pub fn skip(self, attributes: &[u8]) -> Option<&[u8]> {
        match self {
            Layout::Fixed(size) => attributes.get(size.into()..),
            Layout::Number { before, after } => {
                let (_, rest) = split_number(attributes.get(before.into()..)?)?;
                rest.get(after.into()..)
            }
            Layout::Block { before, after } => {
                let (length, rest) = split_number(attributes.get(before.into()..)?)?;
                rest.get(length + usize::from(after)..)
            }
            Layout::Unknown | Layout::Irregular => None,
        }
    }
}

/// A LEB128 number of one or two bytes, and what follows it.
#[inline]
pub(super) fn split_number(bytes: &[u8]) -> Option<(usize, &[u8])> {
    match *bytes {
        [only @ ..0x80, ref rest @ ..] => Some((only.into(), rest)),
        [low, high @ ..0x80, ref rest @ ..] => {
            Some((usize::from(low & 0x7f) | usize::from(high) << 7, rest))
        }
        _ => None,
    }
}
