//! Notes, as in an ELF file or in /sys/kernel/notes.

use base::text::until_nul;
use base::{BuildId, Endian};

use super::NT_GNU_BUILD_ID;

#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    pub owner: &'a [u8],
    pub kind: u32,
    pub content: &'a [u8],
}

/// The notes up to the first damaged one.
pub fn notes(mut bytes: &[u8], endian: Endian) -> impl Iterator<Item = Note<'_>> {
    std::iter::from_fn(move || {
        let owner_len = endian.u32_at(bytes, 0)? as usize;
        let content_len = endian.u32_at(bytes, 4)? as usize;
        let kind = endian.u32_at(bytes, 8)?;
        let (owner, rest) = bytes[12..].split_at_checked(owner_len.checked_next_multiple_of(4)?)?;
        let content = rest.get(..content_len)?;
        bytes = rest
            .get(content_len.next_multiple_of(4)..)
            .unwrap_or_default();
        Some(Note {
            owner: until_nul(owner),
            kind,
            content,
        })
    })
}

pub fn build_id_in_notes(bytes: &[u8], endian: Endian) -> Option<BuildId> {
    let note =
        notes(bytes, endian).find(|note| note.owner == b"GNU" && note.kind == NT_GNU_BUILD_ID)?;
    BuildId::new(note.content)
}
