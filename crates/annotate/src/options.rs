//! What the user chose for all annotations of a run.

use std::path::PathBuf;

/// Only x86 has two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub syntax: Syntax,
    /// The rows have source lines between the instructions.
    pub source: bool,
    /// Instructions know their lines even without `source`. With neither, no debug information is
    /// read.
    pub lines: bool,
    /// A folder to put before the paths of source files, once `prefix_strip` parts have been taken
    /// off them.
    pub prefix: Option<PathBuf>,
    pub prefix_strip: usize,
    /// Source files are looked for here first.
    pub symfs: Option<PathBuf>,
    /// A program to disassemble with.
    pub objdump: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            syntax: Syntax::Att,
            source: true,
            lines: false,
            prefix: None,
            prefix_strip: 0,
            symfs: None,
            objdump: None,
        }
    }
}
