//! Why decompression stopped.

use std::{fmt, io};

use super::Format;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    CutOff,
    /// With the decoder's own words.
    Damaged(String),
    /// The stream may well be sound, but needs more memory than there is or than ferf allows.
    Memory(String),
    /// The stream may well be sound, but unpacks to more than this many bytes.
    TooLarge(usize),
    /// It is compressed more times over than anyone does by accident.
    TooDeep,
    /// The file under the decoder could not be read.
    Unreadable(String),
}

impl Fault {
    /// What an error of a [`Decompressed`](super::Decompressed) means.
    pub fn of(error: &io::Error) -> Fault {
        if let Some(fault) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return Fault::clone(fault);
        }
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Fault::CutOff,
            io::ErrorKind::OutOfMemory => Fault::Memory(error.to_string()),
            _ if error.raw_os_error().is_some() => Fault::Unreadable(error.to_string()),
            _ => Fault::Damaged(error.to_string()),
        }
    }

    /// Whether the stream may well be sound.
    pub fn is_limit(&self) -> bool {
        matches!(self, Fault::Memory(_) | Fault::TooLarge(_) | Fault::TooDeep)
    }
}

/// Speaks of the file, and of what the fault means for the bytes that came before it.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::CutOff => write!(f, "its compression is cut off"),
            Fault::Damaged(cause) => write!(
                f,
                "its compression is damaged ({cause}), so what comes before may be altered too"
            ),
            Fault::Memory(cause) => write!(
                f,
                "unpacking it needs more memory than is free or than ferf allows ({cause})"
            ),
            Fault::TooLarge(limit) => {
                write!(
                    f,
                    "it unpacks to more than {limit} bytes, which is the limit"
                )
            }
            Fault::TooDeep => write!(f, "it is compressed more than four times over"),
            Fault::Unreadable(cause) => write!(f, "nothing more can be read ({cause})"),
        }
    }
}

impl std::error::Error for Fault {}

/// A stream that could not be unpacked whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub format: Format,
    pub fault: Fault,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = self.format.name();
        let cause = match &self.fault {
            Fault::CutOff => "it ends too early",
            Fault::Damaged(cause) => cause,
            other => return other.fmt(f),
        };
        write!(f, "its {format} stream is damaged or cut off ({cause})")
    }
}

impl std::error::Error for Error {}
