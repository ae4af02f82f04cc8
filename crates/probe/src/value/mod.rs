//! Variables, their types and their places, in terms that DWARF and BTF share.

mod place;
mod types;

pub(crate) use self::place::{Piece, Place, Sum};
pub(crate) use self::types::{MAX_TYPE_DEPTH, Member, Shape, Type};
use crate::error::Result;

pub(crate) struct Variable<T> {
    pub name: String,
    pub is_parameter: bool,
    pub of: T,
    /// The error says why it cannot be read at the probe.
    pub place: Result<Place>,
}

/// What a function has at one address.
pub(crate) struct Frame<T> {
    /// Parameters in order, then locals; of two with one name, the inner one comes later.
    pub variables: Vec<Variable<T>>,
    pub returns: Option<T>,
}
