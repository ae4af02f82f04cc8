//! Turns a probe's description into its definitions, and installs them.
//!
//! `syntax` reads the description, `sites` finds its addresses in an `image`, `arguments` says how to fetch each
//! value there, `plan` puts the definitions together, and `install` hands them to the kernel.

mod arguments;
mod definition;
mod dwarf;
mod error;
mod features;
mod image;
mod install;
mod markers;
mod name;
mod plan;
mod queries;
mod registers;
mod sites;
mod source;
mod syntax;
mod target;

pub use arguments::Visible;
pub use definition::{Definition, Fetch};
pub use error::{Error, Result};
pub use install::{add, installed, remove};
pub use plan::Probe;
pub use queries::{Listing, VisibleAt};
pub use syntax::{Description, Filter, LineRange};
pub use target::{Settings, Subject, Target};
