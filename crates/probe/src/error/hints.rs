//! The parts of messages that several errors share. Each prints as the end of a sentence.

use std::fmt;

use base::text::near_matches;

/// Why DWARF cannot answer a question.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingDwarf {
    #[error("the debug information of {image} does not cover this code")]
    NotCovered { image: String },
    #[error("{image} has no debug information; {remedy}")]
    Absent { image: String, remedy: &'static str },
}

/// Why the kernel takes no probe in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprobeable {
    #[error("is init code, which has been freed once it has run")]
    Freed,
    #[error("is blacklisted for kprobes, since a probe there could crash the kernel")]
    Blacklisted,
}

/// What to do about a name that was not found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suggestion {
    near: Vec<String>,
    /// Printed where no name is near.
    fallback: Option<&'static str>,
}

impl Suggestion {
    pub(crate) fn new(typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Suggestion {
        Suggestion {
            near: near_matches(typed, names, 3),
            fallback: None,
        }
    }

    pub(crate) fn or(self, fallback: &'static str) -> Suggestion {
        Suggestion {
            fallback: Some(fallback),
            ..self
        }
    }

    pub(crate) fn has_names(&self) -> bool {
        !self.near.is_empty()
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_names() {
            return write!(f, "; did you mean `{}`?", self.near.join("` or `"));
        }
        match self.fallback {
            Some(fallback) => write!(f, "; {fallback}"),
            None => Ok(()),
        }
    }
}

/// The lines with code that lie nearest to one without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearLines {
    before: Option<u64>,
    after: Option<u64>,
}

impl NearLines {
    pub(crate) fn new(wanted: u64, lines: impl Iterator<Item = u64> + Clone) -> NearLines {
        NearLines {
            before: lines.clone().filter(|line| *line < wanted).max(),
            after: lines.filter(|line| *line > wanted).min(),
        }
    }
}

impl fmt::Display for NearLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.before, self.after) {
            (Some(before), Some(after)) => write!(f, "; try line {before} or {after}"),
            (Some(line), None) | (None, Some(line)) => write!(f, "; try line {line}"),
            (None, None) => Ok(()),
        }
    }
}
