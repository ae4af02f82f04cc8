//! C++, Rust and OCaml names as people wrote them.

mod itanium;
pub(crate) mod joined;
mod ocaml;
mod rust;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use itanium::Form;

/// Back references let a short name stand for an enormous one.
const MAX_DEMANGLED: usize = 64 << 10;

/// The name as perf shows it: no parameters, return type or hash. Anything else comes back
/// unchanged.
pub fn demangle(name: &[u8]) -> Cow<'_, [u8]> {
    demangle_as(name, Form::Name)
}

/// As `demangle`, with the parameters that tell C++ overloads apart.
pub fn demangle_with_parameters(name: &[u8]) -> Cow<'_, [u8]> {
    demangle_as(name, Form::WithParameters)
}

fn demangle_as(name: &[u8], form: Form) -> Cow<'_, [u8]> {
    if !joined::is_joined(name) {
        return demangle_one(name, form);
    }
    Cow::Owned(joined::join(
        joined::split(name).map(|part| demangle_one(part, form)),
    ))
}

fn demangle_one(name: &[u8], form: Form) -> Cow<'_, [u8]> {
    if !matches!(name, [b'_', b'Z' | b'R', ..] | [b'c', b'a', b'm', b'l', ..]) {
        return Cow::Borrowed(name);
    }
    // A version, or `@plt`.
    let (mangled, suffix) = name.split_at(memchr::memchr(b'@', name).unwrap_or(name.len()));
    let Ok(mangled) = str::from_utf8(mangled) else {
        return Cow::Borrowed(name);
    };
    let plain = rust::demangle(mangled)
        .or_else(|| itanium::demangle(mangled, form))
        .or_else(|| ocaml::demangle(mangled));
    match plain {
        Some(plain) => Cow::Owned([plain.as_bytes(), suffix].concat()),
        None => Cow::Borrowed(name),
    }
}
