//! Why a probe cannot be made, in words for the user.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T> = std::result::Result<T, Error>;

/// `Err` with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => { Err($crate::Error(format!($($message)*))) };
}
pub(crate) use fail;

impl From<sys::tracefs::Error> for Error {
    fn from(error: sys::tracefs::Error) -> Error {
        Error(error.to_string())
    }
}

impl From<objfile::Error> for Error {
    fn from(error: objfile::Error) -> Error {
        Error(error.to_string())
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Error {
        Error(format!("the debug information is damaged ({error})"))
    }
}
