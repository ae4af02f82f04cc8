//! Byte order as a value, since it comes from the input and not from this machine.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Endian {
    Little,
    Big,
}

macro_rules! integer_access {
    ($type:ident, $at:ident, $bytes:ident) => {
        #[inline]
        pub fn $type(self, bytes: [u8; size_of::<$type>()]) -> $type {
            match self {
                Endian::Little => $type::from_le_bytes(bytes),
                Endian::Big => $type::from_be_bytes(bytes),
            }
        }

        /// `None` where `bytes` ends too early.
        #[inline]
        pub fn $at(self, bytes: &[u8], offset: usize) -> Option<$type> {
            Some(self.$type(*bytes.get(offset..)?.first_chunk()?))
        }

        #[inline]
        pub fn $bytes(self, value: $type) -> [u8; size_of::<$type>()] {
            match self {
                Endian::Little => value.to_le_bytes(),
                Endian::Big => value.to_be_bytes(),
            }
        }
    };
}

impl Endian {
    pub const NATIVE: Endian = if cfg!(target_endian = "big") {
        Endian::Big
    } else {
        Endian::Little
    };

    integer_access!(u16, u16_at, u16_bytes);
    integer_access!(u32, u32_at, u32_bytes);
    integer_access!(u64, u64_at, u64_bytes);

    /// A word of `size` bytes, 4 or 8.
    #[inline]
    pub fn word_at(self, bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
        if size == 4 {
            self.u32_at(bytes, offset).map(u64::from)
        } else {
            self.u64_at(bytes, offset)
        }
    }
}
