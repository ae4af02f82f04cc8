//! The packed numbers of HotSpot's debug information and line tables.

pub(super) struct Numbers<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// 1 where the byte zero is not used.
    lowest_byte: u8,
}

impl<'a> Numbers<'a> {
    pub fn new(bytes: &'a [u8], avoid_zero: bool) -> Numbers<'a> {
        Numbers {
            bytes: bytes.iter(),
            lowest_byte: avoid_zero.into(),
        }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.next().copied()
    }

    /// Up to five bytes, each worth 64 times the one before. A byte under 192 is the last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut value = 0u32;
        for index in 0..5 {
            let byte = self.byte()?;
            let digit = u32::from(byte.checked_sub(self.lowest_byte)?);
            value = value.wrapping_add(digit << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(value)
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        let value = self.unsigned()?;
        Some((value >> 1) as i32 ^ -((value & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_codings_are_read() {
        let mut old = Numbers::new(&[0, 191, 192, 0, 232, 12, 3], false);
        assert_eq!(
            [(); 4].map(|()| old.unsigned()),
            [0, 191, 192, 1000].map(Some)
        );
        assert_eq!(old.signed(), Some(-2));

        let mut new = Numbers::new(&[1, 191, 192, 1, 0], true);
        assert_eq!(
            [(); 4].map(|()| new.unsigned()),
            [Some(0), Some(190), Some(191), None]
        );
    }
}
