//! C++ and Rust names as people wrote them.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back references let a short name stand for an enormous one.
const MAX_DEMANGLED: usize = 64 << 10;
const MAX_NESTING: u32 = 256;

/// The name as perf shows it: no parameters, return type or hash. Anything else comes back
/// unchanged.
pub fn demangle(name: &[u8]) -> Cow<'_, [u8]> {
    demangle_as(name, DemangleOptions::new().no_params())
}

/// As `demangle`, with the parameters that tell C++ overloads apart.
pub fn demangle_with_parameters(name: &[u8]) -> Cow<'_, [u8]> {
    demangle_as(name, DemangleOptions::new())
}

fn demangle_as(name: &[u8], options: DemangleOptions) -> Cow<'_, [u8]> {
    // Without this test a C function called `a` would be read as the type `signed char`.
    if !name.starts_with(b"_Z") && !name.starts_with(b"_R") {
        return Cow::Borrowed(name);
    }
    let (mangled, suffix) = name.split_at(memchr::memchr(b'@', name).unwrap_or(name.len()));
    match str::from_utf8(mangled)
        .ok()
        .and_then(|mangled| rust(mangled).or_else(|| cpp(mangled, options)))
    {
        Some(plain) => Cow::Owned([plain.as_bytes(), suffix].concat()),
        None => Cow::Borrowed(name),
    }
}

fn rust(mangled: &str) -> Option<String> {
    if !mangled.starts_with("_R") && !has_rust_hash(mangled) {
        return None;
    }
    let mut plain = Bounded::default();
    write!(plain, "{:#}", rustc_demangle::try_demangle(mangled).ok()?).ok()?;
    Some(plain.0)
}

/// A legacy Rust name is a C++ name whose last part is `h` and sixteen hex digits.
fn has_rust_hash(mangled: &str) -> bool {
    mangled
        .match_indices("17h")
        .any(|(at, _)| match mangled.as_bytes().get(at + 3..at + 20) {
            Some([hash @ .., b'E']) => hash.iter().all(u8::is_ascii_hexdigit),
            _ => false,
        })
}

fn cpp(mangled: &str, options: DemangleOptions) -> Option<String> {
    // perf drops a clone's suffix (`.isra.0`, `.cold`) along with the parameters.
    let mangled = mangled.split('.').next()?;
    let symbol = Symbol::new_with_options(
        mangled,
        &ParseOptions::default().recursion_limit(MAX_NESTING),
    )
    .ok()?;
    let options = options.no_return_type().recursion_limit(MAX_NESTING);
    let mut plain = Bounded::default();
    symbol.structured_demangle(&mut plain, &options).ok()?;
    Some(plain.0)
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_perf_prints_them() {
        for (mangled, plain) in [
            ("a", "a"),
            ("_Zx", "_Zx"),
            ("_Reset", "_Reset"),
            ("_ZN6engine5Wheel4spinEm", "engine::Wheel::spin"),
            ("_ZN6engine5Wheel4spinEm.isra.0", "engine::Wheel::spin"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_Znwm@plt", "operator new@plt"),
            ("_RNvNtCs1234_6engine5wheel4turn", "engine::wheel::turn"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            (
                "_ZN9$LT$T$GT$4drop17h0123456789abcdefE.llvm.123",
                "<T>::drop",
            ),
        ] {
            assert_eq!(str::from_utf8(&demangle(mangled.as_bytes())), Ok(plain));
        }
    }
}
