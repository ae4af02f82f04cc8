//! The fields of ferf's own section: little-endian 64-bit numbers, and strings after their length.

#[derive(Default)]
pub(crate) struct Sink(pub Vec<u8>);

impl Sink {
    pub fn number(&mut self, number: u64) -> &mut Sink {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Sink {
        self.number(bytes.len() as u64).0.extend(bytes);
        self
    }

    pub fn part(&mut self, tag: u64, write: impl FnOnce(&mut Sink)) {
        let mut part = Sink::default();
        write(&mut part);
        self.number(tag).bytes(&part.0);
    }
}

pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn number(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..len)
    }
}
