//! Several names as one, `a | b`, which is how folded code is named.

use bstr::ByteSlice;

pub(crate) const SEPARATOR: &str = " | ";

pub(crate) fn is_joined(name: &[u8]) -> bool {
    memchr::memchr(b'|', name).is_some() && name.contains_str(SEPARATOR)
}

pub(crate) fn join(names: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    bstr::join(SEPARATOR, names)
}

/// The names in that of folded code. Any other name is its own only part.
pub fn split(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split_str(SEPARATOR)
}
