//! C++ names, as the Itanium ABI mangles them, in the spelling of `c++filt`, which is perf's too.
//!
//! A name is parsed into a [`tree::Tree`], and the tree is printed. A back reference is an edge to
//! an earlier node, so parsing takes time in proportion to the name. Printing has limits of its
//! own.

mod operators;
mod parse;
mod print;
mod tree;

/// Real names stay far below this, and the stack of a worker holds it.
const MAX_NESTING: u32 = 256;

/// What to show of a function. Neither form has its return type, or the suffix of a clone
/// (`.isra.0`, `.cold`).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Name,
    WithParameters,
}

/// `None` for a name that breaks the grammar or a limit.
pub(super) fn demangle(mangled: &str, form: Form) -> Option<String> {
    let (tree, root) = parse::parse(mangled, form)?;
    print::print(&tree, root)
}
