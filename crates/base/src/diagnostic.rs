//! What the libraries have to tell the user. They return it; only the command line prints.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The result is whole, but was reached in a way that the user may not expect.
    Note,
    /// Something is missing from the result.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub severity: Severity,
    /// What happened and why, in lower case and without a full stop.
    pub message: String,
    /// What the user can do about it.
    pub remedy: Option<String>,
}

impl Diagnostic {
    pub fn note(message: impl Into<String>) -> Diagnostic {
        Diagnostic {
            severity: Severity::Note,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic {
            severity: Severity::Warning,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic {
            remedy: Some(remedy.into()),
            ..self
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(remedy) = &self.remedy {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}
