//! Rust names, in both of the compiler's manglings.

use std::fmt::{self, Write};

use super::MAX_DEMANGLED;

pub(super) fn demangle(mangled: &str) -> Option<String> {
    if !mangled.starts_with("_R") && !has_hash(mangled) {
        return None;
    }
    let name = rustc_demangle::try_demangle(mangled).ok()?;
    let mut plain = Bounded::default();
    write!(plain, "{name:#}").ok()?;
    Some(plain.0)
}

/// A legacy Rust name is a C++ name whose last part is `h` and sixteen hex digits.
fn has_hash(mangled: &str) -> bool {
    mangled
        .match_indices("17h")
        .any(|(at, _)| match mangled.as_bytes().get(at + 3..at + 20) {
            Some([hash @ .., b'E']) => hash.iter().all(u8::is_ascii_hexdigit),
            _ => false,
        })
}

/// Text that fails to grow past [`MAX_DEMANGLED`].
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        Ok(())
    }
}
