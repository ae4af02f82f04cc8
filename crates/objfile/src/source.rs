//! What DWARF and Go's tables say about an instruction.

use std::sync::Arc;

use bstr::BString;

/// A function, inlined or not, and the line of it that is running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// Still mangled. A C++ function that has no mangled name has its scopes.
    pub function: Option<BString>,
    /// For an inlined function whose name need not be unique, such as a `static` one.
    pub declared: Option<Declaration>,
    pub file: Option<BString>,
    pub line: Option<u32>,
}

/// Where a function is written. It is the same in every unit that includes the file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Declaration {
    /// Without `.` and `..` parts, as far as they can be resolved.
    pub file: Arc<[u8]>,
    pub line: u32,
    /// 0 where the compiler gives none.
    pub column: u32,
}
