//! Why events could not be recorded or counted. Each message holds its cause and, where there is
//! one, the remedy.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong on any machine, or names something that is not there.
    #[error("{0}")]
    Usage(String),
    /// A setting or a missing privilege stands in the way.
    #[error("{0}")]
    Forbidden(String),
    /// The hardware or the kernel cannot do it.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Failed(String),
    #[error("{what}")]
    Io {
        what: String,
        #[source]
        cause: io::Error,
    },
    #[error(transparent)]
    Tracefs(#[from] sys::tracefs::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) trait IoContext<T> {
    fn context(self, what: impl FnOnce() -> String) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, what: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::Io {
            what: what(),
            cause,
        })
    }
}

/// "did you mean `a` or `b`?", where some candidate is near.
pub(crate) fn suggestion<S: AsRef<str>>(
    typed: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let near = base::text::near_matches(typed, candidates, 3);
    if near.is_empty() {
        return None;
    }
    Some(format!("did you mean `{}`?", near.join("` or `")))
}
