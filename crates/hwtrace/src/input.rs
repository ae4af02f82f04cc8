//! The fields that packets are made of. All three formats are little-endian on every machine.

#[derive(Clone)]
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    pub offset: usize,
}

impl Input<'_> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.offset)?;
        self.offset += 1;
        Some(byte)
    }

    /// A number of `size` bytes, at most eight.
    #[inline]
    pub fn number(&mut self, size: usize) -> Option<u64> {
        let mut value = [0; 8];
        value[..size].copy_from_slice(self.rest().get(..size)?);
        self.offset += size;
        Some(u64::from_le_bytes(value))
    }

    pub fn rest(&self) -> &[u8] {
        self.bytes.get(self.offset..).unwrap_or_default()
    }

    /// Moves to the next `pattern`, or to the end.
    pub fn skip_to(&mut self, pattern: &[u8]) {
        self.offset = match memchr::memmem::find(self.rest(), pattern) {
            Some(distance) => self.offset + distance,
            None => self.bytes.len(),
        };
    }
}

/// `old`, with its lowest `bits` taken from `new`.
#[inline]
pub(crate) fn replace_low_bits(old: u64, new: u64, bits: u32) -> u64 {
    match u64::MAX.checked_shl(bits) {
        Some(kept) => old & kept | new & !kept,
        None => new,
    }
}

/// The lowest `bits` of `value`, as a signed number.
#[inline]
pub(crate) fn sign_extend(value: u64, bits: u32) -> u64 {
    ((value << (64 - bits)) as i64 >> (64 - bits)) as u64
}
