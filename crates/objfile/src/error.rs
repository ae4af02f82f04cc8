//! Why a file could not be parsed. Parsers do not know the file's name; the caller adds it.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: impl Into<String>) -> Error {
        Error(cause.into())
    }
}

impl From<object::read::Error> for Error {
    fn from(error: object::read::Error) -> Error {
        Error(format!("damaged ELF file ({error})"))
    }
}

impl From<base::decompress::Error> for Error {
    fn from(error: base::decompress::Error) -> Error {
        Error(error.to_string())
    }
}
