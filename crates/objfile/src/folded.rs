//! Functions that were folded into one because their code was equal, by a linker's `--icf` or by a
//! compiler.
//!
//! Nothing says which of them a sample was in, so their code is named after all of them: `a | b`.

use bstr::ByteSlice;

use crate::demangle::demangle;
pub use crate::demangle::joined::split;
use crate::demangle::joined::{SEPARATOR, join};
use crate::elf::Elf;
use crate::{Alias, Binding};

/// A large program folds thousands of trivial functions into one.
const MAX_NAMES: usize = 8;

/// Whether the linker of a file was one that can fold code: gold, lld or mold. GNU ld cannot.
pub(crate) fn linker_can_fold(elf: &Elf) -> bool {
    let comment = elf.data_of(".comment").ok().flatten().unwrap_or_default();
    elf.section(".note.gnu.gold-version").is_some()
        || comment.contains_str("LLD")
        || comment.contains_str("mold ")
}

/// The name for code that has these `aliases`, of which the preferred one comes first. `None` where
/// all are names of one function.
pub(crate) fn name<'a>(
    aliases: impl Iterator<Item = Alias<'a>>,
    linker_can_fold: bool,
) -> Option<Vec<u8>> {
    let mut seen = hashbrown::HashSet::new();
    let mut names = Vec::new();
    for alias in aliases {
        let Some(function) = function_of(alias, linker_can_fold) else {
            continue;
        };
        let is_new = seen.insert(function);
        if is_new {
            names.push(alias.name);
        }
    }
    if names.len() < 2 {
        return None;
    }

    let mut joined = join(names.iter().take(MAX_NAMES));
    if names.len() > MAX_NAMES {
        joined.extend(format!("{SEPARATOR}{} more", names.len() - MAX_NAMES).bytes());
    }
    Some(joined)
}

/// What is equal for all symbols of one function: the variants of a constructor, versions, and a
/// compiler's local copies. `None` for a symbol that is most likely a second name which a library
/// gave on purpose.
fn function_of(alias: Alias, linker_can_fold: bool) -> Option<Vec<u8>> {
    let unversioned = before(alias.name, "@");
    let plain = demangle(unversioned);
    if *plain != *unversioned {
        return Some(plain.into_owned());
    }
    // Without such a linker, only a compiler can have folded it, and so only within one file.
    let may_be_folded = match alias.binding {
        Binding::Local => true,
        Binding::Global => linker_can_fold,
        Binding::Weak | Binding::Marker => false,
    };
    if !may_be_folded || alias.name.starts_with(b"_") {
        return None;
    }
    Some(before(unversioned, ".").to_vec())
}

fn before<'a>(name: &'a [u8], mark: &str) -> &'a [u8] {
    name.split_once_str(mark).map_or(name, |(head, _)| head)
}

#[cfg(test)]
mod tests {
    use Binding::{Global, Local, Weak};

    use super::*;

    fn shown(aliases: &[(Binding, &str)], linker_can_fold: bool) -> Option<String> {
        let aliases = aliases.iter().map(|&(binding, name)| Alias {
            binding,
            name: name.as_bytes(),
        });
        let name = name(aliases, linker_can_fold)?;
        Some(demangle(&name).to_str().unwrap().to_owned())
    }

    #[test]
    fn the_names_of_one_function_are_not_folded_code() {
        for aliases in [
            [(Global, "_ZN1AC1Ev"), (Global, "_ZN1AC2Ev")],
            [(Global, "strchr"), (Weak, "index")],
            [(Global, "malloc"), (Local, "__libc_malloc")],
            [(Global, "work"), (Local, "work.localalias")],
            [(Global, "work@@V2"), (Global, "work@V1")],
        ] {
            assert_eq!(shown(&aliases, true), None, "{aliases:?}");
        }
        assert_eq!(
            shown(&[(Global, "memcpy"), (Global, "memmove")], false),
            None
        );
    }

    #[test]
    fn folded_code_has_all_its_names_up_to_a_limit() {
        let mixed = [(Global, "plain"), (Weak, "_ZN1A1fEv"), (Local, "_ZN1B1fEv")];
        assert_eq!(shown(&mixed, true).unwrap(), "plain | A::f | B::f");
        assert_eq!(shown(&mixed, false).unwrap(), "A::f | B::f");
        let many = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"].map(|name| (Local, name));
        assert_eq!(
            shown(&many, false).unwrap(),
            "a | b | c | d | e | f | g | h | 2 more"
        );
    }
}
